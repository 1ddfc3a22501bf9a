"""This rule computes a contraction as a GEMM, with its elementwise consumer as the epilogue.

Sums of products of halves or of int8 go to tensor cores, and the rest to SIMT. A contraction with
too little reuse, such as a matrix times a vector, is left to the rules for reductions.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from registry.scheduling.plan import Plan
from registry.scheduling.rewrites import merged_op, reads_indirectly
from tensorc import ScheduleError, ir, te
from tensorc.schedules import (
    Contraction,
    MmaTiling,
    SimtTiling,
    TmaTiling,
    WgmmaTiling,
    schedule_mma_gemm,
    schedule_simt_gemm,
    schedule_tma_gemm,
    schedule_wgmma_gemm,
)

from .gemm_tilings import Gemm, Tiling

# Below these, most of the smallest block would be padding.
MIN_SIDE = 4
MIN_AREA = 128
MIN_K = 8

_PIECES: dict[type[Tiling], Callable[..., None]] = {
    SimtTiling: schedule_simt_gemm,
    MmaTiling: schedule_mma_gemm,
    WgmmaTiling: schedule_wgmma_gemm,
    TmaTiling: schedule_tma_gemm,
}


def tile_contraction(plan: Plan, stage: te.Stage) -> bool:
    """Takes a contraction, or an elementwise stage together with contractions that it reads."""
    if stage.attached_at:
        return False
    own = [one for one in plan.producers(stage) if plan.is_private(one, stage)]
    products = [stage] if stage.op.reduce_axis else own
    gemms = [gemm for one in products if (gemm := _as_gemm(plan, one, stage))]
    if not gemms:
        return False

    largest = max(gemms, key=lambda gemm: plan.iterations(gemm.contraction.stage))
    gemm = _merge(plan, largest, gemms, stage) or largest
    tiling, product = gemm.choose(stage), gemm.contraction.stage
    plan.is_tuned_only |= isinstance(tiling, TmaTiling)  # it has never run on hardware
    before = set(plan.schedule.stages)
    plan.expand(stage)
    piece = _PIECES[type(tiling)]
    piece(plan.schedule, gemm.contraction, tiling, stage)

    decision = f"{piece.__name__} with {tiling}"
    if product is stage:
        plan.decide(stage, decision)
    else:
        plan.inline(product, decision)
        plan.decide(stage, f"the epilogue of {product.op.name}")
    for added in plan.schedule.stages:
        if added not in before:
            plan.decide(added, f"added by the GEMM of {product.op.name}")
    return True


def is_tiled(plan: Plan, stage: te.Stage) -> bool:
    """Returns whether `tile_contraction` will take a reduction, if other rules leave it alone."""
    return _as_gemm(plan, stage, stage) is not None


def _as_gemm(plan: Plan, stage: te.Stage, result: te.Stage) -> Gemm | None:
    """Returns a reduction as a GEMM if that pays, and `result` is itself or can be its epilogue."""
    if not stage.op.reduce_axis or not (found := Contraction.of(plan.expanded(stage))):
        return None
    contraction = replace(found, stage=stage)
    axes = _result_axes(plan, contraction, result)
    return _oriented(plan, contraction, axes) if axes else None


def _result_axes(plan: Plan, contraction: Contraction, result: te.Stage) -> list[te.IterVar] | None:
    """Returns a contraction's axes in the result's order, or None if that can't be its epilogue."""
    try:
        axes = contraction.axes_in(result if result is contraction.stage else plan.expanded(result))
    except ScheduleError:
        return None
    own = {theirs: axis for axis, theirs in axes.items() if theirs.length is axis.length}
    return [own[axis] for axis in result.op.axis] if len(own) == len(axes) else None


def _oriented(plan: Plan, c: Contraction, result_axes: Sequence[te.IterVar]) -> Gemm | None:
    """Returns a contraction with its axes in the order that suits memory, if tiling it pays."""
    # Threads store along the columns, so those should have the result's last axis.
    rows, columns = set(c.rows), set(c.columns)
    if [axis for axis in result_axes if axis in rows | columns][-1] in rows:
        c = replace(c, rows=c.columns, columns=c.rows, a=c.b, b=c.a)
    operands = (*c.a, *c.b)
    reduced = sorted(c.reduced, key=lambda k: any(one.is_contiguous(k) for one in operands))
    gemm = Gemm(plan, replace(c, reduced=tuple(reduced)))

    (_, M, N, K), combiner = gemm.sizes, gemm.combiner
    if min(M, N) < MIN_SIDE or M * N < MIN_AREA or K < MIN_K:
        return None
    # Tiles save nothing if each term reads memory of its own.
    streams = any(k.index in load.vars for load in ir.find(combiner, ir.Load) for k in reduced)
    assert combiner.reducer
    return gemm if not streams and not combiner.reducer.vars and gemm.blocks else None


def _merge(plan: Plan, first: Gemm, gemms: Sequence[Gemm], epilogue: te.Stage) -> Gemm | None:
    """Makes the contractions that have the same loops as `first` one reduction of tuples.

    They then share a kernel and any common operand, as the products of a gated layer do. If there
    are no others, or they don't fit together, this changes nothing and returns None.
    """

    def loops(c: Contraction) -> object:
        op, order = c.stage.op, _result_axes(plan, c, epilogue) or []
        position = {axis: at for at, axis in enumerate(op.axis)}
        groups = [[position[axis] for axis in axes] for axes in (order, c.rows, c.columns)]
        return groups, [(k.start, k.length) for k in op.reduce_axis], c.definition.where

    alike = [one.contraction for one in gemms if loops(one.contraction) == loops(first.contraction)]
    if len(alike) < 2 or not isinstance(first.default, SimtTiling):
        return None  # tensor cores take one product at a time
    stages = [one.stage for one in alike]
    if any(reads_indirectly(plan, *pair) for pair in itertools.permutations(stages, 2)):
        return None
    merged = functools.reduce(lambda a, b: te.Stage(merged_op(plan, a, b)), stages)
    if not _as_gemm(plan, merged, epilogue):
        return None
    plan.replace(stages, [merged.compute_op("merge")])
    return _as_gemm(plan, plan.schedule[merged.op], epilogue)
