"""`max_pool2d` and `avg_pool2d` reduce windows of images."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from registry.operator import Operator
from tensorc import nn, te
from tensorc.nn import Ints, Pool2d

from ..arguments import FLOATS, shortest_spelling
from ..spec import Array, Attrs, Inputs, OperatorSpec
from .cpu import MAX_COLUMNS, schedule_bands

MIN_CHANNELS = 8  # that are worth a vector

_ARGS = """

    With a blocked layout, the size `C` counts the blocks, and every lane of them is pooled.

    Args:
        x: The images, an array of floats in `layout`.
        window: The window's size: a number, or one for H and one for W. By default 2.
        stride: A number, or one for H and one for W. By default it is the window's size.
        padding: How far windows reach past each side, which is less than their size once dilated: a
            number, one for H and one for W, or `(top, left, bottom, right)`. By default 0.
        layout: "NCHW", the default, "NHWC", "NCHW8c" or "NCHW16c". It is the result's layout too.
        dilation: The distance between a window's pixels: a number, or one for H and one for W. By
            default 1.
        ceil_mode: If True, a last window that reaches past the padding is kept, if it starts before
            the image ends. By default False.{}
        out: The array to write to. By default a new one is returned.
    """


def _reference(
    kind: str,
    x: Array,
    window: Ints,
    stride: Ints | None,
    padding: Ints,
    layout: str,
    dilation: Ints,
    ceil_mode: bool,
    count_include_pad: bool = False,
) -> NDArray[np.float64]:
    """Pools along H and then along W."""
    y, sides = x.astype(np.float64), nn.repeat(padding, 4)
    for i, axis in enumerate(map(layout.index, "HW")):
        size, step, gap = (nn.repeat(one, 2)[i] for one in (window, stride or window, dilation))
        length, before, after = x.shape[axis], sides[i], sides[i + 2]
        end = length + after - (size - 1) * gap  # of the windows' starts
        starts = np.arange(-before, min(end + step - 1, length) if ceil_mode else end, step)
        at = starts[:, None] + gap * np.arange(size)
        inside, y = (at >= 0) & (at < length), np.moveaxis(y, axis, -1)
        fill = np.full((*y.shape[:-1], 1), -np.inf if kind == "max" else 0)
        windows = np.concatenate([y, fill], -1)[..., np.where(inside, at, length)]
        counts = (at < length + after if count_include_pad else inside).sum(-1)
        with np.errstate(invalid="ignore"):  # A dilated window may miss a small image.
            y = windows.max(-1) if kind == "max" else windows.sum(-1) / counts
        y = np.moveaxis(y, -1, axis)
    return y


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    attrs = shortest_spelling(attrs, "window", "stride", "padding", "dilation")
    if repr(attrs.get("stride")) == repr(attrs.get("window", 2)):
        attrs["stride"] = None
    return inputs, attrs


def _fits_a_tile(window: Ints, **_: object) -> bool:
    return nn.repeat(window, 2)[1] <= MAX_COLUMNS


def _suits_bands(C: int, layout: str, stride: Ints | None, **_: object) -> bool:
    # In NHWC, the generated schedule reads in order, which wins unless windows share much.
    is_wide = C * (nn.channel_block(layout) or 1) >= MIN_CHANNELS
    return is_wide and (layout != "NHWC" or stride == 1)


def _plain(pool: Pool2d) -> list[te.Tensor]:
    return [pool.X, pool.output()]


def _define(kind: str, doc: str, **more: list[bool]) -> Operator:
    """Defines the operator of the pool "max" or "avg", which may have `more` attrs."""

    pool: Callable[..., Pool2d] = partial(Pool2d.of, kind)

    def compute(dtype: str, layout: str, **others: object) -> Pool2d:
        N, C, H, W = (te.size_var(size) for size in "NCHW")
        block = nn.channel_block(layout)
        shape = (N, C, H, W, block) if block else nn.image_shape(layout, N, C, H, W)
        return pool(te.placeholder(shape, dtype, "X"), layout=layout, **others)

    attrs: dict[str, Sequence[object]] = {"window": [2], "stride": [None], "padding": [0]}
    attrs |= {"layout": nn.LAYOUTS, "dilation": [1], "ceil_mode": [False, True], **more}
    spec = OperatorSpec(
        f"{kind}_pool2d",
        doc,
        compute,
        partial(_reference, kind),
        axes={"dtype": FLOATS, **attrs},
        attrs=[*attrs],
        attrs_valid=lambda dtype, **values: not nn.invalid_pool_attr(**values),
        prepare=_prepare,
        plain=_plain,
    )
    spec.add_algorithm("bands", "cpu", schedule_bands, suits=_suits_bands, takes=_fits_a_tile)
    return spec.add_algorithm("generated", "any", _plain)


max_pool2d = _define(
    "max",
    "Returns the largest value in each window of some images, or NaN if the window has one."
    + _ARGS.format(""),
)
avg_pool2d = _define(
    "avg",
    "Returns the mean of each window of some images."
    + _ARGS.format("""
        count_include_pad: If True, the default, the padding counts as zeros, as in PyTorch. If
            False, it is left out of the mean, as in ONNX."""),
    count_include_pad=[True, False],
)
