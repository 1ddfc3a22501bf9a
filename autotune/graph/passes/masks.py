"""What a model adds to its attention scores becomes the mask with which `attention` means the same.

`attention` gives zeros for a row that its mask hides altogether. A plain softmax gives NaN for a
row of -inf, which PyTorch's guard turns into zeros, and equal weights for a row of huge numbers.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from autotune.graph.ir import Node, call, constant
from autotune.graph.shapes import reshape
from autotune.graph.sizes import Size, at_least

from .matching import RESHAPES, scalar
from .positions import is_causal
from .simplification import simplified

HUGE = 1e30  # Adding a score to this changes nothing.


class Masking(NamedTuple):
    """A Masking is the arguments of `attention` that hide keys."""

    mask: Node | None
    causal: bool = False


def masking_of(bias: Node | None, is_guarded: bool, M: Size, N: Size) -> Masking:
    """Returns the masking for a bias of M queries and N keys, whose softmax may have a guard."""
    if not bias or scalar(bias) == 0:
        return Masking(None)
    bias = bias.operands[0] if bias.op == "broadcast_to" else bias
    bias = bias if bias.shape else reshape(bias, [1])
    if choice := _visible_and_fill(bias):
        visible, fill = choice
        conditions = _conjuncts(visible)
        others = [one for one in conditions if not is_causal(one, M, N)]
        causal = len(others) < len(conditions)
        if (is_guarded and fill == -math.inf) or (not others and at_least(N, M)):
            return Masking(reduce(_both, others) if others else None, causal)
        if causal and fill > -math.inf:  # Blocks of -inf are skipped, which halves the work.
            sees_any = call("any", visible, axis=(visible.ndim - 1,))
            hidden = call("where", sees_any, *[constant(x, bias.dtype) for x in (-math.inf, fill)])
            return Masking(call("where", visible, 0, hidden))
    if is_guarded or _is_finite(bias):
        return Masking(bias)
    is_empty = call("all", call("equal", bias, -math.inf), axis=(bias.ndim - 1,))
    return Masking(call("where", is_empty, math.nan, bias))


def _visible_and_fill(bias: Node) -> tuple[Node, float] | None:
    """Returns where a bias is 0, and what it is elsewhere, if that hides a key."""
    match bias:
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


def _both(a: Node, b: Node) -> Node:
    return call("logical_and", a, b)


def _is_finite(bias: Node) -> bool:
    """Returns whether a bias is plainly finite, as a choice between two numbers is."""
    if bias.is_constant and bias.value is not None:
        return bool(np.isfinite(bias.value).all())
    if bias.op == "where":
        return all(map(_is_finite, bias.operands[1:]))
    return bias.op in (*RESHAPES, "broadcast_to") and _is_finite(bias.operands[0])
