"""The prover bounds an index from the inequalities that hold at a point of a program.

A bound is found by Fourier-Motzkin-style elimination: the innermost atom is eliminated with each
fact that limits it, until a number is left. This is sound but incomplete, so "can't prove" never
means "false".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from tensorc import dtypes, ir

# Elimination can take exponential time, so a query gives up after looking at this many terms.
MAX_EFFORT = 500


class _Budget:
    """A _Budget counts the terms that the current query has looked at."""

    spent = 0
    depth = 0


class Facts:
    """Facts are an immutable set of indices that are known not to be negative."""

    def __init__(self, parent: Facts | None = None, fact: ir.Index | None = None) -> None:
        self._parent = parent
        self._budget: _Budget = parent._budget if parent else _Budget()
        self._by_atom: dict[ir.Atom, tuple[ir.Index, ...]] = dict(parent._by_atom) if parent else {}
        self._newest = fact.innermost if fact else None
        if fact:
            self._by_atom[fact.innermost] = (*self._by_atom.get(fact.innermost, ()), fact)
        self._bounds: dict[ir.Index, float] = {}
        self._axioms: dict[ir.Atom, Sequence[ir.Index]] = {}
        self._extended: dict[ir.Index, Facts] = {}  # so that passes share what they have proved

    @staticmethod
    def of_sizes(sizes: Iterable[ir.Index]) -> Facts:
        """Returns the facts that none of these sizes is negative."""
        return Facts().assume(ir.all_of(*map(ir.non_negative, sizes)))

    def assume(self, condition: ir.Expr) -> Facts:
        """Returns these facts together with what can be used of a condition."""
        match condition:
            case ir.NonNegative(index):
                return self._add(index)
            case ir.And(parts):
                facts = self
                for part in parts:
                    facts = facts.assume(part)
                return facts
            case ir.Select(first, second, ir.FALSE):
                return self.assume(first).assume(second)
            case ir.Not(ir.Select(first, second, ir.FALSE)):
                return self.assume(ir.any_of(ir.negate(first), ir.negate(second)))
            case ir.Or(parts):
                possible = [part for part in parts if not self.proves(ir.negate(part))]
                return self.assume(possible[0]) if len(possible) == 1 else self
        return self

    def in_loop(self, var: ir.Var, start: ir.Index, stop: ir.Index) -> Facts:
        """Returns the facts inside a loop of `var` from `start` up to `stop`."""
        entered = self.assume(ir.less(start, stop))
        return entered._add(var - start)._add(stop - var - 1)

    def in_launch(self, launch: ir.Launch) -> Facts:
        facts = self
        for var, length in zip(launch.threads, launch.lengths, strict=True):
            facts = facts.in_loop(var, ir.ZERO, length)
        return facts

    def proves(self, condition: ir.Expr) -> bool:
        match condition:
            case ir.NonNegative(index):
                return self.lower_bound(index) >= 0
            case ir.And(parts):
                return all(map(self.proves, parts))
            case ir.Or(parts):
                return any(map(self.proves, parts))
        return condition is ir.TRUE

    def upper_bound(self, index: ir.Index) -> float:
        """Returns an upper bound of the index, which may be infinity."""
        return -self.lower_bound(-index)

    def constant_value(self, index: ir.Index) -> int | None:
        """Returns the index's value if the facts allow only one, and otherwise None."""
        low = self.lower_bound(index)
        return int(low) if low > -math.inf and low == self.upper_bound(index) else None

    def lower_bound(self, index: ir.Index) -> float:
        """Returns a lower bound of the index, which may be minus infinity."""
        if not index.terms:
            return index.const
        # Facts about inner atoms can't help, and the outer scope may have the answer already.
        facts, rank = self, index.innermost.rank
        while facts._parent and facts._newest and facts._newest.rank > rank:
            facts = facts._parent
        if index not in facts._bounds:
            budget = self._budget
            budget.spent = len(index.terms) + (budget.spent if budget.depth else 0)
            if budget.spent > MAX_EFFORT:
                return -math.inf
            facts._bounds[index] = -math.inf  # ends any circular argument
            budget.depth += 1
            facts._bounds[index] = max(facts._candidate_bounds(index), default=-math.inf)
            budget.depth -= 1
        return facts._bounds[index]

    def _add(self, fact: ir.Index) -> Facts:
        if not fact.terms or fact in self._by_atom.get(fact.innermost, ()):
            return self
        if fact in self._extended:
            return self._extended[fact]
        facts = Facts(self, fact)
        match fact.terms:
            case [(monomial, coefficient)] if len(monomial) > 1 and coefficient > 0 > fact.const:
                # No factor of a positive product is zero.
                for atom in monomial:
                    if self.lower_bound(atom) >= 0:
                        facts = facts._add(atom - 1)
        self._extended[fact] = facts
        return facts

    def _sign(self, index: ir.Index) -> int:
        """Returns 1 if the index is never negative, -1 if it is never positive, and else 0."""
        if self.lower_bound(index) >= 0:
            return 1
        return -1 if self.upper_bound(index) <= 0 else 0

    def _candidate_bounds(self, index: ir.Index) -> Iterator[float]:
        """Yields a lower bound for each way to eliminate the innermost atom."""
        atom = index.innermost
        factor, rest = index.split(atom)
        sign = self._sign(factor)

        if atom not in self._axioms:
            self._axioms[atom] = self._axioms_of(atom)
        for fact in (*self._by_atom.get(atom, ()), *self._axioms[atom]):
            fact_factor = fact.split(atom)[0]
            scale = fact_factor.value
            if fact_factor is factor:
                yield self.lower_bound(index - fact)
            elif scale is None and (times := _ratio(factor, fact_factor)) > 0:
                yield self.lower_bound(index - fact * times)
            elif scale is not None and scale * sign > 0:
                if factor.terms:
                    without = index * abs(scale) - fact * (factor * sign)
                else:
                    without = ir.combine((index, abs(scale)), (fact, -abs(factor.const)))
                bound = self.lower_bound(without)
                yield bound if bound == -math.inf else -(-bound // abs(scale))

        match atom:
            case ir.IndexOp("min" | "max" as op, a, b) if sign != (-1 if op == "min" else 1):
                yield min(self.lower_bound(factor * a + rest), self.lower_bound(factor * b + rest))
            case ir.IndexOp("//", a, b) if b.terms and factor.value in (1, -1):
                # A symbolic divisor gives no number, but may show that the index isn't negative.
                scaled = a + b * rest if sign > 0 else b * (rest + 1) - 1 - a
                if self.lower_bound(b) > 0 and self.lower_bound(scaled) >= 0:
                    yield 0

    def _axioms_of(self, atom: ir.Atom) -> Sequence[ir.Index]:
        """Returns the facts that follow from an atom's definition."""
        match atom:
            case ir.IndexOp("min", a, b):
                return a - atom, b - atom
            case ir.IndexOp("max", a, b):
                return atom - a, atom - b
            case ir.IndexOp("//", a, ir.Sum((), divisor)):
                # Its own constant bounds too, since rounding them is lost inside a sum.
                low, high = self.lower_bound(a), self.upper_bound(a)
                axioms = [a - atom * divisor, atom * divisor + divisor - 1 - a]
                if low > -math.inf:
                    axioms.append(atom - int(low) // divisor)
                if high < math.inf:
                    axioms.append(int(high) // divisor - atom)
                return axioms
            case ir.IndexOp("//", a, b) if self.lower_bound(b) >= 0 and self.lower_bound(a) >= 0:
                return atom, a - atom
            case ir.IndexOp("%", a, b) if self.lower_bound(b) >= 0:
                axioms = [atom]
                if self.lower_bound(b) > 0:
                    axioms.append(b - 1 - atom)
                if self.lower_bound(a) >= 0:
                    axioms.append(a - atom)
                return axioms
            case ir.Named(_, formula):
                low = self.lower_bound(formula)
                return (atom - int(low),) if low > -math.inf else ()
            case ir.FromValue(expr):
                low, high = dtypes.integer_range(expr.dtype)
                return atom - low, high - atom
        return ()


def _ratio(a: ir.Index, b: ir.Index) -> int:
    """Returns `n` if `a` is `n * b`, and otherwise 0. `b` isn't a constant."""
    times = a.terms[-1][1] // b.terms[-1][1] if a.terms else 0
    return times if b * times is a else 0
