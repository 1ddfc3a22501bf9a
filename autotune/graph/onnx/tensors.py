"""These converters are for the ONNX operators that make tensors, or move their elements."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from autotune.graph import shapes
from autotune.graph.folding import Array
from autotune.graph.ir import Node, call, constant
from autotune.graph.sizes import as_size, maximum, product, quotient

from .converters import converts, ints_in, sizes_in

_List = Node | Sequence[int]


@converts("Constant")
def constant_node(*, value: Array) -> Node:
    return constant(value)


@converts("ConstantOfShape")
def constant_of_shape(shape: Node, *, value: Array | None = None) -> Node:
    fill = constant(np.float32(0) if value is None else value.reshape(()))
    return shapes.broadcast_to(fill, sizes_in(shape, "the shape"))


@converts("Identity")
def identity(x: Node) -> Node:
    return x


@converts("Shape")
def shape_of(x: Node, *, start: int = 0, end: int | None = None) -> Node:
    return constant(np.array(x.shape[start:end], object), "int64")


@converts("Range")
def arange(start: Node, limit: Node, delta: Node) -> Node:
    (first,), (last,) = sizes_in(start, "the start"), sizes_in(limit, "the limit")
    (step,) = ints_in(delta, "the step")
    length = maximum(as_size(-quotient(as_size(first - last), step)), 0)
    return shapes.astype(call("arange", length=length), start.dtype) * delta + start


@converts("Reshape")
def reshape(x: Node, shape: Node, *, allowzero: int = 0) -> Node:
    lengths = enumerate(sizes_in(shape, "the shape"))
    return shapes.reshape(x, [x.shape[at] if n == 0 and not allowzero else n for at, n in lengths])


@converts("Flatten")
def flatten(x: Node, *, axis: int = 1) -> Node:
    return shapes.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@converts("Unsqueeze")
def unsqueeze(x: Node, axes: _List) -> Node:
    return shapes.expand_dims(x, ints_in(axes, "the axes"))


@converts("Squeeze")
def squeeze(x: Node, axes: _List) -> Node:
    return shapes.squeeze(x, ints_in(axes, "the axes"))


@converts("Transpose")
def transpose(x: Node, *, perm: Sequence[int] | None = None) -> Node:
    return shapes.transpose(x, reversed(range(x.ndim)) if perm is None else perm)


@converts("Expand")
def expand(x: Node, shape: Node) -> Node:
    return shapes.broadcast_to(x, sizes_in(shape, "the shape"))


@converts("Concat")
def concat(*arrays: Node, axis: int) -> Node:
    return shapes.concatenate(arrays, axis)


@converts("Split")
def split(x: Node, split: _List, *, axis: int = 0) -> list[Node]:
    lengths = sizes_in(split, "the lengths")
    parts = zip(accumulate([0, *lengths]), lengths, strict=False)
    return [shapes.narrow(x, axis, start, length) for start, length in parts]


@converts("Slice")
def slice_(
    x: Node, starts: _List, ends: _List, axes: _List | None = None, steps: Node | None = None
) -> Node:
    first, last = sizes_in(starts, "the starts"), sizes_in(ends, "the ends")
    along = range(len(first)) if axes is None else ints_in(axes, "the axes")
    strides = [1] * len(first) if steps is None else ints_in(steps, "the steps")
    for axis, start, stop, step in zip(along, first, last, strides, strict=True):
        x = shapes.slice_axis(x, axis, start, stop, step)
    return x


@converts("Gather")
def gather(x: Node, indices: Node, *, axis: int = 0) -> Node:
    return shapes.take(x, indices, axis)
