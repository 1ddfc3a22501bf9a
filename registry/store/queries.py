"""The SQL that stores and lists records, and the conversion between rows and records."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from .errors import RecordError
from .records import Trial, Workload
from .schema import tasks, trials, workloads

_JSON_FIELDS = ("params", "sizes", "config", "extra")
_JOINED = trials.join(tasks).join(workloads)


def add(connection: sa.Connection, workload: Workload, new: Sequence[Trial]) -> int:
    """The caller holds the writers' lock, so nothing changes between a look and an insert."""
    new = _not_stored(connection, new)
    if not new:
        return 0
    workload_id = _row_id(connection, workloads, {"key": workload.key}, _columns(workload))
    task_ids: dict[tuple[str, str], int] = {}
    rows = []
    for trial in new:
        row, task = _columns(trial), (trial.template, trial.compute_hash)
        identity = {name: row.pop(name) for name in ("template", "compute_hash")}
        if task not in task_ids:
            task_ids[task] = _row_id(
                connection, tasks, {"workload_id": workload_id, **identity}, {}
            )
        rows.append({**row, "task_id": task_ids[task], "config_key": trial.config_key})
    connection.execute(sa.insert(trials), rows)
    return len(rows)


def all_workloads(connection: sa.Connection, **wanted: str | None) -> list[Workload]:
    given = {name: value for name, value in wanted.items() if value is not None}
    query = sa.select(workloads).filter_by(**given).order_by(workloads.c.id)
    return [Workload(**_fields(Workload, row)) for row in connection.execute(query).mappings()]


def all_trials(connection: sa.Connection, workload: Workload) -> list[Trial]:
    query = sa.select(trials, tasks.c.template, tasks.c.compute_hash).select_from(_JOINED)
    query = query.where(workloads.c.key == workload.key).order_by(trials.c.created, trials.c.uid)
    return [to_trial(row) for row in connection.execute(query).mappings()]


def trial_count(connection: sa.Connection, workload: Workload) -> int:
    query = sa.select(sa.func.count()).select_from(_JOINED)
    query = query.where(workloads.c.key == workload.key, trials.c.final_round.is_(None))
    return connection.execute(query).scalar_one()


def to_trial(row: Mapping[Any, Any]) -> Trial:
    try:
        return Trial(**_fields(Trial, row))
    except (ValueError, RecursionError) as error:
        raise RecordError(f"the database's trial {row['id']} is corrupt: {error}") from None


def _not_stored(connection: sa.Connection, candidates: Sequence[Trial]) -> list[Trial]:
    by_uid = {trial.uid: trial for trial in candidates}
    uids, batch = list(by_uid), 500  # databases limit a statement's parameters
    for start in range(0, len(uids), batch):
        stored = sa.select(trials.c.uid).where(trials.c.uid.in_(uids[start : start + batch]))
        for uid in connection.scalars(stored):
            del by_uid[uid]
    return list(by_uid.values())


def _row_id(
    connection: sa.Connection, table: sa.Table, identity: dict[str, Any], rest: dict[str, Any]
) -> int:
    """The id of the row with this identity, which is inserted if it is missing."""
    find = sa.select(table.c.id).filter_by(**identity)
    row_id = connection.scalar(find)
    if row_id is None:
        connection.execute(sa.insert(table), {**identity, **rest})
        row_id = connection.execute(find).scalar_one()
    return int(row_id)


def _columns(record: Workload | Trial) -> dict[str, Any]:
    values = {each.name: getattr(record, each.name) for each in fields(record)}
    return {name: json.dumps(v) if name in _JSON_FIELDS else v for name, v in values.items()}


def _fields(kind: type[Workload | Trial], row: Mapping[Any, Any]) -> dict[str, Any]:
    values = {each.name: row[each.name] for each in fields(kind)}
    return {name: json.loads(v) if name in _JSON_FIELDS else v for name, v in values.items()}
