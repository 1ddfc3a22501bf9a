"""Each distinct call of a model's plan is a workload, whose ranges follow from the dimensions'."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace

from autotune.graph.plan import Call, Plan
from autotune.tuner.task import Task
from registry.params import params_key
from registry.store import Workload
from registry.variant import Sizes, Variant

from .dimensions import Dimensions, sizes_at
from .ranges import MAX_PIECES, cut_ranges, tasks_of_pieces


def call_key(call: Call) -> Hashable:
    """Returns what equal calls have in common, which is all but their operands."""
    variant = call.variant
    return variant.namespace, variant.op, params_key(variant.params), frozenset(call.sizes.items())


def tasks_of_plan(plan: Plan, dims: Mapping[str, object], threads: int) -> list[Task]:
    """Returns a task for each distinct workload, or piece of one, weighted by how often it runs."""
    dimensions = Dimensions(plan, dims)
    calls = {call_key(call): call for call in plan.calls}
    merged: dict[Workload, Task] = {}
    for key, count in Counter(map(call_key, plan.calls)).items():
        for task in tasks_of_call(calls[key], dimensions, threads, count):
            if earlier := merged.get(task.workload):
                task = replace(task, weight=task.weight + earlier.weight)
            merged[task.workload] = task
    return list(merged.values())


def tasks_of_call(call: Call, dimensions: Dimensions, threads: int, weight: float) -> list[Task]:
    """Returns a call's task, or one for each piece of its ranges, unless it has no work there."""
    bounds = dimensions.bounds(call)
    varying = {call.sizes[name]: ends for name, ends in bounds.items() if ends[0] < ends[1]}
    # One length is cut at its own values, as other models' are. Several depend on each other.
    by_length = len(varying) <= 1
    read = {name for length in varying for name in dimensions.free_in(length)}
    ranges: dict[Hashable, tuple[int, int]] = dict(varying.items()) if by_length else {}
    for name, (low, high) in dimensions.ranges.items():
        if name in read and low < high and not by_length:
            ranges[name] = low, high

    def resolve(lengths: Mapping[Hashable, int]) -> tuple[Variant, Sizes]:
        if by_length:
            sizes = {name: lengths.get(call.sizes[name], low) for name, (low, _) in bounds.items()}
        else:
            free = {name: lengths.get(name, dimensions.usual[name]) for name in dimensions.ranges}
            sizes = dict(sizes_at(call, dimensions.completed(free)))
        return call.variant.for_sizes(sizes), sizes

    pieces = cut_ranges(resolve, ranges)
    tasks = tasks_of_pieces(
        resolve, ranges, pieces if len(pieces) <= MAX_PIECES else [ranges], threads, weight
    )
    return [task for task in tasks if any(map(math.prod, task.variant.output_shapes(task.sizes)))]
