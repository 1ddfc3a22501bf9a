"""A matrix product on NVIDIA's tensor cores.

Blocks of A and B stream through several stages of swizzled shared memory. Each warp loads
fragments of them, and keeps its part of the result in 16×16 tiles. With `split_k`, several blocks
share the depth, and a second kernel adds their results.
"""

from typing import Any

from tensorc import Target, te

from ..scheduling import spread_over_gpu
from .gpu_blocks import (
    Operand,
    define_knobs,
    padded_operands,
    schedule_fetch,
)
from .problem import Product, batched, item_bytes, round_up

TENSOR_CORE_DTYPES = ("float16", "bfloat16", "int8")
WARP = 32
TILE = 16
STEP_BYTES = 32  # of depth, in one instruction
MAX_SUMS = 128  # in a thread's registers
MAX_FETCHES = 16  # vectors that a thread copies for each block of the depth


def has_tensor_cores(target: Target) -> bool:
    return target.gpu is not None and target.gpu.capability >= 80


def schedule_tensor_cores(product: Product) -> tuple[te.Schedule, list[te.Tensor]]:
    knobs, dtype, wide = _define_knobs(product), product.A.dtype, product.accumulator
    (down, across), (rows, columns), parts = knobs["warps"], knobs["tile"], knobs["split_k"]
    depth, step = knobs["depth_bytes"] // item_bytes(dtype), STEP_BYTES // item_bytes(dtype)
    share = round_up(product.K, depth * parts) // parts
    padded = round_up(product.M, down * rows), share * parts, round_up(product.N, across * columns)
    # ldmatrix can transpose only 16-bit elements, so bytes are turned as they are fetched.
    a, b = padded_operands(product, padded, depth_last=dtype == "int8")
    a_fragment = batched((*product.batch, padded[0], padded[1]), a, "A_fragment")
    b_fragment = batched((*product.batch, padded[2], padded[1]), b, "B_fragment")

    k = te.reduce_axis((0, share), "k")

    def partial_sum(outer: tuple[te.Expr, ...], i: te.Expr, j: te.Expr) -> Any:
        *n, part = outer
        at = part * share + k
        return te.sum(
            a_fragment(*n, i, at).astype(wide) * b_fragment(*n, j, at).astype(wide), axis=k
        )

    sums = batched((*product.batch, parts, padded[0], padded[2]), partial_sum, "sums")
    if parts == 1:
        stored = product.output(lambda n, i, j: sums(*n, 0, i, j))
        s, args = product.schedule(stored)
    else:
        stored = batched(
            (*product.batch, parts, product.M, product.N), lambda n, i, j: sums(*n, i, j), "parts"
        )
        s, args = _add_parts(product, stored)

    warp = _schedule_stores(s[stored], (down, across), (rows, columns))
    s[sums].set_scope("mma.accumulator")
    s[sums].compute_at(s[stored], warp)
    k_block, k_inner = s[sums].split(k, depth)
    k_step, k_lane = s[sums].split(k_inner, step)
    i_tile, j_tile, i, j = s[sums].tile(sums.op.axis[-2], sums.op.axis[-1], TILE, TILE)
    s[sums].reorder(k_block, k_step, i_tile, j_tile, i, j, k_lane)
    for axis in (k_step, i_tile, j_tile):
        s[sums].unroll(axis)
    s[sums].tensorize(i, te.mma.multiply(dtype))

    threads = [("threadIdx.x", WARP), ("threadIdx.y", across), ("threadIdx.z", down)]
    sides = (a, a_fragment, "mma.a", down * rows), (b, b_fragment, "mma.b", across * columns)
    for operand, fragment, scope, length in sides:
        row_length = depth if operand.depth_is_last else length
        schedule_fetch(s, operand, (s[sums], k_block), threads, knobs["stages"], row_length)
        s[operand.shared].swizzle()
        _schedule_fragment(s[fragment], operand, scope, (s[sums], k_step), step)
    return s, args


def _define_knobs(product: Product) -> dict[str, Any]:
    gpu = Target.current().gpu
    assert gpu

    def fits(knobs: Any) -> bool:
        (down, across), (rows, columns) = knobs["warps"], knobs["tile"]
        block_bytes = (down * rows + across * columns) * knobs["depth_bytes"]
        return bool(
            knobs["stages"] * block_bytes <= gpu.max_shared_bytes
            and rows * columns // WARP <= MAX_SUMS
            and block_bytes // 16 <= MAX_FETCHES * down * across * WARP
        )

    candidates: dict[str, list[Any]] = {
        "warps": [(2, 4), (2, 2), (4, 2), (1, 4), (4, 1), (1, 2), (2, 1), (1, 1)],
        "tile": [(64, 32), (64, 64), (32, 64), (32, 32), (16, 32), (32, 16), (16, 16)],
        "depth_bytes": [64, 128, 32],
        "stages": [4, 3, 2, 5],
        "split_k": [1, 2, 4, 8, 16],
    }
    return define_knobs(product, candidates, fits)


def _schedule_stores(stage: te.Stage, warps: tuple[int, int], tile: tuple[int, int]) -> te.IterVar:
    """Each thread stores the pairs of sums that it holds. Returns the innermost loop over warps."""
    *outer, i, j = stage.op.axis
    rest, group = stage.split(i, 8)
    rest, i_eight = stage.split(rest, tile[0] // 8)
    i_block, i_warp = stage.split(rest, warps[0])
    rest, pair = stage.split(j, 2)
    rest, member = stage.split(rest, 4)
    rest, j_eight = stage.split(rest, tile[1] // 8)
    j_block, j_warp = stage.split(rest, warps[1])
    stage.reorder(i_block, j_block, i_warp, j_warp, group, member, i_eight, j_eight, pair)
    stage.bind(stage.fuse(*outer, i_block, j_block), te.thread_axis("blockIdx.x"))
    stage.bind(i_warp, te.thread_axis("threadIdx.z"))
    stage.bind(j_warp, te.thread_axis("threadIdx.y"))
    stage.bind(stage.fuse(group, member), te.thread_axis("threadIdx.x"))
    stage.unroll(i_eight)
    stage.unroll(j_eight)
    stage.vectorize(pair)
    return j_warp


def _schedule_fragment(
    stage: te.Stage, operand: Operand, scope: str, at: tuple[te.Stage, te.IterVar], step: int
) -> None:
    stage.set_scope(scope)
    stage.compute_at(*at)
    i_tile, _, i, _ = stage.tile(stage.op.axis[-2], stage.op.axis[-1], TILE, step)
    stage.unroll(i_tile)
    stage.tensorize(i, te.mma.load(scope, operand.shared.dtype, not operand.depth_is_last))


def _add_parts(product: Product, parts: te.Tensor) -> tuple[te.Schedule, list[te.Tensor]]:
    shape = (*product.batch, product.M, product.N)
    part = te.reduce_axis((0, parts.shape[-3]), "part")
    total = batched(shape, lambda n, i, j: te.sum(parts(*n, part, i, j), axis=part), "total")
    C = product.output(lambda n, i, j: total(*n, i, j))
    s, args = product.schedule(C)
    s[total].compute_at(s[C], spread_over_gpu(s[C], 256))
    s[total].unroll(part)
    return s, args
