"""A GEMM on a GPU computes a contraction as a batch of padded matrix products.

The accumulator is `[*batch, slice of K, i, j]`. The contraction's stage becomes a read of it, so
that the epilogue stores the result straight from registers. With split-K, the first kernel stores
each slice's result, and a second one combines those and applies the epilogue.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorc import ir, te
from tensorc.ir.interpreter import Evaluator
from tensorc.schedules.blocks import bind_blocks
from tensorc.schedules.contraction import Contraction, flat_extent, ravel, redefine
from tensorc.te.definition import Definition, Reducer
from tensorc.te.expr import as_list
from tensorc.te.reduction import Reduced

from .operands import Matrix, Size, axis_values, round_up, shared_matrix, tma_matrix

PACK_CHOICES = ("", "a", "b", "ab")
REDUCTION_THREADS = 256
MAX_UNROLLED_SLICES = 16

# From the outer indices, the row and the column, this gives each of a compute's values.
_Body: TypeAlias = Callable[[Sequence[te.Expr], te.Expr, te.Expr], Sequence[te.ExprLike]]


class StoreLoops(NamedTuple):
    """StoreLoops are those of the stage that stores the accumulator, outermost first."""

    stage: te.Stage
    outer: list[te.IterVar]
    i: te.IterVar
    j: te.IterVar


class Product:
    """A Product rewrites a contraction for blocks of a given M, N and K.

    A schedule copies `a` and `b` as it needs, and then calls `accumulate` and `store`. The operands
    that `pack` names take the layout `pack_k_major`, or keep their own if that is None. `for_tma`
    also packs those that TMA couldn't read.
    """

    def __init__(
        self,
        s: te.Schedule,
        contraction: Contraction,
        epilogue: te.Stage | None,
        block: tuple[int, int, int],
        split_k: int,
        pack: str,
        pack_k_major: bool | None,
        for_tma: bool = False,
    ) -> None:
        self.s, self.contraction, self.split_k = s, contraction, split_k
        c, (block_m, block_n, block_k) = contraction, block
        if min(*block, split_k) < 1 or pack not in PACK_CHOICES:
            reason = f"a tiling has positive numbers, and its pack is one of {PACK_CHOICES}"
            raise c.stage.error("tile", None, reason)
        self.result = epilogue or c.stage
        self._result_axes = c.axes_in(self.result)

        self.batch = [axis.extent for axis in c.batch]
        self.M, self.N, self.K = map(flat_extent, (c.rows, c.columns, c.reduced))
        self.padded_m, self.padded_n = round_up(self.M, block_m), round_up(self.N, block_n)
        self.padded_k = round_up(self.K, block_k * split_k)
        define = tma_matrix if for_tma else shared_matrix
        shared = partial(define, c, padded_k=self.padded_k, pack_k_major=pack_k_major)
        self.a = [shared(one, c.rows, (block_m, block_k), "a" in pack) for one in c.a]
        self.b = [shared(one, c.columns, (block_n, block_k), "b" in pack) for one in c.b]

    @property
    def stores_matrices(self) -> bool:
        """This is true if the first kernel stores the result, whose last axes are M and N."""
        c, op = self.contraction, self.result.op
        axes = [self._result_axes[axis] for axis in (*c.rows, *c.columns)]
        is_matrix = len(axes) == 2 and all(map(operator.is_, axes, op.axis[-2:]))
        return is_matrix and self.split_k == 1 and len(op.outputs) == 1

    def accumulate(self, a: Sequence[Matrix], b: Sequence[Matrix]) -> list[te.Tensor]:
        """Defines the accumulators, from these copies of the operands."""
        c, slice_k = self.contraction, self.padded_k // self.split_k
        # Any initial value is combined in at the end, so that split-K counts it once.
        old, reducer = c.definition, _reducer(c)
        new = Definition(old.values, reducer, old.starts, old.lengths, old.where, reducer.identity)
        c = replace(c, definition=new)

        def element(outer: Sequence[te.Expr], i: te.Expr, j: te.Expr) -> Sequence[te.ExprLike]:
            *n, k_slice = outer
            start = k_slice * slice_k if self.split_k > 1 else 0
            unpadded = te.min(slice_k, self.K - start) if self.split_k > 1 else self.K
            k = te.reduce_axis((0, slice_k if _zeros_can_pad(c) else unpadded), "k")
            reads = [x(n, i, start + k) for x in a] + [x(n, j, start + k) for x in b]
            if c.is_sum_of_products:  # in the order that the tensor cores' intrinsics match
                return [te.sum(reads[0].astype(c.dtype) * reads[1].astype(c.dtype), axis=k)]
            at = axis_values(c.batch, n, (c.rows, i), (c.columns, j), (c.reduced, start + k))
            # What the combiner reads for itself isn't padded.
            where = _reads_only_operands(c) or te.all(i < self.M, j < self.N)
            return c.reduce(dict(zip((*c.a, *c.b), reads, strict=True)), [k], at, where)

        return matrices((*self.batch, self.split_k, self.padded_m, self.padded_n), element, "sums")

    def store(self, acc: Sequence[te.Tensor]) -> StoreLoops:
        """Redefines the contraction as a read of `acc`. Returns the loops that read it."""
        s, c, result = self.s, self.contraction, self.result
        if self.split_k == 1:
            self._redefine(acc, k_slice=[0])
            groups = [[self._result_axes[x] for x in axes] for axes in (c.rows, c.columns)]
            outer = [axis for axis in result.op.axis if axis not in {*groups[0], *groups[1]}]
            result.reorder(*outer, *groups[0], *groups[1])
            i, j = (result.fuse(*axes) for axes in groups)
            result.reorder(*outer, i, j)
            return StoreLoops(result, outer, i, j)

        shape = (*self.batch, self.split_k, self.M, self.N)
        parts = matrices(shape, lambda n, i, j: [one(*n, i, j) for one in acc], "parts")
        part, reducer = te.reduce_axis((0, self.split_k), "part"), _reducer(c)

        def combine(n: Sequence[te.Expr], i: te.Expr, j: te.Expr) -> list[Reduced]:
            values = tuple(one(*n, part, i, j).as_node() for one in parts)
            ranges = (part.start,), (part.length,)
            total = Definition(values, reducer, *ranges, ir.TRUE, reducer.identity)
            return [Reduced(total, (part,), position) for position in range(len(values))]

        totals = matrices((*self.batch, self.M, self.N), combine, "total")
        self._redefine(totals, k_slice=[])
        block, thread = result.split(result.fuse(*result.op.axis), REDUCTION_THREADS)
        bind_blocks(result, block)
        result.bind(thread, te.thread_axis("threadIdx.x"))
        s[totals[0]].compute_at(result, thread)
        if self.split_k <= MAX_UNROLLED_SLICES:
            s[totals[0]].unroll(part)
        *outer, i, j = parts[0].op.axis
        return StoreLoops(s[parts[0]], outer, i, j)

    def _redefine(self, totals: Sequence[te.Tensor], k_slice: Sequence[int]) -> None:
        s, c, reducer = self.s, self.contraction, _reducer(self.contraction)
        values = [one(*c.batch, *k_slice, ravel(c.rows), ravel(c.columns)) for one in totals]
        if c.definition.initial != reducer.identity:
            combined = reducer.combine(c.definition.initial, [one.as_node() for one in values])
            values = [te.Expr(one) for one in combined]
        first = s.stages.index(c.stage)
        redefine(s, c.stage, values)
        added = slice(first, s.stages.index(c.stage))
        s.stages[added] = _breadth_first(s.stages[added])
        if self.result is not c.stage:
            c.stage.compute_inline()


def matrices(shape: Sequence[Size], body: _Body, name: str) -> list[te.Tensor]:
    """Calls `te.compute` with a body that takes all but its last two indices as one tuple."""
    by_rank: dict[int, Callable[..., Sequence[te.ExprLike]]] = {  # the parameters name the loops
        2: lambda i, j: body((), i, j),
        3: lambda n, i, j: body((n,), i, j),
        4: lambda n, m, i, j: body((n, m), i, j),
    }
    function = by_rank.get(len(shape), lambda *index: body(index[:-2], *index[-2:]))
    return as_list(te.compute(shape, function, name))


def _breadth_first(stages: Sequence[te.Stage]) -> list[te.Stage]:
    """Orders stages by their depth, so that a block first fetches what isn't packed."""
    depths: dict[te.Tensor, int] = {}
    for op in (stage.op for stage in stages):
        deepest = max((depths.get(tensor, 0) for tensor in op.input_tensors), default=0)
        depths |= dict.fromkeys(op.outputs, deepest + 1)
    return sorted(stages, key=lambda stage: depths[stage.op.outputs[0]])


def _zeros_can_pad(contraction: Contraction) -> bool:
    """Returns whether the term of operands that are all zero is the reducer's identity."""
    zeros = {one: te.const(0, one.dtype) for one in (*contraction.a, *contraction.b)}
    term = contraction.reduce(zeros)[0].definition
    parts = (*term.values, *_reducer(contraction).identity)
    unknown = ir.Load, ir.Scalar, ir.Intrinsic, ir.Trap
    if term.where is not ir.TRUE or any(x.vars or ir.contains(x, *unknown) for x in parts):
        return False
    with np.errstate(all="ignore"):
        values = [Evaluator({}, {}).value(part) for part in parts]
    return values[: len(term.values)] == values[len(term.values) :]


def _reads_only_operands(contraction: Contraction) -> bool:
    unknown = {x: te.Expr(ir.Scalar(x.name, x.dtype, x)) for x in (*contraction.a, *contraction.b)}
    return not ir.contains(contraction.reduce(unknown)[0].definition, ir.Load, ir.Trap)


def _reducer(contraction: Contraction) -> Reducer:
    assert contraction.definition.reducer
    return contraction.definition.reducer
