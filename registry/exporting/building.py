"""Lists the kernels that a library needs, and has them compiled."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorc import ArgumentError
from tensorc.runtime.signature import Signature
from tensorc.runtime.threads import get_num_threads

from ..errors import OperatorError, RecordWarning
from ..params import describe
from ..selection import Choice, Source, sources_from
from ..store import Store, Workload
from ..variant import NO_THREADS, Sizes, Variant
from .borrowing import Lender
from .cpu_features import runs_here
from .kernels import BuiltKernel, KernelJob, Kernels
from .library import Library, TypedEntry
from .workers import run_jobs


class Build:
    def __init__(self, library: Library, stores: Sequence[Store]) -> None:
        self._library = library
        self._lender = Lender(sources_from(stores))
        self._runnable = set(filter(runs_here, library.targets))
        self._jobs: list[KernelJob] = []
        self._owned: dict[str, tuple[TypedEntry, range]] = {}
        shared: dict[object, range] = {}  # Entries whose axes mean the same have one variant.
        for entry in library.typed + library.cuda:
            if entry.variants not in shared:
                shared[entry.variants] = self._add(self._tuned_jobs(entry))
            self._owned[entry.symbol] = entry, shared[entry.variants]
        for alias in library.tvmop:
            if pinned := alias.pinned:
                jobs = [self._pinned_job(one, pinned) for one in alias.typed.variants]
                self._owned[alias.symbol] = alias.typed, self._add(jobs)

    def __len__(self) -> int:
        return len(self._jobs)

    def run(self, on_done: Callable[[int], object]) -> Kernels:
        built = run_jobs(self._jobs, on_done)
        kernels = {}
        for symbol, (entry, span) in self._owned.items():
            kernels[symbol] = [kernel for at in span if (kernel := built[at])]
            _check_signatures(entry, kernels[symbol])
        return kernels

    def _add(self, jobs: list[KernelJob]) -> range:
        self._jobs += jobs
        return range(len(self._jobs) - len(jobs), len(self._jobs))

    def _job(self, variant: Variant, sources: list[Source]) -> KernelJob:
        threads = NO_THREADS if variant.target.gpu else get_num_threads()
        at = self._library.targets.index(variant.target)
        return KernelJob(variant, at, None, threads, sources)

    def _pinned_job(self, variant: Variant, pinned: Choice) -> KernelJob:
        candidate = replace(variant.default, values=pinned.candidate.values)
        return replace(self._job(variant, []), pinned=Choice(candidate))

    def _tuned_jobs(self, entry: TypedEntry) -> list[KernelJob]:
        jobs = []
        picked = next((one for one in entry.variants if one.target in self._runnable), None)
        for variant in entry.variants:
            found = self._lender.sources_for(variant)
            generic = self._job(variant, [source for source, _ in found])
            shapes = _tuned_shapes(variant, found)
            jobs += [replace(generic, sizes=sizes) for sizes in shapes]
            jobs.append(replace(generic, sample_avoids=shapes) if variant is picked else generic)
        return jobs


def _tuned_shapes(variant: Variant, found: list[tuple[Source, list[Workload]]]) -> list[Sizes]:
    shapes = {}
    for source, workloads in found:
        for workload in workloads:
            try:
                sizes = variant.complete(workload.sizes)
            except ArgumentError as error:
                skipped = f"skipped a record for {describe(workload.sizes)} in {source.name}"
                warnings.warn(f"{skipped}: {error}", RecordWarning, stacklevel=2)
            else:
                shapes[tuple(sizes.values())] = sizes
    # With no sizes at all, the generic kernel is the tuned one.
    return [shapes[key] for key in sorted(shapes) if key]


def _check_signatures(entry: TypedEntry, kernels: Sequence[BuiltKernel]) -> None:
    def interface(signature: Signature) -> object:
        return [(p.dtype, p.shape, p.is_output) for p in signature.params], signature.sizes

    for kernel in kernels:
        if interface(kernel.artifact.signature) != interface(entry.variant.signature):
            raise OperatorError(
                f"{entry.variant} takes other arguments or sizes with the template "
                f"{kernel.template!r} on '{kernel.artifact.target}', so one entry can't serve both"
            )
