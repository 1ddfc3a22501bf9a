"""A buffer is the memory that loads and stores refer to."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tensorc import dtypes

from .index import ZERO, Index
from .layout import ROW_MAJOR, Layout

# The scope of a reduction's accumulator. Only its own loop nest sees it, and an element that a
# guard skips may hold anything, so that vector code needs no mask to touch it.
ACCUMULATOR = "accumulator"


@dataclass(frozen=True, eq=False)
class Buffer:
    """A Buffer is an array in some layout. It compares by identity: its name is for printing."""

    name: str
    dtype: str
    shape: tuple[Index, ...]
    scope: str = "global"
    owner: Any = field(default=None, repr=False)  # its te.Tensor, if it has one
    layout: Layout = ROW_MAJOR
    # Whether a software pipeline fills it ahead of its use, so that copies to it can be async.
    is_pipelined: bool = False

    @cached_property
    def strides(self) -> tuple[Index, ...]:
        return self.layout.strides(self.shape)

    @property
    def size(self) -> Index:
        """This is the number of elements that it takes, which for fragments is in each lane."""
        return self.layout.size(self.shape)

    @property
    def nbytes(self) -> Index:
        return self.size * dtypes.itemsize(self.dtype)

    def offset(self, indices: tuple[Index, ...]) -> Index:
        pairs = zip(self.layout.position(indices, self.shape), self.strides, strict=True)
        return sum((index * stride for index, stride in pairs), ZERO)
