"""A mask is often a comparison of positions. These functions turn that into a formula."""

import numpy as np

from autotune.graph.ir import Node
from autotune.graph.sizes import Size, as_size
from tensorc import ir

# These stand for an element's indices, from its last axis back.
_INDICES = [ir.Var.new(name) for name in "jihb"]
_MAX_DEPTH = 8
_VIEWS = ("reshape", "assume_shape", "broadcast_to")
# Each comparison is `sign * (a - b) + offset >= 0`.
_COMPARISONS = {
    "greater_equal": (1, 0),
    "greater": (1, -1),
    "less_equal": (-1, 0),
    "less": (-1, -1),
}


def is_causal(condition: Node, M: Size, N: Size) -> bool:
    """Returns whether a condition shows query `i` of M just the keys up to `i + N - M`."""
    j, i = (0 if length == 1 else index for index, length in zip(_INDICES, (N, M), strict=False))
    return margin_of(condition) == as_size(i + N - M - j)


def margin_of(condition: Node) -> Size | None:
    """Returns a formula of the sizes and the indices that is negative where a condition fails."""
    return _formula(condition, _MAX_DEPTH) if condition.dtype == "bool" else None


def _formula(node: Node, depth: int) -> Size | None:
    """Returns the elements of a node of integers, or the margin of a node of bools."""
    if not depth or node.ndim > len(_INDICES) or node.dtype not in ("bool", "int64"):
        return None
    if node.op == "arange":
        return 0 if node.shape == (1,) else _INDICES[0]
    if node.value is not None:
        return _of_known(node) if node.dtype == "int64" else None
    is_logic = node.op == "logical_not" or node.op in _VIEWS
    if not is_logic and node.op not in ("add", "subtract", *_COMPARISONS):
        return None
    if any(one.dtype != (node.dtype if is_logic else "int64") for one in node.operands):
        return None
    match [_formula(one, depth - 1) for one in node.operands]:
        case [int() | ir.Index() as a, int() | ir.Index() as b]:
            sign, offset = _COMPARISONS.get(node.op, (1, 0))
            return as_size(a + b if node.op == "add" else (a - b) * sign + offset)
        case [int() | ir.Index() as a]:
            if node.op == "reshape":
                return _with_ones_moved(a, node.operands[0], node)
            if node.op == "assume_shape":  # An axis that it fixes at 1 may be stretched next.
                axes = zip(_INDICES, node.shape[::-1], strict=False)
                zeros = {index: ir.ZERO for index, length in axes if length == 1}
                return as_size(ir.substitute(ir.as_index(a), zeros))
            return as_size(-a - 1) if node.op == "logical_not" else a
    return None


def _varying(node: Node) -> list[tuple[ir.Var, Size]]:
    """Returns the index and the length of each axis that isn't of length 1."""
    return [(index, n) for index, n in zip(_INDICES, node.shape[::-1], strict=False) if n != 1]


def _of_known(node: Node) -> Size | None:
    """Returns the formula of one number, or of a run of consecutive ones."""
    assert node.value is not None
    values, axes = node.value.reshape(-1), _varying(node)
    if not axes:
        return as_size(values.item(0))
    is_run = len(axes) == 1 and node.is_constant and values.size and np.all(np.diff(values) == 1)
    return axes[0][0] + int(values.item(0)) if is_run else None


def _with_ones_moved(formula: Size, x: Node, reshaped: Node) -> Size | None:
    old, new = _varying(x), _varying(reshaped)
    if [length for _, length in old] != [length for _, length in new]:
        return None
    moved = {before: after for (before, _), (after, _) in zip(old, new, strict=True)}
    return as_size(ir.substitute(ir.as_index(formula), moved))
