"""A Variant is an operator with a value for each axis, on one target. It compiles the kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, TypeVar

from tensorc import ArgumentError, Target
from tensorc.analysis import Access, compute_hash, output_accesses, same_compute
from tensorc.runtime import Param, Shape, Signature, bind_sizes, evaluate_dim

from .errors import OperatorError
from .params import CONSTANT, Params, describe, params_key
from .space import JSON, Config, ConfigSpace, OptionEntity, Preset
from .store import Trial, Workload
from .store.ranking import BUILT_IN_HASH, matches
from .template import BUILTIN, Instance, Template

if TYPE_CHECKING:
    from tensorc.driver import Compilation

Sizes = Mapping[str, int]
_Suits = Callable[[Params], object]
_T = TypeVar("_T")

MAX_CACHED_COMPILATIONS = 64
# A generated schedule builds several times faster for one shape than for any, and runs faster too.
# Only this many shapes get such a kernel untuned, so that a stream of shapes stops compiling.
MAX_SPECIALISED_SHAPES = 4
NO_THREADS = 0  # a GPU workload's thread count
CONFIG_HASH = "config_hash"  # a key of a trial's `extra`; see `Variant.config_hash`


def lru_slots(count: int) -> Callable[..., list[_T]]:
    """Returns an LRU cache that gives each key a list, for a value that needs more than its key."""
    return lru_cache(count)(lambda *key: [])


@dataclass(frozen=True)
class Candidate:
    """A Candidate is a template with one config, in a form that another process can build."""

    template: Template
    params: Params
    target: str
    # The knob values, or None for the untuned default, and the shape that they were chosen for.
    values: Mapping[str, JSON] | None = None
    sizes: Sizes = field(default_factory=dict)
    hints: Sizes | None = None  # for a generated schedule, if they aren't `sizes`
    preset: Preset = field(default_factory=dict)  # what the untuned default is at the call's sizes

    @property
    def key(self) -> tuple[Template, str]:
        """The key is a hashable value that tells this from the variant's other candidates."""
        fields = {"values": self.values, "sizes": self.sizes, "hints": self.hints}
        return self.template, params_key({**fields, "preset": self.preset})

    @property
    def axes(self) -> Params:
        """The axes are the params without their list of constants."""
        return self.template.axes_in(self.params)

    def instantiate(self) -> Instance:
        """Runs the template. Raises ConfigMismatch if it no longer has these knob values."""
        is_default = self.values is None
        config = Config(self.values, is_fallback=is_default, sizes=self.sizes, hints=self.hints)
        for name, value in self.preset.items():
            config[name] = OptionEntity(value)
        return self.template.run(self.params, Target(self.target), config)

    def instantiate_default(self) -> Instance:
        """Runs the template with its default config, even one that it refuses, for its compute."""
        config = Config(is_fallback=True, collecting=True)
        return self.template.run(self.params, Target(self.target), config, compute_only=True)


class Variant:
    """A Variant has one signature, and one or more templates, which are algorithms for it."""

    def __init__(
        self, namespace: str, templates: Sequence[Template], params: Params, target: Target
    ) -> None:
        self.namespace, self.op = namespace, templates[0].op
        self.params, self.target = params, target
        self.is_built_in = namespace == BUILTIN
        self.constants = templates[0].constants_in(params)  # the names of the constant inputs
        self.axes = templates[0].axes_in(params)  # the rest of the params
        self._offered = templates  # which may include some for other constants
        usable = [t for t in templates if set(t.constant) <= set(self.constants)]
        templates = usable or templates
        # The first template runs when nothing is tuned.
        self.templates = {template.name: template for template in templates}
        # Whether they are known to compute the same; see `checking.agreement`.
        self.templates_agree = self.is_built_in or (
            len(templates) == 1 and not templates[0].constant
        )
        self._has_default_compute: dict[Hashable, bool] = {}  # by candidate
        self._up_to_date: set[Hashable] = set()  # the records that `why_outdated` has passed
        # `for_sizes` makes views with some of the templates, which share these.
        self._specialised: set[Hashable] = set()  # the shapes with a kernel but no record
        self.all_templates = self.templates
        self._family: dict[tuple[str, ...], Variant] = {self.constants: self}  # by constants
        self._views: dict[tuple[Template, ...], Variant] = {tuple(templates): self}
        self._slot: Callable[..., list[Compilation]] = lru_slots(MAX_CACHED_COMPILATIONS)

    def __str__(self) -> str:
        return f"{self.op} {describe(self.params)}".strip()

    def for_sizes(self, sizes: Sizes | None) -> Variant:
        """Returns a view with the templates that suit these sizes, and then those that take any."""
        picky, general = self._by_pickiness
        suited = (
            [] if sizes is None else [t for t, suits, axes in picky if suits({**axes, **sizes})]
        )
        templates = suited + general or list(self.all_templates.values())
        chosen = tuple(sorted(templates, key=lambda t: -len(t.constant)))
        if chosen not in self._views:
            view = Variant(self.namespace, chosen, self.params, self.target)
            view.all_templates, view._views = self.all_templates, self._views
            view._slot, view._specialised = self._slot, self._specialised
            view._offered, view._family = self._offered, self._family
            self._views[chosen] = view
        return self._views[chosen]

    @cached_property
    def _by_pickiness(self) -> tuple[Sequence[tuple[Template, _Suits, Params]], list[Template]]:
        """Holds the templates that have a `suits`, with the axes that it takes, and the others."""
        templates = self.all_templates.values()
        constants = {CONSTANT: self.constants} if self.constants else {}
        picky = [
            (t, t.suits, t.with_defaults(self.params) | constants) for t in templates if t.suits
        ]
        general = [t for t in templates if t.suits is None]
        # Beside one for constants, another would keep a second copy of them.
        return picky, [t for t in general if t.constant] or general

    def with_constants(self, names: Collection[str]) -> Variant:
        """Returns the variant in which just these inputs are constants, with all its templates."""
        tensors = [param.name for param in self.inputs if param.shape is not None]
        if unknown := [name for name in names if name not in tensors]:
            raise ArgumentError(
                f"{self.op} has no input {unknown[0]!r} to be constant; it has {', '.join(tensors)}"
            )
        takes_them = self.default.template.takes_constants
        constants = tuple(name for name in tensors if name in names and takes_them)
        if constants not in self._family:
            params = {**self.axes, CONSTANT: constants} if constants else self.axes
            templates = sorted(self._offered, key=lambda template: -len(template.constant))
            variant = Variant(self.namespace, templates, params, self.target)
            variant._family = self._family
            if self.is_built_in:
                variant.signature = self.signature  # which spares running a template
            else:
                _ = variant.default_instances  # refuses a template with other arguments
            self._family.setdefault(constants, variant)
        return self._family[constants]

    # Configs and their kernels

    @cached_property
    def default(self) -> Candidate:
        return Candidate(next(iter(self.templates.values())), self.params, str(self.target))

    def default_for(self, hints: Sizes, template: Template | None = None) -> Candidate:
        """Returns a template's untuned default for these sizes, whose kernel takes any others."""
        template = template or self.default.template
        same = template, self.params, self.default.target
        if self.is_generated(template):
            return Candidate(*same, hints=hints)
        return Candidate(*same, preset=self.presets(template, hints)[0])

    def presets(self, template: Template, sizes: Sizes) -> Sequence[Preset]:
        return self._default_instance_of(template).config.presets(sizes)

    def default_values(self, template: Template, sizes: Sizes) -> dict[str, JSON]:
        """Returns the knob values of a template's untuned default at these sizes."""
        if not self.is_generated(template):
            first = self._default_instance_of(template).config.to_dict()
            return {**first, **self.presets(template, sizes)[0]}
        config = Config(is_fallback=True, collecting=True, hints=sizes)
        return template.run(self.params, self.target, config).config.to_dict()

    def is_generated(self, template: Template) -> bool:
        return self._default_instance_of(template).is_generated

    def is_tuned_only(self, candidate: Candidate) -> bool:
        """Returns whether a config may run only at the shape and on the device of its record."""
        default = self._default_instance_of(candidate.template)
        return (candidate.instantiate() if default.is_generated else default).config.is_tuned_only

    def may_specialise(self, template: Template, sizes: Sizes) -> bool:
        """Returns whether a shape that has no record still gets a kernel of its own."""
        has_room = len(self._specialised) < MAX_SPECIALISED_SHAPES
        is_known = frozenset(sizes.items()) in self._specialised
        return self.is_generated(template) and (has_room or is_known)

    def note_specialised(self, sizes: Sizes) -> None:
        self._specialised.add(frozenset(sizes.items()))

    def _default_instance_of(self, template: Template) -> Instance:
        if template is self.default.template:  # the others needn't run
            return self.default_instance
        return self.default_instances[template.name]

    @cached_property
    def default_instance(self) -> Instance:
        return self.default.instantiate_default()

    @cached_property
    def default_instances(self) -> dict[str, Instance]:
        """Maps each template's name to its instance under the default config."""
        first, *others = self.templates
        instances = {first: self.default_instance}
        for name in others:
            candidate = replace(self.default, template=self.templates[name])
            instances[name] = candidate.instantiate_default()
            if _interface(instances[name].signature) != _interface(self.signature):
                raise OperatorError(
                    f"{self}: the templates {first!r} and {name!r} "
                    "differ in their arguments' dtypes, shapes or size names"
                )
        return instances

    def collect(self, template: Template, sizes: Sizes) -> Config:
        """Returns a config that knows the template's whole space and flop count at these sizes."""
        return template.run(self.params, self.target, Config(sizes=sizes, collecting=True)).config

    def space(self, template: Template, sizes: Sizes) -> ConfigSpace:
        return self.collect(template, sizes).space

    def candidate(self, trial: Trial, sizes: Sizes) -> Candidate:
        """Returns the config of a stored trial that was made at these sizes."""
        template = self.templates[trial.template]
        if trial.is_default:
            default = self.default_for(sizes, template)
            # What was measured still runs, even if the default's preset has changed since.
            preset = {name: trial.config.get(name, now) for name, now in default.preset.items()}
            return replace(default, preset=preset)
        return replace(self.default, template=template, values=trial.config, sizes=sizes)

    def borrowed(self, candidate: Candidate, tuned: Sizes, sizes: Sizes) -> Candidate:
        """Returns a tuned shape's config, but for the knobs whose default differs at `sizes`."""
        theirs, ours = (self.presets(candidate.template, one)[0] for one in (tuned, sizes))
        changed = {name: value for name, value in ours.items() if value != theirs[name]}
        if candidate.values is None:
            return replace(candidate, preset={**candidate.preset, **changed})
        return replace(candidate, values={**candidate.values, **changed})

    def compiled(self, candidate: Candidate, fixed: Sizes | None) -> Compilation:
        """Returns the candidate lowered for the `fixed` sizes, or with None for any."""
        if not (slot := self._slot(self._kernel_key(candidate, fixed))):
            slot.append(candidate.instantiate().compile(fixed, use_schedule_cache=True))
        return slot[0]

    def _kernel_key(self, candidate: Candidate, fixed: Sizes | None) -> Hashable:
        if self.is_built_in and fixed is None:  # one kernel serves all shapes with these values
            candidate = replace(candidate, sizes={})
        return candidate.key, None if fixed is None else frozenset(fixed.items())

    # Arguments and sizes

    @cached_property
    def signature(self) -> Signature:
        signature = self.default_instance.signature
        if shared := sorted(self.params.keys() & set(signature.sizes)):
            raise OperatorError(f"{self.op}: {shared[0]!r} names both an axis and a size")
        if not any(param.is_output for param in signature.params):
            raise OperatorError(f"{self.op}: the template's arguments include no computed tensor")
        return signature

    @cached_property
    def inputs(self) -> list[Param]:
        return [param for param in self.signature.params if not param.is_output]

    @cached_property
    def outputs(self) -> list[Param]:
        return [param for param in self.signature.params if param.is_output]

    def in_order(self, inputs: Sequence[_T], outputs: Sequence[_T]) -> list[_T]:
        """Merges an item for each input and one for each output into the parameters' order."""
        sides = iter(inputs), iter(outputs)
        return [next(sides[param.is_output]) for param in self.signature.params]

    @cached_property
    def declared_sizes(self) -> list[str]:
        """Lists the sizes that the template named, without those that broadcasting added."""
        added = dict(self.signature.broadcasts)
        return [name for name in self.signature.sizes if name not in added]

    def sizes_of(self, shapes: Sequence[Shape], known: Sizes | None = None) -> dict[str, int]:
        """Returns every size, from a shape (or None) for each parameter and the `known` sizes."""
        known = dict(known or {})
        if unknown := sorted(known.keys() - set(self.signature.sizes)):
            names = ", ".join([*self.declared_sizes, *self.params]) or "none"
            raise ArgumentError(f"{self.op} has no size or axis {unknown[0]!r}; it has {names}")
        try:
            sizes = bind_sizes(self.signature, shapes, known)
            # A dimension broadcasts only if it was said to.
            for own, full in self.signature.broadcasts:
                if own not in sizes and all(name in sizes for name in self.declared_sizes):
                    sizes[own] = evaluate_dim(full, sizes)
        except ArgumentError as error:
            raise ArgumentError(f"{self.op}: {error}") from None
        if missing := [name for name in self.declared_sizes if name not in sizes]:
            has_arrays = any(shape is not None for shape in shapes)
            hint = "pass out=, since the inputs don't fix" if has_arrays else "give a value for"
            raise ArgumentError(f"{self.op}: {hint} {', '.join(missing)}")
        return {name: sizes[name] for name in self.signature.sizes}

    def complete_sizes(self, sizes: Sizes) -> dict[str, int]:
        """Returns every size, from those that a user or a record gives."""
        return self.sizes_of([None] * len(self.signature.params), sizes)

    def output_shapes(self, sizes: Sizes) -> list[list[int]]:
        shapes = [[evaluate_dim(dim, sizes) for dim in param.shape or ()] for param in self.outputs]
        if any(length < 0 for shape in shapes for length in shape):
            raise ArgumentError(f"{self.op}: the inputs are too small: {describe(sizes)}")
        return shapes

    @cached_property
    def output_accesses(self) -> list[Access]:
        if self.is_built_in:  # softmax's script reads old contents, but only to discard them
            return [Access.OVERWRITES] * len(self.outputs)
        return output_accesses(self.default_instance.args)

    @property
    def needs_zeros(self) -> bool:
        """Says whether a new output must start as zeros, as a script may leave some unwritten."""
        return any(access is not Access.OVERWRITES for access in self.output_accesses)

    @property
    def updated_outputs(self) -> list[str]:
        """Lists the names of the outputs that are updated in place."""
        outputs = zip(self.outputs, self.output_accesses, strict=True)
        return [param.name for param, access in outputs if access is Access.UPDATES]

    def require_out(self) -> None:
        """Raises ArgumentError if a call can't allocate its outputs."""
        if updated := self.updated_outputs:
            raise ArgumentError(
                f"{self.op} reads its output {updated[0]} before it writes it; "
                "pass the array to update as out="
            )

    # Which records apply

    def workload(self, sizes: Sizes, threads: int) -> Workload:
        """Returns the key of the records for these sizes, on this variant's device."""
        target = self.target
        where = target.kind, target.device_name, NO_THREADS if target.gpu else threads
        return Workload(self.namespace, self.op, self.params, self.stated_sizes(sizes), *where)

    def stated_sizes(self, sizes: Sizes) -> Sizes:
        """Returns the sizes as a workload has them, without the lengths that don't broadcast."""
        broadcasts = self.signature.broadcasts
        implied = {own for own, full in broadcasts if sizes[own] == evaluate_dim(full, sizes)}
        return {name: value for name, value in sizes.items() if name not in implied}

    @cached_property
    def instance_hashes(self) -> dict[str, str]:
        """Maps each template's name to the hash of its compute."""
        return {name: compute_hash(i.args) for name, i in self.default_instances.items()}

    @cached_property
    def compute_hashes(self) -> dict[str, str]:
        """Maps each template's name to the hash that its records must have to apply."""
        if self.is_built_in:
            return dict.fromkeys(self.templates, BUILT_IN_HASH)
        return self.instance_hashes

    def applies(self, trial: Trial) -> bool:
        """Returns whether a stored trial was made for what its template computes now."""
        return matches(trial.template, trial.compute_hash, self.compute_hashes)

    def why_outdated(self, candidate: Candidate, fixed: Sizes | None, trial: Trial) -> str | None:
        """Returns why the template no longer takes a trial's config, if so. It may also raise."""
        stored_hash = trial.extra.get(CONFIG_HASH)
        key = self._kernel_key(candidate, fixed), repr(stored_hash)
        if candidate.values is None or key in self._up_to_date:
            return None
        if not candidate.instantiate().config.is_allowed():
            return "the template's filter now rejects its config"
        if self.is_generated(candidate.template):
            space = self.space(candidate.template, candidate.sizes)
            if lost := self.lost_knobs(candidate.template, space, candidate.values):
                return f"its generated schedule no longer has the knob {lost[0]!r}; tune it again"
        if stored_hash is not None and self.config_hash(candidate) not in (None, stored_hash):
            return "with its config, the template now computes something else; tune it again"
        self._up_to_date.add(key)
        return None

    def lost_knobs(
        self, template: Template, space: ConfigSpace, values: Mapping[str, JSON]
    ) -> list[str]:
        """Returns the knobs that void a stored config, as other rules made its schedule."""
        lost = [name for name in values if name not in space.knobs]
        return lost if lost and self.is_generated(template) else []

    def config_hash(self, candidate: Candidate) -> str | None:
        """Returns the hash of a config's own compute, where the template's doesn't cover that."""
        if self.is_built_in or candidate.values is None or self.has_default_compute(candidate):
            return None
        return compute_hash(candidate.instantiate().args)

    def has_default_compute(self, candidate: Candidate) -> bool:
        """Returns whether a config provably changes only the schedule, and so suits any shape."""
        if (same := self._has_default_compute.get(candidate.key)) is None:
            same = same_compute(candidate.instantiate().args, self.default_instance.args)
            self._has_default_compute[candidate.key] = same
        return same

    def is_stale(self) -> bool:
        """Returns whether a default template that has run would now compute something else."""
        views = [view for variant in self._family.values() for view in variant._views.values()]
        have_run = [view for view in views if "default_instance" in vars(view)]
        return not self.is_built_in and any(view._compute_has_changed() for view in have_run)

    def _compute_has_changed(self) -> bool:
        now = self.default.instantiate_default().args
        if same_compute(self.default_instance.args, now):
            return False
        # One that differs on every run, as with a random constant, would never stop being stale.
        return same_compute(now, self.default.instantiate_default().args)


def _interface(signature: Signature) -> object:
    return [(param.dtype, param.shape, param.is_output) for param in signature.params]
