"""This is flash attention for a CPU, with a query in each vector lane.

Both products are transposed: the scores are K Qᵀ and the result is Vᵀ Pᵀ. So keys and values are
only broadcast, never transposed, and the softmax needs no reduction across lanes.
"""

from collections.abc import Callable
from typing import NamedTuple

from tensorc import Target, te
from tensorc import script as T
from tensorc.frontend import BufferView, PrimFunc
from tensorc.schedules import vector_lanes

from ..schedules import fast_max, knob
from ..shapes import Index, ceildiv, unravel
from .compute import Arrays, Attention
from .cpu_common import EXP_VECTORS, exponentiate, prefetch, read_biases

MIN_TASKS = 4  # A small problem gets fewer tiles in each task, so that threads can share it.


class _Tiling(NamedTuple):
    lanes: int
    height: int  # a register tile's keys, or elements of a value
    width: int  # its queries
    tiles: int  # of queries in a task, at most, which share each packed block
    keys: int  # in a block: a multiple of `height` and `lanes`

    def padded(self, size: int) -> int:
        return max(ceildiv(size, self.lanes), 1) * self.lanes


class _Rows(NamedTuple):
    """These buffers hold a task's queries and their online softmax, by tile and then by lane."""

    queries: BufferView
    sums: BufferView
    peak: BufferView
    total: BufferView


def schedule_flash(attention: Attention) -> PrimFunc:
    lanes = vector_lanes(attention.acc_dtype)
    shapes = (
        [(6, 2), (4, 3)] if Target.current().vector_registers < 32 else [(8, 2), (6, 4), (8, 3)]
    )
    height, vectors = knob("tile", shapes)
    tiles, keys = knob("tiles", [8, 4, 16, 2]), knob("keys", [96, 48, 144, 192])
    return attention.script(_flash, _Tiling(lanes, height, vectors * lanes, tiles, keys))


@T.macro
def _flash(a: Attention, x: Arrays, t: _Tiling) -> None:
    all_tiles = a.B * a.Hkv * T.ceildiv(a.group_rows, t.width)
    share = te.derived_size(te.max(te.min(T.ceildiv(all_tiles, MIN_TASKS), t.tiles), 1), "share")
    task_rows = share * t.width
    blocks = te.derived_size(ceildiv(a.group_rows, task_rows), "blocks")
    for task in T.parallel(a.B * a.Hkv * blocks):
        T.where(te.all(a.has_rows, blocks > 0))
        _, b, kv_head, block = unravel(task, [1, a.B, a.Hkv, blocks])
        top = (blocks - 1 - block) * task_rows  # the longest causal tasks go first
        tiles = te.min(te.min(ceildiv(a.group_rows - top, t.width), share), t.tiles)
        queries = T.alloc_buffer((t.tiles, t.padded(a.D), t.width), a.acc_dtype)
        sums = T.alloc_buffer((t.tiles, t.padded(a.Dv), t.width), a.acc_dtype)
        peak = T.alloc_buffer((t.tiles, t.width), a.acc_dtype)
        total = T.alloc_buffer((t.tiles, t.width), a.acc_dtype)
        rows = _Rows(queries, sums, peak, total)
        for tile in T.serial(tiles):
            _start_tile(a, x, t, rows, tile, b, kv_head, top + tile * t.width)
        end = a.visible_keys((top + task_rows - 1) // a.group)
        for first in T.serial(0, end, t.keys):
            _attend_to_block(a, x, t, rows, tiles, b, kv_head, top, first)
        for tile in T.serial(tiles):
            _finish_tile(a, x, t, rows, tile, b, kv_head, top + tile * t.width)


@T.macro
def _start_tile(
    a: Attention, x: Arrays, t: _Tiling, rows: _Rows, tile: Index, b: Index, kv: Index, top: Index
) -> None:
    """Scales and transposes a tile's queries, and clears its softmax."""
    scaled = T.alloc_buffer((t.width, t.padded(a.D)), a.acc_dtype)
    for i in T.serial(t.width):
        head, query = a.head_and_query(kv, top + i)
        for d in T.vectorized(t.padded(a.D)):
            scaled[i, d] = T.cast(x.Q[b, head, query, d], a.acc_dtype) * a.scale if d < a.D else 0
    for left in T.serial(0, t.padded(a.D), t.lanes):
        for d in T.unroll(t.lanes):
            for i in T.vectorized(t.width):
                rows.queries[tile, left + d, i] = scaled[i, left + d]
    for d in T.serial(t.padded(a.Dv)):
        for i in T.vectorized(t.width):
            rows.sums[tile, d, i] = 0
    for i in T.vectorized(t.width):
        rows.peak[tile, i], rows.total[tile, i] = a.lowest, 0


@T.macro
def _finish_tile(
    a: Attention, x: Arrays, t: _Tiling, rows: _Rows, tile: Index, b: Index, kv: Index, top: Index
) -> None:
    """Transposes a tile's sums back, and divides them by their totals."""
    sums = T.alloc_buffer((t.width, t.padded(a.Dv)), a.acc_dtype)
    for start, left in T.grid(t.width // t.lanes, t.padded(a.Dv) // t.lanes):
        for i in T.unroll(start * t.lanes, start * t.lanes + t.lanes):
            for d in T.vectorized(left * t.lanes, left * t.lanes + t.lanes):
                sums[i, d] = rows.sums[tile, d, i]
    for i in T.serial(te.min(a.group_rows - top, t.width)):
        head, query = a.head_and_query(kv, top + i)
        total = rows.total[tile, i]
        for d in T.vectorized(a.Dv):
            x.Y[b, head, query, d] = a.normalized(sums[i, d], total)


@T.macro
def _attend_to_block(
    a: Attention,
    x: Arrays,
    t: _Tiling,
    rows: _Rows,
    tiles: Index,
    b: Index,
    kv: Index,
    task_top: Index,
    first: Index,
) -> None:
    """Adds the block of keys from `first` to each tile that sees any of them."""
    keys = T.alloc_buffer((t.keys, max(a.D, 1)), a.acc_dtype)
    values = T.alloc_buffer((t.keys, max(a.Dv, 1)), a.acc_dtype)
    scores = T.alloc_buffer((t.keys * t.width,), a.acc_dtype)
    is_packed = T.int32(0)
    for tile in T.serial(tiles):
        top = task_top + tile * t.width
        count = te.min(a.visible_keys((top + t.width - 1) // a.group) - first, t.keys)
        steps, is_narrow = T.ceildiv(count, t.height), a.group_rows - top <= t.lanes
        # A padding mask is the same for all of a tile's rows.
        mask_rows = t.width if {"H", "M"} & set(a.mask_dims) else 1
        biases = T.alloc_buffer((mask_rows, t.keys), a.acc_dtype)
        is_seen = T.alloc_buffer((1,), "int32")
        is_seen[0] = count > 0
        if a.has_mask and count > 0:
            read_biases(a, x, biases, is_seen, b, kv, top, first)
        if a.N > 0 and count > 0 and is_seen[0] != 0:
            if is_packed == 0:
                _pack(a, t, keys, values, x, b, kv, first)
                is_packed = 1
            for step in T.serial(steps):
                if tile < 1:  # With few tiles, packing the next block would wait for memory.
                    for j in T.serial(step * t.height, step * t.height + t.height):
                        prefetch(x.K, (b, kv, first + t.keys + j), 0, a.D)
                        prefetch(x.V, (b, kv, first + t.keys + j), 0, a.Dv)
                _at_width(
                    t, is_narrow, _score, a, scores, keys, rows.queries, tile, step * t.height
                )
            if a.has_mask:
                for left in T.serial(0, count, t.lanes):
                    _add_biases(a, t, scores, biases, te.min(left, t.keys - t.lanes))
            _hide_unseen(a, t, scores, top, first, steps * t.height)
            fade = T.alloc_buffer((t.width,), a.acc_dtype)
            _update_softmax(a, t, scores, fade, rows, tile, steps)
            _at_width(t, is_narrow, _weigh, a, rows.sums, tile, fade, scores, values, count)


@T.macro
def _at_width(
    t: _Tiling, is_narrow: te.Expr, product: Callable[..., object], *args: object
) -> None:
    """Runs a product on all of a tile's queries, or on one vector if the rest are only padding."""
    if is_narrow:
        product(t, t.lanes, *args)
    else:
        product(t, t.width, *args)


@T.macro
def _pack(
    a: Attention,
    t: _Tiling,
    keys: BufferView,
    values: BufferView,
    x: Arrays,
    b: Index,
    kv: Index,
    first: Index,
) -> None:
    """Widens a block's keys and values, whose rows then have a constant stride."""
    for j in T.serial(te.min(T.ceildiv(a.N - first, t.height) * t.height, t.keys)):
        key = te.min(first + j, a.N - 1)
        for d in T.vectorized(a.D):
            keys[j, d] = x.K[b, kv, key, d]
        for d in T.vectorized(a.Dv):
            values[j, d] = x.V[b, kv, key, d]


@T.macro
def _multiply(
    tile: BufferView, depth: Index, term: Callable[[Index, Index, Index], te.Expr], unroll: int
) -> None:
    """Sums `term(k, row, lane)` over k in a register tile."""
    height, width = tile.shape
    for j in T.unroll(height):
        for i in T.vectorized(width):
            tile[j, i] = 0
    for outer in T.serial(depth // unroll):
        for inner in T.unroll(unroll):
            for j in T.unroll(height):
                for i in T.vectorized(width):
                    tile[j, i] += term(outer * unroll + inner, j, i)
    for k in T.serial(depth // unroll * unroll, depth):
        for j in T.unroll(height):
            for i in T.vectorized(width):
                tile[j, i] += term(k, j, i)


@T.macro
def _score(
    t: _Tiling,
    width: int,
    a: Attention,
    scores: BufferView,
    keys: BufferView,
    queries: BufferView,
    tile: Index,
    key: Index,
) -> None:
    products = T.alloc_buffer((t.height, width), a.acc_dtype)
    _multiply(products, a.D, lambda d, j, i: keys[key + j, d] * queries[tile, d, i], 4)
    for j in T.unroll(t.height):
        for i in T.vectorized(width):
            scores[(key + j) * t.width + i] = products[j, i]
        if width < t.width:
            for i in T.vectorized(width, t.width):
                scores[(key + j) * t.width + i] = 0


@T.macro
def _add_biases(
    a: Attention, t: _Tiling, scores: BufferView, biases: BufferView, key: Index
) -> None:
    for j in T.unroll(t.lanes):
        for i in T.vectorized(t.width):
            bias, at = biases[0 if biases.shape[0] == 1 else i, key + j], (key + j) * t.width + i
            scores[at] = a.biased(scores[at], bias)


@T.macro
def _hide_unseen(
    a: Attention, t: _Tiling, scores: BufferView, top: Index, first: Index, count: Index
) -> None:
    """Hides the keys past the causal diagonal, and those that pad the last register tile."""
    for j in T.serial(te.max(a.visible_keys(top // a.group) - first, 0), count):
        # The rows are in order of query, so those that don't see a key come first.
        blind = (first + j + a.M - a.N) * a.group - top if a.causal else t.width
        limit = T.cast(te.max(te.min(blind, t.width), 0) if first + j < a.N else t.width, "int32")
        for i in T.vectorized(t.width):
            at = j * t.width + i
            scores[at] = T.if_then_else(T.cast(i, "int32") < limit, a.hidden, scores[at])


@T.macro
def _update_softmax(
    a: Attention,
    t: _Tiling,
    scores: BufferView,
    fade: BufferView,
    rows: _Rows,
    tile: Index,
    steps: Index,
) -> None:
    """Turns scores into weights, and finds the factor by which earlier weights fade."""
    size, chunk = t.height * t.width, EXP_VECTORS * t.lanes
    peaks, totals = T.alloc_buffer((size,), a.acc_dtype), T.alloc_buffer((size,), a.acc_dtype)
    peak = T.alloc_buffer((t.width,), a.acc_dtype)
    for i in T.vectorized(t.width):
        peak[i] = rows.peak[tile, i]
    for step in T.serial(steps):
        for i in T.vectorized(t.width):
            highest = scores[step * size + i]
            for j in T.unroll(1, t.height):
                highest = fast_max(highest, scores[step * size + j * t.width + i])
            peak[i] = fast_max(peak[i], highest)
    for j in T.unroll(t.height):
        for i in T.vectorized(t.width):
            peaks[j * t.width + i], totals[j * t.width + i] = peak[i], 0
    for step, part in T.grid(steps, size // chunk):
        weights, start = T.alloc_buffer((chunk,), a.acc_dtype), part * chunk
        for i in T.vectorized(chunk):
            weights[i] = scores[step * size + start + i] - peaks[start + i]
        exponentiate(weights)
        for i in T.vectorized(chunk):
            scores[step * size + start + i] = weights[i]
            totals[start + i] += weights[i]
    for i in T.vectorized(t.width):
        fade[i] = rows.peak[tile, i] - peak[i]
    exponentiate(fade)
    for i in T.vectorized(t.width):
        for j in T.unroll(1, t.height):
            totals[i] += totals[j * t.width + i]
        rows.total[tile, i] = rows.total[tile, i] * fade[i] + totals[i]
        rows.peak[tile, i] = peak[i]


@T.macro
def _weigh(
    t: _Tiling,
    width: int,
    a: Attention,
    sums: BufferView,
    tile: Index,
    fade: BufferView,
    weights: BufferView,
    values: BufferView,
    count: Index,
) -> None:
    """Adds the weighted values to a tile's faded sums, `t.height` columns at a time."""
    whole = a.Dv // t.height * t.height
    for left in T.serial(0, whole, t.height):
        products = T.alloc_buffer((t.height, width), a.acc_dtype)
        _weigh_columns(t, products, sums, tile, fade, weights, values, count, left)
    if whole < a.Dv:
        rest = T.alloc_buffer((a.Dv - whole, width), a.acc_dtype)
        _weigh_columns(t, rest, sums, tile, fade, weights, values, count, whole)


@T.macro
def _weigh_columns(
    t: _Tiling,
    products: BufferView,
    sums: BufferView,
    tile: Index,
    fade: BufferView,
    weights: BufferView,
    values: BufferView,
    count: Index,
    left: Index,
) -> None:
    height, width = products.shape
    _multiply(products, count, lambda j, d, i: values[j, left + d] * weights[j * t.width + i], 4)
    for d in T.unroll(height):
        for i in T.vectorized(width):
            sums[tile, left + d, i] = sums[tile, left + d, i] * fade[i] + products[d, i]
