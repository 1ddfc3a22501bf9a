"""A pool of candidates, handed out in the order of their promise."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from autotune.search.features import Matrix, Positions
from autotune.search.pool import distance
from autotune.search.space import Point, SearchSpace

MAX_NOVEL_KNOBS = 4


class Ranking:
    """A score gains `novelty` for each knob in which a config differs from the closest one tried.

    That finds better optima than spending trials at random. There is one pool for each algorithm.
    """

    def __init__(
        self, space: SearchSpace, pools: Sequence[Positions], scores: Matrix, novelty: float
    ) -> None:
        self._space, self._novelty, self._scores = space, novelty, scores
        self._pools = pools
        self._starts = np.cumsum([0, *map(len, pools)])
        self._novel = np.full(len(scores), MAX_NOVEL_KNOBS)

    def note_tried(self, points: Sequence[Point]) -> None:
        for algorithm in {point.algorithm for point in points} if self._novelty else ():
            tried = self._space.positions([p for p in points if p.algorithm == algorithm])
            novel = self._novel[self._starts[algorithm] : self._starts[algorithm + 1]]
            np.minimum(novel, distance(self._pools[algorithm], tried), out=novel)

    def leaders(self, is_open: Callable[[Point], bool]) -> Iterator[tuple[int, Point]]:
        """Rows with their points, the best first. Only those reached meet the slow filter."""
        for row in np.argsort(-self._scores - self._novelty * self._novel, kind="stable").tolist():
            if self._scores[row] == -np.inf:
                return
            algorithm = int(np.searchsorted(self._starts, row, side="right")) - 1
            positions = self._pools[algorithm][row - self._starts[algorithm]].tolist()
            point = Point(algorithm, self._space.spaces[algorithm].index_at(positions))
            if is_open(point):
                yield row, point
            else:
                self._scores[row] = -np.inf

    def rescore(self, row: int, score: float) -> None:
        self._scores[row] = score
