"""This is attention of a few queries over a long cache, on any GPU.

A block reads one part of a KV head, once for several of its group's rows. A second kernel combines
the parts, so even a single head fills the GPU. Keys and values that the mask hides aren't read.
"""

from typing import NamedTuple

from tensorc import dtypes, te
from tensorc import script as T
from tensorc.frontend import BufferView, PrimFunc
from tensorc.target import Gpu

from ..schedules import fast_max, fitting_knobs
from ..shapes import Index, ceildiv, unravel
from .compute import Arrays, Attention
from .decode import MAX_TILE_ROWS, Parts, parts_shape, preset_rows
from .gpu_blocks import masked_score

ACROSS, DOWN = 8, 16  # threads along a key, and along the keys
THREADS = ACROSS * DOWN
LOAD_BYTES = 16


class _Tiling(NamedTuple):
    rows: int
    keys: int  # in a part


def schedule_decode(attention: Attention) -> PrimFunc:
    rows, itemsize = preset_rows(), dtypes.itemsize(attention.acc_dtype)

    def fits(t: _Tiling, gpu: Gpu) -> bool:
        shared = MAX_TILE_ROWS * (t.keys * (ACROSS + 2) + ACROSS) + t.keys
        return shared * itemsize <= gpu.max_shared_bytes

    tiling = fitting_knobs(lambda keys: _Tiling(rows, keys), fits, keys=[128, 64, 32])
    return attention.script(_decode, tiling)


@T.macro
def _decode(a: Attention, x: Arrays, t: _Tiling) -> None:
    shape = parts_shape(a, t.keys)
    peaks, totals = T.alloc_buffer(shape, a.acc_dtype), T.alloc_buffer(shape, a.acc_dtype)
    sums = T.alloc_buffer((*shape, max(a.Dv, 1)), a.acc_dtype)
    parts, tiles = Parts(peaks, totals, sums), te.derived_size(ceildiv(shape[2], t.rows), "tiles")
    for index in T.thread_binding(a.B * a.Hkv * parts.length * tiles, thread="blockIdx.x"):
        T.where(te.all(a.has_rows, a.N > 0, parts.length > 0, tiles > 0))
        _, b, kv, part, tile = unravel(index, [1, a.B, a.Hkv, parts.length, tiles])
        _attend_to_part(a, x, t, parts, b, kv, tile * t.rows, part)
    for index in T.thread_binding(a.B * a.Hkv * a.group_rows, thread="blockIdx.x"):
        T.where(te.all(a.has_rows, a.group_rows > 0))
        _, b, kv, row = unravel(index, [1, *shape[:3]])
        _combine(a, x, parts, b, kv, row)


@T.macro
def _attend_to_part(
    a: Attention, x: Arrays, t: _Tiling, parts: Parts, b: Index, kv: Index, top: Index, part: Index
) -> None:
    thread, first = T.launch_thread("threadIdx.x", THREADS), part * t.keys
    products = T.alloc_buffer((t.rows, t.keys, ACROSS + 1), a.acc_dtype, "shared")
    weights = T.alloc_buffer((t.rows, t.keys), a.acc_dtype, "shared")
    partial = T.alloc_buffer((t.rows, ACROSS), a.acc_dtype, "shared")  # of a row's max
    scores = T.alloc_buffer(t.rows, a.acc_dtype, "local")
    shown = T.alloc_buffer(t.keys, "int32", "shared")  # whether any of the rows sees a key
    if a.has_mask and thread < t.keys:
        shows, key = T.int32(0), te.min(first + thread, a.N - 1)
        for i in T.unroll(t.rows):
            head, query = a.head_and_query(kv, top + i)
            shows |= T.cast(a.bias(x, b, head, query, key) != a.hidden, "int32")
        shown[thread] = shows
    _multiply(a, x, t, products, shown, b, kv, top, first, thread)
    if thread < t.keys:
        for i in T.unroll(t.rows):
            head, query = a.head_and_query(kv, top + i)
            scores[i] = 0
            for lane in T.unroll(ACROSS):
                scores[i] += products[i, thread, lane]
            scores[i] = masked_score(a, x, b, head, query, first + thread, scores[i] * a.scale)
            weights[i, thread] = scores[i]
    if thread < t.rows * ACROSS:
        highest = a.lowest
        for j in T.serial(0, t.keys, ACROSS):
            highest = fast_max(highest, weights[thread // ACROSS, j + thread % ACROSS])
        partial[thread // ACROSS, thread % ACROSS] = highest
    if thread < t.keys:
        for i in T.unroll(t.rows):
            peak = a.lowest
            for lane in T.unroll(ACROSS):
                peak = fast_max(peak, partial[i, lane])
            weights[i, thread] = T.exp(scores[i] - peak)
            if thread < 1 and top + i < a.group_rows:
                parts.peaks[b, kv, top + i, part] = peak

    for left in T.serial(0, max(a.Dv, 1), THREADS):
        sums = T.alloc_buffer(t.rows, a.acc_dtype, "local")
        totals = T.alloc_buffer(t.rows, a.acc_dtype, "local")
        for i in T.unroll(t.rows):
            sums[i], totals[i] = 0, 0
        for start in T.serial(0, te.min(a.N - first, t.keys), DOWN):
            for j in T.unroll(start, start + DOWN):
                value = T.cast(0, a.dtype)
                if not a.has_mask or shown[j] != 0:
                    is_inside = te.all(first + j < a.N, left + thread < a.Dv)
                    element = x.V[b, kv, first + j, left + thread] if is_inside else 0
                    value = T.cast(element, a.dtype)
                for i in T.unroll(t.rows):
                    sums[i] += weights[i, j] * value
                    totals[i] += weights[i, j]
        for i in T.unroll(t.rows):
            if top + i < a.group_rows and left + thread < a.Dv:
                parts.sums[b, kv, top + i, part, left + thread] = sums[i]
                if left + thread < 1:
                    parts.totals[b, kv, top + i, part] = totals[i]


@T.macro
def _multiply(
    a: Attention,
    x: Arrays,
    t: _Tiling,
    products: BufferView,
    shown: BufferView,
    b: Index,
    kv: Index,
    top: Index,
    first: Index,
    thread: Index,
) -> None:
    """Has each of a key's threads take the dot products of its share, which it reads in vectors."""
    lanes, lane, turns = LOAD_BYTES // dtypes.itemsize(a.dtype), thread % ACROSS, t.keys // DOWN
    sums = T.alloc_buffer((t.rows, turns), a.acc_dtype, "local")
    for i in T.unroll(t.rows):
        for turn in T.unroll(turns):
            sums[i, turn] = 0
    for left in T.serial(0, a.D, ACROSS * lanes):
        queries, start = T.alloc_buffer((t.rows, lanes), a.dtype, "local"), left + lane * lanes
        for i in T.unroll(t.rows):
            head, query = a.head_and_query(kv, top + i)
            for d in T.vectorized(lanes):
                queries[i, d] = x.Q[b, head, query, start + d] if start + d < a.D else 0
        for turn in T.unroll(turns):
            elements = T.alloc_buffer(lanes, a.dtype, "local")
            j = turn * DOWN + thread // ACROSS
            key = te.min(first + j, a.N - 1)
            if not a.has_mask or shown[j] != 0:
                for d in T.vectorized(lanes):
                    elements[d] = x.K[b, kv, key, start + d] if start + d < a.D else 0
            else:
                for d in T.vectorized(lanes):
                    elements[d] = 0
            for i in T.unroll(t.rows):
                for d in T.unroll(lanes):
                    sums[i, turn] += T.cast(queries[i, d], a.acc_dtype) * elements[d]
    for i in T.unroll(t.rows):
        for turn in T.unroll(turns):
            products[i, turn * DOWN + thread // ACROSS, lane] = sums[i, turn]


@T.macro
def _combine(a: Attention, x: Arrays, parts: Parts, b: Index, kv: Index, row: Index) -> None:
    thread, peak = T.launch_thread("threadIdx.x", THREADS), a.lowest
    head, query = a.head_and_query(kv, row)
    for part in T.serial(parts.length):
        peak = fast_max(peak, parts.peaks[b, kv, row, part])
    for left in T.serial(0, a.Dv, THREADS):
        if left + thread < a.Dv:
            added, total = T.cast(0, a.acc_dtype), T.cast(0, a.acc_dtype)
            for part in T.serial(parts.length):
                fade = T.exp(parts.peaks[b, kv, row, part] - peak)
                added += parts.sums[b, kv, row, part, left + thread] * fade
                total += parts.totals[b, kv, row, part] * fade
            x.Y[b, head, query, left + thread] = a.normalized(added, total)
