"""`from tvm.script import ir as I`."""

from typing import Any

from tensorc.te.prim_func import PrimFunc

from ...names import module_getattr
from ..ir import IRModule, Range


def ir_module(mod: type | None = None, **_options: Any) -> Any:
    """A decorator that makes a module of a class's scripts."""
    if mod is None:
        return ir_module
    found = {name: one for name, one in vars(mod).items() if isinstance(one, PrimFunc)}
    return IRModule({one.attrs.get("global_symbol", name): one for name, one in found.items()})


__getattr__ = module_getattr(__name__)
