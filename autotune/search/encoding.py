"""Configs of any algorithm as rows for one model: their knobs, then their loop features."""

from collections.abc import Mapping, Sequence

import numpy as np

from autotune.search.features import Features, Matrix, Positions
from autotune.search.knowledge import Loops
from autotune.search.space import Point, SearchSpace

RIDGE = 3.0
MAX_EXAMPLES = 256  # that the estimate of loop features is fitted to


class Encoder:
    """Each algorithm has a flag and a block of columns of its own."""

    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self.features = [Features(one) for one in space.spaces]
        self._starts = np.cumsum([0, *(1 + one.width for one in self.features)])

    def rows(self, algorithm: int, positions: Positions) -> Matrix:
        start, end = self._starts[algorithm : algorithm + 2]
        rows = np.zeros((len(positions), self._starts[-1]), np.float32)
        rows[:, start] = 1
        rows[:, start + 1 : end] = self.features[algorithm](positions)
        return rows

    def points(self, points: Sequence[Point]) -> Matrix:
        rows = np.zeros((len(points), self._starts[-1]), np.float32)
        for algorithm in {point.algorithm for point in points}:
            at = [i for i, point in enumerate(points) if point.algorithm == algorithm]
            rows[at] = self.rows(algorithm, self._space.positions([points[i] for i in at]))
        return rows


def table(named: Sequence[Mapping[str, float]], names: Sequence[str]) -> Matrix:
    """What is absent is NaN, which the trees treat as missing."""
    rows = [[one.get(name, np.nan) for name in names] for one in named]
    return np.array(rows, np.float32).reshape(len(named), len(names))


class LoopEstimator:
    """Loop features from knob features, by ridge regression on the configs that were inspected.

    Inspecting runs the template, which is too slow for thousands of configs a round. The
    logarithm of a footprint or a trip count is nearly linear in those of the knobs.
    """

    def __init__(self, encoder: Encoder, known: Mapping[Point, Loops]) -> None:
        points = list(known)[-MAX_EXAMPLES:]
        self.names = sorted({name for point in points for name in known[point]})
        if not self.names:
            return
        x = encoder.points(points).astype(np.float64)
        y = table([known[point] for point in points], self.names).astype(np.float64)
        self._low, self._high, self._mean = np.nanmin(y, 0), np.nanmax(y, 0), np.nanmean(y, 0)
        self._centre, spread = x.mean(0), x.std(0)
        scale = np.where(spread > 1e-6, spread, np.inf)
        x, y = (x - self._centre) / scale, np.nan_to_num(y - self._mean)
        self._slopes = x.T @ np.linalg.solve(x @ x.T + RIDGE * np.eye(len(x)), y) / scale[:, None]

    def __call__(self, knobs: Matrix) -> Matrix:
        if not self.names:
            return np.empty((len(knobs), 0), np.float32)
        estimate = (knobs - self._centre) @ self._slopes + self._mean
        return np.asarray(np.clip(estimate, self._low, self._high), np.float32)
