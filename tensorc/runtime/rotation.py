"""A Rotation lets a kernel be timed with cold constants, as a model of many layers meets them."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from .arrays import Array, address
from .constant import AnyArray, aligned_bytes, copy_to
from .cpu.library import native_function, rotate_address
from .devices import cpu, to_host
from .gpu.device import Device
from .kernel import Kernel, TimingPlan, Timings

_CACHE_LINE = 64
MAX_GPU_COPIES = 1024  # Each is an allocation, and has launches of its own.


class Rotation:
    """A Rotation has copies of some of a kernel's arguments, and each timed call takes the next.

    Together they take about `nbytes`, so if that overflows the cache, no call finds its copy there.
    One rotation serves any kernels that take these arrays, and goes on where the last one stopped.

    Attributes:
        count: The number of copies.
        current: The copy that the last call took.
    """

    def __init__(self, arrays: Mapping[int, object], device: Device, nbytes: int) -> None:
        hosts = {at: to_host(array) for at, array in arrays.items()}
        self._offsets, self._stride = {}, 0
        for at, host in hosts.items():
            self._offsets[at] = self._stride
            self._stride += -(-max(host.nbytes, 1) // _CACHE_LINE) * _CACHE_LINE
        self._types = {at: (host.shape, host.dtype) for at, host in hosts.items()}
        self.count = max(1, -(-nbytes // self._stride))
        self._on_gpu: list[dict[int, AnyArray]] = []
        if device == cpu():
            self._memory = aligned_bytes(self.count * self._stride).reshape(self.count, -1)
            for at, first in self._on_host(0).items():
                first[...] = hosts[at]
            self._memory[1:] = self._memory[0].copy()
        else:
            self.count = min(self.count, MAX_GPU_COPIES)
            for _ in range(self.count):
                self._on_gpu.append({at: copy_to(x, x.dtype, device) for at, x in hosts.items()})
        self.current = self.count - 1  # The first was written longest ago.

    def copy(self, number: int) -> Mapping[int, AnyArray]:
        """Returns one copy of each array, by its position among the arguments."""
        return self._on_gpu[number] if self._on_gpu else self._on_host(number)

    def advance(self) -> int:
        """Returns the number of the copy for the next call."""
        self.current = (self.current + 1) % self.count
        return self.current

    def substitute(self, args: Sequence[object], number: int) -> tuple[object, ...]:
        copy = self.copy(number)
        return tuple(copy.get(at, arg) for at, arg in enumerate(args))

    def timer(self, entry: ctypes.c_void_p, words: bytes) -> Callable[[int, ctypes.c_double], int]:
        """Returns `tensorc_time` for a CPU kernel whose `words` point to the current copy."""
        moving = np.frombuffer(words, np.uint64).copy(), np.array(list(self._offsets), np.int64)
        pointers = [ctypes.c_void_p.from_buffer(entry).value, *map(address, moving)]
        numbers = [len(self._offsets), self._stride, self.count, self.current]
        state = np.array(pointers + numbers, np.uint64)  # as in native/rotation.ll
        return partial(self._time, state, moving)

    def _time(self, state: Array, _alive: object, calls: int, seconds: ctypes.c_double) -> int:
        words = ctypes.c_char_p(address(state))
        status = native_function("tensorc_time")(rotate_address(), words, calls, seconds)
        self.current = int(state[-1])
        return status

    def _on_host(self, number: int) -> dict[int, Array]:
        return {
            at: np.ndarray(*self._types[at], self._memory[number], offset)
            for at, offset in self._offsets.items()
        }


class RotatingKernel(Kernel):
    """A RotatingKernel is another kernel, but is timed on the copies in a rotation."""

    def __init__(self, kernel: Kernel, rotation: Rotation) -> None:
        super().__init__(kernel.artifact)
        self.kernel, self.rotation = kernel, rotation

    def __call__(self, *args: object) -> None:
        self.kernel(*self.rotation.substitute(args, self.rotation.advance()))

    def _time(self, plan: TimingPlan, device: object, /, *args: object) -> Timings:
        args = self.rotation.substitute(args, self.rotation.current)
        return self.kernel._time(plan, device, *args, rotation=self.rotation)  # type: ignore[call-arg]
