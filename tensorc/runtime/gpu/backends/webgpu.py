"""The WebGPU back end runs WGSL on Vulkan and Metal devices through wgpu. Each has one queue."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from tensorc.errors import ArgumentError, DeviceError, TargetError
from tensorc.runtime.abi import POINTER, KernelLaunch
from tensorc.runtime.arrays import Array
from tensorc.runtime.gpu.toolchains.base import compile_error
from tensorc.support import fork_safe_lock
from tensorc.target import Gpu

from . import base
from .base import Backend, Function, Grid, Launch, Maps, Memory, Queue, Slot

_ADVICE = {
    "vulkan": "install your GPU's Vulkan driver, or mesa-vulkan-drivers",
    "metal": "Metal needs macOS",
}
_INSTALL = "pip install '.[webgpu]' in a clone of op-autotune"
_FEATURES = ("shader-int64", "shader-f64")
_PREFERRED = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
_MAX_DISPATCHES = 1024  # in one submission
_lock = fork_safe_lock()


class WebGpuBackend(Backend):
    def __init__(self, adapter: Any) -> None:
        self._adapter, limits = adapter, adapter.limits
        self.name = adapter.info["device"]
        x, y, z = (limits[f"max-compute-workgroup-size-{axis}"] for axis in "xyz")
        self.gpu = Gpu(
            limits["max-compute-invocations-per-workgroup"],
            limits["max-compute-workgroup-storage-size"],
            (x, y, z),
            (limits["max-compute-workgroups-per-dimension"],) * 3,
            lacks=_lacking(adapter.features),
        )
        # Kernels count elements in 32 bits.
        self._max_bytes = min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 2**31
        )
        # wgpu doesn't tell, so assume a large one.
        self.cache_bytes = min(64 << 20, self._max_bytes // 4)
        self._queue: _Queue | None = None

    def __enter__(self) -> None:
        base.check_not_forked("wgpu")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _wgpu().GPUOutOfMemoryError):
            raise MemoryError(f"{self.name}: {error}") from error
        if isinstance(error, _wgpu().GPUError | _wgpu().GPUPipelineError):
            raise DeviceError(f"{self.name}: {error}") from error

    def allocate(self, nbytes: int) -> Memory:
        size = _whole_words(max(nbytes, 8))  # a binding must hold an element
        if size > self._max_bytes:
            raise MemoryError(
                f"{self.name} has no room for {nbytes} bytes: "
                f"a kernel can be given arrays of up to {self._max_bytes}"
            )
        usage = "STORAGE|COPY_SRC|COPY_DST"
        return Memory(0, self.queue().device.create_buffer(size=size, usage=usage))

    def load(self, code: bytes, launches: Sequence[KernelLaunch]) -> list[Function]:
        queue = self.queue()
        source = queue.loop_check.instrument(code.decode()) if queue.loop_check else code.decode()
        try:
            module = queue.device.create_shader_module(code=source)
            return [_Function(queue, module, launch) for launch in launches]
        except _wgpu().GPUValidationError as error:
            raise compile_error(self.name, str(error)) from None

    def queue(self, stream: object = None) -> _Queue:
        if stream is not None:
            raise ArgumentError("expected no stream, since vulkan and metal have none")
        return self._queue or self._open()

    def sync(self) -> None:
        self.queue().wait()

    def same_space(self, a: Memory, b: Memory) -> bool:
        return a.owner is b.owner

    def _open(self) -> _Queue:
        with _lock, _runtime_directory():
            if self._queue is None:
                features = [name for name in _FEATURES if name in self._adapter.features]
                # With no limits named, the device gets the adapter's.
                device = self._adapter.request_device_sync(required_features=features)
                self._queue = _Queue(self, device)
            return self._queue


class _Queue(Queue):
    """wgpu copies whole words. Rounding up is safe, as a buffer is padded and holds one array."""

    def __init__(self, backend: Backend, device: Any) -> None:
        super().__init__(backend, device.queue)
        self.device = device
        self.loop_check = _LoopCheck(device) if "llvmpipe" in backend.name else None
        self._lock = threading.Lock()

    def upload(self, to: Memory, host: Array) -> None:
        data = base.as_bytes(host)
        if data.size % 4:
            data = np.pad(data, (0, -data.size % 4))
        self.stream.write_buffer(to.owner, to.address, data)
        self.stream.submit([])  # or wgpu would hold its copy of the data until the next launch

    def download(self, host: Array, source: Memory) -> None:
        data = self.stream.read_buffer(source.owner, source.address, _whole_words(host.nbytes))
        base.as_bytes(host)[:] = np.frombuffer(data, np.uint8, host.nbytes)

    def copy(self, to: Memory, source: Memory, nbytes: int) -> None:
        if to.owner is source.owner:
            return  # an array onto itself, which wgpu refuses
        encoder = self.device.create_command_encoder()
        encoder.copy_buffer_to_buffer(
            source.owner, source.address, to.owner, to.address, _whole_words(nbytes)
        )
        self.stream.submit([encoder.finish()])

    def zero(self, memory: Memory, nbytes: int) -> None:
        encoder = self.device.create_command_encoder()
        encoder.clear_buffer(memory.owner, memory.address, _whole_words(nbytes))
        self.stream.submit([encoder.finish()])

    def time(self, launches: Sequence[Launch], calls: int) -> float:
        """Times by the host's clock, recording the launches first unless one is a host call."""
        dispatches = [launch for launch in launches if isinstance(launch, _Dispatch)]
        is_recorded = len(dispatches) == len(launches)
        work = dispatches * calls if is_recorded else []
        starts = range(0, len(work), _MAX_DISPATCHES)
        commands = [self.record(work[at : at + _MAX_DISPATCHES]) for at in starts]
        self.wait()
        start = time.perf_counter()
        self.run(commands)
        if not is_recorded:
            base.repeat(launches, calls)
        self.wait()
        return time.perf_counter() - start

    def run(self, commands: Sequence[object]) -> None:
        with self._lock:  # so that cut loops are reported to the thread that launched them
            for command in commands:
                self.stream.submit([command])
            if self.loop_check:
                self.loop_check.verify()

    def record(self, dispatches: Sequence[_Dispatch]) -> object:
        encoder = self.device.create_command_encoder()
        commands = encoder.begin_compute_pass()
        for dispatch in dispatches:
            commands.set_pipeline(dispatch.pipeline)
            for at, group in enumerate(dispatch.groups):
                commands.set_bind_group(at, group)
            commands.dispatch_workgroups(*dispatch.grid)
        commands.end()
        return encoder.finish()

    def wait(self) -> None:
        self.stream.on_submitted_work_done_sync()


class _Function:
    """A _Function is a compute pipeline, whose buffers are bindings 0, 1 and so on of group 0.

    If it has scalars, the next binding is a uniform array of them, with 16 bytes for each.
    """

    def __init__(self, queue: _Queue, module: object, launch: KernelLaunch) -> None:
        self._queue, device = queue, queue.device
        self._buffers = [slot for slot, kind in launch.args if kind == POINTER]
        self._scalars = [(slot, kind) for slot, kind in launch.args if kind != POINTER]
        limit = device.limits["max-storage-buffers-per-shader-stage"]
        if queue.loop_check:
            limit -= 1  # for the check's own buffer
        if len(self._buffers) > limit:
            raise DeviceError(
                f"a kernel uses {len(self._buffers)} arrays, "
                f"and {queue.backend.name} allows {limit}: split the stage"
            )
        self._pipeline = device.create_compute_pipeline(
            layout="auto", compute={"module": module, "entry_point": launch.symbol}
        )
        self._checks = [self._group(1, [queue.loop_check.buffer])] if queue.loop_check else []

    def __call__(self, queue: Queue, grid: Grid, slots: Sequence[Slot], maps: Maps) -> Launch:
        tensors = [slots[slot] for slot in self._buffers]
        buffers = [one.owner for one in tensors if isinstance(one, Memory)]
        if self._scalars:
            words = [base.argument_bytes(kind, slots[slot]) for slot, kind in self._scalars]
            data = b"".join(word.ljust(16, b"\0") for word in words)
            buffers.append(self._queue.device.create_buffer_with_data(data=data, usage="UNIFORM"))
        groups = [self._group(0, buffers)] if buffers or self._checks else []
        return _Dispatch(self._queue, self._pipeline, groups + self._checks, grid)

    def _group(self, number: int, buffers: Sequence[object]) -> object:
        entries = [{"binding": at, "resource": {"buffer": one}} for at, one in enumerate(buffers)]
        layout = self._pipeline.get_bind_group_layout(number)
        return self._queue.device.create_bind_group(layout=layout, entries=entries)


@dataclass(frozen=True)
class _Dispatch:
    """A _Dispatch is a kernel with its arguments, ready to be recorded."""

    queue: _Queue
    pipeline: object
    groups: list[object]
    grid: Grid

    def __call__(self) -> None:
        self.queue.run([self.queue.record([self])])


# The length comes from memory, so that the compiler can't remove the loop.
_LOOP_CHECK = """
struct TcLoops { length: u32, were_cut: u32 }
@group(1) @binding(0) var<storage, read_write> tc_loops: TcLoops;

fn tc_check_loops() {
  var bits = 0u;
  for (var at = 0u; at < tc_loops.length; at++) { bits = bits * 2u + 1u; }
  if bits != 3u { tc_loops.were_cut = 1u; }
}
"""
_LOOPS_NOT_CUT = np.array([2, 0], np.uint32)
_KERNEL = re.compile(r"^(@compute.*?)^}", re.DOTALL | re.MULTILINE)


class _LoopCheck:
    """A _LoopCheck notices when lavapipe, Mesa's Vulkan on the CPU, has cut a kernel's loops short.

    It gives a thread 65535 iterations for all its loops together. After that, each loop silently
    ends after one. So every kernel gets a last loop, which sets a flag if it can't run twice.
    """

    def __init__(self, device: Any) -> None:
        self._queue = device.queue
        self.buffer = device.create_buffer_with_data(
            data=_LOOPS_NOT_CUT, usage="STORAGE|COPY_SRC|COPY_DST"
        )

    def instrument(self, source: str) -> str:
        return _KERNEL.sub(r"\1  tc_check_loops();\n}", source) + _LOOP_CHECK

    def verify(self) -> None:
        """Waits for the kernels that have been launched, and raises if any was cut short."""
        if self._queue.read_buffer(self.buffer).cast("I")[1]:
            self._queue.write_buffer(self.buffer, 0, _LOOPS_NOT_CUT)
            raise DeviceError(
                "lavapipe stopped a thread's loops after 65535 iterations in all, so the results "
                "are wrong: spread the work over more threads, or use a GPU"
            )


def find(kind: str, index: int) -> WebGpuBackend:
    with _lock:
        found = _backends(kind)
    if not found:
        raise TargetError(f"wgpu found no {kind} device: {_ADVICE[kind]}")
    if index >= len(found):
        raise TargetError(f"there is no {kind} device {index}: this machine has {len(found)}")
    return found[index]


@cache
def _backends(kind: str) -> list[WebGpuBackend]:
    wgpu = _wgpu()
    base.note_opened("wgpu")
    with _runtime_directory():
        # Looking for OpenGL is slow and noisy. It is too late to say so if the caller uses wgpu.
        with suppress(RuntimeError):
            import_module("wgpu.backends.wgpu_native.extras").set_instance_extras(["Primary"])
        adapters = wgpu.gpu.enumerate_adapters_sync()
    adapters = [one for one in adapters if one.info["backend_type"].lower() == kind]
    adapters.sort(key=lambda one: _PREFERRED.get(one.info["adapter_type"], 2))
    return [WebGpuBackend(adapter) for adapter in adapters]


def _lacking(features: set[str]) -> frozenset[str]:
    if "shader-int64" not in features:  # float64's helpers work on its bits
        return frozenset({"int64", "uint64", "float64"})
    return frozenset() if "shader-f64" in features else frozenset({"float64"})


@contextmanager
def _runtime_directory() -> Iterator[None]:
    """Sets XDG_RUNTIME_DIR, where Mesa looks for a display, or it would complain on stderr."""
    if sys.platform != "linux" or "XDG_RUNTIME_DIR" in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XDG_RUNTIME_DIR"] = empty
        try:
            yield
        finally:
            del os.environ["XDG_RUNTIME_DIR"]


@cache
def _wgpu() -> ModuleType:
    try:
        return import_module("wgpu")
    except ImportError as error:
        raise TargetError(f"vulkan and metal need wgpu ({error}): {_INSTALL}") from None


def _whole_words(nbytes: int) -> int:
    return nbytes + -nbytes % 4
