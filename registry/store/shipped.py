"""The shipped records are those that install with the package, as JSON Lines."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from .errors import RecordError, StoreError
from .ranking import Hashes, RecordSource, matches, rank_in_memory, sample_of
from .records import Record, Trial, Workload

FOLDER = Path(__file__).parents[2] / "tuning_logs"


class RecordList:
    """A RecordList holds records in memory, and is read as a `Store` is."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._trials: dict[Workload, list[Trial]] = {}
        for record in records:
            self._trials.setdefault(record.workload, []).append(record.trial)
        self._by_op: dict[str, list[Workload]] = {}  # since each new shape of a call asks
        for workload in self._trials:
            self._by_op.setdefault(workload.op, []).append(workload)

    def workloads(
        self, namespace: str | None = None, op: str | None = None, device: str | None = None
    ) -> list[Workload]:
        return [
            workload
            for workload in (self._trials if op is None else self._by_op.get(op, ()))
            if namespace in (None, workload.namespace) and device in (None, workload.device)
        ]

    def ranked(self, workload: Workload, compute_hashes: Hashes = None) -> Iterator[Trial]:
        trials = self._trials.get(workload, [])
        applying = [t for t in trials if matches(t.template, t.compute_hash, compute_hashes)]
        return rank_in_memory(applying)

    def sample(self, workload: Workload, limit: int) -> list[Trial]:
        # Finalists stand in where there are no search trials, as in shipped records.
        trials = self._trials.get(workload, [])
        return sample_of([trial for trial in trials if trial.final_round is None] or trials, limit)


def shipped_records() -> RecordSource:
    """Returns the shipped records, which are read once, or none if AUTOTUNE_SHIPPED_RECORDS=0."""
    if os.environ.get("AUTOTUNE_SHIPPED_RECORDS") == "0":
        return RecordList()
    return _load(FOLDER)


@cache
def _load(folder: Path) -> RecordList:
    return RecordList(record for path in sorted(folder.glob("*.jsonl")) for record in _read(path))


def _read(path: Path) -> Iterator[Record]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise StoreError(f"can't read {path}: {error.strerror}") from None
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield Record.from_json(line)
            except RecordError as error:
                raise RecordError(f"{path}, line {number}: {error}") from None
