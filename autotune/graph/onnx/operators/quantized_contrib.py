"""These converters are for ONNX Runtime's own quantized operators."""

from collections.abc import Callable, Sequence

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant, fixed, known
from autotune.graph.quantization import dequantize, pack_nibbles, quantize_dynamically

from .converters import CONVERTERS, check_choice, converts
from .fused_layers import embed_layer_norm
from .quantized import (
    as_floats,
    as_levels,
    by_column,
    converted,
    in_bytes,
    matmul_integer,
    one_value,
    spread,
)

INT8_ACCURACY = 4  # the `accuracy_level` that lets activations be rounded to int8
# These are the values of the 16 codes in bitsandbytes' two formats.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
]  # fmt: skip


@converts("com.microsoft.MatMulNBits")
def matmul_nbits(
    a: Node,
    b: Node,
    scales: Node,
    zeros: Node | None = None,
    g_idx: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Node:
    if g_idx or bits not in (4, 8):
        raise ModelError("only 4 or 8 bits, with no g_idx, are supported")
    if block_size < 16 or block_size.bit_count() != 1:
        raise ModelError(f"block_size is a power of two from 16 up, not {block_size}")
    blocks = -(-K // block_size)
    if zeros and zeros.dtype == "uint8":
        zeros = shapes.reshape(zeros, [N, -(-blocks * bits // 8)])
    elif zeros:
        zeros = shapes.reshape(zeros, [N, blocks])
    return call(
        "dense_quantized",
        assume_shape(a, [*a.shape[:-1], K]),
        shapes.reshape(b, [N, blocks, block_size * bits // 8]),
        shapes.reshape(scales, [N, blocks]),
        zeros,
        bias and shapes.reshape(bias, [N]),
        bits=bits,
        activations="int8" if accuracy_level == INT8_ACCURACY else "float",
    )


@converts("com.microsoft.MatMulBnb4")
def matmul_bnb4(
    a: Node,
    b: Node,
    scales: Node,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # It changes no result.
    transB: int = 1,
) -> Node:
    """Returns a product with float weights, as no kernel looks codes up in a table."""
    check_choice("quant_type", quant_type, 0, 1)
    check_choice("transB", transB, 1)
    pairs = np.asarray(known(b, "the weights"), np.uint8).ravel()
    codes = np.stack([pairs >> 4, pairs & 15], -1).ravel()
    steps = np.asarray(known(scales, "the weights"), np.float32).repeat(block_size)
    w = np.array([_FP4, _NF4][quant_type], np.float32)[codes[: N * K]] * steps[: N * K]
    return shapes.matmul(a, constant(w.reshape(N, K).T, a.dtype))


@converts("com.microsoft.GatherBlockQuantized", any_dtype=True)
def gather_block_quantized(
    data: Node,
    indices: Node,
    scales: Node,
    zeros: Node | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Node:
    """Returns rows of a table, which stays packed: only those that are taken are unpacked."""
    axis, last = shapes.as_axis(gather_axis, data.ndim), data.ndim - 1
    if axis == last or shapes.as_axis(quantize_axis, data.ndim) != last or bits not in (2, 4, 8):
        raise ModelError(
            "only whole rows of 2, 4 or 8 bits, in blocks along the row, are supported"
        )

    def rows(table: Node) -> Node:
        return shapes.take(table, indices, axis)

    length, scales = fixed(data.shape[-1], "the table's width"), rows(scales)
    if data.dtype == "uint8":
        length, zero = length * 8 // bits, constant(2 ** (bits - 1), "uint8")
        if zeros:
            blocks = fixed(scales.shape[-1], "the number of blocks")
            zeros = assume_shape(zeros, [*data.shape[:-1], -(-blocks * bits // 8)])
            zero = call("unpack_bits", rows(zeros), bits=bits, length=blocks)
    elif data.dtype in ("int4", "uint4") and bits == 4:
        offset = 8 if data.dtype == "int4" else 0
        zero = rows(in_bytes(zeros) + offset) if zeros else constant(offset, "uint8")
        data = constant(pack_nibbles(np.asarray((in_bytes(data) + offset).value, np.uint8)))
    else:
        raise ModelError(f"a table of {data.dtype} can't have {bits} bits")
    levels = call("unpack_bits", rows(data), bits=bits, length=length)
    return dequantize(levels, *(spread(one, levels, -1, block_size) for one in (scales, zero)))


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Node,
    b: Node,
    a_scale: Node,
    b_scale: Node,
    a_zero: Node | None = None,
    b_zero: Node | None = None,
    bias: Node | None = None,
) -> Node:
    scale = shapes.astype(one_value(a_scale, "A"), "float32") * shapes.astype(b_scale, "float32")
    sums = matmul_integer(a, b, a_zero and one_value(a_zero, "A"), b_zero)
    y = shapes.astype(shapes.astype(sums, "float32") * scale, a_scale.dtype)
    return y + bias if bias else y


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Node, b: Node, b_scale: Node, b_zero: Node | None = None, bias: Node | None = None
) -> Node:
    levels, scale, zero = quantize_dynamically(a)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


@converts("com.microsoft.QGemm")
def qgemm(
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    c: Node | None = None,
    y_scale: Node | None = None,
    y_zero: Node | None = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    a, b = (shapes.transpose(x, [1, 0]) if flag else x for x, flag in [(a, transA), (b, transB)])
    y = shapes.matmul(as_floats(a, a_scale, a_zero), by_column(b, b_scale * alpha, b_zero))
    y = y + dequantize(c, one_value(a_scale, "A") * b_scale * alpha) if c else y
    if bool(y_scale) != bool(y_zero):
        raise ModelError("y_scale and y_zero_point are given together")
    return as_levels(y, y_scale, y_zero) if y_scale and y_zero else y


@converts("com.microsoft.QAttention")
def qattention(
    x: Node,
    w: Node,
    bias: Node,
    x_scale: Node,
    w_scale: Node,
    mask: Node | None = None,
    x_zero: Node | None = None,
    w_zero: Node | None = None,
    past: Node | None = None,
    *,
    outputs: Sequence[bool],
    **attributes: object,
) -> Node | Sequence[Node | None]:
    inputs = as_floats(x, x_scale, x_zero), by_column(w, w_scale, w_zero), bias, mask, past
    return CONVERTERS["com.microsoft.Attention"](*inputs, outputs=outputs, **attributes)


@converts("com.microsoft.QEmbedLayerNormalization")
def qembed_layer_norm(
    ids: Node, segment_ids: Node | None, *inputs: Node | None, epsilon: float = 1e-12
) -> Sequence[Node]:
    """Takes five tensors' levels, the mask, and then their scales and their zero points."""
    words, positions, segments, gamma, beta = (
        levels and scale and as_floats(levels, scale, zero)
        for levels, scale, zero in zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    )
    if not (words and positions and gamma and beta):
        raise ModelError("only the segments and the mask may be left out")
    tables = words, positions, segments
    return embed_layer_norm(ids, segment_ids, *tables, gamma, beta, inputs[5], epsilon=epsilon)[:2]


def _levels(y: Node, scale: Node, zero: Node | None, like: Node) -> Node:
    return as_levels(y, scale, zero or constant(0, like.dtype))


def _binary(op: str) -> Callable[..., Node]:
    def convert(
        a: Node,
        a_scale: Node,
        a_zero: Node | None,
        b: Node,
        b_scale: Node,
        b_zero: Node | None,
        y_scale: Node,
        y_zero: Node | None = None,
    ) -> Node:
        y = call(op, as_floats(a, a_scale, a_zero), as_floats(b, b_scale, b_zero))
        return _levels(y, y_scale, y_zero, a)

    return convert


CONVERTERS["com.microsoft.QLinearAdd"] = _binary("add")
CONVERTERS["com.microsoft.QLinearMul"] = _binary("multiply")


def _unary(op_type: str, **defaults: object) -> Callable[..., Node]:
    def convert(
        x: Node,
        scale: Node,
        zero: Node | None,
        y_scale: Node,
        y_zero: Node | None = None,
        *,
        channels_last: int = 0,
        **attributes: object,
    ) -> Node:
        y, last = as_floats(x, scale, zero), x.ndim - 1
        y = shapes.transpose(y, [0, last, *range(1, last)]) if channels_last else y
        y = converted(op_type, y, **defaults | attributes)
        y = shapes.transpose(y, [0, *range(2, x.ndim), 1]) if channels_last else y
        return _levels(y, y_scale, y_zero, x)

    return convert


for _name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"):
    CONVERTERS[f"com.microsoft.QLinear{_name}"] = _unary(_name)
# One of its attributes is the opset, which says what `axis` means.
CONVERTERS["com.microsoft.QLinearSoftmax"] = _unary("Softmax", axis=-1)


@converts("com.microsoft.QLinearWhere")
def qlinear_where(condition: Node, *inputs: Node) -> Node:
    *given, y_scale, y_zero = inputs
    y = call("where", condition, as_floats(*given[:3]), as_floats(*given[3:]))
    return as_levels(y, y_scale, y_zero)


@converts("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Node, y_zero: Node, *inputs: Node, axis: int) -> Node:
    if not inputs or len(inputs) % 3:
        raise ModelError("each tensor comes with its scale and its zero point")
    parts = [as_floats(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return _levels(shapes.concatenate(parts, axis), y_scale, y_zero, inputs[0])
