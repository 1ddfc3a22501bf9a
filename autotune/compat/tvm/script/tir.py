"""`from tvm.script import tir as T`: tensorc's script, with TVM's other spellings."""

import sys
from collections.abc import Callable
from typing import Any

from tensorc import script
from tensorc.script import *
from tensorc.script.control import hint
from tensorc.script.declarations import ScalarType
from tensorc.script.parser import parse
from tensorc.te import functions

from ...missing import CompatError, not_supported
from ...names import module_getattr
from ..ir import Range
from ..target import Target as target
from ..tir import function as _function
from ..tir import op
from ..tir.expr import *
from ..tir.intrinsics import call_extern, call_intrin, call_pure_extern
from ..tir.op import *

sblock = script.block
block_attr = sblock_attr = hint
tvm_storage_sync = script.storage_sync
alloc_sblock_buffer = sblock_alloc_buffer = script.alloc_buffer
buffer_decl = script.decl_buffer
boolean = script.bool
inline = script.macro


def prim_func(function: Callable[..., Any] | None = None, **_options: Any) -> Any:  # type: ignore[no-redef]
    caller = sys._getframe(1)
    if function is None:
        return lambda function: _function.PrimFunc.of(parse(function, caller))
    return _function.PrimFunc.of(parse(function, caller))


def allocate(extents: Any, dtype: Any, scope: str = "global", annotations: Any = None) -> Any:
    """Memory, which can be indexed as it is or be the `data` of a buffer."""
    return script.alloc_buffer(extents, dtype, scope or "global")


def var(dtype: Any, name: str = "") -> Any:
    return ScalarType(dtype)()


def meta_var(value: Any) -> Any:
    return value


def attr(node: Any, attr_key: str, value: Any) -> None:
    if not attr_key.startswith("pragma_") or "import" in attr_key:
        raise CompatError(not_supported(f"The attribute {attr_key}"))


def _with_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    """Older scripts give each call's dtype."""

    def call(*args: Any, dtype: Any = None) -> Any:
        return function(*args) if dtype is None else function(*args).astype(dtype)

    return call


globals().update(
    {name: _with_dtype(getattr(op, name)) for name in (*functions.__all__, "pow", "fabs")}
)
min_value, max_value = op.min_value, op.max_value
__getattr__ = module_getattr(__name__)
