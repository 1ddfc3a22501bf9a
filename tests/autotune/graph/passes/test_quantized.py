"""The passes keep quantized weights small, and send their products to the built-in operators."""

import ml_dtypes
import numpy as np
import pytest

from autotune.graph.lowering import lower
from tensorc import Target

from support.onnx_graphs import check, import_model, model, ops_left, optimize
from support.onnx_runtime import check_against_runtime

RANDOM = np.random.default_rng(0)
ROUND_TRIP = "q = QuantizeLinear(x, a, u) d = DequantizeLinear(q, a, u)"
slow = pytest.mark.slow


def levels(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


def largest_constant(proto):
    nodes = optimize(import_model(proto, {}), Target()).nodes
    return max(node.value.nbytes for node in nodes if node.is_constant)


def builtins_called(proto):
    calls = lower(optimize(import_model(proto, {}), Target()), Target()).calls
    return [(one.variant.op, one.variant.constants) for one in calls if one.variant.op != "fused"]


@pytest.mark.parametrize(
    ("dtype", "how", "shape", "bytes_in_a_column"),
    [
        (ml_dtypes.int4, "axis=0, block_size=32", (3, 20), 48),
        pytest.param(ml_dtypes.uint4, "axis=0, block_size=48", (2, 20), 40, marks=slow),
        pytest.param(np.int8, "axis=1", (20,), 128, marks=slow),
        pytest.param(np.uint8, "axis=1", (), 128, marks=slow),
    ],
)
def test_weights_alone_go_to_dense_quantized(dtype, how, shape, bytes_in_a_column):
    weights = {"w": levels(dtype, 80, 20), "s": scales(*shape), "z": levels(dtype, *shape)}
    body = f"v = DequantizeLinear<{how}>(w, s, z) y = MatMul(x, v)"
    proto = model("float[9,80] x", body, opset=21, **weights)
    assert [op for op, _ in builtins_called(proto)] == ["dense_quantized"]
    assert largest_constant(proto) == 20 * bytes_in_a_column
    check(proto, atol=1e-4)


@pytest.mark.parametrize(
    ("how", "shape"),
    [("axis=0", (32,)), ("axis=1, block_size=16", (32, 2)), ("axis=0, block_size=8", (4, 32))],
)
def test_scales_that_change_within_a_group_make_float_weights(how, shape):
    body = f"{ROUND_TRIP} v = DequantizeLinear<{how}>(w, s) y = MatMul(d, v)"
    weights = {"w": levels("int8", 32, 32), "s": scales(*shape)}
    proto = model("float[2,32] x", body, opset=21, a=0.02, u=np.uint8(128), **weights)
    assert ops_left(proto)[-1] == "dense"
    check(proto, atol=1e-4)


@pytest.mark.parametrize(
    ("how", "shape"),
    [
        ("axis=0", (500,)),
        ("axis=1, block_size=16", (500, 3)),
        pytest.param("axis=1", (40,), marks=slow),
        pytest.param("axis=0, block_size=16", (32, 40), marks=slow),
    ],
)
def test_a_table_is_dequantized_only_after_its_rows_are_taken(how, shape):
    weights = {"w": levels("uint8", 500, 40), "s": scales(*shape), "z": levels("uint8", *shape)}
    body = f"v = DequantizeLinear<{how}>(w, s, z) y = Gather(v, i)"
    proto = model("int64[2,n] i", body, opset=21, **weights)
    compiled = check(proto, {"i": RANDOM.integers(-500, 500, (2, 3))})
    assert max(one.nbytes for one in compiled._main.program.weights) == 500 * 40


def test_layers_of_packed_weights_that_read_one_input_are_merged():
    layer = "com.microsoft.MatMulNBits<K=32, N=8, block_size=16>"
    body = f"q = {layer}(x, u, s, z) k = {layer}(x, v, t, z) p = Add(k, b) y = Mul(q, p)"
    weights = {name: levels("uint8", 8, 2, 8) for name in "uv"} | {"z": levels("uint8", 8)}
    proto = model("float[n,32] x", body, s=scales(16), t=scales(16), b=(8,), **weights)
    assert ops_left(proto).count("dense_quantized") == 1
    check_against_runtime(proto, atol=1e-4)
