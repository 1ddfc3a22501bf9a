"""These test `quantize` and `dense_quantized` on a CPU, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import ops
from ops.quantized import references
from tensorc import ArgumentError

from support.configs import check_configs, normal

SLOW = pytest.mark.slow


def matmul_nbits(x, packed, scales, zeros, bias, bits, activations):
    onnxruntime = pytest.importorskip("onnxruntime")
    from onnx import TensorProto, helper, numpy_helper

    weights = {"B": packed, "scales": scales, "zeros": zeros, "g_idx": None, "bias": bias}
    node = helper.make_node(
        "MatMulNBits",
        ["A", *("" if array is None else name for name, array in weights.items())],
        ["Y"],
        domain="com.microsoft",
        K=x.shape[-1],
        N=len(packed),
        bits=bits,
        block_size=packed.shape[2] * 8 // bits,
        accuracy_level=4 if activations == "int8" else 1,
    )
    A, Y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "AY")
    constants = [numpy_helper.from_array(a, name) for name, a in weights.items() if a is not None]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "product", A, Y, constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"A": x})[0]


@pytest.mark.parametrize(
    ("M", "bits", "group", "zeros", "activations"),
    [
        (1, 4, 32, None, "float"),
        (1, 4, 32, None, "int8"),
        (9, 4, 16, "packed", "float"),
        (9, 4, 64, "packed", "int8"),
        (3, 4, 64, "float", "float"),
        (7, 8, 32, "packed", "int8"),
        pytest.param(2, 8, 16, None, "float", marks=SLOW),
        pytest.param(13, 8, 128, "packed", "float", marks=SLOW),
    ],
)
def test_the_layout_and_the_results_are_those_of_onnx_runtime(M, bits, group, zeros, activations):
    rng, K, N = np.random.default_rng(0), 2 * group + 5, 45  # an odd number of groups
    x, scales, bias = normal(M, K), normal(N, 3), normal(N) if zeros else None
    packed = rng.integers(0, 256, (N, 3, group * bits // 8), np.uint8)
    points = {
        None: None,
        "packed": rng.integers(0, 256, (N, 2 if bits == 4 else 3), np.uint8),
        "float": rng.uniform(0, 15, (N, 3)).astype(np.float32),
    }
    args = x, packed, scales, points[zeros], bias, bits, activations
    expected = matmul_nbits(*args)
    atol = 1e-5 * np.abs(expected).max()
    np.testing.assert_allclose(ops.dense_quantized(*args), expected, rtol=0, atol=atol)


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


def test_quantized_weights_are_within_a_step_and_mostly_half_a_step():
    w = normal(45, 70)
    packed, scales = ops.quantize(w)
    assert (packed.shape, scales.shape) == ((45, 3, 16), (45, 3))
    restored = ops.dense_quantized(np.eye(70, dtype=np.float32), packed, scales).T
    steps = np.abs(restored - w) / np.abs(scales).repeat(32, 1)[:, :70]
    assert steps.max() <= 1
    assert (steps <= 0.5).mean() > 0.98  # all but those opposite a group's extreme


@pytest.mark.parametrize("bits", [4, 8])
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


@pytest.mark.parametrize("M", [1, 9])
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


@pytest.mark.parametrize(
    "values",
    [
        {"M": 2, "activations": "int8", "bias": True},
        pytest.param({"M": 3, "dtype": "float16", "zeros": "float", "group": 64}, marks=SLOW),
        pytest.param({"M": 40, "dtype": "bfloat16", "zeros": "packed", "bits": 8}, marks=SLOW),
        pytest.param({"M": 21, "activations": "int8", "group": 16, "dtype": "float16"}, marks=SLOW),
    ],
    ids=str,
)
def test_random_configs_pass_the_tuners_checks(values):
    check_configs(ops.dense_quantized, {"K": 300, "N": 77, **values}, "cpu", count=2)
