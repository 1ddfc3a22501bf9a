"""Params are the values of an operator's axes, plain enough to store and to put in a symbol."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tensorc import ArgumentError, dtypes

Params: TypeAlias = Mapping[str, Any]

CONSTANT = "constant"  # the key in a variant's params that lists its constant inputs, by name


def plain(name: str, value: object) -> object:
    """Returns a dtype as its name, a NumPy scalar as Python's, and a sequence as a tuple."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return tuple(plain(name, part) for part in value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return dtypes.canonical(value)
    raise ArgumentError(
        f"{name} must be a number, a string, a dtype, None or a tuple of those, not {value!r}"
    )


def params_key(params: object) -> str:
    """Returns a hashable key which, unlike the values themselves, tells True, 1 and 1.0 apart."""
    return json.dumps(params, sort_keys=True)


def describe(values: Mapping[str, object]) -> str:
    """Returns the values as `name=value` words."""
    return " ".join(f"{name}={_text(name, v)}".replace(" ", "") for name, v in values.items())


def _text(name: str, value: object) -> str:
    if name == CONSTANT and isinstance(value, list | tuple):
        return ",".join(map(str, value))  # as --constant takes them
    return str(value)
