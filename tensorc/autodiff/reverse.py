"""Reverse mode visits the stages from the outputs back, and gives each tensor its adjoint."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tensorc import dtypes, ir, te
from tensorc.arith.facts import Facts
from tensorc.errors import DefinitionError
from tensorc.numpy.operands import widened
from tensorc.te.definition import Definition
from tensorc.te.tensor import ComputeOp, Operation

from .derivatives import Derivatives
from .forward import NotDifferentiable, Stage, operands, operands_first, producers_first
from .invariance import stabilizers
from .reducers import Reduction
from .scope import Axes, Scope
from .sums import contributions
from .terms import Term, added, is_reached

MAX_ADJOINT_NODES = 96  # a larger adjoint gets a stage, which a schedule may still inline


def gradients(
    outputs: Sequence[te.Tensor],
    inputs: Sequence[te.Tensor],
    output_gradients: Sequence[te.Tensor | None],
) -> list[te.Tensor]:
    """Returns the gradient of each input: the product of the outputs' gradients and the Jacobian.

    Each is a compute of its own, with its input's shape and dtype, which may read forward stages.

    Args:
        outputs: The tensors to differentiate.
        inputs: Tensors of floats. One that no output depends on gets zeros.
        output_gradients: A tensor of floats in the shape of each output, or None to leave it out.

    Raises:
        DefinitionError: A stage between the inputs and the outputs can't be differentiated.
    """
    _check(outputs, inputs, output_gradients)
    pairs = zip(outputs, output_gradients, strict=True)
    seeds = [(y, g) for y, g in pairs if g is not None and y.dtype in dtypes.FLOATS]
    with ir.recursion_limit(outputs[0].name if outputs else "gradients"):
        return _Backward([y for y, _ in seeds], inputs).run(seeds)


def _check(
    outputs: Sequence[te.Tensor], inputs: Sequence[te.Tensor], given: Sequence[te.Tensor | None]
) -> None:
    if len(outputs) != len(given):
        raise DefinitionError(f"there are {len(outputs)} outputs, but {len(given)} gradients")
    for x in inputs:
        if x.dtype not in dtypes.FLOATS:
            raise DefinitionError(f"the input {x.name!r} is {x.dtype}, which has no gradient")
    for y, g in zip(outputs, given, strict=True):
        if g is None:
            continue
        wanted, found = (list(map(ir.Named.spelled_out, one.buffer.shape)) for one in (y, g))
        if wanted != found or (y.dtype in dtypes.FLOATS and g.dtype not in dtypes.FLOATS):
            raise DefinitionError(f"the gradient of {y} must be floats of its shape, not {g}")


class _Backward:
    def __init__(self, outputs: Sequence[te.Tensor], inputs: Sequence[te.Tensor]) -> None:
        ops = producers_first([*outputs, *inputs])
        lengths = [length for op in ops for length in op.outputs[0].buffer.shape]
        sizes = sorted({var for n in lengths for var in n.vars}, key=lambda var: var.serial)
        facts = Facts.of_sizes(dict.fromkeys([*sizes, *lengths]))
        self._stages = {op: Stage.of(op, facts) for op in ops}
        self._inputs, self._derivatives = inputs, Derivatives(ops)
        self._terms: dict[te.Tensor, list[Term]] = defaultdict(list)

        self._active = set(inputs)  # the tensors that vary with the inputs
        constant = stabilizers(self._stages, outputs)
        for op in ops:
            if op not in constant:
                self._active.update(x for at, x in enumerate(op.outputs) if self._varies(op, at))

    def _varies(self, op: Operation, position: int) -> bool:
        if op.outputs[position].dtype not in dtypes.FLOATS:
            return False
        if not isinstance(op, ComputeOp) or self._hides_a_read(op.definition):
            return not self._active.isdisjoint(op.input_tensors)
        definition = op.definition
        roots = [*definition.values, *definition.initial] if definition.reducer else None
        return bool(self._active_nodes(roots or [definition.values[position]]))

    def _active_nodes(self, roots: Sequence[ir.Expr]) -> dict[ir.Expr, None]:
        """Returns the values in some formulas that vary with the inputs, operands first."""
        found: dict[ir.Expr, None] = {}
        for node in operands_first(roots):
            is_read = isinstance(node, ir.Load) and node.buffer.owner in self._active
            if is_read or any(operand in found for operand in operands(node)):
                found[node] = None
        return found

    def _hides_a_read(self, definition: Definition) -> bool:
        """Returns whether an input reaches a value by a way that has no derivative, but isn't 0."""
        hidden = [*ir.find(definition, ir.Reinterpret), *filter(None, [definition.reducer])]
        loads = [load for node in hidden for load in ir.find(node, ir.Load)]
        return any(load.buffer.owner in self._active for load in loads)

    def run(self, seeds: Sequence[tuple[te.Tensor, te.Tensor]]) -> list[te.Tensor]:
        for output, gradient in seeds:
            if output in self._active:
                element = ir.Load(gradient.buffer, self._stages[output.op].indices)
                self._terms[output].append(Term.of(element))
        adjoints: dict[te.Tensor, Term] = {}
        for op, stage in reversed(self._stages.items()):
            found = {
                position: self._adjoint(tensor)
                for position, tensor in enumerate(op.outputs)
                if self._terms[tensor]
            }
            adjoints |= {op.outputs[position]: term for position, term in found.items()}
            if found and not self._active.isdisjoint(op.input_tensors):
                try:
                    self._differentiate(stage, found)
                except NotDifferentiable as error:
                    raise error.in_stage(op) from None
        return [self._result(tensor, adjoints.get(tensor)) for tensor in self._inputs]

    def _adjoint(self, tensor: te.Tensor) -> Term:
        """Returns the sum of what a tensor's readers have contributed."""
        scope, dtype = self._stages[tensor.op].scope, widened(tensor.dtype)
        term = added(self._terms[tensor], scope)
        is_plain = (
            len(term.factors) < 2
            and not term.guard
            and not any(
                is_divisor or not isinstance(value, ir.Load) for value, is_divisor in term.factors
            )
        )
        # A reduction reads each element of its adjoint many times.
        is_reread = bool(tensor.op.reduce_axis) and not is_plain
        if tensor.is_computed and (is_reread or _is_large(term) or term.dtype != dtype):
            stored = scope.stored("adjoint", ir.cast(term.value(scope), dtype))
            return Term.of(stored).where(*([is_reached(stored)] if term.guard else []))
        return term

    def _differentiate(self, stage: Stage, adjoints: dict[int, Term]) -> None:
        if not isinstance(stage.op, ComputeOp):
            raise NotDifferentiable("it is an extern or a script, and not a compute")
        definition, steps = stage.formula()
        if self._hides_a_read(definition):
            raise NotDifferentiable("it reads a float's bits, or its reducer reads a tensor")
        results = [stage.element(at) for at in range(stage.op.num_outputs)]
        if not definition.reducer:
            seeds = [(definition.values[at], term) for at, term in adjoints.items()]
            self._propagate(
                seeds, stage.scope, {}, dict(zip(definition.values, results, strict=True))
            )
            return
        reduction = Reduction(definition, stage.scope, steps, results)
        shares = {at: reduction.shares(at, term) for at, term in adjoints.items()}
        terms = [(definition.values[at], share) for at, (share, _) in shares.items()]
        self._propagate(terms, stage.scope, steps, {})
        firsts = [(definition.initial[at], share) for at, (_, share) in shares.items()]
        self._propagate(firsts, stage.scope, {}, {})

    def _propagate(
        self,
        seeds: Sequence[tuple[ir.Expr, Term]],
        scope: Scope,
        steps: Axes,
        results: dict[ir.Expr, ir.Load],
    ) -> None:
        """Passes the adjoints of some values down their formulas, and on to what those read."""
        active, points = self._active_nodes([value for value, _ in seeds]), scope.extended(steps)
        terms: dict[ir.Expr, list[Term]] = defaultdict(list)
        for value, term in seeds:
            terms[value].append(term)
        for node in reversed(active):
            if not (reached := [term for term in terms[node] if ir.FALSE not in term.guard]):
                continue
            term = added(reached, points, is_inside=True)
            if isinstance(node, ir.Load):
                read = self._stages[node.buffer.owner.op]
                self._terms[node.buffer.owner] += contributions(term, node, scope, steps, read)
                continue
            is_shared = len({x for x in operands(node) if x in active}) > 1 and _is_costly(term)
            if not steps and (is_shared or _is_large(term)):
                term = replace(
                    Term.of(points.stored("adjoint", term.value(points))), guard=term.guard
                )
            for operand, share in self._derivatives.of(node, results.get(node, node), term):
                terms[operand].append(share)

    def _result(self, tensor: te.Tensor, term: Term | None) -> te.Tensor:
        stage, name = self._stages[tensor.op], f"{tensor.name}.grad"
        value = (
            ir.cast(term.value(stage.scope), tensor.dtype) if term else ir.const(0, tensor.dtype)
        )
        axes = [te.IterVar(f"i{at}", length) for at, length in enumerate(tensor.buffer.shape)]
        new = {old: axis.index for old, axis in zip(stage.indices, axes, strict=True)}
        if isinstance(value, ir.Load) and value.indices == tuple(stage.scope.axes):
            op = value.buffer.owner.op
            is_whole = value.buffer.shape == tuple(stage.scope.axes.values())
            if is_whole and op.reduce_axis and op.num_outputs == 1:  # and so it needs no copy
                own = {a.index: new[i] for a, i in zip(op.axis, value.indices, strict=True)}
                definition = ir.substitute(op.definition, own)
                if not any(ir.contains(n, ir.Load) for n in definition.lengths):
                    return ComputeOp(name, axes, op.reduce_axis, definition).outputs[0]
        value = ir.substitute(value, {var: new[var] for var in stage.scope.axes})
        return ComputeOp(name, axes, (), Definition.elementwise([value])).outputs[0]


def _is_large(term: Term) -> bool:
    nodes = {node for root in term.nodes for node in ir.find(root, ir.Expr)}
    return len(nodes) + len(term.factors) > MAX_ADJOINT_NODES


def _is_costly(term: Term) -> bool:
    calls = [call for factor in term.factors for call in ir.find(factor.value, ir.Call)]
    return not all(call.is_instruction for call in calls)
