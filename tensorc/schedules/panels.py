"""A CPU multiplies by a matrix that was packed ahead of time, in panels that serve every M.

    for each block of rows:              it stays in L2
      for each panel:                    all of K by nr columns; threads share these
        for each chunk of K:             a long panel and the next would push the rows out of L2
          for each tile of rows:         it prefetches its share of the next chunk
            for k:                       the microkernel; after the last chunk, the epilogue

Nothing is packed on the way, and every sum is added in the order of k. Rows are shared evenly among
the tiles, and each height has its own microkernel, so none is padded. With a few rows, reading the
panels takes all the time. A tile then spans several, since one stream can't saturate the memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import cast

from tensorc import dtypes, ir, te
from tensorc import script as T
from tensorc.script.buffers import BufferView
from tensorc.script.builder import Builder

from .arguments import check_positive
from .packing import CACHE_LINE_BYTES, pack_word

FEW_ROWS = 3
MIN_BLOCK_TILES = 8  # With fewer, reading the panels again costs more than the rows from L3.
MAX_BLOCK_TILES = 32  # Their sums wait on the stack from one chunk to the next.
CHUNK_BYTES = 32 << 10  # of a panel

_Index = int | te.Expr


@dataclass(frozen=True)
class PanelTiling:
    """A PanelTiling has the numbers of a product by panels. None of them changes the packing.

    Attributes:
        rows: The most rows in a register tile.
        block_bytes: About how much of the left operand a block of rows holds.
        unroll: How many steps of k are unrolled.
        streams: At how many places at once the next chunk is prefetched, or 0.
    """

    rows: int
    block_bytes: int
    unroll: int = 4
    streams: int = 2

    def __post_init__(self) -> None:
        check_positive("a PanelTiling", rows=self.rows, unroll=self.unroll)


@dataclass(frozen=True)
class Shortcuts:
    """Shortcuts are faster ways to sum a step's `unroll` terms, which a panel's first steps allow.

    Attributes:
        sums: For each, the sum of a step's terms from its elements of A and of B.
        ends: How many of its steps each panel allows, by panel and shortcut. These never fall.
        order: The word of A that each row of B meets, by panel and k. It is unsigned.
    """

    sums: Sequence[Callable[[Sequence[te.Expr], Sequence[te.Expr]], te.Expr]]
    ends: te.Tensor
    order: te.Tensor


def in_words(
    element: Callable[[te.Expr], te.Expr],
    K: _Index,
    word: te.Expr,
    group: int,
    dtype: str = "int32",
) -> te.Expr:
    """Returns one step's elements along K, padded with zeros, as `te.packed_dot` takes them."""
    steps = [word * group + offset for offset in range(group)]
    return pack_word([te.if_then_else(k < K, element(k), 0) for k in steps], dtype)


def column_panels(
    element: Callable[[te.Expr, te.Expr], te.Expr], K: _Index, N: _Index, width: int, name: str
) -> te.Tensor:
    """Defines a K×N matrix as `[panel, k, lane]`, with zeros after its last column."""

    def padded(panel: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
        return te.if_then_else(panel * width + lane < N, element(k, panel * width + lane), 0)

    return te.compute(((N + width - 1) // width, K, width), padded, name)


def prefetch(element: te.Expr) -> ir.Stmt:
    """Returns the statement that prefetches an element, which needn't be in bounds."""
    load = element.as_node()
    assert isinstance(load, ir.Load)
    return ir.Prefetch(load.buffer, load.indices)


def multiply_panels(
    A: te.Tensor,
    B: te.Tensor,
    N: _Index,
    product: Callable[[te.Expr, te.Expr], te.Expr],
    epilogue: Callable[[te.Expr, te.Expr, te.Expr], te.Expr],
    reads: Sequence[te.Tensor],
    tiling: PanelTiling,
    shortcuts: Shortcuts | None = None,
    group: int = 1,
) -> te.Tensor:
    """Returns the M×N tensor `epilogue(sum(product(A[i, k], B[k, j]) for k), i, j)`, scheduled.

    Args:
        A: The M×K operand.
        B: The other, from `column_panels`.
        N: How many columns that has.
        product: A term, in the dtype of the sum.
        epilogue: An element of the result.
        reads: The tensors that the epilogue reads. Those with two dimensions are read at `i, j`.
        tiling: The sizes of the loops.
        shortcuts: What replaces `product` where it can.
        group: How many adjacent columns of A make the word that `product` takes.
    """
    (M, row_length), (panels, K, nr) = A.shape, B.shape
    assert isinstance(nr, int)
    mr, unroll, few_rows = tiling.rows, tiling.unroll, min(FEW_ROWS, tiling.rows)

    def left(row: te.Expr, panel: te.Expr, k: te.Expr) -> te.Expr:
        if shortcuts:  # The limit spares a bounds check.
            k = te.min(shortcuts.order[panel, k].astype("int64"), row_length // group - 1)
        parts = [A[row, k * group + at] for at in range(group)]  # LLVM joins their loads.
        return pack_word(parts, "uint32" if A.dtype == "uint8" else "int32")

    short_sums, zero = shortcuts.sums if shortcuts else (), te.const(0)
    total = product(left(zero, zero, zero), B[0, 0, 0])
    dtype = epilogue(total, zero, zero).dtype

    tiles = te.derived_size(T.ceildiv(M, mr), "tiles")
    fitting = tiling.block_bytes // (te.max(row_length, 1) * mr * dtypes.itemsize(A.dtype))
    most_tiles = te.min(te.max(fitting, MIN_BLOCK_TILES), MAX_BLOCK_TILES)
    blocks = te.derived_size(T.ceildiv(tiles, most_tiles), "blocks")
    block_tiles = te.derived_size(T.ceildiv(tiles, te.max(blocks, 1)), "block_tiles")

    # A step is `unroll` values of k. The chunks are about equally long.
    steps, step_bytes = K // unroll, unroll * nr * dtypes.itemsize(B.dtype)
    most_steps = max(1, CHUNK_BYTES // step_bytes)
    chunks = te.derived_size(te.max(T.ceildiv(steps, most_steps), 1), "chunks")
    chunk_steps = te.derived_size(T.ceildiv(steps, chunks), "chunk_steps")

    # A step reads so many cache lines. It prefetches as many addresses, `pace` elements apart, so
    # that all of a block's tiles together go through the next chunk once.
    lines = max(1, step_bytes // CACHE_LINE_BYTES)
    streams = min(tiling.streams, lines)
    pace = te.derived_size(T.ceildiv(unroll * nr // lines, te.max(block_tiles, 1)), "pace")

    def prefetch_chunk(panel: te.Expr, start: _Index, done: te.Expr, line: te.Expr) -> ir.Stmt:
        """Prefetches for the `done`th step. After a panel's end comes the next panel."""
        k = start * unroll + line % streams * (chunk_steps * unroll // streams)
        return prefetch(B[panel, k, (done * (lines // streams) + line // streams) * pace])

    def prefetch_row(C: BufferView, row: te.Expr, panel: te.Expr) -> ir.Stmt:
        """Prefetches for the epilogue, whose rows are too far apart for the CPU to foresee."""
        matrices: list[BufferView | te.Tensor] = [C, *(one for one in reads if len(one.shape) == 2)]
        # Where rows aren't aligned, their first line came with the panel before.
        ends = range(nr - 1, -1, -(CACHE_LINE_BYTES // dtypes.itemsize(dtype)))
        return ir.block(*(prefetch(one[row, panel * nr + j]) for one in matrices for j in ends))

    @T.macro
    def add_products(acc: BufferView, top: te.Expr, first: te.Expr, k: te.Expr) -> None:
        for panel in T.unroll(acc.shape[1] // nr):
            for i in T.unroll(acc.shape[0]):
                for j in T.vectorized(nr):
                    at = first + panel
                    acc[i, panel * nr + j] += product(left(top + i, at, k), B[at, k, j])

    def step_sum(way: int, row: te.Expr, panel: te.Expr, step: te.Expr, j: te.Expr) -> te.Expr:
        ks = [step * unroll + k for k in range(unroll)]
        return short_sums[way]([left(row, panel, k) for k in ks], [B[panel, k, j] for k in ks])

    @T.macro
    def add_step(acc: BufferView, top: te.Expr, first: te.Expr, step: te.Expr, way: int) -> None:
        if way == len(short_sums):
            for k in T.unroll(unroll):
                add_products(acc, top, first, step * unroll + k)
        else:
            for panel in T.unroll(acc.shape[1] // nr):
                for i in T.unroll(acc.shape[0]):
                    for j in T.vectorized(nr):
                        acc[i, panel * nr + j] += step_sum(way, top + i, first + panel, step, j)

    def end_of(way: int, acc: BufferView, first: te.Expr, start: _Index, end: _Index) -> _Index:
        """Returns where a way's steps end in all of a tile's panels. The last way is `product`."""
        if shortcuts is None or not 0 <= way < len(short_sums):
            return start if way < 0 else end
        spanned = range(cast(int, acc.shape[1]) // nr)
        ends = [shortcuts.ends[first + panel, way].astype("int64") for panel in spanned]
        return te.max(start, reduce(te.min, ends, end))

    @T.macro
    def add_steps(
        acc: BufferView,
        top: te.Expr,
        first: te.Expr,
        span: tuple[_Index, _Index],
        turn: te.Expr | None,
        way: int,
    ) -> None:
        """Adds the steps that take this way or an earlier one. With a `turn`, it prefetches."""
        start, end = span
        if way > 0:
            add_steps(acc, top, first, span, turn, way - 1)
        for step in T.serial(end_of(way - 1, acc, first, *span), end_of(way, acc, first, *span)):
            if shortcuts is None or 0 <= step < steps:  # The latter spares the bounds checks.
                add_step(acc, top, first, step, way)
            # These come last, since LLVM clusters the loads that follow one, and then spills them.
            if turn is not None and streams:
                for line in T.unroll(lines):
                    prefetch_chunk(first, end, turn * (end - start) + step - start, line)

    @T.macro
    def microkernel(
        sums: BufferView,
        rows: int,
        top: te.Expr,
        first: te.Expr,
        chunk: te.Expr | None,
        turn: te.Expr,
    ) -> None:
        """Adds a chunk's products to `sums[turn]`. With no chunk it takes all of K."""
        width = sums.shape[2]
        acc = T.alloc_buffer((rows, width), total.dtype, scope="local")
        start = 0 if chunk is None else chunk * chunk_steps
        end = steps if chunk is None else T.min(start + chunk_steps, steps)
        for i in T.unroll(rows):
            for j in T.vectorized(width):
                acc[i, j] = 0
        if chunk is not None and chunk > 0:
            for i in T.unroll(rows):
                for j in T.vectorized(width):
                    acc[i, j] = sums[turn, i, j]
        add_steps(acc, top, first, (start, end), None if chunk is None else turn, len(short_sums))
        if chunk is None or chunk == chunks - 1:
            for k in T.serial(steps * unroll, K):
                add_products(acc, top, first, k)
        for i in T.unroll(rows):
            for j in T.vectorized(width):
                sums[turn, i, j] = acc[i, j]

    @T.macro
    def store(
        C: BufferView, sums: BufferView, at: tuple[_Index, ...], row: te.Expr, panel: te.Expr
    ) -> None:
        """Finishes a row of a panel, from the sums that start at the indices `at`."""
        for j in T.vectorized(nr):
            if 0 <= row < M and 0 <= panel * nr + j < N:
                column = panel * nr + j
                C[row, column] = epilogue(sums[at[0], at[1], at[2] + j], row, column)

    @T.macro
    def wide_tiles(C: BufferView, rows: int) -> None:
        count = mr // rows
        if rows == M:
            for task in T.parallel(T.ceildiv(panels, count)):
                first = T.min(task * count, panels - count)  # The last tile overlaps another.
                sums = T.alloc_buffer((1, rows, count * nr), total.dtype, scope="local")
                microkernel(sums, rows, 0, first, None, 0)
                for i, part in T.grid(rows, count):
                    if first + part >= task * count:
                        store(C, sums, (0, i, part * nr), i, first + part)
        if rows > 1:
            wide_tiles(C, rows - 1)

    @T.macro
    def tile_of_height(
        sums: BufferView,
        rows: int,
        top: te.Expr,
        bottom: te.Expr,
        panel: te.Expr,
        chunk: te.Expr,
        turn: te.Expr,
    ) -> None:
        if bottom - top == rows and 0 <= top <= M - rows:  # The latter spares the bounds checks.
            microkernel(sums, rows, top, panel, chunk, turn)
        elif rows > 1:
            tile_of_height(sums, rows - 1, top, bottom, panel, chunk, turn)

    @T.macro
    def multiply(C: BufferView) -> None:
        if few_rows >= M and panels >= mr:
            wide_tiles(C, few_rows)
        else:
            for task in T.parallel(blocks * panels):
                first, panel = task // panels * block_tiles, task % panels
                turns = T.min(T.min(block_tiles, tiles - first), MAX_BLOCK_TILES)
                sums = T.alloc_buffer((MAX_BLOCK_TILES, mr, nr), total.dtype, scope="local")
                for chunk, turn in T.grid(chunks, turns):
                    top, bottom = (first + turn) * M // tiles, (first + turn + 1) * M // tiles
                    if chunk == chunks - 1:
                        for i in T.unroll(mr):
                            prefetch_row(C, top + i, panel)
                    tile_of_height(sums, mr, top, bottom, panel, chunk, turn)
                    if chunk == chunks - 1:
                        for i in T.serial(T.min(bottom - top, mr)):
                            store(C, sums, (turn, i, 0), top + i, panel)

    def statements(_: list[te.Tensor], outputs: list[te.Tensor]) -> ir.Stmt:
        with Builder().active() as builder:
            multiply(BufferView(outputs[0].buffer))
        return builder.finish()

    inputs = [A, B, *reads, *([shortcuts.ends, shortcuts.order] if shortcuts else [])]
    C: te.Tensor = te.extern((M, N), inputs, statements, "C", dtype)
    return C
