"""An ONNX model's workloads are the calls of its plan, and those of its layers on plain arrays.

The second kind is for programs that call `ops` themselves. A plan's records wouldn't serve them,
since it packs weights, merges layers and changes layouts.
"""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from autotune.graph.builtin_calls import builtin_call
from autotune.graph.ir import Node, with_inputs
from autotune.graph.lowering import builtin_operators, lower
from autotune.graph.onnx import Skipped, Survey, survey_model
from autotune.graph.passes import PASSES, optimize
from autotune.graph.shapes import matmul, transpose
from autotune.graph.sizes import Size, as_dim
from autotune.tuner.task import Task
from registry.variant import Sizes, Variant
from tensorc import ArgumentError, Target, TargetError, dtypes, ir
from tensorc.runtime import evaluate_dim

from .dimensions import Dimensions, Dims
from .plans import tasks_of_plan

# These find a model's layers, but merge none and change no layout.
_RECOGNISING_PASSES = ("simplify", "find_activations", "find_norms", "find_dense")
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
_FEW_INTEGERS = 64  # which aren't worth a plain call's tuning


def tasks_of_model(
    path: str | os.PathLike[str],
    dims: Mapping[str, object],
    target: Target,
    threads: int,
    log: Callable[[str], object] | None,
) -> list[Task]:
    """Returns the tasks of as much of a model as can be compiled, and logs the nodes that can't."""
    survey = graph, skipped, _ = survey_model(path, dims)
    lengths = (length for node in graph.inputs.values() for length in node.shape)
    free = dict.fromkeys(length.name for length in lengths if isinstance(length, ir.Var))
    if missing := [name for name in free if name not in dims]:
        options = " ".join(f"--dim {name}=N" for name in missing)
        raise ArgumentError(
            f"{path} leaves {', '.join(missing)} free: give {options} (in Python, dims=)"
        )
    computed = {name: node for name, node in graph.outputs.items() if node.inputs}
    plan = lower(optimize(replace(graph, outputs=computed), target), target)
    tasks = tasks_of_plan(plan, dims, threads)
    if not tasks:
        raise ArgumentError(f"{path} has no workload to tune\n{_describe(skipped)}".strip())
    if log and skipped:
        log(_describe(skipped))
    compiled = {task.workload for task in tasks}
    calls = _PlainCalls(Dimensions(plan, dims).usual, target).of_model(survey)
    plain = (Task(variant, sizes, threads) for variant, sizes in calls)
    return [*tasks, *(task for task in plain if task.workload not in compiled)]


def _describe(skipped: Iterable[Skipped]) -> str:
    counts, reasons = Counter((one.reason, one.op_type) for one in skipped), defaultdict(list)
    for (reason, op_type), count in counts.most_common():
        reasons[reason].append(f"{count} {op_type}")
    return "\n".join(f"skipped, {why}: {', '.join(kinds)}" for why, kinds in reasons.items())


class _PlainCalls:
    """A _PlainCalls finds the calls of `ops` that a program would make, at some dimensions."""

    def __init__(self, dims: Dims, target: Target) -> None:
        self._dims, self._target, self._operators = dims, target, builtin_operators()

    def of_model(self, survey: Survey) -> Iterator[tuple[Variant, Sizes]]:
        graph = survey.graph
        for name in _RECOGNISING_PASSES:
            graph = PASSES[name](graph, self._target)
        squeezed = {node.operands[0] for node in graph.nodes if node.op == "reshape"}
        for node in graph.nodes:
            op_types = {survey.op_types.get(name) for name in node.sources}
            if node.op in _SIMPLE_NODES and op_types.isdisjoint(_SIMPLE_NODES[node.op]):
                continue
            with suppress(ArgumentError, TargetError):  # `ops` lacks its dtype or its attrs
                for variant, sizes in self._of_node(node, node in squeezed):
                    if self._matters(variant, sizes):
                        yield variant, sizes

    def _of_node(self, node: Node, is_squeezed: bool) -> Iterator[tuple[Variant, Sizes]]:
        match node:
            case Node("dense", [Node() as x, Node() as w, bias, residual]):
                if w.is_constant or bias or node.attrs["activation"]:
                    yield from self._builtin(with_inputs(node, [x, w, bias, None]))
                else:
                    yield from self._builtin(matmul(x, transpose(w, [1, 0])))
                yield from [self._call("add", [node, residual])] if residual else []
            case Node("conv2d", [x, w, *_]):
                yield from self._builtin(with_inputs(node, [x, w, None, None], activation=None))
            case Node("matmul"):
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
