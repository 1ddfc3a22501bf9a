"""The simplifier rewrites indices and conditions under known facts. It does no float algebra."""

import math
from collections.abc import Callable
from typing import Any

from tensorc import ir

from .facts import Facts


def simplify(root: ir.NodeT, facts: Facts) -> ir.NodeT:
    """Returns a simpler index, value or statement, which is equal wherever `facts` hold."""
    return _simplify(root, facts, {})


def _finished_selects(done: dict[ir.Node, ir.Node]) -> dict[ir.Node, ir.Node]:
    """Returns the results that a select's sides reuse, to avoid exponential time."""
    return {node: result for node, result in done.items() if isinstance(node, ir.Select)}


def _simplify(root: ir.NodeT, facts: Facts, done: dict[ir.Node, ir.Node]) -> ir.NodeT:
    def visit(node: ir.Node) -> Any:
        if node not in done:
            done[node] = step(node)
            if isinstance(node, ir.IndexOp) and done[node] is not node:
                done[node] = visit(done[node])  # taking a division apart may leave a smaller one
        return done[node]

    def step(node: ir.Node) -> Any:
        match node:
            case ir.Var() | ir.Named() | ir.Const():
                return node
            case ir.Sum() if node.kinds.isdisjoint((ir.IndexOp, ir.FromValue)):
                return node
            case ir.Launch(_, threads, lengths, body):
                if ir.ZERO in lengths:
                    return ir.NOTHING
                pairs = zip(threads, lengths, strict=True)
                body = ir.substitute(body, {var: ir.ZERO for var, n in pairs if n is ir.ONE})
                body = simplify(body, facts.in_launch(node))
                return node.with_body(body, tuple(map(visit, lengths)))
            case ir.For():
                return _simplify_loop(node, facts)
            case ir.If(condition, then, otherwise) | ir.Select(condition, then, otherwise):
                condition = visit(condition)
                if isinstance(condition, ir.Const):
                    return visit(then if condition is ir.TRUE else otherwise)
                known = {}
                if isinstance(node, ir.Select):
                    for common in node.common_selects:
                        visit(common)
                    known = _finished_selects(done)
                if otherwise.children:
                    otherwise = _simplify(otherwise, facts.assume(ir.negate(condition)), {**known})
                then = _simplify(then, facts.assume(condition), known)
                rebuild: Callable[..., ir.Node] = node.rebuild
                return rebuild(condition, then, otherwise)
        node = node.map(visit)
        match node:
            case ir.NonNegative(index):
                if facts.lower_bound(index) >= 0:
                    return ir.TRUE
                return ir.FALSE if facts.upper_bound(index) < 0 else node
            case ir.Index():
                return _recombine(_simplify_atom(node, facts), facts)
        return node

    result: ir.NodeT = visit(root)
    return result


def _simplify_loop(loop: ir.For, facts: Facts) -> ir.Stmt:
    start, stop = simplify(loop.start, facts), simplify(loop.stop, facts)
    if facts.upper_bound(stop - start) <= 0:
        return ir.NOTHING
    if (stop - start).value == 1:
        return simplify(ir.substitute(loop.body, {loop.var: start}), facts)
    body = simplify(loop.body, facts.in_loop(loop.var, start, stop))
    return ir.For.rebuild(loop.var, start, stop, loop.kind, body)


def _simplify_atom(index: ir.Index, facts: Facts) -> ir.Index:
    match index:
        case ir.IndexOp("min" | "max" as op, a, b):
            for smaller, larger in ((a, b), (b, a)):
                if facts.lower_bound(larger - smaller) >= 0:
                    return smaller if op == "min" else larger
        case ir.IndexOp("//" | "%" as op, a, b):
            if parts := _divide(a, b, facts):
                quotient, remainder = parts
                return quotient if op == "//" else remainder
    return index


def _divide(a: ir.Index, b: ir.Index, facts: Facts) -> tuple[ir.Index, ir.Index] | None:
    """Returns a simpler quotient and remainder, or None if there are none."""
    divisor = b.value
    if divisor is None:
        if facts.lower_bound(b) <= 0:
            return None
        quotient, rest = a.split(b) if isinstance(b, ir.Atom) else (ir.ZERO, a)
        if facts.proves(ir.within(rest, b)):
            return quotient, rest
        return (quotient + rest // b, rest % b) if quotient is not ir.ZERO else None

    # With a = step * quotient + rest, a rest that stays within one step can't carry.
    steps = {divisor} | {math.gcd(coefficient, divisor) for _, coefficient in a.terms}
    for step in sorted(steps - {1}, reverse=True):
        quotient, rest = ir.take_multiples(a, step)
        low = facts.lower_bound(rest)
        if low > -math.inf and facts.upper_bound(rest) < (int(low) // step + 1) * step:
            quotient, rest = quotient + int(low) // step, rest - int(low) // step * step
            return quotient // (divisor // step), quotient % (divisor // step) * step + rest
    return None


def _recombine(index: ir.Index, facts: Facts) -> ir.Index:
    """Turns `x // n * n + x % n` back into `x`, so that a fused loop walks memory in order."""
    for atom in index.children if isinstance(index, ir.Sum) else ():
        if isinstance(atom, ir.IndexOp) and atom.op == "%" and facts.lower_bound(atom.b) > 0:
            factor, rest = index.split(atom)
            recombined = rest + factor * (atom.a - atom.a // atom.b * atom.b)
            if _count_divisions(recombined) < _count_divisions(index) - 1:
                return _recombine(recombined, facts)
    return index


def _count_divisions(index: ir.Index) -> int:
    return sum(atom.op in ("//", "%") for atom in ir.find(index, ir.IndexOp))


def rewrite_loads(
    root: ir.NodeT, facts: Facts, rule: Callable[[ir.Load, Facts, bool], ir.Expr]
) -> ir.NodeT:
    """Returns `root` with each load replaced by `rule(load, facts, is_conditional)`."""

    def rewrite(
        root: ir.Node, facts: Facts, is_conditional: bool, done: dict[ir.Node, ir.Node]
    ) -> Any:
        def visit(node: ir.Node) -> Any:
            if node not in done:
                done[node] = step(node)
            return done[node]

        def step(node: ir.Node) -> ir.Node:
            if isinstance(node, ir.Select):
                test, negated = node.condition, ir.negate(node.condition)
                for unconditional in (test, *node.common_selects):
                    visit(unconditional)
                return ir.select(
                    visit(test),
                    rewrite(node.then, facts.assume(test), True, _finished_selects(done)),
                    rewrite(node.otherwise, facts.assume(negated), True, _finished_selects(done)),
                )
            node = node.map(visit)
            return rule(node, facts, is_conditional) if isinstance(node, ir.Load) else node

        return visit(root)

    result: ir.NodeT = rewrite(root, facts, False, {})
    return result
