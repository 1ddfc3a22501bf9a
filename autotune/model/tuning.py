"""A model's kernels share one budget, by their shares of its time.

The tuner times each kernel alone, so the winners are then timed again inside the model.
"""

import time
import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from autotune.errors import OutOfTime, TuningError
from autotune.graph.plan import Plan
from autotune.measure.runner import Runner
from autotune.support.text import counted, printable
from autotune.tuner.budget import Budget
from autotune.tuner.result import Result
from autotune.tuner.run import Settings, run_tuning
from autotune.tuner.task import Task
from autotune.tuner.task_tuner import Progress
from autotune.ui.progress import visible_progress
from autotune.ui.terminal import console, print_summaries
from autotune.workloads.dimensions import Dimensions, Dims, sizes_at
from autotune.workloads.plans import call_key, tasks_of_call, tasks_of_plan
from registry import databases
from registry.ranges import contains
from registry.store import Workload

from .building import Options
from .compiled import CompiledGraph
from .executor import Executor
from .profiling import thread_count_of

SECONDS_PER_TASK = 8.0  # With less, a workload's set-up and final round leave it no search.
MIN_SHARE = 0.004  # of the model's time, for a workload to be worth tuning
RECOMPILING_SHARE = 0.5
# For timing the model with its old and its new kernels.
COMPARING_SHARE, MAX_COMPARING_SECONDS = 0.04, 10.0
MAX_ROUNDS = 25  # of timing the model at each sample
# A device that can't be timed here is taken to do this many operations for each byte that it moves.
OPERATIONS_PER_BYTE = 8

# For each sample of the dimensions, the seconds of each distinct call, with all that equal it.
Times = list[dict[Hashable, float]]


class Tuned(NamedTuple):
    """A Tuned is a graph after tuning, with the tuner's results and what a user should know."""

    compiled: CompiledGraph
    results: list[Result]
    notes: list[str]


def tune(before: CompiledGraph, budget: Budget, remote: Runner | None, progress: bool) -> Tuned:
    """Tunes a graph's kernels in what is left of the budget, and compiles it again."""
    plan, dimensions, request = before.plan, before.dimensions, before.request
    if remote is None:
        plan.target.check_runs_here()
    # Compiling again takes less than it has so far, as the tuner leaves its winners in the cache.
    reserved = budget.elapsed * RECOMPILING_SHARE
    can_time = remote is None and not plan.target.emulated and budget.seconds_left > reserved
    samples = list(filter(before.samples.are_taken, dimensions.samples)) if can_time else []
    comparing = min(budget.seconds * COMPARING_SHARE, MAX_COMPARING_SECONDS)
    if samples:
        started = budget.elapsed
        (times,) = _time_calls([before], samples, 0)
        reserved += max(comparing, 2 * (budget.elapsed - started))
        shares = _shares_of_time(plan, dimensions, request.threads, samples, times)
    else:
        shares = _estimated_shares(plan, request.dims, request.threads)
    if (seconds := budget.seconds_left - reserved) <= 0:
        note = f"Nothing was tuned, since compiling the model took {budget.elapsed:.1f} s."
        warnings.warn(note, RuntimeWarning, stacklevel=3)
        return Tuned(before, [], [note])
    if not (tasks := _worth_tuning(shares, before.options, seconds)):
        return Tuned(before, [], [])

    out, notes = console(stderr=True), _notes_on(dimensions, shares, tasks)
    if progress:
        out.print("\n".join(notes))
    location = request.database or databases.current_database()
    display = visible_progress() if progress else Progress()
    own = Budget(None, seconds, is_strict=True)
    outcomes = run_tuning(tasks, Settings(own, "xgb", 0, location, display, remote))
    if progress:
        print_summaries(outcomes, out)
    notes += _notes_on_failures([one for one in outcomes if isinstance(one, TuningError)])

    options = before.stored_options()
    after = before.with_options(options)
    untuned = before.with_options(before.untuned_options()) if samples else None
    if untuned and (slower := _slower_calls(untuned, after, samples, comparing)):
        after = before.with_options(options | {key: untuned.options[key] for key in slower})
        what = counted(len(slower), "kernel")
        notes.append(f"Tuned configs were slower inside the model, and aren't used, in {what}.")
    return Tuned(after, [one for one in outcomes if isinstance(one, Result)], notes)


def _notes_on(
    dimensions: Dimensions, shares: Mapping[Task, float], tasks: Sequence[Task]
) -> list[str]:
    covered = min(sum(shares[task] for task in tasks), 1.0)
    notes = [
        f"The budget goes to {len(tasks)} of {counted(len(shares), 'workload')}, "
        f"with {covered:.0%} of the untuned time."
    ]
    for name in dimensions.assumed:
        low, high = dimensions.ranges[name]
        lengths = f"{low}..{high}" if low < high else low
        notes.append(printable(f"{name} has no range, so it is tuned for {lengths}."))
    return notes


def _notes_on_failures(errors: Sequence[TuningError]) -> list[str]:
    """Returns a note for each failure, and warns of it. Its kernel stays as it was."""
    notes = [printable(str(error)) for error in errors if not isinstance(error, OutOfTime)]
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=4)
    if late := len(errors) - len(notes):
        notes.append(f"The time ran out before {counted(late, 'workload')} had a turn.")
    return notes


def _time_calls(
    graphs: Sequence[CompiledGraph], samples: Sequence[Dims], seconds: float
) -> list[Times]:
    """Times programs of one plan in turns, for about this long but at least once."""
    with thread_count_of(graphs[0].request.threads):
        feeds = list(map(graphs[0].samples.at, samples))
        return _time_in_turns([one.executor for one in graphs], feeds, seconds)


def _time_in_turns(
    executors: Sequence[Executor], feeds: Sequence[Mapping[str, object]], seconds: float
) -> list[Times]:
    deadline = time.monotonic() + seconds
    keys = [call_key(call) for call in executors[0].program.plan.calls]
    for executor in executors:
        executor.run(feeds[-1])  # which touches the arena and the scratch memory
    rounds: list[list[Times]] = [[[] for _ in feeds] for _ in executors]
    for _ in range(MAX_ROUNDS):
        started = time.monotonic()
        for at, feed in enumerate(feeds):
            for executor, own in zip(executors, rounds, strict=True):
                own[at].append(sums := dict.fromkeys(keys, 0.0))
                for key, step in zip(keys, executor.time_steps(feed), strict=True):
                    sums[key] += step.seconds
        if 2 * time.monotonic() - started > deadline:
            break
    return [
        [{key: median(one[key] for one in sample) for key in sample[0]} for sample in own]
        for own in rounds
    ]


def _shares_of_time(
    plan: Plan, dimensions: Dimensions, threads: int, samples: Sequence[Dims], times: Times
) -> dict[Task, float]:
    """Returns each task with its share of the model's time, in which all samples count alike.

    A task's weight, times its own time, is in proportion to its share.
    """
    totals = [sum(sample.values()) or 1.0 for sample in times]
    usual_total = median(totals)
    calls = {call_key(call): call for call in plan.calls}
    tasks: dict[Workload, Task] = {}
    shares: dict[Workload, float] = {}
    weights: dict[Workload, float] = {}
    for key, count in Counter(map(call_key, plan.calls)).items():
        shapes = [sizes_at(calls[key], dims) for dims in samples]
        for task in tasks_of_call(calls[key], dimensions, threads, count):
            served = [at for at, sizes in enumerate(shapes) if contains(task.ranges, sizes)]
            share = sum(times[at][key] / totals[at] for at in served) / len(times)
            weight = sum(count * usual_total / totals[at] for at in served) / len(times)
            tasks[task.workload] = task
            shares[task.workload] = shares.get(task.workload, 0.0) + share
            weights[task.workload] = weights.get(task.workload, 0.0) + weight
    return {
        replace(task, weight=float(f"{weights[w]:.3g}")): shares[w] for w, task in tasks.items()
    }


def _estimated_shares(plan: Plan, dims: Mapping[str, object], threads: int) -> dict[Task, float]:
    """Returns each task with a guess at its share, for a target that can't run here."""
    costs = {
        task: task.weight * (task.flops + OPERATIONS_PER_BYTE * task.problem.nbytes)
        for task in tasks_of_plan(plan, dims, threads)
    }
    total = sum(costs.values()) or 1.0
    return {task: cost / total for task, cost in costs.items()}


def _worth_tuning(shares: Mapping[Task, float], options: Options, seconds: float) -> list[Task]:
    """Returns the largest tasks that the time suffices for, and those that earlier runs tuned."""
    choices = (option.choice for own in options.values() for option in own)
    stored = {choice.record.workload for choice in choices if choice.record}
    ranked = [task for task in sorted(shares, key=lambda t: -shares[t]) if shares[task] > MIN_SHARE]
    new = [task for task in ranked if task.workload not in stored]
    taken = new[: max(1, int(seconds / SECONDS_PER_TASK))]
    return [task for task in ranked if task in taken or task.workload in stored]


def _slower_calls(
    before: CompiledGraph, after: CompiledGraph, samples: Sequence[Dims], seconds: float
) -> set[Hashable]:
    """Returns the calls whose kernels have changed, and now take more of the model's time."""
    changed = {
        call_key(old.call)
        for old, new in zip(before.program.steps, after.program.steps, strict=True)
        if {one.artifact.code for one in old.kernels} != {one.artifact.code for one in new.kernels}
    }
    if not changed:
        return set()
    pairs = list(zip(*_time_calls([before, after], samples, seconds), strict=True))
    growth = {k: sum((b[k] - a[k]) / (sum(a.values()) or 1.0) for a, b in pairs) for k in changed}
    return {key for key in changed if growth[key] > 0}
