"""A converter gives the meaning of one ONNX operator, in nodes of the graph layer.

It takes the inputs by position, with None for an absent one, and the attributes by their ONNX
names. An attribute that it doesn't take makes the node unsupported, so none is ever ignored. It may
also take `opset`, and `outputs`, which says for each output whether the model names it. It returns
a node or a sequence of them, and raises ModelError for a case that it doesn't support.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import onnx

from autotune.graph.errors import ModelError
from autotune.graph.folding import Array
from autotune.graph.ir import Node, fixed, known
from autotune.graph.sizes import Size, as_size
from tensorc import dtypes

Converter: TypeAlias = Callable[..., Node | Sequence[Node | None]]
_Converter = TypeVar("_Converter", bound=Converter)

# By op type, which has its domain in front unless that is ONNX's own: "com.microsoft.FastGelu".
CONVERTERS: dict[str, Converter] = {}
# These are also given constants of dtypes that no kernel has, such as int4, and sequences.
TAKE_ANY_DTYPE: set[str] = set()
SEQUENCE = "sequence"  # the op and the dtype of a node that only lists tensors


def converts(*op_types: str, any_dtype: bool = False) -> Callable[[_Converter], _Converter]:
    def add(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        TAKE_ANY_DTYPE.update(op_types if any_dtype else ())
        return converter

    return add


def numpy_dtype(element_type: int) -> np.dtype[np.generic]:
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise ModelError(f"ONNX has no dtype with the number {element_type}")
    dtype: np.dtype[np.generic] = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    return dtype


def dtype_of(element_type: int) -> str:
    return supported(numpy_dtype(element_type).name)


def supported(dtype: str) -> str:
    if dtype not in dtypes.ALL:
        raise ModelError(f"the dtype {'string' if dtype == 'object' else dtype} isn't supported")
    return dtype


def stored(value: Array) -> Node:
    """Returns a constant of the file, whose dtype may be one that no kernel has."""
    return Node("constant", (), {}, value.dtype.name, value.shape, value)


def sizes_in(given: Node | Sequence[int], what: str) -> list[Size]:
    """Returns a list that is an attribute in some opsets and an input in others."""
    items = known(given, what).reshape(-1).tolist() if isinstance(given, Node) else given
    return list(map(as_size, items))


def ints_in(given: Node | Sequence[int], what: str) -> list[int]:
    """Returns such a list, which mustn't depend on a dynamic dimension."""
    return [fixed(item, what) for item in sizes_in(given, what)]


def check_choice(name: str, value: object, *choices: object) -> None:
    """Refuses an attribute's value unless it is one of these."""
    if value not in choices:
        raise ModelError(f"{name} is one of {', '.join(map(repr, choices))}, not {value!r}")
