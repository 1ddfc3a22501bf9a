"""Lowering turns an optimized graph into a plan: a call for each group, and the buffers between."""

from collections.abc import Mapping, Sequence

import numpy as np

from registry.loading import load_operators
from registry.operator import Operator
from registry.template import BUILTIN
from tensorc import Target, ir
from tensorc.runtime import evaluate_dim

from .builtin_calls import builtin_call
from .formula import formula_of, fused
from .fusion import Group, is_alias, partition
from .ir import Graph, Node
from .plan import Buffer, Call, Operand, Plan
from .sizes import Size, as_dim

_ANY_SIZE = 64  # A variant doesn't depend on its sizes, but it is looked up with some.


def lower(graph: Graph, target: Target) -> Plan:
    return _Lowering(graph, target).plan()


class _Lowering:
    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph, self._target = graph, target
        self._builtins = {op.name: op for op in load_operators() if op.namespace == BUILTIN}
        self._buffers = {node: _buffer("input", name, node) for name, node in graph.inputs.items()}
        self._outputs = {n: _buffer("output", n, node) for n, node in graph.outputs.items()}
        self._calls: list[Call] = []
        lengths = [length for node in graph.inputs.values() for length in node.shape]
        self._dims = tuple(dict.fromkeys(n.name for n in lengths if isinstance(n, ir.Var)))

    def plan(self) -> Plan:
        graph = self._graph
        calls = {node: found for node in graph.nodes if (found := builtin_call(node, self._target))}
        owners = {node: name for name, node in graph.outputs.items() if node.op != "input"}
        owners = {node: name for node, name in owners.items() if not node.is_constant}
        self._buffers |= {node: self._outputs[name] for node, name in owners.items()}
        for group in partition(graph, {x for one in calls.values() for x in one.inputs}, calls):
            node = group.outputs[0]
            if call := calls.get(node):
                operator = self._builtins[call.op]
                self._add(operator, call.axes, call.sizes, call.inputs, group, call.constant)
            elif all(map(is_alias, group.nodes)) and node not in owners:
                self._buffers[node] = self._buffer_of(group.nodes[0].operands[0])
            else:
                self._add_fused(group)
        for name, node in graph.outputs.items():
            if owners.get(node) != name:
                copy = Node("reshape", (node,), {"shape": node.shape}, node.dtype, node.shape)
                self._buffers[copy] = self._outputs[name]
                self._add_fused(Group([copy], [copy]))
        inputs = tuple(self._buffers[node] for node in graph.inputs.values())
        requirements = tuple((as_dim(a), as_dim(b)) for a, b in graph.requirements)
        outputs = tuple(self._outputs.values())
        return Plan(self._target, self._dims, inputs, outputs, requirements, tuple(self._calls))

    def _add_fused(self, group: Group) -> None:
        formula = formula_of(group)
        carrier = Node("constant", (), {}, "uint8", (0,), np.empty(0, np.uint8))
        inputs = [*formula.inputs, *([carrier] if formula.sizes else [])]
        self._add(fused, {"formula": formula.text}, formula.sizes, inputs, group)

    def _add(
        self,
        operator: Operator,
        axes: Mapping[str, object],
        sizes: Mapping[str, Size],
        inputs: Sequence[Node],
        group: Group,
        constant: Sequence[str] = (),
    ) -> None:
        dims = {name: as_dim(size) for name, size in sizes.items()}
        example = dict.fromkeys(self._dims, _ANY_SIZE)
        given = {name: evaluate_dim(dim, example) for name, dim in dims.items()}
        variant, _ = operator.resolve_sizes({**axes, **given}, self._target)
        named = zip(variant.inputs, inputs, strict=True)
        variant = variant.with_constants(
            [p.name for p, x in named if x.is_constant and p.name in constant]
        )
        buffers = variant.in_order(
            *[list(map(self._buffer_of, x)) for x in (inputs, group.outputs)]
        )
        sources = dict.fromkeys(name for node in group.nodes for name in node.sources)
        self._calls.append(Call(variant, dims, tuple(map(Operand, buffers)), tuple(sources)))

    def _buffer_of(self, node: Node) -> Buffer:
        if node not in self._buffers:
            kind = "constant" if node.is_constant else "temporary"
            self._buffers[node] = _buffer(kind, f"{kind}{len(self._buffers)}", node)
        return self._buffers[node]


def _buffer(kind: str, name: str, node: Node) -> Buffer:
    value = node.value if kind == "constant" else None
    return Buffer(kind, name, node.dtype, tuple(map(as_dim, node.shape)), value)  # type: ignore[arg-type]
