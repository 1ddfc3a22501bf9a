"""This GEMM feeds Hopper's `wgmma` by TMA, from a producer warpgroup, in persistent blocks.

Each block takes every n-th tile of the result, in an order that keeps the operands in L2. Its
pipeline runs on from one tile into the next, so the loads don't stop for an epilogue. The blocks of
a cluster take tiles that lie one below another, and share the loads of B.
"""

from dataclasses import dataclass

from tensorc import dtypes, ir, te
from tensorc.schedules.arguments import check_pairs, check_positive, check_types
from tensorc.schedules.contraction import Contraction
from tensorc.schedules.loops import AttachPoint
from tensorc.target.gpu import Gpu, register_budget

from .mma import WarpTiles, place_accumulator, suits_tensor_cores, tensor_core_product
from .operands import VECTOR_BYTES, Size, bind_threads, schedule_packing
from .product import StoreLoops
from .wgmma import GROUP_ROWS, OTHER_REGISTERS, multiply_in_warpgroups, warpgroup_tiles

MAX_BLOCK_SIDE = 256
MBARRIER_BYTES = 8


@dataclass(frozen=True)
class TmaTiling:
    """A TmaTiling has the numbers of `schedule_tma_gemm`.

    Attributes:
        block: The rows and the columns of a tile: multiples of 64, up to 256.
        stages: The depth of the software pipeline, which is at least 2.
        split_k: How many tiles share K. If several, a second kernel adds their results.
        pack: The operands to pack, as for `MmaTiling`. One that TMA can't read is packed anyway:
            always if it has a prologue or gathers its elements, and otherwise in the calls where
            its rows aren't multiples of 16 bytes.
        group: About how many rows of clusters' tiles are walked together, a column at a time.
        cluster: The blocks in a cluster, which multicast B to each other: 1, 2 or 4.
        tma_store: Whether a tile goes through shared memory, for TMA to store in the background.
            It has no effect with split-K, if the result's last axes aren't the tile's, or if the
            tile's rows aren't multiples of 128 bytes.
        multiprocessors: The most blocks to launch, which should be `Gpu.multiprocessors`.
    """

    block: tuple[int, int] = (128, 256)
    stages: int = 4
    split_k: int = 1
    pack: str = ""
    group: int = 8
    cluster: int = 1
    tma_store: bool = False
    multiprocessors: int = 132

    def __post_init__(self) -> None:
        check_pairs("TmaTiling", block=self.block)

    @property
    def block_threads(self) -> int:
        """This is the number of threads in a block, with the producer's."""
        return (self.block[0] // GROUP_ROWS + 1) * ir.WARPGROUP_SIZE

    def fits(self, contraction: Contraction, gpu: Gpu, epilogue: te.Stage | None = None) -> bool:
        """Returns whether a GPU has TMA and `wgmma` for a contraction, and room for this.

        Args:
            contraction: What is to be computed.
            gpu: The limits, from `Target.gpu`.
            epilogue: The stage that is stored, whose dtype sets the room that `tma_store` takes.
        """
        (block_m, block_n), result = self.block, (epilogue or contraction.stage).op.outputs[0]
        shared = self.stages * ((block_m + block_n) * ir.PANEL_BYTES + 2 * MBARRIER_BYTES)
        if self.tma_store and self.split_k == 1:
            shared += block_m * block_n * dtypes.itemsize(result.dtype)
        *_, registers = register_budget(max(1, block_m // GROUP_ROWS))
        return (
            gpu.capability == ir.HOPPER
            and max(self.block) <= MAX_BLOCK_SIDE
            and shared + 2 * VECTOR_BYTES <= gpu.max_shared_bytes
            and block_n // 2 + OTHER_REGISTERS <= registers
            and suits_tensor_cores(contraction)
        )


@check_types
def schedule_tma_gemm(
    s: te.Schedule, contraction: Contraction, tiling: TmaTiling, epilogue: te.Stage | None = None
) -> None:
    """Schedules a contraction on the tensor cores of sm_90, with TMA and `wgmma`.

    Args:
        s: The schedule.
        contraction: A sum of products of float16 or bfloat16 in float32, or of int8 in int32.
        tiling: The sizes of the tiles, and how blocks share them.
        epilogue: A stage to run in the same kernel, as for `schedule_simt_gemm`.
    """
    _check(contraction.stage, tiling)
    block_m, block_n = tiling.block
    # M is padded to whole clusters, so that all their blocks take the same steps.
    padding = (block_m * tiling.cluster, block_n, ir.PANEL_BYTES)
    product = tensor_core_product(
        s, contraction, epilogue, padding, tiling.split_k, tiling.pack, for_tma=True
    )
    [a], [b], warps = product.a, product.b, warpgroup_tiles(tiling.block)
    [acc] = product.accumulate([a], [b])
    row_bytes = block_n * dtypes.itemsize(product.result.op.outputs[0].dtype)
    if tiling.tma_store and product.stores_matrices and row_bytes % ir.PANEL_BYTES == 0:
        place_accumulator(s, acc, acc, _store_by_tma(s, product.store([acc]), warps, tiling))
    else:
        stored = warps.stored(product, acc)
        store = product.store([stored])
        i_block, j_block, warp = warps.schedule_stores(store, is_regrouped=stored is not acc)
        _walk_tiles(store, i_block, j_block, tiling)
        place_accumulator(s, acc, stored, (store.stage, warp))

    k_block = multiply_in_warpgroups(s[acc], a, b, block_n)
    for matrix in (a, b):
        stage = s[matrix.tensor]
        stage.set_scope("shared")
        stage.compute_at(s[acc], k_block)
        stage.double_buffer(tiling.stages)
        stage.tma_load()
        schedule_packing(s, matrix)


def _check(stage: te.Stage, tiling: TmaTiling) -> None:
    check_positive("TmaTiling", group=tiling.group, multiprocessors=tiling.multiprocessors)
    if any(side % GROUP_ROWS or side > MAX_BLOCK_SIDE for side in tiling.block):
        reason = f"a block's rows and columns are multiples of {GROUP_ROWS}, up to {MAX_BLOCK_SIDE}"
        raise stage.error("tile", None, reason)
    if tiling.stages < 2 or tiling.cluster not in (1, 2, 4):
        raise stage.error("tile", None, "TMA needs 2 stages or more, and clusters of 1, 2 or 4")


def _walk_tiles(
    store: StoreLoops, i_block: te.IterVar, j_block: te.IterVar, tiling: TmaTiling
) -> te.IterVar:
    """Deals the tiles out to persistent blocks. Returns the innermost loop over tiles."""
    stage = store.stage
    i_cluster, rank = stage.split(i_block, tiling.cluster)
    # Groups of nearly equal height leave the fewest gaps in the last one.
    groups = _factor((i_cluster.extent + tiling.group - 1) // tiling.group, "groups")
    i_group, i_member = stage.split(i_cluster, nparts=groups)
    stage.reorder(i_group, j_block, i_member, rank)
    tile = stage.fuse(*store.outer, i_group, j_block, i_member)
    clusters = max(1, tiling.multiprocessors // tiling.cluster)
    wave, cluster = stage.split(tile, _factor(te.min(tile.extent, clusters), "clusters"))
    wave.name, cluster.name, i_member.name = "wave", "cluster", "group"  # for printed loops
    if tiling.cluster > 1:
        stage.bind_cluster(rank)
    stage.bind(cluster, te.thread_axis("blockIdx.y" if tiling.cluster > 1 else "blockIdx.x"))
    return rank


def _factor(formula: Size, name: str) -> Size:
    """Returns a size to split by. A split takes a symbolic 0 for 1, but refuses a constant one."""
    size = te.derived_size(formula, name)
    return max(size, 1) if isinstance(size, int) else size


def _store_by_tma(
    s: te.Schedule, store: StoreLoops, warps: WarpTiles, tiling: TmaTiling
) -> AttachPoint:
    """Has the epilogue write a shared tile, and TMA store that. Returns its loop over warps."""
    stage, result = store.stage, store.stage.op.outputs[0]
    shared = s[s.cache_write(result, "shared")]
    *outer, i, j = shared.op.axis
    *_, warp = warps.schedule_stores(StoreLoops(shared, outer, i, j), is_regrouped=False)

    *outer, i, j = stage.op.axis
    i_block, j_block, i, j = stage.tile(i, j, *tiling.block)
    shared.compute_at(stage, _walk_tiles(StoreLoops(stage, outer, i, j), i_block, j_block, tiling))
    stage.tma_store()
    bind_threads(stage, stage.fuse(i, j), warps.thread_axes)  # for rows that TMA can't store
    return shared, warp
