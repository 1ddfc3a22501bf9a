"""The emulated back end is a CUDA or ROCm device whose memory is the host's, with no queueing."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorc.errors import ArgumentError, DeviceError, TargetError
from tensorc.runtime.abi import KernelLaunch
from tensorc.runtime.arrays import Array, address
from tensorc.runtime.gpu.tensor_maps import encode_map
from tensorc.target.gpu_spec import EMULATED

from . import base
from .base import Backend, Function, Grid, Launch, Maps, Memory, Queue, Slot

_ALIGNMENT = 256  # as CUDA's allocations have
_ELF_MACHINE_CUDA = (190).to_bytes(2, "little")


class EmulatedBackend(Backend):
    name = "emulator"
    cache_bytes = 1 << 20
    emulated = True
    has_pointers = True

    def __init__(self, kind: str) -> None:
        self._kind, self.gpu = kind, EMULATED[kind]
        self._queue = _Queue(self, base.LEGACY_STREAM)
        self._blocks: dict[int, int] = {}  # start: end

    def allocate(self, nbytes: int) -> Memory:
        # All bits set is a NaN, so reading what was never written shows.
        block = np.full(nbytes + _ALIGNMENT, 0xFF, np.uint8)
        start = address(block) + -address(block) % _ALIGNMENT
        self._blocks[start] = start + nbytes
        weakref.finalize(block, self._blocks.pop, start)
        return Memory(start, block)

    def check_owns(self, pointer: int) -> None:
        """Refuses a pointer that isn't the emulator's, since following it would end the process."""
        if not any(start <= pointer <= end for start, end in self._blocks.copy().items()):
            raise ArgumentError(
                "expected an array on the emulator, got other CUDA memory; unset TENSORC_EMULATE=1"
            )

    def load(self, code: bytes, launches: Sequence[KernelLaunch]) -> list[Function]:
        from tensorc.runtime.gpu.emulator import EmulationError, HostModule

        if code.startswith(b"\x7fELF") and code[18:20] == _ELF_MACHINE_CUDA:
            raise TargetError("this code is built for a GPU; unset TENSORC_EMULATE=1")
        module = HostModule(code)

        def run(launch: KernelLaunch, grid: Grid, args: list[bytes]) -> None:
            try:
                module.launch(launch.symbol, grid, launch.block, launch.shared_bytes, args)
            except EmulationError as error:
                raise DeviceError(str(error)) from error

        def bind(
            launch: KernelLaunch, _: Queue, grid: Grid, slots: Sequence[Slot], maps: Maps
        ) -> Launch:
            args = [base.argument_bytes(kind, slots[slot]) for slot, kind in launch.args]
            try:
                args += [encode_map(module.encode_tensor_map, *each) for each in maps]
            except EmulationError as error:
                raise DeviceError(str(error)) from error
            return partial(run, launch, grid, args)

        return [partial(bind, launch) for launch in launches]

    def queue(self, stream: object = None) -> Queue:
        # A mistake here would also be one on a GPU.
        if stream is not None and self._kind == "rocm":
            raise ArgumentError("a kernel on rocm takes no stream")
        base.stream_handle(stream)
        return self._queue

    def sync(self) -> None:
        pass


class _Queue(Queue):
    def upload(self, to: Memory, host: Array) -> None:
        ctypes.memmove(to.address, address(host), host.nbytes)

    def download(self, host: Array, source: Memory) -> None:
        ctypes.memmove(address(host), source.address, host.nbytes)

    def copy(self, to: Memory, source: Memory, nbytes: int) -> None:
        ctypes.memmove(to.address, source.address, nbytes)

    def zero(self, memory: Memory, nbytes: int) -> None:
        ctypes.memset(memory.address, 0, nbytes)


_BACKENDS = {kind: EmulatedBackend(kind) for kind in EMULATED}


def find(index: int, kind: str = "cuda") -> EmulatedBackend:
    if index:
        raise TargetError(f"there is no {kind} device {index}: the emulator is the only one")
    return _BACKENDS[kind]
