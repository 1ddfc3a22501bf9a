"""The tensor cores' instructions mean operations on matrices, which a warp's lanes share.

Nothing here knows which lane holds an element, or how shared memory is swizzled. So a fault in a
layout makes the generated code disagree with the interpreter.
"""

import numpy as np

from tensorc import dtypes, ir

from .evaluator import THREAD, Evaluator, typed
from .memory import Integers, UndefinedBehaviour
from .races import ACTOR, ThreadRaces

ROWS = ir.FRAGMENT_ROWS
REGROUPED_COLUMNS = 32


def load_matrix(load: ir.LoadMatrix, lanes: Evaluator, races: ThreadRaces) -> None:
    _check_is_common(load.to, lanes, ir.WARP_SIZE, load)
    warp = lanes.child({ACTOR: races.team_actors(lanes.each(THREAD), ir.WARP_SIZE)})
    steps = np.arange(ir.CHUNK_BYTES // dtypes.itemsize(load.to.dtype))[:, None]
    values = warp.read(load.source.buffer, warp.locate(load.source, steps))
    start = ir.moved(load.to, *load.chunk(load.to, THREAD % ir.WARP_SIZE, load.is_transposed))
    offsets = warp.locate(start, steps, 0) if load.is_transposed else warp.locate(start, steps)
    warp.write(load.to.buffer, offsets, values)


def regroup(move: ir.Regroup, lanes: Evaluator, races: ThreadRaces) -> None:
    warps = _teams(move, [move.to, move.source], lanes, races, ir.WARP_SIZE)
    values = warps.read(move.source.buffer, _tile(move.source, warps, ROWS, REGROUPED_COLUMNS))
    warps.write(move.to.buffer, _tile(move.to, warps, ROWS, REGROUPED_COLUMNS), values)


def multiply(mma: ir.Mma, lanes: Evaluator, races: ThreadRaces) -> None:
    warps = _teams(mma, [*mma.reads], lanes, races, ir.WARP_SIZE)
    a, b = (_operand(corner, warps, ROWS, is_transposed=False) for corner in (mma.a, mma.b))
    _accumulate(mma.accumulator, warps, a @ b.mT)


def multiply_shared(mma: ir.WarpgroupMma, lanes: Evaluator, races: ThreadRaces) -> None:
    groups = _teams(mma, [mma.a.corner, mma.b.corner], lanes, races, ir.WARPGROUP_SIZE)
    a = _operand(mma.a.corner, groups, ROWS * ir.WARPS_PER_WARPGROUP, mma.a.is_transposed)
    b = _operand(mma.b.corner, groups, mma.columns, mma.b.is_transposed)
    warps = _teams(mma, [mma.accumulator], lanes, races, ir.WARP_SIZE)
    _accumulate(mma.accumulator, warps, (a @ b.mT).reshape(warps.size, ROWS, mma.columns))


def _teams(
    stmt: ir.Stmt, corners: list[ir.Address], lanes: Evaluator, races: ThreadRaces, size: int
) -> Evaluator:
    """Returns a lane for each warp or warpgroup, whose threads must agree on the corners."""
    for corner in corners:
        _check_is_common(corner, lanes, size, stmt)
    actors = races.team_actors(lanes.each(THREAD)[::size], size)
    return lanes.child({ACTOR: actors}, np.arange(0, lanes.size, size))


def _check_is_common(corner: ir.Address, lanes: Evaluator, size: int, stmt: ir.Stmt) -> None:
    if len(corner.indices) < 2:
        raise NotImplementedError(f"can't interpret `{stmt}` once its buffers are flattened")
    offsets = lanes.locate(corner).reshape(-1, size)
    if (offsets != offsets[:, :1]).any():
        raise UndefinedBehaviour(f"the {size} threads of `{stmt}` disagree on `{corner}`")


def _tile(corner: ir.Address, teams: Evaluator, rows: int, columns: int) -> Integers:
    """Returns the offsets of each team's tile, as `[row, column, team]`."""
    return teams.locate(corner, np.arange(rows)[:, None, None], np.arange(columns)[:, None])


def _operand(corner: ir.Address, teams: Evaluator, length: int, is_transposed: bool) -> np.ndarray:
    """Returns one step of K as `[team, row or column, k]`, in floats that hold any product."""
    k = ir.K_STEP_BYTES // dtypes.itemsize(corner.dtype)
    offsets = _tile(corner, teams, k, length) if is_transposed else _tile(corner, teams, length, k)
    values = teams.read(corner.buffer, offsets).astype(np.float64)
    return values.T if is_transposed else values.T.mT


def _accumulate(corner: ir.Address, warps: Evaluator, products: np.ndarray) -> None:
    offsets = _tile(corner, warps, *products.shape[1:])
    sums = warps.read(corner.buffer, offsets) + products.transpose(1, 2, 0)
    if corner.dtype in dtypes.INTEGERS:
        sums = sums.astype(np.int64)  # so that it wraps
    warps.write(corner.buffer, offsets, typed(sums, corner.dtype))
