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
from .windows import per_channel, windows_of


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
    """Returns the integer product of each group's patches and filters."""
    kernel = kernel_of(x, w, kernel_shape, group)
    windows = windows_of(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    x_zero = one_value(x_zero, "the input") if x_zero else constant(0, x.dtype)
    (N, _, *image), (F, C), rank = x.shape, w.shape[:2], len(kernel)
    x = assume_shape(x, [N, C * group, *image])
    widths = [(0, 0), (0, 0), *[(one.before, one.after) for one in windows]]
    x = call("pad", x, x_zero, widths=widths, mode="constant")
    for axis, one in enumerate(windows, 2):
        attrs = {"size": one.size, "stride": one.stride, "dilation": one.dilation}
        x = call("windows", x, axis=axis, count=one.count, **attrs)
    places, taps = [N, *[one.count for one in windows]], math.prod(kernel)
    x = shapes.transpose(x, [0, *range(2, 2 + rank), 1, *range(2 + rank, x.ndim)])
    patches = shapes.swapaxes(shapes.reshape(x, [product(places), group, C * taps]), 0, 1)
    filters = shapes.swapaxes(shapes.reshape(w, [group, quotient(F, group), C * taps]), 1, 2)
    if w_zero and product(w_zero.shape) != 1:
        w_zero = shapes.reshape(w_zero, [group, 1, quotient(F, group)][group == 1 :])
    if group == 1:
        sums = integer_matmul(
            shapes.squeeze(patches, [0]), x_zero, shapes.squeeze(filters, [0]), w_zero
        )
    else:
        sums = shapes.swapaxes(integer_matmul(patches, x_zero, filters, w_zero), 0, 1)
    return shapes.transpose(shapes.reshape(sums, [*places, F]), [0, rank + 1, *range(1, rank + 1)])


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
    sums = conv_integer(
        x, w, x_zero, w_zero, auto_pad=auto_pad, dilations=dilations, group=group,
        kernel_shape=kernel_shape, pads=pads, strides=strides,
    )  # fmt: skip
    sums = sums + per_channel(bias, sums) if bias else sums
    scale = one_value(x_scale, "the input") * spread(w_scale, sums, 1)
    return requantize(sums, scale, *(one_value(one, "the result") for one in (y_scale, y_zero)))
