"""A program's steps are timed in turns with the whole of it, and with a peer."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean

from autotune.graph.folding import Array
from autotune.measure.timing import function_timer, time_interleaved
from autotune.report.model import KernelProfile, ModelProfile
from autotune.workloads.dimensions import Dims, sizes_at
from autotune.workloads.plans import call_key
from registry.params import describe
from registry.variant import Sizes, Variant
from tensorc import get_num_threads
from tensorc.runtime import evaluate_dim, format_shape

from .executor import Executor, StepTime, kernel_at
from .program import Program
from .sources import Reference

ROUNDS, SECONDS_EACH = 5, 1.0  # A slow model has fewer rounds.
MAX_FORMULA_LENGTH = 160  # in a kernel's name
BUSY = "The times are unreliable, as a thread often waited for a core."


def timed_profile(
    executor: Executor,
    inputs: Mapping[str, Array],
    dims: Dims,
    reference: Reference | None,
    notes: Sequence[str],
) -> ModelProfile:
    """Returns a program's profile on these inputs, whose dimensions are `dims`."""
    runs: list[list[StepTime]] = []
    timers = {
        "own": function_timer(partial(executor.run, inputs)),
        "steps": function_timer(lambda: runs.append(executor.time_steps(inputs))),
    }
    if peer := reference and reference.peer(get_num_threads()):
        with suppress(Exception):  # It may refuse inputs in any way, and then has no time.
            peer(inputs)
            timers["peer"] = function_timer(partial(peer, inputs))
    # The idle threads of one pool would spin through the other's turn.
    pause = "peer" in timers and get_num_threads() > 1
    times = time_interleaved(timers, rounds=ROUNDS, seconds_each=SECONDS_EACH, pause=pause)
    # The whole's time is a lower quartile, which the mean of the faster half is near.
    faster = sorted(runs, key=_total)[: (len(runs) + 1) // 2]
    steps = [
        same[0]._replace(seconds=fmean(one.seconds for one in same))
        for same in zip(*faster, strict=True)
    ]
    if any(one.is_contended for one in times.values()):
        notes = [BUSY, *notes]
    others = {reference.peer_name: times["peer"].seconds} if reference and "peer" in times else {}
    return _profile(executor.program, dims, steps, times["own"].seconds, others, notes)


def untimed_profile(program: Program, dims: Dims, notes: Sequence[str]) -> ModelProfile:
    steps = [StepTime(step, kernel_at(step, dims), 0.0) for step in program.steps]
    return _profile(program, dims, steps, None, {}, notes)


def _total(steps: Sequence[StepTime]) -> float:
    return sum(one.seconds for one in steps)


def _profile(
    program: Program,
    dims: Dims,
    steps: Sequence[StepTime],
    seconds: float | None,
    peer_seconds: Mapping[str, float],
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
    body, task = (evaluate_dim(one, dims) for one in program.scratch_bytes)
    arena = evaluate_dim(program.arena_bytes, dims) + body + task * get_num_threads()
    nbytes = sum(one.nbytes for one in program.weights), arena
    peers = peer_seconds.get("ONNX Runtime"), peer_seconds.get("PyTorch")
    return ModelProfile(*where, kernels, seconds, *peers, *nbytes, list(notes))


def _kernel(steps: Sequence[StepTime], dims: Dims, is_timed: bool) -> KernelProfile:
    call, kernel = steps[0].step.call, steps[0].kernel
    assert kernel
    return KernelProfile(
        _name(call.variant, sizes_at(call, dims)),
        kernel.choice.candidate.template.name,
        kernel.choice.record is not None,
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
