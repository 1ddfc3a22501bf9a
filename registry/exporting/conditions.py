"""A condition says which sizes a kernel serves, in a form that C can evaluate.

It is a length, as in a shape, that holds where it isn't negative. So min is "and", and max is "or".
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce

from registry.params import Params
from tensorc.runtime import Dim, evaluate_dim

ALWAYS, NEVER = 0, -1
MAX_COMPARISONS = 16  # on one path through a predicate, so that a loop can't go on for ever


def holds(condition: Dim, sizes: Mapping[str, int]) -> bool:
    return evaluate_dim(condition, sizes) >= 0


def all_of(conditions: Iterable[Dim]) -> Dim:
    return _join("min", conditions, ALWAYS, NEVER)


def any_of(conditions: Iterable[Dim]) -> Dim:
    return _join("max", conditions, NEVER, ALWAYS)


def within(bounds: Mapping[str, tuple[int, int]]) -> Dim:
    """Returns the condition that each size is between its bounds, or at one of them."""
    return all_of(
        margin
        for name, (low, high) in bounds.items()
        for margin in (_subtract(name, low), _subtract(high, name))
    )


def exactly(sizes: Mapping[str, int]) -> Dim:
    return within({name: (size, size) for name, size in sizes.items()})


def relaxed(condition: Dim, known: Collection[str]) -> Dim:
    """Returns a condition on the `known` sizes alone, which holds wherever this one may."""
    if isinstance(condition, tuple) and condition[0] in ("min", "max"):
        join = all_of if condition[0] == "min" else any_of
        return join(relaxed(side, known) for side in condition[1:])
    return condition if sizes_in(condition).issubset(known) else ALWAYS


def sizes_in(length: Dim) -> set[str]:
    if isinstance(length, tuple):
        return sizes_in(length[1]) | sizes_in(length[2])
    return {length} if isinstance(length, str) else set()


def traced(predicate: Callable[[Params], object], axes: Params, sizes: Iterable[str]) -> Dim:
    """Returns where a template's `suits` is true, by following each branch that it can take.

    A predicate that needs more than integer arithmetic and comparisons never holds.
    """
    names = list(sizes)

    def explore(answers: dict[Dim, bool]) -> Dim:
        try:
            values = {**axes, **{name: _Size(name, answers) for name in names}}
            return ALWAYS if predicate(values) else NEVER
        except _Branch as branch:
            test = branch.condition
        if len(answers) >= MAX_COMPARISONS:
            raise TypeError("too many comparisons")
        yes, no = (explore({**answers, test: answer}) for answer in (True, False))
        if yes == no:
            return yes
        otherwise = no if yes == ALWAYS else all_of([_subtract(-1, test), no])
        return any_of([yes if no == ALWAYS else all_of([test, yes]), otherwise])

    try:
        return explore({})
    except TypeError:
        return NEVER


class _Branch(Exception):
    """A _Branch stops a predicate at a comparison that has no answer yet."""

    def __init__(self, condition: Dim) -> None:
        self.condition = condition


def _arithmetic(combine: Callable[[Dim, Dim], Dim]) -> Callable[[_Size, object], _Size]:
    return lambda size, other: _Size(combine(size.length, _length(other)), size.answers)


def _comparison(condition: Callable[[Dim, Dim], Dim]) -> Callable[[_Size, object], bool]:
    def compare(size: _Size, other: object) -> bool:
        test = condition(size.length, _length(other))
        if test not in size.answers:
            raise _Branch(test)
        return size.answers[test]

    return compare


class _Size:
    """A _Size stands for an integer in a predicate, whose comparisons take the given answers."""

    def __init__(self, length: Dim, answers: Mapping[Dim, bool]) -> None:
        self.length, self.answers = length, answers

    __add__ = __radd__ = _arithmetic(lambda a, b: ("+", a, b))
    __mul__ = __rmul__ = _arithmetic(lambda a, b: ("*", a, b))
    __sub__ = _arithmetic(lambda a, b: _subtract(a, b))
    __rsub__ = _arithmetic(lambda a, b: _subtract(b, a))
    __floordiv__ = _arithmetic(lambda a, b: ("//", a, b))
    __rfloordiv__ = _arithmetic(lambda a, b: ("//", b, a))
    __mod__ = _arithmetic(lambda a, b: ("%", a, b))
    __rmod__ = _arithmetic(lambda a, b: ("%", b, a))
    __ge__ = _comparison(lambda a, b: _subtract(a, b))
    __le__ = _comparison(lambda a, b: _subtract(b, a))

    def __lt__(self, other: object) -> bool:
        return not self >= other

    def __gt__(self, other: object) -> bool:
        return not self <= other

    def __eq__(self, other: object) -> bool:
        return self >= other and self <= other

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> _Size:
        return self * -1


def _length(value: object) -> Dim:
    if isinstance(value, _Size):
        return value.length
    if isinstance(value, int):
        return int(value)
    raise TypeError(f"a size can't be combined with {value!r}")


def _subtract(a: Dim, b: Dim) -> Dim:
    return "+", a, -b if isinstance(b, int) else ("*", -1, b)


def _join(operator: str, conditions: Iterable[Dim], neutral: int, decisive: int) -> Dim:
    terms = [one for one in dict.fromkeys(conditions) if one != neutral]
    if decisive in terms:
        return decisive
    return reduce(lambda a, b: (operator, a, b), terms) if terms else neutral
