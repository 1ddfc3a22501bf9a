"""`dot`, `gemm` and `batch_matmul` have the algorithms in this table."""

from registry.operator import Operator

from ..arguments import FLOATS
from ..spec import OperatorSpec
from . import cpu, gpu
from .compute import BATCH_MATMUL, DOT, GEMM, Matmul
from .constant import add_constant_algorithms

_NARROW = ("float16", "bfloat16", "int8")  # the dtypes that tensor cores take


def _add_algorithms(spec: OperatorSpec[Matmul]) -> Operator:
    add = spec.add_algorithm
    operator = add("packed", "cpu", cpu.schedule_packed)
    add("dot_products", "cpu", cpu.schedule_dot_products, suits=cpu.suits_dot_products)
    add("gemv", "cpu", cpu.schedule_gemv, suits=cpu.suits_gemv)
    add("small", "cpu", cpu.schedule_small, suits=cpu.suits_small)
    add("skinny", "cpu", cpu.schedule_skinny, suits=cpu.suits_skinny)
    add("tiled", "gpu", gpu.schedule_simt)
    add("transposed", "gpu", gpu.schedule_simt_transposed, dtype=["float32", "float64"])
    add("split_k", "gpu", gpu.schedule_split_k, suits=gpu.suits_split_k, dtype=FLOATS)
    add("warpgroups", "cuda", gpu.schedule_wgmma, requires=gpu.has_wgmma, dtype=_NARROW)
    add("tma", "cuda", gpu.schedule_tma, requires=gpu.has_wgmma, dtype=_NARROW)
    add("tensor_cores", "cuda", gpu.schedule_mma, requires=gpu.has_mma, dtype=_NARROW)
    return operator


dot, gemm, batch_matmul = map(_add_algorithms, (DOT, GEMM, BATCH_MATMUL))
add_constant_algorithms(GEMM, "B", _NARROW)
