"""A converter gives the meaning of one ONNX operator, in nodes of the graph layer.

It takes the inputs by position, with None for an absent one, and the attributes by their ONNX
names. An attribute that it doesn't take makes the node unsupported, so none is ever ignored. It may
also take `opset`, and `outputs`, which says for each output whether the model names it. It returns
a node or a sequence of them, and raises ModelError for a case that it doesn't support.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import onnx

from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, known
from autotune.graph.sizes import Size, as_size
from tensorc import dtypes

Converter: TypeAlias = Callable[..., Node | Sequence[Node | None]]
_Converter = TypeVar("_Converter", bound=Converter)

# By op type, which has its domain in front unless that is ONNX's own: "com.microsoft.FastGelu".
CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[_Converter], _Converter]:
    def add(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return add


def dtype_of(element_type: int) -> str:
    name: str = onnx.helper.tensor_dtype_to_np_dtype(element_type).name
    if name not in dtypes.ALL:
        raise ModelError(
            f"the dtype {onnx.TensorProto.DataType.Name(element_type)} isn't supported"
        )
    return name


def sizes_in(given: Node | Sequence[int], what: str) -> list[Size]:
    """Returns a list that is an attribute in some opsets and an input in others."""
    items = known(given, what).reshape(-1).tolist() if isinstance(given, Node) else given
    return list(map(as_size, items))


def ints_in(given: Node | Sequence[int], what: str) -> list[int]:
    """Returns such a list, which mustn't depend on a dynamic dimension."""
    items = sizes_in(given, what)
    if len(ints := [item for item in items if isinstance(item, int)]) < len(items):
        raise ModelError(f"{what} depends on a dynamic dimension; fix that")
    return ints
