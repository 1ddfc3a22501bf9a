"""A CPU multiplies by a matrix that was packed ahead of time, in panels that serve every M.

    for each block of rows:              it stays in L2
      for each panel:                    all of K by nr columns; threads share these
        for each tile of rows:           it prefetches its share of the next panel
          for k:                         the microkernel, and then the epilogue

A tile is finished in one pass, and nothing is packed on the way. Rows are shared evenly among the
tiles, and each height has its own microkernel, so none is padded. With one or two rows, reading the
panels takes all the time. A tile then spans several, since one stream can't saturate the memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorc import dtypes, ir, te
from tensorc import script as T
from tensorc.script.buffers import BufferView
from tensorc.script.builder import Builder

from .arguments import check_positive
from .packing import CACHE_LINE_BYTES, pack_word

FEW_ROWS = 2
MIN_BLOCK_TILES = 4

_Index = int | te.Expr


@dataclass(frozen=True)
class PanelTiling:
    """A PanelTiling has the numbers of a product by panels. None of them changes the packing.

    Attributes:
        rows: The most rows in a register tile.
        block_bytes: About how much of the left operand a block of rows holds.
        unroll: How many steps of k are unrolled.
        streams: At how many places at once the next panel is prefetched, or 0.
    """

    rows: int
    block_bytes: int
    unroll: int = 4
    streams: int = 2

    def __post_init__(self) -> None:
        check_positive("a PanelTiling", rows=self.rows, unroll=self.unroll)


def in_words(
    element: Callable[[te.Expr], te.Expr], K: _Index, word: te.Expr, group: int
) -> te.Expr:
    """Returns one step's elements along K, padded with zeros, as `te.packed_dot` takes them."""
    steps = [word * group + offset for offset in range(group)]
    return pack_word([te.if_then_else(k < K, element(k), 0) for k in steps])


def column_panels(
    element: Callable[[te.Expr, te.Expr], te.Expr], K: _Index, N: _Index, width: int, name: str
) -> te.Tensor:
    """Defines a K×N matrix as `[panel, k, lane]`, with zeros after its last column."""

    def padded(panel: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
        return te.if_then_else(panel * width + lane < N, element(k, panel * width + lane), 0)

    return te.compute(((N + width - 1) // width, K, width), padded, name)


def multiply_panels(
    A: te.Tensor,
    B: te.Tensor,
    N: _Index,
    product: Callable[[te.Expr, te.Expr], te.Expr],
    epilogue: Callable[[te.Expr, te.Expr, te.Expr], te.Expr],
    reads: Sequence[te.Tensor],
    tiling: PanelTiling,
) -> te.Tensor:
    """Returns the M×N tensor `epilogue(sum(product(A[i, k], B[k, j]) for k), i, j)`, scheduled.

    Args:
        A: The M×K operand.
        B: The other, from `column_panels`.
        N: How many columns that has.
        product: A term, in the dtype of the sum.
        epilogue: An element of the result.
        reads: The tensors that the epilogue reads.
        tiling: The sizes of the loops.
    """
    (M, K), (panels, _, nr) = A.shape, B.shape
    assert isinstance(nr, int)
    mr, unroll, few_rows = tiling.rows, tiling.unroll, min(FEW_ROWS, tiling.rows)
    total, zero = product(A[0, 0], B[0, 0, 0]), te.const(0)

    tiles = te.derived_size(T.ceildiv(M, mr), "tiles")
    tile_bytes = te.max(K, 1) * mr * dtypes.itemsize(A.dtype)
    most_tiles = te.max(tiling.block_bytes // tile_bytes, MIN_BLOCK_TILES)
    blocks = te.derived_size(T.ceildiv(tiles, most_tiles), "blocks")
    block_tiles = te.derived_size(T.ceildiv(tiles, te.max(blocks, 1)), "block_tiles")

    # An unrolled step reads so many cache lines. It prefetches as many addresses, `pace` elements
    # apart, so that all of a block's tiles together go through the next panel once.
    lines = max(1, unroll * nr * dtypes.itemsize(B.dtype) // CACHE_LINE_BYTES)
    streams = min(tiling.streams, lines)
    pace = te.derived_size(T.ceildiv(unroll * nr // lines, te.max(block_tiles, 1)), "pace")

    def prefetch(panel: te.Expr, step: te.Expr, line: te.Expr) -> ir.Stmt:
        offset = (step * (lines // streams) + line // streams) * pace
        element = B[panel + 1, line % streams * (K // streams), offset].as_node()
        assert isinstance(element, ir.Load)
        return ir.Prefetch(element.buffer, element.indices)

    @T.macro
    def add_products(acc: BufferView, top: te.Expr, first: te.Expr, k: te.Expr) -> None:
        for panel in T.unroll(acc.shape[1] // nr):
            for i in T.unroll(acc.shape[0]):
                for j in T.vectorized(nr):
                    acc[i, panel * nr + j] += product(A[top + i, k], B[first + panel, k, j])

    @T.macro
    def microkernel(
        sums: BufferView, rows: int, top: te.Expr, first: te.Expr, turn: te.Expr | None
    ) -> None:
        acc = T.alloc_buffer((rows, sums.shape[1]), total.dtype, scope="local")
        for i in T.unroll(rows):
            for j in T.vectorized(sums.shape[1]):
                acc[i, j] = 0
        for group in T.serial(K // unroll):
            for step in T.unroll(unroll):
                add_products(acc, top, first, group * unroll + step)
            # These come last, since LLVM clusters the loads that follow one, and then spills them.
            if turn is not None and streams:
                for line in T.unroll(lines):
                    prefetch(first, turn * (K // unroll) + group, line)
        for k in T.serial(K // unroll * unroll, K):
            add_products(acc, top, first, k)
        for i in T.unroll(rows):
            for j in T.vectorized(sums.shape[1]):
                sums[i, j] = acc[i, j]

    @T.macro
    def store(
        C: BufferView, sums: BufferView, i: te.Expr, at: te.Expr, row: te.Expr, panel: te.Expr
    ) -> None:
        for j in T.vectorized(nr):
            if 0 <= row < M and 0 <= panel * nr + j < N:
                C[row, panel * nr + j] = epilogue(sums[i, at * nr + j], row, panel * nr + j)

    @T.macro
    def wide_tiles(C: BufferView, rows: int) -> None:
        count = mr // rows
        if rows == M:
            for task in T.parallel(T.ceildiv(panels, count)):
                first = T.min(task * count, panels - count)  # The last tile overlaps another.
                sums = T.alloc_buffer((rows, count * nr), total.dtype, scope="local")
                microkernel(sums, rows, 0, first, None)
                for i, at in T.grid(rows, count):
                    if first + at >= task * count:
                        store(C, sums, i, at, i, first + at)
        if rows > 1:
            wide_tiles(C, rows - 1)

    @T.macro
    def tile_of_height(
        sums: BufferView, rows: int, top: te.Expr, bottom: te.Expr, panel: te.Expr, turn: te.Expr
    ) -> None:
        if bottom - top == rows and 0 <= top <= M - rows:  # The latter spares the bounds checks.
            microkernel(sums, rows, top, panel, turn)
        elif rows > 1:
            tile_of_height(sums, rows - 1, top, bottom, panel, turn)

    @T.macro
    def multiply(C: BufferView) -> None:
        if few_rows >= M and panels >= mr:
            wide_tiles(C, few_rows)
        else:
            for task in T.parallel(blocks * panels):
                first, panel = task // panels * block_tiles, task % panels
                for turn in T.serial(T.min(block_tiles, tiles - first)):
                    top, bottom = (first + turn) * M // tiles, (first + turn + 1) * M // tiles
                    sums = T.alloc_buffer((mr, nr), total.dtype, scope="local")
                    tile_of_height(sums, mr, top, bottom, panel, turn)
                    for i in T.serial(T.min(bottom - top, mr)):
                        store(C, sums, i, 0, top + i, panel)

    def statements(_: list[te.Tensor], outputs: list[te.Tensor]) -> ir.Stmt:
        with Builder().active() as builder:
            multiply(BufferView(outputs[0].buffer))
        return builder.finish()

    dtype = epilogue(total, zero, zero).dtype
    C: te.Tensor = te.extern((M, N), [A, B, *reads], statements, "C", dtype)
    return C
