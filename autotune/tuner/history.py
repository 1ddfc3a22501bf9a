"""A history holds a task's trials, both those stored earlier and those made in this run."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from autotune.search import Point, Strategy
from autotune.search.strategy import LoopFeatures
from registry.store import Status, Trial
from registry.variant import Candidate
from tensorc import TensorcError

from .budget import template_time_limit
from .significance import caveat
from .stored import weight_of
from .task import Task

# Keys of a trial's `extra`.
IN_SPACE = "in_space"  # the default makes the same code as its knob values do when tuned
SAME_CODE_AS = "same_code_as"  # the uid of the trial whose outcome a duplicate shares
BUILD_SECONDS = "build_seconds"
EXAMPLES_HASH = "examples_hash"  # of the caller's arrays, on which it was checked too
TIMES = "times"  # of a finalist in a range, at each shape that it was measured at
LOOP_FEATURES = "loops"  # its loop features, which later runs learn from

TIMEOUTS = (Status.BUILD_TIMEOUT, Status.RUN_TIMEOUT)
FINALISTS = 6  # besides the default and the earlier winner
LATEST_FINALISTS = 2
FINALIST_SLOWDOWN = 1.5  # noise doesn't make a config this many times slower than the best


class Entry(NamedTuple):
    """An Entry is a trial with its place in the task's search space."""

    trial: Trial
    point: Point | None  # None for a default that the space doesn't have
    is_default: bool  # of the template as it is now

    @property
    def cost(self) -> float:
        return cost_of(self.trial)

    def tell(self, strategy: Strategy) -> None:
        if self.point is not None:
            strategy.tell(self.point, self.cost, loop_features_of(self.trial))


def cost_of(trial: Trial) -> float:
    """Returns a trial's time, or infinity if it failed or has none."""
    return trial.seconds if trial.status == Status.OK and trial.seconds else math.inf


def loop_features_of(trial: Trial) -> LoopFeatures:
    """Returns a trial's valid loop features. An imported trial's `extra` may hold anything."""
    loops = trial.extra.get(LOOP_FEATURES)
    items = loops.items() if isinstance(loops, dict) else ()
    return {name: value for name, value in items if type(value) is float and abs(value) < 1e3}


def failures_by_cause(trials: Iterable[Trial]) -> list[tuple[int, Trial]]:
    """Returns a count and an example for each cause of failure, the commonest first."""
    groups: dict[tuple[Status, str], list[Trial]] = {}
    for trial in trials:
        if trial.status != Status.OK:
            first_line = (trial.error or "").partition("\n")[0]
            cause = trial.status, re.sub(r"-?\d[\d.e+-]*| \(on worker .*", "", first_line)
            groups.setdefault(cause, []).append(trial)
    return [(len(group), group[0]) for group in sorted(groups.values(), key=len, reverse=True)]


class History:
    """A History holds the trials of one task that still apply to its templates."""

    def __init__(self, task: Task, stored: Sequence[Trial]) -> None:
        self._task = task
        self.searched: list[Entry] = []
        self.last_round: list[Entry] = []
        self.by_code: dict[str, Trial] = {}  # the latest outcome of each piece of code
        self.is_finished = False  # nothing has changed since the last final round

        self.earlier_weight = weight_of(stored)
        entries = [entry for trial in stored if (entry := self._entry(trial))]
        # Nothing but failures means a mistake, in the reference say, that may be fixed by now.
        latest = {_code_key(entry.trial): entry.trial for entry in entries}
        if any(map(_works, latest.values())):
            for entry in entries:
                self._add(entry)
            whole_round = [t for t in stored if t.final_round == stored[-1].final_round]
            self.is_finished &= [entry.trial for entry in self.last_round] == whole_round

    def add(self, trial: Trial) -> Entry:
        entry = self._entry(trial)
        assert entry
        # The strategy is told of its loop features now, and they are most of a trial's size.
        extra = {key: value for key, value in trial.extra.items() if key != LOOP_FEATURES}
        self._add(entry._replace(trial=replace(trial, extra=extra)))
        return entry

    def replay(self, strategy: Strategy) -> Strategy:
        """Tells a new strategy of the trials so far, and returns it."""
        for entry in self.searched:
            entry.tell(strategy)
        return strategy

    def candidate(self, entry: Entry) -> Candidate:
        if entry.is_default or entry.point is None:
            return self._task.default
        return self._task.candidate(entry.point)

    @property
    def default(self) -> Entry | None:
        entries = [*self.searched, *self.last_round]
        return next((entry for entry in reversed(entries) if entry.is_default), None)

    @property
    def default_build_seconds(self) -> float:
        defaults = (entry.trial for entry in self.searched if entry.is_default)
        seconds = next((trial.extra.get(BUILD_SECONDS) for trial in defaults), None)
        return seconds if type(seconds) is float and 0 < seconds < 1e3 else 0.0  # may be imported

    @property
    def best_seconds(self) -> float | None:
        return min(map(cost_of, filter(_works, self.by_code.values())), default=None)

    @property
    def winner(self) -> Entry | None:
        """Returns the fastest entry of the last final round."""
        return next(iter(_fastest_first(self.last_round)), None)

    @property
    def caveat(self) -> str | None:
        winner, default = self.winner, self.default
        defaults = [entry.trial for entry in self.searched if entry.is_default]
        return caveat(winner.trial, default and default.trial, defaults) if winner else None

    def finalists(self) -> list[Entry]:
        """Returns the default, the earlier winner, and the fastest few with different code."""
        distinct: dict[str, Entry] = {}
        for entry in _fastest_first(self.searched):
            if _works(self.by_code[_code_key(entry.trial)]):
                distinct.setdefault(_code_key(entry.trial), entry)
        best = list(distinct.values())[:FINALISTS]
        close = [entry for entry in best if entry.cost <= FINALIST_SLOWDOWN * best[0].cost]
        # Earlier runs' times may be stale or from a quieter hour, so they don't fill every place.
        latest = [e for e in distinct.values() if e.trial.run == self.searched[-1].trial.run]
        for entry in latest[:LATEST_FINALISTS]:
            if entry not in close and entry.cost <= FINALIST_SLOWDOWN * latest[0].cost:
                close.append(entry)
        return [entry for entry in (self.default, self.winner, *close) if entry]

    def final_round_holds(self) -> bool:
        """Returns whether an earlier run's final round is still valid. A disturbed one isn't."""
        winner, default = self.winner, self.default
        if not (self.is_finished and winner and default) or self.caveat:
            return False
        if self._task.examples_hash not in (None, winner.trial.extra.get(EXAMPLES_HASH)):
            return False  # the winner has yet to be checked on the caller's arrays
        return not any(map(self._is_stale, (winner, default)))

    def _is_stale(self, entry: Entry) -> bool:
        """Returns whether a change to the schedule or the compiler has altered the timed code."""
        if entry.trial.seconds is None:
            return False
        try:
            with template_time_limit():
                compilation = self.candidate(entry).instantiate().compile(self._task.fixed)
            return compilation.code_hash != entry.trial.code_hash
        except TensorcError:
            return True

    def _entry(self, trial: Trial) -> Entry | None:
        task = self._task
        if not task.variant.applies(trial):
            return None
        is_default = (
            trial.is_default
            and trial.template == task.variant.default.template.name
            and trial.config == task.default_config
        )
        may_be_in_space = not trial.is_default or trial.extra.get(IN_SPACE)
        point = task.point(trial.template, trial.config) if may_be_in_space else None
        return Entry(trial, point, is_default) if is_default or point is not None else None

    def _add(self, entry: Entry) -> None:
        trial = entry.trial
        if trial.code_hash or _works(trial):
            self.by_code[_code_key(trial)] = trial
        self.is_finished = trial.final_round is not None
        if trial.final_round is None:
            self.searched.append(entry)
        else:
            same = [e for e in self.last_round if e.trial.final_round == trial.final_round]
            self.last_round = [*same, entry]


def _works(trial: Trial) -> bool:
    return cost_of(trial) < math.inf


def _code_key(trial: Trial) -> str:
    """Returns the code hash, or a unique key for an imported trial that has none."""
    return trial.code_hash or trial.uid


def _fastest_first(entries: list[Entry]) -> list[Entry]:
    return sorted((entry for entry in entries if _works(entry.trial)), key=lambda entry: entry.cost)
