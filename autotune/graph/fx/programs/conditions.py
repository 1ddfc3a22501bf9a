"""A guard on symbols becomes a graph's requirement: two sizes that a run checks are equal."""

from collections.abc import Callable

import sympy

from autotune.graph.errors import ModelError
from autotune.graph.sizes import Size, as_size, less, minimum, product

_SizeOf = Callable[[sympy.Expr], Size]


def requirements(guard: sympy.Basic, size_of: _SizeOf) -> list[tuple[Size, Size]]:
    """Returns pairs that are all equal just where a guard holds, in forms that errors can word."""
    if isinstance(guard, sympy.And):
        return [pair for part in guard.args for pair in requirements(part, size_of)]
    if isinstance(guard, sympy.Eq):
        return [(size_of(guard.lhs), size_of(guard.rhs))]
    if hasattr(guard, "lts"):
        return [at_most(*_ordered(guard, size_of))]
    return [(_truth(guard, size_of), 1)]


def at_most(low: Size, high: Size) -> tuple[Size, Size]:
    return minimum(low, high), low


def _ordered(inequality: sympy.Basic, size_of: _SizeOf) -> tuple[Size, Size]:
    """Returns two sizes of which the first mustn't exceed the second."""
    low, high = size_of(inequality.lts), size_of(inequality.gts)
    if isinstance(inequality, sympy.Le | sympy.Ge):
        return low, high
    return (low, high - 1) if isinstance(high, int) else (as_size(low + 1), high)


def _truth(guard: sympy.Basic, size_of: _SizeOf) -> Size:
    """Returns a size that is 1 where a guard holds, and 0 elsewhere."""
    if guard in (sympy.true, sympy.false):
        return int(bool(guard))
    if isinstance(guard, sympy.And):
        return product(_truth(part, size_of) for part in guard.args)
    if isinstance(guard, sympy.Or):
        return as_size(1 - product(as_size(1 - _truth(part, size_of)) for part in guard.args))
    if isinstance(guard, sympy.Not):
        return as_size(1 - _truth(guard.args[0], size_of))
    if isinstance(guard, sympy.Eq | sympy.Ne):
        a, b = map(size_of, guard.args)
        differ = as_size(less(a, b) + less(b, a))
        return differ if isinstance(guard, sympy.Ne) else as_size(1 - differ)
    if hasattr(guard, "lts"):
        low, high = _ordered(guard, size_of)
        return as_size(1 - less(high, low))
    raise ModelError(f"the condition {guard} isn't supported")
