"""This GEMM runs on NVIDIA's tensor cores with `mma.sync`, from Ampere on.

Blocks of A and B stream through several stages of swizzled shared memory. Each warp loads
fragments of them with `ldmatrix`, and keeps its part of the accumulator in 16×16 tiles.

The GEMMs for Hopper have the same operands, accumulator and stores, and take them from here.
"""

from dataclasses import dataclass, replace

from tensorc import dtypes, te
from tensorc.ir import K_STEP_BYTES, WARP_SIZE
from tensorc.schedules.arguments import check_pairs, check_types
from tensorc.schedules.contraction import Contraction
from tensorc.schedules.loops import AttachPoint, register_tile
from tensorc.target import Gpu
from tensorc.te.mma import ACCUMULATOR_DTYPES

from .operands import VECTOR_BYTES, Matrix, ThreadAxes, bind_threads, is_k_major, schedule_fetch
from .product import Product, StoreLoops, matrices

MMA_TILE = 16  # a fragment's size along M and N
MAX_ACCUMULATORS = 128  # in a thread's registers
MAX_FETCHES = 16  # the vectors that a thread copies for each block of K


@dataclass(frozen=True)
class MmaTiling:
    """An MmaTiling has the numbers of `schedule_mma_gemm`.

    Attributes:
        warps: The warps in a block, along the rows and along the columns.
        tile: The rows and the columns that a warp computes, which are multiples of 16.
        block_k_bytes: How much of K is fetched to shared memory at once: a multiple of 32 bytes.
        stages: The depth of the software pipeline.
        split_k: How many blocks share K. If several, a second kernel adds their results.
        pack: `"a"`, `"b"`, `"ab"` or `""`: the operands that a kernel of their own first computes
            into global memory, padded. An int8 operand that isn't contiguous along K always is.
    """

    warps: tuple[int, int] = (2, 4)
    tile: tuple[int, int] = (64, 32)
    block_k_bytes: int = 64
    stages: int = 4
    split_k: int = 1
    pack: str = ""

    def __post_init__(self) -> None:
        check_pairs("MmaTiling", warps=self.warps, tile=self.tile)

    @property
    def block(self) -> tuple[int, int]:
        """These are the rows and the columns that a block computes."""
        return self.warps[0] * self.tile[0], self.warps[1] * self.tile[1]

    @property
    def block_threads(self) -> int:
        """This is the number of threads in a block."""
        return self.warps[0] * self.warps[1] * WARP_SIZE

    def fits(self, contraction: Contraction, gpu: Gpu) -> bool:
        """Returns whether a GPU's tensor cores can compute a contraction, and have room for this.

        Args:
            contraction: What is to be computed.
            gpu: The limits, from `Target.gpu`.
        """
        stage_bytes = sum(self.block) * self.block_k_bytes
        return (
            gpu.capability >= 80
            and self.block_threads <= gpu.max_threads
            and self.stages * stage_bytes <= gpu.max_shared_bytes
            and self.tile[0] * self.tile[1] // WARP_SIZE <= MAX_ACCUMULATORS
            and stage_bytes // VECTOR_BYTES <= MAX_FETCHES * self.block_threads
            and suits_tensor_cores(contraction)
        )


@check_types
def schedule_mma_gemm(
    s: te.Schedule, contraction: Contraction, tiling: MmaTiling, epilogue: te.Stage | None = None
) -> None:
    """Schedules a contraction on the tensor cores of sm_80 or later, with `mma.sync`.

    Args:
        s: The schedule.
        contraction: A sum of products of float16 or bfloat16 in float32, or of int8 in int32.
        tiling: The sizes of the blocks and the tiles.
        epilogue: A stage to run in the same kernel, as for `schedule_simt_gemm`.
    """
    if any(size % MMA_TILE for size in tiling.tile) or tiling.block_k_bytes % K_STEP_BYTES:
        reason = f"a warp's tile is made of {MMA_TILE}×{MMA_TILE}, and K of {K_STEP_BYTES} bytes"
        raise contraction.stage.error("tile", None, reason)
    block = (*tiling.block, tiling.block_k_bytes)
    product = tensor_core_product(s, contraction, epilogue, block, tiling.split_k, tiling.pack)
    [a], [b] = product.a, product.b
    a_fragment = _fragment(product, a, product.padded_m, "A_fragment")
    b_fragment = _fragment(product, b, product.padded_n, "B_fragment")

    m_axis, n_axis = ("threadIdx.z", tiling.warps[0]), ("threadIdx.y", tiling.warps[1])
    warps = WarpTiles([m_axis], [n_axis], tiling.tile)
    acc = accumulate_in_blocks(product, a_fragment, b_fragment, warps)
    k_block, k_step, k_mma = split_reduced_axis(acc, a)
    i_tile, j_tile, i, j = acc.tile(acc.op.axis[-2], acc.op.axis[-1], MMA_TILE, MMA_TILE)
    acc.reorder(k_block, k_step, i_tile, j_tile, i, j, k_mma)
    for axis in (k_step, i_tile, j_tile):
        acc.unroll(axis)
    acc.tensorize(i, te.mma.multiply(a.tensor.dtype))

    for shared, fragment, scope in ((a, a_fragment, "mma.a"), (b, b_fragment, "mma.b")):
        schedule_fetch(s, shared, (acc, k_block), warps.thread_axes, tiling.stages)
        s[shared.tensor].swizzle()
        stage = s[fragment.tensor]
        stage.set_scope(scope)
        stage.compute_at(acc, k_step)
        i_tile, _, i, _ = stage.tile(stage.op.axis[-2], stage.op.axis[-1], MMA_TILE, k_mma.extent)
        stage.unroll(i_tile)
        stage.tensorize(i, te.mma.load(scope, shared.tensor.dtype, not shared.is_k_major))


def _fragment(product: Product, shared: Matrix, size: int | te.Expr, name: str) -> Matrix:
    shape = (*product.batch, size, product.padded_k)
    [fragment] = matrices(shape, lambda n, i, k: [shared(n, i, k)], name)
    return replace(shared, tensor=fragment, is_k_major=True)


def suits_tensor_cores(contraction: Contraction) -> bool:
    """Returns whether it is what tensor cores compute, with no loss of precision."""
    a, b = contraction.a[0].narrow.dtype, contraction.b[0].narrow.dtype
    is_widened = a == b and ACCUMULATOR_DTYPES.get(a) == contraction.dtype
    return is_widened and contraction.is_sum_of_products


def tensor_core_product(
    s: te.Schedule,
    contraction: Contraction,
    epilogue: te.Stage | None,
    block: tuple[int, int, int],
    split_k: int,
    pack: str,
    for_tma: bool = False,
) -> Product:
    """Returns the product for tensor cores. The block's K is in bytes."""
    if not suits_tensor_cores(contraction):
        reason = "they sum products of float16 or bfloat16 in float32, or of int8 in int32"
        raise contraction.stage.error("use tensor cores for", None, reason)
    [a], [b] = contraction.a, contraction.b
    itemsize = dtypes.itemsize(a.narrow.dtype)
    if itemsize == 1 and pack in ("", "a", "b"):  # tensor cores transpose only 16-bit elements
        pack = "".join(x for x, one in (("a", a), ("b", b)) if x in pack or not is_k_major(one))
    pack_k_major = True if itemsize == 1 else None
    block = (*block[:2], block[2] // itemsize)
    return Product(s, contraction, epilogue, block, split_k, pack, pack_k_major, for_tma)


def split_reduced_axis(acc: te.Stage, a: Matrix) -> tuple[te.IterVar, te.IterVar, te.IterVar]:
    """Returns loops over the blocks of K, a block's instructions, and the K of one instruction."""
    k_block, k_inner = acc.split(acc.op.reduce_axis[0], a.block[1])
    return k_block, *acc.split(k_inner, K_STEP_BYTES // dtypes.itemsize(a.tensor.dtype))


@dataclass(frozen=True)
class WarpTiles:
    """WarpTiles share a block's accumulator among its warps, which each keep and store a `tile`."""

    along_m: ThreadAxes  # the thread axes that count warps along M
    along_n: ThreadAxes
    tile: tuple[int, int]

    @property
    def thread_axes(self) -> ThreadAxes:
        return [*self.along_m, *self.along_n, ("threadIdx.x", WARP_SIZE)]

    def stored(self, product: Product, acc: te.Tensor) -> te.Tensor:
        """Returns the accumulator, or a regrouped copy if that is quicker to store from."""
        # A thread holds pairs, and pairs of halves would fill only half of each sector of memory
        # that a warp touches. So a shuffle regroups them in runs of eight.
        stores_halves = dtypes.itemsize(product.result.op.outputs[0].dtype) == 2
        if stores_halves and product.split_k == 1 and self.tile[1] % 32 == 0:
            rows: te.Tensor = te.compute(acc.shape, lambda *index: acc(*index), "rows")
            return rows
        return acc

    def schedule_stores(
        self, store: StoreLoops, is_regrouped: bool
    ) -> tuple[te.IterVar, te.IterVar, te.IterVar]:
        """Has each thread store what it holds. Returns the loops over blocks, and over warps.

        A warp is 8 quads of 4 threads. A quad holds every eighth row, in runs of columns.
        """
        (stage, _, i, j), run = store, 8 if is_regrouped else 2
        rest, quad = stage.split(i, 8)
        rest, i_repeat = stage.split(rest, self.tile[0] // 8)
        i_block, i_warps = bind_threads(stage, rest, self.along_m)
        rest, lane = stage.split(j, run)
        rest, thread_in_quad = stage.split(rest, 4)
        rest, j_repeat = stage.split(rest, self.tile[1] // (4 * run))
        j_block, j_warps = bind_threads(stage, rest, self.along_n)
        warps = [*i_warps, *j_warps]
        register_tile(
            stage, [i_block, j_block, *warps, quad, thread_in_quad], [i_repeat, j_repeat], lane
        )
        stage.bind(stage.fuse(quad, thread_in_quad), te.thread_axis("threadIdx.x"))
        return i_block, j_block, warps[-1]


def place_accumulator(s: te.Schedule, acc: te.Tensor, stored: te.Tensor, warp: AttachPoint) -> None:
    """Keeps the accumulator, and any regrouped copy that is `stored`, in each warp's registers."""
    s[acc].set_scope("mma.accumulator")
    s[acc].compute_at(*warp)
    if stored is not acc:
        stage = s[stored]
        stage.set_scope("mma.rows")
        stage.compute_at(*warp)
        i_tile, j_tile, i, _ = stage.tile(stage.op.axis[-2], stage.op.axis[-1], MMA_TILE, 32)
        stage.unroll(i_tile)
        stage.unroll(j_tile)
        stage.tensorize(i, te.mma.regroup(acc.dtype))


def accumulate_in_blocks(product: Product, a: Matrix, b: Matrix, warps: WarpTiles) -> te.Stage:
    """Gives each tile of the result a block, which sums and stores it. Returns the sums' stage."""
    [acc] = product.accumulate([a], [b])
    stored = warps.stored(product, acc)
    store = product.store([stored])
    i_block, j_block, warp = warps.schedule_stores(store, is_regrouped=stored is not acc)
    store.stage.bind(store.stage.fuse(*store.outer, i_block, j_block), te.thread_axis("blockIdx.x"))
    place_accumulator(product.s, acc, stored, (store.stage, warp))
    return product.s[acc]
