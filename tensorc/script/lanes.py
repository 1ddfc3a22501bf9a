"""A script with fragments is checked for what would go wrong because a warp's lanes differ.

All 32 lanes must come to an instruction or a shuffle. And four lanes share each row, so what is
stored for a row must be the same in all four. Where that goes to memory, the first stores it.
"""

from collections.abc import Callable, Set
from functools import cache

from tensorc import ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import simplify
from tensorc.errors import DefinitionError

from .builder import Builder
from .fragments import LANE_TAG, QUAD, QUADS


def check_lanes(builder: Builder, body: ir.Stmt) -> ir.Stmt:
    """Returns the body with one lane making each row's stores, or raises at a faulty line."""
    allocations = ir.find(body, ir.Allocate)
    if not builder.row_vectors and all(
        x.buffer.scope not in ir.FRAGMENT_SCOPES for x in allocations
    ):
        return body
    lanes = {var for var in body.vars if var.name == LANE_TAG}
    quad, place = ir.Var.new("quad"), ir.Var.new("place")
    facts = Facts().in_loop(quad, ir.ZERO, ir.as_index(QUADS))
    facts = facts.in_loop(place, ir.ZERO, ir.as_index(QUAD))

    @cache
    def by_quads(part: ir.Node) -> ir.Node:
        if lanes.isdisjoint(part.vars):
            return part
        return simplify(ir.substitute(part, dict.fromkeys(lanes, quad * QUAD + place)), facts)

    private = _private_buffers(body, in_kernel=False)
    in_warp = _Variation(body, private, lambda x: not {quad, place}.isdisjoint(by_quads(x).vars))
    in_quad = _Variation(body, private, lambda x: place in by_quads(x).vars, builder.column_loops)

    by_first_lane: set[ir.Stmt] = set()
    for stmt, at_its_line in builder.lines.items():
        with at_its_line():
            if stmt in in_warp.diverged and ir.contains(stmt, ir.Instruction, ir.Shuffle):
                raise DefinitionError(
                    "a whole warp must run this, but a condition or a loop's length round it "
                    "differs between the lanes"
                )
            if not isinstance(stmt, ir.Store):
                continue
            element = ir.Load(stmt.buffer, stmt.indices)
            is_for_a_row = stmt.buffer in builder.row_vectors or (
                stmt.buffer not in private
                and stmt not in in_quad.diverged
                and in_warp.differs(element)
                and not in_quad.differs(element)
            )
            if is_for_a_row and stmt in in_quad.stores:
                raise DefinitionError(
                    f"four lanes share each element of {stmt.buffer.name!r} here, and may store "
                    "different values; loop over rows alone, with T.mma.row_max or T.mma.row_sum"
                )
            if is_for_a_row and stmt.buffer not in private:
                by_first_lane.add(stmt)

    def guard(loop: ir.Node) -> ir.Node | None:
        if not (isinstance(loop, ir.For) and loop.var in lanes):
            return None
        guarded = {store: ir.when(ir.less(loop.var % QUAD, 1), store) for store in by_first_lane}
        return ir.rewrite(loop, guarded.get, ir.Store)

    return ir.rewrite(body, guard, ir.For) if by_first_lane else body


def _private_buffers(stmt: ir.Stmt, in_kernel: bool) -> set[ir.Buffer]:
    """Returns the buffers of which each thread has its own."""
    in_kernel |= isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.BOUND
    found = set().union(*[_private_buffers(inner, in_kernel) for inner in stmt.inner])
    if isinstance(stmt, ir.Allocate) and stmt.buffer.scope != "shared":
        has_threads = any(loop.kind is ir.LoopKind.BOUND for loop in ir.find(stmt, ir.For))
        if stmt.buffer.scope != "global" or (in_kernel and not has_threads):
            found.add(stmt.buffer)
    return found


class _Variation:
    """A _Variation is the analysis of what may differ within some group of lanes.

    `is_source` tells an index that does. A store in one of the `column_loops` counts as one too,
    since each lane runs only its own share of their steps.
    """

    def __init__(
        self,
        body: ir.Stmt,
        private: Set[ir.Buffer],
        is_source: Callable[[ir.Node], bool],
        column_loops: Set[ir.Var] | None = None,
    ) -> None:
        self._private, self._is_source, self._column_loops = private, is_source, column_loops
        self._buffers: set[ir.Buffer] = set()
        self.diverged: set[ir.Stmt] = set()  # the statements that only some lanes may run
        self.stores: set[ir.Stmt] = set()  # those whose effect may differ
        count = -1
        while count != len(self._buffers):
            count = len(self._buffers)
            self._visit(body, is_diverged=False, is_split=False)

    def differs(self, part: ir.Node) -> bool:
        if isinstance(part, ir.Shuffle) and part.lane is ir.ZERO:
            return self._column_loops is None  # Each quad reads its own first lane.
        return self._is_source(part) or any(
            load.buffer in self._buffers for load in ir.find(part, ir.Load)
        )

    def _visit(self, stmt: ir.Stmt, is_diverged: bool, is_split: bool) -> None:
        if is_diverged:
            self.diverged.add(stmt)
        if isinstance(stmt, ir.Store):
            if is_diverged or is_split or any(map(self.differs, stmt.operands)):
                self.stores.add(stmt)
                self._buffers |= self._private & {stmt.buffer}
        elif isinstance(stmt, ir.If):
            is_diverged |= self.differs(stmt.condition)
        elif isinstance(stmt, ir.For):
            is_diverged |= self.differs(stmt.stop - stmt.start)
            is_split |= stmt.var in (self._column_loops or ())
        for inner in stmt.inner:
            self._visit(inner, is_diverged, is_split)
