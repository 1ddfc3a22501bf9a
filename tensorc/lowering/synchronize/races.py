"""The race check refuses a script's kernel in which two threads race, despite its barriers.

It follows some threads through the kernel with real indices, so a refusal always has an example.
It doesn't see what depends on data, nor every thread and step of a large kernel.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from tensorc import dtypes, ir
from tensorc.errors import ScheduleError
from tensorc.lowering.emit.instructions import spans
from tensorc.lowering.gpu import produced_buffers
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocations

_SIZES = (1 << 16, 1024, 64)  # a size that isn't fixed takes the first that the asserts allow
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max,
    "&": operator.and_, "|": operator.or_, "^": operator.xor,
    "//": lambda a, b: b and a // b, "%": lambda a, b: b and a % b,
    "<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64,
    "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip

# A number, or else a token that is equal for values that come about in the same way.
_Value: TypeAlias = int | tuple[int]
_Position: TypeAlias = tuple[int, ...]  # in the order of THREAD_TAGS


class _Access(NamedTuple):
    buffer: ir.Buffer
    indices: tuple[_Value, ...]
    barriers: int  # how many came before it
    written: _Value | None  # None for a read
    is_async: bool  # whether it is unordered even with the thread's own


class _Effort(NamedTuple):
    first_steps: int  # of a loop; then comes its last
    thread_budget: int  # values that are computed
    kernel_budget: int


_USUAL = _Effort(6, 2_000, 20_000)
# Such a kernel has deep nests of loops, and stores its results only after them all.
_WITH_FRAGMENTS = _Effort(1, 10_000, 40_000)


class _OutOfBudget(Exception):
    pass


def check_races(program: LoopProgram) -> LoopProgram:
    """Refuses a script's kernel in which some threads are seen to race."""
    conditions = [one.condition for one in program.requirements]
    allowed = (n for n in _SIZES if all(_Thread({}, n).value(one) == 1 for one in conditions))
    scripts = [launch for launch in ir.find(program.body, ir.Launch) if launch.is_script]
    size = next(allowed, None) if scripts else None
    for launch in scripts:
        _check(launch, size)
    return program


def _check(launch: ir.Launch, size: int | None) -> None:
    lengths = [_Thread({}, size).value(length) for length in launch.lengths]
    seen: dict[object, list[tuple[_Position, _Value | None]]] = {}
    has_fragments = any(one.scope in ir.FRAGMENT_SCOPES for one in allocations(launch))
    effort, evaluations = _WITH_FRAGMENTS if has_fragments else _USUAL, 0
    for position in _positions([n if isinstance(n, int) else 0 for n in lengths]):
        thread = _Thread(dict(zip(launch.threads, position, strict=True)), size, effort)
        with suppress(_OutOfBudget):
            thread.run(launch.body)
        for buffer, indices, barriers, written, is_async in thread.accesses:
            # Only shared memory is ordered by a barrier on every back end.
            among = (position[:3], barriers) if buffer.scope == "shared" else None
            earlier = seen.setdefault((buffer, indices, among), [])
            for other, other_written in earlier:
                if (other != position or is_async) and other_written != written:
                    both = (other, other_written), (position, written)
                    raise _error(launch, buffer, indices, both)
            if len(earlier) < 2 or written is not None:
                earlier.append((position, written))
        if (evaluations := evaluations + thread.evaluations + 1) > effort.kernel_budget:
            return


def _positions(lengths: Sequence[int]) -> Iterator[_Position]:
    """Yields the first thread, then those that it is likeliest to race with, then the rest."""
    if min(lengths) < 1:
        return
    likely = [
        tuple(min(step, length - 1) if at == axis else 0 for at in range(len(lengths)))
        for step in (0, 1, 2**62, *(2**power for power in range(1, 10)))
        for axis, length in enumerate(lengths)
    ]
    yield from dict.fromkeys(likely)
    every = itertools.product(*(range(min(length, 1024)) for length in lengths))
    yield from itertools.filterfalse(set(likely).__contains__, every)


def _error(
    launch: ir.Launch,
    buffer: ir.Buffer,
    indices: Sequence[_Value],
    accesses: Sequence[tuple[_Position, _Value | None]],
) -> ScheduleError:
    def describe(position: _Position, written: _Value | None) -> str:
        axes = zip(ir.THREAD_TAGS, position, launch.lengths, strict=True)
        thread = ", ".join(f"{tag}={at}" for tag, at, length in axes if length is not ir.ONE)
        return f"{'read' if written is None else 'written'} by ({thread})"

    advice = (
        "no barrier can part them; read it into a name first, where all threads take one path"
        if buffer.scope == "shared"
        else "global memory passes values only from one kernel to the next; use a shared buffer"
    )
    if accesses[0][0] == accesses[1][0]:
        advice = "a pipeline's copies end in any order, so fill each element once"
    return ScheduleError(
        f"can't launch {launch.name!r}: threads race on `{buffer.name}{list(indices)}`, which is "
        f"{' and '.join(describe(*one) for one in accesses)}: {advice}"
    )


class _Thread:
    """A _Thread runs a kernel symbolically at one position, and records its accesses."""

    def __init__(
        self, values: dict[ir.Node, _Value], size: int | None, effort: _Effort = _USUAL
    ) -> None:
        self.accesses: list[_Access] = []
        self.evaluations = 0
        self._values, self._size, self._effort = values, size, effort
        self._identity = hash(tuple(values.values()))
        self._locals: dict[ir.Buffer, dict[object, _Value]] = {}
        self._computed: dict[ir.Node, _Value] = {}  # in this statement
        self._barriers = 0
        self._filled: frozenset[ir.Buffer] = frozenset()  # by the current `Producer`

    def run(self, stmt: ir.Stmt) -> None:
        if self.evaluations > self._effort.thread_budget:
            raise _OutOfBudget
        self._computed = {}
        match stmt:
            case ir.Barrier():
                self._barriers += 1
            case ir.Producer(_, body):  # Pipelining will part it from the rest of its loop.
                outer, self._filled = self._filled, produced_buffers(stmt)
                self.run(ir.block(ir.BARRIER, body, ir.BARRIER))
                self._filled = outer
            case ir.Store(buffer, indices, value):
                self._access(buffer, indices, self.value(value))
            case ir.Instruction():
                for end in [end for ends in spans(stmt) for end in ends]:
                    if end.buffer.scope == "shared":  # which tensor cores only read
                        self._access(end.buffer, end.indices, None)
                self._skip(stmt)
            case ir.If(test, then, otherwise) if isinstance(truth := self.value(test), int):
                self.run(then if truth else otherwise)
            case ir.For():
                self._loop(stmt)
            case ir.Block(stmts):
                for inner in stmts:
                    self.run(inner)
            case ir.Allocate(buffer, body):
                self._locals.pop(buffer, None)
                self.run(body)
            case _:
                self._skip(stmt)

    def value(self, node: ir.Node) -> _Value:
        if node not in self._computed:
            self.evaluations += 1
            self._computed[node] = self._value(node)
        return self._computed[node]

    def _loop(self, loop: ir.For) -> None:
        start, stop = self.value(loop.start), self.value(loop.stop)
        if not (isinstance(start, int) and isinstance(stop, int)):
            self._skip(loop)
            return
        for step in range(start, min(stop, start + self._effort.first_steps + 1)):
            if step == start + self._effort.first_steps < stop - 1:
                self._skip(loop)
                step = stop - 1
            self._values[loop.var] = step
            self.run(loop.body)

    def _skip(self, stmt: ir.Stmt) -> None:
        if ir.contains(stmt, ir.Barrier, ir.Producer):
            self._barriers += 1
        for element in ir.writes(stmt):
            self._locals.pop(element.buffer, None)

    def _access(self, buffer: ir.Buffer, at: Sequence[ir.Index], written: _Value | None) -> _Value:
        indices = tuple(map(self.value, at))
        is_known = all(isinstance(index, int) for index in indices)
        unknown = (hash((buffer, indices)),)
        if buffer.scope in ("global", "shared"):
            if is_known:
                is_async = buffer in self._filled
                self.accesses.append(_Access(buffer, indices, self._barriers, written, is_async))
            return unknown
        if buffer.scope in ir.FRAGMENT_SCOPES:  # Each warp has its own, with the same indices.
            unknown = (hash((unknown, self._identity)),)
        elements = self._locals.setdefault(buffer, {})
        if written is not None:
            if not is_known:
                elements.clear()
            elements[indices] = written
        return elements.get(indices, unknown)

    def _value(self, node: ir.Node) -> _Value:
        match node:
            case ir.Var():
                return self._values.get(node, (hash(node),) if self._size is None else self._size)
            case ir.Const(int(literal)):
                return literal
            case ir.Load(buffer, indices) if not isinstance(node, ir.Address):
                return self._access(buffer, indices, None)
            case ir.Select(condition, then, otherwise):
                if isinstance(truth := self.value(condition), int):
                    return self.value(then if truth else otherwise)
                return (hash((node, truth)),)
        operands = [self.value(child) for child in node.children]
        numbers = [one for one in operands if isinstance(one, int)]
        is_float = isinstance(node, ir.Expr) and node.dtype in dtypes.FLOATS
        number = None if is_float or numbers != operands else self._number(node, numbers)
        return (hash((node, *operands)),) if number is None else number

    def _number(self, node: ir.Node, operands: list[int]) -> int | None:
        match node:
            case ir.Sum(terms, const):
                known = dict(zip(node.children, operands, strict=True))
                return const + sum(c * math.prod(known[x] for x in atoms) for atoms, c in terms)
            case ir.IndexOp(op):
                return _OPERATORS[op](*operands)
            case ir.Binary(op) | ir.Compare(op):
                return int(ir.const(_OPERATORS[op](*operands), node.dtype).value)
            case ir.Cast():
                return int(ir.const(operands[0], node.dtype).value)
            case ir.Named() | ir.FromValue() | ir.FromIndex():
                return operands[0]
            case ir.NonNegative():
                return int(operands[0] >= 0)
            case ir.Not():
                return int(not operands[0])
            case ir.And() | ir.Or():
                return int((all if isinstance(node, ir.And) else any)(operands))
        return None
