"""This pass puts a barrier between any two statements that could race on shared memory.

It follows what has been accessed since the last barrier, by the effects that statements declare.
A pipelined buffer is left to pipelining.
"""

from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.gpu import Divergence, pipelined_buffers, produced_buffers
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import map_inner

_WAIT_FOR_STORES = ir.Wait(ir.AsyncKind.TENSOR_STORE, 0)


class _Kind(Enum):
    READ = auto()
    WRITE = auto()
    FENCED_WRITE = auto()  # a write that the async proxy will see after a barrier
    TENSOR_STORE = auto()  # a read that goes on until it is waited for


class _Access(NamedTuple):
    buffer: ir.Buffer
    kind: _Kind
    is_own: bool  # whether it is by the buffer's `Producer`, which is still running


_WRITES = {_Kind.WRITE, _Kind.FENCED_WRITE}
_Accesses = frozenset[_Access]
_Buffers = frozenset[ir.Buffer]


def insert_barriers(program: LoopProgram) -> LoopProgram:
    """Inserts the barriers, with the proxy fences and the waits that TMA and `wgmma` need there."""
    return program.rewrite(lambda launch: _Inserter(launch).result(), ir.Launch)


def _conflict(earlier: _Accesses, later: _Accesses) -> bool:
    return any(
        a.buffer is b.buffer and {a.kind, b.kind} & _WRITES and not (a.is_own and b.is_own)
        for a in earlier
        for b in later
    )


def _changed(accesses: _Accesses, old: _Kind, new: _Kind) -> _Accesses:
    return frozenset(one._replace(kind=new) if one.kind is old else one for one in accesses)


class _Inserter:
    def __init__(self, launch: ir.Launch) -> None:
        self.launch, self.threads = launch, frozenset(launch.threads[3:])
        self.pipelined = pipelined_buffers(launch)
        asynchronous = [one for one in ir.find(launch, ir.Instruction) if one.uses_async_proxy]
        self.read_by_proxy = {address.buffer for one in asynchronous for address in one.reads}
        self.divergence = cache(lambda: Divergence(launch.body, self.threads))

    def result(self) -> ir.Launch:
        body, _ = self._visit(self.launch.body, frozenset(), frozenset())
        # Shared memory must outlast the stores that read it.
        last = [_WAIT_FOR_STORES] if ir.TensorStore in body.kinds else []
        return self.launch.with_body(ir.block(body, *last))

    def _visit(self, stmt: ir.Stmt, before: _Accesses, own: _Buffers) -> tuple[ir.Stmt, _Accesses]:
        """Returns the statement with its barriers, and the accesses since the last of them."""
        match stmt:
            case ir.Barrier():
                return self._barrier(before), frozenset()
            case ir.ProxyFence():
                return stmt, _changed(before, _Kind.WRITE, _Kind.FENCED_WRITE)
            case ir.Wait(ir.AsyncKind.TENSOR_STORE, 0):
                return stmt, _changed(before, _Kind.TENSOR_STORE, _Kind.READ)
            case ir.Allocate(buffer, body):
                body, after = self._visit(body, before, own)
                return ir.Allocate(buffer, body), after
            case ir.Block(stmts):
                steps = []
                for inner in stmts:
                    inner, before = self._visit(inner, before, own)
                    steps.append(inner)
                return ir.block(*steps), before
            case ir.Producer(1, body):
                body, after = self._visit(body, before, own | produced_buffers(stmt))
                ended = frozenset(
                    one._replace(is_own=one.buffer in own and one.is_own) for one in after
                )
                return ir.Producer(1, body), ended
            case ir.Producer(stages, body):
                # It will move, and run several times in a row, so only its own barriers count.
                accesses = self._accesses(body, own)
                return ir.Producer(stages, self._visit(body, accesses, own)[0]), before | accesses

        accesses = self._accesses(stmt, own)
        if not accesses and not ir.contains(stmt, ir.Barrier):
            return stmt, before
        if isinstance(stmt, ir.If) and self._may_hold_barriers(stmt, own):
            before |= self._accesses(stmt.condition, own)  # as a pipelined loop's guard may have
            (then, a), (otherwise, b) = (self._visit(one, before, own) for one in stmt.inner)
            return ir.when(stmt.condition, then, otherwise), a | b
        if isinstance(stmt, ir.For) and self._may_hold_barriers(stmt, own):
            # A barrier before the loop may spare one in each step.
            first, before = self._parted(before, self._accesses(_up_to_barriers(stmt), own))
            body, after = self._visit(stmt.body, before, own)
            # A schedule's virtual threads always end up interleaved, and a script's may take turns.
            repeats = stmt.kind is not ir.LoopKind.VIRTUAL or self.launch.is_script
            if repeats and _conflict(after, accesses):
                body, after = self._visit(body, after, own)  # again, as the next step
            return ir.block(first, stmt.with_body(body)), before | after
        first, before = self._parted(before, accesses)
        if self.launch.is_script and not ir.contains(stmt, ir.Barrier):
            _check_without_barriers(self.launch.name, stmt, self.threads)
        return ir.block(first, stmt), before | accesses

    def _may_hold_barriers(self, stmt: ir.For | ir.If, own: _Buffers) -> bool:
        if ir.Producer in stmt.kinds:
            return True  # and if threads take different paths, `check_gpu_limits` refuses them
        if own or (isinstance(stmt, ir.For) and _only_fills(stmt)):
            return False
        return not any(map(self.divergence().differs, stmt.operands))

    def _parted(self, before: _Accesses, later: _Accesses) -> tuple[ir.Stmt, _Accesses]:
        """Returns a barrier if these conflict, and what is then left of the earlier ones."""
        if _conflict(before, later):
            return self._barrier(before), frozenset()
        return ir.NOTHING, before

    def _barrier(self, before: _Accesses) -> ir.Stmt:
        steps: list[ir.Stmt] = []
        if any(one.kind is _Kind.TENSOR_STORE for one in before):
            steps.append(_WAIT_FOR_STORES)
        if any(one.kind is _Kind.WRITE and one.buffer in self.read_by_proxy for one in before):
            steps.append(ir.ProxyFence())
        return ir.block(*steps, ir.BARRIER)

    def _accesses(self, node: ir.Node, own: _Buffers) -> _Accesses:
        stored: list[ir.Load] = [store.source for store in ir.find(node, ir.TensorStore)]
        kinds = {
            _Kind.READ: ir.reads(node),
            _Kind.WRITE: ir.writes(node),
            _Kind.TENSOR_STORE: stored,
        }
        return frozenset(
            _Access(one.buffer, kind, one.buffer in own)
            for kind, elements in kinds.items()
            for one in _shared(elements)
            if one.buffer not in self.pipelined
        )


def _shared(elements: list[ir.Load]) -> set[ir.Load]:
    return {one for one in elements if one.buffer.scope == "shared"}


def _up_to_barriers(stmt: ir.Stmt) -> ir.Stmt:
    """Returns a statement without what follows a barrier in each of its blocks."""
    if ir.Barrier not in stmt.kinds or (isinstance(stmt, ir.Producer) and stmt.stages > 1):
        return stmt  # A pipelined producer's barriers serve only itself.
    if isinstance(stmt, ir.Block) and ir.BARRIER in stmt.stmts:
        stmt = ir.block(*stmt.stmts[: stmt.stmts.index(ir.BARRIER)], ir.BARRIER)
    return map_inner(stmt, _up_to_barriers)


def _only_fills(loop: ir.For) -> bool:
    """Returns whether a loop has at most one shared store, to a buffer that it doesn't read."""
    written = [one.buffer for one in _shared(ir.writes(loop))]
    return len(written) <= 1 and not any(one.buffer in written for one in ir.reads(loop))


def _check_without_barriers(name: str, stmt: ir.Stmt, threads: frozenset[ir.Var]) -> None:
    """Refuses a statement that needs a barrier where threads take different paths."""
    for block in ir.find(stmt, ir.Block):
        written, by_some = set[ir.Load](), set[ir.Load]()
        for inner in block.stmts:
            for read in _shared(ir.reads(inner)):
                for write in written:
                    if write.buffer is read.buffer and (write is not read or write in by_some):
                        raise ScheduleError(
                            f"can't launch {name!r}: `{read}` needs a barrier after `{write}` is "
                            "written, but threads take different paths there"
                        )
            writes = _shared(ir.writes(inner))
            written |= writes
            if isinstance(inner, ir.If) and inner.condition.vars & threads:
                # One element for all threads, which only some of them write.
                known = [write for write in writes if not ir.contains(write, ir.FromValue)]
                by_some |= {write for write in known if not write.vars & threads}
