"""These converters take apart the layers that ONNX Runtime's optimizers fuse, but for attention."""

from collections.abc import Sequence
from typing import NoReturn

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call

from .activations import gelu, named_activation, swish
from .converters import converts
from .convolutions import conv
from .normalization import layer_norm, rms_norm
from .products import gemm, scaled


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Node,
    w: Node,
    bias: Node | None = None,
    residual: Node | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Node:
    y = conv(
        x, w, bias, auto_pad=auto_pad, dilations=dilations, group=group, kernel_shape=kernel_shape,
        pads=pads, strides=strides,
    )  # fmt: skip
    y = y + residual if residual else y
    alphas, betas = list(activation_params[:1]), list(activation_params[1:])
    if activation == "Clip" and len(activation_params) == 2:
        return call("minimum", call("maximum", y, alphas[0]), betas[0])
    return named_activation(activation, alphas, betas)(y) if activation else y


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if activation == "Selu":  # Its second parameter is called gamma.
        activation_beta = activation_gamma
    alphas, betas = ([] if one is None else [one] for one in (activation_alpha, activation_beta))
    return named_activation(activation, alphas, betas)(y)


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Node,
    b: Node,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Node:
    def arranged(x: Node, is_transposed: int, has_rows_first: int) -> Node:
        if has_rows_first:
            x = shapes.transpose(x, [*range(1, x.ndim - 1), 0, -1])
        return shapes.swapaxes(x, -2, -1) if is_transposed and x.ndim > 1 else x

    y = shapes.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return scaled(y, alpha)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Node, bias: Node | None = None) -> Node:
    return gelu(x + bias if bias else x)


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Node, bias: Node | None = None) -> Node:
    return gelu(x + bias if bias else x, approximate="tanh")


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Node, *, alpha: float = 1.702) -> Node:
    return swish(x, alpha=alpha)


def _with_skip(x: Node, skip: Node, bias: Node | None) -> Node:
    return (x + bias if bias else x) + skip  # The bias comes first, as in a dense layer's epilogue.


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Node,
    skip: Node,
    gamma: Node,
    beta: Node | None = None,
    bias: Node | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Node]:
    total = _with_skip(x, skip, bias)
    return [*layer_norm(total, gamma, beta, epsilon=epsilon), total]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Node, skip: Node, gamma: Node, bias: Node | None = None, *, epsilon: float = 1e-12
) -> list[Node | None]:
    total = _with_skip(x, skip, bias)
    y, inverse_deviation = rms_norm(total, gamma, epsilon=epsilon)
    return [y, None, inverse_deviation, total]


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Node,
    segment_ids: Node | None,
    words: Node,
    positions: Node,
    segments: Node | None,
    gamma: Node,
    beta: Node,
    mask: Node | None = None,
    position_ids: Node | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Node]:
    if ids.ndim != 2 or (segment_ids is None) != (segments is None):
        raise ModelError("it takes ids as [batch, length], and segments only with their table")
    position_ids = position_ids or call("arange", length=ids.shape[1])
    total = shapes.take(words, ids, 0) + shapes.take(positions, position_ids, 0)
    if segment_ids and segments:
        total = total + shapes.take(segments, segment_ids, 0)
    is_token = call("equal", mask, 1) if mask else shapes.full(ids.shape, False, "bool")
    counts = shapes.reduce("sum", is_token, [1], False, dtype="int32")
    return [layer_norm(total, gamma, beta, epsilon=epsilon)[0], counts, total]


_NCHWC = (
    "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"
)


@converts(*[f"com.microsoft.nchwc.{name}" for name in _NCHWC.split()])
def blocked_layer(*inputs: Node | None, **attrs: object) -> NoReturn:
    raise ModelError(
        "ONNX Runtime laid this node out for one kind of CPU; compile the original model, or save "
        "it with graph_optimization_level set to ORT_ENABLE_EXTENDED"
    )
