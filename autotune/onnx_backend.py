"""This module is a back end for ONNX's test runner: `onnx.backend.test.BackendTest(onnx_backend)`.

A model is compiled when it is run, at the shapes of its inputs. An input becomes a constant only if
a shape or an axis depends on it. A model that isn't supported is skipped, and never counted a pass.
"""

import unittest
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx.version_converter
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.backend.base import BackendRep, namedtupledict

from .graph.errors import ModelError, UnknownValueError
from .graph.folding import Array
from .graph.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, domain_of, opsets_of
from .graph.onnx.scopes import initializer_names
from .model.model import Model, compile

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_Inputs = Sequence[ArrayLike] | Mapping[str, ArrayLike]


class _Declined(ModelError, unittest.SkipTest):
    """This is an error that a test runner counts as a skip."""


class _Prepared(BackendRep):  # type: ignore[misc]
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self.compiled: Model | None = None  # for the latest run

    def run(self, inputs: _Inputs, **kwargs: object) -> tuple[Array, ...]:
        """Returns the outputs, which can be looked up by position or by name."""
        arrays = self._named(inputs)
        try:
            self.compiled, arrays = _compiled(self._model, arrays)
        except ModelError as error:
            raise _Declined(str(error)) from error
        outputs, names = self.compiled.run(arrays), [one.name for one in self._model.graph.output]
        results: tuple[Array, ...] = namedtupledict("Outputs", names)(*map(outputs.get, names))
        return results

    def _named(self, inputs: _Inputs) -> dict[str, Array]:
        graph = self._model.graph
        if others := [one.name for one in graph.input if not one.type.HasField("tensor_type")]:
            raise _Declined(f"the input {others[0]!r} isn't a tensor")
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else inputs
            names = [one.name for one in graph.input]
            if len(given) < len(names):
                names = [name for name in names if name not in initializer_names(graph)]
            if len(given) != len(names):
                raise ModelError(f"the model takes {len(names)} inputs, not {len(given)}")
            inputs = dict(zip(names, given, strict=True))
        return {
            name: numpy_helper.to_array(one) if isinstance(one, TensorProto) else np.asarray(one)
            for name, one in inputs.items()
        }


def _compiled(original: ModelProto, inputs: Mapping[str, Array]) -> tuple[Model, dict[str, Array]]:
    """Returns the model at the shapes of these inputs, and those that it still takes."""
    model, arrays = _supported_copy(original), dict(inputs)
    graph = model.graph
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name in arrays:  # It was only the input's default.
            del graph.initializer[at]
    for one in graph.input:
        if one.name in arrays:
            tensor = one.type.tensor_type
            one.type.CopyFrom(
                helper.make_tensor_type_proto(tensor.elem_type, arrays[one.name].shape)
            )
    while True:
        try:
            return compile(model), arrays
        except UnknownValueError as error:
            if not (needed := [name for name in error.inputs if name in arrays]):
                raise
            graph.initializer.extend(numpy_helper.from_array(arrays.pop(x), x) for x in needed)


def _supported_copy(model: ModelProto) -> ModelProto:
    """Returns a copy. ONNX's tests of operators that haven't changed lately have old opsets."""
    if opsets_of(model).get("", OLDEST_OPSET) >= OLDEST_OPSET:
        return ModelProto.FromString(model.SerializeToString())
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError):
        raise ModelError(f"ONNX can't convert the model to opset {OLDEST_OPSET}") from None


def supports_device(device: str) -> bool:
    """Returns whether a device, as ONNX names it, is the CPU."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: ModelProto, device: str = "CPU", **kwargs: object) -> bool:
    """Returns whether the device is supported. Only a run can tell whether the model is."""
    return supports_device(device)


def prepare(model: ModelProto, device: str = "CPU", **kwargs: object) -> _Prepared:
    """Returns an object whose `run(inputs)` compiles and runs the model.

    Args:
        model: The model.
        device: It must be "CPU".
        **kwargs: These are ignored, since ONNX's runner passes its own options on.
    """
    if not supports_device(device):
        raise _Declined(f"the device {device} isn't supported")
    return _Prepared(model)


def run_model(
    model: ModelProto, inputs: _Inputs, device: str = "CPU", **kwargs: object
) -> tuple[Array, ...]:
    """Returns a model's outputs for some inputs, which are given in order or by name."""
    return prepare(model, device).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Sequence[ArrayLike],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **kwargs: object,
) -> tuple[Array, ...]:
    """Returns the outputs of one node, at the newest opset unless another is given."""
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    types = {name: helper.np_dtype_to_tensor_dtype(one.dtype) for name, one in arrays.items()}
    declared = [helper.make_tensor_value_info(name, one, None) for name, one in types.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    version = opset_version or (1 if domain_of(node.domain) else NEWEST_OPSET)
    graph = helper.make_graph([node], "node", declared, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
    return run_model(model, arrays, device)
