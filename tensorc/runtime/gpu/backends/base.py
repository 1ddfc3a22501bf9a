"""Every back end implements these classes, which are all that the runtime asks of a device."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from tensorc import dtypes
from tensorc.errors import ArgumentError, DeviceError
from tensorc.runtime.abi import KernelLaunch
from tensorc.runtime.arrays import Array
from tensorc.runtime.gpu.tensor_maps import TiledMap
from tensorc.support import fork_safe_lock
from tensorc.target import Gpu

LEGACY_STREAM = 1  # CUDA's default stream, as DLPack and the array interface name it.

_pool_lock = fork_safe_lock()
_opened_by: dict[str, int] = {}  # each driver's process


class Memory(NamedTuple):
    """A Memory is a place in a device's memory, which lives as long as `owner`."""

    # Where there are no pointers, the owner is a buffer and the address is an offset in it.
    address: int
    owner: Any


Grid: TypeAlias = tuple[int, ...]
# Each call of it enqueues one kernel.
Launch: TypeAlias = Callable[[], Any]
# One of a launch plan's values: a tensor's memory, or a scalar as a 64-bit word.
Slot: TypeAlias = Memory | int
# The tensor maps of one launch, each with its tensor's address, as `encode_map` takes them.
Maps: TypeAlias = Sequence[tuple[TiledMap | None, int]]
# A loaded kernel. Calling it binds the arguments of a launch.
Function: TypeAlias = Callable[["Queue", Grid, Sequence[Slot], Maps], Launch]


class Backend(ABC):
    """A Backend is one open device.

    Work on it or its queues must happen inside `with backend:`, which also translates the driver's
    errors.
    """

    name: str
    gpu: Gpu
    cache_bytes: int  # of the last level
    emulated = False
    has_pointers = False  # Without them, a kernel sees a buffer only from its start.

    def __enter__(self) -> None:  # noqa: B027
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:  # noqa: B027
        pass

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Returns aligned memory, even for 0 bytes. Dropping it waits for the work that uses it."""

    @cached_property
    def no_bytes(self) -> Memory:
        """The memory that all empty tensors share, if the device has pointers."""
        return self.allocate(0)

    @abstractmethod
    def load(self, code: bytes, launches: Sequence[KernelLaunch]) -> list[Function]:
        """Loads an artifact's code, and returns the function of each launch."""

    @abstractmethod
    def queue(self, stream: object = None) -> Queue:
        """Returns the queue for a caller's stream, or the default one."""

    @abstractmethod
    def sync(self) -> None:
        """Waits for all of the device's work."""

    def order(self, first: Any, then: Any) -> None:  # noqa: B027
        """Makes later work on the stream `then` wait for what `first` has been given."""

    def check_compiler(self) -> None:  # noqa: B027
        """Raises TargetError if the driver can't load what the vendor's compiler here makes."""

    def same_space(self, a: Memory, b: Memory) -> bool:
        """Returns whether two addresses can be compared."""
        return True


class Queue(ABC):
    """A Queue does work in order, and pools scratch memory.

    The host arrays that it is given are contiguous, and no copy is empty.
    """

    def __init__(self, backend: Backend, stream: Any) -> None:
        self.backend = backend
        self.stream = stream  # as `Backend.order` takes it
        self._pool: list[tuple[int, Memory]] = []

    @abstractmethod
    def upload(self, to: Memory, host: Array) -> None:
        """Copies to the device, and returns once `host` has been read."""

    @abstractmethod
    def download(self, host: Array, source: Memory) -> None:
        """Copies from the device, and returns once `host` has been written."""

    @abstractmethod
    def copy(self, to: Memory, source: Memory, nbytes: int) -> None: ...

    @abstractmethod
    def zero(self, memory: Memory, nbytes: int) -> None: ...

    def time(self, launches: Sequence[Launch], calls: int) -> float:
        """Returns the seconds that `calls` rounds of `launches` take."""
        start = time.perf_counter()
        repeat(launches, calls)
        return time.perf_counter() - start

    def borrow(self, nbytes: int) -> tuple[int, Memory]:
        """Returns the size and the memory of a pooled block of at least `nbytes`.

        It may be given back while queued work uses it, because its next user is on this queue too.
        """
        with _pool_lock:
            for at, (size, _) in enumerate(self._pool):
                if size >= nbytes:
                    return self._pool.pop(at)
            # The new block replaces one, so there are never more than were once in use together.
            del self._pool[-1:]
        try:
            return nbytes, self.backend.allocate(nbytes)
        except MemoryError:
            with _pool_lock:
                self._pool.clear()
            return nbytes, self.backend.allocate(nbytes)

    def give_back(self, blocks: Sequence[tuple[int, Memory]]) -> None:
        with _pool_lock:
            self._pool += blocks
            self._pool.sort(key=lambda block: block[0])


def repeat(launches: Sequence[Launch], calls: int) -> None:
    for _ in range(calls):
        for launch in launches:
            launch()


def argument_bytes(kind: str, slot: Slot) -> bytes:
    """Returns what a kernel receives for a slot."""
    if isinstance(slot, Memory):
        return slot.address.to_bytes(8, "little")
    return slot.to_bytes(8, "little")[: dtypes.itemsize(kind)]


def as_bytes(host: Array) -> Array:
    """Returns a flat view, since the buffer protocol doesn't know bfloat16."""
    return host.reshape(-1).view("uint8")


def stream_handle(stream: object) -> int:
    """Returns the handle of a CUDA stream: an integer, or pycuda's, PyTorch's or CuPy's object."""
    if stream is None:
        return LEGACY_STREAM
    handle = stream
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            handle = getattr(stream, name)
            break
    if not isinstance(handle, int) or isinstance(handle, bool) or not 0 <= handle < 2**64:
        raise ArgumentError(f"expected a CUDA stream or its handle, got {stream!r}")
    return handle or LEGACY_STREAM


def note_opened(driver: str) -> None:
    _opened_by.setdefault(driver, os.getpid())


def check_not_forked(driver: str) -> None:
    """Refuses a driver that a parent opened: its threads are gone, so using it would hang."""
    if _opened_by.get(driver) not in (None, os.getpid()):
        raise DeviceError(
            f"{driver} was opened before this process was forked, and can't be used in it; "
            "start processes with multiprocessing's 'spawn'"
        )
