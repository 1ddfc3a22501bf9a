"""This pass decides which of a kernel's threads do each stage's work."""

from dataclasses import replace

from tensorc import ir
from tensorc.lowering.schedule.loop_nest import Guard, GuardKind, LoopNest, LoopNests


def assign_threads(nests: LoopNests) -> LoopNests:
    """Guards each store, now that the size of the block is known."""
    private = {tensor for nest in nests if _is_private(nest) for tensor in nest.outputs}
    parents = {nest.attach_point.nest for nest in nests if nest.attach_point}
    guards = {
        nest: _thread_guards(nest, nest in parents or not private.isdisjoint(nest.inputs))
        for nest in nests
    }
    guarded: dict[LoopNest, LoopNest] = {}
    for nest in reversed(nests.nests):  # consumers first, so that a producer can attach to the copy
        at = nest.attach_point
        guarded[nest] = nest.with_guards(guards[nest], at and at._replace(nest=guarded[at.nest]))
    return replace(nests, nests=tuple(guarded[nest] for nest in nests))


def _thread_guards(nest: LoopNest, needs_every_thread: bool) -> list[Guard]:
    threads, guards, divided = nest.threads, [], set()
    for loop in nest.loops:
        if loop.var not in threads.of_block:
            continue
        if loop.length is not threads.lengths[loop.var]:
            if needs_every_thread:
                reason = (
                    f"its length is {loop.length}, but another stage of the kernel "
                    f"gives {loop.var.name} the length {threads.lengths[loop.var]}"
                )
                raise nest.stage.error("bind", loop.axis, reason)
            kind = GuardKind.REDUCTION if loop.axis.is_reduction else GuardKind.IDLE
            guards.append(Guard(nest.store_level, ir.less(loop.var, loop.length), kind))
        if not loop.axis.is_reduction:
            divided.add(loop.var)
        elif any(loop.var in index.vars for index in nest.element):
            reason = f"each {loop.var.name} needs a different element of it"
            raise nest.stage.error("bind", loop.axis, reason)

    # Where several threads would store one element of common memory, the first does.
    predicate = _store_predicate(nest)
    spare = [var for var in threads.of_block if var not in divided | predicate.vars]
    is_first = [] if _is_private(nest) else [ir.less(var, 1) for var in spare]
    return [*guards, Guard(nest.store_level, ir.all_of(predicate, *is_first), GuardKind.WRITER)]


def _is_private(nest: LoopNest) -> bool:
    return nest.scope not in ("global", "shared")


def _store_predicate(nest: LoopNest) -> ir.Expr:
    predicate, launched = nest.stage.store_predicate, nest.threads.vars
    owners = [nest, *[at.nest for at in nest.attach_points()]]
    bindings = [thread for owner in owners for thread in owner.stage.bindings.values()]
    indices = {thread.index: launched[thread.tag] for thread in bindings if thread.tag in launched}
    if not predicate.vars <= indices.keys() or ir.contains(predicate, ir.Load):
        reason = "it may use only the thread axes that the stage is bound to or computed under"
        raise nest.stage.error("set the store predicate of", None, reason)
    return ir.substitute(predicate, indices)
