"""The watchdog ends a runner's worker a few seconds into a GPU kernel that hangs.

A run's own timeout is longer, as it must allow for copying and comparing large arrays on a busy
host. The watchdog covers only the waits for the device.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensorc import Target
from tensorc.support.worker import WorkerCrashed, WorkerError

from .timing import Timer

HANG_SECONDS = 3.0
HANG_SLOWDOWN = 100


def is_watched(target: Target) -> bool:
    """Returns whether a call only waits for a real GPU. A first call on others also compiles."""
    spec = target.gpu_spec
    return spec is not None and not (spec.emulated or spec.traits.compiles_at_load)


def hang_limit(usual_seconds: float) -> float:
    return HANG_SECONDS + HANG_SLOWDOWN * usual_seconds


@contextmanager
def watchdog(seconds: float | None) -> Iterator[None]:
    """Ends this process if the block takes that long. With None, it does nothing."""
    if seconds is None:
        yield
        return
    # The signal's default action needs no Python, so it works inside a driver that holds the GIL.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def was_stopped(error: WorkerError) -> bool:
    """Returns whether the watchdog is why a call to a worker failed."""
    return isinstance(error, WorkerCrashed) and error.returncode == -signal.SIGALRM


@dataclass(frozen=True)
class Turns:
    """Turns watches the timers of a comparison. Its file says whose turn a dead worker was in."""

    file: Path
    first_limit: float  # of a timer whose time isn't known yet

    def watched(self, position: int, timer: Timer) -> Timer:
        limit = self.first_limit

        def take_turn() -> float:
            nonlocal limit
            self.file.write_text(str(position))
            with watchdog(limit):
                seconds = timer()
            limit = hang_limit(seconds)
            return seconds

        return take_turn

    def latest(self) -> int | None:
        text = self.file.read_text() if self.file.exists() else ""
        return int(text) if text else None
