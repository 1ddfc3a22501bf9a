"""`softmax(q @ k.T * scale + mask) @ v` becomes `attention`, with its scale and masks anywhere.

The meaning is the same for every mask, if the queries, keys and values are finite. If they aren't,
two things may differ. A hidden key may not be read, so its NaN may not spread. And a NaN score
gives NaN, where the model replaced it by a huge number, or replaced its softmax by zeros.
"""

import math
from typing import NamedTuple

from autotune.graph.ir import Node, assume_shape, call, constant, walk, with_inputs
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import astype, broadcast_to, reshape, swapaxes
from autotune.graph.sizes import Shape, product
from tensorc import dtypes

from .masks import HUGE, masking_of
from .matching import RESHAPES, beside_scalar, either_order, is_like, scalar, scaled
from .simplification import simplified

_MAX_STEPS = 8  # between the first product and the softmax


class _Scores(NamedTuple):
    """These scores are `matmul * scale + bias`, in the shape `frame`."""

    matmul: Node
    keys: Node  # which replace the product's second operand
    frame: Shape
    scale: float = 1
    bias: Node | None = None


def find_attention(node: Node, uses: Uses) -> Node | None:
    if node.op == "attention":
        return _tidied(node)
    if node.op != "matmul" or node.dtype not in dtypes.FLOATS:
        return None
    weights, v = node.operands
    if weights.shape[:-2] != node.shape[:-2]:
        return None
    softmax, is_guarded = _softmax_of(weights)
    if softmax.op != "softmax" or softmax.attrs["axis"] not in (-1, softmax.ndim - 1):
        return None
    scores = _scores_of(softmax.operands[0])
    if not scores or uses[softmax] > 1 + is_guarded:
        return None
    (q, q_scale), (k, k_scale) = _unscaled(scores.matmul.operands[0]), _unscaled(scores.keys)
    scale = scores.scale * q_scale * k_scale
    if not (isinstance(q.shape[-1], int) and isinstance(v.shape[-1], int) and math.isfinite(scale)):
        return None
    if not q.dtype == k.dtype == v.dtype == node.dtype:
        return None

    *batch, H, M, N = (1, *scores.frame)
    B = product(batch)
    q = _as_heads(q, scores.matmul.shape, (B, H, M, q.shape[-1]))
    k = _as_heads(simplified(swapaxes(k, -1, -2)), scores.matmul.shape, (B, H, N, q.shape[-1]))
    v = _as_heads(v, node.shape, (B, H, N, v.shape[-1]))
    k, v = _without_repeats(k, v)
    mask, causal = masking_of(scores.bias, is_guarded, M, N)
    mask = mask and _rebatched(mask, scores.frame, (B, H, M, N))
    return _regrouped(call("attention", q, k, v, mask, causal=causal, scale=scale), node.shape)


def _tidied(attention: Node) -> Node:
    """Gives the heads and mask of a model's own attention node the form that a spelled one gets."""
    (q, k, v, *_), mask, causal = attention.operands, attention.inputs[3], attention.attrs["causal"]
    if not causal:  # If it is, a row of the mask doesn't tell whether its query sees some key.
        mask, causal = masking_of(mask, True, q.shape[2], k.shape[2])
    return with_inputs(attention, [q, *_without_repeats(k, v), mask], causal=causal)


def _keeps_matrices(node: Node) -> bool:
    """Returns whether a node is a reshape of only the axes before the last two."""
    if node.op not in RESHAPES:
        return False
    return node.op == "assume_shape" or node.shape[-2:] == node.operands[0].shape[-2:]


def _softmax_of(weights: Node) -> tuple[Node, bool]:
    """Returns what may be the weights' softmax, and whether its NaNs are replaced by zeros."""
    match weights:
        case Node("where", [Node("isnan", [tested]), zero, Node() as x]) if tested is x:
            if scalar(zero) == 0 and is_like(x, weights):
                return _softmax_of(x)[0], True
        case Node("where", [Node("equal", [Node("max") as peak, end]), zero, Node("softmax") as x]):
            is_own = peak.inputs == x.inputs and peak.attrs["axis"] == (x.attrs["axis"],)
            if is_own and (scalar(end), scalar(zero)) == (-math.inf, 0) and is_like(x, weights):
                return x, True
        case Node("astype", [Node() as x]) if weights.dtype in dtypes.FLOATS:
            return _softmax_of(x)
        case Node(_, [Node() as x]) if _keeps_matrices(weights):
            return _softmax_of(x)
    return weights, False


def _scores_of(node: Node, steps: int = _MAX_STEPS) -> _Scores | None:
    if node.op == "matmul":
        return _Scores(node, node.operands[1], node.shape)
    if not steps or node.dtype not in dtypes.FLOATS:
        return None

    def before(x: Node) -> _Scores | None:
        """Returns the scores of an operand that isn't broadcast, for a mask of the node's shape."""
        found = _scores_of(x, steps - 1) if is_like(x, node) else None
        if found and found.bias and found.frame != node.shape:
            found = found._replace(bias=_rebatched(found.bias, found.frame, node.shape))
        return found and found._replace(frame=node.shape)

    wide = "float64" if node.dtype == "float64" else "float32"
    # A scale of halves is computed in float32, and rounded again.
    is_cast = node.op == "astype" and (node.dtype == wide or scaled(node.operands[0]))
    if _keeps_matrices(node) or is_cast:
        found = _scores_of(node.operands[0], steps - 1)
        if found and node.op == "assume_shape" and found.frame == node.operands[0].shape:
            bias = found.bias and _spelled_as(found.bias, node.shape)
            return found._replace(frame=node.shape, bias=bias)
        return found
    if (scaling := scaled(node)) and (found := before(scaling[0])):
        factor = scaling[1]
        return found._replace(scale=found.scale * factor, bias=found.bias and found.bias * factor)
    sums = list(either_order(node, "add"))
    if node.op == "subtract":
        sums = [(node.operands[0], simplified(-node.operands[1]))]
    for x, term in sums:
        # A term made of the scores, such as their maximum, could cancel a fill and uncover them.
        if (found := before(x)) and found.matmul not in walk([term]):
            term = simplified(astype(term, wide))
            return found._replace(bias=simplified(found.bias + term) if found.bias else term)
    floor = beside_scalar(node, "maximum")
    if floor and floor[1] <= -HUGE and (found := before(floor[0])):
        return found._replace(bias=found.bias and call("maximum", found.bias, floor[1]))
    if node.op == "where":
        condition, a, b = node.operands
        for x, other in ((a, b), (b, a)):
            if (fill := scalar(other)) is not None and (found := before(x)):
                visible = condition if x is a else simplified(call("logical_not", condition))
                return _filled(found, visible, constant(fill, wide))
    return None


def _filled(scores: _Scores, visible: Node, fill: Node) -> _Scores | None:
    """Returns `where(visible, scores, fill)`, if adding the fill to the scores can do that."""
    if not (scalar(fill) or 0) <= -HUGE:
        # A score would change this fill, unless its key is zeros. Then no query may see that key.
        if visible.shape[-2:-1] not in ((), (1,)):
            return None
        k, seen = scores.keys, _rebatched(visible, scores.frame, scores.matmul.shape)
        seen = simplified(reshape(seen, (*seen.shape[:-2], *seen.shape[-1:], 1)))
        rows = call("where", seen, simplified(swapaxes(k, -1, -2)), constant(0, k.dtype))
        scores = scores._replace(keys=swapaxes(rows, -1, -2))
    return scores._replace(bias=simplified(call("where", visible, scores.bias or 0, fill)))


def _spelled_as(mask: Node, scores: Shape) -> Node:
    """Returns a mask with its lengths spelled as those of the scores are."""
    pairs = zip(mask.shape, scores[len(scores) - mask.ndim :], strict=True)
    return simplified(assume_shape(mask, [1 if own == 1 else length for own, length in pairs]))


def _rebatched(mask: Node, old: Shape, new: Shape) -> Node:
    """Returns the mask of some scores, for the same matrices with other axes before them."""
    kept = 2
    while kept < min(len(old), len(new)) and old[-kept - 1] == new[-kept - 1]:
        kept += 1
    own = ((1,) * kept + mask.shape)[-kept:]
    if product(mask.shape[:-kept]) == 1:
        return _spelled_as(simplified(reshape(mask, mask.shape[-kept:])), new)
    stretched = simplified(broadcast_to(mask, (*old[:-kept], *own)))
    return _spelled_as(simplified(reshape(stretched, (*new[:-kept], *own))), new)


def _unscaled(x: Node) -> tuple[Node, float]:
    """Returns the queries or the keys without their factor, which may be behind views."""
    if scaling := scaled(x):
        inner, factor = _unscaled(scaling[0])
        return inner, factor * scaling[1]
    if x.op in (*RESHAPES, "transpose"):
        inner, factor = _unscaled(x.operands[0])
        if inner is not x.operands[0]:
            return simplified(with_inputs(x, [inner])), factor
    return x, 1


def _regrouped(x: Node, shape: Shape) -> Node:
    """Returns the same matrices in another shape, whose last two lengths may be spelled apart."""
    x = simplified(reshape(x, [*shape[:-2], *x.shape[-2:]]))
    return simplified(assume_shape(x, shape))


def _as_heads(x: Node, result: Shape, shape: Shape) -> Node:
    """Returns an operand of a product as `[B, H, length, size]`."""
    return _regrouped(simplified(broadcast_to(x, (*result[:-2], *x.shape[-2:]))), shape)


def _without_repeats(k: Node, v: Node) -> tuple[Node, Node]:
    keys, values = _ungrouped(k), _ungrouped(v)
    return (keys, values) if keys and values and keys.shape[1] == values.shape[1] else (k, v)


def _ungrouped(x: Node) -> Node | None:
    """Returns the heads that `x` repeats, if it has each several times in a row."""
    (B, H, *matrix), repeated = x.shape, x
    while _keeps_matrices(repeated):
        repeated = repeated.operands[0]
    if repeated.op != "broadcast_to" or repeated.ndim < 3:
        return None
    heads, (*leading, group, _, _) = repeated.operands[0], repeated.shape
    if (1,) * (repeated.ndim - heads.ndim) + heads.shape != (*leading, 1, *repeated.shape[-2:]):
        return None
    if not (isinstance(H, int) and isinstance(group, int)) or not group or H % group:
        return None
    return _regrouped(heads, (B, H // group, *matrix))
