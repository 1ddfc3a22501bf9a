"""These converters are for ONNX's activations. Half-precision ones are computed in float32."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call, constant, known

from .converters import check_choice, converts

_Attrs = ParamSpec("_Attrs")
_SELU_ALPHA, _SELU_GAMMA = 1.6732631921768188, 1.0507010221481323


def _rounded_once(
    formula: Callable[Concatenate[Node, _Attrs], Node],
) -> Callable[Concatenate[Node, _Attrs], Node]:
    @wraps(formula)
    def converter(x: Node, /, *args: _Attrs.args, **attrs: _Attrs.kwargs) -> Node:
        return shapes.astype(formula(shapes.widened(x), *args, **attrs), x.dtype)

    return converter


def _where_negative(x: Node, value: Node) -> Node:
    return call("where", call("less", x, 0), value, x)


@converts("LeakyRelu")
@_rounded_once
def leaky_relu(x: Node, *, alpha: float = 0.01) -> Node:
    if x.dtype != "float32" or not 0 < abs(alpha) < math.inf:
        return _where_negative(x, x * alpha)
    return call("leaky_relu", x, slope=float(str(np.float32(alpha))))  # its shortest spelling


@converts("PRelu")
def prelu(x: Node, slope: Node) -> Node:
    return _where_negative(x, x * slope)


@converts("ThresholdedRelu")
def thresholded_relu(x: Node, *, alpha: float = 1) -> Node:
    return call("where", call("greater", shapes.widened(x), alpha), x, 0)


@converts("Elu")
@_rounded_once
def elu(x: Node, *, alpha: float = 1) -> Node:
    return _where_negative(x, call("expm1", x) * alpha)


@converts("Selu")
@_rounded_once
def selu(x: Node, *, alpha: float = _SELU_ALPHA, gamma: float = _SELU_GAMMA) -> Node:
    return elu(x, alpha=alpha) * gamma


@converts("Celu")
@_rounded_once
def celu(x: Node, *, alpha: float = 1) -> Node:
    return _where_negative(x, call("expm1", x / alpha) * alpha)


@converts("HardSigmoid")
@_rounded_once
def hard_sigmoid(x: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    return call("minimum", call("maximum", x * alpha + beta, 0), 1)


@converts("HardSwish")
@_rounded_once
def hard_swish(x: Node) -> Node:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converts("Softplus")
@_rounded_once
def softplus(x: Node) -> Node:
    return call("logaddexp", x, 0)


@converts("Softsign")
@_rounded_once
def softsign(x: Node) -> Node:
    return x / (call("absolute", x) + 1)


@converts("Mish")
@_rounded_once
def mish(x: Node) -> Node:
    return x * call("tanh", softplus(x))


@converts("Gelu")
@_rounded_once
def gelu(x: Node, *, approximate: str = "none") -> Node:
    check_choice("approximate", approximate, "none", "tanh")
    return call("activation", x, name="gelu" if approximate == "none" else "gelu_tanh")


@converts("Swish")
@_rounded_once
def swish(x: Node, *, alpha: float = 1) -> Node:
    return call("activation", x, name="silu") if alpha == 1 else x * call("sigmoid", x * alpha)


@converts("GeGLU")
@_rounded_once
def geglu(gate: Node, x: Node, *, approximate: str = "none") -> Node:
    return gelu(gate, approximate=approximate) * shapes.widened(x)


@converts("SwiGLU")
@_rounded_once
def swiglu(gate: Node, x: Node, *, alpha: float = 1) -> Node:
    return swish(gate, alpha=alpha) * shapes.widened(x)


@converts("Shrink")
def shrink(x: Node, *, bias: float = 0, lambd: float = 0.5) -> Node:
    wide = shapes.astype(x, "float32" if x.dtype == "float32" else "float64")
    above = call("where", call("greater", wide, lambd), wide - bias, 0)
    return shapes.astype(call("where", call("less", wide, -lambd), wide + bias, above), x.dtype)


@converts("Dropout")
def dropout(
    x: Node, ratio: Node | float | None = None, training_mode: Node | None = None, *, seed: int = 0
) -> tuple[Node, Node]:
    if training_mode and known(training_mode, "training_mode").any():
        share = ratio if isinstance(ratio, Node) else constant(0.5)
        if known(share, "the ratio").any():
            raise ModelError("training mode draws random numbers, which isn't supported")
    return x, shapes.full(x.shape, True, "bool")


def _selu(x: Node, alpha: float = _SELU_ALPHA, beta: float = _SELU_GAMMA) -> Node:
    return selu(x, alpha=alpha, gamma=beta)


def _affine(x: Node, alpha: float = 1, beta: float = 0) -> Node:
    return x * alpha + beta


def _scaled_tanh(x: Node, alpha: float = 1, beta: float = 1) -> Node:
    return call("tanh", x * beta) * alpha


# The activations that an attribute may name, each with how many parameters it takes.
_NAMED: dict[str, tuple[int, Callable[..., Node]]] = {
    "relu": (0, lambda x: call("maximum", x, 0)),
    "sigmoid": (0, lambda x: call("sigmoid", x)),
    "tanh": (0, lambda x: call("tanh", x)),
    "softplus": (0, softplus),
    "softsign": (0, softsign),
    "hardswish": (0, hard_swish),
    "elu": (1, elu),
    "leakyrelu": (1, leaky_relu),
    "thresholdedrelu": (1, thresholded_relu),
    "hardsigmoid": (2, hard_sigmoid),
    "selu": (2, _selu),
    "affine": (2, _affine),
    "scaledtanh": (2, _scaled_tanh),
}


def named_activation(name: str, alphas: list[float], betas: list[float]) -> Callable[[Node], Node]:
    """Returns the activation of a name. It removes any parameters that it takes from the lists."""
    check_choice("an activation", name.lower(), *_NAMED)
    count, formula = _NAMED[name.lower()]
    lists = [("alpha", alphas), ("beta", betas)][:count]
    parameters = {key: values.pop(0) for key, values in lists if values}
    return lambda x: formula(x, **parameters)
