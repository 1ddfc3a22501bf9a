"""What a model adds to its attention scores becomes the mask with which `attention` means the same.

`attention` gives zeros for a row that its mask hides altogether. A plain softmax gives NaN for a
row of -inf, which PyTorch's guard turns into zeros, and equal weights for a row of huge numbers.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

from autotune.graph.ir import Node, call, walk
from autotune.graph.shapes import reshape, widened
from autotune.graph.sizes import Size, at_least

from .matching import scalar
from .positions import is_causal
from .simplification import simplified

HUGE = 1e30  # Adding a score to this changes nothing.


class Masking(NamedTuple):
    """A Masking is the arguments of `attention` that hide keys."""

    mask: Node | None
    causal: bool = False


def masking_of(mask: Node | None, is_guarded: bool, M: Size, N: Size) -> Masking:
    """Returns the masking of M queries and N keys, whose softmax may have a guard.

    The mask is added to the scores. With a guard it may instead be bools, as `attention` takes.
    """
    if not mask or scalar(mask) == (1 if mask.dtype == "bool" else 0):
        return Masking(None)
    mask = mask.operands[0] if mask.op == "broadcast_to" else mask
    mask = mask if mask.shape else reshape(mask, [1])
    if choice := _visible_and_fill(mask):
        visible, fill = choice
        conditions = _conjuncts(visible)
        others = [one for one in conditions if not is_causal(one, M, N)]
        # A causal mask alone leaves no row empty, so its fill doesn't matter.
        if (is_guarded and fill == -math.inf) or (not others and at_least(N, M)):
            rest = reduce(partial(call, "logical_and"), others) if others else None
            return Masking(rest, causal=len(others) < len(conditions))
    has_huge_fill = any(-math.inf < (scalar(one) or 0) <= -HUGE for one in walk([mask]))
    if is_guarded and not has_huge_fill:
        return Masking(mask)
    mask = widened(mask)
    peak = call("max", mask, axis=(mask.ndim - 1,), initial=-math.inf)
    if has_huge_fill:  # The kernels skip blocks of keys only where the mask is -inf.
        mask = call("where", call("less_equal", mask - peak, -HUGE), -math.inf, mask)
    if not is_guarded:
        mask = call("where", call("equal", peak, -math.inf), math.nan, mask)
    return Masking(mask)


def _visible_and_fill(mask: Node) -> tuple[Node, float] | None:
    """Returns where a mask adds 0, and what it adds elsewhere, if that hides a key."""
    match mask:
        case Node(dtype="bool"):
            return mask, -math.inf
        case Node("where", [Node(dtype="bool") as condition, a, b]) if condition.shape:
            if scalar(a) == 0 and (fill := scalar(b) or 0) <= -HUGE:
                return condition, fill
            if scalar(b) == 0 and (fill := scalar(a) or 0) <= -HUGE:
                return simplified(call("logical_not", condition)), fill
    return None


def _conjuncts(condition: Node) -> list[Node]:
    if condition.op == "logical_and" and all(one.dtype == "bool" for one in condition.operands):
        return [part for one in condition.operands for part in _conjuncts(one)]
    return [condition]
