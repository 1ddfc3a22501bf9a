"""These converters are for the ATen operators that read or write where a tensor says."""

from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, Operand, call
from autotune.graph.sizes import Size, product

from .converters import Result, converts
from .elementwise import where


def from_start(indices: Node, length: Size) -> Node:
    """Returns indices of which a negative one is out of range, and doesn't count from the end."""
    if indices.op == "arange":
        return indices
    indices = shapes.astype(indices, "int64")
    return call("where", call("less", indices, 0), length, indices)


def _with_an_axis(x: Node) -> Node:
    return shapes.reshape(x, x.shape or [1])


@converts("embedding")
def embedding(out: Result, table: Node, indices: Node, *_: object) -> Node:
    # The other arguments matter only to the gradient.
    return shapes.take(table, from_start(indices, table.shape[0]), 0)


@converts("index_select")
def index_select(out: Result, x: Node, dim: int, indices: Node) -> Node:
    x = _with_an_axis(x)
    taken = shapes.take(x, from_start(_with_an_axis(indices), x.shape[dim]), dim)
    return shapes.reshape(taken, out.shape)


@converts("gather")
def gather(out: Result, x: Node, dim: int, indices: Node, *, sparse_grad: bool = False) -> Node:
    if 0 in out.shape:  # The ranks may then differ.
        return shapes.full(out.shape, 0, out.dtype)
    x = _with_an_axis(x)
    taken = shapes.take_along_axis(x, from_start(_with_an_axis(indices), x.shape[dim]), dim)
    return shapes.reshape(taken, out.shape)


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(out: Result, x: Node, indices: Sequence[Node | None]) -> Node:
    given = {axis: one for axis, one in enumerate(indices) if one}
    if any(one.dtype in ("bool", "uint8") for one in given.values()):
        raise ModelError("a mask selects its elements")
    axes, places = list(given), list(given.values())
    first, end = axes[0], axes[0] + len(axes)
    if len(axes) == 1:
        return shapes.take(x, places[0], first)
    if axes[-1] >= end:  # The axes of indices that aren't adjacent come first.
        x = shapes.transpose(x, [*axes, *(at for at in range(x.ndim) if at not in axes)])
        first, end = 0, len(axes)
    varying = [at - one.ndim for one in places for at, n in enumerate(one.shape) if n != 1]
    if varying == sorted(set(varying)):  # They span a grid, as the rows and columns of a resize do.
        for axis, one in enumerate(places, first):
            x = shapes.take(x, shapes.reshape(one, [product(one.shape)]), axis)
        return shapes.reshape(x, out.shape)
    flat = shapes.in_range(places[0], x.shape[first])
    for one, length in zip(places[1:], x.shape[first + 1 : end], strict=True):
        flat = flat * length + shapes.in_range(one, length)
    x = shapes.reshape(x, [*x.shape[:first], product(x.shape[first:end]), *x.shape[end:]])
    return shapes.take(x, flat, first)


@converts("scatter.src", "scatter.value")
def scatter(
    out: Result, x: Node, dim: int, indices: Node, new: Operand, adds: bool = False
) -> Node:
    """Returns `x` with one element of each row replaced, as for a label or a maximum's gradient."""
    axis = shapes.as_axis(dim, max(x.ndim, 1))
    if not x.shape or 0 in x.shape or indices.shape != (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        raise ModelError("it scatters, and only one element in each row is supported")
    if isinstance(new, Node):
        for at, length in enumerate(indices.shape):
            new = new if new.shape[at] == length else shapes.slice_axis(new, at, 0, length)
    places = shapes.in_range(from_start(indices, x.shape[axis]), x.shape[axis])
    is_hit = call("equal", shapes.indices_along(axis, x.ndim, x.shape[axis]), places)
    return where(out, is_hit, x + new if adds else new, x)


@converts("scatter_add")
def scatter_add(out: Result, x: Node, dim: int, indices: Node, terms: Node) -> Node:
    return scatter(out, x, dim, indices, terms, adds=True)


@converts("index_put")
def index_put(
    out: Result, x: Node, indices: Sequence[Node | None], value: Node, accumulate: bool
) -> Node:
    match indices:
        case [*skipped, Node(dtype="bool") as mask] if not any(skipped) and not value.shape:
            mask = shapes.reshape(mask, [*mask.shape, *[1] * (x.ndim - len(skipped) - mask.ndim)])
            return where(out, mask, x + value if accumulate else value, x)
    raise ModelError("it scatters, and only one value under a mask is supported")
