"""A reference runs a model's own file: in ONNX Runtime if it can, and else in ONNX's evaluator."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib.util import find_spec

import numpy as np
import onnx

from autotune.errors import headline
from autotune.graph.errors import ModelError
from autotune.graph.folding import Array

Run = Callable[[Mapping[str, Array]], dict[str, Array]]


class Reference:
    """A Reference is a model as others run it. `fixed` has the values that it was compiled for."""

    def __init__(
        self, model: str | os.PathLike[str] | onnx.ModelProto, fixed: Mapping[str, object]
    ) -> None:
        self._model = model if isinstance(model, onnx.ModelProto) else os.path.abspath(model)
        self._fixed = fixed

    @property
    def name(self) -> str:
        return "ONNX Runtime" if self._plain_session else "ONNX's reference evaluator"

    @cached_property
    def is_quantized(self) -> bool:
        """Whether it rounds activations, which turns a tiny difference into a whole step."""
        return self._interface[1]

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the outputs by name, with no node fused or replaced."""
        try:
            return (self._plain_session or self._evaluator)(inputs)
        except Exception as error:  # Neither has one base class for its errors.
            hint = "" if find_spec("onnxruntime") else "; install onnxruntime, which runs more"
            raise ModelError(f"{self.name} can't run this model: {headline(error)}{hint}") from None

    def peer(self, threads: int) -> Run | None:
        """Returns ONNX Runtime at its fastest, or None if it is missing or refuses the model."""
        return self._session(threads, is_optimized=True)

    @cached_property
    def _plain_session(self) -> Run | None:
        return self._session(1, is_optimized=False)

    def _session(self, threads: int, is_optimized: bool) -> Run | None:
        if not find_spec("onnxruntime"):
            return None
        import onnxruntime

        options, model = onnxruntime.SessionOptions(), self._model
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        if not is_optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            given = model if isinstance(model, str) else model.SerializeToString()
            session = onnxruntime.InferenceSession(given, options, ["CPUExecutionProvider"])
        except Exception:  # such as for an opset or a dtype that it lacks
            return None
        return self._by_name(session.run)

    @cached_property
    def _evaluator(self) -> Run:
        from onnx.reference import ReferenceEvaluator

        model = onnx.load(self._model) if isinstance(self._model, str) else self._model
        return self._by_name(ReferenceEvaluator(model).run)

    def _by_name(self, run: Callable[[None, dict[str, Array]], object]) -> Run:
        fixed, _, outputs = self._interface

        def run_by_name(inputs: Mapping[str, Array]) -> dict[str, Array]:
            with np.errstate(all="ignore"):
                results = run(None, {**fixed, **inputs})
            assert isinstance(results, list)
            return dict(zip(outputs, map(np.asarray, results), strict=True))

        return run_by_name

    @cached_property
    def _interface(self) -> tuple[dict[str, Array], bool, list[str]]:
        """Holds the inputs that have fixed values, `is_quantized`, and the outputs' names."""
        model = self._model
        graph = (onnx.load(model, None, False) if isinstance(model, str) else model).graph
        fixed = {}
        for one in (one for one in graph.input if one.name in self._fixed):
            tensor = one.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            fixed[one.name] = np.full([1] * len(tensor.shape.dim), self._fixed[one.name], dtype)
        return fixed, any(map(_rounds, graph.node)), [one.name for one in graph.output]


def _rounds(node: onnx.NodeProto) -> bool:
    """Says whether a node rounds activations. One that only has quantized weights doesn't."""
    if node.op_type == "MatMulNBits":
        return any(one.name == "accuracy_level" and one.i > 1 for one in node.attribute)
    is_named_so = "Quantize" in node.op_type or "QLinear" in node.op_type
    return is_named_so and node.op_type != "GatherBlockQuantized"
