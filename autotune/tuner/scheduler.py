"""The task scheduler shares one budget among tasks, from their defaults to their final rounds."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

from autotune.errors import OutOfTime, TuningError, UncheckableError, with_place
from autotune.measure.memory import check_memory
from autotune.search import SearchSpace, Strategy, make_strategy
from registry.store import Standing, Store, shipped_records
from registry.store.records import check_workload

from .budget import OVERTIME_SECONDS, Budget, template_time_limit
from .context import TuneContext
from .final_round import estimate_final_round, run_final_round
from .history import History
from .measurer import Measurer
from .stored import KnobCheck, stored_result
from .task import Task
from .task_tuner import Progress, TaskTuner
from .transfer import find_transfer_data

CLOSING_SECONDS = 0.3  # for storing the final round and ending the children
ROUNDS_IN_A_TURN = 4  # of all the remote devices, which run dry at the end of each turn
MIN_REOPENED = 8  # finished workloads that are loaded again, however short the time is
REOPENING_SHARE = 0.25  # of the time left, for loading more of them


def set_up(task: Task) -> None:
    """Runs a task's templates, and raises if it can't be tuned."""
    with template_time_limit():
        for shape in (task, *task.ends):
            check_memory(shape.problem)
        check_workload(task.workload)
        task.run_templates()


class Backlog:
    """A Backlog orders tasks: `unfinished` by weight, and `finished` by what they could still save.

    It reads only a summary of the store. Loading a task takes some 20 ms, and checking that its
    stored times still hold takes 100 ms, so a run with thousands does that only for those it tunes.
    """

    def __init__(self, tasks: Sequence[Task], store: Store, budget: Budget) -> None:
        found = store.standings({task.workload: task.variant.compute_hashes for task in tasks})
        knob_check = KnobCheck()
        self.standings: dict[Task, Standing] = {}  # of the tasks that have had a final round
        for task in tasks:
            if (standing := found.get(task.workload)) and standing.best.final_round:
                with template_time_limit():
                    if knob_check.passes(task.variant, task.sizes, standing.best):
                        self.standings[task] = standing

        def estimated_priority(task: Task) -> tuple[bool, bool, float]:
            """Approximates `TaskTuner.priority` from what is known without the trials."""
            result = stored_result(task.workload, self.standings[task])
            saving = task.weight * result.seconds / max(result.trials, 1)
            return result.caveat is not None, budget.trials_left(result.trials) > 0, saving

        unfinished = [task for task in tasks if task not in self.standings]
        by_weight = sorted(unfinished, key=lambda task: -task.weight)
        self.unfinished = unfinished if budget.is_strict else by_weight
        self.finished = deque(sorted(self.standings, key=estimated_priority, reverse=True))


class TaskScheduler:
    """A TaskScheduler gives turns to the tasks of one run, and loads each only when needed."""

    def __init__(
        self,
        store: Store,
        budget: Budget,
        progress: Progress,
        new_strategy: Callable[[SearchSpace], Strategy],
        start_context: Callable[[], TuneContext],
    ) -> None:
        self._store, self._budget, self._progress = store, budget, progress
        self._new_strategy, self._start_context = new_strategy, start_context
        self._overtime = 0.0 if budget.is_strict else OVERTIME_SECONDS
        self.histories: dict[Task, History] = {}  # of those that were loaded
        self.tuners: dict[Task, TaskTuner] = {}  # of those among them that had something to do
        self.errors: dict[Task, TuningError] = {}
        self._final_rounds = 0  # how many workloads' final rounds may share the time
        self._current: TaskTuner | None = None
        self._finished: set[TaskTuner] = set()  # an earlier run's final round still holds
        self._reserved: dict[TaskTuner, float] = {}  # for each one's final round
        self._pending: dict[TaskTuner, float] = {}  # the same, or 0 if it needs none now
        self._switch_seconds: dict[TaskTuner, float] = {}
        self._prior_updated_at: dict[TaskTuner, int] = {}  # how many trials the others had by then

    def run(self, backlog: Backlog) -> None:
        self._final_rounds = len(backlog.unfinished)
        try:
            for task in backlog.unfinished:
                self._open(task)
            self._reopen(backlog, at_least=MIN_REOPENED)
            self._search()
            while backlog.finished and self._seconds_to_search() > 0:
                self._reopen(backlog, at_least=1)
                self._search()
            self._finish()
        except KeyboardInterrupt:
            if self._current:  # remote devices may have finished some since the last look
                with suppress(TuningError):
                    self._current.measurer.collect(may_wait=False)
            raise

    @cached_property
    def _context(self) -> TuneContext:
        """Starts the child processes on first use, so a run with nothing to do has none."""
        return self._start_context()

    def _reopen(self, backlog: Backlog, at_least: int) -> None:
        """Loads the next few finished tasks, and leaves most of the time for searching them."""
        until = self._budget.elapsed + REOPENING_SHARE * self._seconds_to_search()
        count = 0
        while backlog.finished and (count < at_least or self._budget.elapsed < until):
            if self._seconds_to_search() < -self._overtime / 2:
                return
            self._open(backlog.finished.popleft())
            count += 1

    def _open(self, task: Task) -> None:
        """Loads a task, and measures its defaults unless an earlier final round still holds.

        A short list is worth some overtime, but a long one is cut.
        """
        if self._current and self._seconds_to_search() < -self._overtime:
            self.errors[task] = OutOfTime(f"the time ran out before {task}")
            return
        try:
            set_up(task)
        except Exception as error:  # at a shape too far down the list to have been tried at first
            self.errors[task] = TuningError(f"can't tune {task}: {with_place(error)}")
            return
        history = self.histories[task] = History(task, self._store.trials(task.workload))
        is_finished = history.final_round_holds()
        if is_finished and not self._can_continue(task, history):
            return
        measurer = Measurer(task, self._budget, history, self._context)
        strategy = history.replay(self._new_strategy(task.space))
        seconds_to_search = partial(self._seconds_to_search, task)
        tuner = self.tuners[task] = TaskTuner(measurer, strategy, self._progress, seconds_to_search)
        self._final_rounds = max(self._final_rounds, len(self.tuners))
        self._progress.add(task, len(history.searched))
        if is_finished:  # it costs nothing more unless it gets a turn
            self._finished.add(tuner)
            self._reserve(tuner)
        else:
            self._begin(tuner)

    def _can_continue(self, task: Task, history: History) -> bool:
        if not self._budget.trials_left(len(history.searched)):
            return False
        # A strategy of its own, since asking uses a point up.
        return bool(history.replay(make_strategy("random", task.space, 0)).ask(1))

    def _search(self) -> None:
        """Gives turns by priority, which for each task changes only in its own turn."""
        queue = [(-tuner.priority(), at, tuner) for at, tuner in enumerate(self.tuners.values())]
        heapq.heapify(queue)
        while queue:
            _, at, tuner = heapq.heappop(queue)
            if tuner.task in self.tuners and tuner.next_batch_size():
                self._take_turn(tuner)
                heapq.heappush(queue, (-tuner.priority(), at, tuner))

    def _finish(self) -> None:
        # The current one first, while the runner has its arrays.
        for tuner in sorted(self.tuners.values(), key=lambda tuner: tuner is not self._current):
            tuner.drain()
            if self._needs_final_round(tuner) and tuner.history.best_seconds is not None:
                self._switch_to(tuner)
                self._progress.announce("timing the finalists")
                spare_seconds = self._seconds_to_search(tuner.task)
                try:
                    with tuner.measurer.phase("final round"):
                        run_final_round(tuner.measurer, self._final_rounds, spare_seconds)
                except UncheckableError as error:  # at an end of a range
                    self.errors[tuner.task] = error
                self._finished.add(tuner)

    def _begin(self, tuner: TaskTuner) -> bool:
        """Measures a task's defaults, or drops it and returns False if it can't be checked."""
        try:
            self._switch_to(tuner)
        except UncheckableError as error:
            self.errors[tuner.task] = error
            del self.tuners[tuner.task]
            return False
        tuner.try_defaults()
        return True

    def _take_turn(self, tuner: TaskTuner) -> None:
        has_begun = tuner in self._switch_seconds
        if not (has_begun or self._begin(tuner)):
            return
        self._switch_to(tuner)
        self._update_prior(tuner)
        goal = len(tuner.history.searched) + ROUNDS_IN_A_TURN * self._context.runner.slots
        tuner.try_next_batch()
        while len(tuner.history.searched) < goal and tuner.next_batch_size():
            tuner.try_next_batch()
        if not tuner.next_batch_size():
            tuner.drain()  # which may bring the gain that it was waiting for

    def _switch_to(self, tuner: TaskTuner) -> None:
        if tuner is self._current:
            return
        if self._current:
            self._current.drain()
            self._reserve(self._current)
        started = self._budget.elapsed
        with tuner.measurer.phase("set-up"):
            self._context.switch_to(tuner.task)
        # Only the first switch computes the expected results.
        is_first = tuner not in self._switch_seconds
        self._switch_seconds[tuner] = 0.0 if is_first else self._budget.elapsed - started
        self._current = tuner
        self._progress.switch_to(tuner.task)

    def _update_prior(self, tuner: TaskTuner) -> None:
        """Loads transfer data at first, and whenever the other tasks' trials have doubled."""
        others = sum(len(one.history.searched) for one in self.tuners.values() if one is not tuner)
        if tuner.strategy.learns and others > 2 * self._prior_updated_at.get(tuner, -1):
            self._prior_updated_at[tuner] = others
            with tuner.measurer.phase("model"):
                sources = [self._context.store, shipped_records()]
                stored = find_transfer_data(tuner.task, sources)
                tuner.strategy.learn_from([*stored, *tuner.task.prior])

    def _reserve(self, tuner: TaskTuner) -> None:
        """Updates the time that is set aside for a task's final round."""
        switching = self._switch_seconds.get(tuner, 0.0)
        self._reserved[tuner] = switching + estimate_final_round(tuner.measurer, self._final_rounds)
        self._pending[tuner] = self._reserved[tuner] if self._needs_final_round(tuner) else 0.0

    def _needs_final_round(self, tuner: TaskTuner) -> bool:
        has_new_trials = not tuner.history.is_finished or tuner.measurer.in_flight > 0
        return tuner not in self._finished or has_new_trials

    def _seconds_to_search(self, task: Task | None = None) -> float:
        """Returns the time left after the pending final rounds, and after that of `task`."""
        if self._budget.seconds == math.inf:
            return math.inf
        tuner = self.tuners.get(task) if task else None
        # Only the current one changes, and a switch brings its share up to date.
        if self._current:
            self._reserve(self._current)
        own = self._reserved.get(tuner, 0.0) if tuner and not self._pending.get(tuner) else 0.0
        return self._budget.seconds_left - sum(self._pending.values()) - own - CLOSING_SECONDS
