"""These converters are for ATen's fused attention, and the transformer layers that are built on it.

None gives the `logsumexp` that a backward pass reads, so in training these stay in PyTorch.
"""

import math

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call, fixed
from autotune.graph.layers.attention import attend, banded, merge_heads, split_heads

from .converters import Result, converts

_KEY_PADDING = 1  # This type of mask is [batch, keys], and the others end in [queries, keys].


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    out: Result,
    q: Node,
    k: Node,
    v: Node,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> list[Node | None]:
    if dropout:
        raise ModelError("it has dropout")
    if 0 in (*q.shape, *k.shape) or not q.dtype == k.dtype == v.dtype:
        raise ModelError("it is empty, or has several dtypes")
    for x in (q, v):  # The fused kernel needs these, and any other would store the scores.
        fixed(x.shape[-1], "a head's size")
    # In PyTorch the first query sees only the first key, however many keys there are.
    mask, causal = banded(attn_mask, q.shape[2], k.shape[2], 0, -1, 0 if is_causal else -1)
    return [attend(q, k, v, mask, causal, scale, 0), *[None] * (len(out.dtypes) - 1)]


@converts("_scaled_dot_product_flash_attention")
def flash_attention(
    out: Result,
    q: Node,
    k: Node,
    v: Node,
    dropout: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
) -> list[Node | None]:
    if is_causal and q.shape[2] != k.shape[2]:
        raise ModelError("the alignment of a causal mask that isn't square depends on the GPU")
    return attention(out, q, k, v, dropout, is_causal, scale=scale)


@converts("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def efficient_attention(
    out: Result, q: Node, k: Node, v: Node, *others: object, scale: float | None = None
) -> list[Node | None]:
    match others:
        case (Node() | None as mask, bool(), float() | int() as dropout, bool(is_causal), *_):
            return attention(out, q, k, v, dropout, is_causal, attn_mask=mask, scale=scale)
    raise ModelError("this PyTorch gives it other arguments")


@converts("_native_multi_head_attention")
def multi_head_attention(
    out: Result,
    q: Node,
    k: Node,
    v: Node,
    width: int,
    heads: int,
    qkv_weight: Node,
    qkv_bias: Node,
    weight: Node,
    bias: Node,
    mask: Node | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> list[Node | None]:
    if 0 in q.shape or (mask and mask_type is None):
        raise ModelError("it is empty, or its mask has no type")
    parts = (shapes.equal_parts(one, 3, 0) for one in (qkv_weight, qkv_bias))
    q, k, v = (split_heads(x, heads) for x in map(_linear, (q, k, v), *parts))
    scores = shapes.matmul(q * (width // heads) ** -0.5, shapes.swapaxes(k, 2, 3))
    if mask and (mask_type, mask.ndim) == (_KEY_PADDING, 2):
        mask = shapes.expand_dims(mask, [1, 2])
    if mask:  # Whatever its dtype, anything but 0 hides a key.
        scores = call("where", shapes.astype(mask, "bool"), -math.inf, scores)
    weights = call("softmax", scores, axis=3)
    y = _linear(merge_heads(shapes.matmul(weights, v)), weight, bias)
    if not need_weights:
        return [y, None]
    return [y, shapes.reduce("mean", weights, [1], False) if average_weights else weights]


@converts("_transformer_encoder_layer_fwd")
def encoder_layer(
    out: Result,
    x: Node,
    width: int,
    heads: int,
    qkv_weight: Node,
    qkv_bias: Node,
    weight: Node,
    bias: Node,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_gamma: Node,
    first_beta: Node,
    second_gamma: Node,
    second_beta: Node,
    up_weight: Node,
    up_bias: Node,
    down_weight: Node,
    down_bias: Node,
    mask: Node | None,
    mask_type: int | None,
) -> Node:
    def attended(x: Node) -> Node:
        layer = width, heads, qkv_weight, qkv_bias, weight, bias
        y, _ = multi_head_attention(out, x, x, x, *layer, mask, False, False, mask_type)
        assert y
        return y

    def fed_forward(x: Node) -> Node:
        name = "gelu" if use_gelu else "relu"
        hidden = call("activation", _linear(x, up_weight, up_bias), name=name)
        return _linear(hidden, down_weight, down_bias)

    for block, *norm in (
        (attended, first_gamma, first_beta),
        (fed_forward, second_gamma, second_beta),
    ):
        if norm_first:
            x += block(call("layer_norm", x, *norm, eps=eps))
        else:
            x = call("layer_norm", x + block(x), *norm, eps=eps)
    return x


def _linear(x: Node, weight: Node, bias: Node) -> Node:
    return shapes.matmul(x, shapes.swapaxes(weight, 0, 1)) + bias
