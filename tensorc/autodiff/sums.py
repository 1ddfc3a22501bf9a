"""What one read adds to a tensor's adjoint is a sum, which is arranged here to be quick to run."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tensorc import ir, te
from tensorc.arith.simplify import simplify
from tensorc.numpy.stages import as_value
from tensorc.te.expr import AxisVar

from .forward import Stage
from .inversion import System, system_of
from .scatter import key_test, keyed, sorted_sum
from .scope import Axes, Scope, conditions_of
from .terms import Factor, Term, is_reached

MAX_PHASES = 4  # of a stride whose remainder becomes the outermost axis, and not the innermost


def contributions(
    term: Term, load: ir.Load, reader: Scope, steps: Axes, read: Stage
) -> Iterator[Term]:
    """Yields the terms that a read adds to the adjoint of the tensor, in that tensor's axes.

    Args:
        term: The adjoint of the value that is read, in the axes and the steps of its reader.
        load: The read.
        reader: The reader's spatial axes.
        steps: The axes that it reduces over.
        read: The stage that is read.
    """
    term, indices = keyed(term, load, read.indices, reader.extended(steps))
    system = system_of(term, reader.axes, steps, indices, read.indices, read.scope)
    for part, free in system.solutions():
        part, free = _with_keys_solved(System(read.scope, part, free, {}, ()))
        if total := _summed(part, read.scope, free):
            yield total


def _with_keys_solved(system: System) -> tuple[Term, Axes]:
    """Takes a sum over the places that a key is compared with, as only one of them counts."""
    for test in system.term.guard:
        key, index = key_test(test) or (None, None)
        if key and isinstance(index, ir.Var) and index in system.unknowns.keys() - key.vars:
            guard = tuple(one for one in system.term.guard if one is not test)
            system = replace(system, term=replace(system.term, guard=guard))
            return _with_keys_solved(system.fixed(index, ir.to_index(key)))
    return system.term, system.unknowns


def _summed(term: Term, scope: Scope, free: Axes) -> Term | None:
    """Returns the sum of a term over the free axes, or None if it has no points."""
    if not free:
        return _simplified(term, scope)
    term, split, back = _split_axes(term, scope)
    # The prover needs steps that are newer than the axes.
    steps: Axes = {AxisVar.new("k"): length for length in free.values()}
    values = {
        old: length - 1 - new if _runs_backwards(term, old, split) else new
        for old, (new, length) in zip(free, steps.items(), strict=True)
    }
    term = term.map(lambda node: ir.substitute(node, values))
    if not (simple := _simplified(term, split.extended(steps))):
        return None
    total = _factored_sum(simple, split, steps).map(lambda node: ir.substitute(node, back))
    return _simplified(total, scope)


def _simplified(term: Term, scope: Scope) -> Term | None:
    """Returns a term without the conditions that always hold, or None if one never does."""
    facts, guard = scope.facts, list[ir.Expr]()
    for condition in sorted(term.guard, key=lambda one: ir.Load in one.kinds):
        for part in conditions_of(simplify(condition, facts)):
            if part is ir.FALSE:
                return None
            guard.append(part)
            facts = facts.assume(part)
    factors = {factor.value: simplify(factor.value, facts) for factor in term.factors}
    return replace(term, guard=()).map(factors.__getitem__).where(*guard)


def _split_axes(term: Term, scope: Scope) -> tuple[Term, Scope, dict[ir.Var, ir.Index]]:
    """Splits each axis that the term divides, and returns the new axes' values in the old ones.

    A strided convolution's gradient thus has a contraction for each phase, and a grouped one's for
    each group.
    """
    phases: Axes = {}
    axes: Axes = {}
    back: dict[ir.Var, ir.Index] = {}
    atoms = [atom for factor in term.factors for atom in ir.find(factor.value, ir.IndexOp)]
    for axis, length in scope.axes.items():
        divided = [
            atom
            for atom in atoms
            if atom.op == "//" and (atom.a - axis).value is not None and atom.a.const >= 0
            if not ir.contains(atom.b, AxisVar) and scope.facts.lower_bound(atom.b) > 0
        ]
        if not divided:
            axes[axis] = length
            continue
        a, b = divided[0].a, divided[0].b
        quotient, remainder = AxisVar.new("quotient"), AxisVar.new("remainder")
        axes[quotient] = simplify((length + a.const - 1) // b + 1, scope.facts)
        (phases if b.value and b.value <= MAX_PHASES else axes)[remainder] = b
        back |= {quotient: a // b, remainder: a % b}
        atom_values = {a // b: quotient, a % b: remainder}
        whole = {axis: quotient * b + remainder - a.const}
        term = term.map(partial(_replaced, atom_values, whole))
    return term, scope.with_axes(phases | axes) if back else scope, back


def _replaced(
    atoms: dict[ir.Index, AxisVar], axes: dict[ir.Var, ir.Index], node: ir.Expr
) -> ir.Expr:
    return ir.substitute(ir.rewrite(node, atoms.get, ir.IndexOp), axes)


def _runs_backwards(term: Term, step: ir.Var, scope: Scope) -> bool:
    """Returns whether a step moves against an axis, as `r` does in `g[x - r]`."""
    loads = [load for factor in term.factors for load in ir.find(factor.value, ir.Load)]
    indices = [index for load in loads for index in load.indices if scope.axes_of(index)]
    return any(((index.slope(step) or ir.ZERO).value or 0) < 0 for index in indices)


def _factored_sum(term: Term, scope: Scope, steps: Axes) -> Term:
    """Returns a sum over the steps, with all that doesn't depend on them outside of it."""
    used = frozenset().union(*[node.vars for node in term.nodes])
    for length in [length for step, length in steps.items() if step not in used]:
        term = term.under(ir.less(0, length)) * ir.cast(as_value(length).as_node(), term.dtype)
    if not (steps := {step: length for step, length in steps.items() if step in used}):
        return term

    outer_guard: list[ir.Expr] = []

    def may_leave(node: ir.Expr) -> bool:
        return node.vars.isdisjoint(steps) and scope.is_safe(node, outer_guard)

    for condition in filter(may_leave, term.guard):
        outer_guard.append(condition)
    outer = tuple(factor for factor in term.factors if may_leave(factor.value))
    inner = Term(
        term.dtype,
        factors=tuple(factor for factor in term.factors if factor not in outer),
        guard=tuple(one for one in term.guard if one not in outer_guard),
    )
    own = scope.narrowed(inner.nodes)
    points = own.extended(steps)
    is_guarded = bool(inner.guard)
    if not points.is_safe(ir.select(points.conjunction(inner.guard), _joined(inner), ir.FALSE)):
        inner = inner.under(*[x for x in outer_guard if scope.axes_of(x) <= own.axes.keys()])

    if (total := sorted_sum(inner, scope, steps)) is None:
        if (padded := _as_contraction(inner, own, steps)) is not None:
            inner, is_guarded = padded, False
        (total,) = scope.reduced("sum", te.sum, [inner.value(points)], steps)
    guard = [*outer_guard, *([is_reached(total)] if is_guarded else [])]
    return Term(term.dtype, term.coefficient, (Factor(total), *outer)).where(*guard)


def _joined(term: Term) -> ir.Expr:
    """Returns a condition that reads all that the factors do, for a check of their bounds."""
    return ir.all_of(*[is_reached(factor.value) for factor in term.factors])


def _as_contraction(term: Term, scope: Scope, steps: Axes) -> Term | None:
    """Moves a contraction's conditions into its operands, which the rules for GEMMs can pad."""
    points = scope.extended(steps)
    axes = [scope.axes_of(factor.value) for factor in term.factors]
    if not any(a - b and b - a for a, b in itertools.combinations(axes, 2)):
        return None
    factors, placed = [], set[ir.Expr]()
    for factor in term.factors:
        own = points.axes_of(factor.value)
        guard = tuple(one for one in term.guard if points.axes_of(one) <= own)
        value = Term(term.dtype, 1.0, (factor,), guard).value(points)
        # It must not need the other conditions, which may be so even if it is unproved with them.
        needs_others = ir.FromValue in value.kinds or points.is_safe(value, term.guard)
        if needs_others and not points.is_safe(value):
            return None
        factors.append(Factor(value))
        placed.update(guard)
    return Term(term.dtype, 1.0, tuple(factors)) if placed == set(term.guard) else None
