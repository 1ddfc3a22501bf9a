"""How much memory each level of a stage's loops touches: an estimate, for the cost model only."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tensorc import dtypes, ir
from tensorc.lowering.nest import Nest
from tensorc.lowering.program import Program

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "//": lambda a, b: b and a // b,
    "%": lambda a, b: b and a % b,
    "min": min,
    "max": max,
}


class FixedLoop(NamedTuple):
    var: ir.Var
    length: int
    kind: ir.LoopKind
    is_reduction: bool


class Sweep:
    """A stage's own loops, after those that it is computed at."""

    def __init__(self, nest: Nest, program: Program) -> None:
        loops = list(nest.loops)
        for around, level in nest.places_around():
            loops[:0] = around.loops[: level + 1]
        # Stages that bind one thread index share its variable.
        self.loops = [
            FixedLoop(loop.var, _length(loop.length), loop.kind, loop.axis.is_reduction)
            for loop in {loop.var: loop for loop in loops}.values()
            if _length(loop.length) > 1
        ]
        output = nest.op.outputs[0].buffer
        self.scope, self.item_bytes = nest.scope, dtypes.itemsize(output.dtype)
        self.region_bytes = self.item_bytes * math.prod(_length(w.length) for w in nest.region)
        self.steps = self.steps_from(0)
        self.needed = math.prod(map(_length, [*program.shape(output), *nest.definition.lengths]))

        accesses = {(load.buffer, load.indices): None for load in ir.find(nest.definition, ir.Load)}
        accesses[output, tuple(axis.index for axis in nest.op.axis)] = None
        # Where the axes stand at the start, and at the last step of each loop in turn.
        moves = [{}, *({loop.var: loop.length - 1} for loop in self.loops)]
        points = [{axis: _value(at, move) for axis, at in nest.point.items()} for move in moves]
        self._spans = [[_spans(index, points) for index in indices] for _, indices in accesses]
        sizes = [dtypes.itemsize(buffer.dtype) for buffer, _ in accesses]
        # The bytes that one run of the loops from each level inward touches.
        self.footprints = [
            sum(map(operator.mul, sizes, (self._elements(one, level) for one in self._spans)))
            for level in range(len(self.loops) + 1)
        ]

    def steps_from(self, level: int) -> int:
        return math.prod(loop.length for loop in self.loops[level:])

    def length_of(self, kind: ir.LoopKind) -> int:
        return math.prod(loop.length for loop in self.loops if loop.kind is kind)

    def outermost_within(self, capacity: int) -> int:
        fitting = (at for at, nbytes in enumerate(self.footprints) if nbytes <= capacity)
        return next(fitting, len(self.loops))

    def traffic(self, capacity: int) -> float:
        """The bytes that enter a cache. What one step of a loop leaves there, the next reuses."""
        level = max(self.outermost_within(capacity) - 1, 0)
        return self.footprints[level] * self.steps / self.steps_from(level)

    def strided_accesses(self) -> int:
        """Those that the innermost loop moves in a dimension other than their last."""
        if not self.loops:
            return 0
        return sum(any(spans[-1] for spans in access[:-1]) for access in self._spans)

    def _elements(self, access: Sequence[Sequence[int]], level: int) -> int:
        count = 1
        for spans in access:
            moving = [at for at in range(level, len(spans)) if spans[at]]
            steps = math.prod(self.loops[at].length for at in moving)
            count *= min(steps, 1 + sum(spans[level:]))
        return count


def _spans(index: ir.Index, points: Sequence[Mapping[ir.Var, int]]) -> list[int]:
    start, *ends = (_value(index, point) for point in points)
    return [abs(end - start) for end in ends]


def _length(length: ir.Index) -> int:
    return max(1, _value(length, {}))


def _value(index: ir.Index, known: Mapping[ir.Var, int]) -> int:
    """Other variables, and whatever depends on data, count as 0."""
    if isinstance(index, ir.Var):
        return known.get(index, 0)
    if isinstance(index, ir.IndexOp):
        return _OPERATIONS[index.op](_value(index.a, known), _value(index.b, known))
    if isinstance(index, ir.Named):
        return _value(index.formula, known)
    if isinstance(index, ir.FromValue):
        return 0
    total = index.const
    for monomial, coefficient in index.terms:
        for atom in monomial:
            coefficient *= _value(atom, known)
        total += coefficient
    return total
