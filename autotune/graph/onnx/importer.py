"""The importer converts a model's nodes in order, and infers every shape afresh."""

import inspect
from collections.abc import Mapping, Sequence

import onnx
from onnx import AttributeProto, NodeProto, numpy_helper

from autotune.graph.errors import ModelError, UnknownValueError
from autotune.graph.folding import Array
from autotune.graph.ir import Graph, Node, constant, placeholder
from autotune.graph.sizes import Size
from tensorc import TensorcError, ir

from .converters import CONVERTERS, dtype_of


def import_model(
    model: onnx.ModelProto, dims: Mapping[str, int], values: Mapping[str, Array] = {}
) -> Graph:
    """Returns a model's graph, with some dimensions fixed, and some inputs made constants."""
    opsets = {one.domain.removeprefix("ai.onnx"): one.version for one in model.opset_import}
    nodes = {one.name: constant(numpy_helper.to_array(one)) for one in model.graph.initializer}
    nodes |= {name: constant(value) for name, value in values.items()}
    sizes: dict[str, Size] = dict(dims)
    inputs = {}
    for one in model.graph.input:
        if one.name not in nodes:
            tensor = one.type.tensor_type
            shape = []
            for at, dim in enumerate(tensor.shape.dim):
                name = dim.dim_param or f"{one.name}_{at}"
                is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
                shape.append(
                    dim.dim_value if is_fixed else sizes.setdefault(name, ir.Var.new(name))
                )
            inputs[one.name] = placeholder(one.name, dtype_of(tensor.elem_type), shape)
    nodes |= inputs
    for at, node in enumerate(model.graph.node):
        name = node.name or f"{node.op_type}_{at}"
        try:
            results = _convert(node, [nodes[one] if one else None for one in node.input], opsets)
        except UnknownValueError:
            raise
        except TensorcError as error:
            raise ModelError(f"{node.op_type} {name!r}: {error}") from error
        for output, result in zip(node.output, results, strict=False):
            if output and result:
                nodes[output] = result
                _name_new_nodes(result, name)
    return Graph.of(inputs, {one.name: nodes[one.name] for one in model.graph.output})


def _convert(
    node: NodeProto, inputs: Sequence[Node | None], opsets: Mapping[str, int]
) -> Sequence[Node | None]:
    domain = node.domain.removeprefix("ai.onnx")
    if not (converter := CONVERTERS.get(f"{domain}.{node.op_type}".lstrip("."))):
        raise ModelError("the operator isn't supported")
    attrs = {one.name: _attribute(one) for one in node.attribute}
    taken = inspect.signature(converter).parameters
    if unknown := sorted(attrs.keys() - taken.keys()):
        raise ModelError(f"the attribute {unknown[0]} isn't supported")
    context = {"opset": opsets[domain], "outputs": list(map(bool, node.output))}
    results = converter(*inputs, **attrs, **{k: v for k, v in context.items() if k in taken})
    return [results] if isinstance(results, Node) else results


def _attribute(attribute: AttributeProto) -> object:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


def _name_new_nodes(result: Node, name: str) -> None:
    unnamed = [result]
    while unnamed:
        if (node := unnamed.pop()).inputs and not node.sources:
            node.sources[name] = None
            unnamed += node.operands
