"""A call with dynamic sizes has several kernels, and a run takes the first that serves its sizes.

They are those of its tuned shapes and ranges, then the defaults that suit its likely sizes, and
last one for any size. All have the call's fixed sizes compiled in. Unlike a direct call, it never
borrows another shape's config, which nothing would have timed against the default.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from autotune.graph.plan import Call
from autotune.graph.sizes import at_least, from_dim
from autotune.workloads.dimensions import Dimensions, sizes_at
from registry.exporting.conditions import ALWAYS, all_of, exactly, holds, traced, within
from registry.exporting.records import RecordFinder, tuned_shapes
from registry.params import params_key
from registry.ranges import contains
from registry.selection import Choice, choose, dispatch_table
from registry.store import Workload
from registry.store.records import LARGEST_SIZE
from registry.template import Template
from registry.variant import Sizes, Variant
from tensorc import ir
from tensorc.runtime import Dim, substitute_dim

MAX_TUNED_SHAPES = 8  # of one call, besides the pieces of its ranges
MAX_PRESETS = 3  # of one template
OTHER_BATCH = 16  # what a generated kernel for any size expects of a size that is likely to be 1


class Option(NamedTuple):
    """An Option is a config, with the condition on its call's sizes under which it runs."""

    when: Dim
    choice: Choice


class Chooser:
    """A Chooser lists the options of one call."""

    def __init__(
        self, call: Call, dimensions: Dimensions, threads: int, records: RecordFinder
    ) -> None:
        self._variant, self._threads = call.variant.for_sizes(None), threads
        self._found = records.sources_for(self._variant)
        self._sources = [source for source, _ in self._found]
        sizes = {name: call.sizes[name] for name in call.variant.signature.sizes}
        self._fixed = {name: size for name, size in sizes.items() if isinstance(size, int)}
        self._free = [name for name in sizes if name not in self._fixed]
        self._likely = dimensions.bounds(call)
        self._usual = sizes_at(call, dimensions.usual)
        shapes = (sizes_at(call, dims) for dims in dimensions.samples)
        self._samples = list({tuple(shape.values()): shape for shape in shapes}.values())

    def options(self) -> list[Option]:
        """Returns the options in the order that a run tries them. The last always holds."""
        if not self._free:
            default = self._variant.for_sizes(self._fixed).default_for(self._fixed)
            return [Option(ALWAYS, self._tuned_at(self._fixed) or Choice(default, self._fixed))]
        return [*self._tuned_shapes(), *self._tuned_pieces(), *self._defaults()]

    def _defaults(self) -> Iterator[Option]:
        for template in _by_preference(self._variant):
            when = self._suits(template)
            is_last = self._always_holds(when)
            suited = self._variant.for_sizes
            own = [sizes for sizes in self._samples if suited(sizes).default.template is template]
            if own or is_last:
                yield from self._of_template(template, ALWAYS if is_last else when, own)
            if is_last:
                return
        yield Option(ALWAYS, Choice(self._variant.default, self._fixed))

    def _tuned_at(self, sizes: Sizes) -> Choice | None:
        stated = self._variant.stated_sizes(sizes)
        if not any(_holds(one, stated) for _, workloads in self._found for one in workloads):
            return None
        choice = choose(self._variant, sizes, self._threads, self._sources, sizes)
        is_own = choice.record and _holds(choice.record.workload, stated)
        return choice if is_own and self._suits_threads(choice) else None

    def _suits_threads(self, choice: Choice) -> bool:
        """Says whether a config may serve this thread count. One for a single thread is serial."""
        return self._threads == 1 or not (choice.record and choice.record.workload.threads == 1)

    def _tuned_shapes(self) -> Iterator[Option]:
        shapes = [s for s in tuned_shapes(self._variant, self._found) if contains(self._likely, s)]
        for sizes in shapes[:MAX_TUNED_SHAPES]:
            if (choice := self._tuned_at(sizes)) and choice.is_exact:
                yield Option(exactly({name: sizes[name] for name in self._free}), choice)

    def _tuned_pieces(self) -> Iterator[Option]:
        possible = dict.fromkeys(self._free, (0, LARGEST_SIZE))
        possible |= {name: (size, size) for name, size in self._fixed.items()}
        for bounds, choice in dispatch_table(self._variant, self._threads, self._sources, possible):
            if self._suits_threads(choice):
                when = within({name: bounds[name] for name in self._free})
                yield Option(when, replace(choice, fixed={**(choice.fixed or {}), **self._fixed}))

    def _suits(self, template: Template) -> Dim:
        if template.suits is None:
            return ALWAYS
        params = self._variant.params
        axes = {**params, **template.with_defaults(params), **self._fixed}
        return traced(template.suits, axes, self._free)

    def _always_holds(self, condition: Dim) -> bool:
        """Says whether a condition can be proved wherever some output has elements."""
        shapes = [param.shape or () for param in self._variant.outputs]
        positive = {name: ("+", name, 1) for name in self._free if all(name in s for s in shapes)}
        variables = {name: ir.Var.new(name) for name in self._free}
        return at_least(from_dim(substitute_dim(condition, positive), variables), 0)

    def _of_template(
        self, template: Template, when: Dim, samples: Sequence[Sizes]
    ) -> Iterator[Option]:
        """Yields a template's options for some samples, the last of which serves all it suits."""
        usual = self._usual if self._usual in samples or not samples else samples[-1]
        view = view_of(self._variant, template)
        if view.is_generated(template):
            ones = {name: 1 for name in self._free if self._likely[name] == (1, 1)}
            if ones and samples:  # A generated schedule gains much from having one loop fewer.
                choice = Choice(view.default_for(usual), self._fixed | ones)
                yield Option(all_of([when, exactly(ones)]), choice)
            usual = {**usual, **dict.fromkeys(ones, OTHER_BATCH)}
        else:
            by_preset: dict[str, list[Sizes]] = {}
            for sizes in samples:
                preset = view.presets(template, sizes)[0]
                by_preset.setdefault(params_key(preset), []).append(sizes)
            groups = [group for group in by_preset.values() if usual not in group]
            for group in groups[: MAX_PRESETS - 1]:
                if not holds(limits := self._limits(group), usual):
                    choice = Choice(view.default_for(group[-1]), self._fixed)
                    yield Option(all_of([when, limits]), choice)
        yield Option(when, Choice(view.default_for(usual), self._fixed))

    def _limits(self, samples: Sequence[Sizes]) -> Dim:
        """Returns the condition that no size is greater than in the samples, if any is likely."""
        highs = {name: max(sizes[name] for sizes in samples) for name in self._free}
        return within({n: (0, high) for n, high in highs.items() if high < self._likely[n][1]})


def _holds(workload: Workload, sizes: Sizes) -> bool:
    """Says whether a workload is of these sizes, or of a range that has them."""
    bounds = {name: (size, size) for name, size in workload.sizes.items()} | workload.ranges
    return bounds.keys() == sizes.keys() and contains(bounds, sizes)


def _by_preference(variant: Variant) -> list[Template]:
    """Returns the templates in the order in which `Variant.for_sizes` prefers those that suit."""
    picky = [template for template in variant.all_templates.values() if template.suits]
    general = [template for template in variant.templates.values() if not template.suits]
    return sorted(picky + general, key=lambda template: -len(template.constant))


def view_of(variant: Variant, template: Template) -> Variant:
    """Returns a view of the variant whose default is this template."""
    if template is variant.default.template:
        return variant
    return Variant(variant.namespace, [template], variant.params, variant.target)
