"""One round's judge of configs: a model of this workload's trials, blended with the prior."""

import random
from collections.abc import Mapping, Sequence

import numpy as np

from autotune.search.encoding import Encoder, LoopEstimator, table
from autotune.search.features import Matrix
from autotune.search.knowledge import Loops
from autotune.search.model import CostModel, merit
from autotune.search.prior import Prior
from autotune.search.smoother import Smoother
from autotune.search.space import Point

MAX_TRAINING = 256  # trials to fit; more would slow each round of a long run
PRIOR_TRIALS = 32  # a close prior counts for as much as this many of the workload's own trials
OPTIMISM = 3.0  # the standard deviations that a score is given the benefit of


class Scorer:
    def __init__(
        self,
        encoder: Encoder,
        costs: Mapping[Point, float],
        loops: Mapping[Point, Loops],
        prior: Prior | None,
        rng: random.Random,
    ) -> None:
        self._encoder, self._loops, self._prior = encoder, loops, prior
        self._estimate = LoopEstimator(encoder, loops)
        trials = sorted(costs, key=costs.__getitem__)
        if len(trials) > MAX_TRAINING:
            half = MAX_TRAINING // 2
            trials = trials[:half] + rng.sample(trials[half:], half)
        borrowed = PRIOR_TRIALS * prior.weight if prior else 0.0
        self._trust = len(trials) / (len(trials) + borrowed)
        self._models = None
        if len(set(costs.values())) > 1:
            rows, merits = np.hstack(self._rows(trials)), merit(np.array([*map(costs.get, trials)]))
            trees = CostModel(rows, merits, rng.getrandbits(31))
            self._models = trees, Smoother(rows, merits, trees.gains())

    def roughly(self, knobs: Matrix) -> Matrix:
        """How well worth trying each row is, going by estimated loop features."""
        return self._score(knobs, self._estimate(knobs), OPTIMISM)

    def closely(self, points: Sequence[Point], optimism: float = OPTIMISM) -> Matrix:
        """The same, with the true loop features of those that were inspected."""
        return self._score(*self._rows(points), optimism)

    def _rows(self, points: Sequence[Point]) -> tuple[Matrix, Matrix]:
        knobs = self._encoder.points(points)
        known = table([self._loops.get(point, {}) for point in points], self._estimate.names)
        return knobs, np.where(np.isnan(known), self._estimate(knobs), known)

    def _score(self, knobs: Matrix, loops: Matrix, optimism: float) -> Matrix:
        scores = np.zeros(len(knobs), np.float32)
        if self._models:
            (trees, smoother), rows = self._models, np.hstack([knobs, loops])
            smooth, doubt = smoother(rows)
            scores += self._trust * ((trees.score(rows) + smooth) / 2 + optimism * doubt)
        if self._prior:
            scores += (1 - self._trust) * self._prior.score(knobs, loops, self._estimate.names)
        return scores
