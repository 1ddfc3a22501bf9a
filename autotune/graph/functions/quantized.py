"""These functions make and read quantized tensors, where a value is `(level - zero) * scale`.

Those that would make a constant larger have no NumPy form, so that folding leaves weights small.
"""

import numpy as np
from numpy.typing import NDArray

from autotune.graph.sizes import Size
from tensorc import dtypes, nn, te
from tensorc import numpy as tnp
from tensorc.script import reinterpret

from .arrays import compute
from .table import Kind, function

_Array = NDArray[np.generic]

# Adding this to a small float32 rounds it, ties to even, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23


def _to_levels(x: _Array, zero: _Array, low: int, high: int) -> _Array:
    levels: _Array = np.fmin(np.fmax(np.rint(x.astype(np.float32)) + zero, low), high)
    return levels


@function(Kind.ELEMENTWISE, _to_levels)
def to_levels(x: te.Tensor, zero: te.Tensor, *, low: int, high: int) -> te.Tensor:
    """Returns `rint(x) + zero` within limits of at most 16 bits, in the dtype of `zero`.

    NaN gives `low`. It uses no conversion from float, which must saturate and so is slow.
    """
    x, zero = tnp.broadcast_arrays(x, zero)

    def level(*at: te.Expr) -> te.Expr:
        value, offset = x(*at).astype("float32"), zero(*at).astype("int32")
        least, most = ((limit - offset).astype("float32") for limit in (low, high))
        value = te.if_then_else(value > least, value, least)
        value = te.if_then_else(value < most, value, most)
        return (reinterpret("int32", value + _ROUNDER) + offset).astype(zero.dtype)

    return te.compute(x.shape, level, "levels")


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
def dense_integer(
    x: te.Tensor,
    w: te.Tensor,
    bias: te.Tensor | None,
    residual: te.Tensor | None,
    scales: te.Tensor,
    compensation: te.Tensor,
    *,
    activation: str | None,
) -> te.Tensor:
    """Returns `dense` of uint8 and int8, whose product is `(x @ w.T + compensation) * scales`."""
    sums = tnp.add(tnp.matmul(x, tnp.transpose(w), dtype="int32"), compensation)
    y = tnp.multiply(tnp.astype(sums, "float32"), scales)
    epilogue = bias, activation, residual
    return te.compute(y.shape, lambda *at: nn.dense_epilogue(y(*at), at, *epilogue), "dense")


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
