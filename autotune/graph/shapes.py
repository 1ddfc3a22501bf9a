"""These functions build the nodes that move elements, from arguments as importers have them.

Axes may be negative, a shape may have a -1, and slices are clamped, as in NumPy.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from tensorc import dtypes

from . import sizes
from .errors import ModelError
from .float_sizes import truncated
from .ir import Node, agreed, assume_shape, broadcast_shape, call, constant, with_unit_lengths
from .sizes import Size, as_shape, as_size, at_least, product

_ENDLESS = 2**31 - 1  # Exporters spell "to the end" with this number or a larger one.


def as_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"the axis {axis} is out of range for {rank} dimensions")
    return axis % rank


def as_axes(axes: Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Returns the axes in order, counted from the first. None means all."""
    return tuple(range(rank) if axes is None else sorted({as_axis(axis, rank) for axis in axes}))


def astype(x: Node, dtype: str) -> Node:
    if x.dtype == dtype:
        return x
    may_be_lengths = x.dtype in dtypes.FLOATS and dtype in ("int32", "int64") and not x.is_constant
    return (may_be_lengths and truncated(x, dtype)) or call("astype", x, dtype=dtype)


def arange(length: Size) -> Node:
    return call("arange", length=length)


def full(shape: Iterable[Size], value: float, dtype: str) -> Node:
    return broadcast_to(constant(value, dtype), shape)


def reshape(x: Node, shape: Iterable[Size]) -> Node:
    lengths = list(as_shape(shape))
    if -1 in lengths:
        others = [length for length in lengths if length != -1]
        if len(others) < len(lengths) - 1 or 0 in others:
            raise ModelError(f"the shape {tuple(lengths)} doesn't determine its -1")
        lengths[lengths.index(-1)] = sizes.exact_quotient(product(x.shape), product(others))
    _check_lengths(lengths)
    if product(lengths) != product(x.shape):
        x = assume_shape(reshape(x, [product(x.shape)]), [product(lengths)])
    return x if tuple(lengths) == x.shape else call("reshape", x, shape=lengths)


def _check_lengths(shape: Sequence[Size]) -> None:
    if any(isinstance(length, int) and length < 0 for length in shape):
        raise ModelError(f"the shape {tuple(shape)} has a negative length")


def expand_dims(x: Node, axes: Sequence[int]) -> Node:
    shape = list(x.shape)
    for axis in as_axes(axes, x.ndim + len(axes)):
        shape.insert(axis, 1)
    if len(shape) < x.ndim + len(axes):
        raise ModelError(f"the axes {tuple(axes)} name one twice")
    return reshape(x, shape)


def squeeze(x: Node, axes: Iterable[int]) -> Node:
    gone = as_axes(axes, x.ndim)
    x = assume_shape(x, [1 if at in gone else length for at, length in enumerate(x.shape)])
    return reshape(x, [length for at, length in enumerate(x.shape) if at not in gone])


def transpose(x: Node, axes: Iterable[int]) -> Node:
    order = [as_axis(axis, x.ndim) for axis in axes]
    return x if order == list(range(x.ndim)) else call("transpose", x, axes=order)


def swapaxes(x: Node, first: int, second: int) -> Node:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def broadcast_to(x: Node, shape: Iterable[Size]) -> Node:
    """Returns `x` stretched to the shape that its own and this one broadcast to."""
    asked = as_shape(shape)
    x = with_unit_lengths(x, asked)
    whole = broadcast_shape(x.shape, asked)
    _check_lengths(whole)
    # A dynamic length may be 1 in a run, and must then not pass for a longer one that was asked.
    met = zip(x.shape, ((1,) * x.ndim + asked)[len(asked) :], strict=True)
    x = assume_shape(x, [own if isinstance(own, int) or n == 1 else n for own, n in met])
    pairs = zip(x.shape, whole[len(whole) - x.ndim :], strict=True)
    x = assume_shape(x, [1 if own == 1 else length for own, length in pairs])
    return x if whole == x.shape else call("broadcast_to", x, shape=whole)


def narrow(x: Node, axis: int, start: Size, length: Size, step: int = 1) -> Node:
    """Returns `length` slices along an axis, from `start` on. They must all be inside `x`."""
    starts: list[Size] = [0] * x.ndim
    steps, shape = [1] * x.ndim, list(x.shape)
    starts[axis], steps[axis], shape[axis] = as_size(start), step, as_size(length)
    if (starts[axis], step, tuple(shape)) == (0, 1, x.shape):
        return x
    return call("strided_slice", x, starts=starts, steps=steps, shape=shape)


def flip(x: Node, axis: int) -> Node:
    return narrow(x, axis, as_size(x.shape[axis] - 1), x.shape[axis], -1)


def clamped_bound(bound: Size, length: Size, low: Size, high: Size) -> Size:
    """Returns a slice's bound, counted from the start, and from `low` to `high`."""
    if isinstance(bound, int) and abs(bound) >= _ENDLESS:
        return high if bound > 0 else low
    if at_least(bound, 0):
        return sizes.minimum(bound, high)
    if at_least(-1, bound):
        return sizes.maximum(as_size(bound + length), low)
    return sizes.slice_bound(bound, length, low, high)


def slice_axis(x: Node, axis: int, start: Size, stop: Size, step: int = 1) -> Node:
    """Returns `start:stop:step` along an axis."""
    if not step:
        raise ModelError("a slice's step is 0")
    length = x.shape[as_axis(axis, x.ndim)]
    low, high = (0, length) if step > 0 else (-1, as_size(length - 1))
    first, last = (clamped_bound(bound, length, low, high) for bound in (start, stop))
    span = as_size(last - first if step > 0 else first - last)
    if abs(step) >= _ENDLESS:  # It takes one element at most, and would overflow as a stride.
        span, step = sizes.minimum(span, 1), 1
    count = sizes.quotient(as_size(sizes.maximum(span, 0) + abs(step) - 1), abs(step))
    if isinstance(start, int) and stop == start + 1 and step > 0:
        count = sizes.minimum(count, 1)  # so that it is known to broadcast
    return narrow(x, axis, first, count, step)


def concatenate(arrays: Sequence[Node], axis: int) -> Node:
    axis = as_axis(axis, arrays[0].ndim)
    if len({one.ndim for one in arrays}) > 1:
        raise ModelError("the tensors to join differ in their ranks")
    arrays = [one for one in arrays if one.shape[axis] != 0] or arrays[:1]
    columns = enumerate(zip(*[one.shape for one in arrays], strict=True))
    shape = [0 if at == axis else agreed(column) for at, column in columns]
    parts = [assume_shape(x, [*shape[:axis], x.shape[axis], *shape[axis + 1 :]]) for x in arrays]
    return parts[0] if len(parts) == 1 else call("concatenate", *parts, axis=axis)


def take(x: Node, indices: Node, axis: int) -> Node:
    """Returns the slices at these indices along an axis. A negative one counts from the end."""
    axis = as_axis(axis, x.ndim)
    length = x.shape[axis]
    if indices.is_constant and isinstance(length, int):
        places = np.asarray(indices.value, np.int64)
        if (outside := places[(places < -length) | (places >= length)]).size:
            raise ModelError(f"the index {outside[0]} is out of range for a length of {length}")
        if not indices.shape:
            return squeeze(narrow(x, axis, int(places) % length, 1), [axis])
    return call("take", x, indices, axis=axis)


def in_range(indices: Node, length: Size) -> Node:
    """Returns indices counted from the start. One that is out of range fails the run."""
    return take(arange(length), indices, 0)


def take_along_axis(x: Node, indices: Node, axis: int) -> Node:
    """Returns an element for each index. Along the other axes, `x` may be the longer one."""
    axis, shape = as_axis(axis, x.ndim), indices.shape
    for at, (own, length) in enumerate(zip(x.shape, shape, strict=True)):
        if at != axis and own != length:
            x = slice_axis(x, at, 0, length)
    x = assume_shape(x, [*shape[:axis], x.shape[axis], *shape[axis + 1 :]])
    return call("take_along_axis", x, astype(indices, "int64"), axis=axis)


def reduce(op: str, x: Node, axes: Iterable[int] | None, keepdims: bool, **attrs: object) -> Node:
    """Returns a reduction, such as "sum", over some axes or with None over all."""
    reduced = as_axes(axes, x.ndim)
    result = call(op, x, axis=reduced, **attrs)
    return result if keepdims else squeeze(result, reduced)


def matmul(a: Node, b: Node, **attrs: object) -> Node:
    """Returns `a @ b`. The node itself always has matrices, with their batches broadcastable."""
    if b.ndim == 1:
        return squeeze(matmul(a, expand_dims(b, [1]), **attrs), [-1])
    if a.ndim == 1:
        return squeeze(matmul(expand_dims(a, [0]), b, **attrs), [-2])
    return call("matmul", *matmul_operands(a, b), **attrs)


def matmul_operands(a: Node, b: Node) -> tuple[Node, Node]:
    """Returns two stacks of matrices with one spelling for the lengths that meet in a product."""
    K, batch = agreed([a.shape[-1], b.shape[-2]]), broadcast_shape(a.shape[:-2], b.shape[:-2])

    def with_batch(x: Node, *matrix: Size) -> Node:
        pairs = zip(x.shape[:-2], batch[len(batch) + 2 - x.ndim :], strict=True)
        return assume_shape(x, [*(1 if own == 1 else n for own, n in pairs), *matrix])

    return with_batch(a, a.shape[-2], K), with_batch(b, K, b.shape[-1])


def widened(x: Node) -> Node:
    """Returns half-precision floats as float32, and any other tensor as it is."""
    return astype(x, "float32") if x.dtype in ("float16", "bfloat16") else x


def indices_along(axis: int, rank: int, length: Size) -> Node:
    """Returns the indices of an axis, in a tensor whose other lengths are 1."""
    return reshape(arange(length), [length if at == axis else 1 for at in range(rank)])


def equal_parts(x: Node, count: int, axis: int = -1) -> list[Node]:
    length = sizes.quotient(x.shape[axis], count)
    shape = list(x.shape)
    shape[axis] = length * count
    return [narrow(assume_shape(x, shape), axis, at * length, length) for at in range(count)]


def pad_axis(x: Node, axis: int, before: Size, after: Size, value: float = 0) -> Node:
    if (before, after) == (0, 0):
        return x
    widths = [(before, after) if at == as_axis(axis, x.ndim) else (0, 0) for at in range(x.ndim)]
    return call("pad", x, value, widths=widths, mode="constant")


def pad(x: Node, pairs: Sequence[tuple[Size, Size]], mode: str, value: Node | float | None) -> Node:
    """Returns `x` with so many elements before and after each axis. A negative amount crops."""
    widths = [(sizes.maximum(before, 0), sizes.maximum(after, 0)) for before, after in pairs]

    def cropped(y: Node) -> Node:  # by the negative amounts
        for axis, pair in enumerate(pairs):
            front, back = (sizes.maximum(as_size(-amount), 0) for amount in pair)
            if at_least(-1, left := as_size(y.shape[axis] - front - back)):
                raise ModelError("it crops more than the tensor has")
            y = narrow(y, axis, front, left)
        return y

    if all(pair == (0, 0) for pair in widths):
        return cropped(x)
    if mode != "constant":
        return call("pad", cropped(x), None, widths=widths, mode=mode)
    return cropped(call("pad", x, value, widths=widths, mode=mode))


def tile(x: Node, counts: Sequence[Size]) -> Node:
    for axis, count in zip(range(x.ndim), counts, strict=True):
        if count != 1:
            before, after = x.shape[:axis], x.shape[axis:]
            copies = broadcast_to(expand_dims(x, [axis]), [*before, count, *after])
            x = reshape(copies, [*before, product([count, after[0]]), *after[1:]])
    return x


def diagonals(rows: Size, columns: Size) -> Node:
    """Returns how far above the main diagonal each place in a matrix is."""
    return arange(columns) - indices_along(0, 2, rows)
