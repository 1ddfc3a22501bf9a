"""A graph, a branch and a function each have a scope, whose nodes may be listed in any order."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import AttributeProto, GraphProto, NodeProto

from autotune.graph.errors import ModelError
from autotune.graph.ir import Node


@dataclass(frozen=True)
class Scope:
    """A Scope holds what the names in some nodes mean."""

    values: ChainMap[str, Node | None]  # None is an optional input that a function wasn't given.
    opsets: Mapping[str, int]
    prefix: str = ""  # of the nodes' names
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # a function's
    callers: tuple[tuple[str, str, str], ...] = ()  # the functions that it is inside

    def bound(self, node: NodeProto) -> NodeProto:
        """Returns a function's node with this call's attributes, and without its absent inputs."""
        inputs = [name if name and self.values[name] else "" for name in node.input]
        if inputs == node.input and not any(one.ref_attr_name for one in node.attribute):
            return node
        copy = NodeProto()
        copy.CopyFrom(node)
        copy.input[:] = inputs
        del copy.attribute[:]
        for one in node.attribute:
            if given := self.attributes.get(one.ref_attr_name) if one.ref_attr_name else one:
                copy.attribute.append(given)
                copy.attribute[-1].name = one.name
        return copy


def initializer_names(graph: GraphProto) -> list[str]:
    return [one.name for one in (*graph.initializer, *(x.values for x in graph.sparse_initializer))]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [one.g for one in node.attribute if one.HasField("g")]


def names_read(node: NodeProto) -> Iterator[str]:
    """Yields the names of a node's inputs, and of the outer tensors that its subgraphs read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {*initializer_names(graph), *(one.name for one in graph.input)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        yield from (name for name in [*read, *(x.name for x in graph.output)] if name not in own)


def in_order(nodes: Sequence[NodeProto], wanted: Iterable[str]) -> list[int]:
    """Returns the positions of the nodes that some tensors need, each after those that it reads."""
    makers: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, at) != at:
                raise ModelError(f"the model is damaged: two nodes give {name!r}")
    is_done: dict[int, bool] = {}
    order = []
    stack = [(makers[name], False) for name in reversed(list(wanted)) if name in makers]
    while stack:
        at, is_ready = stack.pop()
        if is_ready:
            is_done[at] = True
            order.append(at)
        elif at not in is_done:
            is_done[at] = False
            read = [makers[name] for name in names_read(nodes[at]) if name in makers]
            stack += [(at, True), *((one, False) for one in reversed(read))]
        elif not is_done[at]:
            raise ModelError(f"the model is damaged: {nodes[at].output[0]!r} depends on itself")
    return order
