"""Which kernels a variant gets: the ones that calls in Python would run."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorc import ArgumentError
from tensorc.runtime.artifact import Artifact

from ..errors import OperatorError, RecordWarning
from ..params import describe
from ..selection import Choice, Source, choose, tuned_workloads
from ..variant import Variant


@dataclass(frozen=True)
class BuiltKernel:
    choice: Choice
    artifact: Artifact
    code_hash: str


# A variant's are in the order of `choose_kernels`. An entry with a pinned config has its own.
Kernels: TypeAlias = Mapping[Variant | str, Sequence[BuiltKernel]]


def choose_kernels(variant: Variant, threads: int, sources: list[Source]) -> list[Choice]:
    """One for each tuned shape, and then the generic one."""
    shapes = {}
    for source in sources:
        for workload in tuned_workloads(variant, source.records):
            try:
                sizes = variant.complete(workload.sizes)
            except ArgumentError as error:
                skipped = f"skipped a record for {describe(workload.sizes)} in {source.name}"
                warnings.warn(f"{skipped}: {error}", RecordWarning, stacklevel=2)
            else:
                shapes[tuple(sizes.values())] = sizes
    # A shape whose records all failed, or no longer fit, isn't fixed.
    tuned = [choose(variant, shapes[key], threads, sources) for key in sorted(shapes)]
    return [*(choice for choice in tuned if choice.fixed), choose(variant, None, threads, sources)]


def build_kernel(choice: Choice) -> BuiltKernel:
    compilation = choice.candidate.instantiate().compile(choice.fixed)
    artifact = compilation.artifact()
    if artifact.calls_host:
        raise OperatorError(f"{artifact.name} calls a Python function, so it can't be exported")
    return BuiltKernel(choice, artifact, compilation.code_hash)
