"""These functions are scripts, since a compute can neither sort nor write where data says."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from autotune.graph.from_ops import Index, ceildiv, scripted
from autotune.graph.sizes import Size
from tensorc import Target, te
from tensorc import script as T
from tensorc.frontend import BufferView

from .arrays import as_expr
from .table import Kind, function

THREADS = 128  # in a GPU's block
GRAIN = 1 << 16  # the operations that are worth a task on a CPU
MAX_TASKS = 8

_Array = NDArray[np.generic]
# How an update joins the old value, in a kernel and in NumPy.
_JOINS: dict[str, tuple[Callable[[te.Expr, te.Expr], te.Expr], np.ufunc]] = {
    "add": (operator.add, np.add),
    "multiply": (operator.mul, np.multiply),
    "maximum": (te.max, np.maximum),
    "minimum": (te.min, np.minimum),
}


@T.macro
def in_parallel(count: Index, work: Index, body: Callable[[Index], None]) -> None:
    """Runs independent iterations of about `work` operations each, on the target's threads."""
    if Target.current().gpu:
        for block in T.thread_binding(ceildiv(count, THREADS), thread="blockIdx.x"):
            for thread in T.thread_binding(THREADS, thread="threadIdx.x"):
                if block * THREADS + thread < count:
                    body(block * THREADS + thread)
    else:
        tasks = T.max(T.min(count * work // GRAIN, MAX_TASKS), 1)
        share = T.max(ceildiv(count, tasks), 1)
        for task in T.parallel(ceildiv(count, share)):
            for at in T.serial(share):
                if task * share + at < count:
                    body(task * share + at)


def _scatter(x: _Array, places: NDArray[np.int64], updates: _Array, join: str | None) -> _Array:
    result = x.copy()
    indices = np.arange(x.shape[0])[:, None, None], places, np.arange(x.shape[2])
    outer, places, inner = (np.broadcast_to(one, updates.shape) for one in indices)
    is_inside = (places >= 0) & (places < x.shape[1])
    at = outer[is_inside], places[is_inside], inner[is_inside]
    if join:
        _JOINS[join][1].at(result, at, updates[is_inside])
    else:
        result[at] = updates[is_inside]
    return result


@function(Kind.SCRIPT, _scatter)
def scatter(x: te.Tensor, places: te.Tensor, updates: te.Tensor, *, join: str | None) -> te.Tensor:
    """Returns `x` with updates applied in order along the middle one of its three axes.

    The last length of `places` may be 1. A place outside `x` is skipped.
    """
    (outer, length, inner), count = x.shape, updates.shape[1]
    is_by_rows = places.buffer.shape[2].value == 1
    # A CPU's thread takes whole rows, and a GPU's one column.
    parts, width = (inner, 1) if Target.current().gpu else (1, inner)
    # So many columns have the same place.
    groups, run_length = (1, width) if is_by_rows else (width, 1)

    @T.macro
    def fill(Y: BufferView, task: Index) -> None:
        at, first = task // parts, task % parts
        for row in T.serial(length):
            for j in T.vectorized(first, first + width):
                Y[at, row, j] = x[at, row, j]
        for k, group in T.grid(count, groups):
            place = places[at, k, 0 if is_by_rows else first + group]
            if 0 <= place < length:
                for j in T.vectorized(first + group, first + group + run_length):
                    new = updates[at, k, j]
                    Y[at, place, j] = _JOINS[join][0](Y[at, place, j], new) if join else new

    def run(Y: BufferView) -> None:
        in_parallel(outer * parts, (length + count) * width, partial(fill, Y))

    return scripted(x.shape, [x, places, updates], run, "scatter", x.dtype)


@function(Kind.SCRIPT)
def top_positions(x: te.Tensor, *, count: Size, largest: bool) -> te.Tensor:
    """Returns the first `count` positions of a stable sort of each row. NaN is the greatest.

    A row of the result is at first a heap, with the worst element that is kept at its root.
    """
    (rows, length), k = x.shape, as_expr(count)

    def is_better(a: te.Expr, b: te.Expr) -> te.Expr:
        low, high = (b, a) if largest else (a, b)
        return ~(high <= low) & (low == low)

    def is_before(row: Index, i: te.Expr, j: te.Expr) -> te.Expr:
        a, b = x[row, i], x[row, j]
        return te.if_then_else(i < j, ~is_better(b, a), is_better(a, b))

    @T.macro
    def sift(Y: BufferView, row: Index, new: Index, root: Index, size: Index, depth: Index) -> None:
        """Puts a position in place of a root, and lets it sink among the heap's first `size`."""
        at = T.int64(root)
        for _ in T.serial(depth):
            child = 2 * at + 1
            if child + 1 < size and is_before(row, Y[row, child], Y[row, child + 1]):
                child += 1
            if child < size and is_before(row, T.int64(new), Y[row, child]):
                Y[row, at] = Y[row, child]
                at = child
        Y[row, at] = new

    @T.macro
    def select(Y: BufferView, row: Index) -> None:
        depth = 0
        for bit in T.serial(1, 63):
            depth += T.int32(T.int64(k) >> bit != 0)
        for i in T.serial(k):
            sift(Y, row, k - 1 - i, k - 1 - i, k, depth)
        if k > 0:
            worst = x[row, Y[row, 0]]
            for i in T.serial(k, length):
                if is_better(x[row, i], worst):
                    sift(Y, row, i, 0, k, depth)
                    worst = x[row, Y[row, 0]]
        for i in T.serial(1, k):
            last = Y[row, k - i]
            Y[row, k - i] = Y[row, 0]
            sift(Y, row, last, 0, k - i, depth)

    def run(Y: BufferView) -> None:
        in_parallel(rows, 8 * length, partial(select, Y))

    return scripted((rows, k), [x], run, "top_positions", "int64")
