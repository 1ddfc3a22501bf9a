"""A Plan is a schedule that rules are filling in, with what they need to know of the compute."""

import math
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import TypeAlias, TypeVar, cast

from tensorc import Target, ir, te
from tensorc.frontend import AxisVar, ComputeOp, Definition

# A size that isn't known is taken to be large, since a schedule matters most then.
ASSUMED_SIZE = 1024

KnobKey: TypeAlias = tuple[str, tuple[object, ...]]  # a knob's name, and its values
# A rule returns whether it has scheduled the stage. If it hasn't, it has changed nothing.
Rule: TypeAlias = Callable[["Plan", te.Stage], bool]

_T = TypeVar("_T")


class Plan:
    """A Plan is one run of the rules, for the current target, with a value for each knob.

    Attributes:
        schedule: The schedule so far.
        decisions: A sentence for each stage that has been scheduled.
        knobs: The value of each knob that a rule has asked for.
        is_tuned_only: Whether the schedule may run only where the tuner has checked it.
        regions: The extents that each fused stage computes at a time, by its axes' positions.
    """

    def __init__(
        self,
        outputs: Sequence[te.Tensor],
        sizes: Mapping[ir.Var, ir.Index],
        chosen: Mapping[KnobKey, object],
    ) -> None:
        self.schedule = te.create_schedule(list(dict.fromkeys(one.op for one in outputs)))
        self.target = Target.current()
        self.decisions: dict[te.Stage, str] = {}
        self.knobs: dict[KnobKey, object] = {}
        self.is_tuned_only = False
        self.regions: dict[te.Stage, list[int]] = {}
        self._sizes, self._chosen = sizes, chosen
        self._hints: dict[ir.Index, int] = {}
        self._stages = {t: stage for stage in self.schedule.stages for t in stage.op.outputs}
        self._definitions: dict[ComputeOp, Definition] = {}
        self._loads: dict[Definition, list[ir.Load]] = {}

    def knob(self, name: str, values: Sequence[_T]) -> _T:
        """Returns a knob's value. Stages that ask with the same name and values share the knob.

        The first value is the default. Only the knobs that the default config meets are tuned, so
        a rule asks for those of all its alternatives before it branches.
        """
        key = name, tuple(dict.fromkeys(values))
        return cast(_T, self.knobs.setdefault(key, self._chosen.get(key, values[0])))

    def decide(self, stage: te.Stage, decision: str) -> None:
        """Marks a stage as scheduled, with a sentence for `explain`."""
        self.decisions[stage] = decision

    # Sizes are hints: a schedule is right at every size, and fast near these.

    def size(self, length: ir.Index) -> int:
        """Returns the likely value of a length or a stride, even one that depends on data."""
        if length not in self._hints:
            sizes = {v: self._sizes.get(v, ir.as_index(ASSUMED_SIZE)) for v in length.vars}
            value = ir.substitute(length, sizes).value
            self._hints[length] = ASSUMED_SIZE if value is None else value
        return self._hints[length]

    def extents(self, stage: te.Stage) -> list[int]:
        """Returns how much of each spatial axis the stage computes at a time."""
        return self.regions.get(stage) or self.shape(stage)

    def shape(self, stage: te.Stage) -> list[int]:
        return [max(1, self.size(length)) for length in stage.op.outputs[0].buffer.shape]

    def reduce_extents(self, stage: te.Stage) -> list[int]:
        """Returns the length of each reduced axis, for the element in the middle."""
        middle = {axis.index: axis.length // 2 for axis in stage.op.axis}
        return [max(1, self.size(ir.substitute(k.length, middle))) for k in stage.op.reduce_axis]

    def iterations(self, stage: te.Stage) -> int:
        """Returns how many times the stage's body runs, to compute its whole tensor once."""
        return math.prod([*self.shape(stage), *self.reduce_extents(stage)])

    def may_reorder(self, stage: te.Stage) -> bool:
        """Returns false for a reduction whose terms must be combined in the order of its loops."""
        reducer = stage.op.definition.reducer if isinstance(stage.op, ComputeOp) else None
        return reducer is None or reducer.may_reorder

    def is_ragged(self, stage: te.Stage) -> bool:
        """Returns whether a reduction's length depends on the element, or on data."""
        return any(ir.contains(n, AxisVar, ir.FromValue) for n in self.definition(stage).lengths)

    # The graph of the stored stages, which looks through the inlined ones

    def stage_of(self, load: ir.Load) -> te.Stage:
        """Returns the stage of the tensor that a load reads."""
        tensor = load.buffer.owner
        if tensor not in self._stages:  # a rule has added it
            self._stages[tensor] = self.schedule[tensor]
        return self._stages[tensor]

    @property
    def stored_stages(self) -> list[te.Stage]:
        """Lists the stages that are computed and not inlined, producers first."""
        computed = [stage for stage in self.schedule.stages if stage.op.outputs[0].is_computed]
        return [stage for stage in computed if not stage.is_inlined]

    def definition(self, stage: te.Stage) -> Definition:
        """Returns what a stage computes, with its inlined producers substituted."""
        op = stage.compute_op("read the definition of")
        if op not in self._definitions:
            self._definitions[op] = ir.rewrite(op.definition, self._inlined_value, ir.Load)
        return self._definitions[op]

    def _inlined_value(self, node: ir.Node) -> ir.Expr | None:
        if not isinstance(node, ir.Load) or not (producer := self.stage_of(node)).is_inlined:
            return None
        value = self.definition(producer).values[producer.op.outputs.index(node.buffer.owner)]
        axes = [axis.index for axis in producer.op.axis]
        return ir.substitute(value, dict(zip(axes, node.indices, strict=True)))

    def inline(self, stage: te.Stage, reason: str) -> None:
        stage.compute_inline()
        self._definitions.clear()
        self.decide(stage, reason)

    def expanded(self, stage: te.Stage) -> te.Stage:
        """Returns a stand-in for a stage, with its inlined producers substituted, to look at."""
        op, definition = stage.op, self.definition(stage)
        return te.Stage(ComputeOp(op.name, op.axis, op.reduce_axis, definition, op.outputs))

    def expand(self, stage: te.Stage) -> None:
        """Redefines a stage with its inlined producers substituted, for a rule to take apart."""
        self.redefine(stage, self.definition(stage))

    def redefine(self, stage: te.Stage, definition: Definition) -> None:
        """Gives a stage another definition of the same values, and starts its loops again."""
        op = stage.compute_op("redefine")
        reduced = op.reduce_axis if definition.reducer else []
        stage.redefine(ComputeOp(op.name, op.axis, reduced, definition, op.outputs, op.tag))

    def replace(self, old: Sequence[te.Stage], new: Sequence[ComputeOp]) -> None:
        """Adds a stage for each new operation, in place of any that computed its outputs."""
        stages = [stage for stage in self.schedule.stages if stage not in old]
        stages += [te.Stage(op, any(stage.is_output for stage in old)) for op in new]
        self._stages = {tensor: stage for stage in stages for tensor in stage.op.outputs}
        inputs = {stage: [self._stages[t] for t in stage.op.input_tensors] for stage in stages}
        self.schedule.stages[:] = TopologicalSorter(inputs).static_order()

    def loads(self, stage: te.Stage) -> list[ir.Load]:
        """Returns a stage's distinct reads of inputs and of stored stages."""
        if (definition := self.definition(stage)) not in self._loads:
            self._loads[definition] = ir.find(definition, ir.Load)
        return self._loads[definition]

    def producers(self, stage: te.Stage) -> list[te.Stage]:
        """Returns the stored stages that a stage reads."""
        if isinstance(stage.op, ComputeOp):
            read = [self.stage_of(load) for load in self.loads(stage)]
        else:
            read = [self.schedule[tensor] for tensor in stage.op.input_tensors]
        return [one for one in dict.fromkeys(read) if one.op.outputs[0].is_computed]

    def ancestors(self, stage: te.Stage) -> list[te.Stage]:
        """Returns the stored stages that a stage depends on, however indirectly."""
        found = self.producers(stage)
        for one in found:
            found += [producer for producer in self.producers(one) if producer not in found]
        return found

    def consumers(self, stage: te.Stage) -> list[te.Stage]:
        """Returns the stored stages that read a stage."""
        return [other for other in self.stored_stages if stage in self.producers(other)]

    def is_private(self, producer: te.Stage, consumer: te.Stage) -> bool:
        """Returns whether a stage is still to be placed, and nothing needs it but one consumer."""
        is_free = not (producer in self.decisions or producer.is_output or producer.attached_at)
        return is_free and self.consumers(producer) == [consumer]


def names(axes: Sequence[te.IterVar]) -> str:
    """Returns the names of some axes, for a decision's sentence."""
    return " and ".join(axis.name for axis in axes)
