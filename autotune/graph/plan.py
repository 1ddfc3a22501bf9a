"""A plan lists a model's calls to operators, and the buffers that they read and write.

It names no config and no address. Its lengths are `Dim`s of the model's dynamic dimensions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from registry.variant import Variant
from tensorc import Target
from tensorc.runtime import Dim

from .folding import Array


@dataclass(frozen=True, eq=False)
class Buffer:
    """A Buffer is a dense row-major tensor. An input's or an output's name is the model's."""

    kind: Literal["input", "output", "constant", "temporary"]
    name: str
    dtype: str
    shape: tuple[Dim, ...]
    value: Array | None = None  # a constant's, which may be a view with any strides


@dataclass(frozen=True)
class Operand:
    """An Operand is a call's tensor argument: a part of a buffer, in its parameter's shape."""

    buffer: Buffer
    offset: Dim = 0  # in elements
    # In elements, for each of the parameter's dimensions but the last. None if it is dense.
    strides: tuple[Dim, ...] | None = None


@dataclass(frozen=True, eq=False)
class Call:
    """A Call runs one variant of an operator, which makes it an ordinary workload."""

    variant: Variant  # with all of its templates; its `constants` are operands that are constant
    sizes: Mapping[str, Dim]  # each size of its signature
    operands: tuple[Operand, ...]  # for each of its parameters, in order
    sources: tuple[str, ...]  # the names of the model's own nodes whose work it does


@dataclass(frozen=True, eq=False)
class Plan:
    """A Plan is a model's calls, in the order that they run. No two outputs share a buffer."""

    target: Target
    dims: tuple[str, ...]  # Each is a whole length of some input.
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    requirements: tuple[tuple[Dim, Dim], ...]  # pairs that must be equal, or a run is refused
    calls: tuple[Call, ...]
    # The name of the model's node that a requirement comes from, where that is known.
    origins: Mapping[tuple[Dim, Dim], str] = field(default_factory=dict)


def not_negative(length: Dim) -> tuple[Dim, Dim]:
    """Returns the requirement that a length is at least 0."""
    return ("min", length, 0), 0
