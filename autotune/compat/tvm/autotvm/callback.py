"""Callbacks for `Tuner.tune`. Each is called with the tuner, some inputs and their results."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.compat.missing import missing_names
from tensorc import ArgumentError

from .measure import MeasureInput, MeasureResult
from .record import Log, check_protocol, write_pairs

Inputs = Sequence[MeasureInput]
Results = Sequence[MeasureResult]
Callback = Callable[[Any, Inputs, Results], object]

__getattr__ = missing_names(__name__)

_PREFIXES = " kMGTPEZY"


class LogToFile:
    """Appends to a log. A tuner calls it once, when the final round has given its times."""

    def __init__(self, file_out: Log, protocol: str = "json") -> None:
        check_protocol(protocol)
        self._log = file_out

    def __call__(self, tuner: Any, inputs: Inputs, results: Results) -> None:
        write_pairs(zip(inputs, results, strict=True), self._log, "a")


log_to_file = LogToFile


class Monitor:
    """Keeps each trial's FLOP/s and time."""

    def __init__(self) -> None:
        self.scores: list[float] = []
        self.timestamps: list[float] = []

    def __call__(self, tuner: Any, inputs: Inputs, results: Results) -> None:
        self.scores += map(flops_of, inputs, results)
        self.timestamps += [result.timestamp for result in results]

    def reset(self) -> None:
        self.scores, self.timestamps = [], []

    def trial_scores(self) -> Any:
        return np.array(self.scores)

    def trial_timestamps(self) -> Any:
        return np.array(self.timestamps)


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    """One line on standard output, which is rewritten after each trial."""
    unit, started, done = si_unit(si_prefix), time.monotonic(), 0

    def show(tuner: Any, inputs: Inputs, results: Results) -> None:
        nonlocal done
        done += len(inputs)
        latest, best = flops_of(inputs[-1], results[-1]) / unit, tuner.best_flops / unit
        sys.stdout.write(
            f"\r{prefix} Current/Best: {latest:7.2f}/{best:7.2f} {si_prefix}FLOPS"
            f" | Progress: ({done}/{total}) | {time.monotonic() - started:.2f} s"
            + " Done.\n"
            * (done == total)
        )
        sys.stdout.flush()

    return show


def flops_of(inp: MeasureInput, result: MeasureResult) -> float:
    return 0.0 if result.error_no else float(inp.task.flop / result.mean_cost)


def si_unit(prefix: str) -> float:
    if len(prefix) > 1 or prefix not in _PREFIXES:
        raise ArgumentError(f"si_prefix must be one of {_PREFIXES.strip()}, not {prefix!r}")
    return 1000.0 ** _PREFIXES.index(prefix)
