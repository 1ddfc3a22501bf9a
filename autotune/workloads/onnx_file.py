"""Opens an ONNX model without its weights, and fixes its free dimensions."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from tensorc import ArgumentError

# Only a tensor of up to so many elements can matter to a shape.
SMALL = 1024


def open_model(path: str | os.PathLike[str], dims: Mapping[str, int]) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ArgumentError(f"can't read {path}: {error.strerror}") from None
    except DecodeError:
        raise ArgumentError(f"{path} isn't an ONNX model, or is cut short") from None
    if not (model.HasField("graph") and model.opset_import):
        raise ArgumentError(f"{path} isn't an ONNX model, or is cut short")
    graph = model.graph
    attached = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
    for tensor in [*graph.initializer, *attached]:
        _keep_only_if_small(tensor, os.path.dirname(path))
    _fix_dimensions(graph, dims, path)
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _keep_only_if_small(tensor: onnx.TensorProto, folder: str) -> None:
    if math.prod(tensor.dims) > SMALL:
        # Inference copies the model, so weights would cost their size again and again.
        tensor.CopyFrom(
            onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        )
    elif uses_external_data(tensor):
        with suppress(OSError, ValueError, onnx.checker.ValidationError):  # few shapes need it
            load_external_data_for_tensor(tensor, folder)
            tensor.data_location = onnx.TensorProto.DEFAULT


def _fix_dimensions(
    graph: onnx.GraphProto, dims: Mapping[str, int], path: str | os.PathLike[str]
) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    free = [
        (dim.dim_param or f"{value.name}:{axis}", dim)
        for value in graph.input
        if value.name not in weights
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value") or dim.dim_value < 0
    ]
    names = list(dict.fromkeys(name for name, _ in free))
    for name, length in dims.items():
        if name not in names:
            listed = ", ".join(names) or "none"
            raise ArgumentError(f"{path} has no free dimension {name!r}; it has {listed}")
        if isinstance(length, bool) or not (isinstance(length, Integral) and 0 < length < 2**63):
            raise ArgumentError(f"{name} must be a whole number above 0, not {length!r}")
    if missing := [name for name in names if name not in dims]:
        options = " ".join(f"--dim {name}=N" for name in missing)
        raise ArgumentError(
            f"{path} leaves {', '.join(missing)} free: give {options} (in Python, dims=)"
        )
    for name, dim in free:
        dim.dim_value = int(dims[name])
    for value in [*graph.value_info, *graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in dims:
                dim.dim_value = int(dims[dim.dim_param])
