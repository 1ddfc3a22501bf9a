"""These are the GEMM schedules for GPUs, which take any contraction, prologue and epilogue.

Each is a tiling, which is plain numbers, and a function. `operands` pads and fetches the blocks of
the operands, and `product` has the accumulator, split-K and the epilogue. So a schedule for another
instruction has only its main loop to write.
"""

from .mma import MmaTiling, schedule_mma_gemm
from .operands import cooperative_fetch
from .simt import SimtTiling, schedule_simt_gemm
from .tma import TmaTiling, schedule_tma_gemm
from .wgmma import WgmmaTiling, schedule_wgmma_gemm

__all__ = [
    "MmaTiling",
    "SimtTiling",
    "TmaTiling",
    "WgmmaTiling",
    "cooperative_fetch",
    "schedule_mma_gemm",
    "schedule_simt_gemm",
    "schedule_tma_gemm",
    "schedule_wgmma_gemm",
]
