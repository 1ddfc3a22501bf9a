"""A workload whose sizes have ranges is cut into pieces, each of which is a task.

The cuts fall at powers of 8, so that ranges which overlap share their records, and wherever other
templates start to suit.
"""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import TypeAlias

from autotune.tuner.task import Task
from registry.operator import Operator
from registry.params import CONSTANT, Params
from registry.ranges import suited_throughout
from registry.store.records import LARGEST_SIZE
from registry.variant import Sizes, Variant
from tensorc import ArgumentError, Target

PIECE_RATIO = 8  # of a piece's greatest length to its least; it is squared for two ranges
MAX_TEMPLATE_CUTS = 4  # in one range
MAX_PIECES = 32

_RANGE = re.compile(r"(?<![\d.-])(\d+) *\.\. *(\d+)(?![\d.])")
_MEANT_AS_RANGE = re.compile(r"\.\.|^\d+ *([-–:…]|to) *\d+$|^range\(")

_Ends: TypeAlias = tuple[int, int]
# A length for each range. A size's range is known by its name, and one in a shape by its ends, so
# that `x=1..64x8 y=1..64x8` has one.
_Lengths: TypeAlias = Mapping[Hashable, int]
_Ranges: TypeAlias = Mapping[Hashable, _Ends]
_Resolve: TypeAlias = Callable[[_Lengths], tuple[Variant, Sizes]]


def tasks_of(
    op: Operator, values: Params, target: Target, threads: int, weight: float = 1.0
) -> list[Task]:
    """Returns the task for some sizes and axes, or if they have ranges, one for each piece."""
    ranges: dict[Hashable, _Ends] = {}

    def note(key: Hashable, ends: _Ends) -> int:
        return ranges.setdefault(key, ends)[0]

    def resolve(lengths: _Lengths) -> tuple[Variant, Sizes]:
        return op.resolve_sizes(_substituted(op, values, lambda key, _: lengths[key]), target)

    _substituted(op, values, note)
    pieces = cut_ranges(resolve, ranges)
    if len(pieces) > MAX_PIECES:
        raise ArgumentError(
            f"{op.name}: these ranges would take {len(pieces)} kernels, and the limit is "
            f"{MAX_PIECES}; narrow them, or give one size a single value"
        )
    return tasks_of_pieces(resolve, ranges, pieces, threads, weight)


def cut_ranges(resolve: _Resolve, ranges: _Ranges) -> list[_Ranges]:
    """Returns the pieces of some ranges. `resolve` gives the workload at a length of each."""
    cuts = [_cut(resolve, ranges, key) for key in ranges]
    return [dict(zip(ranges, ends, strict=True)) for ends in itertools.product(*cuts)]


def tasks_of_pieces(
    resolve: _Resolve, ranges: _Ranges, pieces: Sequence[_Ranges], threads: int, weight: float
) -> list[Task]:
    """Returns a task for each piece of the ranges. They share the weight."""
    lows = {key: low for key, (low, _) in ranges.items()}
    if all(low == high for low, high in ranges.values()):
        return [Task(*resolve(lows), threads, weight=weight)]
    varying = _varying(resolve, lows, {key: high for key, (_, high) in ranges.items()})
    # Short lengths count as the commoner, or the longest piece would get all of the time.
    shares = [math.prod(map(_awkward_length, piece.values())) ** -0.5 for piece in pieces]
    weights = [float(f"{weight * share / sum(shares):.3g}") for share in shares]
    return [_task(resolve, *one, varying, threads) for one in zip(pieces, weights, strict=True)]


def _substituted(op: Operator, values: Params, length: Callable[[Hashable, _Ends], int]) -> Params:
    """Returns the values with a length in place of each range."""
    axes = {CONSTANT, *(name for template in op.templates for name in template.axes)}

    def substitute(name: str, value: object) -> object:
        is_shape = op.is_shape(name)

        def pick(low: int, high: int) -> int:
            ends = _checked_ends(f"{op.name}: {name}", low, high)
            return length(ends if is_shape else name, ends)

        if name in axes and not is_shape:
            listed = (one for template in op.templates for one in template.axes.get(name, ()))
            is_range = isinstance(value, str) and _RANGE.fullmatch(value) and value not in listed
            if is_range or isinstance(value, range):
                raise ArgumentError(
                    f"{op.name}: only a size can have a range, and {name} isn't one"
                )
        elif isinstance(value, range):
            if value.step != 1:
                raise ArgumentError(
                    f"{op.name}: {name}: a range's step must be 1, not {value.step}"
                )
            return pick(value.start, value.stop - 1)
        elif isinstance(value, tuple | list) and is_shape:
            return tuple(substitute(name, part) for part in value)
        elif isinstance(value, str) and _MEANT_AS_RANGE.search(value):
            if value.startswith("const("):
                return value
            text = _RANGE.sub(lambda found: str(pick(int(found[1]), int(found[2]))), value)
            if _MEANT_AS_RANGE.search(text) or not (is_shape or text.isdecimal()):
                raise ArgumentError(
                    f"{op.name}: {name}={value} isn't a range of whole numbers, such as 1..512"
                )
            return int(text) if text.isdecimal() else text
        return value

    return {name: substitute(name, value) for name, value in values.items()}


def _checked_ends(what: str, low: int, high: int) -> _Ends:
    if high < low:
        raise ArgumentError(f"{what}: the range from {low} to {high} is empty")
    if low < 0 or not 1 <= high <= LARGEST_SIZE:
        raise ArgumentError(f"{what}: a range must lie within 1..2^48, not {low}..{high}")
    return max(low, 1), high  # an empty array needs no tuning


def _varying(resolve: _Resolve, lows: _Lengths, highs: _Lengths) -> set[str]:
    (_, low), (_, high) = resolve(lows), resolve(highs)
    return {name for name in low.keys() & high.keys() if low[name] != high[name]}


def _cut(resolve: _Resolve, ranges: Mapping[Hashable, _Ends], key: Hashable) -> list[_Ends]:
    """Returns the pieces of one range."""
    low, high = ranges[key]
    others = {other: ends[1] for other, ends in ranges.items()}
    variant_at = cache(lambda length: resolve({**others, key: length})[0])
    ratio = PIECE_RATIO ** len(ranges)
    powers = list(itertools.takewhile(high.__gt__, (ratio**n for n in itertools.count())))
    marks = [low, *(power for power in powers if power > low), high]
    found = (cut for pair in itertools.pairwise(marks) for cut in _changes(variant_at, *pair))
    changes = list(itertools.islice(found, MAX_TEMPLATE_CUTS + 1))
    if len(changes) > MAX_TEMPLATE_CUTS:  # the pieces get the templates that suit any shape
        changes = []
    # A length of 1 is always apart, as it broadcasts. Other cuts must be worth another kernel.
    near = [low - 1, *changes, high]
    useful = [p for p in powers if p == 1 or not any(p / 2 < other < 2 * p for other in near)]
    lasts = sorted({*changes, *(power for power in useful if power >= low), high})
    return [(before + 1, last) for before, last in itertools.pairwise([low - 1, *lasts])]


def _changes(variant_at: Callable[[int], Variant], low: int, high: int) -> Iterator[int]:
    """Yields lengths after which the variant or its templates change, as bisection finds them."""
    if variant_at(low) is variant_at(high):
        return
    if high == low + 1:
        yield low
        return
    middle = (low + high) // 2
    yield from _changes(variant_at, low, middle)
    yield from _changes(variant_at, middle, high)


def _awkward_length(ends: _Ends) -> int:
    """Returns a length near the geometric mean of the ends, which no small tile divides."""
    low, high = ends
    middle = math.isqrt(max(low, 1) * high)
    lengths = range(middle, high + 1)
    return next((n for n in lengths if n > 2 and all(n % p for p in (2, 3, 5, 7) if p < n)), middle)


def _task(
    resolve: _Resolve,
    piece: Mapping[Hashable, _Ends],
    weight: float,
    varying: set[str],
    threads: int,
) -> Task:
    picks: list[Callable[[_Ends], int]] = [min, _awkward_length, max]
    (first, low), (variant, sizes), (last, high) = (
        resolve({key: pick(ends) for key, ends in piece.items()}) for pick in picks
    )
    if not first.params == variant.params == last.params:
        raise ArgumentError(
            f"{variant.op} reads the value of a size that has a range, so no kernel serves several "
            "of its lengths; tune each of them"
        )
    bounds = {name: (low[name], high[name]) for name in sizes}
    ranges = {n: ends for n, ends in bounds.items() if n in varying or ends[0] != ends[1]}
    return Task(suited_throughout(variant, bounds), sizes, threads, weight=weight, ranges=ranges)
