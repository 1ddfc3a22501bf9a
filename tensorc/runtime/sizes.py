"""A call's symbolic sizes are inferred from the shapes of its arguments, and then checked.

`plan_sizes` orders that work as steps. `bind_sizes` runs them, and an export prints them as C.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from tensorc.errors import ArgumentError

from .abi import Dim, Signature

# A tensor's shape, an integer scalar's value, or None for a parameter that says nothing.
Shape: TypeAlias = tuple[int, ...] | int | None

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Length:
    """A Length is a number that a call provides, with the `dim` that it has to equal."""

    param: int
    axis: int | None  # None for a scalar's value
    dim: Dim


@dataclass(frozen=True)
class SolveSize:
    """A SolveSize sets `size = (length - offset) // scale`, and fails if that is negative."""

    size: str
    length: Length
    scale: Dim
    offset: Dim


@dataclass(frozen=True)
class BroadcastSize:
    """A BroadcastSize sets `size` to the first of `owns` that isn't 1, or else to 1."""

    size: str
    owns: tuple[str, ...]


@dataclass(frozen=True)
class CheckLength:
    """A CheckLength checks that a length equals its `dim`."""

    length: Length


@dataclass(frozen=True)
class CheckBroadcast:
    """A CheckBroadcast checks that `own` equals `full` or is 1."""

    own: str
    full: Dim


Step: TypeAlias = SolveSize | BroadcastSize | CheckLength | CheckBroadcast


def plan_sizes(
    signature: Signature, given: Sequence[bool], known: Iterable[str] = ()
) -> list[Step]:
    """Returns the steps for a call that has the parameters marked in `given`.

    The sizes in `known` and in `signature.fixed` have their values before the first step.
    A size that no step sets can't be determined.
    """
    found = {*known, *dict(signature.fixed)}
    lengths = _lengths(signature, given)
    steps: list[Step] = []
    while step := _next_solve(lengths, found) or _next_broadcast(signature, found):
        steps.append(step)
        found.add(step.size)
        if isinstance(step, SolveSize) and step.scale == 1:
            lengths.remove(step.length)  # Nothing was rounded, so it needs no check.
    steps += [CheckLength(length) for length in lengths if found.issuperset(names_in(length.dim))]
    steps += [
        CheckBroadcast(own, full)
        for own, full in signature.broadcasts
        if found.issuperset((own, *names_in(full)))
    ]
    return steps


def names_in(dim: Dim) -> list[str]:
    if isinstance(dim, tuple):
        return names_in(dim[1]) + names_in(dim[2])
    return [dim] if isinstance(dim, str) else []


def _lengths(signature: Signature, given: Sequence[bool]) -> list[Length]:
    lengths = []
    for index, (param, is_given) in enumerate(zip(signature.params, given, strict=True)):
        if is_given and param.shape is not None:
            lengths += [Length(index, axis, dim) for axis, dim in enumerate(param.shape)]
        elif is_given and param.name in signature.sizes:
            lengths.append(Length(index, None, param.name))
    return lengths


def _next_solve(lengths: list[Length], found: set[str]) -> SolveSize | None:
    options = []
    for length in lengths:
        unknown = set(names_in(length.dim)) - found
        if len(unknown) == 1:
            size = unknown.pop()
            form = _linear_form(length.dim, size)
            if form and form[0] != 0:
                options.append(SolveSize(size, length, *form))
    # Plain names first, for the clearest errors. Symbolic scales last, because they may be 0.
    return min(
        options,
        key=lambda step: (step.length.dim != step.size, not isinstance(step.scale, int)),
        default=None,
    )


def _next_broadcast(signature: Signature, found: set[str]) -> BroadcastSize | None:
    for _, size in signature.broadcasts:
        if isinstance(size, str) and size not in found:
            owns = tuple(own for own, full in signature.broadcasts if full == size)
            if found.issuperset(owns):
                return BroadcastSize(size, owns)
    return None


def _linear_form(dim: Dim, size: str) -> tuple[Dim, Dim] | None:
    """Returns (scale, offset) such that `dim == scale * size + offset`, if there are any."""
    if size not in names_in(dim):
        return 0, dim
    if not isinstance(dim, tuple):
        return 1, 0
    left, right = _linear_form(dim[1], size), _linear_form(dim[2], size)
    if left is None or right is None:
        return None
    (left_scale, left_offset), (right_scale, right_offset) = left, right
    if dim[0] == "+":
        return _add(left_scale, right_scale), _add(left_offset, right_offset)
    if dim[0] == "*" and left_scale == 0:
        return _multiply(left_offset, right_scale), _multiply(left_offset, right_offset)
    if dim[0] == "*" and right_scale == 0:
        return _multiply(right_offset, left_scale), _multiply(right_offset, left_offset)
    return None


def _add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return b if a == 0 else a if b == 0 else ("+", a, b)


def _multiply(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return 0 if 0 in (a, b) else b if a == 1 else a if b == 1 else ("*", a, b)


_cached_plan = lru_cache(maxsize=1024)(plan_sizes)


def evaluate_dim(dim: Dim, sizes: Mapping[str, int]) -> int:
    """Returns the value of `dim`. Raises KeyError for a size that `sizes` lacks."""
    if isinstance(dim, tuple):
        return _OPERATORS[dim[0]](evaluate_dim(dim[1], sizes), evaluate_dim(dim[2], sizes))
    return sizes[dim] if isinstance(dim, str) else dim


def substitute_dim(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Returns `dim` with these values for some of its sizes, and with its numbers folded."""
    if not isinstance(dim, tuple):
        return sizes.get(dim, dim) if isinstance(dim, str) else dim
    left, right = substitute_dim(dim[1], sizes), substitute_dim(dim[2], sizes)
    if isinstance(left, int) and isinstance(right, int):
        return _OPERATORS[dim[0]](left, right)
    return dim[0], left, right


def largest_dim(dims: Iterable[Dim]) -> Dim:
    """Returns the greatest of some `Dim`s and 0, as a balanced tree, since its readers recurse."""
    distinct = dict.fromkeys(dims)
    number = max([0, *(one for one in distinct if isinstance(one, int))])
    parts: list[Dim] = [number, *(one for one in distinct if not isinstance(one, int))]
    while len(parts) > 1:
        parts.append(("max", parts.pop(0), parts.pop(0)))
    return parts[0]


def bind_sizes(
    signature: Signature, shapes: Sequence[Shape], known: Mapping[str, int] = {}
) -> dict[str, int]:
    """Returns the sizes that `shapes` (one for each parameter) and `known` determine, in order.

    Raises ArgumentError if they don't fit the signature. Other names in `known` are ignored.
    """
    if not known and (sizes := _read_off(signature, shapes)) is not None:
        return sizes
    binding = _Binding(signature, shapes)
    binding.check_ranks()
    binding.assume(known)
    given = tuple(shape is not None for shape in shapes)
    for step in _cached_plan(signature, given, tuple(binding.sizes)):
        match step:
            case SolveSize():
                binding.solve(step)
            case BroadcastSize():
                binding.broadcast(step)
            case CheckLength():
                binding.check_length(step.length)
            case CheckBroadcast():
                binding.check_broadcast(step)
    return {name: binding.sizes[name] for name in signature.sizes if name in binding.sizes}


def _read_off(signature: Signature, shapes: Sequence[Shape]) -> dict[str, int] | None:
    """Returns the sizes if each is some tensor's length and all fit, which needs no steps."""
    sizes, formulas = dict(signature.fixed), []
    for param, shape in zip(signature.params, shapes, strict=True):
        if shape is None:
            continue
        if param.shape is None or isinstance(shape, int) or len(shape) != len(param.shape):
            return None
        for dim, length in zip(param.shape, shape, strict=False):
            if isinstance(dim, tuple):
                formulas.append((dim, length))
            elif length != (sizes.setdefault(dim, length) if isinstance(dim, str) else dim):
                return None
    if signature.broadcasts or len(sizes) != len(signature.sizes):
        return None
    if any(evaluate_dim(dim, sizes) != length for dim, length in formulas):
        return None
    return {name: sizes[name] for name in signature.sizes}


def format_dim(dim: Dim, nested: bool = False) -> str:
    if not isinstance(dim, tuple):
        return str(dim)
    symbol, left, right = dim
    if symbol in ("min", "max"):
        return f"{symbol}({format_dim(left)}, {format_dim(right)})"
    if symbol == "+" and isinstance(right, int) and right < 0:
        symbol, right = "-", -right
    text = f"{format_dim(left, nested=True)} {symbol} {format_dim(right, nested=True)}"
    return f"({text})" if nested else text


def format_shape(shape: Sequence[Dim]) -> str:
    return f"({', '.join(map(format_dim, shape))}{',' if len(shape) == 1 else ''})"


class _Binding:
    """A _Binding holds the sizes found so far, and where each came from for error messages."""

    def __init__(self, signature: Signature, shapes: Sequence[Shape]) -> None:
        self.signature = signature
        self.shapes = shapes
        self.sizes = dict(signature.fixed)
        self.origins = dict.fromkeys(self.sizes, "fixed when compiled")

    def check_ranks(self) -> None:
        for param, shape in zip(self.signature.params, self.shapes, strict=True):
            if param.shape is None:
                if isinstance(shape, tuple):
                    raise ArgumentError(f"{param.name}: expected a scalar, got shape {shape}")
            elif isinstance(shape, int) or (shape is not None and len(shape) != len(param.shape)):
                expected = f"rank {len(param.shape)}, shape {format_shape(param.shape)}"
                actual = "a scalar" if isinstance(shape, int) else f"shape {shape}"
                raise ArgumentError(f"{param.name}: expected {expected}, got {actual}")

    def assume(self, known: Mapping[str, int]) -> None:
        for name, value in known.items():
            if name not in self.signature.sizes:
                continue
            if value < 0:
                raise ArgumentError(f"{name}: expected a size of 0 or more, got {value}")
            if self.sizes.setdefault(name, value) != value:
                raise ArgumentError(f"{name}: expected {self._describe(name)}, got {value}")
            self.origins.setdefault(name, "given")

    def solve(self, step: SolveSize) -> None:
        rest = self._value(step.length) - evaluate_dim(step.offset, self.sizes)
        value = _OPERATORS["//"](rest, evaluate_dim(step.scale, self.sizes))
        if value < 0:
            raise self._mismatch(step.length, f"{step.size} >= 0")
        self.sizes[step.size] = value
        self.origins[step.size] = f"from {self.signature.params[step.length.param].name}"

    def broadcast(self, step: BroadcastSize) -> None:
        source = next((own for own in step.owns if self.sizes[own] != 1), step.owns[0])
        self.sizes[step.size] = self.sizes[source]
        self.origins[step.size] = self.origins[source]

    def check_length(self, length: Length) -> None:
        if self._value(length) != evaluate_dim(length.dim, self.sizes):
            raise self._mismatch(length, self._describe(length.dim))

    def check_broadcast(self, step: CheckBroadcast) -> None:
        full = evaluate_dim(step.full, self.sizes)
        if self.sizes[step.own] not in (1, full):
            users = (p.name for p in self.signature.params if step.own in (p.shape or ()))
            reason = f", as {self._describe(step.full)}" if names_in(step.full) else ""
            allowed = "1" if full == 1 else f"1 or {full}"
            raise ArgumentError(
                f"{next(users, step.own)}: expected {step.own} to be {allowed}{reason}, "
                f"got {self.sizes[step.own]}"
            )

    def _value(self, length: Length) -> int:
        shape = self.shapes[length.param]
        assert shape is not None
        return shape[length.axis or 0] if isinstance(shape, tuple) else shape

    def _describe(self, dim: Dim) -> str:
        names = dict.fromkeys(names_in(dim))
        return " and ".join(f"{name} = {self.sizes[name]} ({self.origins[name]})" for name in names)

    def _mismatch(self, length: Length, condition: str) -> ArgumentError:
        param = self.signature.params[length.param]
        expected = condition
        if param.shape is not None:
            expected = f"shape {format_shape(param.shape)}"
            if condition:
                expected += f" with {condition}"
        return ArgumentError(f"{param.name}: expected {expected}, got {self.shapes[length.param]}")
