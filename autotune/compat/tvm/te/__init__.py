"""`tvm.te`."""

from tensorc.te import Stage, Tensor, comm_reducer, max, min, size_var, sum, thread_axis
from tensorc.te.extern import ExternOp
from tensorc.te.tensor import ComputeOp, PlaceholderOp, TensorSlice

from ...names import module_getattr
from ..tir.expr import const
from ..tir.op import *
from . import schedule
from .operation import (
    compute,
    create_prim_func,
    decl_tensor_intrin,
    extern,
    placeholder,
    reduce_axis,
    tag_scope,
    var,
)
from .scanning import ScanOp, scan
from .schedule import Schedule, create_schedule

__getattr__ = module_getattr(__name__)
