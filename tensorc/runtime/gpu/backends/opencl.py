"""The OpenCL back end uses pyopencl, with one queue for each device."""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from tensorc.errors import ArgumentError, DeviceError, TargetError
from tensorc.runtime.abi import KernelLaunch
from tensorc.runtime.arrays import Array
from tensorc.runtime.gpu.toolchains.base import compile_error
from tensorc.target.gpu import opencl_gpu

from . import base
from .base import Backend, Function, Grid, Launch, Maps, Memory, Queue, Slot

_NO_DEVICE = "OpenCL found no device: install your GPU's OpenCL driver, or pocl-opencl-icd"


class OpenClBackend(Backend):
    def __init__(self, device: Any, context: object) -> None:
        self.cl = _pyopencl()
        self._device = device
        self._context = context
        self.name = device.name.strip()
        threads = device.max_work_group_size
        x, y, z = (min(threads, n) for n in device.max_work_item_sizes[:3])
        self.gpu = replace(
            opencl_gpu(threads, device.local_mem_size),
            max_block=(x, y, z),
            lacks=frozenset([] if "cl_khr_fp64" in device.extensions.split() else ["float64"]),
        )
        # NVIDIA's driver reports its L1 caches here, so assume a large L2 on any GPU.
        minimum = 64 << 20 if device.type & self.cl.device_type.GPU else 1 << 20
        self.cache_bytes = min(
            max(device.global_mem_cache_size, minimum), device.max_mem_alloc_size // 4
        )
        self._queue: _Queue | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        base.check_not_forked("OpenCL")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, self.cl.MemoryError):
            raise MemoryError(f"{self.name}: {error}") from error
        if isinstance(error, self.cl.Error):
            raise DeviceError(f"{self.name}: {error}") from error

    def allocate(self, nbytes: int) -> Memory:
        if nbytes > self._device.max_mem_alloc_size:
            raise MemoryError(f"{self.name} has no room for {nbytes} bytes")
        flags = self.cl.mem_flags.READ_WRITE
        return Memory(0, self.cl.Buffer(self.queue().stream.context, flags, max(nbytes, 1)))

    def load(self, code: bytes, launches: Sequence[KernelLaunch]) -> list[Function]:
        source, options = code.decode(), ["-w"]
        if self._device.single_fp_config & self.cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        # PoCL (3.1 to 7.1) miscompiles some such kernels if it optimises them, or takes minutes.
        if self._device.platform.name == "Portable Computing Language" and _nests_barriers(source):
            options.append("-cl-opt-disable")
        program = self.cl.Program(self.queue().stream.context, source)
        try:
            program.build(options, [self._device])
        except self.cl.Error as error:
            raise compile_error(self.name, str(error)) from None
        return [_Function(self.cl, program, launch) for launch in launches]

    def queue(self, stream: object = None) -> Queue:
        if stream is not None:
            raise ArgumentError("expected no stream, since those are CUDA's")
        return self._queue or self._open()

    def sync(self) -> None:
        self.queue().stream.finish()

    def order(self, first: Any, then: object) -> None:
        first.finish()

    def same_space(self, a: Memory, b: Memory) -> bool:
        return bool(a.owner == b.owner)

    def _open(self) -> Queue:
        with self._lock:
            if self._queue is None:
                context = self._context or self.cl.Context([self._device])
                profiling = self.cl.command_queue_properties.PROFILING_ENABLE
                self._queue = _Queue(self, self.cl.CommandQueue(context, self._device, profiling))
            return self._queue


def _nests_barriers(source: str) -> bool:
    """Returns whether a barrier is inside two loops or branches, in source that we generated."""
    is_control: list[bool] = []
    for line in map(str.strip, source.splitlines()):
        if line.endswith("{") and line != "} else {":
            is_control.append(line.startswith(("for ", "if ", "else ")))
        elif line == "}":
            is_control.pop()
        elif line.startswith("barrier(") and sum(is_control) > 1:
            return True
    return False


class _Queue(Queue):
    def upload(self, to: Memory, host: Array) -> None:
        _pyopencl().enqueue_copy(self.stream, to.owner, base.as_bytes(host), dst_offset=to.address)

    def download(self, host: Array, source: Memory) -> None:
        _pyopencl().enqueue_copy(
            self.stream, base.as_bytes(host), source.owner, src_offset=source.address
        )

    def copy(self, to: Memory, source: Memory, nbytes: int) -> None:
        offsets = {"dst_offset": to.address, "src_offset": source.address}
        _pyopencl().enqueue_copy(self.stream, to.owner, source.owner, byte_count=nbytes, **offsets)

    def zero(self, memory: Memory, nbytes: int) -> None:
        _pyopencl().enqueue_fill_buffer(
            self.stream, memory.owner, np.uint8(0), memory.address, nbytes
        )

    def time(self, launches: Sequence[Launch], calls: int) -> float:
        if not launches:
            return super().time(launches, calls)
        events = [launch() for launch in launches]
        first = events[0]
        if calls > 1:
            base.repeat(launches, calls - 2)
            events = [launch() for launch in launches]
        events[-1].wait()
        return float(events[-1].profile.end - first.profile.start) / 1e9


class _Function:
    def __init__(self, cl: ModuleType, program: object, launch: KernelLaunch) -> None:
        self._enqueue = cl.enqueue_nd_range_kernel
        self._kernel = cl.Kernel(program, launch.symbol)
        self._launch = launch
        self._lock = threading.Lock()  # The arguments are state of the kernel.

    def __call__(self, queue: Queue, grid: Grid, slots: Sequence[Slot], maps: Maps) -> Launch:
        args = [
            slot.owner if isinstance(slot := slots[at], Memory) else base.argument_bytes(kind, slot)
            for at, kind in self._launch.args
        ]
        threads = tuple(n * size for n, size in zip(grid, self._launch.block, strict=True))
        return partial(self._run, queue.stream, threads, args)

    def _run(self, stream: object, threads: Grid, args: Sequence[object]) -> object:
        with self._lock:
            for at, value in enumerate(args):
                self._kernel.set_arg(at, value)
            return self._enqueue(stream, self._kernel, threads, self._launch.block)


_backends: dict[tuple[object, object], OpenClBackend] = {}


def find(index: int, context: object = None) -> OpenClBackend:
    found = devices()
    if index >= len(found):
        raise TargetError(f"there is no OpenCL device {index}: this machine has {len(found)}")
    key = found[index], context
    return _backends.get(key) or _backends.setdefault(key, OpenClBackend(*key))


def devices() -> Sequence[object]:
    """Returns pyopencl's devices, in the order of their indices."""
    return _devices(os.environ.get("TENSORC_OPENCL_DEVICE", ""))


@cache
def _devices(choice: str) -> Sequence[object]:
    cl = _pyopencl()
    base.note_opened("OpenCL")
    found = []
    with suppress(cl.Error):  # It is an error to have no platform, or for one to have no device.
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    if not found:
        raise TargetError(_NO_DEVICE)
    found.sort(key=lambda device: not device.type & cl.device_type.GPU)
    for at, device in enumerate(found):
        chosen = at == int(choice) if choice.isdecimal() else choice.lower() in device.name.lower()
        if chosen:
            return [found.pop(at), *found]
    names = ", ".join(f"{at} ({device.name.strip()})" for at, device in enumerate(found))
    raise TargetError(f"TENSORC_OPENCL_DEVICE={choice} matches no device; choose from {names}")


@cache
def _check_cache_folder() -> None:
    """Keeps pyopencl and PoCL away from a cache folder that they can't write, or they fail."""
    import platformdirs

    with suppress(OSError, RuntimeError):  # the second for a user with no home
        folder = platformdirs.user_cache_path()
        if folder.is_absolute():
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    if "POCL_CACHE_DIR" not in os.environ:
        os.environ["POCL_CACHE_DIR"] = private = tempfile.mkdtemp(prefix="pocl-")
        atexit.register(shutil.rmtree, private, ignore_errors=True)


def _pyopencl() -> ModuleType:
    _check_cache_folder()
    try:
        return import_module("pyopencl")
    except ImportError as error:
        raise TargetError(
            f"OpenCL needs pyopencl ({error}): pip install '.[opencl]' in a clone of op-autotune"
        ) from None
