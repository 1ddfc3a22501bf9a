"""A program is profiled by timing each of its steps, and then the whole beside ONNX Runtime."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from statistics import median

from autotune.graph.folding import Array
from autotune.report.model import KernelProfile, ModelProfile
from autotune.workloads.dimensions import Dims, sizes_at
from autotune.workloads.plans import call_key
from registry.params import describe
from registry.ranges import contains, describe_sizes
from registry.variant import Sizes, Variant
from tensorc import get_num_threads, set_num_threads
from tensorc.runtime import evaluate_dim, format_shape

from .executor import Executor, StepTime, kernel_at
from .program import Program

TURNS, SECONDS_IN_A_TURN = 3, 0.1
MAX_RUNS_IN_A_TURN = 50
MAX_FORMULA_LENGTH = 160  # in a kernel's name


@contextmanager
def thread_count_of(threads: int) -> Iterator[None]:
    """Sets the process's thread count for a while, unless it has that already."""
    if (before := get_num_threads()) == threads:
        yield
        return
    set_num_threads(threads)
    try:
        yield
    finally:
        set_num_threads(before)


def timed_profile(
    executor: Executor,
    inputs: Mapping[str, Array],
    dims: Dims,
    peer: Callable[[Mapping[str, Array]], object] | None,
    notes: Sequence[str],
) -> ModelProfile:
    """Returns a program's profile on these inputs, whose dimensions are `dims`."""
    own: list[float] = []
    other: list[float] = []
    for _ in range(TURNS):
        if peer:
            with suppress(Exception):  # It may refuse inputs in any way, and then has no time.
                other += _turn(lambda: peer(inputs))
        own += _turn(lambda: executor.run(inputs))
    steps = executor.time_steps(inputs, repeat=len(own))
    times = median(own), median(other) if other else None
    return _profile(executor.program, dims, steps, *times, notes)


def untimed_profile(program: Program, dims: Dims, notes: Sequence[str]) -> ModelProfile:
    steps = [StepTime(step, kernel_at(step, dims), 0.0) for step in program.steps]
    return _profile(program, dims, steps, None, None, notes)


def _turn(run: Callable[[], object]) -> list[float]:
    """Returns the times of some runs, after one that fills the caches."""
    run()
    times: list[float] = []
    while sum(times) < SECONDS_IN_A_TURN and len(times) < MAX_RUNS_IN_A_TURN:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return times


def _profile(
    program: Program,
    dims: Dims,
    steps: Sequence[StepTime],
    seconds: float | None,
    peer_seconds: float | None,
    notes: Sequence[str],
) -> ModelProfile:
    groups: dict[Hashable, list[StepTime]] = {}
    for one in steps:
        if one.kernel:
            groups.setdefault(call_key(one.step.call), []).append(one)
    kernels = [_kernel(group, dims, seconds is not None) for group in groups.values()]
    kernels.sort(key=lambda kernel: -(kernel.seconds or 0.0))
    target = program.plan.target
    where = target.device_name, None if target.gpu else get_num_threads(), dict(dims)
    nbytes = sum(one.nbytes for one in program.weights), evaluate_dim(program.arena_bytes, dims)
    return ModelProfile(*where, kernels, seconds, peer_seconds, *nbytes, list(notes))


def _kernel(steps: Sequence[StepTime], dims: Dims, is_timed: bool) -> KernelProfile:
    call, kernel = steps[0].step.call, steps[0].kernel
    assert kernel
    sizes, record = sizes_at(call, dims), kernel.choice.record
    is_tuned = False
    if record:
        tuned = {name: (size, size) for name, size in record.workload.sizes.items()}
        is_tuned = tuned.keys() <= sizes.keys() and contains(tuned | record.workload.ranges, sizes)
    return KernelProfile(
        _name(call.variant, sizes),
        kernel.choice.candidate.template.name,
        describe_sizes(record.workload) if record else None,
        is_tuned,
        len(steps),
        sum(one.seconds for one in steps) if is_timed else None,
        list(dict.fromkeys(name for one in steps for name in one.step.call.sources)),
    )


def _name(variant: Variant, sizes: Sizes) -> str:
    """Returns a kernel's workload, or for a generated one, what it computes and in what shapes."""
    if not (formula := variant.axes.get("formula")):
        words = variant.op, describe(variant.stated_sizes(sizes)), describe(variant.axes)
        return " ".join(filter(None, words))
    text = "; ".join(line for line in str(formula).split(";") if "=" in line)
    if len(text) > MAX_FORMULA_LENGTH:
        text = f"{text[: MAX_FORMULA_LENGTH // 2]}…{text[-MAX_FORMULA_LENGTH // 2 :]}"
    return f"{variant.op} {' '.join(map(format_shape, variant.output_shapes(sizes)))} {text}"
