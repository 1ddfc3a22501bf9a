"""A model's inputs get their shapes from its file, and from the `dims` that the user gives."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral

import numpy as np
from onnx import ValueInfoProto

from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, constant, placeholder
from autotune.graph.sizes import Size
from tensorc import ArgumentError, ir

from .operators.converters import dtype_of

# Tools write these for any unknown length, so two with the same one needn't be equal.
_NOT_NAMES = ("", "?", "*", "-1", "None")
_NONE_FREE = "none, as it was exported with fixed shapes"


def read_inputs(
    declared: Sequence[ValueInfoProto], dims: Mapping[str, object], model: str
) -> dict[str, Node]:
    """Returns a node for each input, which is a constant if `dims` gives its one element."""
    types = {one.name: _type_of(one, dims) for one in declared}
    lengths = [length for _, shape in types.values() for length in shape]
    free = list(dict.fromkeys(length for length in lengths if isinstance(length, str)))
    single = [name for name, (_, shape) in types.items() if set(shape) <= {1} and name not in free]
    for name in dims:
        if name not in free + single:
            close = get_close_matches(str(name), free + single, 1)
            raise ArgumentError(
                f"{model} has no free dimension {name!r}; it has {', '.join(free) or _NONE_FREE}"
                + (f"; its inputs of one element are {', '.join(single)}" if single else "")
                + (f". Did you mean {close[0]!r}?" if close else "")
            )
    sizes = {name: _size(name, dims[name]) if name in dims else ir.Var.new(name) for name in free}
    nodes = {}
    for name, (dtype, shape) in types.items():
        if name in dims and name in single:
            nodes[name] = _fixed_input(name, dims[name], dtype, len(shape))
        else:
            given = [sizes[length] if isinstance(length, str) else length for length in shape]
            nodes[name] = placeholder(name, dtype, given)
    return nodes


def _type_of(value: ValueInfoProto, dims: Mapping[str, object]) -> tuple[str, list[int | str]]:
    """Returns an input's dtype and its lengths. A name such as "past + 1" is only a name."""
    tensor = value.type.tensor_type
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"the input {value.name!r} isn't a tensor")
    if not tensor.HasField("shape"):
        raise ModelError(f"the input {value.name!r} has no shape, so its rank is unknown")
    shape: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        own = f"{value.name}:{axis}"  # Naming this parts it from others that share its name.
        name = own if dim.dim_param in _NOT_NAMES or own in dims else dim.dim_param
        shape.append(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else name)
    try:
        return dtype_of(tensor.elem_type), shape
    except ModelError as error:
        raise ModelError(f"the input {value.name!r}: {error}") from None


def _size(name: str, given: object) -> Size:
    if isinstance(given, range):
        return ir.Var.new(name)
    if isinstance(given, bool) or not isinstance(given, Integral) or not 0 <= int(given) < 2**63:
        raise ArgumentError(f"{name} must be a whole number from 0 up, or a range, not {given!r}")
    return int(given)


def _fixed_input(name: str, given: object, dtype: str, rank: int) -> Node:
    number = np.asarray(None if isinstance(given, range) else given)
    if number.size == 1 and number.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            node = constant(number.reshape((1,) * rank), dtype)
        if "float" in dtype or node.value == number:
            return node
    raise ArgumentError(f"the input {name} is one {dtype}, so it can't be {given!r}")
