"""A kernel is a compiled function, for a CPU or a GPU, that Python can call and time."""

import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import NoReturn, Self

from tensorc.errors import ArgumentError

from .abi import FIRST_ERROR, HOST_CALL_FAILED, OUT_OF_MEMORY, Artifact
from .cpu.inline_cache import CachedCall
from .cpu.tensor_call import PackedCall
from .host_calls import take_failure


@dataclass(frozen=True)
class Timings:
    """A Timings is the result of timing a kernel, in seconds per call.

    Attributes:
        results: The mean time of each repeat.
    """

    results: tuple[float, ...]

    @property
    def mean(self) -> float:
        """The mean of the results."""
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        """The median of the results."""
        return statistics.median(self.results)

    @property
    def min(self) -> float:
        """The shortest of the results."""
        return min(self.results)

    @property
    def max(self) -> float:
        """The longest of the results."""
        return max(self.results)

    @property
    def std(self) -> float:
        """The population standard deviation of the results."""
        return statistics.pstdev(self.results)


@dataclass(frozen=True)
class TimingPlan:
    """A TimingPlan holds the arguments of `time_evaluator`, and repeats a run as they say."""

    number: int
    repeat: int
    min_repeat_ms: float

    def __post_init__(self) -> None:
        counts: dict[str, object] = {"number": self.number, "repeat": self.repeat}
        for name, count in counts.items():
            if not (isinstance(count, Integral) and 1 <= int(count) < 2**63):
                raise ArgumentError(f"{name} must be a positive integer, not {count!r}")
        min_ms: object = self.min_repeat_ms
        if not (isinstance(min_ms, Real) and 0 <= float(min_ms) < math.inf):
            raise ArgumentError(f"min_repeat_ms must be a number of 0 or more, not {min_ms!r}")

    def measure(self, run: Callable[[int], float]) -> Timings:
        """Times `run`, where `run(n)` makes n calls and returns the seconds that they took."""
        run(1)  # Warms the caches, the pool and the scratch memory.
        min_seconds = self.min_repeat_ms / 1000
        calls = int(self.number)
        results: list[float] = []
        while len(results) < self.repeat:
            seconds = run(calls)
            if seconds >= min_seconds:
                results.append(seconds / calls)
            else:
                # Aim a little high, so that noise doesn't waste the next run too.
                growth = 1.2 * min_seconds / seconds if seconds else 10
                calls = math.ceil(calls * growth)
        return Timings(tuple(results))


class Kernel(ABC):
    """A Kernel is a compiled function, as `tensorc.build` returns it.

    It takes every parameter in order, outputs included, and any number of threads may call it.
    Its code is loaded at the first call, so a kernel for another machine can be held and inspected.

    Attributes:
        entry_name: The name that it was built with.
    """

    default_source: str

    def __init__(self, artifact: Artifact, source: Callable[[str], str] | None = None) -> None:
        self.artifact = artifact
        self.entry_name: str = artifact.name
        self._source = source

    @abstractmethod
    def __call__(self, *args: object) -> None: ...

    def call_and_describe(self, args: tuple[object, ...]) -> CachedCall | None:
        """Makes the call, and returns what an `InlineCache` needs to repeat it, or None."""
        self(*args)
        return None

    def call_and_pack(self, args: tuple[object, ...]) -> PackedCall | None:
        """Makes the call, and returns its code and words if it used the arguments in place."""
        self(*args)
        return None

    def time_evaluator(
        self,
        name: str | None = None,
        device: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[..., Timings]:
        """Returns a function that takes the kernel's arguments and times it, as TVM's does.

        One call warms up first. A CPU kernel is timed in a native loop, and a GPU kernel by the
        device's events, without its copies. On a GPU, `cache_flush=True` also evicts the L2 cache
        before each call.

        Args:
            name: The kernel's `entry_name`, or None.
            device: The GPU to run on if all the arrays are on the host. A CPU kernel ignores it.
            number: The calls in each repeat, whose mean time is one result.
            repeat: The number of results.
            min_repeat_ms: The shortest time of a repeat. `number` grows until it lasts this long.
        """
        if name not in (None, self.entry_name):
            raise ArgumentError(f"this kernel's function is {self.entry_name!r}, not {name!r}")
        return partial(self._time, TimingPlan(number, repeat, min_repeat_ms), device)

    def get_source(self, kind: str | None = None) -> str:
        """Returns the kernel's generated code as text.

        Args:
            kind: `"ll"` or `"asm"` for a CPU. For a GPU it is the back end's language, such as
                `"cu"`, `"ptx"` or `"wgsl"`. By default it is the code that tensorc wrote.
        """
        if self._source is None:
            raise ArgumentError(f"{self.entry_name}: this kernel was loaded without its source")
        return self._source(self.default_source if kind is None else kind)

    def __copy__(self) -> Self:
        return self  # it never changes

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"the kernel {self.entry_name} can't be pickled, since it is code for this machine; "
            "pickle its operator, and ask that for the kernel again"
        )

    def __repr__(self) -> str:
        names = ", ".join(param.name for param in self.artifact.call_signature.params)
        return f"<Kernel {self.entry_name}({names}) for {self.artifact.target}>"

    @abstractmethod
    def _time(self, plan: TimingPlan, device: object, /, *args: object) -> Timings: ...

    def _failure(self, status: int, sizes: Mapping[str, int]) -> BaseException:
        return failure(self.artifact, self.entry_name, status, sizes)


def failure(artifact: Artifact, name: str, status: int, sizes: Mapping[str, int]) -> BaseException:
    """Returns the exception for the status of a failed call, whose message starts with `name`."""
    if status == HOST_CALL_FAILED and artifact.calls_host:
        return take_failure()
    context = sizes_suffix(sizes)
    if status == OUT_OF_MEMORY:
        return MemoryError(f"{name}: out of memory for scratch buffers{context}")
    if 0 <= status - FIRST_ERROR < len(artifact.errors):
        reason = artifact.errors[status - FIRST_ERROR]
        return ArgumentError(f"{name}: {reason}{context}")
    return RuntimeError(f"{name}: the kernel returned the unknown status {status}")


def sizes_suffix(sizes: Mapping[str, int]) -> str:
    """Returns the end of an error message, such as " (with N = 3)"."""
    listed = ", ".join(f"{name} = {n}" for name, n in sizes.items())
    return f" (with {listed})" if listed else ""
