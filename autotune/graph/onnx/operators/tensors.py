"""These converters are for the ONNX operators that make tensors, or move their elements."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.float_sizes import range_length
from autotune.graph.folding import Array
from autotune.graph.ir import Node, assume_shape, call, constant, known
from autotune.graph.sizes import as_size, at_least, less, maximum, product, quotient
from tensorc import dtypes

from .converters import check_choice, converts, dtype_of, ints_in, sizes_in, stored, supported

_List = Node | Sequence[int]


@converts("Constant")
def constant_node(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Node:
    given = [stored(one) for one in (value, sparse_value) if one is not None]
    given += [constant(one, "float32") for one in (value_float, value_floats) if one is not None]
    given += [constant(one, "int64") for one in (value_int, value_ints) if one is not None]
    if len(given) != 1:
        raise ModelError("it must have one value")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(shape: Node, *, value: Array | None = None) -> Node:
    fill = stored(np.zeros((), np.float32) if value is None else value.reshape(()))
    supported(fill.dtype)
    return shapes.broadcast_to(fill, sizes_in(shape, "the shape"))


@converts("Identity", any_dtype=True)
def identity(x: Node) -> Node:
    return x


@converts("Shape")
def shape_of(x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return constant(np.array(x.shape[start:end], object), "int64")


@converts("Size")
def size_of(x: Node) -> Node:
    return constant(product(x.shape), "int64")


@converts("Range")
def arange(start: Node, limit: Node, delta: Node, *, stash_type: int = 1) -> Node:
    dtype = start.dtype
    wide = dtype_of(stash_type) if dtype in dtypes.HALVES else dtype
    start, limit, delta = (shapes.reshape(one, ()) for one in (start, limit, delta))
    if known(delta, "the step") == 0:
        raise ModelError("its step is 0")
    if dtype in dtypes.FLOATS:
        length = range_length(start, limit, delta)
    else:
        (first,), (last,) = sizes_in(start, "the start"), sizes_in(limit, "the limit")
        (step,) = sizes_in(delta, "the step")
        length = as_size(-quotient(as_size(first - last), step))
    result = shapes.astype(shapes.arange(maximum(length, 0)), wide)
    result = result if delta.value == 1 else result * shapes.astype(delta, wide)
    is_from_zero = start.is_constant and start.value == 0
    return shapes.astype(result if is_from_zero else result + shapes.astype(start, wide), dtype)


@converts("EyeLike")
def eye_like(x: Node, *, dtype: int | None = None, k: int = 0) -> Node:
    is_diagonal = call("equal", shapes.diagonals(*x.shape), k)
    return shapes.astype(is_diagonal, x.dtype if dtype is None else dtype_of(dtype))


@converts("Trilu")
def trilu(x: Node, k: Node | None = None, *, upper: int = 1) -> Node:
    limit = shapes.reshape(k, ()) if k else 0
    is_kept = call(
        "greater_equal" if upper else "less_equal", shapes.diagonals(*x.shape[-2:]), limit
    )
    return call("where", is_kept, x, 0)


@converts("Reshape")
def reshape(x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    lengths = enumerate(sizes_in(shape, "the shape"))
    return shapes.reshape(x, [x.shape[at] if n == 0 and not allowzero else n for at, n in lengths])


@converts("Flatten")
def flatten(x: Node, *, axis: int = 1) -> Node:
    axis = axis if axis == x.ndim else shapes.as_axis(axis, x.ndim)
    return shapes.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@converts("Unsqueeze")
def unsqueeze(x: Node, axes: _List) -> Node:
    return shapes.expand_dims(x, ints_in(axes, "the axes"))


@converts("Squeeze")
def squeeze(x: Node, axes: _List | None = None) -> Node:
    if axes is not None:
        return shapes.squeeze(x, ints_in(axes, "the axes"))
    are_gone = ints_in(call("equal", shape_of(x), 1), "the rank")
    return shapes.squeeze(x, [at for at, is_gone in enumerate(are_gone) if is_gone])


@converts("Transpose")
def transpose(x: Node, *, perm: Sequence[int] | None = None) -> Node:
    return shapes.transpose(x, reversed(range(x.ndim)) if perm is None else perm)


@converts("Expand")
def expand(x: Node, shape: Node) -> Node:
    asked = sizes_in(shape, "the shape")
    met = list(x.shape)
    for axis in range(-min(x.ndim, len(asked)), 0):
        own, length = x.shape[axis], asked[axis]
        if isinstance(own, int) and own != 1 and not isinstance(length, int):
            is_one = less(0, length) - less(1, length)  # The length must be 1, or that of `x`.
            met[axis] = as_size(length + is_one * (own - 1))
    return shapes.broadcast_to(assume_shape(assume_shape(x, met), x.shape), asked)


@converts("Tile")
def tile(x: Node, repeats: Node) -> Node:
    return shapes.tile(x, sizes_in(repeats, "the repeats"))


@converts("Concat")
def concat(*arrays: Node, axis: int) -> Node:
    return shapes.concatenate(arrays, axis)


@converts("Split")
def split(
    x: Node,
    split: _List | None = None,
    *,
    outputs: Sequence[bool],
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Node]:
    axis, count = shapes.as_axis(axis, x.ndim), num_outputs or len(outputs)
    whole = x.shape[axis]
    if not (lengths := [] if split is None else sizes_in(split, "the lengths")):
        part = quotient(as_size(whole + count - 1) if num_outputs else whole, count)
        last = as_size(whole - part * (count - 1)) if num_outputs else part
        lengths = [*[part] * (count - 1), last]
    if len(lengths) != len(outputs):
        raise ModelError(f"it has {len(lengths)} parts, but {len(outputs)} outputs")
    if any(at_least(-1, length) for length in lengths):
        raise ModelError(f"the lengths {tuple(lengths)} have a negative one")
    if not all(outputs):  # Only a part that exists has its length checked.
        raise ModelError("one of its outputs has no name")
    starts = list(accumulate(lengths, lambda a, b: as_size(a + b), initial=as_size(0)))
    x = assume_shape(x, [*x.shape[:axis], starts[-1], *x.shape[axis + 1 :]])
    return [shapes.narrow(x, axis, *part) for part in zip(starts, lengths, strict=False)]


@converts("Slice")
def slice_(
    x: Node, starts: _List, ends: _List, axes: _List | None = None, steps: Node | None = None
) -> Node:
    first, last = sizes_in(starts, "the starts"), sizes_in(ends, "the ends")
    along = range(len(first)) if axes is None else ints_in(axes, "the axes")
    strides = [1] * len(first) if steps is None else ints_in(steps, "the steps")
    for axis, start, stop, step in zip(along, first, last, strides, strict=True):
        if step < 0 and not at_least(start, -1):  # Unlike NumPy's, it starts no earlier than 0.
            length = x.shape[shapes.as_axis(axis, x.ndim)]
            start = maximum(as_size(less(start, 0) * length + start), 0)
        x = shapes.slice_axis(x, axis, start, stop, step)
    return x


@converts("Pad")
def pad(
    x: Node,
    pads: _List,
    value: Node | float | None = None,
    axes: Node | None = None,
    *,
    mode: str = "constant",
) -> Node:
    check_choice("mode", mode, "constant", "edge", "reflect", "wrap")
    amounts = sizes_in(pads, "the pads")
    along = range(x.ndim) if axes is None else ints_in(axes, "the axes")
    ends = zip(amounts[: len(along)], amounts[len(along) :], strict=True)
    given = {shapes.as_axis(axis, x.ndim): pair for axis, pair in zip(along, ends, strict=True)}
    pairs = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    if isinstance(value, Node):
        value = None if value.shape == (0,) or mode != "constant" else shapes.reshape(value, ())
    return shapes.pad(x, pairs, mode, value)
