"""Hopper's warpgroup MMA, `wgmma`, needs its own checks of a schedule, and its own waits.

Four warps run it together, straight from shared memory, and go on before it has finished. Its
intrinsic describes one warp's 16 rows, so the four must make one instruction between them.
"""

from collections.abc import Sequence

from tensorc import dtypes, ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import simplify
from tensorc.lowering.schedule.loop_nest import LoopNest
from tensorc.te.mma import K_STEP_BYTES, PANEL_BYTES, WARPS_PER_WARPGROUP

from .storage import Storage

MIN_STAGES = 3  # one is being filled, while two are being read
WAIT_FOR_LAST_STEP = ir.Invoke("tc_wgmma_wait<1>", ())
_WARP_ROWS = 16


def schedule_problem(storage: Storage, nest: LoopNest) -> str | None:
    """Returns why a nest can't use `wgmma`, or None if it can."""
    warp = nest.threads.warp
    if nest.threads.lengths[warp].value != WARPS_PER_WARPGROUP:
        return f"a loop of length {WARPS_PER_WARPGROUP} must be bound to threadIdx.y"
    operands = [storage.nest(tensor) for tensor in nest.inputs]
    at = operands[0].attach_point if operands[0] else None
    is_together = all(operand and operand.attach_point == at for operand in operands)
    if not (is_together and at and at.nest is nest and at.level >= nest.first_reduction):
        return "both operands must be computed at the same one of its reduction's loops"
    stages = {storage.num_stages(operand) for operand in operands if operand}
    if stages != {1} and min(stages) < MIN_STAGES:
        return f"give both operands double_buffer({MIN_STAGES}) or more, or neither any"
    return None


def group_corner(
    storage: Storage,
    nest: LoopNest,
    operand: int,
    tensor: ir.Buffer,
    corner: Sequence[ir.Index],
    facts: Facts,
) -> tuple[ir.Index, ...] | None:
    """Returns the corner of the warpgroup's tile, from one warp's, or None if there is none.

    The warps take consecutive rows of operand 0, and the same ones of operand 1.
    """
    assert nest.stage.tensorized
    first, k_axis = [*corner], nest.stage.tensorized[1].k_axes[operand]
    if operand == 0:
        first[-1 - k_axis] -= nest.threads.warp * _WARP_ROWS
    *outer, row, column = storage.in_region(tensor, first)
    column_step = (K_STEP_BYTES if k_axis else PANEL_BYTES) // dtypes.itemsize(tensor.dtype)
    used = {var for index in (*outer, row, column) for var in simplify(index, facts).vars}
    is_common = used.isdisjoint({nest.threads.warp, nest.threads.lane})
    is_aligned = all(simplify(rest, facts) is ir.ZERO for rest in (row % 8, column % column_step))
    return tuple(first) if is_common and is_aligned else None


def issue(instructions: ir.Stmt, fetch: ir.Stmt = ir.NOTHING) -> ir.Stmt:
    """Emits the barrier that hands the operands over, and then the instructions as one group.

    The next fetch starts first, since issuing a `wgmma` waits for those before it.
    """
    calls = [ir.Invoke(f"tc_{n}", ()) for n in ("fence_proxy_async", "wgmma_begin", "wgmma_commit")]
    publish, begin, commit = calls
    return ir.block(publish, ir.BARRIER, fetch, begin, instructions, commit)


def wait_for_all(storage: Storage, nest: LoopNest) -> ir.Stmt:
    """Waits for every `wgmma`, and keeps other uses of the accumulator from moving past."""
    accumulator = storage.buffer(nest.outputs[0])
    start = ir.Address(accumulator, (ir.ZERO,) * len(accumulator.shape))
    return ir.Invoke(f"tc_wgmma_settle<{accumulator.size}>", (start,))
