"""This module has the knobs of a generated GEMM on a GPU, and chooses their defaults.

The defaults come from a rough model of a large GPU, in which a thread's work is its share of a
block's terms and of its loads, and the blocks run in waves.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from registry.scheduling.inlining import cost
from registry.scheduling.plan import Plan
from tensorc import dtypes, ir, te
from tensorc.frontend import Definition
from tensorc.schedules import Contraction, MmaTiling, Operand, SimtTiling, TmaTiling, WgmmaTiling

from .common import gpu_of

Tiling: TypeAlias = SimtTiling | MmaTiling | WgmmaTiling | TmaTiling

# The blocks to choose from, by kind, each with its shallowest pipeline. Of two that the model can't
# tell apart, the first is the default.
TILINGS: dict[str, Sequence[Tiling]] = {
    "wgmma": [
        WgmmaTiling(block, stages=3)
        for block in [(128, 256), (256, 128), (128, 128), (64, 256), (64, 128), (128, 64), (64, 64)]
    ],
    "mma": [
        MmaTiling(warps, tile, stages=2)
        for warps, tile in [
            *[((2, 4), (64, 32)), ((2, 2), (32, 64)), ((2, 2), (64, 32)), ((2, 2), (32, 32))],
            *[((2, 2), (16, 32)), ((1, 4), (16, 32)), ((4, 1), (32, 16)), ((2, 2), (16, 16))],
        ]
    ],
    "simt": [
        SimtTiling(threads, tile, block_k=8, thread_k=1, unroll=False, stages=1)
        for threads, tile in [
            *[((16, 16), (8, 8)), ((8, 16), (8, 8)), ((16, 8), (8, 8)), ((8, 16), (8, 4))],
            *[((8, 16), (4, 4)), ((16, 8), (4, 4)), ((16, 8), (2, 4)), ((8, 16), (2, 4))],
            *[((32, 4), (2, 4)), ((8, 16), (1, 4)), ((16, 4), (1, 4))],
        ]
    ],
}
MAX_BLOCKS = 6  # of each kind, in a knob
# The best few of `wgmma`'s blocks are offered with TMA too, in each of these ways. They are values
# of the block's knob, since a stored config would have no value for a knob of their own.
TMA_BLOCKS = 2
TMA_WAYS = [(), ("cluster",), ("store",), ("cluster", "store")]

MULTIPROCESSORS = 128
BUSY_THREADS = 256  # that keep one of them busy
RESIDENT_THREADS = MULTIPROCESSORS * BUSY_THREADS
# A time's unit is one multiply-add in each of those threads.
SIMT_COSTS = 1, 32  # of a term, and of fetching an operand's element
TENSOR_CORE_COSTS = 1 / 16, 8
LAUNCH_COST = 5000  # of the second kernel of split-K
PARTIAL_COST = 64  # of storing one of its partial results, and reading that again
MIN_SLICE_K = 64
MAX_SPLIT_K = 256

MAX_UNROLLED_COST = 4  # of a term. Longer ones hide the loop's overhead, and are slow to compile.
MIN_REUSE_TO_ALIGN = 256  # the rows or columns that read each element of a packed operand
MIN_SIDE_TO_TRANSPOSE = 1024
VECTOR_BYTES = 16


def pays_to_align(side: str, M: int, N: int) -> bool:
    """Returns whether tensor cores read the operand "a" or "b" often enough to repay a copy."""
    return (N if side == "a" else M) >= MIN_REUSE_TO_ALIGN


@dataclass(frozen=True)
class Gemm:
    """A Gemm is a contraction with its likely sizes, for which `choose` declares the knobs."""

    plan: Plan
    contraction: Contraction

    @cached_property
    def sizes(self) -> list[int]:
        """These are the batch, M, N and K."""
        c = self.contraction
        groups = c.batch, c.rows, c.columns, c.reduced
        return [math.prod(max(1, self.plan.size(x.length)) for x in axes) for axes in groups]

    @cached_property
    def combiner(self) -> Definition:
        """This is the definition with a variable in place of each operand."""
        c = self.contraction
        variables = {x: te.Expr(ir.Scalar(x.name, x.dtype, x)) for x in (*c.a, *c.b)}
        return c.reduce(variables)[0].definition

    @cached_property
    def blocks(self) -> dict[tuple[str | int, ...], Tiling]:
        """Maps each value of the block's knob to a tiling that fits, with the default first."""
        fitting = {kind: list(filter(self._fits, TILINGS[kind])) for kind in TILINGS}
        if fitting["mma"]:
            del fitting["simt"]
        best = [
            (kind, tiling)
            for kind, tilings in fitting.items()
            for tiling in sorted(tilings, key=self._least_time)[:MAX_BLOCKS]
        ]
        # `wgmma` must pack what it gathers, which for a convolution takes much memory.
        gathers = bool(self._gathered)
        best.sort(key=lambda one: (gathers and one[0] == "wgmma", self._least_time(one[1])))
        blocks: dict[tuple[str | int, ...], Tiling]
        blocks = {(kind, *tiling.block): tiling for kind, tiling in best}
        warpgroups = [tiling for kind, tiling in best if kind == "wgmma"]
        for one, way in itertools.product(warpgroups[:TMA_BLOCKS], TMA_WAYS):
            blocks["tma", *one.block, *way] = TmaTiling(
                one.block,
                one.stages,
                cluster=2 if "cluster" in way else 1,
                tma_store="store" in way,
                multiprocessors=gpu_of(self.plan).multiprocessors,
            )
        return blocks

    @property
    def default(self) -> Tiling:
        return next(iter(self.blocks.values()))

    def choose(self, epilogue: te.Stage) -> Tiling:
        """Declares the knobs, and returns the tiling that they give."""
        knob, default = self.plan.knob, self.default
        tiling = self.blocks[knob("gemm_block", list(self.blocks))]
        splits = sorted(self._splits(default), key=lambda split: self._time(default, split))
        split_k = knob("gemm_split_k", splits[:4])
        pack = knob("gemm_pack", [self._default_pack(default), "", "a", "b", "ab"])
        if isinstance(tiling, WgmmaTiling | TmaTiling):
            pack = "".join(side for side in "ab" if side in pack + self._gathered)
        pipelines = self._pipelines(replace(tiling, split_k=split_k, pack=pack))
        return next(one for one in pipelines if self._fits(one, epilogue))

    def _pipelines(self, tiling: Tiling) -> Iterator[Tiling]:
        """Yields the pipeline that the knobs ask for, then smaller ones in case it won't fit."""
        knob, gpu = self.plan.knob, gpu_of(self.plan)
        if not isinstance(tiling, SimtTiling):
            depths = range(knob("gemm_stages", [4, 3, 6]), tiling.stages - 1, -1)
            yield from (replace(tiling, stages=stages) for stages in depths)
            if isinstance(tiling, TmaTiling) and tiling.tma_store:
                yield from self._pipelines(replace(tiling, tma_store=False))
            return
        deepest = knob("gemm_stages", [3, 2, 4] if gpu.capability >= 80 else [2, 1])
        # Drivers other than CUDA's are slow to compile the fetch of a large block that gathers.
        is_brief = self.sizes[3] <= 8 or (self._gathered and not gpu.capability)
        longest = knob("gemm_block_k", [8, 16] if is_brief else [16, 32, 8])
        operands = len(self.contraction.a) + len(self.contraction.b)
        is_short = cost(self.combiner) <= MAX_UNROLLED_COST * operands // 2
        # A thread reads a K-major operand in vectors along K, unless packing has transposed it.
        is_k_major = any(side not in tiling.pack for side in self._k_major)
        for stages, block_k, thread_k, unroll in itertools.product(
            range(deepest, 0, -1),
            [length for length in (32, 16, 8) if length <= longest],
            (4, 2, 1) if is_k_major and is_short else (1,),
            (True, False) if gpu.capability and is_short else (False,),
        ):
            yield replace(tiling, block_k=block_k, thread_k=thread_k, unroll=unroll, stages=stages)

    def _fits(self, tiling: Tiling, epilogue: te.Stage | None = None) -> bool:
        if isinstance(tiling, TmaTiling):
            return tiling.fits(self.contraction, gpu_of(self.plan), epilogue)
        return tiling.fits(self.contraction, gpu_of(self.plan))

    # The model

    def _grid(self, tiling: Tiling) -> int:
        (batch, M, N, _), (rows, columns) = self.sizes, tiling.block
        return batch * math.ceil(M / rows) * math.ceil(N / columns)

    def _splits(self, tiling: Tiling) -> list[int]:
        """Returns the numbers of slices of K that don't overfill the GPU."""
        threads = self._grid(tiling) * tiling.block_threads
        most = min(self.sizes[3] // MIN_SLICE_K, 2 * RESIDENT_THREADS // threads)
        return [2**power for power in range(max(1, min(most, MAX_SPLIT_K)).bit_length())]

    def _time(self, tiling: Tiling, split_k: int) -> float:
        (batch, M, N, K), (rows, columns) = self.sizes, tiling.block
        term, fetch = SIMT_COSTS if isinstance(tiling, SimtTiling) else TENSOR_CORE_COSTS
        step = (term * rows * columns + fetch * (rows + columns)) / tiling.block_threads
        blocks_each = math.ceil(self._grid(tiling) * split_k / MULTIPROCESSORS)
        waves = max(1, blocks_each * tiling.block_threads / BUSY_THREADS)
        combining = LAUNCH_COST + PARTIAL_COST * split_k * batch * M * N / RESIDENT_THREADS
        return waves * step * K / split_k + (combining if split_k > 1 else 0)

    def _least_time(self, tiling: Tiling) -> float:
        return min(self._time(tiling, split_k) for split_k in self._splits(tiling))

    # The operands' layouts. Each answer names sides, as `pack` does.

    def _sides(self) -> Iterator[tuple[str, Operand]]:
        yield from (("a", one.narrow) for one in self.contraction.a)
        yield from (("b", one.narrow) for one in self.contraction.b)

    @cached_property
    def _gathered(self) -> str:
        """These have no rows in memory that a block could fetch in vectors."""
        return "".join(
            side
            for side, one in self._sides()
            if not any(len(x) == 1 and one.is_contiguous(x[0]) for x in (one.own, one.reduced))
        )

    @cached_property
    def _k_major(self) -> str:
        return "".join(s for s, one in self._sides() if not any(map(one.is_contiguous, one.own)))

    def _default_pack(self, tiling: Tiling) -> str:
        _, M, N, _ = self.sizes
        if isinstance(tiling, SimtTiling):
            pays = gpu_of(self.plan).capability >= 80 and min(M, N) >= MIN_SIDE_TO_TRANSPOSE
            wanted = set(self._k_major if pays else "")
        else:  # only asynchronous copies keep tensor cores busy
            unaligned = {side for side, one in self._sides() if not self._is_aligned(one)}
            wanted = {side for side in unaligned if pays_to_align(side, M, N)}
        return "".join(sorted(wanted - set(self._gathered)))

    def _is_aligned(self, operand: Operand) -> bool:
        """Returns whether it is a plain read of a tensor whose rows are whole vectors."""
        if not isinstance(load := operand.value, ir.Load):
            return False
        return (
            self.plan.size(load.buffer.shape[-1]) * dtypes.itemsize(load.dtype) % VECTOR_BYTES == 0
        )
