"""A strategy is asked for points and told their costs, and may learn from other workloads."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from registry.space import JSON, SpaceError

from .space import Point, SearchSpace

LoopFeatures: TypeAlias = Mapping[str, float]  # empty if they aren't known
# The loop features of each point, or None for one that its template refuses.
FeatureExtractor: TypeAlias = Callable[[Sequence[Point]], Sequence[LoopFeatures | None]]


class Sample(NamedTuple):
    """A Sample is one trial of another workload."""

    algorithm: int
    values: Mapping[str, JSON]  # which the space being searched may not have
    cost: float  # infinite for a failure
    loop_features: LoopFeatures


@dataclass(frozen=True)
class TransferData:
    """TransferData holds the trials of one other workload, for transfer learning."""

    samples: Sequence[Sample]  # the best first
    # How it differs from the workload being tuned: named numbers, which are 0 where it doesn't.
    differences: Mapping[str, float]
    weight: float  # up to 1, for one that is all but the same


class RankingAccuracy:
    """A RankingAccuracy counts the pairs of trials that the cost model put in the right order.

    Pairs are taken within a batch, since only one fit's scores can be compared.
    """

    def __init__(self) -> None:
        self.pairs = self.right = 0
        # For each open prediction: its score, and the (score, cost) of its batch so far.
        self._open: dict[Point, tuple[float, list[tuple[float, float]]]] = {}

    def predict(self, scores: Mapping[Point, float]) -> None:
        """Notes the scores of one batch. A higher score predicts a lower cost."""
        batch: list[tuple[float, float]] = []
        self._open |= {point: (score, batch) for point, score in scores.items()}

    def check(self, point: Point, cost: float) -> None:
        if point not in self._open:
            return
        score, batch = self._open.pop(point)
        for other_score, other_cost in batch:
            if score != other_score and cost != other_cost:
                self.pairs += 1
                self.right += (score > other_score) == (cost < other_cost)
        batch.append((score, cost))


class Strategy(ABC):
    """A Strategy proposes points. Its seed and what it is asked and told decide which."""

    learns = False  # whether it has any use for `extract_features` and `learn_from`

    def __init__(self, space: SearchSpace, seed: int) -> None:
        self.space = space
        self.costs: dict[Point, float] = {}  # infinite for a failed trial
        self.loop_features: dict[Point, LoopFeatures] = {}
        self.extract_features: FeatureExtractor | None = None
        self.avoids: Callable[[Point], bool] = lambda point: False  # besides the space's filters
        self.accuracy = RankingAccuracy()
        self._random = random.Random(seed)
        self._spent: set[Point] = set()  # asked or told

    @abstractmethod
    def ask(self, count: int, used: float = 0.0) -> list[Point]:
        """Returns allowed points that were never asked or told, and fewer only if none are left.

        `used` is the share of the budget that is gone, from 0 to 1.
        """

    def tell(
        self, point: Point, cost: float | None, loop_features: LoopFeatures | None = None
    ) -> None:
        """Records a trial, asked for or not. Lower is better; None and NaN mean that it failed."""
        if point not in self.space:
            raise SpaceError(f"{point} is outside the search space")
        self._spent.add(point)
        self.costs[point] = float(cost) if cost is not None and math.isfinite(cost) else math.inf
        self.accuracy.check(point, self.costs[point])
        if loop_features and self.learns:
            self.loop_features[point] = loop_features

    def learn_from(self, others: Sequence[TransferData]) -> None:  # noqa: B027
        """Takes these workloads' trials as a prior, in place of any earlier ones."""

    def _best_first(self) -> list[Point]:
        return sorted(self.costs, key=self.costs.__getitem__)

    def _is_open(self, point: Point) -> bool:
        return point not in self._spent and self.space.is_allowed(point) and not self.avoids(point)

    def _claim(self, point: Point) -> bool:
        """Reserves a point for proposing. Returns False if it is spent or rejected."""
        if not self._is_open(point):
            return False
        self._spent.add(point)
        return True
