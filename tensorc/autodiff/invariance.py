"""A maximum that only keeps `exp` from overflowing changes no output, and so needs no adjoint.

To prove that, an arbitrary amount is added to each of its elements, and followed through the
stages. It shifts some values and scales others, until a quotient or a difference cancels it.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tensorc import dtypes, ir, te
from tensorc.te.definition import Definition
from tensorc.te.tensor import ComputeOp, Operation

from .forward import NotDifferentiable, Stage
from .reducers import operator


class _Change(NamedTuple):
    """A _Change adds `rate * amount` to a value, or scales it by the exponential of that."""

    kind: str  # "shift", "scale", "none" or "unknown"
    rate: float = 0
    amount: ir.Expr = ir.FALSE  # a read of the maximum stands for what is added to that element


_NONE, _UNKNOWN = _Change("none"), _Change("unknown")


def stabilizers(
    stages: Mapping[Operation, Stage], outputs: Collection[te.Tensor]
) -> set[Operation]:
    """Returns the maxima, minima and functions of those, on which the outputs don't depend."""
    candidates: list[Operation] = []
    for op in stages:
        if isinstance(op, ComputeOp) and op.num_outputs == 1:
            reducer, read = op.definition.reducer, [tensor.op for tensor in op.input_tensors]
            is_derived = bool(read) and all(one in candidates for one in read)
            if operator(reducer, 0) in ("max", "min") if reducer else is_derived:
                candidates.append(op)
    formula = cache(lambda op: stages[op].formula())

    def cancels(source: Operation) -> bool:
        changes = {source.outputs[0]: _Change("shift", 1, stages[source].element(0))}
        for op in stages:
            if not changes.keys().isdisjoint(op.input_tensors):
                found = [_UNKNOWN] * op.num_outputs
                if isinstance(op, ComputeOp):
                    found = _of_stage(*formula(op), changes, stages)
                changes |= {x: c for x, c in zip(op.outputs, found, strict=True) if c != _NONE}
        return changes.keys().isdisjoint(outputs)

    try:
        return set(filter(cancels, candidates))
    except NotDifferentiable:
        return set()


def _of_stage(
    definition: Definition,
    steps: Collection[ir.Var],
    changes: Mapping[te.Tensor, _Change],
    stages: Mapping[Operation, Stage],
) -> list[_Change]:
    @cache
    def change(node: ir.Node) -> _Change:
        if ir.Load not in node.kinds:
            return _NONE
        parts = list(map(change, node.children))
        if not all(part == _NONE for part in parts):
            return _of_operation(node, parts)
        if not isinstance(node, ir.Load) or node.buffer.owner not in changes:
            return _NONE
        kind, rate, amount = changes[node.buffer.owner]
        pairs = zip(stages[node.buffer.owner.op].indices, node.indices, strict=True)
        axes = {axis: index for axis, index in pairs if isinstance(axis, ir.Var)}
        return _Change(kind, rate, ir.substitute(amount, axes))

    found, reducer = list(map(change, definition.values)), definition.reducer
    if reducer is None:
        return found
    if all(change(x) == _NONE for x in (definition.where, reducer, *definition.initial)):
        is_sum = reducer.is_sum and definition.initial == reducer.identity
        is_uniform = found[0].kind == "scale" and found[0].amount.vars.isdisjoint(steps)
        if set(found) == {_NONE} or (is_sum and is_uniform):
            return found
    return [_UNKNOWN] * len(found)


def _of_operation(node: ir.Node, parts: Sequence[_Change]) -> _Change:
    """Returns how a node changes, where some of its children do."""
    match node, parts:
        case ir.Cast(operand, dtype), [a] if {operand.dtype, dtype} <= set(dtypes.FLOATS):
            return a
        case ir.Call("exp"), [a] if a.kind == "shift":
            return a._replace(kind="scale")
        case ir.Call("log"), [a] if a.kind == "scale":
            return a._replace(kind="shift")
        case ir.Compare(_, x, y), [a, b] if _either(x, a, y, b) != _UNKNOWN:
            return _NONE
        case ir.Select(_, x, y), [test, a, b] if test == _NONE:
            return _either(x, a, y, b)
        case ir.Binary("max" | "min", x, y), [a, b]:
            return _either(x, a, y, b)
        case ir.Binary("+" | "-" as op, x, y), [a, b]:
            if "scale" in (a.kind, b.kind):
                return _either(x, a, y, b)
            return _combined("shift", a, b, 1 if op == "+" else -1)
        case ir.Binary("*" | "/" as op, x, y), [a, b]:
            if a.kind == "shift" and b == _NONE:
                return a._replace(amount=ir.Binary(op, ir.cast(a.amount, y.dtype), y))
            if b.kind == "shift" and a == _NONE and op == "*":
                return b._replace(amount=ir.Binary(op, ir.cast(b.amount, x.dtype), x))
            return _combined("scale", a, b, 1 if op == "*" else -1)
    return _UNKNOWN


def _combined(kind: str, a: _Change, b: _Change, sign: int) -> _Change:
    amounts = {one.amount for one in (a, b) if one != _NONE}
    if not {a.kind, b.kind} <= {kind, "none"} or len(amounts) > 1:
        return _UNKNOWN
    rate = a.rate + sign * b.rate
    return _Change(kind, rate, amounts.pop()) if rate else _NONE


def _either(x: ir.Expr, a: _Change, y: ir.Expr, b: _Change) -> _Change:
    """Returns the change that two values share. No shift moves an infinity, and no scale a zero."""
    for change, other in ((a, y), (b, x)):
        size = abs(other.value) if isinstance(other, ir.Const) else None
        is_fixed = (change.kind, size) in (("shift", float("inf")), ("scale", 0))
        if a == b or is_fixed or isinstance(other, ir.Trap):
            return change
    return _UNKNOWN
