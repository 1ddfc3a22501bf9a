"""The `dims` that a user gives fix some of a model's dimensions, and leave the others dynamic."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral

from tensorc import ArgumentError, ir

from .sizes import Size

_NONE_FREE = "none, as it was exported with fixed shapes"


def check_names(
    given: Iterable[str], free: Sequence[str], model: str, single: Sequence[str] = ()
) -> None:
    """Refuses a name that is neither a free dimension's, nor an input's of a `single` element."""
    for name in given:
        if name not in free and name not in single:
            close = get_close_matches(str(name), [*free, *single], 1)
            raise ArgumentError(
                f"{model} has no free dimension {name!r}; it has {', '.join(free) or _NONE_FREE}"
                + (f"; its inputs of one element are {', '.join(single)}" if single else "")
                + (f". Did you mean {close[0]!r}?" if close else "")
            )


def given_size(name: str, dims: Mapping[str, object]) -> Size:
    """Returns a dimension's length if `dims` fixes it, and otherwise a new variable."""
    if name not in dims or isinstance(given := dims[name], range):
        return ir.Var.new(name)
    if isinstance(given, bool) or not isinstance(given, Integral) or not 0 <= int(given) < 2**63:
        raise ArgumentError(f"{name} must be a whole number from 0 up, or a range, not {given!r}")
    return int(given)
