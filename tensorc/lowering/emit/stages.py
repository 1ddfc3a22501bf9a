"""This pass emits every stage, each producer inside the loop that it is computed at."""

from tensorc import ir
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocate
from tensorc.lowering.program import Requirements
from tensorc.lowering.schedule.loop_nest import LoopNest, LoopNests, guard_at
from tensorc.te.extern import ExternOp

from .extern.lower import emit_extern
from .loops import LoopEmitter, guard_store
from .reduction import ReductionEmitter
from .storage import Storage
from .tensorize import emit_tensorized
from .tma import emit_tma_load, emit_tma_store


def emit_loops(nests: LoopNests) -> LoopProgram:
    """Turns the loop nests and the extern stages into one function."""
    program, storage = nests.program, Storage(nests)
    emitter, requirements = LoopEmitter(storage), Requirements(program)
    for nest in nests:
        emitter.emitted[nest] = _emit_nest(emitter, nest, requirements)

    roots = {nest.stage: nest for nest in nests.at(None)}
    steps = []
    for stage in program.stages:
        if isinstance(stage.op, ExternOp):
            steps.append(emit_extern(stage.op, storage, requirements))
        elif root := roots.get(stage):
            step = emitter.emitted[root]
            if program.gpu:
                threads, lengths = zip(*root.threads.lengths.items(), strict=True)
                if ir.ZERO in lengths:  # Its facts would be contradictory, and mislead the checks.
                    continue
                has_cluster = bool(root.threads.cluster)
                step = ir.Launch(root.op.name, threads, lengths, step, has_cluster, False)
            steps.append(step)
    body = allocate(storage.extern_temporaries, ir.block(*steps))
    body = storage.rewrite_reads(emitter.allocate(nests.at(None), body))

    arguments = program.arguments
    params = tuple(storage.buffer(p) if isinstance(p, ir.Buffer) else p for p in arguments.params)
    function = ir.Function(program.name, params, arguments.sizes, body, program.notes)
    facts, checks = requirements.facts, requirements.checks
    return LoopProgram(function, program.target, facts, checks, program.fast_math)


def _emit_nest(emitter: LoopEmitter, nest: LoopNest, requirements: Requirements) -> ir.Stmt:
    if nest.stage.tma == "load":
        return emit_tma_load(emitter.storage, nest, requirements)
    definition = ir.substitute(nest.definition, nest.axis_values)
    if nest.stage.tensorized:
        body, levels = emit_tensorized(emitter, nest, definition)
    else:
        targets = [emitter.storage.element(tensor, nest.element) for tensor in nest.outputs]
        levels = nest.first_reduction
        if definition.reducer:
            body = ReductionEmitter(emitter, nest, definition, definition.reducer, targets).emit()
        else:
            pairs = zip(targets, definition.values, strict=True)
            stores = ir.block(*[ir.assign([to], [value]) for to, value in pairs])
            body = guard_store(nest, stores, nest.guards)
    if nest.stage.tma == "store":
        body, levels = emit_tma_store(emitter, nest, body)
    body = emitter.loops(nest, range(levels), body, nest.guards)
    return ir.when(guard_at(nest.guards, -1), body)
