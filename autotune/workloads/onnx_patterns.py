"""Finds the runs of ONNX nodes that one of our operators does at once."""

import math

import numpy as np
from onnx import NodeProto

from .onnx_graph import Graph, attributes, kind


def bias_after(graph: Graph, name: str, length: int) -> list[NodeProto]:
    """The Add of a constant row to this tensor, if nothing else reads it."""
    add = _chain(graph, name, "Add")
    return add if add and is_row(graph, _other(add[0], name), length) else []


def is_row(graph: Graph, name: str, length: int) -> bool:
    tensor = graph.types.get(name) if name in graph.constants else None
    return tensor is not None and tensor.size == length and tensor.shape[-1:] == (length,)


def activation_after(graph: Graph, name: str) -> tuple[str | None, list[NodeProto]]:
    if relu := _chain(graph, name, "Relu"):
        return "relu", relu
    gelu = _chain(graph, name, "Gelu") or _chain(graph, name, "com.microsoft.Gelu")
    if gelu and attributes(gelu[0]).get("approximate", b"none") == b"none":
        return "gelu", gelu
    spelled = _spelled_gelu(graph, name)
    return "gelu" if spelled else None, spelled


def _spelled_gelu(graph: Graph, x: str) -> list[NodeProto]:
    """x * (erf(x / √2) + 1) * 0.5, with its three factors in any order."""
    readers = graph.readers(x)
    if len(readers) != 2:
        return []
    for scale, other in (readers, readers[::-1]):
        divides = scale.input[0] == x and _applies(graph, scale, "Div", math.sqrt(2))
        if not (divides or _applies(graph, scale, "Mul", math.sqrt(0.5))):
            continue
        rest = _chain(graph, scale.output[0], "Erf", "Add", "Mul")
        if not (rest and _applies(graph, rest[1], "Add", 1)):
            continue
        first = rest[2]
        last = _chain(
            graph, (other if _applies(graph, other, "Mul", 0.5) else first).output[0], "Mul"
        )
        if last and (
            (other is first and _applies(graph, last[0], "Mul", 0.5))
            or (other is last[0] and _applies(graph, first, "Mul", 0.5))
        ):
            return [scale, *rest, *last]
        if last and last[0] is first and _applies(graph, other, "Mul", 0.5):
            return [scale, other, *rest]
    return []


def spelled_layer_norm(graph: Graph, mean: NodeProto) -> tuple[float, list[NodeProto]] | None:
    """Its epsilon and the nodes after the first ReduceMean, as opsets before 17 have them."""
    x = mean.input[0]
    subtract = _chain(graph, mean.output[0], "Sub")
    if not (subtract and subtract[0].input[0] == x and _is_mean_of_rows(graph, mean)):
        return None
    centred, length = subtract[0].output[0], graph.types[x].shape[-1]
    if len(readers := graph.readers(centred)) != 2:
        return None
    square, divide = readers
    rest = _chain(graph, square.output[0], "ReduceMean", "Add", "Sqrt", "Div", "Mul", "Add")
    is_square = _applies(graph, square, "Pow", 2) or (
        kind(square) == "Mul" and set(square.input) == {centred}
    )
    if not (is_square and rest and rest[3] is divide and divide.input[0] == centred):
        return None
    variance, offset, _, _, scale, shift = rest
    eps = graph.scalar(_other(offset, variance.output[0]))
    rows = _other(scale, divide.output[0]), _other(shift, scale.output[0])
    has_rows = all(is_row(graph, row, length) for row in rows)
    if eps is None or not (has_rows and _is_mean_of_rows(graph, variance)):
        return None
    return eps, [*subtract, square, *rest]


def reduced_axes(graph: Graph, node: NodeProto) -> list[int] | None:
    """Empty if it names none, and None if they are computed when the model runs."""
    if len(node.input) < 2 or not node.input[1]:
        return list(attributes(node).get("axes", []))
    axes = graph.values.get(node.input[1])
    return None if axes is None else [int(axis) for axis in np.ravel(axes)]


def _is_mean_of_rows(graph: Graph, node: NodeProto) -> bool:
    tensor = graph.types.get(node.input[0])
    is_last = tensor is not None and reduced_axes(graph, node) in ([-1], [len(tensor.shape) - 1])
    return is_last and bool(attributes(node).get("keepdims", 1))


def _chain(graph: Graph, name: str, *kinds: str) -> list[NodeProto]:
    """Nodes of these kinds, each the only reader of the one before. Otherwise nothing."""
    nodes = []
    for expected in kinds:
        readers = graph.readers(name)
        if len(readers) != 1 or kind(readers[0]) != expected:
            return []
        nodes.append(readers[0])
        name = readers[0].output[0]
    return nodes


def _applies(graph: Graph, node: NodeProto, expected: str, number: float) -> bool:
    """Whether it is of this kind, with this constant, as a half type might round it."""
    scalars = map(graph.scalar, node.input) if kind(node) == expected else ()
    return any(one is not None and math.isclose(one, number, rel_tol=1e-3) for one in scalars)


def _other(node: NodeProto, name: str) -> str:
    return str(node.input[node.input[0] == name])
