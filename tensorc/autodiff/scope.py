"""A scope knows the axes that an expression ranges over, and makes stages of such expressions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorc import dtypes, ir, te
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import rewrite_loads
from tensorc.numpy.stages import Indices, reduction, stage
from tensorc.te.reduction import CommReducer
from tensorc.te.tensor import ComputeOp

Axes = dict[ir.Var, ir.Index]  # the length of each axis, which counts from 0


@dataclass(frozen=True, eq=False)
class Scope:
    """A Scope is the points at which an expression is evaluated.

    Attributes:
        name: What its stages' names start with.
        sizes: What is known of the sizes.
        axes: Its axes, in the order that a stage has them.
    """

    name: str
    sizes: Facts
    axes: Axes

    @cached_property
    def facts(self) -> Facts:
        facts = self.sizes
        for axis, length in self.axes.items():
            facts = facts.in_loop(axis, ir.ZERO, length)
        return facts

    @property
    def shape(self) -> list[ir.Index]:
        """This is a stage's shape. Unlike it, the length of a reduced axis may be negative."""
        lengths = self.axes.values()
        return [n if self.sizes.lower_bound(n) >= 0 else ir.maximum(n, 0) for n in lengths]

    def with_axes(self, axes: Axes) -> Scope:
        return Scope(self.name, self.sizes, axes)

    def extended(self, steps: Axes) -> Scope:
        return self.with_axes(self.axes | steps) if steps else self

    def narrowed(self, nodes: Iterable[ir.Node]) -> Scope:
        """Returns the scope of only the axes that these nodes use."""
        used = frozenset().union(*[node.vars for node in nodes])
        axes = {axis: length for axis, length in self.axes.items() if axis in used}
        return self if len(axes) == len(self.axes) else self.with_axes(axes)

    def axes_of(self, node: ir.Node) -> frozenset[ir.Var]:
        return node.vars.intersection(self.axes)

    def is_safe(self, node: ir.Node, given: Sequence[ir.Expr] = ()) -> bool:
        """Returns whether a node provably reads within bounds, wherever the conditions hold."""
        unproved = []

        def check(load: ir.Load, facts: Facts, _: bool) -> ir.Expr:
            if not facts.proves(ir.all_of(*map(ir.within, load.indices, load.buffer.shape))):
                unproved.append(load)
            return load

        rewrite_loads(node, self.facts.assume(ir.all_of(*given)), check)
        return not unproved and not ir.contains(node, ir.Trap)

    def conjunction(self, conditions: Sequence[ir.Expr]) -> ir.Expr:
        """Returns whether all the conditions hold. Each may guard the reads of those after it."""
        joined: ir.Expr = ir.TRUE
        for condition in conditions:
            join = ir.all_of if self.is_safe(condition) else ir.short_circuit_and
            joined = join(joined, condition)
        return joined

    def stored(self, what: str, value: ir.Expr) -> ir.Expr:
        """Returns a read of a new stage that holds the value, over just the axes that it uses."""
        if not value.children or (isinstance(value, ir.Load) and ir.FromValue not in value.kinds):
            return value
        own = self.narrowed([value])
        value = self._unless_empty(own, {}, value)
        tensor = stage(f"{self.name}.{what}", own.shape, lambda i: _at(value, own.axes, i))
        return ir.Load(tensor.buffer, tuple(own.axes))

    def reduced(
        self, what: str, reducer: CommReducer, values: Sequence[ir.Expr], steps: Axes
    ) -> list[ir.Expr]:
        """Returns reads of a new stage that reduces the values over further axes."""
        own = self.narrowed(values)
        values = [self._unless_empty(own, steps, value) for value in values]

        def terms(i: Indices, k: Indices) -> list[te.Expr]:
            return [_at(value, own.axes | steps, [*i, *k]) for value in values]

        shape, lengths = own.shape, list(steps.values())
        tensors = reduction(f"{self.name}.{what}", reducer, shape, lengths, terms)
        return [ir.Load(tensor.buffer, tuple(own.axes)) for tensor in tensors]

    def _unless_empty(self, own: Scope, steps: Axes, value: ir.Expr) -> ir.Expr:
        """Guards a value that may be safe only while the axes that its stage lacks aren't empty."""
        lacking = [ir.less(0, n) for axis, n in self.axes.items() if axis not in own.axes]
        needed = ir.all_of(*[one for one in lacking if not own.facts.proves(one)])
        if needed is ir.TRUE or own.extended(steps).is_safe(value):
            return value
        return ir.select(needed, value, ir.const(0, value.dtype))


def _at(value: ir.Expr, axes: Mapping[ir.Var, ir.Index], indices: Indices) -> te.Expr:
    return te.Expr(ir.substitute(value, dict(zip(axes, indices, strict=True))))


def resolved(node: ir.Expr) -> ir.Expr:
    """Returns what a value is, behind any casts of floats and any reads of elementwise stages."""
    while True:
        op = node.buffer.owner.op if isinstance(node, ir.Load) else None
        if isinstance(node, ir.Cast) and node.operand.dtype in dtypes.FLOATS:
            node = node.operand
        elif isinstance(node, ir.Load) and isinstance(op, ComputeOp) and not op.reduce_axis:
            value = op.definition.values[op.outputs.index(node.buffer.owner)]
            axes = [axis.index for axis in op.axis]
            node = ir.substitute(value, dict(zip(axes, node.indices, strict=True)))
        else:
            return node


def conditions_of(condition: ir.Expr) -> tuple[ir.Expr, ...]:
    """Returns the parts of a conjunction, in the order in which they are evaluated."""
    match condition:
        case ir.Select(first, second, ir.FALSE):
            return (*conditions_of(first), *conditions_of(second))
        case ir.And(parts):
            return tuple(one for part in parts for one in conditions_of(part))
    return ir.conjuncts(condition)
