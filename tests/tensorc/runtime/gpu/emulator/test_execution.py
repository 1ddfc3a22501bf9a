"""Right kernels get right answers."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorc import TargetError
from tensorc.runtime.abi import POINTER
from tensorc.runtime.gpu.emulator import EmulationError, HostModule, compile_for_host

from support.cuda_kernels import launch, load, plan_for
from support.requirements import require

SHUFFLED = {
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}
SOURCE = """
KERNEL void indices(int *out) {
  int block = (blockIdx.z * 3 + blockIdx.y) * 2 + blockIdx.x;
  int thread = (threadIdx.z * 7 + threadIdx.y) * 5 + threadIdx.x;
  int *shared = (int *)tc_shared;
  out[(block * 70 + thread) * 2] = shared[thread];
  shared[thread] = block * 70 + thread;
  __syncthreads();
  out[(block * 70 + thread) * 2 + 1] = shared[69 - thread];
}
KERNEL void scalars(signed char a, double b, unsigned short c, double *out,
                    bool d, long long e, float f) {
  out[0] = a, out[1] = b, out[2] = tc_half_to_float(c), out[3] = d, out[4] = e, out[5] = exp10f(f);
}
KERNEL void widen(const unsigned short *in, float *out) {
  out[blockIdx.x] = tc_half_to_float(in[blockIdx.x]);
}
KERNEL void narrow(const float *in, unsigned short *out) {
  out[blockIdx.x] = tc_float_to_half(in[blockIdx.x]);
}
KERNEL void to_bfloat16(const float *in, unsigned short *out, int count) {
  for (int at = 0; at < count; at++) out[at] = tc_float_to_bfloat16_rn(in[at]);
}
KERNEL void copy_in_stages(const int *in, int *seen) {
  int *shared = (int *)tc_shared;
  for (int i = 0; i < 12; i++) shared[i] = 7;
  tc_cp_async<16>(shared, in);
  tc_cp_async_commit();
  tc_cp_async<8>(shared + 4, in + 4);
  tc_cp_async_commit();
  tc_cp_async_commit();
  tc_cp_async<4>(shared + 8, in + 8);
  auto look = [&] { for (int i = 0; i < 12; i++) *seen++ = shared[i]; };
  tc_cp_async_wait<3>(), look();
  tc_cp_async_wait<2>(), look();
  tc_cp_async_wait<0>(), look();
  tc_cp_async_commit(), tc_cp_async_wait<0>(), look();
}
""" + "".join(
    f"""KERNEL void shuffle_{dtype}({name} *values, const int *lanes, int width) {{
      int t = threadIdx.y * 16 + threadIdx.x;
      values[t] = __shfl_sync(0xffffffff, values[t], lanes[t], width);
    }}"""
    for dtype, name in SHUFFLED.items()
)
KERNELS = {
    "indices": 1,
    "scalars": ["int8", "float64", "float16", POINTER, "bool", "int64", "float32"],
    "widen": 2,
    "narrow": 2,
    "to_bfloat16": [POINTER, POINTER, "int32"],
    "copy_in_stages": 2,
} | {f"shuffle_{dtype}": [POINTER, POINTER, "int32"] for dtype in SHUFFLED}
ONE = (1, 1, 1)


@pytest.fixture(scope="module")
def module():
    return load(SOURCE, KERNELS)


def check_indices(module):
    out = np.zeros((12, 70, 2), np.int32)
    launch(module, "indices", out, grid=(2, 3, 2), block=(5, 7, 2), shared=280)
    assert (out[..., 0] == -1).all()  # No block finds zeros, or what the last one left.
    assert (out[..., 1] == np.arange(840).reshape(12, 70)[:, ::-1]).all()


def test_threads_exchange_values_through_shared_memory(module):
    check_indices(module)


def test_python_threads_may_launch_together(module):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_indices, [module] * 40))


def test_scalars_arrive(module):
    out = np.zeros(6)
    before, after = (np.int8(-3), np.float64(0.1), np.float16(1.5)), (np.True_, np.int64(-(2**40)))
    launch(module, "scalars", *before, out, *after, np.float32(2), block=ONE)
    assert out.tolist() == [-3, 0.1, 1.5, 1, -(2**40), 100]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_half_conversions_match_numpy_at_every_value_and_tie(module):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide = np.empty(2**16, np.float32)
    launch(module, "widen", halves, wide, grid=(wide.size, 1, 1), block=ONE)
    np.testing.assert_array_equal(wide, halves.astype(np.float32))
    assert (np.signbit(wide) == np.signbit(halves)).all()

    ties = np.append((wide[:-1] + wide[1:]) / 2, np.float32([65520, -65520, 1e30, 1e-30]))
    values = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])
    got, expected = np.empty(values.size, np.uint16), values.astype(np.float16).view(np.uint16)
    launch(module, "narrow", values, got, grid=(values.size, 1, 1), block=ONE)
    assert (got == np.where(np.isnan(values), 0x7FFF, expected)).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bfloat16_is_rounded_to_even_at_every_value_and_tie(module):
    low = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    values = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | low).view(np.float32)
    got = np.empty(values.shape, np.uint16)
    launch(module, "to_bfloat16", values, got, values.size, block=ONE)
    expected = values.astype(ml_dtypes.bfloat16).view(np.uint16)
    assert (got == np.where(np.isnan(values), 0x7FFF, expected)).all()


@pytest.mark.parametrize("dtype", SHUFFLED)
@pytest.mark.parametrize("width", [1, 8, 32])
def test_a_shuffle_stays_in_its_segment(module, dtype, width):
    random = np.random.default_rng(0)
    before = np.frombuffer(random.bytes(64 * np.dtype(dtype).itemsize), dtype)
    values, lanes = before.copy(), random.integers(0, 64, 64, np.int32)
    launch(module, f"shuffle_{dtype}", values, lanes, width, block=(16, 4, 1))
    assert values.tobytes() == before[np.arange(64) // width * width + lanes % width].tobytes()


def test_a_copy_arrives_only_with_the_wait_for_its_group(module):
    seen = np.zeros((4, 12), np.int32)
    launch(module, "copy_in_stages", np.arange(20, 32, dtype=np.int32), seen, block=ONE, shared=48)
    assert seen.tolist() == [
        [-1, -1, -1, -1, -1, -1, 7, 7, -1, 7, 7, 7],
        [20, 21, 22, 23, -1, -1, 7, 7, -1, 7, 7, 7],
        [20, 21, 22, 23, 24, 25, 7, 7, -1, 7, 7, 7],
        [20, 21, 22, 23, 24, 25, 7, 7, 28, 7, 7, 7],
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_modules_are_unloaded():
    require("emulator")

    def mapped():
        return Path("/proc/self/maps").read_text().count("tensorc-emulated-")

    code = compile_for_host('extern "C" void nothing() {}', plan_for({"nothing": 0}))
    gc.collect()
    before = mapped()
    closed, dropped = HostModule(code), HostModule(code)
    launch(dropped, "nothing")
    assert mapped() > before
    closed.close()
    del dropped
    assert mapped() == before
    with pytest.raises(EmulationError, match="closed"):
        launch(closed, "nothing")


def test_a_missing_compiler_is_one_line(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(TargetError, match=r"^[^\n]*'no-such-compiler'[^\n]*install g\+\+[^\n]*$"):
        compile_for_host("", plan_for({}))


def test_a_plan_must_match_its_kernel():
    with pytest.raises(EmulationError, match="disagree on an argument"):
        load("KERNEL void f(int n) {}", {"f": ["int64"]})
