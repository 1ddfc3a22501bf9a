"""These passes make each loop's kind legal for the target, and limit unrolling."""

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocations, map_inner
from tensorc.lowering.prepare.math_functions import EXPANDED

MAX_UNROLLED_STORES = 4096
MAX_UNROLLED_OPERATIONS = 1 << 16
_OPERATIONS_IN_MATH = 64  # what a function such as `exp` costs, once it is expanded


def legalize_loops(program: LoopProgram) -> LoopProgram:
    """Demotes each loop that can't be parallel, vectorized or unrolled, and notes why."""
    on_gpu, notes = program.target.gpu is not None, list[str]()

    def visit(stmt: ir.Stmt, in_parallel: bool) -> ir.Stmt:
        if not isinstance(stmt, ir.For):
            return map_inner(stmt, lambda inner: visit(inner, in_parallel))
        inner, kind = visit(stmt.body, in_parallel or stmt.kind is ir.LoopKind.PARALLEL), stmt.kind
        if reason := (on_gpu and _gpu_obstacle(stmt, inner)) or _obstacle(stmt, inner, in_parallel):
            notes.append(f"{stmt.var.name} isn't {kind}: {reason}")
            can_unroll = on_gpu and kind is ir.LoopKind.VECTORIZED and stmt.length is not None
            kind = ir.LoopKind.UNROLLED if can_unroll else ir.LoopKind.SERIAL
        if kind is ir.LoopKind.VECTORIZED and not on_gpu:
            calls = [call.name for call in ir.find(inner, ir.Call) if not call.is_instruction]
            slow = [name for name in calls if name not in EXPANDED]
            notes.extend(f"in {stmt.var.name}, {name} runs one lane at a time" for name in slow)
        return ir.For(stmt.var, stmt.start, stmt.stop, kind, inner)

    return program.with_body(visit(program.body, in_parallel=False), notes)


def _gpu_obstacle(loop: ir.For, body: ir.Stmt) -> str | None:
    if loop.kind is ir.LoopKind.PARALLEL:
        return "on a GPU, bind it instead"
    more_than_stores = ir.For, ir.Allocate, ir.Barrier, ir.Instruction, ir.Shuffle
    if loop.kind is ir.LoopKind.VECTORIZED and ir.contains(body, *more_than_stores):
        return "on a GPU, only an innermost loop can be"
    return None


def _obstacle(loop: ir.For, body: ir.Stmt, in_parallel: bool) -> str | None:
    if loop.kind is ir.LoopKind.PARALLEL and in_parallel:
        return "a loop round it is"
    if loop.kind is ir.LoopKind.UNROLLED and loop.length is None:
        return "its length isn't constant"
    if loop.kind is ir.LoopKind.VECTORIZED:
        per_lane = allocations(body)
        for inner in ir.find(body, ir.For):
            if inner.kind in (ir.LoopKind.VECTORIZED, ir.LoopKind.PARALLEL):
                return f"{inner.var.name}, inside it, is {inner.kind}"
            reads = [load.buffer for load in ir.find(inner.stop, ir.Load)]
            if loop.var in inner.stop.vars or any(buffer in per_lane for buffer in reads):
                return f"the length of {inner.var.name} depends on it"
    return None


def check_unrolled_size(program: LoopProgram) -> LoopProgram:
    """Refuses unrolling that makes so much code that LLVM would take minutes."""
    unrolled_size(program.body)
    return program


def unrolled_size(stmt: ir.Stmt) -> tuple[int, int]:
    """Counts the stores and the operations after unrolling."""
    parts = [unrolled_size(part) for part in stmt.inner]
    if not parts:
        return int(isinstance(stmt, ir.Store)), 1 + sum(map(_cost, ir.find(stmt, ir.Expr)))
    stores, operations = map(sum, zip(*parts, strict=True))
    if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.UNROLLED:
        stores, operations = stores * (stmt.length or 0), operations * (stmt.length or 0)
        _check_count(stmt, stores, "statements", MAX_UNROLLED_STORES)
        _check_count(stmt, operations, "operations", MAX_UNROLLED_OPERATIONS)
    return stores, operations


def _cost(value: ir.Expr) -> int:
    if isinstance(value, ir.Call) and value.name in EXPANDED:
        return _OPERATIONS_IN_MATH
    return int(not isinstance(value, ir.Const | ir.Scalar))


def _check_count(loop: ir.For, count: int, what: str, limit: int) -> None:
    if count > limit:
        names = [store.buffer.name.removesuffix(".acc") for store in ir.find(loop, ir.Store)]
        stage = f" of stage {names[-1]!r}" if names else ""
        raise ScheduleError(
            f"can't unroll axis {loop.var.name!r}{stage}: that makes {count} {what}, "
            f"and the limit is {limit}"
        )
