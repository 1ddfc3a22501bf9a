"""The first statements of a pipelined loop, which fill its shared buffers, become its producer.

Those buffers are allocated in the loop, so no step can count on what another left in them. It
therefore makes no difference that each stage of the pipeline has a copy of its own.
"""

from collections.abc import Iterable, Sequence

from tensorc import ir
from tensorc.errors import DefinitionError


def with_producer(stages: int, body: ir.Stmt, outer: Sequence[ir.Buffer] = ()) -> ir.Stmt:
    """Returns a loop's body with as many of its first statements as can be in an `ir.Producer`."""
    buffers, stmts = _flattened(body)
    own = [buffer for buffer in (*outer, *buffers) if buffer.scope == "shared"]
    match stmts:
        case [ir.If(condition, then, ir.NOTHING)]:
            return _allocated(buffers, ir.when(condition, with_producer(stages, then, own)))
        case [ir.Allocate(buffer, inner)]:
            return _allocated([*buffers, buffer], with_producer(stages, inner, own))

    obstacle = None
    for count in reversed(range(1, len(stmts))):
        fill, rest = ir.block(*stmts[:count]), ir.block(*stmts[count:])
        staged = [one for one in own if one in _written(fill) and one in _used(rest)]
        if _written(stmts[count - 1]).isdisjoint(staged):
            continue
        temporaries = [one for one in buffers if one not in _used(rest)]
        if not (obstacle := _obstacle(_allocated(temporaries, fill), rest, staged)):
            producer = ir.Producer(stages, _allocated(temporaries, fill))
            kept = [one for one in buffers if one not in temporaries]
            return _allocated(kept, ir.block(producer, rest))
    raise DefinitionError(
        f"can't run the first statements of this loop ahead of the rest: {obstacle}"
        if obstacle
        else "a pipelined loop allocates shared buffers in its body, fills them, and then uses them"
    )


def _obstacle(fill: ir.Stmt, rest: ir.Stmt, staged: Sequence[ir.Buffer]) -> str | None:
    """Returns why the statements that `fill` these buffers can't run early, if they can't."""
    if ir.contains(fill, ir.Barrier, ir.Producer):
        return "they have a barrier or a pipeline of their own"
    temporaries = [one.buffer for one in ir.find(fill, ir.Allocate)]
    for element in ir.writes(fill):
        if element.buffer not in (*staged, *temporaries):
            return f"{element.buffer.name!r} outlasts them, and isn't the loop's own shared buffer"
    changed = _written(rest)
    for buffer in staged:
        if buffer in changed or _count_stores(fill, buffer) > 1:  # Copies end in any order.
            return f"{buffer.name!r} must be filled by one assignment"
    for element in ir.reads(fill):
        if element.buffer in changed or element.buffer in staged:
            return f"they read {element.buffer.name!r}, which the loop writes"
    return None


def _count_stores(stmt: ir.Stmt, buffer: ir.Buffer) -> int:
    """Counts the statements that write a buffer, along the path that has the most."""
    if isinstance(stmt, ir.Store):
        return int(stmt.buffer is buffer)
    counts = [_count_stores(inner, buffer) for inner in stmt.inner]
    return max(counts) if isinstance(stmt, ir.If) else sum(counts)


def _flattened(stmt: ir.Stmt) -> tuple[list[ir.Buffer], list[ir.Stmt]]:
    """Takes a sequence apart. A buffer with no scope stays, as its place decides its scope."""
    if isinstance(stmt, ir.Allocate) and stmt.buffer.scope != "global":
        buffers, stmts = _flattened(stmt.body)
        return [stmt.buffer, *buffers], stmts
    if isinstance(stmt, ir.Block):
        parts = [_flattened(inner) for inner in stmt.stmts]
        return [x for part in parts for x in part[0]], [x for part in parts for x in part[1]]
    return [], [stmt]


def _allocated(buffers: Iterable[ir.Buffer], body: ir.Stmt) -> ir.Stmt:
    for buffer in reversed(list(buffers)):
        body = ir.Allocate(buffer, body)
    return body


def _written(stmt: ir.Stmt) -> set[ir.Buffer]:
    return {element.buffer for element in ir.writes(stmt)}


def _used(stmt: ir.Stmt) -> set[ir.Buffer]:
    return _written(stmt) | {element.buffer for element in ir.reads(stmt)}
