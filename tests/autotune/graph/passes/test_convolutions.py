"""A convolution absorbs the nodes around it, but only where that keeps their meaning."""

import numpy as np
import pytest

from autotune.graph.ir import call, constant, placeholder, with_inputs
from autotune.graph.shapes import astype

from support.images import conv, image, optimized, relu, weight

X = image(1, 4, 4, 4)  # Its equal lengths let a wrong axis pass for the right one.
OTHER = image(1, 4, 4, 4, name="other")


def padded(x, value=None, mode="constant", channels=(0, 0)):
    return call("pad", x, value, widths=((0, 0), channels, (0, 1), (2, 3)), mode=mode)


def test_padding_a_batch_norm_a_residual_and_an_activation_make_one_node():
    y = (conv(padded(X), 4, 3) - weight(4, 1, 1)) / weight(4, 1, 1) * 1.5 + weight(1, 4, 1, 1)
    (node,) = optimized(relu(image(*y.shape, name="shortcut") + y + 2.0))
    assert (node.attrs["padding"], node.attrs["activation"]) == ((1, 3, 2, 4), "relu")
    assert all(node.inputs)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_leaky_relu_is_an_epilogue(dtype):
    x, w = placeholder("x", dtype, X.shape), astype(weight(4, 4, 1, 1), dtype)
    wide = astype(with_inputs(conv(X, 4), [x, w, None, None]), "float32")
    (node,) = optimized(astype(call("leaky_relu", wide, slope=0.25), dtype))
    assert (node.attrs["activation"], node.attrs["negative_slope"]) == ("relu", 0.25)


def test_one_of_two_summed_convolutions_takes_the_other():
    first, second = optimized(relu(conv(X, 4) + conv(X, 4, 3)))
    assert second.inputs[3] is first


@pytest.mark.parametrize(
    ("after", "left"),
    [
        (lambda y: y * weight(4), "multiply"),
        (lambda y: y + weight(4, 1), "add"),
        (lambda y: y * image(4, 1, 1, name="scale"), "multiply"),
        (lambda y: y * constant(np.float32([1, 2, 3, np.inf]).reshape(4, 1, 1)), "multiply"),
        (lambda y: weight(4, 1, 1) - y, "subtract"),
        (lambda y: y - OTHER, "subtract"),
        (lambda y: y + image(2, 4, 4, 4, name="larger"), "add"),
        (lambda y: (y + OTHER) * 2.0, "multiply"),
        (lambda y: y + OTHER + X, "add"),
        (lambda y: relu(y) + OTHER, "add"),
        (lambda y: call("leaky_relu", relu(y), slope=0.1), "leaky_relu"),
        (lambda y: relu(call("leaky_relu", y, slope=-0.1)), "activation"),
        (lambda y: relu(y) * -2.0, "multiply"),
    ],
)
def test_what_is_no_epilogue_stays(after, left):
    assert left in [node.op for node in optimized(after(conv(X, 4)))]


@pytest.mark.parametrize(("scale", "left"), [(2.0, []), (2e-4, ["multiply"])])
def test_a_scale_is_folded_unless_half_weights_would_underflow(scale, left):
    x, w = placeholder("x", "float16", X.shape), constant(np.full((4, 4, 1, 1), 1e-4), "float16")
    y = with_inputs(conv(X, 4), [x, w, None, None]) * scale
    assert [node.op for node in optimized(y)] == ["conv2d", *left]


def test_a_result_that_is_also_read_elsewhere_is_computed_once():
    y = conv(X, 4)
    assert [node.op for node in optimized(relu(y), y)] == ["conv2d", "activation"]


@pytest.mark.parametrize(
    "how", [{"value": constant(1, "float32")}, {"mode": "edge"}, {"channels": (0, 1)}]
)
def test_other_padding_stays(how):
    assert [node.op for node in optimized(conv(padded(X, **how), 4))] == ["pad", "conv2d"]
