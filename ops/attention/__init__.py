"""`attention` has the algorithms in this table."""

from tensorc.dtypes import HALVES

from ..matmul.gpu import has_mma
from . import cpu_decode, cpu_flash, gpu_decode, gpu_mma, gpu_simt
from .compute import ATTENTION
from .decode import suits_decode

_MMA_SIZES = range(gpu_mma.MAX_SIZE + 1)

_add = ATTENTION.add_algorithm
attention = _add("flash", "cpu", cpu_flash.schedule_flash)
_add("decode", "cpu", cpu_decode.schedule_decode, suits=suits_decode)
_add("tiled", "gpu", gpu_simt.schedule_simt)
_add("split_keys", "gpu", gpu_decode.schedule_decode, suits=suits_decode)
_add(
    "tensor_cores",
    "cuda",
    gpu_mma.schedule_mma,
    requires=has_mma,
    dtype=HALVES,
    D=_MMA_SIZES,
    Dv=[None, *_MMA_SIZES],
)
