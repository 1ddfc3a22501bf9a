"""A depthwise or grouped convolution has register tiles of some pixels of a row by one vector.

The vector holds neighbouring filters. Each pixel of the kernel's row is loaded once, for all the
outputs that it reaches. `bands.py` has the loops round the tiles.
"""

import itertools
from collections import defaultdict
from functools import partial

from tensorc import script as T
from tensorc import te
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d

from ..schedules import Scheduled
from ..shapes import Index
from . import panels
from .bands import Bands, Read, Slices, Tile, Write, channel_lanes, tile_pixels

WIDE_GROUP = 8  # Wide groups have a multiple of this many filters.


def schedule_narrow_groups(conv: Conv2d, size: int) -> Scheduled:
    """Takes groups that have `size` channels and `size` filters, so that a vector holds several."""
    lanes = max(channel_lanes(conv.layout, conv.acc_dtype), size)
    slices = Slices.of_vectors(conv.groups * size, lanes)
    fits = te.all(conv.channels == size, conv.filters == size)
    return _schedule(conv, slices, size, fits, f"C and F must be {size}")


def schedule_wide_groups(conv: Conv2d) -> Scheduled:
    """Takes groups whose filters fill whole vectors."""
    lanes = min(channel_lanes(conv.layout, conv.acc_dtype), WIDE_GROUP)
    slices = Slices(conv.groups, conv.groups, conv.channels, conv.filters // lanes, lanes)
    fits = te.all(conv.filters % lanes == 0)
    return _schedule(conv, slices, None, fits, f"F must be a multiple of {lanes}")


def _schedule(
    conv: Conv2d, slices: Slices, size: int | None, fits: te.Expr, otherwise: str
) -> Scheduled:
    """Takes slices that are several narrow groups of this `size`, or else one wide group."""
    panels.check_as_direct_sum(conv)
    h, w, dtype, lanes, depth = conv.h, conv.w, conv.acc_dtype, slices.lanes, size or conv.channels
    taps, pixels = panels.kernel_row_unroll(), tile_pixels(w, [8, 7, 5, 4, 2])

    def weight(vector: Index, r: Index, c: Index, q: Index, lane: Index) -> te.Expr:
        o = vector * lanes + lane
        exists = te.all(o < conv.filters * conv.groups, c < conv.channels)
        return te.if_then_else(exists, conv.weight(o, c, r, q).astype(dtype), 0)

    shape = slices.number * slices.vectors, h.kernel_size, depth, w.kernel_size, lanes
    packed = te.compute(shape, weight, "packed")

    @T.macro
    def load(pixel: BufferView, read: Read, first: Index, row: Index, column: Index) -> None:
        if 0 <= column < w.in_size:
            for lane in T.vectorized(lanes):
                pixel[lane] = read(first + (lane // size * size if size else 0), row, column)
        else:
            for lane in T.vectorized(lanes):
                pixel[lane] = 0

    @T.macro
    def add(acc: BufferView, i: int, pixel: BufferView, *tap: Index) -> None:
        for lane in T.vectorized(lanes):
            acc[i, lane] += pixel[lane] * packed(*tap, lane)

    def add_taps(acc: BufferView, pixel: BufferView, read: Read, tile: Tile, *step: Index) -> None:
        """Adds a row's taps, or for one pixel just tap q. One column of the image is live."""
        (row, r, c, q), uses = step, defaultdict(list)
        for i, tap in itertools.product(range(tile.pixels), range(taps if tile.pixels > 1 else 1)):
            uses[i * w.stride + tap * w.dilation].append((i, tap))
        for offset in sorted(uses):
            column = w.padded_index(tile.left, q) + offset - w.padding[0]
            load(pixel, read, tile.slice * slices.channels + c, row, column)
            for i, tap in uses[offset]:
                add(acc, i, pixel, tile.vector, r, c, q + tap)

    @T.macro
    def run_tile(read: Read, write: Write, tile: Tile) -> None:
        acc = T.alloc_buffer((tile.pixels, lanes), dtype, scope="local")
        pixel = T.alloc_buffer((lanes,), dtype, scope="local")
        panels.clear(acc)
        for r in T.serial(h.kernel_size):
            row = h.padded_index(tile.y, r) - h.padding[0]
            if 0 <= row < h.in_size:
                for c, q in T.grid(depth, 1 if tile.pixels > 1 else w.kernel_size):
                    add_taps(acc, pixel, read, tile, row, r, c, q)
        for i in T.unroll(tile.pixels):
            for lane in T.vectorized(lanes):
                total = acc[i, lane]  # A masked read would keep the tile out of its registers.
                write(total, tile.vector * lanes + lane, tile.y, tile.left + i)

    store = partial(panels.store, conv)
    run = Bands(conv.X, conv.layout, h, w, dtype, slices, pixels, taps, run_tile, store).script()

    @T.macro
    def run_all(Y: BufferView) -> None:
        assert fits, otherwise
        if fits:  # which tells the compiler the sizes
            run(Y)

    Y = panels.scripted_output(conv, [conv.X, packed], run_all, conv.X.dtype)
    return te.create_schedule(Y.op), [*conv.inputs, Y]
