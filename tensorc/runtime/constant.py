"""A Constant is a private copy of an array, which also keeps what kernels have packed from it."""

import math
from collections.abc import Callable, Hashable
from typing import Self

import numpy as np

from tensorc import dtypes
from tensorc.errors import ArgumentError

from .arrays import Array, OpaqueArray, address, is_array
from .devices import array, cpu, describe_array, to_host
from .gpu.array import DeviceArray
from .gpu.device import Device

_CACHE_LINE = 64
_DLPACK_CPU = 1


class Constant(OpaqueArray):
    """A Constant is an array that never changes, as `registry.constant` returns it.

    `numpy()`, `np.asarray` and DLPack all give copies, so that nothing can write to it.

    Attributes:
        shape: The length of each axis.
        dtype: The element type, as NumPy's.
        device: The device that holds it.
    """

    def __init__(self, data: object, device: Device | None = None) -> None:
        if not (is_array(data) or describe_array(data)):
            raise ArgumentError(f"a constant is made from an array, not {type(data).__name__}")
        if not isinstance(device, Device | None):
            raise ArgumentError(f"expected a device such as tensorc.cuda(), got {device!r}")
        described = describe_array(data)
        assert described
        self.device = device or described[0]
        self.dtype = dtypes.to_numpy(dtypes.canonical(described[1].name))
        self.shape = tuple(described[2])
        self.ndim = len(self.shape)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        host = to_host(data)
        self._values = self._private_copy(host)
        self._packed: dict[Hashable, Array | DeviceArray] = {}

    def numpy(self) -> Array:
        """Returns a copy of the values on the host."""
        values = self.values()
        return values.numpy() if isinstance(values, DeviceArray) else values.copy()

    def values(self) -> Array | DeviceArray:
        """Returns the constant's own array, which only a kernel may be given."""
        return self._values

    def packed(self, key: Hashable, pack: Callable[[], Array | DeviceArray]) -> Array | DeviceArray:
        """Returns the copy that `key` stands for, and calls `pack` if there is none yet."""
        found = self._packed.get(key)
        return self._packed.setdefault(key, pack()) if found is None else found

    def _private_copy(self, host: Array) -> Array | DeviceArray:
        if self.device != cpu():
            return array(host, self.device)
        copy = allocate(self.shape, self.dtype, self.device)
        assert isinstance(copy, np.ndarray)
        copy[...] = host
        return copy

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
        if self.device != cpu():
            raise TypeError(f"this constant is on {self.device}; use its numpy()")
        if copy is False:
            raise ValueError("a constant doesn't share its memory")
        return self.numpy()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **_: object) -> object:
        if self.device != cpu():
            raise BufferError(f"it is a constant on {self.device}, which only an operator takes")
        copy = self.numpy()
        copy.flags.writeable = False  # so that it is refused as an output
        return copy.__dlpack__(max_version=max_version)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a constant with no dimensions has no length")
        return self.shape[0]

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[Array, Device]]:
        # The packed copies stay behind, as their layouts are for this machine.
        return type(self), (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<Constant {self.dtype.name} {self.shape} on {self.device}>"


def allocate(
    shape: tuple[int, ...], dtype: np.dtype[np.generic], device: Device
) -> Array | DeviceArray:
    """Returns an empty array that starts on a cache line, so that no vector load spans two."""
    if device != cpu():
        return DeviceArray(shape, dtype, device)
    nbytes = math.prod(shape) * dtype.itemsize
    memory = np.empty(nbytes + _CACHE_LINE, np.uint8)
    start = -address(memory) % _CACHE_LINE
    return memory[start : start + nbytes].view(dtype).reshape(shape)
