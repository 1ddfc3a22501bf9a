"""`max_pool2d` and `avg_pool2d` reduce windows of images. Their schedules are generated."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from registry.operator import Operator
from tensorc import nn, te
from tensorc.nn import Ints

from .arguments import FLOATS, shortest_spelling
from .spec import Array, Attrs, Inputs, OperatorSpec

_Floats: TypeAlias = NDArray[np.float64]

_ARGS = """

    With a blocked layout, the size `C` counts the blocks, and every lane of them is pooled.

    Args:
        x: The images, an array of floats in `layout`.
        window: The window's size: a number, or one for H and one for W. By default 2.
        stride: A number, or one for H and one for W. By default it is the window's size.
        padding: How far windows reach past each side, which is less than their size: a number, one
            for H and one for W, or `(top, left, bottom, right)`. By default 0.
        layout: "NCHW", the default, "NHWC", "NCHW8c" or "NCHW16c". It is the result's layout too.{}
        out: The array to write to. By default a new one is returned.
    """


def _windows(
    x: Array, fill: float, window: Ints, stride: Ints | None, padding: Ints, layout: str
) -> _Floats:
    """Returns each result's window in two more dimensions, with `fill` outside the image."""
    h, (top, left, bottom, right) = layout.index("H"), nn.repeat(padding, 4)
    (kh, kw), (sh, sw) = nn.repeat(window, 2), nn.repeat(stride or window, 2)
    # One more stride of padding makes one window too many, so that there is never less than one.
    pads = [(0, 0)] * h + [(top, bottom + sh), (left, right + sw)] + [(0, 0)] * (x.ndim - h - 2)
    padded = np.pad(x.astype(np.float64), pads, constant_values=fill)
    every = sliding_window_view(padded, (kh, kw), (h, h + 1))
    return np.asarray(every[(*[slice(None)] * h, slice(0, -sh, sh), slice(0, -sw, sw))])


def _max_reference(
    x: Array, window: Ints, stride: Ints | None, padding: Ints, layout: str
) -> object:
    return _windows(x, -np.inf, window, stride, padding, layout).max((-2, -1))


def _avg_reference(
    x: Array, window: Ints, stride: Ints | None, padding: Ints, layout: str, count_include_pad: bool
) -> object:
    sums, counts = (
        _windows(values, fill, window, stride, padding, layout).sum((-2, -1))
        for values, fill in ((x, 0), (np.ones_like(x), count_include_pad))
    )
    return sums / counts


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    attrs = shortest_spelling(attrs, "window", "stride", "padding")
    if repr(attrs.get("stride")) == repr(attrs.get("window", 2)):
        attrs["stride"] = None
    return inputs, attrs


def _define(
    pool: Callable[..., te.Tensor], reference: Callable[..., object], doc: str, **more: list[bool]
) -> Operator:
    """Defines the operator of one of `nn`'s pools. `more` lists its attrs that are flags."""
    attrs: dict[str, Sequence[object]] = {"window": [2], "stride": [None], "padding": [0]}
    attrs |= {"layout": nn.LAYOUTS, **more}

    def compute(dtype: str, layout: str, **others: object) -> list[te.Tensor]:
        N, C, H, W = (te.size_var(size) for size in "NCHW")
        block = nn.channel_block(layout)
        shape = (N, C, H, W, block) if block else nn.image_shape(layout, N, C, H, W)
        X = te.placeholder(shape, dtype, "X")
        return [X, pool(X, layout=layout, **others)]

    def attrs_valid(**values: object) -> bool:
        fault = nn.invalid_pool_attr(*(values[name] for name in attrs if name not in more))
        return not fault and all(type(values[flag]) is bool for flag in more)

    name, axes = pool.__name__, {"dtype": FLOATS, **attrs}
    spec = OperatorSpec(
        name, doc, compute, reference, axes, [*attrs], attrs_valid, prepare=_prepare
    )
    return spec.add_algorithm("generated", "any", list)


max_pool2d = _define(
    nn.max_pool2d,
    _max_reference,
    "Returns the largest value in each window of some images, or NaN if the window has one."
    + _ARGS.format(""),
)
avg_pool2d = _define(
    nn.avg_pool2d,
    _avg_reference,
    "Returns the mean of each window of some images."
    + _ARGS.format("""
        count_include_pad: If True, the default, the padding counts as zeros, as in PyTorch. If
            False, it is left out of the mean, as in ONNX."""),
    count_include_pad=[True, False],
)
