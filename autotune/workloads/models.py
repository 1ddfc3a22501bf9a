"""An ONNX model's workloads are its layers, as a program that calls `ops` itself would run them.

A compiled model has other kernels, with packed weights and its own layouts. `compile` tunes those.
"""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autotune.graph.builtin_calls import builtin_call
from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Graph, Node, with_inputs
from autotune.graph.lowering import builtin_operators, lower
from autotune.graph.onnx import Skipped, survey_model
from autotune.graph.passes import PASSES, optimize
from autotune.graph.shapes import matmul, transpose
from autotune.graph.sizes import Size, as_dim
from autotune.tuner.task import Task
from registry.variant import Sizes, Variant
from tensorc import ArgumentError, Target, TargetError, dtypes, ir
from tensorc.runtime import evaluate_dim

from .dimensions import Dimensions, Dims

# These find a model's layers, but merge none and change no layout.
_RECOGNISING_PASSES = (
    *("fold_dequantized", "expand_integer_matmul"),
    *("simplify", "find_activations", "find_norms", "find_dense"),
)
# A function counts as a call of its namesake in `ops` where it stands for one of these nodes.
_SIMPLE_NODES = {
    "add": ("Add", "Sum"),
    "subtract": ("Sub",),
    "multiply": ("Mul",),
    "divide": ("Div",),
    "maximum": ("Max",),
    "minimum": ("Min",),
    "equal": ("Equal",),
    "less": ("Less",),
    "less_equal": ("LessOrEqual",),
    "greater": ("Greater",),
    "greater_equal": ("GreaterOrEqual",),
    "sum": ("ReduceSum",),
    "max": ("ReduceMax",),
}
_FEW_INTEGERS = 64  # which aren't worth a call's tuning
_NO_OPERATOR = "only `autotune compile` has a kernel for it"
_NO_WORK = "it is constant, or only moves data"


def tasks_of_model(
    path: str | os.PathLike[str],
    dims: Mapping[str, object],
    target: Target,
    threads: int,
    log: Callable[[str], object] | None,
) -> list[Task]:
    """Returns a task for each of a model's layers that `ops` has, and logs all the other nodes."""
    graph, skipped, op_types = survey_model(path, dims)
    lengths = (length for node in graph.inputs.values() for length in node.shape)
    free = dict.fromkeys(length.name for length in lengths if isinstance(length, ir.Var))
    if missing := [name for name in free if name not in dims]:
        options = " ".join(f"--dim {name}=N" for name in missing)
        raise ArgumentError(
            f"{path} leaves {', '.join(missing)} free: give {options} (in Python, dims=)"
        )
    samples: Sequence[Dims] = [{}]
    if free:
        computed = {name: node for name, node in graph.outputs.items() if node.inputs}
        plan = lower(optimize(replace(graph, outputs=computed), target), target)
        samples = Dimensions(plan, dims).samples
    for name in _RECOGNISING_PASSES:
        graph = PASSES[name](graph, target)
    found = [one for at in samples for one in _PlainCalls(at, target).of_graph(graph, op_types)]
    tasks = [
        Task(*call, threads, weight=1 / len(samples)) for _, calls, _ in found for call in calls
    ]
    reasons: dict[str, str | None]
    reasons = {name: _NO_WORK for name, op_type in op_types.items() if op_type != "Constant"}
    reasons |= {name: why for node, _, why in found for name in node.sources}
    reasons |= {name: None for node, calls, _ in found if calls for name in node.sources}
    reasons |= dict.fromkeys(one.name for one in skipped)
    others = (Skipped(op_types[name], name, why) for name, why in reasons.items() if why)
    told = _describe([*skipped, *others])
    if not tasks:
        raise ArgumentError(f"{path} has no workload to tune\n{told}".strip())
    if log and told:
        log(told)
    return tasks


def _describe(skipped: Iterable[Skipped]) -> str:
    counts, reasons = Counter((one.reason, one.op_type) for one in skipped), defaultdict(list)
    for (reason, op_type), count in counts.most_common():
        reasons[reason].append(f"{count} {op_type}")
    return "\n".join(f"skipped, {why}: {', '.join(kinds)}" for why, kinds in reasons.items())


class _Found(NamedTuple):
    """A _Found is a node with its calls, and what to say if it has none."""

    node: Node
    calls: list[tuple[Variant, Sizes]]
    reason: str


class _PlainCalls:
    """A _PlainCalls finds the calls of `ops` that a program would make, at some dimensions."""

    def __init__(self, dims: Dims, target: Target) -> None:
        self._dims, self._target, self._operators = dims, target, builtin_operators()

    def of_graph(self, graph: Graph, op_types: Mapping[str, str]) -> Iterator[_Found]:
        """Yields each node that computes something. `op_types` are those of the nodes' sources."""
        squeezed = {node.operands[0] for node in graph.nodes if node.op == "reshape"}
        for node in graph.nodes:
            if not node.inputs or FUNCTIONS[node.op].kind is Kind.VIEW:
                continue
            kinds = {op_types.get(name) for name in node.sources}
            is_part = node.op in _SIMPLE_NODES and kinds.isdisjoint(_SIMPLE_NODES[node.op])
            try:
                calls = [] if is_part else list(self._of_node(node, node in squeezed))
            except (ArgumentError, TargetError):  # `ops` lacks its dtype or its attrs
                calls = []
            large = [call for call in calls if self._matters(*call)]
            yield _Found(node, large, "it is too small to matter" if calls else _NO_OPERATOR)

    def _of_node(self, node: Node, is_squeezed: bool) -> Iterator[tuple[Variant, Sizes]]:
        match node:
            case Node("dense", [Node() as x, Node() as w, bias, residual]):
                if w.is_constant or bias or node.attrs["activation"]:
                    yield from self._builtin(with_inputs(node, [x, w, bias, None]))
                else:
                    yield from self._builtin(matmul(x, transpose(w, [1, 0])))
                yield from [self._call("add", [node, residual])] if residual else []
            case Node("conv2d", [x, w, *_]):
                plain = with_inputs(node, [x, w, None, None], activation=None, negative_slope=0)
                yield from self._builtin(plain)
            case Node("matmul" | "dense_quantized" | "attention"):
                yield from self._builtin(node)
            case Node("activation", [Node() as x], {"name": "relu"}):
                yield self._call("maximum", [x, Node("input", (), {}, x.dtype, ())])
            case Node("sum" | "max"):
                attrs = {"axis": node.attrs["axis"], "keepdims": not is_squeezed}
                yield self._call(node.op, node.operands, attrs)
            case Node(op) if op in (*_SIMPLE_NODES, "softmax", "layer_norm", "rms_norm"):
                yield self._call(op, node.operands, node.attrs)

    def _builtin(self, node: Node) -> Iterator[tuple[Variant, Sizes]]:
        if call := builtin_call(node, self._target):
            sizes = {name: self._value(size) for name, size in call.sizes.items()}
            yield self._operators[call.op].resolve_sizes({**call.axes, **sizes}, self._target)

    def _call(
        self, op: str, operands: Sequence[Node], attrs: Mapping[str, object] = {}
    ) -> tuple[Variant, Sizes]:
        arrays = [
            np.broadcast_to(np.zeros((), dtypes.to_numpy(x.dtype)), [*map(self._value, x.shape)])
            for x in operands
        ]
        return self._operators[op].resolve_call(arrays, None, attrs, self._target)

    def _value(self, size: Size) -> int:
        return max(evaluate_dim(as_dim(size), self._dims), 0)

    @staticmethod
    def _matters(variant: Variant, sizes: Sizes) -> bool:
        params = variant.signature.params
        counts = [math.prod(evaluate_dim(n, sizes) for n in p.shape or ()) for p in params]
        few = 1 if params[0].dtype in dtypes.FLOATS else _FEW_INTEGERS
        return min(counts) > 0 and max(counts) > few
