"""These converters are for ONNX's pools. Those of floats in 1-D or 2-D call the layer functions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call
from autotune.graph.sizes import product
from tensorc import dtypes

from .converters import converts
from .normalization import lp_norm
from .windows import Window, as_2d, windows_of, with_fixed_padding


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
    lowest = -math.inf if x.dtype in dtypes.FLOATS else dtypes.integer_range(x.dtype)[0]
    if _suits_layer(x):
        y = _layer("max_pool2d", x, windows, lowest)
    else:
        y = shapes.reduce("max", _taps(x, windows, lowest), [-1], False)
    if not any(outputs[1:]):
        return y, None
    end = 2**63 - 1
    places = shapes.reshape(call("arange", length=product(x.shape)), x.shape)
    taps = _taps(x, windows, lowest)
    is_peak = call("equal", taps, shapes.expand_dims(y, [-1]))
    is_peak = call("logical_or", is_peak, call("not_equal", taps, taps))
    first = shapes.reduce(
        "min", call("where", is_peak, _taps(places, windows, end), end), [-1], False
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
    if _suits_layer(x) and all(one.has_fixed_padding for one in windows):
        return _layer("avg_pool2d", x, windows, 0, count_include_pad=counts_padding)
    # The mean of a whole window is divided by the fraction of its taps that count.
    wide = shapes.widened(x)
    counted = shapes.full([1, 1, *x.shape[2:]], 1, wide.dtype)
    for axis, one in enumerate(windows, 2):
        counted = shapes.pad_axis(counted, axis, one.before, one.after, count_include_pad != 0)
    counts = _taps(counted, [replace(one, before=0, after=0) for one in windows], 0)
    if _suits_layer(x):
        mean = _layer("avg_pool2d", wide, windows, 0, count_include_pad=True)
    else:
        mean = shapes.reduce("mean", _taps(wide, windows, 0), [-1], False)
    return shapes.astype(mean / shapes.reduce("mean", counts, [-1], False), x.dtype)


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
    return shapes.astype(shapes.squeeze(lp_norm(_taps(x, windows, 0), [-1], p), [-1]), x.dtype)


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


def _suits_layer(x: Node) -> bool:
    return x.ndim <= 4 and x.dtype in dtypes.FLOATS


def _layer(op: str, x: Node, windows: Sequence[Window], fill: float, **attrs: object) -> Node:
    """Returns a pool as one of the 2-D layer functions. Any dynamic padding is made of `fill`."""
    attrs |= {"window": [1, *[one.size for one in windows]][-2:], "layout": "NCHW"}
    attrs |= {"ceil_mode": windows[0].ceil_mode}
    return as_2d(*with_fixed_padding(x, windows, fill), partial(call, op, **attrs))


def _taps(x: Node, windows: Sequence[Window], fill: float) -> Node:
    """Returns the pixels of each window, along a new last axis."""
    rank = x.ndim
    for axis, window in enumerate(windows, 2):
        x = window.slide(x, axis, fill)
    return shapes.reshape(x, [*x.shape[:rank], product(x.shape[rank:])])
