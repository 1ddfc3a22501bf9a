"""These converters are for ATen's activations, and for their gradients."""

import math
from collections.abc import Callable
from functools import partial

from autotune.graph import shapes
from autotune.graph.ir import Node, Operand, call
from tensorc import dtypes

from .converters import CONVERTERS, DECOMPOSED, Result, converts
from .elementwise import where
from .promotion import in_opmath, operand

DECOMPOSED.update(["glu", "glu_backward"])

_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)  # in the GELU that is made of tanh


def _named(name: str, x: Node) -> Node:
    return call("activation", x, name=name)


def _above(x: Node, limit: Operand, a: Operand, otherwise: Operand) -> Node:
    return call("where", call("greater", x, limit), a, otherwise)


def _only_inside(grad: Node, x: Node, low: Operand, high: Operand) -> Node:
    is_inside = call("logical_and", call("greater", x, low), call("less", x, high))
    return call("where", is_inside, grad, 0)


@converts("relu")
def relu(out: Result, x: Node) -> Node:
    return _named("relu", x) if x.dtype in dtypes.FLOATS else call("maximum", x, 0)


@converts("gelu")
def gelu(out: Result, x: Node, *, approximate: str = "none") -> Node:
    return in_opmath(partial(_named, "gelu_tanh" if approximate == "tanh" else "gelu"), out, x)


@converts("gelu_backward")
def gelu_backward(out: Result, grad: Node, x: Node, *, approximate: str = "none") -> Node:
    def exact(grad: Node, x: Node) -> Node:
        density = call("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
        return grad * ((call("erf", x * math.sqrt(0.5)) + 1) * 0.5 + x * density)

    def with_tanh(grad: Node, x: Node) -> Node:
        gate = call("tanh", (x + x * x * x * _CUBIC) * _SLOPE)
        inner = (x * x * (3 * _CUBIC) + 1) * _SLOPE
        return grad * ((gate + 1) * 0.5 + x * 0.5 * (1 - gate * gate) * inner)

    return in_opmath(with_tanh if approximate == "tanh" else exact, out, grad, x)


@converts("leaky_relu")
def leaky_relu(out: Result, x: Node, slope: Operand) -> Node:
    if x.dtype == "float32" and isinstance(slope, float) and 1e-30 < abs(slope) < 1e30:
        return call("leaky_relu", x, slope=slope)  # which a convolution can take in
    return in_opmath(_prelu, out, x, slope)


def _prelu(x: Node, slope: Node) -> Node:
    return _above(x, 0, x, x * slope)


@converts("leaky_relu_backward")
def leaky_relu_backward(out: Result, grad: Node, x: Node, slope: Operand, is_result: bool) -> Node:
    return in_opmath(lambda g, x, slope: _above(x, 0, g, g * slope), out, grad, x, slope)


@converts("_prelu_kernel_backward")
def prelu_backward(out: Result, grad: Node, x: Node, slope: Node) -> list[Node]:
    of_slope = in_opmath(lambda grad, x: _above(x, 0, 0, x * grad), out, grad, x)
    return [leaky_relu_backward(out, grad, x, slope, False), of_slope]


@converts("threshold")
def threshold(out: Result, x: Node, limit: Operand, value: Operand) -> Node:
    return threshold_backward(out, x, x, limit, value)


@converts("threshold_backward")
def threshold_backward(out: Result, y: Node, x: Node, limit: Operand, value: Operand = 0) -> Node:
    x = shapes.widened(operand(x, out.dtype))
    return where(out, call("less_equal", x, operand(limit, x.dtype)), value, y)


def _elu(x: Node, alpha: Node, scale: Node, input_scale: Node) -> Node:
    return _above(x, 0, x * scale, call("expm1", x * input_scale) * (alpha * scale))


@converts("elu_backward")
def elu_backward(
    out: Result, grad: Node, alpha: float, scale: float, inner: float, is_result: bool, x: Node
) -> Node:
    def formula(grad: Node, x: Node, scale: Node, inner: Node, depth: Node) -> Node:
        below = x + depth if is_result else depth * call("exp", x * inner)
        return _above(x, 0, grad * scale, grad * inner * below)

    return in_opmath(formula, out, grad, x, scale, inner, alpha * scale)


@converts("log_sigmoid_forward")
def log_sigmoid(out: Result, x: Node) -> list[Node]:
    """Returns the result, and what its gradient reads, which on a GPU is nothing."""
    y = in_opmath(lambda x: call("minimum", x, 0) - call("log1p", _decay(x)), out, x)
    return [y, in_opmath(_decay, out, x) if out.is_on_cpu else shapes.full([0], 0, out.dtype)]


@converts("log_sigmoid_backward")
def log_sigmoid_backward(out: Result, grad: Node, x: Node, decay: Node) -> Node:
    def formula(grad: Node, x: Node, decay: Node) -> Node:
        tail = decay / (decay + 1)
        return grad * call("where", call("less", x, 0), 1 - tail, tail)

    return in_opmath(formula, out, grad, x, decay if out.is_on_cpu else _decay(x))


def _decay(x: Node) -> Node:
    return call("exp", -call("absolute", x))


def _softplus(x: Node, beta: Node, limit: Node) -> Node:
    return _above(x * beta, limit, x, call("log1p", call("exp", x * beta)) / beta)


def _softplus_backward(grad: Node, x: Node, beta: Node, limit: Node) -> Node:
    grown = call("exp", x * beta)
    return _above(x * beta, limit, grad, grad * grown / (grown + 1))


def _mish_gate(x: Node) -> Node:
    return call("tanh", call("log1p", call("exp", x)))


def _mish_backward(grad: Node, x: Node) -> Node:
    gate = _mish_gate(x)
    return grad * (gate + x * call("sigmoid", x) * (1 - gate * gate))


def _silu_backward(grad: Node, x: Node) -> Node:
    gate = call("sigmoid", x)
    return grad * gate * (1 + x * (1 - gate))


def _hardswish_backward(grad: Node, x: Node) -> Node:
    inside = call("where", call("less", x, 3), grad * (x / 3 + 0.5), grad)
    return call("where", call("less_equal", x, -3), 0, inside)


_FORMULAS: dict[str, Callable[..., Node]] = {
    "_prelu_kernel": _prelu,
    "celu": lambda x, alpha: _above(x, 0, x, call("expm1", x / alpha) * alpha),
    "elu": _elu,
    "hardsigmoid": lambda x: _named("relu6", x + 3) / 6,
    "hardsigmoid_backward": lambda grad, x: _only_inside(grad * (1 / 6), x, -3, 3),
    "hardswish": partial(_named, "hard_swish"),
    "hardswish_backward": _hardswish_backward,
    "hardtanh_backward": _only_inside,
    "mish": lambda x: x * _mish_gate(x),
    "mish_backward": _mish_backward,
    "native_dropout_backward": lambda grad, mask, scale: grad * mask * scale,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "silu": partial(_named, "silu"),
    "silu_backward": _silu_backward,
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "tanh_backward": lambda grad, y: grad * ((1 - y) * (1 + y)),
}
CONVERTERS.update({name: partial(in_opmath, formula) for name, formula in _FORMULAS.items()})
