"""Tensor maps reach a handwritten kernel, so that a fault here is the host's and no compiler's."""

from ctypes import byref, c_uint64, c_void_p
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorc
from tensorc import ArgumentError, DeviceError, Target, te
from tensorc.runtime import abi
from tensorc.runtime.gpu import cuda_driver, toolchains
from tensorc.runtime.gpu.kernel import GpuKernel
from tensorc.runtime.gpu.tensor_maps import TiledMap, encode_map, evaluate_map

from support.cuda_driver.child import encoded_maps, launches, on_test_driver
from support.gpu_fixtures import *  # noqa: F403
from support.gpu_schedules import spread

HEADERS = [
    Path(tensorc.__file__).parent / "codegen/c" / name for name in ("ptx.h", "wgmma.h", "tma.h")
]
SHARED_BYTES = 227 << 10
# Each block of a cluster loads 8 rows for both, and writes out those that the other loaded: to Y
# with `shift` added, undoing the swizzle itself, and to Z by TMA. They lie last in shared memory.
SOURCE = f"""
extern __shared__ __align__(1024) unsigned char tc_shared[];
extern "C" __global__ void __launch_bounds__(64) __cluster_dims__(2, 1, 1) swap(
    short *Y, long long M, long long N, signed char shift,
    const __grid_constant__ tc_tensor_map X, const __grid_constant__ tc_tensor_map Z) {{
  unsigned long long *full = (unsigned long long *)tc_shared;
  short *tile = (short *)(tc_shared + {SHARED_BYTES - 2048});
  int own = blockIdx.x, other = 1 - own, across = (N + 63) / 64, thread = threadIdx.x;
  int batch = blockIdx.z, top = blockIdx.y / across * 16, left = blockIdx.y % across * 64;
  if (thread == 0) {{
    tc_mbarrier_init(full, 1);
    tc_mbarrier_init_fence();
    tc_fence_proxy_async();
  }}
  tc_cluster_barrier();
  if (thread == 0) {{
    tc_mbarrier_arrive_expect(full, 2048);
    tc_tma_multicast(tile + 512 * own, &X, full, 3, left, top + 8 * own, batch);
  }}
  tc_mbarrier_wait(full, 0);
  for (int row = 8 * other; row < 8 * other + 8; ++row) {{
    short value = tile[64 * row + (thread ^ row % 8 * 8)] + shift;
    if (top + row < M && left + thread < N) Y[(batch * M + top + row) * N + left + thread] = value;
  }}
  if (thread == 0) {{
    tc_tma_store(tile + 512 * other, &Z, left, top + 8 * other, batch);
    tc_tma_store_commit();
    tc_tma_store_wait<0>();
  }}
  tc_cluster_barrier();
}}
"""
SHAPE = "B", "M", "N"
SIGNATURE = abi.Signature(
    (
        abi.Param("shift", "int8", None),
        abi.Param("X", "int16", SHAPE),
        abi.Param("Y", "int16", SHAPE, is_output=True),
        abi.Param("Z", "int16", SHAPE, is_output=True),
    ),
    SHAPE,
)
X_MAP = abi.TensorMap(1, "int16", SHAPE, (1, 8, 64), 128)
LAUNCH = abi.KernelLaunch(
    "swap",
    (2, ("*", ("//", ("+", "M", 15), 16), ("//", ("+", "N", 63), 64)), "B"),
    (64, 1, 1),
    SHARED_BYTES,
    ((2, abi.POINTER), (5, "int64"), (6, "int64"), (0, "int8")),
    (X_MAP, replace(X_MAP, slot=3)),
    cluster=2,
)


def build(target, launch=LAUNCH):
    plan = abi.LaunchPlan((launch,), temporaries=(("%", "N", 24),))  # empty at some sizes
    source = "".join(path.read_text(encoding="utf-8") for path in HEADERS) + SOURCE
    code = toolchains.compile_source(source, plan, target)
    return GpuKernel(abi.Artifact("swap", SIGNATURE, str(target), "swap", code, plan=plan))


def arrays(shape):
    x = np.random.default_rng(0).integers(-9999, 9999, shape, np.int16)
    return [tensorc.array(one, tensorc.cuda()) for one in (x, 0 * x, 0 * x)]


def check(kernel, x, y, z):
    kernel(-3, x, y, z)
    assert_array_equal(y.numpy(), x.numpy() - 3)
    assert_array_equal(z.numpy(), x.numpy())


def test_a_cluster_loads_and_stores_through_tensor_maps(cuda):
    if cuda.gpu.capability != 90:
        pytest.skip("needs sm_90")
    kernel = build(cuda)
    for shape in ((2, 21, 72), (1, 1, 8), (3, 0, 64)):
        check(kernel, *arrays(shape))


@on_test_driver(complaints=["swizzle"])
def test_the_driver_encodes_a_map_once_for_each_address_and_shape():
    kernel, (x, y, z) = build(Target("cuda")), arrays((2, 21, 72))
    check(kernel, x, y, z)
    assert launches()[-1][:4] == ("swap", (2, 4, 2), (64, 1, 1), SHARED_BYTES)
    kernel.time_evaluator(number=2)(0, x, y, z)
    assert (len(launches()), encoded_maps()) == (4, 2)
    check(kernel, x, *arrays(x.shape)[1:])
    assert encoded_maps() == 3
    check(kernel, *[one.reshape((1, 42, 72)) for one in (x, y, z)])
    assert encoded_maps() == 5

    too_wide = replace(X_MAP, box=(1, 8, 128))
    kernel = build(Target("cuda"), replace(LAUNCH, tensor_maps=(too_wide, too_wide)))
    with pytest.raises(DeviceError, match="swap: cuTensorMapEncodeTiled failed"):
        kernel(0, x, y, z)


@on_test_driver()
def test_a_graph_captures_maps_and_temporaries():
    import pycuda.driver

    X = te.placeholder((8,))
    temporary = te.compute((8,), lambda i: X[i] + 1)
    Y = te.compute((8,), lambda i: temporary[7 - i])
    s = te.create_schedule(Y)
    spread(s[temporary]), spread(s[Y])
    reverse = tensorc.build(s, [X, Y], "cuda")
    a, b = (tensorc.array(np.arange(8, dtype="float32"), tensorc.cuda()) for _ in range(2))
    kernel, (x, y, z) = build(Target("cuda")), arrays((2, 21, 72))
    with tensorc.cuda().backend():
        stream, graph, executable = pycuda.driver.Stream(), c_void_p(), c_void_p()
        handle, others = c_void_p(stream.handle), arrays((1, 3, 16))
        kernel(0, *others, stream=stream)  # Its temporary is empty only in the graph.
        reverse(b, a, stream=stream)
        cuda_driver.call("cuStreamBeginCapture_v2", handle, 0)
        reverse(a, b, stream=stream)
        kernel(5, x, y, z, stream=stream)
        with pytest.raises(DeviceError, match="can't capture a call that copies"):
            kernel(5, np.zeros(x.shape, x.dtype), y, z, stream=stream)
        cuda_driver.call("cuStreamEndCapture", handle, byref(graph))
        assert not y.numpy().any()
        cuda_driver.call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        cuda_driver.call("cuGraphLaunch", executable, handle)
    assert_array_equal(y.numpy(), x.numpy() + 5)
    assert_array_equal(z.numpy(), x.numpy())
    assert_array_equal(b.numpy(), np.arange(8) + 2)


def test_the_driver_s_arguments_are_innermost_first():
    tensor_map = abi.TensorMap(0, "bfloat16", (3, "M", ("*", "N", 8)), (1, 16, 64), 128)
    tiled = evaluate_map(tensor_map, {"M": 5, "N": 9})
    assert tiled == TiledMap(1, (72, 5, 3), (144, 720), (64, 16, 1), 3)
    assert evaluate_map(replace(tensor_map, dtype="float32"), {"M": 1, "N": 1}).strides == (32, 32)


def test_the_enums_are_those_of_nvidia_s_bindings():
    driver = pytest.importorskip("cuda.bindings.driver")
    enums = (
        ("DataType", 0),
        ("Interleave", 7),
        ("Swizzle", 8),
        ("L2promotion", 9),
        ("FloatOOBfill", 10),
    )
    for dtype, bits, swizzle in (
        ("int8", 8, 0),
        ("float16", 16, 32),
        ("float32", 32, 64),
        ("int64", 64, 128),
    ):
        tiled = evaluate_map(abi.TensorMap(0, dtype, (4, 16), (4, 16), swizzle), {})
        args = encode_map(lambda *args: args, tiled, 256)
        names = [getattr(driver, f"CUtensorMap{enum}")(args[at]).name for enum, at in enums]
        expected = [f"UINT{bits}", "NONE", f"{swizzle}B" if swizzle else "NONE", "256B", "NONE"]
        assert [name.rpartition("_")[2] for name in names] == expected


@pytest.mark.parametrize("shape", [(0, 4, 8), (1, 4, 0), (1, 4, 12)])
def test_an_empty_tensor_or_one_with_unaligned_rows_has_a_map_of_zeros(shape):
    tiled = evaluate_map(X_MAP, dict(zip(SHAPE, shape, strict=True)))
    assert encode_map(None, tiled, 256) == bytes(128)


def test_a_length_that_a_coordinate_can_t_reach_is_refused():
    assert evaluate_map(X_MAP, {"B": 1, "M": 2**31, "N": 8})
    with pytest.raises(ArgumentError, match=r"at most 2147483648, .* \(1, 2147483649, 8\)"):
        evaluate_map(X_MAP, {"B": 1, "M": 2**31 + 1, "N": 8})


def test_maps_and_clusters_are_in_code_hashes_only_where_they_are_used():
    plain = abi.KernelLaunch("f", ("N", 1, 1), (32, 1, 1), 0, ())
    released = (
        "KernelLaunch(symbol='f', grid=('N', 1, 1), block=(32, 1, 1), shared_bytes=0, args=())"
    )
    assert repr(plain) == released
    assert repr(LAUNCH).endswith(f"tensor_maps={LAUNCH.tensor_maps!r}, cluster=2)")
