"""A compiled graph is called on the addresses of PyTorch's tensors, which it never wraps."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

import torch

from autotune.graph.plan import Buffer
from autotune.model.compiled import CompiledGraph
from autotune.model.executor import (
    REMEMBERED_SIZES,
    CpuExecutor,
    GpuExecutor,
    Launches,
    Sizes,
    output_types,
)
from tensorc import ArgumentError
from tensorc.runtime import ALIGNMENT, Memory, Operand, tensor_call

from .layouts import Layout, inverse
from .memory import Tensors, address_to_read, empty_on_cpu, has_memory, layout_guard, selector

# A run within these limits is made natively, with new temporaries and its words on the stack.
MAX_NATIVE_TEMPORARY_BYTES = 1 << 18
MAX_NATIVE_WORD_BYTES = 1 << 14

_address_to_write = torch.Tensor.data_ptr
_Shape = tuple[int, ...]
_Allocation = tuple[_Shape, _Shape, torch.dtype]  # a shape, strides and a dtype
_Native = Callable[[Tensors], Tensors | None]  # It declines inputs that aren't like the first.


def _decline(inputs: Tensors) -> None:
    return None


class _Prepared(NamedTuple):
    """A _Prepared holds all that follows from the inputs' layouts."""

    fits: Callable[..., bool]  # says whether other inputs have those layouts
    copied: list[int]  # the inputs that aren't stored as the kernels read them
    empty_count: int  # of the inputs, whose addresses are then null
    outputs: list[_Allocation]
    launch: Callable[[list[int]], None]  # takes the inputs' addresses, and then the outputs'
    native: _Native  # does it all


class TensorCall:
    """A TensorCall runs a compiled graph on tensors. Any number of threads may use it at once.

    Args:
        compiled: What to run.
        inputs: The layout of each of the plan's inputs in order, by its position in a call.
        outputs: The layout of each output.
        device: Where the tensors are.
    """

    def __init__(
        self,
        compiled: CompiledGraph,
        inputs: Mapping[int, Layout],
        outputs: Sequence[Layout],
        device: torch.device,
    ) -> None:
        self.compiled, self._executor = compiled, compiled.executor
        self._inputs, self._outputs, self._device = list(inputs.values()), outputs, device
        self._select = selector(list(inputs))
        self._empty = empty_on_cpu if device.type == "cpu" else partial(_empty_on, device)
        # A GPU's kernels read vectors, and a CPU's need only whole elements.
        is_gpu = compiled.plan.target.gpu
        itemsizes = [_dtype_of(one).itemsize for one in compiled.plan.inputs]
        self._alignments = [ALIGNMENT if is_gpu else itemsize for itemsize in itemsizes]
        self._alignment = max(self._alignments, default=1)
        self._by_shapes: dict[tuple[torch.Size, ...], _Prepared] = {}
        self._latest: _Prepared | None = None
        self._native: _Native = _decline

    def run(self, arguments: Tensors) -> Sequence[torch.Tensor]:
        """Returns new tensors. Raises ArgumentError if the graph doesn't take these arguments."""
        inputs = self._select(arguments)
        return self._native(inputs) or self._run_in_python(inputs)

    def _run_in_python(self, inputs: Tensors) -> list[torch.Tensor]:
        prepared = self._latest
        if prepared is None or not prepared.fits(*inputs):
            prepared = self._latest = self._find(inputs)
        _, copied, empty_count, output_layouts, launch, self._native = prepared
        addresses = list(map(address_to_read, inputs))
        alignment = self._alignment
        if (
            copied
            or addresses.count(0) != empty_count
            or math.gcd(alignment, *addresses) < alignment
        ):
            inputs = self._usable(inputs, copied)  # which keeps the copies alive
            addresses = list(map(address_to_read, inputs))
        outputs = list(starmap(self._empty, output_layouts))
        addresses += map(_address_to_write, outputs)
        launch(addresses)
        return outputs

    def _find(self, inputs: Tensors) -> _Prepared:
        shapes = tuple(one.shape for one in inputs)
        prepared = self._by_shapes.get(shapes)
        if prepared is None or not prepared.fits(*inputs):
            if len(self._by_shapes) >= REMEMBERED_SIZES:
                self._by_shapes.clear()
            prepared = self._by_shapes[shapes] = self._prepare(inputs)
        return prepared

    def _prepare(self, inputs: Tensors) -> _Prepared:
        executor, shapes, copied = self._executor, [], []
        described = zip(inputs, self._inputs, self.compiled.plan.inputs, strict=True)
        for at, (tensor, (order, _), buffer) in enumerate(described):
            expected = _dtype_of(buffer), len(order), self._device
            if (given := (tensor.dtype, tensor.ndim, tensor.device)) != expected:
                raise ArgumentError(f"{buffer.name}: expected {expected}, got {given}")
            _check_has_memory(tensor)
            shape = tensor.shape
            shapes.append(tuple(shape[axis] for axis in order))
            if tensor.is_neg() or not _is_stored_in(order, tensor):
                copied.append(at)
        dims = executor.checker.dimensions(shapes)
        launch: Callable[[list[int]], None]
        if isinstance(executor, CpuExecutor):
            sizes = executor.sizes_at(*dims.values())
            outputs, launch = self._allocations(sizes.outputs), partial(executor.run_at, sizes)
            native = self._native_call(executor, sizes, inputs, copied)
        else:
            assert isinstance(executor, GpuExecutor)
            launches = executor.launches_at(*dims.values())
            outputs, native = self._allocations(output_types(executor.program, dims)), _decline
            launch = partial(_launch, executor, launches, self._device, len(inputs))
        empty_count = sum(0 in shape for shape in shapes)
        return _Prepared(layout_guard(inputs), copied, empty_count, outputs, launch, native)

    def _allocations(self, types: Sequence[tuple[_Shape, object]]) -> list[_Allocation]:
        described = zip(types, self._outputs, self.compiled.plan.outputs, strict=True)
        return [(*_laid_out(shape, layout), _dtype_of(y)) for (shape, _), layout, y in described]

    def _native_call(
        self, executor: CpuExecutor, sizes: Sizes, inputs: Tensors, copied: Sequence[int]
    ) -> _Native:
        nbytes = sizes.temporary_bytes
        if nbytes > MAX_NATIVE_TEMPORARY_BYTES:
            return _decline
        (entry, words), arena = executor.packed_at(sizes)
        if len(words) > MAX_NATIVE_WORD_BYTES:
            return _decline
        copiers = {at: partial(_copy, self._inputs[at].order) for at in copied}
        read = [
            Operand(arena + 1 + at, at, tensor.itemsize, copiers.get(at))
            for at, tensor in enumerate(inputs)
            if tensor.numel()
        ]
        if nbytes:
            read.append(Operand(arena, None, 1, partial(self._empty, (nbytes,), (1,), torch.uint8)))
        written = [
            Operand(at, None, one[2].itemsize, partial(self._empty, *one))
            for at, one in enumerate(self._allocations(sizes.outputs), arena + 1 + len(inputs))
        ]
        checks = [layout_guard([one]) for one in inputs]
        return tensor_call((entry, words), checks, written, read, address_to_read)

    def _usable(self, inputs: Tensors, copied: Sequence[int]) -> Tensors:
        """Returns the inputs, with a copy for each that the kernels can't read in place."""
        usable = list(inputs)
        for at, tensor in enumerate(inputs):
            _check_has_memory(tensor)
            if at in copied or address_to_read(tensor) % self._alignments[at]:
                usable[at] = _copy(self._inputs[at].order, tensor)
        return tuple(usable)


def _copy(order: Sequence[int], tensor: torch.Tensor) -> torch.Tensor:
    _check_has_memory(tensor)
    return tensor.detach().permute(order).clone(memory_format=torch.contiguous_format)


def _dtype_of(buffer: Buffer) -> torch.dtype:
    return getattr(torch, buffer.dtype)


def _check_has_memory(tensor: torch.Tensor) -> None:
    if not has_memory(tensor):
        raise ArgumentError("expected a dense tensor with memory of its own")


def _is_stored_in(order: Sequence[int], tensor: torch.Tensor) -> bool:
    if list(order) != sorted(order):
        tensor = tensor.detach().permute(order)
    return bool(tensor.is_contiguous())


def _laid_out(stored: _Shape, layout: Layout) -> tuple[_Shape, _Shape]:
    """Returns the shape and the strides of the tensor that is stored with this shape."""
    strides = [1] * len(stored)
    for at in range(len(stored) - 1, 0, -1):
        strides[at - 1] = strides[at] * max(stored[at], 1)
    places = inverse(layout.order)
    shape = tuple(stored[at] for at in places)
    traced = {axis: step for axis, step in layout.unit_strides.items() if shape[axis] == 1}
    return shape, tuple(traced.get(axis, strides[at]) for axis, at in enumerate(places))


def _empty_on(
    device: torch.device, shape: _Shape, strides: _Shape, dtype: torch.dtype
) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def _launch(
    executor: GpuExecutor,
    launches: Launches,
    device: torch.device,
    input_count: int,
    addresses: list[int],
) -> None:
    # PyTorch reuses freed memory in the order of its stream, so this may die before the work ends.
    arenas = [torch.empty(n, dtype=torch.uint8, device=device) for n in launches.arena_bytes]
    memories = [Memory(one, None) for one in addresses]
    buffers = {
        "input": memories[:input_count],
        "output": memories[input_count:],
        "arena": [Memory(one.data_ptr(), one) for one in arenas],
    }
    executor.launch(launches, buffers, current_stream(device))


def current_stream(device: torch.device) -> int | None:
    """Returns the handle of PyTorch's stream. An emulated GPU's tensors are on the CPU."""
    return torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
