"""On a CPU, weights are unpacked in registers, or for many rows of floats into a cached panel."""

from collections.abc import Callable, Mapping
from functools import reduce
from itertools import repeat
from operator import add

from registry import get_config
from registry.space import Preset
from tensorc import Target, nn, te
from tensorc.schedules import parallelize, register_tile, vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import ceildiv
from .compute import QuantizedDense
from .packing import GRAIN, STREAMS, ByteRows, Panels, padded_rows

FEW_ROWS = 6
LOW_NIBBLES, LOW_BYTES = 0x0F0F0F0F, 0x00FF00FF
# With these, a dot product takes whole unsigned bytes in one instruction or two.
BYTE_DOT_PRODUCTS = frozenset({"avxvnni", "avx512vnni", "dotprod"})


def suits_few_rows(M: int, **_: object) -> bool:
    return M <= FEW_ROWS


def schedule_few_rows(dense: QuantizedDense, is_constant: bool = False) -> Scheduled:
    """Streams the weights from memory once, in a tile that by default has no spare rows."""

    def presets(sizes: Mapping[str, int]) -> list[Preset]:
        rows = next((rows for rows in (1, 2, 3, 4) if sizes["M"] <= rows), 3)
        is_wide = dense.activations == "float" or _is_widened(dense)
        return [{"rows": rows, "panels": 2 if is_wide and rows > 2 else 4}]

    get_config().presets = presets
    tile = knob("rows", [1, 2, 3, 4]), knob("panels", [4, 2, 1])
    return _schedule_in_registers(dense, tile, is_constant)


def schedule_tiles(dense: QuantizedDense, is_constant: bool = False) -> Scheduled:
    """Shares the work of unpacking a weight among rows."""
    if dense.activations == "float":
        return _schedule_dequantized(dense, is_constant)
    tile = (
        knob("rows", [4, 2, 3, 6, 8]),
        knob("panels", [2, 4, 1] if _is_widened(dense) else [4, 2, 1]),
    )
    return _schedule_in_registers(dense, tile, is_constant)


def _schedule_in_registers(
    dense: QuantizedDense, tile: tuple[int, int], is_constant: bool
) -> Scheduled:
    """Sums the dot products of each step's levels, times their scales."""
    panels, X = Panels.of(dense), padded_rows(dense.X, tile[0])
    per_word = 2 if _is_widened(dense) else 4
    rows = ByteRows.of(X, panels, per_word) if dense.activations == "int8" else None
    floats = _in_steps(X, panels)
    dots = _integer_dots(rows, panels) if rows else _float_dots(floats, panels)
    step, lanes = te.reduce_axis((0, panels.steps), "step"), panels.shape[-1]

    def total(m: te.Expr, *column: te.Expr) -> te.Expr:
        dot, scale = dots(step, m, *column), panels.scale(column, step)
        if rows:
            dot = dot.astype("float32") + panels.zero(column, step) * rows.negated_sums[m, step]
            scale *= rows.scales[m, panels.group_of(step)]
        return te.sum(dot * scale, step)

    sums = te.compute((X.shape[0], *panels.shape), total, "sums")
    Y = _output(dense, lambda m, panel, lane: sums[m, panel // STREAMS, panel % STREAMS, lane])
    s = te.create_schedule(Y)
    s[X].compute_inline()
    if rows:
        rows.schedule(s)
    else:
        s[floats].vectorize(floats.op.axis[-1])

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
    unroll = 2 if _is_widened(dense) and tile[0] > 1 else 8  # More would spill.
    k, unrolled = s[dots].split(dots.op.reduce_axis[0], unroll)
    register_tile(s[dots], [*outer, block_of_dots, k], [unrolled, stream, m], lane)
    panels.schedule(s, None if is_constant else (s[Y], block))
    if is_constant and (ahead := knob("prefetch", [4, 0, 8, 16])):
        for tensor in panels.tensors:
            s[sums].prefetch(tensor, step, ahead)
    return s, [*dense.inputs, Y]


def _has_byte_dots() -> bool:
    return not BYTE_DOT_PRODUCTS.isdisjoint(Target.current().features)


def _is_widened(dense: QuantizedDense) -> bool:
    """Says whether integers are multiplied in 16 bits, as `vpmaddubsw` saturates on whole bytes."""
    return dense.activations == "int8" and dense.bits == 8 and not _has_byte_dots()


def _in_steps(X: te.Tensor, panels: Panels) -> te.Tensor:
    """Returns the activations in float32, by row, step and element."""
    shape, step = (X.shape[0], panels.steps, panels.step), panels.step
    return te.compute(shape, lambda m, s, k: nn.padded_element(X, m, s * step + k), "rows")


def _float_dots(rows: te.Tensor, panels: Panels) -> te.Tensor:
    """Returns each step's dot products, by step, row and column."""
    k = te.reduce_axis((0, panels.step), "k")

    def dot(step: te.Expr, m: te.Expr, *column: te.Expr) -> te.Expr:
        return te.sum(rows[m, step, k] * panels.offset_level(column, step, k), k)

    return te.compute((panels.steps, rows.shape[0], *panels.shape), dot, "dots")


def _integer_dots(rows: ByteRows, panels: Panels) -> te.Tensor:
    """Returns each step's dot products, which are exact, and small enough for float32 to hold."""
    count = panels.step * panels.bits // 32
    # More words share a sum in int16, but make longer chains of instructions.
    together = (
        min(count, knob("words", [2, 4, 1])) if panels.bits == 4 and not _has_byte_dots() else 1
    )
    k = te.reduce_axis((0, count // together), "k")

    def dot(step: te.Expr, m: te.Expr, *column: te.Expr) -> te.Expr:
        words = [panels.word(column, step, k * together + at) for at in range(together)]
        if panels.bits == 4:
            words = [word >> shift & LOW_NIBBLES for word in words for shift in (0, 4)]
        elif rows.per_word == 2:
            words = [(words[0] >> shift & LOW_BYTES).astype("int32") for shift in (0, 8)]
        values = [rows.words[m, step, k * len(words) + at] for at in range(len(words))]
        return te.sum(reduce(add, map(te.packed_dot, words, values, repeat(rows.per_word))), k)

    return te.compute((panels.steps, rows.words.shape[0], *panels.shape), dot, "dots")


def _schedule_dequantized(dense: QuantizedDense, is_constant: bool) -> Scheduled:
    """Turns a block of weights into floats in the L1 cache, for a GEMM's microkernel to read."""
    tiles = [(4, 3), (6, 2), (5, 2)]
    if Target.current().vector_registers > 16:
        tiles = [(8, 3), (6, 4), (4, 4), (5, 4), (12, 2)]
    height, width = knob("tile", tiles)
    panels, X = Panels.of(dense), padded_rows(dense.X, height)
    (blocks, _, lanes), unroll = panels.shape, knob("unroll", [4, 8])

    def weight(panel: te.Expr, step: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
        column = panel // STREAMS, panel % STREAMS, lane
        return panels.offset_level(column, step, k) * panels.scale(column, step)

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
