"""These helpers let a rule match a node however an exporter spelled it."""

from collections.abc import Iterator

import numpy as np

from autotune.graph.ir import Node, constant
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import broadcast_to, reshape
from tensorc import dtypes

# These keep their input's elements in the same order.
RESHAPES = ("reshape", "assume_shape")


def scalar(node: Node | None) -> float | None:
    """Returns the number that fills a constant, or None for any other node."""
    while node and node.op == "broadcast_to":
        node = node.inputs[0]
    if not node or not node.is_constant or node.value is None or not node.value.size:
        return None
    first = node.value.flat[0]
    is_filled = node.value.flat[-1] == first and bool((node.value == first).all())
    return float(np.asarray(first, np.float64)) if is_filled else None


def ints(node: Node, name: str) -> tuple[int, ...]:
    """Returns an attr that is a tuple of numbers."""
    attr = node.attrs[name]
    assert isinstance(attr, tuple)
    return attr


def either_order(node: Node, op: str) -> Iterator[tuple[Node, Node]]:
    """Yields both orders of a node's two operands, if it calls this commutative function."""
    if node.op == op:
        a, b = node.operands
        yield from ((a, b), (b, a))


def beside_scalar(node: Node, op: str) -> tuple[Node, float] | None:
    """Returns `x` and a number, if the node is this commutative function of them, like `x`."""
    for x, other in either_order(node, op):
        if (number := scalar(other)) is not None and is_like(x, node):
            return x, number
    return None


def scaled(node: Node) -> tuple[Node, float] | None:
    """Returns `x` and a factor, if the node multiplies or divides `x` by a number."""
    if node.op == "divide" and is_like(node.operands[0], node):
        divisor = scalar(node.operands[1])
        return (node.operands[0], 1 / divisor) if divisor else None
    return beside_scalar(node, "multiply")


def is_like(a: Node, b: Node) -> bool:
    """Returns whether two nodes have the same dtype and shape."""
    return (a.dtype, a.shape) == (b.dtype, b.shape)


def is_private(node: Node, uses: Uses) -> bool:
    """Returns whether only one node reads this one, so that a rule may absorb it."""
    return uses[node] <= 1


def as_vector(node: Node, like: Node, axis: int) -> Node | None:
    """Returns the vector that a node is along one axis of `like`, if it varies along no other."""
    shape = (1,) * (like.ndim - node.ndim) + node.shape
    axis %= like.ndim
    if len(shape) > like.ndim or any(n != 1 for at, n in enumerate(shape) if at != axis):
        return None
    if node.dtype != like.dtype or shape[axis] not in (1, like.shape[axis]):
        return None
    length = like.shape[axis]
    if node.is_constant and node.value is not None and isinstance(length, int):
        return constant(np.broadcast_to(node.value.reshape(-1), length))
    return broadcast_to(reshape(node, [shape[axis]]), [length])


def as_halves(node: Node, dtype: str) -> Node | None:
    """Returns a node of float32 in a half-precision dtype, if that has all of its values."""
    if node.dtype != "float32":
        return None
    if node.op == "astype":
        return node.operands[0] if node.operands[0].dtype == dtype else None
    if not node.is_constant or node.value is None:
        return None
    with np.errstate(all="ignore"):
        for value in (np.atleast_1d(node.value)[:1], node.value):  # Most fail in the first row.
            halves = value.astype(dtypes.to_numpy(dtype))
            if not np.array_equal(halves.astype(value.dtype), value):
                return None
    return constant(halves)


def keeps_range(weights: Node, scaled_weights: Node) -> bool:
    """Returns whether a scale for each row of constant weights left them within their dtype."""
    if weights.value is None or scaled_weights.value is None:
        return False
    if not np.isfinite(scaled_weights.value).all():  # Infinite products would sum to NaN.
        return False
    if weights.dtype != "float16":  # What underflows in any other dtype is too small to matter.
        return True
    axes = tuple(range(1, weights.ndim))
    old, new = (np.abs(w).max(axes, initial=0) for w in (weights.value, scaled_weights.value))
    return bool(np.all(new >= np.minimum(old, np.finfo(np.float16).smallest_normal)))
