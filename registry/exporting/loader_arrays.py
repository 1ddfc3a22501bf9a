"""This part of the loader views any library's tensors as NumPy arrays, and those as DLTensors."""

import ctypes
import math
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from importlib import import_module
from itertools import combinations
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import numpy.typing as npt
    from torch import Tensor

_Array: TypeAlias = "npt.NDArray[np.generic]"

_DLPACK_HOSTS = (1, 3, 11)  # the CPU, and host memory that CUDA or ROCm has pinned
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}  # by NumPy's kind, which bfloat16 lacks
_DLPACK_READ_ONLY_OR_COPY = 0b11
_MIN_RECYCLED_BYTES, _CACHE_LINE_BYTES = 1 << 15, 64
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Error(ValueError, TypeError):
    """A call's arguments don't fit, or the library refused them."""


def _dtype(name: str) -> np.dtype[np.generic]:
    try:
        return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
    except ImportError:
        raise Error("NumPy has no bfloat16 of its own: pip install ml_dtypes") from None
    except TypeError:
        raise Error(f"expected a supported dtype, got {name}") from None


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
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
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


def _open_capsule(producer: object) -> tuple[object, _DLTensor, bool]:
    """Returns a DLPack capsule, the tensor that it keeps alive, and whether that is read-only."""
    export = producer.__dlpack__  # type: ignore[attr-defined]
    try:
        try:
            capsule = export(max_version=(1, 0))
        except TypeError:  # It predates DLPack 1.0.
            capsule = export()
    except (BufferError, RuntimeError) as error:
        raise Error(f"a {type(producer).__name__} can't share its memory: {error}") from error
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return capsule, _DLTensor.from_address(address), False
    managed = _DLManagedTensorVersioned.from_address(address)
    if name != b"dltensor_versioned" or managed.version[0] != 1:
        raise Error(f"expected an unused capsule of DLPack 1, got {capsule!r}")
    return capsule, managed.tensor, bool(managed.flags & _DLPACK_READ_ONLY_OR_COPY)


def _from_dlpack(producer: object) -> _Array:
    """Views a DLPack tensor. `np.from_dlpack` refuses bfloat16, and makes many views read-only."""
    capsule, tensor, is_read_only = _open_capsule(producer)
    if tensor.device[0] not in _DLPACK_HOSTS:
        raise Error(f"expected an array on the CPU, got DLPack device type {tensor.device[0]}")
    name = f"{_DLPACK_KINDS.get(tensor.code, f'DLPack code {tensor.code}, bits ')}{tensor.bits}"
    if tensor.lanes != 1:
        name += f"x{tensor.lanes}"
    dtype, shape = _dtype("bool" if name == "bool8" else name), tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.empty(shape, dtype)
    if not tensor.data:
        raise Error("expected an array, got a DLPack tensor that has no data")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else ()
    interface = {
        "version": 3,
        "data": (tensor.data + tensor.byte_offset, is_read_only),
        "typestr": f"u{dtype.itemsize}",
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides) or None,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=capsule)).view(dtype)


def _to_dlpack(array: _Array) -> _DLTensor:
    """Describes an array whose strides are whole elements. The caller keeps the array alive."""
    code = _DLPACK_CODES[array.dtype.kind]
    lengths = ctypes.c_int64 * array.ndim
    strides = lengths(*(stride // array.itemsize for stride in array.strides))
    head = array.ctypes.data, (1, 0), array.ndim, code, 8 * array.itemsize, 1
    return _DLTensor(*head, lengths(*array.shape), strides)


def _argument(value: object, is_output: bool = False) -> Any:
    """Returns any library's tensor as a NumPy array, and anything else as it is."""
    if isinstance(value, np.ma.MaskedArray):
        raise Error("expected a plain array, got a masked one; use its filled()")
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        _check_tensor(torch, value, is_output)
        if is_output and not value.is_inference():
            torch.autograd.graph.increment_version(value)  # so that autograd notices the write
        value = value.resolve_neg()  # DLPack drops a view's lazy negation
    return _from_dlpack(value)


def _check_tensor(torch: ModuleType, tensor: "Tensor", is_output: bool) -> None:
    """Refuses a PyTorch tensor that DLPack would misreport."""
    try:
        has_memory = tensor.untyped_storage().data_ptr() or not tensor.numel()
    except RuntimeError:  # a sparse tensor, or a wrapper round others
        has_memory = False
    if not has_memory:
        raise Error("expected a dense tensor that has memory of its own")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise Error("expected an array, got a dual tensor, whose tangent would be lost")
    if is_output and tensor.is_neg():
        raise Error("expected a plain output, got a lazily negated view")


def _check_outputs(op: str, outputs: Sequence[_Array]) -> None:
    for array in outputs:
        if not array.flags.writeable:
            raise Error(f"{op}: expected a writable output, got a read-only array")
        # In any slice or transpose, each axis steps over all the finer ones.
        span = array.itemsize
        for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if length > 1 and stride < span and array.size:
                raise Error(f"{op}: the output's elements overlap each other")
            span += stride * (length - 1)
    if any(np.shares_memory(a, b) for a, b in combinations(outputs, 2)):
        raise Error(f"{op}: two outputs overlap")


class _Recycler:
    """A _Recycler makes an output's arrays, each in the memory of an earlier one that is gone.

    A KV cache grows at each step, so malloc would keep mapping pages, which costs more than a copy.
    """

    def __init__(self) -> None:
        self._unused: deque[_Array] = deque(maxlen=1)

    def empty(self, shape: Sequence[int], dtype: np.dtype[np.generic]) -> _Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < _MIN_RECYCLED_BYTES:
            self._unused.clear()
            return np.empty(shape, dtype)
        block = self._take(nbytes)
        # Its base is no array, so each view of the result keeps this very one alive.
        lent = np.frombuffer(block.data, np.uint8, nbytes)
        weakref.finalize(lent, self._unused.append, block).atexit = False
        return lent.view(dtype).reshape(shape)

    def _take(self, nbytes: int) -> _Array:
        try:
            if nbytes <= (block := self._unused.pop()).size <= 2 * nbytes:
                return block
        except IndexError:
            pass
        block = np.empty(nbytes + nbytes // 4, np.uint8)
        return block[-block.ctypes.data % _CACHE_LINE_BYTES :]
