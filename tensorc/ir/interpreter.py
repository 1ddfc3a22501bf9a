"""Defines what the IR means by running it, slowly, and stops at anything undefined.

It traps reads and writes out of bounds, reads of uninitialised memory, and races between the
iterations of a parallel or vectorized loop.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import dtypes, ir

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide,
    "%": np.remainder, "min": np.minimum, "max": np.maximum, "&": np.bitwise_and,
    "|": np.bitwise_or, "^": np.bitwise_xor, "<<": np.left_shift, ">>": np.right_shift,
    "<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": lambda x: math.erf(x),
    "exp10": lambda x: np.power(10.0, x),
    "round": lambda x: np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
}
Element = tuple[object, tuple[int, ...]]


class UndefinedBehaviour(Exception):
    """The program is malformed: a fault of the compiler."""


class CallFailed(Exception):
    """The program refused its arguments, as the compiled one would."""


def interpret(function: ir.Function, args: Sequence[Any], sizes: Sequence[int] = ()) -> None:
    """Run the function on NumPy arrays and scalars, with a value for each of its sizes."""
    machine = _Machine()
    machine.values = dict(zip(function.sizes, sizes, strict=True))
    for param, arg in zip(function.params, args, strict=True):
        if isinstance(param, ir.Buffer):
            machine.memory[param] = _Memory(arg, np.ones(arg.shape, bool))
        elif isinstance(param, ir.FromIndex):
            machine.values[param.index] = int(arg)
        else:
            machine.values[param] = _typed(arg, param.dtype)
    with np.errstate(all="ignore"):
        machine.run(function.body)


class _Memory:
    def __init__(self, data: np.ndarray, is_set: np.ndarray) -> None:
        self.data = data
        self.is_set = is_set


class _Machine:
    def __init__(self) -> None:
        self.values: dict[ir.Node, Any] = {}
        self.memory: dict[ir.Buffer, _Memory] = {}
        self.reads: set[Element] = set()
        self.writes: set[Element] = set()
        self.computed: dict[ir.Expr, Any] = {}  # in this statement, whose parts may be much shared

    def run(self, stmt: ir.Stmt) -> None:
        self.computed = {}
        match stmt:
            case ir.Block(stmts):
                for inner in stmts:
                    self.run(inner)
            case ir.For():
                self._loop(stmt)
            case ir.If(condition, then, otherwise):
                self.run(then if self.value(condition) else otherwise)
            case ir.Store():
                self._store(stmt, self.value(stmt.value))
            case ir.StoreTogether(stores):
                for store, value in [(store, self.value(store.value)) for store in stores]:
                    self._store(store, value)
            case ir.Allocate(buffer, body):
                shape = [self.index(extent) for extent in buffer.shape]
                data = np.empty(shape, dtypes.to_numpy(buffer.dtype))
                self.memory[buffer] = _Memory(data, np.zeros(shape, bool))
                self.run(body)
                del self.memory[buffer]
            case ir.Require(condition, message):
                if not self.value(condition):
                    raise CallFailed(message)
            case _:
                assert isinstance(stmt, ir.Prefetch)

    def index(self, index: ir.Index) -> int:
        match index:
            case ir.Var():
                return int(self.values[index])
            case ir.Named(_, formula):
                return self.index(formula)
            case ir.FromValue(expr):
                return int(self.value(expr))
            case ir.IndexOp(op, left, right):
                a, b = self.index(left), self.index(right)
                if op in ("min", "max"):
                    return min(a, b) if op == "min" else max(a, b)
                return divmod(a, b)[op == "%"] if b else 0
        return index.const + sum(c * math.prod(map(self.index, m)) for m, c in index.terms)

    def value(self, expr: ir.Expr) -> Any:
        if expr not in self.computed:
            self.computed[expr] = self._value(expr)
        return self.computed[expr]

    def _value(self, expr: ir.Expr) -> Any:
        match expr:
            case ir.Load(buffer, indices):
                memory, at = self._element(buffer, indices)
                if not memory.is_set[at]:
                    raise UndefinedBehaviour(f"{buffer.name}{list(at)} is read before it is set")
                self.reads.add((memory, at))
                return memory.data[at]
            case ir.NonNegative(index):
                return np.bool_(self.index(index) >= 0)
            case ir.Binary(op, a, b) | ir.Compare(op, a, b):
                return _typed(_OPERATORS[op](self.value(a), self.value(b)), expr.dtype)
            case ir.Const():
                return _typed(expr.value, expr.dtype)
            case ir.FromIndex(index, dtype):
                return _typed(ir.const(self.index(index), dtype).value, dtype)
            case ir.Cast(operand, dtype):
                return _convert(self.value(operand), operand.dtype, dtype)
            case ir.Reinterpret(operand, dtype):
                return np.array(self.value(operand)).view(dtypes.to_numpy(dtype))[()]
            case ir.Call(name, args):
                function = _FUNCTIONS.get(name) or getattr(np, name)
                return _typed(function(*[np.float64(self.value(a)) for a in args]), expr.dtype)
            case ir.Select(condition, then, otherwise):
                return self.value(then if self.value(condition) else otherwise)
            case ir.PackedDot():
                return self.value(expr.spelled_out())
            case ir.Not(operand):
                return ~self.value(operand)
            case ir.And(parts):
                return np.all([self.value(part) for part in parts])
            case ir.Or(parts):
                return np.any([self.value(part) for part in parts])
            case ir.Trap(message):
                raise CallFailed(message)
        return self.values[expr]

    def _loop(self, loop: ir.For) -> None:
        independent = loop.kind in ir.INDEPENDENT_KINDS
        before = self.reads, self.writes
        reads: set[Element] = set()
        writes: set[Element] = set()
        for step in range(self.index(loop.start), self.index(loop.stop)):
            self.values[loop.var] = step
            if independent:
                self.reads, self.writes = set(), set()
            self.run(loop.body)
            if independent:
                if self.writes & reads or (self.reads | self.writes) & writes:
                    raise UndefinedBehaviour(f"the iterations of {loop.var.name} race")
                reads |= self.reads
                writes |= self.writes
        self.values.pop(loop.var, None)
        self.reads, self.writes = before
        self.reads |= reads
        self.writes |= writes

    def _store(self, store: ir.Store, value: Any) -> None:
        memory, at = self._element(store.buffer, store.indices)
        memory.data[at], memory.is_set[at] = value, True
        self.writes.add((memory, at))

    def _element(
        self, buffer: ir.Buffer, indices: tuple[ir.Index, ...]
    ) -> tuple[_Memory, tuple[int, ...]]:
        memory, at = self.memory[buffer], tuple(map(self.index, indices))
        if not all(0 <= i < extent for i, extent in zip(at, memory.data.shape, strict=True)):
            raise UndefinedBehaviour(f"{buffer.name}{list(at)} is outside {memory.data.shape}")
        return memory, at


def _typed(value: Any, dtype: str) -> Any:
    return dtypes.to_numpy(dtype).type(value)


def _convert(value: Any, source: str, dtype: str) -> Any:
    if source in dtypes.FLOATS and dtype in dtypes.INTEGERS:
        low, high = dtypes.integer_range(dtype)
        return _typed(0 if math.isnan(value) else int(min(max(float(value), low), high)), dtype)
    return np.array(value).astype(dtypes.to_numpy(dtype))[()]
