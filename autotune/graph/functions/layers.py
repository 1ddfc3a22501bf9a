"""These functions are the layers of `tensorc.nn`. Most have a built-in operator of their name."""

import numpy as np

from autotune.graph.sizes import Size
from tensorc import nn, te

from .arrays import as_expr, mapped
from .table import FUNCTIONS, Function, Kind, function

FUNCTIONS["softmax"] = Function(nn.softmax, Kind.REDUCTION)  # x; axis
FUNCTIONS["layer_norm"] = Function(nn.layer_norm, Kind.REDUCTION)  # x, gamma, beta; eps
FUNCTIONS["rms_norm"] = Function(nn.rms_norm, Kind.REDUCTION)  # x, gamma; eps
FUNCTIONS["rotary"] = Function(nn.rotary, Kind.GATHER)  # x, cos, sin; interleaved
FUNCTIONS["attention"] = Function(nn.attention, Kind.CONTRACTION)  # q, k, v, mask; causal, scale
# These take window, stride, padding and layout.
FUNCTIONS["max_pool2d"] = Function(nn.max_pool2d, Kind.REDUCTION)
FUNCTIONS["avg_pool2d"] = Function(nn.avg_pool2d, Kind.REDUCTION)  # and count_include_pad


@function(Kind.ELEMENTWISE)
def activation(x: te.Tensor, *, name: str) -> te.Tensor:
    """Returns one of `nn.ACTIVATIONS` of each element."""
    return mapped(x, nn.ACTIVATIONS[name], name)


@function(Kind.ELEMENTWISE, lambda x, slope: np.where(x < 0, x * slope, x))
def leaky_relu(x: te.Tensor, *, slope: float) -> te.Tensor:
    """Returns `x` with its negative elements times a slope, which is finite and not 0."""
    return mapped(x, lambda one: te.if_then_else(one < 0, one * slope, one), "leaky_relu")


@function(Kind.CONTRACTION)
def dense(
    x: te.Tensor,
    w: te.Tensor,
    bias: te.Tensor | None,
    residual: te.Tensor | None,
    *,
    activation: str | None,
) -> te.Tensor:
    return nn.dense(x, w, bias, activation, residual)


@function(Kind.CONTRACTION)
def conv2d(
    x: te.Tensor,
    w: te.Tensor,
    bias: te.Tensor | None,
    residual: te.Tensor | None,
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
    layout: str = "NCHW",
    activation: str | None = None,
    out_layout: str | None = None,
    negative_slope: float = 0,
) -> te.Tensor:
    geometry = stride, padding, dilation, groups, layout
    epilogue = bias, activation, residual, out_layout, negative_slope
    return nn.conv2d(x, w, *geometry, *epilogue)


@function(Kind.GATHER)
def windows(
    x: te.Tensor, *, axis: int, count: Size, size: int, stride: int, dilation: int
) -> te.Tensor:
    """Returns `count` windows along an axis, which must all be inside `x`, on a new last axis."""

    def element(*at: te.Expr) -> te.Expr:
        return x(*at[:axis], at[axis] * stride + at[-1] * dilation, *at[axis + 1 : -1])

    shape = (*x.shape[:axis], as_expr(count), *x.shape[axis + 1 :], size)
    return te.compute(shape, element, "windows")
