"""A model that keeps one position of a result, as a classifier keeps one token, selects it early.

The nodes before the selection then compute only that position, as far back as they treat each on
its own. In a transformer that is the whole last layer, but for its keys and values.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Graph, Node, call, with_inputs
from autotune.graph.shapes import expand_dims, narrow, reshape
from autotune.graph.sizes import Shape, Size, at_least, product

from .matching import ints


class _Selection(NamedTuple):
    """A _Selection is one position along an axis: a scalar that is checked, or a slice's start."""

    axis: int
    position: Node | Size
    length: Size = 1  # A slice has none of an empty axis.

    def of(self, x: Node) -> Node:
        if isinstance(self.position, Node):
            return expand_dims(call("take", x, self.position, axis=self.axis), [self.axis])
        return narrow(x, self.axis, self.position, self.length)


def select_early(graph: Graph) -> Graph:
    # What each node's readers need of it, where None is all of it.
    needs: dict[Node, set[_Selection | None]] = defaultdict(set)
    for node in graph.outputs.values():
        needs[node].add(None)
    # For the nodes that can compute less, what they then need of each input.
    passed: dict[Node, list[_Selection | None]] = {}
    for node in reversed(graph.nodes):
        need, *others = needs[node]
        if need and not others and (axes := _input_axes(node, need.axis)):
            passed[node] = [None if axis is None else need._replace(axis=axis) for axis in axes]
        reads = passed.get(node) or [_selection_in(node), *[None] * len(node.inputs)]
        for one, read in zip(node.inputs, reads, strict=False):
            if one:
                needs[one].add(read)
    if not any(FUNCTIONS[node.op].kind is Kind.CONTRACTION for node in passed):
        return graph

    # The new nodes are only the selected part of those in `passed`.
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = [one and new[one] for one in node.inputs]
        if node in passed:
            for at, (one, read) in enumerate(zip(node.inputs, passed[node], strict=True)):
                if one and read and one not in passed:
                    inputs[at] = read.of(new[one])
            [need] = filter(None, needs[node])
            shape = (*node.shape[: need.axis], need.length, *node.shape[need.axis + 1 :])
            attrs = {"shape": shape} if node.op == "reshape" else {}
            new[node] = with_inputs(node, inputs, **attrs)
        elif inputs and node.inputs[0] in passed:
            new[node] = reshape(new[node.operands[0]], node.shape)
        else:
            new[node] = node if tuple(inputs) == node.inputs else with_inputs(node, inputs)
        new[node].sources.update(node.sources)
    return replace(graph, outputs={name: new[node] for name, node in graph.outputs.items()})


def _selection_in(node: Node) -> _Selection | None:
    """Returns what a node selects from its first input, if that is one position of one axis."""
    match node:
        case Node("take", [_, Node(inputs=(), shape=()) as position], {"axis": int(axis)}):
            return _Selection(axis, position)
        case Node("strided_slice", [Node() as x]) if set(ints(node, "steps")) == {1}:
            match [at for at, length in enumerate(x.shape) if length != node.shape[at]]:
                case [axis] if at_least(1, node.shape[axis]):
                    return _Selection(axis, ints(node, "starts")[axis], node.shape[axis])
    return None


def _input_axes(node: Node, axis: int) -> list[int | None] | None:
    """Returns the axis of each input that an axis of a node follows, position by position.

    It is None for an input that is read whole. There is no list if positions affect each other.
    """

    def broadcast(x: Node | None) -> int | None:
        at = axis - node.ndim + x.ndim if x else -1
        return at if x and at >= 0 and x.shape[at] != 1 else None

    if not node.inputs or node.shape[axis] == 1:
        return None
    x, is_last = node.operands[0], axis == node.ndim - 1
    match node.op:
        case "dense" | "dense_integer" if not is_last:  # The fourth input is a residual.
            return [axis, None, None, axis, *[None] * len(node.inputs[4:])]
        case "dense_quantized" | "layer_norm" | "rms_norm" if not is_last:
            return [axis, *[None] * len(node.inputs[1:])]
        case "attention" if axis == 2 and not node.attrs["causal"]:
            return [axis, None, None, broadcast(node.inputs[3])]
        case "transpose":
            return [ints(node, "axes")[axis]]
        case "reshape":
            return _same_axis(x.shape, node.shape[axis:])
    is_elementwise = FUNCTIONS[node.op].kind is Kind.ELEMENTWISE
    return list(map(broadcast, node.inputs)) if is_elementwise else None


def _same_axis(shape: Shape, tail: Shape) -> list[int | None] | None:
    """Returns the axis of a shape that a reshape keeps as the first of the lengths in `tail`."""
    for axis, length in enumerate(shape):
        if length == tail[0] and product(shape[axis + 1 :]) == product(tail[1:]):
            return [axis]
    return None
