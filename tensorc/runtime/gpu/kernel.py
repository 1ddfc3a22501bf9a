"""A GPU kernel follows its launch plan: it stages the arguments, and queues each launch."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from tensorc import dtypes
from tensorc.errors import ArgumentError, DeviceError, TargetError
from tensorc.runtime.abi import Artifact, HostStep, KernelLaunch, LaunchPlan
from tensorc.runtime.arguments import all_sizes
from tensorc.runtime.arrays import Array
from tensorc.runtime.constant import AnyArray
from tensorc.runtime.host_calls import find_function
from tensorc.runtime.kernel import Kernel, TimingPlan, Timings, failure, sizes_suffix
from tensorc.runtime.rotation import Rotation
from tensorc.runtime.sizes import Shape, evaluate_dim
from tensorc.runtime.views import BuildTwin, Twins, outer_strides
from tensorc.target import Gpu, Target

from .arguments import ArgumentReader
from .array import DeviceArray, View, use_on_queue
from .backends.base import Backend, Function, Grid, Launch, Memory, Queue, Slot, stream_handle
from .device import Device
from .foreign import ForeignArray
from .staging import Staging
from .tensor_maps import TiledMap, evaluate_map

_Result = TypeVar("_Result")
_STATUS_BYTES = 4
_BYTE = np.dtype(np.uint8)

# It returns a call's launches, in which the given arrays stand in for those at their positions.
_Bind: TypeAlias = Callable[[Mapping[int, AnyArray]], list[Launch]]


class _SizedLaunch(NamedTuple):
    """A _SizedLaunch is one of the plan's launches, for a call's sizes."""

    position: int
    grid: Grid
    maps: list[tuple[TiledMap | None, int]]  # each with its tensor's slot


class _Geometry(NamedTuple):
    """A _Geometry holds all that follows from a call's shapes."""

    sizes: dict[str, int]
    known: dict[str, int]  # the sizes, and the integer scalars
    temporaries: list[int]
    launches: list[_SizedLaunch]  # those that have work


class GpuKernel(Kernel):
    """A GpuKernel runs on the device that its arrays are on, and copies host arrays there and back.

    A call returns once its work is queued, unless it has host arrays or a status to read.
    """

    def __init__(
        self,
        artifact: Artifact,
        source: Callable[[str], str] | None = None,
        build_twin: BuildTwin | None = None,
    ) -> None:
        super().__init__(artifact, source)
        spec = Target(artifact.target).gpu_spec
        assert spec and artifact.plan
        self.default_source = spec.traits.source
        self._spec = spec
        self._plan = artifact.plan
        self._device = Device(spec.traits.device, spec.index)
        self._reader = ArgumentReader(artifact.signature, self._device.kind)
        self._functions: dict[Backend, list[Function]] = {}
        self._twins = build_twin and Twins(build_twin, GpuKernel)
        # Not a bound method: a cycle would keep the code on the device until a collection.
        self._geometry = lru_cache(maxsize=64)(partial(_geometry, artifact, spec.gpu.max_grid))

    def __call__(self, *args: object, stream: object = None) -> None:
        """Runs the kernel on `stream`, which is a CUDA stream or its handle.

        By default it is PyTorch's or CuPy's current one for their arrays, else the one that an
        array's interface names, else the default stream.
        """
        self._run(args, stream, self._device, _launch_once)

    def time_evaluator(
        self,
        name: str | None = None,
        device: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        cache_flush: bool = False,
    ) -> Callable[..., Timings]:
        timer = super().time_evaluator(name, device, number, repeat, min_repeat_ms)
        return partial(timer, cold=cache_flush)

    def _time(
        self,
        plan: TimingPlan,
        on: object,
        *args: object,
        stream: object = None,
        cold: bool = False,
        rotation: Rotation | None = None,
    ) -> Timings:
        device = on if isinstance(on, Device) and on.kind == self._device.kind else self._device
        work = partial(_rotate, plan, rotation) if rotation else partial(_measure, plan, cold)
        return self._run(args, stream, device, work)

    def _run(
        self,
        args: tuple[object, ...],
        stream: object,
        default_device: Device,
        work: Callable[[Queue, _Bind], _Result],
    ) -> _Result:
        """Checks and stages the arguments, and gives `work` the means to bind each launch."""
        try:
            device, foreign = self._reader.locate(args)
            device = device or default_device
            backend = device.backend()
            functions = self._functions.get(backend) or self._load(backend)
            if stream is None and foreign and device.kind == "cuda":
                stream = _preferred_stream(list(foreign.values()))
            with backend:
                queue = backend.queue(stream)
                slots, tensors, shapes = self._reader.read(args, foreign, backend, stream)
                geometry = self._geometry(backend.gpu.max_grid, *shapes)
                others = _join_streams(queue, stream, args, foreign)
                staging = Staging(queue)
                # Only other libraries' arrays can be strided.
                kernel, views = self._twin_for(staging, tensors) if foreign else (self, {})
                if views:
                    functions = kernel._functions.get(backend) or kernel._load(backend)
                    geometry = kernel._geometry(backend.gpu.max_grid, *shapes)
                try:
                    staging.place(tensors, self._reader.inputs, self._reader.outputs, slots, views)
                    slots += geometry.sizes.values()
                    for view in views.values():
                        itemsize = view.dtype.itemsize
                        slots += outer_strides(view.shape, view.strides or (), itemsize) or ()
                    status_memory = kernel._add_scratch(slots, geometry, staging, queue)
                    bind = partial(_steps, kernel._plan, functions, geometry, device, queue, slots)
                    result = work(queue, bind)
                    status = _read_status(queue, status_memory) if status_memory else 0
                    if not status:
                        staging.copy_out()
                finally:
                    staging.release()
                    for other in others:
                        backend.order(queue.stream, other)
        except (ArgumentError, DeviceError) as error:
            raise type(error)(f"{self.entry_name}: {error}") from error.__cause__
        if status:
            raise kernel._failure(status, geometry.sizes)
        return result

    def launch(
        self,
        queue: Queue,
        tensors: Sequence[tuple[Memory, int]],
        sizes: Sequence[int],
        name: str,
        temporaries: Sequence[Memory] = (),
    ) -> None:
        """Queues the kernel, or a twin, on memory with these counts of bytes. It checks neither.

        The queue is from `on_stream`. `sizes` are the signature's and then any strides. Its errors
        start with `name`. Without `temporaries` for its launch plan, it borrows the queue's.
        """
        device, backend = self._device, queue.backend
        functions = self._functions.get(backend) or self._load(backend)
        named = dict(zip(self.artifact.signature.sizes, sizes, strict=False))
        max_grid = tuple(map(min, self._spec.gpu.max_grid, backend.gpu.max_grid))
        views = {at: View(memory, _BYTE, (n,), n) for at, (memory, n) in enumerate(tensors)}
        slots: list[Slot] = [*[0] * len(tensors), *sizes]
        try:
            geometry = _sized_geometry(self.artifact, max_grid, named, named)
            with backend:
                staging = Staging(queue)
                try:
                    staging.place(views, self._reader.inputs, self._reader.outputs, slots, {})
                    status_memory = self._add_scratch(slots, geometry, staging, queue, temporaries)
                    for step in _steps(self._plan, functions, geometry, device, queue, slots, {}):
                        step()
                    status = _read_status(queue, status_memory) if status_memory else 0
                    staging.copy_out()
                finally:
                    staging.release()
        except (ArgumentError, DeviceError) as error:
            raise type(error)(f"{name}: {error}") from error.__cause__
        if status:
            raise failure(self.artifact, name, status, {})

    def _add_scratch(
        self,
        slots: list[Slot],
        geometry: _Geometry,
        staging: Staging,
        queue: Queue,
        lent: Sequence[Memory] = (),
    ) -> Memory | None:
        """Adds the slots of the temporaries and of any status, and returns the status's memory."""
        slots += lent or map(staging.scratch, geometry.temporaries)
        if not self._plan.has_status:
            return None
        status = staging.scratch(_STATUS_BYTES)
        queue.zero(status, _STATUS_BYTES)
        slots.append(status)
        return status

    def _twin_for(
        self, staging: Staging, tensors: Mapping[int, View | Array]
    ) -> tuple["GpuKernel", dict[int, View]]:
        """Returns the kernel to run, and the views that it uses in place."""
        views = staging.usable_views(tensors, self._reader.outputs)
        nbytes = {at: view.nbytes for at, view in views.items()}
        if views and self._twins and (found := self._twins.find(nbytes)):
            return found[1], {at: views[at] for at in found[0]}
        return self, {}

    def _load(self, backend: Backend) -> list[Function]:
        self._spec.check_runs_on(backend)
        launches = self._plan.launches
        for launch in launches:
            if excess := _exceeded_limit(launch, backend.gpu):
                raise TargetError(f"{self.entry_name} can't run on {backend.name}: {excess}")
        with backend:
            functions = backend.load(self.artifact.code, launches) if launches else []
        return self._functions.setdefault(backend, functions)


def _exceeded_limit(launch: KernelLaunch, gpu: Gpu) -> str | None:
    """Says which of the device's limits a launch exceeds. Its target's may have been higher."""
    needs = [
        ("bytes of shared memory", launch.shared_bytes, gpu.max_shared_bytes),
        ("threads in a block", math.prod(launch.block), gpu.max_threads),
    ]
    for axis, length, limit in zip("xyz", launch.block, gpu.max_block, strict=True):
        needs.append((f"threads along threadIdx.{axis}", length, limit))
    for what, needed, limit in needs:
        if needed > limit:
            return f"it needs {needed} {what}, and the limit there is {limit}"
    return None


def _geometry(
    artifact: Artifact, target_grid: Grid, device_grid: Grid, *shapes: Shape
) -> _Geometry:
    max_grid = tuple(map(min, target_grid, device_grid))
    signature = artifact.signature
    named = list(zip(signature.params, shapes, strict=True))
    # A scalar says nothing about the sizes, unless it is one.
    given = [
        shape if param.shape is not None or param.name in signature.sizes else None
        for param, shape in named
    ]
    sizes = dict(zip(signature.sizes, all_sizes(signature, *given), strict=True))
    known = {param.name: value for param, value in named if isinstance(value, int)} | sizes
    return _sized_geometry(artifact, max_grid, sizes, known)


def _sized_geometry(
    artifact: Artifact, max_grid: Grid, sizes: dict[str, int], known: dict[str, int]
) -> _Geometry:
    plan = artifact.plan
    assert plan
    for margin, error in plan.requirements:
        if evaluate_dim(margin, known) < 0:
            raise ArgumentError(artifact.errors[error] + sizes_suffix(sizes))
    launches = []
    for at, launch in enumerate(plan.launches):
        grid = tuple(evaluate_dim(dim, known) for dim in launch.grid)
        if min(grid) <= 0:
            continue
        for axis, blocks, limit in zip("xyz", grid, max_grid, strict=True):
            if blocks > limit:
                raise ArgumentError(
                    f"the schedule needs {blocks} blocks along blockIdx.{axis}, "
                    f"but the device allows {limit}{sizes_suffix(sizes)}"
                )
        maps = [(evaluate_map(each, known), each.slot) for each in launch.tensor_maps]
        launches.append(_SizedLaunch(at, grid, maps))
    temporaries = [max(evaluate_dim(dim, known), 0) for dim in plan.temporaries]
    return _Geometry(sizes, known, temporaries, launches)


def _steps(
    plan: LaunchPlan,
    functions: Sequence[Function],
    geometry: _Geometry,
    device: Device,
    queue: Queue,
    slots: list[Slot],
    substitutes: Mapping[int, AnyArray],
) -> list[Launch]:
    """Returns a call's launches and host steps, in order."""
    slots = slots.copy()
    for at, array in substitutes.items():
        slots[at] = cast(DeviceArray, array).view.memory
    steps = [_bind(functions, each, queue, slots) for each in geometry.launches]
    for step in reversed(plan.host_steps):
        at = sum(each.position < step.after for each in geometry.launches)
        steps.insert(at, _bind_host_step(step, device, queue, slots, geometry.known))
    return steps


def _bind(
    functions: Sequence[Function], launch: _SizedLaunch, queue: Queue, slots: Sequence[Slot]
) -> Launch:
    maps = [(tiled, cast(Memory, slots[slot]).address) for tiled, slot in launch.maps]
    return functions[launch.position](queue, launch.grid, slots, maps)


def _bind_host_step(
    step: HostStep, device: Device, queue: Queue, slots: Sequence[Slot], known: Mapping[str, int]
) -> Launch:
    """Gives a host function its arguments, whose tensors are arrays over the call's own memory."""
    args: list[object] = []
    for arg in step.args:
        match arg:
            case "tensor", slot, dtype, dims:
                memory, shape = slots[slot], tuple(evaluate_dim(dim, known) for dim in dims)
                assert isinstance(memory, Memory)
                array = DeviceArray(shape, dtypes.to_numpy(dtype), device, memory)
                array.last_queue = queue
                args.append(array)
            case "size", dim:
                args.append(evaluate_dim(dim, known))
            case "constant", value:
                args.append(value)
    return partial(find_function(step.name), *args)


def _preferred_stream(arrays: Sequence[ForeignArray]) -> object:
    streams = [array.current_stream for array in arrays] + [array.own_stream for array in arrays]
    return next((stream for stream in streams if stream is not None), None)


def _join_streams(
    queue: Queue, stream: object, args: tuple[object, ...], foreign: dict[int, ForeignArray]
) -> set[object]:
    """Makes the queue wait for work on the arrays. Returns the streams that must wait for it."""
    others = {array.own_stream for array in foreign.values()} if foreign else set()
    if stream is not None:
        others.add(stream_handle(stream))
    others -= {None, queue.stream}
    for other in others:
        queue.backend.order(other, queue.stream)
    for value in args:
        if type(value) is DeviceArray and value.last_queue is not queue:
            use_on_queue(value, queue)
    return others


def _read_status(queue: Queue, memory: Memory) -> int:
    status = np.empty(1, np.int32)
    queue.download(status, memory)
    return int(status[0])


def _launch_once(queue: Queue, bind: _Bind) -> None:
    for launch in bind({}):
        launch()


def _rotate(plan: TimingPlan, rotation: Rotation, queue: Queue, bind: _Bind) -> Timings:
    launches_of = cache(lambda number: bind(rotation.copy(number)))

    def run(calls: int) -> float:
        return queue.time([one for _ in range(calls) for one in launches_of(rotation.advance())], 1)

    return plan.measure(run)


def _measure(plan: TimingPlan, cold: bool, queue: Queue, bind: _Bind) -> Timings:
    launches = bind({})
    if not (cold and launches):
        return plan.measure(partial(queue.time, launches))
    nbytes = 2 * queue.backend.cache_bytes
    filler = queue.backend.allocate(nbytes)

    def cold_call() -> float:
        queue.zero(filler, nbytes)
        return queue.time(launches, 1)

    return plan.measure(lambda calls: sum(cold_call() for _ in range(calls)))
