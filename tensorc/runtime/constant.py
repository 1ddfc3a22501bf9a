"""A Constant is a private copy of an array, which also keeps what kernels have packed from it."""

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from tensorc import dtypes
from tensorc.errors import ArgumentError

from . import huge_pages
from .arrays import Array, address
from .devices import OpaqueArray, cpu, describe_array, to_host
from .gpu.array import DeviceArray
from .gpu.device import Device
from .torch_tensors import is_torch_tensor

AnyArray: TypeAlias = Array | DeviceArray

# These are the keys of a constant's table, beside those of its packed copies.
VALUES = "values"  # the plain copy, unless it has been released
STAND_IN = "stand-in"  # an array of its shape and dtype, for a kernel that never reads it
TOKEN = None  # an object that stands for the constant in other constants' tables

_CACHE_LINE = 64
_DLPACK_CPU = 1

_epoch = 0


class Constant(OpaqueArray):
    """A Constant is an array that never changes, as `registry.constant` returns it.

    `numpy()`, `np.asarray` and DLPack all give copies, so that nothing can write to it.

    Attributes:
        shape: The length of each axis.
        dtype: The element type, as NumPy's.
        device: The device that holds it.
        table: Its arrays by key, which the inline cache reads natively. What was packed from
            several constants is in the first one's, in a dict for each other's token.
    """

    def __init__(self, data: object, device: Device | None = None) -> None:
        if is_torch_tensor(data):
            data = data.detach()  # A layer's parameters require gradients.
        if (described := describe_array(data)) is None:
            raise ArgumentError(f"a constant is made from an array, not {type(data).__name__}")
        if not isinstance(device, Device | None):
            raise ArgumentError(f"expected a device such as tensorc.cuda(), got {device!r}")
        if described[1].name not in dtypes.ALL:
            raise ArgumentError(f"no operator takes a constant of dtype {described[1].name}")
        device, dtype = device or described[0], dtypes.to_numpy(described[1].name)
        self._hold(copy_to(to_host(data), dtype, device), device)

    def _hold(self, values: AnyArray, device: Device) -> None:
        self.device, self.dtype, self.shape = device, values.dtype, values.shape
        self.ndim, self.nbytes = values.ndim, values.nbytes
        self.table: dict[Hashable, Any] = {TOKEN: object(), VALUES: values, STAND_IN: values}
        self._reshapes: dict[tuple[int, ...], Self] = {}
        self._unpack: Callable[[], Array] | None = None  # once the plain copy is released
        self._is_read = False  # whether a main kernel reads the plain copy
        self._epoch = _epoch

    def numpy(self) -> Array:
        """Returns a copy of the values on the host."""
        if (values := self.table.get(VALUES)) is None:
            assert self._unpack
            return self._unpack()
        return values.numpy() if isinstance(values, DeviceArray) else np.array(values)

    def reshape(self, shape: tuple[int, ...]) -> Self:
        """Returns a constant that shares this one's plain copy.

        Args:
            shape: The new shape, which has as many elements.
        """
        if (shape := tuple(shape)) not in self._reshapes:  # It is kept, with what it has packed.
            reshaped = object.__new__(type(self))
            reshaped._hold(self.values().reshape(shape), self.device)
            self._reshapes.setdefault(shape, reshaped)
        return self._reshapes[shape]

    def values(self, keep: bool = True) -> AnyArray:
        """Returns the plain copy, for a kernel to read. With `keep`, it is never released."""
        self._is_read |= keep
        values: AnyArray | None = self.table.get(VALUES)
        if values is None:
            values = copy_to(self.numpy(), self.dtype, self.device)
            if keep:
                values = self.table.setdefault(VALUES, values)
        return values

    def packed(self, key: str, others: Sequence[Self], pack: Callable[[], AnyArray]) -> AnyArray:
        """Returns what `key` stands for, of this constant and `others`. `pack` makes it once."""
        table: dict[Hashable, Any] = self.table
        last: Hashable = key
        for other in others:
            table, last = table.setdefault(last, {}), other.table[TOKEN]
        found: AnyArray | None = table.get(last)
        if found is not None:
            return found
        if self._epoch != _epoch:
            self._drop_packed(but=key)
        made: AnyArray = table.setdefault(last, pack())  # or another thread's
        for other in others:
            weakref.finalize(other, _forget, weakref.ref(self), key, other.table[TOKEN])
        return made

    @property
    def may_release(self) -> bool:
        return not self._is_read

    def release(self, packed: AnyArray, unpack: Callable[[], Array]) -> None:
        """Frees the plain copy, which `unpack` can make again from a `packed` one."""
        self._unpack = unpack
        if isinstance(packed, DeviceArray):
            stand_in = DeviceArray(self.shape, self.dtype, self.device, packed.view.memory)
            self.table[STAND_IN] = stand_in
        else:
            start = packed.reshape(-1).view(np.uint8)[: self.nbytes]
            self.table[STAND_IN] = start.view(self.dtype).reshape(self.shape)
        self.table.pop(VALUES, None)

    def _drop_packed(self, but: str) -> None:
        self._epoch = _epoch
        if self.device == cpu():  # On a GPU, a captured graph may still hold their addresses.
            for key in set(self.table.copy()) - {TOKEN, VALUES, STAND_IN, but}:
                self.table.pop(key, None)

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

    @classmethod
    def __torch_function__(cls, function: object, *_: object, **__: object) -> NoReturn:
        raise ArgumentError(
            f"{getattr(function, '__name__', function)}: PyTorch's functions and a torch_op take "
            "tensors, not constants; call the operator itself, which takes both"
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[Array, Device]]:
        # The packed copies stay behind, as their layouts are for this machine.
        return type(self), (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<Constant {self.dtype.name} {self.shape} on {self.device}>"


def retire_packed_copies() -> None:
    """Says that calls may now choose other kernels, so a new packed copy replaces the old ones."""
    global _epoch
    _epoch += 1


def _forget(owner: weakref.ref[Constant], key: str, token: object) -> None:
    """Drops what was packed from a constant that has died, together with the owner."""
    constant = owner()
    tables = [constant.table.get(key, {})] if constant else []
    for table in tables:
        table.pop(token, None)
        tables += [inner for inner in list(table.values()) if isinstance(inner, dict)]


def allocate(
    shape: tuple[int, ...], dtype: np.dtype[np.generic], device: Device, is_kept: bool = False
) -> AnyArray:
    """Returns an empty array that starts on a cache line, so that no vector load spans two."""
    if device != cpu():
        return DeviceArray(shape, dtype, device)
    count = math.prod(shape) * dtype.itemsize
    memory = huge_pages.allocate(count) if is_kept else None
    return (aligned_bytes(count) if memory is None else memory).view(dtype).reshape(shape)


def aligned_bytes(count: int) -> Array:
    memory = np.empty(count + _CACHE_LINE, np.uint8)
    start = -address(memory) % _CACHE_LINE
    return memory[start : start + count]


def copy_to(host: Array, dtype: np.dtype[np.generic], device: Device) -> AnyArray:
    copy = allocate(host.shape, dtype, device)
    if isinstance(copy, DeviceArray):
        return copy.copyfrom(host)
    copy[...] = host
    copy.flags.writeable = False
    return copy
