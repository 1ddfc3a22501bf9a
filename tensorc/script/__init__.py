"""A script states its loops directly: `from tensorc import script as T`, then `@T.prim_func`."""

from tensorc import dtypes as _dtypes
from tensorc.te.functions import *
from tensorc.te.prim_func import PrimFunc
from tensorc.te.reduction import max, min

from . import mma, ptx
from .control import (
    axis,
    block,
    env_thread,
    evaluate,
    func_attr,
    grid,
    init,
    launch_thread,
    parallel,
    pipelined,
    reads,
    serial,
    storage_sync,
    thread_binding,
    unroll,
    vectorized,
    where,
    writes,
)
from .declarations import Buffer, alloc_buffer, decl_buffer, handle, match_buffer
from .declarations import ScalarType as _ScalarType
from .expressions import address_of, call_packed, cast, ceildiv, reinterpret
from .parser import macro, prim_func

bool = _ScalarType("bool")
int8, int16, int32, int64 = map(_ScalarType, _dtypes.SIGNED)
uint8, uint16, uint32, uint64 = map(_ScalarType, _dtypes.UNSIGNED)
float16, bfloat16, float32, float64 = map(_ScalarType, _dtypes.FLOATS)
