"""Without VNNI, x86 multiplies bytes fastest with `vpmaddubsw`, whose sums have only 16 bits.

Those hold any activations' products with a few weights whose positive ones, and whose negative
ones, add up to at most 128. Most trained weights are that small. Each step of a constant's panel is
checked when it is packed, and one that fails is widened instead, so the result is always exact.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from tensorc import Target, ir, te
from tensorc.schedules import Shortcut, vector_lanes

from ..spec import Array
from .compute import Matmul

WORDS = 2  # of four bytes in a step. With more, too many steps would fail.
MAX_WEIGHT_SUM = (2**15 - 1) // 255
MIN_SHORT_SHARE = 0.6  # of the steps. With fewer, it is faster to pack the weights for widening.
SAMPLED_ROWS = 256


def are_faster_on(target: Target) -> bool:
    return "avx2" in target.features and {"avxvnni", "avx512vnni"}.isdisjoint(target.features)


def register_tile() -> tuple[int, int]:
    return Target.current().vector_registers // 4, 2 * vector_lanes("int32")


def suit(weights: Array, target: Target) -> bool:
    """Says whether enough of the steps of some N×K int8 weights are short, from a sample."""
    width, length = 2 * target.vector_bits // 32, 4 * WORDS
    sample = weights[:: max(1, len(weights) // SAMPLED_ROWS)].astype(np.int16)
    panels, steps = len(sample) // width, sample.shape[1] // length
    if not (are_faster_on(target) and panels and steps):
        return False
    tiles = sample[: panels * width, : steps * length].reshape(panels, width, steps, WORDS, 2, 2)
    sums = np.maximum(*(np.maximum(sign * tiles, 0).sum((3, 5)) for sign in (1, -1)))
    return bool(np.mean(sums.max((1, 3)) <= MAX_WEIGHT_SUM) >= MIN_SHORT_SHARE)


def shortcut(matmul: Matmul, panels: te.Tensor) -> Shortcut:
    """Returns the shortcut for a product's weights, which `panels` has in words."""
    count, words, width = panels.shape
    lane, half = te.reduce_axis((0, width), "lane"), te.reduce_axis((0, 2), "half")

    def largest_sum(panel: te.Expr, step: te.Expr) -> te.ExprLike:
        n = panel * width + lane
        ks = [(step * WORDS + word) * 4 + half * 2 + at for word in range(WORDS) for at in (0, 1)]
        weights = [
            te.if_then_else(te.all(k < matmul.K, n < matmul.N), matmul.b((), k, n), 0) for k in ks
        ]
        sums = [sum(te.max(w.astype("int32") * sign, 0) for w in weights) for sign in (1, -1)]
        return te.max(te.max(*sums), axis=[lane, half])

    largest = te.compute((count, words // WORDS), largest_sum, "largest_sums")
    is_short = te.compute(largest.shape, lambda *at: largest(*at) <= MAX_WEIGHT_SUM, "is_short")
    return Shortcut(is_short, _products)


def _products(a: Sequence[te.Expr], b: Sequence[te.Expr]) -> te.Expr:
    dots = [ir.ShortDot(x.as_node(), y.as_node(), 4, WORDS) for x, y in zip(a, b, strict=True)]
    return reduce(add, map(te.Expr, dots))
