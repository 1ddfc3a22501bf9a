"""A pointwise convolution has a 1×1 kernel and no stride, so it is a matmul that reads in place.

    for each chunk of pixels, and each panel of filters:     threads share these
      for each tile of pixels:                               it prefetches some of the next panel
        for c:                                               the microkernel, and then the epilogue

A mobile network's layers have as few as 16 channels or filters. So the weights are packed by single
vectors, of which a panel takes as many as divide the filters, and a tile is stored from its
registers. A panel is finished before the next, so few of the result's planes are written at once.
In NCHW the vectors hold pixels, and the weights are what is broadcast.
"""

import itertools
import math
from collections.abc import Callable

from tensorc import Target, dtypes, nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Conv2d

from ..schedules import Scheduled, knob
from ..shapes import Index, Indices, ceildiv, round_up, unravel
from . import panels
from .bands import channel_lanes
from .panels import Sizes

UNROLL = 8  # channels, in a layout that has no blocks of its own
MIN_CHUNK = 12  # tiles, which pay for reading the weights again


def suits_pointwise(
    C: int, H: int, W: int, F: int, KH: int, KW: int, layout: str, **_: object
) -> bool:
    # In NCHW a small image leaves much of a tile spare, and each channel is another cache line.
    return KH == KW == 1 and (layout != "NCHW" or (H * W >= 128 and (C <= 64 or F <= 24)))


def schedule_pointwise(conv: Conv2d) -> Scheduled:
    """Takes a 1×1 kernel with no stride, padding or groups. An NCHW image must fill a vector."""
    panels.check_as_direct_sum(conv)
    X, h, w, C, F, dtype = conv.X, conv.h, conv.w, conv.channels, conv.filters, conv.acc_dtype
    if X.dtype != dtype:  # Widening each pixel as it is broadcast would halve the speed.
        X = te.compute(X.shape, lambda *i: conv.X[i].astype(dtype), "widened")
    block, is_nchw = nn.channel_block(conv.layout), conv.layout == "NCHW"
    lanes = channel_lanes(conv.layout, dtype)
    rows, vectors = _tile(lanes, is_nchw)
    tile_pixels, tile_filters = (vectors * lanes, rows) if is_nchw else (rows, vectors * lanes)
    # NCHW would need more registers for the addresses of more channels.
    unroll = 2 if is_nchw else block or UNROLL

    def weight(vector: Index, c: Index, lane: Index) -> te.Expr:
        o = vector * lanes + lane
        exists = te.all(o < F, h.kernel_size > 0, w.kernel_size > 0)
        return te.if_then_else(exists, conv.weight(o, c, 0, 0).astype(dtype), 0)

    count = te.derived_size(round_up(F, block or lanes) // lanes, "vectors")
    packed = te.compute((count, C, lanes), weight, "packed")

    tiles = te.derived_size(ceildiv(h.out_size * w.out_size, tile_pixels), "tiles")
    tile_bytes = te.max(C, 1) * tile_pixels * dtypes.itemsize(X.dtype)
    longest = te.max(knob("chunk_kb", [64, 16, 256]) * 1024 // tile_bytes, MIN_CHUNK)
    chunks = te.derived_size(ceildiv(tiles, longest), "chunks")
    tasks = conv.batch, chunks, ceildiv(F if is_nchw else count * lanes, tile_filters)
    line = panels.CACHE_LINE_BYTES // dtypes.itemsize(dtype)

    # An edge tile repeats its last pixels or filters, and so needs no code of its own.
    def pixel(top: Index, image: Indices, i: Index, j: Index, lane: Index) -> list[Index]:
        step, length = (j * lanes, lanes) if is_nchw else (i, 1)
        first = te.min(top + step, math.prod(image) - length)
        return unravel(first + lane if is_nchw else first, image)

    def filter_(panel: Index, i: Index, j: Index, lane: Index) -> Index:
        if is_nchw:
            return te.min(panel * rows + i, F - 1)
        return te.min(panel * vectors + j, count - 1) * lanes + lane

    @T.macro
    def add(acc: BufferView, n: Index, top: Index, panel: Index, c: Index, i: int, j: int) -> None:
        for lane in T.vectorized(lanes):
            o, at = filter_(panel, i, j, lane), pixel(top, (h.in_size, w.in_size), i, j, lane)
            element = X[nn.image_index(conv.layout, n, c, *at)]
            acc[i, j * lanes + lane] += element * packed[o // lanes, c, o % lanes]

    @T.macro
    def finish(
        Y: BufferView, acc: BufferView, n: Index, top: Index, panel: Index, i: Index, j: Index
    ) -> None:
        for lane in T.vectorized(lanes):
            o, at = filter_(panel, i, j, lane), pixel(top, (h.out_size, w.out_size), i, j, lane)
            panels.store(conv, Y, acc[i, j * lanes + lane], n, o, *at)

    def each(macro: Callable[..., None], *args: object) -> None:
        """Unrolls a tile. `T.unroll` would give its edges versions of their own."""
        for i, j in itertools.product(range(rows), range(vectors)):
            macro(*args, i, j)

    @T.macro
    def run_tile(Y: BufferView, n: Index, top: Index, panel: Index, turn: Index) -> None:
        acc = T.alloc_buffer((rows, vectors * lanes), dtype, scope="local")
        panels.clear(acc)
        for k in T.serial(C // unroll):
            for step in T.unroll(unroll):
                each(add, acc, n, top, panel, k * unroll + step)
            if not is_nchw:
                panels.prefetch(packed[(panel + 1) * vectors, 0, (turn * (C // unroll) + k) * line])
        for c in T.serial(C // unroll * unroll, C):
            each(add, acc, n, top, panel, c)
        if is_nchw or count * lanes <= F:
            each(finish, Y, acc, n, top, panel)
        else:  # A masked read would keep the tile out of its registers.
            sums = T.alloc_buffer(acc.shape, dtype, scope="local")
            panels.copy(sums, acc)
            for i, j in T.grid(rows, vectors):
                finish(Y, sums, n, top, panel, i, j)

    # Wherever there are outputs these hold, and they spare each access its bounds check.
    least = lanes if is_nchw else 1
    sizes = h.in_size, w.in_size, h.out_size, w.out_size, count, F, count * lanes + 1 - F
    fits = te.all(h.in_size * w.in_size >= least, h.out_size * w.out_size >= least)
    fits = te.all(fits, *(size > 0 for size in sizes))

    @T.macro
    def run_all(Y: BufferView) -> None:
        assert h.kernel_size == 1 and w.kernel_size == 1, "the kernel must be 1×1"
        assert not is_nchw or h.in_size * w.in_size >= lanes, f"an image must have {lanes} pixels"
        if fits:
            for task in T.parallel(math.prod(tasks)):
                n, chunk, panel = unravel(task, tasks)
                start, length = panels.even_share(chunk, chunks, tiles)
                if n < conv.batch and start >= 0:
                    for tile in T.serial(length):
                        run_tile(Y, n, (start + tile) * tile_pixels, panel, tile)

    Y = panels.scripted_output(conv, [X, packed], run_all, conv.X.dtype)
    s = te.create_schedule(Y.op)
    if X is not conv.X:
        panels.schedule_copy(s[X])
    return s, [*conv.inputs, Y]


def _tile(lanes: int, is_nchw: bool) -> tuple[int, int]:
    """Declares the knob for a tile's rows and vectors, whose default wastes the least."""
    registers = Target.current().vector_registers
    choices = ["6x2", "4x3", "5x2", "8x1"] if registers < 32 else ["6x4", "8x3", "7x3", "10x2"]

    def shape(choice: str) -> tuple[int, int]:
        rows, vectors = map(int, choice.split("x"))
        return rows, vectors

    def default(sizes: Sizes) -> str:
        down, across = (sizes["H"] * sizes["W"], sizes["F"])[:: -1 if is_nchw else 1]

        def cost(choice: str) -> int:
            rows, vectors = shape(choice)
            tiles = ceildiv(down, rows) * ceildiv(across, vectors * lanes)
            return tiles * (2 * max(rows * vectors, rows + vectors) + 1)

        return min(choices, key=cost)

    return shape(panels.sized_knob("tile", choices, default))
