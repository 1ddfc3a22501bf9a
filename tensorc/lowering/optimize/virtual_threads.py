"""This pass interleaves virtual threads, by sinking their loop to each statement.

for v in vthread(2):            copy shared
  copy shared           =>      for k:
  for k: sum += ...               for v in unrolled(2): sum[v] += ...

What is the same for every virtual thread is done, and kept, only once.
"""

from collections.abc import Iterator
from dataclasses import replace

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocations, map_inner, relayout


def interleave_virtual_threads(program: LoopProgram) -> LoopProgram:
    """Sinks each `vthread` loop to the statements that use it, and unrolls it there."""
    return program.rewrite(_interleave, ir.For)


def _interleave(loop: ir.For) -> ir.Stmt | None:
    if loop.kind is not ir.LoopKind.VIRTUAL:
        return None
    if loop.length is None:
        raise ScheduleError(f"can't bind axis {loop.var.name!r} to vthread: its length varies")
    private = _private_buffers(loop)
    new = {one: replace(one, shape=(loop.stop, *one.shape)) for one in private}
    return _sink_loop(loop, relayout(loop.body, new, lambda _, indices: (loop.var, *indices)))


def _private_buffers(loop: ir.For) -> list[ir.Buffer]:
    """Returns the buffers allocated in the loop whose contents differ between its iterations."""
    allocated = allocations(loop.body)
    writes = list(_writes(loop.body, ()))
    private: list[ir.Buffer] = []

    def differs(node: ir.Node) -> bool:
        return loop.var in node.vars or any(x.buffer in private for x in ir.find(node, ir.Load))

    while found := [
        buffer
        for buffers, causes in writes
        for buffer in buffers
        if buffer in allocated
        and buffer not in private
        and (any(map(differs, causes)) or any(other in private for other in buffers))
    ]:
        private += dict.fromkeys(found)
    return private


def _writes(
    stmt: ir.Stmt, around: tuple[ir.Node, ...]
) -> Iterator[tuple[list[ir.Buffer], tuple[ir.Node, ...]]]:
    """Yields the buffers that each statement writes, with all that decides what it writes there."""
    if isinstance(stmt, ir.Store | ir.TupleStore | ir.Instruction):
        yield [element.buffer for element in ir.writes(stmt)], (*around, stmt)
    else:
        for inner in stmt.inner:
            yield from _writes(inner, around + stmt.operands)


def _sink_loop(loop: ir.For, stmt: ir.Stmt) -> ir.Stmt:
    if loop.var not in stmt.vars:
        return stmt
    is_compound = isinstance(stmt, ir.Block | ir.Allocate | ir.If | ir.Producer) or (
        isinstance(stmt, ir.For)
        and (stmt.kind is not ir.LoopKind.VECTORIZED or ir.contains(stmt, ir.Allocate, ir.Barrier))
    )
    if is_compound and not any(loop.var in part.vars for part in stmt.operands):
        return map_inner(stmt, lambda inner: _sink_loop(loop, inner))
    return ir.For(loop.var, loop.start, loop.stop, ir.LoopKind.UNROLLED, stmt)
