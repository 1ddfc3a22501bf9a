"""Reverse mode visits the stages from the outputs back, and sums what each read contributes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

from tensorc import dtypes, ir, te
from tensorc.errors import DefinitionError
from tensorc.numpy.operands import widened
from tensorc.numpy.stages import Indices, reduction, stage
from tensorc.te.tensor import ComputeOp


def gradients(
    outputs: Sequence[te.Tensor],
    inputs: Sequence[te.Tensor],
    output_gradients: Sequence[te.Tensor | None],
) -> list[te.Tensor]:
    """Returns the gradient of each input, given that of each output."""
    parts: dict[te.Tensor, list[te.Tensor]] = defaultdict(list)
    for output, gradient in zip(outputs, output_gradients, strict=True):
        parts[output] += [] if gradient is None else [gradient]

    def total(tensor: te.Tensor, at: Indices) -> te.Expr:
        wide = widened(tensor.dtype)
        values = [te.Expr(ir.Load(x.buffer, tuple(at))).astype(wide) for x in parts[tensor]]
        return reduce(te.Expr.__add__, values) if values else te.const(0, wide)

    for one in reversed(te.create_schedule([output.op for output in outputs]).stages):
        op, result = one.op, one.op.outputs[0]
        if not result.is_computed or not any(parts[tensor] for tensor in op.outputs):
            continue
        if not isinstance(op, ComputeOp) or op.num_outputs > 1:
            raise DefinitionError(f"can't differentiate {op.name!r}: it isn't a plain compute")
        at, definition = tuple(axis.index for axis in op.axis), op.definition
        seed, value = total(result, at), definition.values[0]
        if reducer := definition.reducer:
            is_extreme = getattr(reducer.result[0], "op", "") in ("min", "max")
            is_plain = definition.where is ir.TRUE and set(definition.starts) == {ir.ZERO}
            if not is_plain or not (reducer.is_sum or is_extreme):
                raise DefinitionError(f"can't differentiate the reduction {op.name!r}")
            if is_extreme:
                hit = te.Expr(ir.Compare("==", value, ir.Load(result.buffer, at)))
                count = te.sum(hit.astype(seed.dtype), op.reduce_axis).definition
                ties = ComputeOp("ties", op.axis, op.reduce_axis, count).outputs[0]
                seed = te.if_then_else(hit, seed / ties(*op.axis), 0)
        for load, term in _reads(value, seed, ir.TRUE, op.name):
            parts[load.buffer.owner].append(_gathered(op, load, term))

    def result_for(x: te.Tensor) -> te.Tensor:
        return te.compute(
            x.shape, lambda *i: total(x, [a.index for a in i]).astype(x.dtype), f"{x.name}.grad"
        )

    return list(map(result_for, inputs))


def _reads(
    node: ir.Expr, g: te.Expr, guard: ir.Expr, name: str
) -> Iterator[tuple[ir.Load, ir.Expr]]:
    if node.dtype not in dtypes.FLOATS or not ir.contains(node, ir.Load):
        return
    y = te.Expr(node).astype(g.dtype)
    x = [te.Expr(one).astype(g.dtype) for one in node.children if isinstance(one, ir.Expr)]
    match node:
        case ir.Load():
            value = ir.cast(g.as_node(), widened(node.dtype))
            yield node, ir.select(guard, value, ir.const(0, value.dtype))
            return
        case ir.Select(test, then, otherwise):
            yield from _reads(then, g, ir.short_circuit_and(guard, test), name)
            yield from _reads(otherwise, g, ir.short_circuit_and(guard, ir.negate(test)), name)
            return
        case ir.Cast():
            slopes = [g]
        case ir.Binary("+" | "-" as op):
            slopes = [g, g if op == "+" else -g]
        case ir.Binary("*"):
            slopes = [g * x[1], g * x[0]]
        case ir.Binary("/"):
            slopes = [g / x[1], -g * y / x[1]]
        case ir.Binary("max" | "min"):
            slopes = [te.if_then_else(y == x[1], 0, g), te.if_then_else(y == x[1], g, 0)]
        case ir.Call("exp"):
            slopes = [g * y]
        case ir.Call("log"):
            slopes = [g / x[0]]
        case ir.Call("sqrt"):
            slopes = [g * 0.5 / y]
        case ir.Call("tanh"):
            slopes = [g * (1 - y * y)]
        case ir.Call("erf"):
            slopes = [g * (2 / math.sqrt(math.pi)) * te.exp(-x[0] * x[0])]
        case ir.Call("fabs"):
            slopes = [te.if_then_else(x[0] > 0, g, te.if_then_else(x[0] < 0, -g, 0))]
        case _:
            raise DefinitionError(f"can't differentiate `{node}` in {name!r}")
    operands = node.args if isinstance(node, ir.Call) else node.children[-len(slopes) :]
    for operand, slope in zip(operands, slopes, strict=True):
        assert isinstance(operand, ir.Expr)
        yield from _reads(operand, slope, guard, name)


def _gathered(op: ComputeOp, load: ir.Load, term: ir.Expr) -> te.Tensor:
    lengths = {axis.index: axis.length for axis in (*op.axis, *op.reduce_axis)}
    shape = load.buffer.shape
    solved = {x: at for at, x in enumerate(load.indices) if lengths.get(x) is shape[at]}  # type: ignore[call-overload]
    free = [var for var in lengths if var not in solved]

    def element(i: Indices, k: Indices = ()) -> te.Expr:
        values = {var: i[solved[var]] if var in solved else k[free.index(var)] for var in lengths}
        same = ir.all_of(*map(ir.equal, i, ir.substitute(load, values).indices))
        return te.Expr(ir.select(same, ir.substitute(term, values), ir.const(0, term.dtype)))

    name, steps = f"{load.buffer.name}.part", [lengths[var] for var in free]
    if not free:
        return stage(name, shape, element)
    return reduction(name, te.sum, shape, steps, lambda i, k: [element(i, k)])[0]
