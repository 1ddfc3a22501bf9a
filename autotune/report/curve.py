"""The curve of a search, on a grid that bounds its size however many trials there are."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from registry.store import Status, Trial

SIDE = 1000  # of the square that it is drawn in; y grows downwards, as in SVG
MAX_DOTS = 1500
FAILURE_CELL = 4


class Curve(NamedTuple):
    trials: int
    low: float  # the natural logs of the seconds at the bottom and at the top
    high: float
    dots: list[tuple[int, int]]
    best: dict[int, int]  # y from each x on
    failures: list[int]

    def x(self, number: int) -> int:
        """Trials are numbered from 1."""
        return round(SIDE * (number - 0.5) / self.trials)

    def y(self, log: float) -> int:
        return round(SIDE * (self.high - log) / (self.high - self.low))


def curve_of(trials: Sequence[Trial]) -> Curve | None:
    """None if nothing was timed."""
    numbered = list(enumerate(trials, start=1))
    logs = {n: math.log(t.seconds) for n, t in numbered if t.status == Status.OK and t.seconds}
    if not logs:
        return None
    low, high = min(logs.values()), max(logs.values())
    margin = max(0.08 * (high - low), 0.1)  # so that noise alone never fills the chart
    axes = Curve(len(trials), low - margin, high + margin, [], {}, [])
    dots = [(axes.x(number), axes.y(log)) for number, log in logs.items()]
    best, lowest = {}, -1
    for x, y in dots:
        if y > lowest:
            best[x] = lowest = y
    failed = (axes.x(number) for number, trial in numbered if trial.status != Status.OK)
    failures = list({x // FAILURE_CELL: x for x in failed}.values())
    return axes._replace(dots=_thinned(dots), best=best, failures=failures)


def _thinned(dots: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """One dot for each cell of a grid, which keeps the outliers that a sample would lose."""
    # In order, each cell would keep its rightmost dot, and those would line up as stripes.
    dots, cell = random.Random(0).sample(dots, len(dots)), 4
    while len(dots) > MAX_DOTS:
        dots = list({(x // cell, y // cell): (x, y) for x, y in dots}.values())
        cell += 4
    return dots
