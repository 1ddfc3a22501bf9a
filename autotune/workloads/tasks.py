"""Turns a list of workloads, or a file of them, into tasks."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from registry.loading import load_operators
from registry.operator import Operator
from registry.store import Workload
from tensorc import ArgumentError, Target

from ..task import Task
from .resolve import resolve_row
from .table import read_table


def tasks_from(
    workloads: str | os.PathLike[str] | Iterable[Sequence[Any]],
    target: Target,
    threads: int,
    sources: Sequence[str] = (),
) -> list[Task]:
    """Equal workloads become one, with the sum of their weights. `sources` define operators."""
    if isinstance(workloads, str | os.PathLike):
        tasks = _from_file(workloads, target, threads, sources)
    elif isinstance(workloads, Iterable):
        tasks = (_from_item(item, target, threads) for item in workloads)
    else:
        raise ArgumentError(f"expected a file or a list of workloads, not {workloads!r}")
    merged: dict[Workload, Task] = {}
    for task in tasks:
        earlier = merged.get(task.workload)
        merged[task.workload] = (
            replace(task, weight=task.weight + earlier.weight) if earlier else task
        )
    if not merged:
        raise ArgumentError("there is no workload to tune")
    return list(merged.values())


def _from_file(
    path: str | os.PathLike[str], target: Target, threads: int, sources: Sequence[str]
) -> Iterator[Task]:
    operators = load_operators(sources)
    for row in read_table(path):
        yield Task(*resolve_row(row, operators, target), threads, weight=row.weight)


def _from_item(item: object, target: Target, threads: int) -> Task:
    match item:
        case (Operator() as op, Mapping() as values, *rest) if len(rest) <= 1:
            weight = rest[0] if rest else 1
            if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
                raise ArgumentError(f"{op.name}: a weight must be above 0, not {weight!r}")
            return Task(*op.resolve_sizes(dict(values), target), threads, weight=float(weight))
    raise ArgumentError(
        f"a workload is (operator, sizes) or (operator, sizes, weight), not {item!r}"
    )
