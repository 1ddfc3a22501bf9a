"""An ONNX graph, with each tensor's dtype and shape, and the values of small constants.

ONNX's own inference loses shapes that an export computes with `Where`, `Range` and the like. So
nodes are inferred one at a time, and those with small, known inputs are run.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from .onnx_file import SMALL

STANDARD = ("", "ai.onnx")


class TensorType(NamedTuple):
    element: int
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = helper.tensor_dtype_to_np_dtype(self.element)
        return dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph, self._opsets = model.graph, list(model.opset_import)
        self.opset = max((one.version for one in self._opsets if one.domain in STANDARD), default=0)
        self.nodes: list[NodeProto] = list(graph.node)
        self.types = _known_types(graph.input)
        self.values: dict[str, np.ndarray] = {}
        self.constants: set[str] = set()  # what doesn't depend on the values of the inputs
        self._outputs = {value.name for value in graph.output}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for tensor in graph.initializer:
            self._add_constant(tensor.name, tensor)
        # For what can't be inferred alone: another domain's node, or one with a subgraph.
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        self._declared = _known_types([*graph.value_info, *graph.output])
        for node in self.nodes:
            self._add_node(node)

    def readers(self, name: str) -> list[NodeProto]:
        """The nodes that read it. None if it is also an output, since then it can't be fused."""
        return [] if name in self._outputs else self._readers[name]

    def scalar(self, name: str) -> float | None:
        value = self.values.get(name)
        return float(value.item()) if value is not None and value.size == 1 else None

    def _add_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self.constants.add(name)
        self.types[name] = TensorType(tensor.data_type, tuple(tensor.dims))
        if self.types[name].size <= SMALL and tensor.data_location != tensor.EXTERNAL:
            with suppress(TypeError, ValueError):
                self.values[name] = numpy_helper.to_array(tensor)

    def _add_node(self, node: NodeProto) -> None:
        inputs = [name for name in dict.fromkeys(node.input) if name]
        outputs = [name for name in node.output if name]
        if kind(node) == "Constant" and "value" in (attrs := attributes(node)):
            self._add_constant(outputs[0], attrs["value"])
            return
        self.types |= {name: self._declared[name] for name in outputs if name in self._declared}
        is_typed = all(name in self.types for name in inputs)
        reads_shape = is_typed and kind(node) in ("Shape", "Size")
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if not reads_shape:
            for name in inputs:
                self._readers[name].append(node)
        if reads_shape or (self.constants.issuperset(inputs) and not has_subgraph):
            self.constants.update(outputs)
        if is_typed:
            with suppress(Exception):  # of any kind, from ONNX; the node's shape stays unknown
                self._infer(node, inputs, outputs, reads_shape)

    def _infer(
        self, node: NodeProto, inputs: list[str], outputs: list[str], reads_shape: bool
    ) -> None:
        known = [name for name in inputs if name in self.values]
        alone = helper.make_graph(
            [node],
            "node",
            [helper.make_tensor_value_info(n, *self.types[n]) for n in inputs if n not in known],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(self.values[name], name) for name in known],
        )
        model = helper.make_model(alone, opset_imports=self._opsets)
        self.types |= _known_types(onnx.shape_inference.infer_shapes(model).graph.output)
        is_small = all(name in self.types and self.types[name].size <= SMALL for name in outputs)
        if is_small and (reads_shape or known == inputs):
            fed = {name: stand_in(self.types[name]) for name in inputs if name not in known}
            results = ReferenceEvaluator(model).run(None, fed)
            for name, result in zip(outputs, results, strict=True):
                self.values[name] = np.asarray(result, self.types[name].dtype)


def kind(node: NodeProto) -> str:
    return str(node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}")


def attributes(node: NodeProto) -> dict[str, Any]:
    return {one.name: helper.get_attribute_value(one) for one in node.attribute}


def stand_in(tensor: TensorType, *shape: int) -> np.ndarray:
    """An array like this tensor, or of its dtype and another shape, that takes no memory."""
    return np.broadcast_to(np.zeros((), tensor.dtype), shape or tensor.shape)


def _known_types(values: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorType]:
    found = {}
    for value in values:
        tensor = value.type.tensor_type
        shape = tuple(d.dim_value if d.HasField("dim_value") else -1 for d in tensor.shape.dim)
        if tensor.elem_type and tensor.HasField("shape") and min(shape, default=0) >= 0:
            found[value.name] = TensorType(tensor.elem_type, shape)
    return found
