"""An adjoint is kept as a guarded product, so that its factors can leave sums and loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from tensorc import dtypes, ir
from tensorc.numpy.operands import widened

from .scope import Scope, conditions_of, resolved

MAX_SPLIT_FACTORS = 4  # a longer product stays whole, and so is shared with the forward formula


class Factor(NamedTuple):
    value: ir.Expr
    is_divisor: bool = False


@dataclass(frozen=True)
class Term:
    """A Term is a coefficient times some factors where its guard holds, and 0 elsewhere.

    Attributes:
        dtype: The dtype that it is computed in, which is at least that of each factor.
        guard: Conditions, each of which may protect the reads of those after it and of the factors.
    """

    dtype: str
    coefficient: float = 1.0
    factors: tuple[Factor, ...] = ()
    guard: tuple[ir.Expr, ...] = ()

    @staticmethod
    def of(value: ir.Expr) -> Term:
        """Returns a value as one factor."""
        return Term(widened(value.dtype), 1.0, (Factor(value),))

    @property
    def nodes(self) -> list[ir.Expr]:
        return [*self.guard, *(factor.value for factor in self.factors)]

    def __mul__(self, other: ir.Expr | float) -> Term:
        if isinstance(other, ir.Expr):
            return self._times(other, is_divisor=False)
        return replace(self, coefficient=self.coefficient * other)

    def __truediv__(self, other: ir.Expr) -> Term:
        return self._times(other, is_divisor=True)

    def __neg__(self) -> Term:
        return self * -1

    def _times(self, value: ir.Expr, is_divisor: bool) -> Term:
        coefficient, factors = self.coefficient, list(self.factors)
        for factor in _split(Factor(value, is_divisor), MAX_SPLIT_FACTORS):
            number = factor.value.value if isinstance(factor.value, ir.Const) else math.nan
            if number and math.isfinite(number):
                coefficient = coefficient / number if factor.is_divisor else coefficient * number
            else:
                factors.append(factor)
        dtype = max(self.dtype, widened(value.dtype), key=dtypes.bits)
        return Term(dtype, coefficient, tuple(factors), self.guard)

    def where(self, *conditions: ir.Expr) -> Term:
        """Returns the term under further conditions, which are evaluated after its own."""
        parts = [part for one in (*self.guard, *conditions) for part in conditions_of(one)]
        return replace(self, guard=tuple(dict.fromkeys(parts)))

    def under(self, *conditions: ir.Expr) -> Term:
        """Returns the term under further conditions, which are evaluated before its own."""
        return replace(self, guard=()).where(*conditions, *self.guard)

    def map(self, change: Callable[[ir.Expr], ir.Expr]) -> Term:
        factors = tuple(Factor(change(value), is_divisor) for value, is_divisor in self.factors)
        return Term(self.dtype, self.coefficient, factors).where(*map(change, self.guard))

    def value(self, scope: Scope) -> ir.Expr:
        """Returns the term as an expression."""
        guard = self.guard
        if len(self.factors) == 1 and not self.factors[0].is_divisor:
            guard = tuple(one for one in guard if one is not is_reached(self.factors[0].value))
        return ir.select(scope.conjunction(guard), self.product(scope), ir.const(0, self.dtype))

    def product(self, scope: Scope) -> ir.Expr:
        """Returns the term without its guard. Factors that omit an axis are multiplied ahead."""
        groups: dict[frozenset[ir.Var], list[Factor]] = {}
        for factor in self.factors:
            groups.setdefault(scope.axes_of(factor.value), []).append(factor)
        inner, coefficient = groups.pop(frozenset(scope.axes), []), self.coefficient
        order = sorted(groups, key=len)
        for at, axes in enumerate(order):
            value, coefficient = self._multiplied(groups[axes], coefficient), 1.0
            if host := next((wider for wider in order[at + 1 :] if axes < wider), None):
                groups[host].append(Factor(value))
                continue
            is_product = all(value is not ir.cast(x.value, self.dtype) for x in groups[axes])
            is_stored = is_product and scope.narrowed([value]).is_safe(value)
            inner.append(Factor(scope.stored("scale", value) if is_stored else value))
        return self._multiplied(inner, coefficient)

    def _multiplied(self, factors: Sequence[Factor], coefficient: float) -> ir.Expr:
        one = ir.const(1, self.dtype)
        product: ir.Expr | None = None
        for factor in factors:
            op, value = "*", ir.cast(factor.value, self.dtype)
            if factor.is_divisor and product is not None and _may_be_subnormal(factor.value):
                op = "/"
            elif factor.is_divisor:  # Every quotient by one divisor then shares a division.
                value = ir.Binary("/", one, value)
            product = value if product is None else ir.Binary(op, product, value)
        number = ir.const(coefficient, self.dtype)
        if product is None:
            return number
        return product if coefficient == 1 else ir.Binary("*", product, number)


def _may_be_subnormal(divisor: ir.Expr) -> bool:
    """Returns whether its reciprocal may overflow, as that of a softmax's probability does."""
    match resolved(divisor):
        case ir.Binary("+") | ir.Call("sqrt"):  # such as `1 + exp(-x)` or `x + eps`
            return False
    return True


def _split(factor: Factor, limit: int) -> list[Factor]:
    """Returns the factors of a product, a quotient or a negation, or at most `limit` of them."""
    value, is_divisor = factor
    match value:
        case ir.Binary("*" | "/" as op, a, b) if limit > 1:
            left = _split(Factor(a, is_divisor), limit - 1)
            return left + _split(Factor(b, is_divisor != (op == "/")), limit - len(left))
        case ir.Binary("-", ir.Const() as zero, b) if zero.value == 0 and limit > 1:
            return [Factor(ir.const(-1, b.dtype)), *_split(Factor(b, is_divisor), limit - 1)]
    return [factor]


def added(terms: Sequence[Term], scope: Scope, is_inside: bool = False) -> Term:
    """Returns a sum of terms as one, with what they share outside of the sum.

    Where no term is reached, neither is the result, and so it isn't multiplied by an infinite
    slope. `is_inside` a formula, its guard also has to protect reads, and so keeps the conditions.
    """
    alike: dict[object, Term] = {}
    for term in terms:
        key = term.dtype, term.guard, frozenset(Counter(term.factors).items())
        if earlier := alike.get(key):
            term = replace(earlier, coefficient=earlier.coefficient + term.coefficient)
        alike[key] = term
    terms = list(alike.values())
    if len(terms) == 1:
        return terms[0]

    dtype = max((term.dtype for term in terms), key=dtypes.bits)
    guard: list[ir.Expr] = []
    for conditions in zip(*[term.guard for term in terms], strict=False):
        if len(set(conditions)) > 1:
            break
        guard.append(conditions[0])
    own = [term.guard[len(guard) :] for term in terms]
    common: Counter[Factor] = Counter()
    if not all(own):
        common = reduce(Counter.__and__, [Counter(term.factors) for term in terms])
    parts = [
        Term(dtype, term.coefficient, _without(term.factors, common), conditions).value(scope)
        for term, conditions in zip(terms, own, strict=True)
    ]
    total = reduce(lambda a, b: ir.Binary("+", a, b), parts)
    if all(own):
        cases = list(map(scope.conjunction, own))
        if not any(ir.negate(case) in cases for case in cases):
            guard.append(ir.any_of(*cases) if is_inside else is_reached(total))
    return Term(dtype, 1.0, (*common.elements(), Factor(total))).where(*guard)


def _without(factors: Sequence[Factor], removed: Counter[Factor]) -> tuple[Factor, ...]:
    kept = list(factors)
    for factor in removed.elements():
        kept.remove(factor)
    return tuple(kept)


def is_reached(adjoint: ir.Expr) -> ir.Expr:
    """Returns `adjoint != 0`, which stands for the guards that a sum or a stage has absorbed.

    Its spelling, with a negative zero on the left, lets `without_reach_tests` find it.
    """
    return ir.Compare("!=", ir.const(-0.0, adjoint.dtype), adjoint)


def is_reach_test(node: ir.Node) -> bool:
    return (
        isinstance(node, ir.Compare)
        and node.b.dtype in dtypes.FLOATS
        and (node is is_reached(node.b))
    )


def without_reach_tests(root: ir.NodeT) -> ir.NodeT:
    """Removes those tests from a gradient that is differentiated again: it has no kink at 0."""

    def rule(node: ir.Node) -> ir.Expr | None:
        return ir.TRUE if is_reach_test(node) else None

    return ir.rewrite(root, rule, ir.Compare)
