"""These converters are for the ATen operators that move, make or reduce elements."""

from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.ir import Node
from autotune.graph.sizes import Size

from .converters import Result, converts


@converts("view", "_unsafe_view", "unsqueeze", "squeeze.dim")
def reshape(out: Result, x: Node, *_: object) -> Node:
    return shapes.reshape(x, out.shape)


@converts("alias", "clone", "detach", "_to_copy")
def copy(out: Result, x: Node) -> Node:
    return shapes.astype(x, out.dtype)


@converts("t")
def t(out: Result, x: Node) -> Node:
    return shapes.transpose(x, range(x.ndim)[::-1])


@converts("transpose.int")
def transpose(out: Result, x: Node, first: int, second: int) -> Node:
    return shapes.swapaxes(x, first, second)


@converts("expand")
def expand(out: Result, x: Node, size: Sequence[Size]) -> Node:
    return shapes.broadcast_to(x, out.shape)


@converts("slice.Tensor")
def slice_(out: Result, x: Node, dim: int, start: Size | None, end: Size | None, step: int) -> Node:
    return shapes.slice_axis(x, dim, start or 0, x.shape[dim] if end is None else end, step)


@converts("cat")
def cat(out: Result, tensors: Sequence[Node], dim: int) -> Node:
    parts = [shapes.astype(x, out.dtype) for x in tensors if x.shape != (0,)]
    return shapes.concatenate(parts or tensors, dim)


@converts("mean.dim")
def mean(out: Result, x: Node, dim: Sequence[int] | None, keepdim: bool) -> Node:
    return shapes.astype(shapes.reduce("mean", shapes.widened(x), dim or None, keepdim), out.dtype)
