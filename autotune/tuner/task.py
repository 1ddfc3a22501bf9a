"""A task is one workload to tune, with its search space."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from autotune.search import Point, SearchSpace
from autotune.search.strategy import TransferData
from registry.checking.agreement import check_templates
from registry.checking.problem import Problem
from registry.ranges import Bounds, describe_sizes
from registry.space import JSON, Config, ConfigMismatch
from registry.store import Workload
from registry.variant import Candidate, Sizes, Variant


@dataclass(frozen=True, eq=False)
class Task:
    """A Task is a variant at one shape and thread count. What it derives is computed lazily.

    With `ranges` it is a piece of a range. Its kernels take any value of those sizes, and are
    searched at `sizes`.
    """

    variant: Variant
    sizes: Sizes
    threads: int
    examples: Sequence[object] = ()  # the caller's inputs and then its outputs, if any were given
    weight: float = 1.0  # how often it runs, beside the others that are tuned with it
    prior: Sequence[TransferData] = ()  # to learn from, besides what is stored
    ranges: Bounds = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.variant} {describe_sizes(self.workload)}".strip()

    @cached_property
    def workload(self) -> Workload:
        workload = self.variant.workload(self.sizes, self.threads)
        return workload.with_ranges(self.ranges) if self.ranges else workload

    @cached_property
    def fixed(self) -> Sizes:
        """Returns the sizes that are compiled into its kernels."""
        varying = {name for name, (low, high) in self.ranges.items() if low < high}
        return {name: size for name, size in self.sizes.items() if name not in varying}

    @cached_property
    def ends(self) -> list["Task"]:
        """Returns the tasks at the least and the greatest sizes of a piece, other than its own."""
        shapes = [{**self.sizes, **{n: e[end] for n, e in self.ranges.items()}} for end in (0, 1)]
        return [replace(self, sizes=shape) for shape in shapes if shape != self.sizes]

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace([config.space for config in self._collected])

    @cached_property
    def flops(self) -> float:
        return self._collected[0].flop or self.problem.properties.flops

    @cached_property
    def problem(self) -> Problem:
        return Problem.of(self.variant, self.sizes, self.examples)

    @cached_property
    def examples_hash(self) -> str | None:
        if not (examples := self.problem.inputs.examples):
            return None
        digest = hashlib.sha256()
        for example in examples:
            digest.update(np.asarray(example).tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def default(self) -> Candidate:
        return self.variant.default_for(self.sizes)

    @cached_property
    def default_config(self) -> Mapping[str, JSON]:
        return self.variant.default_values(self.default.template, self.sizes)

    def run_templates(self) -> None:
        """Runs the templates now, so that their errors come before any tuning."""
        _ = self.space, self.variant.compute_hashes, self.starting_points
        check_templates(self.variant, self.sizes)

    @cached_property
    def starting_points(self) -> list[Point]:
        """Returns the other algorithms' defaults and then all presets, where the space has them."""
        variant, sizes = self.variant, self.sizes
        first, *others = variant.templates.values()
        defaults = {t: variant.default_values(t, sizes) for t in others}
        points = [self.point(t.name, values) for t, values in defaults.items()]
        for template, values in {first: self.default_config, **defaults}.items():
            _, *presets = variant.presets(template, sizes)
            points += [self.point(template.name, {**values, **preset}) for preset in presets]
        return [point for point in dict.fromkeys(points) if point is not None]

    def candidate(self, point: Point) -> Candidate:
        template = list(self.variant.templates.values())[point.algorithm]
        values = self.space.get(point).to_dict()
        return replace(self.variant.default, template=template, values=values, sizes=self.sizes)

    def point(self, template: str, values: Mapping[str, JSON]) -> Point | None:
        """Returns the point with these knob values, or None if the space doesn't allow it."""
        algorithm = list(self.variant.templates).index(template)
        space = self.space.spaces[algorithm]
        if self.variant.lost_knobs(self.variant.templates[template], space, values):
            return None
        with suppress(ConfigMismatch):
            point = Point(algorithm, space.index_of(values))
            if self.space.is_allowed(point):
                return point
        return None

    @cached_property
    def _collected(self) -> list[Config]:
        return [self.variant.collect(one, self.sizes) for one in self.variant.templates.values()]
