"""One tuning run: resumes from the store, sets the loop up, and reports what it found."""

import os
from contextlib import closing

from registry import databases
from registry.store import Store
from tensorc import TensorcError

from .budget import Budget
from .errors import TuningError
from .history import Entry, History
from .loop import Loop
from .measure.builders import IN_BUILDER, Builders
from .measure.memory import check_memory
from .measure.runner import LocalRunner
from .measure.shipping import sent_by_value
from .progress import Progress
from .result import Result
from .search import Strategy, make_strategy
from .summary import cause
from .task import Task


def run_tuning(
    task: Task, budget: Budget, tuner: str, seed: int, location: str, progress: Progress
) -> Result:
    if os.environ.get(IN_BUILDER):
        raise TuningError(
            "a module that a template needs tunes when it is imported; "
            'put that call under `if __name__ == "__main__":`'
        )
    task.variant.target.check_runs_here()
    check_memory(task.problem)
    strategy = make_strategy(tuner, task.space, seed)
    with Store(location) as store:
        try:
            history = History(task, store.trials(task.workload))
            if not _is_finished(task, budget, history):
                with closing(progress):
                    _search(task, budget, store, history, _resumed(strategy, history), progress)
        finally:
            databases.note_new_records(store.location)  # an interrupted run's trials count too
    return _result(task, history)


def _search(
    task: Task,
    budget: Budget,
    store: Store,
    history: History,
    strategy: Strategy,
    progress: Progress,
) -> None:
    progress.start(task, budget, len(history.searched))
    most_builds = int(min(budget.trials_left(0), task.space.size)) + 1
    with (
        sent_by_value(task.variant.templates.values()),
        closing(Builders(task.variant, task.sizes, most_builds)) as builders,
        closing(LocalRunner(task.variant.target)) as runner,
    ):
        # The children start, and one computes the expected results, while this process is busy too.
        cases = builders.make_cases(task.problem)
        store.prepare()
        runner.prepare(cases.result(), task.threads)
        builders.wait_ready()
        Loop(task, budget, store, history, strategy, builders, runner, progress).run()
        if winner := history.winner:
            builders.keep(history.candidate(winner))


def _is_finished(task: Task, budget: Budget, history: History) -> bool:
    """Whether an earlier run left nothing to do."""
    winner, default = history.winner, history.default
    if not (history.is_settled and winner and default):
        return False
    if budget.trials_left(len(history.searched)) and _has_untried(task, history):
        return False
    return all(_is_current(task, history, entry) for entry in (winner, default))


def _has_untried(task: Task, history: History) -> bool:
    # A strategy of its own, since asking uses a point up.
    return bool(_resumed(make_strategy("random", task.space, 0), history).ask(1))


def _resumed(strategy: Strategy, history: History) -> Strategy:
    for trial, point, _ in history.searched:
        if point is not None:
            strategy.tell(point, trial.seconds)
    return strategy


def _is_current(task: Task, history: History, entry: Entry) -> bool:
    """False if an edit to the schedule or the compiler has made the trial's time stale."""
    if entry.trial.seconds is None:
        return True
    try:
        compilation = history.candidate(entry).instantiate().compile(task.sizes)
        return compilation.code_hash == entry.trial.code_hash
    except TensorcError:
        return False


def _result(task: Task, history: History) -> Result:
    winner, default, failures = history.winner, history.default, history.failures()
    if winner is None:
        total = len(history.searched)
        if history.last_round:
            why = (
                f"every finalist failed when it was run again: {cause(history.last_round[0].trial)}"
            )
        else:
            count, example = failures[0]
            why = f"the commonest cause, in {count} of {total} trials: {cause(example)}"
        raise TuningError(f"no config of {task.variant} works; {why}")
    return Result(
        task.workload,
        winner.trial.template,
        dict(winner.trial.config),
        winner.trial.seconds or 0.0,
        default.trial.seconds if default else None,
        len(history.searched),
        task.flops,
        failures,
    )
