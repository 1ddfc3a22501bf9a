"""The CUDA back end uses pycuda, in the primary context that PyTorch and CuPy also use."""

from __future__ import annotations

import ctypes
import struct
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_void_p
from dataclasses import replace
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import accumulate, starmap
from types import ModuleType
from typing import Any

from tensorc.errors import DeviceError, TargetError
from tensorc.runtime.abi import KernelLaunch
from tensorc.runtime.arrays import Array
from tensorc.runtime.gpu import cuda_driver, toolchains
from tensorc.runtime.gpu.tensor_maps import MAP_BYTES, encode_map
from tensorc.target.gpu import cuda_gpu

from . import base
from .base import Backend, Function, Grid, Launch, Maps, Memory, Queue, Slot

_NON_BLOCKING = 1
_KEPT_STREAMS = 64
_KEPT_MAPS = 1024  # by each kernel
_OR_EMULATE = "or set TENSORC_EMULATE=1 to run on the CPU"


class CudaBackend(Backend):
    has_pointers = True

    def __init__(self, driver: ModuleType, index: int) -> None:
        self.driver = driver
        self._device = driver.Device(index)
        major, minor = self._device.compute_capability()
        self.name = self._device.name()
        attributes = driver.device_attribute
        shared_bytes = self._device.get_attribute(attributes.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        multiprocessors = self._device.get_attribute(attributes.MULTIPROCESSOR_COUNT)
        gpu = cuda_gpu(10 * major + minor, multiprocessors)
        self.gpu = replace(gpu, max_shared_bytes=shared_bytes)
        self.cache_bytes = self._device.get_attribute(attributes.L2_CACHE_SIZE)
        self._context: Any = None
        self._lock = threading.Lock()
        self._default_queue = _Queue(self, None)
        self._queue_for = lru_cache(_KEPT_STREAMS)(self._new_queue)

    def __enter__(self) -> None:
        try:
            (self._context or self._retain()).push()
        except self.driver.Error as error:
            raise DeviceError(f"{self.name}: {error}") from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._context.pop()
        except self.driver.Error as failure:
            error = error or failure
        if isinstance(error, self.driver.Error):
            raise DeviceError(f"{self.name}: {error}") from error

    def allocate(self, nbytes: int) -> Memory:
        try:
            allocation = self.driver.mem_alloc(max(nbytes, 1))
        except self.driver.MemoryError:
            raise MemoryError(f"{self.name} has no room for {nbytes} bytes") from None
        return Memory(int(allocation), self.hold(allocation))

    def load(self, code: bytes, launches: Sequence[KernelLaunch]) -> list[Function]:
        cuda_driver.check_driver(cuda_driver.required_cuda_version(code), "this kernel")
        module = self.hold(cuda_driver.Module(code))
        _ = self.no_bytes  # A graph's capture may be the first to need it, and can't allocate.
        return [_Function(module, launch) for launch in launches]

    def queue(self, stream: object = None) -> Queue:
        if isinstance(stream, self.driver.Stream):
            return self._queue_for(stream)
        handle = base.stream_handle(stream)
        return self._default_queue if handle == base.LEGACY_STREAM else self._queue_for(handle)

    def sync(self) -> None:
        self._context.synchronize()

    def order(self, first: int, then: int) -> None:
        cuda_driver.order_streams(first, then)

    def check_compiler(self) -> None:
        toolchains.check_cuda_driver()

    def hold(self, resource: object) -> _Owner:
        return _Owner(self._context, resource)

    def _retain(self) -> Any:
        # Not before it is needed: a context takes time and hundreds of megabytes.
        with self._lock:
            self._context = self._context or self._device.retain_primary_context()
        return self._context

    def _new_queue(self, stream: object) -> Queue:
        # pycuda copies only on its own streams. So another library's gets a partner, and each
        # call orders the two before and after its work.
        own = self.driver.Stream(_NON_BLOCKING) if isinstance(stream, int) else stream
        return _Queue(self, self.hold(own))


class _Owner:
    """An _Owner frees a module or a pycuda object with its context current.

    Otherwise the object would leak, with a warning, on any thread but the context's first.
    """

    def __init__(self, context: Any, resource: object) -> None:
        self._box = [resource]
        weakref.finalize(self, _release, context, self._box)

    @property
    def resource(self) -> Any:
        return self._box[0]


def _release(context: Any, box: list[object]) -> None:
    context.push()
    try:
        # Queued work may still use it. A fault is sticky, so the next call reports that.
        with suppress(Exception):
            context.synchronize()
        box.clear()
    finally:
        context.pop()


class _Queue(Queue):
    def __init__(self, backend: CudaBackend, owner: _Owner | None) -> None:
        super().__init__(backend, owner.resource.handle if owner else base.LEGACY_STREAM)
        self._driver = backend.driver
        self._owner = owner

    @property
    def native(self) -> object:
        """pycuda's stream, or None for the default one."""
        return self._owner.resource if self._owner else None

    def borrow(self, nbytes: int) -> tuple[int, Memory]:
        if not self._is_capturing():
            return super().borrow(nbytes)
        # A graph would go on using the pool's memory after it is lent out again, so it has its own.
        address, stream = ctypes.c_uint64(), c_void_p(self.stream)
        cuda_driver.call("cuMemAllocAsync", ctypes.byref(address), ctypes.c_size_t(nbytes), stream)
        return nbytes, Memory(address.value, owner=None)

    def give_back(self, blocks: Sequence[tuple[int, Memory]]) -> None:
        super().give_back([block for block in blocks if block[1].owner])
        for address in [memory.address for _, memory in blocks if not memory.owner]:
            cuda_driver.call("cuMemFreeAsync", ctypes.c_uint64(address), c_void_p(self.stream))

    def upload(self, to: Memory, host: Array) -> None:
        self._check_may_wait()
        self._driver.memcpy_htod_async(to.address, base.as_bytes(host), self.native)
        self._wait()

    def download(self, host: Array, source: Memory) -> None:
        self._check_may_wait()
        self._driver.memcpy_dtoh_async(base.as_bytes(host), source.address, self.native)
        self._wait()

    def copy(self, to: Memory, source: Memory, nbytes: int) -> None:
        self._driver.memcpy_dtod_async(to.address, source.address, nbytes, self.native)

    def zero(self, memory: Memory, nbytes: int) -> None:
        self._driver.memset_d8_async(memory.address, 0, nbytes, self.native)

    def time(self, launches: Sequence[Launch], calls: int) -> float:
        start, end, stream = self._driver.Event(), self._driver.Event(), self.native
        start.record(stream)
        base.repeat(launches, calls)
        end.record(stream)
        end.synchronize()
        return float(end.time_since(start)) / 1000

    def _is_capturing(self) -> bool:
        return bool(self._owner) and cuda_driver.is_capturing(self.stream)

    def _check_may_wait(self) -> None:
        if self._is_capturing():
            raise DeviceError(
                "a CUDA graph can't capture a call that copies a host or strided array, "
                "or whose kernel checks its indices"
            )

    def _wait(self) -> None:
        self._driver.Event().record(self.native).synchronize()


class _Function:
    """A _Function gives the driver a pointer to each argument, and leaves their layout to it.

    pycuda packs them into one buffer, but a tensor map's place in that is not its place in a
    struct: ptxas aligns it within the constant bank, where the arguments start at an odd offset.
    """

    def __init__(self, module: _Owner, launch: KernelLaunch) -> None:
        self._module = module
        self._handle = module.resource.function(launch.symbol, launch.shared_bytes)
        self._launch = launch
        self._slots = [slot for slot, _ in launch.args]
        self._encode = lru_cache(_KEPT_MAPS)(partial(encode_map, cuda_driver.encode_tensor_map))
        # One buffer holds the pointers and then the values. A scalar is the start of its word.
        values = ["Q"] * len(launch.args) + [f"{MAP_BYTES}s"] * len(launch.tensor_maps)
        self._layout = struct.Struct(f"<{len(values)}Q{''.join(values)}")
        self._offsets = list(accumulate(map(struct.calcsize, values), initial=8 * len(values)))[:-1]
        self._buffer = ctypes.c_uint64 * (self._layout.size // 8)

    def __call__(self, queue: Queue, grid: Grid, slots: Sequence[Slot], maps: Maps) -> Launch:
        words = [s.address if isinstance(s := slots[at], Memory) else s for at in self._slots]
        args = self._buffer()
        start = ctypes.addressof(args)
        pointers = [start + offset for offset in self._offsets]
        self._layout.pack_into(args, 0, *pointers, *words, *starmap(self._encode, maps))
        config = *grid, *self._launch.block, self._launch.shared_bytes, c_void_p(queue.stream)
        return partial(cuda_driver.call, "cuLaunchKernel", self._handle, *config, args, None)


_backends: dict[int, CudaBackend] = {}


def find(index: int) -> CudaBackend:
    if index not in _backends:
        driver = _driver()
        if isinstance(driver, str):
            raise TargetError(f"{driver}, {_OR_EMULATE}")
        count = driver.Device.count()
        if index >= count:
            raise TargetError(f"there is no CUDA device {index}: this machine has {count}")
        _backends.setdefault(index, CudaBackend(driver, index))
    return _backends[index]


@cache
def _driver() -> ModuleType | str:
    """Returns pycuda's driver module, ready for use, or else a message that says what is wrong."""
    try:
        cuda_driver.library()
    except OSError:
        return "CUDA needs an NVIDIA GPU and its driver (libcuda.so.1): install one"
    try:
        driver = import_module("pycuda.driver")
    except ImportError as error:
        extra = "cuda" if cuda_driver.driver_has(13000) else "cuda12"
        return f"CUDA needs pycuda ({error}): pip install '.[{extra}]' in a clone of op-autotune"
    try:
        driver.init()
    except driver.Error as error:
        return f"CUDA found no GPU that it can use ({error}): install one and its driver"
    return driver
