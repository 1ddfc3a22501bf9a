"""These are the knobs of the GPU matmuls, whose schedules are in `tensorc.schedules`."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from registry import get_config
from registry.space import Preset
from tensorc import Target, dtypes, te
from tensorc.schedules import (
    CascadeSum,
    Contraction,
    MmaTiling,
    SimtTiling,
    TmaTiling,
    WgmmaTiling,
    bind_elementwise,
    schedule_mma_gemm,
    schedule_simt_gemm,
    schedule_tma_gemm,
    schedule_wgmma_gemm,
)

from ..schedules import Scheduled, current_gpu, fitting_knobs
from ..shapes import Index, Indices, ceildiv
from .compute import Matmul, batched_compute

SLICE_K = 512
MIN_SPLIT_K = 1 << 14
MAX_SPLIT_OUTPUTS = 1 << 16
REDUCTION_THREADS = 128

_PACKS = ["", "a", "b", "ab"]
_THREADS = [(8, 16), (16, 16), (16, 8), (8, 8), (8, 32), (4, 16), (4, 8)]
_TMA_BLOCKS = [(128, 256), (128, 128), (256, 128), (128, 192), (64, 256), (64, 128)]
_TMA_STAGES = [4, 3, 5, 6]
_Tiling = TypeVar("_Tiling", SimtTiling, MmaTiling, WgmmaTiling)


def _schedule(
    matmul: Matmul,
    gemm: Callable[[te.Schedule, Contraction, _Tiling, te.Stage], None],
    tiling: type[_Tiling],
    **knobs: Sequence[object],
) -> Scheduled:
    """Applies a GEMM schedule, with a knob for each of these fields of its tiling."""
    s, args, contraction, C = matmul.plain()
    chosen = fitting_knobs(tiling, lambda one, gpu: one.fits(contraction, gpu), **knobs)
    gemm(s, contraction, chosen, s[C])
    return s, args


def schedule_simt(
    matmul: Matmul,
    threads: Sequence[tuple[int, int]] = _THREADS,
    thread_k: Sequence[int] = (4, 2, 1),
    pack: Sequence[str] = (),
) -> Scheduled:
    capability = current_gpu().capability
    return _schedule(
        matmul,
        schedule_simt_gemm,
        SimtTiling,
        threads=threads,
        tile=[(8, 8), (8, 4), (4, 8), (4, 4), (8, 16), (16, 8), (2, 4), (1, 4)],
        block_k=[16, 8, 32],
        thread_k=thread_k,
        unroll=[True, False] if capability else [False, True],
        stages=[3, 2, 4, 1] if capability >= 80 else [2, 1],
        pack=pack or _packs(matmul),
    )


def schedule_simt_transposed(matmul: Matmul) -> Scheduled:
    """Transposes any K-major operand first, so that a step of K needs the fewest registers."""
    k_major = ("" if matmul.trans_a else "a") + ("b" if matmul.trans_b else "")
    threads = [(16, 16), (16, 8), (8, 16), (8, 8)]
    return schedule_simt(matmul, threads, thread_k=[1], pack=[k_major, "ab"])


def has_mma(target: Target) -> bool:
    return target.gpu is not None and target.gpu.capability >= 80


def schedule_mma(matmul: Matmul) -> Scheduled:
    _pack_unaligned_by_default(matmul)
    return _schedule(
        matmul,
        schedule_mma_gemm,
        MmaTiling,
        warps=[(2, 4), (2, 2), (4, 2), (1, 4), (4, 1), (1, 2), (2, 1), (1, 1)],
        tile=[(64, 32), (64, 64), (32, 64), (32, 32), (16, 32), (32, 16), (16, 16)],
        block_k_bytes=[64, 128, 32],
        stages=[4, 3, 2, 5],
        split_k=[1, 2, 4, 8, 16],
        pack=_tensor_core_packs(matmul),
    )


def has_wgmma(target: Target) -> bool:
    return target.gpu is not None and target.gpu.capability == 90


def schedule_wgmma(matmul: Matmul, pack: Sequence[str] = ()) -> Scheduled:
    _pack_unaligned_by_default(matmul)
    return _schedule(
        matmul,
        schedule_wgmma_gemm,
        WgmmaTiling,
        block=[(m, n) for m in (128, 256, 192, 64) for n in (256, 128, 192, 64)],
        stages=[4, 3, 5, 6],
        split_k=[1, 2, 4, 8],
        pack=pack or _tensor_core_packs(matmul),
    )


def schedule_tma(matmul: Matmul) -> Scheduled:
    s, args, contraction, C = matmul.plain()
    config, gpu, epilogue = get_config(), current_gpu(), s[C]
    config.is_tuned_only = True  # it has never run on hardware

    def is_worth_trying(tiling: TmaTiling, _: object) -> bool:
        if tiling.split_k > 1:  # it is for idle multiprocessors, and leaves TMA nothing to store
            is_busy = config.sizes and _tiles(tiling.block, config.sizes) >= gpu.multiprocessors
            if is_busy or tiling.tma_store:
                return False
        return tiling.fits(contraction, gpu, epilogue)

    def presets(sizes: Mapping[str, int]) -> Iterator[Preset]:
        """Yields each way to run the two likeliest blocks, with the deepest pipeline that fits."""
        fills = 4 * _tiles(_TMA_BLOCKS[0], sizes) >= 3 * gpu.multiprocessors
        for block in _TMA_BLOCKS[:2] if fills else _TMA_BLOCKS[1::-1]:
            for tma_store, cluster in itertools.product([False, True], [1, 2]):
                tiling = TmaTiling(block, cluster=cluster, tma_store=tma_store)
                for stages in sorted(_TMA_STAGES, reverse=True):
                    if replace(tiling, stages=stages).fits(contraction, gpu, epilogue):
                        ways = {"cluster": cluster, "tma_store": tma_store}
                        yield {"block": list(block), "stages": stages, **ways}
                        break

    config.presets = lambda sizes: [{}, *presets(sizes)]
    tiling = fitting_knobs(
        partial(TmaTiling, multiprocessors=gpu.multiprocessors),
        is_worth_trying,
        block=_TMA_BLOCKS,
        stages=_TMA_STAGES,
        split_k=[1, 2, 4, 8],
        pack=_tensor_core_packs(matmul)[:1],  # the schedule itself packs what TMA can't read
        group=[8, 4, 16],
        cluster=[1, 2],
        tma_store=[False, True],
    )
    schedule_tma_gemm(s, contraction, tiling, epilogue)
    return s, args


def _tiles(block: tuple[int, int], sizes: Mapping[str, int]) -> int:
    return sizes.get("B", 1) * math.ceil(sizes["M"] / block[0]) * math.ceil(sizes["N"] / block[1])


def _tensor_core_packs(matmul: Matmul) -> list[str]:
    """Tensor cores transpose only 16-bit elements, so int8 that isn't K-major must be packed."""
    if matmul.A.dtype != "int8":
        return _packs(matmul)
    needed = ("a" if matmul.trans_a else "") + ("" if matmul.trans_b else "b")
    return [pack for pack in _packs(matmul) if needed in pack]


def _packs(matmul: Matmul) -> list[str]:
    """Lists the operands that may be packed. A constant B is packed only once."""
    return [pack for pack in _PACKS if not (matmul.unpacked and "b" in pack)]


def _pack_unaligned_by_default(matmul: Matmul) -> None:
    """Has the default pack the operands whose rows aren't whole vectors, where that pays."""

    def pack(sizes: Mapping[str, int]) -> str:
        from registry.scheduling.gpu.gemm_tilings import VECTOR_BYTES, pays_to_align

        M, K, N = (sizes[name] for name in "MKN")
        rows = {"a": M if matmul.trans_a else K, "b": K if matmul.trans_b else N}
        lanes, needed = VECTOR_BYTES // dtypes.itemsize(matmul.A.dtype), _tensor_core_packs(matmul)
        sides = "a" if matmul.unpacked else "ab"
        wanted = [side for side in sides if rows[side] % lanes and pays_to_align(side, M, N)]
        return "".join(sorted({*needed[0], *wanted}))

    if not matmul.consumer:  # a convolution gathers its operands, and has other sizes
        get_config().presets = lambda sizes: [{"pack": pack(sizes)}]


def suits_split_k(M: int, K: int, N: int, B: int = 1, **_: object) -> bool:
    return K >= MIN_SPLIT_K and B * M * N <= MAX_SPLIT_OUTPUTS


def schedule_split_k(matmul: Matmul) -> Scheduled:
    """Runs a long K as a batch of short SIMT matmuls, and adds their results.

    Unsplit, the result's few blocks would leave most of a GPU idle, and each thread's accumulator
    would drift by percents over millions of terms.
    """
    batch = (*matmul.batch, te.derived_size(ceildiv(matmul.K, SLICE_K), "parts"))

    def sliced(operand: te.Tensor, size: Index, is_k_major: bool) -> te.Tensor:
        def element(outer: Indices, row: te.Expr, column: te.Expr) -> te.Expr:
            *n, k_slice = outer
            k = k_slice * SLICE_K + (column if is_k_major else row)
            value = operand(*n, row, k) if is_k_major else operand(*n, k, column)
            return te.if_then_else(k < matmul.K, value, 0)

        shape = (*batch, size, SLICE_K) if is_k_major else (*batch, SLICE_K, size)
        return batched_compute(shape, element, f"{operand.name}_parts")

    M, N, trans_a, trans_b = matmul.M, matmul.N, matmul.trans_a, matmul.trans_b
    A, B = sliced(matmul.A, M, is_k_major=not trans_a), sliced(matmul.B, N, is_k_major=trans_b)

    def add_slices(C: te.Tensor) -> Scheduled:
        def terms(index: Indices, k_slice: Indices) -> list[te.Expr]:
            return [C(*index[:-2], *k_slice, *index[-2:])]

        cascade = CascadeSum((*matmul.batch, M, N), batch[-1:], terms, "total")
        result = matmul.output(cascade.sums[0])
        s, args = matmul.create_schedule(result)
        s[A].compute_inline()
        s[B].compute_inline()
        cascade.schedule(s, (s[result], bind_elementwise(s[result], REDUCTION_THREADS)))
        return s, args

    dtype = matmul.acc_dtype
    slices = Matmul(A, B, batch, M, SLICE_K, N, dtype, trans_a, trans_b, consumer=add_slices)
    return schedule_simt(slices)
