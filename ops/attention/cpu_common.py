"""Attention's CPU templates share their exponential, their reading of masks and their prefetch."""

import math
from collections.abc import Sequence

from tensorc import dtypes, ir
from tensorc import script as T
from tensorc.frontend import BufferView
from tensorc.schedules import CACHE_LINE_BYTES, vector_lanes

from ..shapes import Index, Indices
from .compute import Arrays, Attention

EXP_VECTORS = 4  # as many as the registers hold while `exponentiate` works on them

_BIAS, _FRACTION_BITS = 127, 23  # of float32
# Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
_SHIFTER = 1.5 * (1 << _FRACTION_BITS) + _BIAS
_LOG2_E = math.log2(math.e)
# A minimax polynomial for 2ˣ on [-½, ½] that is exact at 0, with the highest power first.
_EXP2 = (0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0)


@T.macro
def exponentiate(x: BufferView) -> None:
    """Takes the exponentials of a few vectors in place. No element may be positive.

    So float32 needs no care for overflow, and is exactly 0 below -88, with an absolute error under
    3e-7. Each step goes over all the vectors, whose chains of instructions then overlap.
    """
    size = x.shape[0]
    if x.dtype == "float32":
        shifted, power = T.alloc_buffer(size), T.alloc_buffer(size)
        for i in T.vectorized(size):
            x[i] = T.max(x[i], -_BIAS * math.log(2))
            shifted[i] = x[i] * _LOG2_E + _SHIFTER
        for i in T.vectorized(size):
            x[i] = x[i] * _LOG2_E + (_SHIFTER - shifted[i])
            power[i] = _EXP2[0]
        _horner(power, x, _EXP2[1:])
        for i in T.vectorized(size):
            bits = T.reinterpret("int32", shifted[i]) << _FRACTION_BITS
            x[i] = power[i] * T.reinterpret("float32", bits)
    else:
        for i in T.vectorized(size):
            x[i] = T.exp(x[i])


@T.macro
def _horner(result: BufferView, x: BufferView, coefficients: Sequence[float]) -> None:
    if coefficients:
        for i in T.vectorized(x.shape[0]):
            result[i] = result[i] * x[i] + coefficients[0]
        _horner(result, x, coefficients[1:])


@T.macro
def prefetch(array: BufferView, row: Indices, left: Index, width: int) -> None:
    """Fetches a part of a row ahead. It need not be in bounds."""
    for d in T.unroll(0, width, CACHE_LINE_BYTES // dtypes.itemsize(array.dtype)):
        element = array.element((*row, left + d))
        ir.Prefetch(element.buffer, element.indices)


@T.macro
def read_biases(
    a: Attention,
    x: Arrays,
    biases: BufferView,
    is_seen: BufferView,
    b: Index,
    kv: Index,
    top: Index,
    first: Index,
) -> None:
    """Reads the mask of some of a group's rows and keys, and notes whether it shows any key."""
    (rows, keys), lanes = biases.shape, vector_lanes(a.acc_dtype)
    shows = T.alloc_buffer((lanes,), "int32")
    for lane in T.vectorized(lanes):
        shows[lane] = 0
    for i in T.serial(rows):
        head, query = a.head_and_query(kv, top + i)
        if x.Mask is not None and a.mask_dims.endswith("N"):  # for the next block
            prefetch(x.Mask, a.mask_index(b, head, query, first)[:-1], first + keys, keys)
        for left in T.serial(0, keys, lanes):
            for lane in T.vectorized(lanes):
                key = first + left + lane
                biases[i, left + lane] = a.bias(x, b, head, query, key) if key < a.N else a.hidden
            for lane in T.vectorized(lanes):
                shows[lane] |= T.cast(biases[i, left + lane] != a.hidden, "int32")
    is_seen[0] = 0
    for lane in T.unroll(lanes):
        is_seen[0] |= shows[lane]
