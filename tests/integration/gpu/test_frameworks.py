"""Kernels work with PyTorch's and CuPy's arrays and streams. These tests need a CUDA GPU."""

import gc
from dataclasses import replace

import numpy as np
import pytest

import autotune
import ops
import tensorc
from autotune.measure.runner import LocalRunner
from autotune.tuner.task import Task
from registry.checking.problem import make_cases
from registry.store import Status

from support.requirements import require

pytestmark = pytest.mark.cuda_hardware

BUSY_CYCLES = 200_000_000  # long enough for work on the wrong stream to overtake it


@pytest.fixture(autouse=True)
def hardware(monkeypatch):
    monkeypatch.setenv("TENSORC_EMULATE", "0")
    require("cuda")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs a PyTorch with CUDA")
    return module


def integers(torch, *shape, dtype="float32"):
    return torch.randint(-2, 3, shape, device="cuda").to(getattr(torch, dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_of_any_layout(torch, dtype):
    a, b = integers(torch, 70, 33, dtype=dtype), integers(torch, 50, 34, dtype=dtype)[:, 1:].T
    out = torch.zeros(70, 100, dtype=a.dtype, device="cuda")
    ops.gemm(a, b, out=out[:, ::2])
    assert torch.equal(out[:, ::2], a @ b) and not out[:, 1::2].any()
    assert torch.equal(torch.from_dlpack(ops.gemm(a, b)), a @ b)


def test_work_is_ordered_on_pytorchs_current_stream(torch):
    a, b, out = (integers(torch, 64, 64) for _ in range(3))
    ops.gemm(a, b, out=out)  # compiling would outlast the delay
    expected = (a + 1) @ b * 2
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        a += 1
        ops.gemm(a, b, out=out)
        assert torch.equal(out * 2, expected)


def test_a_kernel_can_be_captured_in_a_cuda_graph(torch):
    a, b, out = (integers(torch, 64, 64) for _ in range(3))
    kernel, graph = ops.gemm.kernel(a, b), torch.cuda.CUDAGraph()
    kernel(a, b, out)
    gc.collect()  # Freeing an earlier test's array would wait for the device, and end the capture.
    with torch.cuda.graph(graph):
        kernel(a, b, out)
        with pytest.raises(tensorc.DeviceError, match="copies a host or strided array"):
            kernel(a.T, b, out)
    a += 1
    graph.replay()
    assert torch.equal(out, a @ b)


def test_a_custom_op_under_torch_compile(torch):
    dense = autotune.torch_op(ops.dense)
    layer = torch.compile(lambda *args: dense(*args) + 1, fullgraph=True, backend="aot_eager")
    x, w, bias = integers(torch, 8, 16), integers(torch, 32, 16), integers(torch, 32)
    assert torch.equal(layer(x, w, bias), x @ w.T + bias + 1)


def test_cupys_arrays_and_current_stream():
    cupy = pytest.importorskip("cupy")
    host = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 5
    with cupy.cuda.Stream(non_blocking=True):
        a, out = cupy.asarray(host), cupy.empty(host.shape, host.dtype)
        ops.gemm(a, a.T, out=out)
        assert (out.get() == host @ host.T).all()
        assert (cupy.asarray(ops.gemm(a, a)).get() == host @ host).all()


def test_a_kernel_that_faults_the_context_is_one_failed_trial():
    target = tensorc.cuda().target
    task = Task(*ops.gemm.resolve_sizes(dict.fromkeys("MKN", 64), target), 1)
    instance = task.variant.default.instantiate()
    right, huge = (instance.compile(dict.fromkeys("MKN", n)).artifact() for n in (64, 32768))
    runner = LocalRunner(target)
    try:
        runner.prepare(make_cases(task.problem), 1)
        failed = runner.measure(replace(huge, signature=right.signature), None, 60)
        assert failed.status == Status.RUN_ERROR and "illegal memory access" in failed.error
        assert runner.measure(right, None, 60).status == Status.OK
    finally:
        runner.close()
