"""These functions build attention and its masks, over heads of any grouping."""

import math

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, agreed, assume_shape, call, constant, fixed
from autotune.graph.sizes import Size, as_size, exact_quotient

from .normalization import safe_softmax


def split_heads(x: Node, heads: int) -> Node:
    """Returns `[B, S, H × D]` as `[B, H, S, D]`, or a tensor that has four axes as it is."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1 or (isinstance(x.shape[2], int) and x.shape[2] % heads):
        raise ModelError(f"{x} can't be split into {heads} heads")
    size = exact_quotient(x.shape[2], heads)
    return shapes.swapaxes(shapes.reshape(x, [*x.shape[:2], heads, size]), 1, 2)


def merge_heads(x: Node) -> Node:
    B, H, S, D = x.shape
    return shapes.reshape(shapes.swapaxes(x, 1, 2), [B, S, H * D])


def masked(mask: Node | None, is_seen: Node) -> Node:
    """Returns a mask of bools or floats that also hides the keys that aren't seen."""
    if mask is None:
        return is_seen
    if mask.dtype == "bool":
        return call("logical_and", mask, is_seen)
    return call("where", is_seen, mask, -math.inf)


def banded(
    mask: Node | None, M: Size, N: Size, start: Node | Size, left: int, right: int
) -> tuple[Node | None, bool]:
    """Returns the `mask` and `causal` with which each of M queries sees only a band of N keys.

    Query `i` is at the position `start + i`, and sees from `left` before it to `right` after it.
    A reach of -1 has no limit.
    """
    causal = right == 0 and not isinstance(start, Node) and as_size(start + M) == N
    keys, positions = shapes.indices_along(3, 4, N), shapes.indices_along(2, 4, M) + start
    if left >= 0:
        mask = masked(mask, call("greater_equal", keys, positions - left))
    if right >= 0 and not causal:
        mask = masked(mask, call("less_equal", keys, positions + right))
    return mask, causal


def attend(
    q: Node, k: Node, v: Node, mask: Node | None, causal: bool, scale: float | None, softcap: float
) -> Node:
    """Returns the attention of `[B, H, S, D]` tensors. A positive `softcap` bounds its scores."""
    q, k, v, mask = fitted(q, k, v, mask)
    if softcap <= 0 and v.dtype == q.dtype:
        return call("attention", q, k, v, mask, causal=causal, scale=scale)
    weights = scores_of(q, k, mask, causal, scale, softcap)[-1]
    return shapes.astype(_grouped_product(weights, shapes.astype(v, weights.dtype)), q.dtype)


def fitted(q: Node, k: Node, v: Node, mask: Node | None) -> tuple[Node, Node, Node, Node | None]:
    """Returns attention's tensors with one spelling for each length, and a mask that it takes."""
    if not q.ndim == k.ndim == v.ndim == 4 or (mask and mask.ndim > 4):
        raise ModelError(f"these don't have attention's four axes: {q}, {k}, {v}, {mask}")
    B, groups, N = (
        agreed(x.shape[at] for x in xs) for at, xs in enumerate([(q, k, v), (k, v), (k, v)])
    )
    H, M, D = q.shape[1], q.shape[2], agreed([q.shape[3], k.shape[3]])
    what = "the number of heads"
    if not groups or (groups != H and fixed(H, what) % fixed(groups, what)):
        raise ModelError(f"{H} heads of queries can't share {groups} of keys")
    if mask:
        pairs = zip(mask.shape, (B, H, M, N)[4 - mask.ndim :], strict=True)
        mask = assume_shape(mask, [1 if own == 1 else full for own, full in pairs])
        mask = mask if mask.dtype in ("bool", "float32") else shapes.astype(mask, q.dtype)
    k, v = assume_shape(k, [B, groups, N, D]), assume_shape(v, [B, groups, N, v.shape[3]])
    return assume_shape(q, [B, H, M, D]), k, v, mask


def scores_of(
    q: Node, k: Node, mask: Node | None, causal: bool, scale: float | None, softcap: float
) -> list[Node]:
    """Returns the scores as they are once scaled, once capped, once masked, and as weights."""
    q, k, (_, _, M, D), N = shapes.widened(q), shapes.widened(k), q.shape, k.shape[2]
    root = call("sqrt", shapes.astype(constant(D), q.dtype))
    scaled = _grouped_product(q, shapes.swapaxes(k, 2, 3)) * (1 / root if scale is None else scale)
    biased = capped = call("tanh", scaled / softcap) * softcap if softcap > 0 else scaled
    if causal:
        last = shapes.indices_along(2, 4, M) + (N - M)
        mask = masked(mask, call("less_equal", shapes.indices_along(3, 4, N), last))
    if mask and mask.dtype != "bool":
        biased = capped + shapes.widened(mask)
        mask = call("not_equal", mask, -math.inf)
    biased = call("where", mask, biased, -math.inf) if mask else biased
    return [scaled, capped, biased, safe_softmax(biased, 3)]


def _grouped_product(a: Node, b: Node) -> Node:
    """Returns `a @ b`, where each head of `b` serves several neighbouring heads of `a`."""
    (B, H, M, K), groups = a.shape, b.shape[1]
    rows = shapes.reshape(a, [B, groups, exact_quotient(H, groups) * M, K])
    return shapes.reshape(shapes.matmul(rows, b), [B, H, M, b.shape[3]])
