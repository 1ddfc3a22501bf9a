"""A graph is compiled for each target apart, since the passes choose layouts that suit it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from autotune.graph.ir import Graph
from autotune.graph.lowering import lower
from autotune.graph.passes import optimize
from autotune.graph.passes.weight_quantization import WeightError, quantize_weights
from autotune.support.text import printable
from autotune.workloads.dimensions import Dimensions
from registry import databases
from registry.nearest import Source, sources_from
from registry.params import describe
from tensorc import ArgumentError, DeviceError, Target, TargetError, get_num_threads
from tensorc.runtime import total_memory

from .building import CompiledJobs, Options, build_program, choose_options
from .executor import Executor, executor_for
from .records import ModelStore
from .samples import SampleInputs


@dataclass(frozen=True)
class Request:
    """A Request holds what `compile` was asked for, on every target."""

    dims: Mapping[str, object] = field(default_factory=dict)
    threads: int = field(default_factory=get_num_threads)
    database: str | None = None  # None for those that calls read
    quantize: str | None = None
    has_probes: bool = False  # whether each layer that `quantize` rounds is an output too


class CompiledGraph:
    """A CompiledGraph is a graph's program for one target, with all that it was made from."""

    def __init__(self, graph: Graph, target: Target, request: Request) -> None:
        self.request = request
        self.graph = optimize(graph, target)
        self.weight_errors: list[WeightError] = []
        if request.quantize:
            how = request.quantize, target, request.has_probes
            self.graph, self.weight_errors = quantize_weights(self.graph, *how)
        self.plan = lower(self.graph, target)
        self.dimensions = Dimensions(self.plan, request.dims)
        _check_fits(self.dimensions, request.dims)
        self.options = self.stored_options()
        self._jobs: CompiledJobs = {}  # which its copies share
        self.program = build_program(self.plan, self.dimensions, self.options, self._jobs)

    def stored_options(self) -> Options:
        """Returns the configs that the records now give."""
        with _sources(self.request.database) as sources:
            return choose_options(self.plan, self.dimensions, self.request.threads, sources)

    def untuned_options(self) -> Options:
        """Returns the configs that it would have with an empty database."""
        return choose_options(self.plan, self.dimensions, self.request.threads, sources_from([]))

    def with_options(self, options: Options) -> Self:
        """Returns the same plan with these configs."""
        if options == self.options:
            return self
        other = copy(self)
        for cached in ("executor", "samples"):  # Both run the old program.
            vars(other).pop(cached, None)
        other.options = options
        other.program = build_program(self.plan, self.dimensions, options, self._jobs)
        return other

    @cached_property
    def executor(self) -> Executor:
        return executor_for(self.program)

    @cached_property
    def samples(self) -> SampleInputs:
        return SampleInputs(self.executor, self.dimensions)


def can_run(target: Target) -> bool:
    """Says whether this machine has the target's CPU or GPU."""
    try:
        target.check_runs_here()
    except (TargetError, DeviceError):
        return False
    return True


def _check_fits(dimensions: Dimensions, given: Mapping[str, object]) -> None:
    """Refuses dimensions at which the model could be neither timed nor checked here."""
    if (nbytes := dimensions.largest_tensor_bytes(dimensions.usual)) > (total := total_memory()):
        at = describe({**given, **dimensions.usual})
        raise ArgumentError(
            printable(f"at {at}, " * bool(at))
            + f"one tensor would take {nbytes / 2**30:,.0f} GiB, "
            + f"and this machine has {total / 2**30:,.0f} GiB"
        )


@contextmanager
def _sources(database: str | None) -> Iterator[list[Source]]:
    locations = [database] if database else [store.location for store in databases.stores()]
    with ExitStack() as stack:
        yield sources_from([stack.enter_context(ModelStore(one)) for one in locations])
