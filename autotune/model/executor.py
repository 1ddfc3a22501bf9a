"""An executor runs a program: on a CPU in one native call, and on a GPU a step at a time."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from autotune.graph.folding import Array
from autotune.graph.plan import Buffer, Call, Operand
from autotune.support.text import printable
from registry.exporting.conditions import all_of, holds
from registry.exporting.loader_arrays import _Recycler
from tensorc import DeviceArray, dtypes, get_num_threads
from tensorc.runtime import (
    CallSequence,
    Dim,
    Loan,
    Param,
    SequencedCall,
    address,
    check_fits,
    device_for,
    evaluate_dim,
    load_gpu,
    substitute_dim,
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
    return _GpuExecutor(program) if program.plan.target.gpu else _CpuExecutor(program)


class Executor(ABC):
    """An Executor holds a loaded program, which any number of threads may run at once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._checker = InputChecker(program.plan)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Returns the outputs, by name."""
        return self._run(*self._checker.checked(inputs), None)

    def time_steps(self, inputs: Mapping[str, object], repeat: int = 1) -> list[StepTime]:
        """Runs the whole program `repeat` times, and returns each step's median time."""
        arrays, dims = self._checker.checked(inputs)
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


def _output_types(program: Program, dims: _Dims) -> list[_ArrayType]:
    outputs = program.plan.outputs
    distinct = {one.shape: one for one in outputs}  # A decoder has many of one shape.
    shapes = {shape: _shape(one, dims) for shape, one in distinct.items()}
    return [(shapes[one.shape], dtypes.to_numpy(one.dtype)) for one in outputs]


def _sizes_at(program: Program, *values: int) -> tuple[list[_ArrayType], list[int]]:
    """Returns each output's type, and the bytes of the temporaries and of each kind of scratch."""
    dims = dict(zip(program.plan.dims, values, strict=True))
    nbytes = program.arena_bytes, *program.scratch_bytes
    return _output_types(program, dims), [evaluate_dim(one, dims) for one in nbytes]


class _CpuExecutor(Executor):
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
        self._arenas: list[Array] = []  # those that no run is using
        self._recyclers = [_Recycler() for _ in plan.outputs]
        self._sizes_at = lru_cache(REMEMBERED_SIZES)(partial(_sizes_at, program))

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
        shapes, (temporaries, body, task) = self._sizes_at(*dims.values())
        threads = get_num_threads()
        nbytes = ALIGNMENT + temporaries + body + task * threads
        check_fits(nbytes + sum(math.prod(s) * dtype.itemsize for s, dtype in shapes), "this run")
        outputs = [one.empty(*pair) for one, pair in zip(self._recyclers, shapes, strict=True)]
        arena = self._take_arena(nbytes)
        try:
            start = address(arena) + -address(arena) % ALIGNMENT
            values = [*dims.values(), start, *map(address, inputs), *map(address, outputs)]
            of_calls = None if seconds is None else np.zeros(len(self._step_of_call))
            loan = Loan(start + temporaries, start + temporaries + body, body, task, threads)
            self._sequence.run(values, of_calls, loan)
        finally:
            self._arenas.append(arena)
        if seconds is not None and of_calls is not None and self._step_of_call:
            np.add.at(seconds, self._step_of_call, of_calls)
        return self._by_name(outputs)

    def _take_arena(self, nbytes: int) -> Array:
        try:
            arena = self._arenas.pop()
        except IndexError:
            return np.empty(nbytes, np.uint8)
        return arena if arena.size >= nbytes else np.empty(int(nbytes * ARENA_GROWTH), np.uint8)


class _GpuExecutor(Executor):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._device = device_for(program.plan.target)
        artifacts = {id(k.artifact): k.artifact for step in program.steps for k in step.kernels}
        self._kernels = {key: load_gpu(artifact) for key, artifact in artifacts.items()}
        self._weights = list(map(self._upload, program.weights))

    def _run(self, inputs: Sequence[Array], dims: _Dims, seconds: Array | None) -> dict[str, Array]:
        backend = self._device.backend()
        results = [DeviceArray(*one, self._device) for one in _output_types(self.program, dims)]
        # Without pointers, a kernel sees only whole buffers, so each temporary has its own.
        arena = evaluate_dim(self.program.arena_bytes, dims) if backend.has_pointers else 0
        temporaries: dict[Buffer, DeviceArray] = {}
        regions = {"input": list(map(self._upload, inputs)), "output": results}
        regions |= {"weight": self._weights, "arena": [self._bytes(arena)]}

        def tensor(param: Param, place: Address | None, operand: Operand | None) -> DeviceArray:
            if place is None:
                return _part(regions["arena"][0], 0, 0)
            whole, offset = regions[place.region][place.at], evaluate_dim(place.offset, dims)
            if operand is None:  # a packed weight
                return whole
            itemsize = dtypes.itemsize(param.dtype)
            if place.region == "arena" and not backend.has_pointers:
                if (buffer := operand.buffer) not in temporaries:
                    temporaries[buffer] = self._bytes(math.prod(_shape(buffer, dims)) * itemsize)
                whole, offset = temporaries[buffer], evaluate_dim(operand.offset, dims) * itemsize
            assert operand.strides is None
            count = math.prod(evaluate_dim(length, sizes) for length in param.shape or ())
            return _part(whole, offset, count * itemsize)

        for at, step in enumerate(self.program.steps):
            if (kernel := kernel_at(step, dims)) is None:
                continue
            words = [evaluate_dim(size, dims) for size in kernel.sizes]
            signature = kernel.artifact.signature
            sizes = dict(zip(signature.sizes, words, strict=True))
            operands = [*step.call.operands, *[None] * len(kernel.tensors)]
            tensors = list(map(tensor, signature.params, kernel.tensors, operands))
            started = time.perf_counter()
            self._kernels[id(kernel.artifact)].launch(tensors, words, label_of(step.call))
            if seconds is not None:
                self._device.sync()
                seconds[at] = time.perf_counter() - started
        return self._by_name([one.numpy() for one in results])

    def _bytes(self, count: int) -> DeviceArray:
        return DeviceArray((count,), np.dtype(np.uint8), self._device)

    def _upload(self, array: Array) -> DeviceArray:
        return DeviceArray(array.shape, array.dtype, self._device).copyfrom(array)


def _part(whole: DeviceArray, offset: int, nbytes: int) -> DeviceArray:
    memory = whole.view.memory._replace(address=whole.view.memory.address + offset)
    return DeviceArray((nbytes,), np.dtype(np.uint8), whole.device, memory)
