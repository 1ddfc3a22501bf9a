"""Lowering turns an optimized graph into a plan: a call for each group, and the buffers between."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from registry.loading import load_operators
from registry.operator import Operator
from registry.selection import untuned
from registry.template import BUILTIN
from registry.variant import Variant
from tensorc import ArgumentError, Target, TargetError, dtypes, ir
from tensorc.runtime import ALIGNMENT, Param, evaluate_dim

from .builtin_calls import BuiltinCall, builtin_call
from .folding import Array
from .formula import Formula, formula_of, fused
from .from_ops import dense_integer
from .functions import FUNCTIONS, Kind
from .fusion import Group, fixed_nodes, is_given, partition
from .ir import Graph, Node, walk
from .plan import Buffer, Call, Operand, Plan, not_negative
from .sizes import Size, as_dim, from_dim
from .views import REARRANGING, View, find_views, undone, whole

MODEL_OPERATORS = (fused, dense_integer)  # Only models call these, so no catalog lists them.
# On a CPU, every template of these operators takes strides for these parameters.
STRIDED = {"attention": ("Q", "K", "V", "Y")}
_ANY_SIZE = 1024  # A variant doesn't depend on its sizes, but it is looked up with some.


def lower(graph: Graph, target: Target) -> Plan:
    """Returns the plan of an optimized graph."""
    return _Lowering(graph, target).plan()


class _Builtin(NamedTuple):
    """A _Builtin is a node's call, which its operator has accepted."""

    node: Node
    call: BuiltinCall
    variant: Variant
    sizes: Mapping[str, Size]  # all of the signature's


class _Lowering:
    """A _Lowering holds what is known of each node, while one plan is made."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self._graph, self._target = graph, target
        self._fixed = fixed_nodes(graph.nodes)
        self._builtin_of = cache(self._find_builtin)
        self._nodes = list(walk(graph.outputs.values(), self._operands))
        self._views: dict[Node, list[View]] = {}
        self._buffers = {node: _buffer("input", name, node) for name, node in graph.inputs.items()}

    def plan(self) -> Plan:
        graph, builtins = self._graph, self._place_builtins()
        outputs = {self._place_output(name, node): name for name, node in graph.outputs.items()}
        reads = {node: [view.base for view in views[:-1]] for node, (_, views) in builtins.items()}
        calls = []
        for group in partition(self._nodes, outputs, reads, self._views):
            if found := builtins.get(group.outputs[0]):
                builtin, views = found
                work = builtin.variant, builtin.sizes, views, [builtin.node]
                calls.append(self._call(*work, builtin.call.constant))
            elif call := self._fused_call(group):
                calls.append(call)
        lengths = [length for node in graph.inputs.values() for length in node.shape]
        equalities = {(as_dim(a), as_dim(b)): node for (a, b), node in graph.requirements.items()}
        return Plan(
            self._target,
            tuple(dict.fromkeys(n.name for n in lengths if isinstance(n, ir.Var))),
            tuple(self._buffers[node] for node in graph.inputs.values()),
            tuple(self._buffers[node] for node in outputs),
            (*equalities, *(not_negative(as_dim(margin)) for margin in graph.margins)),
            tuple(calls),
            equalities,
        )

    def _operands(self, node: Node) -> Sequence[Node]:
        return builtin.call.inputs if (builtin := self._builtin_of(node)) else node.operands

    def _find_builtin(self, node: Node) -> _Builtin | None:
        call = None if node in self._fixed else builtin_call(node, self._target)
        if call is None:
            return None
        try:
            variant = _variant(builtin_operators()[call.op], call.axes, call.sizes, self._target)
        except (ArgumentError, TargetError):
            return None
        types = [param.dtype for param in (*variant.inputs, *variant.outputs)]
        if types != [one.dtype for one in (*call.inputs, node)]:
            return None
        sizes = dict(call.sizes)
        for own, full in variant.signature.broadcasts:
            sizes.setdefault(own, from_dim(full, sizes))
        return _Builtin(node, call, variant, sizes)

    def _place_builtins(self) -> dict[Node, tuple[_Builtin, list[View]]]:
        """Finds each node's views. Returns each built-in and its arguments, by what it stores."""
        users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in self._nodes:
            for one in self._operands(node):
                users[one].append(node)
        for node in self._graph.outputs.values():
            users[node].append(None)
        placed: dict[Node, tuple[_Builtin, list[View]]] = {}
        for node in self._nodes:
            if builtin := self._builtin_of(node):
                # It may write its result as the transposes that follow would leave it.
                chain = [node]
                while len(after := users[chain[-1]]) == 1 and after[0] and self._moves(after[0]):
                    chain.append(after[0])
                results = filter(None, (undone(chain[:n]) for n in range(len(chain), 0, -1)))
                options = [*(self._views[one] for one in builtin.call.inputs), results]
                params = *builtin.variant.inputs, *builtin.variant.outputs
                views = [self._view_for(builtin, *one) for one in zip(params, options, strict=True)]
                placed[views[-1].base] = builtin, views
            is_stored = node in placed or not node.operands
            views = find_views(node, [] if is_stored else self._views.get(node.operands[0], []))
            self._views[node] = list(filter(self._is_aligned, views))
        return placed

    def _moves(self, node: Node) -> bool:
        return node.op in REARRANGING and not self._builtin_of(node)

    def _is_aligned(self, view: View) -> bool:
        start = ir.as_index(view.offset) * dtypes.itemsize(view.base.dtype)
        return not self._target.gpu or start % ALIGNMENT is ir.ZERO

    def _view_for(self, builtin: _Builtin, param: Param, options: Iterable[View]) -> View:
        """Returns the first view that a parameter takes, in its shape. The last one is dense."""
        shape = tuple(from_dim(dim, builtin.sizes) for dim in param.shape or ())
        takes_strides = not self._target.gpu and param.name in STRIDED.get(builtin.variant.op, ())
        views = filter(None, (view.reshaped(shape) for view in options))
        return next(
            one for one in views if one.is_dense or (takes_strides and one.strides[-1] == 1)
        )

    def _place_output(self, name: str, node: Node) -> Node:
        """Returns the node that is stored in an output's buffer, which is a copy if it must be."""
        view = next(view for view in self._views[node] if view.is_dense)
        stored = view.base
        if not view.is_whole or stored in self._buffers or stored in self._fixed:
            stored = Node("reshape", (node,), {"shape": node.shape}, node.dtype, node.shape)
            self._nodes.append(stored)
            self._views[stored] = [whole(stored)]
        self._buffers[stored] = _buffer("output", name, node)
        return stored

    def _fused_call(self, group: Group) -> Call | None:
        """Returns the call of a generated kernel, or None if its results are now constants."""
        outputs, arguments = group.outputs[::-1], dict[Node, View]()
        for node in {one for member in group.nodes for one in member.operands}:
            for view in self._views[node]:
                is_stored = view.base in self._buffers or is_given(view.base)
                if is_stored and view.is_dense and view.base not in outputs:
                    arguments.setdefault(node, view)
        formula = formula_of(outputs, arguments)
        inputs = [arguments.get(node) or whole(node) for node in formula.inputs]
        if group.is_kept and all(self._buffer_of(one.base).value is not None for one in inputs):
            for node, value in zip(outputs, self._evaluate(formula, inputs), strict=True):
                self._buffers[node] = replace(self._buffer_of(node), kind="constant", value=value)
            return None
        variant = _variant(fused, {"formula": formula.text}, formula.sizes, self._target)
        # Only a contraction's schedule has work that it can do once, which is packing.
        packs = any(FUNCTIONS[node.op].kind is Kind.CONTRACTION for node in formula.nodes)
        constant = [param.name for param in variant.inputs if packs]
        views = [*inputs, *map(whole, outputs)]
        return self._call(variant, formula.sizes, views, formula.nodes, constant)

    def _evaluate(self, formula: Formula, inputs: Sequence[View]) -> list[Array]:
        """Returns the results of a formula of constants, which this CPU computes for any target."""
        variant = _variant(fused, {"formula": formula.text}, {}, Target())
        types = zip(variant.output_shapes({}), variant.outputs, strict=True)
        results = [np.empty(shape, dtypes.to_numpy(param.dtype)) for shape, param in types]
        arrays = []
        for view in inputs:
            start, *shape = (evaluate_dim(as_dim(size), {}) for size in (view.offset, *view.shape))
            flat = np.ravel(np.asarray(self._buffer_of(view.base).value))
            arrays.append(flat[start : start + np.prod(shape, dtype=int)].reshape(shape))
        variant.compiled(untuned(variant, {}).candidate, {}).kernel()(*arrays, *results)
        return results

    def _call(
        self,
        variant: Variant,
        sizes: Mapping[str, Size],
        views: Sequence[View],
        nodes: Sequence[Node],
        constant: Sequence[str],
    ) -> Call:
        """Returns a call, given the views of its inputs and then of its outputs."""
        operands, count = list(map(self._operand, views)), len(variant.inputs)
        constants = [
            param.name
            for param, view, operand in zip(variant.inputs, views, operands, strict=False)
            if param.name in constant and operand.buffer.kind == "constant"
            if view.is_whole and 0 not in view.shape
        ]
        before, after = (
            [n for v in side for n in v.nodes] for side in (views[:count], views[count:])
        )
        sources = dict.fromkeys(name for node in (*before, *nodes, *after) for name in node.sources)
        return Call(
            variant.with_constants(constants),
            {name: as_dim(sizes[name]) for name in variant.signature.sizes},
            tuple(variant.in_order(operands[:count], operands[count:])),
            tuple(sources),
        )

    def _operand(self, view: View) -> Operand:
        strides = None if view.is_dense else tuple(map(as_dim, view.strides[:-1]))
        return Operand(self._buffer_of(view.base), as_dim(view.offset), strides)

    def _buffer_of(self, node: Node) -> Buffer:
        if node not in self._buffers:
            name = str(len(self._buffers))
            buffer = _buffer("temporary", f"temporary{name}", node)
            if node.is_constant:
                assert node.value is not None
                buffer = Buffer(
                    "constant", f"constant{name}", node.dtype, node.value.shape, node.value
                )
            self._buffers[node] = buffer
        return self._buffers[node]


def _buffer(kind: Literal["input", "output", "temporary"], name: str, node: Node) -> Buffer:
    return Buffer(kind, name, node.dtype, tuple(map(as_dim, node.shape)))


def builtin_operators() -> dict[str, Operator]:
    """Returns the operators of `ops` by name, even where a user's module has that name."""
    return {op.name: op for op in (*load_operators(), *MODEL_OPERATORS) if op.namespace == BUILTIN}


def _variant(
    operator: Operator, axes: Mapping[str, object], sizes: Mapping[str, Size], target: Target
) -> Variant:
    """Returns an operator's variant with all of its templates, and no constants."""
    example: dict[str, int] = defaultdict(lambda: _ANY_SIZE)
    given = {name: evaluate_dim(as_dim(size), example) for name, size in sizes.items()}
    return operator.resolve_sizes({**axes, **given}, target)[0].with_constants([])
