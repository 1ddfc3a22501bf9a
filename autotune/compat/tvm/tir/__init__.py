"""`tvm.tir`, which later releases call `tvm.tirx`."""

from tensorc.ir import Stmt
from tensorc.te import IterVar, comm_reducer, max, min, sum
from tensorc.te.expr import Operand as PrimExpr

from ...names import module_getattr
from .buffer import Buffer, decl_buffer
from .expr import *
from .function import PrimFunc
from .intrinsics import Call, CallEffectKind, call_extern, call_intrin, call_pure_extern
from .op import *

__getattr__ = module_getattr(__name__)
