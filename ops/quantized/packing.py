"""A CPU's kernels read the weights in panels, and the activations in the order that suits those.

Each lane of a vector has a column of the output, so nothing is ever added across lanes. The
reduction goes in steps of at most `MAX_STEP` weights, each of which lies in one group.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import TypeAlias

from tensorc import nn, te
from tensorc.schedules import parallelize, vector_lanes, vectorize_reduction
from tensorc.script import reinterpret

from ..schedules import AttachPoint
from ..shapes import Index, ceildiv, round_up
from .compute import QuantizedDense

MAX_STEP = 32
STREAMS = 4  # A core reads memory fastest from several places at once.
GRAIN = 1 << 15  # elements that are worth a thread
# Adding this to a small whole float leaves its two's complement in the low bits.
INTEGER_BIAS = 1.5 * 2**23
MANTISSA_BITS, EXPONENT_BIAS = 23, 127  # of float32

Column: TypeAlias = Sequence[te.Expr]  # of the output: a block, a stream and a lane
_Packed: TypeAlias = Callable[[te.Expr, te.Expr, te.Expr], te.Expr]


@dataclass(frozen=True)
class Panels:
    """Panels are the weights of as many columns as a vector has lanes, each contiguous.

    A block of columns has one panel in each of the streams, which lie far apart in memory. The
    layout depends only on the target and on the weights' sizes.
    """

    words: te.Tensor  # [stream, block, step, word × lane], of four bytes of `packed` each
    scales: te.Tensor  # [stream, block, group, lane], in float32
    zeros: te.Tensor | None  # as the scales
    has_whole_zeros: bool
    bits: int
    group: int

    @classmethod
    def of(cls, dense: QuantizedDense) -> "Panels":
        lanes, bits, step = vector_lanes("float32"), dense.bits, min(dense.group, MAX_STEP)
        (N, groups), steps = dense.scales.shape, dense.group // step
        blocks = ceildiv(N, 3 * STREAMS * lanes) * 3  # so that tiles of up to 4 panels divide them

        def pack(value: _Packed, length: Index, width: int, name: str) -> te.Tensor:
            def element(stream: te.Expr, block: te.Expr, i: te.Expr, at: te.Expr) -> te.Expr:
                n = (block * STREAMS + stream) * lanes + at % lanes
                return te.if_then_else(n < N, value(n, i, at // lanes), 0)

            return te.compute((STREAMS, blocks, length, width * lanes), element, name)

        def word(n: te.Expr, s: te.Expr, number: te.Expr) -> te.Expr:
            first = s % steps * (step * bits // 8) + number * 4
            return _word([dense.packed[n, s // steps, first + at] for at in range(4)])

        words = pack(word, groups * steps, step * bits // 32, "words")
        scales = pack(lambda n, g, _: dense.scales[n, g].astype("float32"), groups, 1, "w_scales")
        zeros = None
        if dense.zeros is not None:
            zeros = pack(lambda n, g, _: nn.zero_point(dense.zeros, bits, n, g), groups, 1, "zeros")
        has_whole_zeros = dense.zeros is None or dense.zeros.dtype == "uint8"
        return cls(words, scales, zeros, has_whole_zeros, bits, dense.group)

    @property
    def step(self) -> int:
        return min(self.group, MAX_STEP)

    @property
    def steps(self) -> Index:
        return self.words.shape[2]

    @property
    def shape(self) -> tuple[Index, int, int]:
        """This is the shape of the padded columns: blocks, streams and lanes."""
        return self.words.shape[1], STREAMS, vector_lanes("float32")

    @property
    def tensors(self) -> list[te.Tensor]:
        return [self.words, self.scales, *([] if self.zeros is None else [self.zeros])]

    def group_of(self, step: te.Expr) -> te.Expr:
        return step // (self.group // self.step)

    def word(self, column: Column, step: te.Expr, number: Index) -> te.Expr:
        block, stream, lane = column
        return self.words[stream, block, step, number * self.shape[-1] + lane]

    def offset_level(self, column: Column, step: te.Expr, k: te.Expr) -> te.Expr:
        """Returns a level less its zero point, in float32, by one mask and one subtraction.

        The mask keeps the level where it lies in its half of a word, and an exponent under which
        that place counts as 1.
        """
        bit = k * self.bits
        half = self.word(column, step, bit // 32) >> (bit // 16 % 2 * 16).astype("uint32")
        place = (bit % 16).astype("uint32")
        exponent = EXPONENT_BIAS + MANTISSA_BITS - place << MANTISSA_BITS
        mask = exponent | (1 << self.bits) - 1 << place
        biased = reinterpret("float32", (half | 255 << MANTISSA_BITS) & mask)
        bias, zero = reinterpret("float32", exponent), self.zero(column, step)
        return biased - (bias + zero) if self.has_whole_zeros else biased - bias - zero

    def scale(self, column: Column, step: te.Expr) -> te.Expr:
        block, stream, lane = column
        return self.scales[stream, block, self.group_of(step), lane]

    def zero(self, column: Column, step: te.Expr) -> te.Expr:
        block, stream, lane = column
        if self.zeros is None:
            return te.const(1 << self.bits - 1, "float32")
        return self.zeros[stream, block, self.group_of(step), lane]

    def schedule(self, s: te.Schedule, at: AttachPoint | None) -> None:
        """Packs the panels that a loop needs, or with None all of them beforehand."""
        for tensor in self.tensors:
            stream, block, step, element = tensor.op.axis
            word, lane = s[tensor].split(element, self.shape[-1])
            s[tensor].reorder(block, stream, lane, step, word)
            s[tensor].unroll(word)
            if at:
                s[tensor].compute_at(*at)
            else:
                parallelize(s[tensor], [block], self.steps * self.step, GRAIN)


@dataclass(frozen=True)
class ByteRows:
    """ByteRows are the activations in int8, as the dot products of a step read them."""

    words: te.Tensor  # [row, step, word]
    negated_sums: te.Tensor  # [row, step], which a zero point multiplies
    scales: te.Tensor  # [row, group]
    levels: te.Tensor  # [row, group, element], still in float32
    per_word: int  # 4, or 2 where they are widened to 16 bits

    @classmethod
    def of(cls, X: te.Tensor, panels: Panels, per_word: int) -> "ByteRows":
        """Rounds to int8 in words. Even elements go apart from odd, where the weights' do."""
        step, j = panels.step, te.reduce_axis((0, panels.step), "j")
        levels, scales = nn.quantize_activations(X, panels.group)
        shape, stride = (X.shape[0], panels.steps), 32 // (panels.bits * per_word)

        def level(m: te.Expr, s: te.Expr, k: te.Expr) -> te.Expr:
            return levels[m, panels.group_of(s), s % (panels.group // step) * step + k]

        def word(m: te.Expr, s: te.Expr, w: te.Expr) -> te.Expr:
            first = w // stride * per_word * stride + w % stride
            floats = [level(m, s, first + at * stride) + INTEGER_BIAS for at in range(per_word)]
            mask = (1 << 32 // per_word) - 1
            return _word([reinterpret("uint32", x) & mask for x in floats]).astype("int32")

        sums = te.compute(shape, lambda m, s: te.sum(-level(m, s, j), j), "negated_sums")
        return cls(
            te.compute((*shape, step // per_word), word, "x_words"), sums, scales, levels, per_word
        )

    def schedule(self, s: te.Schedule) -> None:
        (largest,) = self.scales.op.input_tensors
        s[self.levels].vectorize(self.levels.op.axis[-1])
        s[self.words].unroll(self.words.op.axis[-1])
        for result in (largest, self.negated_sums):
            partial = vectorize_reduction(s, result, result.op.reduce_axis, vector_lanes("float32"))
            s[partial].compute_at(s[result], s[result].op.axis[-1])
        for tensor in (largest, self.scales, self.levels, self.words, self.negated_sums):
            parallelize(s[tensor], s[tensor].op.axis[:1], self.words.shape[1] * MAX_STEP, GRAIN)


def padded_rows(X: te.Tensor, multiple: int) -> te.Tensor:
    """Adds rows of zeros, to fill the last tile."""
    M, K = X.shape
    shape = round_up(M, multiple), K
    return te.compute(shape, lambda m, k: te.if_then_else(m < M, X[m, k], 0), "padded")


def _word(parts: list[te.Expr]) -> te.Expr:
    return reduce(
        or_, (part.astype("uint32") << 32 // len(parts) * at for at, part in enumerate(parts))
    )
