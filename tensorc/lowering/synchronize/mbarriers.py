"""A TMA pipeline hands its stages between a producer and the consumers through mbarriers.

Each slot of the ring has two. `full` ends a phase when TMA has written the slot, and `empty` when
every warp that got its data has read it. The two sides count their own steps, across outer loops
too, so the producer starts on a block's next tile while the consumers finish this one:

    producer, for each step:              consumer, for each step:
      wait(empty[slot], parity ^ 1)         wait(full[slot], parity)
      expect(full[slot], bytes)             issue the step's wgmma, and wait for the last step's
      load(slot), which completes them      arrive(empty[the last step's slot])
"""

from collections.abc import Sequence

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.loop_utils import allocate, rewrite_each

from .pipeline_parts import Pipeline, drain, issue

MAX_STAGES = 64


class _Counter:
    """A _Counter is a thread's variable below 256, a range that keeps its arithmetic cheap."""

    def __init__(self, name: str) -> None:
        self.buffer = ir.Buffer(name, "uint8", (), "local")
        self.value = ir.to_index(ir.Load(self.buffer, ()))

    def set(self, value: ir.IndexLike) -> ir.Stmt:
        return ir.Store(
            self.buffer, (), ir.cast(ir.FromIndex(ir.as_index(value), "int32"), "uint8")
        )


class Ring:
    """A Ring holds the mbarriers and the counters of one pipelined loop."""

    def __init__(self, pipeline: Pipeline, launch: ir.Launch) -> None:
        self.pipeline, self.launch, self.stages = pipeline, launch, pipeline.stages
        if self.stages > MAX_STAGES:
            raise ScheduleError(f"a TMA pipeline has at most {MAX_STAGES} stages")
        # The blocks that fill each other's slots, and so must wait for each other's warps.
        self.blocks = max(load.receivers for load in ir.find(pipeline.fetch, ir.TensorLoad))
        slots = (ir.as_index(self.stages),)
        self.full, self.empty = (ir.Buffer(x, "uint64", slots, "shared") for x in ("full", "empty"))
        # The steps so far, modulo two rounds of the ring, which gives both the slot and the parity.
        self.produced, self.consumed = _Counter("produced"), _Counter("consumed")
        self.held = _Counter("held")  # the slot that `wgmma` may be reading, or `stages` for none

    @property
    def buffers(self) -> list[ir.Buffer]:
        return [self.held.buffer, self.consumed.buffer, self.produced.buffer, self.empty, self.full]

    def initialize_mbarriers(self) -> ir.Stmt:
        warps = ir.product(self.launch.lengths[4:]).const * self.blocks
        slot = ir.Var.new("slot")
        full, empty = ir.Address(self.full, (slot,)), ir.Address(self.empty, (slot,))
        return self._for_each_slot(slot, ir.MbarrierInit(full, 1), ir.MbarrierInit(empty, warps))

    def loop(self) -> ir.Stmt:
        pipeline, stages, step = self.pipeline, self.stages, self.consumed.value
        body = pipeline.in_slot(pipeline.body, step % stages)
        consume = ir.block(
            ir.MbarrierWait(ir.Address(self.full, (step % stages,)), step // stages),
            issue(body),
            ir.Wait(ir.AsyncKind.WGMMA, 1),
            self._release(),
            self.held.set(step % stages),
            self._advance(self.consumed),
        )
        both = ir.when(pipeline.guard, ir.block(ir.Producer(stages, self._produce()), consume))
        loop = pipeline.loop.with_body(both)
        return ir.block(self.held.set(stages), drain(body), loop, drain(body), self._release())

    def await_releases(self) -> ir.Stmt:
        """Waits until every slot is empty, after which no peer signals the block."""
        return self._for_each_slot(
            ir.Var.new("slot"), self._acquire(), self._advance(self.produced)
        )

    def _produce(self) -> ir.Stmt:
        slot = self.produced.value % self.stages
        fetch, full = (
            self.pipeline.in_slot(self.pipeline.fetch, slot),
            ir.Address(self.full, (slot,)),
        )
        loads = rewrite_each(fetch, lambda load: load.completing(full), ir.TensorLoad)
        expect = ir.MbarrierExpect(full, _received_bytes(fetch))
        return ir.block(self._acquire(), expect, loads, self._advance(self.produced))

    def _acquire(self) -> ir.Stmt:
        # In the first round this waits for the phase before the first, so it returns at once.
        step = self.produced.value
        return ir.MbarrierWait(
            ir.Address(self.empty, (step % self.stages,)), 1 - step // self.stages
        )

    def _release(self) -> ir.Stmt:
        """Has one lane of each warp arrive at each block that fills the slot."""
        lane, blocks, slot = self.launch.threads[3], self.blocks, self.held.value
        arrive = ir.MbarrierArrive(ir.Address(self.empty, (slot,)), lane if blocks > 1 else None)
        return ir.when(ir.all_of(ir.less(slot, self.stages), ir.less(lane, blocks)), arrive)

    def _advance(self, counter: _Counter) -> ir.Stmt:
        return counter.set((counter.value + 1) % (2 * self.stages))

    def _for_each_slot(self, var: ir.Var, *body: ir.Stmt) -> ir.Stmt:
        return ir.For(var, ir.ZERO, ir.as_index(self.stages), ir.LoopKind.UNROLLED, ir.block(*body))


def with_rings(rings: Sequence[Ring], body: ir.Stmt) -> ir.Stmt:
    """Returns a kernel's body after the setup of its rings, which ends with its first barrier."""
    if not rings:
        return body
    mbarriers = [ring.initialize_mbarriers() for ring in rings]
    setup = ir.Producer(1, ir.block(*mbarriers, ir.MbarrierInitFence(), ir.ProxyFence()))
    counters = [one.set(0) for ring in rings for one in (ring.produced, ring.consumed)]
    if shared := [ring for ring in rings if ring.blocks > 1]:
        tail = ir.Producer(1, ir.block(*[ring.await_releases() for ring in shared]))
        body = ir.block(*counters, setup, ir.ClusterBarrier(), body, tail)
    else:
        body = ir.block(*counters, setup, ir.BARRIER, body)
    return allocate([buffer for ring in rings for buffer in ring.buffers], body)


def _received_bytes(fetch: ir.Stmt) -> int:
    """Counts what one step brings to a block, from its own loads and its peers' multicasts."""
    if isinstance(fetch, ir.TensorLoad):
        return fetch.nbytes * fetch.receivers
    counts = [_received_bytes(inner) for inner in fetch.inner]
    if isinstance(fetch, ir.If):
        assert counts[0] == counts[1], "both sides fill the same tile"
        return counts[0]
    assert isinstance(fetch, ir.Block)
    return sum(counts)
