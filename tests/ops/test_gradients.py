"""Every float built-in has a gradient, which agrees with finite differences."""

import numpy as np
import pytest

import ops
from registry import grad
from tensorc import dtypes

from support.finite_differences import as_tuple, check_gradient, floats

NO_GRADIENT = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


def case(name, *args, slow=False, **attrs):
    """A tuple among the arguments is the shape of an array of float64."""
    return pytest.param(name, args, attrs, id=name, marks=[pytest.mark.slow] if slow else [])


def packed_levels(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype="uint8")


def singles(*shape):
    return floats(*shape, dtype="float32")


IMAGES, HEADS, KV_HEADS = (2, 4, 5, 4), (1, 4, 3, 2), (1, 2, 4, 2)
CASES = [
    case("add", (3, 1), (4,)),
    case("add", (2, 3), (2, 3), (2, 3), accumulate=True, slow=True),
    case("subtract", 1.5, (3,)),
    case("multiply", (2, 1, 3), (4, 1), slow=True),
    case("divide", (), (2, 3)),
    case("maximum", (2, 3), (3,), slow=True),
    case("minimum", (2, 3), (2, 3), slow=True),
    case("sum", (2, 3, 4), axis=(0, 2), keepdims=True, slow=True),
    case("sum", (2, 3), (3,), axis=0, accumulate=True, slow=True),
    case("max", (3, 4), axis=0),
    case("max", (3, 4), slow=True),
    case("dot", (2, 3), (3, 4), slow=True),
    case("gemm", (3, 2), (4, 3), True, trans_b=True, slow=True),
    case("batch_matmul", (1, 2, 3), (3, 4, 3), trans_b=True, slow=True),
    case("dense", (2, 2, 3), (4, 3), (4,), activation="gelu", residual=floats(2, 2, 4)),
    case("dense", (3,), (4, 3), None, slow=True),
    *[
        case("dense", (2, 3), (4, 3), bias=floats(4), activation=activation, slow=True)
        for activation in ("relu", "relu6", "hard_swish", "silu", "gelu_tanh", "quick_gelu")
    ],
    case(
        "conv2d",
        IMAGES,
        (2, 2, 3, 2),
        (2,),
        stride=2,
        padding=1,
        groups=2,
        activation="relu",
        slow=True,
    ),
    case("conv2d", IMAGES, (2, 2, 4, 3), layout="NHWC", dilation=(2, 1), slow=True),
    case("conv2d", IMAGES, (4, 1, 3, 3), groups=4, residual=floats(2, 4, 3, 2), slow=True),
    case("conv2d", (1, 1, 3, 3, 8), (3, 5, 2, 2), layout="NCHW8c", out_layout="NCHW", slow=True),
    case("conv2d", IMAGES, (3, 4, 1, 1), out_layout="NCHW8c", slow=True),
    case("max_pool2d", IMAGES, window=3, stride=2, padding=1, slow=True),
    case("max_pool2d", IMAGES, layout="NHWC", ceil_mode=True, dilation=(1, 2), slow=True),
    case("avg_pool2d", IMAGES, window=3, stride=2, padding=1, count_include_pad=False, slow=True),
    case("avg_pool2d", (1, 1, 4, 5, 8), layout="NCHW8c", ceil_mode=True, slow=True),
    case("softmax", (2, 3, 4), axis=1, slow=True),
    case("layer_norm", (2, 3, 4), (4,), (4,), slow=True),
    case("rms_norm", (3, 4), (4,), eps=0.1, slow=True),
    case("rotary", (2, 2, 3, 5), (3, 2), (3, 2), slow=True),
    case("rotary", (2, 3, 4), (2, 3, 2), (2, 3, 2), interleaved=True, slow=True),
    case("take", (4, 3), np.array([[1, -1, 1], [3, 0, 1]])),
    case("attention", HEADS, KV_HEADS, KV_HEADS, (3, 4), causal=True, slow=True),
    case("attention", HEADS, KV_HEADS, (1, 2, 4, 3), mask=np.eye(3, 4, 2) > 0, slow=True),
    # It has no float64. It is linear in each input, so a long step loses nothing.
    case(
        "dense_quantized",
        *(singles(2, 1, 20), packed_levels(3, 2, 8), singles(3, 2)),
        bias=singles(3),
        step=1.0,
        tolerance=1e-4,
        slow=True,
    ),
]


@pytest.mark.parametrize(("name", "args", "attrs"), CASES)
def test_a_gradient_agrees_with_finite_differences(name, args, attrs):
    args = [floats(*x, seed=at) if isinstance(x, tuple) else x for at, x in enumerate(args)]
    check_gradient(getattr(ops, name), *args, **attrs)


def test_every_float_built_in_is_checked():
    checked = {one.values[0] for one in CASES} | {"quantize"}
    assert checked == set(ops.__all__) - NO_GRADIENT


@pytest.mark.slow
def test_the_scales_of_quantize_have_a_gradient():
    w = singles(2, 16)
    _, scales = ops.quantize(w, bits=8, group=16)
    dw = grad(ops.quantize)(w, np.ones_like(scales), bits=8, group=16)
    # A scale is proportional to one weight of its group.
    assert np.count_nonzero(dw, 1).tolist() == [1, 1]
    np.testing.assert_allclose((dw * w).sum(1, keepdims=True), scales, 1e-5)


@pytest.mark.slow
def test_gradients_pass_straight_through_rounded_activations():
    args = singles(2, 16), packed_levels(3, 1, 8), singles(3, 1), singles(2, 3)
    rounded, exact = (grad(ops.dense_quantized)(*args, activations=x) for x in ("int8", "float"))
    np.testing.assert_array_equal(rounded[0], exact[0])


@pytest.mark.parametrize(("name", "dtype"), [("multiply", "float16"), ("rms_norm", "bfloat16")])
@pytest.mark.slow
def test_a_half_types_gradient_is_added_up_in_float32(name, dtype):
    x, w = (np.ones(shape, dtypes.to_numpy(dtype)) for shape in ((4096, 4), (4,)))
    _, dw = grad(getattr(ops, name))(x, w, x)
    assert dw.dtype == x.dtype
    np.testing.assert_array_equal(dw, 4096)


def test_out_takes_the_shapes_of_the_arrays_as_they_were_given():
    x, w, dy = floats(2, 3, 4), floats(5, 4), floats(2, 3, 5)
    out = [np.empty_like(x), np.empty_like(w)]
    grad(ops.dense)(x, w, dy, out=out)
    np.testing.assert_allclose(out[0], dy @ w)
    np.testing.assert_allclose(out[1], np.einsum("bmn,bmk->nk", dy, x))


def test_an_array_that_is_given_twice_has_two_gradients():
    x = floats(3)
    for _ in range(2):
        np.testing.assert_allclose(as_tuple(grad(ops.divide)(x, x, x)), [x / x, -x / x])
