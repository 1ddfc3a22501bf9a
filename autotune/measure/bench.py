"""`autotune bench` times an operator's kernels beside a NumPy baseline."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from autotune.errors import TuningError, with_place
from registry.checking.problem import Problem
from registry.checking.reference import bind_axes
from registry.params import Params
from registry.template import BUILTIN
from registry.variant import Variant
from tensorc import Target, cpu, get_num_threads, set_num_threads
from tensorc.runtime import Array, Artifact, Kernel, RotatingKernel, Rotation, device_for, load

from .builders import IN_BUILDER, reference_timeout
from .cold import ColdConstants, cold_bytes, main_arguments, rotating
from .harness import DeviceBuffers
from .timing import Samples, Timer, function_timer, kernel_timer, time_interleaved
from .workers import BLAS_THREAD_VARIABLES, start_worker

ROUNDS = 7
SECONDS = 0.2  # It lasts at least this long, so a GPU's short turns get more rounds.
SECONDS_EACH = 3.0  # After this, a slow contender sits out the remaining rounds.

_MATMULS = ("dot", "gemm", "batch_matmul")


@dataclass(frozen=True)
class Baseline:
    """A Baseline is NumPy's way to compute an operator."""

    description: str
    # It takes the inputs and the outputs, and returns the call to time.
    bind: Callable[[Sequence[object], Sequence[Array]], Callable[[], object]]


def find_baseline(variant: Variant, reference: Callable[..., object] | None) -> Baseline | None:
    """Returns `np.matmul` for a built-in matmul, or else the operator's reference, if any."""
    if variant.target.gpu:  # NumPy's time says nothing about a GPU kernel, and can be minutes.
        return None
    # A matmul's reference works in float64, which would make NumPy look slow.
    if variant.namespace == BUILTIN and variant.op in _MATMULS:
        operands, result = variant.inputs[0].dtype, variant.outputs[0].dtype
        widened = f", dtype={result}" if operands != result else ""
        description = f"np.matmul(a, b, out=c{widened}) on {operands}"
        if result not in ("float32", "float64"):
            description += ", for which NumPy has no BLAS routine"
        return Baseline(description, partial(_bind_matmul, variant.params))
    if reference is None:
        return None
    function = bind_axes(reference, variant.axes, len(variant.inputs))
    return Baseline(
        "the operator's reference, which allocates its result and may not be written for speed",
        lambda inputs, _: partial(function, *inputs),
    )


def benchmark(
    problem: Problem, kernels: Mapping[str, Artifact], baseline: Baseline | None, threads: int
) -> dict[str, float]:
    """Returns the seconds of a call of each kernel, and of the baseline as "numpy"."""
    # This needs a new process, because a BLAS reads its thread count once, as it loads.
    env = dict.fromkeys([*BLAS_THREAD_VARIABLES, "OMP_NUM_THREADS"], str(threads))
    with start_worker(set_num_threads, threads, env=env | {IN_BUILDER: "1"}) as worker:
        timeout = reference_timeout(problem)
        timed = worker.call(_time_in_worker, problem, kernels, baseline, timeout=timeout)
    if isinstance(timed, str):
        raise TuningError(f"the benchmark failed: {timed}")
    on_cpu = Target(problem.default.target).gpu is None
    if on_cpu and any(samples.is_contended for samples in timed.values()):
        message = "the times are unreliable: a thread often waited for a core"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return {name: samples.seconds for name, samples in timed.items()}


def _time_in_worker(
    _: None, problem: Problem, kernels: Mapping[str, Artifact], baseline: Baseline | None
) -> dict[str, Samples] | str:
    values = problem.inputs.random()
    inputs, outputs = problem.split(values)[0], problem.new_outputs(values)
    target = Target(problem.default.target)
    timers: dict[str, Timer] = {}
    try:
        device = device_for(target)
        buffers = DeviceBuffers(device, inputs, outputs)
        buffers.upload()
        loaded = list(map(load, kernels.values()))
        given = buffers.arguments(loaded[0].artifact.call_signature)
        calls = [(kernel, main_arguments(kernel, given)) for kernel in loaded]
        cold = ColdConstants(device).kernels(calls)
        for name, kernel, (_kernel, args) in zip(kernels, cold, calls, strict=True):
            # On a CPU it pays for a call from Python, as NumPy does.
            timers[name] = (kernel_timer if target.gpu else _python_timer)(kernel, args)
        if baseline:
            timers["numpy"] = _baseline_timer(baseline, problem, values, outputs)
        pause = baseline is not None and get_num_threads() > 1
        with np.errstate(all="ignore"):
            return time_interleaved(
                timers, rounds=ROUNDS, seconds=SECONDS, seconds_each=SECONDS_EACH, pause=pause
            )
    except Exception as error:
        return with_place(error)


def _python_timer(kernel: Kernel, args: Sequence[object]) -> Timer:
    if not isinstance(kernel, RotatingKernel):
        return function_timer(partial(kernel, *args))
    return function_timer(rotating(lambda a: partial(kernel.kernel, *a), args, kernel.rotation))


def _baseline_timer(
    baseline: Baseline, problem: Problem, values: Sequence[object], outputs: Sequence[Array]
) -> Timer:
    """Returns a timer of the baseline, whose constants are as cold as the kernels'."""
    names = problem.default.template.constants_in(problem.default.params)
    params = enumerate(problem.inputs.params)
    if not (constants := {at: values[at] for at, param in params if param.name in names}):
        return function_timer(baseline.bind(values, outputs))
    rotation = Rotation(constants, cpu(), cold_bytes(cpu()))
    return function_timer(rotating(lambda some: baseline.bind(some, outputs), values, rotation))


def _bind_matmul(
    params: Params, inputs: Sequence[object], outputs: Sequence[Array]
) -> Callable[[], object]:
    (a, b), (c,) = map(np.asarray, inputs), outputs
    a = a.swapaxes(-1, -2) if params.get("trans_a") else a
    b = b.swapaxes(-1, -2) if params.get("trans_b") else b
    if a.dtype == c.dtype:
        return partial(np.matmul, a, b, out=c)
    return partial(np.matmul, a, b, out=c, dtype=c.dtype)
