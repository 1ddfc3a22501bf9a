"""This pass fits vectorized loops to the target's width, and gives lanes private memory."""

from dataclasses import replace

from tensorc import dtypes, ir
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocate, allocations, indexes_accumulator, relayout
from tensorc.lowering.prepare.math_functions import EXPANDED

MAX_UNROLLED_VECTORS = 8
INTERLEAVE_FACTORS = (7, 6, 5, 4, 3, 2)
LONG_CHAIN = 48  # of dependent operations, which is too many for the processor to overlap
LONG_FUNCTIONS = ("pow", "sin", "cos", "tan")  # Several copies of these would spill registers.


def legalize_vectors(program: LoopProgram) -> LoopProgram:
    """Splits each vectorized loop into whole vectors, and a shorter or masked one for the tail."""

    def rule(loop: ir.For) -> ir.Stmt | None:
        if loop.kind is not ir.LoopKind.VECTORIZED:
            return None
        values = [value for value in ir.find(loop.body, ir.Expr) if loop.var in value.vars]
        values += [store.value for store in ir.find(loop.body, ir.Store)]
        if program.target.gpu:  # Only its accesses of memory are vectors.
            accessed = [*ir.reads(loop.body), *ir.writes(loop.body)]
            in_memory = [x for x in accessed if x.buffer.scope in ("global", "shared")]
            values = [x for x in in_memory if loop.var in x.vars] or values
        widest = max((dtypes.bits(value.dtype) for value in values), default=8)
        return _split(loop, _lanes(loop, program.target.vector_bits // widest))

    return program.rewrite(rule, ir.For)


def _lanes(loop: ir.For, native: int) -> int:
    """Chooses a width: several registers for a long chain of instructions, to hide its latency."""
    called = {call.name for call in ir.find(loop.body, ir.Call)} & EXPANDED.keys()
    if (called or ir.is_deeper(loop.body, LONG_CHAIN)) and called.isdisjoint(LONG_FUNCTIONS):
        widths = (native * count for count in INTERLEAVE_FACTORS)
        return next((lanes for lanes in widths if (loop.length or 1) % lanes == 0), native)
    return native


def _split(loop: ir.For, lanes: int) -> ir.Stmt:
    assert loop.start is ir.ZERO
    outer = ir.Var.new(f"{loop.var.name}.vector")

    def vector(first: ir.Index, count: int, guard: ir.Expr = ir.TRUE) -> ir.Stmt:
        body = ir.substitute(ir.when(guard, loop.body), {loop.var: first + loop.var})
        return _vector_loop(loop.var, count, body)

    if loop.length is None:
        masked = vector(outer * lanes, lanes, ir.less(loop.var, loop.stop))
        return ir.For(outer, ir.ZERO, ir.ceildiv(loop.stop, lanes), ir.LoopKind.SERIAL, masked)
    count, rest = divmod(loop.length, lanes)
    tail = vector(ir.as_index(count * lanes), rest)
    if count <= 1:
        return ir.block(vector(ir.ZERO, count * lanes), tail)
    is_short = count <= MAX_UNROLLED_VECTORS or indexes_accumulator(loop)
    kind = ir.LoopKind.UNROLLED if is_short else ir.LoopKind.SERIAL
    whole = ir.For(outer, ir.ZERO, ir.as_index(count), kind, vector(outer * lanes, lanes))
    return ir.block(whole, tail)


def _vector_loop(lane: ir.Var, count: int, body: ir.Stmt) -> ir.Stmt:
    """Makes one vector's loop. Its allocations move outside, with a dimension for the lane."""
    if count == 0:
        return ir.NOTHING
    lanes = ir.as_index(count)
    own = allocations(body)
    private = {one: replace(one, shape=(*one.shape, lanes), layout=ir.ROW_MAJOR) for one in own}
    body = relayout(body, private, lambda _, indices: (*indices, lane))
    body = ir.rewrite(body, lambda x: x.body if isinstance(x, ir.Allocate) else None, ir.Allocate)
    return allocate(private.values(), ir.For(lane, ir.ZERO, lanes, ir.LoopKind.VECTORIZED, body))
