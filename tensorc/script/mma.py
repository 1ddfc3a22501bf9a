"""`T.mma` gives a script NVIDIA's tensor cores: `ldmatrix`, `mma.sync` and `wgmma`.

A fragment is a buffer in the scope `"mma.a"`, `"mma.b"` or `"mma.accumulator"`. Each warp has its
own, spread over the registers of the 32 lanes of threadIdx.x. Both operands are K-major: they are
indexed `[row or column, k]`.

A matrix here is a whole buffer, or a region such as `S[stage, 16:48, :]`. It is made of tiles of 16
rows by 16 columns, or by 32 of int8.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from tensorc import dtypes, ir, te
from tensorc.errors import DefinitionError
from tensorc.te.expr import Expr, as_index
from tensorc.te.mma import ACCUMULATOR_DTYPES

from .buffers import BufferView, Region
from .builder import Builder
from .control import Loops
from .declarations import Declaration
from .fragments import LANE_TAG, QUAD, QUADS, Fragment, check_tiles, current_lane

__all__ = ["elements", "load", "multiply", "multiply_shared", "row_max", "row_sum"]

_ROWS = ir.FRAGMENT_ROWS
_WARPGROUP_ROWS = ir.WARPS_PER_WARPGROUP * _ROWS
_MAX_WARPGROUP_COLUMNS = 256


def load(to: BufferView | Region, source: BufferView | Region, transposed: bool = False) -> None:
    """Fills an operand's fragment from shared memory, by `ldmatrix`.

    Args:
        to: A matrix in `"mma.a"` or `"mma.b"`.
        source: A shared matrix of the same dtype and shape, whose rows are aligned to 16 bytes.
        transposed: Whether K is the first dimension of `source`. It needs a 16-bit dtype.
    """
    lane = current_lane("T.mma.load")
    fragment = _matrix(to, "T.mma.load's target", ir.OPERAND_A, ir.OPERAND_B)
    shared = _matrix(source, "T.mma.load's source", "shared").transposed(transposed)
    if (fragment.dtype, fragment.shape) != (shared.dtype, shared.shape):
        raise DefinitionError(f"T.mma.load can't fill {fragment} from {shared}")
    tile = _operand_tile(fragment.dtype)
    _emit_each_tile(
        fragment.shape,
        tile,
        lambda i, k: ir.LoadMatrix.of_tile(
            fragment.at(i, k), shared.at(i, k), lane, shared.is_transposed
        ),
    )


def multiply(
    accumulator: BufferView | Region, a: BufferView | Region, b: BufferView | Region
) -> None:
    """Adds `a[i, k] * b[j, k]` to `accumulator[i, j]`, by `mma.sync`.

    Args:
        accumulator: A matrix in `"mma.accumulator"`: float32, or int32 for int8 operands.
        a: A matrix in `"mma.a"`.
        b: A matrix in `"mma.b"`, of the same dtype.
    """
    current_lane("T.mma.multiply")
    sums = _matrix(accumulator, "T.mma.multiply's accumulator", ir.MMA_ACCUMULATOR)
    left = _matrix(a, "T.mma.multiply's a", ir.OPERAND_A)
    right = _matrix(b, "T.mma.multiply's b", ir.OPERAND_B)
    _check_product(sums, left, right, sums.shape[0])
    _emit_each_tile(
        (left.shape[1], *sums.shape),  # K goes outermost, so that neighbours are independent.
        (_operand_tile(left.dtype)[1], _ROWS, _ROWS),
        lambda k, i, j: ir.Mma(sums.at(i, j), left.at(i, k), right.at(j, k)),
    )


def multiply_shared(
    accumulator: BufferView | Region,
    a: BufferView | Region,
    b: BufferView | Region,
    transposed_a: bool = False,
    transposed_b: bool = False,
) -> None:
    """Multiplies shared matrices as `multiply` does, by sm_90's `wgmma`.

    The four warps of threadIdx.y run it together, with the same `a` and `b`. Both are in swizzled
    buffers whose rows are multiples of 128 bytes.

    Args:
        accumulator: 16 rows of an accumulator, by up to 256 columns. Every such part of one buffer
            has the same width, and starts at a multiple of it.
        a: A matrix of 64 rows, of which warp `w` multiplies the 16 from `16 * w`.
        b: A matrix with a row for each column of the accumulator.
        transposed_a: Whether K is the first dimension of `a`. It needs a 16-bit dtype.
        transposed_b: Whether K is the first dimension of `b`. It needs a 16-bit dtype.
    """
    name = "T.mma.multiply_shared"
    current_lane(name)
    if ("threadIdx.y", ir.WARPS_PER_WARPGROUP) not in [
        (var.name, length) for var, length in Builder.current().loops
    ]:
        raise DefinitionError(f"{name} belongs inside a loop over 4 warps along threadIdx.y")
    sums = _matrix(accumulator, f"{name}'s accumulator", ir.MMA_ACCUMULATOR)
    left = _matrix(a, f"{name}'s a", "shared").transposed(transposed_a)
    right = _matrix(b, f"{name}'s b", "shared").transposed(transposed_b)
    rows, columns = sums.shape
    if rows != _ROWS or columns > _MAX_WARPGROUP_COLUMNS:
        raise DefinitionError(f"{name} adds to 16 rows by up to 256 columns, not to {sums}")
    _check_aligned(f"{name}'s accumulator", sums.corner.indices[-1], columns)
    _check_product(sums, left, right, _WARPGROUP_ROWS)
    operands = left, right
    for operand in operands:
        if not isinstance(operand.corner.buffer.layout, ir.Panels):
            raise DefinitionError(
                f"{name} needs {operand.corner.buffer.name!r} to have swizzle=True, "
                f"and rows that are multiples of {ir.PANEL_BYTES} bytes"
            )

    def step(k: ir.Index) -> ir.Stmt:
        tiles = [ir.MatrixDescriptor.of_tile(x.at(ir.ZERO, k), x.is_transposed) for x in operands]
        return ir.WarpgroupMma(sums.corner, tiles[0], tiles[1], columns)

    _emit_each_tile(left.shape[1:], _operand_tile(left.dtype)[1:], step)


def elements(fragment: BufferView) -> Loops:
    """Returns unrolled loops over what this lane holds, as in `for i, j in T.mma.elements(S)`.

    The variables are a logical row and column. They index any accumulator, any 16-bit operand, and
    any vector of rows too, since a lane holds the same elements of all those.

    Args:
        fragment: A whole fragment. A vector gives one loop, over its rows. A buffer of several
            matrices gives loops over its last two dimensions.
    """
    if not isinstance(fragment, Fragment):
        raise DefinitionError(f"T.mma.elements takes a whole fragment, not {_describe(fragment)}")
    lane, builder, layout = current_lane("T.mma.elements"), Builder.current(), fragment.layout

    def unrolled(length: ir.Index | int, name: str) -> ir.Index:
        return as_index(
            builder.start_loop(0, ir.as_index(length).const, ir.LoopKind.UNROLLED, name)
        )

    def open_rows(name: str) -> Expr:
        i = unrolled(fragment.lengths[-2:][0] // QUADS, name)
        return Expr(ir.FromIndex(layout.element(lane, i, ir.ZERO, ir.ZERO)[0], "int32"))

    def open_columns(name: str) -> Expr:
        j = unrolled(fragment.lengths[-1] // (QUAD * layout.run), name)
        step = unrolled(layout.run, f"{name}.step")
        builder.column_loops |= j.vars
        return Expr(ir.FromIndex(layout.element(lane, ir.ZERO, j, step)[1], "int32"))

    return Loops([open_rows] if fragment.is_vector else [open_rows, open_columns])


def row_max(row: Region) -> Expr:
    """Returns the largest element of an accumulator's `row`, such as `S[i, :]`, as `T.max` would.

    Its four lanes exchange their parts by shuffles, so the whole warp must come here.
    """
    return _reduce(row, te.max, "T.mma.row_max")


def row_sum(row: Region) -> Expr:
    """Returns the sum of an accumulator's `row`, in the way of `row_max`."""
    return _reduce(row, operator.add, "T.mma.row_sum")


def _reduce(row: Region, combine: Callable[[Expr, Expr], Expr], name: str) -> Expr:
    lane, builder = current_lane(name), Builder.current()
    fragment = row.buffer if isinstance(row, Region) else None
    if (
        not isinstance(fragment, Fragment)
        or fragment.storage.scope != ir.MMA_ACCUMULATOR
        or any(length is not ir.ONE for _, length in row.ranges[:-1])
    ):
        raise DefinitionError(f"{name} takes an accumulator's row, S[i, :], not {_describe(row)}")
    *outer, first = (start for start, _ in row.ranges)
    length, layout = row.ranges[-1][1], fragment.layout
    check_tiles(f"the length of {name}'s row", (length,), layout.tile[1:])
    _check_aligned(f"{name}'s row", first, layout.tile[1])
    columns = [
        first + layout.element(lane, ir.ZERO, ir.as_index(j), ir.as_index(step))[1]
        for j in range(length.const // (QUAD * layout.run))
        for step in range(layout.run)
    ]

    def named(value: Expr) -> Expr:
        return Expr(builder.variable(value, "partial", is_annotated=True))

    def shuffled(value: Expr, source: ir.Index) -> Expr:
        return named(Expr(ir.Shuffle(value.as_node(), source, QUAD)))

    total = named(reduce(combine, [Expr(fragment.load((*outer, j))) for j in columns]))
    for distance in (2, 1):
        total = named(combine(total, shuffled(total, (lane + distance) % QUAD)))
    # The lanes combined in different orders, and must agree to the last bit.
    return shuffled(total, ir.ZERO)


class _Matrix(NamedTuple):
    """A _Matrix is an instruction's operand. If it `is_transposed`, so are `shape` and `at`."""

    corner: ir.Address
    shape: tuple[int, ...]
    is_transposed: bool = False

    @property
    def dtype(self) -> str:
        return self.corner.dtype

    def at(self, row: ir.Index, column: ir.Index) -> ir.Address:
        return ir.moved(self.corner, *(column, row) if self.is_transposed else (row, column))

    def transposed(self, is_wanted: object) -> "_Matrix":
        if not isinstance(is_wanted, int):
            raise DefinitionError(f"transposed must be True or False, not `{is_wanted}`")
        if is_wanted and dtypes.bits(self.dtype) != 16:
            raise DefinitionError(f"tensor cores transpose only 16-bit types, not {self.dtype}")
        return _Matrix(self.corner, self.shape[::-1], True) if is_wanted else self

    def __str__(self) -> str:
        remark = " once transposed" if self.is_transposed else ""
        return f"{self.corner.buffer.name!r} ({self.dtype}{list(self.shape)}{remark})"


def _matrix(given: object, what: str, *scopes: str) -> _Matrix:
    """Returns a buffer or a region as an operand, which must be in one of these scopes."""
    region = given.whole() if isinstance(given, BufferView) else given
    if not (isinstance(region, Region) and region.buffer.storage.scope in scopes):
        wanted = " or ".join(map(repr, scopes))
        raise DefinitionError(f"{what} is a matrix in {wanted}, not {_describe(given)}")
    view, storage = region.buffer, region.buffer.storage
    starts, lengths = zip(*region.ranges, strict=True) if region.ranges else ((), ())
    if any(length is not ir.ONE for length in lengths[:-2]):
        raise DefinitionError(f"{what} is one matrix, not {list(lengths)} of {view.name!r}")
    if storage.dtype not in (*ACCUMULATOR_DTYPES, *ACCUMULATOR_DTYPES.values()):
        raise DefinitionError(
            f"tensor cores take {', '.join(ACCUMULATOR_DTYPES)}, not {view.dtype}"
        )
    tile = _operand_tile(storage.dtype) if storage.dtype in ACCUMULATOR_DTYPES else (_ROWS, _ROWS)
    check_tiles(f"the shape of {what}", lengths[-2:], tile)
    for start, length, whole in zip(starts, lengths, view.lengths, strict=True):
        if (start.value or 0) < 0 or ((whole - start - length).value or 0) < 0:
            raise DefinitionError(f"{what} is outside {view.name!r}, of shape {list(view.lengths)}")

    corner = ir.Address(storage, starts if view.is_whole else _corner(region, what))
    if ir.Load in corner.kinds or any(var.name == LANE_TAG for var in corner.vars):
        raise DefinitionError(
            f"{what} is the whole warp's, so where it starts can't depend on {LANE_TAG}, "
            "on data or on a variable"
        )
    if storage.scope == "shared":
        _check_aligned(what, corner.indices[-1], ir.CHUNK_BYTES // dtypes.itemsize(storage.dtype))
    else:
        for start, step in zip(corner.indices[-2:], tile, strict=True):
            _check_aligned(what, start, step)
    return _Matrix(corner, tuple(length.const for length in lengths[-2:]))


def _corner(region: Region, what: str) -> tuple[ir.Index, ...]:
    """Returns where a view's region starts in its storage, of which it must be a box too."""
    view, row, column = region.buffer, ir.Var.new("i"), ir.Var.new("j")
    if view.storage.scope == "shared" and len(view.storage.shape) > 1:
        *outer, top, left = (start for start, _ in region.ranges)
        corner = ir.Address(view.storage, view.load((*outer, top, left)).indices)
        element = view.load((*outer, top + row, left + column))
        if element.indices == ir.moved(corner, row, column).indices:
            return corner.indices
    raise DefinitionError(f"{what} can't be this view of {view.name!r}; slice the buffer itself")


def _check_aligned(what: str, start: ir.Index, step: int) -> None:
    if start % step is not ir.ZERO:
        raise DefinitionError(f"{what} must start at a multiple of {step}, not at `{start}`")


def _check_product(sums: _Matrix, a: _Matrix, b: _Matrix, rows: int) -> None:
    if a.dtype != b.dtype or ACCUMULATOR_DTYPES.get(a.dtype) != sums.dtype:
        known = ", ".join(f"{narrow} in {wide}" for narrow, wide in ACCUMULATOR_DTYPES.items())
        raise DefinitionError(f"can't add {a} times {b} to {sums}: tensor cores sum {known}")
    if (a.shape, b.shape[0]) != ((rows, b.shape[1]), sums.shape[1]):
        raise DefinitionError(
            f"can't add {a} times {b} to {sums}: a must be [{rows}, k], and b [{sums.shape[1]}, k]"
        )


def _operand_tile(dtype: str) -> tuple[int, int]:
    return _ROWS, ir.K_STEP_BYTES // dtypes.itemsize(dtype)


def _emit_each_tile(
    lengths: tuple[int, ...], tile: tuple[int, ...], instruction: Callable[..., ir.Stmt]
) -> None:
    """Emits unrolled loops round an instruction, which takes each tile's first indices."""
    loops = [ir.Var.new("tile") for _ in lengths]
    body = instruction(*map(operator.mul, loops, tile))
    for var, length, step in reversed(list(zip(loops, lengths, tile, strict=True))):
        body = ir.For(var, ir.ZERO, ir.as_index(length // step), ir.LoopKind.UNROLLED, body)
    Builder.current().emit(body)


def _describe(given: object) -> str:
    if isinstance(given, Region):
        return f"{[length for _, length in given.ranges]} of {_describe(given.buffer)}"
    if isinstance(given, Fragment) and given.is_vector:
        return f"the vector {given.name!r}"
    if isinstance(given, BufferView):
        return f"{'' if given.is_whole else 'a view of '}{given.name!r} in {given.storage.scope!r}"
    return "a buffer with no name" if isinstance(given, Declaration) else f"`{given}`"
