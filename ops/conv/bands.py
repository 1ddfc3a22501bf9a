"""Depthwise convolutions and pools slide a window over vectors of channels, in bands of rows.

    for each image, slice of its channels and band:      threads share these
      for each row, and each tile of its pixels:
        the operator's own register tile

There is too little arithmetic to pay for a padded copy, so the image is read in place, and only a
tile's first and last columns test for padding. In NCHW, a task first transposes its band into
vectors of channels, and afterwards transposes the results back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import SpatialDim
from tensorc.schedules import vector_lanes

from ..schedules import knob
from ..shapes import Index, ceildiv, unravel
from . import panels

MAX_PREFETCHED_STRIDE = 2

Read: TypeAlias = Callable[[Index, Index, Index], te.Expr]  # of channel c at (y, x)
Write: TypeAlias = Callable[[te.Expr, Index, Index, Index], None]  # to channel o at (y, x)
_Rows: TypeAlias = tuple[Index, Index]  # the first, and the one after the last


class Slices(NamedTuple):
    """The channels are cut into slices, each of which is computed without the others."""

    number: Index
    whole: Index  # how many of them have all their channels
    channels: Index  # that each reads
    vectors: Index  # of channels, that each writes
    lanes: int

    @classmethod
    def of_vectors(cls, channels: Index, lanes: int) -> "Slices":
        return cls(ceildiv(channels, lanes), channels // lanes, lanes, 1, lanes)


class Tile(NamedTuple):
    """A Tile is some neighbouring pixels of the result, for one vector of a slice."""

    slice: Index
    vector: Index  # counted from the result's first
    y: Index
    left: Index
    pixels: int


def channel_lanes(layout: str, dtype: str) -> int:
    """Returns the channels in a vector, which never reaches across two blocks."""
    return min(vector_lanes(dtype), nn.channel_block(layout) or vector_lanes(dtype))


def tile_pixels(w: SpatialDim, choices: Sequence[int]) -> int:
    """Declares the knob for a tile's pixels, whose default covers a row in the least time."""

    def default(sizes: panels.Sizes) -> int:
        halo = w.halo if isinstance(w.halo, int) else w.dilation * (sizes["KW"] - 1)
        width = (sizes["W"] + sum(w.padding) - halo - 1) // w.stride + 1
        fitting = [pixels for pixels in choices if pixels <= width] or [min(choices)]
        return min(fitting, key=lambda pixels: ceildiv(width, pixels) * (pixels + 2))

    return panels.sized_knob("pixels", choices, default)


@dataclass(frozen=True)
class Bands:
    """Bands are the loops round an operator's tiles.

    Attributes:
        X: The images, in `layout`, which is the result's too.
        dtype: That of the sums.
        pixels: In a tile. Where a row is shorter, or the window isn't `taps` wide, tiles have one.
        run_tile: The macro that computes a tile, with a way to read pixels and one to write sums.
        store: The macro that stores the result for a sum and its `n, o, y, x`, if that exists.
    """

    X: te.Tensor
    layout: str
    h: SpatialDim
    w: SpatialDim
    dtype: str
    slices: Slices
    pixels: int
    taps: int
    run_tile: Callable[[Read, Write, Tile], None]
    store: Callable[[BufferView, te.Expr, Index, Index, Index, Index], None]

    def script(self) -> Callable[[BufferView], None]:
        """Declares the knob for a band's input rows, and returns the macro that writes Y."""
        lines = knob("lines", [4, 16, 1] if self.layout == "NHWC" else [28, 8, 112])
        return partial(self._run, ceildiv(lines, self.h.stride))

    @T.macro
    def _run(self, lines: int, Y: BufferView) -> None:
        # In NHWC a pixel's channels are adjacent, so a task takes all the slices.
        apart = 1 if self.layout == "NHWC" else self.slices.number
        tasks = self.X.shape[0], apart, ceildiv(self.h.out_size, lines)
        for task in T.parallel(math.prod(tasks)):
            n, at, band = unravel(task, tasks)
            rows = band * lines, T.min((band + 1) * lines, self.h.out_size)
            if n < tasks[0] and at < apart:  # These hold, and spare each access its bounds check.
                if self.layout == "NCHW":
                    self._run_transposed(Y, n, at, rows, lines)
                else:
                    self._run_in_place(Y, n, at, rows)

    @T.macro
    def _run_rows(self, read: Read, write: Write, n: Index, first: Index, rows: _Rows) -> None:
        w, pixels, slices, is_nhwc = self.w, self.pixels, self.slices, self.layout == "NHWC"
        count, whole = (slices.number, slices.whole) if is_nhwc else (1, 1)
        # The last test always holds, and proves that a tile's inner columns need none.
        last_column = w.padded_index(w.out_size - 1, self.taps - 1) - sum(w.padding)
        if w.kernel_size == self.taps and w.out_size >= pixels and last_column < w.in_size:
            for y in T.serial(*rows):
                for step, at, part in T.grid(ceildiv(w.out_size, pixels), whole, slices.vectors):
                    left = T.min(step * pixels, w.out_size - pixels)  # The last overlaps another.
                    tile = Tile(first + at, (first + at) * slices.vectors + part, y, left, pixels)
                    if is_nhwc and max(self.h.stride, w.stride) <= MAX_PREFETCHED_STRIDE:
                        self._prefetch(n, tile)
                    self.run_tile(read, write, tile)
            if whole < count:
                self._run_pixels(read, write, whole, 1, rows)
        else:
            self._run_pixels(read, write, first, count, rows)

    @T.macro
    def _run_pixels(
        self, read: Read, write: Write, first: Index, count: Index, rows: _Rows
    ) -> None:
        vectors = self.slices.vectors
        for y in T.serial(*rows):
            for x, at, part in T.grid(self.w.out_size, count, vectors):
                self.run_tile(read, write, Tile(first + at, (first + at) * vectors + part, y, x, 1))

    @T.macro
    def _prefetch(self, n: Index, tile: Tile) -> None:
        """Prefetches a slice's share of the next tile's new rows, since NHWC is read in strides."""
        h, w = self.h, self.w
        share = tile.pixels * w.stride * self.slices.lanes
        lines = panels.cache_lines(share, self.X.dtype)
        x = w.padded_index(tile.left + tile.pixels, 0)
        for r in T.unroll(h.stride):
            y = h.padded_index(tile.y, h.kernel_size - 1) - h.padding[0] - r
            for line in T.unroll(lines):
                panels.prefetch(self.X[n, y, x, tile.vector * share + line * (share // lines)])

    def _run_in_place(self, Y: BufferView, n: Index, at: Index, rows: _Rows) -> None:
        X, slices, axis = self.X, self.slices, self.layout.index("C")

        def read(c: Index, y: Index, x: Index) -> te.Expr:
            index = nn.image_index(self.layout, n, c, y, x)
            return te.if_then_else(index[axis] < X.shape[axis], X[index], 0).astype(self.dtype)

        def write(total: te.Expr, o: Index, y: Index, x: Index) -> None:
            self.store(Y, total, n, o, y, x)

        @T.macro
        def write_spare_vectors(block: int) -> None:
            written = slices.number * slices.vectors * slices.lanes
            if at == slices.number - 1:
                for y in T.serial(*rows):
                    for x, spare in T.grid(self.w.out_size, -written % block):
                        write(te.const(0, self.dtype), written + spare, y, x)

        self._run_rows(read, write, n, at, rows)
        if (block := nn.channel_block(self.layout)) and block > slices.lanes:
            write_spare_vectors(block)

    def _run_transposed(self, Y: BufferView, n: Index, at: Index, rows: _Rows, lines: int) -> None:
        """Computes a band in NCHW, through two blocked copies that stay in the cache."""
        X, h, w, (top, bottom) = self.X, self.h, self.w, rows
        channels, vectors, lanes = self.slices.channels, self.slices.vectors, self.slices.lanes
        origin = h.padded_index(top, 0) - h.padding[0]  # the image's row that is the copy's first
        first_row = te.max(origin, 0)
        end_row = te.min(
            h.padded_index(bottom - 1, h.kernel_size - 1) - h.padding[0] + 1, h.in_size
        )
        height = te.max(h.padded_index(lines - 1, h.kernel_size - 1) + 1, 0)
        blocks = ceildiv(channels, lanes)

        @T.macro
        def copy_in(image: BufferView, block: Index, lane: Index, pixel: Index) -> None:
            c, (y, x) = at * channels + block * lanes + lane, unravel(pixel, (height, w.in_size))
            row = first_row + y
            image[block, row - origin, x, lane] = X[n, c, row, x] if c < X.shape[1] else 0

        def read(image: BufferView, c: Index, y: Index, x: Index) -> te.Expr:
            block, lane = unravel(c - at * channels, (blocks, lanes))
            pixel: te.Expr = image[block, y - origin, x, lane]
            return pixel

        @T.macro
        def write(sums: BufferView, total: te.Expr, o: Index, y: Index, x: Index) -> None:
            vector, lane = unravel(o - at * vectors * lanes, (vectors, lanes))
            sums[vector, y - top, x, lane] = total

        def copy_out(sums: BufferView, vector: Index, lane: Index, pixel: Index) -> None:
            o, (y, x) = (at * vectors + vector) * lanes + lane, unravel(pixel, (lines, w.out_size))
            self.store(Y, sums[vector, y, x, lane], n, o, top + y, x)

        @T.macro
        def run() -> None:
            image = T.alloc_buffer((blocks, height, w.in_size, lanes), self.dtype)
            sums = T.alloc_buffer((vectors, lines, w.out_size, lanes), self.dtype)
            if w.in_size > 0 and end_row > first_row:
                pixels = (end_row - first_row) * w.in_size
                _transpose(partial(copy_in, image), blocks, lanes, pixels, is_to_blocks=True)
            self._run_rows(partial(read, image), partial(write, sums), n, at, rows)
            if w.out_size > 0:
                results = (bottom - top) * w.out_size
                _transpose(partial(copy_out, sums), vectors, lanes, results, is_to_blocks=False)

        run()


@T.macro
def _transpose(
    copy: Callable[[Index, Index, Index], None],
    blocks: Index,
    lanes: int,
    pixels: Index,
    is_to_blocks: bool,
) -> None:
    """Calls `copy(block, lane, pixel)` in squares, whose vectors lie along what is written."""
    for block in T.serial(blocks):
        for square in T.serial(pixels // lanes):
            for i in T.unroll(lanes):
                for j in T.vectorized(lanes):
                    lane, pixel = (j, i) if is_to_blocks else (i, j)
                    copy(block, lane, square * lanes + pixel)
        for pixel in T.serial(pixels // lanes * lanes, pixels):
            for lane in T.vectorized(lanes):
                copy(block, lane, pixel)
