"""A size is a number, or a formula of a model's dynamic dimensions, which are never negative."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import SupportsIndex, TypeAlias

from tensorc import ir
from tensorc.analysis import Facts, to_dim
from tensorc.runtime import Dim

# An index is interned and a constant one is always an int, so `==` says if two sizes are the same.
Size: TypeAlias = int | ir.Index
Shape: TypeAlias = tuple[Size, ...]

_MAX_QUOTIENT_TERMS = 32
_OPERATORS = {
    "+": ir.Index.__add__,
    "*": ir.Index.__mul__,
    "//": ir.Index.__floordiv__,
    "%": ir.Index.__mod__,
    "min": ir.minimum,
    "max": ir.maximum,
}


def as_size(size: ir.Index | SupportsIndex) -> Size:
    if not isinstance(size, ir.Index):
        return size.__index__()
    return size if size.terms else size.const


def as_shape(sizes: Iterable[ir.Index | SupportsIndex]) -> Shape:
    return tuple(map(as_size, sizes))


def variables_in(attr: object) -> Iterator[ir.Var]:
    """Yields the dynamic dimensions that a size, or any attr of a node, depends on."""
    if isinstance(attr, tuple):
        for part in attr:
            yield from variables_in(part)
    elif isinstance(attr, ir.Index):
        yield from sorted(attr.vars, key=lambda var: var.serial)


def product(sizes: Iterable[Size]) -> Size:
    return as_size(ir.product(map(ir.as_index, sizes)))


def quotient(a: Size, b: Size) -> Size:
    return as_size(ir.as_index(a) // b)


def exact_quotient(a: Size, b: Size) -> Size:
    """Returns `a // b`, with no division left if `a` is a multiple of `b` as a polynomial."""
    above, below = ir.as_index(a), ir.as_index(b)
    for atom in below.terms[0][0] if below.terms else ():  # Shared factors cancel in any case.
        (top, top_rest), (bottom, bottom_rest) = above.split(atom), below.split(atom)
        if top_rest is ir.ZERO and bottom_rest is ir.ZERO:
            above, below = top, bottom
    whole = _long_division(above, below) if below.terms else None
    return as_size(above // below if whole is None else whole)


def _long_division(above: ir.Index, below: ir.Index) -> ir.Index | None:
    """Returns the quotient of two polynomials, or None if there is a remainder."""

    def leading(index: ir.Index) -> tuple[Counter[ir.Index], int]:
        terms = index.terms or [((), index.const)]
        atoms, weight = max(terms, key=lambda term: (len(term[0]), sorted(map(id, term[0]))))
        return Counter(atoms), weight

    result, (divisor, scale) = ir.ZERO, leading(below)
    for _ in range(_MAX_QUOTIENT_TERMS):
        if above is ir.ZERO:
            return result
        atoms, weight = leading(above)
        if divisor - atoms or weight % scale:
            return None
        part = ir.product((atoms - divisor).elements()) * (weight // scale)
        result, above = result + part, above - part * below
    return None


def truncated_quotient(a: Size, b: Size) -> Size:
    """Returns `a / b` rounded toward zero."""
    if at_least(a, 0) and at_least(b, 0):
        return exact_quotient(a, b)
    sign, below = minimum(maximum(b, -1), 1), maximum(b, as_size(-b))
    up, down = (quotient(maximum(as_size(side), 0), below) for side in (a, -a))
    return as_size((up - down) * sign)


def less(a: Size, b: Size) -> Size:
    """Returns a size that is 1 where `a < b`, and 0 elsewhere."""
    return minimum(maximum(as_size(b - a), 0), 1)


def slice_bound(bound: Size, length: Size, low: Size, high: Size) -> Size:
    """Returns a slice's bound of unknown sign, counted from the start and clamped."""
    return minimum(maximum(as_size(less(bound, 0) * length + bound), low), high)


def at_least(a: Size, b: Size) -> bool:
    """Returns whether `a >= b` can be proved for all values of the dimensions."""
    if isinstance(a, int) and isinstance(b, int):
        return a >= b
    margin = ir.as_index(a) - b
    return Facts.of_sizes(margin.vars).lower_bound(margin) >= 0


def minimum(a: Size, b: Size) -> Size:
    return a if at_least(b, a) else b if at_least(a, b) else as_size(ir.minimum(a, b))


def maximum(a: Size, b: Size) -> Size:
    return a if at_least(a, b) else b if at_least(b, a) else as_size(ir.maximum(a, b))


def as_dim(size: Size, names: Mapping[ir.Var, str] | None = None) -> Dim:
    """Returns a size as plain data. Its dimensions have these names, or else their own."""
    return to_dim(ir.as_index(size), lambda var, own: own if names is None else names[var])


def from_dim(dim: Dim, variables: Mapping[str, Size]) -> Size:
    if isinstance(dim, tuple):
        left, right = (ir.as_index(from_dim(side, variables)) for side in dim[1:])
        return as_size(_OPERATORS[dim[0]](left, right))
    return variables[dim] if isinstance(dim, str) else dim
