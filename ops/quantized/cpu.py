"""On a CPU, weights are unpacked in registers, or for many rows of floats into a cached panel."""

from collections.abc import Callable
from functools import reduce
from itertools import repeat
from operator import add

from tensorc import Target, nn, te
from tensorc.schedules import parallelize, register_tile, vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import ceildiv
from .compute import QuantizedDense
from .packing import GRAIN, STREAMS, Panels, Rows, inverse_place, padded_rows

LOW_NIBBLES = 0x0F0F0F0F
# With these, a dot product takes whole unsigned bytes in one instruction or two.
BYTE_DOT_PRODUCTS = frozenset({"avxvnni", "avx512vnni", "dotprod"})


def suits_few_rows(M: int, activations: str, **_: object) -> bool:
    most = 2 if activations == "int8" else 4
    return most >= M


def schedule_few_rows(dense: QuantizedDense, is_constant: bool = False) -> Scheduled:
    """Streams the weights from memory once, which is all that should take time."""
    tile = knob("rows", [1, 2, 4]), knob("panels", [4, 2, 1])
    return _schedule_in_registers(dense, tile, is_constant, has_many_rows=False)


def schedule_tiles(dense: QuantizedDense, is_constant: bool = False) -> Scheduled:
    """Shares the work of unpacking a weight among rows."""
    if dense.activations == "float":
        return _schedule_dequantized(dense, is_constant)
    tile = knob("rows", [4, 2, 3, 6, 8]), knob("panels", [4, 2, 1])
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
        offset = panels.zero(column, step) * rows.negated_sums[m, step]
        return te.sum((dots(step, m, *column).astype("float32") + offset) * scale, step)

    sums = te.compute((X.shape[0], *panels.shape), total, "sums")
    Y = _output(dense, lambda m, panel, lane: sums[m, panel // STREAMS, panel % STREAMS, lane])
    s = te.create_schedule(Y)
    s[X].compute_inline()
    rows.schedule(s, parallel=has_many_rows)

    block, n = s[Y].split(Y.op.axis[1], STREAMS * lanes)
    (part, n), (row_tile, m) = s[Y].split(n, tile[1] * lanes), s[Y].split(Y.op.axis[0], tile[0])
    stream, lane = s[Y].split(n, lanes)
    register_tile(s[Y], [block, part, row_tile], [m, stream], lane)
    work = dense.X.shape[0] * dense.X.shape[1] * STREAMS * lanes
    block = parallelize(s[Y], [block], work, knob("grain", [1 << 14, 1 << 16, 1 << 18]))

    s[sums].compute_at(s[Y], row_tile)
    m, *columns, lane = sums.op.axis
    register_tile(s[sums], [step], [*columns, m], lane)
    s[dots].compute_at(s[sums], step)
    *outer, m, block_of_dots, stream, lane = dots.op.axis
    register_tile(s[dots], [*outer, block_of_dots], [*dots.op.reduce_axis, stream, m], lane)
    panels.schedule(s, None if is_constant else (s[Y], block))
    if is_constant and (ahead := knob("prefetch", [8, 0, 4, 16, 32])):
        for tensor in panels.tensors:
            s[sums].prefetch(tensor, step, ahead)
    return s, [*dense.inputs, Y]


def _float_dots(rows: Rows, panels: Panels) -> te.Tensor:
    """Returns each step's dot products, by step, row and column."""
    k = te.reduce_axis((0, panels.step), "k")

    def dot(step: te.Expr, m: te.Expr, *column: te.Expr) -> te.Expr:
        return te.sum(panels.placed_level(column, step, k) * rows.values[m, step, k], k)

    return te.compute((panels.steps, rows.values.shape[0], *panels.shape), dot, "dots")


def _integer_dots(rows: Rows, panels: Panels) -> te.Tensor:
    """Returns each step's dot products, which are exact, and small enough for float32 to hold."""
    has_byte_dots = not BYTE_DOT_PRODUCTS.isdisjoint(Target.current().features)
    count = panels.step * panels.bits // 32
    # More words share a sum in int16, but make longer chains of instructions.
    together = 1 if has_byte_dots else min(count, knob("words", [2, 4, 1]))
    k = te.reduce_axis((0, count // together), "k")

    def dot(step: te.Expr, m: te.Expr, *column: te.Expr) -> te.Expr:
        def with_row(levels: list[te.Expr]) -> te.Expr:
            values = [rows.values[m, step, k * len(levels) + at] for at in range(len(levels))]
            return reduce(add, map(te.packed_dot, levels, values, repeat(4)))

        words = [panels.word(column, step, k * together + at) for at in range(together)]
        low, high = ([word >> shift & LOW_NIBBLES for word in words] for shift in (0, 4))
        if panels.bits == 4:
            total = with_row([nibbles for pair in zip(low, high, strict=True) for nibbles in pair])
        elif has_byte_dots:
            total = with_row(words)
        else:  # `vpmaddubsw` would saturate on whole bytes
            total = with_row(low) + (with_row(high) << 4)
        return te.sum(total, k)

    return te.compute((panels.steps, rows.values.shape[0], *panels.shape), dot, "dots")


def _schedule_dequantized(dense: QuantizedDense, is_constant: bool) -> Scheduled:
    """Turns a block of weights into floats in the L1 cache, for a GEMM's microkernel to read."""
    tiles = [(4, 3), (6, 2), (5, 2)]
    if Target.current().vector_registers > 16:
        tiles = [(8, 3), (6, 4), (4, 4), (5, 4), (12, 2)]
    height, width = knob("tile", tiles)
    panels, X, bits = Panels.of(dense), padded_rows(dense.X, height), dense.bits
    (blocks, _, lanes), unroll = panels.shape, knob("unroll", [4, 8])

    def weight(panel: te.Expr, step: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
        column = panel // STREAMS, panel % STREAMS, lane
        scale = panels.scale(column, step)
        offset = -panels.zero(column, step) * scale
        return offset + panels.placed_level(column, step, k) * (scale * inverse_place(k, bits))

    def activation(tile: te.Expr, run: te.Expr, m: te.Expr, k: te.Expr) -> te.Expr:
        return nn.padded_element(X, tile * height + m, run * unroll + k)

    weights = te.compute((blocks * STREAMS, panels.steps, panels.step, lanes), weight, "weights")
    runs = panels.steps * (panels.step // unroll)
    rows = te.compute((X.shape[0] // height, runs, height, unroll), activation, "rows")
    step, k = te.reduce_axis((0, panels.steps), "step"), te.reduce_axis((0, panels.step), "k")

    def total(m: te.Expr, panel: te.Expr, lane: te.Expr) -> te.ExprLike:
        value = rows[m // height, (step * panels.step + k) // unroll, m % height, k % unroll]
        return te.sum(value * weights[panel, step, k, lane], [step, k])

    # The first is never the larger, but only the second shows that the reads are in bounds.
    column_tiles = te.min(ceildiv(dense.packed.shape[0], width * lanes), blocks * STREAMS // width)
    sums = te.compute((X.shape[0], column_tiles * width, lanes), total, "sums")
    Y = _output(dense, sums)
    s = te.create_schedule(Y)
    s[X].compute_inline()
    register_tile(s[rows], [], rows.op.axis[2:3], rows.op.axis[3])
    parallelize(s[rows], rows.op.axis[:1], X.shape[1] * height, GRAIN)

    block, n = s[Y].split(Y.op.axis[1], width * lanes * knob("column_tiles", [1, 2, 4, 8]))
    row_block, m = s[Y].split(Y.op.axis[0], height * knob("row_tiles", [32, 16, 64]))
    s[Y].reorder(row_block, block, m, n)
    s[Y].vectorize(n)
    s[Y].parallel(task := s[Y].fuse(row_block, block))
    s[sums].compute_at(s[Y], task)

    m, panel, lane = sums.op.axis
    (row_tile, m), (column_tile, panel) = s[sums].split(m, height), s[sums].split(panel, width)
    block_steps = knob("kc", [256, 128, 192, 512]) // panels.step
    k_block, inner = s[sums].split(step, block_steps)
    k, unrolled = s[sums].split(k, unroll)
    register_tile(s[sums], [k_block, column_tile, row_tile, inner, k], [unrolled, m, panel], lane)
    s[weights].compute_at(s[sums], column_tile)
    panel, step, k, lane = weights.op.axis
    register_tile(s[weights], [panel, step], [k], lane)
    panels.schedule(s, None if is_constant else (s[Y], task))
    for tensor in panels.tensors if is_constant else ():
        s[weights].prefetch(tensor, step, block_steps)
    return s, [*dense.inputs, Y]


def _output(dense: QuantizedDense, sums: Callable[..., te.Expr]) -> te.Tensor:
    """Adds the bias to the sums, which are found by row, panel and lane."""
    lanes = vector_lanes("float32")

    def element(m: te.Expr, n: te.Expr) -> te.Expr:
        total = sums(m, n // lanes, n % lanes)
        return (total if dense.bias is None else total + dense.bias[n]).astype(dense.X.dtype)

    return te.compute((dense.X.shape[0], dense.packed.shape[0]), element, "Y")
