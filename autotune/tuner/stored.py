"""A workload's result and weight can be read from its stored trials, with no search."""

import math
import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from registry.operator import Operator
from registry.space import ConfigMismatch, ConfigSpace
from registry.store import Record, Standing, Status, Store, StoreError, Trial, Workload, new_id
from registry.template import Template
from registry.variant import Sizes, Variant
from tensorc import Target

from .result import Result
from .significance import baseline_for, caveat

WEIGHT = "weight"  # the key of a trial's `extra` that holds its workload's weight
KEPT_SPACES = 16  # of each variant's template


def belongs_to(workload: Workload, operator: Operator) -> bool:
    return (workload.namespace, workload.op) == (operator.namespace, operator.name)


def was_measured_on(workload: Workload, target: Target) -> bool:
    # Any GPU of the back end counts, so that its records can be shown without it.
    return workload.target == target.kind if target.gpu else workload.device == target.device_name


def stored_result(workload: Workload, standing: Standing, weight: float = 1.0) -> Result:
    """Returns a workload's result from the store alone. It lists no failures."""
    best, defaults, trial_count = standing
    default = baseline_for(best, defaults)
    return Result(
        workload,
        best.template,
        dict(best.config),
        best.seconds or 0.0,
        default.seconds if default and default.status == Status.OK else None,
        trial_count,
        best.flops,
        weight,
        caveat=caveat(best, default, defaults),
    )


class KnobCheck:
    """A KnobCheck tells whether templates still have the knob values of stored configs.

    Running a template takes milliseconds, so its spaces at other shapes are tried first.
    """

    def __init__(self) -> None:
        self._spaces: dict[tuple[Variant, Template], deque[ConfigSpace]] = {}

    def passes(self, variant: Variant, sizes: Sizes, trial: Trial) -> bool:
        template = variant.templates[trial.template]
        spaces = self._spaces.setdefault((variant, template), deque(maxlen=KEPT_SPACES))

        def contains(space: ConfigSpace) -> bool:
            return _contains(space, trial) and not variant.lost_knobs(template, space, trial.config)

        if trial.is_default or any(map(contains, spaces)):
            return True
        try:
            spaces.appendleft(variant.space(template, sizes))
        except Exception:  # an edited template may refuse an old shape in any way
            return False
        return contains(spaces[0])


def _contains(space: ConfigSpace, trial: Trial) -> bool:
    with suppress(ConfigMismatch):
        return space.is_allowed(space.index_of(trial.config))
    return False


def weight_of(trials: Sequence[Trial], otherwise: float = 1.0) -> float:
    """Returns the latest valid weight in `trials`, which are oldest first."""
    for trial in reversed(trials):
        weight = trial.extra.get(WEIGHT)  # which may be anything, in an imported trial
        if isinstance(weight, int | float) and type(weight) is not bool and 0 < weight < 1e100:
            return float(weight)
    return otherwise


def store_weights(store: Store, weights: Mapping[Workload, float]) -> None:
    """Stores each workload's last final round again with a new weight, as trials never change."""
    copies = []
    try:
        for workload, weight in weights.items():
            trials = store.trials(workload)
            if trials and trials[-1].final_round:  # or else the search has gone on since
                copies += [Record(workload, t) for t in copy_last_round(trials, {WEIGHT: weight})]
        if copies:
            store.add_records(copies)
    except StoreError as error:  # the tuning itself is done
        warnings.warn(f"the new weight isn't stored: {error}", stacklevel=2)


def copy_last_round(trials: Sequence[Trial], extra: Mapping[str, object]) -> Iterator[Trial]:
    """Yields a copy of the last final round in `trials`, which are oldest first, with more keys."""
    finalists = [trial for trial in trials if trial.final_round]
    if not finalists:
        return
    round_id, created = new_id(), finalists[-1].created
    for trial in finalists:
        if trial.final_round == finalists[-1].final_round:
            # Only just after the original, so that it never outranks a later measurement.
            created = math.nextafter(created, math.inf)
            more = {**trial.extra, **extra}
            yield replace(trial, uid=new_id(), final_round=round_id, created=created, extra=more)
