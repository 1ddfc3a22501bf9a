"""A trace's stages are rebuilt in its final sizes and merged, and then copied for each schedule."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tensorc import ir, te
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import simplify
from tensorc.numpy.stages import element_of, shared
from tensorc.te.definition import Definition
from tensorc.te.tensor import ComputeOp, Operation

MAX_MERGED_NODES = 64  # of a stage that is merged into its only reader

_Inputs: TypeAlias = Mapping[te.Tensor, te.Tensor]  # the new one for each of the old
# It takes a stage and its copy, and returns the operation to use.
_Change: TypeAlias = Callable[[ComputeOp, ComputeOp], Operation]


def kernel_outputs(results: Sequence[te.Tensor], inputs: Sequence[te.Tensor]) -> list[te.Tensor]:
    """Returns the results of `tensorc.numpy` as a trace would leave them, ready for a schedule."""
    return copied(merged(resized(results, {}, {})), {x: x for x in inputs})


def resized(
    outputs: Sequence[te.Tensor], inputs: _Inputs, sizes: Mapping[ir.Var, ir.Index]
) -> list[te.Tensor]:
    """Returns the outputs in other sizes, with one stage for those that have thus become equal."""
    return _rebuilt(outputs, inputs, sizes, lambda _, new: shared(_simplified(new)))


def merged(outputs: Sequence[te.Tensor]) -> list[te.Tensor]:
    """Returns the outputs with each elementwise stage in the one other that reads it in place.

    Any schedule would inline it. This keeps a long formula within the limit on stages.
    """
    ops = _producers_first(outputs)
    readers = Counter(tensor.op for op in ops for tensor in op.input_tensors)
    readers.update(tensor.op for tensor in outputs)
    private: set[ir.Buffer] = set()

    def merge(old: ComputeOp, op: ComputeOp) -> Operation:
        if not op.reduce_axis:
            op.definition = _with_inlined(op, private)
            if readers[old] == 1 and sum(1 for _ in ir.walk(op.definition)) <= MAX_MERGED_NODES:
                private.add(op.outputs[0].buffer)
        return op

    return _rebuilt(outputs, {}, {}, merge)


def copied(outputs: Sequence[te.Tensor], inputs: _Inputs) -> list[te.Tensor]:
    """Returns new stages with distinct names, in which each output has a stage of its own."""
    names = ir.NameSupply()
    for tensor in inputs.values():
        names(tensor, tensor.name)
    results: dict[Operation, str] = {}
    for at, tensor in enumerate(outputs):
        op = tensor.op
        if not tensor.is_computed or op in results or op.num_outputs > 1:
            op = te.compute(tensor.shape, lambda *i, tensor=tensor: tensor(*i)).op
        results[op] = names(op, f"out{at}" if len(outputs) > 1 else "out")

    def renamed(old: ComputeOp, new: ComputeOp) -> Operation:
        return ComputeOp(
            names(old, old.name), new.axis, new.reduce_axis, new.definition, tag=new.tag
        )

    return _rebuilt([op.outputs[0] for op in results], inputs, {}, renamed)


def _rebuilt(
    outputs: Sequence[te.Tensor], inputs: _Inputs, sizes: Mapping[ir.Var, ir.Index], change: _Change
) -> list[te.Tensor]:
    tensors = dict(inputs)

    def redirect(load: ir.Node) -> ir.Expr | None:
        if isinstance(load, ir.Load) and (tensor := tensors.get(load.buffer.owner)) is not None:
            return ir.Load(tensor.buffer, load.indices)
        return None

    for op in _producers_first(outputs):
        old = [*op.axis, *op.reduce_axis]
        axes = [te.IterVar(a.name, ir.substitute(a.length, sizes), a.is_reduction) for a in old]
        values = {**sizes, **{a.index: b.index for a, b in zip(old, axes, strict=True)}}
        definition = ir.rewrite(ir.substitute(op.definition, values), redirect, ir.Load)
        new = ComputeOp(op.name, axes[: len(op.axis)], axes[len(op.axis) :], definition, tag=op.tag)
        tensors |= zip(op.outputs, change(op, new).outputs, strict=True)
    return [tensors.get(tensor, tensor) for tensor in outputs]


def _simplified(op: ComputeOp) -> ComputeOp:
    """Removes the divisions that cancel, as when one reshape undoes another."""
    if ir.contains(op.definition, ir.IndexOp):
        axes = [*op.axis, *op.reduce_axis]
        facts = Facts.of_sizes(size for axis in axes for size in axis.length.vars)
        for axis in axes:
            facts = facts.in_loop(axis.index, ir.ZERO, axis.length)
        values = tuple(simplify(value, facts) for value in op.definition.values)
        op.definition = Definition(values, *op.definition.fields[1:])
    return op


def _with_inlined(op: ComputeOp, private: set[ir.Buffer]) -> Definition:
    reads = Counter(load.buffer for load in ir.find(op.definition, ir.Load))
    in_place = tuple(ir.ZERO if axis.length is ir.ONE else axis.index for axis in op.axis)

    def inlined(load: ir.Node) -> ir.Expr | None:
        if not (isinstance(load, ir.Load) and load.buffer in private and reads[load.buffer] == 1):
            return None
        is_in_place = (load.indices, load.buffer.shape) == (in_place, op.outputs[0].buffer.shape)
        return element_of(load.buffer.owner.op, in_place) if is_in_place else None

    return ir.rewrite(op.definition, inlined, ir.Load)


def _producers_first(outputs: Sequence[te.Tensor]) -> list[ComputeOp]:
    order: dict[ComputeOp, None] = {}
    pending = [(tensor.op, False) for tensor in reversed(outputs)]
    while pending:
        op, is_ready = pending.pop()
        if isinstance(op, ComputeOp) and op not in order:
            if is_ready:
                order[op] = None
            else:
                pending += [(op, True), *((t.op, False) for t in reversed(op.input_tensors))]
    return list(order)
