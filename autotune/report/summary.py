"""A summary holds what the report says about one workload, including which knobs mattered."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from autotune.errors import headline
from autotune.sharing.autotvm_records import NAMESPACE as AUTOTVM
from autotune.tuner.history import failures_by_cause
from autotune.tuner.significance import baseline_for, caveat
from autotune.tuner.stored import belongs_to, was_measured_on, weight_of
from registry.operator import Operator
from registry.ranges import all_bounds, fixed_sizes
from registry.store import Status, Trial, Workload
from registry.store.ranking import matches, rank_in_memory
from tensorc import Target

from .chart import chart

MIN_KERNELS = 10  # different ones, that work
MIN_PER_VALUE = 2  # trials, on average
SIGNIFICANT_SIGMAS = 3.0  # standard deviations above what chance would explain
MAX_DETECTABLE = 0.9  # if significance takes a larger share, finding none means nothing


class KnobImportance(NamedTuple):
    """A KnobImportance is the share of the variance in log time that a knob's values explain."""

    name: str
    values: int  # how many were tried
    share: float | None = None  # None if the trials can't tell
    best: str | None = None  # None unless the share is clearly more than chance


class AlgorithmImportance(NamedTuple):
    template: str
    kernels: int
    knobs: list[KnobImportance]  # the most important first; none from too few kernels


def knob_importances(trials: Iterable[Trial]) -> list[AlgorithmImportance]:
    """Returns each algorithm's knob importances, counting each config once.

    A default may ignore its knobs, so it doesn't count.
    """
    working: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        if trial.status == Status.OK and trial.seconds and not trial.is_default:
            working[trial.template][trial.config_key] = trial
    return [_algorithm_importance(name, [*trials.values()]) for name, trials in working.items()]


def _algorithm_importance(template: str, trials: Sequence[Trial]) -> AlgorithmImportance:
    kernels = len({trial.code_hash or trial.uid for trial in trials})
    if kernels < MIN_KERNELS:
        return AlgorithmImportance(template, kernels, [])
    logs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        log = math.log(trial.seconds or 1.0)
        for name, value in trial.config.items():
            logs[name][str(value)].append(log)
    knobs = [_knob_importance(name, by_value, kernels) for name, by_value in logs.items()]
    knobs.sort(key=lambda knob: (knob.best is None, knob.share is None, -(knob.share or 0.0)))
    return AlgorithmImportance(template, kernels, knobs)


def _knob_importance(name: str, logs: dict[str, list[float]], kernels: int) -> KnobImportance:
    everything = [log for group in logs.values() for log in group]
    # Configs that made the same code share one measurement, so they are no further evidence.
    n, k = min(len(everything), kernels), len(logs)
    if k < 2 or n < max(MIN_KERNELS, MIN_PER_VALUE * k):
        return KnobImportance(name, k)
    total = _sum_of_squares(everything)
    explained = 1 - sum(map(_sum_of_squares, logs.values())) / total if total > 1e-12 else 0.0
    # With no effect, `explained` has a beta distribution with this mean and deviation.
    chance = (k - 1) / (n - 1)
    deviation = math.sqrt(2 * chance * (1 - chance) / (n + 1))
    share = max(0.0, (explained - chance) / (1 - chance))  # adjusted R²
    needed = chance + SIGNIFICANT_SIGMAS * deviation
    if explained <= needed:
        return KnobImportance(name, k, share if needed < MAX_DETECTABLE else None)
    return KnobImportance(name, k, share, min(logs, key=lambda value: fmean(logs[value])))


def _sum_of_squares(numbers: Sequence[float]) -> float:
    mean = fmean(numbers)
    return sum((number - mean) ** 2 for number in numbers)


class LoweredIR(NamedTuple):
    """A LoweredIR is a winner's printed loops, or a note on why they are missing or stale."""

    code: str = ""
    note: str = ""


def lower_winner(
    workload: Workload, winner: Trial, operators: Sequence[Operator], target: Target
) -> LoweredIR:
    if workload.namespace == AUTOTVM:
        return LoweredIR(note="An AutoTVM log has no loops.")
    operator = next((one for one in operators if belongs_to(workload, one)), None)
    if operator is None:
        return LoweredIR(note="To see the loops, pass --from with the file that defines this.")
    if not was_measured_on(workload, target):  # a template may schedule differently for each device
        return LoweredIR(note="To see the loops, pass --target for the device that was measured.")
    try:
        variant, sizes = operator.resolve_sizes({**workload.sizes, **workload.axes}, target)
        if not variant.applies(winner):
            return LoweredIR(note="The template has changed since, so calls don't use this config.")
        fixed = fixed_sizes(all_bounds(variant, workload))
        compilation = variant.candidate(winner, sizes).instantiate().compile(fixed)
        is_stale = winner.code_hash not in (None, compilation.code_hash)
    except Exception as error:  # an edited template may refuse an old config in any way
        return LoweredIR(note=f"The template no longer takes this config: {headline(error)}")
    note = "This isn't quite the code that was timed." if is_stale else ""
    return LoweredIR(str(compilation.function), note)


class Summary:
    """A Summary condenses a workload's trials, so that they needn't stay in memory."""

    def __init__(self, workload: Workload, stored: Sequence[Trial]) -> None:
        latest = {trial.template: trial.compute_hash for trial in stored}  # they are oldest first
        trials = [trial for trial in stored if matches(trial.template, trial.compute_hash, latest)]
        searched = [trial for trial in trials if trial.final_round is None]
        defaults = [trial for trial in trials if trial.is_default]
        self.workload, self.weight, self.trials = workload, weight_of(stored), len(searched)
        self.outdated = len(stored) - len(trials)  # of an earlier compute, and so left out
        self.winner = winner = next(rank_in_memory(trials), None)
        self.default = default = baseline_for(winner, defaults)  # which may have failed
        self.caveat = caveat(winner, default, defaults) if winner else None
        self.seconds = after = winner.seconds if winner else None
        before = default.seconds if default and default.status == Status.OK else None
        self.default_seconds, self.speedup = before, before / after if before and after else None
        self.cost = self.weight * (after or 0.0)
        self.chart = chart(searched, before)
        self.algorithms = knob_importances(searched)
        self.failures = failures_by_cause(trials)
