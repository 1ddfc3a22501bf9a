"""Scripts on tensor cores are right, and keep their fragments in registers."""

from dataclasses import replace

import numpy as np
import pytest

import tensorc
from tensorc import ArgumentError, ScheduleError, ir, te
from tensorc import script as T
from tensorc.driver import Compilation
from tensorc.dtypes import to_numpy
from tensorc.ir.interpreter import interpret
from tensorc.runtime.gpu.toolchains import compile_cuda

from support.gpu_schedules import check_call, integers
from support.requirements import require
from support.tensor_core_scripts import attention, attention_reference, gemm

HOPPER = "cuda -arch=sm_90"
WGMMA = {"wgmma": True, "depth": 64}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def gemm_operands(m, k, n, dtype="float16", transposed=True, **_):
    a, b = integers(m, k), integers(k, n, seed=1)
    stored = a, b if transposed else np.ascontiguousarray(b.T)
    product = (a @ b).astype("int32" if dtype == "int8" else "float32")
    return [one.astype(to_numpy(dtype)) for one in stored], product


@pytest.mark.parametrize(
    "options",
    [
        {},
        WGMMA,
        slow({"dtype": "bfloat16", "transposed": False, "stages": 1, "depth": 48}),
        slow({"dtype": "int8", "transposed": False, "stages": 4, "depth": 64}),
        slow({**WGMMA, "transposed": False, "stages": 2}),
        slow({**WGMMA, "dtype": "bfloat16", "stages": 1}),
        slow({**WGMMA, "dtype": "int8", "transposed": False, "depth": 128}),
    ],
    ids=str,
)
def test_a_gemm_is_right_at_ragged_sizes(cuda, options):
    if "wgmma" in options and cuda.gpu.capability != 90:
        pytest.skip("needs sm_90")
    kernel = tensorc.build(gemm(**options), target=cuda)
    for shape in [(70, 272, 80), (65, 131, 75), (1, 1, 1), (3, 0, 5)]:
        check_call(kernel, *gemm_operands(*shape, **options))


@pytest.mark.parametrize(
    "options", [{"dtype": "int8", "transposed": False}, {**WGMMA, "stages": 2}], ids=str
)
def test_the_interpreter_agrees_on_a_gemm(options):
    inputs, expected = gemm_operands(70, 131, 20, **options)
    result = np.zeros_like(expected)
    interpret(tensorc.lower(gemm(**options), target=HOPPER), [*inputs, result], [70, 20, 131])
    np.testing.assert_array_equal(result, expected)


def check_attention(run, heads, length, D=64, dtype="float16"):
    q, k, v = np.random.default_rng(0).normal(size=(3, heads, length, D)).astype(to_numpy(dtype))
    out, logs = np.full_like(q, np.nan), np.full((heads, length), np.nan, np.float32)
    run(q, k, v, out, logs)
    expected_out, expected_logs = attention_reference(q, k, v)
    tolerance = 3e-3 if dtype == "float16" else 2e-2
    np.testing.assert_allclose(out.astype(float), expected_out, rtol=0, atol=tolerance)
    np.testing.assert_allclose(logs, expected_logs, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("dtype", "D", "stages"), [("float16", 64, 2), slow("bfloat16", 32, 3), slow("float16", 96, 1)]
)
def test_a_causal_attention_is_right(cuda, dtype, D, stages):
    kernel = tensorc.build(attention(dtype, D, stages), target=cuda)
    for heads, length in [(2, 100), (1, 1), (1, 145)]:
        check_attention(kernel, heads, length, D, dtype)


def test_the_interpreter_agrees_on_the_attention():
    def as_call(node):  # The interpreter doesn't know CUDA's `expf` and `logf`.
        return ir.Call(node.name[:-1], node.args) if isinstance(node, ir.Intrinsic) else None

    lowered = tensorc.lower(attention(D=32), target=HOPPER)
    lowered = replace(lowered, body=ir.rewrite(lowered.body, as_call))
    check_attention(lambda *arrays: interpret(lowered, arrays, [1, 70]), 1, 70, D=32)


@pytest.mark.parametrize(
    ("script", "options", "capability"),
    [
        (attention, {}, 80),
        (gemm, WGMMA, 90),
        slow(gemm, {}, 80),
        slow(gemm, {}, 90),
        slow(attention, {}, 90),
        slow(attention, {"D": 128, "dtype": "bfloat16"}, 90),
    ],
)
def test_fragments_stay_in_registers(script, options, capability):
    require("nvrtc")
    function = script(**options)
    compilation = Compilation(function.schedule, function.args, f"cuda -arch=sm_{capability}", "f")
    cubin = compile_cuda(compilation.source("cu"), capability)
    assert ("wgmma.mma_async" if "wgmma" in options else "mma.sync") in cubin.ptx
    assert "cp.async.cg" in cubin.ptx
    assert cubin.messages == ()
    assert [(one.spill_bytes, one.stack_bytes) for one in cubin.kernels.values()] == [(0, 0)]


@T.prim_func
def in_parts(A: T.Buffer((2, 64, 32), "float16"), Sums: T.Buffer((32, 2)), first: T.int32):
    """Adds the row sums and maxima of `A[1, first:first + 32] @ A[0].T`, in two lane loops."""
    for _ in T.thread_binding(1, thread="blockIdx.x"):
        S = T.alloc_buffer((2, 64, 40), "float16", "shared")
        a = T.alloc_buffer((32, 32), "float16", "mma.a")
        b = T.alloc_buffer((64, 32), "float16", "mma.b")
        c = T.alloc_buffer((2, 32, 32), "float32", "mma.accumulator")
        rows = T.alloc_buffer((32,), "float32", "mma.accumulator")
        for lane in T.thread_binding(32, thread="threadIdx.x"):
            for s, i in T.grid(2, 64):
                S[s, i, 8 + lane] = A[s, i, lane]
            T.mma.load(a, S[1, first : first + 32, 8:40])
            T.mma.load(b[0:32, :], T.match_buffer(S[0, 0:32, 8:40], (32, 32)))
            for j, k in T.mma.elements(b):
                if j >= 32:
                    b[j, k] = A[0, j, k]
        for _ in T.thread_binding(32, thread="threadIdx.x"):
            for half in T.unroll(2):
                for i, j in T.mma.elements(c):
                    c[half, i, j] = 0
                for k in T.unroll(0, 32, 16):
                    other = b[half * 32 : half * 32 + 32, k : k + 16]
                    T.mma.multiply(c[half, :, :], a[:, k : k + 16], other)
            for i in T.mma.elements(rows):
                Sums[i, 0] += T.mma.row_sum(c[0, i, :]) + T.mma.row_sum(c[1, i, :])
                Sums[i, 1] += T.mma.row_max(c[1, i, 16:32])


def test_regions_of_fragments_and_one_update_for_each_row(cuda):
    X = te.placeholder((2, 64, 32), "float16")
    Y = te.extern((32, 2), [X], lambda x, y: in_parts.inlined(x[0], y[0], 5), dtype="float32")
    a = integers(2, 64, 32, dtype="float16")
    product = a[1, 5:37].astype(float) @ a[0].T
    expected = 1 + np.stack([product.sum(axis=1), product[:, 48:].max(axis=1)], axis=1)
    kernel = tensorc.build(in_parts, target=cuda)
    inlined = tensorc.build(te.create_schedule(Y.op), [X, Y], cuda)
    for run in (lambda sums: kernel(a, sums, 5), lambda sums: inlined(a, sums)):
        run(sums := np.ones((32, 2), np.float32))
        np.testing.assert_array_equal(sums, expected)

    kernel(a, sums, 32)
    for first in (-1, 33):
        with pytest.raises(ArgumentError, match=r"reads `S\[1, first .* outside its shape"):
            kernel(a, sums, first)


@pytest.mark.parametrize("target", ["llvm", "opencl", "cuda -arch=sm_75", "nvptx", "rocm"])
def test_a_target_with_no_tensor_cores_refuses_fragments(target):
    with pytest.raises(
        ScheduleError, match="the fragment 'a', and tensor cores need CUDA at sm_80"
    ):
        tensorc.lower(in_parts, target=target)


def test_wgmma_is_refused_before_hopper():
    with pytest.raises(ScheduleError, match="wgmma needs CUDA at exactly sm_90"):
        tensorc.lower(gemm(**WGMMA), target="cuda -arch=sm_80")
