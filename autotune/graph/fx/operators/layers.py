"""These converters are for ATen's products and network layers."""

from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call
from autotune.graph.sizes import Size

from .converters import Result, converts


@converts("mm", "bmm")
def matmul(out: Result, a: Node, b: Node) -> Node:
    return shapes.matmul(a, b)


@converts("addmm")
def addmm(out: Result, bias: Node, a: Node, b: Node) -> Node:
    return shapes.matmul(a, b) + bias


@converts("native_layer_norm")
def layer_norm(
    out: Result, x: Node, shape: Sequence[Size], weight: Node | None, bias: Node | None, eps: float
) -> list[Node | None]:
    if len(shape) != 1:
        raise ModelError("it normalizes several axes")
    return [call("layer_norm", x, weight, bias, eps=eps), None, None]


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
    if dropout or (is_causal and q.shape[2] != k.shape[2]):
        raise ModelError("it has dropout, or a causal mask that isn't square")
    return [call("attention", q, k, v, attn_mask, causal=is_causal, scale=scale), None]
