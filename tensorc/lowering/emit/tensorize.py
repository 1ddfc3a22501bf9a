"""Tensorization replaces a stage's inner loops with an intrinsic that computes the same."""

from collections.abc import Sequence

from tensorc import ir
from tensorc.arith.simplify import simplify
from tensorc.errors import ScheduleError
from tensorc.lowering.schedule.loop_nest import AttachPoint, LoopNest
from tensorc.te.definition import Definition
from tensorc.te.intrinsic import Tile
from tensorc.te.tensor import Tensor

from .loops import LoopEmitter, guard_store
from .storage import Storage


def emit_tensorized(
    emitter: LoopEmitter, nest: LoopNest, definition: Definition
) -> tuple[ir.Stmt, int]:
    """Returns the statement, and how many of the nest's loops are left to put around it."""
    match = _Match(emitter.storage, nest, definition)
    body, reset, update = match.statements()
    level, guards = match.level, match.outer_guards
    if nest.first_reduction >= level:
        whole = ir.block(reset, update) if body is ir.NOTHING else body
        return guard_store(nest, whole, guards), level

    if ir.NOTHING in (reset, update):
        raise match.error("the reduction goes on outside it, so it needs a reset and an update")
    levels = range(nest.first_reduction, level)
    init = emitter.for_each_element(nest, levels, reset, guards)
    steps = emitter.loops(nest, levels, guard_store(nest, update, guards), guards)
    return ir.block(init, steps), nest.first_reduction


class _Match:
    """A _Match binds an intrinsic's tensors to tiles of a stage's, or raises ScheduleError."""

    def __init__(self, storage: Storage, nest: LoopNest, definition: Definition) -> None:
        assert nest.stage.tensorized
        self.storage, self.nest = storage, nest
        self.axis, self.intrinsic = nest.stage.tensorized
        self.level = nest.stage.position(self.axis, "tensorize")
        gpu = storage.program.gpu
        capability = gpu.capability if gpu else 0
        if nest.uses_warpgroups and capability != self.intrinsic.capability:
            raise self.error(f"it needs CUDA at exactly sm_{self.intrinsic.capability}")
        if self.intrinsic.capability > capability:
            raise self.error(f"it needs CUDA at sm_{self.intrinsic.capability} or later")
        inner_levels = range(self.level, len(nest.loops))
        if any(storage.nests.at(AttachPoint(nest, level)) for level in inner_levels):
            raise self.error("another stage is computed inside it")
        if nest.thread_reductions:
            raise self.error("the reduction crosses threads")

        # Everything must hold without the guards that the intrinsic has no place for.
        self.inner = {loop.var for loop in nest.loops[self.level :]}
        self.facts = nest.facts_at(self.level - 1)
        for level in inner_levels:
            self.facts = nest.enter_loop(level, self.facts)
        # A guard must agree across a tile, and across the threads that work on one together.
        together = self.inner | ({nest.threads.lane} if self.intrinsic.scopes else set())
        together |= {nest.threads.warp} if nest.uses_warpgroups else set()
        self.outer_guards = []
        for guard in nest.guards:
            if guard.level < self.level or guard.condition.vars.isdisjoint(together):
                level = guard.level if guard.level < self.level else nest.store_level
                self.outer_guards.append(guard._replace(level=level))
            elif not self.facts.proves(guard.condition):
                whole = self._for_whole_tile(guard.condition, together)
                self.outer_guards.append(guard._replace(level=nest.store_level, condition=whole))

        # For each of the intrinsic's tensors, the stage's tensor and the corner of the tile.
        self.corners: dict[ir.Buffer, tuple[ir.Buffer, tuple[ir.Index, ...]]] = {}
        self._match_compute(definition)
        warps = nest.threads.lengths[nest.threads.warp].value
        if nest.uses_warpgroups and warps != ir.WARPS_PER_WARPGROUP:
            raise self.error("a loop of length 4 must be bound to threadIdx.y")

    def error(self, reason: str) -> ScheduleError:
        return self.nest.stage.error(f"use {self.intrinsic.name!r} at", self.axis, reason)

    def statements(self) -> tuple[ir.Stmt, ir.Stmt, ir.Stmt]:
        op = self.intrinsic.op
        tiles = [[*map(self._tile, tensors)] for tensors in (op.input_tensors, op.outputs)]
        emitted = self.intrinsic.emit(*tiles)
        if not (isinstance(emitted, tuple) and len(emitted) == 3):
            emitted = (self._block(emitted), None, None)
        body, reset, update = map(self._block, emitted)
        if body is ir.NOTHING and ir.NOTHING in (reset, update):
            raise self.error("its function gave no statements")
        return body, reset, update

    def _for_whole_tile(self, condition: ir.Expr, together: set[ir.Var]) -> ir.Expr:
        """Returns the guard at the tile's corner, which must agree with the rest of the tile."""
        if self.facts.proves(ir.negate(condition)):  # as in an empty tensor
            return ir.FALSE
        if isinstance(condition, ir.NonNegative):
            corner = ir.substitute(condition.index, dict.fromkeys(together, ir.ZERO))
            # Corners are multiples of `step` apart, so a tile that fits between two can't cross 0.
            step = ir.common_factor(corner)
            offset = condition.index - corner + (corner.const % step if step else 0)
            if step and self.facts.proves(ir.within(offset, ir.as_index(step))):
                return ir.non_negative(corner)
        raise self.error(f"a tile may overhang, unless `{condition}`; pad the compute")

    def _block(self, given: object) -> ir.Stmt:
        if given is None:
            return ir.NOTHING
        stmts = given if isinstance(given, Sequence) else [given]
        if not all(isinstance(stmt, ir.Stmt) for stmt in stmts):
            raise self.error(f"its function must return statements, not {given!r}")
        return ir.block(*stmts)

    def _match_compute(self, actual: Definition) -> None:
        op, nest = self.intrinsic.op, self.nest
        loops = [loop for loop in nest.loops[self.level :] if loop.length is not ir.ONE]
        axes = [axis for axis in (*op.axis, *op.reduce_axis) if axis.length is not ir.ONE]
        have = [(loop.length, loop.axis.is_reduction, loop.is_emitted) for loop in loops]
        if have != [(axis.length, axis.is_reduction, True) for axis in axes]:
            lengths = [[one.length for one in side] for side in (loops, axes)]
            raise self.error("the loops have the lengths {}, and the intrinsic {}".format(*lengths))
        point = {axis.index: axis.start for axis in (*op.axis, *op.reduce_axis)}
        point |= {a.index: a.start + loop.var for a, loop in zip(axes, loops, strict=True)}
        wanted = ir.substitute(op.definition, point)

        corner = tuple(point[axis.index] for axis in op.axis)
        pairs: list[tuple[object, object]] = [
            (ir.Load(tensor.buffer, corner), ir.Load(output, nest.element))
            for tensor, output in zip(op.outputs, nest.outputs, strict=False)
        ]
        pairs += [
            (wanted.values, actual.values),
            (wanted.where, actual.where),
            (wanted.initial, actual.initial),
            (_reducer_results(wanted, wanted), _reducer_results(actual, wanted)),
        ]
        if not all(self._matches(*pair) for pair in pairs):
            raise self.error(f"the stage computes {list(actual.values)}, which is something else")

    def _matches(self, pattern: object, actual: object) -> bool:
        if pattern is actual or type(pattern) is not type(actual):
            return pattern is actual
        if isinstance(pattern, ir.Load) and isinstance(actual, ir.Load):
            extra = len(actual.indices) - len(pattern.indices)
            if extra < 0 or pattern.dtype != actual.dtype:
                return False
            offsets = zip(actual.indices, (ir.ZERO,) * extra + pattern.indices, strict=True)
            corner = tuple(simplify(index, self.facts) - offset for index, offset in offsets)
            found = self.corners.setdefault(pattern.buffer, (actual.buffer, corner))
            is_invariant = all(index.vars.isdisjoint(self.inner) for index in corner)
            return is_invariant and found == (actual.buffer, corner)
        if isinstance(pattern, tuple) and isinstance(actual, tuple):
            return len(pattern) == len(actual) and all(map(self._matches, pattern, actual))
        if isinstance(pattern, ir.Expr) and isinstance(actual, ir.Expr):
            return self._matches(pattern.fields, actual.fields)
        return pattern == actual

    def _tile(self, pattern: Tensor) -> Tile:
        storage, lane = self.storage, self.nest.threads.lane
        tensor, corner = self.corners[pattern.buffer]
        scope, wanted = storage.buffer(tensor).scope, self.intrinsic.scopes.get(pattern)
        if scope != wanted and (wanted or scope in ir.FRAGMENT_SCOPES):
            raise self.error(f"{tensor.name!r} is in {scope} memory, not {wanted or 'ordinary'}")
        facts = self.facts.in_loop(lane, ir.ZERO, self.nest.threads.lengths[lane])
        shape = pattern.buffer.shape
        if self.nest.uses_warpgroups and pattern is self.intrinsic.inputs[0]:
            # The intrinsic describes one warp's rows of A, and the instruction takes four warps'.
            first = [*corner]
            first[-1 - self.intrinsic.k_axes[0]] -= self.nest.threads.warp * ir.FRAGMENT_ROWS
            corner = tuple(first)

        def locate(indices: list[ir.Index]) -> ir.Load:
            pairs = zip(indices, shape, strict=False)
            if len(indices) != len(shape) or not all(facts.proves(ir.within(*p)) for p in pairs):
                raise self.error(f"it uses {indices}, outside its tile {list(shape)}")
            padded = [ir.ZERO] * (len(corner) - len(indices)) + indices
            return storage.element(tensor, [a + b for a, b in zip(corner, padded, strict=True)])

        return Tile(locate, lane if self.storage.program.gpu else ir.ZERO)


def _reducer_results(definition: Definition, like: Definition) -> tuple[ir.Expr, ...]:
    """Returns what a definition's reducer makes of the operands of another's."""
    reducer, other = definition.reducer, like.reducer
    if not (reducer and other) or len(reducer.lhs) != len(other.lhs):
        return reducer.result if reducer else ()
    return (*reducer.combine(other.lhs, other.rhs), *reducer.identity)
