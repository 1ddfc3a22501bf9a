"""Attention's CPU templates share these pieces of a masked softmax."""

import math

from tensorc import script as T
from tensorc import te
from tensorc.frontend import BufferView
from tensorc.schedules import vector_lanes

from ..shapes import Index
from .compute import Arrays, Attention

_BIAS, _FRACTION_BITS = 127, 23  # of float32
# (2ˣ - 1) / x for |x| ≤ ½, with the highest power first.
_EXP2 = (0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147)


def exp_of_negative(x: te.Expr) -> te.Expr:
    """Returns exp(x) for x ≤ 0. In float32 it needs no care for overflow or for subnormals.

    It is exactly 1 at 0, and exactly 0 below -88. Its absolute error is under 2e-7.
    """
    if x.dtype != "float32":
        return te.exp(x)
    x = te.max(x, -_BIAS * math.log(2))
    # Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
    shifter = te.const(1.5 * (1 << _FRACTION_BITS) + _BIAS, x.dtype)
    shifted = x * math.log2(math.e) + shifter
    rest = x * math.log2(math.e) + (shifter - shifted)
    power = te.const(_EXP2[0], x.dtype)
    for coefficient in (*_EXP2[1:], 1):
        power = power * rest + coefficient
    return power * T.reinterpret("float32", T.reinterpret("int32", shifted) << _FRACTION_BITS)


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
        for left in T.serial(0, keys, lanes):
            for lane in T.vectorized(lanes):
                key = first + left + lane
                biases[i, left + lane] = a.bias(x, b, head, query, key) if key < a.N else a.hidden
            for lane in T.vectorized(lanes):
                shows[lane] |= T.cast(biases[i, left + lane] != a.hidden, "int32")
    is_seen[0] = 0
    for lane in T.unroll(lanes):
        is_seen[0] |= shows[lane]
