"""A budget limits a run's trials, time and threads, and sets the timeout of each step."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from autotune.errors import TuningError
from autotune.measure.watchdog import is_watched
from tensorc import ArgumentError, get_num_threads
from tensorc.runtime import threads

from .task import Task

DEFAULT_TRIALS = 64
DEFAULT_PATIENCE = 200

# Nothing is known yet when the default is built and run, so these are generous.
FIRST_BUILD_SECONDS = 120.0
FIRST_RUN_SECONDS = 30.0
SLOWEST_FLOPS = 2e7
SLOWEST_GPU_FLOPS = 5e9
SLOWEST_BYTES_PER_SECOND = 2e7  # at which the runner copies and compares arrays
# What every later step gets on top of its share, since a busy machine stalls.
GRACE_SECONDS = 10.0

# OpenCL's driver and the emulator compile a kernel as they load it, which is in the runner.
LOADING_SECONDS = 20.0
EMULATION_SLOWDOWN = 5

SECONDS_PER_FINALIST = 0.15
OVERTIME_SECONDS = 20.0  # beyond the budget, in which new workloads still get their defaults timed


class Budget:
    """A Budget allows `trials` for each workload and `seconds` for all, from when it is made."""

    def __init__(
        self,
        trials: int | None,
        seconds: float | None,
        patience: int | None = None,
        is_strict: bool = False,
    ) -> None:
        if patience is not None and not (_is_a(patience, Integral) and patience >= 0):
            raise ArgumentError(f"patience must be a whole number of trials, not {patience!r}")
        if trials is not None and not (_is_a(trials, Integral) and trials > 0):
            raise ArgumentError(f"trials must be a whole number above 0, not {trials!r}")
        if seconds is not None and not (_is_a(seconds, Real) and 0 < seconds < math.inf):
            raise ArgumentError(f"time must be a number of seconds above 0, not {seconds!r}")
        self.trials = DEFAULT_TRIALS if trials is None and seconds is None else trials
        self.seconds = seconds or math.inf
        # How many trials in a row may bring no gain.
        self.patience = DEFAULT_PATIENCE if patience is None else patience or math.inf
        self.is_strict = is_strict  # It has no overtime, so tasks are taken in the order given.
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def seconds_left(self) -> float:
        return self.seconds - self.elapsed

    def trials_left(self, done: int) -> float:
        return max(0, (self.trials or math.inf) - done)

    def fraction_used(self, done: int) -> float:
        return min(1.0, max(done / (self.trials or math.inf), self.elapsed / self.seconds))

    def build_limit(self, default_build_seconds: float) -> float:
        return self._grace + 10 * default_build_seconds

    def run_limit(self, task: Task, usual_seconds: float | None) -> float:
        """Returns the timeout for checking and timing a kernel whose call takes `usual_seconds`."""
        target, limit = task.variant.target, checking_seconds(task)
        if usual_seconds is None:
            rate = SLOWEST_GPU_FLOPS if is_watched(target) else SLOWEST_FLOPS
            limit += FIRST_RUN_SECONDS + task.flops / rate
        else:
            limit += self._grace + 50 * usual_seconds
        if target.emulated:
            return EMULATION_SLOWDOWN * limit + LOADING_SECONDS
        spec = target.gpu_spec
        return limit + LOADING_SECONDS if spec and spec.traits.compiles_at_load else limit

    def final_round_seconds(self, finalists: int, workloads: int) -> float:
        """Returns the time to aim at for one final round, when `workloads` share the budget."""
        return min(SECONDS_PER_FINALIST * finalists, self.seconds / 10 / workloads)

    @property
    def _grace(self) -> float:
        # One hang shouldn't use up a short time budget.
        return min(GRACE_SECONDS, max(1.0, self.seconds / 10))


def checking_seconds(task: Task) -> float:
    """Returns how long it may take to make a task's arrays, and to check a kernel on them."""
    return task.problem.nbytes / SLOWEST_BYTES_PER_SECOND


def thread_count(asked: int | None) -> int:
    """Returns the validated thread count, or by default the one that this process's calls use."""
    if asked is None:
        return get_num_threads()
    most = threads.MAX_THREADS
    if not (_is_a(asked, Integral) and 1 <= asked <= most):
        raise ArgumentError(f"threads must be a whole number from 1 to {most}, not {asked!r}")
    return int(asked)


@contextmanager
def template_time_limit() -> Iterator[None]:
    """Raises TuningError if a template that runs in the tuner's own process takes too long.

    It needs the alarm signal, so it holds only in the main thread, and only if that is unused.
    """
    is_free = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGALRM) == signal.SIG_DFL
        and not any(signal.getitimer(signal.ITIMER_REAL))
    )
    if not is_free:
        yield
        return
    limit = FIRST_BUILD_SECONDS

    def stop(*_: object) -> None:
        raise TuningError(f"a template took more than {limit:g} s with its default config")

    signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, limit, limit)  # again, should the first be caught
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _is_a(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
