"""This is attention of a few queries over a long cache, on a CPU.

A task reads one part of a KV head in place, once for its whole group, with vectors along the head
size. A second loop combines the parts, so threads can share even a single head.
"""

from typing import NamedTuple

from tensorc import dtypes, te
from tensorc import script as T
from tensorc.frontend import BufferView, PrimFunc
from tensorc.schedules import CACHE_LINE_BYTES, vector_lanes

from ..schedules import fast_max, knob
from ..shapes import Index, ceildiv, round_up, unravel
from .compute import Arrays, Attention
from .cpu_common import EXP_VECTORS, exponentiate, prefetch, read_biases
from .decode import Parts, parts_shape, preset_rows

ACCUMULATORS = 8  # vectors in a register tile
STRIP_KEYS = 16  # whose values are read to their ends before the next ones, as prefetchers like


class _Tiling(NamedTuple):
    lanes: int
    rows: int  # of a register tile
    keys: int  # in a part


class _Place(NamedTuple):
    """A _Place says which rows and keys are being worked on."""

    b: Index
    kv: Index
    top: Index
    first: Index
    length: Index  # of the keys that any of these rows may see


def schedule_decode(attention: Attention) -> PrimFunc:
    rows, keys = preset_rows(), knob("keys", [128, 64, 256, 512])
    return attention.script(_decode, _Tiling(vector_lanes(attention.acc_dtype), rows, keys))


@T.macro
def _decode(a: Attention, x: Arrays, t: _Tiling) -> None:
    shape = parts_shape(a, t.keys)
    peaks, totals = T.alloc_buffer(shape, a.acc_dtype), T.alloc_buffer(shape, a.acc_dtype)
    sums = T.alloc_buffer((*shape, a.Dv), a.acc_dtype)
    parts = Parts(peaks, totals, sums)
    for task in T.parallel(a.B * a.Hkv * parts.length):
        T.where(te.all(a.has_rows, a.N > 0, parts.length > 0))
        _, b, kv, part = unravel(task, [1, a.B, a.Hkv, parts.length])
        for top in T.serial(0, a.group_rows, t.rows):
            length = te.min(a.N - part * t.keys, t.keys)
            _attend_to_part(a, x, t, parts, _Place(b, kv, top, part * t.keys, length), part)
    for task in T.parallel(a.B * a.Hkv):
        T.where(a.has_rows)
        _, b, kv = unravel(task, [1, a.B, a.Hkv])
        for row in T.serial(a.group_rows):
            _combine(a, x, parts, b, kv, row)


@T.macro
def _attend_to_part(
    a: Attention, x: Arrays, t: _Tiling, parts: Parts, at: _Place, part: Index
) -> None:
    weights = T.alloc_buffer((t.rows, t.keys), a.acc_dtype)
    biases = T.alloc_buffer((t.rows, t.keys), a.acc_dtype)
    sums = T.alloc_buffer((t.rows, max(a.Dv, 1)), a.acc_dtype)
    peak, total = T.alloc_buffer((t.rows,), a.acc_dtype), T.alloc_buffer((t.rows,), a.acc_dtype)
    is_seen = T.alloc_buffer((1,), "int32")
    for i in T.unroll(t.rows):
        peak[i], total[i] = a.lowest, 0
        for d in T.vectorized(a.Dv):
            sums[i, d] = 0
    if a.has_mask:
        read_biases(a, x, biases, is_seen, at.b, at.kv, at.top, at.first)
    if not a.has_mask or is_seen[0] != 0:
        _score(a, x, t, at, weights)
        for i in T.serial(t.rows):
            _softmax(a, t, at, weights, biases, peak, total, i)
        width = ACCUMULATORS // t.rows * t.lanes
        whole = a.Dv // width * width
        for start in T.serial(0, at.length, STRIP_KEYS):
            for left in T.serial(0, whole, width):
                _weigh(a, x, at, sums, weights, start, left, width)
            if whole < a.Dv:
                _weigh(a, x, at, sums, weights, start, whole, a.Dv - whole)
    for i in T.serial(te.min(a.group_rows - at.top, t.rows)):
        here = at.b, at.kv, at.top + i, part
        parts.peaks[here], parts.totals[here] = peak[i], total[i]
        for d in T.vectorized(a.Dv):
            parts.sums[(*here, d)] = sums[i, d]


@T.macro
def _score(a: Attention, x: Arrays, t: _Tiling, at: _Place, scores: BufferView) -> None:
    """Takes dot products a vector of keys at a time, whose lanes are then summed by a transpose."""
    whole, height = a.D // t.lanes * t.lanes, min(t.lanes, 4, ACCUMULATORS // t.rows)
    queries = T.alloc_buffer((t.rows, whole + t.lanes), a.acc_dtype)
    for i in T.serial(t.rows):
        head, query = a.head_and_query(at.kv, at.top + i)
        for d in T.vectorized(whole + t.lanes):
            value = T.cast(x.Q[at.b, head, query, d], a.acc_dtype) if d < a.D else 0
            queries[i, d] = value * a.scale
    for start in T.serial(0, at.length, t.lanes):
        partial = T.alloc_buffer((t.rows, t.lanes, t.lanes), a.acc_dtype)
        for below in T.serial(0, t.lanes, height):
            products = T.alloc_buffer((t.rows, height, t.lanes), a.acc_dtype)
            for i in T.unroll(t.rows):
                for j in T.unroll(height):
                    for lane in T.vectorized(t.lanes):
                        products[i, j, lane] = 0
            for j in T.unroll(height):  # so that memory is busy during both products
                _prefetch_share(x.V, at, at.first, start + below + j, 0, a.Dv)
            for left in T.serial(0, whole, t.lanes):
                _add_products(a, x, at, products, queries, start + below, left, t.lanes)
            if whole < a.D:
                _add_products(a, x, at, products, queries, start + below, whole, a.D - whole)
            for i in T.unroll(t.rows):
                for j in T.unroll(height):
                    for lane in T.vectorized(t.lanes):
                        partial[i, below + j, lane] = products[i, j, lane]
        for i in T.serial(t.rows):
            dots = T.alloc_buffer((t.lanes,), a.acc_dtype)
            for j in T.vectorized(t.lanes):
                dots[j] = 0
            for lane in T.unroll(t.lanes):
                for j in T.vectorized(t.lanes):
                    dots[j] += partial[i, j, lane]
            for j in T.vectorized(t.lanes):
                scores[i, start + j] = dots[j]


@T.macro
def _prefetch_share(
    array: BufferView, at: _Place, top: Index, step: Index, left: Index, width: int
) -> None:
    """Prefetches one step's share of the `at.length` rows from `top`: `width` columns' worth.

    The rows are split into as many contiguous streams as a row has cache lines, and each step
    takes the next line of each. Memory serves several streams a quarter faster than it does one.
    """
    line = CACHE_LINE_BYTES // dtypes.itemsize(array.dtype)
    lines = te.max(ceildiv(array.shape[-1], line), 1)
    for d in T.unroll(0, width, line):
        n = (left + d) // line * at.length + step
        prefetch(array, (at.b, at.kv, top + n // lines), n % lines * line, 1)


@T.macro
def _add_products(
    a: Attention,
    x: Arrays,
    at: _Place,
    products: BufferView,
    queries: BufferView,
    start: Index,
    left: Index,
    width: int,
) -> None:
    rows, height, lanes = products.shape
    for j in T.unroll(height):
        key = te.min(at.first + start + j, a.N - 1)
        for i in T.unroll(rows):
            for lane in T.vectorized(lanes):
                element = x.K[at.b, at.kv, key, left + lane] if lane < width else 0
                products[i, j, lane] += queries[i, left + lane] * element


@T.macro
def _softmax(
    a: Attention,
    t: _Tiling,
    at: _Place,
    scores: BufferView,
    biases: BufferView,
    peak: BufferView,
    total: BufferView,
    i: Index,
) -> None:
    """Turns row i of the scores into weights, relative to its own max."""
    visible = a.visible_keys((at.top + i) // a.group) - at.first
    limit = T.cast(te.max(te.min(visible, at.length), 0), "int32")
    peaks, totals = T.alloc_buffer((t.lanes,), a.acc_dtype), T.alloc_buffer((t.lanes,), a.acc_dtype)
    for lane in T.vectorized(t.lanes):
        peaks[lane], totals[lane] = a.lowest, 0
    chunk = EXP_VECTORS * t.lanes
    for start in T.serial(0, te.min(round_up(at.length, chunk), t.keys), t.lanes):
        for lane in T.vectorized(t.lanes):
            j = start + lane
            score = a.biased(scores[i, j], biases[i, j]) if a.has_mask else scores[i, j]
            scores[i, j] = score if T.cast(j, "int32") < limit else a.hidden
            peaks[lane] = fast_max(peaks[lane], scores[i, j])
    highest, added = a.lowest, T.cast(0, a.acc_dtype)
    for lane in T.unroll(t.lanes):
        highest = fast_max(highest, peaks[lane])
    for start in T.serial(0, at.length, chunk):
        weights = T.alloc_buffer((chunk,), a.acc_dtype)
        for j in T.vectorized(chunk):
            weights[j] = scores[i, start + j] - highest
        exponentiate(weights)
        for vector in T.unroll(EXP_VECTORS):
            for lane in T.vectorized(t.lanes):
                j = vector * t.lanes + lane
                scores[i, start + j] = weights[j]
                totals[lane] += weights[j]
    for lane in T.unroll(t.lanes):
        added += totals[lane]
    peak[i], total[i] = highest, added


@T.macro
def _weigh(
    a: Attention,
    x: Arrays,
    at: _Place,
    sums: BufferView,
    weights: BufferView,
    start: Index,
    left: Index,
    width: int,
) -> None:
    """Adds `width` columns of a strip of weighted values to the sums."""
    rows = sums.shape[0]
    products = T.alloc_buffer((rows, width), a.acc_dtype)
    for i in T.unroll(rows):
        for d in T.vectorized(width):
            products[i, d] = sums[i, left + d]
    for j in T.serial(start, te.min(start + STRIP_KEYS, at.length)):
        _prefetch_share(x.K, at, at.first + at.length, j, left, width)  # of the next part
        for i in T.unroll(rows):
            for d in T.vectorized(width):
                products[i, d] += weights[i, j] * x.V[at.b, at.kv, at.first + j, left + d]
    for i in T.unroll(rows):
        for d in T.vectorized(width):
            sums[i, left + d] = products[i, d]


@T.macro
def _combine(a: Attention, x: Arrays, parts: Parts, b: Index, kv: Index, row: Index) -> None:
    peak, total = a.lowest, T.cast(0, a.acc_dtype)
    sums = T.alloc_buffer((max(a.Dv, 1),), a.acc_dtype)
    for d in T.vectorized(a.Dv):
        sums[d] = 0
    for part in T.serial(parts.length):
        peak = fast_max(peak, parts.peaks[b, kv, row, part])
    for part in T.serial(parts.length):
        fade = T.exp(parts.peaks[b, kv, row, part] - peak)
        total += parts.totals[b, kv, row, part] * fade
        for d in T.vectorized(a.Dv):
            sums[d] += parts.sums[b, kv, row, part, d] * fade
    head, query = a.head_and_query(kv, row)
    for d in T.vectorized(a.Dv):
        x.Y[b, head, query, d] = a.normalized(sums[d], total)
