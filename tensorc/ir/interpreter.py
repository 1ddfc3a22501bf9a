"""The interpreter defines what the IR means by running it, and stops at anything undefined.

It traps reads and writes out of bounds, reads of uninitialized memory, misaligned copies, races
between iterations, blocks or threads, and barriers that some threads miss. It is slow, and knows
none of a target's own functions or instructions.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorc import dtypes, ir

Position = tuple[int, ...]
Element = tuple["Memory", Position]

_OPERATORS: dict[str, Callable[..., object]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide,
    "%": np.remainder, "min": np.minimum, "max": np.maximum, "&": np.bitwise_and,
    "|": np.bitwise_or, "^": np.bitwise_xor, "<<": np.left_shift, ">>": np.right_shift,
    "<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "erf": math.erf,
    "exp10": lambda x: np.power(10.0, x),
    "round": lambda x: np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
}


class CallFailed(Exception):
    """The program refused its arguments, as the compiled one would."""


class UndefinedBehaviour(Exception):
    """The program did something undefined, which is a bug in the compiler."""


def interpret(function: ir.Function, args: Sequence[Any], sizes: Sequence[int] = ()) -> None:
    """Runs the function on NumPy arrays and scalars, with a value for each of its sizes."""
    machine = Machine(dict(zip(function.sizes, sizes, strict=True)), {})
    for param, arg in zip(function.params, args, strict=True):
        if isinstance(param, ir.Buffer):
            machine.memory[param] = Memory(param.name, arg, is_set=True)
        elif isinstance(param, ir.FromIndex):
            machine.values[param.index] = int(arg)
        else:
            machine.values[param] = _typed(arg, param.dtype)
    with np.errstate(all="ignore"):
        for wait in machine.run(function.body):
            raise UndefinedBehaviour(f"`{wait}` is outside a launch")


class Memory:
    """A Memory is an array that checks its bounds, and knows which elements are initialized."""

    def __init__(self, name: str, data: np.ndarray, is_set: bool) -> None:
        self.name, self._data, self._is_set = name, data, np.full(data.shape, is_set)

    def read(self, at: Position, accesses: Accesses) -> Any:
        self._check_bounds(at)
        if not self._is_set[at]:
            raise UndefinedBehaviour(f"{self.name}{list(at)} is read before it is set")
        accesses.reads.add((self, at))
        return self._data[at]

    def write(self, at: Position, value: np.generic, accesses: Accesses) -> None:
        self._check_bounds(at)
        self._data[at], self._is_set[at] = value, True
        accesses.writes.add((self, at))

    def _check_bounds(self, at: Position) -> None:
        for index, length in zip(at, self._data.shape, strict=True):
            if not 0 <= index < length:
                raise UndefinedBehaviour(f"{self.name}{list(at)} is outside {self._data.shape}")


class Accesses:
    """Accesses are the read set and the write set of an iteration, a thread or a block."""

    def __init__(self) -> None:
        self.reads: set[Element] = set()
        self.writes: set[Element] = set()

    def add_concurrent(self, parts: Iterable[Accesses], who: str) -> None:
        """Adds the accesses of parts that ran concurrently, and reports any race between them."""
        reads: set[Element] = set()
        writes: set[Element] = set()
        for part in parts:
            for memory, at in (part.writes & reads) | ((part.reads | part.writes) & writes):
                raise UndefinedBehaviour(f"{who} race for {memory.name}{list(at)}")
            reads |= part.reads
            writes |= part.writes
        self.reads |= reads
        self.writes |= writes


class Evaluator:
    """An Evaluator computes indices and values for one thread."""

    def __init__(
        self, values: dict[ir.Node, Any], memory: dict[ir.Buffer, Memory], thread: int = 0
    ) -> None:
        self.values, self.memory, self.thread = values, memory, thread
        self.accesses = Accesses()
        self.computed: dict[ir.Expr, np.generic] = {}  # the values within the current statement
        # The operands of this statement's shuffles: this thread's, and every thread's.
        self.shuffled: dict[ir.Shuffle, np.generic] = {}
        self.block_shuffled: list[dict[ir.Shuffle, np.generic]] = []

    def position(self, indices: Sequence[ir.Index]) -> Position:
        return tuple(map(self.index, indices))

    def index(self, index: ir.Index) -> int:
        match index:
            case ir.Var():
                return int(self.values[index])
            case ir.Sum(terms, total):
                for monomial, term in terms:
                    for atom in monomial:
                        term *= self.index(atom)
                    total += term
                return total
            case ir.Named(_, formula):
                return self.index(formula)
            case ir.FromValue(expr):
                return int(self.value(expr))
        op, left, right = index.fields
        a, b = self.index(left), self.index(right)
        if op in ("min", "max"):
            return min(a, b) if op == "min" else max(a, b)
        if b == 0:
            return 0
        return a // b if op == "//" else a % b

    def value(self, expr: ir.Expr) -> Any:
        if expr not in self.computed:
            self.computed[expr] = self._value(expr)
        return self.computed[expr]

    def _value(self, expr: ir.Expr) -> Any:
        match expr:
            case ir.Load(buffer, indices):
                return self.memory[buffer].read(self.position(indices), self.accesses)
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
                return self.value(expr.expand())
            case ir.Not(operand):
                return ~self.value(operand)
            case ir.And(parts):
                return np.all([self.value(part) for part in parts])
            case ir.Or(parts):
                return np.any([self.value(part) for part in parts])
            case ir.Shuffle(_, lane, width):
                source = self.thread - self.thread % width + self.index(lane)
                return self.block_shuffled[source][expr]
            case ir.Trap(message):
                raise CallFailed(message)
        return self.values[expr]


def _typed(value: object, dtype: str) -> np.generic:
    scalar: np.generic = dtypes.to_numpy(dtype).type(value)
    return scalar


def _convert(value: Any, source: str, dtype: str) -> Any:
    if source in dtypes.FLOATS and dtype in dtypes.INTEGERS:
        low, high = dtypes.integer_range(dtype)
        return _typed(0 if math.isnan(value) else int(min(max(float(value), low), high)), dtype)
    return np.array(value).astype(dtypes.to_numpy(dtype))[()]


class Machine(Evaluator):
    """A Machine runs statements. A GPU's thread is a generator, which yields where it waits."""

    shared: dict[ir.Buffer, Memory] | None = None  # the block's shared memory, in a launch

    def run(self, stmt: ir.Stmt) -> Iterator[ir.Stmt]:
        self.computed = {}
        match stmt:
            case ir.Store():
                yield from self._store(stmt, [stmt])
            case ir.TupleStore(stores):
                yield from self._store(stmt, stores)
            case ir.Block(stmts):
                for inner in stmts:
                    yield from self.run(inner)
            case ir.For():
                yield from self._loop(stmt)
            case ir.If(condition, then, otherwise):
                yield from self.run(then if self.value(condition) else otherwise)
            case ir.Allocate(buffer, body):
                self._allocate(buffer)
                yield from self.run(body)
                del self.memory[buffer]
            case ir.Require(condition, message):
                if not self.value(condition):
                    raise CallFailed(message)
            case ir.Launch():
                self._launch(stmt)
            case ir.Barrier():
                yield stmt
            case ir.Copy():
                self._copy(stmt)
            case ir.Commit() | ir.Wait() | ir.Prefetch():
                pass  # Copies end at once here.
            case _:
                raise NotImplementedError(f"can't interpret `{stmt}`")

    def _store(self, stmt: ir.Stmt, stores: Sequence[ir.Store]) -> Iterator[ir.Stmt]:
        if ir.Shuffle in stmt.kinds:
            self.shuffled = {one: self.value(one.operand) for one in ir.find(stmt, ir.Shuffle)}
            yield stmt
        for store, value in [(store, self.value(store.value)) for store in stores]:
            self.memory[store.buffer].write(self.position(store.indices), value, self.accesses)

    def _copy(self, copy: ir.Copy) -> None:
        (to,), (source,) = self.position(copy.to.indices), self.position(copy.source.indices)
        if to % copy.count or source % copy.count:
            raise UndefinedBehaviour(f"`{copy}` is misaligned")
        for step in range(copy.count):
            value = self.memory[copy.source.buffer].read((source + step,), self.accesses)
            self.memory[copy.to.buffer].write((to + step,), value, self.accesses)

    def _allocate(self, buffer: ir.Buffer) -> None:
        data = np.empty(self.position(buffer.shape), dtypes.to_numpy(buffer.dtype))
        memory = Memory(buffer.name, data, is_set=False)
        if buffer.scope == "shared" and self.shared is not None:
            memory = self.shared.setdefault(buffer, memory)
        self.memory[buffer] = memory

    def _loop(self, loop: ir.For) -> Iterator[ir.Stmt]:
        is_independent, before, steps = loop.kind in ir.INDEPENDENT_KINDS, self.accesses, []
        for step in range(self.index(loop.start), self.index(loop.stop)):
            self.values[loop.var] = step
            if is_independent:
                self.accesses = Accesses()
                steps.append(self.accesses)
            yield from self.run(loop.body)
        self.values.pop(loop.var, None)
        if is_independent:
            self.accesses = before
            before.add_concurrent(steps, f"the iterations of {loop.var.name}")

    def _launch(self, launch: ir.Launch) -> None:
        lengths = self.position(launch.lengths)
        blocks = []
        for block in _points(lengths[:3]):
            threads, shared = [], dict[ir.Buffer, Memory]()
            for number, thread in enumerate(_points(lengths[3:])):
                machine = Machine(dict(self.values), dict(self.memory), number)
                machine.values.update(zip(launch.threads, block + thread, strict=True))
                machine.shared = shared
                threads.append(machine)
            blocks.append(_run_block(launch, threads))
        self.accesses.add_concurrent(blocks, f"the blocks of {launch.name}")


def _points(lengths: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yields the points of a grid with the first index fastest, as threads are numbered."""
    return (point[::-1] for point in itertools.product(*map(range, lengths[::-1])))


def _run_block(launch: ir.Launch, threads: Sequence[Machine]) -> Accesses:
    accesses, running = Accesses(), [thread.run(launch.body) for thread in threads]
    while True:
        waits = {next(one, None) for one in running}
        if len(waits) > 1:
            raise UndefinedBehaviour(f"the threads of {launch.name} wait at different places")
        block_shuffled = [thread.shuffled for thread in threads]
        for thread in threads:
            thread.block_shuffled = block_shuffled
        if waits <= {ir.BARRIER, None}:
            accesses.add_concurrent([one.accesses for one in threads], f"threads of {launch.name}")
            for thread in threads:
                thread.accesses = Accesses()
        if waits <= {None}:
            return accesses
