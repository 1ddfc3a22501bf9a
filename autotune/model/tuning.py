"""A model's kernels share one budget, and a tuned config is kept only if the model gains by it."""

import time
import warnings
from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from autotune.errors import OutOfTime, TuningError
from autotune.measure.runner import Runner
from autotune.support.text import counted, printable
from autotune.tuner.budget import Budget, checking_seconds
from autotune.tuner.result import Result
from autotune.tuner.run import Settings, run_tuning
from autotune.tuner.task import Task
from autotune.tuner.task_tuner import Progress
from autotune.ui.progress import visible_progress
from autotune.ui.terminal import console, print_summaries
from autotune.workloads.dimensions import Dimensions, Dims
from registry import databases
from registry.params import describe
from registry.store import Store

from .comparing import changes, losers, speedups, time_steps
from .compiled import CompiledGraph
from .records import reject
from .shares import MIN_SHARE, Share, estimated_shares, measured_shares

SECONDS_PER_TASK = 7.0  # besides checking it. With less, a workload gets hardly any search.
SAMPLING_SHARE = 0.05  # of the budget, for running the model once at each sample
RECOMPILING_SHARE = 0.25
# For timing the model with its old and its new kernels.
COMPARING_SHARE, MAX_COMPARING_SECONDS = 0.05, 10.0
COMPARING_PASSES = 4  # over all the samples, at the least
UNTIMED = (
    "The whole model can't be timed here, so what tuning gained is known only for each kernel."
)


class Tuned(NamedTuple):
    """A Tuned is a graph after tuning, with the tuner's results and what a user should know."""

    compiled: CompiledGraph
    results: Sequence[Result] = ()
    notes: Sequence[str] = ()
    speedup: float | None = None  # over the untuned model, if it could be timed


def tune(before: CompiledGraph, budget: Budget, remote: Runner | None, progress: bool) -> Tuned:
    """Tunes a graph's kernels in what is left of the budget, and compiles it again."""
    plan, dimensions, request = before.plan, before.dimensions, before.request
    if remote is None:
        plan.target.check_runs_here()
    # Compiling again takes less than it has so far, as the tuner leaves its winners in the cache.
    reserved = budget.elapsed * RECOMPILING_SHARE
    can_time = remote is None and not plan.target.emulated and budget.seconds_left > reserved
    samples = _samples_in(budget.seconds * SAMPLING_SHARE, before) if can_time else []
    comparing = min(budget.seconds * COMPARING_SHARE, MAX_COMPARING_SECONDS)
    if samples:
        started = budget.elapsed
        times = np.median(time_steps([before], samples, comparing / 10)[0], axis=0)
        comparing = max(comparing, COMPARING_PASSES * (budget.elapsed - started))
        reserved += comparing
        shares = measured_shares(plan, dimensions, request.threads, samples, times)
    else:
        shares = estimated_shares(plan, request.dims, request.threads)
    location = request.database or databases.current_database()
    tasks = _worth_tuning(shares, location, budget.seconds_left - reserved)
    if (seconds := budget.seconds_left - reserved) <= 0:
        note = (
            f"Nothing was tuned, since compiling the model took {budget.elapsed:.1f} s, "
            f"and {reserved:.1f} s are needed after tuning."
        )
        warnings.warn(note, RuntimeWarning, stacklevel=3)
        return Tuned(before, notes=[note])
    out = console(stderr=True)

    def shown(notes: list[str]) -> list[str]:
        if progress:
            out.print("\n".join(notes))
        return notes

    if not tasks:
        why = "the time is too short for arrays this large" if shares else "it has no work to do"
        return Tuned(before, notes=shown([f"Nothing was tuned, since {why}."]))

    notes = _notes_on(dimensions, shares, tasks)
    if samples and samples[-1] != dimensions.samples[-1]:
        longest = printable(describe(samples[-1]))
        notes.append(f"Nothing is tuned beyond {longest}, as longer inputs fail or take too long.")
    shown(notes)
    display = visible_progress() if progress else Progress()
    own = Budget(None, seconds, is_strict=True)
    outcomes = run_tuning(tasks, Settings(own, "xgb", 0, location, display, remote))
    if progress:
        print_summaries(outcomes, out)
    for error in outcomes:  # A workload that fails keeps its kernel.
        if isinstance(error, TuningError) and not isinstance(error, OutOfTime):
            notes.append(printable(str(error)))
            warnings.warn(notes[-1], RuntimeWarning, stacklevel=3)
    if late := sum(isinstance(one, OutOfTime) for one in outcomes):
        notes += shown([f"The time ran out before {counted(late, 'workload')} had a turn."])

    tuned = Tuned(before.with_options(before.stored_options()), notes=[UNTIMED])
    if samples:
        tuned = _fastest(before, tuned.compiled, samples, location, comparing)
    notes += shown([*tuned.notes])
    results = [one for one in outcomes if isinstance(one, Result)]
    return tuned._replace(results=results, notes=notes)


def _samples_in(seconds: float, graph: CompiledGraph) -> list[Dims]:
    """Returns the samples that the model takes, from the least, until they have run this long."""
    inputs, found = graph.samples, []
    inputs.are_taken(graph.dimensions.samples[0])  # A first run is slow, and may compile.
    deadline = time.monotonic() + seconds
    for dims in graph.dimensions.samples:
        if inputs.are_taken(dims):
            found.append(dims)
            if time.monotonic() > deadline:
                break
    return found


def _fastest(
    before: CompiledGraph,
    after: CompiledGraph,
    samples: Sequence[Dims],
    location: str,
    seconds: float,
) -> Tuned:
    """Rejects the records that don't help the model, and says what the others gain."""
    untuned = before.with_options(before.untuned_options())
    earlier = list(dict.fromkeys([untuned, before]))
    if rejected := losers([*earlier, after], samples, seconds / 2):
        reject(rejected, location)
        after = after.with_options(after.stored_options())
    gains = [1.0]
    if any(changes(untuned, after, samples)):
        # A kernel may also slow the others, by what it leaves in each core's caches.
        found = speedups([*earlier, after], samples, seconds / 2)
        means = list(map(geometric_mean, found))
        best = means.index(max(means))
        gains = list(found[best])
        # Rejecting a winner uncovers that of an earlier round, which is no better.
        while best < len(earlier) and (
            worse := [r for r, *_ in changes(earlier[best], after, samples) if r not in rejected]
        ):
            reject(worse, location)
            after, rejected = after.with_options(after.stored_options()), [*rejected, *worse]
    notes = [_describe_gains(gains, samples)]
    if lost := {record.workload for record in rejected if not record.trial.is_default}:
        what = counted(len(lost), "workload")
        notes.append(
            f"Only direct calls will use the winners of {what}, as the model gains nothing."
        )
    return Tuned(after, notes=notes, speedup=geometric_mean(gains))


def _describe_gains(gains: Sequence[float], samples: Sequence[Dims]) -> str:
    if set(gains) == {1}:
        return "Tuning gained nothing: no config that was tried beat the defaults in the model."
    text = f"Tuned, the model is {geometric_mean(gains):.2f}× as fast as untuned from end to end"
    if len(gains) == 1:
        return f"{text}."
    low, high = (
        f"{g:.2f}× at {describe(samples[gains.index(g)])}" for g in (min(gains), max(gains))
    )
    return printable(f"{text}, on average: from {low} to {high}.")


def _notes_on(
    dimensions: Dimensions, shares: Mapping[Task, Share], tasks: Sequence[Task]
) -> list[str]:
    covered = min(sum(shares[task].of_time for task in tasks), 1.0)
    notes = [
        f"The budget goes to {len(tasks)} of {counted(len(shares), 'workload')}, "
        f"with {covered:.0%} of the time."
    ]
    for name in dimensions.assumed:
        low, high = dimensions.ranges[name]
        lengths = f"{low}..{high}" if low < high else low
        notes.append(printable(f"{name} has no range, so it is tuned for {lengths}."))
    return notes


def _worth_tuning(shares: Mapping[Task, Share], location: str, seconds: float) -> list[Task]:
    """Returns the most promising tasks that the time suffices for, and those of earlier runs."""
    with Store(location) as store:
        stored = set(store.workloads())
    large = (task for task, share in shares.items() if share.of_time > MIN_SHARE)
    checking = {task: sum(map(checking_seconds, (task, *task.ends))) for task in large}
    ranked = sorted(checking, key=lambda t: -shares[t].to_gain / (checking[t] + SECONDS_PER_TASK))
    taken: list[Task] = []  # The first needs only enough time to be checked.
    for task in (one for one in ranked if one.workload not in stored):
        if checking[task] + SECONDS_PER_TASK * bool(taken) <= seconds:
            taken.append(task)
            seconds -= checking[task] + SECONDS_PER_TASK
    return [task for task in ranked if task in taken or task.workload in stored]
