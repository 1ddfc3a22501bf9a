"""A model that rounds its activations is cut into stages at each rounding, to be checked.

A float's last bit can move a level by a whole step, and later layers amplify that, so two right
results may be far apart. But a stage is as exact as a float model. So our graph gets the tensors at
the cuts as further outputs, called probes, and each stage of the reference starts from those.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, inliner, numpy_helper

from autotune.graph.folding import Array
from autotune.graph.from_ops import rounded_activations
from autotune.graph.ir import Graph, Node
from tensorc import dtypes

from .files import ModelFile
from .importer import survey_model
from .operators.quantized_contrib import INT8_ACCURACY
from .scopes import in_order, subgraphs

Arrays: TypeAlias = Mapping[str, Array]
Run: TypeAlias = Callable[[Arrays], dict[str, Array]]

# These give levels, with the scale at this position among their inputs.
_OUTPUT_SCALES = {
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"], 6),
    **dict.fromkeys(["QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"], 3),
    **dict.fromkeys(["QLinearAveragePool", "QLinearGlobalAveragePool"], 3),
    **{"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7, "QLinearWhere": 7},
}
# These round their first input in a way of their own.
_DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulNBits")
# These multiply their first input by weights, which have these positions with their zero point.
_WEIGHTS = {
    **dict.fromkeys(["MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"], (1, 3)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (3, 5)),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
}
# A level is right if it lies between those that the reference gives with its scale times these.
_SCALE_FACTORS = {"finer": 0.999, "coarser": 1.001}


def is_quantized(model: ModelProto) -> bool:
    """Says whether a model rounds activations or multiplies integers."""
    return _has_quantized([*model.graph.node, *(one for f in model.functions for one in f.node)])


def _has_quantized(nodes: Iterable[NodeProto]) -> bool:
    return any(
        _rounded(node)
        or node.op_type in _WEIGHTS
        or any(_has_quantized(graph.node) for graph in subgraphs(node))
        for node in nodes
    )


def _rounded(node: NodeProto) -> str | None:
    """Returns the name of the levels that a node gives, or else of the floats that it rounds."""
    if node.op_type == "MatMulNBits":
        level = next((one.i for one in node.attribute if one.name == "accuracy_level"), 0)
        return node.input[0] if level == INT8_ACCURACY else None
    if node.op_type in _DYNAMIC:
        return str(node.input[0])
    at = _OUTPUT_SCALES.get(node.op_type, len(node.input))
    return node.output[0] if any(node.input[at : at + 1]) else None


class Stages:
    """Stages are one model in two forms: our `graph` with its probes, and the reference's `proto`.

    `levels` names the probes that are levels. The others are floats that are about to be rounded.
    """

    def __init__(self, file: ModelFile, dims: Mapping[str, object]) -> None:
        self.proto = _flattened(file, dims)
        self.levels: list[str] = []
        self._floats: dict[str, tuple[str, int | None]] = {}  # by input: its probe and its group
        graph = self.proto.graph
        nodes, outputs = list(map(copy, graph.node)), [one.name for one in graph.output]
        ends = [[*node.input, *node.output] for node in nodes if _has_quantized([node])]
        whole = _imported(file, self.proto, dims, [name for names in ends for name in names])
        self._tensors = whole.outputs
        del graph.node[:]
        for node in nodes:
            self._make_weights_unsigned(node)
            self._cut_at(node)
        compared = dict.fromkeys([*(x for x, _ in self._floats.values()), *outputs])
        graph.output.extend(ValueInfoProto(name=x) for x in compared if x not in outputs)
        names = [*self.levels, *compared]
        probes = frozenset(names).difference(outputs)
        self.graph = replace(whole, outputs={x: whole.outputs[x] for x in names}, probes=probes)

    @property
    def has_cuts(self) -> bool:
        return bool(self.levels or self._floats)

    def expected(self, run: Run, inputs: Arrays, own: Arrays) -> dict[str, Array]:
        """Returns what `graph` should give, from a run of `proto` that starts at our own probes."""
        feeds = {**inputs, **{name: own[name] for name in self.levels}}
        for name, (probe, group) in self._floats.items():
            x = own[probe]
            feeds[name] = rounded_activations(x, group).astype(x.dtype) if group else x
        results = run(feeds)
        for name in self.levels:
            bounds = [results[f"{name}/{side}"] for side in _SCALE_FACTORS]
            results[name] = np.asarray(own[name].clip(np.minimum(*bounds), np.maximum(*bounds)))
        return {name: results[name] for name in self.graph.outputs}

    def _cut_at(self, node: NodeProto) -> None:
        """Adds a node to `proto`. If it rounds, it or its readers take our tensor as an input."""
        name, graph = _rounded(node), self.proto.graph
        if name and name not in self._tensors:  # Levels of a few bits can't be an output.
            name = node.input[0]
        if not name or self._tensors[name].is_constant:
            graph.node.append(node)
        elif name in node.output:
            self.levels.append(name)
            self._add_input(name, self._tensors[name])
            self._add_bounds(node)
        else:
            group = None
            if node.op_type == "MatMulNBits":  # Runtimes differ in how they round, and whether.
                attributes = {one.name: one for one in node.attribute}
                group, attributes["accuracy_level"].i = attributes["block_size"].i, 0
            node.input[0] = f"{name}/probe{len(self._floats)}"
            self._floats[node.input[0]] = name, group
            self._add_input(node.input[0], self._tensors[name])
            graph.node.append(node)

    def _add_input(self, name: str, like: Node) -> None:
        dtype = helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(like.dtype))
        self.proto.graph.input.append(
            helper.make_tensor_value_info(name, dtype, [None] * like.ndim)
        )

    def _add_bounds(self, node: NodeProto) -> None:
        """Adds a node twice, with scales between which a tie rounds either way."""
        at = _OUTPUT_SCALES[node.op_type]
        scale, dtype = node.input[at], dtypes.to_numpy(self._tensors[node.input[at]].dtype)
        for side, factor in _SCALE_FACTORS.items():
            bound = copy(node)
            bound.name = bound.output[0] = f"{node.output[0]}/{side}"
            bound.input[at] = self._add("Mul", scale, self._add_constant(np.array(factor, dtype)))
            self.proto.graph.node.append(bound)
            self.proto.graph.output.append(ValueInfoProto(name=bound.output[0]))

    def _make_weights_unsigned(self, node: NodeProto) -> None:
        """Spares ONNX Runtime a product of uint8 and int8, which it saturates without VNNI."""
        if not (places := _WEIGHTS.get(node.op_type)):
            return
        x, w = (self._tensors[node.input[at]] for at in (0, places[0]))
        if x.dtype != "int8" and w.dtype == "int8":
            node.input.extend([""] * (places[1] + 1 - len(node.input)))
            for at in places:
                signed = node.input[at] or self._add_constant(np.array(0, np.int8))
                wide = self._add("Cast", signed, to=TensorProto.INT32)
                moved = self._add("Add", wide, self._add_constant(np.array(128, np.int32)))
                node.input[at] = self._add("Cast", moved, to=TensorProto.UINT8)

    def _add_constant(self, value: Array) -> str:
        return self._add("Constant", value=numpy_helper.from_array(value))

    def _add(self, op_type: str, *inputs: str, **attributes: object) -> str:
        name = f"stages/{len(self.proto.graph.node)}"
        self.proto.graph.node.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name


def _flattened(file: ModelFile, dims: Mapping[str, object]) -> ModelProto:
    """Returns a copy of a model whose quantized nodes are all in its main graph, and all needed."""
    proto = inliner.inline_local_functions(file.proto) if file.proto.functions else copy(file.proto)
    graph = proto.graph
    while True:
        needed = in_order(graph.node, [one.name for one in graph.output])
        nodes = [graph.node[at] for at in needed]
        del graph.node[:]
        graph.node.extend(nodes)
        choices = [node for node in graph.node if node.op_type == "If" and _has_quantized([node])]
        if not choices:
            return proto
        conditions = _imported(file, proto, dims, [node.input[0] for node in choices]).outputs
        for node in choices:
            side = "then_branch" if np.all(conditions[node.input[0]].value) else "else_branch"
            branch = next(one.g for one in node.attribute if one.name == side)
            graph.initializer.extend(branch.initializer)
            graph.node.extend(branch.node)
            for inner, outer in zip(branch.output, node.output, strict=True):
                if inner.name != outer:
                    graph.node.append(helper.make_node("Identity", [inner.name], [outer]))
            del node.output[:]  # Nothing needs it now.


def _imported(
    file: ModelFile, proto: ModelProto, dims: Mapping[str, object], names: Iterable[str]
) -> Graph:
    """Returns the graph of an edited model, with those of some tensors that can be outputs too."""
    outputs, file = proto.graph.output, copy(file)
    file.proto, count = proto, len(outputs)
    outputs.extend(ValueInfoProto(name=name) for name in filter(None, names))
    graph = survey_model(file, dims).graph
    del outputs[count:]
    return graph
