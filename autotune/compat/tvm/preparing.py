"""Takes a function as TVM accepts it to one that tensorc compiles, on a copy of its schedule."""

import copy
from dataclasses import replace
from typing import Any

from tensorc import ScheduleError, ir, te
from tensorc.driver import Compilation
from tensorc.te.extern import ExternOp
from tensorc.te.prim_func import PrimFunc
from tensorc.te.tensor import ComputeOp, PlaceholderOp

from .target import Target
from .te.scanning import ScanOp
from .tir.intrinsics import apply_rules


def snapshot(schedule: te.Schedule) -> te.Schedule:
    """A copy that later scheduling of either doesn't reach."""
    copies = {stage: copy.copy(stage) for stage in schedule.stages}
    for stage in copies.values():
        lists = {k: v.copy() for k, v in vars(stage).items() if isinstance(v, list | dict)}
        vars(stage).update(lists)
        if stage.attached_at:
            stage.attached_at = copies[stage.attached_at[0]], stage.attached_at[1]
    result = copy.copy(schedule)
    result.stages = list(copies.values())
    return result


def compilation(function: PrimFunc, target: Target, fast_math: bool) -> Compilation:
    schedule, args = snapshot(function.schedule), list(function.args)
    for stage in schedule.stages:
        _specialise(stage, target)
        stage.store_predicate = _own_predicate(stage, schedule)
        if any(arg is tensor for arg in args for tensor in stage.op.outputs) and stage.attached_at:
            stage.compute_root()  # the caller gets all of it
    return Compilation(
        schedule,
        [_unless_unstored(arg, schedule) for arg in args],
        target.native,
        function.name,
        broadcast=function.attrs.get("broadcast", False),
        fast_math=function.attrs.get("fast_math", fast_math),
    )


def loops(function: PrimFunc, target: Target | None) -> ir.Function:
    """For printing. TVM prints a schedule that is only half done, with no target to check it."""
    schedule = snapshot(function.schedule)
    args = [_unless_unstored(arg, schedule) for arg in function.args]
    ends = [s.op for s in schedule.stages if s.is_output or isinstance(s.op, PlaceholderOp)]
    args += [t for op in ends for t in op.outputs if not any(t is arg for arg in args)]
    function = replace(function, schedule=schedule, args=args)
    is_bound = any(map(_is_bound, schedule.stages))
    if target is None or not (is_bound and target.gpu):
        target = Target("cuda" if is_bound else "llvm")
    try:
        return compilation(function, target, False).function
    except ScheduleError as error:
        if not any(stage.bindings for stage in schedule.stages):
            raise
        note = f"shown without its threads, as it isn't ready for a GPU: {error}"
    for stage in schedule.stages:
        stage.kinds = {var: kind for var, kind in stage.kinds.items() if var not in stage.bindings}
        stage.bindings, stage.store_predicate = {}, ir.TRUE
    plain = compilation(function, Target("llvm"), False).function
    return replace(plain, notes=(note, *plain.notes))


def _specialise(stage: te.Stage, target: Target) -> None:
    op = stage.op = copy.copy(stage.op)
    if isinstance(op, ScanOp):
        op.body = op.statements(on_gpu=target.gpu is not None)
    if isinstance(op, ComputeOp):
        op.definition = apply_rules(op.definition, target)
    elif isinstance(op, ExternOp):
        op.body = apply_rules(op.body, target)


def _own_predicate(stage: te.Stage, schedule: te.Schedule) -> ir.Expr:
    """Without a test that picks the first of threads that the stage isn't spread over.

    TVM needs such a test, where tensorc lets only the first of them store anyway.
    """
    around = [stage]
    while (place := around[-1].attached_at) and place[0] not in around:
        around.append(place[0])
    own = {thread.tag for one in around for thread in one.bindings.values()}
    threads = [thread for one in schedule.stages for thread in one.bindings.values()]
    firsts = {thread.index: ir.ZERO for thread in threads if thread.tag not in own}
    rest = ir.substitute(stage.store_predicate, firsts)
    return stage.store_predicate if rest is ir.FALSE else rest


def _unless_unstored(arg: Any, schedule: te.Schedule) -> Any:
    """TVM lets an inlined tensor be an argument, which the kernel then leaves alone."""
    for stage in schedule.stages:
        if (stage.is_inlined or stage.attached_at) and any(arg is t for t in stage.op.outputs):
            return te.placeholder(arg.shape, arg.dtype, arg.name)
    return arg


def _is_bound(stage: te.Stage) -> bool:
    found = ir.find(stage.op.body, ir.For) if isinstance(stage.op, ExternOp) else []
    return bool(stage.bindings) or any(loop.kind is ir.LoopKind.BOUND for loop in found)
