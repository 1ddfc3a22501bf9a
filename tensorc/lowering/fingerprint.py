"""A hash of what a function computes, whatever its schedule, its names and its packed copies.

Records are stored under it, so its value for a given compute must never change.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from .. import ir
from ..arith.facts import Facts
from ..arith.simplify import simplify
from ..te.definition import Definition
from ..te.extern import ExternOp
from ..te.schedule import create_schedule
from ..te.tensor import ComputeOp, Tensor
from .arguments import read_arguments
from .inline import inline
from .program import read_program


def fingerprint(args: Sequence[Any]) -> str:
    arguments = read_arguments(args)
    outputs = [arg for arg in args if isinstance(arg, Tensor) and arg.is_computed]
    schedule = create_schedule(outputs)
    whole = {t.op for s in schedule.stages if isinstance(s.op, ExternOp) for t in s.op.inputs}
    for stage in schedule.stages:
        is_kept = stage.is_output or stage.op in whole
        if isinstance(stage.op, ComputeOp) and not (is_kept or stage.op.definition.reducer):
            stage.compute_inline()
    program = read_program(schedule, arguments, {})
    inline(program)

    hasher = _Hasher()
    parts: list[Any] = [arguments.sizes, arguments.params]
    for stage, definition in program.definitions.items():
        op = stage.compute_op("hash")
        axes = tuple(axis.index for axis in (*op.axis, *op.reduce_axis))
        buffers = tuple(tensor.buffer for tensor in op.outputs)
        parts += [buffers, axes, simplify(definition, _inside(op, definition, program.facts))]
    # Given statements have no schedule to leave out.
    parts += [(tuple(t.buffer for t in op.outputs), op.body) for op in program.externs]
    return hasher.digest(tuple(parts))[:16]


def _inside(op: ComputeOp, definition: Definition, facts: Facts) -> Facts:
    for axis in op.axis:
        facts = facts.in_loop(axis.index, ir.ZERO, axis.length)
    for axis, start, length in zip(
        op.reduce_axis, definition.starts, definition.lengths, strict=True
    ):
        # Not `in_loop`: that the reduction isn't empty is no fact about the rest of the compute.
        facts = facts.assume(ir.within(axis.index - start, length))
    return facts


class _Hasher:
    """Variables and buffers count by their order of appearance."""

    def __init__(self) -> None:
        self._known: dict[Any, str] = {}
        self._named = 0

    def digest(self, thing: Any) -> str:
        if isinstance(thing, tuple):
            return hashlib.sha256(" ".join(map(self.digest, thing)).encode()).hexdigest()
        if not isinstance(thing, ir.Node | ir.Buffer):
            return repr(thing)
        if thing not in self._known:
            self._known[thing] = self.digest(self._parts(thing))
        return self._known[thing]

    def _parts(self, thing: ir.Node | ir.Buffer) -> tuple[Any, ...]:
        if isinstance(thing, ir.Var | ir.Scalar | ir.Buffer):
            self._named += 1
            return self._named, getattr(thing, "dtype", None), getattr(thing, "shape", None)
        return type(thing).__name__, *thing.fields
