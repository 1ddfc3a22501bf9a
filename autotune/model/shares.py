"""Each workload has a share of a model's time, of which tuning may save a part."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autotune.graph.folding import Array
from autotune.graph.plan import Call, Plan
from autotune.tuner.task import Task
from autotune.workloads.dimensions import Dimensions, Dims, sizes_at
from autotune.workloads.plans import call_key, tasks_of_call, tasks_of_plan
from registry.checking.problem import properties_of
from registry.ranges import contains
from registry.store import Workload

MIN_SHARE = 0.004  # of the model's time, for a workload to be worth tuning
MIN_HEADROOM = 0.1  # Even the best kernel may be this far from what the machine can do.
# A device that can't be timed here is taken to do this many operations for each byte that it moves.
OPERATIONS_PER_BYTE = 8


class Share(NamedTuple):
    """A Share is a workload's part of the model's time, in which all samples count alike."""

    of_time: float
    to_gain: float  # what it would save if it were as near to a limit as the model's best kernels


def measured_shares(
    plan: Plan, dimensions: Dimensions, threads: int, samples: Sequence[Dims], times: Array
) -> dict[Task, Share]:
    """Returns each task's share, from the seconds of each step at each sample.

    A task's weight, times its own time, is in proportion to its share.
    """
    totals = np.maximum(times.sum(-1), np.finfo(float).tiny)
    steps: dict[Hashable, list[int]] = defaultdict(list)
    for at, call in enumerate(plan.calls):
        steps[call_key(call)].append(at)
    tasks: dict[Workload, Task] = {}
    shares: dict[Workload, float] = defaultdict(float)
    weights: dict[Workload, float] = defaultdict(float)
    rates: dict[Workload, Array] = defaultdict(lambda: np.zeros(2))  # of FLOPs, and of weights
    for equal in steps.values():
        call, seconds = plan.calls[equal[0]], times[:, equal].sum(-1)
        shapes = [sizes_at(call, dims) for dims in samples]
        for task in tasks_of_call(call, dimensions, threads, len(equal)):
            served = [at for at, sizes in enumerate(shapes) if contains(task.ranges, sizes)]
            share = (seconds / totals)[served].sum() / len(samples)
            tasks[task.workload] = task
            shares[task.workload] += float(share)
            weights[task.workload] += len(equal) * (np.median(totals) / totals[served]).sum()
            if share > MIN_SHARE:
                slowest = max(served, key=seconds.__getitem__)
                flops = properties_of(task.variant, shapes[slowest]).flops
                work = np.array([flops, _weight_bytes(call)]) * len(equal)
                rates[task.workload] = work / seconds[slowest]
    best = np.max([np.ones(2), *rates.values()], axis=0)
    found = {}
    for workload, task in tasks.items():
        headroom = 1 - float(max(rates[workload] / best)) + MIN_HEADROOM
        weighted = replace(task, weight=float(f"{weights[workload] / len(samples):.3g}"))
        found[weighted] = Share(shares[workload], shares[workload] * headroom)
    return found


def _weight_bytes(call: Call) -> int:
    pairs = zip(call.variant.signature.params, call.operands, strict=True)
    values = (one.buffer.value for param, one in pairs if param.name in call.variant.constants)
    return sum(value.nbytes for value in values if value is not None)


def estimated_costs(plan: Plan, dims: Mapping[str, object], threads: int) -> dict[Task, float]:
    """Returns a guess at each task's time in one run, in operations."""
    return {
        task: task.weight * (task.flops + OPERATIONS_PER_BYTE * task.problem.nbytes)
        for task in tasks_of_plan(plan, dims, threads)
    }


def estimated_shares(plan: Plan, dims: Mapping[str, object], threads: int) -> dict[Task, Share]:
    """Returns a guess at each task's share, for a target that can't run here."""
    costs = estimated_costs(plan, dims, threads)
    total = sum(costs.values()) or 1.0
    return {task: Share(cost / total, cost / total) for task, cost in costs.items()}
