"""The inline cache repeats a call natively if its arrays are like those of a checked one."""

import struct
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from tensorc.runtime.abi import Signature

from .builtin_functions import METH_O, builtin_function
from .library import python_call_address

MAX_CACHED_CALLS = 32  # They are compared one by one, newest first.

# As in native/python_call.ll.
_MAX_RANK = 8
_CALL = struct.Struct("=3Q")
_ARGUMENT = struct.Struct(f"={5 + _MAX_RANK}Q{_MAX_RANK}q")
_HAS_USUAL_OBJECTS = object.__basicsize__ == 16  # not in a free-threaded or a tracing build

_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400  # NumPy's flags
_FLOATS = (float, np.float64)  # each holds its value where an array holds its data's address

# What the native code reads, the objects whose addresses are in it, and any `with_selectors` adds.
CachedCall: TypeAlias = tuple[bytes, object, tuple[object, ...] | None]
# (None, i) selects argument i. (key, i, *others) selects from the table of the constant at i.
Selector: TypeAlias = tuple[str | None, *tuple[int, ...]]


class InlineCache:
    """An InlineCache holds recent calls. `run(args)` repeats and returns one, or returns None."""

    def __init__(self) -> None:
        self._calls: tuple[CachedCall, ...] = ()
        self.run: Callable[[tuple[object, ...]], CachedCall | None] = lambda args: None

    def add(self, call: CachedCall) -> None:
        # Each function owns a tuple that never changes, so a running call needs no lock.
        self._calls = calls = (call, *self._calls[: MAX_CACHED_CALLS - 1])
        self.run = builtin_function(b"run", python_call_address(), METH_O, calls)


def describe_call(
    entry: Any, signature: Signature, args: Sequence[object], words: bytes
) -> CachedCall | None:
    """Returns the cache's entry for a call that passed `args` to `entry` with no copy."""
    if not _HAS_USUAL_OBJECTS:
        return None
    address = c_void_p.from_buffer(entry).value  # `cast` would tie `entry` into a cycle
    parts = [_CALL.pack(address, len(args), len(words) // 8 - len(args))]
    dtypes = []
    for param, array in zip(signature.params, args, strict=True):
        if param.shape is None and param.dtype == "float64" and type(array) in _FLOATS:
            parts.append(_ARGUMENT.pack(id(type(array)), *[0] * (4 + 2 * _MAX_RANK)))
            continue
        if param.shape is None or type(array) is not np.ndarray or array.ndim > _MAX_RANK:
            return None
        dtypes.append(array.dtype)
        flags, span = _ALIGNED | _WRITEABLE * param.is_output, array.nbytes
        if array.flags.c_contiguous:
            flags |= _C_CONTIGUOUS
        else:  # A view that is used in place has no negative stride.
            span = sum(map(mul, array.shape, array.strides)) - sum(array.strides) + array.itemsize
        head = id(np.ndarray), id(dtypes[-1]), flags, span, array.ndim
        unused = (0,) * (_MAX_RANK - array.ndim)
        parts.append(_ARGUMENT.pack(*head, *array.shape, *unused, *array.strides, *unused))
    return b"".join([*parts, words[8 * len(args) :]]), (entry, dtypes), None


def with_selectors(
    call: CachedCall, constant_type: type, count: int, selectors: Sequence[Selector]
) -> CachedCall:
    """Returns the entry for a call of `count` arguments, which has constants among them."""
    return call[0], call[1], (constant_type, "table", count, tuple(selectors))
