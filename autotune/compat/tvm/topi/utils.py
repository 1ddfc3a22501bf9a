"""Constants out of expressions."""

from collections.abc import Iterable
from typing import Any

from tensorc import DefinitionError
from tensorc.te.expr import as_index

from ...names import module_getattr


def get_const_int(expr: Any) -> int:
    if (value := as_index(expr).value) is None:
        raise DefinitionError(f"`{expr}` isn't a constant")
    return value


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """A symbolic length stays as it is."""
    return tuple(n if as_index(n).value is None else get_const_int(n) for n in in_tuple)


__getattr__ = module_getattr(__name__)
