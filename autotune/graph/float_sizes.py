"""Exporters compute some lengths in floats, as in `int(height / 2)`. These make them sizes again.

A float is followed as an exact ratio of sizes, through only those steps at which float32 would give
the same whole number in the end. That holds while the numerators stay below 2**22.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorc import dtypes, ir

from . import sizes
from .folding import MAX_SIZES, Array, has_sizes
from .functions import FUNCTIONS, Kind
from .ir import Node, constant, known, walk
from .sizes import Size, as_size, at_least, product

_MAX_DENOMINATOR = 256  # of a constant, so that products with it aren't rounded
_MAX_NUMERATOR = 2**22


class _Inexact(Exception):
    """This means that a float may have been rounded in a way that matters."""


@dataclass(frozen=True)
class _Ratio:
    top: Size
    bottom: Size = 1  # It is positive.

    @property
    def exact(self) -> "_Ratio":
        """This is the ratio itself, if a float holds it without rounding."""
        if isinstance(self.bottom, int) and self.bottom.bit_count() == 1:
            return self
        raise _Inexact

    @property
    def small(self) -> "_Ratio":
        """This is the ratio itself, unless a large constant has cost it its low bits."""
        top = ir.as_index(self.top)
        numbers = [top.const, *(weight for _, weight in top.terms)]
        if top.terms and max(map(abs, numbers)) >= _MAX_NUMERATOR:
            raise _Inexact
        return self


def _ratio(value: Size | float) -> _Ratio:
    if not isinstance(value, float):
        return _Ratio(as_size(value))
    if not math.isfinite(value) or value.as_integer_ratio()[1] > _MAX_DENOMINATOR:
        raise _Inexact
    return _Ratio(*value.as_integer_ratio())


def _add(a: _Ratio, b: _Ratio) -> _Ratio:
    top = a.exact.top * b.bottom + b.exact.top * a.bottom
    return _Ratio(as_size(top), product([a.bottom, b.bottom])).small


def _negative(a: _Ratio) -> _Ratio:
    return _Ratio(as_size(-a.top), a.bottom)


def _multiply(a: _Ratio, b: _Ratio) -> _Ratio:
    return _Ratio(product([a.exact.top, b.exact.top]), product([a.bottom, b.bottom])).small


def _divide(a: _Ratio, b: _Ratio) -> _Ratio:
    if b.exact.top == 0 or not (at_least(b.top, 0) or at_least(0, b.top)):
        raise _Inexact
    sign = 1 if at_least(b.top, 0) else -1
    return _Ratio(product([a.top, b.bottom, sign]), product([a.bottom, b.top, sign]))


def _floor(a: _Ratio) -> _Ratio:
    return _Ratio(sizes.exact_quotient(a.top, a.bottom))


def _ceil(a: _Ratio) -> _Ratio:
    return _Ratio(sizes.exact_quotient(as_size(a.top + a.bottom - 1), a.bottom))


def _trunc(a: _Ratio) -> _Ratio:
    return _Ratio(sizes.truncated_quotient(a.top, a.bottom))


def _extreme(pick: Callable[[Size, Size], Size]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    return lambda a, b: _Ratio(
        pick(product([a.top, b.bottom]), product([b.top, a.bottom])), product([a.bottom, b.bottom])
    )


_STEPS: dict[str, Callable[..., _Ratio]] = {
    "add": _add,
    "subtract": lambda a, b: _add(a, _negative(b)),
    "multiply": _multiply,
    "divide": _divide,
    "negative": _negative,
    "floor": _floor,
    "ceil": _ceil,
    "minimum": _extreme(sizes.minimum),
    "maximum": _extreme(sizes.maximum),
    "astype": lambda a: a,
}


def _each(step: Callable[..., object], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(step, len(arrays), 1)(*arrays), object)


def _ratios(root: Node) -> Array:
    """Returns the ratio that each element of a node is."""
    found: dict[Node, Array] = {}
    for node in walk([root]):
        if (
            node.op == "input"
            or has_sizes(node.shape)
            or not at_least(MAX_SIZES, product(node.shape))
        ):
            raise _Inexact
        if node.value is not None:
            is_float = node.dtype in dtypes.FLOATS
            found[node] = _each(_ratio, node.value.astype(float) if is_float else node.value)
            continue
        function, operands = FUNCTIONS[node.op], [found[one] for one in node.operands]
        if node.dtype not in ("float32", "float64") or has_sizes(tuple(node.attrs.values())):
            raise _Inexact
        if node.op in _STEPS:
            found[node] = _each(_STEPS[node.op], *operands)
            continue
        if node.op == "take" and node.operands[1].is_constant:
            operands[1] = known(node.operands[1], "the indices")
        elif function.kind is not Kind.VIEW and node.op != "concatenate":
            raise _Inexact
        assert function.numpy
        found[node] = np.asarray(function.numpy(*operands, **node.attrs), object)
    return found[root]


def truncated(x: Node, dtype: str) -> Node | None:
    """Returns floats as integers with known values, if they are made of sizes alone."""
    try:
        return constant(_each(lambda ratio: _trunc(ratio).top, _ratios(x)), dtype)
    except _Inexact:
        return None


def range_length(start: Node, limit: Node, step: Node) -> Size:
    """Returns `ceil((limit - start) / step)` for floats, which may be made of sizes."""
    try:
        first, last, stride = (_ratios(one).item() for one in (start, limit, step))
        return _ceil(_divide(_add(last, _negative(first)), stride)).top
    except _Inexact:
        low, high, by = (float(known(one, "the length").item()) for one in (start, limit, step))
        return math.ceil((high - low) / by)
