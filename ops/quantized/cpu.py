"""On a CPU, weights are unpacked in registers, or for many rows of floats into a cached panel."""

from functools import reduce
from operator import add

from tensorc import Target, nn, te
from tensorc.schedules import parallelize, register_tile, vector_lanes

from ..schedules import Scheduled, knob
from ..shapes import Index
from .compute import QuantizedDense
from .packing import GRAIN, MAX_PANELS, Panels, Rows, padded_rows

LOW_NIBBLES = 0x0F0F0F0F
# With these, a dot product takes whole unsigned bytes in one instruction or two.
BYTE_DOT_PRODUCTS = frozenset({"avxvnni", "avx512vnni", "dotprod"})


def suits_few_rows(M: int, activations: str, **_: object) -> bool:
    return (2 if activations == "int8" else 4) >= M


def schedule_few_rows(dense: QuantizedDense, is_constant: bool = False) -> Scheduled:
    """Streams the weights from memory once, which is all that should take time."""
    tile = knob("rows", [1, 2, 4]), knob("panels", [1, 2, 4])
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
    panels, X, lanes = Panels.of(dense), padded_rows(dense.X, tile[0]), vector_lanes("float32")
    is_int8 = dense.activations == "int8"
    rows = Rows.of_bytes(X, panels) if is_int8 else Rows.of_floats(X, panels)
    count, steps, _ = panels.words.shape
    step = te.reduce_axis((0, steps), "step")

    def total(m: te.Expr, panel: te.Expr, lane: te.Expr) -> te.Expr:
        words = [panels.word(panel, step, at, lane) for at in range(panels.step * dense.bits // 32)]
        values = [rows.values[m, step, at] for at in range(int(rows.values.shape[-1]))]
        dot = (_integer_dot if is_int8 else _float_dot)(words, values, dense.bits)
        scale = panels.scale(panel, step, lane)
        if rows.scales is not None:
            scale *= rows.scales[m, panels.group_of(step)]
        return te.sum(
            (dot + panels.zero(panel, step, lane) * rows.negated_sums[m, step]) * scale, step
        )

    sums = te.compute((X.shape[0], count, lanes), total, "sums")
    Y = _output(dense, sums)
    s = te.create_schedule(Y)
    s[X].compute_inline()
    rows.schedule(s, parallel=has_many_rows)

    block, n = s[Y].split(Y.op.axis[1], tile[1] * lanes)
    row_tile, m = s[Y].split(Y.op.axis[0], tile[0])
    register_tile(s[Y], [block, row_tile], [m, (parts := s[Y].split(n, lanes))[0]], parts[1])
    work = dense.X.shape[0] * dense.X.shape[1] * tile[1] * lanes
    block = parallelize(s[Y], [block], work, knob("grain", [1 << 16, 1 << 18, 1 << 20]))
    s[sums].compute_at(s[Y], row_tile)
    m, panel, lane = sums.op.axis
    register_tile(s[sums], [step], [panel, m], lane)
    panels.schedule(s, None if is_constant else (s[Y], block))
    if is_constant and (ahead := knob("prefetch", [16, 0, 8, 32, 64])):
        for tensor in panels.tensors:
            s[sums].prefetch(tensor, step, ahead)
    return s, [*dense.inputs, Y]


def _float_dot(words: list[te.Expr], values: list[te.Expr], bits: int) -> te.Expr:
    """Multiplies each level where it lies in its half of a word. Each word has a chain of sums."""
    remaining, chains = iter(values), []
    for word in words:
        halves = word.astype("int32"), (word >> 16).astype("int32")
        levels = [half & (1 << bits) - 1 << low for half in halves for low in range(0, 16, bits)]
        chains.append(reduce(add, [level.astype("float32") * next(remaining) for level in levels]))
    return reduce(add, chains)


def _integer_dot(words: list[te.Expr], values: list[te.Expr], bits: int) -> te.Expr:
    """Returns an exact sum, which is small enough for the float32 that it is converted to."""

    def dot(levels: list[te.Expr]) -> te.Expr:
        return reduce(add, [te.packed_dot(a, b, 4) for a, b in zip(levels, values, strict=True)])

    low, high = ([word >> shift & LOW_NIBBLES for word in words] for shift in (0, 4))
    if bits == 4:
        total = dot([nibbles for pair in zip(low, high, strict=True) for nibbles in pair])
    elif BYTE_DOT_PRODUCTS & Target.current().features:
        total = dot(words)
    else:  # `vpmaddubsw` would saturate on whole bytes
        total = dot(low) + (dot(high) << 4)
    return total.astype("float32")


def _schedule_dequantized(dense: QuantizedDense, is_constant: bool) -> Scheduled:
    """Turns a block of weights into floats in the L1 cache, for a GEMM's microkernel to read."""
    target, lanes, bits = Target.current(), vector_lanes("float32"), dense.bits
    tiles = [(6, 2), (4, 2), (5, 2)]
    if target.vector_registers > 16:
        tiles = [(6, 4), (4, 4), (5, 4), (8, 2), (12, 2)]
    height, width = knob("tile", tiles)
    panels, X = Panels.of(dense), padded_rows(dense.X, height)
    (count, steps), per_word = panels.words.shape[:2], 32 // bits
    length, row_tiles = steps * panels.step, X.shape[0] // height

    def weight(step: te.Expr, k: te.Expr, panel: te.Expr, lane: te.Expr) -> te.Expr:
        word = panels.word(panel, step, k // per_word, lane).astype("int32")
        level = (word >> k % per_word * bits & (1 << bits) - 1).astype("float32")
        return (level - panels.zero(panel, step, lane)) * panels.scale(panel, step, lane)

    def activation(tile: te.Expr, k: te.Expr, m: te.Expr) -> te.Expr:
        return nn.padded_element(X, tile * height + m, k)

    weights = te.compute((steps, panels.step, count, lanes), weight, "weights")
    rows = te.compute((row_tiles, length, height), activation, "rows")
    step, k = te.reduce_axis((0, steps), "step"), te.reduce_axis((0, panels.step), "k")

    def total(m: te.Expr, panel: te.Expr, lane: te.Expr) -> te.Expr:
        value = rows[m // height, step * panels.step + k, m % height]
        return te.sum(value * weights[step, k, panel, lane], [step, k])

    sums = te.compute((X.shape[0], count, lanes), total, "sums")
    Y = _output(dense, sums)
    s = te.create_schedule(Y)
    s[X].compute_inline()
    s[rows].unroll(rows.op.axis[2])
    parallelize(s[rows], rows.op.axis[:1], length * height, GRAIN)

    columns = MAX_PANELS * lanes * knob("columns", [2, 1, 4, 8])
    block, n = s[Y].split(Y.op.axis[1], columns)
    row_block, m = s[Y].split(Y.op.axis[0], height * knob("row_tiles", [32, 16, 64]))
    s[Y].reorder(row_block, block, m, n)
    s[Y].vectorize(n)
    s[Y].parallel(task := s[Y].fuse(row_block, block))
    s[sums].compute_at(s[Y], task)

    m, panel, lane = sums.op.axis
    (row_tile, m), (column_tile, panel) = s[sums].split(m, height), s[sums].split(panel, width)
    k_block, inner = s[sums].split(step, knob("kc", [256, 128, 512, 1024]) // panels.step)
    k, unrolled = s[sums].split(k, knob("unroll", [4, 2, 8]))
    register_tile(s[sums], [k_block, column_tile, row_tile, inner, k], [unrolled, m, panel], lane)
    s[weights].compute_at(s[sums], column_tile)
    step, k, panel, lane = weights.op.axis
    register_tile(s[weights], [panel, step], [k], lane)
    panels.schedule(s, None if is_constant else (s[Y], task))
    return s, [*dense.inputs, Y]


def _output(dense: QuantizedDense, sums: te.Tensor) -> te.Tensor:
    lanes: Index = sums.shape[-1]

    def element(m: te.Expr, n: te.Expr) -> te.Expr:
        total = sums[m, n // lanes, n % lanes]
        return (total if dense.bias is None else total + dense.bias[n]).astype(dense.X.dtype)

    return te.compute((dense.X.shape[0], dense.packed.shape[0]), element, "Y")
