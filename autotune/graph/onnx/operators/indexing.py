"""These converters are for the ONNX operators that read or write at indices."""

from collections.abc import Sequence
from itertools import chain

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, agreed, assume_shape, call, constant
from autotune.graph.sizes import Shape, Size, as_size, at_least, maximum, minimum, product
from tensorc import dtypes

from .converters import check_choice, converts, sizes_in

# The function that joins an update to the old value, for each `reduction`.
_JOINS = {
    "none": None,
    "add": "add",
    "mean": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
}


def _others(axis: int, rank: int) -> list[int]:
    return [at for at in range(rank) if at != axis]


@converts("Gather")
def gather(x: Node, indices: Node, *, axis: int = 0) -> Node:
    return shapes.take(x, indices, axis)


@converts("GatherElements")
def gather_elements(x: Node, indices: Node, *, axis: int = 0) -> Node:
    return shapes.take_along_axis(x, indices, axis)


@converts("GatherND")
def gather_nd(x: Node, indices: Node, *, batch_dims: int = 0) -> Node:
    batch = [agreed(pair) for pair in zip(x.shape[:batch_dims], indices.shape, strict=False)]
    x = assume_shape(x, [*batch, *x.shape[batch_dims:]])
    indices = assume_shape(indices, [*batch, *indices.shape[batch_dims:]])
    places, end = _flat_places(indices, x.shape, batch_dims)
    return shapes.take(shapes.reshape(x, [product(x.shape[:end]), *x.shape[end:]]), places, 0)


def _flat_places(indices: Node, shape: Shape, batch_dims: int) -> tuple[Node, int]:
    """Returns where rows of indices point in some first axes as one, and how many axes that is."""
    depth, rank = indices.shape[-1], indices.ndim - 1
    if not isinstance(depth, int) or not 0 < depth <= len(shape) - batch_dims:
        raise ModelError(f"rows of {depth} indices don't fit {len(shape)} dimensions")
    parts = [shapes.indices_along(at, rank, shape[at]) for at in range(batch_dims)]
    for at in range(depth):
        column = shapes.squeeze(shapes.narrow(indices, rank, at, 1), [rank])
        parts.append(shapes.in_range(column, shape[batch_dims + at]))
    places = parts[0]
    for part, length in zip(parts[1:], shape[1:], strict=False):
        places = places * length + part
    return places, batch_dims + depth


def up_to(counts: Node, most: Size) -> Node:
    """Returns counts as int64. One that is negative or more than `most` fails the run."""
    counts, end = shapes.astype(counts, "int64"), as_size(most + 1)
    return shapes.in_range(call("where", call("less", counts, 0), end, counts), end)


@converts("ScatterElements", "Scatter")
def scatter_elements(
    x: Node, indices: Node, updates: Node, *, axis: int = 0, reduction: str = "none"
) -> Node:
    axis = shapes.as_axis(axis, x.ndim)
    places, updates = shapes.in_range(indices, x.shape[axis]), assume_shape(updates, indices.shape)
    pairs = enumerate(zip(x.shape, places.shape, strict=True))
    spare = [0 if at == axis else maximum(as_size(n - own), 0) for at, (n, own) in pairs]
    if any(length != 0 for length in spare):  # The place -1 matches none.
        widths = [(0, length) for length in spare]
        places = call("pad", places, -1, widths=widths, mode="constant")
        updates = call("pad", updates, None, widths=widths, mode="constant")
    shape = [*x.shape[:axis], places.shape[axis], *x.shape[axis + 1 :]]
    return _scatter(x, assume_shape(places, shape), assume_shape(updates, shape), axis, reduction)


@converts("ScatterND")
def scatter_nd(x: Node, indices: Node, updates: Node, *, reduction: str = "none") -> Node:
    places, end = _flat_places(indices, x.shape, 0)
    updates = assume_shape(updates, [*places.shape, *x.shape[end:]])
    if reduction == "none" and (lines := _grid_lines(indices)):
        updates = shapes.reshape(updates, [*(line.shape[0] for line in lines), *x.shape[end:]])
        return _assigned(x, lines, updates)
    count, rest = product(places.shape), product(x.shape[end:])
    updates = shapes.reshape(updates, [count, rest])
    rows = shapes.reshape(x, [product(x.shape[:end]), rest])
    result = _scatter(rows, shapes.reshape(places, [count, 1]), updates, 0, reduction)
    return shapes.reshape(result, x.shape)


def _grid_lines(indices: Node) -> list[Node] | None:
    """Returns a vector for each axis, if the rows of indices are all their combinations in order.

    PyTorch writes an assignment to a slice in this way.
    """
    if indices.op != "concatenate" or len(indices.operands) != indices.shape[-1]:
        return None
    columns = list(map(_unbroadcast, indices.operands))
    varying = [[at for at, length in enumerate(one.shape) if length != 1] for one in columns]
    whole = [at for at, length in enumerate(indices.shape[:-1]) if length != 1]
    if indices.attrs["axis"] != indices.ndim - 1 or list(chain(*varying)) != whole:
        return None
    return [shapes.reshape(column, [product(column.shape)]) for column in columns]


def _unbroadcast(x: Node) -> Node:
    """Returns `x` with a length of 1 along each axis that is known to be only a broadcast."""
    if x.op == "broadcast_to":
        return shapes.expand_dims(x.operands[0], range(x.ndim - x.operands[0].ndim))
    if x.op == "reshape" and x.shape == (*x.operands[0].shape, 1):
        return shapes.expand_dims(_unbroadcast(x.operands[0]), [-1])
    return x


def _assigned(x: Node, lines: Sequence[Node], updates: Node) -> Node:
    """Returns `x` with updates on a grid. It inverts each line, and never builds all the places."""
    is_new = constant(True)
    for axis, line in enumerate(lines):
        length, count = x.shape[axis], line.shape[0]
        if line.op == "arange" and count == length:
            continue
        none, places = shapes.full([length], -1, "int64"), shapes.in_range(line, length)
        source = _scatter(none, places, shapes.arange(count), 0, "none")
        if not at_least(count, 1):  # so that there is a last one for -1 to read
            updates = shapes.pad_axis(updates, axis, 0, 1)
        updates = shapes.take(updates, source, axis)
        is_hit = shapes.expand_dims(call("greater_equal", source, 0), _others(axis, x.ndim))
        is_new = call("logical_and", is_new, is_hit)
    return call("where", is_new, updates, x)


def _scatter(x: Node, places: Node, updates: Node, axis: int, reduction: str) -> Node:
    """Returns `x` with updates at places along an axis."""
    check_choice("reduction", reduction, *_JOINS)
    join = _JOINS[reduction]

    def scattered(old: Node, new: Node) -> Node:
        operands = [
            shapes.reshape(
                y, [product(y.shape[:axis]), y.shape[axis], product(y.shape[axis + 1 :])]
            )
            for y in (old, places, new)
        ]
        return shapes.reshape(call("scatter", *operands, join=join), x.shape)

    wide = shapes.widened(x).dtype if join else x.dtype
    if reduction == "mean":  # so that the sum doesn't overflow
        wide = "float64" if wide in dtypes.FLOATS else "uint64" if wide == "uint64" else "int64"
    result = scattered(shapes.astype(x, wide), shapes.astype(updates, wide))
    if reduction == "mean":
        counts = scattered(shapes.full(x.shape, 1, wide), shapes.full(updates.shape, 1, wide))
        result = call("divide" if wide in dtypes.FLOATS else "floor_divide", result, counts)
    return shapes.astype(result, x.dtype)


@converts("TensorScatter")
def tensor_scatter(
    cache: Node, update: Node, starts: Node | None = None, *, axis: int = -2, mode: str = "linear"
) -> Node:
    axis = shapes.as_axis(axis, cache.ndim)
    length, count = cache.shape[axis], update.shape[axis]
    update = assume_shape(update, [*cache.shape[:axis], count, *cache.shape[axis + 1 :]])
    if count == 0:
        return cache
    check_choice("mode", mode, "linear", "circular")
    source = shapes.indices_along(axis, cache.ndim, length)
    if starts:
        starts = assume_shape(starts, cache.shape[:1])
        starts = starts if mode == "circular" else up_to(starts, as_size(length - count))
        source = source - shapes.expand_dims(starts, range(1, cache.ndim))
    source = call("remainder", source, length)
    new = call("take_along_axis", update, call("minimum", source, count - 1), axis=axis)
    return call("where", call("less", source, count), new, cache)


@converts("OneHot")
def one_hot(indices: Node, depth: Node, values: Node, *, axis: int = -1) -> Node:
    (length,) = sizes_in(shapes.astype(depth, "int64"), "the depth")
    axis = shapes.as_axis(axis, indices.ndim + 1)
    places = shapes.expand_dims(shapes.astype(indices, "int64"), [axis])
    places = call("where", call("less", places, 0), places + length, places)
    off, on = (shapes.narrow(assume_shape(values, [2]), 0, at, 1) for at in (0, 1))
    return call(
        "where", call("equal", places, shapes.indices_along(axis, places.ndim, length)), on, off
    )


@converts("ReverseSequence")
def reverse_sequence(x: Node, lengths: Node, *, batch_axis: int = 1, time_axis: int = 0) -> Node:
    lengths = up_to(assume_shape(lengths, [x.shape[batch_axis]]), x.shape[time_axis])
    lengths = shapes.expand_dims(lengths, _others(batch_axis, x.ndim))
    time = shapes.indices_along(time_axis, x.ndim, x.shape[time_axis])
    source = call("where", call("less", time, lengths), lengths - 1 - time, time)
    return call("take_along_axis", x, source, axis=time_axis)


@converts("TopK")
def top_k(
    x: Node, k: Node | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Sequence[Node]:
    axis = shapes.as_axis(axis, x.ndim)
    (count,) = sizes_in(k if isinstance(k, Node) else [k], "k")
    if at_least(-1, count):
        raise ModelError(f"k is {count}, which is negative")
    rows = shapes.swapaxes(x, axis, -1)
    *others, length = rows.shape
    rows = shapes.reshape(rows, [product(others), length])
    order = call("top_positions", rows, count=minimum(count, length), largest=bool(largest))
    order = shapes.reshape(assume_shape(order, [product(others), count]), [*others, count])
    order = shapes.swapaxes(order, axis, -1)
    return call("take_along_axis", x, order, axis=axis), order
