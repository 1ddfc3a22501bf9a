"""A DeviceArray is our own array on a GPU. A View is the layout of any library's array there."""

import math
import operator
from typing import NamedTuple, NoReturn, Self

import numpy as np

from tensorc.errors import ArgumentError
from tensorc.runtime.arrays import Array, as_array, may_overlap
from tensorc.runtime.dlpack import TYPE_CODES, RawMemory, Strides, open_capsule

from .backends.base import Backend, Memory, Queue, stream_handle
from .device import Device

DLPACK_CUDA = 2
_DLPACK_DEVICES = {"cuda": DLPACK_CUDA, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10}
_NO_WAIT = -1  # as a DLPack stream
_DLPACK_CODES = {name: code for code, name in TYPE_CODES.items()}


class DeviceArray:
    """A DeviceArray is a contiguous array on a GPU, made by `tensorc.array` or `tensorc.empty`.

    On CUDA, other libraries share its memory through DLPack or `__cuda_array_interface__`.

    Attributes:
        shape: The length of each axis.
        dtype: The element type, as NumPy's.
        device: The device that holds it.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[np.generic],
        device: Device,
        memory: Memory | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.ndim = len(shape)
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.backend = device.backend()
        with self.backend:
            self.view = make_view(memory or self.backend.allocate(self.nbytes), dtype, shape)
        self._last_queue: list[Queue | None] = [None]  # Its reshapes share this list.

    @property
    def last_queue(self) -> Queue | None:
        """This is where a kernel last used its memory. Work anywhere else must wait for that."""
        return self._last_queue[0]

    @last_queue.setter
    def last_queue(self, queue: Queue | None) -> None:
        self._last_queue[0] = queue

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        """Returns an array that shares this one's memory.

        Args:
            shape: The new shape, which has as many elements.
        """
        shape = tuple(map(operator.index, shape))  # The drivers' bindings take no NumPy integer.
        if math.prod(shape) != math.prod(self.shape) or min(shape, default=0) < 0:
            raise ArgumentError(f"an array of shape {self.shape} can't take the shape {shape}")
        reshaped = DeviceArray(shape, self.dtype, self.device, self.view.memory)
        reshaped._last_queue = self._last_queue
        return reshaped

    def numpy(self) -> Array:
        """Returns a copy on the host, once all work on the device is done."""
        host = np.empty(self.shape, self.dtype)
        with self.backend:
            self.backend.sync()
            if self.nbytes:
                self.backend.queue().download(host, self.view.memory)
        return host

    def copyfrom(self, source: object) -> Self:
        """Fills this array from the host, and returns it.

        Args:
            source: A NumPy array or a DLPack tensor on the CPU, of the same shape and dtype.
        """
        host = as_array(source)
        if host.shape != self.shape or host.dtype.name != self.dtype.name:
            raise ArgumentError(
                f"expected {self.dtype.name} of shape {self.shape}, "
                f"got {host.dtype.name} of shape {host.shape}"
            )
        with self.backend:
            self.backend.sync()
            if self.nbytes:
                contiguous = np.ascontiguousarray(host, self.dtype)
                self.backend.queue().upload(self.view.memory, contiguous)
        return self

    def __array__(self, *_: object, **__: object) -> NoReturn:
        # Otherwise NumPy would silently make an array of one object.
        raise TypeError(f"this array is on {self.device}; use its numpy() to copy it to the host")

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self.device.kind != "cuda":
            raise AttributeError(f"an array on {self.device} has no __cuda_array_interface__")
        return {
            "version": 3,
            "data": (self.view.memory.address if self.nbytes else 0, False),
            "typestr": self.dtype.str,
            "shape": self.shape,
            "strides": None,
            "stream": self.last_queue.stream if self.last_queue else None,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_DEVICES[self.device.kind], self.device.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if self.device.kind != "cuda":
            raise BufferError(f"it is on {self.device}; use its numpy() to copy it to the host")
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a tensorc array is only shared, on its own device, never copied")
        if stream != _NO_WAIT and self.last_queue:
            consumer = stream_handle(stream)
            if consumer != self.last_queue.stream:
                with self.backend:
                    self.backend.order(self.last_queue.stream, consumer)
        # NumPy makes the capsule, since its deleter is native: safe on any thread, and at exit.
        capsule = _stand_in(self.view).__dlpack__(max_version=max_version)
        tensor, _ = open_capsule(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = _DLPACK_CODES[self.dtype.name.rstrip("0123456789")]
        return capsule

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype.name} {self.shape} on {self.device}>"


def use_on_queue(array: DeviceArray, queue: Queue) -> None:
    """Makes a queue wait for any other that last used the array, and notes that it is the last."""
    if array.last_queue and array.last_queue is not queue:
        queue.backend.order(array.last_queue.stream, queue.stream)
    array.last_queue = queue


class View(NamedTuple):
    """A View says how an array lies in a device's memory, whoever made it."""

    memory: Memory  # of the first element
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]
    nbytes: int
    strides: Strides = None
    read_only: bool = False


def make_view(
    memory: Memory,
    dtype: np.dtype[np.generic],
    shape: tuple[int, ...],
    strides: Strides = None,
    read_only: bool = False,
) -> View:
    """Returns a view, whose strides are None if those given are contiguous."""
    nbytes = math.prod(shape) * dtype.itemsize
    if strides is not None:
        axes = zip(shape, strides, dense_strides(shape, dtype.itemsize), strict=True)
        if nbytes == 0 or all(length == 1 or given == dense for length, given, dense in axes):
            strides = None
    return View(memory, dtype, shape, nbytes, strides, read_only)


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def share_memory(backend: Backend, a: View | Array, b: View | Array) -> bool:
    """Returns whether two arguments overlap. Each is on the device, or on the host."""
    if not isinstance(a, View):
        return not isinstance(b, View) and may_overlap(a, b)
    if not isinstance(b, View):
        return False
    if not (a.nbytes and b.nbytes and backend.same_space(a.memory, b.memory)):
        return False
    if a.strides is None and b.strides is None:
        return -a.nbytes < a.memory.address - b.memory.address < b.nbytes
    # An OpenCL offset may be 0, which NumPy takes for no data.
    return may_overlap(_stand_in(a, shift=1 << 60), _stand_in(b, shift=1 << 60))


def _stand_in(view: View, shift: int = 0) -> Array:
    """Returns a NumPy array at the view's addresses. Reading it would end the process."""
    address, owner = view.memory
    memory = RawMemory(owner, address + shift, view.dtype.itemsize, view.shape, view.strides)
    return np.asarray(memory)
