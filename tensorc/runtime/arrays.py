"""A host array is a NumPy array, or a DLPack tensor on the CPU that is viewed as one."""

import ctypes
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorc.errors import ArgumentError

from .dlpack import from_dlpack
from .torch_tensors import is_torch_tensor

Array: TypeAlias = NDArray[Any]

_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_size_t.from_address
_MAX_OVERLAP_WORK: Any = 1_000_000  # NumPy takes any limit, but its stubs only 0 and -1.


def is_array(obj: object) -> bool:
    """Returns whether `obj` is meant as an array. `as_array` may still refuse it, and says why."""
    return isinstance(obj, np.ndarray) or hasattr(type(obj), "__dlpack__")


def as_array(obj: object) -> Array:
    """Returns a plain NumPy array of the values of a NumPy array or a DLPack tensor on the CPU.

    It shares their memory, unless that holds other values: PyTorch may negate a view lazily.
    """
    if type(obj) is np.ndarray:
        return obj
    if isinstance(obj, np.ndarray):
        if isinstance(obj, np.ma.MaskedArray):
            raise ArgumentError("expected a plain array, got a masked one; use its filled()")
        return np.asarray(obj)
    if not is_array(obj):
        raise ArgumentError(f"expected a NumPy or DLPack array, got {type(obj).__name__}")
    if is_torch_tensor(obj) and obj.is_neg():
        obj = obj.resolve_neg()
    return from_dlpack(obj)


def address(array: Array) -> int:
    """Returns `array.ctypes.data` several times faster, by reading it from NumPy's C struct."""
    return _pointer_at(id(array) + _DATA_OFFSET).value


def may_overlap(a: Array, b: Array) -> bool:
    """Returns whether two arrays share memory, or True if deciding would take long."""
    try:
        return bool(np.shares_memory(a, b, max_work=_MAX_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def may_overlap_itself(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Returns False if each axis steps over all the finer ones, as in any slice or transpose."""
    if 0 in shape:
        return False
    span = itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < span:
            return True
        span += stride * (length - 1)
    return False
