"""The printed IR and the generated source of some typical kernels change only on purpose.

After a change that is meant to move them, run this file as a script, and read the diff.
"""

import hashlib
from pathlib import Path

import pytest

import ops
from tensorc import Target, te
from tensorc import script as T
from tensorc.driver import Compilation
from tensorc.schedules import Contraction, TmaTiling, schedule_tma_gemm

AVX2 = "llvm -mtriple=x86_64-linux-gnu -mcpu=znver2"
NEON = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1"
AMPERE, HOPPER = "cuda -arch=sm_80", "cuda -arch=sm_90"


def built_in(op, target, symbolic=False, **values):
    """Compiles an operator's default config."""

    def compile_default():
        variant, sizes = op.resolve_sizes(values, Target(target))
        return variant.default.instantiate().compile(None if symbolic else sizes)

    return compile_default


def compilation(schedule, args, target):
    return Compilation(schedule, args, target, "main")


def blur():
    n = te.size_var("N")
    X = te.placeholder((n + 2, 66), name="X")
    H = te.compute((n + 2, 64), lambda i, j: X[i, j] + X[i, j + 1] + X[i, j + 2], name="H")
    Y = te.compute((n, 64), lambda i, j: H[i, j] + H[i + 1, j] + H[i + 2, j], name="Y")
    s = te.create_schedule(Y.op)
    rows, _ = s[Y].split(Y.op.axis[0], 4)
    s[Y].parallel(rows)
    s[Y].vectorize(Y.op.axis[1])
    s[H].compute_at(s[Y], rows)
    return compilation(s, [X, Y], AVX2)


def rfactored_sum():
    X = te.placeholder((16, 1003), name="X")
    k = te.reduce_axis((0, 1003), name="k")
    Y = te.compute((16,), lambda i: te.sum(X[i, k], axis=k), name="Y")
    s = te.create_schedule(Y.op)
    partial = s.rfactor(Y, s[Y].split(k, 8)[1], factor_axis=-1)
    s[partial].compute_at(s[Y], s[Y].op.axis[0])
    s[partial].reorder(*partial.op.reduce_axis, partial.op.axis[-1])
    s[partial].vectorize(partial.op.axis[-1])
    return compilation(s, [X, Y], AVX2)


def reverse_in_shared_memory():
    @T.prim_func
    def reverse(X: T.Buffer((256,), "float32"), Y: T.Buffer((256,), "float32")):
        for block in T.thread_binding(4, thread="blockIdx.x"):
            tile = T.alloc_buffer((64,), "float32", scope="shared")
            for i in T.thread_binding(64, thread="threadIdx.x"):
                tile[i] = X[block * 64 + i]
                Y[block * 64 + i] = tile[63 - i]

    return compilation(reverse.schedule, reverse.args, AMPERE)


def tma_gemm():
    A, B = (te.placeholder((1024, 1024), "float16", name) for name in "AB")
    k = te.reduce_axis((0, 1024), "k")
    P = te.compute(
        A.shape, lambda i, j: te.sum(A[i, k].astype("float32") * B[j, k].astype("float32"), k), "P"
    )
    C = te.compute(A.shape, lambda i, j: P[i, j].astype("float16"), "C")
    s = te.create_schedule(C)
    tiling = TmaTiling(stages=3, cluster=2, tma_store=True, multiprocessors=8)
    schedule_tma_gemm(s, Contraction.of(s[P]), tiling, s[C])
    return compilation(s, [A, B, C], HOPPER)


KERNELS = {
    "gemm_float16_tma": tma_gemm,
    "blur_avx2": blur,
    "rfactored_sum_avx2": rfactored_sum,
    "script_cuda": reverse_in_shared_memory,
    "gemm_avx2": built_in(ops.gemm, AVX2, M=250, K=300, N=200),
    "gemm_symbolic_neon": built_in(ops.gemm, NEON, symbolic=True, M=256, K=256, N=256),
    "gemm_int8_avx2": built_in(ops.gemm, AVX2, dtype="int8", M=128, K=128, N=128),
    "dense_avx2": built_in(ops.dense, AVX2, M=128, K=384, N=384),
    "softmax_avx2": built_in(ops.softmax, AVX2, M=64, N=1000),
    "layer_norm_cuda": built_in(ops.layer_norm, AMPERE, M=64, N=768),
    "gemm_cuda": built_in(ops.gemm, AMPERE, M=500, K=500, N=500),
    "gemm_float16_ampere": built_in(ops.gemm, AMPERE, dtype="float16", M=512, K=512, N=512),
    "gemm_float16_hopper": built_in(ops.gemm, HOPPER, dtype="float16", M=512, K=512, N=512),
}


def describe(name):
    compiled = KERNELS[name]()
    digest = hashlib.sha256(compiled.source("source").encode()).hexdigest()[:16]
    return f"{compiled.function}\n\n# SHA-256 of the generated source: {digest}\n"


def golden_file(name):
    return Path(__file__).with_name(f"{name}.txt")


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_as_its_golden_file_has_it(name):
    assert describe(name) == golden_file(name).read_text()


if __name__ == "__main__":
    for name in KERNELS:
        golden_file(name).write_text(describe(name))
