"""A kernel has twins that use views in place, which it compiles once copying has cost enough.

A twin's code is called as the kernel's is, but with more sizes after the signature's own: for each
of its views in turn, the stride in elements of every dimension but the last.
"""

from collections.abc import Callable, Mapping
from typing import Generic, TypeAlias, TypeVar

from .abi import Artifact

Positions: TypeAlias = tuple[int, ...]  # of parameters
# It compiles a twin for as many of these parameters as it can, and says which. None if for none.
BuildTwin: TypeAlias = Callable[[Positions], tuple[Positions, Artifact] | None]

# A twin takes as long to compile as hundreds of megabytes take to copy, but a view that is large or
# keeps coming is likely in a hot loop. A small copy counts for more, since it goes through Python.
MAX_COPIED_BYTES = 1 << 20
MIN_COUNTED_BYTES = 1 << 15

_Kernel = TypeVar("_Kernel")


class Twins(Generic[_Kernel]):
    """Twins holds one kernel's twins, by which of a call's arguments are views."""

    def __init__(self, build: BuildTwin, load: Callable[[Artifact], _Kernel]) -> None:
        self._build, self._load = build, load
        self._copied: dict[Positions, int] = {}
        self._twins: dict[Positions, tuple[Positions, _Kernel] | None] = {}

    def find(self, nbytes: Mapping[int, int]) -> tuple[Positions, _Kernel] | None:
        """Returns the views to use in place and their kernel, given each view's bytes, or None."""
        views = tuple(nbytes)
        if views not in self._twins:
            copied = self._copied.get(views, 0) + max(sum(nbytes.values()), MIN_COUNTED_BYTES)
            self._copied[views] = copied
            if copied < MAX_COPIED_BYTES:
                return None
            built = self._build(views)
            self._twins[views] = built and (built[0], self._load(built[1]))
        return self._twins[views]


def outer_strides(
    shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> list[int] | None:
    """Returns the strides that a twin takes for a view, or None if it can't use the view."""
    if len(shape) < 2 or 0 in shape or (shape[-1] > 1 and strides[-1] != itemsize):
        return None
    outer = []
    for length, stride in zip(shape[:-1], strides, strict=False):
        if length > 1 and (stride < 0 or stride % itemsize):  # sizes are never negative
            return None
        outer.append(stride // itemsize if length > 1 else 0)
    return outer
