"""The final round times a task's best few configs and its default side by side.

Times from different moments of a search can differ by more than the configs do. In a piece of a
range, the finalists are checked and timed at its ends too, and the best over all its shapes wins.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean

from autotune.measure.results import BuildResult, RunResult
from autotune.measure.timing import comparison_seconds
from registry.ranges import describe_lengths
from registry.selection import why_refused
from registry.store import Status, Trial, new_id
from registry.variant import Candidate
from tensorc.runtime import Artifact

from .budget import checking_seconds
from .history import EXAMPLES_HASH, TIMEOUTS, TIMES
from .measurer import Measurer
from .significance import CONTENDED, discount_noise, has_drifted
from .task import Task

MAX_ATTEMPTS = 3  # at a round that other work doesn't disturb
SECONDS_TO_CHECK_AN_END = 0.4  # of a range: computing its expected results, and the finalists'

Finalist = tuple[Candidate, BuildResult]
Failure = tuple[Candidate, BuildResult, RunResult]


def run_final_round(measurer: Measurer, workloads: int, spare_seconds: float) -> None:
    """Times the finalists and stores the round.

    `workloads` is how many share the budget. Repeating a disturbed round may take `spare_seconds`.
    """
    timed: list[Finalist] = []
    failed: list[Failure] = []
    for candidate, build in _built_finalists(measurer):
        if build.code_hash not in measurer.verified:
            outcome = measurer.measure(build).result()
            if outcome.status != Status.OK:
                failed.append((candidate, build, outcome))
                continue
            assert build.code_hash and build.artifact
            measurer.verified[build.code_hash] = build.artifact
        timed.append((candidate, build))
    task, seconds = measurer.task, _seconds_at_each_shape(measurer, len(timed), workloads)
    at_ends: dict[str, dict[str | None, RunResult]] = {}  # by shape, and then by code hash
    for end in task.ends:
        outcomes = list(zip(timed, _compare_at(measurer, end, timed, seconds), strict=True))
        at_ends[describe_lengths(end.workload)] = {
            build.code_hash: outcome for (_, build), outcome in outcomes
        }
        timed = [one for one, outcome in outcomes if outcome.status == Status.OK]
        failed += [
            (*one, replace(outcome, error=f"at {describe_lengths(end.workload)}: {outcome.error}"))
            for one, outcome in outcomes
            if outcome.status != Status.OK
        ]
    if at_ends:
        measurer.context.switch_to(task)
    trials, is_contended = _compare_until_quiet(measurer, timed, seconds, spare_seconds)
    if at_ends:
        trials = _over_the_range(trials, describe_lengths(task.workload), at_ends)
    trials += [measurer.make_trial(*one) for one in failed]
    final_round = new_id()
    extra: dict[str, object] = {CONTENDED: is_contended}
    if measurer.task.examples_hash:
        extra[EXAMPLES_HASH] = measurer.task.examples_hash
    measurer.commit(
        [replace(one, final_round=final_round, extra={**one.extra, **extra}) for one in trials]
    )
    if winner := measurer.history.winner:
        measurer.context.builders.cache(measurer.task, measurer.history.candidate(winner))


def estimate_final_round(measurer: Measurer, workloads: int) -> float:
    """Returns the seconds that the final round would take now."""
    task, finalists = measurer.task, [entry.trial for entry in measurer.history.finalists()]
    seconds = _seconds_at_each_shape(measurer, len(finalists), workloads)
    timing = comparison_seconds([trial.seconds or 0.0 for trial in finalists], seconds)
    builds = 1 + sum(trial.run != measurer.run for trial in finalists)  # the winner is cached
    ends = sum(timing + max(SECONDS_TO_CHECK_AN_END, checking_seconds(end)) for end in task.ends)
    return timing + ends + builds * measurer.history.default_build_seconds


def _seconds_at_each_shape(measurer: Measurer, finalists: int, workloads: int) -> float:
    return measurer.budget.final_round_seconds(finalists, workloads) / (1 + len(measurer.task.ends))


def _compare_at(
    measurer: Measurer, end: Task, finalists: Sequence[Finalist], seconds: float
) -> list[RunResult]:
    """Checks the finalists' kernels at an end of their range, and times those that pass."""
    measurer.context.switch_to(end)
    runner, limit = measurer.context.runner, measurer.budget.run_limit(end, None)
    artifacts = [measurer.verified[build.code_hash or ""] for _, build in finalists]

    def check(candidate: Candidate, artifact: Artifact) -> RunResult:
        if reason := why_refused(end.variant, candidate, end.sizes):
            return RunResult(Status.INVALID_CONFIG, error=reason)
        return runner.submit(artifact, measurer.history.best_seconds, limit).result()

    outcomes = list(map(check, (candidate for candidate, _ in finalists), artifacts))
    passed = [at for at, outcome in enumerate(outcomes) if outcome.status == Status.OK]
    compared = runner.compare([artifacts[at] for at in passed], seconds, limit)
    if passed and finalists[passed[0]][0].values is None:
        compared = discount_noise(compared)
    for at, outcome in zip(passed, compared, strict=True):
        outcomes[at] = outcome
    return outcomes


def _over_the_range(
    trials: list[Trial], lengths: str, at_ends: Mapping[str, Mapping[str | None, RunResult]]
) -> list[Trial]:
    """Returns the trials with times that stand for their whole piece, since ranking goes by time.

    The first keeps its time. Each other gets that, times its mean ratio to the first at all shapes.
    """

    def times(trial: Trial) -> dict[str, float]:
        ends = {shape: found[trial.code_hash].seconds or 0.0 for shape, found in at_ends.items()}
        return {lengths: trial.seconds or 0.0, **ends}

    timed = {trial.uid: times(trial) for trial in trials if all(times(trial).values())}
    first = next(iter(timed.values()), {})

    def scaled(trial: Trial) -> Trial:
        own = timed[trial.uid]
        ratio = geometric_mean(own[shape] / first[shape] for shape in own)
        return replace(trial, seconds=first[lengths] * ratio, extra={**trial.extra, TIMES: own})

    return [scaled(trial) if trial.uid in timed else trial for trial in trials]


def _compare_until_quiet(
    measurer: Measurer, finalists: Sequence[Finalist], seconds: float, spare_seconds: float
) -> tuple[list[Trial], bool]:
    """Returns the finalists' trials, the default's first, and whether every try was disturbed."""
    artifacts = [measurer.verified[build.code_hash or ""] for _, build in finalists]
    attempts, deadline = [], measurer.budget.elapsed + spare_seconds
    for _ in range(MAX_ATTEMPTS):
        outcomes = measurer.context.runner.compare(artifacts, seconds, measurer.run_limit)
        if finalists and finalists[0][0].values is None:  # the default, unless it doesn't work
            outcomes = discount_noise(outcomes)
        pairs = zip(finalists, outcomes, strict=True)
        trials = [measurer.make_trial(*finalist, outcome) for finalist, outcome in pairs]
        if not _is_disturbed(measurer, trials, outcomes):
            return trials, False
        attempts.append(trials)
        if measurer.budget.elapsed >= deadline:
            break
    # The attempt with the fastest default is the least likely to overstate a gain.
    return min(attempts, key=lambda trials: trials[0].seconds or 0.0), True


def _is_disturbed(measurer: Measurer, trials: list[Trial], outcomes: list[RunResult]) -> bool:
    working = [at for at, trial in enumerate(trials) if trial.seconds]
    if len(working) < 2:  # nothing was compared
        return False
    best = min(working, key=lambda at: trials[at].seconds or 0.0)
    # A GPU's own clock times its kernels, whatever the host's threads wait for.
    on_cpu = measurer.task.variant.target.gpu is None
    if on_cpu and (outcomes[0].is_contended or outcomes[best].is_contended):
        return True
    earlier = [entry.trial for entry in measurer.history.searched]
    return trials[0].is_default and has_drifted(trials[0], trials[best], earlier)


def _built_finalists(measurer: Measurer) -> Iterator[Finalist]:
    """Yields each finalist with distinct code. Those from earlier runs are built again."""
    history = measurer.history
    entries = history.finalists()
    earlier = [entry for entry in entries if entry.trial.code_hash not in measurer.verified]
    # A default that didn't work isn't worth another hang.
    earlier = [entry for entry in earlier if entry.trial.status not in TIMEOUTS]
    candidates = [history.candidate(entry) for entry in earlier]
    rebuilt = measurer.context.builders.build(measurer.task, candidates, measurer.build_limit)
    builds = {entry.trial.uid: build for entry, build in zip(earlier, rebuilt, strict=True)}
    seen = set()
    for entry in entries:
        code = entry.trial.code_hash
        build = BuildResult(code) if code in measurer.verified else builds.get(entry.trial.uid)
        if build and (identity := build.code_hash or entry.trial.uid) not in seen:
            seen.add(identity)
            yield history.candidate(entry), build
