"""These passes flatten buffers to one dimension, and unrolled loops to straight-line code."""

import math
from dataclasses import replace

from tensorc import ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import simplify
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocations, relayout
from tensorc.lowering.optimize.loops import unrolled_size

MAX_REGISTER_BYTES = 1024  # A larger temporary wouldn't fit in registers, whatever its indices.
MAX_SCALAR_STEPS = 4
MAX_SHORT_LOOP_STORES = 16
MAX_SHORT_LOOP_OPERATIONS = 128


def flatten_buffers(program: LoopProgram) -> LoopProgram:
    """Applies each buffer's layout, so that it has one dimension and an access has one offset."""
    function = program.function
    buffers = [p for p in function.params if isinstance(p, ir.Buffer)] + allocations(function.body)
    flat = {one: replace(one, shape=(one.size,), layout=ir.ROW_MAJOR) for one in buffers}
    params = tuple(flat[p] if isinstance(p, ir.Buffer) else p for p in function.params)
    body = relayout(function.body, flat, lambda buffer, indices: (buffer.offset(indices),))
    # Facts remember their proofs. With new ones, the lowered program doesn't keep this phase's.
    facts = Facts.of_sizes(function.sizes)
    return replace(program, function=replace(function, params=params, body=body), facts=facts)


def simplify_offsets(program: LoopProgram) -> LoopProgram:
    """Simplifies the offsets, which can undo the division that a fused loop made."""
    if program.target.gpu or any(atom.op == "%" for atom in ir.find(program.body, ir.IndexOp)):
        return program.with_body(simplify(program.body, program.facts))
    return program


def unroll_loops(program: LoopProgram) -> LoopProgram:
    """Replaces each unrolled loop, and each very short one, with a copy of its body per step."""
    temporaries = allocations(program.body)
    small = {one for one in temporaries if (one.nbytes.value or math.inf) <= MAX_REGISTER_BYTES}

    def rule(loop: ir.For) -> ir.Stmt | None:
        if loop.kind is not ir.LoopKind.UNROLLED and not _is_worth_unrolling(loop, small):
            return None
        steps = range(loop.length or 0)
        return ir.block(*[ir.substitute(loop.body, {loop.var: loop.start + at}) for at in steps])

    return program.rewrite(rule, ir.For)


def _is_worth_unrolling(loop: ir.For, small: set[ir.Buffer]) -> bool:
    """Returns whether a serial loop is tiny, and scalar or all that keeps a buffer in memory."""
    if loop.kind is not ir.LoopKind.SERIAL or not 0 < (loop.length or 0) <= MAX_SHORT_LOOP_STORES:
        return False
    inner = {one.kind for one in ir.find(loop.body, ir.For)}
    if inner - {ir.LoopKind.VECTORIZED}:
        return False
    stores, operations = (count * (loop.length or 0) for count in unrolled_size(loop.body))
    if stores > MAX_SHORT_LOOP_STORES or operations > MAX_SHORT_LOOP_OPERATIONS:
        return False
    stored = ir.find(loop, ir.Store)
    if not inner:  # LLVM may vectorize a longer one, unless it is a reduction.
        is_elementwise = any(loop.var in store.indices[0].vars for store in stored)
        return not is_elementwise or (loop.length or 0) <= MAX_SCALAR_STEPS
    accesses: list[ir.Load | ir.Store] = [*ir.find(loop, ir.Load), *stored]
    return any(x.buffer in small and loop.var in x.indices[0].vars for x in accesses)
