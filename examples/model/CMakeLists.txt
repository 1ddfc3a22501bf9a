# autotune compile model.onnx -o build/model --name model
# cmake -S examples/model -B build/run_model -DCMAKE_PREFIX_PATH="$PWD/build/model"
# cmake --build build/run_model && build/run_model/run_model batch=1 image=image.bin
cmake_minimum_required(VERSION 3.16)
project(run_model C)

find_package(model CONFIG REQUIRED)

add_executable(run_model main.c)
target_link_libraries(run_model PRIVATE model::model)
