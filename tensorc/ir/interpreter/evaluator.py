"""An Evaluator computes indices and values for many lanes at once, as NumPy arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from tensorc import dtypes, ir

from .memory import IndexValue, Integers, Memory, UndefinedBehaviour

Value: TypeAlias = np.ndarray | np.generic  # one for each lane, or one for all
_T = TypeVar("_T", bound=Value | int)

THREAD = ir.Var.new("thread")  # counts through all the blocks that are running

_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide,
    "%": np.remainder, "min": np.minimum, "max": np.maximum, "&": np.bitwise_and,
    "|": np.bitwise_or, "^": np.bitwise_xor, "<<": np.left_shift, ">>": np.right_shift,
    "<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal,
}  # fmt: skip
_EXACT_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "min": min, "max": max, "//": lambda a, b: b and a // b, "%": lambda a, b: b and a % b,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "erf": np.vectorize(math.erf),
    "exp10": lambda x: np.power(10.0, x),
    "round": lambda x: np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
}


class CallFailed(Exception):
    """The program refused its arguments, as the compiled one would."""


class Watcher(Protocol):
    """A Watcher is told of each access of memory, so that it can find races."""

    def record(self, lanes: Evaluator, memory: Memory, offsets: Integers, is_write: bool) -> None:
        """Takes the offsets that some lanes access. Their last axis runs over the lanes."""


class Evaluator:
    """An Evaluator has `size` lanes: threads, or iterations of an independent loop, or just one.

    A loop or a branch makes a child, with more variables or other lanes. It asks its parent for
    the indices that it doesn't change, so each is computed in the outermost loop that it can be.
    """

    def __init__(self, values: dict[ir.Node, Any], memory: dict[ir.Buffer, Memory]) -> None:
        self.values, self.memory, self.size = values, memory, 1
        self.watchers: tuple[Watcher, ...] = ()
        self.computed: dict[ir.Expr, Value] = {}  # the values within the current statement
        self._indices: dict[ir.Index, IndexValue] = {}
        self._parent: Evaluator | None = None
        self._origins: Integers | None = None  # each lane's number in the parent, if they differ

    def child(self, values: dict[ir.Node, IndexValue], lanes: Integers | None = None) -> Evaluator:
        """Returns an evaluator with more variables, and with these of the lanes, or all."""
        child = Evaluator(values, self.memory)
        child._parent, child._origins, child.watchers = self, lanes, self.watchers
        child.size = self.size if lanes is None else len(lanes)
        return child

    def where(self, holds: Value | bool) -> Evaluator | None:
        """Returns the lanes for which a condition holds, if there are any."""
        if not isinstance(holds, np.ndarray):
            return self if holds else None
        [lanes] = holds.nonzero()
        return self if len(lanes) == self.size else self.child({}, lanes) if len(lanes) else None

    def _own(self, inherited: _T) -> _T | np.ndarray:
        if self._origins is None or not isinstance(inherited, np.ndarray):
            return inherited
        return inherited[self._origins]

    def each(self, index: ir.Index) -> Integers:
        """Returns an index as an array, even if it is the same in every lane."""
        return self._spread(self.index(index))

    def _spread(self, value: IndexValue) -> Integers:
        return value if isinstance(value, np.ndarray) else np.full(self.size, value)

    def largest(self, indices: Sequence[ir.Index]) -> tuple[int, ...]:
        """Returns the greatest value of each index in any lane."""
        return tuple(x if isinstance(x, int) else int(x.max()) for x in map(self.index, indices))

    def teams(self, count: int, among: int, what: ir.Node) -> Integers:
        """Returns a row of threads for each run of `among` that is here, which must be `count`."""
        threads = self.each(THREAD)
        present = np.bincount(threads // among)
        if wrong := {*present.tolist()} - {0, count}:
            raise UndefinedBehaviour(f"{min(wrong)} threads reach `{what}`, which needs {count}")
        return threads.reshape(-1, count)

    # Memory

    def locate(self, element: ir.Load | ir.Store, *steps: IndexValue) -> Integers:
        """Returns each lane's offset of an element, whose last indices move by `steps`."""
        memory, indices = self.memory[element.buffer], list(map(self.index, element.indices))
        for at, step in enumerate(steps, len(indices) - len(steps)):
            indices[at] = indices[at] + step
        return self._spread(memory.offsets(self.each(memory.owner), indices))

    def read(self, buffer: ir.Buffer, offsets: Integers) -> np.ndarray:
        memory = self.memory[buffer]
        for watcher in self.watchers:
            watcher.record(self, memory, offsets, False)
        return memory.read(offsets)

    def write(self, buffer: ir.Buffer, offsets: Integers, values: Value) -> None:
        memory = self.memory[buffer]
        for watcher in self.watchers:
            watcher.record(self, memory, offsets, True)
        memory.write(offsets, values)

    # Indices

    def index(self, index: ir.Index) -> IndexValue:
        found = self._indices.get(index)
        if found is None:
            if not index.vars or ir.FromValue in index.kinds:
                return self._index(index)
            if self._parent and index.vars.isdisjoint(self.values):
                found = self._own(self._parent.index(index))
            else:
                found = self._index(index)
            self._indices[index] = found
        return found

    def _index(self, index: ir.Index) -> IndexValue:
        match index:
            case ir.Sum(terms, const):
                total: IndexValue = const
                for monomial, coefficient in terms:
                    term: IndexValue = coefficient
                    for atom in monomial:
                        term = term * self.index(atom)
                    total = total + term
                return total
            case ir.Var():
                value = self.values[index]
                return value if isinstance(value, np.ndarray) else int(value)
            case ir.Named(_, formula):
                return self.index(formula)
            case ir.FromValue(expr):
                data = self.value(expr)
                return data.astype(np.int64) if isinstance(data, np.ndarray) else int(data.item())
        op, left, right = index.fields
        a, b = self.index(left), self.index(right)
        if isinstance(a, int) and isinstance(b, int):
            return _EXACT_OPERATORS[op](a, b)
        result: Integers = _OPERATORS[op](a, b)  # NumPy's integers also give 0 when divided by 0
        return result

    # Values

    def value(self, expr: ir.Expr) -> Value:
        if expr not in self.computed:
            self.computed[expr] = self._value(expr)
        return self.computed[expr]

    def _value(self, expr: ir.Expr) -> Value:
        match expr:
            case ir.Load(buffer):
                return self.read(buffer, self.locate(expr))
            case ir.NonNegative(index):
                return typed(self.index(index) >= 0, "bool")
            case ir.Binary(op, a, b) | ir.Compare(op, a, b):
                return typed(_OPERATORS[op](self.value(a), self.value(b)), expr.dtype)
            case ir.Const():
                return typed(expr.value, expr.dtype)
            case ir.FromIndex(index, dtype):
                number = self.index(index)
                return typed(number % 2**64 if isinstance(number, int) else number, dtype)
            case ir.Cast(operand, dtype):
                return _convert(self.value(operand), operand.dtype, dtype)
            case ir.Reinterpret(operand, dtype):
                return typed(np.asarray(self.value(operand)).view(dtypes.to_numpy(dtype)), dtype)
            case ir.Call(name, args):
                function = _FUNCTIONS.get(name) or getattr(np, name)
                return typed(function(*[typed(self.value(a), "float64") for a in args]), expr.dtype)
            case ir.Select():
                return self._select(expr)
            case ir.PackedDot():
                return self.value(expr.expand())
            case ir.Not(operand):
                return typed(np.logical_not(self.value(operand)), "bool")
            case ir.And(parts) | ir.Or(parts):
                join = np.logical_and if isinstance(expr, ir.And) else np.logical_or
                return typed(functools.reduce(join, map(self.value, parts)), "bool")
            case ir.Shuffle(operand, lane, width):
                warp = max(width, ir.WARP_SIZE)
                self.teams(warp, warp, expr)
                sources = np.arange(self.size) // width * width + self.index(lane) % width
                return np.broadcast_to(self.value(operand), self.size).take(sources)
            case ir.Trap(message):
                raise CallFailed(message)
        if self._parent:
            return self._parent.value(expr)
        given: Value = self.values[expr]
        return given

    def _select(self, select: ir.Select) -> Value:
        holds = self.value(select.condition)
        if holds.all() or not holds.any():
            return self.value(select.then if holds.all() else select.otherwise)
        for common in select.common_selects:
            self.value(common)
        result = np.empty(self.size, dtypes.to_numpy(select.dtype))
        for side, chosen in ((select.then, holds), (select.otherwise, np.logical_not(holds))):
            lanes = np.flatnonzero(chosen)
            some = self.child({}, lanes)
            some.computed = {expr: some._own(value) for expr, value in self.computed.items()}
            result[lanes] = some.value(side)
        return result


def typed(value: object, dtype: str) -> Value:
    """Returns a number as a NumPy scalar of the dtype, or an array as such an array."""
    converted: Value = np.asarray(value).astype(dtypes.to_numpy(dtype), copy=False)[()]
    return converted


def _convert(value: Value, source: str, dtype: str) -> Value:
    if source not in dtypes.FLOATS or dtype not in dtypes.INTEGERS:
        return typed(value, dtype)
    (low, high), exact = dtypes.integer_range(dtype), np.asarray(value, np.float64)
    cases = [np.isnan(exact), exact <= low, exact >= high]
    ends = [typed(end, dtype) for end in (0, low, high)]
    return typed(np.select(cases, ends, typed(exact, dtype)), dtype)
