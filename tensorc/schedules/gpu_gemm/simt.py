"""The SIMT GEMM runs on any GPU: blocks in shared memory, and a register tile in each thread.

A thread's tile is made of 4×4 subtiles that lie a whole block of threads apart, so that
neighbouring threads read neighbouring vectors of shared memory, and write those of the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorc import dtypes, te
from tensorc.schedules.arguments import check_pairs, check_positive, check_types
from tensorc.schedules.blocks import bind_blocks
from tensorc.schedules.contraction import Contraction, Operand
from tensorc.target.gpu import REGISTERS_PER_BLOCK, Gpu

from .operands import VECTOR_BYTES, Matrix, schedule_fetch
from .product import Product

SUBTILE = 4
MAX_TILE_REGISTERS = 168  # for a thread's accumulators and operands, of 255
OTHER_REGISTERS = 48  # for addresses and counters
MAX_UNROLLED_TERMS = 2048


@dataclass(frozen=True)
class SimtTiling:
    """A SimtTiling has the numbers of `schedule_simt_gemm`.

    Attributes:
        threads: The threads in a block, along the rows and along the columns.
        tile: The rows and the columns that a thread computes: each up to 4, or a multiple of 4.
        block_k: How much of K is fetched to shared memory at once.
        thread_k: How much of that a thread loads to registers at once.
        unroll: Whether all of a block's K is unrolled.
        stages: The depth of the software pipeline.
        split_k: How many blocks share K. If several, a second kernel combines their results.
        pack: `"a"`, `"b"`, `"ab"` or `""`: the operands that a kernel of their own first computes
            into global memory, padded, and with K as the outer dimension.
    """

    threads: tuple[int, int] = (8, 16)
    tile: tuple[int, int] = (4, 4)
    block_k: int = 8
    thread_k: int = 4
    unroll: bool = True
    stages: int = 2
    split_k: int = 1
    pack: str = ""

    def __post_init__(self) -> None:
        check_pairs("SimtTiling", threads=self.threads, tile=self.tile)
        check_positive("SimtTiling", block_k=self.block_k, thread_k=self.thread_k)

    @property
    def block(self) -> tuple[int, int]:
        """These are the rows and the columns that a block computes."""
        return self.threads[0] * self.tile[0], self.threads[1] * self.tile[1]

    @property
    def block_threads(self) -> int:
        """This is the number of threads in a block."""
        return self.threads[0] * self.threads[1]

    def fits(self, contraction: Contraction, gpu: Gpu) -> bool:
        """Returns whether a GPU has the threads, the shared memory and the registers for it.

        Args:
            contraction: What is to be computed.
            gpu: The limits, from `Target.gpu`.
        """
        (threads_m, threads_n), (tile_m, tile_n) = self.threads, self.tile
        stage_bytes = 0
        tile_bytes = tile_m * tile_n * sum(_bytes(x.dtype) for x in contraction.definition.values)
        sides = contraction.a, contraction.b
        for operands, block, tile in zip(sides, self.block, self.tile, strict=True):
            for one in operands:
                row_bytes = self.block_k * dtypes.itemsize(one.narrow.dtype)
                stage_bytes += block * max(row_bytes, VECTOR_BYTES)
                tile_bytes += tile * self.thread_k * _bytes(one.dtype)
        registers = tile_bytes // 4
        terms = tile_m * tile_n * max(len(contraction.definition.values), *map(len, sides))
        return (
            self.block_threads <= gpu.max_threads
            and threads_m <= gpu.max_block[1]
            and threads_n <= gpu.max_block[0]
            and self.stages * stage_bytes <= gpu.max_shared_bytes
            and (not self.unroll or self.block_k * terms <= MAX_UNROLLED_TERMS)
            and registers <= MAX_TILE_REGISTERS
            and (registers + OTHER_REGISTERS) * self.block_threads <= REGISTERS_PER_BLOCK
        )


@check_types
def schedule_simt_gemm(
    s: te.Schedule, contraction: Contraction, tiling: SimtTiling, epilogue: te.Stage | None = None
) -> None:
    """Schedules a contraction on any GPU, with any combiner and reducer.

    Args:
        s: The schedule.
        contraction: One of its stages, as `Contraction.of` reads it.
        tiling: The sizes of the blocks and the tiles.
        epilogue: An elementwise stage that is its only reader. It then runs in the same kernel, and
            the contraction isn't stored.
    """
    if any(size > SUBTILE and size % SUBTILE for size in tiling.tile):
        reason = f"each side of a thread's tile is up to {SUBTILE}, or a multiple of it"
        raise contraction.stage.error("tile", None, reason)
    (threads_m, threads_n), (tile_m, tile_n) = tiling.threads, tiling.tile
    block = (*tiling.block, tiling.block_k)
    product = Product(s, contraction, epilogue, block, tiling.split_k, tiling.pack, False)
    a_local = _local_copies(product.a, contraction.a)
    b_local = _local_copies(product.b, contraction.b)
    sums = product.accumulate(a_local, b_local)

    store, outer, i, j = product.store(sums)
    i_block, i_subtile, i_thread, i_row = _split_for_threads(store, i, threads_m, tile_m)
    j_block, j_subtile, j_thread, j_lane = _split_for_threads(store, j, threads_n, tile_n)
    store.reorder(i_block, j_block, i_subtile, j_subtile, i_thread, j_thread, i_row, j_lane)
    bind_blocks(store, store.fuse(*outer, i_block, j_block))
    store.bind(i_subtile, te.thread_axis("vthread"))
    store.bind(j_subtile, te.thread_axis("vthread"))
    store.bind(i_thread, te.thread_axis("threadIdx.y"))
    store.bind(j_thread, te.thread_axis("threadIdx.x"))
    store.unroll(i_row)
    store.vectorize(j_lane)

    acc = s[sums[0]]
    acc.set_scope("local")
    acc.compute_at(store, j_thread)
    k_block, k_inner = acc.split(acc.op.reduce_axis[0], tiling.block_k)
    k_group, k_step = acc.split(k_inner, tiling.thread_k)
    acc.reorder(k_block, k_group, k_step, *acc.op.axis)
    if tiling.unroll:
        acc.unroll(k_group)
    for axis in (k_step, *acc.op.axis):
        acc.unroll(axis)

    thread_axes = [("threadIdx.y", threads_m), ("threadIdx.x", threads_n)]
    for shared, local in zip(product.a + product.b, a_local + b_local, strict=True):
        schedule_fetch(s, shared, (acc, k_block), thread_axes, tiling.stages)
        if shared.is_k_major:
            s[shared.tensor].swizzle()
        stage = s[local.tensor]
        stage.set_scope("local")
        # Each is read in vectors: several steps of K at once if it is K-major, and else one.
        stage.compute_at(acc, k_group if shared.is_k_major else k_step)
        stage.unroll(stage.op.axis[-2])
        stage.vectorize(stage.op.axis[-1])


def _bytes(dtype: str) -> int:
    """Returns how much of the registers a value takes."""
    return max(dtypes.itemsize(dtype), 4)


def _local_copies(shared: Sequence[Matrix], operands: Sequence[Operand]) -> list[Matrix]:
    pairs = zip(shared, operands, strict=True)
    return [one.copy(f"{one.tensor.name}_local", operand.dtype) for one, operand in pairs]


def _split_for_threads(
    stage: te.Stage, axis: te.IterVar, threads: int, tile: int
) -> list[te.IterVar]:
    """Returns loops over blocks, subtiles, threads, and a thread's part of a subtile."""
    rest, inner = stage.split(axis, min(tile, SUBTILE))
    rest, thread = stage.split(rest, threads)
    return [*stage.split(rest, max(1, tile // SUBTILE)), thread, inner]
