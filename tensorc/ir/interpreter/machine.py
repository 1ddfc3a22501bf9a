"""A Machine runs statements for many lanes in lockstep.

Lanes that part at a branch or a loop meet again after it. Only an mbarrier can then keep some
waiting, so `run` is a generator that yields there, and the two sides of a branch take turns.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tensorc import ir

from . import tensor_cores
from .evaluator import THREAD, CallFailed, Evaluator
from .memory import IndexValue, Memory, UndefinedBehaviour
from .races import ACTOR, IterationRaces, ThreadRaces
from .tma import Tma

Waits = Iterator[list[str]]  # each time that no lane can go on, what they are waiting for

THREADS_AT_ONCE = 512  # more make NumPy's calls fewer, but the clocks grow with the square
_COLLECTIVES = (ir.Barrier, ir.Shuffle, ir.Instruction)
_IN_WARPGROUPS = (ir.WarpgroupFence, ir.WarpgroupDrain, ir.SetMaxRegisters)


@dataclass
class _Blocks:
    """_Blocks are the whole clusters of a launch that run together."""

    count: int
    size: int  # the threads in each
    cluster: int
    races: ThreadRaces
    tma: Tma
    shared: dict[ir.Buffer, Memory] = field(default_factory=dict)


class Machine:
    """A Machine runs the host's statements, or those of some of a launch's `blocks`."""

    def __init__(self, blocks: _Blocks | None = None) -> None:
        self.blocks = blocks

    def finish(self, stmt: ir.Stmt, lanes: Evaluator) -> None:
        before = -1
        for waits in self.run(stmt, lanes):
            assert self.blocks
            if before == self.blocks.races.now:
                raise UndefinedBehaviour(f"the threads are deadlocked: {'; '.join(waits)}")
            before = self.blocks.races.now

    def run(self, stmt: ir.Stmt, lanes: Evaluator) -> Waits:
        lanes.computed = {}
        match stmt:
            case ir.Store():
                _store(stmt, [stmt], lanes)
            case ir.TupleStore(stores):
                _store(stmt, stores, lanes)
            case ir.Block(stmts):
                for inner in stmts:
                    yield from self.run(inner, lanes)
            case ir.For() if stmt.kind in ir.INDEPENDENT_KINDS:
                yield from self._independent_loop(stmt, lanes)
            case ir.For():
                yield from self._loop(stmt, lanes)
            case ir.If(condition, then, otherwise):
                holds = lanes.value(condition)
                sides = (then, lanes.where(holds)), (otherwise, lanes.where(np.logical_not(holds)))
                yield from _in_turns([self.run(side, some) for side, some in sides if some])
            case ir.Allocate(buffer, body):
                yield from self.run(body, self._allocate(buffer, lanes))
            case ir.Producer(_, body):
                yield from self.run(body, lanes)
            case ir.Require(condition, message):
                if not lanes.value(condition).all():
                    raise CallFailed(message)
            case ir.Launch():
                _launch(stmt, lanes)
            case ir.Copy():
                _copy(stmt, lanes)
            case ir.Prefetch():
                pass
            case ir.Barrier() | ir.Instruction():
                if not self.blocks:
                    raise UndefinedBehaviour(f"`{stmt}` is outside a launch")
                yield from _instruction(stmt, lanes, self.blocks)
            case _:
                raise NotImplementedError(f"can't interpret `{stmt}`")

    def _allocate(self, buffer: ir.Buffer, lanes: Evaluator) -> Evaluator:
        shape, blocks, own = lanes.largest(buffer.shape), self.blocks, ir.Var.new("lane")
        inner = lanes.child({own: np.arange(lanes.size)})
        if blocks and buffer.scope == "shared":
            if buffer not in blocks.shared:
                memory = Memory.unset(buffer, shape, blocks.count, THREAD // blocks.size)
                blocks.shared[buffer] = memory
                blocks.races.watch(memory)
            memory = blocks.shared[buffer]
        elif blocks and buffer.scope in ir.FRAGMENT_SCOPES:
            if not isinstance(buffer.layout, ir.Fragments):
                raise NotImplementedError(f"can't interpret {buffer.name!r} once it is flattened")
            warps = blocks.count * blocks.size // ir.WARP_SIZE
            memory = Memory.unset(buffer, shape, warps, THREAD // ir.WARP_SIZE)
        else:
            memory = Memory.unset(buffer, shape, lanes.size, own)
        inner.memory = lanes.memory | {buffer: memory}
        return inner

    def _loop(self, loop: ir.For, lanes: Evaluator) -> Waits:
        start = lanes.index(loop.start)
        length = lanes.index(loop.stop) - start
        for step in itertools.count():
            if not (some := lanes.child({loop.var: start + step}).where(step < length)):
                break
            yield from self.run(loop.body, some)

    def _independent_loop(self, loop: ir.For, lanes: Evaluator) -> Waits:
        """Runs each iteration in lanes of its own, unless threads have to run them together."""
        written = {lanes.memory[x.buffer] for x in ir.writes(loop) if x.buffer in lanes.memory}
        races, watched = IterationRaces(loop.var, written), lanes.child({})
        watched.watchers = (*lanes.watchers, races)
        if ir.contains(loop, ir.Launch, *_COLLECTIVES):
            yield from self._loop(loop, watched)
        else:
            start = lanes.each(loop.start)
            length = lanes.each(loop.stop) - start
            steps, origins = (np.arange(length.max())[:, None] < length).nonzero()
            if len(steps):
                iterations = watched.child({loop.var: start[origins] + steps}, origins)
                yield from self.run(loop.body, iterations)
        races.check()


def _in_turns(sides: list[Waits]) -> Waits:
    while waiting := {side: waits for side in sides if (waits := next(side, None))}:
        sides = list(waiting)
        yield [wait for waits in waiting.values() for wait in waits]


def _store(stmt: ir.Stmt, stores: Sequence[ir.Store], lanes: Evaluator) -> None:
    for shuffle in ir.find(stmt, ir.Shuffle) if ir.Shuffle in stmt.kinds else ():
        lanes.value(shuffle)  # in every lane, whichever side of a select it is on
    for store, value in [(store, lanes.value(store.value)) for store in stores]:
        lanes.write(store.buffer, lanes.locate(store), value)


def _copy(copy: ir.Copy, lanes: Evaluator) -> None:
    if any((lanes.each(end.indices[-1]) % copy.count).any() for end in (copy.to, copy.source)):
        raise UndefinedBehaviour(f"`{copy}` is misaligned")
    steps = np.arange(copy.count)[:, None]
    values = lanes.read(copy.source.buffer, lanes.locate(copy.source, steps))
    lanes.write(copy.to.buffer, lanes.locate(copy.to, steps), values)


def _launch(launch: ir.Launch, host: Evaluator) -> None:
    lengths = [max(length, 0) for length in host.largest(launch.lengths)]
    total, size, cluster = math.prod(lengths[:3]), math.prod(lengths[3:]), launch.cluster
    if not total * size:
        return
    at_once = min(total, max(1, THREADS_AT_ONCE // (size * cluster)) * cluster)
    races = ThreadRaces(launch.name, at_once * size)
    for buffer in {one.buffer for one in ir.writes(launch)} & host.memory.keys():
        races.watch(host.memory[buffer])

    for first in range(0, total, at_once):
        blocks = _Blocks(
            min(at_once, total - first), size, cluster, races, Tma(races, size, cluster)
        )
        threads = np.arange(blocks.count * size)
        # The first index is the fastest, as threads are numbered.
        place = np.unravel_index(first * size + threads, lengths[3:] + lengths[:3], order="F")
        values = dict[ir.Node, IndexValue](zip(launch.threads, place[3:] + place[:3], strict=True))
        lanes = host.child(values | {THREAD: threads, ACTOR: threads}, np.zeros_like(threads))
        lanes.watchers = (*host.watchers, races)
        races.start_blocks()
        Machine(blocks).finish(launch.body, lanes)
        for memory in blocks.shared.values():
            races.forget(memory)


def _instruction(stmt: ir.Barrier | ir.Instruction, lanes: Evaluator, blocks: _Blocks) -> Waits:
    races, tma = blocks.races, blocks.tma
    count, among = _team(stmt, blocks)
    teams = lanes.teams(count, among, stmt)
    match stmt:
        case ir.Barrier() | ir.NamedBarrier() | ir.ClusterBarrier():
            for team in teams:
                races.acquire(team, races.release(team))
        case ir.LoadMatrix():
            tensor_cores.load_matrix(stmt, lanes, races)
        case ir.Regroup():
            tensor_cores.regroup(stmt, lanes, races)
        case ir.Mma():
            tensor_cores.multiply(stmt, lanes, races)
        case ir.WarpgroupMma():
            tensor_cores.multiply_shared(stmt, lanes, races)
        case ir.TensorLoad():
            tma.load(stmt, lanes)
        case ir.TensorStore():
            tma.store(stmt, lanes)
        case ir.MbarrierInit():
            tma.initialize(stmt, lanes)
        case ir.MbarrierArrive():
            tma.arrive(stmt, lanes)
        case ir.MbarrierExpect():
            tma.expect(stmt, lanes)
        case ir.MbarrierWait():
            yield from tma.wait(stmt, lanes)
        case ir.Commit() | ir.Wait() | ir.ProxyFence() | ir.MbarrierInitFence():
            pass  # Asynchronous instructions have finished already.
        case _ if not isinstance(stmt, _IN_WARPGROUPS):
            raise NotImplementedError(f"can't interpret `{stmt}`")


def _team(stmt: ir.Barrier | ir.Instruction, blocks: _Blocks) -> tuple[int, int]:
    """Returns how many threads must run a statement together, and out of how many."""
    match stmt:
        case ir.NamedBarrier(count):
            return count, blocks.size
        case ir.Barrier():
            count = blocks.size
        case ir.ClusterBarrier():
            count = blocks.size * blocks.cluster
        case ir.Commit(ir.AsyncKind.WGMMA) | ir.Wait(ir.AsyncKind.WGMMA):
            count = ir.WARPGROUP_SIZE
        case _:
            count = ir.WARPGROUP_SIZE if isinstance(stmt, _IN_WARPGROUPS) else stmt.threads
    return count, count
