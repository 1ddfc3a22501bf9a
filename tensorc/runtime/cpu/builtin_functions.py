"""A native function that takes Python's objects can be made a built-in one, with no extension."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p, py_object
from functools import cache
from typing import Any

METH_NOARGS, METH_O = 0x4, 0x8


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


_new_function = ctypes.PYFUNCTYPE(py_object, ctypes.POINTER(_MethodDef), py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_keep_forever = ctypes.PYFUNCTYPE(None, py_object)(("Py_IncRef", ctypes.pythonapi))


def builtin_function(name: bytes, address: int, flags: int, owner: object) -> Callable[..., Any]:
    """Returns a function that calls `address` with `owner`, and then with what `flags` says."""
    function: Callable[..., Any] = _new_function(_method(name, address, flags), owner, None)
    return function


@cache
def _method(name: bytes, address: int, flags: int) -> _MethodDef:
    method = _MethodDef(name, address, flags, None)
    _keep_forever(method)  # Functions read it as they die, maybe after this module at exit.
    return method
