"""These are a CPU's schedules for a contraction: the loops of GotoBLAS and BLIS.

    for each block of columns:        nc wide
      for each block of k:            kc deep; B's block may be packed here
        for each block of rows:       mc high; A's block may be packed here
          for each tile of the block: mr × nr; this is the macrokernel
            for k in the block:       the microkernel, whose tile stays in registers

Tiles lie along the last of the rows and the last of the columns, and k is the last reduced axis.
`Contraction.along` chooses others.
"""

from dataclasses import dataclass, replace
from typing import Literal

from tensorc import dtypes, ir, te
from tensorc.errors import ScheduleError
from tensorc.target import Target
from tensorc.te.definition import Definition

from .arguments import check_pairs, check_positive, check_types
from .contraction import Contraction, Operand, redefine
from .loops import AttachPoint, parallelize, register_tile, vector_lanes
from .packing import Packed, Steps, avoid_cache_conflicts, pack_matrix, pack_panels, pack_rows

UNBLOCKED = 1 << 20  # a block that is as long as its axis
MAX_TILE_ROWS = 14
EPILOGUE_GRAIN = 1 << 10  # elements; fewer take less time than it does to wake a thread

_CHOICES = {
    "pack_a": (False, True),  # beside `pack_b`, "no" is an easy mistake
    "pack_b": ("no", "block", "tile", "matrix"),
    "inner": ("rows", "columns"),
    "threads": ("none", "rows", "outer"),
}


@dataclass(frozen=True)
class Blocking:
    """A Blocking has the numbers of a CPU's schedule for a contraction. None need divide a size.

    Attributes:
        tile: The rows and the columns of the register tile, mr and nr.
        kc: The most steps of k in a cache block. With `dot_group`, a step is a whole group.
        mc: The most rows in a cache block.
        nc: The most columns in a cache block.
        pack_a: Whether to copy the operands `a`, a block at a time.
        pack_b: Whether to copy `b`: "no"; in panels of nr columns, a "block" at a time or a "tile"
            just before its use; or a block at a time as a plain k × columns "matrix".
        buffer_c: Whether to accumulate in a temporary, whose rows don't share cache sets.
        inner: Whether the innermost loop over tiles goes along the "rows" or the "columns".
        unroll: How many steps of k are unrolled.
        prefetch_c: Whether to prefetch a tile's results while it is computed.
        prefetch_b: How many tiles ahead to prefetch `b`, if tiles read or pack it, or 0.
        threads: What threads share: "none", the blocks of "rows", or the "outer" loop over the
            batch and the blocks of columns.
    """

    tile: tuple[int, int]
    kc: int = UNBLOCKED
    mc: int = UNBLOCKED
    nc: int = UNBLOCKED
    pack_a: bool = False
    pack_b: Literal["no", "block", "tile", "matrix"] = "no"
    buffer_c: bool = False
    inner: Literal["rows", "columns"] = "rows"
    unroll: int = 1
    prefetch_c: bool = False
    prefetch_b: int = 0
    threads: Literal["none", "rows", "outer"] = "none"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ScheduleError(f"a Blocking's {name} is one of {choices}, not {value!r}")
        check_pairs("a Blocking", tile=self.tile)
        check_positive("a Blocking", kc=self.kc, mc=self.mc, nc=self.nc, unroll=self.unroll)


def microkernel_tiles(dtype: str, spare: int = 1, accumulators: int = 1) -> list[tuple[int, int]]:
    """Returns the register tiles (mr, nr) that suit the current target, best first.

    Args:
        dtype: The accumulators' element type.
        spare: The registers that a step needs beside the tile and a row of `b`: 1 for a sum of
            products, and more for a combiner with temporaries or constants.
        accumulators: How many values the reducer has.
    """
    check_positive("microkernel_tiles", accumulators=accumulators)
    registers, shapes = Target.current().vector_registers, []
    for vectors in (1, 2, 3, 4):
        per_row = vectors * accumulators
        tallest = min(MAX_TILE_ROWS, (registers - vectors - spare) // per_row)
        even = [rows for rows in (4, 8, 12) if rows < tallest and rows * per_row >= registers // 2]
        shapes += [(rows, vectors) for rows in (tallest, *even) if rows > 0]

    def score(shape: tuple[int, int]) -> tuple[bool, float]:
        """Prefers a width that is a power of two, and then the most multiplies for each load."""
        rows, vectors = shape
        return vectors != 3, rows * vectors / (rows + vectors)

    shapes.sort(key=score, reverse=True)
    return [(rows, vectors * vector_lanes(dtype)) for rows, vectors in shapes or [(1, 1)]]


@check_types
def dot_group(contraction: Contraction) -> int:
    """Returns how many steps of k the current target multiplies and adds at once, as VNNI does.

    It is over 1 for an int32 sum of products of small integers, and applies if both are packed,
    `b` in panels.

    Args:
        contraction: The contraction.
    """
    c, features = contraction, Target.current().features
    if not c.is_sum_of_products or c.dtype != "int32" or not c.rows:
        return 1
    (a,), (b,), k = c.a, c.b, c.reduced[-1]
    if not ({c.rows[-1], k} <= set(a.axes) and {c.columns[-1], k} <= set(b.axes)):
        return 1
    narrow = a.narrow.dtype, b.narrow.dtype
    if narrow in (("int8", "int8"), ("uint8", "int8")) and "dotprod" in features:
        return 4
    if narrow == ("uint8", "int8") and not {"avxvnni", "avx512vnni"}.isdisjoint(features):
        return 4
    return 2 if set(narrow) <= {"int8", "uint8", "int16"} and "neon" not in features else 1


@check_types
def schedule_gemm(
    s: te.Schedule, contraction: Contraction, blocking: Blocking, epilogue: te.Stage | None = None
) -> None:
    """Schedules a whole contraction on a CPU, with cache blocks, packing and register tiles.

    Args:
        s: The schedule.
        contraction: A contraction whose stage has its plain loops.
        blocking: The sizes, and what to pack.
        epilogue: An elementwise stage that is its only reader. It then runs after each block of
            columns, and only that block of the contraction is stored.
    """
    c, (mr, nr) = contraction, blocking.tile
    if epilogue is None and blocking.buffer_c:
        c, epilogue = c.cache_write(s), c.stage
    root, axes = epilogue or c.stage, c.axes_in(epilogue or c.stage)
    microkernel, stage = _Microkernel(s, c, blocking), c.stage

    *around, j = [axes[axis] for axis in (*c.batch, *c.columns)]
    j_tiles, j_lane = root.split(j, nr)
    j_block, j_tile = _split_evenly(root, j_tiles, blocking.nc // nr)
    rows = [axes[axis] for axis in c.rows]
    root.reorder(*around, j_block, *rows, j_tile, j_lane)
    outer = root.fuse(*around, j_block)
    if epilogue:
        epilogue.vectorize(j_lane)
        if blocking.threads == "rows" and rows:
            parallelize(epilogue, rows, j.extent, EPILOGUE_GRAIN)
        stage.compute_at(epilogue, outer)
        stage.reorder(*c.batch, *c.columns[:-1], *c.rows, c.columns[-1])
        _align_rows(c)
        j_tile, j_lane = stage.split(c.columns[-1], nr)

    i_tiles, i_row = stage.split(c.rows[-1] if c.rows else stage.fuse(), mr)
    i_block, i_tile = _split_evenly(stage, i_tiles, blocking.mc // mr)
    before = [*c.batch, *c.columns[:-1]] if epilogue else [outer]
    k_block = microkernel.arrange(before, [*c.rows[:-1], i_block], [i_tile], j_tile, i_row, j_lane)
    i_block = stage.fuse(*c.rows[:-1], i_block)
    if blocking.threads == "rows":
        stage.parallel(i_block)
    elif blocking.threads == "outer":
        root.parallel(outer)

    for packed in microkernel.a:
        packed.schedule(s, (stage, i_block))
    for packed in microkernel.b:
        if blocking.pack_b == "tile":
            packed.schedule(s, (stage, j_tile))
        else:
            packed.schedule(s, (stage, k_block), parallel=blocking.threads == "rows")


@check_types
def schedule_macrokernel(
    s: te.Schedule,
    contraction: Contraction,
    blocking: Blocking,
    a_at: AttachPoint | None = None,
    b_at: AttachPoint | None = None,
) -> None:
    """Gives register tiles to a contraction that is computed inside a block of another stage.

    That block takes the place of `mc` and `nc`. Panels of `b` are fast only if each block starts at
    a multiple of nr; otherwise pack it as a "matrix".

    Args:
        s: The schedule.
        contraction: A contraction whose stage has its plain loops, and is attached to a consumer.
        blocking: The sizes, and what to pack. With any `threads`, they share a copy that is made
            outside the consumer's parallel loop.
        a_at: Where to pack `a`. By default, all of it is packed ahead of time.
        b_at: Where to pack `b`, likewise.
    """
    c, stage, (mr, nr) = contraction, contraction.stage, blocking.tile
    microkernel = _Microkernel(s, c, blocking)
    _align_rows(c)
    i_tile, i_row = stage.split(c.rows[-1] if c.rows else stage.fuse(), mr)
    j_tile, j_lane = stage.split(c.columns[-1], nr)
    before, down = [*c.batch, *c.columns[:-1]], [*c.rows[:-1], i_tile]
    microkernel.arrange(before, [], down, j_tile, i_row, j_lane)
    has_threads = blocking.threads != "none"
    for packed in microkernel.a:
        packed.schedule(s, a_at, has_threads and not _is_in_parallel(a_at))
    b_at = (stage, j_tile) if blocking.pack_b == "tile" else b_at
    for packed in microkernel.b:
        packed.schedule(s, b_at, has_threads and not _is_in_parallel(b_at))


class _Microkernel:
    """A _Microkernel makes a contraction read the copies `a` and `b`, and orders its loops."""

    def __init__(self, s: te.Schedule, c: Contraction, blocking: Blocking) -> None:
        self._contraction, self._blocking = c, blocking
        (mr, nr), k = blocking.tile, c.reduced[-1]
        i, j = c.rows[-1] if c.rows else None, c.columns[-1]
        pack_a, pack_b = blocking.pack_a, blocking.pack_b != "no"
        group = dot_group(c) if pack_a and blocking.pack_b in ("block", "tile") else 1
        word = k if group == 1 else te.IterVar(k.name, ir.ceildiv(k.length, group), True)
        steps = Steps(k, word, group)

        packed: dict[Operand, Packed] = {}
        for operand in c.a if pack_a else ():
            if i is not None and operand.stride(i) in (1, 2):
                packed[operand] = pack_panels(operand, i, mr, steps)
            else:
                packed[operand] = pack_rows(operand, i, mr, steps)
        for operand in c.b if pack_b else ():
            if j in set(operand.own) and blocking.pack_b == "matrix":
                packed[operand] = pack_matrix(operand, j, nr)
            elif j in set(operand.own):
                packed[operand] = pack_panels(operand, j, nr, steps)
        self.a, self.b = ([packed[one] for one in side if one in packed] for side in (c.a, c.b))

        self._steps_at_once = 1
        if group > 1:
            is_unsigned = group == 4 and c.a[0].narrow.dtype == "uint8"
            a = self.a[0].read.astype("uint32" if is_unsigned else "int32")
            c = _with_term(c, te.packed_dot(a, self.b[0].read, group))
        else:
            c = c.reading({one: copy.read for one, copy in packed.items()})
            if blocking.unroll % 2 == 0 and _is_float_extreme(c):
                (c, word), self._steps_at_once = _in_pairs(c), 2
        self._reduced = [*c.reduced[:-1], word]
        redefine(s, c.stage, c.reduce({}, over=self._reduced))

    def arrange(
        self,
        outer: list[te.IterVar],
        blocks: list[te.IterVar],
        i_tiles: list[te.IterVar],
        j_tile: te.IterVar,
        i_row: te.IterVar,
        j_lane: te.IterVar,
    ) -> te.IterVar:
        """Orders the loops, and returns the one over blocks of k, which comes after `outer`."""
        c, stage, blocking = self._contraction, self._contraction.stage, self._blocking
        *others, k = self._reduced
        k_groups, k_step = stage.split(k, blocking.unroll // self._steps_at_once)
        k_block, k_group = stage.split(k_groups, max(1, blocking.kc // blocking.unroll))
        tiles = [j_tile, *i_tiles] if blocking.inner == "rows" else [*i_tiles, j_tile]
        loops = [*outer, k_block, *blocks, *tiles, *others, k_group]
        register_tile(stage, loops, [k_step, i_row], j_lane)
        if blocking.prefetch_c:
            stage.prefetch(stage.op.outputs[0], tiles[-1], 0)
        if blocking.prefetch_b:
            for tensor in {x.buffer.owner: 0 for b in c.b for x in ir.find(b.value, ir.Load)}:
                stage.prefetch(tensor, j_tile, blocking.prefetch_b)
        return k_block


def _with_term(c: Contraction, term: te.Expr) -> Contraction:
    return replace(c, definition=Definition((term.as_node(),), *c.definition.fields[1:]))


def _is_float_extreme(c: Contraction) -> bool:
    reducer = c.definition.reducer
    assert reducer
    extremes = [(ir.Binary(op, reducer.lhs[0], reducer.rhs[0]),) for op in ("min", "max")]
    return c.dtype in dtypes.FLOATS and reducer.result in extremes and c.definition.where is ir.TRUE


def _in_pairs(c: Contraction) -> tuple[Contraction, te.IterVar]:
    """Takes two steps of k at once, since one comparison finds a NaN in either of their terms."""
    k, reducer = c.reduced[-1], c.definition.reducer
    assert reducer
    pair = te.IterVar(k.name, ir.ceildiv(k.length, 2), is_reduction=True)
    first, second = (
        ir.substitute(c.definition.values[0], {k.index: pair.index * 2 + at}) for at in (0, 1)
    )
    second = ir.select(ir.less(pair.index * 2 + 1, k.length), second, first)
    return _with_term(c, te.Expr(*reducer.combine([first], [second]))), pair


def _align_rows(c: Contraction) -> None:
    if c.rows and c.rows[-1] is not c.stage.op.axis[-1] and c.stage.attached_at:
        avoid_cache_conflicts(c.stage, c.rows[-1])


def _is_in_parallel(at: AttachPoint | None) -> bool:
    if at is None:
        return False
    stage, loop = at
    around = stage.leaf_iter_vars[: stage.position(loop, "pack at") + 1]
    kinds = [stage.kinds.get(one.index) for one in around]
    return ir.LoopKind.PARALLEL in kinds or _is_in_parallel(stage.attached_at)


def _split_evenly(stage: te.Stage, axis: te.IterVar, limit: int) -> tuple[te.IterVar, te.IterVar]:
    """Splits an axis into as few blocks of at most `limit` as it can, all about equally long."""
    limit = max(1, limit)
    return stage.split(axis, nparts=(axis.extent + limit - 1) // limit)
