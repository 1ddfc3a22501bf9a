"""`@autotvm.template`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from registry.errors import OperatorError

from ...target import Target
from .arguments import args_to_workload
from .dispatcher import ApplyConfig, DispatchContext

Function = Callable[..., Any]

TASK_TABLE: dict[str, Function] = {}


def template(task_name: str | Function, func: Function | None = None) -> Any:
    """Name a function of plain arguments that returns `(schedule, [tensors])`.

    Calling the result runs it with the config that the current dispatch context has for it.
    """
    if callable(task_name):  # the bare form, until TVM 0.6
        return template(task_name.__name__, task_name)
    name = task_name

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def dispatch(*args: Any, **named: Any) -> Any:
            bound = inspect.signature(function).bind(*args, **named)
            if bound.kwargs:  # they would be no part of the workload
                raise OperatorError(f"{name}: give {', '.join(bound.kwargs)} by position")
            args = bound.args
            target = Target.current() or Target("llvm")
            config = DispatchContext.current.query(target, args_to_workload(args, name))
            with ApplyConfig(config):
                return function(*args)

        TASK_TABLE[name] = function
        dispatch.task_name = name  # type: ignore[attr-defined]
        return dispatch

    return decorate if func is None else decorate(func)


def find_template(name: str) -> Function:
    if name not in TASK_TABLE:
        known = ", ".join(TASK_TABLE) or "none"
        raise OperatorError(f"no @autotvm.template is called {name!r}; those defined are: {known}")
    return TASK_TABLE[name]


def standing_for(function: Function, wrapper: Function, name: str | None = None) -> Function:
    """Give `wrapper` the name and module of the user's function, but keep its own signature.

    The registry files a template under its module, and copies that module to children.
    """
    signature = inspect.signature(wrapper)
    functools.update_wrapper(wrapper, function, ("__module__", "__name__", "__doc__"), ())
    wrapper.__name__ = name or wrapper.__name__
    vars(wrapper)["__signature__"] = signature
    return wrapper
