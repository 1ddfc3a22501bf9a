"""`tune` and `tune_all` start a tuning run from Python."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from registry import databases
from registry.operator import Operator
from registry.params import Params
from registry.store import database_location
from tensorc import ArgumentError, Target
from tensorc.runtime import is_torch_tensor, share_with_torch

from .tuner.budget import Budget, template_time_limit
from .tuner.context import MeasureTarget, open_measure_target
from .tuner.result import Result, joined, results_or_raise
from .tuner.run import Settings, run_tuning
from .tuner.task import Task
from .tuner.task_tuner import Progress
from .ui.progress import visible_progress
from .ui.terminal import console, print_summaries
from .workloads.ranges import tasks_of
from .workloads.tasks import tasks_from

if TYPE_CHECKING:
    from distributed import Client

Path = str | os.PathLike[str]


def tune(
    op: Operator,
    /,
    *inputs: object,
    trials: int | None = None,
    time: float | None = None,
    patience: int | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    tuner: str = "xgb",
    seed: int | None = 0,
    db: Path | None = None,
    remote: str | Client | None = None,
    key: str | None = None,
    certs: Path | None = None,
    insecure: bool = False,
    out: object = None,
    progress: bool = True,
    **attrs: object,
) -> Result:
    """Finds and stores the fastest config of an operator for one workload. Later calls use it.

    Args:
        op: An operator that `defop` or `jit` made.
        *inputs: The arguments of a call, which are never changed, or one mapping of sizes and
            axes, or of a `jit` function's shapes. A size may be a `range`, which is tuned in a few
            pieces. Configs are also checked on the arrays that are given.
        trials: The total for the workload, or for each piece of a range. It includes earlier runs,
            so running again resumes. The default is 64, or no limit if `time` is given.
        time: The seconds that this run may take, set-up included.
        patience: Stop after this many trials in a row that gain under 1%. The default is 200,
            and 0 never stops.
        target: What to compile for. The default is the arrays' device, or else the CPU.
        threads: The number of CPU threads. The default is what a call would use.
        tuner: The search strategy: `"xgb"` (guided by a cost model), `"ga"`, `"random"` or
            `"grid"`.
        seed: The strategy's random seed.
        db: The path or SQLAlchemy URL of the database. The default is the one that calls read.
        remote: A tracker's address or a Dask client, to measure on its devices.
        key: Which of the tracker's devices to use. It may be left out if there is only one key.
        certs: The folder from `autotune certs`, for mutual TLS. The default is `$AUTOTUNE_CERTS`.
        insecure: Whether to allow a tracker on another machine without TLS.
        out: The call's output arrays, as the operator takes them. They are never changed.
        progress: Whether to print progress and a summary on standard error.
        **attrs: The call's attrs, or more sizes and axes.

    Returns:
        The winner, with its time and the default's.

    Raises:
        ArgumentError: An argument is wrong. Nothing has been stored.
        TuningError: No config works, or the expected results can't be computed.
    """
    budget = Budget(trials, time, patience)
    if not isinstance(op, Operator):
        raise ArgumentError(f"tune takes an operator that @defop made, not {op!r}")
    if any(map(is_torch_tensor, inputs)):
        share_with_torch()  # as the call would, which changes the default thread count
    with open_measure_target(target, threads, remote, key, certs, insecure) as where:
        with template_time_limit():
            tasks = _tasks_for(op, inputs, out, attrs, where)
        results = _run(tasks, budget, tuner, seed, db, where, progress)
    return joined(results) if tasks[-1].ranges else results[0]


def tune_all(
    workloads: Path | Iterable[Sequence[object]],
    /,
    *,
    dims: Mapping[str, int | range] | None = None,
    trials: int | None = None,
    time: float | None = None,
    patience: int | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    tuner: str = "xgb",
    seed: int | None = 0,
    db: Path | None = None,
    remote: str | Client | None = None,
    key: str | None = None,
    certs: Path | None = None,
    insecure: bool = False,
    progress: bool = True,
) -> list[Result]:
    """Tunes several workloads, sharing the time by how much each could still save.

    The arguments from `patience` on are those of `tune`, which describes them.

    Args:
        workloads: The path of a CSV file or an ONNX model, what `record` collected, or items
            `(op, sizes_and_axes)` or `(op, sizes_and_axes, weight)`. A weight says how often the
            workload runs. Equal workloads merge, and their weights add up.
        dims: A length or a `range` for each of an ONNX model's free dimensions, by name.
        trials: The total for each workload, earlier runs included.
        time: The seconds that this run may take, for all workloads together.

    Returns:
        A result for each distinct workload, or each piece of its ranges, in the order given.

    Raises:
        ArgumentError: An argument or a workload is wrong. Nothing has been stored.
        TuningError: Some workloads couldn't be tuned. The others have been finished and stored.
    """
    budget = Budget(trials, time, patience)
    with open_measure_target(target, threads, remote, key, certs, insecure) as where:
        log = console(stderr=True).print if progress else None
        tasks = tasks_from(workloads, where.target, where.threads, dims=dims, log=log)
        return _run(tasks, budget, tuner, seed, db, where, progress)


def _run(
    tasks: list[Task],
    budget: Budget,
    tuner: str,
    seed: int | None,
    db: Path | None,
    where: MeasureTarget,
    progress: bool,
) -> list[Result]:
    location = databases.current_database() if db is None else database_location(db)
    display = visible_progress() if progress else Progress()
    outcomes = run_tuning(tasks, Settings(budget, tuner, seed, location, display, where.remote))
    if progress:
        print_summaries(outcomes, console(stderr=True))
    return results_or_raise(outcomes)


def _tasks_for(
    op: Operator, inputs: Sequence[object], out: object, attrs: Params, where: MeasureTarget
) -> list[Task]:
    op.reload()
    mappings = [one for one in inputs if isinstance(one, Mapping)]
    if not mappings and (inputs or out is not None):
        if any(isinstance(one, range) for one in (*inputs, *attrs.values())):
            raise ArgumentError(f"{op.name}: a range goes in a mapping of sizes, with no arrays")
        variant, sizes = op.resolve_call(inputs, out, attrs, where.target)
        return [Task(variant, sizes, where.threads, op.arguments(inputs, out, attrs, where.target))]
    if len(inputs) > 1 or out is not None:
        raise ArgumentError(f"{op.name}: give either example arrays or one mapping of sizes")
    values = mappings[0] if mappings else {}
    if twice := sorted(values.keys() & attrs.keys()):
        raise ArgumentError(f"{op.name}: {twice[0]} is given twice")
    return tasks_of(op, {**values, **attrs}, where.target or Target(), where.threads)
