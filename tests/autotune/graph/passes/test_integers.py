"""Products and convolutions of two quantized tensors become `dense_integer`."""

import numpy as np
import pytest

from autotune.graph.lowering import lower
from autotune.workloads.models import tasks_of_model
from tensorc import Target

from support.onnx_graphs import check, import_model, model, onnx, optimize

RANDOM = np.random.default_rng(0)
ROUND_TRIP = "q = QuantizeLinear(x, a, u) d = DequantizeLinear(q, a, u)"
DYNAMIC = "p{0} = MatMulInteger(q, w{0}, u, z{0}) f{0} = Cast<to=1>(p{0}) t{0} = Mul(a, s{0})"


def weights(dtype, *shape, suffix=""):
    """Returns levels of the whole range, with a scale and a zero point for each row."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    w, z = (RANDOM.integers(low, high, one, dtype) for one in (shape, shape[:1]))
    s = RANDOM.uniform(0.001, 0.002, shape[0]).astype(np.float32)
    return {f"w{suffix}": w, f"z{suffix}": z, f"s{suffix}": s}


def kernels(proto):
    calls = lower(optimize(import_model(proto, {}), Target()), Target()).calls
    return [one.variant.op for one in calls]


@pytest.mark.parametrize("dtype", [np.int8, pytest.param(np.uint8, marks=pytest.mark.slow)])
def test_a_layer_takes_its_zero_points_and_rounds_its_own_result(dtype):
    body = f"""{ROUND_TRIP} v = DequantizeLinear<axis=0>(w, s, z) t = Gemm<transB=1>(d, v, b)
        r = Relu(t) y = QuantizeLinear(r, c, o)"""
    numbers = {"a": 0.02, "u": dtype(9), "c": 0.0137, "o": np.uint8(3), "b": (20,)}
    proto = model("float[n,50] x", body, **weights(dtype, 20, 50), **numbers)
    assert kernels(proto) == ["fused", "dense_integer"]
    check(proto)


def dynamic_layers():
    layers = " ".join(DYNAMIC.format(at) + f" y{at} = Mul(f{at}, t{at})" for at in (0, 1))
    given = weights(np.uint8, 48, 64, suffix=0) | weights(np.uint8, 48, 64, suffix=1)
    body = f"q, a, u = DynamicQuantizeLinear(x) {layers} y = Sub(y0, y1)"
    return model("float[8,64] x", body, **{name: one.T for name, one in given.items()})


def test_layers_with_asymmetric_weights_are_merged_and_their_scales_need_no_kernel():
    proto = dynamic_layers()
    assert kernels(proto) == ["fused", "dense_integer", "fused"]
    check(proto, atol=1e-4)


def test_a_files_workloads_have_a_layer_as_the_plain_product(tmp_path):
    onnx.save(dynamic_layers(), tmp_path / "m.onnx")
    tasks = tasks_of_model(tmp_path / "m.onnx", {}, Target(), 1, None)
    assert {"gemm", "dense_integer"} & {one.variant.op for one in tasks} == {"gemm"}


def convolution(how, size, C, kernel):
    body = f"{ROUND_TRIP} v = DequantizeLinear<axis=0>(w, s, z) y = Conv<{how}>(d, v, b)"
    numbers = {"a": 0.02, "u": np.uint8(99), "b": (8,)}
    return model(f"float[n,16,{size},{size}] x", body, **weights(np.int8, 8, C, *kernel), **numbers)


@pytest.mark.parametrize(
    ("how", "kernel"),
    [
        ("pads=[1,2,0,1], strides=[2,1], dilations=[1,2]", (3, 2)),
        pytest.param("group=1", (1, 1), marks=pytest.mark.slow),
        pytest.param("strides=[2,2]", (1, 1), marks=pytest.mark.slow),
    ],
)
def test_a_convolution_multiplies_its_patches_which_are_padded_with_the_zero_point(how, kernel):
    proto = convolution(how, 7, 16, kernel)
    assert "dense_integer" in kernels(proto)
    check(proto, atol=1e-4)


def test_a_float_convolution_reads_the_rounded_result_of_an_integer_one():
    body = f"""{ROUND_TRIP} v = DequantizeLinear<axis=0>(w, s, z) t = Conv(d, v)
        p = QuantizeLinear(t, c, u) r = DequantizeLinear(p, c, u) y = Conv<group=16>(r, f)"""
    numbers = {"a": 0.02, "c": 0.0137, "u": np.uint8(99), "f": (16, 1, 3, 3)}
    proto = model("float[1,16,4,4] x", body, **weights(np.int8, 16, 16, 1, 1), **numbers)
    assert "dense_integer conv2d" in " ".join(kernels(proto))
    check(proto, atol=1e-4)


@pytest.mark.parametrize(("how", "size", "C"), [("group=2", 7, 8), ("group=1", 28, 16)])
def test_groups_and_what_suits_winograd_stay_in_floats(how, size, C):
    assert "conv2d" in kernels(convolution(how, size, C, (3, 3)))


@pytest.mark.parametrize(("image", "kernel"), [((5, 5), "dense_integer"), ((9,), "conv2d")])
def test_a_dynamically_quantized_convolution_goes_the_same_way(image, kernel):
    body = """q, a, u = DynamicQuantizeLinear(x) p = ConvInteger(q, w, u, z) f = Cast<to=1>(p)
        t = Mul(a, s) y = Mul(f, t)"""
    given = weights(np.uint8, 8, 16, *[2] * len(image)) | {"s": 0.002, "z": np.uint8(120)}
    proto = model(f"float{[1, 16, *image]} x", body, **given)
    assert kernel in kernels(proto)
    check(proto, atol=1e-4)
