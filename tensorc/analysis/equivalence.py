"""Two computes provably agree at every size if their normal forms are equal.

The proof sees through names, and through copies such as packing and padding. It is sound but
incomplete: a sum that is split into partial sums, for one, counts as another compute.
"""

from collections.abc import Hashable, Sequence

from tensorc import ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import rewrite_loads, simplify
from tensorc.lowering.arguments import read_arguments
from tensorc.te.definition import Definition
from tensorc.te.expr import Var
from tensorc.te.extern import ExternOp
from tensorc.te.tensor import ComputeOp, Tensor


def same_compute(first: Sequence[Tensor | Var], second: Sequence[Tensor | Var]) -> bool:
    """Returns whether two argument lists provably compute the same. False may mean "unproved"."""
    with ir.recursion_limit("the compute"):
        for inline in (False, True):  # the first is much quicker, and is enough for most
            names = _CommonNames()
            forms = [_NormalForm(args, names, inline) for args in (first, second)]
            if forms[0].params == forms[1].params:
                return True
    return False


class _CommonNames:
    """This gives both normal forms the same variables and buffers, so equal IR is one node."""

    def __init__(self) -> None:
        self._vars: dict[Hashable, ir.Var] = {}
        self._buffers: dict[Hashable, ir.Buffer] = {}

    def var(self, *key: Hashable) -> ir.Var:
        return self._vars.setdefault(key, ir.Var.new("v"))

    def buffer(self, dtype: str, shape: tuple[ir.Index, ...], *key: Hashable) -> ir.Buffer:
        return self._buffers.setdefault((dtype, shape, key), ir.Buffer("b", dtype, shape))


class _NormalForm:
    """A _NormalForm does value numbering: tensors with equal definitions become one buffer."""

    def __init__(self, args: Sequence[Tensor | Var], names: _CommonNames, inline: bool) -> None:
        self._names, self._inline = names, inline
        arguments = read_arguments(args)
        sizes = zip(arguments.sizes, arguments.signature.sizes, strict=True)
        self._vars = {var: names.var("size", name) for var, name in sizes}
        self._facts = Facts.of_sizes(self._vars.values())
        self._scalars: dict[ir.Node, ir.Node] = {}
        self._buffers: dict[ir.Buffer, ir.Buffer] = {}
        self._copies: dict[ir.Buffer, ir.Expr] = {}  # the value of each buffer that is inlined
        for at, param in enumerate(arguments.params):
            if isinstance(param, ir.Scalar):
                self._scalars[param] = ir.Scalar("parameter", param.dtype, at)
            elif isinstance(param, ir.FromIndex) and isinstance(param.index, ir.Var):
                self._vars.setdefault(param.index, names.var("parameter", at))
        for at, param in enumerate(arguments.params):
            if isinstance(param, ir.Buffer) and not param.owner.is_computed:
                self._buffers[param] = self._canonical_buffer(param, "input", at)
        self.params = [
            self._buffer(param) if isinstance(param, ir.Buffer) else self._renamed(param, {})
            for param in arguments.params
        ]

    def _canonical_buffer(self, buffer: ir.Buffer, *key: Hashable) -> ir.Buffer:
        shape = tuple(ir.substitute(length, self._vars) for length in buffer.shape)
        return self._names.buffer(buffer.dtype, shape, *key)

    def _renamed(self, root: ir.NodeT, loops: dict[ir.Var, ir.Var]) -> ir.NodeT:
        return ir.rewrite(ir.substitute(root, self._vars | loops), self._scalars.get, ir.Scalar)

    def _buffer(self, buffer: ir.Buffer) -> ir.Buffer:
        op = getattr(buffer.owner, "op", None)
        if buffer not in self._buffers and isinstance(op, ComputeOp | ExternOp):
            form = self._definition(op) if isinstance(op, ComputeOp) else self._statements(op)
            for at, tensor in enumerate(op.outputs):
                new = self._buffers[tensor.buffer] = self._canonical_buffer(tensor.buffer, form, at)
                if self._inline and isinstance(form, Definition) and _is_copy(form):
                    self._copies[new] = form.values[at]
        return self._buffers.get(buffer, buffer)

    def _definition(self, op: ComputeOp) -> Definition:
        axes = {axis.index: self._names.var("axis", at) for at, axis in enumerate(op.axis)}
        reduce_axes = {k.index: self._names.var("step", at) for at, k in enumerate(op.reduce_axis)}
        if reducer := op.definition.reducer:
            for at, operand in enumerate((*reducer.lhs, *reducer.rhs)):
                self._scalars[operand] = ir.Scalar("operand", operand.dtype, at)
        definition = self._with_buffers(self._renamed(op.definition, axes | reduce_axes), {})
        if not self._inline:
            return definition

        facts = self._facts
        for var, length in zip(axes.values(), op.outputs[0].buffer.shape, strict=True):
            facts = facts.in_loop(var, ir.ZERO, ir.substitute(length, self._vars))
        ranges = zip(reduce_axes.values(), definition.starts, definition.lengths, strict=True)
        for var, start, length in ranges:
            facts = facts.in_loop(var, start, start + length)
        values = (rewrite_loads(value, facts, self._inlined) for value in definition.values)
        return Definition(tuple(simplify(one, facts) for one in values), *definition.fields[1:])

    def _inlined(self, load: ir.Load, facts: Facts, _: bool) -> ir.Expr:
        """Inlines a read of a copy, unless it may be out of bounds, which that would hide."""
        value = self._copies.get(load.buffer)
        bounds = map(ir.within, load.indices, load.buffer.shape)
        if value is None or not all(map(facts.proves, bounds)):
            return load
        axes = {self._names.var("axis", at): index for at, index in enumerate(load.indices)}
        return ir.substitute(value, axes)

    def _statements(self, op: ExternOp) -> ir.Stmt:
        renamed = {}
        for at, loop in enumerate(ir.find(op.body, ir.For)):
            thread = loop.var.name if loop.kind is ir.LoopKind.BOUND else None
            renamed[loop.var] = self._names.var("loop", at, thread)
        local = [tensor.buffer for tensor in op.outputs]
        local += [allocation.buffer for allocation in ir.find(op.body, ir.Allocate)]
        buffers = {
            one: self._canonical_buffer(one, "local", at, one.scope) for at, one in enumerate(local)
        }
        return self._with_buffers(self._renamed(op.body, renamed), buffers)

    def _with_buffers(self, root: ir.NodeT, local: dict[ir.Buffer, ir.Buffer]) -> ir.NodeT:
        def rule(node: ir.Node) -> ir.Node | None:
            if isinstance(node, ir.Producer):  # Its stages change nothing that is computed.
                return node.body
            if not isinstance(node, ir.Load | ir.Store | ir.Allocate | ir.Prefetch):
                return None
            return type(node)(local.get(node.buffer) or self._buffer(node.buffer), *node.fields[1:])

        return ir.rewrite(root, rule)


def _is_copy(definition: Definition) -> bool:
    """Returns whether a compute has at most one read. Inlining more can take exponential time."""
    return definition.reducer is None and len(ir.find(definition, ir.Load)) <= 1
