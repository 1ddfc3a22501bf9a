"""ONNX's schemas say whether a node is well formed, and give some operators a function body."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

import onnx
from onnx import FunctionProto, NodeProto, TypeProto, helper, numpy_helper, version_converter
from onnx.defs import OpSchema

from autotune.errors import headline
from autotune.graph.errors import ModelError
from autotune.graph.folding import MAX_SIZES
from autotune.graph.ir import Node
from autotune.graph.sizes import Shape, Size

from .operators.converters import SEQUENCE, dtype_of
from .scopes import subgraphs

OLDEST_OPSET, OLDEST_CONVERTED_OPSET = 11, 7
NEWEST_OPSET: int = min(29, onnx.defs.onnx_opset_version())  # A newer one may change a meaning.

_ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def op_type_of(node: NodeProto) -> str:
    """Returns an operator's name, which has its domain in front unless that is ONNX's own."""
    return f"{domain_of(node.domain)}.{node.op_type}".removeprefix(".")


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(one.domain): one.version for one in owner.opset_import}


def in_supported_opset(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Returns a model, converted by ONNX if its opset is too old. Raises ModelError if it can't."""
    if OLDEST_OPSET <= (opset := opsets_of(model).get("", OLDEST_OPSET)) <= NEWEST_OPSET:
        return model
    refusal = f"{name} has opset {opset}, and opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported"
    if opset > NEWEST_OPSET:
        raise ModelError(f"{refusal}; export it again with one of those")
    if opset < OLDEST_CONVERTED_OPSET:  # The converter would give a PRelu's slopes another axis.
        raise ModelError(
            f"{refusal}; export it again, since before opset {OLDEST_CONVERTED_OPSET}, "
            "tensors broadcast by other rules"
        )
    if _resizes(model.graph):
        raise ModelError(
            f"{refusal}; export it again, or save onnx.version_converter.convert_version(model, "
            f"{OLDEST_OPSET}) and compare its outputs, as that may change what a Resize samples"
        )
    try:
        return version_converter.convert_version(model, OLDEST_OPSET)
    except (*_ONNX_ERRORS, version_converter.ConvertError, LookupError) as error:
        raise ModelError(f"{refusal}; ONNX can't convert it: {headline(error)}") from None


def _resizes(graph: onnx.GraphProto) -> bool:
    return any(
        node.op_type in ("Resize", "Upsample") or any(map(_resizes, subgraphs(node)))
        for node in graph.node
    )


@cache
def schema_of(op_type: str, domain: str, opset: int) -> OpSchema | None:
    with suppress(onnx.defs.SchemaError, TypeError):
        return onnx.defs.get_schema(op_type, opset, domain)
    return None


def check_node(schema: OpSchema, node: NodeProto, inputs: Sequence[Node | None]) -> None:
    """Raises ModelError unless a node's attributes and dtypes are ones that ONNX allows."""
    if any(x and x.dtype == SEQUENCE for x in inputs):
        return
    types = {name: _type(x.dtype, None) for name, x in zip(node.input, inputs, strict=True) if x}
    try:
        onnx.shape_inference.infer_node_outputs(schema, node, types)
    except onnx.shape_inference.InferenceError:
        pass  # It was given no shapes. The converter checks those.
    except _ONNX_ERRORS as error:
        raise ModelError(f"it is malformed: {str(error).strip().splitlines()[0]}") from None


def inferred_types(
    schema: OpSchema, node: NodeProto, inputs: Sequence[Node | None]
) -> dict[str, tuple[str, Shape]]:
    """Returns the dtype and the shape of each output for which ONNX can tell them."""
    given = {name: x for name, x in zip(node.input, inputs, strict=True) if x}
    sizes = {repr(length): length for x in given.values() for length in x.shape}
    types = {name: _type(x.dtype, x.shape) for name, x in given.items()}
    values = {
        name: numpy_helper.from_array(x.value)
        for name, x in given.items()
        if x.is_constant and x.value is not None and x.value.size <= MAX_SIZES
    }
    found = {}
    with suppress(*_ONNX_ERRORS):
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, values)
    return {name: both for name, one in found.items() if (both := read_type(one, sizes))}


def read_type(given: TypeProto, sizes: Mapping[str, Size]) -> tuple[str, Shape] | None:
    """Returns a dtype and a shape, if it is a tensor's and all its names are among `sizes`."""
    tensor = given.tensor_type
    shape: list[Size] = []
    for dim in tensor.shape.dim:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        if not (is_fixed or dim.dim_param in sizes):
            return None
        shape.append(dim.dim_value if is_fixed else sizes[dim.dim_param])
    with suppress(ModelError):
        if tensor.HasField("shape"):
            return dtype_of(tensor.elem_type), tuple(shape)
    return None


def function_body(
    schema: OpSchema, node: NodeProto, inputs: Sequence[Node | None], opset: int
) -> FunctionProto | None:
    """Returns the function by which ONNX defines this node, if it has one."""
    plain, dependent = (
        schema.function_opset_versions,
        schema.context_dependent_function_opset_versions,
    )
    if not (versions := [*plain, *dependent]):
        return None
    version = max((one for one in versions if one <= opset), default=min(versions))
    if version in plain:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    types = [(_type(x.dtype, x.shape) if x else TypeProto()).SerializeToString() for x in inputs]
    with suppress(*_ONNX_ERRORS):
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
        return body if (body := FunctionProto.FromString(data)).node else None
    return None


def _type(dtype: str, shape: Shape | None) -> TypeProto:
    if dtype == SEQUENCE:
        return TypeProto()
    lengths = shape and [length if isinstance(length, int) else repr(length) for length in shape]
    return helper.make_tensor_type_proto(_element_types()[dtype], lengths)


@cache
def _element_types() -> dict[str, int]:
    every = helper.get_all_tensor_dtypes()
    return {helper.tensor_dtype_to_np_dtype(one).name: one for one in every}
