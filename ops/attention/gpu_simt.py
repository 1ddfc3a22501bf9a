"""This is flash attention for any GPU and dtype, with both products in tiles of shared memory."""

from typing import NamedTuple

from tensorc import dtypes, te
from tensorc import script as T
from tensorc.frontend import BufferView, PrimFunc
from tensorc.target import Gpu

from ..schedules import fast_max, fitting_knobs
from ..shapes import Index, ceildiv
from .compute import Arrays, Attention
from .gpu_blocks import Block, launch_blocks, masked_score

ACROSS, DOWN = 16, 8  # threads along the keys or the value, and along the queries
THREADS = ACROSS * DOWN
MAX_SUM_BYTES = 256  # in a thread's registers


class _Tiling(NamedTuple):
    rows: int  # a thread's queries
    columns: int  # its keys
    depth: int  # the elements of a key, or of a value, in shared memory at once

    @property
    def queries(self) -> int:
        return self.rows * DOWN

    @property
    def keys(self) -> int:
        return self.columns * ACROSS


def schedule_simt(attention: Attention) -> PrimFunc:
    itemsize = dtypes.itemsize(attention.acc_dtype)

    def fits(t: _Tiling, gpu: Gpu) -> bool:
        shared = (t.queries + t.keys) * (t.depth + 1) + t.queries * (t.keys + ACROSS + 2)
        sums = t.rows * ceildiv(attention.Dv, t.depth) * t.depth // ACROSS
        are_sums_few = t.rows == 1 or sums * itemsize <= MAX_SUM_BYTES
        return shared * itemsize <= gpu.max_shared_bytes and are_sums_few

    tiling = fitting_knobs(_Tiling, fits, rows=[4, 8, 2, 1], columns=[4, 2], depth=[32, 16])
    return attention.script(launch_blocks, tiling.queries, tiling.keys, _flash, tiling)


@T.macro
def _flash(a: Attention, x: Arrays, block: Block, t: _Tiling) -> None:
    y, lane = T.launch_thread("threadIdx.y", DOWN), T.launch_thread("threadIdx.x", ACROSS)
    slices, width, wide = max(ceildiv(a.Dv, t.depth), 1), t.depth // ACROSS, a.acc_dtype
    # Odd strides keep the threads of a warp in different banks.
    queries = T.alloc_buffer((t.queries, t.depth + 1), wide, "shared")
    cached = T.alloc_buffer((t.keys, t.depth + 1), wide, "shared")  # keys, and then values
    weights = T.alloc_buffer((t.queries, t.keys + 1), wide, "shared")
    partial = T.alloc_buffer((t.queries, ACROSS + 1), wide, "shared")  # of a row's max or total
    sums = T.alloc_buffer((t.rows, slices, width), wide, "local")
    peak, total = T.alloc_buffer(t.rows, wide, "local"), T.alloc_buffer(t.rows, wide, "local")
    for i in T.unroll(t.rows):
        peak[i], total[i] = a.lowest, 0
        for part in T.unroll(slices):
            for d in T.unroll(width):
                sums[i, part, d] = 0

    for step in T.serial(block.steps):
        if block.is_seen(step):
            first, thread = step * t.keys, y * ACROSS + lane
            scores = T.alloc_buffer((t.rows, t.columns), wide, "local")
            for i in T.unroll(t.rows):
                for j in T.unroll(t.columns):
                    scores[i, j] = 0
            for left in T.serial(0, a.D, t.depth):
                _fetch(queries, x.Q, block.b, block.head, block.top, left, thread)
                _fetch(cached, x.K, block.b, block.kv, first, left, thread)
                for d in T.serial(t.depth):
                    for i in T.unroll(t.rows):
                        for j in T.unroll(t.columns):
                            scores[i, j] += queries[i * DOWN + y, d] * cached[j * ACROSS + lane, d]

            for i in T.unroll(t.rows):
                highest, query = peak[i], block.top + i * DOWN + y
                for j in T.unroll(t.columns):
                    key, score = first + j * ACROSS + lane, scores[i, j] * a.scale
                    scores[i, j] = masked_score(a, x, block.b, block.head, query, key, score)
                    highest = fast_max(highest, scores[i, j])
                partial[i * DOWN + y, lane] = highest
            for i in T.unroll(t.rows):
                highest = peak[i]
                for other in T.unroll(ACROSS):
                    highest = fast_max(highest, partial[i * DOWN + y, other])
                fade = T.exp(peak[i] - highest)
                peak[i], total[i] = highest, total[i] * fade
                for j in T.unroll(t.columns):
                    scores[i, j] = T.exp(scores[i, j] - highest)
                    total[i] += scores[i, j]
                for part in T.unroll(slices):
                    for d in T.unroll(width):
                        sums[i, part, d] *= fade
            for i in T.unroll(t.rows):
                for j in T.unroll(t.columns):
                    weights[i * DOWN + y, j * ACROSS + lane] = scores[i, j]

            for part in T.unroll(slices):
                _fetch(cached, x.V, block.b, block.kv, first, part * t.depth, thread)
                for j in T.serial(t.keys):
                    for i in T.unroll(t.rows):
                        for d in T.unroll(width):
                            value = cached[j, d * ACROSS + lane]
                            sums[i, part, d] += weights[i * DOWN + y, j] * value

    for i in T.unroll(t.rows):
        partial[i * DOWN + y, lane] = total[i]
    for i in T.unroll(t.rows):
        query, added = block.top + i * DOWN + y, T.cast(0, wide)
        for other in T.unroll(ACROSS):
            added += partial[i * DOWN + y, other]
        for part in T.unroll(slices):
            for d in T.unroll(width):
                column = part * t.depth + d * ACROSS + lane
                if query < a.M and column < a.Dv:
                    x.Y[block.b, block.head, query, column] = a.normalized(sums[i, part, d], added)


@T.macro
def _fetch(
    tile: BufferView,
    array: BufferView,
    b: Index,
    head: Index,
    top: Index,
    left: Index,
    thread: Index,
) -> None:
    """Has a block's threads copy a tile of a head, with zeros outside it."""
    height, width = tile.shape[0], tile.shape[1] - 1
    for turn in T.serial(height * width // THREADS):
        i, j = (turn * THREADS + thread) // width, (turn * THREADS + thread) % width
        is_inside = te.all(top + i < array.shape[2], left + j < array.shape[3])
        tile[i, j] = array[b, head, top + i, left + j] if is_inside else 0
