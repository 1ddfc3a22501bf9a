"""`softmax` subtracts the row max, exponentiates, and divides by the row's sum."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from registry import get_config
from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView, PrimFunc, remember_sources
from tensorc.schedules import vector_lanes

from ..arguments import FLOATS, RANKS, accumulator_dtype, is_axis, negative_axis
from ..schedules import Scheduled, fast_max, grain_size, knob
from ..shapes import Index, Indices, symbolic_shape, unravel
from ..spec import Array, Attrs, Inputs, OperatorSpec, pairwise_sum
from .rows import Rows

MIN_PIPELINED_LENGTH = 128


class _Softmax(NamedTuple):
    X: te.Tensor
    axis: int  # from the start


def _compute(dtype: str, ndim: int, axis: int) -> _Softmax:
    X = te.placeholder(symbolic_shape(ndim), dtype, "X")
    get_config().add_flop(5 * math.prod(X.shape))
    return _Softmax(X, axis % ndim)


_reduce_max = te.comm_reducer(fast_max, lambda _: -math.inf, "larger")


def _schedule_three_pass(softmax: _Softmax) -> Scheduled:
    """Finds a row's max, then its exponentials and their sum, and then scales them."""
    X, axis = softmax
    acc_dtype = accumulator_dtype(X.dtype)
    rows, k = Rows(X, axis, acc_dtype), te.reduce_axis((0, X.shape[axis]), "k")

    def row_of(index: Indices) -> Indices:
        return (*index[:axis], *index[axis + 1 :])

    def element_of(row: Indices, column: Index) -> Indices:
        return (*row[:axis], column, *row[axis:])

    row_max = te.compute(
        rows.shape, lambda *i: _reduce_max(X[element_of(i, k)].astype(acc_dtype), k), "peak"
    )
    exps = te.compute(X.shape, lambda *i: te.exp(X[i] - row_max[row_of(i)]), "weight")
    [row_sum] = rows.sums(lambda i, k: [exps[element_of(i, *k)]], "total")
    [scale] = rows.scalars(lambda *i: [1 / row_sum[i]], "scale")
    Y = te.compute(X.shape, lambda *i: (exps[i] * scale[row_of(i)]).astype(X.dtype), "Y")
    return rows.schedule(Y, row_max, reused=exps), [X, Y]


def _schedule_pipelined(compute: _Softmax) -> PrimFunc:
    """Software-pipelines the three passes, for long rows on a CPU.

    exp is bound by latency, and the other two passes by memory. So one loop takes the exponentials
    of a row, finds the max of the next, and scales the one before.
    """
    shape, dtype = compute.X.shape, compute.X.dtype
    *leading, N = shape
    lanes, vectors = vector_lanes(dtype), knob("vectors", [6, 4, 5, 7, 2])
    width = lanes * vectors
    full_steps = N // width
    num_rows = te.derived_size(math.prod(leading), "rows")
    rows_per_task = te.derived_size(4 * grain_size() // te.max(N, 1) + 1, "share")
    is_nonempty = te.all(*[size > 0 for size in shape])
    lowest = te.const(-math.inf, dtype)

    def row_index(row: Index) -> Indices:
        # The extra dimension wraps the first index too, so that every index is provably in bounds.
        return tuple(unravel(row, [1, *leading])[1:])

    def tree_reduce(
        combine: Callable[[te.Expr, te.Expr], te.Expr], buffer: BufferView, row: Indices, j: Index
    ) -> te.Expr:
        """Combines one lane of each of the vectors that start at column j."""
        parts: list[te.Expr] = [buffer[(*row, j + vector * lanes)] for vector in range(vectors)]
        while len(parts) > 1:
            parts = [*parts[2:], combine(*parts[:2])]
        return parts[0]

    @T.prim_func
    def softmax(X: T.Buffer(shape, dtype), Y: T.Buffer(shape, dtype)):  # type: ignore[no-untyped-def,valid-type]
        for task in T.parallel(T.ceildiv(num_rows, rows_per_task)):
            T.where(is_nonempty)
            first = task * rows_per_task
            last = min(first + rows_per_task, num_rows) - 1
            scale = T.cast(1, dtype)  # for the row before; the first row is its own predecessor
            # Each lane has a partial row max, a partial sum, and that sum's Kahan compensation.
            peaks, totals = T.alloc_buffer(lanes, dtype), T.alloc_buffer(lanes, dtype)
            excess = T.alloc_buffer(lanes, dtype)
            for lane in T.vectorized(lanes):
                peaks[lane] = lowest
            for step in T.serial(full_steps):  # the prologue finds the first row's max
                for lane in T.vectorized(lanes):
                    peaks[lane] = fast_max(
                        peaks[lane],
                        tree_reduce(fast_max, X, row_index(first), step * width + lane),
                    )
            for row in T.serial(first, last + 1):
                before, here = row_index(max(row - 1, first)), row_index(row)
                after = row_index(min(row + 1, last))
                peak, total = lowest, T.cast(0, dtype)
                for lane in T.unroll(lanes):
                    peak = fast_max(peak, peaks[lane])
                for j in T.serial(full_steps * width, N):
                    peak = fast_max(peak, X[(*here, j)])
                for lane in T.vectorized(lanes):
                    peaks[lane] = lowest
                    totals[lane] = 0
                    excess[lane] = 0
                for step in T.serial(full_steps):
                    weights, start = T.alloc_buffer(width, dtype), step * width
                    for lane in T.vectorized(width):
                        Y[(*before, start + lane)] *= scale
                    for lane in T.vectorized(width):
                        weights[lane] = T.exp(X[(*here, start + lane)] - peak)
                        Y[(*here, start + lane)] = weights[lane]
                    for lane in T.vectorized(lanes):
                        term = tree_reduce(operator.add, weights, (), lane) - excess[lane]
                        so_far = totals[lane]
                        totals[lane] = so_far + term
                        excess[lane] = totals[lane] - so_far - term
                        peaks[lane] = fast_max(
                            peaks[lane], tree_reduce(fast_max, X, after, start + lane)
                        )
                for j in T.vectorized(full_steps * width, N):
                    Y[(*before, j)] *= scale
                    Y[(*here, j)] = T.exp(X[(*here, j)] - peak)
                for start in T.serial(full_steps * width, N, lanes):
                    for lane in T.vectorized(lanes):
                        if start + lane < N:
                            totals[lane] += Y[(*here, start + lane)]
                for lane in T.unroll(lanes):
                    total += totals[lane]
                scale = 1 / total
            for j in T.vectorized(N):  # the epilogue scales the last row
                Y[(*row_index(last), j)] *= scale

    return softmax


remember_sources(_schedule_pipelined)  # its script is parsed later, when this file may have changed


def _reference(x: Array, axis: int) -> object:
    wide = x.astype(np.float64)
    exps = np.exp(wide - wide.max(axis, keepdims=True, initial=-np.inf))
    return exps / pairwise_sum(exps, [axis])


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    return inputs, {**attrs, "axis": negative_axis(attrs.get("axis", -1), inputs, attrs)}


_SPEC = OperatorSpec(
    "softmax",
    """Returns `exp(x)` over its sum along an axis, with no overflow.

    A row that has a NaN, +inf or only -inf gives NaN.

    Args:
        x: An array of floats, of 1 to 5 dimensions.
        axis: The axis to normalize along. By default the last.
        out: The array to write to. By default a new one is returned.
    """,
    _compute,
    _reference,
    axes={"axis": [-1], "dtype": FLOATS, "ndim": RANKS},
    attrs=["axis"],
    attrs_valid=lambda ndim, axis, **_: is_axis(axis, ndim),
    prepare=_prepare,
    plain=lambda softmax: [softmax.X, nn.softmax(*softmax)],
)
softmax = _SPEC.add_algorithm("softmax", "cpu", _schedule_three_pass)
_SPEC.add_algorithm("softmax", "gpu", _schedule_three_pass)
_SPEC.add_algorithm(
    "pipelined",
    "cpu",
    _schedule_pipelined,
    suits=lambda N, **_: N >= MIN_PIPELINED_LENGTH,
    dtype=["float32", "float64"],
    ndim=[2, 3, 4, 5],
    axis=[-1],
)
