"""Staging gives a call's kernels the memory that they expect: dense, aligned and on the device."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from tensorc.runtime.abi import ALIGNMENT, POINTER, KernelLaunch, LaunchPlan
from tensorc.runtime.arrays import Array
from tensorc.runtime.views import outer_strides
from tensorc.support import cached_bytes
from tensorc.target import Target
from tensorc.target.gpu_spec import GpuSpec

from . import toolchains
from .array import View, dense_strides, make_view, share_memory
from .backends.base import Backend, Function, Memory, Queue, Slot


class Staging:
    """A Staging holds one call's scratch memory, and copies arrays that kernels can't use."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._borrowed: list[tuple[int, Memory]] = []
        self._copied_outputs: list[tuple[View | Array, Memory]] = []

    def scratch(self, nbytes: int) -> Memory:
        """Returns memory that is this call's until `release`."""
        if not nbytes and self._queue.backend.has_pointers:
            return self._queue.backend.no_bytes
        self._borrowed.append(self._queue.borrow(nbytes))
        return self._borrowed[-1][1]

    def place(
        self,
        tensors: Mapping[int, View | Array],
        inputs: list[int],
        outputs: list[int],
        slots: list[Slot],
        views: Mapping[int, View],
    ) -> None:
        """Fills each tensor's slot with the memory that kernels use. `views` aren't copied."""
        in_place = []
        for at in outputs:
            output = tensors[at]
            if memory := (views[at].memory if at in views else self._usable_memory(output)):
                in_place.append(output)
            else:
                # Copied in as well as out, since a kernel may leave some elements as they are.
                memory = self._copy_in(output)
                self._copied_outputs.append((output, memory))
            slots[at] = memory
        for at in inputs:
            slots[at] = views[at].memory if at in views else self.place_input(tensors[at], in_place)

    def usable_views(
        self, tensors: Mapping[int, View | Array], outputs: list[int]
    ) -> dict[int, View]:
        """Returns the strided tensors that a kernel's twin could use in place."""
        backend = self._queue.backend
        return {
            at: view
            for at, view in tensors.items()
            if isinstance(view, View)
            and view.strides is not None
            and self._is_aligned(view.memory)
            and outer_strides(view.shape, view.strides, view.dtype.itemsize) is not None
            and not any(share_memory(backend, view, tensors[o]) for o in outputs if o != at)
        }

    def place_input(self, tensor: View | Array, outputs: Sequence[View | Array] = ()) -> Memory:
        """Returns an input's own memory, or a copy if that is unusable or overlaps an output."""
        for output in outputs:
            if share_memory(self._queue.backend, tensor, output):
                return self._copy_in(tensor)
        return self._usable_memory(tensor) or self._copy_in(tensor)

    def copy_out(self) -> None:
        """Writes each output that was copied back to the caller's array."""
        for output, memory in self._copied_outputs:
            if not output.nbytes:
                continue
            if isinstance(output, View):
                self._copy_strided(output, make_view(memory, output.dtype, output.shape))
            elif output.flags.c_contiguous and output.dtype.isnative:
                self._queue.download(output, memory)
            else:
                host = np.empty(output.shape, output.dtype.newbyteorder("="))
                self._queue.download(host, memory)
                output[...] = host

    def release(self) -> None:
        if self._borrowed:
            self._queue.give_back(self._borrowed)

    def _usable_memory(self, value: View | Array) -> Memory | None:
        if not isinstance(value, View) or value.strides is not None or not value.nbytes:
            return None
        return value.memory if self._is_aligned(value.memory) else None

    def _is_aligned(self, memory: Memory) -> bool:
        """Returns whether kernels can take it. With no pointers, they take only whole buffers."""
        address = memory.address
        return not (address % ALIGNMENT if self._queue.backend.has_pointers else address)

    def _copy_in(self, value: View | Array) -> Memory:
        memory = self.scratch(value.nbytes)
        if not value.nbytes:
            return memory
        if isinstance(value, View):
            self._copy_strided(make_view(memory, value.dtype, value.shape), value)
        else:
            native = value.dtype if value.dtype.isnative else value.dtype.newbyteorder()
            self._queue.upload(memory, np.ascontiguousarray(value, native))
        return memory

    def _copy_strided(self, to: View, source: View) -> None:
        """Copies on the device between views of one shape, which aren't empty and don't overlap."""
        queue = self._queue
        if to.strides is None and source.strides is None:
            queue.copy(to.memory, source.memory, to.nbytes)
            return
        itemsize = to.dtype.itemsize
        dense = dense_strides(to.shape, itemsize)
        writes, reads = to.strides or dense, source.strides or dense
        # Elements that aren't aligned to their size move in smaller pieces.
        unit = math.gcd(itemsize, to.memory.address, source.memory.address, *writes, *reads)
        axes = [(n, w // unit, r // unit) for n, w, r in zip(to.shape, writes, reads, strict=True)]
        axes = [axis for axis in [*axes, (itemsize // unit, 1, 1)] if axis[0] > 1]
        # An OpenCL kernel is given whole buffers, so it must add the offsets itself.
        is_cuda = bool(queue.backend.gpu.capability)
        starts = [0 if is_cuda else view.memory.address // unit for view in (to, source)]
        count = to.nbytes // unit
        finest_first = [number for axis in reversed(axes) for number in axis]
        layout = np.array([count, len(axes), *starts, *finest_first], np.int64)
        table = self.scratch(layout.nbytes)
        queue.upload(table, layout)
        function, threads = _copy_kernel(queue.backend, unit)
        function(queue, (-(-count // threads), 1, 1), [to.memory, source.memory, table], ())()


# The layout is the count, the rank and the two starts, then each axis's length and two strides,
# finest axis first. All are in units.
_COPY_KERNEL = """
{kernel} void tensorc_copy({space} {unit} *to, {space} const {unit} *from,
                           {space} const {long} *layout) {{
  {long} rest = {thread};
  if (rest >= layout[0]) return;
  {long} write = layout[2], read = layout[3];
  for (int axis = 0; axis < layout[1]; ++axis) {{
    {long} length = layout[4 + 3 * axis], at = rest % length;
    rest /= length;
    write += at * layout[5 + 3 * axis];
    read += at * layout[6 + 3 * axis];
  }}
  to[write] = from[read];
}}
"""
_DIALECTS = {
    "cuda": {
        "kernel": 'extern "C" __global__',
        "space": "",
        "long": "long long",
        "thread": "(long long)blockIdx.x * blockDim.x + threadIdx.x",
    },
    "opencl": {
        "kernel": "__kernel",
        "space": "__global",
        "long": "long",
        "thread": "get_global_id(0)",
    },
}


@cache
def _copy_kernel(backend: Backend, unit: int) -> tuple[Function, int]:
    """Returns the kernel that copies `unit` bytes with each thread, and its block size."""
    kind = "cuda" if backend.gpu.capability else "opencl"
    dialect = _DIALECTS[kind]
    unit_type = {1: "char", 2: "short", 4: "int", 8: dialect["long"]}[unit]
    source = _COPY_KERNEL.format(unit=unit_type, **dialect)
    threads = min(256, backend.gpu.max_block[0])
    args = tuple((slot, POINTER) for slot in range(3))
    plan = LaunchPlan((KernelLaunch("tensorc_copy", (1, 1, 1), (threads, 1, 1), 0, args),))
    target = Target(str(GpuSpec(kind, backend.gpu, emulated=backend.emulated)))
    key = ["strided copy", toolchains.toolchain_id(target), source]
    code = cached_bytes(key, lambda: toolchains.compile_source(source, plan, target))
    return backend.load(code, plan.launches)[0], threads
