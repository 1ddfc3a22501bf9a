"""A runner checks and times built kernels. It needs no template, so it can be on any machine."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar, TypeVarTuple

from autotune.errors import TuningError
from registry.checking.case import Case
from registry.store import Status
from tensorc import CompileError, Target
from tensorc.runtime import Artifact
from tensorc.support.worker import WorkerError, WorkerRaised, WorkerTimeout

from .harness import Harness
from .results import RunResult
from .watchdog import Turns, hang_limit, is_watched, was_stopped
from .workers import start_worker

LOAD_SECONDS = 600.0

Result = TypeVar("Result")
Args = TypeVarTuple("Args")


class Runner(Protocol):
    """A Runner measures kernels on one kind of device, here or remotely."""

    @property
    def slots(self) -> int:
        """Returns how many kernels it can measure at once, away from the tuner's own cores."""

    def prepare(self, cases: Sequence[Case], threads: int) -> None:
        """Sets the workload that later kernels belong to. Nothing is in flight at that time."""

    def submit(
        self, artifact: Artifact, best_seconds: float | None, timeout: float
    ) -> Future[RunResult]:
        """Checks a kernel and then times it, only roughly if it is clearly slower than the best.

        The future fails, with a TuningError, only for a reason that isn't the kernel's.
        """

    def compare(
        self, artifacts: Sequence[Artifact], seconds: float, timeout: float
    ) -> list[RunResult]:
        """Times checked kernels interleaved, for about `seconds`. The timeout is for each."""

    def close(self) -> None: ...


class LocalRunner:
    """A LocalRunner measures in one worker on this machine."""

    slots = 0  # `submit` returns only when it is done, so nothing else runs beside a timing.

    def __init__(self, target: Target, env: Mapping[str, str] | None = None) -> None:
        self._worker = start_worker(Harness, str(target), env=env)
        self._is_gpu, self._is_watched = target.gpu is not None, is_watched(target)
        self._workload: tuple[Sequence[Case], int] = (), 1
        self._is_loaded = False

    def prepare(self, cases: Sequence[Case], threads: int) -> None:
        self._workload, self._is_loaded = (cases, threads), False

    def submit(
        self, artifact: Artifact, best_seconds: float | None, timeout: float
    ) -> Future[RunResult]:
        done: Future[RunResult] = Future()
        done.set_result(self.measure(artifact, best_seconds, timeout))
        return done

    def measure(self, artifact: Artifact, best_seconds: float | None, timeout: float) -> RunResult:
        limit = hang_limit(best_seconds) if self._is_watched and best_seconds else None
        try:
            result = self._call(Harness.measure, artifact, best_seconds, limit, timeout=timeout)
        except WorkerError as error:
            return _failure(error, timeout)
        if isinstance(result, str):
            return RunResult(Status.WRONG_ANSWER, error=result)
        return RunResult(Status.OK, result)

    def compare(
        self, artifacts: Sequence[Artifact], seconds: float, timeout: float
    ) -> list[RunResult]:
        if not artifacts:
            return []
        with TemporaryDirectory() as folder:
            turns = Turns(Path(folder, "turn"), timeout) if self._is_watched else None
            try:
                total = seconds + timeout * len(artifacts)
                return self._call(Harness.compare, artifacts, seconds, turns, timeout=total)
            except WorkerError as error:  # one of them fails only sometimes
                failure, at = _failure(error, timeout), turns.latest() if turns else None
        if at is None:  # only running them apart can tell which
            return [self.measure(artifact, None, timeout) for artifact in artifacts]
        others = self.compare([*artifacts[:at], *artifacts[at + 1 :]], seconds, timeout)
        return [*others[:at], failure, *others[at:]]

    def close(self) -> None:
        self._worker.close()

    def _call(
        self, method: Callable[[Harness, *Args], Result], *args: *Args, timeout: float
    ) -> Result:
        # Loading may be the last call before the worker is recycled.
        while self._worker.is_fresh() or not self._is_loaded:
            try:
                self._worker.call(Harness.load, *self._workload, timeout=LOAD_SECONDS)
                self._is_loaded = True
            except WorkerError as error:
                raise TuningError(f"the runner couldn't take the arrays: {error}") from error
        try:
            return self._worker.call(method, *args, timeout=timeout)
        except WorkerRaised:
            if self._is_gpu:  # A context that has faulted fails all that follows.
                self._worker.replace()
            raise


def _failure(error: WorkerError, timeout: float) -> RunResult:
    if was_stopped(error):
        return RunResult(Status.RUN_TIMEOUT, error="the kernel hangs, or is far slower than others")
    if isinstance(error, WorkerTimeout):
        message = f"checking and timing the kernel took more than {timeout:.3g} s"
        return RunResult(Status.RUN_TIMEOUT, error=message)
    # OpenCL's driver compiles a kernel only as it is loaded.
    if isinstance(error, WorkerRaised) and error.type_name == CompileError.__name__:
        return RunResult(Status.BUILD_ERROR, error=str(error))
    return RunResult(Status.RUN_ERROR, error=str(error))
