"""This is flash attention on CUDA's tensor cores. Each warp keeps 16 queries' sums in registers."""

import math
from typing import NamedTuple

from tensorc import script as T
from tensorc import te
from tensorc.frontend import BufferView, PrimFunc
from tensorc.target import Gpu

from ..schedules import fitting_knobs
from ..shapes import Index, ceildiv
from .compute import Arrays, Attention
from .gpu_blocks import Block, launch_blocks, masked_score

MAX_SIZE = 256  # of a key or a value; a warp's registers hold no more
TILE, WARP_SIZE = 16, 32
COPY_LANES = 8  # the 16 bytes of a `cp.async`
MAX_HELD_SIZE = 128  # Larger queries are read from shared memory at each step.
LOG2_E = math.log2(math.e)
_SUMS = "float32", "mma.accumulator"


class _Tiling(NamedTuple):
    warps: int
    keys: int
    stages: int


def _padded(size: int) -> int:
    return max(ceildiv(size, TILE), 1) * TILE


def schedule_mma(attention: Attention) -> PrimFunc:
    D, Dv = _padded(attention.D), _padded(attention.Dv)

    def fits(t: _Tiling, gpu: Gpu) -> bool:
        shared = 2 * (t.warps * TILE * D + t.stages * t.keys * (D + Dv))
        # The sums and the scores take a register for every two columns, and operands for four.
        registers = (Dv + t.keys) // 2 + (t.keys + (D if D <= MAX_HELD_SIZE else 0)) // 4
        return shared <= gpu.max_shared_bytes and registers <= 160

    tiling = fitting_knobs(_Tiling, fits, warps=[4, 8, 2], keys=[64, 128, 32], stages=[2, 3])
    return attention.script(launch_blocks, tiling.warps * TILE, tiling.keys, _flash, tiling)


@T.macro
def _flash(a: Attention, x: Arrays, block: Block, t: _Tiling) -> None:
    warp = T.launch_thread("threadIdx.y", t.warps)
    thread = warp * WARP_SIZE + T.launch_thread("threadIdx.x", WARP_SIZE)
    top, D, Dv = block.top + warp * TILE, _padded(a.D), _padded(a.Dv)
    queries = T.alloc_buffer((t.warps * TILE, D), a.dtype, "shared", swizzle=True)
    _fetch(t, queries, x.Q, block.b, block.head, block.top, thread)
    if D <= MAX_HELD_SIZE:
        held = T.alloc_buffer((TILE, D), a.dtype, "mma.a")
        T.mma.load(held, queries[warp * TILE : warp * TILE + TILE, :])
    sums = T.alloc_buffer((TILE, Dv), *_SUMS)
    peak, total = T.alloc_buffer(TILE, *_SUMS), T.alloc_buffer(TILE, *_SUMS)
    for i, j in T.mma.elements(sums):
        sums[i, j] = 0
    for i in T.mma.elements(peak):
        peak[i], total[i] = a.lowest, 0

    for step in T.pipelined(block.steps, stages=t.stages):
        if block.is_seen(step):
            keys = T.alloc_buffer((t.keys, D), a.dtype, "shared", swizzle=True)
            values = T.alloc_buffer((t.keys, Dv), a.dtype, "shared", swizzle=True)
            _fetch(t, keys, x.K, block.b, block.kv, step * t.keys, thread)
            _fetch(t, values, x.V, block.b, block.kv, step * t.keys, thread)
            if top < a.M and step * t.keys < a.visible_keys(top + TILE - 1):
                scores = T.alloc_buffer((TILE, t.keys), *_SUMS)
                for i, j in T.mma.elements(scores):
                    scores[i, j] = 0
                for part in T.unroll(D // TILE):
                    columns = slice(part * TILE, part * TILE + TILE)
                    key_part = T.alloc_buffer((t.keys, TILE), a.dtype, "mma.b")
                    T.mma.load(key_part, keys[:, columns])
                    if D <= MAX_HELD_SIZE:
                        T.mma.multiply(scores, held[:, columns], key_part)
                    else:
                        query_part = T.alloc_buffer((TILE, TILE), a.dtype, "mma.a")
                        T.mma.load(query_part, queries[warp * TILE : warp * TILE + TILE, columns])
                        T.mma.multiply(scores, query_part, key_part)
                _mask(a, x, block, scores, top, step * t.keys)
                _add_values(a, scores, values, sums, peak, total)

    for i in T.mma.elements(total):
        total[i] = a.normalized(te.const(1, "float32"), total[i])
    for i, j in T.mma.elements(sums):
        if top + i < a.M and j < a.Dv:
            x.Y[block.b, block.head, top + i, j] = sums[i, j] * total[i]


@T.macro
def _mask(
    a: Attention, x: Arrays, block: Block, scores: BufferView, top: Index, first: Index
) -> None:
    for i, j in T.mma.elements(scores):
        scores[i, j] *= a.scale
    if a.has_mask or first + scores.shape[1] > a.visible_keys(top):
        for i, j in T.mma.elements(scores):
            scores[i, j] = masked_score(a, x, block.b, block.head, top + i, first + j, scores[i, j])


@T.macro
def _add_values(
    a: Attention,
    scores: BufferView,
    values: BufferView,
    sums: BufferView,
    peak: BufferView,
    total: BufferView,
) -> None:
    """Takes one step of the online softmax, and adds its weighted values to the faded sums."""
    fade = T.alloc_buffer(TILE, *_SUMS)
    for i in T.mma.elements(peak):
        highest = T.max(peak[i], T.mma.row_max(scores[i, :]))
        fade[i], peak[i] = T.ptx.exp2((peak[i] - highest) * LOG2_E), highest
    weights = T.alloc_buffer(scores.shape, a.dtype, "mma.a")
    for i, j in T.mma.elements(scores):
        scores[i, j] = T.ptx.exp2((scores[i, j] - peak[i]) * LOG2_E)
        weights[i, j] = scores[i, j]
    for i in T.mma.elements(total):
        total[i] = total[i] * fade[i] + T.mma.row_sum(scores[i, :])
    for i, j in T.mma.elements(sums):
        sums[i, j] *= fade[i]
    for part in T.unroll(sums.shape[1] // TILE):
        columns = slice(part * TILE, part * TILE + TILE)
        value_part = T.alloc_buffer((TILE, scores.shape[1]), a.dtype, "mma.b")
        T.mma.load(value_part, values[:, columns], transposed=True)
        T.mma.multiply(sums[:, columns], weights, value_part)


@T.macro
def _fetch(
    t: _Tiling,
    tile: BufferView,
    array: BufferView,
    b: Index,
    head: Index,
    top: Index,
    thread: Index,
) -> None:
    """Has a block's threads copy a head's rows in 16-byte pieces, with zeros outside it."""
    (height, width), threads = tile.shape, t.warps * WARP_SIZE
    pieces = width // COPY_LANES  # in a row
    for turn in T.unroll(ceildiv(height * pieces, threads)):
        i, piece = (turn * threads + thread) // pieces, (turn * threads + thread) % pieces
        if i < height:
            for lane in T.vectorized(COPY_LANES):
                j = piece * COPY_LANES + lane
                is_inside = te.all(top + i < array.shape[2], j < array.shape[3])
                tile[i, j] = array[b, head, top + i, j] if is_inside else 0
