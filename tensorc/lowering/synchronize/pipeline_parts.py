"""Both kinds of software pipeline have a fetch and a body, and may issue `wgmma`."""

from collections.abc import Mapping
from typing import NamedTuple

from tensorc import ir
from tensorc.lowering.loop_utils import relayout


class Pipeline(NamedTuple):
    """A Pipeline is a loop that is taken apart: where `guard` holds, it runs `fetch` and `body`."""

    loop: ir.For
    stages: int
    staged: Mapping[ir.Buffer, ir.Buffer]  # what the fetch fills, each with a slot for every stage
    guard: ir.Expr
    fetch: ir.Stmt
    body: ir.Stmt

    def in_slot(self, stmt: ir.Stmt, slot: ir.Index) -> ir.Stmt:
        return relayout(stmt, self.staged, lambda _, indices: (slot, *indices))


def is_only_wgmma(stmt: ir.Stmt) -> bool:
    """Returns whether a statement does nothing but `wgmma`, so that they can be one group."""
    kinds = {kind for kind in stmt.kinds if issubclass(kind, ir.Stmt)}
    return kinds - {ir.Block, ir.For, ir.If} == {ir.WarpgroupMma}


def issue(instructions: ir.Stmt) -> ir.Stmt:
    """Starts `wgmma` instructions as one group, which goes on in the background."""
    return ir.block(ir.WarpgroupFence(), instructions, ir.Commit(ir.AsyncKind.WGMMA))


def drain(instructions: ir.Stmt) -> ir.Stmt:
    """Waits for every `wgmma`, and keeps other uses of these ones' accumulators on their side."""
    accumulators = dict.fromkeys(one.buffer for one in ir.writes(instructions))
    return ir.block(*[ir.WarpgroupDrain(ir.start_of(one), one.size.const) for one in accumulators])
