"""This pass gives the producers of TMA pipelines a warpgroup of their own.

    setup; barrier                      if first producer thread: setup
    for tile:                           barrier
      for k:                   =>       if threadIdx.z == the new warpgroup:
        producer: load                    if first producer thread: for tile: for k: load
        multiply                        else:
      store                               for tile: (for k: multiply); store

The producer needs few registers, so it gives the rest to the consumers.
"""

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocate, map_inner, rewrite_each
from tensorc.target.gpu import Gpu, register_budget


def specialize_warps(program: LoopProgram) -> LoopProgram:
    """Splits each kernel that still has a `Producer` into one branch for each role."""
    gpu = program.target.gpu
    assert gpu
    return program.rewrite(lambda launch: _specialize(launch, gpu), ir.Launch)


def _specialize(launch: ir.Launch, gpu: Gpu) -> ir.Launch | None:
    if ir.Producer not in launch.kinds:
        return None
    (lane, warp, group), consumers = launch.threads[3:], launch.lengths[5].const
    if (consumers + 1) * ir.WARPGROUP_SIZE > gpu.max_threads:
        raise ScheduleError(
            f"can't launch {launch.name!r}: it has no room for a producer warpgroup"
        )

    body, buffers = launch.body, list[ir.Buffer]()
    while isinstance(body, ir.Allocate):
        buffers.insert(0, body.buffer)
        body = body.body
    ends = (
        at for at, one in enumerate(body.inner) if isinstance(one, ir.Barrier | ir.ClusterBarrier)
    )
    first = next(ends) + 1
    setup, main = ir.block(*body.inner[:first]), ir.block(*body.inner[first:])

    is_producer = ir.non_negative(group - consumers)
    is_first = ir.all_of(ir.less(lane, 1), ir.less(warp, 1))
    setup = rewrite_each(
        setup, lambda x: ir.when(ir.all_of(is_producer, is_first), x.body), ir.Producer
    )
    produce = ir.when(is_first, _producer_part(main, launch))
    consume = rewrite_each(main, lambda _: ir.NOTHING, ir.Producer)
    consume = rewrite_each(
        consume, lambda _: ir.NamedBarrier(consumers * ir.WARPGROUP_SIZE), ir.Barrier
    )

    launched, fewer, more = register_budget(consumers)
    if more > launched:
        produce = ir.block(ir.SetMaxRegisters(fewer, False), produce)
        consume = ir.block(ir.SetMaxRegisters(more, True), consume)
    body = allocate(buffers, ir.block(setup, ir.If(is_producer, produce, consume)))
    return launch.with_body(body, (*launch.lengths[:5], launch.lengths[5] + 1))


def _producer_part(stmt: ir.Stmt, launch: ir.Launch) -> ir.Stmt:
    """Returns the producers in a statement, with the loops and the conditions round them."""
    if ir.Producer not in stmt.kinds:
        return ir.NOTHING
    # Every thread of the cluster must take the same steps, which the producer works out alone.
    threads = {*launch.threads[3:], *launch.threads[: int(launch.cluster > 1)]}
    for part in stmt.operands:
        if part.vars & threads or any(one.buffer.scope != "global" for one in ir.reads(part)):
            raise ScheduleError(
                f"can't launch {launch.name!r}: TMA loads depend on `{part}`, "
                "which the producer warpgroup can't share with the rest"
            )
    if isinstance(stmt, ir.Producer):
        return stmt.body
    kept = map_inner(stmt, lambda inner: _producer_part(inner, launch))
    if isinstance(kept, ir.Allocate) and kept.buffer not in {x.buffer for x in ir.writes(kept)}:
        return kept.body
    return kept
