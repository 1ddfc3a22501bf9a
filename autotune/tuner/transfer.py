"""Transfer learning starts a task's cost model from the trials of similar workloads."""

import math
from collections.abc import Iterator, Sequence

from autotune.search.strategy import Sample, TransferData
from registry.store import RecordSource, Store, Workload

from .history import cost_of, loop_features_of
from .task import Task

MAX_WORKLOADS = 6
MAX_SAMPLES = 128  # of each
# Another workload's weight halves with each unit of distance.
SIZE_DOUBLINGS = 4.0  # per unit
OTHER_DEVICE = 2.0  # units


def find_transfer_data(task: Task, sources: Sequence[RecordSource]) -> list[TransferData]:
    """Returns the trials of the stored workloads that are nearest to this task's."""
    own = task.workload
    others = [
        (_differences(own, other), source, other)
        for source in sources
        for other in source.workloads(own.namespace, own.op)
        if (other.target == "cpu") == (own.target == "cpu")
        # Its own stored trials are its history, but its shipped ones are not.
        and not (other == own and isinstance(source, Store))
    ]
    found = []
    for differences, source, other in sorted(others, key=lambda one: _distance(one[0])):
        if samples := list(_samples(task, source, other)):
            found.append(_weighted(samples, differences))
        if len(found) == MAX_WORKLOADS:
            break
    return found


def transfer_data_from(own: Workload, other: Workload, samples: Sequence[Sample]) -> TransferData:
    """Returns transfer data for samples of `other` that are in no store."""
    fastest_first = sorted(samples, key=lambda sample: sample.cost)
    return _weighted(fastest_first[:MAX_SAMPLES], _differences(own, other))


def _weighted(samples: Sequence[Sample], differences: dict[str, float]) -> TransferData:
    return TransferData(samples, differences, 0.5 ** min(_distance(differences), 20))


def _differences(own: Workload, other: Workload) -> dict[str, float]:
    ours, theirs = ({**one.axes, **one.sizes, "threads ": one.threads} for one in (own, other))
    # The space after "threads" and "device" keeps them apart from an axis of that name.
    differences = {"device ": 0.0 if own.device == other.device else OTHER_DEVICE}
    for name in ours.keys() | theirs.keys():
        a, b = ours.get(name, 1), theirs.get(name, 1)
        if all(type(n) in (int, float) and 0 < n < 2**63 for n in (a, b)):
            differences[name] = math.log2(b / a) / SIZE_DOUBLINGS
        else:
            differences[name] = float(a != b)
    return differences


def _distance(differences: dict[str, float]) -> float:
    return sum(map(abs, differences.values()))


def _samples(task: Task, source: RecordSource, workload: Workload) -> Iterator[Sample]:
    """Yields a workload's trials of the algorithms that the task has, the winner first."""
    algorithms = list(task.variant.templates)
    trials = sorted(source.sample(workload, MAX_SAMPLES), key=cost_of)
    if winner := next(source.ranked(workload), None):
        trials.sort(key=lambda trial: trial.config_key != winner.config_key)
    for trial in trials:
        if trial.template in algorithms:
            algorithm = algorithms.index(trial.template)
            yield Sample(algorithm, trial.config, cost_of(trial), loop_features_of(trial))
