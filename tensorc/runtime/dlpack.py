"""DLPack tensors are read from their capsules here, and viewed as NumPy arrays.

`np.from_dlpack` won't do: it refuses bfloat16, and makes every tensor from before DLPack 1.0
read-only, so that it couldn't be an output.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorc import dtypes
from tensorc.errors import ArgumentError

from .cpu.threads import share_with_torch
from .torch_tensors import check_shareable, is_torch_tensor

if TYPE_CHECKING:
    import torch

Strides: TypeAlias = tuple[int, ...] | None  # in bytes, or None if contiguous

_HOST_DEVICES = (1, 3, 11)  # The CPU, and host memory pinned by CUDA or ROCm.
TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY = 1
_IS_COPY = 2


class DLTensor(ctypes.Structure):
    """A DLTensor is DLPack's struct, with its device and dtype flattened."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class RawMemory:
    """A RawMemory shows NumPy an address as unsigned integers, and keeps its owner alive."""

    def __init__(
        self,
        owner: object,
        address: int,
        itemsize: int,
        shape: tuple[int, ...],
        strides: Strides,
        read_only: bool = False,
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, read_only),
            "typestr": f"u{itemsize}",
            "shape": shape,
            "strides": strides,
        }


class _Bytes(ctypes.Array[ctypes.c_char]):
    """A _Bytes is the memory from an address on. NumPy views it sooner than a `RawMemory`."""

    _type_, _length_ = ctypes.c_char, 1 << 62
    owner: object


def from_dlpack(producer: object) -> NDArray[Any]:
    if is_torch_tensor(producer) and producer.is_cpu:
        return from_torch(producer)
    capsule = export(producer)  # It is never marked as used, so it frees the tensor itself.
    tensor, read_only = open_capsule(capsule)
    if tensor.device_type not in _HOST_DEVICES:
        raise ArgumentError(
            f"expected an array on the CPU, got one on DLPack device type {tensor.device_type}"
        )
    return view_memory(capsule, *read_layout(tensor), read_only)


def read_layout(tensor: DLTensor) -> tuple[int, np.dtype[np.generic], tuple[int, ...], Strides]:
    """Returns a tensor's address, dtype, shape and strides."""
    dtype, shape = dtype_of(tensor), tuple(tensor.shape[: tensor.ndim])
    if not (tensor.data or 0 in shape):
        raise ArgumentError("expected an array, got a DLPack tensor that has no data")
    strides = _in_bytes(tensor.strides[: tensor.ndim], dtype) if tensor.strides else None
    return (tensor.data or 0) + tensor.byte_offset, dtype, shape, strides


def from_torch(tensor: "torch.Tensor") -> NDArray[Any]:
    """Views a CPU tensor, faster than by its capsule. Its `numpy()` would forbid resizing it."""
    share_with_torch()
    check_shareable(tensor)
    dtype = _numpy_dtype(tensor.dtype)
    strides = None if tensor.is_contiguous() else _in_bytes(tensor.stride(), dtype)
    if 0 in (shape := tensor.shape):
        return np.empty(shape, dtype)  # Its address may be null, which NumPy refuses.
    memory: Any = _Bytes.from_address(tensor.data_ptr())
    memory.owner = tensor.untyped_storage()
    return np.ndarray(shape, dtype, memory, 0, strides)


@cache
def _numpy_dtype(dtype: "torch.dtype") -> np.dtype[np.generic]:
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.ALL:
        raise ArgumentError(f"expected a supported dtype, got {name}")
    return dtypes.to_numpy(name)


def _in_bytes(strides: Sequence[int], dtype: np.dtype[np.generic]) -> Strides:
    return tuple(stride * dtype.itemsize for stride in strides) or None


def view_memory(
    owner: object,
    address: int,
    dtype: np.dtype[np.generic],
    shape: tuple[int, ...],
    strides: Strides = None,
    read_only: bool = False,
) -> NDArray[Any]:
    """Returns an array over the memory at `address`, which keeps `owner` alive."""
    if 0 in shape:
        return np.empty(shape, dtype)  # Its address may be null, which NumPy refuses.
    memory = RawMemory(owner, address, dtype.itemsize, shape, strides, read_only)
    return np.asarray(memory).view(dtype)


def open_capsule(capsule: object) -> tuple[DLTensor, bool]:
    """Returns the tensor, which is valid while the capsule lives, and whether it is read-only."""
    if _capsule_is(capsule, b"dltensor"):
        return DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")), False
    if not _capsule_is(capsule, b"dltensor_versioned"):
        raise ArgumentError(f"expected a DLPack capsule from __dlpack__, got {capsule!r}")
    managed = _DLManagedTensorVersioned.from_address(
        _capsule_pointer(capsule, b"dltensor_versioned")
    )
    if managed.major != 1:
        raise ArgumentError(f"expected DLPack version 1, got version {managed.major}")
    # Writing to a copy would be lost.
    return managed.tensor, bool(managed.flags & (_READ_ONLY | _IS_COPY))


def export(producer: Any, **options: object) -> object:
    """Returns a capsule that shares the producer's memory."""
    if is_torch_tensor(producer):
        check_shareable(producer)
    try:
        try:
            return producer.__dlpack__(max_version=(1, 0), copy=False, **options)
        except TypeError:  # It predates DLPack 1.0.
            return producer.__dlpack__(**options)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        kind = type(producer).__name__
        raise ArgumentError(f"expected an array, got a {kind} that can't share: {error}") from error


def dtype_of(tensor: DLTensor) -> np.dtype[np.generic]:
    name = f"{TYPE_CODES.get(tensor.code, f'code {tensor.code}, bits ')}{tensor.bits}"
    if tensor.lanes != 1:
        name += f"x{tensor.lanes}"
    if name == "bool8":
        name = "bool"
    if name not in dtypes.ALL:
        raise ArgumentError(f"expected a supported dtype, got the DLPack dtype {name}")
    return dtypes.to_numpy(name)
