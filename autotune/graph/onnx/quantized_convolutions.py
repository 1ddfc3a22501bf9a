"""These converters are for convolutions of integers."""

import math
from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.ir import Node, assume_shape, constant
from autotune.graph.quantization import dequantize, integer_matmul, patches
from autotune.graph.sizes import product, quotient

from .converters import converts
from .convolutions import kernel_of
from .quantized import as_floats, as_levels, in_floats, one_value, spread
from .windows import windows_of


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
    """Returns the integer product of the image's patches and the filters."""
    kernel = kernel_of(x, w, kernel_shape, group)
    windows = windows_of(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    x_zero = one_value(x_zero, "the input") if x_zero else constant(0, x.dtype)
    (N, _, *image), (F, C) = x.shape, w.shape[:2]
    places, K = [N, *[one.count for one in windows]], C * math.prod(kernel)
    x = shapes.reshape(assume_shape(x, [N, C * group, *image]), [N, group, C, *image])
    x = patches(
        shapes.transpose(x, [1, 0, *range(3, x.ndim), 2]),
        x_zero,
        [
            {"size": one.size, "stride": one.stride, "dilation": one.dilation, "count": one.count}
            for one in windows
        ],
        [(one.before, one.after) for one in windows],
    )
    w = shapes.reshape(shapes.transpose(w, [0, *range(2, w.ndim), 1]), [F, K])
    w_zero = w_zero and spread(w_zero, w, 0)
    w_zero = shapes.reshape(w_zero, [group, 1, -1]) if w_zero and w_zero.shape else w_zero
    filters = shapes.swapaxes(shapes.reshape(w, [group, quotient(F, group), K]), 1, 2)
    sums = integer_matmul(shapes.reshape(x, [group, product(places), K]), x_zero, filters, w_zero)
    y = shapes.reshape(shapes.swapaxes(sums, 0, 1), [*places, F])
    return shapes.transpose(y, [0, y.ndim - 1, *range(1, y.ndim - 1)])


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
    **attributes: object,
) -> Node:
    filters = dequantize(w, spread(w_scale, w, 0), spread(w_zero, w, 0))
    if bias:
        bias = dequantize(bias, one_value(x_scale, "an input") * spread(w_scale, bias, 0))
    y = in_floats("Conv", as_floats(x, x_scale, x_zero), filters, bias, **attributes)
    return as_levels(y, y_scale, y_zero)
