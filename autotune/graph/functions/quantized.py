"""These functions make and read quantized tensors, where a value is `(level - zero) * scale`.

Those that would make a constant larger have no NumPy form, so that folding leaves weights small.
"""

import numpy as np
from numpy.typing import NDArray

from autotune.graph.from_ops import nearest_level
from autotune.graph.sizes import Size
from tensorc import dtypes, nn, te
from tensorc import numpy as tnp

from .arrays import compute
from .table import Kind, function

_Array = NDArray[np.generic]


def _to_levels(x: _Array, zero: _Array, low: int, high: int) -> _Array:
    levels: _Array = np.fmin(np.fmax(np.rint(x.astype(np.float32)) + zero, low), high)
    return levels


@function(Kind.ELEMENTWISE, _to_levels)
def to_levels(x: te.Tensor, zero: te.Tensor, *, low: int, high: int) -> te.Tensor:
    """Returns `rint(x) + zero` within limits, in the dtype of `zero`. NaN gives `low`."""
    x, zero = tnp.broadcast_arrays(x, zero)
    return te.compute(x.shape, lambda *at: nearest_level(x(*at), zero(*at), low, high), "levels")


@function(Kind.ELEMENTWISE)
def dequantize(levels: te.Tensor, scale: te.Tensor, zero: te.Tensor) -> te.Tensor:
    """Returns `(levels - zero) * scale`, computed in float32, in the dtype of `scale`."""
    levels, scale, zero = tnp.broadcast_arrays(levels, scale, zero)

    def value(*at: te.Expr) -> te.Expr:
        steps = levels(*at).astype("int32") - zero(*at).astype("int32")
        return (steps.astype("float32") * scale(*at).astype("float32")).astype(scale.dtype)

    return te.compute(levels.shape, value, "dequantized")


@function(Kind.REDUCTION)
def round_groups(x: te.Tensor, *, group: int) -> te.Tensor:
    """Returns `x` as `dense_quantized` sees it, with int8 activations."""
    levels, scales = nn.quantize_activations(x, group)

    def rounded(*at: te.Expr) -> te.Expr:
        *row, g = *at[:-1], at[-1] // group
        return (levels(*row, g, at[-1] % group) * scales(*row, g)).astype(x.dtype)

    return te.compute(x.shape, rounded, "rounded")


@function(Kind.GATHER)
def expand_blocks(x: te.Tensor, *, axis: int, count: int, length: Size) -> te.Tensor:
    """Returns each slice along an axis `count` times, as far as `length`."""
    shape = *x.buffer.shape[:axis], length, *x.buffer.shape[axis + 1 :]
    return compute(
        shape, lambda *i: x(*i[:axis], i[axis] // count, *i[axis + 1 :]), "expand_blocks"
    )


@function(Kind.GATHER)
def unpack_bits(x: te.Tensor, *, bits: int, length: Size) -> te.Tensor:
    """Returns the first `length` levels in each row of bytes. The lowest bits come first."""
    count = dtypes.bits(x.dtype) // bits

    def level(*at: te.Expr) -> te.Expr:
        byte, shift = x(*at[:-1], at[-1] // count), (at[-1] % count * bits).astype(x.dtype)
        return byte >> shift & (1 << bits) - 1

    return compute((*x.buffer.shape[:-1], length), level, "unpacked")


@function(Kind.CONTRACTION)
def integer_matmul(a: te.Tensor, b: te.Tensor, a_zero: te.Tensor, b_zero: te.Tensor) -> te.Tensor:
    """Returns `(a - a_zero) @ (b - b_zero)` of bytes, in int32."""
    pairs = (a, a_zero), (b, b_zero)
    a, b = (tnp.subtract(tnp.astype(x, "int32"), tnp.astype(zero, "int32")) for x, zero in pairs)
    return tnp.matmul(a, b)


@function(Kind.CONTRACTION)
def dense_integer(
    x: te.Tensor,
    w: te.Tensor,
    bias: te.Tensor | None,
    residual: te.Tensor | None,
    scales: te.Tensor,
    zeros: te.Tensor | None,
    x_scale: te.Tensor,
    x_zero: te.Tensor,
    y_scale: te.Tensor | None,
    y_zero: te.Tensor | None,
    *,
    activation: str | None,
    result: str,
) -> te.Tensor:
    """Returns `dense` of uint8 and int8: as "floats", as uint8 "levels", or "rounded" to those."""
    w_zero = tnp.asarray(np.int32(0)) if zeros is None else zeros
    sums = integer_matmul(x, tnp.transpose(w), x_zero, w_zero)
    product = tnp.multiply(tnp.astype(sums, "float32"), tnp.multiply(x_scale, scales))
    epilogue = bias, activation, residual
    y = te.compute(sums.shape, lambda *at: nn.dense_epilogue(product(*at), at, *epilogue), "dense")
    if y_scale is None or y_zero is None:
        return y
    levels = to_levels(tnp.divide(y, y_scale), y_zero, low=0, high=255)
    return levels if result == "levels" else dequantize(levels, y_scale, y_zero)


@function(Kind.CONTRACTION)
def dense_quantized(
    x: te.Tensor,
    packed: te.Tensor,
    scales: te.Tensor,
    zeros: te.Tensor | None,
    bias: te.Tensor | None,
    *,
    bits: int,
    activations: str,
) -> te.Tensor:
    return nn.dense_quantized(x, packed, scales, zeros, bias, bits, activations)
