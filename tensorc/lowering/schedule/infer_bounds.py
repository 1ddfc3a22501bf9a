"""Bound inference finds the region of its tensor that each stage computes, and so its loops."""

from collections.abc import Iterable, Sequence

from tensorc import ir
from tensorc.arith.interval import Interval, interval_of, union
from tensorc.arith.simplify import simplify
from tensorc.lowering.program import Program
from tensorc.te.stage import Stage

from .loop_nest import AttachPoint, LoopNest, LoopNests, Range, choose_scope


def infer_bounds(program: Program) -> LoopNests:
    """Makes the loop nest of each stage, from the consumers back to the producers."""
    nests: dict[Stage, LoopNest] = {}
    for stage in reversed(list(program.definitions)):
        buffers = [tensor.buffer for tensor in stage.op.outputs]
        point = _attach_point(stage, nests)
        region = [Range(ir.ZERO, length) for length in program.shape(buffers[0])]
        if point and stage.own_region:
            for at, (start, length) in enumerate(stage.own_region):
                base = ir.substitute(ir.substitute(start, program.fixed), point.nest.axis_values)
                region[at] = Range(base, ir.as_index(length))
        elif point:
            readers = [nest for nest in nests.values() if _reads(nest.definition, buffers)]
            for reader in readers:
                _check_reader(stage, point, reader, buffers)
            scope = choose_scope(stage, program.gpu)
            region = accessed_region(program, buffers, readers, point, scope)
        nests[stage] = LoopNest(program, stage, region, point)
    return LoopNests(program, tuple(reversed(nests.values())))


def accessed_region(
    program: Program,
    buffers: Sequence[ir.Buffer],
    users: Iterable[LoopNest],
    point: AttachPoint,
    scope: str = "local",
) -> list[Range]:
    """Returns a box around all that `users` access of the buffers in one iteration at `point`."""
    shape = program.shape(buffers[0])
    facts = point.nest.facts_at(point.level)
    covered: list[list[Interval | None]] = [[] for _ in shape]
    threads = point.nest.threads
    sharing = threads.sharing(scope)

    def is_relaxed(at: AttachPoint) -> bool:
        """Returns whether the buffers must hold what every iteration of this loop uses."""
        loop = at.loop
        if loop.var in threads.of_block:
            return loop.var in sharing
        is_inner = at.level > point.level if at.nest is point.nest else at.nest.is_inside(point)
        return is_inner or loop.var in sharing

    for user in users:
        axis_values, running = user.relax(is_relaxed)
        running |= {var: n for var, n in threads.lengths.items() if var in sharing}
        for nest, _ in user.attach_points():
            for level, loop in enumerate(nest.loops):
                if is_relaxed(AttachPoint(nest, level)):
                    running.setdefault(loop.var, loop.length)
        accesses = [load.indices for load in _reads(user.definition, buffers)]
        if user.outputs[0] in buffers:
            accesses.append(tuple(axis.index for axis in user.op.axis))
        for indices in accesses:
            for intervals, index in zip(covered, indices, strict=True):
                index, inside = ir.substitute(index, axis_values), facts
                for var in sorted(index.vars & running.keys(), key=lambda var: var.serial):
                    inside = inside.in_loop(var, ir.ZERO, running[var])
                intervals.append(interval_of(simplify(index, inside), running, facts))
    return [_enclosing_range(program, point, *pair) for pair in zip(covered, shape, strict=True)]


def _enclosing_range(
    program: Program, point: AttachPoint, intervals: list[Interval | None], full_length: ir.Index
) -> Range:
    if not intervals:
        return Range(ir.ZERO, ir.ZERO)  # fixed sizes or inlining have folded every read away
    known = [interval for interval in intervals if interval]
    if len(known) == len(intervals):
        facts = point.nest.facts_at(point.level)
        base, span = (simplify(index, facts) for index in union(known))
        is_invariant = span.vars <= set(program.arguments.sizes) and ir.FromValue not in span.kinds
        # A GPU's temporaries need a constant size, even if that is more than the whole dimension.
        # So do the tiles of an empty one, or they would no longer match their instructions.
        must_keep = program.gpu and span.value is not None and not full_length.value
        if is_invariant and (must_keep or facts.lower_bound(span + 1 - full_length) < 0):
            return Range(base, simplify(ir.maximum(span + 1, 0), program.facts))
    return Range(ir.ZERO, full_length)


def _reads(node: ir.Node, buffers: Sequence[ir.Buffer]) -> list[ir.Load]:
    return [load for load in ir.find(node, ir.Load) if load.buffer in buffers]


def _attach_point(stage: Stage, nests: dict[Stage, LoopNest]) -> AttachPoint | None:
    if stage.attached_at is None:
        return None
    parent, axis = stage.attached_at
    action = f"compute {stage.op.name!r} at"
    if parent not in nests:
        reason = "it is inlined" if parent.is_inlined else f"it doesn't use {stage.op.name!r}"
        raise parent.error(action, axis, reason)
    return AttachPoint(nests[parent], parent.position(axis, action))


def _check_reader(
    stage: Stage, point: AttachPoint, reader: LoopNest, buffers: Sequence[ir.Buffer]
) -> None:
    definition = reader.definition
    beforehand = (*definition.starts, *definition.lengths, *definition.initial)
    if not reader.is_inside(point):
        reason = f"{reader.op.name!r} reads it outside that loop"
    elif (
        reader is point.nest
        and point.level >= reader.first_reduction
        and any(_reads(part, buffers) for part in beforehand)
    ):
        reason = "it is needed before the reduction starts"
    else:
        return
    raise point.nest.stage.error(f"compute {stage.op.name!r} at", point.loop.axis, reason)
