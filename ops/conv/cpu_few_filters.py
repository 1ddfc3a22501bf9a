"""A last layer has too few filters to fill a vector, so here the vectors hold channels.

A register tile is some pixels of a row by some filters, and each sum's lanes are added up at the
end. The image is large and is read in place, so only the tiles at its sides test for padding.
"""

import itertools

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d

from ..schedules import Scheduled
from ..shapes import Index, Indices, ceildiv, round_up, unravel
from . import panels
from .bands import channel_lanes

MAX_LANES = 8  # The channels are a multiple of this.
MAX_FILTERS = 7
MIN_DEPTH = 128  # of a sum, which pays for adding up its lanes
_TILE_PIXELS = {3: 4, 2: 6, 1: 8}  # by a tile's filters


def suits_few_filters(C: int, F: int, KH: int, KW: int, **_: object) -> bool:
    return F <= MAX_FILTERS and C % MAX_LANES == 0 and C * KH * KW >= MIN_DEPTH


def _default_filters(sizes: panels.Sizes) -> int:
    """Returns a tile's filters: as few as still cover them all with the fewest tiles."""
    F = max(sizes["F"], 1)
    return ceildiv(F, ceildiv(F, max(_TILE_PIXELS)))


def schedule_few_filters(conv: Conv2d) -> Scheduled:
    """Takes one group, in a layout whose channels are adjacent."""
    panels.check_as_direct_sum(conv)
    X, h, w, C, F, dtype = conv.X, conv.h, conv.w, conv.channels, conv.filters, conv.acc_dtype
    lanes = min(channel_lanes(conv.layout, dtype), MAX_LANES)
    filters = panels.sized_knob("filters", [*_TILE_PIXELS], _default_filters)
    pixels, stored = _TILE_PIXELS[filters], round_up(F, nn.channel_block(conv.out_layout) or 1)

    def weight(k: Index, r: Index, q: Index, f: Index, lane: Index) -> te.Expr:
        return conv.weight(f, k * lanes + lane, r, q).astype(dtype)

    packed = te.compute((C // lanes, h.kernel_size, w.kernel_size, F, lanes), weight, "packed")

    def total(sums: BufferView, i: Index, j: Index) -> te.Expr:
        terms: list[te.Expr] = [sums[i * filters + j, lane] for lane in range(lanes)]
        return sum(terms[1:], terms[0])

    @T.macro
    def add(acc: BufferView, i: int, j: int, at: Indices, tap: Indices, is_inside: bool) -> None:
        n, c, row, column = at
        if is_inside or 0 <= column + i * w.stride < w.in_size:
            for lane in T.vectorized(lanes):
                pixel = nn.image_index(conv.layout, n, c + lane, row, column + i * w.stride)
                acc[i * filters + j, lane] += X[pixel].astype(dtype) * packed(*tap, lane)

    def add_tap(acc: BufferView, first: Index, at: Indices, tap: Indices, is_inside: bool) -> None:
        """Unrolls a tile. `T.unroll` would loop at its edges, and keep it out of its registers."""
        for i, j in itertools.product(range(pixels), range(filters)):
            add(acc, i, j, at, (*tap, te.min(first + j, F - 1)), is_inside)

    @T.macro
    def run_tile(Y: BufferView, n: Index, y: Index, left: Index, first: Index) -> None:
        acc = T.alloc_buffer((pixels * filters, lanes), dtype, scope="local")
        panels.clear(acc)
        for k, r in T.grid(C // lanes, h.kernel_size):
            row = h.padded_index(y, r) - h.padding[0]
            if 0 <= row < h.in_size:
                for q in T.serial(w.kernel_size):
                    column = w.padded_index(left, q) - w.padding[0]
                    at = n, k * lanes, row, column
                    if 0 <= column < w.in_size - (pixels - 1) * w.stride:
                        add_tap(acc, first, at, (k, r, q), is_inside=True)
                    else:
                        add_tap(acc, first, at, (k, r, q), is_inside=False)
        sums = T.alloc_buffer(acc.shape, dtype, scope="local")
        panels.copy(sums, acc)
        for j, i in T.grid(T.min(filters, F - first), T.min(pixels, w.out_size - left)):
            panels.store(conv, Y, total(sums, i, j), n, first + j, y, left + i)

    @T.macro
    def run_all(Y: BufferView) -> None:
        assert C % lanes == 0, f"C must be a multiple of {lanes}"
        for task in T.parallel(conv.batch * h.out_size):
            n, y = unravel(task, (conv.batch, h.out_size))
            if n < conv.batch and F > 0:
                for step, part in T.grid(ceildiv(w.out_size, pixels), ceildiv(F, filters)):
                    run_tile(Y, n, y, step * pixels, part * filters)
                for x, spare in T.grid(w.out_size, stored - F):
                    panels.store(conv, Y, te.const(0, dtype), n, F + spare, y, x)

    Y = panels.scripted_output(conv, [X, packed], run_all, X.dtype)
    return te.create_schedule(Y.op), [*conv.inputs, Y]
