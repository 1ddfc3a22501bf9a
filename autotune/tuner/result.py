"""A result says what a tuning run found for one workload."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean

from autotune.errors import OutOfTime, TuningError
from autotune.support.text import printable
from registry.explanation import with_threads
from registry.params import describe
from registry.ranges import describe_sizes
from registry.space import JSON
from registry.store import Trial, Workload


@dataclass(frozen=True)
class Effort:
    """An Effort is the work of one run on a workload: none, if an earlier run had finished it.

    Attributes:
        trials: The trials that this run made.
        seconds: The time spent, by phase: set-up, model, building, measuring and so on.
        ranked_pairs: How many pairs of trials the cost model ranked before they ran.
        ranking_accuracy: The share of those pairs that it got right, or None if there were none.
        stopped_early: Why the search ended before its budget did, or None.
    """

    trials: int = 0
    seconds: Mapping[str, float] = field(default_factory=dict)
    ranked_pairs: int = 0
    ranking_accuracy: float | None = None
    stopped_early: str | None = None


@dataclass(frozen=True)
class Result:
    """A Result is the best config of one workload, with its time and the default's.

    Attributes:
        template: The name of the winning template.
        config: The winner's knob values, by name.
        seconds: The winner's time for one call.
        default_seconds: The default config's time for one call, or None if it doesn't work.
        trials: How many trials the workload has had, earlier runs included.
        flops: The arithmetic operations in one call, if they are known.
        weight: How often the workload runs, relative to those tuned with it.
        failures: A count and an example trial for each cause of failure, the commonest first.
        effort: What this run did for the workload.
        caveat: Why the times and the speed-up may be wrong, or None.
        pieces: For a range of sizes, the result of each of its pieces. The times are then the
            geometric means of theirs, and the template and the config are the last one's.
    """

    workload: Workload = field(repr=False)
    template: str
    config: dict[str, JSON]
    seconds: float
    default_seconds: float | None
    trials: int
    flops: float | None = field(repr=False)
    weight: float = field(default=1.0, repr=False)
    failures: list[tuple[int, Trial]] = field(default_factory=list, repr=False)
    effort: Effort = field(default_factory=Effort, repr=False, compare=False)
    caveat: str | None = None
    pieces: Sequence["Result"] = field(default=(), repr=False)

    @property
    def gflops(self) -> float:
        """Returns the winner's speed in GFLOP/s, or 0 if `flops` is unknown."""
        return gflops(self.flops, self.seconds)

    @property
    def speedup(self) -> float | None:
        """Returns the default's time divided by the winner's, or None if there is no such ratio."""
        if self.default_seconds is None or not self.seconds:
            return None
        return self.default_seconds / self.seconds


def results_or_raise(outcomes: Sequence[Result | TuningError]) -> list[Result]:
    """Returns the results, or raises one TuningError for all workloads that couldn't be tuned."""
    errors = [one for one in outcomes if isinstance(one, TuningError)]
    if errors and len(outcomes) == 1:
        raise errors[0]
    if errors:
        lines = [f"{len(errors)} of {len(outcomes)} workloads couldn't be tuned:"]
        lines += [str(error) for error in errors if not isinstance(error, OutOfTime)]
        if late := sum(isinstance(error, OutOfTime) for error in errors):
            lines.append(f"the time ran out before {late} had a turn; run this again to go on")
        raise TuningError("\n  ".join(lines))
    return [one for one in outcomes if isinstance(one, Result)]


def joined(pieces: Sequence[Result]) -> Result:
    """Returns the result of a range, from those of its pieces in order."""
    first, last = pieces[0].workload, pieces[-1].workload

    def mean(name: str) -> float | None:
        values = [getattr(piece, name) for piece in pieces]
        return geometric_mean(values) if all(values) else None

    seconds: Counter[str] = Counter()
    for piece in pieces:
        seconds.update(piece.effort.seconds)
    lows = {name: low for name, (low, _) in first.ranges.items() if first.axes == last.axes}
    return replace(
        pieces[-1],
        workload=last.with_ranges({n: (lows.get(n, e[0]), e[1]) for n, e in last.ranges.items()}),
        seconds=mean("seconds") or 0.0,
        default_seconds=mean("default_seconds"),
        flops=mean("flops"),
        trials=sum(piece.trials for piece in pieces),
        weight=1.0,
        failures=[failure for piece in pieces for failure in piece.failures],
        effort=Effort(sum(piece.effort.trials for piece in pieces), dict(seconds)),
        caveat=next((piece.caveat for piece in pieces if piece.caveat), None),
        pieces=list(pieces),
    )


def gflops(flops: float | None, seconds: float) -> float:
    return flops / seconds / 1e9 if flops and seconds else 0.0


def format_workload(workload: Workload, with_gpu: bool = True) -> str:
    words = [workload.op, describe_sizes(workload), describe(workload.axes)]
    where = with_threads(workload) or (f", on {workload.device}" if with_gpu else "")
    return printable(" ".join(filter(None, words)) + where)


def format_failure(trial: Trial) -> str:
    return f"{trial.status.value}: {trial.error}"
