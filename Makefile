# Every target sets up the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
INSTALL := $(BIN)/python .ci/install_lean.py
# setup.cfg takes any recent PyTorch. Our own tests and figures are of this one.
TORCH ?= torch==2.13.0
# For gpu-wheels: the GPU machine's Python, and what a PyTorch image lacks besides pycuda.
GPU_PYTHON ?= python3.12
GPU_PACKAGES ?= alembic chardet mako onnx platformdirs protobuf pytools siphash24 sqlalchemy threadpoolctl xgboost-cpu
# For gpu-check: where the winners of its tuning go.
RECORDS ?= build/gpu_records.jsonl
# Neighbouring tests share fixtures and imports, and worksteal keeps them in one worker.
WORKERS := -n auto --maxprocesses 4 --dist worksteal

.PHONY: tune test test-slow test-oldest test-torch fuzz backends lint docs bench gpu-check gpu-wheels clean

tune: $(READY)
	$(BIN)/autotune tune gemm M=512 K=512 N=512 --trials 64
	$(BIN)/autotune bench gemm M=512 K=512 N=512

test: $(READY)
	$(BIN)/pytest -q $(WORKERS)

test-slow: $(READY)
	$(BIN)/pytest -q $(WORKERS) -m slow

# The tests that lean most on other packages, with each at the lower bound that setup.cfg gives it.
# PyTorch is too large to install twice, and pycuda too slow to build twice.
OLDEST := build/oldest
OLDEST_EXTRAS := dev nvptx nvrtc12 onnx opencl postgres remote rocm webgpu
OLDEST_TESTS := $(addprefix tests/,project/test_imports.py project/test_install.py promises \
	registry/store registry/exporting/test_loader.py ops/matmul/test_instruction_sets.py \
	$(addprefix autotune/,cli sharing workloads tuner/test_minimize.py \
		remote/test_access.py remote/test_lost_workers.py) \
	$(addprefix tensorc/,target/test_gpu_targets.py runtime/test_arrays.py runtime/cpu/test_calls.py \
		runtime/gpu/test_toolchains.py runtime/gpu/test_limits.py \
		codegen/llvm/test_values.py codegen/llvm/test_assembly.py codegen/nvptx/test_nvptx.py \
		codegen/c/test_inline_ptx.py codegen/c/test_hip.py))

test-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest -q $(WORKERS) $(OLDEST_TESTS)

$(OLDEST)/.installed: setup.cfg
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python .ci/install_lean.py --oldest $(OLDEST_EXTRAS)
	$(OLDEST)/bin/pip install --quiet --no-deps "nvidia-cuda-nvcc-cu12==12.1.*"
	touch $@

# The tests that use PyTorch, on another release of it: make test-torch TORCH=torch==2.4.0
# PyPI's builds have CUDA and take 5 GB each, so .ci/run leaves this out.
OTHER_TORCH := build/$(subst ==,-,$(TORCH))
TORCH_TESTS := $(addprefix tests/,autotune/torch autotune/graph/fx fuzz/test_gradients.py \
	tensorc/runtime/cpu/test_torch_team.py registry/exporting/test_loader_dlpack.py \
	$(addprefix registry/,test_constants.py test_in_place.py test_warm_calls.py))

test-torch: $(READY) $(OTHER_TORCH)
	PYTHONPATH=$(abspath $(OTHER_TORCH)) $(BIN)/pytest -q $(WORKERS) -m "" $(TORCH_TESTS)

$(OTHER_TORCH): | $(READY)
	$(BIN)/pip install --quiet --target $@ "$(TORCH)" expecttest

# ARGS as in: make fuzz ARGS="programs --target opencl --seeds 0:500". See docs/internals/fuzzing.md.
fuzz: $(READY)
	$(BIN)/python -m fuzz $(ARGS)

# The Python packages without which some tests skip. pycuda takes minutes, the first time.
backends: $(READY)
	$(BIN)/pip install --quiet "$(TORCH)" expecttest onnxruntime
	$(INSTALL) nvptx nvrtc onnx opencl postgres remote rocm torch webgpu
	$(BIN)/pip install --quiet --no-deps "nvidia-cuda-nvcc==13.0.*" nvmath-python rocm-bindings-libraries
	$(BIN)/python .ci/install_pycuda.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(INSTALL) docs
	$(BIN)/mkdocs build

# ARGS goes to matmul.py, as in: make bench ARGS="--time 15 --rows 1 2".
bench: $(VENV)/.bench-installed
	$(BIN)/python benchmarks/matmul.py $(ARGS)
	$(BIN)/python benchmarks/formulas.py
	$(BIN)/python benchmarks/layers.py
	$(BIN)/python benchmarks/mobilenet.py
	$(BIN)/python benchmarks/attention.py
	$(BIN)/python benchmarks/quantized.py
	$(BIN)/python benchmarks/bert_layer.py
	$(BIN)/python benchmarks/decoder.py
	$(BIN)/python benchmarks/deployed.py
	$(BIN)/python benchmarks/models.py
	$(BIN)/python benchmarks/torch_compile.py
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/onnx_nodes.py
	$(BIN)/python benchmarks/aten_samples.py
	$(BIN)/python benchmarks/exported.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/build_time.py
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/contention.py
	$(BIN)/python benchmarks/shared_threads.py
	$(BIN)/python benchmarks/search.py --rate-only

# OpenVINO's one other dependency is its telemetry.
$(VENV)/.bench-installed: $(READY)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(INSTALL) bench
	$(BIN)/pip install --quiet --no-deps openvino
	touch $@

# The exception: a machine with a GPU may have no network, so this sets nothing up.
gpu-check:
	@$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py --records $(RECORDS)

gpu-wheels:
	$(GPU_PYTHON) benchmarks/gpu_wheels.py $(GPU_PACKAGES)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(READY): setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) dev
	touch $@
