"""These converters are for ONNX's attention and rotary embedding, over heads of any grouping."""

import math
from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, agreed, assume_shape, call, constant
from autotune.graph.sizes import Size, as_size, exact_quotient

from .converters import check_choice, converts, fixed


@converts("Attention")
def attention(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    key_counts: Node | None = None,
    *,
    opset: int,
    outputs: Sequence[bool],
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int | None = None,  # It is float32 at least.
) -> list[Node]:
    check_choice("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    if min(left_window_size, right_window_size) < -1:
        raise ModelError("a window's size should be -1 or more")
    if past_key and key_counts:
        raise ModelError("nonpad_kv_seqlen can't go with past_key")
    is_merged = q.ndim == 3
    q, k, v = split_heads(q, q_num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    k, v = cached(past_key, past_value, k, v)
    M, N = q.shape[2], k.shape[2]
    if mask and mask.ndim and (opset > 23 or mask.shape[-1] != 1):
        mask = _lengthened(mask, N)
    start: Node | Size = past_key.shape[2] if past_key else 0  # the first query's position
    if key_counts:
        key_counts = shapes.reshape(key_counts, [q.shape[0], 1, 1, 1])
        mask = masked(mask, call("less", shapes.indices_along(3, 4, N), key_counts))
        start = key_counts - M
    right = 0 if is_causal else right_window_size
    mask, causal = banded(mask, M, N, start, left_window_size, right)
    y = attend(q, k, v, mask, causal, scale, softcap)
    results = [merge_heads(y) if is_merged else y, k, v]
    if any(outputs[3:]):
        q, k, _, mask = _fitted(q, k, v, mask)
        stages = _scores(q, k, mask, causal, scale, softcap)
        results.append(shapes.astype(stages[qk_matmul_output_mode], q.dtype))
    return results


def _lengthened(mask: Node, N: Size) -> Node:
    """Returns a mask that hides the keys past its end. With dynamic lengths, there must be none."""
    missing = as_size(N - mask.shape[-1])
    if isinstance(missing, int) and missing > 0:
        return shapes.pad_axis(mask, -1, 0, missing, False if mask.dtype == "bool" else -math.inf)
    return assume_shape(mask, [*mask.shape[:-1], N])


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


def cached(past_key: Node | None, past_value: Node | None, k: Node, v: Node) -> tuple[Node, Node]:
    """Returns the keys and the values, after any past ones."""
    if past_key and past_value:
        return shapes.concatenate([past_key, k], 2), shapes.concatenate([past_value, v], 2)
    if past_key or past_value:
        raise ModelError("past keys and past values must be given together")
    return k, v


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
    q, k, v, mask = _fitted(q, k, v, mask)
    if softcap <= 0 and v.dtype == q.dtype:
        return call("attention", q, k, v, mask, causal=causal, scale=scale)
    weights = _scores(q, k, mask, causal, scale, softcap)[-1]
    return shapes.astype(_grouped_product(weights, shapes.astype(v, weights.dtype)), q.dtype)


def _fitted(q: Node, k: Node, v: Node, mask: Node | None) -> tuple[Node, Node, Node, Node | None]:
    """Returns attention's tensors with one spelling for each length, and a mask that it takes."""
    if not q.ndim == k.ndim == v.ndim == 4 or (mask and mask.ndim > 4):
        raise ModelError(f"these don't have attention's four axes: {q}, {k}, {v}, {mask}")
    B, groups, N = (
        agreed(x.shape[at] for x in xs) for at, xs in enumerate([(q, k, v), (k, v), (k, v)])
    )
    H, M, D = q.shape[1], q.shape[2], agreed([q.shape[3], k.shape[3]])
    if not groups or fixed(H, "the number of heads") % fixed(groups, "the number of heads"):
        raise ModelError(f"{H} heads of queries can't share {groups} of keys")
    if mask:
        pairs = zip(mask.shape, (B, H, M, N)[4 - mask.ndim :], strict=True)
        mask = assume_shape(mask, [1 if own == 1 else full for own, full in pairs])
        mask = mask if mask.dtype in ("bool", "float32") else shapes.astype(mask, q.dtype)
    k, v = assume_shape(k, [B, groups, N, D]), assume_shape(v, [B, groups, N, v.shape[3]])
    return assume_shape(q, [B, H, M, D]), k, v, mask


def _scores(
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
    peak = shapes.reduce("max", biased, [3], True, initial=-math.inf)
    weights = call("where", call("equal", peak, -math.inf), 0, call("softmax", biased, axis=3))
    return [scaled, capped, biased, weights]


def _grouped_product(a: Node, b: Node) -> Node:
    """Returns `a @ b`, where each head of `b` serves several neighbouring heads of `a`."""
    (B, H, M, K), groups = a.shape, b.shape[1]
    rows = shapes.reshape(a, [B, groups, exact_quotient(H, groups) * M, K])
    return shapes.reshape(shapes.matmul(rows, b), [B, H, M, b.shape[3]])


@converts("RotaryEmbedding")
def rotary_embedding(
    x: Node,
    cos: Node,
    sin: Node,
    position_ids: Node | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Node:
    heads = split_heads(x, num_heads)
    B, _, S, D = heads.shape
    pairs = fixed(rotary_embedding_dim or D, "a head's size") // 2

    def angles(table: Node) -> Node:
        table = shapes.take(table, position_ids, 0) if position_ids else table
        if table.ndim != 3:
            raise ModelError(f"the cosines and sines should be [batch, length, pairs], not {table}")
        table = assume_shape(table, [1 if table.shape[0] == 1 else B, S, pairs])
        return shapes.squeeze(table, [0]) if table.shape[0] == 1 else table

    y = call("rotary", heads, angles(cos), angles(sin), interleaved=bool(interleaved))
    return merge_heads(y) if x.ndim == 3 else y
