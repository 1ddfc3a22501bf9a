"""A GEMM on a GPU pads its operands to whole blocks, and fetches the blocks to shared memory.

The padding keeps guards out of the main loop. An operand may be packed first: a kernel of its own
copies it in global memory, with aligned rows, and transposed if that helps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeAlias

from tensorc import dtypes, ir, te
from tensorc.schedules.arguments import check_types
from tensorc.schedules.blocks import bind_blocks
from tensorc.schedules.contraction import Axes, Contraction, Operand, flat_extent, unravel
from tensorc.schedules.loops import AttachPoint
from tensorc.te.expr import as_index, from_index
from tensorc.te.tensor import ComputeOp

VECTOR_BYTES = 16

Size: TypeAlias = int | te.Expr  # or an index
# Each has a tag such as "threadIdx.x" and an extent. The outermost comes first.
ThreadAxes: TypeAlias = Sequence[tuple[str, int]]


@dataclass(frozen=True)
class Matrix:
    """A Matrix is a padded copy of an operand, read as `(batch, i or j, k)` whatever its layout."""

    tensor: te.Tensor
    is_k_major: bool  # whether K is contiguous
    block: tuple[int, int]  # how much of M or N, and of K, is fetched at once
    packed: te.Tensor | None = None  # the copy in global memory that it is fetched from
    is_transposed: bool = False  # whether that copy transposes the operand

    def __call__(self, batch: Sequence[Size], i: Size, k: Size) -> te.Expr:
        return self.tensor(*batch, i, k) if self.is_k_major else self.tensor(*batch, k, i)

    @property
    def lanes(self) -> int:
        """This is the widest vector that a block's rows can be copied in."""
        row_length = self.block[1 if self.is_k_major else 0]
        return min(row_length, VECTOR_BYTES // dtypes.itemsize(self.tensor.dtype))

    def copy(self, name: str, dtype: str | None = None) -> Self:
        """Defines a copy in the same layout."""
        source, dtype = self.tensor, dtype or self.tensor.dtype
        copied = te.compute(source.shape, lambda *index: source(*index).astype(dtype), name)
        return replace(self, tensor=copied)


def is_k_major(operand: Operand) -> bool:
    """Returns whether an operand's memory runs along K, and not along its rows or columns."""
    reduced, own = ({axis.index for axis in axes} for axes in (operand.reduced, operand.own))
    loads = [load for load in ir.find(operand.value, ir.Load) if load.vars & reduced]
    return not any(load.indices[-1].vars & own for load in loads)


def round_up(size: Size, step: int) -> Size:
    return (size + step - 1) // step * step


def shared_matrix(
    contraction: Contraction,
    operand: Operand,
    own: Axes,
    block: tuple[int, int],
    is_packed: bool,
    padded_k: Size,
    pack_k_major: bool | None,
) -> Matrix:
    """Defines an operand, before any widening, as a matrix for shared memory.

    `own` is the rows or the columns. If it is packed, it takes the layout `pack_k_major`, or keeps
    its own if that is None.
    """
    size, K = flat_extent(own), flat_extent(contraction.reduced)
    k_major = pack_k_major if is_packed and pack_k_major is not None else is_k_major(operand)

    def element(*index: te.Expr) -> te.Expr:
        *batch, row, column = index
        i, k = (row, column) if k_major else (column, row)
        at = axis_values(contraction.batch, batch, (own, i), (contraction.reduced, k))
        value = ir.substitute(operand.narrow.value, {x.index: as_index(at[x]) for x in at})
        in_range: list[te.ExprLike] = [i < size, k < K]
        for first, *others in (axes for axes in (own, contraction.reduced) if len(axes) > 1):
            # This follows, but at symbolic sizes the prover must be told.
            in_range.append(at[first] < first.extent)
            in_range.extend(axis.extent > 0 for axis in others)
        return te.if_then_else(te.all(*in_range), te.Expr(value), 0)

    matrix_shape = (round_up(size, block[0]), padded_k)[:: 1 if k_major else -1]
    shape = (*[axis.extent for axis in contraction.batch], *matrix_shape)
    padded = te.compute(shape, element, f"{operand.name}_{'packed' if is_packed else 'shared'}")
    if not is_packed:
        return Matrix(padded, k_major, block)
    packed = Matrix(padded, k_major, block, padded, k_major != is_k_major(operand))
    return packed.copy(f"{operand.name}_shared")


def tma_matrix(
    contraction: Contraction,
    operand: Operand,
    own: Axes,
    block: tuple[int, int],
    is_packed: bool,
    padded_k: Size,
    pack_k_major: bool | None,
) -> Matrix:
    """Defines a matrix as `shared_matrix` does, but from a packed copy wherever TMA needs one.

    If only the sizes decide that, the copy's first dimension is 1 or 0, so it costs nothing where
    it isn't used.
    """
    define = partial(shared_matrix, contraction, operand, own, block)
    load = operand.narrow.value
    if is_packed or not _is_whole_matrix(load, own, contraction.reduced):
        return define(True, padded_k, pack_k_major)
    assert isinstance(load, ir.Load)
    matrix = define(False, padded_k, None)
    direct, excess = (
        matrix.tensor,
        load.buffer.shape[-1] % (VECTOR_BYTES // dtypes.itemsize(load.dtype)),
    )
    if excess is ir.ZERO:
        return matrix

    def padded(*index: te.Expr) -> te.Expr:
        at = {axis.index: as_index(one) for axis, one in zip(direct.op.axis, index, strict=True)}
        assert isinstance(direct.op, ComputeOp)
        return te.Expr(ir.substitute(direct.op.definition.values[0], at))

    shape = (from_index(ir.minimum(excess, 1)), *direct.shape)
    packed = te.compute(shape, lambda *index: padded(*index[1:]), f"{operand.name}_packed")
    is_ragged = te.Expr(ir.less(0, excess))

    def element(*index: te.Expr) -> te.Expr:
        return te.if_then_else(is_ragged, packed(0, *index), padded(*index))

    return replace(matrix, tensor=te.compute(direct.shape, element, direct.name), packed=packed)


def _is_whole_matrix(value: ir.Expr, own: Axes, reduced: Axes) -> bool:
    """Returns whether a value reads a tensor whose last two dimensions are just these axes."""
    if not isinstance(value, ir.Load) or len(own) != 1 or len(reduced) != 1:
        return False
    lengths = {axis.index: axis.length for axis in (*own, *reduced) if axis.start is ir.ZERO}
    last = dict(zip(value.indices[-2:], value.buffer.shape[-2:], strict=True))
    is_plain = not any(
        at.vars & lengths.keys() or ir.FromValue in at.kinds for at in value.indices[:-2]
    )
    return is_plain and len(last) == 2 and last == lengths


def axis_values(
    batch: Axes, indices: Sequence[Size], *flattened: tuple[Axes, Size]
) -> dict[te.IterVar, Size]:
    """Returns the value of each axis, from the batch's indices and a position in other groups."""
    values = dict(zip(batch, indices, strict=True))
    for axes, position in flattened:
        values |= unravel(position, axes)
    return values


def schedule_fetch(
    s: te.Schedule, matrix: Matrix, at: AttachPoint, threads: ThreadAxes, stages: int
) -> None:
    """Schedules the fetch of a matrix's blocks in the widest vectors, and any packing before it."""
    cooperative_fetch(s[matrix.tensor], at, threads, matrix.lanes, stages)
    schedule_packing(s, matrix)


@check_types
def cooperative_fetch(
    stage: te.Stage, at: AttachPoint, threads: ThreadAxes, lanes: int = 1, stages: int = 1
) -> None:
    """Has all of a GPU block's threads compute a stage into shared memory, with coalesced reads.

    Args:
        stage: An elementwise stage, such as one from `cache_read`. The threads share its last two
            dimensions.
        at: The consumer's stage and loop, as for `compute_at`.
        threads: The block's thread axes, outermost first, as in `[("threadIdx.x", 128)]`.
        lanes: How many neighbouring elements a thread copies at once.
        stages: The depth of the software pipeline, as for `double_buffer`.
    """
    if stage.op.reduce_axis or not stage.op.axis:
        raise stage.error("fetch", None, "it isn't an elementwise stage with a dimension")
    stage.set_scope("shared")
    stage.compute_at(*at)
    stage.double_buffer(stages)
    *row, column = stage.op.axis[-2:]
    column, lane = stage.split(column, lanes)
    stage.vectorize(lane)
    rest, _ = bind_threads(stage, stage.fuse(*row, column), threads)
    stage.unroll(rest)


def bind_threads(
    stage: te.Stage, axis: te.IterVar, threads: ThreadAxes
) -> tuple[te.IterVar, list[te.IterVar]]:
    """Splits a bound loop off the axis for each thread axis. Returns the rest, and those loops."""
    loops: list[te.IterVar] = []
    for tag, extent in reversed(threads):
        axis, loop = stage.split(axis, extent)
        stage.bind(loop, te.thread_axis(tag))
        loops.insert(0, loop)
    return axis, loops


def schedule_packing(s: te.Schedule, matrix: Matrix) -> None:
    """Schedules the kernel that packs a matrix, if it has one."""
    if matrix.packed is None:
        return
    stage = s[matrix.packed]
    *batch, row, column = stage.op.axis
    column, lane = stage.split(column, matrix.lanes)
    # A block that transposes is tall, so that its reads fill whole cache lines too.
    height, width = (32, 4) if matrix.is_transposed else (4, 32)
    row_block, column_block, row, column = stage.tile(row, column, height, width)
    bind_blocks(stage, stage.fuse(*batch, row_block, column_block))
    stage.bind(stage.fuse(row, column), te.thread_axis("threadIdx.x"))
    stage.vectorize(lane)
