"""The TMA GEMM is right for random tilings, compiles cleanly, and its faults can't hide."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

import tensorc
from tensorc import DeviceError, ScheduleError, Target, te
from tensorc.driver import Compilation
from tensorc.dtypes import to_numpy
from tensorc.runtime import load
from tensorc.runtime.gpu.toolchains import compile_cuda, compile_source
from tensorc.schedules import Contraction, TmaTiling, schedule_tma_gemm

from support.gpu_schedules import check_call, integers
from support.requirements import require

HOPPER = "cuda -arch=sm_90"
SIDES = (64, 128, 192, 256)
# Each four seeds in turn have the four transposes.
QUICK, SLOW = range(4), range(4, 24)


def matmul(tiling, dtype="float16", out_dtype="float16", trans_a=False, trans_b=False, shape=None):
    """Returns the schedule and its arguments, or None if the tiling doesn't fit."""
    M, K, N = shape or map(te.size_var, "MKN")
    A = te.placeholder((K, M) if trans_a else (M, K), dtype, "A")
    B = te.placeholder((N, K) if trans_b else (K, N), dtype, "B")
    k, wide = te.reduce_axis((0, K), "k"), "int32" if dtype == "int8" else "float32"

    def element(i, j):
        a, b = A[k, i] if trans_a else A[i, k], B[j, k] if trans_b else B[k, j]
        return te.sum(a.astype(wide) * b.astype(wide), axis=k)

    sums = te.compute((M, N), element, "sums")
    C = te.compute((M, N), lambda i, j: sums[i, j].astype(out_dtype), "C")
    s = te.create_schedule(C)
    contraction = Contraction.of(s[sums])
    if not tiling.fits(contraction, Target(HOPPER).gpu, s[C]):
        return None
    schedule_tma_gemm(s, contraction, tiling, s[C])
    return s, [A, B, C]


def operands(m, k, n, dtype="float16", out_dtype="float16", trans_a=False, trans_b=False):
    a, b = integers(m, k), integers(k, n, seed=1)
    stored = [a.T if trans_a else a, b.T if trans_b else b]
    inputs = [np.ascontiguousarray(x).astype(to_numpy(dtype)) for x in stored]
    return inputs, (a @ b).astype(to_numpy(out_dtype))


class RandomGemm:
    """A tiling that fits, and sizes that overhang its tiles and keep its few blocks looping."""

    def __init__(self, seed):
        rng, self.scheduled = random.Random(seed), None
        dtype = rng.choice(["float16", "bfloat16"] * 2 + ["int8"])
        out_dtype = "int32" if dtype == "int8" else rng.choice([dtype, dtype, "float32"])
        self.options = dtype, out_dtype, bool(seed & 1), bool(seed & 2)
        while not self.scheduled:
            self.tiling = TmaTiling(
                block=(rng.choice(SIDES), rng.choice(SIDES)),
                stages=rng.randint(2, 6),
                split_k=rng.choice([1, 1, 1, 2, 3]),
                pack=rng.choice(["", "", "", "a", "b"]),
                group=rng.choice([1, 2, 8]),
                cluster=rng.choice([1, 2]),
                tma_store=rng.random() < 0.5,
                multiprocessors=rng.randint(1, 5),
            )
            self.scheduled = matmul(self.tiling, *self.options)
        rows, columns = self.tiling.block
        # Rows of whole vectors are read in place, and others are packed.
        m, k, n = rng.randint(rows, 3 * rows), rng.randint(130, 330), rng.randint(1, 2 * columns)
        self.shapes = [(m, k, n), tuple(-(-size // 16) * 16 for size in (m, k, n))]
        self.is_symbolic = rng.random() < 0.5

    def compilations(self, target):
        for shape in [None] if self.is_symbolic else self.shapes:
            sizes = shape and dict(zip("MKN", shape, strict=True))
            compilation = Compilation(*self.scheduled, target, "gemm", sizes=sizes)
            yield compilation, [shape] if shape else [*self.shapes, (0, 8, 8), (8, 0, 8), (1, 1, 1)]


SEEDS = [*QUICK, *[pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW]]


def check_random_gemm(seed, target):
    gemm = RandomGemm(seed)
    for compilation, shapes in gemm.compilations(target):
        kernel = compilation.kernel()
        for shape in shapes:
            check_call(kernel, *operands(*shape, *gemm.options))


def check_compiles_cleanly(compilation):
    cubin = compile_cuda(compilation.source("cu"), 90)
    assert ".target sm_90a" in cubin.ptx
    assert "cp.async.bulk.tensor" in cubin.ptx
    assert cubin.messages == ()
    assert not any(one.spill_bytes or one.stack_bytes for one in cubin.kernels.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_tma_gemm_is_right(hopper, seed):
    check_random_gemm(seed, hopper)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_gemm_compiles_with_no_spill_or_message(seed):
    require("nvrtc")
    check_compiles_cleanly(next(RandomGemm(seed).compilations(HOPPER))[0])


@pytest.fixture
def looping(emulator):
    """One cluster, which takes two tiles and so goes round its ring several times."""
    tiling = TmaTiling((64, 64), stages=2, cluster=2, tma_store=True, multiprocessors=2)
    return tensorc.build(*matmul(tiling), emulator)


def run_changed(kernel, target, pattern="$^", replacement="", **tensor_map):
    """Runs the kernel with a change to its source, or to the first of its tensor maps in use."""
    source, count = re.subn(pattern, replacement, kernel.get_source())
    *packing, launch = kernel.artifact.plan.launches
    maps = [replace(one, **tensor_map) if one.slot == 0 else one for one in launch.tensor_maps]
    assert count or tuple(maps) != launch.tensor_maps
    launches = (*packing, replace(launch, tensor_maps=tuple(maps)))
    plan = replace(kernel.artifact.plan, launches=launches)
    artifact = replace(kernel.artifact, plan=plan, code=compile_source(source, plan, target))
    check_call(load(artifact), *operands(120, 192, 104))


FAULTS = {
    "consumer's parity": (r"(tc_mbarrier_wait\(&full_.*\], )", r"\g<1>1 ^ ", "parity|before"),
    "producer's parity": (r"(tc_mbarrier_wait\(&empty_.*\], )", r"\g<1>1 ^ ", "deadlock"),
    "too many bytes": (r"16384\);", "16512);", "deadlock"),
    "too few bytes": (r"16384\);", "8192);", "bytes"),
    "early release": (r"tc_wgmma_wait<1>", "tc_wgmma_wait<2>", "wgmma"),
    "no proxy fence": (r" tc_fence_proxy_async\(\);", "", "proxy"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_emulator_catches_a_planted_fault(looping, emulator, fault):
    pattern, replacement, message = FAULTS[fault]
    with pytest.raises(DeviceError, match=message):
        run_changed(looping, emulator, pattern, replacement)


def test_the_emulator_catches_a_wrong_swizzle(looping, emulator):
    check_call(looping, *operands(120, 192, 104))
    with pytest.raises(DeviceError, match="swizzle"):
        run_changed(looping, emulator, swizzle_bytes=0)


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 0, 8), (8, 8, 0)], ids=str)
@pytest.mark.parametrize("is_static", [False, True])
def test_a_tma_gemm_may_be_compiled_for_an_empty_size(emulator, shape, is_static):
    tiling = TmaTiling((64, 64), cluster=2, tma_store=True)
    scheduled = matmul(tiling, shape=shape if is_static else None)
    sizes = {} if is_static else dict(zip("MKN", shape, strict=True))
    check_call(Compilation(*scheduled, emulator, "gemm", sizes=sizes).kernel(), *operands(*shape))


def test_a_tile_that_is_narrower_than_a_panel_is_stored_from_registers():
    scheduled = matmul(TmaTiling((64, 64), tma_store=True), "int8", "int8")
    assert "tensor_store" not in str(tensorc.lower(*scheduled, HOPPER))


def test_aligned_operands_are_not_packed():
    sizes = {"M": 100, "K": 72, "N": 136}
    plan = Compilation(*matmul(TmaTiling()), HOPPER, "gemm", sizes=sizes).artifact().plan
    assert len(plan.launches) == 1
    assert not any(plan.temporaries)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": (96, 64)}, "multiples of 64"),
        ({"stages": 1}, "2 stages or more"),
        ({"cluster": 3}, "clusters of 1, 2 or 4"),
        ({"group": 0}, "group"),
    ],
)
def test_a_tiling_that_cannot_be_is_refused(options, message):
    with pytest.raises(ScheduleError, match=message):
        matmul(TmaTiling(**{"block": (64, 64), **options}))
