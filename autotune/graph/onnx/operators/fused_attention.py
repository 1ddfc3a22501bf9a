"""These converters are for ONNX Runtime's own forms of attention and of rotary embedding."""

from collections.abc import Sequence
from itertools import accumulate

from autotune.graph import shapes, sizes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant, fixed
from autotune.graph.layers.attention import attend, banded, masked, merge_heads, split_heads
from autotune.graph.sizes import Size, as_size

from .attention import cached, rotary_embedding
from .converters import check_choice, converts, sizes_in


@converts("com.microsoft.Attention")
def packed_attention(
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    attention_bias: Node | None = None,
    past_length: Node | None = None,
    *,
    num_heads: int,
    outputs: Sequence[bool],
    do_rotary: int = 0,
    mask_filter_value: float = -10000,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Node, Node | None]:
    """Returns the attention of one product's three parts, and its keys stacked on its values."""
    check_choice("do_rotary", do_rotary, 0)
    check_choice("past_present_share_buffer", past_present_share_buffer, 0)
    projected = shapes.matmul(x, weights) + bias if bias else shapes.matmul(x, weights)
    q, k, v = _columns(projected, qkv_hidden_sizes or [sizes.quotient(weights.shape[-1], 3)] * 3)
    pasts = [past and shapes.take(past, constant(at), 0) for at in range(2)]
    y, k, v = multi_head_attention(
        q, k, v, None, mask, attention_bias, *pasts, num_heads=num_heads,
        mask_filter_value=mask_filter_value, scale=scale, unidirectional=unidirectional,
    )  # fmt: skip
    if not any(outputs[1:]):
        return y, None
    return y, shapes.concatenate([shapes.expand_dims(one, [0]) for one in (k, v)], 0)


def _columns(x: Node, widths: Sequence[Size]) -> list[Node]:
    """Returns the queries', the keys' and the values' parts of the last axis."""
    if len(widths) != 3:
        raise ModelError(f"queries, keys and values have three widths, not {list(widths)}")
    *starts, end = accumulate([0, *widths])
    x = assume_shape(x, [*x.shape[:-1], end])
    return [shapes.narrow(x, -1, *part) for part in zip(starts, widths, strict=True)]


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Node,
    k: Node | None = None,
    v: Node | None = None,
    bias: Node | None = None,
    mask: Node | None = None,
    attention_bias: Node | None = None,
    past_key: Node | None = None,
    past_value: Node | None = None,
    past_length: Node | None = None,
    cache_indirection: Node | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000,
    scale: float = 0,
    unidirectional: int = 0,
) -> tuple[Node, Node, Node]:
    if past_length or cache_indirection:
        raise ModelError("a cache that is updated in place isn't supported")
    if not (k and v):  # They are then packed, as [B, S, heads, parts, D].
        packed = shapes.equal_parts(k, 2, 3) if k else shapes.equal_parts(q, 3, 3)
        q, k, v = [
            q,
            *[shapes.reshape(x, [*x.shape[:2], x.shape[2] * x.shape[4]]) for x in packed],
        ][-3:]
    if bias:
        widths = [x.shape[2] if x.ndim == 3 else x.shape[1] * x.shape[3] for x in (q, k, v)]
        # Keys and values that come split into heads already have their biases.
        pairs = zip((q, k, v), _columns(bias, widths), strict=True)
        q, k, v = (x + own if x.ndim == 3 else x for x, own in pairs)
    q, k, v = (split_heads(x, num_heads) for x in (q, k, v))
    if unidirectional:  # which has a meaning only if each query has a new key
        k = assume_shape(k, [*k.shape[:2], q.shape[2], k.shape[3]])
    k, v = cached(past_key, past_value, k, v)
    (B, _, M, _), N = q.shape, k.shape[2]
    if mask:
        fill = constant(mask_filter_value, "float32")  # A half would overflow.
        filtered = call("where", _is_seen(mask, B, N), 0, fill)
        attention_bias = shapes.widened(attention_bias) + filtered if attention_bias else filtered
    start = past_key.shape[2] if past_key else 0
    mask, causal = banded(attention_bias, M, N, start, -1, 0 if unidirectional else -1)
    return merge_heads(attend(q, k, v, mask, causal, scale or None, 0)), k, v


def _is_seen(mask: Node, B: Size, N: Size) -> Node:
    """Returns which keys a mask shows: by ones, or by each sequence's end and perhaps its start."""
    if mask.ndim in (2, 3):
        return shapes.expand_dims(call("greater", mask, 0), [1, 2] if mask.ndim == 2 else [1])
    if mask.ndim != 1:
        raise ModelError(f"a mask should have up to three axes, not {mask}")
    count = 2 if mask.shape[0] == as_size(2 * B) else 1
    bounds = shapes.reshape(shapes.astype(mask, "int64"), [count * B, 1, 1, 1])
    (ends, *starts), keys = shapes.equal_parts(bounds, count, 0), shapes.indices_along(3, 4, N)
    is_seen = call("less", keys, ends)
    return call("logical_and", is_seen, call("greater_equal", keys, *starts)) if starts else is_seen


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Node,
    k: Node | None,
    v: Node | None,
    past_key: Node | None,
    past_value: Node | None,
    last_positions: Node,
    total_length: Node,
    cos: Node | None = None,
    sin: Node | None = None,
    position_ids: Node | None = None,
    attention_bias: Node | None = None,
    *others: Node | None,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
) -> tuple[Node, Node, Node]:
    """Returns causal attention over a cache that each sequence fills to a length of its own."""
    if any(others) or smooth_softmax > 0 or qk_output:
        raise ModelError(
            "head sinks, smooth_softmax, qk_output and quantized caches aren't supported"
        )
    if local_window_size == 0:
        raise ModelError("a local_window_size of 0 shows no key")
    if not (k and v):
        size = sizes.quotient(q.shape[-1], num_heads + 2 * kv_num_heads)
        q, k, v = _columns(q, [size * num_heads, size * kv_num_heads, size * kv_num_heads])
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    (B, _, S, _), P = q.shape, past_key.shape[2] if past_key else 0
    k, v = (assume_shape(x, [B, kv_num_heads, S, x.shape[3]]) for x in (k, v))
    if total_length.value is None:  # Data can't size the cache, so a later step needs room in it.
        total = attention_bias.shape[-1] if attention_bias else S
    else:
        (total,) = sizes_in(total_length, "total_sequence_length")
    N = sizes.maximum(total, P)
    ends = shapes.reshape(shapes.astype(last_positions, "int64"), [B, 1, 1, 1]) + 1
    starts = call("maximum", ends - S, 0)  # A first prompt may be padded on the right.
    if do_rotary:
        if not (cos and sin):
            raise ModelError("do_rotary needs cos_cache and sin_cache")
        positions = shapes.reshape(starts, [B, 1]) + shapes.arange(S)
        if position_ids:  # A first prompt uses only the first of these, and counts on from it.
            first = shapes.take(shapes.reshape(position_ids, [-1]), constant(0), 0)
            is_first = call("equal", shapes.reshape(total_length, []), S)
            positions = call("where", is_first, first + positions, position_ids)
        q, k = (_rotated(x, positions, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = (_compacted(one, P, starts, N) for one in cached(past_key, past_value, k, v))
    if attention_bias:
        attention_bias = assume_shape(attention_bias, [*attention_bias.shape[:-1], total])
        attention_bias = shapes.pad_axis(attention_bias, -1, 0, as_size(N - total))
    mask = masked(attention_bias, call("less", shapes.indices_along(3, 4, N), ends))
    left = local_window_size - 1 if local_window_size > 0 else -1
    band, _ = banded(mask, S, N, starts, left, 0)
    # The band is within the causal triangle, so `causal` only saves reading the rest of the mask.
    return merge_heads(attend(q, k, v, band, True, scale or None, softcap)), k, v


def _compacted(joined: Node, P: Size, starts: Node, N: Size) -> Node:
    """Returns N rows for each sequence: `starts` of its P past ones, its new ones, and zeros."""
    S, places = as_size(joined.shape[2] - P), shapes.indices_along(2, 4, N)
    is_used = call("less", places, starts + S)
    sources = call("where", call("less", places, starts), places, places - starts + P)
    # If a sequence doesn't fit, an index that is out of range fails the run.
    fits = call("less_equal", starts, sizes.minimum(P, as_size(N - S)))
    sources = call("where", fits, call("where", is_used, sources, 0), joined.shape[2])
    return call("where", is_used, call("take_along_axis", joined, sources, axis=2), 0)


def _rotated(x: Node, positions: Node, cos: Node, sin: Node, interleaved: int) -> Node:
    """Returns heads of which as much is rotated as the caches are wide."""
    width = 2 * fixed(cos.shape[-1], "the caches' width")
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=width
    )


@converts("com.microsoft.RotaryEmbedding")
def fused_rotary_embedding(
    x: Node,
    positions: Node,
    cos: Node,
    sin: Node,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Node:
    check_choice("is_packed_batching", is_packed_batching, 0)
    check_choice("scale", scale, 1)
    width = rotary_embedding_dim or 2 * fixed(cos.shape[-1], "the caches' width")
    cos, sin = (assume_shape(one, [one.shape[0], width // 2]) for one in (cos, sin))
    heads = split_heads(x, num_heads or fixed(x.shape[-1], "the hidden size") // max(width, 1))
    if positions.ndim < 2:  # It is then the first token's.
        positions = shapes.reshape(positions, [1, 1]) + shapes.arange(heads.shape[2])
    y = _rotated(heads, positions, cos, sin, interleaved)
    return merge_heads(y) if x.ndim == 3 else y
