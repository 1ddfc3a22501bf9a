"""Writes a benchmark's winners into the records that ship with the package."""

from collections.abc import Iterable
from pathlib import Path

import tensorc
from registry.store import Record, Store


def winners(database: Path) -> list[Record]:
    with Store(database) as store:
        best = [(workload, next(store.ranked(workload), None)) for workload in store.workloads()]
    return [Record(workload, trial) for workload, trial in best if trial]


def ship(records: Iterable[Record], folder: Path) -> None:
    """They replace this device's records of the same workloads, and the others stay."""
    path = folder / f"{tensorc.Target().device_name}.jsonl"
    earlier = map(Record.from_json, path.read_text().splitlines() if path.exists() else [])
    by_workload = {record.workload: record for record in (*earlier, *records)}
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{record.to_json()}\n" for record in by_workload.values()))
