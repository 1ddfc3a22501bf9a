"""Each outermost nest of thread-bound loops in an extern stage becomes a GPU kernel.

A bound loop's variable is named after its thread index.
"""

from dataclasses import replace

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.loop_utils import map_inner

PRIVATE_SCOPES = ("local", *ir.FRAGMENT_SCOPES)  # Each thread has its own.
_BLOCK_TAGS, _THREAD_TAGS = ir.THREAD_TAGS[:3], ir.THREAD_TAGS[3:]


def make_launches(name: str, body: ir.Stmt) -> ir.Stmt:
    match body:
        case ir.Block(stmts):
            return ir.block(*[make_launches(name, stmt) for stmt in stmts])
        case ir.Allocate(buffer, inner) if buffer.scope == "global":
            return ir.Allocate(buffer, make_launches(name, inner))
        case ir.Allocate(buffer, inner):
            return _sink_allocation(name, buffer, make_launches(name, inner))
        case ir.For(kind=ir.LoopKind.BOUND) if not ir.contains(body, ir.HostCall):
            return _Kernel(name, body).launch()
        case ir.HostCall():
            return body
    first_line = repr(body).partition("\n")[0]
    raise ScheduleError(
        f"can't launch {name!r}: on a GPU, each outermost statement is a host call or a loop "
        f"that is bound to blocks or threads, with no host call in it; not `{first_line}`"
    )


def _sink_allocation(name: str, buffer: ir.Buffer, body: ir.Stmt) -> ir.Stmt:
    """Moves a shared or local allocation into the one kernel that uses it."""
    users = [one for one in ir.find(body, ir.Launch) if buffer in _buffers(one)]
    passed = [argument.start.buffer for argument in ir.find(body, ir.BufferArgument)]
    if len(users) > 1 or buffer in passed:
        raise ScheduleError(
            f"can't launch {name!r}: the {buffer.scope} buffer {buffer.name!r} outlives a kernel"
        )
    changed = {one: one.with_body(ir.Allocate(buffer, one.body)) for one in users}
    return ir.rewrite(body, changed.get, ir.Launch)


class _Kernel:
    """A _Kernel turns one nest of bound loops into a launch, or raises ScheduleError."""

    def __init__(self, name: str, nest: ir.For) -> None:
        self._name, self._nest = name, nest
        self._vars = {tag: ir.Var.new(tag) for tag in ir.THREAD_TAGS}
        self._lengths: dict[str, ir.Index] = {}
        loops = ir.find(nest, ir.For)
        for loop in loops:
            if loop.kind is not ir.LoopKind.BOUND:
                continue
            tag, length = loop.var.name, loop.stop
            varies = any(other.var in length.vars for other in loops) or ir.Load in length.kinds
            if varies or (tag in _THREAD_TAGS and length.value is None):
                raise self._error(f"the length `{length}` of {tag} isn't fixed at the launch")
            self._lengths[tag] = ir.maximum(length, self._lengths.get(tag, length))
        # The global buffers that only the first thread writes, and those that any thread reads.
        self._written_once: set[ir.Buffer] = set()
        self._read_by_all: set[ir.Buffer] = set()
        # The bound loops that are around some write of a local buffer, and around all of its reads.
        self._written_in: dict[ir.Buffer, frozenset[str]] = {}
        self._read_in: dict[ir.Buffer, frozenset[str]] = {}

    def launch(self) -> ir.Launch:
        lengths = tuple(self._lengths.get(tag, ir.ONE) for tag in ir.THREAD_TAGS)
        body = self._remove_bound_loops(_infer_scopes(self._nest), frozenset())
        for buffer in self._written_once & self._read_by_all:
            raise self._error(
                f"{buffer.name!r} is written outside the loops over the threads that read it"
            )
        for buffer, tags in self._written_in.items():
            for tag in sorted(tags - self._read_in.get(buffer, tags)):
                if self._lengths[tag] is not ir.ONE:
                    raise self._error(
                        f"each {tag} has its own {buffer.name!r}, so what they write to it "
                        "can't be read outside their loop; use a shared buffer"
                    )
        return ir.Launch(self._name, tuple(self._vars.values()), lengths, body, False, True)

    def _remove_bound_loops(self, stmt: ir.Stmt, bound: frozenset[str]) -> ir.Stmt:
        if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.BOUND:
            tag, var = stmt.var.name, self._vars[stmt.var.name]
            body = ir.substitute(stmt.body, {stmt.var: var})
            is_active = ir.TRUE if stmt.stop is self._lengths[tag] else ir.less(var, stmt.stop)
            return ir.when(is_active, self._remove_bound_loops(body, bound | {tag}))
        parts = (stmt,) if isinstance(stmt, ir.Instruction) else stmt.operands
        loads = [element.buffer for part in parts for element in ir.reads(part)]
        self._read_in |= {buffer: bound & self._read_in.get(buffer, bound) for buffer in loads}
        for element in ir.writes(stmt) if isinstance(stmt, ir.Store | ir.Instruction) else ():
            if (buffer := element.buffer).scope in PRIVATE_SCOPES:
                self._written_in[buffer] = bound | self._written_in.get(buffer, bound)
        if isinstance(stmt, ir.Store) and (spare := self._unbound_tags(stmt, bound)):
            # Outside a bound loop a statement runs once, so the first of those threads runs it.
            if stmt.buffer.scope == "global":
                self._written_once.add(stmt.buffer)
            return ir.when(ir.all_of(*[ir.less(self._vars[tag], 1) for tag in spare]), stmt)
        self._read_by_all.update(loads)
        return map_inner(stmt, lambda inner: self._remove_bound_loops(inner, bound))

    def _unbound_tags(self, store: ir.Store, bound: frozenset[str]) -> list[str]:
        tags = {"global": ir.THREAD_TAGS, "shared": _THREAD_TAGS}.get(store.buffer.scope, ())
        return [t for t in tags if t not in bound and self._lengths.get(t, ir.ONE) is not ir.ONE]

    def _error(self, reason: str) -> ScheduleError:
        return ScheduleError(f"can't launch {self._name!r}: {reason}")


def _infer_scopes(nest: ir.Stmt) -> ir.Stmt:
    """Makes a buffer with no scope shared if threads start inside it, and otherwise local."""
    placed = {}
    for one in ir.find(nest, ir.Allocate):
        if one.buffer.scope == "global":
            tags = {x.var.name for x in ir.find(one, ir.For) if x.kind is ir.LoopKind.BOUND}
            if not tags.isdisjoint(_BLOCK_TAGS):
                raise ScheduleError(f"blocks can't share {one.buffer.name!r}; allocate it earlier")
            placed[one.buffer] = replace(one.buffer, scope="shared" if tags else "local")
    return ir.replace_buffers(nest, placed)


def _buffers(node: ir.Node) -> list[ir.Buffer]:
    return [element.buffer for element in (*ir.reads(node), *ir.writes(node))]
