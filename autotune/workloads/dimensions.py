"""A model's dynamic dimensions have likely values, which its kernels are chosen and tuned for."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from autotune.graph.plan import Buffer, Call, Plan
from autotune.support.text import printable
from registry.ranges import Bounds
from registry.store.records import LARGEST_SIZE
from registry.variant import Sizes
from tensorc import ArgumentError, dtypes
from tensorc.runtime import Dim, evaluate_dim, names_in

# What is assumed of a dimension that is given no range: a batch, an image's side, or any other.
BATCH, IMAGE_SIDE, LENGTHS = (1, 1), (224, 224), (1, 256)
USUAL_LENGTH = 64  # or the nearest to it in a range
SAMPLE_RATIO = 4  # of each length in a sample to the one before
MAX_SAMPLES = 64
MAX_SEARCHED_LENGTH = 1024

Dims: TypeAlias = Mapping[str, int]  # a value for each of a plan's dimensions


class Dimensions:
    """Dimensions holds the likely values of a plan's dimensions.

    Attributes:
        ranges: The bounds of each dimension that is no formula of the others.
        limits: The greatest value of each that has one, such as a position table's length.
        assumed: The names of those that the user gave no range.
        samples: Values throughout the ranges that the model takes, the least first.
        usual: The one of those that stands for them all.
    """

    def __init__(self, plan: Plan, given: Mapping[str, object]) -> None:
        self._plan = plan
        stated = {n: _ends(n, one) for n, one in given.items() if isinstance(one, range)}
        self._formulas = _formulas(plan, stated)
        free = [name for name in plan.dims if name not in self._formulas]
        self.assumed = [name for name in free if name not in stated]
        self.limits = _limits(plan)
        self.ranges = {name: stated.get(name) or _assumed(plan, name) for name in free}
        for name, limit in self.limits.items():
            if name in stated and (low := stated[name][0]) > limit:
                why = f"the model takes at most {limit}, and the range starts at {low}"
                raise ArgumentError(printable(f"{name}: {why}"))
            if name in self.ranges:
                low, high = self.ranges[name]
                self.ranges[name] = min(low, limit), min(high, limit)
        buffers = [one.buffer for call in plan.calls for one in call.operands]
        self._lengths = {length for one in buffers for length in one.shape}
        self._types = {(one.dtype, one.shape) for one in (*plan.inputs, *buffers)}
        points = list(map(self.completed, self._points()))
        self.samples = list(filter(self.is_valid, points))
        if not self.samples:
            found = next(filter(self.is_valid, self._searched()), None)
            self.samples = [found] if found else points[-1:]
            self.ranges = {name: (self.samples[0][name],) * 2 for name in free}
        self.samples.sort(key=lambda dims: math.prod(length + 1 for length in dims.values()))
        self.usual = min(self.samples, key=_distance_from_usual)

    def completed(self, free: Dims) -> Dims:
        """Returns every dimension, from those that have ranges."""
        dims = dict(free)
        for name, formula in reversed(self._formulas.items()):
            dims[name] = evaluate_dim(formula, dims)
        return dims

    def is_valid(self, dims: Dims) -> bool:
        """Says whether the model takes these values."""
        pairs = self._plan.requirements
        agree = all(evaluate_dim(a, dims) == evaluate_dim(b, dims) for a, b in pairs)
        return agree and all(evaluate_dim(length, dims) >= 0 for length in self._lengths)

    def largest_tensor_bytes(self, dims: Dims) -> int:
        return max(
            (
                dtypes.itemsize(dtype) * math.prod(evaluate_dim(n, dims) for n in shape)
                for dtype, shape in self._types
            ),
            default=0,
        )

    def bounds(self, call: Call) -> Bounds:
        """Returns the least and the greatest of each of a call's sizes in the samples."""
        shapes = [sizes_at(call, dims) for dims in self.samples]
        return {n: (min(s[n] for s in shapes), max(s[n] for s in shapes)) for n in shapes[0]}

    def free_in(self, dim: Dim) -> set[str]:
        """Returns the dimensions with ranges that a length depends on."""
        found = (
            self.free_in(self._formulas[name]) if name in self._formulas else {name}
            for name in names_in(dim)
        )
        return set().union(*found)

    def _points(self) -> Iterator[Dims]:
        marks = [_marks(*ends) for ends in self.ranges.values()]
        points = list(itertools.islice(itertools.product(*marks), MAX_SAMPLES + 1))
        if len(points) > MAX_SAMPLES:  # They grow together instead.
            steps = range(max(map(len, marks)))
            points = [tuple(one[min(at, len(one) - 1)] for one in marks) for at in steps]
        return (dict(zip(self.ranges, point, strict=True)) for point in points)

    def _searched(self) -> Iterator[Dims]:
        """Yields one length for all that may vary, as some models take only certain multiples."""

        def unlikeliness(n: int) -> tuple[int, int]:
            missed = sum(not low <= n <= high for low, high in self.ranges.values() if low < high)
            return missed, abs(n - USUAL_LENGTH)

        for length in sorted(range(1, MAX_SEARCHED_LENGTH + 1), key=unlikeliness):
            ranges = self.ranges.items()
            yield self.completed({n: 1 if ends == BATCH else length for n, ends in ranges})
            yield self.completed(dict.fromkeys(self.ranges, length))


def sizes_at(call: Call, dims: Dims) -> Sizes:
    return {n: max(evaluate_dim(call.sizes[n], dims), 0) for n in call.variant.signature.sizes}


def _ends(name: str, lengths: range) -> tuple[int, int]:
    if not lengths or lengths.step != 1 or lengths.start < 0:
        raise ArgumentError(
            f"{name}: a range must hold some lengths of 0 or more in steps of 1, not {lengths}"
        )
    if lengths.stop - 1 > LARGEST_SIZE:
        raise ArgumentError(f"{name}: a range must end at 2^48 or less, not at {lengths.stop - 1}")
    return lengths.start, lengths.stop - 1


def _assumed(plan: Plan, name: str) -> tuple[int, int]:
    if name in ("height", "width"):
        return IMAGE_SIDE
    shapes = [one.shape for one in plan.inputs if name in one.shape]
    leads = all(len(shape) > 1 and name not in shape[1:] for shape in shapes)
    if leads or "batch" in name.lower():
        return BATCH
    return (0, LENGTHS[1]) if "past" in name.lower() else LENGTHS


def _limits(plan: Plan) -> dict[str, int]:
    """Returns the limits that requirements set, as `table[:n]` does if it must have `n` rows."""
    limits: dict[str, int] = {}
    for a, b in plan.requirements:
        for pair in ((a, b), (b, a)):
            match pair:
                case str(name), ("min", same, int(limit)) | ("min", int(limit), same):
                    if same == name:
                        limits[name] = min(limit, limits.get(name, limit))
    return limits


def _formulas(plan: Plan, stated: Bounds) -> dict[str, Dim]:
    """Returns the dimensions that must equal a formula, which reads only later ones of them."""
    sides = [pair for a, b in plan.requirements for pair in ((a, b), (b, a))]
    sides.sort(key=lambda pair: pair[0] in stated)
    formulas: dict[str, Dim] = {}
    for name, formula in [*sides, *_mask_lengths(plan)]:
        read = set(names_in(formula))
        if not isinstance(name, str) or name in formulas or name in read:
            continue
        if read.isdisjoint(formulas):
            formulas[name] = formula
        elif not any(name in names_in(other) for other in formulas.values()):
            formulas = {name: formula, **formulas}
    return formulas


def _mask_lengths(plan: Plan) -> Iterator[tuple[Dim, Dim]]:
    """Pairs the length of a decoder's mask with that of its new cache, which it is meant to equal.

    A model that only indexes its mask states no such requirement.
    """
    others = {length for one in plan.inputs if not is_mask(one) for length in one.shape}
    own = [one.shape[-1] for one in plan.inputs if one.shape and one.shape[-1] not in others]
    new = next((one.shape[1] for one in plan.inputs if one.shape[1:] and not is_mask(one)), 0)
    for length in dict.fromkeys(length for one in plan.outputs for length in one.shape):
        match length:
            case "+", a, b if {a, b} <= others:
                yield from ((name, length) for name in own)
            case "max", a, b:  # GroupQueryAttention's, whose past may have room to spare
                for name, past in ((a, b), (b, a)):
                    if name in own and past in others:
                        yield name, ("+", past, new)


def is_mask(buffer: Buffer) -> bool:
    return "mask" in buffer.name.lower()


def _marks(low: int, high: int) -> list[int]:
    powers = itertools.takewhile(high.__gt__, (SAMPLE_RATIO**n for n in itertools.count()))
    return sorted({low, high, *(power for power in powers if power > low)})


def _distance_from_usual(dims: Dims) -> float:
    return sum(abs(math.log((length + 1) / (USUAL_LENGTH + 1))) for length in dims.values())
