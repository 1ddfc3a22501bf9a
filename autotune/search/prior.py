"""What other shapes and devices say about a space before it has trials of its own."""

import math
from collections.abc import Sequence

import numpy as np

from autotune.search.encoding import Encoder, table
from autotune.search.features import Matrix
from autotune.search.knowledge import Experience, Sample
from autotune.search.model import CostModel, merit
from autotune.search.space import Point, SearchSpace

LEAST_SAMPLES = 8  # fewer say which config won, but too little about why
MAX_WINNERS = 4


class Prior:
    def __init__(
        self, space: SearchSpace, encoder: Encoder, others: Sequence[Experience], seed: int
    ) -> None:
        self._space, self._encoder = space, encoder
        others = sorted(others, key=lambda other: -other.weight)
        winners = [other.samples[0] for other in others if other.samples[0].cost < math.inf]
        # The nearest workloads' best configs, as closely as this space has them.
        self.winners = list(dict.fromkeys(map(self._nearest, winners)))[:MAX_WINNERS]

        others = [other for other in others if len(other.samples) >= LEAST_SAMPLES]
        self.weight = min(1.0, sum(other.weight for other in others))
        self._model = self._fit(others, seed) if others else None

    def score(self, knobs: Matrix, loops: Matrix, names: Sequence[str]) -> Matrix:
        """`names` are those of the columns of `loops`."""
        if self._model is None:
            return np.zeros(len(knobs), np.float32)
        columns = np.full((len(knobs), len(self._loop_names)), np.nan, np.float32)
        for at, name in enumerate(self._loop_names):
            if name in names:
                columns[:, at] = loops[:, names.index(name)]
        same = np.zeros((len(knobs), len(self._difference_names)), np.float32)
        return self._model.score(np.hstack([knobs, columns, same]))

    def _fit(self, others: Sequence[Experience], seed: int) -> CostModel:
        pairs = [(other, sample) for other in others for sample in other.samples]
        self._loop_names = sorted({name for _, sample in pairs for name in sample.loops})
        self._difference_names = sorted({name for other in others for name in other.differences})
        rows = [
            self._encoder.points([self._nearest(sample) for _, sample in pairs]),
            table([sample.loops for _, sample in pairs], self._loop_names),
            table([other.differences for other, _ in pairs], self._difference_names),
        ]
        merits = [merit(np.array([one.cost for one in other.samples])) for other in others]
        weights = np.array([other.weight for other, _ in pairs])
        return CostModel(np.hstack(rows), np.concatenate(merits), seed, weights / weights.mean())

    def _nearest(self, sample: Sample) -> Point:
        positions = self._encoder.features[sample.algorithm].nearest(sample.values)
        return Point(sample.algorithm, self._space.spaces[sample.algorithm].index_at(positions))
