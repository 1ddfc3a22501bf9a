"""A pass is a rule, which `rewrite` offers each node of a graph, from the inputs on."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import TypeAlias

from tensorc.runtime import address

from .ir import Graph, Node, walk, with_inputs

MAX_COMPARED_ELEMENTS = 64  # Larger constants are the same only if they share their memory.
MAX_COMPARED_INDICES = 4096

# How many times each node is read, by nodes and as an output. A node that a rule made counts 0.
Uses: TypeAlias = Mapping[Node, int]
# A rule returns a node with the same type and values, or None to leave this one as it is.
Rule: TypeAlias = Callable[[Node, Uses], Node | None]


def count_uses(graph: Graph) -> Counter[Node]:
    return Counter([*(x for node in graph.nodes for x in node.operands), *graph.outputs.values()])


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Returns the graph with a rule applied once to each node, whose inputs are already rewritten.

    It also folds what has become constant, and merges equal nodes.
    """
    old_uses = count_uses(graph)
    new: dict[Node, Node] = {}
    uses: Counter[Node] = Counter()
    equal: dict[Hashable, Node] = {}
    for node in graph.nodes:
        rebuilt = _rebuilt(node, new)
        if (key := _key(rebuilt)) not in equal:
            equal[key] = rule(rebuilt, uses) or rebuilt
        new[node] = result = equal[key]
        assert (result.dtype, result.shape) == (node.dtype, node.shape), (rule, node, result)
        uses[result] += old_uses[node] - (result in rebuilt.inputs)
    return _with_nodes(graph, new)


def substitute(graph: Graph, replacements: Mapping[Node, Node]) -> Graph:
    """Returns the graph with some nodes replaced, for a pass that looks at all of it at once.

    Args:
        graph: The graph.
        replacements: For some of its nodes, one with the same type and values. That may read any of
            the graph's nodes that don't depend on the one that it replaces.
    """
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        result = replacements.get(node, node)
        for one in [node] if result is node else walk([result]):
            if one not in new:
                new[one] = _rebuilt(one, new)
        new[node] = new[result]
    return _with_nodes(graph, new)


def _rebuilt(node: Node, new: Mapping[Node, Node]) -> Node:
    inputs = tuple(one and new[one] for one in node.inputs)
    return node if inputs == node.inputs else with_inputs(node, inputs)


def _with_nodes(graph: Graph, new: Mapping[Node, Node]) -> Graph:
    rewritten = replace(graph, outputs={name: new[node] for name, node in graph.outputs.items()})
    _pass_on_sources(graph.nodes, new, rewritten)
    return rewritten


def _key(node: Node) -> Hashable:
    if node.is_constant:
        assert node.value is not None
        limit = MAX_COMPARED_INDICES if node.dtype == "int64" else MAX_COMPARED_ELEMENTS
        if node.value.size <= limit:
            return node.dtype, node.shape, node.value.tobytes()
        return node.dtype, node.shape, address(node.value), node.value.strides
    attrs = tuple((name, _exactly(attr)) for name, attr in sorted(node.attrs.items()))
    return node.op, node.inputs, attrs


def _exactly(attr: object) -> Hashable:
    """Returns a key that tells 0.0 from -0.0, and 1 from 1.0 and True."""
    if isinstance(attr, tuple):
        return tuple(map(_exactly, attr))
    return type(attr), repr(attr) if isinstance(attr, float) else attr


def _pass_on_sources(nodes: list[Node], new: Mapping[Node, Node], rewritten: Graph) -> None:
    """Gives each old node's sources to its replacement, or else to the node that absorbed it."""
    live = dict.fromkeys(walk(rewritten.outputs.values()))
    heirs: dict[Node, Node] = {}
    for node in reversed(nodes):
        if new[node] in live:
            heirs[node] = new[node]
        heirs.update(dict.fromkeys(node.operands, heirs[node]))
    for node in nodes:
        if node.inputs and heirs[node].inputs:
            heirs[node].sources.update(node.sources)
    for node in reversed(live):
        for one in node.operands:
            if one.inputs and not one.sources:
                one.sources.update(node.sources)
