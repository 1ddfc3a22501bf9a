"""Without VNNI, x86 multiplies bytes fastest with `vpmaddubsw`, whose sums have only 16 bits.

Those hold any activations' products with a few weights whose positive ones, and whose negative
ones, add up to at most 128. Packing checks each word of a constant's panel, which is four steps of
K, and takes the first of these ways that is exact for all its columns:

1. Its products are added to those of the next word in 16 bits.
2. They are summed in pairs. Two large weights of one sign are made to cancel if need be, as
   `a * w = (255 - a) * -w + 255 * w`, so each row of A has a copy with its odd bytes inverted.
3. Its bytes are widened.

A panel's words are then sorted by their way, so that the microkernel's branches are predictable.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from tensorc import Target, ir, te
from tensorc.schedules import (
    PanelTiling,
    Shortcuts,
    column_panels,
    in_words,
    multiply_panels,
    parallelize,
    vector_lanes,
)

from ..schedules import Scheduled
from ..shapes import Index, Indices, ceildiv
from ..spec import Array
from .compute import Matmul

WORDS = 2  # in a step of the microkernel. With more, too few could be added in 16 bits.
JOINED, PAIRED, INVERTED, WIDENED = range(4)
ODD_BYTES = 0xFF00FF00
MAX_WEIGHT_SUM = (2**15 - 1) // 255
MAX_WIDENED_SHARE = 0.35  # of the words. With more, it is faster to pack them all for widening.
SAMPLED_ROWS = 256
RUN = 16
COPY_GRAIN = 1 << 14


def are_faster_on(target: Target) -> bool:
    return "avx2" in target.features and {"avxvnni", "avx512vnni"}.isdisjoint(target.features)


def suit(weights: Array, target: Target) -> bool:
    """Says whether few enough words of some N×K int8 weights must be widened, from a sample."""
    width = 2 * target.vector_bits // 32
    sample = weights[:: max(1, len(weights) // SAMPLED_ROWS)].astype(np.int16)
    panels, words = len(sample) // width, sample.shape[1] // 4
    if not (are_faster_on(target) and panels and words):
        return False
    pairs = sample[: panels * width, : words * 4].reshape(panels, width, words, 2, 2)
    sums = np.minimum(*(np.abs(pairs @ [1, sign]).max((1, 3)) for sign in (1, -1)))
    return bool(np.mean(sums > MAX_WEIGHT_SUM) <= MAX_WIDENED_SHARE)


def schedule(matmul: Matmul) -> Scheduled:
    """Multiplies uint8 by a constant of int8.

    It has no knobs, since the tuner's random weights would all be widened.
    """
    target = Target.current()
    tiling = PanelTiling(target.vector_registers // 4, target.cache_bytes[1] // 2, WORDS)
    M, K, N, words = matmul.M, matmul.K, matmul.N, ceildiv(matmul.K, 4)

    def activations(i: te.Expr, at: te.Expr) -> te.Expr:
        k = at % (4 * words)
        byte: te.Expr = te.if_then_else(k < K, matmul.a((), i, k), 0) ^ masks[at]
        return byte

    def weights(word: te.Expr, j: te.Expr) -> te.Expr:
        return in_words(lambda k: matmul.b((), k, j), K, word, 4)

    # Found from an index in the loop, these would cut its vectors to as many lanes as int64 has.
    masks = te.compute((8 * words,), lambda k: (k // (4 * words) * (k % 2) * 255).astype("uint8"))
    A = te.compute((M, 8 * words), activations, f"packed_{matmul.A.name}")
    plain = column_panels(weights, words, N, 2 * vector_lanes("int32"), "words")
    (panels, _, width), ways = plain.shape, _ways(plain)
    order = _sorted(ways)

    def way(panel: te.Expr, k: te.Expr) -> te.Expr:
        return ways[panel, order[panel, k]]

    def sorted_word(panel: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
        word, sign = plain[panel, order[panel, k], lane], 1 - 2 * is_inverted(panel, k)
        return in_words(lambda at: _byte(word, at) * (1 + at % 2 * (sign - 1)), 4, te.const(0), 4)

    def is_inverted(panel: te.Expr, k: te.Expr) -> te.Expr:
        return (way(panel, k) == INVERTED).astype("int32")

    def excess_of(j: te.Expr) -> te.ExprLike:
        k, panel = te.reduce_axis((0, words), "k"), j // width
        return te.sum(_dot(_inverted_bits(way(panel, k) == INVERTED), B[panel, k, j % width]), k)

    def end(panel: te.Expr, shortcut: te.Expr) -> te.ExprLike:
        step = te.reduce_axis((0, words // WORDS), "step")
        is_allowed = way(panel, step * WORDS + WORDS - 1) <= shortcut * INVERTED
        return te.sum(is_allowed.astype("int32"), step)

    def column(panel: te.Expr, k: te.Expr) -> te.Expr:
        return (order[panel, k] + is_inverted(panel, k) * words).astype("uint32")

    B = te.compute(plain.shape, sorted_word, f"packed_{matmul.B.name}")
    excess = te.compute((N,), excess_of, "excess")
    columns, ends = te.compute(order.shape, column, "columns"), te.compute((panels, 2), end, "ends")
    shortcuts = Shortcuts([partial(_short_dots, terms) for terms in (WORDS, 1)], ends, columns)

    def epilogue(total: te.Expr, i: te.Expr, j: te.Expr) -> te.Expr:
        return matmul.epilogue(total - excess[j], i, j)

    reads = [*matmul.inputs[2:], excess]
    C = multiply_panels(A, B, N, _dot, epilogue, reads, tiling, shortcuts, group=4)
    s, args = matmul.create_schedule(C)
    copy, word = s[A].split(A.op.axis[1], nparts=2)
    s[A].unroll(copy)
    s[A].vectorize(word)
    parallelize(s[A], A.op.axis[:1], words, COPY_GRAIN)
    return s, args


def _ways(panels: te.Tensor) -> te.Tensor:
    """Returns the way to multiply each word of each panel."""
    count, words, width = panels.shape

    def largest_sum(way: int, panel: te.Expr, word: te.Expr) -> te.ExprLike:
        lane, half = te.reduce_axis((0, width), "lane"), te.reduce_axis((0, 2), "half")
        ks = [te.min(word // WORDS * WORDS + at, words - 1) for at in range(WORDS)]
        ks = ks if way == JOINED else [word]
        weights = [_byte(panels[panel, k, lane], 2 * half + at) for k in ks for at in (0, 1)]
        if way == INVERTED:  # A byte can't hold the opposite of -128.
            weights[1] = te.if_then_else(weights[1] == -128, 256, -weights[1])
        sums = [sum(te.max(w * sign, 0) for w in weights) for sign in (1, -1)]
        return te.max(te.max(*sums), axis=[lane, half])

    sums = [
        te.compute((count, words), partial(largest_sum, way), f"largest_sums_{way}")
        for way in range(WIDENED)
    ]

    def first_way(panel: te.Expr, word: te.Expr) -> te.Expr:
        found = te.const(WIDENED, "int32")
        for way in reversed(range(WIDENED)):
            found = te.if_then_else(sums[way][panel, word] <= MAX_WEIGHT_SUM, way, found)
        return found

    return te.compute((count, words), first_way, "ways")


def _sorted(ways: te.Tensor) -> te.Tensor:
    """Returns the indices that sort each panel's words stably, so joined ones stay together.

    It is a counting sort in reductions, as a script can't run at packing time. A bucket has the
    words of one way among `RUN` adjacent ones.
    """
    panels, words = ways.shape
    runs = ceildiv(words, RUN)
    buckets = (WIDENED + 1) * runs

    def count(name: str, shape: Indices, length: Index, holds: Callable[..., te.Expr]) -> te.Tensor:
        i = te.reduce_axis((0, length), "i")
        shape = panels, *shape
        return te.compute(shape, lambda *at: te.sum(holds(*at, i).astype("int32"), i), name)

    def is_member(panel: te.Expr, bucket: te.Expr, last: te.Expr, i: te.Expr) -> te.Expr:
        word = bucket % runs * RUN + i
        return te.all(i <= last, word < words, ways[panel, word] == bucket // runs)

    sizes = count("sizes", (buckets, RUN), RUN, is_member)
    starts = count("starts", (buckets,), buckets, lambda p, b, i: (i < b) * sizes[p, i, RUN - 1])
    found = count("buckets", (words,), buckets - 1, lambda p, k, i: starts[p, i + 1] <= k)

    def is_before(panel: te.Expr, k: te.Expr, i: te.Expr) -> te.Expr:
        return starts[panel, found[panel, k]] + sizes[panel, found[panel, k], i] <= k

    places = count("places", (words,), RUN, is_before)
    return te.compute(ways.shape, lambda *at: found(*at) % runs * RUN + places(*at), "order")


def _byte(word: te.Expr, at: int | te.Expr) -> te.Expr:
    return (word >> 8 * at).astype("int8").astype("int32")


def _inverted_bits(is_inverted: te.Expr) -> te.Expr:
    return is_inverted.astype("uint32") * ODD_BYTES


def _dot(a: te.Expr, b: te.Expr) -> te.Expr:
    return te.Expr(ir.PackedDot(a.as_node(), b.as_node(), 4))


def _short_dots(terms: int, a: Sequence[te.Expr], b: Sequence[te.Expr]) -> te.Expr:
    dots = [ir.ShortDot(x.as_node(), y.as_node(), 4, terms) for x, y in zip(a, b, strict=True)]
    return reduce(add, map(te.Expr, dots))
