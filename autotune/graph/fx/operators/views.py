"""These converters are for the ATen operators that move elements, at places known in advance."""

from collections.abc import Sequence
from itertools import accumulate

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant, fixed
from autotune.graph.sizes import Size, as_size, at_least, product

from .converters import DECOMPOSED, Result, converts
from .promotion import operand

DECOMPOSED.update(["channel_shuffle", "pixel_shuffle", "pixel_unshuffle"])


@converts("view", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def reshape(out: Result, x: Node, *_: object) -> Node:
    return shapes.reshape(x, out.shape)


@converts("alias", "clone", "detach", "lift_fresh_copy", "_to_copy", "prims.convert_element_type")
def converted(out: Result, x: Node, *_: object) -> Node:
    return shapes.astype(x, out.dtype)


@converts("copy")
def copy(out: Result, target: Node, source: Node, non_blocking: bool) -> Node:
    return shapes.broadcast_to(operand(source, out.dtype), out.shape)


@converts("t")
def t(out: Result, x: Node) -> Node:
    return shapes.transpose(x, range(x.ndim)[::-1])


@converts("transpose.int")
def transpose(out: Result, x: Node, first: int, second: int) -> Node:
    return shapes.swapaxes(x, first, second) if x.shape else x


@converts("permute")
def permute(out: Result, x: Node, dims: Sequence[int]) -> Node:
    return shapes.transpose(x, dims)


@converts("expand")
def expand(out: Result, x: Node, size: Sequence[Size]) -> Node:
    return shapes.broadcast_to(x, out.shape)


def _is_inside(start: Size, count: Size, step: int, length: Size) -> bool:
    """Returns whether a slice provably needs no clamping, which would have its shape checked."""
    return at_least(start, 0) and at_least(length, as_size(start + (count - 1) * step + 1))


@converts("slice.Tensor")
def slice_(
    out: Result, x: Node, dim: int, start: Size | None, end: Size | None, step: Size
) -> Node:
    start, step = start or 0, fixed(step, "its step")
    length, count = x.shape[dim], out.shape[dim]
    if _is_inside(start, count, step, length):
        return shapes.narrow(x, dim, start, count, step)
    return shapes.slice_axis(x, dim, start, length if end is None else end, step)


@converts("select.int")
def select(out: Result, x: Node, dim: int, index: Size) -> Node:
    return shapes.take(x, constant(index, "int64"), dim)


@converts("unbind.int")
def unbind(out: Result, x: Node, dim: int) -> list[Node]:
    return [select(out, x, dim, at) for at in range(fixed(x.shape[dim], "its count of results"))]


@converts("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(out: Result, x: Node, lengths: Sequence[Size], dim: int) -> list[Node]:
    starts = list(accumulate(lengths, lambda a, b: as_size(a + b), initial=as_size(0)))
    x = assume_shape(x, _with_length(x.shape, dim, starts[-1]))
    return [shapes.narrow(x, dim, *part) for part in zip(starts, lengths, strict=False)]


@converts("split.Tensor", "unsafe_split.Tensor")
def split(out: Result, x: Node, length: Size, dim: int) -> list[Node]:
    others = len(out.dtypes) - 1
    last = as_size(x.shape[dim] - others * length)
    return split_with_sizes(out, x, [*[length] * others, last], dim)


def _with_length(shape: Sequence[Size], dim: int, length: Size) -> list[Size]:
    lengths = list(shape)
    lengths[dim] = length
    return lengths


@converts("cat")
def cat(out: Result, tensors: Sequence[Node], dim: int) -> Node:
    # An empty vector joins tensors of any rank.
    parts = [shapes.astype(x, out.dtype) for x in tensors if x.shape != (0,)]
    return shapes.concatenate(parts, dim) if parts else shapes.full(out.shape, 0, out.dtype)


@converts("stack")
def stack(out: Result, tensors: Sequence[Node], dim: int) -> Node:
    return cat(out, [shapes.expand_dims(x, [dim]) for x in tensors], dim)


@converts("flip")
def flip(out: Result, x: Node, dims: Sequence[int]) -> Node:
    for dim in dims if x.shape else ():
        x = shapes.flip(x, dim)
    return x


@converts("roll")
def roll(out: Result, x: Node, shifts: Sequence[Size], dims: Sequence[int]) -> Node:
    x = x if dims else shapes.reshape(x, [product(x.shape)])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        length = x.shape[dim]
        if length == 0:
            continue
        if isinstance(shift, int) and isinstance(length, int):
            moved = shift % length
            x = shapes.concatenate(
                split_with_sizes(out, x, [length - moved, moved], dim)[::-1], dim
            )
        else:
            x = shapes.take(x, call("remainder", shapes.arange(length) - shift, length), dim)
    return shapes.reshape(x, out.shape)


@converts("repeat")
def repeat(out: Result, x: Node, counts: Sequence[Size]) -> Node:
    return shapes.tile(shapes.expand_dims(x, range(len(counts) - x.ndim)), counts)


@converts("unfold")
def unfold(out: Result, x: Node, dim: int, size: int, step: int) -> Node:
    if not x.shape:
        raise ModelError("it has no axis to unfold")
    axis = shapes.as_axis(dim, x.ndim)
    return call("windows", x, axis=axis, count=out.shape[axis], size=size, stride=step, dilation=1)


@converts("diagonal")
def diagonal(out: Result, x: Node, offset: int, first: int, second: int) -> Node:
    axes = [shapes.as_axis(dim, x.ndim) for dim in (first, second)]
    x = shapes.transpose(x, [*(at for at in range(x.ndim) if at not in axes), *axes])
    if (count := out.shape[-1]) == 0:
        return shapes.full(out.shape, 0, out.dtype)
    for axis, start in ((-2, max(-offset, 0)), (-1, max(offset, 0))):
        x = shapes.slice_axis(x, axis, start, as_size(start + count))
    square = assume_shape(x, [*out.shape, count])
    return call("diagonal", square)


def _padded(x: Node, amounts: Sequence[Size], mode: str, value: Node | None = None) -> Node:
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))  # from the last axis back
    return shapes.pad(x, [*[(0, 0)] * (x.ndim - len(pairs)), *pairs[::-1]], mode, value)


@converts("constant_pad_nd")
def constant_pad(out: Result, x: Node, amounts: Sequence[Size], value: float) -> Node:
    return _padded(x, amounts, "constant", operand(value, x.dtype))


def _padded_from_edges(x: Node, amounts: Sequence[Size], mode: str) -> Node:
    if not all(at_least(amount, 0) for amount in amounts):
        raise ModelError("it may also crop")
    return _padded(x, amounts, mode)


@converts("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(out: Result, x: Node, amounts: Sequence[Size]) -> Node:
    return _padded_from_edges(x, amounts, "reflect")


@converts("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(out: Result, x: Node, amounts: Sequence[Size]) -> Node:
    return _padded_from_edges(x, amounts, "edge")


@converts("tril")
def tril(out: Result, x: Node, diagonal: Size) -> Node:
    return _triangle("less_equal", x, diagonal)


@converts("triu")
def triu(out: Result, x: Node, diagonal: Size) -> Node:
    return _triangle("greater_equal", x, diagonal)


def _triangle(comparison: str, x: Node, diagonal: Size) -> Node:
    return call("where", call(comparison, shapes.diagonals(*x.shape[-2:]), diagonal), x, 0)


@converts("slice_scatter")
def slice_scatter(
    out: Result, x: Node, new: Node, dim: int, start: Size | None, end: Size | None, step: Size
) -> Node:
    """Returns `x` with other values in a slice, which is how an update in place is traced."""
    step, length = fixed(step, "its step"), x.shape[dim]
    new = shapes.astype(new, x.dtype)
    if (count := new.shape[dim]) == 0:
        return x
    first = start or 0
    if not (is_inside := _is_inside(first, count, step, length)):
        first = shapes.clamped_bound(first, length, 0, length)
    if step == 1:
        stop = as_size(first + count)
        after = shapes.slice_axis(x, dim, stop, length)
        if is_inside:
            after = shapes.narrow(x, dim, stop, as_size(length - stop))
        return shapes.concatenate([shapes.narrow(x, dim, 0, first), new, after], dim)
    places = shapes.indices_along(shapes.as_axis(dim, x.ndim), x.ndim, length) - first
    source = call("floor_divide", places, step)
    inside = call("minimum", call("maximum", source, 0), as_size(count - 1))
    spread = shapes.take(new, shapes.reshape(inside, [length]), dim)
    return call("where", call("equal", inside * step, places), spread, x)


@converts("select_scatter")
def select_scatter(out: Result, x: Node, new: Node, dim: int, index: Size) -> Node:
    axis, length = shapes.as_axis(dim, x.ndim), x.shape[dim]
    if not (at_least(index, 0) or at_least(-1, index)):
        raise ModelError("the sign of its index depends on a dynamic dimension")
    place = index if at_least(index, 0) else as_size(index + length)
    is_new = call("equal", shapes.indices_along(axis, x.ndim, length), place)
    return call("where", is_new, shapes.expand_dims(shapes.astype(new, x.dtype), [axis]), x)


@converts("slice_backward")
def slice_backward(
    out: Result, grad: Node, shape: Sequence[Size], dim: int, start: Size, end: Size, step: Size
) -> Node:
    return slice_scatter(out, shapes.full(shape, 0, out.dtype), grad, dim, start, end, step)


@converts("select_backward")
def select_backward(out: Result, grad: Node, shape: Sequence[Size], dim: int, index: Size) -> Node:
    return select_scatter(out, shapes.full(shape, 0, out.dtype), grad, dim, index)
