"""These rules let stages that read the same rows, but feed no one tile, read memory once.

A loss is the mean of a term that takes several passes over each row. Stored, the terms are a root,
whose tiles fuse those passes.

A normalization's gradient has an output that is computed row by row, for `x`, and a sum over the
rows, for the weights. Each thread takes a part of the rows, a few at a time:

    for part in parallel(...):
        for step in range(...):
            statistics[a few rows] = ...
            output[those rows, :] = ...
            partial[part, :] += ...                         # from those rows, still in the cache
    total[:] = sum(partial[part, :] for part)

Neither has a knob of its own, since a stored config that lacks one of the knobs is void.
"""

import math
from collections import Counter
from collections.abc import Sequence
from graphlib import TopologicalSorter

from registry.scheduling.plan import Plan
from tensorc import dtypes, ir, te
from tensorc.frontend import ComputeOp, Definition
from tensorc.schedules import register_tile

from .fusion import MAX_FUSED, reused_axes
from .rules import elementwise, scalar_loops
from .vectors import SHORT_AXIS, lanes_of

MIN_ROWS = 128  # beside which the partial sums are small
MIN_ROW_LENGTH = 128  # beside which a stored term is small


def share_passes(plan: Plan) -> None:
    """Schedules the large reductions over rows for which either rule saves a pass."""
    for stage in plan.stored_stages:
        if stage in plan.decisions or stage.attached_at or not _is_whole_reduction(plan, stage):
            continue
        if _totals_several_passes(plan, stage):
            _store_terms(plan, stage)
        elif _sums_columns(plan, stage):
            outputs = [one for one in plan.stored_stages if _can_share_loops(plan, one, stage)]
            if outputs:
                _schedule(plan, stage, outputs)


def _is_whole_reduction(plan: Plan, stage: te.Stage) -> bool:
    if not (isinstance(stage.op, ComputeOp) and stage.op.reduce_axis):
        return False
    definition = plan.definition(stage)
    has_all_terms = set(definition.starts) == {ir.ZERO} and definition.where is ir.TRUE
    return has_all_terms and plan.may_reorder(stage) and not plan.is_ragged(stage)


def _is_large(plan: Plan, stage: te.Stage) -> bool:
    """Returns whether a stage that reuses nothing reads more than the cache holds."""
    itemsize = max(dtypes.itemsize(tensor.dtype) for tensor in stage.op.outputs)
    is_streamed = not reused_axes(plan, stage)
    return is_streamed and plan.iterations(stage) * itemsize > plan.target.cache_bytes[1]


def _has_rows_of(stage: te.Stage, sums: te.Stage) -> bool:
    rows = [axis.length for axis in sums.op.reduce_axis]
    lengths = [axis.length for axis in stage.op.axis]
    return isinstance(stage.op, ComputeOp) and lengths[: len(rows)] == rows


def _totals_several_passes(plan: Plan, total: te.Stage) -> bool:
    if any(axis.length is not ir.ONE for axis in total.op.axis):
        return False
    passes = [
        one
        for one in plan.producers(total)
        if one.op.reduce_axis and not (one.is_output or one in plan.decisions or one.attached_at)
        if _has_rows_of(one, total) and _is_large(plan, one)
        if plan.iterations(one) >= MIN_ROW_LENGTH * plan.iterations(total)
    ]
    return len(passes) > 1


def _store_terms(plan: Plan, total: te.Stage) -> None:
    op, definition = total.op, plan.definition(total)
    axes = [te.IterVar(f"i{at}", k.length) for at, k in enumerate(op.reduce_axis)]
    renamed: dict[ir.Var, ir.Index] = {axis.index: ir.ZERO for axis in op.axis}
    renamed |= {k.index: axis.index for k, axis in zip(op.reduce_axis, axes, strict=True)}
    values = [ir.substitute(value, renamed) for value in definition.values]
    terms = ComputeOp(f"{op.name}.terms", axes, [], Definition.elementwise(values))
    reads = [ir.Load(one.buffer, tuple(k.index for k in op.reduce_axis)) for one in terms.outputs]
    plan.redefine(total, Definition(tuple(reads), *definition.fields[1:]))
    plan.replace([], [terms])
    stage = plan.schedule[terms]
    if not elementwise(plan, stage):  # now, or the total's own tile would take it
        scalar_loops(plan, stage)


def _sums_columns(plan: Plan, stage: te.Stage) -> bool:
    columns = plan.size(stage.op.axis[-1].length) if stage.op.axis else 1
    has_many_rows = math.prod(plan.reduce_extents(stage)) >= MIN_ROWS
    return columns >= SHORT_AXIS and has_many_rows and _is_large(plan, stage)


def _can_share_loops(plan: Plan, output: te.Stage, sums: te.Stage) -> bool:
    """Returns whether an output has an element for each term, and reads what that term does."""
    op = output.op
    is_free = output.is_output and output not in plan.decisions and not output.attached_at
    if not (is_free and isinstance(op, ComputeOp)) or op.reduce_axis:
        return False
    if [axis.length for axis in op.axis] != [axis.length for axis in _term_axes(sums)]:
        return False
    if sums in plan.ancestors(output) or not _is_read_by_rows(plan, output, [sums], sums):
        return False
    element = tuple(axis.index for axis in op.axis)
    own = {output, *(plan.stage_of(x) for x in plan.loads(output) if x.indices == element)}
    return any(plan.stage_of(load) in own for load in _term_loads(plan, sums))


def _term_axes(sums: te.Stage) -> list[te.IterVar]:
    return [*sums.op.reduce_axis, *(axis for axis in sums.op.axis if axis.length is not ir.ONE)]


def _term_loads(plan: Plan, sums: te.Stage) -> list[ir.Load]:
    """Returns the reads of the tensors that have an element for each term, and no other read."""
    term, loads = tuple(axis.index for axis in _term_axes(sums)), plan.loads(sums)
    counts = Counter(load.buffer for load in loads)
    return [load for load in loads if load.indices == term and counts[load.buffer] == 1]


def _is_read_by_rows(
    plan: Plan, stage: te.Stage, readers: Sequence[te.Stage], sums: te.Stage
) -> bool:
    """Returns whether only these stages read it, each of their rows reading only that row of it."""
    count = len(sums.op.reduce_axis)
    for reader in plan.consumers(stage):
        if reader not in readers:
            return False
        rows = reader.op.reduce_axis if reader is sums else reader.op.axis[:count]
        row = tuple(axis.index for axis in rows)
        if any(x.indices[:count] != row for x in plan.loads(reader) if plan.stage_of(x) is stage):
            return False
    return True


def _row_statistics(plan: Plan, sums: te.Stage, outputs: Sequence[te.Stage]) -> list[te.Stage]:
    """Returns the producers that can be computed a few rows at a time too."""
    found = [sums, *outputs]
    for stage in reversed(plan.stored_stages):
        is_placed = stage in found or stage in plan.decisions or stage.attached_at
        if not (is_placed or stage.is_output) and len(found) < MAX_FUSED:
            is_needed = bool(plan.consumers(stage)) and _is_read_by_rows(plan, stage, found, sums)
            if _has_rows_of(stage, sums) and is_needed and not reused_axes(plan, stage):
                found.append(stage)
    return found[1 + len(outputs) :]


def _schedule(plan: Plan, sums: te.Stage, outputs: Sequence[te.Stage]) -> None:
    s, statistics = plan.schedule, _row_statistics(plan, sums, outputs)
    parts, vectors = plan.knob("parts", [16, 8, 64]), plan.knob("accumulators", [4, 2, 1, 8])
    count = min(plan.knob("streams", [8, 4, 16, 1 << 20]), 64) // 2  # each row of a few arrays
    shared = _term_loads(plan, sums)[0].buffer
    *outer, last = rows = sums.op.reduce_axis
    block, _ = sums.split(last, count)
    part, _ = sums.split(sums.fuse(*outer, block), nparts=parts)
    before = set(s.stages)
    s.rfactor(sums.op.outputs[0], part)  # `sums` now adds up the parts, by the usual rules
    [partial] = [one for one in s.stages if one not in before]

    (part, *others, columns), (step, row) = partial.op.axis, partial.op.reduce_axis
    vectors = max(1, vectors // partial.op.num_outputs)
    column, lane = partial.split(columns, vectors * lanes_of(plan, partial))
    register_tile(partial, [part, step, *others, column, row], [], lane)
    partial.parallel(part)
    plan.decide(partial, f"partial results of {sums.op.name}, {count} rows at a time")

    # The steps of all the parts meet each row once, as they do each term.
    [term] = [load for load in plan.loads(partial) if load.buffer is shared]
    first = [ir.substitute(index, {row.index: ir.ZERO}) for index in term.indices[: len(rows)]]
    for stage in (*outputs, *statistics):
        plan.regions[stage] = [*[1] * len(outer), count, *plan.shape(stage)[len(rows) :]]
    for stage in statistics:
        stage.compute_at(partial, step)
    for stage in outputs:
        stage.attached_at = partial, step
        stage.own_region = tuple(zip(first, [*[1] * len(outer), count], strict=True))
    inputs = {one: [s[tensor] for tensor in one.op.input_tensors] for one in s.stages}
    inputs[partial] += outputs
    s.stages[:] = TopologicalSorter(inputs).static_order()
