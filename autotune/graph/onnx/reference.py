"""A reference runs a model's own file: in ONNX Runtime if it can, and else in ONNX's evaluator."""

import os
from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from importlib.util import find_spec

import numpy as np
import onnx

from autotune.errors import headline
from autotune.graph.errors import ModelError
from autotune.graph.folding import Array

from .files import ModelFile, Source, without_links
from .schemas import in_supported_opset
from .stages import Arrays, Run, Stages, is_quantized

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Reference:
    """A Reference is a model as others run it. `fixed` has the values that it was compiled for."""

    peer_name = "ONNX Runtime"

    def __init__(self, model: Source, fixed: Mapping[str, object]) -> None:
        self._model = model if isinstance(model, onnx.ModelProto) else os.path.abspath(model)
        self._folder = os.path.dirname(self._model) if isinstance(self._model, str) else ""
        self._fixed = fixed

    @property
    def name(self) -> str:
        return "ONNX Runtime" if self._plain_session else "ONNX's reference evaluator"

    @cached_property
    def stages(self) -> Stages | None:
        """These are the stages in which a quantized model is run. Any other has none."""
        file = ModelFile(self._model)
        if not is_quantized(file.proto):
            return None
        file.proto = in_supported_opset(file.proto, file.name)
        return Stages(file, self._fixed)

    def run(self, inputs: Arrays, own: Arrays) -> dict[str, Array]:
        """Returns the outputs by name, with no node fused or replaced.

        Args:
            inputs: The model's inputs.
            own: Our outputs. With `stages`, these are those of its graph, and so are the results.
        """
        try:
            run = self._plain_session or self._evaluator
            return self.stages.expected(run, inputs, own) if self.stages else run(inputs)
        except Exception as error:  # Neither has one base class for its errors.
            hint = "" if find_spec("onnxruntime") else "; install onnxruntime, which runs more"
            raise ModelError(f"{self.name} can't run this model: {headline(error)}{hint}") from None

    def peer(self, threads: int) -> Run | None:
        """Returns ONNX Runtime at its fastest, or None if it is missing or refuses the model."""
        return self._session(self._model, threads, is_optimized=True)

    @cached_property
    def _plain_session(self) -> Run | None:
        model = self.stages.proto if self.stages else self._model
        return self._session(model, threads=1, is_optimized=False)

    def _session(
        self, model: str | onnx.ModelProto, threads: int, is_optimized: bool
    ) -> Run | None:
        if not find_spec("onnxruntime"):
            return None
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        if isinstance(self._model, str) and not isinstance(model, str):
            model, folder = without_links(model, self._model)
            options.add_session_config_entry(_DATA_FOLDER, folder)
        if is_optimized:  # It gains as much from knowing a length as we do.
            for name, length in self._fixed.items():
                if isinstance(length, int):
                    options.add_free_dimension_override_by_name(name, length)
        else:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            given = model if isinstance(model, str) else model.SerializeToString()
            session = onnxruntime.InferenceSession(given, options, ["CPUExecutionProvider"])
        except Exception:  # such as for an opset or a dtype that it lacks
            return None
        return self._by_name(session.run, [one.name for one in session.get_outputs()])

    @cached_property
    def _evaluator(self) -> Run:
        from onnx.reference import ReferenceEvaluator

        file = ModelFile(self._model)
        model = copy(self.stages.proto if self.stages else file.proto)
        for one in model.graph.initializer:  # ONNX itself follows no link to external data.
            if one.data_location == one.EXTERNAL:
                one.CopyFrom(onnx.numpy_helper.from_array(file.array(one), one.name))
        onnx.load_external_data_for_model(model, self._folder)
        evaluator = ReferenceEvaluator(model)
        return self._by_name(evaluator.run, evaluator.output_names)

    def _by_name(self, run: Callable[[None, dict[str, Array]], object], outputs: list[str]) -> Run:
        fixed = self._fixed_inputs

        def run_by_name(inputs: Arrays) -> dict[str, Array]:
            with np.errstate(all="ignore"):
                results = run(None, {**fixed, **inputs})
            assert isinstance(results, list)
            return dict(zip(outputs, map(np.asarray, results), strict=True))

        return run_by_name

    @cached_property
    def _fixed_inputs(self) -> dict[str, Array]:
        fixed = {}
        for one in ModelFile(self._model).proto.graph.input if self._fixed else ():
            if one.name in self._fixed:
                tensor = one.type.tensor_type
                dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                fixed[one.name] = np.full([1] * len(tensor.shape.dim), self._fixed[one.name], dtype)
        return fixed
