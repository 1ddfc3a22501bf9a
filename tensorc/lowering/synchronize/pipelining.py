"""This pass runs the `Producer` of a loop ahead of the rest, through several copies of its buffers.

All threads share ordinary fetches, which barriers then order. TMA's go through an mbarrier ring.
`wgmma` gets its fences and waits here too, since a pipeline lets it run on into the next step.
"""

from dataclasses import replace

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.gpu import has_async_copies, pipelined_buffers, produced_buffers
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocate, allocations, map_inner
from tensorc.target import Gpu

from .mbarriers import Ring, with_rings
from .pipeline_parts import Pipeline, drain, is_only_wgmma, issue

MIN_STAGES_TO_OVERLAP = 3  # one is being filled, while two are being read


def pipeline_loops(program: LoopProgram) -> LoopProgram:
    """Makes a software pipeline of each loop that starts with a `Producer` of several stages."""
    gpu = program.target.gpu
    assert gpu
    return program.rewrite(lambda launch: _Pipeliner(launch, gpu).result(), ir.Launch)


class _Pipeliner:
    def __init__(self, launch: ir.Launch, gpu: Gpu) -> None:
        self.launch, self.gpu, self.rings = launch, gpu, list[Ring]()
        self.buffers = pipelined_buffers(launch)

    def result(self) -> ir.Launch:
        body = self._visit(self.launch.body, repeats=False)
        for element in [*ir.reads(body), *ir.writes(body)] if self.buffers else []:
            if element.buffer in self.buffers:
                raise self._error(f"{element.buffer.name!r} is also used outside the loop")
        return self.launch.with_body(with_rings(self.rings, body))

    def _error(self, reason: str) -> ScheduleError:
        return ScheduleError(f"can't pipeline a loop of {self.launch.name!r}: {reason}")

    def _visit(self, stmt: ir.Stmt, repeats: bool) -> ir.Stmt:
        """Rewrites a statement. It `repeats` if a thread can come to it more than once."""
        if not ir.contains(stmt, ir.Producer, ir.WarpgroupMma):
            return stmt
        if is_only_wgmma(stmt):
            return ir.block(drain(stmt), issue(stmt), drain(stmt))
        match stmt:
            case ir.Producer(1, body):
                return self._visit(body, repeats)
            case ir.Producer():
                raise self._error("its fetch must come first in it")
            case ir.Allocate(buffer, body) if buffer in self.buffers:
                return self._visit(body, repeats)
            case ir.For() if pipeline := self._take_apart(stmt):
                if ir.TensorLoad in pipeline.fetch.kinds:
                    loop = self._with_mbarriers(pipeline)
                else:
                    loop = self._with_barriers(pipeline, repeats)
                return allocate([*pipeline.staged.values()][::-1], loop)
        # Virtual threads are interleaved, or else take turns with a copy each of these buffers.
        repeats |= isinstance(stmt, ir.For) and stmt.kind is not ir.LoopKind.VIRTUAL
        return map_inner(stmt, lambda inner: self._visit(inner, repeats))

    def _take_apart(self, loop: ir.For) -> Pipeline | None:
        body, guards, allocated = loop.body, list[ir.Expr](), list[ir.Buffer]()
        while isinstance(body, ir.Allocate) or (
            isinstance(body, ir.If) and body.otherwise is ir.NOTHING
        ):
            guards += [body.condition] if isinstance(body, ir.If) else []
            allocated += [body.buffer] if isinstance(body, ir.Allocate) else []
            body = body.inner[0]
        first, *rest = body.stmts if isinstance(body, ir.Block) and body.stmts else [body]
        if not isinstance(first, ir.Producer) or first.stages == 1:
            return None

        fetch, body, guard = first.body, ir.block(*rest), ir.short_circuit_and(*guards)
        produced, changed = produced_buffers(first), {one.buffer for one in ir.writes(body)}
        for read in [*ir.reads(guard), *ir.reads(fetch)]:
            if read.buffer in changed | produced:
                reason = f"its fetch reads {read.buffer.name!r}, which is computed in the same loop"
                raise self._error(reason)
        written = list(dict.fromkeys(one.buffer for one in ir.writes(fetch)))
        fillable = produced.union(allocations(fetch))
        for buffer in written:
            if buffer in changed or buffer not in fillable:
                raise self._error(
                    f"{buffer.name!r} isn't a shared buffer that only its fetch fills"
                )

        stages = ir.as_index(first.stages)
        staged = {
            one: replace(one, shape=(stages, *one.shape), is_pipelined=True)
            for one in written
            if one in produced
        }
        body = allocate([one for one in reversed(allocated) if one not in produced], body)
        return Pipeline(loop, first.stages, staged, guard, fetch, body)

    def _with_mbarriers(self, pipeline: Pipeline) -> ir.Stmt:
        if ir.Store in pipeline.fetch.kinds:
            raise self._error("where TMA loads one stage of a loop, it must load them all")
        if not is_only_wgmma(pipeline.body):
            raise self._error("TMA loads its operands, so the rest of it must be only wgmma")
        self.rings.append(Ring(pipeline, self.launch))
        return self.rings[-1].loop()

    def _with_barriers(self, pipeline: Pipeline, repeats: bool) -> ir.Stmt:
        """Returns a loop in which all threads fetch. With three stages, that is:

        fetch(0); fetch(1)
        for t:
          wait for fetch(t); barrier    # which also shows that every thread is done with step t - 1
          fetch(t + 2)                  # into the slot of step t - 1
          body(t)

        A body of `wgmma` still reads its slot during the next step, so fetches lead by one less.
        """
        loop, stages, guard = pipeline.loop, pipeline.stages, pipeline.guard
        slot = (loop.var - loop.start) % stages
        fetch = self._visit(pipeline.in_slot(pipeline.fetch, slot), repeats=True)
        body = ir.when(guard, pipeline.in_slot(pipeline.body, slot))
        overlaps = is_only_wgmma(body) and stages >= MIN_STAGES_TO_OVERLAP
        lead, is_async = stages - (2 if overlaps else 1), has_async_copies(self.gpu)

        def start(step: ir.Index) -> ir.Stmt:
            exists = ir.short_circuit_and(ir.less(loop.var, loop.stop), guard)
            started = ir.substitute(ir.when(exists, fetch), {loop.var: step})
            return ir.block(started, ir.Commit(ir.AsyncKind.COPY) if is_async else ir.NOTHING)

        step = [
            ir.Wait(ir.AsyncKind.COPY, lead - 1) if is_async else ir.NOTHING,
            ir.ProxyFence() if ir.contains(body, ir.WarpgroupMma, ir.TensorStore) else ir.NOTHING,
            ir.BARRIER,
            start(loop.var + lead),  # first, since issuing a `wgmma` waits for those before it
        ]
        if overlaps:
            step += [issue(body), ir.Wait(ir.AsyncKind.WGMMA, 1)]
        else:
            step.append(self._visit(body, repeats=True))
        if any(x.source.buffer in pipeline.staged.values() for x in ir.find(body, ir.TensorStore)):
            step.append(ir.Wait(ir.AsyncKind.TENSOR_STORE, 0))  # the next fetch refills its slot
        ahead, ends = ir.Var.new(f"{loop.var.name}.ahead"), drain(body) if overlaps else ir.NOTHING
        return ir.block(
            ir.For(
                ahead, ir.ZERO, ir.as_index(lead), ir.LoopKind.UNROLLED, start(loop.start + ahead)
            ),
            ends,
            loop.with_body(ir.block(*step)),
            ends,
            ir.BARRIER if repeats else ir.NOTHING,
        )
