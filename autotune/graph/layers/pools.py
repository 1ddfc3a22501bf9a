"""Pools of floats in 1-D or 2-D call the layer functions, and others reduce each window's taps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from autotune.graph import shapes
from autotune.graph.ir import Node, call
from autotune.graph.sizes import product
from tensorc import dtypes

from .windows import Window, as_2d, with_fixed_padding


def lowest(dtype: str) -> float:
    return -math.inf if dtype in dtypes.FLOATS else dtypes.integer_range(dtype)[0]


def max_pooled(x: Node, windows: Sequence[Window]) -> Node:
    if _suits_layer(x):
        return _layer("max_pool2d", x, windows, lowest(x.dtype))
    return shapes.reduce("max", taps_of(x, windows, lowest(x.dtype)), [-1], False)


def average_pooled(x: Node, windows: Sequence[Window], counts_padding: bool) -> Node:
    """Returns each window's mean. What lies past the padding is never counted."""
    if _suits_layer(x) and all(one.has_fixed_padding for one in windows):
        return _layer("avg_pool2d", x, windows, 0, count_include_pad=counts_padding)
    # The mean of a whole window is divided by the fraction of its taps that count.
    wide = shapes.widened(x)
    counted = shapes.full([1, 1, *x.shape[2:]], 1, wide.dtype)
    for axis, one in enumerate(windows, 2):
        counted = shapes.pad_axis(counted, axis, one.before, one.after, counts_padding)
    counts = taps_of(counted, [replace(one, before=0, after=0) for one in windows], 0)
    if _suits_layer(x):
        mean = _layer("avg_pool2d", wide, windows, 0, count_include_pad=True)
    else:
        mean = shapes.reduce("mean", taps_of(wide, windows, 0), [-1], False)
    return shapes.astype(mean / shapes.reduce("mean", counts, [-1], False), x.dtype)


def _suits_layer(x: Node) -> bool:
    return x.ndim <= 4 and x.dtype in dtypes.FLOATS


def _layer(op: str, x: Node, windows: Sequence[Window], fill: float, **attrs: object) -> Node:
    """Returns a pool as one of the 2-D layer functions. Any dynamic padding is made of `fill`."""
    attrs |= {"window": [1, *[one.size for one in windows]][-2:], "layout": "NCHW"}
    attrs |= {"ceil_mode": windows[0].ceil_mode}
    return as_2d(*with_fixed_padding(x, windows, fill), partial(call, op, **attrs))


def taps_of(x: Node, windows: Sequence[Window], fill: float) -> Node:
    """Returns the pixels of each window, along a new last axis."""
    rank = x.ndim
    for axis, window in enumerate(windows, 2):
        x = window.slide(x, axis, fill)
    return shapes.reshape(x, [*x.shape[:rank], product(x.shape[rank:])])
