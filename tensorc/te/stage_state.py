"""A stage's state is what its primitives have recorded, with the checks that they share."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from tensorc import ir
from tensorc.errors import ScheduleError

from .axis import Fuse, IterVar, Relation, Split, ThreadAxis
from .expr import AxisVar, Operand, as_index
from .intrinsic import TensorIntrinsic
from .tensor import ComputeOp, Operation, PlaceholderOp, Tensor

SCOPES = ("global", "shared", "local", *ir.FRAGMENT_SCOPES)
# Past these, indices would overflow or compiling would take hours.
MAX_STEP = 2**31  # how far one iteration of a loop may advance an axis
MAX_NESTED_SPLITS = 12


@dataclass(frozen=True, eq=False)
class PrefetchRequest:
    tensor: Tensor
    axis: IterVar
    offset: int


class StageState:
    """A StageState is the record of the primitives applied to a stage, which lowering reads."""

    def __init__(self, op: Operation, is_output: bool = False) -> None:
        self.is_output = is_output
        self.scope = "global"
        self.is_inlined = False
        self.attached_at: tuple[Self, IterVar] | None = None
        # For an output that a generated schedule computes in another stage's loop: the start and
        # length of its first dimensions, in that stage's axes. The iterations must cover them.
        self.own_region: tuple[tuple[ir.Index, int], ...] = ()
        self.buffer_stages = 1  # the depth of a software pipeline
        self.is_swizzled = False
        self.redefine(op)

    def redefine(self, op: Operation) -> None:
        """Starts again from the plain loops of another definition of the same tensors."""
        self.op = op
        self.leaf_iter_vars = [*op.axis, *op.reduce_axis]
        self.relations: list[Relation] = []
        self.kinds: dict[ir.Var, ir.LoopKind] = {}
        self.unroll_steps: dict[ir.Var, int] = {}
        self.prefetches: list[PrefetchRequest] = []
        self.bindings: dict[ir.Var, ThreadAxis] = {}
        self.alignments: list[tuple[int, int, int]] = []  # (dimension, factor, offset)
        self.store_predicate: ir.Expr = ir.TRUE
        self.has_cluster = False  # whether its blocks along blockIdx.x are one cluster
        self.tma: Literal["load", "store"] | None = None
        self.tensorized: tuple[IterVar, TensorIntrinsic] | None = None

    def error(self, action: str, axis: object, reason: str) -> ScheduleError:
        """Returns the error "can't {action} axis ... of stage ...: {reason}"."""
        subject = "" if axis is None else f"axis {getattr(axis, 'name', axis)!r} of "
        return ScheduleError(f"can't {action} {subject}stage {self.op.name!r}: {reason}")

    def known_scope(self, scope: str, action: str) -> str:
        if (scope or "global") not in SCOPES:
            raise self.error(action, None, f"the scope {scope!r} isn't one of {SCOPES}")
        return scope or "global"

    def compute_op(self, action: str) -> ComputeOp:
        if not isinstance(self.op, ComputeOp):
            raise self.error(action, None, f"it is {self._kind}")
        return self.op

    def position(self, axis: object, action: str) -> int:
        """Returns the depth of the axis among the stage's loops, or refuses the action."""
        if not isinstance(self.op, ComputeOp):
            raise self.error(action, axis, f"it is {self._kind}, which has no loops to schedule")
        for at, leaf in enumerate(self.leaf_iter_vars):
            if leaf is axis:
                return at
        for relation in self.relations:
            replaced = [relation.parent] if isinstance(relation, Split) else relation.parts
            if any(axis is one for one in replaced):
                raise self.error(action, axis, "it has been split or fused")
        raise self.error(action, axis, f"it isn't one of the stage's loops {self.leaf_iter_vars}")

    @property
    def _kind(self) -> str:
        return "a placeholder" if isinstance(self.op, PlaceholderOp) else "an extern"

    def _check_unbound(self, axis: IterVar, action: str) -> None:
        self.position(axis, action)
        if axis.index in self.bindings:
            raise self.error(action, axis, f"it is bound to {self.bindings[axis.index].tag}")

    def _serial_position(self, axis: IterVar, action: str) -> int:
        at = self.position(axis, action)
        if axis.index in self.kinds:
            raise self.error(action, axis, f"it is {self.kinds[axis.index]} already")
        return at

    def _move_pragma(self, replaced: Sequence[IterVar], new: IterVar) -> None:
        for axis in replaced:
            if axis.index in self.unroll_steps:
                self.unroll_steps[new.index] = self.unroll_steps.pop(axis.index)

    def _split_factor(self, axis: IterVar, given: object) -> ir.Index:
        if isinstance(given, numbers.Integral) and int(given) > MAX_STEP:
            raise self.error("split", axis, f"{given} is over the limit of {MAX_STEP}")
        if isinstance(given, numbers.Integral | Operand):
            factor = as_index(given, "a split's factor")
            is_size = not ir.contains(factor, AxisVar, ir.FromValue)
            if is_size and (factor.terms or factor.const > 0):
                return ir.maximum(factor, 1)
        raise self.error("split", axis, f"{given!r} is neither a positive integer nor a size")

    def _make_independent(self, axis: IterVar, action: str, kind: ir.LoopKind) -> None:
        self._check_unbound(axis, action)
        if axis.is_reduction:
            reason = "the steps of a reduction depend on each other; rfactor it first"
            raise self.error(action, axis, reason)
        self.kinds[axis.index] = kind

    def _check_movable(self, action: str) -> ComputeOp:
        if self.is_output:
            raise self.error(action, None, "it is an output, so all of it must be stored")
        return self.compute_op(action)

    def __repr__(self) -> str:
        return f"Stage({self.op.name!r}, loops={self.leaf_iter_vars})"


def exceeded_split_limit(relations: Sequence[Relation]) -> str | None:
    """Returns the limit that these relations exceed, in words, or None."""
    history: dict[ir.Var, tuple[int, int]] = {}  # the splits that made each axis, and its step
    for relation in relations:
        if isinstance(relation, Fuse):
            parts = [(0, 1), *[history.get(part.index, (0, 1)) for part in relation.parts]]
            history[relation.fused.index] = max(n for n, _ in parts), max(step for _, step in parts)
            continue
        splits, step = history.get(relation.parent.index, (0, 1))
        factor = 1 if relation.factor is None else relation.factor.value or 1
        if splits >= MAX_NESTED_SPLITS:
            return f"it comes from {splits} splits already, which is the limit"
        if step * factor > MAX_STEP:
            return f"its factors multiply to {step * factor}, over the limit of {MAX_STEP}"
        history[relation.outer.index] = splits + 1, step * factor
        history[relation.inner.index] = splits + 1, step
    return None
