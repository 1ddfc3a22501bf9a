"""With the option `leading`, a template for matrices takes arrays of any rank, as their rows.

Such a call runs on 2-d views, so it shares the kernels and the records of the flattened shape.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorc import ArgumentError, DeviceArray
from tensorc.runtime import Constant, as_array, is_array, is_torch_tensor


def leading_shape(arg: object) -> tuple[int, ...] | None:
    """Returns all but an array's last dimension, or None if there is nothing to flatten."""
    if (shape := getattr(arg, "shape", None)) is None:
        shape = as_array(arg).shape if is_array(arg) else ()
    return None if len(shape) in (0, 2) else tuple(shape[:-1])


def as_matrix(op: str, leading: tuple[int, ...], arg: Any, is_output: bool = False) -> object:
    """Returns an array's rows as a matrix. An input is copied only if no view has that shape."""
    if is_output and isinstance(arg, Constant):
        raise ArgumentError(f"{op}: a constant can't be an output")
    if not hasattr(arg, "reshape"):
        arg = as_array(arg)
    if not (shape := tuple(arg.shape)) or shape[:-1] != leading:
        raise ArgumentError(
            f"{op}: the first input has the leading dimensions {leading}, "
            f"but {'out' if is_output else 'another input'} has the shape {shape}"
        )
    matrix = arg.reshape((math.prod(leading), shape[-1]))
    if is_output and 0 not in shape and not is_view(matrix, arg):
        raise ArgumentError(f"{op}: the rows of out must be evenly spaced; pass a contiguous array")
    return matrix


def is_view(matrix: Any, array: Any) -> bool:
    """Returns whether a reshape of an array shares its memory."""
    if isinstance(array, np.ndarray):
        return array.flags.c_contiguous or np.may_share_memory(matrix, array)
    if is_torch_tensor(array):
        return bool(matrix.data_ptr() == array.data_ptr())
    flags = getattr(array, "flags", None)  # as CuPy's and pyopencl's arrays have
    return isinstance(array, DeviceArray) or bool(flags and flags.c_contiguous)


def with_leading(leading: Sequence[int] | None, shape: Sequence[int]) -> list[int]:
    """Returns the shape that a matrix stands for."""
    return list(shape) if leading is None else [*leading, shape[-1]]
