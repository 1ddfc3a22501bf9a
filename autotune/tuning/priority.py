"""Which workload gets the next batch: the one that could save the most for the time it takes."""

import math

from .history import History
from .loop import Loop

RECENT = 32  # trials
# A search that has just gained nothing is still expected to gain this share in as many trials
# again as it has had.
HOPE = 0.1


def priority(loop: Loop) -> float:
    """The seconds of a weighted call that one more second of search is expected to save."""
    best = loop.history.best_seconds
    if best is None:
        return math.inf
    saved = loop.task.weight * best * gain_per_trial(loop.history)
    return saved / max(loop.seconds_per_trial, 0.01)


def gain_per_trial(history: History) -> float:
    """As a share of the best time."""
    times = [entry.trial.seconds or math.inf for entry in history.searched]
    times = times or [math.inf]  # an import may bring finalists alone
    before = min(times[: max(1, len(times) - RECENT)])
    recent = 1 - min(times) / before if before < math.inf else 1.0
    # Gains shrink as a search goes on, so the latest ones are discounted by its length too.
    return (HOPE + recent) / len(times)
