"""Which knobs mattered: the share of the variance in log time that each one's values explain."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from registry.store import Status, Trial

LEAST_KERNELS = 10  # different ones, that work
LEAST_PER_VALUE = 2  # trials, on average
CLEAR = 3.0  # standard deviations above what chance would explain
OUT_OF_REACH = 0.9  # if it takes a larger share to be clear, finding none means nothing


class Knob(NamedTuple):
    name: str
    values: int  # how many were tried
    share: float | None = None  # None if the trials can't tell
    best: str | None = None  # None unless the share is clearly more than chance


class Algorithm(NamedTuple):
    template: str
    kernels: int
    knobs: list[Knob]  # the weightiest first; none from too few kernels


def algorithms_of(trials: Iterable[Trial]) -> list[Algorithm]:
    """Each config counts once. A default may ignore its knobs, so it doesn't count."""
    working: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in trials:
        if trial.status == Status.OK and trial.seconds and not trial.is_default:
            working[trial.template][trial.config_key] = trial
    return [_algorithm(name, list(by_config.values())) for name, by_config in working.items()]


def _algorithm(template: str, trials: Sequence[Trial]) -> Algorithm:
    kernels = len({trial.code_hash or trial.uid for trial in trials})
    if kernels < LEAST_KERNELS:
        return Algorithm(template, kernels, [])
    logs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        log = math.log(trial.seconds or 1.0)
        for name, value in trial.config.items():
            logs[name][str(value)].append(log)
    knobs = [_knob(name, by_value, kernels) for name, by_value in logs.items()]
    knobs.sort(key=lambda knob: (knob.best is None, knob.share is None, -(knob.share or 0.0)))
    return Algorithm(template, kernels, knobs)


def _knob(name: str, logs: dict[str, list[float]], kernels: int) -> Knob:
    everything = [log for group in logs.values() for log in group]
    # Configs that made the same code share one measurement, so they are no further evidence.
    n, k = min(len(everything), kernels), len(logs)
    if k < 2 or n < max(LEAST_KERNELS, LEAST_PER_VALUE * k):
        return Knob(name, k)
    total = _squares(everything)
    explained = 1 - sum(map(_squares, logs.values())) / total if total > 1e-12 else 0.0
    # With no effect, `explained` has a beta distribution with this mean and deviation.
    chance = (k - 1) / (n - 1)
    deviation = math.sqrt(2 * chance * (1 - chance) / (n + 1))
    share = max(0.0, (explained - chance) / (1 - chance))  # adjusted R²
    needed = chance + CLEAR * deviation
    if explained <= needed:
        return Knob(name, k, share if needed < OUT_OF_REACH else None)
    return Knob(name, k, share, min(logs, key=lambda value: fmean(logs[value])))


def _squares(numbers: Sequence[float]) -> float:
    mean = fmean(numbers)
    return sum((number - mean) ** 2 for number in numbers)
