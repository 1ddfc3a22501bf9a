"""Packing copies an operand, with its prologue applied, in the order that a microkernel reads it.

A copy is padded with zeros to whole tiles, so that an edge tile runs the same loop as any other.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tensorc import dtypes, ir, te
from tensorc.te.definition import Definition
from tensorc.te.tensor import ComputeOp

from .contraction import Operand
from .loops import AttachPoint, register_tile, vector_lanes

CACHE_LINE_BYTES = 64
PACKED_ROWS_AT_ONCE = 8  # as many rows of the source as the hardware prefetches at once
TRANSPOSED_ROWS = 4


@dataclass(frozen=True, eq=False)
class Packed:
    """A Packed is an operand's copy, with the expression that reads it in the contraction."""

    tensor: te.Tensor
    read: te.Expr
    order_loops: Callable[[te.Stage], te.IterVar]  # returns the loop that threads may share

    def schedule(self, s: te.Schedule, at: AttachPoint | None, parallel: bool = False) -> None:
        """Makes the copy at the attach point, or with None all of it ahead of time."""
        stage = s[self.tensor]
        if at:
            stage.compute_at(*at)
        shared = self.order_loops(stage)
        if parallel:
            around = [] if at else stage.leaf_iter_vars[: stage.position(shared, "parallelize")]
            stage.parallel(stage.fuse(*around, shared))


@dataclass(frozen=True, eq=False)
class Steps:
    """Steps says how a microkernel goes along `k`: `group` small integers at a time, in a word."""

    k: te.IterVar
    word: te.IterVar  # this counts the steps, and is `k` itself for a group of 1
    group: int = 1

    def in_word(self, word: te.Expr) -> list[te.Expr]:
        return [word * self.group + offset for offset in range(self.group)]


def pack_panels(operand: Operand, axis: te.IterVar, width: int, steps: Steps) -> Packed:
    """Defines a copy as `[..., panel, *reduced, lane]`, with `width` lanes along the axis."""
    outer = [one for one in (*operand.batch, *operand.own) if one is not axis]
    reduced = _last(operand.reduced, steps.k)
    counted = [steps.word if k is steps.k else k for k in reduced]
    new = {old: te.IterVar(old.name, old.length) for old in outer}
    new |= {k: te.IterVar(k.name, like.length) for k, like in zip(reduced, counted, strict=True)}
    panel = te.IterVar("panel", ir.ceildiv(axis.length, width))
    lane = te.IterVar("lane", ir.as_index(width))

    at: dict[te.IterVar, te.Expr] = {**new, axis: panel * width + lane}
    parts = [{**at, steps.k: k} for k in steps.in_word(new[steps.k])] if steps.k in new else [at]
    value = pack_word([_padded(operand, part) for part in parts])
    axes = [*[new[one] for one in outer], panel, *[new[k] for k in reduced], lane]
    tensor = define(f"packed_{operand.name}", axes, value)

    def order_loops(stage: te.Stage) -> te.IterVar:
        if operand.stride(axis) not in (1, 2):
            stage.reorder(*[new[k] for k in operand.reduced])  # as they lie in the source
            if steps.group > 1:
                stage.unroll(lane)
            elif operand.is_contiguous(operand.reduced[-1]):
                transpose_in_registers(stage, new[operand.reduced[-1]], lane)
            else:
                stage.vectorize(lane)
            return panel
        k_outer, k_inner = stage.split(new[reduced[-1]], PACKED_ROWS_AT_ONCE)
        stage.reorder(*[new[k] for k in reduced[:-1]], k_outer, panel, k_inner)
        stage.vectorize(lane)
        return k_outer

    return Packed(tensor, tensor(*outer, axis // width, *counted, axis % width), order_loops)


def pack_matrix(operand: Operand, axis: te.IterVar, width: int) -> Packed:
    """Defines a copy with the axis last, in which a tile of `width` may start anywhere."""
    old = _last(operand.axes, axis)
    new = {one: te.IterVar(one.name, one.length + (width - 1 if one is axis else 0)) for one in old}
    tensor = define(f"packed_{operand.name}", list(new.values()), _padded(operand, new))

    def order_loops(stage: te.Stage) -> te.IterVar:
        *outer, column = stage.op.axis
        strip, lane = stage.split(column, vector_lanes(operand.dtype))
        if outer:
            avoid_cache_conflicts(stage, outer[-1])
        rows = [new[one] for one in old[:-1] if operand.is_contiguous(one)]
        if operand.is_contiguous(axis) or not rows:
            stage.vectorize(lane)
            return outer[-1] if outer else strip
        stage.reorder(*[one for one in outer if one is not rows[-1]], strip, rows[-1], lane)
        transpose_in_registers(stage, rows[-1], lane)
        return strip

    return Packed(tensor, tensor(*old), order_loops)


def pack_rows(operand: Operand, axis: te.IterVar | None, height: int, steps: Steps) -> Packed:
    """Defines a copy as `[..., *reduced]`, padded to a multiple of `height` along the axis.

    This suits elements that are broadcast one by one, and it copies in vectors.
    """
    reduced = operand.reduced if steps.group == 1 else _last(operand.reduced, steps.k)
    old = [*operand.batch, *operand.own, *reduced]
    lengths = {steps.k: steps.word.length * steps.group}
    if axis is not None:
        lengths[axis] = ir.ceildiv(axis.length, height) * height
    new = {one: te.IterVar(one.name, lengths.get(one, one.length)) for one in old}
    dtype = operand.dtype if steps.group == 1 else f"int{32 // steps.group}"
    axes = list(new.values())
    tensor = define(f"packed_{operand.name}", axes, _padded(operand, new).astype(dtype))
    words = [tensor(*[k if x is steps.k else x for x in old]) for k in steps.in_word(steps.word)]

    def order_loops(stage: te.Stage) -> te.IterVar:
        stage.vectorize(axes[-1])
        if axis is not None and axis in new:
            avoid_cache_conflicts(stage, new[axis])
        return axes[-len(reduced) - 1] if len(axes) > len(reduced) else stage.fuse()

    return Packed(tensor, pack_word(words), order_loops)


def transpose_in_registers(stage: te.Stage, row: te.IterVar, lane: te.IterVar) -> None:
    """Vectorizes `lane` for a few of `row` at once, along which the source is contiguous."""
    _, step = stage.split(row, TRANSPOSED_ROWS)
    between = stage.leaf_iter_vars[stage.position(step, "transpose") + 1 : -1]
    register_tile(stage, between, [step], lane)


def avoid_cache_conflicts(stage: te.Stage, row: te.IterVar) -> None:
    """Puts rows an odd number of cache lines apart, so that a tile's fall into different sets."""
    line = CACHE_LINE_BYTES // dtypes.itemsize(stage.op.output(0).dtype)
    stage.storage_align(row, 2 * line, line)


def define(name: str, axes: Sequence[te.IterVar], value: te.Expr, tag: str = "") -> te.Tensor:
    """Returns the tensor that has this value along these axes."""
    return ComputeOp(name, axes, [], Definition.elementwise([value.as_node()]), tag=tag).outputs[0]


def _last(axes: Sequence[te.IterVar], last: te.IterVar) -> list[te.IterVar]:
    return sorted(axes, key=lambda axis: axis is last)


def _padded(operand: Operand, at: Mapping[te.IterVar, te.Expr]) -> te.Expr:
    indices = [at[axis] for axis in operand.axes]
    is_inside = [index < axis.extent for index, axis in zip(indices, operand.axes, strict=True)]
    return te.if_then_else(te.all(*is_inside), operand.tensor(*indices), te.const(0, operand.dtype))


def pack_word(parts: Sequence[te.Expr], dtype: str = "int32") -> te.Expr:
    if len(parts) == 1:
        return parts[0]
    bits = dtypes.bits(dtype) // len(parts)
    word, *others = [part.astype(f"uint{bits}").astype(dtype) for part in parts]
    for position, other in enumerate(others, 1):
        word |= other << position * bits
    return word
