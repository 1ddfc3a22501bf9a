"""A pool reduces each window of an image, in each channel on its own."""

import math
from collections.abc import Callable, Sequence

from tensorc import te
from tensorc.dtypes import FLOATS, HALVES
from tensorc.errors import DefinitionError

from .conv import Ints, SpatialDim, invalid_attr, repeat, spatial_dims
from .layouts import Index, channel_block


def max_pool2d(
    x: te.Tensor,
    window: int | tuple[int, ...],
    stride: int | tuple[int, ...] | None = None,
    padding: int | tuple[int, ...] = 0,
    layout: str = "NCHW",
) -> te.Tensor:
    """Returns the largest value in each window, or NaN if the window has one.

    Args:
        x: The images, floats in `layout`.
        window: The window's size: a number, or one for H and one for W.
        stride: A number, or one for H and one for W. By default it is the window's size.
        padding: How far windows reach past each side, which is less than their size: a number, one
            for H and one for W, or `(top, left, bottom, right)`.
        layout: "NCHW", "NHWC", or with channels in blocks "NCHW8c" or "NCHW16c".
    """
    pool = _Pool("max_pool2d", x, window, stride, padding, layout)
    if x.dtype not in HALVES:
        return pool.reduce(te.max, -math.inf, "Y")
    peaks = pool.reduce(te.max, -math.inf, "peaks")
    return pool.output(lambda index, _: peaks(*index))


def avg_pool2d(
    x: te.Tensor,
    window: int | tuple[int, ...],
    stride: int | tuple[int, ...] | None = None,
    padding: int | tuple[int, ...] = 0,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> te.Tensor:
    """Returns the mean of each window.

    Args:
        x: The images, floats in `layout`.
        window: The window's size: a number, or one for H and one for W.
        stride: A number, or one for H and one for W. By default it is the window's size.
        padding: How far windows reach past each side, as in `max_pool2d`.
        layout: "NCHW", "NHWC", or with channels in blocks "NCHW8c" or "NCHW16c".
        count_include_pad: Whether the padding counts as zeros, or else is left out of the mean.
    """
    pool = _Pool("avg_pool2d", x, window, stride, padding, layout)
    sums = pool.reduce(te.sum, 0, "sums")

    def length(dim: SpatialDim, at: te.Expr) -> Index:
        """Returns how many rows, or columns, a window's mean counts."""
        if count_include_pad or not any(dim.padding):
            return dim.kernel_size
        start = at * dim.stride - dim.padding[0]
        return (te.min(start + dim.kernel_size, dim.in_size) - te.max(start, 0)).astype(sums.dtype)

    def mean(index: tuple[te.Expr, ...], pixel: tuple[te.Expr, ...]) -> te.Expr:
        height, width = map(length, pool.dims, pixel)
        return sums(*index) / (height * width)

    return pool.output(mean)


def invalid_pool_attr(
    window: object, stride: object, padding: object, layout: object
) -> str | None:
    """Says which of a pool's attrs isn't valid, and what would be, or returns None."""
    if fault := invalid_attr(window, padding, 1, 1, layout, None, None):
        return fault.replace("stride", "window", 1)
    if stride is not None and (fault := invalid_attr(stride, 0, 1, 1, layout, None, None)):
        return fault
    assert isinstance(window, int | tuple) and isinstance(padding, int | tuple)
    if any(pad >= size for pad, size in zip(repeat(padding, 4), repeat(window, 4), strict=True)):
        return f"padding must be less than the window {window}, not {padding}"
    return None


class _Pool:
    """A _Pool has the windows of some images. In every layout, W is the axis after H."""

    def __init__(
        self, name: str, x: te.Tensor, window: Ints, stride: Ints | None, padding: Ints, layout: str
    ) -> None:
        if fault := invalid_pool_attr(window, stride, padding, layout):
            raise DefinitionError(f"{name}: {fault}")
        if x.dtype not in FLOATS or x.ndim != (5 if channel_block(layout) else 4):
            raise DefinitionError(f"{name} takes float images in {layout}, not {x}")
        self._x, self._hw = x, slice(layout.index("H"), layout.index("W") + 1)
        self.dims = spatial_dims(x.shape[self._hw], repeat(window, 2), stride or window, padding, 1)
        self._shape = list[Index](x.shape)
        self._shape[self._hw] = [dim.out_size for dim in self.dims]

    def reduce(self, reducer: Callable[..., te.ExprLike], padding: float, name: str) -> te.Tensor:
        """Defines the reduction of each window, in which what is outside the image is `padding`."""
        x, (rows, columns), h = self._x, self.dims, self._hw.start
        r, q = (
            te.reduce_axis((0, dim.kernel_size), n) for dim, n in zip(self.dims, "rq", strict=True)
        )

        def padded(index: Sequence[Index], row: Index, column: Index) -> te.Expr:
            pixel, inside = [row - rows.padding[0], column - columns.padding[0]], []
            for dim, at in zip(self.dims, pixel, strict=True):
                inside += [at >= 0, at < dim.in_size] if any(dim.padding) else []
            value = x(*index[:h], *pixel, *index[h + 2 :])
            value = value.astype("float32") if x.dtype in HALVES else value
            return te.if_then_else(te.all(*inside), value, padding) if inside else value

        def whole(*i: Index) -> te.ExprLike:
            pixel = rows.padded_index(i[h], r), columns.padded_index(i[h + 1], q)
            return reducer(padded(i, *pixel), [r, q])

        if h + 2 < x.ndim or columns.stride == 1 or not any(rows.padding + columns.padding):
            return te.compute(self._shape, whole, name)
        # Vectors along W can't both skip pixels and test for padding, so the rows go first.
        bands = te.compute(
            (*self._shape[:-1], columns.padded_size),
            lambda *i: reducer(padded(i, rows.padded_index(i[h], r), i[-1]), r),
            "bands",
        )
        return te.compute(
            self._shape,
            lambda *i: reducer(bands(*i[:-1], columns.padded_index(i[-1], q)), q),
            name,
        )

    def output(
        self, value: Callable[[tuple[te.Expr, ...], tuple[te.Expr, ...]], te.Expr]
    ) -> te.Tensor:
        """Defines the result from `value(index, pixel)`, in the images' dtype."""
        return te.compute(self._shape, lambda *i: value(i, i[self._hw]).astype(self._x.dtype), "Y")
