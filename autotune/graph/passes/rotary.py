"""`x * cos + rotate_half(x) * sin` becomes `rotary`, if both halves of a row have equal angles."""

import numpy as np

from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Node, call, constant, with_inputs
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import narrow, reshape
from tensorc import dtypes

from .matching import either_order, ints, is_like
from .simplification import simplified

_MAX_DEPTH = 10  # of the nodes between the angles and their use


def find_rotary(node: Node, _: Uses) -> Node | None:
    if node.dtype not in dtypes.FLOATS or node.ndim < 2:
        return None
    for direct, turned in either_order(node, "add"):
        for rotated, sin in either_order(turned, "multiply"):
            for x, cos in either_order(direct, "multiply"):
                if is_like(x, node) and _is_rotated(rotated, x) and is_like(cos, sin):
                    angles = [_angles(one, x) for one in (cos, sin)]
                    return call("rotary", x, *angles, interleaved=False) if all(angles) else None
    return None


def _is_rotated(node: Node, x: Node) -> bool:
    """Returns whether a node has the second half of each row of `x` negated, and then the first."""
    match node:
        case Node("concatenate", [Node("negative", [Node() as second]), Node() as first]):
            if isinstance(size := x.shape[-1], int) and size % 2 == 0 and is_like(node, x):
                halves = [simplified(narrow(x, -1, at, size // 2)) for at in (0, size // 2)]
                pairs = zip(halves, (first, second), strict=True)
                return all((a.op, a.inputs, a.attrs) == (b.op, b.inputs, b.attrs) for a, b in pairs)
    return False


def _angles(table: Node, x: Node) -> Node | None:
    """Returns cosines or sines as `[length, pairs]` or `[batch, length, pairs]`."""
    *leading, length, size = (1,) * (x.ndim - table.ndim) + table.shape
    if table.dtype != x.dtype or (length, size) != x.shape[-2:] or set(leading[1:]) - {1}:
        return None
    half, batch = _half(table), [n for n in leading[:1] if n != 1]
    return half and simplified(reshape(half, [*batch, length, half.shape[-1]]))


def _half(node: Node, depth: int = _MAX_DEPTH) -> Node | None:
    """Returns the first half of each row, if the second is the same. A row of 1 is stretched."""
    if node.shape[-1:] in ((), (1,)):
        return node
    last, size = node.ndim - 1, node.shape[-1]
    if not depth or not isinstance(size, int) or size % 2:
        return None
    if node.is_constant and node.value is not None:
        first, second = np.split(node.value, 2, -1)
        return constant(first) if np.array_equal(first, second) else None
    if node.op == "concatenate" and node.attrs["axis"] == last:
        return node.operands[0] if node.inputs == (node.inputs[0],) * 2 else None
    if node.inputs and FUNCTIONS[node.op].kind is Kind.ELEMENTWISE:
        halves = [_half(one, depth - 1) for one in node.operands]
        return with_inputs(node, halves) if all(halves) else None
    if not _keeps_rows(node) or not (half := _half(node.operands[0], depth - 1)):
        return None
    attrs = {"shape": (*node.shape[:-1], size // 2)} if "shape" in node.attrs else {}
    return with_inputs(node, [half, *node.inputs[1:]], **attrs)


def _keeps_rows(node: Node) -> bool:
    """Returns whether a node only chooses or moves whole rows of its first input."""
    if not node.inputs or node.operands[0].shape[-1:] != node.shape[-1:]:
        return False
    match node.op:
        case "take":
            return node.attrs["axis"] != node.operands[0].ndim - 1
        case "transpose":
            return ints(node, "axes")[-1] == node.ndim - 1
        case "strided_slice":
            return ints(node, "steps")[-1] == 1
    return node.op in ("reshape", "assume_shape", "broadcast_to")
