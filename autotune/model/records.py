"""A model uses only the winners of final rounds, less those that were no faster inside a model.

That verdict is kept in the `extra` of a copy of the last round, so a direct call ranks as before.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from autotune.tuner.stored import copy_last_round
from registry.store import Record, Store, Trial, Workload
from registry.store.ranking import Hashes, matches, rank_in_memory

REJECTED = "rejected_in_models"  # a key of a finalist's `extra`, which lists some `config_key`s


class ModelStore(Store):
    """A ModelStore is a database as a model's kernels see it."""

    def ranked(self, workload: Workload, compute_hashes: Hashes = None) -> Iterator[Trial]:
        """Yields the winner of each final round, the latest first, unless it was rejected."""
        stored = self.trials(workload)
        trials = [one for one in stored if matches(one.template, one.compute_hash, compute_hashes)]
        usable = {one.config_key for one in rank_in_memory(trials)} - _rejected(stored)
        rounds = defaultdict(list)
        for trial in trials:
            if trial.final_round:
                rounds[trial.final_round].append(trial)
        for finalists in reversed(rounds.values()):
            winner = next(rank_in_memory(finalists), None)
            if winner and winner.config_key in usable:
                usable.remove(winner.config_key)
                yield winner


def reject(records: Iterable[Record], location: str) -> None:
    """Keeps models from using these records' configs, where the database has their workloads."""
    keys = defaultdict(set)
    for record in records:
        keys[record.workload].add(record.trial.config_key)
    with Store(location) as store:
        for workload, new in keys.items():
            trials = store.trials(workload)
            verdict = {REJECTED: sorted(_rejected(trials) | new)}
            store.add(workload, copy_last_round(trials, verdict))


def _rejected(trials: Sequence[Trial]) -> set[str]:
    lists = (trial.extra.get(REJECTED) for trial in trials)  # An imported trial may hold anything.
    return {str(key) for keys in lists if isinstance(keys, list) for key in keys}
