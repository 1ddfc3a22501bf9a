"""Fusion groups the nodes that no built-in operator computes into generated kernels."""

from collections.abc import Collection
from typing import NamedTuple

from .functions import FUNCTIONS, Kind
from .ir import Graph, Node


class Group(NamedTuple):
    """A Group is the work of one kernel, which stores only its `outputs`."""

    nodes: list[Node]  # each after its inputs
    outputs: list[Node]


def is_alias(node: Node) -> bool:
    """Returns whether a node has its input's elements in the same order."""
    return node.op in ("reshape", "assume_shape")


def partition(
    graph: Graph, builtin_inputs: Collection[Node], builtins: Collection[Node]
) -> list[Group]:
    """Returns the groups in an order in which they can run. A built-in's node is alone in one."""
    nodes = graph.nodes
    stored = {*graph.outputs.values(), *builtin_inputs, *builtins}
    readers: dict[Node, set[Node]] = {node: set() for node in nodes}  # the groups', by their root
    members: dict[Node, list[Node]] = {}
    for node in reversed(nodes):
        if node.op in ("input", "constant"):
            continue
        kind = FUNCTIONS[node.op].kind
        is_shared = len(readers[node]) > 1 and kind is not Kind.VIEW
        if node in stored or is_shared or kind is Kind.CONTRACTION:
            readers[node] = {node}
        for root in readers[node]:
            members.setdefault(root, []).append(node)
        for one in node.operands:
            readers[one] |= readers[node]
    return [Group(members[node][::-1], [node]) for node in nodes if node in members]
