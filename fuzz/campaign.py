"""A campaign checks a range of seeds in child processes, and shrinks and prints each failure."""

import faulthandler
import gc
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from tensorc.support.worker import Worker, WorkerCrashed, WorkerTimeout

from .outcome import FAILURES, Outcome, outcome_of_error
from .shrink import shrink

# Compiled code and GPU drivers hold on to memory, so a child is replaced after this many calls.
MAX_CALLS = 2000

C = TypeVar("C")


@dataclass(frozen=True)
class Kind(Generic[C]):
    """A Kind tells a campaign how to generate, check and shrink one kind of case.

    `check` and `generate` run in a child process, so they must be picklable.
    """

    name: str
    # Raises `WrongAnswer` if the case fails. Returns its outcome, or the features that it used.
    check: Callable[[C], Outcome | Iterable[str] | None]
    # Maps a seed and a target to a case whose `str` reproduces it. By default the seed is the case.
    generate: Callable[[int, str], C] | None = None
    edits: Sequence[Callable[[C], Iterable[C]]] = ()  # each gives smaller cases
    features: Mapping[str, Sequence[str]] = field(default_factory=dict)  # rows of the summary
    min_accepted: float = 0.7  # the share of its cases that must be right


class Sandbox:
    """A Sandbox runs functions in a child process, so that a crash or a hang ends only one case."""

    def __init__(self, timeout):
        self.timeout, self._worker = timeout, Worker(_set_up_child, recycle_after=MAX_CALLS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._worker.close()

    def call(self, function, *args):
        """Returns the function's result, or an `Outcome` if it raises, crashes or hangs."""
        try:
            result = self._worker.call(_call_in_child, function, args, timeout=self.timeout)
        except WorkerTimeout as error:
            return Outcome("timed out", detail=str(error))
        except WorkerCrashed as error:
            return Outcome("crashed", f"exit code {error.returncode}", str(error))
        if isinstance(result, Outcome) and result.cause.startswith("DeviceError"):
            self._worker.replace()  # after a fault, a GPU may refuse all work from the process
        return result


def _set_up_child():
    faulthandler.enable()
    gc.freeze()  # which spares each collection a walk over the imported modules
    gc.set_threshold(20_000)


def _call_in_child(_handler, function, args):
    try:
        return function(*args)
    except Exception as error:
        return outcome_of_error(error)


class Campaign:
    """A Campaign runs one kind of case. A seed that has passed in `log` is counted, not rerun."""

    def __init__(self, kind, target, timeout=120, shrink_seconds=60, log: Path | None = None):
        self._target, self._timeout, self._shrink_seconds = target, timeout, shrink_seconds
        self._kind, self._log, self._lock = kind, log, threading.Lock()
        lines = log.read_text().splitlines() if log and log.exists() else []
        self._records = {
            record["seed"]: record
            for record in map(json.loads, lines)
            if (record.get("kind", "programs"), record["target"]) == (kind.name, target)
        }

    def run(self, seeds, jobs=1):
        todo = iter([seed for seed in seeds if not self._has_passed(seed)])
        workers = [
            threading.Thread(target=self._work, args=[todo], daemon=True) for _ in range(jobs)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return Summary(self._kind, [self._records[seed] for seed in seeds])

    def _has_passed(self, seed):
        return seed in self._records and self._records[seed]["verdict"] not in FAILURES

    def _work(self, todo):
        with Sandbox(self._timeout) as sandbox:
            for seed in todo:
                start = time.monotonic()
                generate = self._kind.generate
                case = sandbox.call(generate, seed, self._target) if generate else seed
                if isinstance(case, Outcome):  # the generator itself failed
                    case, outcome = None, case
                else:
                    outcome = self._judge(case, sandbox)
                self._record(seed, outcome, time.monotonic() - start)
                if outcome.verdict in FAILURES:
                    self._report(seed, case, outcome, sandbox)

    def _judge(self, case, sandbox):
        found = sandbox.call(self._kind.check, case)
        return found if isinstance(found, Outcome) else Outcome("right", ran=frozenset(found or ()))

    def _record(self, seed, outcome, seconds):
        record = {"kind": self._kind.name, "target": self._target, "seed": seed}
        record |= {"verdict": outcome.verdict, "seconds": round(seconds, 2)}
        record |= {"detail": outcome.detail[-300:], "exercised": sorted(outcome.ran)}
        with self._lock:
            self._records[seed] = record
            if self._log:
                with self._log.open("a") as file:
                    print(json.dumps(record), file=file)
            if sys.stderr.isatty():
                print(f"seed {seed}", end="\r", file=sys.stderr)

    def _report(self, seed, case, outcome, sandbox):
        deadline = time.monotonic() + self._shrink_seconds

        def still_fails(smaller):
            nonlocal outcome
            if time.monotonic() > deadline:
                return False
            found = self._judge(smaller, sandbox)
            is_same = (found.verdict, found.cause) == (outcome.verdict, outcome.cause)
            outcome = found if is_same else outcome
            return is_same

        if case and outcome.verdict != "timed out":
            case = shrink(case, self._kind.edits, still_fails)
        lines = [f"Seed {seed} on {self._target}: {outcome.verdict}", *outcome.detail.splitlines()]
        print("".join(f"# {line}\n" for line in lines) + f"{case or ''}\n", flush=True)


class Summary:
    """A Summary counts a campaign's verdicts, and the features that its cases covered."""

    def __init__(self, kind, records):
        self.kind, self.cases = kind, len(records)
        self.verdicts = Counter(record["verdict"] for record in records)
        self.exercised = Counter(name for record in records for name in record["exercised"])
        self.failed_seeds = [r["seed"] for r in records if r["verdict"] in FAILURES]

    @property
    def accepted(self):
        """Returns the share of all cases that were accepted, ran and were right."""
        return self.verdicts["right"] / max(self.cases, 1)

    @property
    def passed(self):
        # A few cases say little about the share.
        has_enough = self.cases < 100 or self.accepted >= self.kind.min_accepted
        return has_enough and not self.failed_seeds

    def __str__(self):
        rows = {
            self.kind.name: f"{self.cases}, of which {self.accepted:.1%} were accepted and right",
            "verdicts": _counts(self.verdicts, ("right", "refused", "unchecked", *FAILURES)),
            **{row: _counts(self.exercised, names) for row, names in self.kind.features.items()},
            "failed seeds": " ".join(map(str, self.failed_seeds)) or "none",
        }
        return "\n".join(f"{name}: {row}" for name, row in rows.items())


def _counts(counter, names):
    return ", ".join(f"{name} {counter[name]}" for name in names)
