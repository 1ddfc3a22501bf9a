"""A schedule holds a stage for each operation, and has the primitives that add stages."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, Self, overload

from tensorc import ir
from tensorc.errors import ScheduleError

from .axis import AxisMap, IterVar, Split, derive_guards, derive_lengths, derive_values
from .definition import Definition
from .expr import AxisVar, as_list
from .stage import Stage
from .tensor import ComputeOp, Operation, PlaceholderOp, Tensor

# Past these, compiling would take hours.
MAX_STAGES = 512
PARTIAL_SUFFIX = ".rf"  # ends the name of what `rfactor` makes
MAX_NESTED_STAGES = 64


@dataclass(frozen=True, eq=False)
class Insertion:
    """An Insertion records a call that added a stage, which the stages' own state doesn't show."""

    primitive: str
    tensor: Tensor
    added: ComputeOp
    scope: str
    before: list[Stage]  # copies of the stages that it redefined
    after: list[Operation]  # their new definitions
    axis: IterVar | None = None
    factor_axis: int = 0


class Schedule:
    """A Schedule has one `Stage` for each operation. `create_schedule` makes one.

    `s[T]` is the stage of the tensor or operation `T`. A schedule that is accepted computes the
    same as its definition at every size, except that floats may round differently.

    Attributes:
        outputs: The operations whose results it computes.
        stages: Its stages, with producers before their consumers.
    """

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.outputs = list(outputs)
        inputs: dict[Operation, list[Operation]] = {}
        pending = list(outputs)
        for op in pending:
            if op not in inputs:
                inputs[op] = [tensor.op for tensor in op.input_tensors]
                pending += inputs[op]
        if (count := sum(not isinstance(op, PlaceholderOp) for op in inputs)) > MAX_STAGES:
            raise ScheduleError(
                f"the schedule has {count} stages, and the limit is {MAX_STAGES}; build it in parts"
            )
        ordered = TopologicalSorter(inputs).static_order()
        self.stages = [Stage(op, is_output=op in outputs) for op in ordered]
        self.insertions: list[Insertion] = []

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        for stage in self.stages:
            if isinstance(op, Operation) and any(one is op.outputs[0] for one in stage.op.outputs):
                return stage
        raise ScheduleError(f"{key!r} isn't computed or read by this schedule")

    def normalize(self) -> Self:
        """Returns the schedule itself. TVM's programs call this, but lowering doesn't need it."""
        return self

    def cache_read(
        self, tensor: Tensor, scope: str, readers: Tensor | Operation | Sequence[Tensor | Operation]
    ) -> Tensor:
        """Adds a stage that copies a tensor, and makes some of its consumers read the copy.

        ```text
        for i in range(64):          ->    for ax0 in range(64):
            B[i] = A[i] * 2.0                  A.local[ax0] = A[ax0]
                                           for i in range(64):
                                               B[i] = A.local[i] * 2.0
        ```

        Args:
            tensor: The tensor to copy.
            scope: The memory that holds the copy, as for `Stage.set_scope`.
            readers: The consumers that are to read the copy.

        Returns:
            The copy, whose stage `compute_at` can then move into a consumer's loop.
        """
        self._stage_of([tensor], "cache_read").known_scope(scope, "cache a read of")
        consumers: list[Tensor | Operation] = as_list(readers)
        stages = [self[consumer] for consumer in consumers]
        for reader in stages:
            if tensor not in reader.op.input_tensors:
                raise reader.error("cache a read for", None, f"it doesn't read {tensor.name!r}")
        axes = [IterVar(f"ax{at}", length) for at, length in enumerate(tensor.buffer.shape)]
        source = ir.Load(tensor.buffer, tuple(axis.index for axis in axes))
        cache = ComputeOp(f"{tensor.name}.{scope}", axes, [], Definition.elementwise([source]))
        before = list(map(copy, stages))
        for reader in stages:
            redirect_reads(reader, tensor, cache.outputs[0])
        insertion = Insertion("cache_read", tensor, cache, scope, before, [s.op for s in stages])
        self._insert(insertion, self.stages.index(self[tensor]) + 1)
        return cache.outputs[0]

    @overload
    def cache_write(self, tensor: Tensor, scope: str) -> Tensor: ...
    @overload
    def cache_write(self, tensor: Sequence[Tensor], scope: str) -> list[Tensor]: ...
    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Tensor | list[Tensor]:
        """Moves a tensor's computation to a new stage, whose result the old stage copies.

        ```text
        for i in range(64):          ->    for i.c in range(64):
            B[i] = A[i] * 2.0                  B.local[i.c] = A[i.c] * 2.0
                                           for i in range(64):
                                               B[i] = B.local[i]
        ```

        The old stage starts again from plain loops, so take its axes from `s[tensor].op`.

        Args:
            tensor: The tensor, or a list of the outputs of one compute.
            scope: The memory that holds the new tensor, as for `Stage.set_scope`.

        Returns:
            The new tensor, or a list. It has a dimension for each spatial loop that the stage had.
        """
        stage = self._stage_of(as_list(tensor), "cache_write")
        stage.known_scope(scope, "cache the writes of")
        before = copy(stage)
        cache = _cache_write(stage, scope)
        call = "cache_write", stage.op.outputs[0], cache, scope
        self._insert(Insertion(*call, [before], [stage.op]), self.stages.index(stage))
        found = [cache.outputs[stage.op.outputs.index(one)] for one in as_list(tensor)]
        return found if isinstance(tensor, Sequence) else found[0]

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """Splits a reduction in two, so that one of its axes can be vectorized or parallel.

        A new stage computes a partial result for each iteration of the axis, and the old stage
        reduces over those. It starts again from plain loops: take its axes from `s[tensor].op`.
        With `axis=k.inner`, and leaving out the initialization:

        ```text
        for k.outer in range(8):                ->    for k.inner in range(8):
            for k.inner in range(8):                      for k.outer in range(8):
                B += A[k.outer * 8 + k.inner]                 B.rf[k.inner] += A[...]
                                                      for k.inner.v in range(8):
                                                          B += B.rf[k.inner.v]
        ```

        Args:
            tensor: The result of a reduction whose length is the same for every element.
            axis: One of its stage's reduction loops, which becomes spatial in the new stage.
            factor_axis: Where that axis goes among the new tensor's dimensions.

        Returns:
            The tensor of partial results, or a tuple of them for a reduction of tuples.
        """
        stage = self[tensor]
        before = copy(stage)
        partial = _rfactor(stage, axis, factor_axis)
        call = "rfactor", stage.op.outputs[0], partial, "global"
        insertion = Insertion(*call, [before], [stage.op], axis, factor_axis)
        self._insert(insertion, self.stages.index(stage))
        return partial.outputs if len(partial.outputs) > 1 else partial.outputs[0]

    def _stage_of(self, tensors: list[Tensor], primitive: str) -> Stage:
        if not all(isinstance(t, Tensor) for t in tensors) or len({t.op for t in tensors}) != 1:
            raise ScheduleError(f"{primitive} takes a tensor of one stage, not {tensors}")
        return self[tensors[0]]

    def _insert(self, insertion: Insertion, at: int) -> None:
        stage = Stage(insertion.added)
        stage.set_scope(insertion.scope)
        self.stages.insert(at, stage)
        self.insertions.append(insertion)


def create_schedule(ops: Tensor | Operation | Sequence[Tensor | Operation]) -> Schedule:
    """Returns the default schedule, which computes each tensor whole, in plain nested loops.

    Args:
        ops: The output, as an operation or a tensor, or a list of outputs.
    """
    given: list[Tensor | Operation] = as_list(ops)
    found = [op.op if isinstance(op, Tensor) else op for op in given]
    if not found or not all(isinstance(op, Operation) for op in found):
        raise ScheduleError(f"create_schedule takes operations such as C.op, not {ops!r}")
    return Schedule(found)


def check_nesting(stages: Sequence[Stage]) -> None:
    """Refuses a schedule whose stages are computed at one another too deeply."""
    for stage in stages:
        outer, ancestors = stage, set()
        while outer.attached_at and outer not in ancestors:  # Lowering reports a cycle.
            ancestors.add(outer)
            outer = outer.attached_at[0]
        if len(ancestors) > MAX_NESTED_STAGES:
            reason = f"it lies inside {len(ancestors)} stages, and the limit is {MAX_NESTED_STAGES}"
            raise stage.error("place", None, reason)


def redirect_reads(reader: Stage, old: Tensor, new: Tensor) -> None:
    op = reader.compute_op("redirect the reads of")
    redirected = ir.replace_buffers(op.definition, {old.buffer: new.buffer})
    reader.op = ComputeOp(op.name, op.axis, op.reduce_axis, redirected, op.outputs, op.tag)


def _cache_write(stage: Stage, scope: str) -> ComputeOp:
    """Returns the operation that takes over the stage's work, and makes the stage copy it."""
    op = stage.compute_op("cache the writes of")
    leaves = [leaf for leaf in stage.leaf_iter_vars if not leaf.is_reduction]
    axes = [IterVar(f"{leaf.name}.c", leaf.length) for leaf in leaves]
    values, in_bounds = _roots_from_leaves(stage, leaves, axes, reduction=False)
    definition = ir.substitute(op.definition, {a.index: values[a.index] for a in op.axis})
    if in_bounds is not ir.TRUE:
        definition = _predicated(definition, in_bounds)
    cache = ComputeOp(f"{op.name}.{scope}", axes, op.reduce_axis, definition, tag=op.tag)

    positions = _leaves_from_roots(stage, op)
    at = tuple(positions[leaf.index] for leaf in leaves)
    copies = Definition.elementwise([ir.Load(tensor.buffer, at) for tensor in cache.outputs])
    stage.redefine(ComputeOp(op.name, op.axis, [], copies, op.outputs, op.tag))
    return cache


def _rfactor(stage: Stage, axis: IterVar, factor_axis: int) -> ComputeOp:
    """Returns the operation of the partial results, and makes the stage reduce over them."""
    op = stage.compute_op("rfactor")
    original, reducer = op.definition, op.definition.reducer
    stage.position(axis, "rfactor")
    if reducer is None or not axis.is_reduction:
        raise stage.error("rfactor", axis, "it isn't a reduction axis")
    if any(ir.contains(length, AxisVar, ir.FromValue) for length in original.lengths):
        raise stage.error("rfactor", axis, "the reduction's length differs between elements")
    rank = len(op.axis) + 1
    if factor_axis not in range(-rank, rank):
        raise stage.error("rfactor", axis, f"factor_axis must be within the {rank} dimensions")

    leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.is_reduction]
    fresh = [IterVar(leaf.name, ir.maximum(leaf.length, 0), leaf is not axis) for leaf in leaves]
    values, in_bounds = _roots_from_leaves(stage, leaves, fresh, reduction=True)
    pairs = zip(op.reduce_axis, original.starts, strict=True)
    body = ir.substitute(original, {k.index: start + values[k.index] for k, start in pairs})
    remaining = [one for one in fresh if one.is_reduction]
    [kept] = [one for one in fresh if not one.is_reduction]
    starts, lengths = (ir.ZERO,) * len(remaining), tuple(one.length for one in remaining)
    where = ir.short_circuit_and(in_bounds, body.where)
    definition = Definition(body.values, reducer, starts, lengths, where, reducer.identity)
    axes = list(op.axis)
    axes.insert(factor_axis % rank, kept)
    partial = ComputeOp(op.name + PARTIAL_SUFFIX, axes, remaining, definition, tag=op.tag)

    step = IterVar(f"{axis.name}.v", kept.length, is_reduction=True)
    at = tuple((step if one is kept else one).index for one in axes)
    partials = tuple(ir.Load(tensor.buffer, at) for tensor in partial.outputs)
    rest = Definition(partials, reducer, (ir.ZERO,), (step.length,), ir.TRUE, original.initial)
    stage.redefine(ComputeOp(op.name, op.axis, [step], rest, op.outputs, op.tag))
    return partial


def _lengths(stage: Stage, op: ComputeOp) -> AxisMap:
    roots = {axis.index: axis.length for axis in op.axis}
    roots |= {k.index: n for k, n in zip(op.reduce_axis, op.definition.lengths, strict=True)}
    return derive_lengths(stage.relations, roots, {})


def _roots_from_leaves(
    stage: Stage, leaves: Sequence[IterVar], new_axes: Sequence[IterVar], reduction: bool
) -> tuple[AxisMap, ir.Expr]:
    """Returns each axis in terms of the leaves' `new_axes`, and when it is in bounds."""
    lengths = _lengths(stage, stage.compute_op("restructure"))
    known: AxisMap = {leaf.index: leaf.index for leaf in stage.leaf_iter_vars}
    known |= {leaf.index: new.index for leaf, new in zip(leaves, new_axes, strict=True)}
    values = derive_values(stage.relations, lengths, known)
    guards = derive_guards(stage.relations, lengths, values)
    return values, ir.all_of(*[guard for axis, guard in guards if axis.is_reduction == reduction])


def _leaves_from_roots(stage: Stage, op: ComputeOp) -> AxisMap:
    lengths = _lengths(stage, op)
    values: AxisMap = {axis.index: axis.index for axis in (*op.axis, *op.reduce_axis)}
    for relation in stage.relations:
        if isinstance(relation, Split):
            parent, factor = values[relation.parent.index], lengths[relation.inner.index]
            values[relation.outer.index] = parent // factor
            values[relation.inner.index] = parent % factor
        else:
            fused = ir.ZERO
            for part in relation.parts:
                fused = fused * lengths[part.index] + values[part.index]
            values[relation.fused.index] = fused
    return values


def _predicated(definition: Definition, in_bounds: ir.Expr) -> Definition:
    """Returns a definition that reads nothing for the padding that an uneven split adds."""

    def guarded(value: ir.Expr) -> ir.Expr:
        zero = ir.const(0, value.dtype)
        return ir.select(in_bounds, value, zero) if ir.contains(value, ir.Load) else value

    if definition.reducer is None:
        return Definition.elementwise([guarded(value) for value in definition.values])
    starts, lengths = (
        tuple(ir.to_index(guarded(ir.FromIndex(end, "int64"))) for end in ends)
        for ends in (definition.starts, definition.lengths)
    )
    where = ir.short_circuit_and(in_bounds, definition.where)
    initial = tuple(map(guarded, definition.initial))
    return Definition(definition.values, definition.reducer, starts, lengths, where, initial)
