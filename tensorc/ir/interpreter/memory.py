"""The interpreter's memory checks its bounds, and knows which elements are initialized."""

import math
from collections.abc import Sequence
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorc import dtypes, ir

Integers: TypeAlias = NDArray[np.int64]
IndexValue: TypeAlias = int | Integers  # one for all the lanes, or one for each


class UndefinedBehaviour(Exception):
    """The program did something undefined, which is a bug in the compiler."""


class Memory:
    """A Memory holds a buffer's copies, one after another, each row-major whatever its layout.

    The index `owner` gives the copy that a lane sees: its own, its warp's or its block's.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        data: np.ndarray,
        is_set: bool,
        owner: ir.Index = ir.ZERO,
    ) -> None:
        self.name, self.shape, self.owner, self.size = name, shape, owner, data.size
        self._data, self._is_set = data, np.full(data.size, is_set)

    @classmethod
    def unset(cls, buffer: ir.Buffer, shape: tuple[int, ...], copies: int, owner: ir.Index) -> Self:
        data = np.empty(copies * math.prod(shape), dtypes.to_numpy(buffer.dtype))
        return cls(buffer.name, shape, data, False, owner)

    def offsets(self, copy: IndexValue, indices: Sequence[IndexValue]) -> IndexValue:
        """Returns where elements are. The copy and the indices broadcast together."""
        offset = copy
        for index, length in zip(indices, self.shape, strict=True):
            low, high = (index, index) if isinstance(index, int) else (index.min(), index.max())
            if low < 0 or high >= length:
                outside, *at = np.broadcast_arrays((index < 0) | (index >= length), *indices)
                element = [int(one[outside][0]) for one in at]
                raise UndefinedBehaviour(f"{self.name}{element} is outside {self.shape}")
            offset = offset * length + index
        return offset

    def read(self, offsets: Integers) -> np.ndarray:
        if not (is_set := self._is_set[offsets]).all():
            raise UndefinedBehaviour(f"{self.element(offsets[~is_set])} is read before it is set")
        return self._data[offsets]

    def write(self, offsets: Integers, values: np.ndarray | np.generic) -> None:
        self._data[offsets], self._is_set[offsets] = values, True

    def element(self, offsets: Integers) -> str:
        """Returns the name of the first of these elements."""
        at = np.unravel_index(offsets[0] % math.prod(self.shape), self.shape)
        return f"{self.name}{list(map(int, at))}"
