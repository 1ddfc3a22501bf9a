"""Times a workload's best few together: times from different moments differ more than they do."""

from collections.abc import Iterator

from registry.store import Status, new_id
from registry.variant import Candidate

from ..measure.outcomes import Build, Outcome
from ..measure.timing import least_comparison_seconds
from .history import TIMEOUTS
from .trials import Trials


def run_final_round(trials: Trials, workloads: int) -> None:
    """`workloads` is how many share the budget."""
    timed: list[tuple[Candidate, Build]] = []
    failed: list[tuple[Candidate, Build, Outcome]] = []
    for candidate, build in _built_finalists(trials):
        if build.code_hash not in trials.passed:
            outcome = trials.measure(build).result()
            if outcome.status != Status.OK:
                failed.append((candidate, build, outcome))
                continue
            assert build.code_hash and build.artifact
            trials.passed[build.code_hash] = build.artifact
        timed.append((candidate, build))
    artifacts = [trials.passed[build.code_hash or ""] for _, build in timed]
    seconds = trials.budget.final_seconds(len(timed), workloads)
    outcomes = trials.bench.runner.compare(artifacts, seconds, trials.run_limit)
    results = [(*one, outcome) for one, outcome in zip(timed, outcomes, strict=True)]
    final_round = new_id()
    trials.commit([trials.trial(*one, final_round=final_round) for one in [*results, *failed]])
    if winner := trials.history.winner:
        trials.bench.builders.keep(trials.task, trials.history.candidate(winner))


def final_round_seconds(trials: Trials, workloads: int) -> float:
    """What it would take now."""
    finalists = [entry.trial for entry in trials.history.finalists()]
    slowest = least_comparison_seconds([trial.seconds or 0.0 for trial in finalists])
    timing = max(trials.budget.final_seconds(len(finalists), workloads), slowest)
    builds = 1 + sum(trial.run != trials.run for trial in finalists)  # the winner is cached
    return timing + builds * trials.history.default_build_seconds


def _built_finalists(trials: Trials) -> Iterator[tuple[Candidate, Build]]:
    """Each piece of code once. Those of earlier runs are built again, as they are now."""
    history = trials.history
    entries = history.finalists()
    earlier = [entry for entry in entries if entry.trial.code_hash not in trials.passed]
    # A default that didn't work isn't worth another hang.
    earlier = [entry for entry in earlier if entry.trial.status not in TIMEOUTS]
    candidates = [history.candidate(entry) for entry in earlier]
    rebuilt = trials.bench.builders.build(trials.task, candidates, trials.build_limit)
    builds = {entry.trial.uid: build for entry, build in zip(earlier, rebuilt, strict=True)}
    seen = set()
    for entry in entries:
        code = entry.trial.code_hash
        build = Build(code) if code in trials.passed else builds.get(entry.trial.uid)
        if build and (identity := build.code_hash or entry.trial.uid) not in seen:
            seen.add(identity)
            yield history.candidate(entry), build
