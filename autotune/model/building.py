"""A plan becomes a program: its kernels are chosen and compiled, and its memory is laid out."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from autotune.graph.plan import Call, Operand, Plan, not_negative
from autotune.graph.sizes import at_least, from_dim
from autotune.workloads.dimensions import Dimensions, sizes_at
from autotune.workloads.plans import call_key
from registry.errors import OperatorError
from registry.exporting.build import run_jobs
from registry.exporting.records import RecordFinder
from registry.hoisting import HoistedCompilation
from registry.nearest import Source
from registry.params import describe, params_key
from registry.selection import Choice
from registry.variant import NO_THREADS, Variant
from tensorc import Target, dtypes, ir
from tensorc.runtime import Artifact, Dim, Packing, substitute_dim, threads

from .arena import Arena, plan_arena
from .choosing import Chooser, Option, view_of
from .program import Address, Kernel, Program, Step
from .weights import Weights

MIN_FORKED_JOBS = 6  # Fewer take less time than starting the workers does.

Options = dict[Hashable, list[Option]]  # by `call_key`


class _Compiled(NamedTuple):
    """A _Compiled is a kernel whose last parameters are the results of `packings`."""

    artifact: Artifact
    packings: tuple[Packing, ...]  # for this machine, whatever the target is
    unread: tuple[int, ...]


@dataclass(frozen=True)
class _Job:
    """A _Job compiles one config, as a twin if it has `views`. Equal jobs give the same code."""

    variant: Variant = field(compare=False)
    choice: Choice = field(compare=False)
    views: tuple[int, ...]
    key: Hashable

    @classmethod
    def of(cls, call: Call, choice: Choice) -> Self:
        variant, fixed = call.variant, frozenset((choice.fixed or {}).items())
        views = tuple(at for at, one in enumerate(call.operands) if one.strides is not None)
        key = variant.op, params_key(variant.params), choice.candidate.key, fixed
        return cls(variant, choice, views, key)

    def __str__(self) -> str:
        return f"compiling {self.variant.op} {describe(self.choice.fixed or {})}".strip()

    def run(self) -> _Compiled | None:
        """Returns None if the config can't take all the views."""
        compilation = self.variant.compiled(self.choice.candidate, self.choice.fixed)
        twin = compilation.twin(self.views) if self.views else None
        if self.views != (twin[0] if twin else ()):
            return None
        if not isinstance(compilation, HoistedCompilation):
            return _Compiled(twin[1] if twin else compilation.artifact(), (), ())
        here = Target()
        steps = compilation.steps if self.variant.target == here else compilation.steps_on(here)
        packings = tuple(step.packing for step in steps)
        artifact = twin[1] if twin else compilation.main_artifact()
        return _Compiled(artifact, packings, compilation.unread)


CompiledJobs = dict[_Job, _Compiled | None]


def choose_options(
    plan: Plan, dimensions: Dimensions, thread_count: int, sources: list[Source]
) -> Options:
    """Returns the configs of each distinct call, from the records in `sources` where it has any."""
    records = RecordFinder(sources)
    count = NO_THREADS if plan.target.gpu else thread_count
    calls = {call_key(call): call for call in plan.calls}
    return {key: Chooser(call, dimensions, count, records).options() for key, call in calls.items()}


def build_program(
    plan: Plan, dimensions: Dimensions, options: Options, compiled: CompiledJobs
) -> Program:
    """Returns the program that runs a plan with these configs. It adds new code to `compiled`."""
    wanted = (_Job.of(call, one.choice) for call in plan.calls for one in options[call_key(call)])
    compiled |= _run([job for job in dict.fromkeys(wanted) if job not in compiled])
    builder = _StepBuilder(plan, plan_arena(plan, dimensions.usual))
    steps = []
    for call in plan.calls:
        kernels = []
        for when, choice in options[call_key(call)]:
            if compiled[job := _Job.of(call, choice)] is None:  # The default may take the views.
                choice = _default_of(job, call, dimensions)
                job = _Job.of(call, choice)
                compiled[job] = compiled.get(job) or job.run()
            if (built := compiled[job]) is None:
                raise OperatorError(f"{job.variant.op} can't read a view, in {call.sources[0]}")
            kernels.append(builder.kernel(call, when, choice, built))
        steps.append(Step(call, tuple(kernels)))
    weights = tuple(builder.weights.arrays)
    return Program(_with_minimums(plan), tuple(steps), weights, builder.arena.nbytes)


def _default_of(job: _Job, call: Call, dimensions: Dimensions) -> Choice:
    view = view_of(job.variant, job.choice.candidate.template)
    return Choice(view.default_for(sizes_at(call, dimensions.usual)), job.choice.fixed)


def _run(jobs: Sequence[_Job]) -> CompiledJobs:
    # The first loads the compiler, which the forks then inherit.
    here = 1 if len(jobs) > MIN_FORKED_JOBS and threads.usable_cores() > 1 else len(jobs)
    results = [job.run() for job in jobs[:here]] + run_jobs(jobs[here:], lambda done: None)
    return dict(zip(jobs, results, strict=True))


def _with_minimums(plan: Plan) -> Plan:
    """Adds the requirement that no length is negative, as a window's count is in a tiny image."""
    variables = {name: ir.Var.new(name) for name in plan.dims}
    buffers = [*plan.outputs, *(one.buffer for call in plan.calls for one in call.operands)]
    lengths = [length for buffer in buffers for length in buffer.shape]
    lengths += [size for call in plan.calls for size in call.sizes.values()]
    doubtful = [n for n in dict.fromkeys(lengths) if not at_least(from_dim(n, variables), 0)]
    minimums = map(not_negative, doubtful)
    return replace(plan, requirements=tuple(dict.fromkeys([*plan.requirements, *minimums])))


class _StepBuilder:
    """A _StepBuilder gives kernels their arguments, and collects the weights that those need."""

    def __init__(self, plan: Plan, arena: Arena) -> None:
        self.arena, self.weights = arena, Weights()
        self._given = {one: Address("input", at) for at, one in enumerate(plan.inputs)}
        self._given |= {one: Address("output", at) for at, one in enumerate(plan.outputs)}

    def kernel(self, call: Call, when: Dim, choice: Choice, compiled: _Compiled) -> Kernel:
        artifact, operands = compiled.artifact, enumerate(call.operands)
        tensors = [None if at in compiled.unread else self._address(one) for at, one in operands]
        tensors += [Address("weight", self.weights.packed(one, call)) for one in compiled.packings]
        sizes = [call.sizes[name] for name in artifact.signature.sizes]
        sizes += [stride for one in call.operands for stride in one.strides or ()]
        when = substitute_dim(when, call.sizes)
        return Kernel(when, artifact, tuple(tensors), tuple(sizes), choice)

    def _address(self, operand: Operand) -> Address:
        buffer = operand.buffer
        offset = substitute_dim(("*", operand.offset, dtypes.itemsize(buffer.dtype)), {})
        if buffer.kind == "constant":
            return Address("weight", self.weights.plain(buffer), offset)
        if buffer.kind != "temporary":
            return self._given[buffer]._replace(offset=offset)
        start = self.arena.offsets[buffer]
        return Address("arena", 0, substitute_dim(("+", start, offset), {}) if offset else start)
