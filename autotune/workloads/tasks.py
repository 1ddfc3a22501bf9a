"""Tasks are made from a list of workloads, a CSV file, an ONNX model or a recording."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from numbers import Real

from autotune.tuner.budget import template_time_limit
from autotune.tuner.task import Task
from registry.loading import load_operators
from registry.operator import Operator
from registry.store import Workload
from tensorc import ArgumentError, Target

from .columns import ColumnMatcher
from .ranges import tasks_of
from .recording import Recording
from .table import read_table


def tasks_from(
    workloads: str | os.PathLike[str] | Iterable[Sequence[object]],
    target: Target | None,
    threads: int,
    sources: Sequence[str] = (),
    dims: Mapping[str, object] | None = None,
    log: Callable[[str], object] | None = None,
) -> list[Task]:
    """Returns a task for each distinct workload, with the sum of its weights.

    `sources` define operators. `dims` fixes a model's free dimensions, and `log` is told which
    nodes are skipped. With no target, recorded calls keep their own.
    """
    where = target or Target()
    tasks: Iterable[Task]
    if isinstance(workloads, str | os.PathLike) and os.fspath(workloads).lower().endswith(".onnx"):
        if not find_spec("onnx"):
            how = "pip install '.[onnx]' in a clone of op-autotune"
            raise ArgumentError(f"to read {workloads}, {how}")
        from .models import tasks_of_model

        tasks = tasks_of_model(workloads, dims or {}, where, threads, log)
    elif dims:
        raise ArgumentError("--dim and dims= are for a model, whose name ends in .onnx")
    elif isinstance(workloads, str | os.PathLike):
        tasks = _from_file(workloads, where, threads, sources)
    elif isinstance(workloads, Recording) and target is None:
        tasks = (Task(one, sizes, threads, weight=n) for _, one, sizes, n in workloads.calls())
    elif isinstance(workloads, Iterable):
        tasks = (task for item in workloads for task in _from_item(item, where, threads))
    else:
        raise ArgumentError(f"expected a file or a list of workloads, not {workloads!r}")
    merged: dict[Workload, Task] = {}
    for task in tasks:
        if earlier := merged.get(task.workload):
            task = replace(task, weight=task.weight + earlier.weight)
        merged[task.workload] = task
    if not merged:
        raise ArgumentError("there is no workload to tune")
    return list(merged.values())


def _from_file(
    path: str | os.PathLike[str], target: Target, threads: int, sources: Sequence[str]
) -> Iterator[Task]:
    columns = ColumnMatcher(load_operators(sources), target)
    for row in read_table(path, columns.holds_remarks):
        with template_time_limit():
            tasks = columns.tasks(row, threads)
        yield from tasks


def _from_item(item: object, target: Target, threads: int) -> list[Task]:
    match item:
        case (Operator() as op, Mapping() as values, *rest) if len(rest) <= 1:
            weight = rest[0] if rest else 1
            if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
                raise ArgumentError(f"{op.name}: a weight must be above 0, not {weight!r}")
            with template_time_limit():
                return tasks_of(op, dict(values), target, threads, float(weight))
    raise ArgumentError(
        f"a workload is (operator, sizes) or (operator, sizes, weight), not {item!r}"
    )
