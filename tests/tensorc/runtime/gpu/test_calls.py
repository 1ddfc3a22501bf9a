"""Handwritten kernels and plans, on each device that is here."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import tensorc
from tensorc import ArgumentError, CompileError, DeviceError, Target, TargetError
from tensorc.runtime import load
from tensorc.runtime.abi import POINTER, Artifact, KernelLaunch, LaunchPlan, Param, Signature
from tensorc.runtime.cpu.kernel import CpuKernel
from tensorc.runtime.devices import describe_array
from tensorc.runtime.dlpack import dtype_of, open_capsule
from tensorc.runtime.gpu.toolchains import compile_source, toolchain_id
from tensorc.support import cached_bytes

from support.gpu_views import Interface
from support.requirements import require

DIALECTS = {
    "cuda": '#define KERNEL extern "C" __global__\n#define GLOBAL\n#define LONG long long\n'
    "#define ID (blockIdx.y * 4 + threadIdx.x)\n",
    "opencl": "#define KERNEL __kernel\n#define GLOBAL __global\n#define LONG long\n"
    "#define ID (get_group_id(1) * 4 + get_local_id(0))\n",
}
# Y = flip(X) * scale + shift, so that overlap shows, and Z = X. An element of 13 fails a check.
SOURCE = """
KERNEL void flip(GLOBAL const float *X, GLOBAL float *T, GLOBAL float *Y, LONG M, LONG N) {
  if (ID < M * N) { T[ID] = X[M * N - 1 - ID]; Y[ID] = -1; }
}
KERNEL void finish(signed char shift, GLOBAL const float *T, float scale, GLOBAL float *Y,
                   GLOBAL float *Z, LONG M, LONG N, GLOBAL int *status) {
  if (ID >= M * N) return;
  if (T[ID] == 13) *status = 3;
  Y[ID] = T[ID] * scale + shift;
  Z[M * N - 1 - ID] = T[ID];
}
"""
SIGNATURE = Signature(
    (
        Param("X", "float32", ("M", "N")),
        Param("scale", "float32", None),
        Param("shift", "int8", None),
        Param("Y", "float32", ("M", "N"), is_output=True),
        Param("Z", "float32", ("M", "N"), is_output=True),
    ),
    ("M", "N"),
)
COUNT = ("*", "M", "N")
GRID = (1, ("//", ("+", COUNT, 3), 4), 1)
X, Y, Z, T, STATUS = ((slot, POINTER) for slot in (0, 3, 4, 7, 8))
M, N = (5, "int64"), (6, "int64")
PLAN = LaunchPlan(
    (
        KernelLaunch("flip", GRID, (4, 1, 1), 0, (X, T, Y, M, N)),
        KernelLaunch(
            "finish", GRID, (4, 1, 1), 0, ((2, "int8"), T, (1, "float32"), Y, Z, M, N, STATUS)
        ),
    ),
    temporaries=(("*", COUNT, 4),),
    requirements=((("+", "shift", 100), 0),),
    has_status=True,
)


def build(target, source=SOURCE):
    source = DIALECTS[target.kind] + source
    code = cached_bytes(
        [toolchain_id(target), source], lambda: compile_source(source, PLAN, target)
    )
    errors = ("shift is too low", "found 13")
    return load(Artifact("f", SIGNATURE, str(target), "f", code, errors, PLAN))


def open_device(name, monkeypatch):
    require(name)
    monkeypatch.setenv("TENSORC_EMULATE", "1" if name == "emulator" else "0")
    return tensorc.opencl() if name == "opencl" else tensorc.cuda()


HARDWARE = pytest.param("cuda", marks=pytest.mark.cuda_hardware)


@pytest.fixture(params=["emulator", "opencl", HARDWARE])
def device(request, monkeypatch):
    return open_device(request.param, monkeypatch)


@pytest.fixture(params=["emulator", HARDWARE])
def cuda(request, monkeypatch):
    return open_device(request.param, monkeypatch)


@pytest.fixture
def emulator(monkeypatch):
    return open_device("emulator", monkeypatch)


def data(m=3, n=5):
    return np.arange(20, 20 + m * n, dtype=np.float32).reshape(m, n)


def expected(x):
    return x[::-1, ::-1] * 2 - 3


class Dlpack:
    def __init__(self, array):
        self.array = array
        self.streams = []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", ml_dtypes.bfloat16, "float64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_arrays_make_the_round_trip(device, dtype, shape):
    host = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype).T
    array = tensorc.array(host, device)
    assert describe_array(array) == (device, host.dtype, host.shape)
    assert (array.ndim, array.nbytes) == (host.ndim, host.nbytes)
    np.testing.assert_array_equal(array.numpy(), host, strict=True)


def test_misusing_a_device_array_is_an_error(device):
    array = tensorc.empty((3, 5), "float32", device)
    with pytest.raises(ArgumentError, match=r"expected float32 of shape \(3, 5\), got float32"):
        array.copyfrom(data(5, 3))
    with pytest.raises(ArgumentError, match="expected a shape"):
        tensorc.empty((-1,), "float32", device)
    with pytest.raises(TypeError, match="use its numpy"):
        np.asarray(array)


@pytest.mark.parametrize("shape", [(3, 5), (1, 1), (0, 4), (9, 7)])
def test_device_arrays(device, shape):
    x = data(*shape)
    y, z = (tensorc.empty(shape, "float32", device) for _ in range(2))
    build(device.target)(tensorc.array(x, device), 2, -3, y, z)
    np.testing.assert_array_equal(y.numpy(), expected(x))
    np.testing.assert_array_equal(z.numpy(), x)


def test_host_arrays_in_any_layout(device):
    x = data(5, 3).astype(">f4").T
    y, z = np.zeros((3, 10), np.float32), np.zeros((3, 5), np.float32)
    build(device.target)(x, 2, -3, y[:, ::2], z)
    np.testing.assert_array_equal(y[:, ::2], expected(x))
    np.testing.assert_array_equal(z, x)
    assert not y[:, 1::2].any()


def test_an_input_may_be_an_output(device):
    both = tensorc.array(data(), device)
    build(device.target)(both, 2, -3, both, data())
    np.testing.assert_array_equal(both.numpy(), expected(data()))


def test_argument_errors_are_the_same_as_on_the_cpu(device):
    kernel = build(device.target)
    on_cpu = CpuKernel(replace(kernel.artifact, target="cpu", plan=None))
    x, y, z = data(), data(), data()
    for args in [
        (x, 2, 0, y),
        (x.astype(np.int32), 2, 0, y, z),
        (x[0], 2, 0, y, z),
        (x, 2, 0, data(3, 4), z),
        (x, "2", 0, y, z),
        (x, 2, 200, y, z),
        ([1.0], 2, 0, y, z),
        (x, 2, 0, y, y),
    ]:
        with pytest.raises(ArgumentError) as wanted:
            on_cpu._pack(args)
        moved = {id(a): tensorc.array(a, device) for a in args if isinstance(a, np.ndarray)}
        for given in (args, [moved.get(id(a), a) for a in args]):
            with pytest.raises(ArgumentError) as got:
                kernel(*given)
            assert str(got.value) == str(wanted.value)


def test_failed_checks(device):
    kernel, y = build(device.target), data()
    with pytest.raises(ArgumentError, match=r"^f: shift is too low \(with M = 3, N = 5\)$"):
        kernel(data(), 2, -101, y, data())
    with pytest.raises(ArgumentError, match=r"^f: found 13 \(with M = 3, N = 5\)$"):
        kernel(data() - 10, 2, 0, y, data())
    kernel(data(), 2, -3, y, data())  # The status starts afresh.
    np.testing.assert_array_equal(y, expected(data()))


def test_a_grid_that_is_too_large(cuda):
    arrays = [tensorc.empty((4, 65536), "float32", cuda) for _ in range(3)]
    with pytest.raises(ArgumentError, match=r"65536 blocks along blockIdx.y, but .* 65535"):
        build(cuda.target)(arrays[0], 2, 0, *arrays[1:])


def test_threads_share_a_kernel_but_no_temporary(device):
    kernel = build(device.target)

    def call(n):
        x, y = data(2, 1 + n % 7) + n, data(2, 1 + n % 7)
        kernel(x, 2, -3, y, y.copy())
        np.testing.assert_array_equal(y, expected(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(60)))


def test_temporaries_are_reused(device, monkeypatch):
    kernel = build(device.target)
    kernel(data(), 2, 0, data(), data())
    monkeypatch.setattr(device.backend(), "allocate", lambda _: pytest.fail("it allocated"))
    kernel(data(), 2, 0, data(), data())


@pytest.mark.parametrize("cache_flush", [False, True])
def test_timing(device, cache_flush, monkeypatch):
    backend, zeroed = device.backend(), []
    monkeypatch.setattr(backend, "cache_bytes", 1000)
    zero = backend.queue().zero
    monkeypatch.setattr(backend.queue(), "zero", lambda at, n: (zeroed.append(n), zero(at, n)))
    timer = build(device.target).time_evaluator("f", device, 3, 2, cache_flush=cache_flush)
    y = data()
    results = timer(data(), 2, -3, y, data()).results
    assert len(results) == 2 and min(results) > 0
    assert zeroed.count(2000) == (1 + 3 * 2 if cache_flush else 0)
    np.testing.assert_array_equal(y, expected(data()))


@pytest.mark.parametrize(
    "pick",
    [
        lambda a: a[:3, :5],
        lambda a: a[5:0:-1, 0:6:2].T,
        lambda a: a.reshape(-1)[1:16].reshape(3, 5),
        lambda a: a.reshape(-1)[4:19].reshape(3, 5),
    ],
)
def test_views_by_the_array_interface(cuda, pick):
    x, y = data(6, 6), np.zeros((6, 6), np.float32)
    on_x, on_y = tensorc.array(x, cuda), tensorc.array(y, cuda)
    assert describe_array(Interface(on_x, pick)) == (cuda, np.float32, (3, 5))
    build(cuda.target)(Interface(on_x, pick), 2, -3, Interface(on_y, pick), data())
    pick(y)[...] = expected(pick(x))
    np.testing.assert_array_equal(on_y.numpy(), y)


def test_lengths_may_be_numpy_s_integers(cuda):
    shape = tuple(np.array([3, 5]))
    x, y = tensorc.array(data().ravel(), cuda), tensorc.empty(shape, "float32", cuda)
    build(cuda.target)(x.reshape(shape), 2, -3, y, data())
    np.testing.assert_array_equal(y.numpy(), expected(data()))
    build(cuda.target)(Interface(y, shape=shape), 1, 0, x.reshape((3, 5)), data())
    np.testing.assert_array_equal(x.numpy(), y.numpy().ravel()[::-1])


def test_outputs_may_interleave_but_not_overlap(cuda):
    kernel, both = build(cuda.target), tensorc.empty((3, 10), "float32", cuda)
    even, odd = Interface(both, lambda a: a[:, ::2]), Interface(both, lambda a: a[:, 1::2])
    kernel(data(), 2, -3, even, odd)
    np.testing.assert_array_equal(both.numpy()[:, ::2], expected(data()))
    np.testing.assert_array_equal(both.numpy()[:, 1::2], data())
    with pytest.raises(ArgumentError, match="overlaps the output Y"):
        kernel(data(), 2, -3, even, Interface(both, lambda a: a[:, :5]))
    with pytest.raises(ArgumentError, match="Z: expected a writable output"):
        kernel(data(), 2, -3, even, Interface(both, lambda a: a[:, 1::2], read_only=True))


def test_dlpack_arrays_are_not_copied(cuda, monkeypatch):
    x, y, z = (Dlpack(tensorc.array(data(), cuda)) for _ in range(3))
    monkeypatch.setattr(cuda.backend().queue(), "copy", lambda *_: pytest.fail("it copied"))
    build(cuda.target)(x, 2, -3, y, z)
    assert x.streams == [1]
    assert describe_array(y) == (cuda, np.float32, (3, 5))
    np.testing.assert_array_equal(y.array.numpy(), expected(data()))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "bfloat16", "float64"])
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_describes_and_keeps_the_memory(emulator, dtype, version):
    array = tensorc.empty((2, 3), dtype, emulator)
    capsule, memory = array.__dlpack__(max_version=version), weakref.ref(array.view.memory.owner)
    tensor, read_only = open_capsule(capsule)
    assert (tensor.device_type, dtype_of(tensor).name, tensor.shape[:2]) == (2, dtype, [2, 3])
    assert tensor.data == array.__cuda_array_interface__["data"][0] and not read_only
    del array
    assert memory() is not None
    del capsule
    gc.collect()
    assert memory() is None


def test_the_choice_of_stream(emulator, monkeypatch):
    class Tensor(Dlpack):
        is_cuda = True

    monkeypatch.setattr("tensorc.runtime.dlpack.check_shareable", lambda tensor: None)
    current = SimpleNamespace(current_stream=lambda _: SimpleNamespace(cuda_stream=70))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=current))
    kernel, orders = build(emulator.target), []
    monkeypatch.setattr(emulator.backend(), "order", lambda *pair: orders.append(pair))

    def stream_of(wrap, **options):
        orders.clear()
        x = wrap(tensorc.array(data(), emulator))
        named = Interface(tensorc.array(data(), emulator), stream=50)
        kernel(x, 2, 0, named, data(), **options)
        assert orders.index((50, 1)) < orders.index((1, 50))
        return x.streams

    assert stream_of(Dlpack) == [50]
    assert stream_of(Tensor) == [70]
    assert stream_of(Tensor, stream=SimpleNamespace(ptr=90)) == [90]
    assert stream_of(Tensor, stream=0) == [1]
    with pytest.raises(ArgumentError, match="expected a CUDA stream"):
        stream_of(Tensor, stream="fast")


def test_pyopencl_arrays(monkeypatch):
    device = open_device("opencl", monkeypatch)
    import pyopencl as cl
    import pyopencl.array

    from tensorc.runtime.gpu.backends.opencl import devices

    queue = cl.CommandQueue(cl.Context([devices()[0]]))
    x, y = (pyopencl.array.to_device(queue, a) for a in (data(6, 3), data(4, 5)))
    theirs, dtype, shape = describe_array(x[1:].T)
    assert (theirs.kind, dtype, shape) == ("opencl", np.float32, (3, 5))
    kernel, z = build(theirs.target), tensorc.empty(shape, dtype, theirs)
    kernel(x[1:].T, 2, -3, y[1:], z)
    np.testing.assert_array_equal(y.get(), [data()[0], *expected(data(6, 3)[1:].T)])
    np.testing.assert_array_equal(z.numpy(), data(6, 3)[1:].T)
    with pytest.raises(ArgumentError, match=r"Z: expected an array on opencl\(0\) in .*, as X is"):
        kernel(x[1:].T, 2, -3, y[1:], tensorc.array(data(), device))


def test_an_array_on_another_kind_of_device(emulator):
    require("opencl")
    with pytest.raises(ArgumentError, match=r"X: expected an array for cuda, got one on opencl"):
        build(emulator.target)(tensorc.array(data(), tensorc.opencl()), 2, 0, data(), data())


def test_the_emulator_refuses_memory_that_is_not_its_own(emulator):
    stray = Interface(tensorc.array(data(), emulator), data=(4096, False))
    with pytest.raises(ArgumentError, match="X: expected an array on the emulator"):
        build(emulator.target)(stray, 2, 0, data(), data())


def test_emulated_and_real_code_never_mix(emulator, monkeypatch):
    require("nvrtc")
    emulated = build(emulator.target).artifact
    monkeypatch.delenv("TENSORC_EMULATE")
    real = build(Target("cuda -arch=sm_90")).artifact
    with pytest.raises(TargetError, match="set TENSORC_EMULATE=1"):
        load(emulated)(data(), 2, 0, data(), data())
    monkeypatch.setenv("TENSORC_EMULATE", "1")
    with pytest.raises(TargetError, match="built for a GPU"):
        load(real)(data(), 2, 0, data(), data())


def test_a_fault_is_a_device_error(emulator):
    diverging = SOURCE.replace("if (ID >= M * N) return;", "if (ID % 2) __syncthreads();")
    with pytest.raises(DeviceError, match=r"^f: .*barrier"):
        build(emulator.target, diverging)(data(2, 2), 2, 0, data(2, 2), data(2, 2))


def test_opencl_reports_bad_source_at_the_first_call(monkeypatch):
    kernel = build(open_device("opencl", monkeypatch).target, SOURCE.replace("= -1", "= nonsense"))
    with pytest.raises(CompileError, match="nonsense"):
        kernel(data(), 2, 0, data(), data())
