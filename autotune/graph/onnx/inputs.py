"""A model's inputs get their shapes from its file, and from the `dims` that the user gives."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ValueInfoProto

from autotune.graph.dims import check_names, given_size
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, constant, placeholder
from tensorc import ArgumentError

from .operators.converters import dtype_of

# Tools write these for any unknown length, so two with the same one needn't be equal.
_NOT_NAMES = ("", "?", "*", "-1", "None")


def read_inputs(
    declared: Sequence[ValueInfoProto], dims: Mapping[str, object], model: str
) -> dict[str, Node]:
    """Returns a node for each input, which is a constant if `dims` gives its one element."""
    types = {one.name: _type_of(one, dims) for one in declared}
    lengths = [length for _, shape in types.values() for length in shape]
    free = list(dict.fromkeys(length for length in lengths if isinstance(length, str)))
    single = [name for name, (_, shape) in types.items() if set(shape) <= {1} and name not in free]
    check_names(dims, free, model, single)
    sizes = {name: given_size(name, dims) for name in free}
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


def _fixed_input(name: str, given: object, dtype: str, rank: int) -> Node:
    number = np.asarray(None if isinstance(given, range) else given)
    if number.size == 1 and number.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            node = constant(number.reshape((1,) * rank), dtype)
        if "float" in dtype or node.value == number:
            return node
    raise ArgumentError(f"the input {name} is one {dtype}, so it can't be {given!r}")
