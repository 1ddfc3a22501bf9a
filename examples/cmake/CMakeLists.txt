# autotune export dot -o build/myops --name myops
# cmake -S examples/cmake -B build/example -DCMAKE_PREFIX_PATH="$PWD/build/myops"
# cmake --build build/example && build/example/product
cmake_minimum_required(VERSION 3.16)
project(product C)

find_package(myops CONFIG REQUIRED)

add_executable(product main.c)
target_link_libraries(product PRIVATE myops::myops)

# The same program, with no shared library to ship.
add_executable(product_static main.c)
target_link_libraries(product_static PRIVATE myops::static)
