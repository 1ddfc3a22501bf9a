"""These are the derivatives of reductions: sums, products, and those that pick one term."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorc import dtypes, ir, te
from tensorc.numpy.reductions import PRODUCT
from tensorc.te.definition import Definition, Reducer
from tensorc.te.expr import AxisVar
from tensorc.te.reduction import CommReducer
from tensorc.te.tensor import ComputeOp

from .forward import NotDifferentiable, elementwise_sources
from .scope import Axes, Scope, resolved
from .terms import Term, is_reached


@dataclass(frozen=True)
class Reduction:
    """A Reduction is a definition with its axes, whose `steps` all count from 0."""

    definition: Definition
    scope: Scope
    steps: Axes
    results: Sequence[ir.Expr]

    def shares(self, position: int, g: Term) -> tuple[Term, Term]:
        """Returns the adjoints of one output's term and of its initial value, given its own."""
        reducer = self.definition.reducer
        assert reducer
        if operator(reducer, position) == "+":
            return g.where(self.definition.where), g
        if operator(reducer, position) == "*":
            return self._of_product(position, g)
        if together := _picked_together(reducer, position):
            return self._of_pick(together, g)
        raise NotDifferentiable(
            "its reducer isn't a sum or a product, and doesn't pick one term as a maximum does"
        )

    def _of_product(self, position: int, g: Term) -> tuple[Term, Term]:
        """A factor's derivative is the product of the others, which one zero doesn't make 0."""
        where, dtype = self.definition.where, g.dtype
        value, first = (
            te.Expr(ir.cast(x[position], dtype))
            for x in (self.definition.values, self.definition.initial)
        )
        value = te.if_then_else(te.Expr(where), value, 1)
        nonzero = te.if_then_else(value == 0, 1, value)
        rest = te.Expr(self._reduced("nonzero", PRODUCT, nonzero.as_node()))
        zeros = te.Expr(self._reduced("zeros", te.sum, (value == 0).astype(dtype).as_node()))
        own_zero = te.if_then_else(value == 0, value, 0)
        zero = te.Expr(self._reduced("zero", te.sum, own_zero.as_node()))

        def times_zeros(term: Term, count: te.Expr, total: te.Expr) -> Term:
            # A lone zero stays a factor, since the second derivative needs its slope.
            factor = te.if_then_else(count == 0, 1, te.if_then_else(count == 1, total, 0)).as_node()
            return term.where(is_reached(factor)) * rest.as_node() * factor

        others = times_zeros(g.where(where), zeros - (value == 0).astype(dtype), zero - own_zero)
        return others * first.as_node() / nonzero.as_node(), times_zeros(g, zeros, zero)

    def _of_pick(self, together: Sequence[int], g: Term) -> tuple[Term, Term]:
        """The terms that equal the result share its adjoint evenly."""
        definition, reducer = self.definition, self.definition.reducer
        assert reducer
        values = [self._pinned(definition.values[at], definition.where) for at in together]
        firsts = [definition.initial[at] for at in together]
        results = [self.results[at] for at in together]
        if values != [definition.values[at] for at in together]:
            results = self._picked(together, values)
        tests = list(map(_is_same, values, results))
        if (op := operator(reducer, together[0])) in ("max", "min"):  # one comparison will do
            low, high = (values[0], results[0]) if op == "max" else (results[0], values[0])
            tests = [ir.negate(ir.Compare("<", low, high))]
        hit = self.scope.extended(self.steps).conjunction([definition.where, *tests])
        is_first = ir.all_of(*map(_is_same, firsts, results))
        if firsts == [reducer.identity[at] for at in together]:
            is_first = ir.FALSE
        count = self._reduced("ties", te.sum, ir.cast(hit, g.dtype))
        if is_first is not ir.FALSE:
            count = ir.Binary("+", count, ir.cast(is_first, g.dtype))
        share = Term.of(self.scope.stored("share", (g / count).product(self.scope)))
        return share.where(*g.guard, hit), share.where(*g.guard, is_first)

    def _pinned(self, value: ir.Expr, where: ir.Expr) -> ir.Expr:
        """Stores what may round differently each time that it is computed, as equality is tested.

        No schedule inlines a reduction, even one of a single term. `where` guards the reads.
        """
        if not any(map(_may_round_differently, elementwise_sources(value))):
            return value
        if isinstance(value, ir.Load) and isinstance(op := value.buffer.owner.op, ComputeOp):
            scope = self.scope.with_axes({axis.index: axis.length for axis in op.axis})
            element = ir.Load(value.buffer, tuple(scope.axes))
            return ir.Load(_copy(scope, element).buffer, value.indices)
        if isinstance(value, ir.Cast):
            return ir.cast(self._pinned(value.operand, where), value.dtype)
        if isinstance(value, ir.Select):
            test = value.condition
            then = self._pinned(value.then, ir.short_circuit_and(where, test))
            otherwise = self._pinned(value.otherwise, ir.short_circuit_and(where, ir.negate(test)))
            return ir.select(test, then, otherwise)
        value = ir.select(where, value, ir.const(0, value.dtype))
        return _copy(self.scope.extended(self.steps), value)

    def _picked(self, together: Sequence[int], values: Sequence[ir.Expr]) -> list[ir.Expr]:
        """Returns the results of the reduction, made of exactly these values."""
        old, where = self.definition.reducer, self.definition.where
        assert old
        reducer = Reducer(*[tuple(field[at] for at in together) for field in old.fields])
        axes = [te.IterVar("i", length) for length in self.scope.axes.values()]
        steps = [te.IterVar("k", length, True) for length in self.steps.values() or [ir.ONE]]
        first = tuple(self.definition.initial[at] for at in together)
        lengths = tuple(step.length for step in steps)
        picks = Definition(tuple(values), reducer, (ir.ZERO,) * len(steps), lengths, where, first)
        new = zip([*self.scope.axes, *self.steps], [*axes, *steps], strict=False)
        picks = ir.substitute(picks, {var: axis.index for var, axis in new})
        op = ComputeOp(f"{self.scope.name}.picked", axes, steps, picks)
        return [ir.Load(tensor.buffer, tuple(self.scope.axes)) for tensor in op.outputs]

    def _reduced(self, what: str, reducer: CommReducer, value: ir.Expr) -> ir.Expr:
        return self.scope.reduced(what, reducer, [value], self.steps)[0] if self.steps else value


def operator(reducer: Reducer, position: int) -> str | None:
    """Returns the operator that combines one of a reducer's values, if that is all there is."""
    result, sides = reducer.result[position], {reducer.lhs[position], reducer.rhs[position]}
    return result.op if isinstance(result, ir.Binary) and {result.a, result.b} == sides else None


def _picked_together(reducer: Reducer, position: int) -> list[int]:
    """Returns the values that tell which term one was picked from, as an argmax's index does."""

    def picks(node: ir.Expr, at: int) -> bool:
        if isinstance(node, ir.Select):
            return picks(node.then, at) and picks(node.otherwise, at)
        is_side = node in (reducer.lhs[at], reducer.rhs[at])
        return is_side or (node is reducer.result[at] and operator(reducer, at) in ("min", "max"))

    together = [position]
    for at in together:
        if not picks(reducer.result[at], at):
            return []
        read = set(ir.find(reducer.result[at], ir.Scalar))
        sides = enumerate(zip(reducer.lhs, reducer.rhs, strict=True))
        together += [n for n, pair in sides if n not in together and not read.isdisjoint(pair)]
    return together


def _is_same(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    same = ir.Compare("==", a, b)
    if a.dtype not in dtypes.FLOATS:
        return same
    return ir.any_of(same, ir.all_of(ir.Compare("!=", a, a), ir.Compare("!=", b, b)))


def _may_round_differently(node: ir.Node) -> bool:
    """Returns whether a node may be a fused multiply-add, or has a scalar and a vector form."""
    if isinstance(node, ir.Binary) and node.op in ("+", "-") and node.dtype in dtypes.FLOATS:
        return any(isinstance(x, ir.Binary) and x.op == "*" for x in map(resolved, node.fields[1:]))
    return isinstance(node, ir.Call) and not node.is_instruction


def _copy(scope: Scope, value: ir.Expr) -> ir.Load:
    (copy,) = scope.reduced("values", te.sum, [value], {AxisVar.new("k"): ir.ONE})
    assert isinstance(copy, ir.Load)
    return copy
