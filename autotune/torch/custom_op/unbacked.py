"""A length that depends on data, as that of `x[mask]` does, has no value while it is traced.

Dispatch compares lengths, so it is given stand-ins that answer from an example. What it then
relied on becomes assertions in the graph, or else the outputs get new unknown lengths.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import torch

from tensorc import ArgumentError

from .internals import assume, example_value, is_certain

OutputTypes: TypeAlias = Sequence[tuple[str, Sequence[object]]]  # each one's dtype and shape

_EXAMPLE = 5040  # which is above most limits, and a multiple of most divisors


def depends_on_data(arg: object) -> bool:
    """Returns whether a number, or a length of a tensor, has no value while it is traced."""
    if isinstance(arg, torch.Tensor):
        return any(map(depends_on_data, arg.shape))
    return isinstance(arg, torch.SymInt | torch.SymFloat) and example_value(arg) is None


def output_types(
    inputs: Sequence[object], types_of: Callable[[Sequence[object]], OutputTypes]
) -> OutputTypes:
    """Returns `types_of(inputs)`, for inputs with some lengths that depend on data."""
    errors = []
    for example in _examples(inputs):
        trace = _Trace(example)
        try:
            types = types_of([trace.stand_in(one) for one in inputs])
        except ArgumentError as error:
            errors.append(error)
            continue
        if trace.is_particular:
            new_length = torch.library.get_ctx().new_dynamic_size
            return [(dtype, [new_length() for _ in shape]) for dtype, shape in types]
        for condition in trace.conditions:
            assume(condition)
        return [(dtype, [_symbolic(n) for n in shape]) for dtype, shape in types]
    raise errors[0]


def _examples(inputs: Sequence[object]) -> Iterator[int]:
    """Yields values to try. An unknown length may have to equal one that is known."""
    yield _EXAMPLE
    lengths = [n for one in inputs if isinstance(one, torch.Tensor) for n in one.shape]
    yield from dict.fromkeys(filter(None, map(example_value, lengths)))


@dataclass
class _Trace:
    """A _Trace collects what dispatch learns when each unknown length is `example`."""

    example: int
    conditions: list[object] = field(default_factory=list)
    is_particular: bool = False  # whether another example may give other formulas

    def stand_in(self, arg: object) -> object:
        if isinstance(arg, torch.Tensor):
            return _Array(tuple(map(self._length, arg.shape)), arg.dtype)
        if isinstance(arg, torch.SymInt | torch.SymFloat):  # whose value a function may read
            self.is_particular = True
            return self.example if isinstance(arg, torch.SymInt) else float(self.example)
        return arg

    def _length(self, length: int | torch.SymInt) -> int | _Length:
        if isinstance(length, int):
            return length
        value = example_value(length)
        return _Length(length, self.example if value is None else value, self)


@dataclass(frozen=True, eq=False)
class _Array:
    """An _Array has all that dispatch asks of a tensor, when it only wants the outputs' types."""

    shape: tuple[int | _Length, ...]
    dtype: torch.dtype
    __dlpack__ = None  # by which an array is known

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, shape: Sequence[int | _Length]) -> _Array:
        return _Array(tuple(shape), self.dtype)


def _symbolic(length: object) -> object:
    return length.symbolic if isinstance(length, _Length) else length


def _hint(length: int | _Length) -> int:
    return length.hint if isinstance(length, _Length) else length


def _arithmetic(
    function: Callable[..., int], is_reflected: bool = False
) -> Callable[[_Length, int | _Length], _Length]:
    def method(self: _Length, other: int | _Length) -> _Length:
        pair = (other, self) if is_reflected else (self, other)
        return _Length(function(*map(_symbolic, pair)), function(*map(_hint, pair)), self.trace)

    return method


def _ordering(function: Callable[..., bool]) -> Callable[[_Length, int | _Length], bool]:
    def method(self: _Length, other: int | _Length) -> bool:
        truth = function(self.symbolic, _symbolic(other))
        if self.is_known(other):
            return bool(truth)
        answer = function(self.hint, _hint(other))
        holds = truth if answer else torch.sym_not(truth)
        if function is operator.lt and isinstance(other, int) and other == 0 and not answer:
            self.trace.conditions.append(holds)  # a size that dispatch solved for
        elif not is_certain(holds):
            self.trace.is_particular = True
        return answer

    return method


@dataclass(frozen=True, eq=False)
class _Length:
    """A _Length is a symbolic length, with its value in the example."""

    symbolic: torch.SymInt
    hint: int
    trace: _Trace

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)

    def is_known(self, other: int | _Length = 0) -> bool:
        """Returns whether neither depends on data, so that PyTorch can guard on them."""
        return None not in (example_value(self.symbolic), example_value(_symbolic(other)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | _Length):
            return NotImplemented
        truth = self.symbolic == _symbolic(other)
        if self.is_known(other):
            return bool(truth)
        # As in PyTorch, lengths that differ in the example may still turn out equal.
        if self.hint != _hint(other):
            return False
        is_example = self.trace.example == _EXAMPLE and self.hint > 1
        if is_example and isinstance(other, int) and not is_certain(truth):
            self.trace.is_particular = True  # the length was compiled in
        self.trace.conditions.append(truth)
        return True

    def __bool__(self) -> bool:
        return self != 0

    def __int__(self) -> int:
        if self.is_known():
            return int(self.symbolic)
        self.trace.is_particular = True
        return self.hint

    def __repr__(self) -> str:
        return str(self.symbolic)
