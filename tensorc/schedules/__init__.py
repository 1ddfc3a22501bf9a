"""These are the reusable pieces of schedules, as functions of plain numbers.

The built-in operators and the generated schedules are both made of them. A piece declares no knob,
so a template may use one many times, with numbers from knobs of its own.
"""

from .blocks import CASCADE_STEPS as CASCADE_STEPS
from .blocks import bind_blocks, block_reduction
from .contraction import Contraction
from .contraction import Operand as Operand
from .dot_products import schedule_dot_products
from .gemm import (
    UNBLOCKED,
    Blocking,
    dot_group,
    microkernel_tiles,
    schedule_gemm,
    schedule_macrokernel,
)
from .gpu_gemm import (
    MmaTiling,
    SimtTiling,
    TmaTiling,
    WgmmaTiling,
    cooperative_fetch,
    schedule_mma_gemm,
    schedule_simt_gemm,
    schedule_tma_gemm,
    schedule_wgmma_gemm,
)
from .loops import AttachPoint as AttachPoint
from .loops import bind_elementwise, parallelize, register_tile, vector_lanes
from .packing import CACHE_LINE_BYTES as CACHE_LINE_BYTES
from .packing import avoid_cache_conflicts as avoid_cache_conflicts
from .packing import transpose_in_registers as transpose_in_registers
from .panels import PanelTiling as PanelTiling
from .panels import Shortcuts as Shortcuts
from .panels import column_panels as column_panels
from .panels import in_words as in_words
from .panels import multiply_panels as multiply_panels
from .panels import prefetch as prefetch
from .reductions import schedule_reduction, vectorize_reduction
from .summation import CascadeSum
from .sums import add_products as add_products
from .windows import as_image as as_image
from .windows import store_images as store_images

__all__ = [
    "UNBLOCKED",
    "Blocking",
    "CascadeSum",
    "Contraction",
    "MmaTiling",
    "SimtTiling",
    "TmaTiling",
    "WgmmaTiling",
    "bind_blocks",
    "bind_elementwise",
    "block_reduction",
    "cooperative_fetch",
    "dot_group",
    "microkernel_tiles",
    "parallelize",
    "register_tile",
    "schedule_dot_products",
    "schedule_gemm",
    "schedule_macrokernel",
    "schedule_mma_gemm",
    "schedule_reduction",
    "schedule_simt_gemm",
    "schedule_tma_gemm",
    "schedule_wgmma_gemm",
    "vector_lanes",
    "vectorize_reduction",
]
