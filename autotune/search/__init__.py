"""Search strategies. They ask and are told, and know nothing of runners, budgets or storage."""

from collections.abc import Callable
from numbers import Integral

from autotune.search.genetic import GeneticSearch
from autotune.search.guided import GuidedSearch
from autotune.search.space import Point, SearchSpace
from autotune.search.strategy import Strategy
from autotune.search.unguided import GridSearch, RandomSearch
from tensorc.errors import ArgumentError

__all__ = ["TUNERS", "Point", "SearchSpace", "Strategy", "make_strategy"]

_STRATEGIES: dict[str, Callable[[SearchSpace, int], Strategy]] = {
    "xgb": GuidedSearch,
    "random": RandomSearch,
    "grid": GridSearch,
    "ga": GeneticSearch,
}
TUNERS = tuple(_STRATEGIES)


def make_strategy(name: str, space: SearchSpace, seed: int | None) -> Strategy:
    if name not in TUNERS:
        raise ArgumentError(f"unknown tuner {name!r}; use one of {', '.join(TUNERS)}")
    if not isinstance(seed, Integral | None):
        raise ArgumentError(f"seed must be a whole number, not {seed!r}")
    return _STRATEGIES[name](space, int(seed or 0))
