"""A compiled module has one budget, which its graphs draw on as each is first run.

Which graphs are still to come can't be known, so each takes only a part of what is left. That part
is smaller if more graphs are sure to follow, or if the graph is light beside an earlier one.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from autotune.model.compiled import CompiledGraph
from autotune.model.shares import estimated_costs
from autotune.model.tuning import SECONDS_PER_TASK, tune
from autotune.tuner.budget import Budget
from registry.store import Workload

from .region import Region

LIKELY_COST = 5e7  # of a graph that follows a break, which is about a millisecond's work
MAX_SECONDS_PER_WORKLOAD = 30.0
MIN_SECONDS = 1.0  # In less, the tuner can't even start.

_Workloads = frozenset[Workload]  # those of one region


class SharedBudget:
    """A SharedBudget holds the seconds that a module's tuning may still take."""

    def __init__(self, seconds: float) -> None:
        self.seconds_left = Budget(None, seconds).seconds
        self._heaviest = 0.0
        self._tuned: set[_Workloads] = set()
        self._lock = threading.Lock()

    def tune(self, regions: Sequence[Region], has_break: bool, has_backward: bool) -> list[str]:
        """Tunes the regions of a graph that has just run. Returns what the user should know."""
        graphs = {region: compiled for region in regions if (compiled := region.compiled)}
        with self._lock:
            costs, examples = self._untuned(graphs.values())
            if not costs:
                return []
            share = self._share(sum(costs.values()), has_break, has_backward)
            most = MAX_SECONDS_PER_WORKLOAD * len(_Workloads().union(*costs))
            seconds = max(min(self.seconds_left * share, most), min(self.seconds_left, MIN_SECONDS))
            if seconds < MIN_SECONDS and self._tuned:
                return ["Nothing was tuned, since earlier graphs took all the time."]
            started, notes = time.monotonic(), list[str]()
            try:
                for workloads, own in _divided(seconds, costs).items():
                    self._tuned.add(workloads)
                    notes += tune(examples[workloads], Budget(None, own), None, False).notes
                for region, compiled in graphs.items():
                    region.use(compiled.with_options(compiled.stored_options()))
            finally:
                self.seconds_left -= (taken := time.monotonic() - started)
            left = f"{max(self.seconds_left, 0):.0f} s are left for other graphs"
            return [*notes, f"Tuning took {taken:.0f} s, and {left}."]

    def _untuned(
        self, graphs: Iterable[CompiledGraph]
    ) -> tuple[dict[_Workloads, float], dict[_Workloads, CompiledGraph]]:
        """Returns the cost of all the regions with each set of workloads, and one such region.

        Layers repeat, so tuning that one serves the others.
        """
        costs, examples = defaultdict[_Workloads, float](float), {}
        for compiled in graphs:
            own = estimated_costs(compiled.plan, compiled.request.dims, compiled.request.threads)
            workloads = frozenset(task.workload for task in own)
            if sum(own.values()) and workloads not in self._tuned:
                costs[workloads] += sum(own.values())
                examples[workloads] = compiled
        return costs, examples

    def _share(self, cost: float, has_break: bool, has_backward: bool) -> float:
        """Returns the part of the time that a graph may take, from the cost of those to come."""
        self._heaviest = max(self._heaviest, cost)
        to_come = self._heaviest / 2  # Another shape has Dynamo compile the module again.
        to_come += cost * has_backward + max(self._heaviest, LIKELY_COST) * has_break
        return cost / (cost + to_come)


def _divided(seconds: float, costs: dict[_Workloads, float]) -> dict[_Workloads, float]:
    """Returns the seconds of each region, by its cost. Those that would get too few get none."""
    taken = sorted(costs, key=costs.__getitem__, reverse=True)
    total = sum(costs.values())
    while taken[1:] and seconds * costs[taken[-1]] / total < SECONDS_PER_TASK:
        total -= costs[taken.pop()]
    return {one: seconds * costs[one] / total for one in taken}
