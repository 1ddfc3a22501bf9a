"""A gather that lengthens an axis is moved after the work that doesn't depend on that axis.

PyTorch interpolates each new pixel from all of its neighbours at once. This leaves one pass along
the old rows, and one between them, in which whole rows are vectors.
"""

from typing import cast

from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Node, with_inputs
from autotune.graph.rewriting import Uses
from autotune.graph.sizes import at_least
from tensorc import dtypes


def gather_late(node: Node, _: Uses) -> Node | None:
    gather = next(filter(_lengthens, node.operands), None)
    if not gather or node.dtype not in dtypes.FLOATS:
        return None
    (source, indices), axis = gather.operands, _axis(gather)
    takes_from_it = node.op == "take" and node.operands[0] is gather
    if takes_from_it and node.operands[1].ndim == 1 and _axis(node) > axis:
        return with_inputs(gather, [with_inputs(node, [source, node.inputs[1]]), indices])
    if FUNCTIONS[node.op].kind is not Kind.ELEMENTWISE or node.shape != gather.shape:
        return None

    def before(x: Node) -> Node | None:
        """Returns an operand as it is before the gather, if it has such a form."""
        if (x.op, x.inputs[1:], x.attrs) == ("take", (indices,), gather.attrs):
            return x.operands[0] if x.operands[0].shape == source.shape else None
        return x if ((1,) * (node.ndim - x.ndim) + x.shape)[axis] == 1 else None

    inputs = list(map(before, node.operands))
    return with_inputs(gather, [with_inputs(node, inputs), indices]) if all(inputs) else None


def _lengthens(node: Node) -> bool:
    """Returns whether a node takes a vector of indices that is no shorter than its axis."""
    if node.op != "take" or node.operands[1].ndim != 1 or node.operands[0].is_constant:
        return False
    return at_least(node.shape[_axis(node)], node.operands[0].shape[_axis(node)])


def _axis(take: Node) -> int:
    return cast(int, take.attrs["axis"])
