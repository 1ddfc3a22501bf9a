"""ONNX's quantized operators agree with its reference evaluator, to the last level."""

import ml_dtypes
import numpy as np
import pytest

from autotune.graph.errors import ModelError

from support.onnx_graphs import check, compile_model, import_model, model

RANDOM = np.random.default_rng(0)


def levels(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


def test_ties_go_to_even_before_the_zero_point_is_added_and_levels_saturate():
    proto = model("float[n] x", "y = QuantizeLinear(x, s, z)", s=np.float32(2), z=np.int8(-3))
    x = np.float32([1, 3, 5, -1, -3, 260, 262, -250, -252, 1e30, np.inf, -np.inf])
    expected = [-3, -1, -1, -3, -5, 127, 127, -128, -128, 127, 127, -128]
    assert compile_model(proto).run({"x": x})["y"].tolist() == expected


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int16])
def test_a_round_trip_in_ragged_blocks(dtype):
    how = "<axis=1, block_size=4>"
    body = f"q = QuantizeLinear{how}(x, s, z) y = DequantizeLinear{how}(q, s, z)"
    check(model("float[3,10] x", body, opset=21, s=scales(3, 3) * 10, z=levels(dtype, 3, 3)))


def test_levels_of_four_bits_are_no_output_and_no_input_of_other_nodes():
    for last in ("Identity(q)", "Transpose(q)"):
        body = f"q = QuantizeLinear(x, s, z) y = {last}"
        proto = model("float[2,2] x", body, opset=21, s=1.0, z=levels(ml_dtypes.int4))
        with pytest.raises(ModelError, match="int4 isn't supported"):
            import_model(proto, {})


def test_scales_that_dont_fit_are_refused():
    proto = model("uint8[2,4] x", "y = DequantizeLinear(x, s)", s=scales(3))
    with pytest.raises(ModelError, match="3 and 4 should be the same"):
        import_model(proto, {})


def test_dynamic_quantization_spans_zero_and_takes_an_input_of_zeros_or_of_nothing():
    proto = model("float[n,5] x", "y, s, z = DynamicQuantizeLinear(x)", "y, s, z")
    compiled = check(proto, sizes={"n": 9})
    for fill, rows, expected in [
        (0, 2, [1, 0]),
        (0, 0, [1, 0]),
        (255, 1, [1, 0]),
        (-510, 1, [2, 255]),
    ]:
        found = compiled.run({"x": np.full((rows, 5), fill, np.float32)})
        assert [found["s"], found["z"]] == expected


@pytest.mark.parametrize(
    ("a", "b", "is_constant"),
    [
        ("int8", "uint8", True),
        pytest.param("uint8", "int8", False, marks=pytest.mark.slow),
        pytest.param("uint8", "uint8", False, marks=pytest.mark.slow),
    ],
)
def test_integer_products_are_exact_with_zero_points_by_row_and_by_column(a, b, is_constant):
    x, w, x_zero, w_zero = levels(a, 5, 300), levels(b, 300, 7), levels(a, 5), levels(b, 7)
    x[0], w[:, 0] = np.iinfo(a).max, np.iinfo(b).max
    inputs = f"{a}[5,300] x" + ("" if is_constant else f", {b}[300,7] w")
    weights, feeds = ({"w": w}, {}) if is_constant else ({}, {"w": w})
    proto = model(inputs, "y = MatMulInteger(x, w, u, v)", u=x_zero, v=w_zero, **weights)
    expected = (x.astype(int) - x_zero[:, None]) @ (w.astype(int) - w_zero)
    np.testing.assert_array_equal(compile_model(proto).run({"x": x, **feeds})["y"], expected)


@pytest.mark.parametrize("group", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_integer_convolution_pads_with_the_zero_point(group):
    how = f"<group={group}, pads=[1,2,0,1], strides=[2,1], dilations=[1,2]>"
    weights = {"w": levels("int8", 6, 4 // group, 3, 2), "u": np.uint8(77), "v": np.int8(-5)}
    proto = model("uint8[n,4,7,6] x", f"y = ConvInteger{how}(x, w, u, v)", **weights)
    check(proto, {"x": levels("uint8", 2, 4, 7, 6)})


@pytest.mark.slow
@pytest.mark.parametrize("group", [1, 2, 4])
def test_each_filter_may_have_its_own_zero_point(group):
    x, w, zeros = levels("int8", 1, 4, 9), levels("uint8", 8, 4 // group, 3), levels("uint8", 8)
    body = f"y = ConvInteger<group={group}>(x, w, u, v)"
    compiled = compile_model(model("int8[1,4,9] x", body, w=w, u=np.int8(3), v=zeros))
    patches = np.lib.stride_tricks.sliding_window_view(x[0].astype(int) - 3, 3, 1)
    filters = (w.astype(int) - zeros[:, None, None]).reshape(group, 8 // group, -1, 3)
    expected = np.einsum("gcpt,gfct->gfp", patches.reshape(group, -1, 7, 3), filters)
    np.testing.assert_array_equal(compiled.run({"x": x})["y"], expected.reshape(1, 8, 7))
