"""LoopNests is lowering's second IR: each stage's loops, over the region that it must compute."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

from tensorc import ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import simplify
from tensorc.lowering.loop_utils import rewrite_each
from tensorc.lowering.program import Program, describe_stage
from tensorc.target import Gpu
from tensorc.te.axis import AxisMap, Fuse, IterVar, derive_guards, derive_lengths, derive_values
from tensorc.te.expr import AxisVar
from tensorc.te.stage import Stage

MAX_CLUSTER = 8


class Range(NamedTuple):
    """A Range is one dimension of a region. Its length has no loop variable in it."""

    base: ir.Index
    length: ir.Index


class AttachPoint(NamedTuple):
    """An AttachPoint is the loop of a consumer at which a producer is computed."""

    nest: LoopNest
    level: int

    @property
    def loop(self) -> Loop:
        return self.nest.loops[self.level]


@dataclass
class Loop:
    axis: IterVar
    var: ir.Var
    length: ir.Index
    kind: ir.LoopKind

    @property
    def value(self) -> ir.Index:
        return ir.ZERO if self.length is ir.ONE else self.var

    @property
    def is_emitted(self) -> bool:
        """Returns whether the loop becomes a `For`."""
        return self.length is not ir.ONE and self.kind is not ir.LoopKind.BOUND


class GuardKind(Enum):
    """A GuardKind says why a guard skips a point."""

    SPATIAL = auto()  # the element isn't one of the tensor's
    REDUCTION = auto()  # the step isn't one of the reduction's
    IDLE = auto()  # the kernel has more threads than this stage uses
    WRITER = auto()  # another thread stores the element


class Guard(NamedTuple):
    """A Guard skips the points that a split, a region or a launch adds.

    Level -1 is outside all the loops. The level after the last loop encloses only the store: a
    guard that differs between a block's threads goes there, so that all of them reach each barrier.
    """

    level: int
    condition: ir.Expr
    kind: GuardKind


def guard_at(guards: Sequence[Guard], level: int) -> ir.Expr:
    return ir.all_of(*[guard.condition for guard in guards if guard.level == level])


class LoopNest:
    """A LoopNest holds one stage's loops, guards and region, and its attach point."""

    def __init__(
        self, program: Program, stage: Stage, region: Sequence[Range], at: AttachPoint | None
    ) -> None:
        self.stage, self.region, self.attach_point = stage, region, at
        self.op = stage.compute_op("lower")
        self.outputs = [tensor.buffer for tensor in self.op.outputs]
        self.definition = program.definitions[stage]
        self.threads: Threads = at.nest.threads if at else Threads()
        self.scope = choose_scope(stage, program.gpu)
        self.outer_facts = at.nest.facts_at(at.level) if at else program.facts
        self.uses_warpgroups = bool(stage.tensorized and stage.tensorized[1].k_axes)

        roots = {axis.index: part.length for axis, part in zip(self.op.axis, region, strict=True)}
        extents = [simplify(ir.maximum(n, 0), program.facts) for n in self.definition.lengths]
        roots |= {k.index: n for k, n in zip(self.op.reduce_axis, extents, strict=True)}
        self.lengths = derive_lengths(
            stage.relations, roots, program.fixed, named=True, shrink=not program.gpu
        )
        self._fused = [] if at else self._read_at_fused_axes()
        self.loops = [self._loop(leaf) for leaf in stage.leaf_iter_vars]
        self.store_level = len(self.loops)
        reducing = [at for at, loop in enumerate(self.loops) if loop.axis.is_reduction]
        self.first_reduction = min(reducing, default=len(self.loops))
        bound = [loop for loop in self.loops if loop.kind is ir.LoopKind.BOUND]
        self.thread_reductions = [loop for loop in bound if loop.axis.is_reduction]

        values = self._axis_values({loop.axis.index: loop.value for loop in self.loops})
        self.reduction_lengths = [ir.substitute(length, values) for length in extents]
        self._check_reduction_lengths()
        for loop in self.loops:
            loop.length = ir.substitute(loop.length, values)
        # A length that depends on the element may have turned out to be 1, which leaves no loop.
        leaves = {loop.axis.index: loop.value for loop in self.loops}
        self.axis_values = self._axis_values(leaves)
        self._unroll_by_pragma()
        for loop in bound:
            self.threads.use(stage, loop)
            self.outer_facts = self.outer_facts.in_loop(loop.var, ir.ZERO, loop.length)
        self.guards = list(self._guards(leaves, program.shape(self.outputs[0])))
        if program.gpu and any(ir.contains(n, ir.FromValue) for n in self.reduction_lengths):
            self._guard_data_dependent_lengths()
        self._facts: dict[int, Facts] = {}

    def with_guards(self, guards: Sequence[Guard], attach_point: AttachPoint | None) -> LoopNest:
        """Returns a copy that has more guards on its store, at a copy of its attach point."""
        other = copy.copy(self)
        other.guards, other.attach_point = [*self.guards, *guards], attach_point
        return other

    def is_inside(self, attach_point: AttachPoint) -> bool:
        """Returns whether this is the attach point's own nest, or is computed inside its loop."""
        nest, level = attach_point
        return self is nest or any(
            outer.nest is nest and outer.level >= level for outer in self.attach_points()
        )

    @property
    def inputs(self) -> list[ir.Buffer]:
        """Returns the tensor of each distinct read."""
        return [load.buffer for load in ir.find(self.definition, ir.Load)]

    @property
    def element(self) -> tuple[ir.Index, ...]:
        """Returns the indices of the element that the innermost loop works on."""
        return tuple(self.axis_values[axis.index] for axis in self.op.axis)

    def facts_at(self, level: int) -> Facts:
        if level not in self._facts:
            facts = self.outer_facts
            if level >= 0:
                facts = self.enter_loop(level, self.facts_at(level - 1))
            self._facts[level] = facts.assume(guard_at(self.guards, level))
        return self._facts[level]

    def enter_loop(self, level: int, facts: Facts) -> Facts:
        loop = self.loops[level]
        return facts.in_loop(loop.var, ir.ZERO, loop.length) if loop.is_emitted else facts

    def attach_points(self) -> Iterator[AttachPoint]:
        """Yields each loop that this nest is computed at, from the nearest outward."""
        if self.attach_point:
            yield self.attach_point
            yield from self.attach_point.nest.attach_points()

    def relax(self, is_relaxed: Callable[[AttachPoint], bool]) -> tuple[AxisMap, AxisMap]:
        """Returns the axes' values while some loops run, and the lengths of what then varies.

        An axis whose pieces are all inside runs as one variable, since that covers it exactly.
        """
        relaxed = [loop for at, loop in enumerate(self.loops) if is_relaxed(AttachPoint(self, at))]
        inside = dict.fromkeys(loop.axis.index for loop in relaxed)
        for relation in reversed(self.stage.relations):
            if isinstance(relation, Fuse):
                if relation.fused.index in inside:
                    inside |= {part.index: None for part in relation.parts}
            elif relation.outer.index in inside and relation.inner.index in inside:
                inside[relation.parent.index] = None
        known = {loop.axis.index: loop.value for loop in self.loops}
        running = {}
        for axis in inside:
            known[axis] = var = ir.Var.new(axis.name)
            running[var] = self.lengths[axis]
        return self._axis_values(known), running

    def __str__(self) -> str:
        at = self.attach_point
        parent = f"{at.loop.var} of {at.nest.op.name}" if at else "root"
        region = ", ".join(f"{base}:{base + length}" for base, length in self.region)
        lines = [f"# at {parent}, region [{region}], {self.scope}"]
        for level in range(-1, self.store_level + 1):
            if 0 <= level < self.store_level:
                loop = self.loops[level]
                lines.append(f"for {loop.var} in {loop.kind}({loop.length})")
            if (guard := guard_at(self.guards, level)) is not ir.TRUE:
                lines.append(f"  if {guard}")
        return "\n    ".join([describe_stage(self.stage, self.definition), *lines])

    def _loop(self, leaf: IterVar) -> Loop:
        kind = self.stage.kinds.get(leaf.index, ir.LoopKind.SERIAL)
        if kind is ir.LoopKind.BOUND:
            var = self.threads.vars[self.stage.bindings[leaf.index].tag]
        else:
            var = ir.Var.new(leaf.name)
        if kind is ir.LoopKind.VIRTUAL:
            self.threads.virtual.add(var)
        return Loop(leaf, var, self.lengths[leaf.index], kind)

    def _read_at_fused_axes(self) -> list[ir.Var]:
        """Puts a fused axis in place of each index that flattens its parts. Returns those axes.

        The parts are quotients and remainders, which the simplifier can't always put back together.
        """
        own, fused = {axis.index for axis in self.op.axis}, {}
        for fuse in self.stage.relations:
            parts = [part.index for part in fuse.parts] if isinstance(fuse, Fuse) else []
            if isinstance(fuse, Fuse) and len(parts) > 1 and own.issuperset(parts):
                flat = reduce(lambda outer, x: outer * self.lengths[x] + x, parts, ir.ZERO)
                fused[flat] = fuse.fused.index

        def rule(load: ir.Load) -> ir.Load:
            return ir.Load(load.buffer, tuple(fused.get(index, index) for index in load.indices))

        if fused:
            self.definition = rewrite_each(self.definition, rule, ir.Load)
        return [axis for axis in fused.values() if axis in self.definition.vars]

    def _axis_values(self, known: AxisMap) -> AxisMap:
        """Returns the value of each of the compute's own axes, given those of the leaves."""
        values = derive_values(self.stage.relations, self.lengths, known)
        pairs = zip(self.op.axis, self.region, strict=True)
        spatial = {axis.index: part.base + values[axis.index] for axis, part in pairs}
        spatial |= {axis: values[axis] for axis in self._fused}
        starts = zip(self.op.reduce_axis, self.definition.starts, strict=True)
        return spatial | {
            k.index: ir.substitute(start + values[k.index], spatial) for k, start in starts
        }

    def _check_reduction_lengths(self) -> None:
        for axis, length in zip(self.op.reduce_axis, self.reduction_lengths, strict=True):
            for loop in self.loops[self.first_reduction :]:
                if loop.var in length.vars:
                    reason = f"the length of {axis.name!r} depends on it, so it must stay outside"
                    raise self.stage.error("reorder", loop.axis, reason)

    def _guard_data_dependent_lengths(self) -> None:
        """Keeps a thread with no element, which still runs the loops, from reading lengths."""
        tests = [guard.condition for guard in self.guards if guard.kind is GuardKind.SPATIAL]
        tests += [ir.less(x.var, x.length) for x in self.loops if x.kind is ir.LoopKind.BOUND]
        inside = {loop.var for loop in self.loops[self.first_reduction :]}
        used = {var for length in self.reduction_lengths for var in length.vars}
        tests = [test for test in tests if test.vars & used and not test.vars & inside]
        has_element = ir.all_of(*filter(self.threads.differs_within_block, tests))

        def rule(node: ir.Node) -> ir.Node | None:
            if not isinstance(node, ir.FromValue):
                return None
            return ir.FromValue(ir.select(has_element, node.expr, ir.const(0, node.expr.dtype)))

        self.reduction_lengths = [ir.rewrite(length, rule) for length in self.reduction_lengths]
        self.guards = [g._replace(condition=ir.rewrite(g.condition, rule)) for g in self.guards]
        for loop in self.loops:
            loop.length = ir.rewrite(loop.length, rule)

    def _unroll_by_pragma(self) -> None:
        budget, budgets = 0, []
        for loop in self.loops:
            budget = self.stage.unroll_steps.get(loop.axis.index, budget)
            budgets.append(budget)
        steps: float = 1
        for loop, budget in zip(reversed(self.loops), reversed(budgets), strict=True):
            if loop.kind not in (ir.LoopKind.VECTORIZED, ir.LoopKind.BOUND):
                steps *= loop.length.value or float("inf")
            if loop.kind is ir.LoopKind.SERIAL and steps <= budget:
                loop.kind = ir.LoopKind.UNROLLED

    def _guards(self, leaves: AxisMap, shape: Sequence[ir.Index]) -> Iterator[Guard]:
        values = derive_values(self.stage.relations, self.lengths, leaves)
        conditions = [
            (ir.substitute(condition, self.axis_values), axis.is_reduction)
            for axis, condition in derive_guards(self.stage.relations, self.lengths, values)
        ]
        for index, part, length in zip(self.element, self.region, shape, strict=True):
            if part != (ir.ZERO, length):
                conditions += [(side, False) for side in ir.conjuncts(ir.within(index, length))]

        for condition, is_reduction in conditions:
            kind = GuardKind.REDUCTION if is_reduction else GuardKind.SPATIAL
            if self.threads.differs_within_block(condition):
                yield Guard(self.store_level, condition, kind)
                continue
            outermost = self.first_reduction if is_reduction else -1
            levels = [at for at, loop in enumerate(self.loops) if loop.var in condition.vars]
            # Outer loops get the guard too, for the first step of the inner ones: where even
            # that fails, they can stop.
            for level in reversed(levels or [-1]):
                yield Guard(max(level, outermost), condition, kind)
                if level <= outermost or not isinstance(condition, ir.NonNegative):
                    break
                slope = condition.index.slope(self.loops[level].var)
                if slope is None or self.outer_facts.upper_bound(slope) > 0:
                    break
                condition = ir.substitute(condition, {self.loops[level].var: ir.ZERO})


@dataclass(frozen=True)
class LoopNests:
    """LoopNests is the IR after bound inference: a program, with a nest for each compute."""

    program: Program
    nests: tuple[LoopNest, ...]  # producers first

    def __iter__(self) -> Iterator[LoopNest]:
        return iter(self.nests)

    def at(self, attach_point: AttachPoint | None) -> list[LoopNest]:
        """Returns the nests that are computed at an attach point, or at the root for None."""
        return [nest for nest in self.nests if nest.attach_point == attach_point]

    def readers(self, tensor: ir.Buffer) -> list[LoopNest]:
        return [nest for nest in self.nests if tensor in nest.inputs]

    def __str__(self) -> str:
        return "\n".join(map(str, self.nests))


class Threads:
    """Threads holds a kernel's block and thread indices, which all of its stages share."""

    def __init__(self) -> None:
        self.vars = {tag: ir.Var.new(tag) for tag in ir.THREAD_TAGS}
        self.of_block = [var for tag, var in self.vars.items() if tag.startswith("thread")]
        self.lane, self.warp = self.vars["threadIdx.x"], self.vars["threadIdx.y"]
        self.virtual: set[ir.Var] = set()
        self.cluster: set[ir.Var] = set()  # blockIdx.x, if those blocks are one cluster
        self.lengths: dict[ir.Var, ir.Index] = dict.fromkeys(self.vars.values(), ir.ONE)

    def use(self, stage: Stage, loop: Loop) -> None:
        axis, var, length = loop.axis, loop.var, loop.length
        if var in self.of_block:
            if length.value is None:
                reason = f"a block's size must be constant, not `{length}`; split it by a factor"
                raise stage.error("bind", axis, reason)
            length = ir.maximum(length, self.lengths[var])
        elif stage.attached_at or ir.contains(length, AxisVar):
            raise stage.error("bind", axis, "only a kernel's outermost stage can bind blocks")
        elif stage.has_cluster and var is self.vars["blockIdx.x"]:
            if not 0 < (length.value or 0) <= MAX_CLUSTER:
                reason = f"a cluster has 1 to {MAX_CLUSTER} blocks, not `{length}`"
                raise stage.error("bind", axis, reason)
            self.cluster.add(var)
        self.lengths[var] = length

    def differs_within_block(self, node: ir.Node) -> bool:
        """Returns whether it may differ between threads that wait for each other."""
        return not all(map(node.vars.isdisjoint, (self.of_block, self.virtual, self.cluster)))

    def sharing(self, scope: str) -> set[ir.Var]:
        """Returns the indices over which one buffer of this scope is shared."""
        if scope == "shared":
            return {*self.of_block, *self.virtual}
        return {self.lane} if scope in ir.FRAGMENT_SCOPES else set()


def choose_scope(stage: Stage, gpu: Gpu | None) -> str:
    """Returns the memory scope that a stage's results really go to."""
    bound = [leaf for leaf in stage.leaf_iter_vars if leaf.index in stage.bindings]
    if gpu is None:
        if bound:
            raise stage.error("bind", bound[0], "the target is a CPU; use parallel")
        if stage.scope in ir.FRAGMENT_SCOPES:
            raise stage.error("set the scope of", None, f"a CPU has no {stage.scope!r}")
        return "local" if stage.scope == "shared" else stage.scope

    if stage.attached_at is None:
        if stage.scope != "global":
            reason = f"{stage.scope} memory exists only inside a kernel; compute_at a consumer"
            raise stage.error("place", None, reason)
        if all(stage.bindings[leaf.index].tag == "vthread" for leaf in bound):
            reason = "no loop is bound to blocks or threads; bind one, or inline or compute_at it"
            raise stage.error("launch", None, reason)
        return "global"
    spatial = [leaf for leaf in bound if not leaf.is_reduction]
    divided = [leaf for leaf in spatial if stage.bindings[leaf.index].tag.startswith("thread")]
    if stage.scope == "global":
        return "shared" if divided else "local"
    if divided and stage.scope != "shared":
        reason = f"threads can't read each other's {stage.scope} memory; use the scope 'shared'"
        raise stage.error("bind", divided[0], reason)
    return stage.scope
