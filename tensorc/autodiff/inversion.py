"""A read's indices are inverted, to find the points of a stage that read one element.

The indices give equations in the stage's axes. Each that is solved removes an axis, or leaves a
short window in its place. What can't be solved stays as a condition, which is slower but as right.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tensorc import ir
from tensorc.arith.facts import Facts
from tensorc.arith.interval import interval_of
from tensorc.arith.simplify import simplify
from tensorc.te.expr import AxisVar

from .scope import Axes, Scope
from .terms import Term

# These guesses at symbolic lengths only choose between solutions that are all right.
LONG, SHORT = 1024, 16
MAX_SPLITS = 4  # of one read into two cases


class _Rewrite(Protocol):
    def __call__(self, node: ir.NodeT, /) -> ir.NodeT: ...


@dataclass(frozen=True)
class System:
    """A System is the sum of a term over the unknowns, at the points where the equations are 0.

    Attributes:
        scope: The axes of the element that is read, which are known.
        guesses: The likely length of each unknown.
        later: Further groups of equations. Solving them in order undoes one division at a time.
    """

    scope: Scope
    term: Term
    unknowns: Axes
    guesses: Mapping[ir.Var, float]
    equations: tuple[ir.Index, ...]
    later: tuple[tuple[ir.Index, ...], ...] = ()

    @property
    def facts(self) -> Facts:
        """These hold if the sum has any term, so they may choose a solution but not simplify it."""
        return self.scope.extended(self.unknowns).facts.assume(ir.all_of(*self.term.guard))

    def solutions(self, splits: int = MAX_SPLITS) -> Iterator[tuple[Term, Axes]]:
        """Yields terms that add up to the sum, each with the axes that it is still summed over."""
        if splits and (cases := self._cases()):
            for case in cases:
                if ir.FALSE not in case.term.guard:
                    yield from case.solutions(splits - 1)
            return
        system = self._with_equalities()._without_divisions()
        while system.equations or system.later:
            if system.equations:
                system = system._solved(min(system.equations, key=system._cost), frozenset())
            else:
                system = replace(system, equations=system.later[0], later=system.later[1:])
        yield system.term, system.unknowns

    def fixed(self, unknown: ir.Var, value: ir.Index) -> System:
        """Returns the system with a value for an unknown, whose range becomes a condition."""
        unknowns = {var: length for var, length in self.unknowns.items() if var is not unknown}
        system = self._map(lambda node: ir.substitute(node, {unknown: value}))
        term = system.term.under(ir.within(value, self.unknowns[unknown]))
        return replace(system, term=term, unknowns=unknowns)

    def _map(self, change: _Rewrite) -> System:
        equations, *later = (tuple(map(change, group)) for group in (self.equations, *self.later))
        return replace(self, term=self.term.map(change), equations=equations, later=tuple(later))

    def _rewritten(self, new: Mapping[ir.Node, ir.Node]) -> System:
        return self._map(lambda node: ir.rewrite(node, new.get, *map(type, new)))

    def _with_unknown(self, length: ir.Index, guess: float) -> tuple[System, ir.Index]:
        if length is ir.ONE:
            return self, ir.ZERO
        var = AxisVar.new("k")
        unknowns, guesses = self.unknowns | {var: length}, {**self.guesses, var: guess}
        return replace(self, unknowns=unknowns, guesses=guesses), var

    def _is_unknown(self, node: ir.Node) -> bool:
        return not node.vars.isdisjoint(self.unknowns)

    def _cases(self) -> list[System]:
        """Splits the system at a clamp, a choice of indices, or a stride that may be 0."""

        def both(test: ir.Expr, node: ir.Node, then: ir.Node, otherwise: ir.Node) -> list[System]:
            sides = (test, then), (ir.negate(test), otherwise)
            cases = [(self._rewritten({node: value}), side) for side, value in sides]
            return [replace(case, term=case.term.under(side)) for case, side in cases]

        for equation in self.equations:
            for node in reversed(list(ir.walk(equation))):
                match node:
                    case ir.IndexOp("min" | "max" as op, a, b) if self._is_unknown(node):
                        return both(ir.less(a, b), node, *((a, b) if op == "min" else (b, a)))
                    case ir.FromValue(ir.Select(test, a, b)):
                        return both(test, node, ir.to_index(a), ir.to_index(b))
            for unknown in self.unknowns:
                slope = equation.slope(unknown)
                is_sized = isinstance(slope, ir.Atom) and not ir.contains(slope, AxisVar)
                if slope and is_sized and self.facts.lower_bound(slope) == 0:
                    return both(ir.less(0, slope), slope, slope, ir.ZERO)
        return []

    def _with_equalities(self) -> System:
        """Moves the guard's equalities of indices among the equations."""
        guard, equations = list(self.term.guard), list(self.equations)
        for test in self.term.guard:
            if not isinstance(test, ir.NonNegative) or ir.Load in test.kinds:
                continue
            if test in guard and (opposite := ir.NonNegative(-test.index)) in guard:
                guard = [one for one in guard if one not in (test, opposite)]
                equations.append(test.index)
        term = replace(self.term, guard=tuple(guard))
        return replace(self, term=term, equations=tuple(equations))

    def _without_divisions(self) -> System:
        """Makes unknowns of each quotient and remainder, so that the equations are linear."""
        facts, atoms = self.facts, [x for one in self.equations for x in ir.find(one, ir.IndexOp)]
        divisors: dict[ir.Index, dict[ir.Index, None]] = defaultdict(dict)
        for atom in atoms:
            is_innermost = not any(map(self._is_unknown, ir.find(atom.a, ir.IndexOp)))
            is_size = not ir.contains(atom.b, AxisVar) and facts.lower_bound(atom.b) > 0
            if atom.op in ("//", "%") and self._is_unknown(atom.a) and is_innermost and is_size:
                divisors[atom.a][atom.b] = None

        system, divisions, dividends = self, [], []
        values: dict[ir.Node, ir.Node] = {}
        for a in divisors:
            found = interval_of(a, self.unknowns, facts)
            if not found or ir.contains(found.span, AxisVar):
                continue
            (low, span), dividend, size = found, a, self._guess(a) + 1
            if len(a.vars.intersection(self.unknowns)) > 1:
                system, offset = system._with_unknown(span + 1, size)
                dividend = low + offset
                dividends.append(dividend - a)
            for b in divisors[a]:
                last = (span + b - 1) // b if AxisVar in low.kinds else (low + span) // b - low // b
                count = simplify(last + 1, self.scope.facts.assume(ir.less(0, b)))
                # A symbolic divisor is likely shorter than what it divides.
                system, quotient = system._with_unknown(count, max(size / (b.value or SHORT), 2))
                system, remainder = system._with_unknown(b, b.value or SHORT)
                values |= {a // b: low // b + quotient, a % b: remainder}
                divisions.append(dividend - (low // b + quotient) * b - remainder)
        if not values:
            return self
        system = system._rewritten(values)
        later = tuple(divisions), tuple(dividends), *system.later
        return replace(system, later=later)._without_divisions()

    def _guess(self, index: ir.Index) -> float:
        """Returns the likely distance between the values that the unknowns give an index."""
        slopes = {var: index.slope(var) or ir.ONE for var in self.unknowns if var in index.vars}
        return sum(abs(x.value or SHORT) * (self.guesses[var] - 1) for var, x in slopes.items())

    def _moves(
        self, equation: ir.Index, kept: frozenset[ir.Var]
    ) -> Iterator[tuple[float, ir.Var, ir.Index, ir.Index | None]]:
        """Yields each way to solve for an unknown, with the likely number of points that it leaves.

        That is `(points, unknown, equation, window)`. The equation's sign makes the unknown's
        slope positive. With no window, the other unknowns stay as they are.
        """
        unknowns = {x: n for x, n in self.unknowns.items() if x in equation.vars and x not in kept}
        facts = self.facts
        for var in unknowns:
            slope = equation.slope(var)
            if slope is None or ir.contains(slope, AxisVar):
                continue
            sign = 1 if facts.lower_bound(slope) > 0 else -1 if facts.upper_bound(slope) < 0 else 0
            if not sign:
                continue
            rest, slope = (equation - slope * var) * sign, slope * sign
            others = {x: n for x, n in unknowns.items() if x is not var}
            yield math.prod(self.guesses[x] for x in others), var, equation * sign, None
            found = others and slope is not ir.ONE and interval_of(rest, others, facts)
            if found and not ir.contains(found.span, AxisVar):
                if facts.proves(ir.less(found.span, slope)):
                    yield 1, var, equation * sign, ir.ONE
                else:
                    points = self._guess(rest) // (slope.value or SHORT) + 1
                    yield points + 0.5, var, equation * sign, found.span // slope + 1

    def _cost(self, equation: ir.Index) -> float:
        return min((move[0] for move in self._moves(equation, frozenset())), default=math.inf)

    def _solved(self, equation: ir.Index, kept: frozenset[ir.Var]) -> System:
        """Removes an equation. The `kept` unknowns are the windows that solving it has opened."""
        others = tuple(one for one in self.equations if one is not equation)
        system = replace(self, equations=others)
        move = min(self._moves(equation, kept), key=lambda move: move[0], default=None)
        if move is None:
            return replace(system, term=system.term.under(ir.equal(equation, 0)))
        points, var, equation, window = move
        slope, rest = equation.split(var)
        if window is None:
            system = replace(system, term=system.term.under(ir.less(-rest % slope, 1)))
            return system.fixed(var, -rest // slope)

        # As in `stride * y + r == j`: y is among the last few values up to `j // stride`.
        free = {x: n for x, n in self.unknowns.items() if x is not var and x not in kept}
        found = interval_of(rest, free, self.facts)
        assert found
        system, back = system._with_unknown(window, points)
        system = system.fixed(var, -found.base // slope - back)
        remaining = rest - found.base - -found.base % slope - slope * back
        return system._solved(remaining, kept | back.vars)


def system_of(
    term: Term,
    axes: Axes,
    steps: Axes,
    read: Sequence[ir.Index],
    at: Sequence[ir.Index],
    scope: Scope,
) -> System:
    """Returns the sum of a term over the axes and steps at which it reads the element `at`."""
    guesses = {var: n.value or LONG for var, n in axes.items()}
    guesses |= {var: n.value or SHORT for var, n in steps.items()}
    equations = tuple(index - own for index, own in zip(read, at, strict=True))
    return System(scope, term, axes | steps, guesses, equations)
