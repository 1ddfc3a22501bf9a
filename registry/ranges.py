"""A range of sizes is tuned in pieces. Each has one kernel, in which only the ranged sizes vary.

A piece is stored as an ordinary workload. Its sizes are those that the search measured, and its
params give its bounds, so its records stay apart from those of that one shape.
"""

import itertools
import math
from collections.abc import Mapping
from typing import TypeAlias

from .params import describe
from .store import Trial, Workload
from .variant import Sizes, Variant

# The least and the greatest value of some sizes, by name.
Bounds: TypeAlias = Mapping[str, tuple[int, int]]

MAX_TRIED_SHAPES = 1 << 16  # of a piece, in asking whether a user's template suits them all


def all_bounds(variant: Variant, workload: Workload) -> Bounds:
    """Returns the bounds of every size in a piece. Those of a fixed size are equal."""
    low, high = (
        variant.complete_sizes(
            {**workload.sizes, **{n: e[end] for n, e in workload.ranges.items()}}
        )
        for end in (0, 1)
    )
    return {name: (low[name], high[name]) for name in low}


def fixed_sizes(bounds: Bounds) -> dict[str, int]:
    return {name: low for name, (low, high) in bounds.items() if low == high}


def contains(bounds: Bounds, sizes: Sizes) -> bool:
    return all(low <= sizes[name] <= high for name, (low, high) in bounds.items())


def overlaps(a: Bounds, b: Bounds) -> bool:
    return all(low <= b[name][1] and b[name][0] <= high for name, (low, high) in a.items())


def shape_count(bounds: Bounds) -> int:
    return math.prod(high - low + 1 for low, high in bounds.values())


def suited_throughout(variant: Variant, bounds: Bounds) -> Variant:
    """Returns a view of the variant whose templates suit every shape within the bounds."""
    general = variant.for_sizes(None)
    if not any(template.suits for template in variant.all_templates.values()):
        return general
    if variant.is_built_in:  # Its templates ask only for limits, and for multiples of a number.
        lengths = ({low, min(low + 1, high), high} for low, high in bounds.values())
        shapes = itertools.product(*lengths)
    elif shape_count(bounds) <= MAX_TRIED_SHAPES:
        shapes = itertools.product(*(range(low, high + 1) for low, high in bounds.values()))
    else:
        return general
    views = {variant.for_sizes(dict(zip(bounds, shape, strict=True))) for shape in shapes}
    everywhere = set.intersection(*(set(view.templates) for view in views))
    return next((view for view in views if set(view.templates) == everywhere), general)


def may_serve(workload: Workload, trial: Trial) -> bool:
    """Says whether calls may use a trial. In a piece, only finalists were checked at the ends."""
    return not workload.ranges or trial.final_round is not None


def describe_sizes(workload: Workload) -> str:
    """Returns a workload's sizes as words, such as `M=9..64 K=384`."""
    ranges = {name: f"{low}..{high}" for name, (low, high) in workload.ranges.items()}
    return describe({**workload.sizes, **ranges})


def describe_lengths(workload: Workload) -> str:
    """Returns where in its ranges a workload was measured, such as `M=29`."""
    return describe({name: workload.sizes[name] for name in workload.ranges})
