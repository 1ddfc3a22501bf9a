"""What a strategy searches: the configs of all of an operator's algorithms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from registry.space import Config, ConfigSpace, SpaceError


class Point(NamedTuple):
    algorithm: int
    index: int  # type: ignore[assignment]  # hides tuple.index, which nothing needs


class SearchSpace:
    def __init__(self, spaces: Sequence[ConfigSpace]) -> None:
        if not spaces:
            raise SpaceError("a search needs at least one config space")
        self.spaces = tuple(spaces)

    @property
    def size(self) -> int:
        """The number of points, including those that `multi_filter` rejects."""
        return sum(space.size for space in self.spaces)

    def __contains__(self, point: Point) -> bool:
        algorithm, index = point
        return 0 <= algorithm < len(self.spaces) and 0 <= index < self.spaces[algorithm].size

    def get(self, point: Point) -> Config:
        return self.spaces[point.algorithm].get(point.index)

    def counts(self, algorithm: int) -> NDArray[np.int64]:
        """How many candidates each knob has."""
        return np.array([*map(len, self.spaces[algorithm].knobs.values())], np.int64)

    def positions(self, points: Sequence[Point]) -> NDArray[np.int64]:
        """A row for each point, all of one algorithm, with a column for each knob."""
        return np.array([self.spaces[a].positions(index) for a, index in points], np.int64)

    def is_allowed(self, point: Point) -> bool:
        return self.spaces[point.algorithm].is_allowed(point.index)
