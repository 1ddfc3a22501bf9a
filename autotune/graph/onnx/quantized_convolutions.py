"""A convolution of integers is the integer product of an image's patches and the filters."""

import math
from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.ir import Node, assume_shape, call, constant
from autotune.graph.quantization import integer_matmul
from autotune.graph.sizes import product, quotient

from .converters import converts
from .convolutions import kernel_of
from .quantized import one_value, requantize, spread
from .windows import Window, windows_of


@converts("ConvInteger")
def conv_integer(
    x: Node,
    w: Node,
    x_zero: Node | None = None,
    w_zero: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    kernel = kernel_of(x, w, kernel_shape, group)
    windows = windows_of(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    return _channels_first(_sums(x, x_zero, w, w_zero, windows, group))


@converts("QLinearConv")
def qlinear_conv(
    x: Node,
    x_scale: Node,
    x_zero: Node,
    w: Node,
    w_scale: Node,
    w_zero: Node,
    y_scale: Node,
    y_zero: Node,
    bias: Node | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    kernel = kernel_of(x, w, kernel_shape, group)
    windows = windows_of(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    sums = _sums(x, x_zero, w, w_zero, windows, group)
    sums = sums + shapes.reshape(bias, sums.shape[-1:]) if bias else sums
    scale = one_value(x_scale, "the input") * spread(w_scale, sums, -1)
    y = requantize(sums, scale, *(one_value(one, "the result") for one in (y_scale, y_zero)))
    return _channels_first(y)


def _sums(
    x: Node, x_zero: Node | None, w: Node, w_zero: Node | None, windows: list[Window], group: int
) -> Node:
    """Returns the convolution in int32, with its channels last."""
    x_zero = one_value(x_zero, "the input") if x_zero else constant(0, x.dtype)
    (N, _, *image), (F, C), rank = x.shape, w.shape[:2], len(windows)
    places, K = [N, *[one.count for one in windows]], C * math.prod(one.size for one in windows)
    # With the channels last, a patch is copied in runs.
    x = shapes.reshape(assume_shape(x, [N, C * group, *image]), [N, group, C, *image])
    x = shapes.transpose(x, [1, 0, *range(3, x.ndim), 2])
    widths = [(0, 0), (0, 0), *[(one.before, one.after) for one in windows], (0, 0)]
    x = call("pad", x, x_zero, widths=widths, mode="constant")
    for axis, one in enumerate(windows, 2):
        attrs = {"size": one.size, "stride": one.stride, "dilation": one.dilation}
        x = call("windows", x, axis=axis, count=one.count, **attrs)
    x = shapes.transpose(x, [*range(2 + rank), *range(3 + rank, x.ndim), 2 + rank])
    w = shapes.transpose(w, [0, *range(2, w.ndim), 1])
    w_zero = w_zero and spread(w_zero, shapes.reshape(w, [F, K]), 0)
    if group == 1:
        filters = shapes.swapaxes(shapes.reshape(w, [F, K]), 0, 1)
        w_zero = w_zero and shapes.reshape(w_zero, [-1])
        return integer_matmul(shapes.reshape(x, [*places, K]), x_zero, filters, w_zero)
    filters = shapes.swapaxes(shapes.reshape(w, [group, quotient(F, group), K]), 1, 2)
    w_zero = shapes.reshape(w_zero, [group, 1, -1]) if w_zero and w_zero.shape else w_zero
    sums = integer_matmul(shapes.reshape(x, [group, product(places), K]), x_zero, filters, w_zero)
    return shapes.reshape(shapes.swapaxes(sums, 0, 1), [*places, F])


def _channels_first(y: Node) -> Node:
    return shapes.transpose(y, [0, y.ndim - 1, *range(1, y.ndim - 1)])
