"""Other libraries' GPU arrays are read through DLPack, the CUDA array interface, or pyopencl."""

import sys
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from tensorc import dtypes
from tensorc.errors import ArgumentError
from tensorc.runtime.dlpack import export, open_capsule, read_layout
from tensorc.runtime.torch_tensors import is_torch_tensor
from tensorc.target.gpu_spec import emulating

from . import backends, cuda_driver
from .array import DLPACK_CUDA, View, make_view
from .backends.base import Memory, stream_handle
from .device import Device

_DLPACK_CUDA_MANAGED = 13


class ForeignArray(ABC):
    """A ForeignArray wraps another library's array for the length of a call."""

    device: Device
    # The stream that a call runs on, if the caller names none: its library's current one.
    current_stream: int | None = None
    # The stream on which its owner uses it. A call waits for that, and then makes it wait.
    own_stream: object = None

    @abstractmethod
    def view(self, stream: object) -> View:
        """Returns its memory, ready for work on `stream`."""

    def dtype_and_shape(self) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
        view = self.view(None)
        return view.dtype, view.shape


def find_foreign(obj: Any) -> ForeignArray | None:
    """Returns a wrapper for another library's GPU array, or None for anything else."""
    if _is_a(obj, "pyopencl.array", "Array"):
        return _PyOpenCl(obj)
    # These two are asked for their stream, and DLPack knows their bfloat16.
    is_torch, is_cupy = is_torch_tensor(obj), _is_a(obj, "cupy", "ndarray")
    if is_torch and not obj.is_cuda:  # Asking DLPack is slow, and fails for some tensors.
        return None
    if not (is_torch or is_cupy) and (interface := _interface_of(obj)):
        return _Interface(obj, interface)
    if not hasattr(type(obj), "__dlpack_device__"):
        return None
    kind, index = obj.__dlpack_device__()
    if kind not in (DLPACK_CUDA, _DLPACK_CUDA_MANAGED):
        return None
    found = _Dlpack(obj, index)
    if is_torch:
        found.current_stream = sys.modules["torch"].cuda.current_stream(index).cuda_stream
    elif is_cupy:
        found.current_stream = sys.modules["cupy"].cuda.get_current_stream(index).ptr
    return found


class _Dlpack(ForeignArray):
    def __init__(self, array: Any, index: int) -> None:
        self._array = array
        self.device = Device("cuda", index)

    def view(self, stream: object) -> View:
        # The producer makes the stream wait for the array's pending work.
        capsule = export(self._array, stream=stream_handle(stream))
        tensor, read_only = open_capsule(capsule)
        address, dtype, shape, strides = read_layout(tensor)
        if 0 not in shape and emulating():
            backends.emulated.find(0).check_owns(address)
        return make_view(Memory(address, capsule), dtype, shape, strides, read_only)

    def dtype_and_shape(self) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
        dtype = _named_dtype(self._array)
        if dtype is not None and hasattr(self._array, "shape"):
            return dtype, tuple(self._array.shape)  # An export costs more, and orders streams.
        return super().dtype_and_shape()


class _Interface(ForeignArray):
    def __init__(self, array: object, interface: dict[str, Any]) -> None:
        if interface.get("mask") is not None:
            raise ArgumentError("expected a plain array, got a masked one")
        address, read_only = interface["data"]
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and (named := _named_dtype(array)) is not None:
            dtype = named  # The interface has no name for bfloat16.
        if dtype.name not in dtypes.ALL or not dtype.isnative:
            raise ArgumentError(f"expected a supported dtype, got {interface['typestr']}")
        shape = tuple(map(int, interface["shape"]))
        strides = tuple(map(int, interface.get("strides") or ())) or None
        self._view = make_view(Memory(int(address or 0), array), dtype, shape, strides, read_only)
        if self._view.nbytes:
            self.device = Device("cuda", _device_of(int(address)))
        else:  # It has no address to ask about.
            self.device = Device("cuda", getattr(array, "__dlpack_device__", lambda: (0, 0))()[1])
        if interface.get("stream") is not None:
            self.own_stream = stream_handle(interface["stream"])

    def view(self, stream: object) -> View:
        return self._view


class _PyOpenCl(ForeignArray):
    def __init__(self, array: Any) -> None:
        self._array = array
        self.own_stream = array.queue
        device = array.queue.device if array.queue else array.context.devices[0]
        if device not in (devices := backends.opencl.devices()):
            raise ArgumentError(f"expected an array on a whole OpenCL device, got one on {device}")
        self.device = Device("opencl", devices.index(device), array.context)

    def view(self, stream: object) -> View:
        array = self._array
        if array.size and not _is_a(array.base_data, "pyopencl", "MemoryObjectHolder"):
            raise ArgumentError("expected an array in an OpenCL buffer, got shared virtual memory")
        array.finish()
        memory = Memory(array.offset, array.base_data)
        return make_view(memory, array.dtype, array.shape, tuple(array.strides))

    def dtype_and_shape(self) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
        return self._array.dtype, self._array.shape


def _is_a(obj: object, module: str, name: str) -> bool:
    """Tests a type with no import, since whoever has such an object has imported its module."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def _interface_of(obj: object) -> dict[str, Any] | None:
    try:
        return getattr(obj, "__cuda_array_interface__", None)
    except (RuntimeError, TypeError):  # Each is some library's way to decline.
        return None


def _named_dtype(array: object) -> np.dtype[np.generic] | None:
    name = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return dtypes.to_numpy(name) if name in dtypes.ALL else None


def _device_of(address: int) -> int:
    if emulating():
        backends.emulated.find(0).check_owns(address)
        return 0
    backends.cuda.find(0)  # Starts the driver, or says what is missing.
    return cuda_driver.device_of(address)
