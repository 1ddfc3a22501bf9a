"""An executor runs a program: on a CPU in one native call, and on a GPU a step at a time."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from autotune.graph.folding import Array
from autotune.graph.plan import Buffer, Call
from autotune.support.text import printable
from registry.exporting.conditions import all_of, holds
from registry.exporting.loader_arrays import _Recycler
from tensorc import DeviceArray, dtypes
from tensorc.runtime import (
    CallSequence,
    Dim,
    Memory,
    PackedCall,
    SequencedCall,
    address,
    check_fits,
    device_for,
    evaluate_dim,
    load_gpu,
    on_stream,
    substitute_dim,
    threads,
)

from .inputs import InputChecker
from .program import ALIGNMENT, Address, Kernel, Program, Step

MAX_NAMED_NODES = 4  # in an error
ARENA_GROWTH = 1.25  # so that a decoder, whose cache grows with each token, seldom needs a new one
REMEMBERED_SIZES = 1024

_Dims = Mapping[str, int]
_ArrayType = tuple[tuple[int, ...], np.dtype[np.generic]]


class StepTime(NamedTuple):
    """A StepTime is what one step took. Its kernel is None if it had nothing to write."""

    step: Step
    kernel: Kernel | None
    seconds: float


def executor_for(program: Program) -> "Executor":
    """Loads a program. Raises TargetError if this machine can't run it."""
    program.plan.target.check_runs_here()
    return GpuExecutor(program) if program.plan.target.gpu else CpuExecutor(program)


class Executor(ABC):
    """An Executor holds a loaded program, which any number of threads may run at once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.checker = InputChecker(program.plan)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Returns the outputs, by name."""
        return self._run(*self.checker.checked(inputs), None)

    def time_steps(self, inputs: Mapping[str, object], repeat: int = 1) -> list[StepTime]:
        """Runs the whole program `repeat` times, and returns each step's median time."""
        arrays, dims = self.checker.checked(inputs)
        seconds = np.zeros((repeat, len(self.program.steps)))
        for row in seconds:
            self._run(arrays, dims, row)
        timed = zip(self.program.steps, np.median(seconds, axis=0), strict=True)
        return [StepTime(step, kernel_at(step, dims), float(taken)) for step, taken in timed]

    def _by_name(self, outputs: Sequence[Array]) -> dict[str, Array]:
        return {one.name: y for one, y in zip(self.program.plan.outputs, outputs, strict=True)}

    @abstractmethod
    def _run(self, inputs: Sequence[Array], dims: _Dims, seconds: Array | None) -> dict[str, Array]:
        """Returns the outputs, and puts each step's time in `seconds`."""


def kernel_at(step: Step, dims: _Dims) -> Kernel | None:
    """Returns the kernel that a step runs at these dimensions, if any."""
    if not holds(has_work(step.call), dims):
        return None
    return next(kernel for kernel in step.kernels if holds(kernel.when, dims))


def has_work(call: Call) -> Dim:
    """Returns the condition that some output of a call has elements."""
    each = []
    for param in call.variant.outputs:
        margins = [substitute_dim(("+", length, -1), call.sizes) for length in param.shape or ()]
        each.append(all_of(one for one in margins if not (isinstance(one, int) and one >= 0)))
    return reduce(lambda a, b: ("max", a, b), dict.fromkeys(each))


def label_of(call: Call) -> str:
    """Returns how an error names a call: by the model's own nodes."""
    names = ", ".join(map(repr, call.sources[:MAX_NAMED_NODES]))
    if len(call.sources) > MAX_NAMED_NODES:
        names += f" and {len(call.sources) - MAX_NAMED_NODES} more"
    return printable(f"in the kernel of {names or call.variant.op}")


def _shape(buffer: Buffer, dims: _Dims) -> tuple[int, ...]:
    return tuple(evaluate_dim(length, dims) for length in buffer.shape)


def output_types(program: Program, dims: _Dims) -> list[_ArrayType]:
    outputs = program.plan.outputs
    distinct = {one.shape: one for one in outputs}  # A decoder has many of one shape.
    shapes = {shape: _shape(one, dims) for shape, one in distinct.items()}
    return [(shapes[one.shape], dtypes.to_numpy(one.dtype)) for one in outputs]


class Sizes(NamedTuple):
    """Sizes holds all that a run on a CPU takes from the dimensions."""

    dims: tuple[int, ...]
    outputs: list[_ArrayType]
    temporary_bytes: int
    body_bytes: int  # of scratch
    task_bytes: int  # of scratch, for each thread


def _sizes_at(program: Program, *values: int) -> Sizes:
    dims = dict(zip(program.plan.dims, values, strict=True))
    outputs = output_types(program, dims)
    needs = [evaluate_dim(one, dims) for one in (program.arena_bytes, *program.scratch_bytes)]
    check_fits(sum(needs) + sum(math.prod(s) * dtype.itemsize for s, dtype in outputs), "this run")
    return Sizes(values, outputs, *needs)


class _Arenas(list[tuple[int, int, Array]]):
    """_Arenas lists those that no run is using: each one's aligned start, its end and its array."""


# All programs share one list, which dies with the last. So a hundred small ones need one arena.
_shared: WeakValueDictionary[None, _Arenas] = WeakValueDictionary()


class CpuExecutor(Executor):
    """A CpuExecutor also runs on bare addresses, with the result of `sizes_at(*dimensions)`."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        plan, steps = program.plan, program.steps
        # No dimension has a NUL in its name.
        self._bases = {("arena", 0): "\0arena"}
        for region, buffers in (("input", plan.inputs), ("output", plan.outputs)):
            self._bases |= {(region, at): f"\0{region} {at}" for at in range(len(buffers))}
        calls = [call for step in steps for call in self._calls(step)]
        self._sequence = CallSequence([*plan.dims, *self._bases.values()], calls)
        self._step_of_call = [at for at, step in enumerate(steps) for _ in step.kernels]
        self._arenas = _shared.setdefault(None, _Arenas())
        self._recyclers = [_Recycler() for _ in plan.outputs]
        self.sizes_at = lru_cache(REMEMBERED_SIZES)(partial(_sizes_at, program))

    def run_at(
        self, sizes: Sizes, addresses: Sequence[int], seconds: NDArray[np.float64] | None = None
    ) -> None:
        """Runs on the dense inputs and then outputs at these addresses, and checks nothing."""
        dims, _, temporaries, body, task = sizes
        count = threads.count()
        nbytes = temporaries + body + task * count
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = _new_arena(nbytes)
        if arena[1] - arena[0] < nbytes:
            arena = _new_arena(int(nbytes * ARENA_GROWTH))
        try:
            scratch = arena[0] + temporaries
            loan = scratch, scratch + body, body, task, count
            self._sequence.run((*dims, arena[0], *addresses), seconds, loan)
        finally:
            self._arenas.append(arena)

    def packed_at(self, sizes: Sizes) -> tuple[PackedCall, int]:
        """Returns a run as a kernel's call, and the place of the word for the arena's address.

        The addresses of the inputs and then of the outputs go in the words after that.
        """
        call, first = self._sequence.packed([*sizes.dims, *[0] * len(self._bases)])
        return call, first + len(sizes.dims)

    def _calls(self, step: Step) -> Iterator[SequencedCall]:
        undecided = has_work(step.call)
        for kernel in step.kernels:
            words = [*map(self._word, kernel.tensors), *kernel.sizes]
            when = all_of([undecided, kernel.when])
            yield SequencedCall(kernel.artifact, words, when, label_of(step.call))
            undecided = all_of([undecided, ("+", -1, ("*", -1, kernel.when))])

    def _word(self, tensor: Address | None) -> Dim:
        if tensor is None:
            return 0
        region, at, offset = tensor
        is_weight = region == "weight"
        base = address(self.program.weights[at]) if is_weight else self._bases[region, at]
        return ("+", base, offset) if offset else base

    def _run(self, inputs: Sequence[Array], dims: _Dims, seconds: Array | None) -> dict[str, Array]:
        sizes = self.sizes_at(*dims.values())
        pairs = zip(self._recyclers, sizes.outputs, strict=True)
        outputs = [recycler.empty(*array_type) for recycler, array_type in pairs]
        of_calls = None if seconds is None else np.zeros(len(self._step_of_call))
        self.run_at(sizes, [*map(address, inputs), *map(address, outputs)], of_calls)
        if seconds is not None and of_calls is not None and self._step_of_call:
            np.add.at(seconds, self._step_of_call, of_calls)
        return self._by_name(outputs)


def _new_arena(nbytes: int) -> tuple[int, int, Array]:
    array = np.empty(ALIGNMENT + nbytes, np.uint8)
    start = address(array) + -address(array) % ALIGNMENT
    return start, start + nbytes, array


class _Part(NamedTuple):
    """A _Part is a kernel's tensor, which is some bytes of one of a run's buffers."""

    region: str
    at: int
    offset: int
    nbytes: int


class _Launch(NamedTuple):
    """A _Launch is a step that has work, with its kernel's arguments."""

    position: int
    kernel: Kernel
    tensors: list[_Part]
    sizes: list[int]
    scratch: list[int]  # the offset in the first arena of each of the kernel's own temporaries


class Launches(NamedTuple):
    """Launches holds all that a run on a GPU takes from the dimensions."""

    steps: list[_Launch]
    arena_bytes: list[int]  # of each of the buffers that hold the temporaries


def _launches_at(program: Program, has_pointers: bool, *values: int) -> Launches:
    dims = dict(zip(program.plan.dims, values, strict=True))
    arenas = [evaluate_dim(program.arena_bytes, dims) if has_pointers else 0]
    own: dict[Buffer, int] = {}

    def part(step: Step, kernel: Kernel, at: int, sizes: _Dims) -> _Part:
        if (place := kernel.tensors[at]) is None:
            return _Part("arena", 0, 0, 0)
        if at >= len(step.call.operands):  # a packed weight
            return _Part("weight", place.at, 0, program.weights[place.at].nbytes)
        param, operand = kernel.artifact.signature.params[at], step.call.operands[at]
        assert operand.strides is None
        itemsize = dtypes.itemsize(param.dtype)
        nbytes = math.prod(evaluate_dim(length, sizes) for length in param.shape or ()) * itemsize
        if has_pointers or place.region != "arena":
            return _Part(place.region, place.at, evaluate_dim(place.offset, dims), nbytes)
        # Without pointers, a kernel sees only whole buffers, so each temporary has its own.
        if own.setdefault(operand.buffer, len(arenas)) == len(arenas):
            arenas.append(math.prod(_shape(operand.buffer, dims)) * itemsize)
        offset = evaluate_dim(operand.offset, dims) * itemsize
        return _Part("arena", own[operand.buffer], offset, nbytes)

    steps, scratch_start = [], arenas[0]
    for position, step in enumerate(program.steps):
        if kernel := kernel_at(step, dims):
            words = [evaluate_dim(size, dims) for size in kernel.sizes]
            sizes = dict(zip(kernel.artifact.signature.sizes, words, strict=True))
            parts = [part(step, kernel, at, sizes) for at in range(len(kernel.tensors))]
            plan = kernel.artifact.plan
            needs = (
                [evaluate_dim(n, sizes) for n in plan.temporaries] if plan and has_pointers else []
            )
            padded = (-(-max(n, 0) // ALIGNMENT) * ALIGNMENT for n in needs)
            *scratch, end = accumulate(padded, initial=scratch_start)
            arenas[0] = max(arenas[0], end)
            steps.append(_Launch(position, kernel, parts, words, scratch))
    return Launches(steps, arenas)


class GpuExecutor(Executor):
    """A GpuExecutor also runs on others' memory, with the result of `launches_at(*dimensions)`."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._device = device_for(program.plan.target)
        artifacts = {id(k.artifact): k.artifact for step in program.steps for k in step.kernels}
        self._kernels = {key: load_gpu(artifact) for key, artifact in artifacts.items()}
        self._labels = [label_of(step.call) for step in program.steps]
        self._weights = list(map(self._upload, program.weights))
        has_pointers = self._device.backend().has_pointers
        self.launches_at = lru_cache(REMEMBERED_SIZES)(partial(_launches_at, program, has_pointers))

    def launch(
        self,
        launches: Launches,
        buffers: Mapping[str, Sequence[Memory]],
        stream: int | None = None,
        seconds: Array | None = None,
    ) -> None:
        """Queues a run, and checks nothing. It waits only for a kernel that checks its indices.

        Args:
            launches: What to run.
            buffers: The dense and aligned memory of each "input", "output" and "arena".
            stream: The CUDA stream in whose order it runs, or None for the default one.
            seconds: Where to put each step's time, which makes it wait for each.
        """
        regions = {**buffers, "weight": self._weights}
        with on_stream(self._device, stream) as queue:
            for position, kernel, parts, sizes, offsets in launches.steps:
                tensors = [(_after(regions[name][at], offset), n) for name, at, offset, n in parts]
                scratch = [_after(regions["arena"][0], offset) for offset in offsets]
                started, label = time.perf_counter(), self._labels[position]
                self._kernels[id(kernel.artifact)].launch(queue, tensors, sizes, label, scratch)
                if seconds is not None:
                    self._device.sync()
                    seconds[position] = time.perf_counter() - started

    def _run(self, inputs: Sequence[Array], dims: _Dims, seconds: Array | None) -> dict[str, Array]:
        launches = self.launches_at(*dims.values())
        results = [DeviceArray(*one, self._device) for one in output_types(self.program, dims)]
        arenas = [DeviceArray((n,), np.dtype(np.uint8), self._device) for n in launches.arena_bytes]
        buffers = {
            "input": list(map(self._upload, inputs)),
            "output": [one.view.memory for one in results],
            "arena": [one.view.memory for one in arenas],
        }
        self.launch(launches, buffers, None, seconds)
        return self._by_name([one.numpy() for one in results])

    def _upload(self, array: Array) -> Memory:
        return DeviceArray(array.shape, array.dtype, self._device).copyfrom(array).view.memory


def _after(memory: Memory, offset: int) -> Memory:
    return Memory(memory.address + offset, memory.owner)
