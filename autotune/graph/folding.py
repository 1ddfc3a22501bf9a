"""Folding computes a node while the model is compiled, if its inputs' values are known.

A known value is an array. In shape arithmetic it is an array of objects, which are sizes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorc import dtypes, ir

from . import sizes
from .functions import FUNCTIONS, Kind
from .sizes import Shape, Size, at_least

Array: TypeAlias = NDArray[np.generic]

# A result is stored only if it has at most this many elements more than its inputs together.
MAX_GROWTH = 4096
MAX_SIZES = 64  # in one array; a longer one is no shape


class _Undecided(Exception):
    """This means that a comparison depends on the values of the dimensions."""


def _less(a: Size, b: Size) -> bool:
    if at_least(b, a + 1) or at_least(a, b):
        return not at_least(a, b)
    raise _Undecided


def _equal(a: Size, b: Size) -> bool:
    return a == b or not (at_least(b, a + 1) or _less(b, a))


def _remainder(a: Size, b: Size) -> Size:
    return ir.as_index(a) % b


_ON_SIZES: dict[str, Callable[..., object]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negative": lambda a: -a,
    "floor_divide": sizes.quotient,
    "remainder": _remainder,
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "absolute": lambda a: sizes.maximum(a, -a),
    "equal": _equal,
    "not_equal": lambda a, b: not _equal(a, b),
    "less": _less,
    "greater": lambda a, b: _less(b, a),
    "less_equal": lambda a, b: not _less(b, a),
    "greater_equal": lambda a, b: not _less(a, b),
    "where": lambda condition, a, b: a if condition else b,
}


def fold(
    op: str, values: Sequence[Array | None], attrs: Mapping[str, object], dtype: str, shape: Shape
) -> Array | None:
    """Returns the value of a call whose result has this type, or None to leave it to a kernel."""
    function, given = FUNCTIONS[op], [value for value in values if value is not None]
    lengths = [length for length in shape if isinstance(length, int)]
    if not function.numpy or len(lengths) < len(shape) or has_sizes(tuple(attrs.values())):
        return None
    if math.prod(lengths) > sum(value.size for value in given) + MAX_GROWTH:
        return None
    if any(value.dtype == object for value in given):
        is_shape = dtype in ("int32", "int64", "bool") and math.prod(lengths) <= MAX_SIZES
        return _fold_sizes(op, given, attrs, dtype) if is_shape else None
    with np.errstate(all="ignore"):
        return np.asarray(function.numpy(*values, **attrs), dtypes.to_numpy(dtype))


def has_sizes(attr: object) -> bool:
    """Returns whether an attr depends on a dynamic dimension."""
    return any(map(has_sizes, attr)) if isinstance(attr, tuple) else isinstance(attr, ir.Index)


def _fold_sizes(
    op: str, values: Sequence[Array], attrs: Mapping[str, object], dtype: str
) -> Array | None:
    function = FUNCTIONS[op]
    assert function.numpy
    if op == "astype":
        return None if dtype == "bool" else values[0]
    if op in _ON_SIZES:
        try:
            result = np.frompyfunc(_ON_SIZES[op], len(values), 1)(*values)
        except _Undecided:
            return None
    elif op in ("prod", "sum"):
        result = function.numpy(*values, axis=attrs["axis"])
    elif function.kind is Kind.VIEW or op == "concatenate" or _takes_at_numbers(op, values):
        result = function.numpy(*values, **attrs)
    else:
        return None
    return np.asarray(result, object)


def _takes_at_numbers(op: str, values: Sequence[Array]) -> bool:
    return op == "take" and values[1].dtype != object
