"""These converters are for ONNX's pools."""

import math
from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call
from autotune.graph.layers.pools import average_pooled, lowest, max_pooled, taps_of
from autotune.graph.layers.windows import Window
from autotune.graph.sizes import product

from .converters import converts
from .normalization import lp_norm
from .windows import windows_of


@converts("MaxPool")
def max_pool(
    x: Node,
    *,
    outputs: Sequence[bool],
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
) -> tuple[Node, Node | None]:
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = max_pooled(x, windows)
    if not any(outputs[1:]):
        return y, None
    end = 2**63 - 1
    places = shapes.reshape(call("arange", length=product(x.shape)), x.shape)
    taps = taps_of(x, windows, lowest(x.dtype))
    is_peak = call("equal", taps, shapes.expand_dims(y, [-1]))
    is_peak = call("logical_or", is_peak, call("not_equal", taps, taps))
    first = shapes.reduce(
        "min", call("where", is_peak, taps_of(places, windows, end), end), [-1], False
    )
    if storage_order:  # Pixels are then numbered with the image's first axis changing fastest.
        backwards = shapes.reshape(places, [*x.shape[:2], *x.shape[:1:-1]])
        numbers = shapes.transpose(backwards, [0, 1, *range(x.ndim - 1, 1, -1)])
        first = shapes.take(shapes.reshape(numbers, [product(x.shape)]), first, 0)
    return y, first


@converts("AveragePool")
def average_pool(
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    counts_padding = bool(count_include_pad)
    # What lies past the padding isn't counted, as in PyTorch and ONNX Runtime, though ONNX's
    # evaluator counts it. PyTorch has no dilated pool, so nothing says which of them that means.
    if counts_padding and ceil_mode and set(dilations) - {1}:
        raise ModelError("count_include_pad is ambiguous with both ceil_mode and dilations")
    return average_pooled(x, windows, counts_padding)


@converts("LpPool")
def lp_pool(
    x: Node,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return shapes.astype(shapes.squeeze(lp_norm(taps_of(x, windows, 0), [-1], p), [-1]), x.dtype)


@converts("GlobalAveragePool")
def global_average_pool(x: Node) -> Node:
    return shapes.reduce("mean", x, range(2, x.ndim), True)


@converts("GlobalMaxPool")
def global_max_pool(x: Node) -> Node:
    return shapes.reduce("max", x, range(2, x.ndim), True, initial=-math.inf)


@converts("GlobalLpPool")
def global_lp_pool(x: Node, *, p: int = 2) -> Node:
    return shapes.astype(lp_norm(x, range(2, x.ndim), p), x.dtype)


def _windows(
    x: Node,
    kernel_shape: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    auto_pad: str,
    ceil_mode: int,
) -> list[Window]:
    windows = windows_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if any(pad >= window.span for pad, window in zip(pads, windows * 2, strict=False)):
        raise ModelError(f"the pads {list(pads)} should be less than the window")
    return windows
