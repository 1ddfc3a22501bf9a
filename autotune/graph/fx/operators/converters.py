"""A converter gives the meaning of one overload of an ATen operator, in nodes of the graph layer.

It takes the `Result` that PyTorch expects, and then the schema's positional arguments, all of them.
Tensors are nodes, and symbolic integers are sizes. A keyword-only argument comes by name, unless it
has its default or only says where and how the result is stored. One that the converter doesn't take
makes the call unsupported, so none is ever ignored.

It returns a node, or one for each result, with None for any that it can't give. It raises
ModelError for a case that it doesn't support, which PyTorch then runs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from autotune.graph.ir import Node
from autotune.graph.sizes import Shape

Converter: TypeAlias = Callable[..., Node | Sequence[Node | None]]
_Converter = TypeVar("_Converter", bound=Converter)

# By the overload's name in ATen, such as "add.Tensor", or "relu" for a default one.
CONVERTERS: dict[str, Converter] = {}
# The overloads that PyTorch's own decompositions replace, before any is converted.
DECOMPOSED: set[str] = set()


class Result(NamedTuple):
    """A Result is the type of a call's first result, by PyTorch's own rules."""

    dtype: str
    shape: Shape
    dtypes: tuple[str, ...] = ()  # of all the results, with "" for one that is no tensor
    is_on_cpu: bool = True


def converts(*overloads: str) -> Callable[[_Converter], _Converter]:
    def add(converter: _Converter) -> _Converter:
        CONVERTERS.update(dict.fromkeys(overloads, converter))
        return converter

    return add


def wide(dtype: str) -> str:
    """Returns the dtype in which PyTorch computes with this one, which it calls opmath."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype
