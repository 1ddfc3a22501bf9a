"""A task tuner runs the search for one task, a batch at a time."""

import math
from collections.abc import Callable, Sequence

from autotune.search import Point, Strategy
from autotune.search.strategy import LoopFeatures

from .budget import FIRST_BUILD_SECONDS, Budget
from .history import IN_SPACE, SAME_CODE_AS, TIMEOUTS, Entry
from .measurer import Measurer
from .result import Effort
from .suspects import Suspects
from .task import Task

BATCH = 8
BATCH_IN_A_RANGE = 4  # so that a short budget reaches every piece
MAX_FAILURES = 24  # before giving up, while nothing works
TIMEOUT_WEIGHT = 8  # a timeout counts as this many
MAX_DUPLICATES_IN_A_ROW = 64
MIN_IMPROVEMENT = 0.01  # less doesn't count as an improvement
RECENT = 32  # trials, whose gain predicts the next ones'
# A search with no recent gain is still expected to gain this share by doubling its trials.
BASE_GAIN = 0.1


class Progress:
    """A Progress receives the events of a run. This base class ignores them."""

    def start(self, budget: Budget, workloads: int) -> None:
        """Is called once the run has something to do, with the number of its workloads."""

    def add(self, task: Task, done: int) -> None:
        """Is called when a task joins the run, with the number of its earlier trials."""

    def switch_to(self, task: Task) -> None:
        """Is called with the task that the next events are about."""

    def note_trial(self, entry: Entry) -> None:
        """Is called when a trial of the search has been stored."""

    def update(self, done: int, best_seconds: float | None) -> None:
        """Is called after each trial, with the task's count and best time."""

    def announce(self, step: str) -> None:
        """Is called with the name of a step that makes no trials."""

    def close(self) -> None:
        """Is called when the run ends."""


class TaskTuner:
    """A TaskTuner asks a strategy for configs, has them measured, and decides when to stop."""

    def __init__(
        self,
        measurer: Measurer,
        strategy: Strategy,
        progress: Progress,
        seconds_to_search: Callable[[], float],
    ) -> None:
        self.measurer, self.strategy = measurer, strategy
        self.task, self.history, self._budget = measurer.task, measurer.history, measurer.budget
        self._progress, self._seconds_to_search = progress, seconds_to_search
        self._seconds_per_trial = self.history.default_build_seconds  # until it has had one
        self._is_exhausted = False
        self._duplicates_in_a_row = 0
        self._unimproved = 0  # trials of this run since the time to beat was set
        self._to_beat = self.history.best_seconds or math.inf
        self._suspects = Suspects(self.task.space, self.history.searched)
        strategy.extract_features, strategy.avoids = self._extract_features, self._suspects.cover

    def try_defaults(self) -> None:
        """Measures each algorithm's default and presets, which are a better start than chance."""
        if self.history.default is None:
            self._try_default()
        tried = {entry.point for entry in self.history.searched}
        points = [point for point in self.task.starting_points if point not in tried]
        while points and (count := self.next_batch_size()):
            self._try_batch(points[:count])
            del points[:count]
        self.drain()

    def try_next_batch(self) -> None:
        """Measures the strategy's next batch. On remote devices, some is left running."""
        started, done = self._budget.elapsed, self._done
        if not (count := self.next_batch_size()):
            return
        with self.measurer.phase("model"):
            points = self.strategy.ask(count, self._budget.fraction_used(done))
        self._is_exhausted = not points
        self._try_batch(points)
        if points:
            self._seconds_per_trial = (self._budget.elapsed - started) / len(points)

    def drain(self, leave: int = 0) -> None:
        while self.measurer.in_flight > leave:
            self._update(self.measurer.collect(may_wait=True))

    def next_batch_size(self) -> int:
        if self._reason_to_stop():
            return 0
        in_flight = self.measurer.in_flight
        limits = [
            max(
                BATCH_IN_A_RANGE if self.task.ranges else BATCH,
                self.measurer.context.builders.count,
            ),
            self._seconds_to_search() / max(self._seconds_per_trial, 0.01) - in_flight,
            self._budget.trials_left(self._done),
            self._budget.patience - self._unimproved,
        ]
        return int(max(0, min(limits)))

    def priority(self) -> float:
        """Returns the weighted seconds of a call that one more second of search should save."""
        if (best := self.history.best_seconds) is None:
            return math.inf
        times = [entry.trial.seconds or math.inf for entry in self.history.searched]
        times = times or [math.inf]  # an import may bring finalists alone
        before = min(times[: max(1, len(times) - RECENT)])
        recent_gain = 1 - min(times) / before if before < math.inf else 1.0
        # Gains shrink as a search goes on, so the latest ones are discounted by its length too.
        gain_per_trial = (BASE_GAIN + recent_gain) / len(times)
        return self.task.weight * best * gain_per_trial / max(self._seconds_per_trial, 0.01)

    def effort(self) -> Effort:
        trials = sum(entry.trial.run == self.measurer.run for entry in self.history.searched)
        pairs, right = self.strategy.accuracy.pairs, self.strategy.accuracy.right
        accuracy = right / pairs if pairs else None
        return Effort(trials, self.measurer.phase_seconds, pairs, accuracy, self._reason_to_stop())

    def _reason_to_stop(self) -> str | None:
        """Returns why the search should end although it has budget left, or None."""
        if self._nothing_works():
            return "nothing works"
        if self._is_exhausted:
            but = ", but those like the ones that hung or faulted" if self._suspects else ""
            return f"every config was tried{but}"
        if self._duplicates_in_a_row >= MAX_DUPLICATES_IN_A_ROW:
            return f"{self._duplicates_in_a_row} configs in a row gave known code"
        if self._unimproved >= self._budget.patience:
            return f"{self._unimproved} trials in a row brought no gain"
        return None

    @property
    def _done(self) -> int:
        return len(self.history.searched) + self.measurer.in_flight

    def _try_default(self) -> None:
        task, default = self.task, self.task.default
        started = self._budget.elapsed
        # A template may schedule its default in a way that no point of its space does.
        point = task.point(default.template.name, task.default_config)
        as_tuned = [] if point is None else [task.candidate(point)]
        build, *others = self.measurer.build([default, *as_tuned], FIRST_BUILD_SECONDS)
        in_space = any(other.code_hash == build.code_hash for other in others)
        self.measurer.start(default, build, {IN_SPACE: in_space})
        self.drain()
        self._seconds_per_trial = self._budget.elapsed - started

    def _try_batch(self, points: Sequence[Point]) -> None:
        # Enough that no device runs out of work while the next batch is chosen and built, and no
        # more, as what was started is finished even when the time is up.
        slots = self.measurer.context.runner.slots
        max_in_flight = max(1, slots + min(slots, 2 * BATCH))
        candidates = [self.task.candidate(point) for point in points]
        builds = self.measurer.build(candidates, self.measurer.build_limit)
        for point, candidate, build in zip(points, candidates, builds, strict=True):
            self.drain(leave=max_in_flight - 1)
            if self._nothing_works():
                break
            if self._suspects.cover(point):  # as of this batch's earlier trials
                continue
            if build.artifact is None or self._seconds_to_search() > 0:
                self.measurer.start(candidate, build, {})
                self._update(self.measurer.collect(may_wait=False))
        self.measurer.drop_non_finalists()

    def _update(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            entry.tell(self.strategy)
            if self.task.variant.target.gpu:
                self._suspects.note(entry)
            seconds, is_duplicate = entry.trial.seconds, SAME_CODE_AS in entry.trial.extra
            self._duplicates_in_a_row = self._duplicates_in_a_row + 1 if is_duplicate else 0
            if seconds and seconds < (1 - MIN_IMPROVEMENT) * self._to_beat:
                self._to_beat, self._unimproved = seconds, 0
            elif self._to_beat < math.inf:
                self._unimproved += 1
            self._progress.note_trial(entry)
            self._progress.update(len(self.history.searched), self.history.best_seconds)

    def _extract_features(self, points: Sequence[Point]) -> list[LoopFeatures | None]:
        candidates = [self.task.candidate(point) for point in points]
        builders = self.measurer.context.builders
        return builders.extract_features(self.task, candidates, self.measurer.build_limit)

    def _nothing_works(self) -> bool:
        if self.history.best_seconds is not None:
            return False
        statuses = [entry.trial.status for entry in self.history.searched]
        return sum(TIMEOUT_WEIGHT if one in TIMEOUTS else 1 for one in statuses) >= MAX_FAILURES
