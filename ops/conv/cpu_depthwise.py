"""A depthwise or grouped convolution has register tiles of some pixels of a row by one vector.

The vector holds neighbouring filters. Each pixel of the kernel's row is loaded once, for all the
outputs that it reaches. There is too little arithmetic to pay for a padded copy, so the image is
read in place, and only a tile's first and last columns test for padding.

In NCHW, a task transposes a band of its channels into vectors, and then its sums back.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d
from tensorc.schedules import vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv, unravel
from . import panels
from .panels import Sizes

WIDE_GROUP = 8  # Wide groups have a multiple of this many filters.

_Rows: TypeAlias = tuple[Index, Index]  # the first, and the one after the last
_Read: TypeAlias = Callable[[Index, Index, Index], te.Expr]  # of channel c at (y, x)
_Write: TypeAlias = Callable[[te.Expr, Index, Index, Index], None]  # a sum, for filter o at (y, x)


def schedule_narrow_groups(conv: Conv2d, size: int) -> Scheduled:
    """Takes groups that have `size` channels and `size` filters, so that a vector holds several."""
    lanes = max(min(vector_lanes(conv.acc_dtype), nn.channel_block(conv.layout) or 16), size)
    slices = _Slices(ceildiv(conv.groups * size, lanes), lanes, 1, lanes, size)
    fits = te.all(conv.channels == size, conv.filters == size)
    return _schedule(conv, slices, fits, f"a group must have {size} channels and {size} filters")


def schedule_wide_groups(conv: Conv2d) -> Scheduled:
    """Takes groups whose filters fill whole vectors."""
    lanes = min(vector_lanes(conv.acc_dtype), WIDE_GROUP)
    slices = _Slices(conv.groups, conv.channels, conv.filters // lanes, lanes, None)
    fits = conv.filters % lanes == 0
    return _schedule(conv, slices, fits, f"a group's filters must be a multiple of {lanes}")


@dataclass(frozen=True)
class _Slices:
    """The channels are cut into slices, each of which is one wide group or several narrow ones."""

    count: int
    channels: Index  # that each reads
    vectors: Index  # of filters, that each writes
    lanes: int
    group_size: int | None  # of narrow groups

    def channel(self, at: Index, lane: Index, c: Index) -> Index:
        """Returns the image's channel that is channel c of a lane's group, in slice `at`."""
        first = lane // self.group_size * self.group_size if self.group_size else 0
        return at * self.channels + first + c


class _Tile(NamedTuple):
    """A _Tile is some neighbouring pixels of the result, for one vector of a slice's filters."""

    slice: Index
    vector: Index
    y: Index
    left: Index
    pixels: int
    taps: int  # of the kernel's row, which are unrolled: all of them, or 1


class _Kernel:
    """A _Kernel computes rows of the result, wherever the pixels come from and the sums go to."""

    def __init__(self, conv: Conv2d, slices: _Slices) -> None:
        self.conv, self.slices = conv, slices
        self.taps, self.pixels = panels.kernel_row_unroll(), _tile_pixels(conv)
        self.depth = slices.group_size or conv.channels

        def weight(vector: Index, r: Index, c: Index, q: Index, lane: Index) -> te.Expr:
            o = vector * slices.lanes + lane
            exists = te.all(o < conv.filters * conv.groups, c < conv.channels)
            return te.if_then_else(exists, conv.weight(o, c, r, q).astype(conv.acc_dtype), 0)

        shape = slices.count * slices.vectors, conv.h.kernel_size, self.depth, conv.w.kernel_size
        self.packed = te.compute((*shape, slices.lanes), weight, "packed")

    @T.macro
    def run(self, read: _Read, write: _Write, first: Index, count: int, rows: _Rows) -> None:
        """Computes some rows of `count` slices."""
        w, pixels, taps, vectors = self.conv.w, self.pixels, self.taps, self.slices.vectors
        # The last test always holds, and proves that a tile's inner columns need none.
        last_column = w.padded_index(w.out_size - 1, taps - 1) - sum(w.padding)
        if w.kernel_size == taps and w.out_size >= pixels and last_column < w.in_size:
            for y in T.serial(*rows):
                for tile, at, vector in T.grid(ceildiv(w.out_size, pixels), count, vectors):
                    left = T.min(tile * pixels, w.out_size - pixels)  # The last overlaps another.
                    self._run_tile(read, write, _Tile(first + at, vector, y, left, pixels, taps))
        else:
            for y in T.serial(*rows):
                for x, at, vector in T.grid(w.out_size, count, vectors):
                    self._run_tile(read, write, _Tile(first + at, vector, y, x, 1, 1))

    @T.macro
    def _run_tile(self, read: _Read, write: _Write, tile: _Tile) -> None:
        h, w, lanes, dtype = self.conv.h, self.conv.w, self.slices.lanes, self.conv.acc_dtype
        acc = T.alloc_buffer((tile.pixels, lanes), dtype, scope="local")
        pixel = T.alloc_buffer((lanes,), dtype, scope="local")
        panels.clear(acc)
        vector = tile.slice * self.slices.vectors + tile.vector
        for r in T.serial(h.kernel_size):
            if 0 <= h.padded_index(tile.y, r) - h.padding[0] < h.in_size:
                for c, q in T.grid(self.depth, 1 if tile.pixels > 1 else w.kernel_size):
                    self._add_taps(acc, pixel, read, tile, vector, r, c, q)
        for i in T.unroll(tile.pixels):
            for lane in T.vectorized(lanes):
                total = acc[i, lane]  # A masked read would keep the tile out of its registers.
                write(total, vector * lanes + lane, tile.y, tile.left + i)

    def _add_taps(
        self, acc: BufferView, pixel: BufferView, read: _Read, tile: _Tile, *step: Index
    ) -> None:
        """Adds the taps from q on. It goes by input columns, so that one `pixel` is live."""
        (vector, r, c, q), h, w, slices = step, self.conv.h, self.conv.w, self.slices
        row = h.padded_index(tile.y, r) - h.padding[0]

        @T.macro
        def load(column: Index) -> None:
            if 0 <= column < w.in_size:
                for lane in T.vectorized(slices.lanes):
                    pixel[lane] = read(slices.channel(tile.slice, lane, c), row, column)
            else:
                for lane in T.vectorized(slices.lanes):
                    pixel[lane] = 0

        @T.macro
        def add(i: int, tap: int) -> None:
            for lane in T.vectorized(slices.lanes):
                acc[i, lane] += pixel[lane] * self.packed[vector, r, c, q + tap, lane]

        uses = defaultdict(list)
        for i, tap in itertools.product(range(tile.pixels), range(tile.taps)):
            uses[i * w.stride + tap * w.dilation].append((i, tap))
        for offset in sorted(uses):
            load(w.padded_index(tile.left, q) + offset - w.padding[0])
            for i, tap in uses[offset]:
                add(i, tap)


def _tile_pixels(conv: Conv2d) -> int:
    """Declares the knob for a tile's pixels, whose default covers a row in the least time."""
    choices, w = [8, 7, 5, 4, 2], conv.w

    def default(sizes: Sizes) -> int:
        width = (sizes["W"] + sum(w.padding) - w.dilation * (sizes["KW"] - 1) - 1) // w.stride + 1
        fitting = [pixels for pixels in choices if pixels <= width] or choices[-1:]
        return min(fitting, key=lambda pixels: ceildiv(width, pixels) * (pixels + 2))

    return panels.sized_knob("pixels", choices, default)


def _schedule(conv: Conv2d, slices: _Slices, fits: te.Expr, otherwise: str) -> Scheduled:
    panels.check_as_direct_sum(conv)
    kernel, is_nhwc = _Kernel(conv, slices), conv.layout == "NHWC"
    lines = knob("lines", [2, 8, 1] if is_nhwc else [28, 8, 112])
    # In NHWC a pixel's channels are adjacent, so a task takes all the slices.
    tasks = conv.batch, 1 if is_nhwc else slices.count, ceildiv(conv.h.out_size, lines)

    @T.macro
    def run_all(Y: BufferView) -> None:
        assert fits, otherwise
        for task in T.parallel(math.prod(tasks)):
            n, at, band = unravel(task, tasks)
            rows = band * lines, T.min((band + 1) * lines, conv.h.out_size)
            if fits and n < conv.batch:  # Both hold, and spare each access its bounds check.
                if conv.layout == "NCHW":
                    _run_transposed(kernel, Y, n, at, rows, lines)
                else:
                    _run_in_place(kernel, Y, n, at, slices.count if is_nhwc else 1, rows)

    Y = panels.scripted_output(conv, [conv.X, kernel.packed], run_all, conv.X.dtype)
    return te.create_schedule(Y.op), [*conv.inputs, Y]


def _run_in_place(
    kernel: _Kernel, Y: BufferView, n: Index, first: Index, count: int, rows: _Rows
) -> None:
    conv, slices = kernel.conv, kernel.slices

    def read(c: Index, y: Index, x: Index) -> te.Expr:
        index, axis = nn.image_index(conv.layout, n, c, y, x), conv.layout.index("C")
        return te.if_then_else(index[axis] < conv.X.shape[axis], conv.X[index], 0)

    def write(total: te.Expr, o: Index, y: Index, x: Index) -> None:
        panels.store(conv, Y, total, n, o, y, x)

    @T.macro
    def clear_spare_vectors(block: int) -> None:
        written = slices.count * slices.vectors * slices.lanes
        if first == slices.count - 1:
            for y in T.serial(*rows):
                for x, spare in T.grid(conv.w.out_size, -written % block):
                    write(te.const(0, conv.acc_dtype), written + spare, y, x)

    kernel.run(read, write, first, count, rows)
    if (block := nn.channel_block(conv.layout)) and block > slices.lanes:
        clear_spare_vectors(block)


def _run_transposed(
    kernel: _Kernel, Y: BufferView, n: Index, at: Index, rows: _Rows, lines: int
) -> None:
    """Computes some rows of a slice in NCHW, through two blocked copies that stay in the cache."""
    conv, slices, (top, bottom) = kernel.conv, kernel.slices, rows
    h, w, lanes, dtype = conv.h, conv.w, slices.lanes, conv.acc_dtype
    first_channel, first_filter = at * slices.channels, at * slices.vectors * lanes
    origin = h.padded_index(top, 0) - h.padding[0]  # the image's row that is the copy's first
    first_row = te.max(origin, 0)
    end_row = te.min(h.padded_index(bottom - 1, h.kernel_size - 1) - h.padding[0] + 1, h.in_size)
    height = te.max(h.padded_index(lines - 1, h.kernel_size - 1) + 1, 0)
    blocks = ceildiv(slices.channels, lanes)

    @T.macro
    def copy_in(image: BufferView, block: Index, lane: Index, pixel: Index) -> None:
        c, y, x = first_channel + block * lanes + lane, pixel // w.in_size, pixel % w.in_size
        exists = c < conv.X.shape[1]
        image[block, first_row + y - origin, x, lane] = (
            conv.X[n, c, first_row + y, x] if exists else 0
        )

    @T.macro
    def copy_out(sums: BufferView, vector: Index, lane: Index, pixel: Index) -> None:
        o, y, x = first_filter + vector * lanes + lane, pixel // w.out_size, pixel % w.out_size
        panels.store(conv, Y, sums[vector, y, x, lane], n, o, top + y, x)

    def read(image: BufferView, c: Index, y: Index, x: Index) -> te.Expr:
        block, lane = unravel(c - first_channel, (blocks, lanes))
        pixel: te.Expr = image[block, y - origin, x, lane]
        return pixel

    @T.macro
    def write(sums: BufferView, total: te.Expr, o: Index, y: Index, x: Index) -> None:
        vector, lane = unravel(o - first_filter, (slices.vectors, lanes))
        sums[vector, y - top, x, lane] = total

    @T.macro
    def run() -> None:
        image = T.alloc_buffer((blocks, height, w.in_size, lanes), dtype)
        sums = T.alloc_buffer((slices.vectors, lines, w.out_size, lanes), dtype)
        pixels, results = (end_row - first_row) * w.in_size, (bottom - top) * w.out_size
        if w.in_size > 0 and end_row > first_row:
            for block in T.serial(blocks):
                for square in T.serial(pixels // lanes):
                    for i in T.unroll(lanes):
                        for lane in T.vectorized(lanes):
                            copy_in(image, block, lane, square * lanes + i)
                for pixel in T.serial(pixels // lanes * lanes, pixels):
                    for lane in T.vectorized(lanes):
                        copy_in(image, block, lane, pixel)
        kernel.run(partial(read, image), partial(write, sums), at, 1, rows)
        if w.out_size > 0:
            for vector in T.serial(slices.vectors):
                for square in T.serial(results // lanes):
                    for lane in T.unroll(lanes):
                        for i in T.vectorized(lanes):
                            copy_out(sums, vector, lane, square * lanes + i)
                for pixel in T.serial(results // lanes * lanes, results):
                    for lane in T.vectorized(lanes):
                        copy_out(sums, vector, lane, pixel)

    run()
