"""A decoder's KV cache is one longer at each token, so its next lengths are planned in one go.

They share the present call's `WarmCall`, which spares each of them dispatch and selection.
"""

from collections.abc import Container, Iterator
from typing import Any

from tensorc import get_num_threads
from tensorc.runtime import names_in
from tensorc.support import COMPILE_LOCK

from . import databases
from .dispatch import Call
from .nearest import nearest_first, sources_from
from .selection import Choice, choose_for_call
from .variant import Sizes, Variant
from .warm_calls import CallKey, Plan, WarmCall

MAX_LENGTHS_AHEAD = 128
MAX_ALIGNMENT = 16  # elements, that a built-in's template asks of a length
_FIRST_ARGUMENT = 2  # in a call's key, after its context and `out`


def next_keys(
    key: CallKey, call: Call, plan: Plan, warm: WarmCall, known: Container[CallKey]
) -> Iterator[CallKey]:
    """Yields the keys of the calls that `warm` serves next, if a size has just grown by one."""
    variant, signature = plan.variant, plan.variant.signature
    # Only a built-in's templates are sure to be right, and alike, between two lengths.
    if not variant.is_built_in or signature.broadcasts or call.leading is not None:
        return
    written = {n for output in variant.outputs for dim in output.shape or () for n in names_in(dim)}
    positions = warm.positions or range(len(signature.params))
    for name, length in plan.sizes.items():
        if name in written or length < 2:
            continue
        axes = [
            (_FIRST_ARGUMENT + at, axis)
            for at, param in zip(positions, signature.params, strict=True)
            for axis, dim in enumerate(param.shape or ())
            if dim == name
        ]
        if axes and _with_length(key, axes, length - 1) in known:
            with COMPILE_LOCK:
                last = _last_alike(variant, plan.sizes, name)
            yield from (_with_length(key, axes, n) for n in range(length + 1, last + 1))


def _with_length(key: CallKey, axes: list[tuple[int, int]], length: int) -> CallKey:
    kinds: list[Any] = list(key)
    for at, axis in axes:
        shape, *rest = kinds[at]
        kinds[at] = (*shape[:axis], length, *shape[axis + 1 :]), *rest
    return tuple(kinds)


def _last_alike(variant: Variant, sizes: Sizes, name: str) -> int:
    """Returns a length up to which selection chooses what it does now, as this size grows."""

    def choice_at(length: int) -> Choice:
        return choose_for_call(variant, {**sizes, name: length})

    length, choice = sizes[name], choice_at(sizes[name])
    if name in (choice.fixed or ()):
        return length
    # A choice that goes by alignment changes back and forth, which halving would miss.
    aligned = (length // MAX_ALIGNMENT + 1) * MAX_ALIGNMENT
    if choice_at(aligned) != choice_at(aligned + 1):
        return length
    ahead, sources = min(length, MAX_LENGTHS_AHEAD), sources_from(databases.stores())
    for _, tuned in nearest_first(variant, sizes, get_num_threads(), sources, lambda _: None):
        first = tuned.ranges[name][0] if name in tuned.ranges else tuned.sizes.get(name, 0)
        if first > length:  # Its record may win there, and nowhere else.
            ahead = min(ahead, first - length - 1)
    while ahead and choice_at(length + ahead) != choice:
        ahead //= 2
    return length + ahead
