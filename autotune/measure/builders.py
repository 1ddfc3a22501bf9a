"""Builders are workers that run templates, references and the compiler, any of which may crash."""

import gc
import math
import time
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from typing import Protocol

from autotune.errors import UncheckableError, with_place
from registry.checking.case import Case
from registry.checking.problem import Problem, make_cases
from registry.space import InvalidConfig
from registry.store import Status
from registry.template import Instance, Template
from registry.variant import Candidate, Sizes
from tensorc import ScheduleError, Target, runtime
from tensorc.support import cache_disabled
from tensorc.support.worker import Worker, WorkerError, WorkerPool, WorkerTimeout

from .results import BuildResult, RunResult
from .workers import BLAS_THREAD_VARIABLES, script_sources, start_worker

MAX_BUILDERS = 8
IN_BUILDER = "_AUTOTUNE_IN_BUILDER"
CACHE_SECONDS = 120.0
GC_THRESHOLD = 50_000  # A build makes many objects, and few of them are garbage before it ends.

Features = Mapping[str, float]


class BuildTask(Protocol):
    """A BuildTask says which sizes and thread count to build candidates for."""

    @property
    def sizes(self) -> Sizes: ...

    @property
    def fixed(self) -> Sizes:
        """Returns the sizes to compile in, which leave out those that have a range."""

    @property
    def threads(self) -> int: ...


def reference_timeout(problem: Problem) -> float:
    """Returns the seconds to allow a reference, which may be plain loops and runs several times."""
    return 120 + problem.properties.flops / 2e6


class BuilderPool:
    """A BuilderPool builds candidates in parallel, with a worker on each core."""

    def __init__(self, templates: list[Template], target: Target, max_builds: int) -> None:
        self.count = max(1, min(runtime.threads.usable_cores(), MAX_BUILDERS, max_builds))
        env = {IN_BUILDER: "1"}
        if target.gpu:  # Its references are large, and its kernels don't need the cores.
            env |= dict.fromkeys(BLAS_THREAD_VARIABLES, str(runtime.threads.usable_cores()))
        # The templates go along, so that importing what they need counts as start-up.
        start = partial(start_worker, _Builder, templates, script_sources(templates), env=env)
        self._pool: WorkerPool[_Builder] = WorkerPool(start, self.count)

    def wait_ready(self) -> None:
        self._pool.wait_ready()

    def build(
        self,
        task: BuildTask,
        candidates: Sequence[Candidate],
        timeout: float,
        known: Set[str] = frozenset(),
    ) -> list[BuildResult]:
        """Builds them all, and returns once the cores are idle. Code in `known` is only hashed."""
        building = [self._pool.submit(self._build, task, one, timeout, known) for one in candidates]
        return [future.result() for future in building]

    def cache(self, task: BuildTask, candidate: Candidate) -> None:
        """Puts a candidate's code in the kernel cache, where a call will look for it."""
        build = partial(self._build, use_cache=True)
        self._pool.submit(build, task, candidate, CACHE_SECONDS, frozenset[str]()).result()

    def extract_features(
        self, task: BuildTask, candidates: Sequence[Candidate], timeout: float
    ) -> list[Features | None]:
        """Returns each one's loop features, or None if its template or its schedule is refused."""

        def extract(worker: Worker[_Builder], some: Sequence[Candidate]) -> list[Features | None]:
            request = some, task.sizes, task.threads
            try:
                return worker.call(_Builder.extract_features, *request, timeout=timeout)
            except WorkerError:
                return [{}] * len(some)  # A trial will tell which one is to blame.

        size = max(1, math.ceil(len(candidates) / self.count))
        chunks = [candidates[at : at + size] for at in range(0, len(candidates), size)]
        extracting = [self._pool.submit(extract, chunk) for chunk in chunks]
        return [features for future in extracting for features in future.result()]

    def make_cases(self, problem: Problem) -> Future[list[Case]]:
        """Starts computing the inputs and expected outputs that kernels are checked against."""

        def make(worker: Worker[_Builder]) -> list[Case]:
            timeout = reference_timeout(problem)
            try:
                cases = worker.call(_Builder.make_cases, problem, timeout=timeout)
            except WorkerError as error:
                cases = str(error)
            if isinstance(cases, str):
                op = problem.default.template.op
                oracle = "its reference" if problem.reference else "its unscheduled compute"
                raise UncheckableError(f"can't check {op}: {oracle} failed: {cases}")
            return cases

        return self._pool.submit(make)

    def close(self) -> None:
        self._pool.close()

    def _build(
        self,
        worker: "Worker[_Builder]",
        task: BuildTask,
        candidate: Candidate,
        timeout: float,
        known: Set[str],
        use_cache: bool = False,
    ) -> BuildResult:
        try:
            request = candidate, task.sizes, task.fixed, task.threads, known, use_cache
            return worker.call(_Builder.build, *request, timeout=timeout)
        except WorkerTimeout:
            message = f"the template and the compiler took more than {timeout:.3g} s"
            return BuildResult(failure=RunResult(Status.BUILD_TIMEOUT, error=message))
        except WorkerError as error:
            return BuildResult(failure=RunResult(Status.BUILD_ERROR, error=str(error)))


class _Builder:
    """A _Builder is the handler in each worker."""

    def __init__(self, *_unpickled_at_start_up: object) -> None:
        import tensorc.driver  # noqa: F401

        gc.set_threshold(GC_THRESHOLD)

    def build(
        self,
        candidate: Candidate,
        sizes: Sizes,
        fixed: Sizes,
        threads: int,
        known: Set[str],
        use_cache: bool,
    ) -> BuildResult:
        started = time.perf_counter()
        try:
            instance = candidate.instantiate()
            if instance.config.is_tuned_only and fixed != sizes:
                raise InvalidConfig("it runs only at a shape that it was tuned for, not in a range")
            compilation = instance.compile(fixed)
            # Losers would push kernels that are in use out of the cache.
            with nullcontext() if use_cache else cache_disabled():
                artifact = None if compilation.code_hash in known else compilation.artifact()
        except Exception as error:
            is_refusal = isinstance(error, InvalidConfig | ScheduleError)
            status = Status.INVALID_CONFIG if is_refusal else Status.BUILD_ERROR
            return BuildResult(failure=RunResult(status, error=with_place(error)))
        features = _features(lambda: instance, sizes, threads) or {}
        seconds = time.perf_counter() - started
        return BuildResult(compilation.code_hash, artifact, seconds, loops=features)

    def extract_features(
        self, candidates: Sequence[Candidate], sizes: Sizes, threads: int
    ) -> list[Features | None]:
        return [_features(candidate.instantiate, sizes, threads) for candidate in candidates]

    def make_cases(self, problem: Problem) -> list[Case] | str:
        try:
            with cache_disabled():
                return make_cases(problem)
        except Exception as error:
            return with_place(error)


def _features(instantiate: Callable[[], Instance], sizes: Sizes, threads: int) -> Features | None:
    from tensorc.analysis import extract_features

    try:
        one = instantiate()
        broadcast = one.template.broadcast
        timed = one.hoisted(sizes) if one.constants else one
        return extract_features(timed.schedule, timed.args, one.target, sizes, threads, broadcast)
    except (InvalidConfig, ScheduleError):
        return None
    except Exception:  # A build will report it, if it matters.
        return {}
