"""This GEMM runs on Hopper's tensor cores with `wgmma`, which reads operands in shared memory.

Each warpgroup keeps 64 rows of the block's accumulator. Blocks of A and B stream through several
stages, and one stage is multiplied while later ones are fetched.
"""

from dataclasses import dataclass

from tensorc import te
from tensorc.ir import PANEL_BYTES, WARP_SIZE, WARPS_PER_WARPGROUP
from tensorc.schedules.arguments import check_pairs, check_types
from tensorc.schedules.contraction import Contraction
from tensorc.target.gpu import REGISTERS_PER_BLOCK, Gpu

from .mma import (
    MMA_TILE,
    WarpTiles,
    accumulate_in_blocks,
    split_reduced_axis,
    suits_tensor_cores,
    tensor_core_product,
)
from .operands import Matrix, schedule_fetch

GROUP_ROWS = WARPS_PER_WARPGROUP * MMA_TILE
OTHER_REGISTERS = 40  # besides a thread's accumulators


@dataclass(frozen=True)
class WgmmaTiling:
    """A WgmmaTiling has the numbers of `schedule_wgmma_gemm`.

    Attributes:
        block: The rows and the columns that a block computes: multiples of 64, up to 256 columns.
        stages: The depth of the software pipeline. From 3, one step's `wgmma` overlap the next.
        split_k: How many blocks share K. If several, a second kernel adds their results.
        pack: The operands to pack, as for `MmaTiling`. Pack one that gathers its elements, as a
            convolution's does: fetching such large blocks of it takes minutes to compile.
    """

    block: tuple[int, int] = (128, 256)
    stages: int = 4
    split_k: int = 1
    pack: str = ""

    def __post_init__(self) -> None:
        check_pairs("WgmmaTiling", block=self.block)

    @property
    def block_threads(self) -> int:
        """This is the number of threads in a block."""
        return self.block[0] // MMA_TILE * WARP_SIZE

    def fits(self, contraction: Contraction, gpu: Gpu) -> bool:
        """Returns whether a GPU's warpgroups can compute a contraction, and have room for this.

        Args:
            contraction: What is to be computed.
            gpu: The limits, from `Target.gpu`.
        """
        block_m, block_n = self.block
        return (
            gpu.capability == 90
            and self.stages * (block_m + block_n) * PANEL_BYTES <= gpu.max_shared_bytes
            and block_m * block_n + OTHER_REGISTERS * self.block_threads <= REGISTERS_PER_BLOCK
            and suits_tensor_cores(contraction)
        )


@check_types
def schedule_wgmma_gemm(
    s: te.Schedule, contraction: Contraction, tiling: WgmmaTiling, epilogue: te.Stage | None = None
) -> None:
    """Schedules a contraction on the tensor cores of sm_90, with `wgmma`.

    Args:
        s: The schedule.
        contraction: A sum of products of float16 or bfloat16 in float32, or of int8 in int32.
        tiling: The sizes of the blocks.
        epilogue: A stage to run in the same kernel, as for `schedule_simt_gemm`.
    """
    block_m, block_n = tiling.block
    if block_m % GROUP_ROWS or block_n % GROUP_ROWS:
        reason = f"a block's rows and columns are multiples of {GROUP_ROWS}"
        raise contraction.stage.error("tile", None, reason)
    block = (block_m, block_n, PANEL_BYTES)
    product = tensor_core_product(s, contraction, epilogue, block, tiling.split_k, tiling.pack)
    [a], [b], warps = product.a, product.b, warpgroup_tiles(tiling.block)
    acc = accumulate_in_blocks(product, a, b, warps)
    k_block = multiply_in_warpgroups(acc, a, b, block_n)
    for shared in (a, b):
        schedule_fetch(s, shared, (acc, k_block), warps.thread_axes, tiling.stages)


def warpgroup_tiles(block: tuple[int, int]) -> WarpTiles:
    """Gives each warp 16 whole rows of a block."""
    warps = [("threadIdx.z", block[0] // GROUP_ROWS), ("threadIdx.y", WARPS_PER_WARPGROUP)]
    return WarpTiles(warps, [], (MMA_TILE, block[1]))


def multiply_in_warpgroups(acc: te.Stage, a: Matrix, b: Matrix, columns: int) -> te.IterVar:
    """Computes the accumulator with `wgmma`. Returns its loop over the blocks of K."""
    k_block, k_step, k_mma = split_reduced_axis(acc, a)
    *_, i, j = acc.op.axis
    acc.reorder(k_block, k_step, i, j, k_mma)
    acc.unroll(k_step)
    transposes = not a.is_k_major, not b.is_k_major
    acc.tensorize(i, te.mma.multiply_shared(a.tensor.dtype, columns, *transposes))
    return k_block
