"""The passes that a script may run by hand. Each takes an `IRModule` and gives another."""

from collections.abc import Callable
from typing import Any

from tensorc import TargetError

from ...names import module_getattr
from ..ir.module import IRModule
from ..target import Target
from ..transform import PassContext
from .function import PrimFunc

Pass = Callable[[IRModule], IRModule]


def LowerIntrin() -> Pass:
    """Chooses the target's math functions. The choice of fast math stays with the function."""

    def lowered(function: PrimFunc) -> PrimFunc:
        if (target := function.attrs.get("target") or Target.current()) is None:
            raise TargetError(f"LowerIntrin needs {function.name!r} to have a target attribute")
        chosen = {"fast_math": PassContext.current().fast_math, **function.attrs}
        return function.with_attr(chosen).lowered(Target(target))

    return lambda module: module.map(lowered)


def BindTarget(target: Any) -> Pass:
    return lambda module: module.map(lambda function: function.with_attr("target", Target(target)))


def Simplify() -> Pass:
    """Lowering always simplifies, so this lowers."""
    return lambda module: module.map(lambda function: function.lowered(Target.current()))


__getattr__ = module_getattr(__name__)
