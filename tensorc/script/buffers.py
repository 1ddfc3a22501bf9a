"""A script sees a buffer through a view: whole, reshaped, or as a region of another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tensorc import ir
from tensorc.errors import DefinitionError
from tensorc.te.expr import Expr, IndexLike, as_index, as_list, from_index

Indices = tuple[ir.Index, ...]
Subscript = IndexLike | slice | Sequence[IndexLike | slice]


class BufferView:
    """A BufferView is a script's buffer. Its `index_map` takes its indices to `storage`'s."""

    def __init__(
        self,
        storage: ir.Buffer,
        lengths: Indices | None = None,
        index_map: Callable[[Indices], Indices] | None = None,
    ) -> None:
        self.storage, self._index_map = storage, index_map
        self.lengths = storage.shape if lengths is None else lengths
        self.name, self.dtype = storage.name, storage.dtype

    @property
    def shape(self) -> tuple[int | Expr, ...]:
        return tuple(map(from_index, self.lengths))

    @property
    def data(self) -> BufferView:
        """This is what `data=` takes, to give the same memory another shape."""
        return self

    @property
    def is_whole(self) -> bool:
        return self._index_map is None

    def __getitem__(self, key: Subscript) -> Any:
        """Returns an element as an `Expr`, or a `Region` if there is a slice."""
        parts: list[IndexLike | slice] = as_list(key)
        if any(isinstance(part, slice) for part in parts):
            self._check_rank(parts)
            return Region(self, tuple(map(_range, parts, self.lengths)))
        return Expr(self.element(parts))

    def __setitem__(self, key: Subscript, value: object) -> None:
        """Refuses a store from plain Python. A script's own are parsed, and never come here."""
        raise DefinitionError(f"only a script or a T.macro can assign to {self.name!r}")

    def __iter__(self) -> NoReturn:
        raise DefinitionError(f"the buffer {self.name!r} can't be iterated or unpacked")

    def element(self, key: Subscript) -> ir.Load:
        parts: list[IndexLike | slice] = as_list(key)
        self._check_rank(parts)
        if any(isinstance(part, slice) for part in parts):
            raise DefinitionError(f"a slice of {self.name!r} has no value; use a vectorized loop")
        return self.load(tuple(as_index(part, f"an index of {self.name!r}") for part in parts))

    def reshaped(self, lengths: Indices) -> BufferView:
        flat = ir.Buffer(self.name, self.dtype, lengths)

        def index_map(indices: Indices) -> Indices:
            rest, found = flat.offset(indices), list[ir.Index]()
            for length in reversed(self.lengths[1:]):
                found.insert(0, rest % length)
                rest //= length
            return self.load((rest, *found)[: len(self.lengths)]).indices

        return BufferView(self.storage, lengths, index_map)

    def whole(self) -> Region:
        return Region(self, tuple((ir.ZERO, length) for length in self.lengths))

    def load(self, indices: Indices) -> ir.Load:
        return ir.Load(self.storage, self._index_map(indices) if self._index_map else indices)

    def _check_rank(self, parts: Sequence[object]) -> None:
        if len(parts) != len(self.lengths):
            raise DefinitionError(
                f"{self.name!r} has {len(self.lengths)} dimensions, but gets {len(parts)} indices"
            )

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, shape={list(self.shape)}, dtype={self.dtype!r})"


@dataclass(frozen=True)
class Region:
    """A Region is a box within a buffer, as `A[i, 0:16]` gives."""

    buffer: BufferView
    ranges: tuple[tuple[ir.Index, ir.Index], ...]  # each dimension's start and length

    def as_buffer(self, lengths: Indices) -> BufferView:
        """Returns the region as a buffer, which may drop leading dimensions of length 1."""
        starts, extents = zip(*self.ranges, strict=True)
        padding = (ir.ONE,) * (len(extents) - len(lengths))
        if (*padding, *lengths) != extents:
            raise DefinitionError(f"the region has the shape {list(extents)}, not {list(lengths)}")

        def index_map(indices: Indices) -> Indices:
            steps = (*[ir.ZERO] * len(padding), *indices)
            return self.buffer.load(tuple(map(ir.Index.__add__, starts, steps))).indices

        return BufferView(self.buffer.storage, lengths, index_map)


def _range(part: IndexLike | slice, length: ir.Index) -> tuple[ir.Index, ir.Index]:
    if not isinstance(part, slice):
        return as_index(part), ir.ONE
    if part.step is not None:
        raise DefinitionError("a region's slices have no step")
    start = ir.ZERO if part.start is None else as_index(part.start)
    stop = length if part.stop is None else as_index(part.stop)
    return start, _as_polynomial(stop) - _as_polynomial(start)


def _as_polynomial(index: ir.Index) -> ir.Index:
    """Returns arithmetic on data as index arithmetic, so `at : at + 4` has a fixed length."""
    match index:
        case ir.FromValue(ir.Binary("+" | "-" | "*" as op, a, b)):
            left, right = _as_polynomial(ir.to_index(a)), _as_polynomial(ir.to_index(b))
            if op == "*":
                return left * right
            return left + right if op == "+" else left - right
    return index
