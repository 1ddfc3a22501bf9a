"""These helpers walk, query and rewrite loops, for the passes and the code generators."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeGuard, TypeVar

from tensorc import ir
from tensorc.arith.facts import Facts

TILE_KINDS = (ir.LoopKind.UNROLLED, ir.LoopKind.VECTORIZED)

Rule = Callable[[ir.NodeT], ir.Node | None]  # It returns a replacement, or None to keep the node.
_Indices = tuple[ir.Index, ...]
_Root = TypeVar("_Root", bound=ir.Node)


def rewrite_each(root: _Root, rule: Rule[ir.NodeT], *kinds: type[ir.NodeT]) -> _Root:
    """Applies `rule` to each node of these kinds, from the leaves up."""
    return ir.rewrite(root, lambda node: rule(node) if isinstance(node, kinds) else None, *kinds)


def allocations(stmt: ir.Stmt) -> list[ir.Buffer]:
    """Returns each buffer that is allocated in a statement, outermost first."""
    return list(dict.fromkeys(inner.buffer for inner in ir.find(stmt, ir.Allocate)))


def allocate(buffers: Iterable[ir.Buffer], body: ir.Stmt) -> ir.Stmt:
    """Wraps `body` in an allocation of each buffer, the first of them innermost."""
    for buffer in buffers:
        body = ir.Allocate(buffer, body)
    return body


def map_inner(stmt: ir.Stmt, visit: Callable[[ir.Stmt], ir.Stmt]) -> ir.Stmt:
    """Applies `visit` to each statement directly inside `stmt`."""
    changed: ir.Stmt = stmt.map(lambda part: visit(part) if isinstance(part, ir.Stmt) else part)
    return changed


def descend(stmt: ir.Stmt, facts: Facts, visit: Callable[[ir.Stmt, Facts], ir.Stmt]) -> ir.Stmt:
    """Applies `visit` to each statement directly inside `stmt`, with the facts that hold there."""
    match stmt:
        case ir.For(var, start, stop, _, body):
            return stmt.with_body(visit(body, facts.in_loop(var, start, stop)))
        case ir.If(condition, then, otherwise):
            if otherwise is not ir.NOTHING:
                otherwise = visit(otherwise, facts.assume(ir.negate(condition)))
            return ir.when(condition, visit(then, facts.assume(condition)), otherwise)
        case ir.Launch():
            return stmt.with_body(visit(stmt.body, facts.in_launch(stmt)))
        case ir.Block() | ir.Allocate() | ir.Producer():
            return map_inner(stmt, lambda inner: visit(inner, facts))
    return stmt


def lane_inside(stmt: ir.Stmt, outside: ir.Var | None) -> ir.Var | None:
    """Returns the variable of the vectorized loop that the statement's parts are in, if any."""
    if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.VECTORIZED:
        return stmt.var
    return outside


def indexes_accumulator(loop: ir.For, *kinds: type[ir.Load | ir.Store]) -> bool:
    """Returns whether the loop picks among a tile's registers, which takes constant indices."""
    return any(
        isinstance(node, kinds or (ir.Load, ir.Store))
        and node.buffer.scope == ir.ACCUMULATOR
        and any(loop.var in index.vars for index in node.indices)
        for node in ir.walk(loop.body)
    )


def relayout(
    body: ir.Stmt,
    new: Mapping[ir.Buffer, ir.Buffer],
    position: Callable[[ir.Buffer, _Indices], _Indices],
) -> ir.Stmt:
    """Replaces buffers with `new` ones. `position` maps an old buffer's indices to the new's."""

    def rule(node: ir.Node) -> ir.Node | None:
        match node:
            case ir.Allocate(buffer, inner) if buffer in new:
                return ir.Allocate(new[buffer], inner)
            case ir.Load(buffer, indices) | ir.Prefetch(buffer, indices) if buffer in new:
                return type(node)(new[buffer], position(buffer, indices))
            case ir.Store(buffer, indices, value) if buffer in new:
                return ir.Store(new[buffer], position(buffer, indices), value)
        return None

    kinds = ir.Allocate, ir.Load, ir.Address, ir.Prefetch, ir.Store
    return ir.rewrite(body, rule, *kinds) if new else body


def load_conditions(root: ir.Node) -> list[ir.Expr]:
    """Returns the condition under which each select reads memory, and not its padding."""
    return [
        select.condition if ir.contains(select.then, ir.Load) else ir.negate(select.condition)
        for select in ir.find(root, ir.Select)
    ]


def is_index_test(condition: ir.Expr) -> TypeGuard[ir.NonNegative]:
    """Returns whether a condition compares indices and reads no memory, so that it can move."""
    return isinstance(condition, ir.NonNegative) and not ir.contains(condition, ir.FromValue)


def index_tests(conditions: Iterable[ir.Expr]) -> list[ir.NonNegative]:
    return [test for one in conditions for test in ir.conjuncts(one) if is_index_test(test)]


def at_worst(index: ir.Index, loop: ir.For) -> ir.Index | None:
    """Returns an index in the iteration where it is least, or None if that isn't known."""
    slope = index.slope(loop.var)
    if slope is None or slope.terms:
        return None
    return ir.substitute(index, {loop.var: loop.stop - 1 if slope.const < 0 else loop.start})
