"""A pointwise convolution has a 1×1 kernel and no stride, so it is a matmul that reads in place.

    for each chunk of pixels, and each panel of filters:     threads share these
      for each tile of pixels:                               it prefetches some of the next panel
        for c:                                               the microkernel, and then the epilogue

A mobile network's layers have as few as 16 channels or filters. So the weights are packed by single
vectors, of which a panel takes as many as divide the filters, and a tile is stored from its
registers. A panel is finished before the next, so few of the result's planes are written at once.
"""

import itertools
import math
from collections.abc import Callable

from tensorc import Target, dtypes, nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d

from ..schedules import Scheduled, knob
from ..shapes import Index, ceildiv, round_up, unravel
from . import panels
from .bands import channel_lanes
from .panels import Sizes

UNROLL = 8  # channels, in a layout that has no blocks of its own
MIN_CHUNK = 12  # tiles, which pay for reading the weights again


def schedule_pointwise(conv: Conv2d) -> Scheduled:
    """Takes a 1×1 kernel with no stride, padding or groups, in any layout but NCHW."""
    panels.check_as_direct_sum(conv)
    X, h, w, C, F, dtype = conv.X, conv.h, conv.w, conv.channels, conv.filters, conv.acc_dtype
    block = nn.channel_block(conv.out_layout)
    lanes = channel_lanes(conv.out_layout, dtype)
    rows, vectors = _tile(lanes)
    unroll = nn.channel_block(conv.layout) or UNROLL

    def weight(vector: Index, c: Index, lane: Index) -> te.Expr:
        o = vector * lanes + lane
        exists = te.all(o < F, h.kernel_size > 0, w.kernel_size > 0)
        return te.if_then_else(exists, conv.weight(o, c, 0, 0).astype(dtype), 0)

    count = te.derived_size(round_up(F, block or lanes) // lanes, "vectors")
    packed = te.compute((count, C, lanes), weight, "packed")

    pixels = h.out_size * w.out_size
    tiles = te.derived_size(ceildiv(pixels, rows), "tiles")
    tile_bytes = te.max(C, 1) * rows * dtypes.itemsize(X.dtype)
    longest = te.max(knob("chunk_kb", [64, 16, 256]) * 1024 // tile_bytes, MIN_CHUNK)
    chunks = te.derived_size(ceildiv(tiles, longest), "chunks")
    tasks = conv.batch, chunks, ceildiv(count, vectors)
    line = panels.CACHE_LINE_BYTES // dtypes.itemsize(dtype)

    # An edge tile repeats its last pixel or vector, and so needs no code of its own.
    def position(at: Index, height: Index, width: Index) -> list[Index]:
        return unravel(te.min(at, height * width - 1), (height, width))

    def vector(first: Index, j: int) -> Index:
        return te.min(first + j, count - 1)

    @T.macro
    def add(acc: BufferView, n: Index, top: Index, first: Index, c: Index, i: int, j: int) -> None:
        at = nn.image_index(conv.layout, n, c, *position(top + i, h.in_size, w.in_size))
        for lane in T.vectorized(lanes):
            acc[i, j * lanes + lane] += X[at].astype(dtype) * packed[vector(first, j), c, lane]

    @T.macro
    def finish(
        Y: BufferView, acc: BufferView, n: Index, top: Index, first: Index, i: int, j: int
    ) -> None:
        for lane in T.vectorized(lanes):
            o, pixel = vector(first, j) * lanes + lane, position(top + i, h.out_size, w.out_size)
            panels.store(conv, Y, acc[i, j * lanes + lane], n, o, *pixel)

    def each(macro: Callable[..., None], *args: object) -> None:
        """Unrolls a tile. `T.unroll` would give its edges versions of their own."""
        for i, j in itertools.product(range(rows), range(vectors)):
            macro(*args, i, j)

    @T.macro
    def run_tile(Y: BufferView, n: Index, top: Index, first: Index, turn: Index) -> None:
        acc = T.alloc_buffer((rows, vectors * lanes), dtype, scope="local")
        panels.clear(acc)
        for k in T.serial(C // unroll):
            for step in T.unroll(unroll):
                each(add, acc, n, top, first, k * unroll + step)
            panels.prefetch(packed[first + vectors, 0, (turn * (C // unroll) + k) * line])
        for c in T.serial(C // unroll * unroll, C):
            each(add, acc, n, top, first, c)
        if count * lanes <= F:
            each(finish, Y, acc, n, top, first)
        else:  # A masked read would keep the tile out of its registers.
            sums = T.alloc_buffer(acc.shape, dtype, scope="local")
            panels.copy(sums, acc)
            for i, j in T.grid(rows, vectors):
                finish(Y, sums, n, top, first, i, j)

    @T.macro
    def run_all(Y: BufferView) -> None:
        assert h.kernel_size == 1 and w.kernel_size == 1, "the kernel must be 1×1"
        if te.all(*(size > 0 for size in (h.in_size, w.in_size, h.out_size, w.out_size, count))):
            for task in T.parallel(math.prod(tasks)):
                n, chunk, panel = unravel(task, tasks)
                start, length = panels.even_share(chunk, chunks, tiles)
                if n < conv.batch and start >= 0:
                    for tile in T.serial(length):
                        run_tile(Y, n, (start + tile) * rows, panel * vectors, tile)

    Y = panels.scripted_output(conv, [X, packed], run_all, X.dtype)
    return te.create_schedule(Y.op), [*conv.inputs, Y]


def _tile(lanes: int) -> tuple[int, int]:
    """Declares the knob for a tile's pixels and vectors, whose default wastes the least."""
    registers = Target.current().vector_registers
    choices = ["6x2", "4x3", "5x2", "8x1"] if registers < 32 else ["6x4", "8x3", "7x3", "10x2"]

    def shape(choice: str) -> tuple[int, int]:
        rows, vectors = map(int, choice.split("x"))
        return rows, vectors

    def default(sizes: Sizes) -> str:
        def cost(choice: str) -> int:
            rows, vectors = shape(choice)
            tiles = ceildiv(sizes["H"] * sizes["W"], rows) * ceildiv(sizes["F"], vectors * lanes)
            return tiles * (2 * max(rows * vectors, rows + vectors) + 1)

        return min(choices, key=cost)

    return shape(panels.sized_knob("tile", choices, default))
