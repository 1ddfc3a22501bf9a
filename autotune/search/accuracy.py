"""How well a model ranked configs before they were measured."""

from collections.abc import Mapping

from autotune.search.space import Point


class Accuracy:
    """Counts the pairs within each batch, since only one fit's scores can be compared."""

    def __init__(self) -> None:
        self.pairs = self.right = 0
        # For each open prediction: its score, and the (score, cost) of its batch so far.
        self._open: dict[Point, tuple[float, list[tuple[float, float]]]] = {}

    def predict(self, scores: Mapping[Point, float]) -> None:
        """A higher score predicts a lower cost."""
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
