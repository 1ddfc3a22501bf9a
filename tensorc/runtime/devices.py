"""An array lives on a device: a NumPy array on the CPU, and a `DeviceArray` on a GPU."""

from collections.abc import Sequence

import numpy as np

from tensorc import dtypes
from tensorc.errors import ArgumentError
from tensorc.target import Target

from .arrays import Array, as_array, is_array
from .gpu.array import DeviceArray
from .gpu.device import Device
from .gpu.foreign import find_foreign

_CPU = Device("cpu")


class OpaqueArray:  # not an ABC, whose `isinstance` is slow
    """An OpaqueArray is one of our own that doesn't show its memory, as a `Constant` doesn't."""

    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    device: Device

    def numpy(self) -> Array:
        """Returns a copy of the values on the host."""
        raise NotImplementedError


def cpu() -> Device:
    """Returns the CPU, whose arrays are NumPy's."""
    return _CPU


def cuda(i: int = 0) -> Device:
    """Returns the NVIDIA GPU whose index is `i`."""
    return Device("cuda", i)


def opencl(i: int = 0) -> Device:
    """Returns an OpenCL device.

    Args:
        i: The device's index. The one that `TENSORC_OPENCL_DEVICE` names is first, then GPUs.
    """
    return Device("opencl", i)


def rocm(i: int = 0) -> Device:
    """Returns the AMD GPU whose index is `i`."""
    return Device("rocm", i)


def vulkan(i: int = 0) -> Device:
    """Returns the Vulkan device whose index is `i`."""
    return Device("vulkan", i)


def metal(i: int = 0) -> Device:
    """Returns the Metal device whose index is `i`."""
    return Device("metal", i)


def device_for(target: str | Target) -> Device:
    """Returns the device that runs a target's code."""
    spec = Target(target).gpu_spec
    return Device(spec.traits.device, spec.index) if spec else _CPU


def empty(
    shape: int | Sequence[int], dtype: dtypes.DTypeLike = "float32", device: Device = _CPU
) -> Array | DeviceArray:
    """Returns an array whose contents are undefined.

    Args:
        shape: The length of each axis, or of the only one.
        dtype: The element type.
        device: Where to allocate it. On the CPU, the result is a NumPy array.
    """
    if not isinstance(device, Device):
        raise ArgumentError(f"expected a device such as tensorc.cuda(), got {device!r}")
    element = dtypes.to_numpy(dtypes.canonical(dtype))
    lengths = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(n, int | np.integer) and n >= 0 for n in lengths):
        raise ArgumentError(f"expected a shape of integers that are 0 or more, got {shape!r}")
    if device.kind == "cpu":
        return np.empty(lengths, element)
    return DeviceArray(tuple(map(int, lengths)), element, device)


def zeros(shape: Sequence[int], dtype: np.dtype[np.generic], device: Device) -> DeviceArray:
    """Returns an array of zeros on a GPU."""
    result = DeviceArray(tuple(shape), dtype, device)
    if result.nbytes:
        with result.backend:
            result.last_queue = result.backend.queue()
            result.last_queue.zero(result.view.memory, result.nbytes)
    return result


def array(data: object, device: Device = _CPU) -> Array | DeviceArray:
    """Returns a copy of an array on a device.

    Args:
        data: A `DeviceArray`, a DLPack tensor on the CPU, or anything that `np.asarray` takes.
        device: Where to put the copy. On the CPU, the result is a NumPy array.
    """
    if isinstance(data, DeviceArray | OpaqueArray):
        data = data.numpy()
    host = as_array(data) if is_array(data) else np.asarray(data)
    result = empty(host.shape, host.dtype, device)
    if isinstance(result, DeviceArray):
        return result.copyfrom(host)
    result[...] = host
    return result


def to_host(data: object) -> Array:
    """Returns any array's values on the host, with no copy if they are there already."""
    if isinstance(data, DeviceArray | OpaqueArray):
        return data.numpy()
    if (foreign := find_foreign(data)) is None:
        return as_array(data)
    from .gpu.staging import Staging

    backend = foreign.device.backend()
    with backend:
        backend.sync()
        view, queue = foreign.view(None), backend.queue()
        host, staging = np.empty(view.shape, view.dtype), Staging(queue)
        if host.size:
            queue.download(host, staging.place_input(view))
            staging.release()
    return host


def describe_array(obj: object) -> tuple[Device, np.dtype[np.generic], tuple[int, ...]] | None:
    """Returns the device, dtype and shape of any array, or None for anything else."""
    if isinstance(obj, np.ndarray):
        return _CPU, obj.dtype, obj.shape
    if isinstance(obj, DeviceArray | OpaqueArray):
        return obj.device, obj.dtype, obj.shape
    if foreign := find_foreign(obj):
        return foreign.device, *foreign.dtype_and_shape()
    if not is_array(obj):
        return None
    host = as_array(obj)
    return _CPU, host.dtype, host.shape
