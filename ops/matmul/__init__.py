"""`dot`, `gemm` and `batch_matmul` have the algorithms in this table."""

from collections.abc import Callable

from registry.operator import Operator

from ..arguments import FLOATS
from ..schedules import Scheduled
from ..spec import OperatorSpec, Predicate
from . import cpu, gpu
from .compute import BATCH_MATMUL, DOT, GEMM, Matmul
from .constant import add_constant_algorithms, unless_constant

_NARROW = ("float16", "bfloat16", "int8")  # the dtypes that tensor cores take
_SHAPED: list[tuple[str, Callable[[Matmul], Scheduled], Predicate]] = [
    ("dot_products", cpu.schedule_dot_products, cpu.suits_dot_products),
    ("gemv", cpu.schedule_gemv, cpu.suits_gemv),
    ("small", cpu.schedule_small, cpu.suits_small),
    ("skinny", cpu.schedule_skinny, cpu.suits_skinny),
]


def _add_algorithms(spec: OperatorSpec[Matmul]) -> Operator:
    add = spec.add_algorithm
    operator = add("packed", "cpu", cpu.schedule_packed)
    for name, schedule, suits in _SHAPED:
        add(name, "cpu", schedule, suits=unless_constant("B", suits) if spec is GEMM else suits)
    add("tiled", "gpu", gpu.schedule_simt)
    add("transposed", "gpu", gpu.schedule_simt_transposed, dtype=["float32", "float64"])
    add("split_k", "gpu", gpu.schedule_split_k, suits=gpu.suits_split_k, dtype=FLOATS)
    add("warpgroups", "cuda", gpu.schedule_wgmma, requires=gpu.has_wgmma, dtype=_NARROW)
    add("tma", "cuda", gpu.schedule_tma, requires=gpu.has_wgmma, dtype=_NARROW)
    add("tensor_cores", "cuda", gpu.schedule_mma, requires=gpu.has_mma, dtype=_NARROW)
    return operator


dot, gemm, batch_matmul = map(_add_algorithms, (DOT, GEMM, BATCH_MATMUL))
add_constant_algorithms(GEMM, "B", _NARROW)
