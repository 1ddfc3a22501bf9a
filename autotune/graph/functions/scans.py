"""A scan is one kernel that repeats a step along sequences.

Its attr `step` is a formula, in which each tensor is a vector: one row of the batch, at one time.
The kernel stores the step's products, their operands and the new states, and inlines the rest.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from autotune.graph.from_ops import Index, scripted
from tensorc import Target, ir, te
from tensorc import script as T
from tensorc.frontend import BufferView, ComputeOp, as_index, from_index, to_node
from tensorc.schedules import vector_lanes

from .parsing import parse
from .scripts import THREADS, in_parallel
from .table import Kind, function

PANEL = 32  # the columns of a register tile
TILE_ROWS = 3
_ELEMENTWISE_WORK = 64  # about the operations of an element that has activations


@function(Kind.CONTRACTION)
def panel_product(x: te.Tensor, panels: te.Tensor) -> te.Tensor:
    """Returns a vector times a matrix, whose columns are stored as `[panels, rows, PANEL]`."""
    k = te.reduce_axis((0, x.shape[0]), "k")
    return te.compute(
        (panels.shape[0] * PANEL,),
        lambda j: te.sum(x[k] * panels[j // PANEL, k, j % PANEL], axis=k),
        "product",
    )


@function(Kind.SCRIPT)
def scan(
    initial: te.Tensor, *operands: te.Tensor, step: str, roles: Sequence[int | str], backward: bool
) -> te.Tensor:
    """Returns the states before and after each step, as `[states, time + 1, batch, size]`.

    Each of the step's arguments has a role: the number of a state, or else it is the next of the
    operands, as a "sequence" or "fixed".
    """
    kernel = _Scan(initial, operands, parse(step), roles, backward)
    shape = initial.shape[0], kernel.steps + 1, *initial.shape[1:]
    return scripted(shape, [initial, *operands], kernel.run, "scan", initial.dtype)


class _Place(NamedTuple):
    """A _Place says which step is being computed, and for which rows of the batch."""

    workspace: BufferView
    top: Index  # the first of the rows
    time: Index


class _Scan:
    """A _Scan writes a scan's loops. A row of its workspace has the step's stored vectors.

    A CPU shares each stage's loop among its threads. On a GPU, a block takes one row of the batch.
    """

    def __init__(
        self,
        initial: te.Tensor,
        operands: Sequence[te.Tensor],
        step: Sequence[te.Tensor],
        roles: Sequence[int | str],
        backward: bool,
    ) -> None:
        self._initial, self._backward, self._is_gpu = initial, backward, bool(Target.current().gpu)
        given, self._results = dict(zip(step, roles, strict=False)), step[len(roles) :]
        self._sequences = [x for x, role in given.items() if role == "sequence"]
        others = [x for x, role in given.items() if isinstance(role, str)]
        self._operands = dict(zip(others, operands, strict=True))
        self.steps = self._operands[self._sequences[0]].shape[0]

        in_order = te.create_schedule([y.op for y in self._results]).stages
        ops = [stage.op for stage in in_order if isinstance(stage.op, ComputeOp)]
        stored = {x for op in ops if op.reduce_axis for x in (*op.input_tensors, *op.outputs)}
        self._stages = [op for op in ops if op.outputs[0] in {*stored, *self._results}]
        # The states come first in a row.
        (count, _, size), tensors = initial.shape, [op.outputs[0] for op in self._stages]
        *starts, self._width = accumulate((x.shape[0] for x in tensors), initial=count * size)
        self._starts = dict(zip(tensors, starts, strict=True))
        self._starts |= {x: role * size for x, role in given.items() if isinstance(role, int)}

    @T.macro
    def run(self, Y: BufferView) -> None:
        batch = self._initial.shape[1]
        if self._is_gpu:
            for row in T.thread_binding(batch, thread="blockIdx.x"):
                shared = T.alloc_buffer((1, self._width), Y.dtype, scope="shared")
                self._all_steps(Y, shared, row)
        else:
            workspace = T.alloc_buffer((batch, self._width), Y.dtype)
            self._all_steps(Y, workspace, 0)

    @T.macro
    def _all_steps(self, Y: BufferView, workspace: BufferView, top: Index) -> None:
        before = self.steps if self._backward else -1
        self._set_states(Y, _Place(workspace, top, before), is_first=True)
        for t in T.serial(self.steps):
            self._step(Y, _Place(workspace, top, self.steps - 1 - t if self._backward else t))

    def _step(self, Y: BufferView, at: _Place) -> None:
        for op in self._stages:
            if op.reduce_axis:
                self._multiply(op, at)
            else:
                self._each_element(at, op.outputs[0].shape[0], partial(self._store, op, at))
        self._set_states(Y, at, is_first=False)

    def _set_states(self, Y: BufferView, at: _Place, is_first: bool) -> None:
        size, time = self._initial.shape[2], at.time if self._backward else at.time + 1

        @T.macro
        def copy(state: int, row: Index, j: Index) -> None:
            new = self._starts[self._results[state]] + j
            value = self._initial[state, at.top + row, j] if is_first else at.workspace[row, new]
            Y[state, time, at.top + row, j] = value
            at.workspace[row, state * size + j] = value

        for state in range(len(self._results)):
            self._each_element(at, size, partial(copy, state))

    @T.macro
    def _store(self, op: ComputeOp, at: _Place, row: Index, j: Index) -> None:
        at.workspace[row, self._starts[op.outputs[0]] + j] = self._value(op, at, row, j)

    def _value(self, op: ComputeOp, at: _Place, row: Index, *indices: Index) -> te.Expr:
        """Returns a stage's element, or a term of its sum, with all inlined that isn't stored."""

        def read(load: ir.Node) -> ir.Node | None:
            if not isinstance(load, ir.Load):
                return None
            x, own = load.buffer.owner, list(map(from_index, load.indices))
            if x in self._starts:
                return to_node(at.workspace[row, self._starts[x] + own[0]])
            if x.is_computed:
                return to_node(self._value(x.op, at, row, *own))
            leading = (at.time, at.top + row) if x in self._sequences else ()
            return to_node(self._operands[x](*leading, *own))

        axes = [axis.index for axis in (*op.axis, *op.reduce_axis)]
        places = dict(zip(axes, map(as_index, indices), strict=True))
        return te.Expr(ir.rewrite(ir.substitute(op.definition.values[0], places), read, ir.Load))

    def _each_element(
        self, at: _Place, length: Index, body: Callable[[Index, Index], None]
    ) -> None:
        @T.macro
        def in_threads() -> None:
            for first in T.serial(0, length, THREADS):
                for j in T.thread_binding(THREADS, thread="threadIdx.x"):
                    if first + j < length:
                        body(0, first + j)

        @T.macro
        def in_vectors(row: Index) -> None:
            for first in T.serial(0, length, PANEL):
                for j in T.vectorized(PANEL):
                    if first + j < length:
                        body(row, first + j)

        if self._is_gpu:
            in_threads()
        else:
            in_parallel(at.workspace.shape[0], length * _ELEMENTWISE_WORK, in_vectors)

    def _multiply(self, op: ComputeOp, at: _Place) -> None:
        (length,), depth = op.outputs[0].shape, from_index(op.reduce_axis[0].length)
        batch, count = at.workspace.shape[0], length // PANEL

        @T.macro
        def tile(rows: int, columns: int, top: Index, left: Index) -> None:
            acc = T.alloc_buffer((rows, columns), at.workspace.dtype, scope="local")
            for i in T.unroll(rows):
                for j in T.vectorized(columns):
                    acc[i, j] = 0
            lanes = min(columns, vector_lanes(acc.dtype))
            for k in T.serial(depth):
                for first in T.unroll(0, columns, lanes):  # so that one vector of weights is live
                    for i in T.unroll(rows):
                        for j in T.vectorized(first, first + lanes):
                            acc[i, j] += self._value(op, at, top + i, left + j, k)
            for i in T.unroll(rows):
                for j in T.vectorized(columns):
                    at.workspace[top + i, self._starts[op.outputs[0]] + left + j] = acc[i, j]

        @T.macro
        def panel(number: Index) -> None:
            for group in T.serial(batch // TILE_ROWS):
                tile(TILE_ROWS, PANEL, group * TILE_ROWS, number * PANEL)
            for row in T.serial(batch // TILE_ROWS * TILE_ROWS, batch):
                tile(1, PANEL, row, number * PANEL)

        if self._is_gpu:
            self._each_element(at, length, partial(tile, 1, 1))
        else:
            in_parallel(count, batch * depth * PANEL, panel)
