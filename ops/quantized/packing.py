"""A CPU's kernels read the weights in panels, and the activations in the order that suits those.

Each lane of a vector has a column of the output, so nothing is ever added across lanes. The
reduction goes in steps of at most `MAX_STEP` weights, each of which lies in one group.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import or_

from tensorc import ir, nn, te
from tensorc.schedules import parallelize, vector_lanes, vectorize_reduction

from ..schedules import AttachPoint
from ..shapes import Index, ceildiv, round_up
from .compute import QuantizedDense

MAX_STEP = 32
MAX_PANELS = 4  # in a tile. The panels are padded to a multiple of this.
GRAIN = 1 << 15  # elements that are worth a thread
# Adding this to a small whole float leaves its two's complement in the low bits.
INTEGER_BIAS = 1.5 * 2**23


@dataclass(frozen=True)
class Panels:
    """Panels are the weights of as many columns as a vector has lanes, each contiguous.

    Their layout depends only on the target and on the weights' sizes.
    """

    words: te.Tensor  # [panel, step, word × lane], of four bytes of `packed` each
    scales: te.Tensor  # [panel, group, lane], in float32
    zeros: te.Tensor | None  # as the scales
    bits: int
    group: int

    @classmethod
    def of(cls, dense: QuantizedDense) -> "Panels":
        lanes, bits, step = vector_lanes("float32"), dense.bits, min(dense.group, MAX_STEP)
        (N, groups), steps = dense.scales.shape, dense.group // step
        panels = round_up(ceildiv(N, lanes), MAX_PANELS)

        def word(panel: te.Expr, s: te.Expr, at: te.Expr) -> te.Expr:
            n, first = panel * lanes + at % lanes, s % steps * (step * bits // 8) + at // lanes * 4
            joined = _word([dense.packed[n, s // steps, first + byte] for byte in range(4)])
            return te.if_then_else(n < N, joined, 0)

        def by_group(value: Callable[[te.Expr, te.Expr], te.Expr], name: str) -> te.Tensor:
            def element(panel: te.Expr, g: te.Expr, lane: te.Expr) -> te.Expr:
                return te.if_then_else(panel * lanes + lane < N, value(panel * lanes + lane, g), 0)

            return te.compute((panels, groups, lanes), element, name)

        words = te.compute((panels, groups * steps, step * bits // 32 * lanes), word, "words")
        scales = by_group(lambda n, g: dense.scales[n, g].astype("float32"), "panel_scales")
        zeros = None
        if dense.zeros is not None:
            zeros = by_group(lambda n, g: nn.zero_point(dense.zeros, bits, n, g), "zeros")
        return cls(words, scales, zeros, bits, dense.group)

    @property
    def step(self) -> int:
        return min(self.group, MAX_STEP)

    @property
    def tensors(self) -> list[te.Tensor]:
        return [self.words, self.scales, *([] if self.zeros is None else [self.zeros])]

    def group_of(self, step: te.Expr) -> te.Expr:
        return step // (self.group // self.step)

    def word(self, panel: te.Expr, step: te.Expr, number: Index, lane: te.Expr) -> te.Expr:
        return self.words[panel, step, number * self.scales.shape[-1] + lane]

    def scale(self, panel: te.Expr, step: te.Expr, lane: te.Expr) -> te.Expr:
        return self.scales[panel, self.group_of(step), lane]

    def zero(self, panel: te.Expr, step: te.Expr, lane: te.Expr) -> te.Expr:
        if self.zeros is None:
            return te.const(1 << self.bits - 1, "float32")
        return self.zeros[panel, self.group_of(step), lane]

    def schedule(self, s: te.Schedule, at: AttachPoint | None) -> None:
        """Packs the panels that a loop needs, or with None all of them beforehand."""
        for tensor in self.tensors:
            panel, step, element = tensor.op.axis
            word, lane = s[tensor].split(element, vector_lanes("float32"))
            s[tensor].reorder(panel, lane, step, word)
            s[tensor].unroll(word)
            if at:
                s[tensor].compute_at(*at)
            else:
                parallelize(s[tensor], [panel], tensor.shape[1] * self.step, GRAIN)


@dataclass(frozen=True)
class Rows:
    """Rows are the activations, as the dot products of a step read them."""

    values: te.Tensor  # [row, step, element]
    negated_sums: te.Tensor  # [row, step], which a zero point multiplies
    scales: te.Tensor | None = None  # [row, group], of int8 activations
    levels: te.Tensor | None = None

    @classmethod
    def of_floats(cls, X: te.Tensor, panels: Panels) -> "Rows":
        """Divides each value by the place of its weight in 16 bits, which then needs no shift."""
        step, j = panels.step, te.reduce_axis((0, panels.step), "j")
        shape = X.shape[0], panels.words.shape[1]

        def value(m: te.Expr, s: te.Expr, k: te.Expr) -> te.Expr:
            place = te.const(1, "int32") << k.astype("uint32") * panels.bits % 16
            return nn.padded_element(X, m, s * step + k) * (1 / place.astype("float32"))

        def negated_sum(m: te.Expr, s: te.Expr) -> te.Expr:
            return te.sum(-nn.padded_element(X, m, s * step + j), j)

        values = te.compute((*shape, step), value, "values")
        return cls(values, te.compute(shape, negated_sum, "negated_sums"))

    @classmethod
    def of_bytes(cls, X: te.Tensor, panels: Panels) -> "Rows":
        """Rounds to int8 in words. For 4 bits, even elements go apart from odd, as nibbles do."""
        step, j = panels.step, te.reduce_axis((0, panels.step), "j")
        levels, scales = nn.quantize_activations(X, panels.group)
        shape, stride = (X.shape[0], panels.words.shape[1]), 8 // panels.bits

        def level(m: te.Expr, s: te.Expr, k: te.Expr) -> te.Expr:
            return levels[m, panels.group_of(s), s % (panels.group // step) * step + k]

        def word(m: te.Expr, s: te.Expr, w: te.Expr) -> te.Expr:
            first = w // stride * 4 * stride + w % stride
            floats = [level(m, s, first + at * stride) + INTEGER_BIAS for at in range(4)]
            parts = [te.Expr(ir.Reinterpret(x.as_node(), "uint32")) & 255 for x in floats]
            return _word(parts).astype("int32")

        sums = te.compute(shape, lambda m, s: te.sum(-level(m, s, j), j), "negated_sums")
        return cls(te.compute((*shape, step // 4), word, "values"), sums, scales, levels)

    def schedule(self, s: te.Schedule, parallel: bool) -> None:
        lanes, stages = vector_lanes("float32"), [s[self.values], s[self.negated_sums]]
        reductions = [self.negated_sums]
        if self.scales is None or self.levels is None:
            s[self.values].vectorize(self.values.op.axis[-1])
        else:
            reductions += self.scales.op.input_tensors
            stages += [s[self.levels], s[self.scales], s[reductions[-1]]]
            s[self.levels].vectorize(self.levels.op.axis[-1])
            s[self.values].unroll(self.values.op.axis[-1])
        for result in reductions:
            partial = vectorize_reduction(s, result, result.op.reduce_axis, lanes)
            s[partial].compute_at(s[result], s[result].op.axis[-1])
        for stage in stages if parallel else ():
            parallelize(stage, stage.op.axis[:1], self.values.shape[1] * MAX_STEP, GRAIN)


def padded_rows(X: te.Tensor, multiple: int) -> te.Tensor:
    """Repeats the last row to fill a tile."""
    M, K = X.shape
    rows = round_up(M, multiple)
    return te.compute((rows, K), lambda m, k: X[te.min(m, M - 1), k], "padded")


def _word(parts: list[te.Expr]) -> te.Expr:
    return reduce(or_, (part.astype("uint32") << 8 * at for at, part in enumerate(parts)))
