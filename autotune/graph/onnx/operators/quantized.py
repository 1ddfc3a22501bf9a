"""These converters are for ONNX's quantized operators.

Levels of 2 or 4 bits are held in bytes, so they can't be a model's inputs or outputs.
"""

from collections.abc import Sequence

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call, constant
from autotune.graph.quantization import dequantize, integer_matmul, quantize, quantize_dynamically
from autotune.graph.sizes import product, quotient
from tensorc import dtypes

from .converters import CONVERTERS, converts, dtype_of, numpy_dtype, stored, supported

_NARROW = {"int4": ("int8", 4), "uint4": ("uint8", 4), "int2": ("int8", 2), "uint2": ("uint8", 2)}


def in_bytes(levels: Node) -> Node:
    """Returns integers in a dtype that kernels have."""
    if levels.op == "narrow_levels":
        return levels.operands[0]
    if levels.dtype in _NARROW and levels.value is not None:
        return constant(levels.value.astype(_NARROW[levels.dtype][0]))
    if supported(levels.dtype) not in dtypes.INTEGERS:
        raise ModelError(f"levels are integers, not {levels.dtype}")
    return levels


def spread(values: Node, x: Node, axis: int, block_size: int = 0) -> Node:
    """Returns the scales or zero points of a tensor, an axis or blocks, as they meet `x`."""
    if product(values.shape) == 1:
        return shapes.reshape(values, [])
    axis, shape = shapes.as_axis(axis, x.ndim), list(x.shape)
    if block_size < 0 or values.ndim != (x.ndim if block_size else 1):
        raise ModelError(f"{values} doesn't fit {x}, with a block_size of {block_size}")
    if not block_size:
        values = assume_shape(values, [shape[axis]])
        return shapes.reshape(values, [shape[axis], *[1] * (x.ndim - axis - 1)])
    shape[axis] = quotient(shape[axis] + block_size - 1, block_size)
    blocks = assume_shape(values, shape)
    return call("expand_blocks", blocks, axis=axis, count=block_size, length=x.shape[axis])


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear", any_dtype=True)
def quantize_linear(
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # only for levels that are floats
) -> Node:
    asked = numpy_dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    zero = zero or stored(np.zeros((), asked))
    if output_dtype and zero.dtype != asked.name:
        raise ModelError(f"output_dtype is {asked.name}, but the zero point is {zero.dtype}")
    dtype, (_, bits) = zero.dtype, _NARROW.get(zero.dtype, ("", None))
    if dtypes.bits((zero := in_bytes(zero)).dtype) > 16:
        raise ModelError(f"levels have at most 16 bits, and can't be {zero.dtype}")
    # Without `precision`, the division is in the scale's dtype.
    divides_in = dtype_of(precision) if precision else supported(scale.dtype)
    scale = shapes.astype(scale, divides_in if divides_in in dtypes.FLOATS else "float32")
    y = quantize(x, spread(scale, x, axis, block_size), spread(zero, x, axis, block_size), bits)
    # This node is no function's. It shows the importer a dtype that only `in_bytes` takes.
    return Node("narrow_levels", (y,), {}, dtype, y.shape) if bits else y


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear", any_dtype=True)
def dequantize_linear(
    x: Node,
    scale: Node,
    zero: Node | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Node:
    x, own = in_bytes(x), supported(scale.dtype)
    dtype = dtype_of(output_dtype) if output_dtype else own
    scale = spread(scale if dtype == own else shapes.astype(scale, "float32"), x, axis, block_size)
    y = dequantize(x, scale, zero and spread(in_bytes(zero), x, axis, block_size))
    return shapes.astype(y, dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Node) -> Sequence[Node]:
    return quantize_dynamically(x)


def _by_row(values: Node) -> Node:
    if product(values.shape) == 1:
        return shapes.reshape(values, [])
    return shapes.expand_dims(values, [1]) if values.ndim == 1 else values


@converts("MatMulInteger")
def matmul_integer(
    a: Node, b: Node, a_zero: Node | None = None, b_zero: Node | None = None
) -> Node:
    if b.ndim == 1:
        return shapes.squeeze(matmul_integer(a, shapes.expand_dims(b, [1]), a_zero, b_zero), [-1])
    if a.ndim == 1:
        return shapes.squeeze(matmul_integer(shapes.expand_dims(a, [0]), b, a_zero, b_zero), [-2])
    return integer_matmul(a, a_zero and _by_row(a_zero), b, b_zero)


@converts("QLinearMatMul")
def qlinear_matmul(
    a: Node,
    a_scale: Node,
    a_zero: Node,
    b: Node,
    b_scale: Node,
    b_zero: Node,
    y_scale: Node,
    y_zero: Node,
) -> Node:
    if 1 in (a.ndim, b.ndim):
        a, b = as_floats(a, a_scale, a_zero), as_floats(b, b_scale, b_zero)
    else:
        a = dequantize(a, _by_row(_float32(a_scale)), _by_row(a_zero))
        b = by_column(b, b_scale, b_zero)
    return as_levels(shapes.matmul(a, b), y_scale, y_zero)


@converts("ConvInteger")
def conv_integer(
    x: Node, w: Node, x_zero: Node | None = None, w_zero: Node | None = None, **attributes: object
) -> Node:
    """Returns a convolution in float64, whose error is far less than half of a unit."""
    unit = constant(1, "float64")
    x = dequantize(x, unit, x_zero and one_value(x_zero, "the input"))
    y = converted("Conv", x, dequantize(w, unit, w_zero and spread(w_zero, w, 0)), **attributes)
    return shapes.astype(call("rint", y), "int32")


@converts("QLinearConv")
def qlinear_conv(
    x: Node,
    x_scale: Node,
    x_zero: Node,
    w: Node,
    w_scale: Node,
    w_zero: Node,
    y_scale: Node,
    y_zero: Node,
    bias: Node | None = None,
    **attributes: object,
) -> Node:
    filters = dequantize(w, spread(w_scale, w, 0), spread(w_zero, w, 0))
    if bias:
        bias = dequantize(bias, one_value(x_scale, "an input") * spread(w_scale, bias, 0))
    y = converted("Conv", as_floats(x, x_scale, x_zero), filters, bias, **attributes)
    return as_levels(y, y_scale, y_zero)


def by_column(levels: Node, scale: Node, zero: Node | None) -> Node:
    """Returns a matrix in float32, whose scale and zero point may differ by column."""
    return dequantize(levels, _float32(scale), zero)


def as_floats(levels: Node, scale: Node, zero: Node | None) -> Node:
    """Returns the input of a `QLinear` operator in float32. Such an operator means a QDQ one."""
    scale = _float32(one_value(scale, "an input"))
    return dequantize(levels, scale, zero and one_value(zero, "an input"))


def converted(op_type: str, *inputs: Node | None, **attributes: object) -> Node:
    """Returns the result of the plain operator for which a quantized one stands."""
    y = CONVERTERS[op_type](*inputs, **attributes)
    assert isinstance(y, Node)
    return y


def as_levels(y: Node, scale: Node, zero: Node) -> Node:
    """Returns the result of a `QLinear` operator."""
    return quantize(y, _float32(one_value(scale, "the result")), one_value(zero, "the result"))


def _float32(scale: Node) -> Node:
    return shapes.astype(scale, "float32")


def one_value(values: Node, what: str) -> Node:
    if product(values.shape) != 1:
        raise ModelError(f"{what} has one scale and one zero point, not {values}")
    return shapes.reshape(values, [])
