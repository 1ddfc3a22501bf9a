"""Folding computes a node while the model is compiled, if its inputs' values are known.

A known value is an array. In shape arithmetic it is an array of objects, which are sizes.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorc import dtypes, ir

from . import sizes
from .functions import FUNCTIONS, Kind
from .sizes import Shape, Size, as_size

Array: TypeAlias = NDArray[np.generic]

# A result is stored only if it has at most this many elements more than its inputs together.
MAX_GROWTH = 4096
MAX_SIZES = 64  # in one array; a longer one is no shape
_MAX_POWER = 4
_ORDINARY_LENGTH = 2**11


def _differ(a: Size, b: Size) -> Size:
    return as_size(sizes.less(a, b) + sizes.less(b, a))


def _power(base: Size, exponent: Size) -> Size | None:
    if isinstance(exponent, int) and 0 <= exponent <= _MAX_POWER:
        return sizes.product([base] * exponent)
    return None


# A bool is a size too, which is 0 or 1. None means that the result is no size.
_ON_SIZES: dict[str, Callable[..., Size | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "power": _power,
    "floor_divide": sizes.quotient,
    "truncate_divide": sizes.truncated_quotient,
    "remainder": lambda a, b: ir.as_index(a) % b,
    "fmod": lambda a, b: a - sizes.truncated_quotient(a, b) * b,
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "absolute": lambda a: sizes.maximum(a, -a),
    "sign": lambda a: sizes.less(0, a) - sizes.less(a, 0),
    "equal": lambda a, b: 1 - _differ(a, b),
    "not_equal": _differ,
    "less": sizes.less,
    "greater": lambda a, b: sizes.less(b, a),
    "less_equal": lambda a, b: 1 - sizes.less(b, a),
    "greater_equal": lambda a, b: 1 - sizes.less(a, b),
    "logical_and": sizes.minimum,
    "logical_or": sizes.maximum,
    "logical_xor": _differ,
    "logical_not": lambda a: 1 - a,
    "where": lambda condition, a, b: b + condition * (a - b),
}
_REDUCED_BY = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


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
    if dtype in dtypes.HALVES and function.kind in (Kind.REDUCTION, Kind.CONTRACTION):
        # A kernel accumulates in float32 too.
        values = [x if x is None or x.dtype.name != dtype else x.astype("f4") for x in values]
        attrs = {name: "float32" if name == "dtype" else attr for name, attr in attrs.items()}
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
    result: object
    if op in _ON_SIZES or op == "astype":
        formula = _ON_SIZES.get(op, partial(_differ, 0) if dtype == "bool" else as_size)
        result = np.frompyfunc(lambda *x: formula(*map(as_size, x)), len(values), 1)(*values)
        if any(item is None for item in np.asarray(result, object).flat):
            return None
    elif op in _REDUCED_BY and values[0].ndim == 1 and attrs["axis"] == (0,):
        result = [reduce(_ON_SIZES[_REDUCED_BY[op]], values[0].tolist())]
    elif function.kind is Kind.VIEW or op == "concatenate" or _takes_at_numbers(op, values):
        result = function.numpy(*values, **attrs)
    else:
        return None
    array = np.asarray(result, object)
    if dtype == "int32" and any(map(_may_wrap, array.flat)):
        return None
    return None if op in _ON_SIZES and any(map(_overflows_on_the_way, array.flat)) else array


def _may_wrap(size: Size) -> bool:
    """Returns whether a size could leave int32 at ordinary lengths, which only a kernel follows."""
    index = ir.as_index(size)
    ends = [index.const + weight * _ORDINARY_LENGTH for _, weight in index.terms]
    return not all(-(2**31) <= end < 2**31 for end in (index.const, *ends))


def _overflows_on_the_way(size: Size) -> bool:
    """Returns whether a part of a size leaves int64, as `b - a` can in the formula of `a < b`."""
    for part in (x for op in ir.find(ir.as_index(size), ir.IndexOp) for x in (op.a, op.b)):
        slope = sum(weight for _, weight in part.terms)
        end = part.const + _ORDINARY_LENGTH * max(-1, min(slope, 1))
        if not all(-(2**63) <= number < 2**63 for number in (part.const, end)):
            return True
    return False


def _takes_at_numbers(op: str, values: Sequence[Array]) -> bool:
    return op == "take" and values[1].dtype != object
