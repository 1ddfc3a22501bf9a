"""These test `dot`, `gemm` and `batch_matmul` on a CPU, against NumPy."""

import random

import numpy as np
import pytest

import ops
from registry import AllTypes
from registry.variant import Candidate
from tensorc import ArgumentError, Target, dtypes

# Each algorithm is a kernel to compile, so the suite gives most dtypes only the first of these.
PACKED = [(65, 3, 130), (130, 0, 5), (130, 5, 0), (0, 4, 130)]
OTHERS = [(1, 1, 1), (13, 301, 17), (0, 4, 5), (4, 0, 5), (4, 5, 0)]


def integers(shape, dtype, high=3):
    rng = np.random.default_rng(sum(shape))
    low = 0 if dtype in dtypes.UNSIGNED else -high
    return rng.integers(low, high + 1, shape).astype(dtypes.to_numpy(dtype))


def numpy_matmul(a, b, dtype):
    return (a.astype(np.int64) @ b.astype(np.int64)).astype(dtypes.to_numpy(dtype))


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [(dtype, PACKED) for dtype in AllTypes]
    + [slow_unless(dtype in ("float32", "uint8"), dtype, OTHERS) for dtype in AllTypes],
)
def test_dot_keeps_its_dtype_and_integers_wrap(dtype, shapes):
    for m, k, n in shapes:
        high = 3 if dtype in dtypes.FLOATS else 127
        a, b = integers((m, k), dtype, high), integers((k, n), dtype, high)
        assert_same(ops.dot(a, b), numpy_matmul(a, b, dtype))


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "result"),
    [
        ("float64", None, "float64"),
        ("float16", None, "float16"),
        ("float16", np.float32, "float32"),
        ("bfloat16", "bfloat16", "bfloat16"),
        ("int8", None, "int32"),
    ],
)
@pytest.mark.parametrize("shapes", [PACKED, pytest.param(OTHERS, marks=pytest.mark.slow)])
def test_gemm_gives_the_dtype_that_out_dtype_implies(dtype, out_dtype, result, shapes):
    for m, k, n in shapes:
        high = 127 if dtype == "int8" else 3
        a, b = integers((m, k), dtype, high), integers((k, n), dtype, high)
        assert_same(ops.gemm(a, b, out_dtype=out_dtype), numpy_matmul(a, b, result))


def test_halves_accumulate_in_float32():
    # A float16 sum of ones would stop growing at 2048.
    ones = np.ones((1, 4096), np.float16)
    assert ops.gemm(ones, ones.T)[0, 0] == 4096


@pytest.mark.parametrize(("trans_a", "trans_b"), [(True, False), (False, True), (True, True)])
def test_gemm_takes_transposed_operands(trans_a, trans_b):
    a, b = integers((37, 50), "float32"), integers((50, 21), "float32")
    stored = (a.T.copy() if trans_a else a), (b.T.copy() if trans_b else b)
    assert_same(ops.gemm(*stored, trans_a=trans_a, trans_b=trans_b), a @ b)
    assert_same(ops.gemm(*stored, trans_a, trans_b), a @ b)


def test_views_and_an_output_that_is_an_input():
    a = integers((40, 40), "float32")
    assert_same(ops.gemm(a[::2, ::-1], a.T), a[::2, ::-1] @ a.T)
    expected = a @ a
    assert ops.gemm(a, a, out=a) is a
    assert_same(a, expected)


@pytest.mark.parametrize(("left", "right"), [(3, 3), (1, 3), (3, 1), (1, 1), (0, 1)])
def test_a_batch_of_one_broadcasts(left, right):
    a, b = integers((left, 9, 20), "float32"), integers((right, 20, 33), "float32")
    assert_same(ops.batch_matmul(a, b), a @ b)


@pytest.mark.parametrize(("trans_a", "trans_b"), [(True, False), (False, True)])
def test_a_batch_may_be_stored_transposed(trans_a, trans_b):
    a, b = integers((3, 9, 20), "float32"), integers((1, 20, 33), "float32")
    stored = [x.swapaxes(1, 2).copy() if flag else x for x, flag in ((a, trans_a), (b, trans_b))]
    assert_same(ops.batch_matmul(*stored, trans_a=trans_a, trans_b=trans_b), a @ b)


@pytest.mark.parametrize(
    ("op", "a", "b", "attrs", "message"),
    [
        (ops.gemm, (2, 3), (4, 5), {}, "K = 3"),
        (ops.gemm, (2, 3), (3,), {}, "1-d float32"),
        (ops.gemm, (2, 3), (3, 5), {"out_dtype": "int32"}, "can't take"),
        (ops.gemm, (2, 3), (3, 5), {"trans_a": "no"}, "no variant with trans_a=no"),
        (ops.gemm, (2, 3), (3, 5), {"transpose": True}, "no axis 'transpose'"),
        (ops.batch_matmul, (2, 2, 3), (3, 3, 5), {}, "1 or 2"),
        (ops.batch_matmul, (2, 2, 1), (2, 3, 5), {}, "K = 1"),
    ],
)
def test_a_wrong_call_is_refused(op, a, b, attrs, message):
    with pytest.raises(ArgumentError, match=message):
        op(np.ones(a, np.float32), np.ones(b, np.float32), **attrs)


LENGTHS = [1, 5, 16, 47, 97, 130, 257]
# Sizes that each algorithm suits.
ALGORITHMS = {
    "packed": {},
    "small": {name: [1, 5, 16, 47, 97] for name in "MKN"},
    "skinny": {"M": [2, 5, 16, 31], "N": [130, 257]},
    "gemv": {"M": [1]},
    "dot_products": {"K": [32, 47, 257], "N": [1, 3, 4]},
}


@pytest.mark.parametrize(
    ("algorithm", "seed"),
    [
        slow_unless(seed < count / 2, name, seed)
        for name, count in (dict.fromkeys(ALGORITHMS, 6) | {"packed": 20}).items()
        for seed in range(count)
    ],
)
def test_random_configs_are_right(algorithm, seed):
    rng = random.Random(f"{algorithm} {seed}")
    op = rng.choice([ops.gemm, ops.gemm, ops.batch_matmul])
    narrow = [] if algorithm == "small" else ["float16", "int8"]
    axes = {"dtype": rng.choice(["float32", "float64", *narrow])}
    sizes = {name: rng.choice(ALGORITHMS[algorithm].get(name, LENGTHS)) for name in "MKN"}
    if op is ops.gemm:
        axes["trans_a"] = algorithm != "dot_products" and rng.random() < 0.4
        axes["trans_b"] = algorithm in ("packed", "dot_products") and rng.random() < 0.4
    else:
        sizes["B"] = 3
    variant, sizes = op.resolve_sizes(axes | sizes, Target())
    template = variant.templates[algorithm]
    space = variant.space(template, sizes)
    allowed = (i for i in iter(lambda: rng.randrange(space.size), None) if space.is_allowed(i))
    candidate = Candidate(
        template, variant.params, "cpu", space.get(next(allowed)).to_dict(), sizes
    )
    kernel = candidate.instantiate().compile(None if seed % 4 == 0 else sizes).kernel()

    batch = (3,) if "B" in sizes else ()
    high = 127 if axes["dtype"] == "int8" else 2
    a = integers((*batch, sizes["M"], sizes["K"]), axes["dtype"], high)
    b = integers((*batch, sizes["K"], sizes["N"]), axes["dtype"], high)
    expected = numpy_matmul(a, b, variant.outputs[0].dtype)
    c = np.full_like(expected, 77)
    kernel(a.T if axes.get("trans_a") else a, b.T if axes.get("trans_b") else b, c)
    assert_same(c, expected)


@pytest.mark.parametrize(
    ("sizes", "axes", "algorithm"),
    [
        ((512, 512, 512), {}, "packed"),
        ((64, 64, 64), {}, "small"),
        ((64, 64, 64), {"dtype": "int8"}, "packed"),
        ((16, 512, 512), {}, "skinny"),
        ((1, 512, 512), {}, "gemv"),
        ((1, 512, 512), {"trans_b": True}, "dot_products"),
        ((512, 512, 1), {}, "dot_products"),
    ],
)
def test_the_default_algorithm_follows_the_shape(sizes, axes, algorithm):
    variant, _ = ops.gemm.resolve_sizes(dict(zip("MKN", sizes, strict=True)) | axes, Target())
    assert variant.default.template.name == algorithm
    assert "packed" in variant.templates


def test_int8_is_exact_at_its_extremes():
    a, b = np.full((40, 1001), -128, np.int8), np.full((1001, 40), -128, np.int8)
    b[:, ::2] = 127
    assert_same(ops.gemm(a, b), numpy_matmul(a, b, "int32"))
