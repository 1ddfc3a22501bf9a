"""A pool reduces each window of an image, in each channel on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorc import te
from tensorc.dtypes import FLOATS, HALVES
from tensorc.errors import DefinitionError

from .conv import Ints, SpatialDim, invalid_attr, invalid_ints, repeat, spatial_dims
from .layouts import Index, channel_block


def max_pool2d(
    x: te.Tensor,
    window: int | tuple[int, ...],
    stride: int | tuple[int, ...] | None = None,
    padding: int | tuple[int, ...] = 0,
    layout: str = "NCHW",
    dilation: int | tuple[int, ...] = 1,
    ceil_mode: bool = False,
) -> te.Tensor:
    """Returns the largest value in each window, or NaN if the window has one.

    Args:
        x: The images, floats in `layout`.
        window: The window's size: a number, or one for H and one for W.
        stride: A number, or one for H and one for W. By default it is the window's size.
        padding: How far windows reach past each side, which is less than their dilated size: a
            number, one for H and one for W, or `(top, left, bottom, right)`.
        layout: "NCHW", "NHWC", or with channels in blocks "NCHW8c" or "NCHW16c".
        dilation: The distance between a window's pixels: a number, or one for H and one for W.
        ceil_mode: Whether to keep a last window that reaches past the padding, if it starts before
            the image ends.

    Raises:
        DefinitionError: An attr isn't valid, or `x` isn't float images in that layout.
    """
    return Pool2d.of("max", x, window, stride, padding, layout, dilation, ceil_mode).output()


def avg_pool2d(
    x: te.Tensor,
    window: int | tuple[int, ...],
    stride: int | tuple[int, ...] | None = None,
    padding: int | tuple[int, ...] = 0,
    layout: str = "NCHW",
    dilation: int | tuple[int, ...] = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> te.Tensor:
    """Returns the mean of each window.

    Args:
        x: The images, floats in `layout`.
        window: The window's size: a number, or one for H and one for W.
        stride: A number, or one for H and one for W. By default it is the window's size.
        padding: How far windows reach past each side, as in `max_pool2d`.
        layout: "NCHW", "NHWC", or with channels in blocks "NCHW8c" or "NCHW16c".
        dilation: The distance between a window's pixels: a number, or one for H and one for W.
        ceil_mode: As in `max_pool2d`. What lies past the padding is always left out of the mean.
        count_include_pad: Whether the padding counts as zeros, or else is left out of the mean.

    Raises:
        DefinitionError: An attr isn't valid, or `x` isn't float images in that layout.
    """
    attrs = window, stride, padding, layout, dilation, ceil_mode, count_include_pad
    return Pool2d.of("avg", x, *attrs).output()


def invalid_pool_attr(
    window: object,
    stride: object,
    padding: object,
    layout: object,
    dilation: object,
    ceil_mode: object,
    count_include_pad: object = False,
) -> str | None:
    """Says which of a pool's attrs isn't valid, and what would be, or returns None."""
    stride = window if stride is None else stride
    fault = invalid_ints("window", window, 1, 2)
    if fault := fault or invalid_attr(stride, padding, dilation, 1, layout, None, None):
        return fault
    for name, flag in (("ceil_mode", ceil_mode), ("count_include_pad", count_include_pad)):
        if type(flag) is not bool:
            return f"{name} is True or False, not {flag!r}"
    assert isinstance(window, int | tuple) and isinstance(padding, int | tuple)
    assert isinstance(dilation, int | tuple)
    sides = zip(repeat(padding, 4), repeat(window, 4), repeat(dilation, 4), strict=True)
    if any(pad > (size - 1) * gap for pad, size, gap in sides):
        return f"padding must be less than the window {window}, once dilated, not {padding}"
    return None


@dataclass(frozen=True)
class Pool2d:
    """A Pool2d says what a pool computes, for any algorithm to build on."""

    X: te.Tensor
    layout: str
    is_max: bool  # or else it is a mean
    h: SpatialDim
    w: SpatialDim
    counted: tuple[int, ...]  # the padding that a mean counts, as (top, left, bottom, right)

    @classmethod
    def of(
        cls,
        kind: str,
        x: te.Tensor,
        window: Ints,
        stride: Ints | None,
        padding: Ints,
        layout: str,
        dilation: Ints,
        ceil_mode: bool,
        count_include_pad: bool = False,
    ) -> "Pool2d":
        """Checks the arguments of a pool, whose `kind` is "max" or "avg"."""
        flags = ceil_mode, count_include_pad
        if fault := invalid_pool_attr(window, stride, padding, layout, dilation, *flags):
            raise DefinitionError(f"{kind}_pool2d: {fault}")
        if x.dtype not in FLOATS or x.ndim != (5 if channel_block(layout) else 4):
            raise DefinitionError(f"{kind}_pool2d takes float images in {layout}, not {x}")
        stride, sides = stride or window, repeat(padding, 4)
        counted = sides if count_include_pad else (0,) * 4
        if ceil_mode:  # which is more padding at the end, but never a whole window of it
            ends = zip(
                sides[2:], *(repeat(one, 2) for one in (stride, window, dilation)), strict=True
            )
            sides = *sides[:2], *(min(pad + step - 1, (n - 1) * gap) for pad, step, n, gap in ends)
        image = x.shape[layout.index("H") :][:2]
        h, w = spatial_dims(image, repeat(window, 2), stride, sides, dilation)
        return cls(x, layout, kind == "max", h, w, counted)

    @property
    def acc_dtype(self) -> str:
        return "float32" if self.X.dtype in HALVES else self.X.dtype

    @property
    def identity(self) -> float:
        return -math.inf if self.is_max else 0

    @property
    def out_shape(self) -> list[Index]:
        shape, at = list[Index](self.X.shape), self.layout.index("H")
        shape[at : at + 2] = self.h.out_size, self.w.out_size
        return shape

    def epilogue(self, total: te.Expr, y: Index, x: Index) -> te.Expr:
        """Returns the result at a pixel, from its window's maximum or sum."""
        if not self.is_max:
            total /= _taps(self.h, y, *self.counted[::2]) * _taps(self.w, x, *self.counted[1::2])
        return total.astype(self.X.dtype)

    def output(self) -> te.Tensor:
        """Defines Y as a plain compute."""
        if self.is_max and self.X.dtype == self.acc_dtype:
            return self._reduce("Y")
        totals, at = self._reduce("peaks" if self.is_max else "sums"), self.layout.index("H")
        return te.compute(
            self.out_shape, lambda *i: self.epilogue(totals(*i), *i[at : at + 2]), "Y"
        )

    def _reduce(self, name: str) -> te.Tensor:
        """Defines the reduction of each window. In every layout, W is the axis after H."""
        h, w, at = self.h, self.w, self.layout.index("H")
        reducer = te.max if self.is_max else te.sum
        r, q = te.reduce_axis((0, h.kernel_size), "r"), te.reduce_axis((0, w.kernel_size), "q")

        def padded(index: Sequence[Index], row: Index, column: Index) -> te.Expr:
            pixel, inside = [row - h.padding[0], column - w.padding[0]], []
            for dim, place in zip((h, w), pixel, strict=True):
                inside += [place >= 0, place < dim.in_size] if any(dim.padding) else []
            value = self.X(*index[:at], *pixel, *index[at + 2 :]).astype(self.acc_dtype)
            return te.if_then_else(te.all(*inside), value, self.identity) if inside else value

        def whole(*i: Index) -> te.ExprLike:
            pixel = h.padded_index(i[at], r), w.padded_index(i[at + 1], q)
            return reducer(padded(i, *pixel), [r, q])

        if self.layout != "NCHW" or w.stride == 1 or not any(h.padding + w.padding):
            return te.compute(self.out_shape, whole, name)
        # Vectors along W can't both skip pixels and test for padding, so the rows go first.
        columns = te.compute(
            (*self.out_shape[:-1], w.padded_size),
            lambda *i: reducer(padded(i, h.padded_index(i[at], r), i[-1]), r),
            "columns",
        )
        return te.compute(
            self.out_shape, lambda *i: reducer(columns(*i[:-1], w.padded_index(i[-1], q)), q), name
        )


def _taps(dim: SpatialDim, at: Index, before: int, after: int) -> Index:
    """Returns how many of a window's rows, or columns, are in the image or this much padding."""
    if (before, after) == dim.padding:
        return dim.kernel_size
    start = dim.padded_index(at, 0) - dim.padding[0]
    first, end = (-((start - edge) // dim.dilation) for edge in (-before, dim.in_size + after))
    return te.min(end, dim.kernel_size) - te.max(first, 0)
