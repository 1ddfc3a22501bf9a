"""The tuning loop. It owns the budget, duplicates and storage, and nothing else does."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from registry.store import Status, Store, StoreError, Trial, new_id
from registry.variant import Candidate
from tensorc.runtime.artifact import Artifact

from .budget import FIRST_BUILD_SECONDS, Budget, limit_on
from .errors import TuningError
from .history import BUILD_SECONDS, IN_SPACE, SAME_CODE_AS, History
from .measure.builders import Builders
from .measure.outcomes import Build, Outcome
from .measure.runner import Runner
from .measure.timing import least_comparison_seconds
from .progress import Progress
from .search import Strategy
from .task import Task

BATCH = 8
PATIENCE = 24  # failures before giving up, while nothing works
TIMEOUT_WEIGHT = 8  # a timeout tries that patience more
MAX_DUPLICATES_IN_A_ROW = 64
CLOSING_SECONDS = 0.3  # for storing the final round and ending the children


class Loop:
    def __init__(
        self,
        task: Task,
        budget: Budget,
        store: Store,
        history: History,
        strategy: Strategy,
        builders: Builders,
        runner: Runner,
        progress: Progress,
    ) -> None:
        self._task, self._budget, self._store, self._history = task, budget, store, history
        self._strategy, self._builders, self._runner = strategy, builders, runner
        self._progress = progress
        self._run = new_id()
        self._passed: dict[str, Artifact] = {}  # checked in this run, and still in contention
        self._duplicates_in_a_row = 0
        self._seconds_per_trial = 0.0

    def run(self) -> None:
        if self._history.default is None:
            self._try_default()
        self._try_other_defaults()
        while count := self._next_batch_size():
            started = self._budget.elapsed
            points = self._strategy.ask(count)
            if not points:
                break
            self._try_batch([self._task.candidate(point) for point in points])
            self._seconds_per_trial = (self._budget.elapsed - started) / len(points)
        if self._history.best_seconds is not None:
            self._final_round()

    def _try_default(self) -> None:
        task, default = self._task, self._task.variant.default
        started = self._budget.elapsed
        # A template may schedule its default in a way that no point of its space does.
        point = task.point(default.template.name, task.default_config)
        twins = [] if point is None else [task.candidate(point)]
        build, *others = self._builders.build([default, *twins], FIRST_BUILD_SECONDS)
        in_space = any(other.code_hash == build.code_hash for other in others)
        self._try(default, build, {IN_SPACE: in_space})
        self._seconds_per_trial = self._budget.elapsed - started

    def _try_other_defaults(self) -> None:
        """An algorithm's author chose its default, so that is a better start than chance."""
        tried = {entry.point for entry in self._history.searched}
        points = [point for point in self._task.other_defaults() if point not in tried]
        self._try_batch([self._task.candidate(one) for one in points[: self._next_batch_size()]])

    def _next_batch_size(self) -> int:
        if self._is_hopeless() or self._duplicates_in_a_row >= MAX_DUPLICATES_IN_A_ROW:
            return 0
        affordable = self._seconds_to_search() / max(self._seconds_per_trial, 0.01)
        trials_left = self._budget.trials_left(len(self._history.searched))
        return int(max(0, min(max(BATCH, self._builders.count), affordable, trials_left)))

    def _try_batch(self, candidates: list[Candidate]) -> None:
        builds = self._builders.build(candidates, self._build_limit(), set(self._history.by_code))
        for candidate, build in zip(candidates, builds, strict=True):
            if self._is_hopeless():
                break
            if build.artifact is None or self._seconds_to_search() > 0:
                self._try(candidate, build, {})
        contenders = {entry.trial.code_hash for entry in self._history.finalists()}
        self._passed = {code: one for code, one in self._passed.items() if code in contenders}

    def _try(self, candidate: Candidate, build: Build, extra: dict[str, Any]) -> None:
        # A duplicate costs a trial: it took a build, the strategy learns from it, and so the
        # budget bounds the work whatever the space holds.
        if original := self._history.by_code.get(build.code_hash or ""):
            outcome = Outcome(original.status, original.seconds, original.error)
            extra = {**extra, SAME_CODE_AS: original.uid}
            self._duplicates_in_a_row += 1
        else:
            outcome = self._measure(build)
            self._duplicates_in_a_row = 0
        self._commit([self._trial(candidate, build, outcome, extra)])
        if (point := self._history.searched[-1].point) is not None:
            self._strategy.tell(point, outcome.seconds)
        self._progress.update(len(self._history.searched), self._history.best_seconds)

    def _measure(self, build: Build) -> Outcome:
        if build.failure:
            return build.failure
        assert build.artifact and build.code_hash
        outcome = self._runner.submit(
            build.artifact, self._history.best_seconds, self._run_limit()
        ).result()
        if outcome.status == Status.OK:
            self._passed[build.code_hash] = build.artifact
        return outcome

    def _final_round(self) -> None:
        """Times from different moments differ by more than the best configs do."""
        self._progress.announce("timing the finalists")
        timed: list[tuple[Candidate, Build]] = []
        failed: list[tuple[Candidate, Build, Outcome]] = []
        for candidate, build in self._built_finalists():
            outcome = None if build.code_hash in self._passed else self._measure(build)
            if outcome is None or outcome.status == Status.OK:
                timed.append((candidate, build))
            else:
                failed.append((candidate, build, outcome))
        artifacts = [self._passed[build.code_hash or ""] for _, build in timed]
        seconds = self._budget.final_seconds(len(timed))
        outcomes = self._runner.compare(artifacts, seconds, self._run_limit())
        results = [(*one, outcome) for one, outcome in zip(timed, outcomes, strict=True)]
        final_round = new_id()
        self._commit([self._trial(*one, {}, final_round) for one in [*results, *failed]])

    def _built_finalists(self) -> Iterator[tuple[Candidate, Build]]:
        """Each piece of code once. Those of earlier runs are built again, as they are now."""
        entries = self._history.finalists()
        earlier = [entry for entry in entries if entry.trial.code_hash not in self._passed]
        # A default that didn't work isn't worth another hang.
        earlier = [entry for entry in earlier if entry.trial.status not in _TIMEOUTS]
        candidates = [self._history.candidate(entry) for entry in earlier]
        rebuilt = self._builders.build(candidates, self._build_limit())
        builds = {entry.trial.uid: build for entry, build in zip(earlier, rebuilt, strict=True)}
        seen = set()
        for entry in entries:
            code = entry.trial.code_hash
            build = Build(code) if code in self._passed else builds.get(entry.trial.uid)
            if build and (identity := build.code_hash or entry.trial.uid) not in seen:
                seen.add(identity)
                yield self._history.candidate(entry), build

    def _trial(
        self,
        candidate: Candidate,
        build: Build,
        outcome: Outcome,
        extra: dict[str, Any],
        final_round: str | None = None,
    ) -> Trial:
        task, template = self._task, candidate.template.name
        return Trial(
            template,
            task.variant.compute_hashes[template],
            task.default_config if candidate.values is None else candidate.values,
            is_default=candidate.values is None,
            status=outcome.status,
            seconds=outcome.seconds,
            error=outcome.error,
            code_hash=build.code_hash,
            flops=task.flops,
            final_round=final_round,
            run=self._run,
            extra=extra if final_round else {**extra, BUILD_SECONDS: round(build.seconds, 4)},
        )

    def _commit(self, trials: Sequence[Trial]) -> None:
        try:
            self._store.add(self._task.workload, trials)
        except StoreError as error:
            raise TuningError(f"tuning stopped, as a trial couldn't be stored: {error}") from error
        for trial in trials:
            self._history.add(trial)

    def _is_hopeless(self) -> bool:
        if self._history.best_seconds is not None:
            return False
        statuses = [entry.trial.status for entry in self._history.searched]
        return sum(TIMEOUT_WEIGHT if one in _TIMEOUTS else 1 for one in statuses) >= PATIENCE

    def _seconds_to_search(self) -> float:
        """What is left once the final round has its share."""
        if self._budget.seconds is None:
            return math.inf
        trials = [entry.trial for entry in self._history.finalists()]
        slowest = least_comparison_seconds([trial.seconds or 0.0 for trial in trials])
        timing = max(self._budget.final_seconds(len(trials)), slowest)
        earlier = sum(trial.run != self._run for trial in trials)
        rebuilding = (earlier + 1) * self._default_build_seconds()  # the winner goes to the cache
        return self._budget.seconds_left - timing - rebuilding - CLOSING_SECONDS

    def _default_build_seconds(self) -> float:
        defaults = (entry.trial for entry in self._history.searched if entry.is_default)
        return next((float(trial.extra.get(BUILD_SECONDS, 0)) for trial in defaults), 0.0)

    def _build_limit(self) -> float:
        return self._budget.build_limit(self._default_build_seconds())

    def _run_limit(self) -> float:
        default = self._history.default
        usual = (default.trial.seconds if default else None) or self._history.best_seconds
        task = self._task
        limit = self._budget.run_limit(usual, task.flops, task.problem.nbytes)
        return limit_on(task.variant.target, limit)


_TIMEOUTS = (Status.BUILD_TIMEOUT, Status.RUN_TIMEOUT)
