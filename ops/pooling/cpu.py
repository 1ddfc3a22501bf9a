"""On a CPU, a pool has register tiles of some pixels of a row by a vector of channels.

A tile first reduces each column that it reads over the window's rows, so windows that overlap
share that work. `conv/bands.py` has the loops round the tiles.
"""

from functools import reduce

from registry import get_config
from tensorc import nn, te
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.nn import Pool2d

from ..conv.bands import Bands, Read, Slices, Tile, Write, channel_lanes, tile_pixels
from ..schedules import Scheduled, scripted
from ..shapes import Index, Indices

MAX_COLUMNS = 14  # of the image, that a tile keeps in registers
MAX_UNROLLED_ROWS = 5


def schedule_bands(pool: Pool2d) -> Scheduled:
    X, h, w, dtype = pool.X, pool.h, pool.w, pool.acc_dtype
    height, taps = h.kernel_size, w.kernel_size
    assert isinstance(height, int) and isinstance(taps, int)  # A pool's window is an attr.
    lanes = channel_lanes(pool.layout, dtype)
    channels = X.shape[pool.layout.index("C")] * (nn.channel_block(pool.layout) or 1)

    def combine(a: te.Expr, b: te.Expr) -> te.Expr:
        return te.max(a, b) if pool.is_max else a + b

    def window(i: int) -> list[int]:
        """Returns the columns that a tile's pixel reads, counted from the tile's first."""
        return [i * w.stride + q * w.dilation for q in range(taps)]

    def offsets(pixels: int) -> list[int]:
        return sorted({offset for i in range(pixels) for offset in window(i)})

    @T.macro
    def add(columns: BufferView, j: int, read: Read, tile: Tile, rows: Indices, x: Index) -> None:
        if 0 <= x < w.in_size:
            for lane in T.vectorized(lanes):
                total = reduce(combine, [read(tile.vector * lanes + lane, row, x) for row in rows])
                columns[j, lane] = combine(columns[j, lane], total)

    def add_rows(columns: BufferView, read: Read, tile: Tile, rows: Indices) -> None:
        for j, offset in enumerate(offsets(tile.pixels)):
            add(columns, j, read, tile, rows, w.padded_index(tile.left, 0) + offset - w.padding[0])

    def window_rows(y: Index) -> Indices:
        return [h.padded_index(y, r) - h.padding[0] for r in range(height)]

    @T.macro
    def finish(columns: BufferView, which: list[int], write: Write, tile: Tile, i: int) -> None:
        for lane in T.vectorized(lanes):
            total = reduce(combine, [columns[j, lane] for j in which])
            write(total, tile.vector * lanes + lane, tile.y, tile.left + i)

    def finish_all(columns: BufferView, write: Write, tile: Tile) -> None:
        for i in range(tile.pixels):
            finish(columns, [*map(offsets(tile.pixels).index, window(i))], write, tile, i)

    @T.macro
    def run_tile(read: Read, write: Write, tile: Tile) -> None:
        columns = T.alloc_buffer((len(offsets(tile.pixels)), lanes), dtype, scope="local")
        for j in T.unroll(columns.shape[0]):
            for lane in T.vectorized(lanes):
                columns[j, lane] = pool.identity
        # Taken together, rows share their tests for NaN.
        rows = window_rows(tile.y) if height <= MAX_UNROLLED_ROWS and tile.pixels > 1 else []
        if rows and rows[0] >= 0 and rows[-1] < h.in_size:
            add_rows(columns, read, tile, rows)
        else:
            for r in T.serial(height):
                row = h.padded_index(tile.y, r) - h.padding[0]
                if 0 <= row < h.in_size:
                    add_rows(columns, read, tile, [row])
        finish_all(columns, write, tile)

    @T.macro
    def store(Y: BufferView, total: te.Expr, n: Index, c: Index, y: Index, x: Index) -> None:
        if c < channels:
            Y[nn.image_index(pool.layout, n, c, y, x)] = pool.epilogue(total, y, x)

    fitting = [n for n in (8, 7, 6, 5, 4, 2, 1) if len(offsets(n)) <= MAX_COLUMNS]
    pixels, slices = tile_pixels(w, fitting), Slices.of_vectors(channels, lanes)
    run = Bands(X, pool.layout, h, w, dtype, slices, pixels, taps, run_tile, store).script()

    get_config().checked_as = [X, pool.output()]
    Y = scripted(pool.out_shape, [X], run, "Y", X.dtype)
    return te.create_schedule(Y.op), [X, Y]
