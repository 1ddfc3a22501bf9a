"""The operators share their lists of dtypes and ranks, and pieces of their `prepare` functions.

A `prepare` function rewrites a call's inputs and attrs before a variant is chosen for it.
"""

import math
from typing import TypeVar

import numpy as np

from registry import AllTypes
from tensorc import ArgumentError
from tensorc.dtypes import HALVES

from .spec import Attrs, Inputs

FLOATS = ["float32", "float64", *HALVES]
NUMBERS = [*AllTypes, "bfloat16"]
RANKS = [2, 1, 3, 4, 5]  # the first is the default

_T = TypeVar("_T")


def accumulator_dtype(dtype: str) -> str:
    return "float32" if dtype in HALVES else dtype


def is_valid_eps(eps: object, **_: object) -> bool:
    return (type(eps) is int or type(eps) is float) and 0 <= eps < math.inf


def is_axis(axis: object, ndim: int) -> bool:
    return type(axis) is int and -ndim <= axis < ndim


def negative_axis(axis: _T, inputs: Inputs, attrs: Attrs) -> _T | int:
    """Counts an axis of the first input from the end, so that both spellings share their records.

    What isn't an integer is returned as it is, for `attrs_valid` to refuse.
    """
    ndim = getattr(inputs[0], "ndim", None) if inputs else attrs.get("ndim")
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
        return axis
    if not isinstance(ndim, int | np.integer):
        return axis
    if not -ndim <= axis < ndim:
        raise ArgumentError(f"there is no axis {axis} in {ndim} dimensions")
    return int(axis % ndim - ndim)


def shortest_spelling(attrs: Attrs, *names: str) -> dict[str, object]:
    """Shortens these attrs of a window, so that 2 and (2, 2) share their records."""
    attrs = dict(attrs)
    for name in attrs.keys() & names:
        if isinstance(value := attrs[name], list | tuple) and len(value) in (2, 4):
            value = tuple(value[:2] if name == "padding" and value[:2] == value[2:] else value)
            attrs[name] = value[0] if len(value) == 2 and value[0] == value[1] else value
    return attrs


def with_old_output(inputs: Inputs, operands: int, out: object, attrs: Attrs) -> Inputs:
    """Adds the input that `accumulate=True` adds to. Unless the call gave one, that is `out`."""
    accumulate = attrs.get("accumulate", False)
    if not isinstance(accumulate, bool | np.bool_):
        raise ArgumentError(f"accumulate is True or False, not {accumulate!r}")
    if not accumulate or len(inputs) != operands:
        return inputs
    if out is None:
        raise ArgumentError("accumulate=True adds to out=, so give one")
    return (*inputs, out[0] if isinstance(out, list | tuple) else out)
