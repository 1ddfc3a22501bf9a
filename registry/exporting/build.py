"""A library's kernels are compiled in a pool of forked workers.

A fork has every template, wherever it was defined, and runs no script's top level again. A fatal
error in LLVM, or a crash in a kernel, ends only the fork.
"""

import math
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from typing import NamedTuple, Protocol, TypeVar

from registry.errors import OperatorError
from registry.nearest import Source, sources_from
from registry.params import Params, describe
from registry.selection import Choice, choose, dispatch_table
from registry.space import Config, Preset
from registry.store import Store
from registry.template import Template
from registry.variant import NO_THREADS, Sizes, Variant
from tensorc import Target, TensorcError, get_num_threads
from tensorc.runtime import Dim, Signature, threads
from tensorc.support.worker import Worker, WorkerCrashed, WorkerPool, WorkerRaised
from tensorc.target import runs_here, smaller_cuda_gpu

from .conditions import ALWAYS, NEVER, all_of, exactly, traced, within
from .errors import ExportError
from .library import BuiltKernel, Kernels, Library, TypedEntry
from .plan import BASELINE
from .records import RecordFinder, tuned_shapes
from .verify import sample_call

MAX_WORKERS = 128  # Each takes five file descriptors, and the usual limit is 1,024.
MAX_PRESETS = 4  # of one template, each of which costs a kernel

_Result = TypeVar("_Result")
_Result_co = TypeVar("_Result_co", covariant=True)


@dataclass(frozen=True, eq=False)
class KernelJob:
    """A KernelJob chooses a config for one variant, target and shape, and compiles it."""

    variant: Variant
    target: int  # an index into the library's targets
    sizes: Sizes | None  # None for a generic kernel
    threads: int
    sources: list[Source]
    pinned: Choice | None = None  # by a tuned range, or by one of tvmop's names
    when: Dim = ALWAYS  # the condition on the sizes that it serves
    # A template that suits only those sizes, and the largest tuned shape that it suits.
    suited: tuple[Template, Sizes | None] | None = None
    preset: tuple[Template, Preset] | None = None  # what a template's default is at those sizes
    # If a sample call is wanted, these are the conditions of the kernels that go first.
    sample_avoids: Sequence[Dim] | None = None
    # A fallback is for a GPU that the user didn't name, so a template may refuse it.
    is_fallback: bool = False
    has_twin: bool = False  # which reads views in place

    def __str__(self) -> str:
        what = f"{self.variant} {describe(self.sizes or {})}".strip()
        return f"compiling {what} for '{self.variant.target}'"

    def run(self) -> BuiltKernel | None:
        """Returns None for a refused fallback, or a shape whose records failed or no longer fit."""
        try:
            return self._compile()
        except TensorcError:
            if self.is_fallback:
                return None
            raise

    def choose(self) -> Choice:
        return self._with_preset(self._choose_from_records())

    def _choose_from_records(self) -> Choice:
        variant = self.variant
        if not self.suited:
            return self.pinned or choose(variant, self.sizes, self.threads, self.sources)
        template, tuned = self.suited
        if tuned:
            choice = choose(variant, tuned, self.threads, self.sources)
            takes_all = choice.candidate.template in (template, *variant.templates.values())
            if takes_all and not variant.for_sizes(tuned).is_tuned_only(choice.candidate):
                return replace(choice, fixed=None)
        return Choice(replace(variant.default, template=template))

    def _with_preset(self, choice: Choice) -> Choice:
        candidate, record = choice.candidate, choice.record
        if not self.preset or self.preset[0] is not candidate.template:
            return choice
        preset = self.preset[1]
        if record:  # As in a call, a knob keeps its tuned value unless its default differs there.
            tuned = self.variant.complete_sizes(record.workload.sizes)
            theirs = _default_config(self.variant, candidate.template).presets(tuned)[0]
            preset = {name: value for name, value in preset.items() if value != theirs[name]}
        if candidate.values is None:
            candidate = replace(candidate, preset={**candidate.preset, **preset})
        else:
            candidate = replace(candidate, values={**candidate.values, **preset})
        return replace(choice, candidate=candidate)

    def _compile(self) -> BuiltKernel | None:
        variant, choice = self.variant, self.choose()
        if self.sizes and not choice.is_exact:
            return None
        candidate = choice.candidate
        compilation = variant.compiled(candidate, choice.fixed)
        artifact = compilation.artifact()
        if artifact.calls_host:
            raise OperatorError(f"{artifact.name} calls a Python function, so it can't be exported")
        avoids, params = self.sample_avoids, enumerate(artifact.signature.params)
        matrices = tuple(at for at, param in params if len(param.shape or ()) > 1)
        strided, twin = (self.has_twin and compilation.twin(matrices)) or ((), None)
        return BuiltKernel(
            self.target,
            self.sizes,
            self.when,
            candidate.template.name,
            candidate.values,
            choice.record,
            artifact,
            compilation.code_hash,
            None if avoids is None else sample_call(variant, artifact, self.when, avoids),
            strided,
            twin,
        )


class Build:
    """A Build is the list of jobs that compile a library's kernels."""

    def __init__(self, library: Library, stores: Sequence[Store]) -> None:
        self._library = library
        self._records = RecordFinder(sources_from(stores))
        self._runnable = set(filter(runs_here, library.targets))
        self._jobs_of_symbol: dict[str, list[KernelJob]] = {}
        shared: dict[object, list[KernelJob]] = {}  # Entries whose axes mean the same share jobs.
        for entry in library.typed + library.cuda:
            if (key := (entry.variants, entry.is_named)) not in shared:
                shared[key] = self._tuned_jobs(entry)
            self._jobs_of_symbol[entry.symbol] = shared[key]
        for alias in library.tvmop:
            if pinned := alias.pinned:
                jobs = [self._pinned_job(one, pinned) for one in alias.typed.variants]
                self._jobs_of_symbol[alias.symbol] = jobs
        self.jobs = list(dict.fromkeys(chain(*self._jobs_of_symbol.values())))

    def run(self, on_done: Callable[[int], object]) -> Kernels:
        """Compiles the kernels. `on_done` is told how many jobs have finished so far."""
        built = dict(zip(self.jobs, run_jobs(self.jobs, on_done), strict=True))
        kernels = {
            symbol: [kernel for job in jobs if (kernel := built[job])]
            for symbol, jobs in self._jobs_of_symbol.items()
        }
        self._add_fallbacks(kernels)
        for symbol, jobs in self._jobs_of_symbol.items():
            _check_signatures(jobs[0].variant, kernels[symbol])
        return kernels

    def _add_fallbacks(self, kernels: dict[str, list[BuiltKernel]]) -> None:
        """Adds a generic kernel for each GPU that would load an entry's but couldn't launch it."""
        wanted = [
            (entry.symbol, job)
            for entry in self._library.cuda
            for variant in entry.variants
            if (job := self._fallback_job(variant, kernels[entry.symbol]))
        ]
        built = run_jobs([job for _, job in wanted], lambda done: None)
        for (symbol, job), kernel in zip(wanted, built, strict=True):
            if kernel:
                # It packs constants in its own way, so a GPU that can run it must run no other.
                own = [one.target for one in kernels[symbol]]
                at = own.index(job.target) if job.variant.constants else len(own)
                kernels[symbol].insert(at, kernel)

    def _fallback_job(self, variant: Variant, kernels: list[BuiltKernel]) -> KernelJob | None:
        """Returns the job for a GPU with less shared memory, if the generic kernel needs more."""
        assert variant.target.gpu
        gpu = smaller_cuda_gpu(variant.target.gpu)
        if gpu is None:
            return None
        target, job = Target(f"cuda -arch={gpu.arch}"), self._job(variant, [])
        plan = next(k.artifact.plan for k in kernels if (k.target, k.when) == (job.target, ALWAYS))
        assert plan
        if plan.shared_bytes <= gpu.max_shared_bytes or target in self._library.targets:
            return None
        templates = [one for one in variant.all_templates.values() if one.serves(target)]
        if not templates:
            return None
        smaller = Variant(variant.namespace, templates, variant.params, target).for_sizes(None)
        sources = [source for source, _ in self._records.sources_for(smaller)]
        return replace(job, variant=smaller, sources=sources, is_fallback=True)

    def _job(self, variant: Variant, sources: list[Source]) -> KernelJob:
        thread_count = NO_THREADS if variant.target.gpu else get_num_threads()
        at = self._library.targets.index(variant.target)
        return KernelJob(variant, at, None, thread_count, sources)

    def _pinned_job(self, variant: Variant, pinned: Choice) -> KernelJob:
        candidate = replace(variant.default, values=pinned.candidate.values)
        return replace(self._job(variant, []), pinned=Choice(candidate))

    def _tuned_jobs(self, entry: TypedEntry) -> list[KernelJob]:
        jobs = []
        # One sample call checks an entry, on the target that the library would pick here.
        picked = next((one for one in entry.variants if one.target in self._runnable), None)
        for variant in entry.variants:
            own = self._jobs_on_target(variant, entry.is_named)
            for at, job in enumerate(own):
                avoids = [earlier.when for earlier in own[:at]]
                is_sampled = variant is picked and not job.sizes
                jobs.append(replace(job, sample_avoids=avoids) if is_sampled else job)
        return jobs

    def _jobs_on_target(self, variant: Variant, is_named: bool) -> list[KernelJob]:
        """Returns a variant's jobs, in the order that a call tries their kernels."""
        found = self._records.sources_for(variant)
        generic = self._job(variant.for_sizes(None), [source for source, _ in found])
        effort = _effort(generic, is_named, is_tuned=bool(found))
        generic = replace(generic, has_twin=effort.twins)
        shapes = tuned_shapes(variant, found)
        jobs = [replace(generic, sizes=sizes, when=exactly(sizes)) for sizes in shapes]
        if any(workload.ranges for _, workloads in found for workload in workloads):
            pieces = dispatch_table(generic.variant, generic.threads, generic.sources)
            jobs += [replace(generic, pinned=one, when=within(bounds)) for bounds, one in pieces]
        for job in chain(_suited_jobs(generic, shapes) if effort.templates else (), [generic]):
            split = _preset_jobs(job) if effort.presets else []
            is_last = job.when == ALWAYS  # No call would get past it.
            # The last one stays, in case a condition overflows and none of the presets' holds.
            jobs += [*split, job] if is_last or not split else split
            if is_last:
                break
        return jobs


class _Effort(NamedTuple):
    """An _Effort says which kernels a variant gets, besides its tuned ones and one for the rest."""

    templates: bool = False  # those that suit only some sizes
    presets: bool = False  # the defaults that depend on the sizes
    twins: bool = False  # which use views in place


def _effort(generic: KernelJob, is_named: bool, is_tuned: bool) -> _Effort:
    """Weighs the export's time against the speed of a variant, by how likely it is to be used."""
    variant = generic.variant
    is_built_in = variant.is_built_in  # Only its templates and configs are known to suit any shape.
    if variant.target.gpu:
        # More kernels may allocate, and then a graph couldn't capture a listed entry's plain call.
        return _Effort(templates=is_built_in and is_named, presets=is_built_in and is_named)
    if generic.target > 0 and variant.target == Target(BASELINE):
        return _Effort()
    # Only a DLPack entry is given strides, and an entry for constants has none.
    has_strides = not variant.constants
    if is_named or is_tuned:
        return _Effort(templates=is_built_in, presets=is_built_in and is_named, twins=has_strides)
    if is_built_in and (first := variant.inputs[0]).dtype == "float32":
        # A slice of a KV cache has four dimensions, and so has a view by heads.
        return _Effort(templates=True, twins=has_strides and len(first.shape or ()) == 4)
    return _Effort()


def _default_config(variant: Variant, template: Template) -> Config:
    if template is variant.default.template:
        return variant.default_instance.config
    return replace(variant.default, template=template).instantiate_default().config


def _preset_jobs(job: KernelJob) -> list[KernelJob]:
    """Returns a job for each default that a template has at some sizes, unless there are many."""
    variant = job.variant
    template = job.suited[0] if job.suited else variant.default.template
    config, sizes = _default_config(variant, template), variant.signature.sizes
    names = list(config.presets(dict.fromkeys(sizes, 1))[0])
    knobs = [config.space.knobs[name] for name in names]
    if not names or math.prod(map(len, knobs)) > MAX_PRESETS:
        return []

    def is_default(preset: Preset, at: Params) -> bool:
        return config.presets(at)[0] == preset

    jobs = []
    for entities in product(*(map(knob.entity, range(len(knob))) for knob in knobs)):
        preset = {name: one.to_json() for name, one in zip(names, entities, strict=True)}
        if (when := traced(partial(is_default, preset), {}, sizes)) != NEVER:
            jobs.append(replace(job, when=all_of([job.when, when]), preset=(template, preset)))
    return jobs


def _suited_jobs(generic: KernelJob, tuned: Sequence[Sizes]) -> Iterator[KernelJob]:
    """Yields a job for each template that an untuned call in Python prefers at some sizes."""
    variant = generic.variant
    for template in variant.all_templates.values():
        is_outranked = len(template.constant) < len(variant.default.template.constant)
        if not template.suits or template.name in variant.templates or is_outranked:
            continue
        axes = {**variant.params, **template.with_defaults(variant.params)}
        if (when := traced(template.suits, axes, variant.signature.sizes)) != NEVER:
            own = [one for one in tuned if variant.for_sizes(one).default.template is template]
            largest = max(own, key=lambda sizes: math.prod(sizes.values()), default=None)
            yield replace(generic, when=when, suited=(template, largest))


class Job(Protocol[_Result_co]):
    """A Job has a result that can be pickled, and its `str` says what it does."""

    def run(self) -> _Result_co: ...


def run_jobs(jobs: Sequence[Job[_Result]], on_done: Callable[[int], object]) -> list[_Result]:
    """Returns the jobs' results in order, and passes on their warnings and exceptions."""
    if not jobs:
        return []
    start = partial(Worker, lambda: jobs, fork=True, start_context=threads.unbound)
    results: dict[int, _Result] = {}
    with closing(WorkerPool(start, min(len(jobs), threads.usable_cores(), MAX_WORKERS))) as pool:
        running = {pool.submit(Worker.call, _run_in_fork, at): at for at in range(len(jobs))}
        for future in as_completed(running):
            at = running[future]
            results[at] = _job_result(jobs[at], future)
            on_done(len(results))
    return [results[at] for at in range(len(jobs))]


def _run_in_fork(jobs: Sequence[Job[object]], at: int) -> bytes:
    with warnings.catch_warnings(record=True) as warned:
        kernel = jobs[at].run()
    # The caller's thread must unpickle this, as a category may be in a module that it is importing.
    return pickle.dumps((kernel, [(str(one.message), one.category) for one in warned]))


def _job_result(job: Job[_Result], reply: Future[bytes]) -> _Result:
    error = reply.exception()
    if isinstance(error, WorkerCrashed):
        raise ExportError(f"{job} ended its process: {error.summary()}")
    if isinstance(error, WorkerRaised):
        return job.run()  # Here it raises the same exception, with its type and traceback.
    pair: tuple[_Result, list[tuple[str, type[Warning]]]] = pickle.loads(reply.result())
    kernel, warned = pair
    for message, category in warned:
        warnings.warn(message, category, stacklevel=2)
    return kernel


def _check_signatures(variant: Variant, kernels: Sequence[BuiltKernel]) -> None:
    def interface(signature: Signature) -> object:
        return [(p.dtype, p.shape, p.is_output) for p in signature.params], signature.sizes

    for kernel in kernels:
        if interface(kernel.artifact.call_signature) != interface(variant.signature):
            raise OperatorError(
                f"{variant} takes other arguments or sizes with the template "
                f"{kernel.template!r} on '{kernel.artifact.target}', so one entry can't serve both"
            )
