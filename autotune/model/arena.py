"""The arena holds a plan's temporaries. Those that are never live together share a slot in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from autotune.graph.plan import Buffer, Plan
from autotune.graph.sizes import Size, as_dim, as_size, at_least, from_dim, maximum, product
from tensorc import dtypes, ir
from tensorc.runtime import Dim, evaluate_dim

from .program import ALIGNMENT


class Arena(NamedTuple):
    """An Arena has an offset for each temporary, in bytes, which is right at any dimensions."""

    offsets: Mapping[Buffer, Dim]
    nbytes: Dim


@dataclass
class _Slot:
    """A _Slot is as large as the largest of its buffers, which may depend on the dimensions."""

    buffers: list[Buffer] = field(default_factory=list)
    busy: int = 0  # a bit for each call during which one of them is live


def plan_arena(plan: Plan, usual: Mapping[str, int]) -> Arena:
    """Places the temporaries, the largest at the `usual` dimensions first."""
    variables = {name: ir.Var.new(name) for name in plan.dims}
    lives = _lives(plan)
    nbytes: dict[Buffer, Size] = {}
    for buffer in lives:
        lengths = [from_dim(length, variables) for length in buffer.shape]
        exact = product([dtypes.itemsize(buffer.dtype), *lengths])
        nbytes[buffer] = as_size((exact + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT)

    slots: list[_Slot] = []
    for buffer in sorted(lives, key=lambda one: -evaluate_dim(as_dim(nbytes[one]), usual)):
        free = [slot for slot in slots if not slot.busy & lives[buffer]]
        if not free:
            free.append(_Slot())
            slots += free
        # A slot that is large enough at all sizes goes before one that may have to grow.
        fits = (s for s in free if s.buffers and at_least(nbytes[s.buffers[0]], nbytes[buffer]))
        slot = next(fits, free[0])
        slot.buffers.append(buffer)
        slot.busy |= lives[buffer]

    offsets: dict[Buffer, Dim] = {}
    end: Size = 0
    for slot in slots:
        offsets |= dict.fromkeys(slot.buffers, as_dim(end))
        end = as_size(end + reduce(maximum, dict.fromkeys(nbytes[one] for one in slot.buffers)))
    return Arena(offsets, as_dim(end))


def _lives(plan: Plan) -> dict[Buffer, int]:
    """Returns, for each temporary, a bit for each call from its first use to its last."""
    first: dict[Buffer, int] = {}
    lives = {}
    for at, call in enumerate(plan.calls):
        for buffer in (one.buffer for one in call.operands if one.buffer.kind == "temporary"):
            lives[buffer] = (2 << at) - (1 << first.setdefault(buffer, at))
    return lives
