"""Keeps a workload's weight in its trials' `extra`, for the report. The latest one holds."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

from registry.store import Store, StoreError, Trial, Workload, new_id

WEIGHT = "weight"


def weight_of(trials: Sequence[Trial]) -> float:
    """`trials` are oldest first. An imported one's `extra` may hold anything."""
    for trial in reversed(trials):
        weight = trial.extra.get(WEIGHT)
        if isinstance(weight, int | float) and type(weight) is not bool and 0 < weight < 1e100:
            return float(weight)
    return 1.0


def reweigh(store: Store, workload: Workload, last_round: Sequence[Trial], weight: float) -> None:
    """Trials are only ever appended, so the final round is stored again, with the new weight."""
    final_round, created = new_id(), max(trial.created for trial in last_round)
    copies = []
    for trial in last_round:
        # Only just after the original, so that it never outranks a later measurement.
        created = math.nextafter(created, math.inf)
        extra = {**trial.extra, WEIGHT: weight}
        copies.append(
            replace(trial, uid=new_id(), final_round=final_round, created=created, extra=extra)
        )
    try:
        store.add(workload, copies)
    except StoreError as error:  # the tuning itself is done
        warnings.warn(f"the new weight isn't stored: {error}", stacklevel=2)
