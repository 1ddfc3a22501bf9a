"""What a search may be given besides its knobs: loop features, and other workloads' trials."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from autotune.search.space import Point
from registry.space import JSON

Loops: TypeAlias = Mapping[str, float]  # a config's loop features; empty if they aren't known
# The loop features of each point, or None for one that its template refuses.
Inspector: TypeAlias = Callable[[Sequence[Point]], Sequence[Loops | None]]


class Sample(NamedTuple):
    algorithm: int
    values: Mapping[str, JSON]  # which the space being searched may not have
    cost: float  # infinite for a failure
    loops: Loops


@dataclass(frozen=True)
class Experience:
    """The trials of one other workload."""

    samples: Sequence[Sample]  # the best first
    # How it differs from the workload being tuned: named numbers, which are 0 where it doesn't.
    differences: Mapping[str, float]
    weight: float  # up to 1, for one that is all but the same
