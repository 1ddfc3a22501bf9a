"""A log-softmax that is spelled out gets a formula that keeps the digits of a result near 0."""

from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.ir import Node, call
from autotune.graph.rewriting import Uses

from .matching import ints


def normalized_logs(shifted: Node, axes: Sequence[int]) -> Node:
    """Returns the log-softmax of values whose maximum along these axes is 0."""
    x = shapes.widened(shifted)
    is_peak = call("equal", x, 0)
    # One peak's term is left out of the sum, where it would swamp the others.
    ties = shapes.reduce("sum", shapes.astype(is_peak, x.dtype), axes, True) - 1
    others = shapes.reduce("sum", call("where", is_peak, 0, call("exp", x)), axes, True)
    return shapes.astype(x - call("log1p", others + ties), shifted.dtype)


def find_log_softmax(node: Node, _: Uses) -> Node | None:
    match node:
        case Node(
            "subtract",
            [
                Node("subtract", [x, Node("max", [whole]) as peak]) as shifted,
                Node("log", [Node("sum", [Node("exp", [power])]) as total]),
            ],
        ) if whole is x and power is shifted and peak.attrs == total.attrs:
            return normalized_logs(shifted, ints(total, "axis"))
    return None
