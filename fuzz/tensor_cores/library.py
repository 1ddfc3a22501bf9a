"""Besides the public modules, random tensor-core programs use these few helpers."""

import numpy as np

from tensorc import schedules, te
from tensorc import script as T


def round_up(size, step):
    return (size + step - 1) // step * step


def split(stage, axis, *factors):
    """Returns the loops of an axis, outermost first. All but the first have these lengths."""
    loops = []
    for factor in reversed(factors):
        axis, inner = stage.split(axis, factor)
        loops.insert(0, inner)
    return axis, *loops


def bind(stage, axis, tag):
    stage.bind(axis, te.thread_axis(tag))


@T.macro
def fetch(tile, matrix, top, left, thread, threads, lanes):
    """Has a block's threads copy a tile of a matrix, with zeros outside it."""
    (height, width), (rows, columns) = tile.shape, matrix.shape
    for turn in T.serial(T.ceildiv(height * width, lanes * threads)):
        for lane in T.vectorized(lanes):
            at = (turn * threads + thread) * lanes + lane
            i, j = top + at // width, left + at % width
            if at < height * width:
                tile[at // width, at % width] = matrix[i, j] if i < rows and j < columns else 0


def product(a, b):
    """Returns NumPy's exact product, in the dtype that tensor cores sum in."""
    exact = a.astype(np.float64) @ b.astype(np.float64)
    assert np.abs(exact).max(initial=0) < 2**24
    return exact.astype(np.int32 if a.dtype.kind == "i" else np.float32)


NAMES = {"te": te, "T": T, "schedules": schedules}
NAMES |= {helper.__name__: helper for helper in (round_up, split, bind)} | {"fetch": fetch}
NUMPY_NAMES = {"np": np, "product": product}
