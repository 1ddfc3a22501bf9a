"""TVM's table of global functions, which is tensorc's table of host functions."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import tensorc
from tensorc import ArgumentError

from .runtime.ndarray import unwrapped, wrapped

_LIBRARIES = ("cblas", "cublas", "hipblas")
_registered: dict[str, Callable[..., Any]] = {}


def register_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """A decorator, with or without a name, or a call. `call_packed` gives it `tvm.nd` arrays."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if func_name in _registered and not override:
            raise ArgumentError(f"{func_name} is registered already; pass override=True")
        if func_name.startswith("tvm_callback_"):
            warnings.warn(f"{func_name} is never called: builds here have no hooks", stacklevel=2)
        _registered[func_name] = function
        tensorc.register_function(func_name)(lambda *args: function(*map(wrapped, args)))
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    """A vendor's function is found only where its library is."""
    found = _registered.get(name) or _vendors(name)
    if found is None and not allow_missing:
        raise ArgumentError(f"can't find the global function {name}")
    return found


def host_name(name: str) -> str:
    """What tensorc knows a global function as."""
    is_ours = name not in _registered and _library(name)
    return name.replace("tvm.", "tensorc.", 1) if is_ours else name


def _library(name: str) -> str | None:
    home, _, function = str(name).rpartition(".")
    is_known = function in ("matmul", "batch_matmul")
    return next((one for one in _LIBRARIES if is_known and home == f"tvm.contrib.{one}"), None)


def _vendors(name: str) -> Callable[..., Any] | None:
    from tensorc.runtime.host_calls import find_function

    library = _library(name)
    if library is None or not import_module(f"tensorc.contrib.{library}").available():
        return None
    function = find_function(host_name(name))
    return lambda *args: function(*map(unwrapped, args))
