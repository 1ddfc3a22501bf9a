"""The HIP back end uses AMD's bindings, and does all its work on a device's default stream."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from tensorc.errors import ArgumentError, DeviceError, TargetError
from tensorc.runtime.abi import KernelLaunch
from tensorc.runtime.arrays import Array, address
from tensorc.runtime.gpu.toolchains import hiprtc
from tensorc.target.gpu import rocm_gpu

from . import base
from .base import Backend, Function, Grid, Launch, Maps, Memory, Queue, Slot

_DEFAULT_STREAM = 0


class HipBackend(Backend):
    has_pointers = True

    def __init__(self, api: ModuleType, index: int) -> None:
        self.api, self._index, self.name = api, index, f"rocm({index})"
        base.note_opened("ROCm")
        properties = self.call("hipGetDeviceProperties", index)
        self.name = _text(properties.name)
        # Features follow the architecture, as in gfx90a:sramecc+:xnack-. Our code suits any.
        self.gpu = rocm_gpu(_text(properties.gcnArchName).partition(":")[0])
        self.cache_bytes = properties.l2CacheSize
        self._queue = _Queue(self, _DEFAULT_STREAM)
        self._thread = threading.local()

    def __enter__(self) -> None:
        base.check_not_forked("ROCm")
        # The current device is the thread's, and other libraries count on finding it unchanged.
        previous = self.call("hipGetDevice")
        self.call("hipSetDevice", self._index)
        vars(self._thread).setdefault("previous", []).append(previous)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.api.hipSetDevice(self._thread.previous.pop())

    def call(self, function: str, *args: object) -> Any:
        """Calls a HIP function, checks its status, and returns its result if it has one."""
        status, *results = getattr(self.api, function)(*args)
        if status == self.api.hipError_t.hipErrorOutOfMemory:
            raise MemoryError(f"{self.name} ran out of memory in {function}")
        if status != self.api.hipError_t.hipSuccess:
            raise DeviceError(f"{self.name}: {function} failed with {status.name}")
        return results[0] if results else None

    def allocate(self, nbytes: int) -> Memory:
        pointer = self.call("hipMalloc", max(nbytes, 1))
        return Memory(int(pointer), _Owner(self, pointer, self.api.hipFree))

    def load(self, code: bytes, launches: Sequence[KernelLaunch]) -> list[Function]:
        module = _Owner(self, self.call("hipModuleLoadData", code), self.api.hipModuleUnload)
        return [_Function(self, module, launch) for launch in launches]

    def queue(self, stream: object = None) -> Queue:
        if stream is not None:
            raise ArgumentError("a kernel on rocm takes no stream")
        return self._queue

    def sync(self) -> None:
        self.call("hipDeviceSynchronize")


class _Owner:
    """An _Owner frees a resource when it is dropped, once no queued work can use it."""

    def __init__(self, backend: HipBackend, resource: object, free: Callable[..., object]) -> None:
        self.resource = resource
        weakref.finalize(self, _release, backend, resource, free).atexit = False


def _release(backend: HipBackend, resource: object, free: Callable[..., object]) -> None:
    with backend:  # A fault is sticky, so the next call reports what these two ignore.
        backend.api.hipDeviceSynchronize()
        free(resource)


class _Queue(Queue):
    backend: HipBackend

    def upload(self, to: Memory, host: Array) -> None:
        self.backend.call("hipMemcpyHtoD", to.address, address(host), host.nbytes)

    def download(self, host: Array, source: Memory) -> None:
        self.backend.call("hipMemcpyDtoH", address(host), source.address, host.nbytes)

    def copy(self, to: Memory, source: Memory, nbytes: int) -> None:
        self.backend.call("hipMemcpyDtoDAsync", to.address, source.address, nbytes, self.stream)

    def zero(self, memory: Memory, nbytes: int) -> None:
        self.backend.call("hipMemsetAsync", memory.address, 0, nbytes, self.stream)

    def time(self, launches: Sequence[Launch], calls: int) -> float:
        call = self.backend.call
        start, end = call("hipEventCreate"), call("hipEventCreate")
        try:
            call("hipEventRecord", start, self.stream)
            base.repeat(launches, calls)
            call("hipEventRecord", end, self.stream)
            call("hipEventSynchronize", end)
            return float(call("hipEventElapsedTime", start, end)) / 1000
        finally:
            for event in (start, end):
                self.backend.api.hipEventDestroy(event)


class _Function:
    def __init__(self, backend: HipBackend, module: _Owner, launch: KernelLaunch) -> None:
        self._backend, self._module, self._launch = backend, module, launch
        self._handle = backend.call("hipModuleGetFunction", module.resource, launch.symbol.encode())

    def __call__(self, queue: Queue, grid: Grid, slots: Sequence[Slot], maps: Maps) -> Launch:
        args = [base.argument_bytes(kind, slots[slot]) for slot, kind in self._launch.args]
        return partial(self._run, queue.stream, grid, (ctypes.c_char_p * len(args))(*args))

    def _run(self, stream: int, grid: Grid, args: ctypes.Array[ctypes.c_char_p]) -> None:
        shape = *grid, *self._launch.block, self._launch.shared_bytes
        pointers = ctypes.addressof(args)
        self._backend.call("hipModuleLaunchKernel", self._handle, *shape, stream, pointers, None)


def _text(value: bytes | str) -> str:
    return (value if isinstance(value, str) else value.decode()).partition("\0")[0]


_backends: dict[int, HipBackend] = {}


def find(index: int) -> HipBackend:
    if index not in _backends:
        api = _api()
        if isinstance(api, str):
            raise TargetError(f"{api}, or set TENSORC_EMULATE=1 to run on the CPU")
        _, count = api.hipGetDeviceCount()
        if index >= count:
            raise TargetError(f"there is no ROCm device {index}: this machine has {count}")
        _backends.setdefault(index, HipBackend(api, index))
    return _backends[index]


@cache
def _api() -> ModuleType | str:
    """Returns HIP's bindings, ready for use, or else a message that says what is wrong."""
    try:
        api: ModuleType = import_module("hip").hip
        status, _ = api.hipGetDeviceCount()  # The bindings load the library at the first call.
    except (ImportError, OSError, RuntimeError) as error:
        return f"ROCm needs HIP's runtime and AMD's bindings ({error}): {hiprtc.INSTALL}"
    if status != api.hipError_t.hipSuccess:
        return f"ROCm found no GPU that it can use ({status.name}): install one and its driver"
    return api
