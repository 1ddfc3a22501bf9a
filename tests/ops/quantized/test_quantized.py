"""These test `quantize` and `dense_quantized` on a CPU, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import ops
from ops.quantized import references
from registry import constant
from registry.checking.problem import Problem, make_cases
from tensorc import ArgumentError, DefinitionError, Target, nn, te

from support.configs import check_configs, normal
from support.matmul_nbits import CASES, NAMES, RECORDED

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "case", [*list(CASES)[:4], *(pytest.param(case, marks=SLOW) for case in list(CASES)[4:])]
)
def test_the_layout_and_the_results_are_those_of_onnx_runtime(case):
    with np.load(RECORDED) as recorded:
        x, *weights, expected = (recorded.get(f"{case}.{name}") for name in NAMES)
    if len(x) % 2:  # Half of the cases pack their weights beforehand.
        weights = [None if array is None else constant(array) for array in weights]
    found = ops.dense_quantized(x, *weights, CASES[case].bits, CASES[case].activations)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("dtype", "bits", "group"),
    [("float32", 4, 32), ("float16", 8, 16), pytest.param("bfloat16", 4, 128, marks=SLOW)],
)
def test_quantize_matches_its_reference(dtype, bits, group):
    w = normal(5, 70, dtype=dtype)
    w[1], w[2, :2] = 0, (9, -9)
    found, expected = ops.quantize(w, bits, group), references.quantize(w, bits, group)
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)


def restored(w):
    return ops.dense_quantized(np.eye(w.shape[1], dtype=np.float32), *ops.quantize(w)).T


def test_the_search_beats_the_extreme_weights_own_scale():
    w = normal(45, 96)
    groups = w.reshape(-1, 32)
    scales = np.take_along_axis(groups, np.abs(groups).argmax(1, keepdims=True), 1) / -8
    plain = np.rint(groups / scales).clip(-8, 7) * scales
    assert np.var(restored(w) - w) < 0.9 * np.var(plain - groups)


@pytest.mark.parametrize("lowest", [-8, -7])
def test_weights_that_are_already_levels_are_kept(lowest):
    w = np.random.default_rng(0).integers(lowest, 8, (45, 96)).astype(np.float32)
    w[:, ::32] = lowest
    w[::2] *= -0.25
    np.testing.assert_allclose(restored(w), w, rtol=0 if lowest == -8 else 1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_spoils_its_own_column(bad):
    w = normal(45, 70)
    w[3, 69] = bad
    y = ops.dense_quantized(normal(1, 70), *ops.quantize(w))
    assert np.flatnonzero(~np.isfinite(y)).tolist() == [3]


@pytest.mark.parametrize("M", [1, 9])
def test_an_infinite_activation_takes_its_weights_sign(M):
    x, w = normal(M, 70), np.sign(normal(45, 70))
    x[0, 5] = np.inf
    y = ops.dense_quantized(x, *ops.quantize(w))
    np.testing.assert_array_equal(y[0], w[:, 5] * np.inf)
    assert np.isfinite(y[1:]).all()


@pytest.mark.parametrize("bits", [4, pytest.param(8, marks=SLOW)])
def test_integer_sums_dont_saturate(bits):
    x = np.float32([[127], [-127]]).repeat(64, 1)
    packed, ones = np.full((9, 2, 4 * bits), 255, np.uint8), np.ones((9, 2), np.float32)
    y = ops.dense_quantized(x, packed, ones, bits=bits, activations="int8")
    assert (y == x.sum(1, keepdims=True) * (2 ** (bits - 1) - 1)).all()


@pytest.mark.parametrize("activations", ["float", "int8"])
def test_zeros_tiny_values_and_nan_stay_in_their_rows(activations):
    weights = ops.quantize(normal(45, 70))
    x = np.float32([[0], [1e-44]]).repeat(70, 1)
    assert np.abs(ops.dense_quantized(x, *weights, activations=activations)).max() < 1e-30
    x[1, 69] = np.nan
    y = ops.dense_quantized(x, *weights, activations=activations)
    assert (y[0] == 0).all()
    assert np.isnan(y[1]).all()


@pytest.mark.parametrize("M", [1, pytest.param(9, marks=SLOW)])
def test_empty_sizes(M):
    for rows, K, N in [(0, 70, 45), (M, 0, 45), (M, 70, 0)]:
        y = ops.dense_quantized(normal(rows, K), *ops.quantize(normal(N, K)))
        np.testing.assert_array_equal(y, np.zeros((rows, N), np.float32), strict=True)


def test_optional_arguments_go_by_position_or_by_name():
    x, bias, weights = normal(1, 70), normal(45), ops.quantize(normal(45, 70))
    expected = ops.dense_quantized(x, *weights, None, None, 4, "float") + bias
    for y in (
        ops.dense_quantized(x, *weights, None, bias),
        ops.dense_quantized(x, *weights, None, bias=bias),
        ops.dense_quantized(x, *weights, zeros=None, bias=bias),
    ):
        np.testing.assert_array_equal(y, expected)


def test_leading_dimensions_count_as_rows():
    x, weights = normal(2, 2, 70), ops.quantize(normal(45, 70))
    expected = ops.dense_quantized(x.reshape(4, 70), *weights).reshape(2, 2, 45)
    np.testing.assert_array_equal(ops.dense_quantized(x, *weights), expected, strict=True)
    np.testing.assert_array_equal(ops.dense_quantized(x[0, 0], *weights), expected[0, 0])


def test_every_length_and_kind_of_activation_shares_one_packed_copy():
    weights = [constant(array) for array in ops.quantize(normal(45, 70))]
    artifacts = [
        ops.dense_quantized.kernel(normal(M, 70), *weights, activations=activations).artifact
        for M, activations in [(1, "float"), (1, "int8"), (9, "float")]
    ]
    assert len({frozenset(packing.key for packing in one.packings) for one in artifacts}) == 1
    assert all(one.unread == (1, 2) for one in artifacts)


def test_bad_arguments_are_refused():
    x, (packed, scales) = normal(1, 70), ops.quantize(normal(45, 70))
    for call, message in [
        (lambda: ops.quantize(x, bits=3), "4, the default, or 8"),
        (lambda: ops.quantize(x, group=24), "a power of two"),
        (lambda: ops.dense_quantized(x, packed, scales, activations="int4"), '"int8"'),
        (lambda: ops.dense_quantized(x, packed, scales, bits=8), "packed: expected shape"),
        (lambda: ops.dense_quantized(x[:, :64], packed, scales), "packed: expected shape"),
        (lambda: ops.dense_quantized(x, packed, scales[:, :2]), "scales: expected shape"),
        (lambda: ops.dense_quantized(x, packed[..., :5], scales), "A power of two"),
        (lambda: ops.dense_quantized(x, packed, scales, zeros=8), "zeros is an array or None"),
        (lambda: ops.dense_quantized(x, packed, scales, x, zeros=x), "by position and by name"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()


def test_the_plain_computes_refuse_bad_layouts():
    x, scales = te.placeholder((1, 32), name="x"), te.placeholder((5, 2))
    packed = te.placeholder((5, 2, 16), "uint8", "packed")
    for call, message in [
        (lambda: nn.quantize(x, bits=3), "4 or 8"),
        (lambda: nn.quantize(x, group=7), "even number"),
        (lambda: nn.quantize(packed), "not 3-d"),
        (lambda: nn.dense_quantized(x, packed, scales), "1 groups of 32, and packed 2"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            call()


@pytest.mark.parametrize("activations", ["float", pytest.param("int8", marks=SLOW)])
def test_each_number_of_few_rows_gives_the_same_rows(activations):
    x, weights = normal(6, 70), ops.quantize(normal(45, 70))
    expected = references.dense_quantized(x, *weights, activations=activations)
    for M in range(1, 7):
        y = ops.dense_quantized(x[:M], *weights, activations=activations)
        np.testing.assert_allclose(y, expected[:M], atol=1e-5)


@pytest.mark.parametrize(
    "values",
    [
        {"M": 2, "activations": "int8", "bias": True, "constant": ["packed"]},
        pytest.param({"M": 150, "N": 200, "constant": ["packed", "scales"]}, marks=SLOW),
        pytest.param({"M": 3, "dtype": "float16", "zeros": "float", "group": 64}, marks=SLOW),
        pytest.param({"M": 40, "dtype": "bfloat16", "zeros": "packed", "bits": 8}, marks=SLOW),
        pytest.param({"M": 21, "activations": "int8", "group": 16, "dtype": "float16"}, marks=SLOW),
    ],
    ids=str,
)
def test_random_configs_pass_the_tuners_checks(values):
    check_configs(ops.dense_quantized, {"K": 300, "N": 77, **values}, "cpu", count=2)


@pytest.mark.parametrize("activations", ["float", "int8"])
def test_the_tuners_checks_catch_small_mistakes(activations):
    values = {"M": 3, "K": 2048, "N": 16, "activations": activations}
    case = make_cases(Problem.of(*ops.dense_quantized.resolve_sizes(values, Target())))[-1]
    x, *weights = case.inputs

    def mismatch(x, activations):
        y = references.dense_quantized(x, *weights, activations=activations)
        return case.mismatch([y.astype(np.float32)])

    assert mismatch(x, activations) is None
    assert mismatch(x, "int8" if activations == "float" else "float")
    assert mismatch(x * (np.arange(2048) < 2047), activations)  # one term is missing
    assert mismatch(x * np.float32(127 / 128), activations)
