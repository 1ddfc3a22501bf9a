"""These converters are for ONNX's attention and rotary embedding, over heads of any grouping."""

import math
from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, fixed
from autotune.graph.layers.attention import (
    attend,
    banded,
    fitted,
    masked,
    merge_heads,
    scores_of,
    split_heads,
)
from autotune.graph.sizes import Size, as_size

from .converters import check_choice, converts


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
        q, k, _, mask = fitted(q, k, v, mask)
        stages = scores_of(q, k, mask, causal, scale, softcap)
        results.append(shapes.astype(stages[qk_matmul_output_mode], q.dtype))
    return results


def _lengthened(mask: Node, N: Size) -> Node:
    """Returns a mask that hides the keys past its end. With dynamic lengths, there must be none."""
    missing = as_size(N - mask.shape[-1])
    if isinstance(missing, int) and missing > 0:
        return shapes.pad_axis(mask, -1, 0, missing, False if mask.dtype == "bool" else -math.inf)
    return assume_shape(mask, [*mask.shape[:-1], N])


def cached(past_key: Node | None, past_value: Node | None, k: Node, v: Node) -> tuple[Node, Node]:
    """Returns the keys and the values, after any past ones."""
    if past_key and past_value:
        return shapes.concatenate([past_key, k], 2), shapes.concatenate([past_value, v], 2)
    if past_key or past_value:
        raise ModelError("past keys and past values must be given together")
    return k, v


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
