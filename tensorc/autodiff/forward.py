"""These functions read the forward computes: their order, their formulas and their ranges."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from tensorc import dtypes, ir, te
from tensorc.arith.facts import Facts
from tensorc.arith.interval import interval_of
from tensorc.arith.simplify import rewrite_loads, simplify
from tensorc.errors import DefinitionError
from tensorc.te.definition import Definition
from tensorc.te.expr import AxisVar
from tensorc.te.tensor import ComputeOp, Operation

from .scope import Axes, Scope
from .terms import without_reach_tests

STEP_FUNCTIONS = ("floor", "ceil", "trunc", "round", "rint")


class NotDifferentiable(Exception):
    """This says why a stage has no gradient. It becomes a DefinitionError that names the stage."""

    def in_stage(self, op: Operation) -> DefinitionError:
        return DefinitionError(f"can't differentiate the stage {op.name!r}: {self}")


class Stage(NamedTuple):
    """A Stage is an operation with new axes, in which its adjoints are written.

    Attributes:
        indices: An element's indices: an axis, or 0 where the length is 1.
    """

    op: Operation
    scope: Scope
    indices: tuple[ir.Index, ...]

    @staticmethod
    def of(op: Operation, sizes: Facts) -> "Stage":
        shape = op.outputs[0].buffer.shape
        indices = tuple(ir.ZERO if n is ir.ONE else AxisVar.new("i") for n in shape)
        axes = {i: n for i, n in zip(indices, shape, strict=True) if isinstance(i, ir.Var)}
        return Stage(op, Scope(op.name, sizes, axes), indices)

    def element(self, position: int) -> ir.Load:
        return ir.Load(self.op.outputs[position].buffer, self.indices)

    def formula(self) -> tuple[Definition, Axes]:
        """Returns the definition, and the axes of its reduction, which count from 0.

        A range that varies becomes a `where` in one that doesn't.
        """
        op, scope = self.op, self.scope
        assert isinstance(op, ComputeOp)
        own = {axis.index: index for axis, index in zip(op.axis, self.indices, strict=True)}
        old = ir.substitute(without_reach_tests(op.definition), own)
        steps: Axes = {}
        values, tests = {}, []
        for axis, start, length in zip(op.reduce_axis, old.starts, old.lengths, strict=True):
            if ir.contains(length, AxisVar, ir.FromValue):
                tests.append(ir.within(axis.index - start, length))
                start, length = self._bounding_range(old, axis.index, start, start + length)
            values[axis.index] = start
            if length is not ir.ONE:
                steps[step := AxisVar.new("k")] = length
                values[axis.index] += step
        where = ir.short_circuit_and(*tests, old.where)
        facts = scope.extended(steps).facts
        where, *terms = (simplify(ir.substitute(x, values), facts) for x in (where, *old.values))
        return Definition(tuple(terms), old.reducer, (), (), where, old.initial), steps

    def _bounding_range(
        self, definition: Definition, axis: ir.Var, start: ir.Index, stop: ir.Index
    ) -> tuple[ir.Index, ir.Index]:
        first, last = (interval_of(end, self.scope.axes, self.scope.facts) for end in (start, stop))
        if first and last:
            return first.base, last.base + last.span - first.base
        lengths = []

        def note(load: ir.Load, _: Facts, is_conditional: bool) -> ir.Expr:
            if axis in load.indices and not is_conditional and definition.where is ir.TRUE:
                lengths.append(load.buffer.shape[load.indices.index(axis)])
            return load

        for value in definition.values:
            rewrite_loads(value, self.scope.facts, note)
        if not lengths:
            raise NotDifferentiable(
                f"the range of {axis.name!r} depends on data, and no tensor that it indexes "
                "directly limits it"
            )
        return ir.ZERO, lengths[0]


def producers_first(outputs: Sequence[te.Tensor]) -> list[Operation]:
    producers: dict[Operation, list[Operation]] = {}
    pending = [tensor.op for tensor in outputs]
    while pending:
        if (op := pending.pop()) not in producers:
            producers[op] = [tensor.op for tensor in op.input_tensors]
            pending += producers[op]
    return list(TopologicalSorter(producers).static_order())


def operands(node: ir.Expr) -> tuple[ir.Expr, ...]:
    """Returns the floats that a value varies with: not its conditions, nor its indices."""
    if node.dtype not in dtypes.FLOATS or isinstance(node, ir.Load):
        return ()
    if isinstance(node, ir.Call) and node.name in STEP_FUNCTIONS:
        return ()
    return tuple(x for x in node.children if isinstance(x, ir.Expr) and x.dtype in dtypes.FLOATS)


def operands_first(roots: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Returns some values, after all the floats that they vary with."""
    order: dict[ir.Expr, None] = {}

    def visit(node: ir.Expr) -> None:
        if node not in order:
            for operand in operands(node):
                visit(operand)
            order[node] = None

    for root in roots:
        visit(root)
    return list(order)


def elementwise_sources(root: ir.Node) -> list[ir.Node]:
    """Returns the nodes of a formula, and those of the elementwise stages behind it."""
    formulas, seen = [root], set()
    for formula in formulas:
        for op in [load.buffer.owner.op for load in ir.find(formula, ir.Load)]:
            if isinstance(op, ComputeOp) and not op.reduce_axis and op not in seen:
                seen.add(op)
                formulas.append(op.definition)
    return [node for formula in formulas for node in ir.walk(formula)]
