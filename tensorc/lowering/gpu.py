"""Several phases ask about a GPU kernel's async copies, shared memory and divergence."""

from tensorc import ir
from tensorc.runtime.abi import ALIGNMENT
from tensorc.target import Gpu

from .loop_utils import allocations


def has_async_copies(gpu: Gpu) -> bool:
    """Returns whether the GPU has `cp.async`, which came with Ampere."""
    return gpu.capability >= 80


def shared_layout(launch: ir.Launch) -> tuple[dict[ir.Buffer, int], int]:
    """Returns the offset of each shared buffer, and the bytes that they take in all."""
    starts, total = {}, 0
    # Whole KiBs go first, which keeps them aligned as `wgmma` and TMA need.
    for buffer in sorted(allocations(launch), key=lambda one: one.nbytes.const % 1024 != 0):
        if buffer.scope == "shared":
            starts[buffer] = total
            total += -(-max(buffer.nbytes.const, 1) // ALIGNMENT) * ALIGNMENT
    return starts, total


def produced_buffers(producer: ir.Producer) -> frozenset[ir.Buffer]:
    """Returns the shared buffers that a producer fills for others."""
    written = {one.buffer for one in ir.writes(producer) if one.buffer.scope == "shared"}
    return frozenset(written.difference(allocations(producer)))


def pipelined_buffers(launch: ir.Launch) -> set[ir.Buffer]:
    """Returns the shared buffers that are filled ahead of their use, by any loop of a kernel."""
    ahead = [one for one in ir.find(launch, ir.Producer) if one.stages > 1]
    return {buffer for one in ahead for buffer in produced_buffers(one)}


class Divergence:
    """Divergence is the analysis of which values may differ between a block's threads."""

    def __init__(self, body: ir.Stmt, threads: frozenset[ir.Var]) -> None:
        self._threads = threads
        # The local buffers whose contents may not be the same in all threads.
        self._varying = {at.buffer for at in ir.find(body, ir.Address)}
        count = -1
        while count != len(self._varying):
            count = len(self._varying)
            self._visit(body, diverged=False)

    def differs(self, part: ir.Node) -> bool:
        buffers = [load.buffer for load in ir.find(part, ir.Load) if load.buffer.scope != "global"]
        return not part.vars.isdisjoint(self._threads) or any(
            buffer.scope != "local" or buffer in self._varying for buffer in buffers
        )

    def _visit(self, stmt: ir.Stmt, diverged: bool) -> None:
        diverged = diverged or any(map(self.differs, stmt.operands))
        if diverged and isinstance(stmt, ir.Store):
            self._varying.add(stmt.buffer)
        for inner in stmt.inner:
            self._visit(inner, diverged)
