"""`FUNCTIONS` holds the meaning of each kind of node, by name.

A function takes tensors by position, with None for an absent one, and then attrs by name. It gives
one tensor. An attr is a number, a string, None, a size, or a tuple of those.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

from numpy.typing import ArrayLike

from tensorc import ir, te
from tensorc.frontend import from_index

_Compute = TypeVar("_Compute", bound=Callable[..., te.Tensor])


class Kind(Enum):
    """A Kind says how a function reads its inputs, which decides what it fuses with."""

    ELEMENTWISE = auto()  # Its inputs broadcast, and it reads each at the result's indices.
    VIEW = auto()  # It reads one input at indices that don't depend on data.
    GATHER = auto()  # It reads a few elements for each result, from any places.
    REDUCTION = auto()  # It has a reduction, which reads each element about once.
    CONTRACTION = auto()  # It has a reduction, which reads each element many times.
    SCRIPT = auto()  # It has loops of its own, and so fuses with nothing.


@dataclass(frozen=True)
class Function:
    """A Function has a compute, and perhaps the same in NumPy, with which constants are folded."""

    compute: Callable[..., te.Tensor]
    kind: Kind
    numpy: Callable[..., ArrayLike] | None = None


FUNCTIONS: dict[str, Function] = {}


def function(
    kind: Kind, numpy: Callable[..., ArrayLike] | None = None
) -> Callable[[_Compute], _Compute]:
    """Returns a decorator that adds a compute to the table, under its own name."""

    def add(compute: _Compute) -> _Compute:
        FUNCTIONS[compute.__name__] = Function(compute, kind, numpy)
        return compute

    return add


def apply(op: str, inputs: Sequence[te.Tensor | None], attrs: Mapping[str, object]) -> te.Tensor:
    """Returns a function's result, with no derived size in its shape, so that shapes compare."""
    result = FUNCTIONS[op].compute(*inputs, **attrs)
    shape = tuple(map(ir.Named.spelled_out, result.buffer.shape))
    if shape == result.buffer.shape:
        return result
    return te.compute(tuple(map(from_index, shape)), lambda *i: result(*i), op)
