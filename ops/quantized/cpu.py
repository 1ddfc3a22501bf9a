"""On a CPU, weights are unpacked in registers, or for many rows of floats into a cached panel."""

from functools import reduce
from operator import add

from tensorc import Target, nn, te
from tensorc.schedules import parallelize, register_tile

from ..schedules import Scheduled, knob
from .compute import QuantizedDense
from .packing import GRAIN, STREAMS, Panels, Rows, padded_rows

LOW_NIBBLES = 0x0F0F0F0F
# With these, a dot product takes whole unsigned bytes in one instruction or two.
BYTE_DOT_PRODUCTS = frozenset({"avxvnni", "avx512vnni", "dotprod"})


def suits_few_rows(M: int, activations: str, **_: object) -> bool:
    return M <= (2 if activations == "int8" else 4)


def schedule_few_rows(dense: QuantizedDense, is_constant: bool = False) -> Scheduled:
    """Streams the weights from memory once, which is all that should take time."""
    tile = knob("rows", [1, 2, 4]), knob("panels", [4, 2, 1])
    return _schedule_in_registers(dense, tile, is_constant, has_many_rows=False)


def schedule_tiles(dense: QuantizedDense, is_constant: bool = False) -> Scheduled:
    """Shares the work of unpacking a weight among rows."""
    if dense.activations == "float":
        return _schedule_dequantized(dense, is_constant)
    rows, panels = [4, 2, 3, 6, 8], [1, 2, 4]
    if Target.current().vector_registers > 16:
        panels = [2, 1, 4]
    tile = knob("rows", rows), knob("panels", panels)
    return _schedule_in_registers(dense, tile, is_constant, has_many_rows=True)


def _schedule_in_registers(
    dense: QuantizedDense, tile: tuple[int, int], is_constant: bool, has_many_rows: bool
) -> Scheduled:
    """Scales each step's dot product of levels, less its zero point times the activations' sum."""
    panels, X = Panels.of(dense), padded_rows(dense.X, tile[0])
    is_int8, lanes = dense.activations == "int8", panels.shape[-1]
    rows = Rows.of_bytes(X, panels) if is_int8 else Rows.of_floats(X, panels)
    dots = (_integer_dots if is_int8 else _float_dots)(rows, panels)
    step = te.reduce_axis((0, panels.steps), "step")

    def total(m: te.Expr, *column: te.Expr) -> te.Expr:
        scale = panels.scale(column, step)
        if rows.scales is not None:
            scale *= rows.scales[m, panels.group_of(step)]
        dot = dots(step, m, *column) + panels.zero(column, step) * rows.negated_sums[m, step]
        return te.sum(dot * scale, step)

    sums = te.compute((X.shape[0], *panels.shape), total, "sums")
    Y = _output(dense, sums)
    s = te.create_schedule(Y)
    s[X].compute_inline()
    rows.schedule(s, parallel=has_many_rows)

    block, n = s[Y].split(Y.op.axis[1], STREAMS * lanes)
    (part, n), (row_tile, m) = s[Y].split(n, tile[1] * lanes), s[Y].split(Y.op.axis[0], tile[0])
    stream, lane = s[Y].split(n, lanes)
    register_tile(s[Y], [block, part, row_tile], [m, stream], lane)
    work = dense.X.shape[0] * dense.X.shape[1] * STREAMS * lanes
    block = parallelize(s[Y], [block], work, knob("grain", [1 << 16, 1 << 18, 1 << 20]))

    s[sums].compute_at(s[Y], row_tile)
    m, *columns, lane = sums.op.axis
    register_tile(s[sums], [step], [*columns, m], lane)
    if is_int8:
        s[dots].compute_inline()
    else:
        s[dots].compute_at(s[sums], step)
        register_tile(s[dots], [], [*dots.op.reduce_axis, *dots.op.axis[:-1]], dots.op.axis[-1])
    panels.schedule(s, None if is_constant else (s[Y], block))
    if is_constant and (ahead := knob("prefetch", [8, 0, 4, 16, 32])):
        for tensor in panels.tensors:
            s[sums].prefetch(tensor, step, ahead)
    return s, [*dense.inputs, Y]


def _float_dots(rows: Rows, panels: Panels) -> te.Tensor:
    """Converts each level where it lies in its half of a word, which takes a mask but no shift."""
    bits, k = panels.bits, te.reduce_axis((0, panels.step), "k")

    def dot(step: te.Expr, m: te.Expr, *column: te.Expr) -> te.Expr:
        half = panels.word(column, step, k * bits // 32).astype("int32") >> k * bits // 16 % 2 * 16
        level = half & (1 << bits) - 1 << k * bits % 16
        return te.sum(level.astype("float32") * rows.values[m, step, k], k)

    return te.compute((panels.steps, rows.values.shape[0], *panels.shape), dot, "dots")


def _integer_dots(rows: Rows, panels: Panels) -> te.Tensor:
    """Each is an exact sum, and small enough for the float32 that it is converted to."""
    has_byte_dots = not BYTE_DOT_PRODUCTS.isdisjoint(Target.current().features)

    def dot(step: te.Expr, m: te.Expr, *column: te.Expr) -> te.Expr:
        def with_row(levels: list[te.Expr]) -> te.Expr:
            dots = [te.packed_dot(a, rows.values[m, step, at], 4) for at, a in enumerate(levels)]
            return reduce(add, dots)

        words = [panels.word(column, step, at) for at in range(panels.step * panels.bits // 32)]
        low, high = ([word >> shift & LOW_NIBBLES for word in words] for shift in (0, 4))
        if panels.bits == 4:
            total = with_row([nibbles for pair in zip(low, high, strict=True) for nibbles in pair])
        elif has_byte_dots:
            total = with_row(words)
        else:  # `vpmaddubsw` would saturate on whole bytes
            total = with_row(low) + (with_row(high) << 4)
        return total.astype("float32")

    return te.compute((panels.steps, rows.values.shape[0], *panels.shape), dot, "dots")


def _schedule_dequantized(dense: QuantizedDense, is_constant: bool) -> Scheduled:
    """Turns a block of weights into floats in the L1 cache, for a GEMM's microkernel to read."""
    tiles = [(6, 2), (4, 2), (5, 2)]
    if Target.current().vector_registers > 16:
        tiles = [(6, 4), (4, 4), (5, 4), (8, 2), (12, 2)]
    height, width = knob("tile", tiles)
    panels, X, bits = Panels.of(dense), padded_rows(dense.X, height), dense.bits
    length = panels.steps * panels.step

    def weight(step: te.Expr, k: te.Expr, *column: te.Expr) -> te.Expr:
        word = panels.word(column, step, k * bits // 32).astype("int32")
        level = (word >> k * bits % 32 & (1 << bits) - 1).astype("float32")
        return (level - panels.zero(column, step)) * panels.scale(column, step)

    def activation(tile: te.Expr, k: te.Expr, m: te.Expr) -> te.Expr:
        return nn.padded_element(X, tile * height + m, k)

    weights = te.compute((panels.steps, panels.step, *panels.shape), weight, "weights")
    rows = te.compute((X.shape[0] // height, length, height), activation, "rows")
    step, k = te.reduce_axis((0, panels.steps), "step"), te.reduce_axis((0, panels.step), "k")

    def total(m: te.Expr, *column: te.Expr) -> te.Expr:
        value = rows[m // height, step * panels.step + k, m % height]
        return te.sum(value * weights(step, k, *column), [step, k])

    sums = te.compute((X.shape[0], *panels.shape), total, "sums")
    Y = _output(dense, sums)
    s = te.create_schedule(Y)
    s[X].compute_inline()
    s[rows].unroll(rows.op.axis[2])
    parallelize(s[rows], rows.op.axis[:1], length * height, GRAIN)

    columns, n = s[Y].split(Y.op.axis[1], STREAMS * panels.shape[-1] * knob("blocks", [2, 1, 4, 8]))
    row_block, m = s[Y].split(Y.op.axis[0], height * knob("row_tiles", [32, 16, 64]))
    s[Y].reorder(row_block, columns, m, n)
    s[Y].vectorize(n)
    s[Y].parallel(task := s[Y].fuse(row_block, columns))
    s[sums].compute_at(s[Y], task)

    m, block, stream, lane = sums.op.axis
    (row_tile, m), (part, stream) = s[sums].split(m, height), s[sums].split(stream, width)
    block_steps = knob("kc", [256, 128, 512, 1024]) // panels.step
    k_block, inner = s[sums].split(step, block_steps)
    k, unrolled = s[sums].split(k, knob("unroll", [4, 2, 8]))
    register_tile(s[sums], [k_block, block, part, row_tile, inner, k], [unrolled, m, stream], lane)
    s[weights].compute_at(s[sums], part)
    step, k, block, stream, lane = weights.op.axis
    register_tile(s[weights], [block, stream, step], [k], lane)
    panels.schedule(s, None if is_constant else (s[Y], task))
    if is_constant and knob("prefetch", [True, False]):
        for tensor in panels.tensors:
            s[weights].prefetch(tensor, step, block_steps)
    return s, [*dense.inputs, Y]


def _output(dense: QuantizedDense, sums: te.Tensor) -> te.Tensor:
    lanes = sums.shape[-1]

    def element(m: te.Expr, n: te.Expr) -> te.Expr:
        total = sums[m, n // (STREAMS * lanes), n // lanes % STREAMS, n % lanes]
        return (total if dense.bias is None else total + dense.bias[n]).astype(dense.X.dtype)

    return te.compute((dense.X.shape[0], dense.packed.shape[0]), element, "Y")
