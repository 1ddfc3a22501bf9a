"""`formulas.py` times these computes, which have no schedule, beside the built-in operators."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import format_threads, print_header, print_row, time_calls
from numpy.lib.stride_tricks import sliding_window_view
from numpy_formulas import fault

import autotune
import ops
import registry
import tensorc
from autotune.measure.timing import speedup
from registry.operator import Operator
from tensorc import te

STRIDE, PADDING = 2, 1


@registry.defop(name="plain_matmul")
def matmul():
    M, K, N = map(te.size_var, "MKN")
    A, B = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B")
    k = te.reduce_axis((0, K), "k")
    return [A, B, te.compute((M, N), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")]


@registry.defop(name="plain_convolution")
def convolution():
    B, C, H, W, F, R, S = map(te.size_var, "BCHWFRS")
    X, filters = (
        te.placeholder((B, C, H, W), name="X"),
        te.placeholder((F, C, R, S), name="filters"),
    )
    c, r, s = (te.reduce_axis((0, n), name) for n, name in zip((C, R, S), "crs", strict=True))

    def pad(b, c, y, x):
        is_inside = te.all(y >= PADDING, y < H + PADDING, x >= PADDING, x < W + PADDING)
        return te.if_then_else(is_inside, X[b, c, y - PADDING, x - PADDING], 0.0)

    def convolve(b, f, y, x):
        return te.sum(P[b, c, y * STRIDE + r, x * STRIDE + s] * filters[f, c, r, s], [c, r, s])

    P = te.compute((B, C, H + 2 * PADDING, W + 2 * PADDING), pad, name="P")
    height, width = ((n + 2 * PADDING - side) // STRIDE + 1 for n, side in ((H, R), (W, S)))
    return [X, filters, te.compute((B, F, height, width), convolve, name="Y")]


def convolve_in_numpy(x: np.ndarray, filters: np.ndarray) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, 0), (PADDING, PADDING), (PADDING, PADDING)])
    windows = sliding_window_view(padded, filters.shape[2:], (2, 3))[:, :, ::STRIDE, ::STRIDE]
    return np.einsum("bcyxrs,fcrs->bfyx", windows, filters, optimize=True)


class Row(NamedTuple):
    plain: Operator
    built_in: Operator
    attrs: dict[str, int]
    shapes: list[tuple[int, ...]]


GEOMETRY = {"stride": STRIDE, "padding": PADDING}
ROWS = {
    "matmul 512×512×512": Row(matmul, ops.gemm, {}, [(512, 512), (512, 512)]),
    "matmul 127×255×513": Row(matmul, ops.gemm, {}, [(127, 255), (255, 513)]),
    "convolution 3×3/2, 64 to 128, 56²": Row(
        convolution, ops.conv2d, GEOMETRY, [(1, 64, 56, 56), (128, 64, 3, 3)]
    ),
}


def measure(row: Row, database: Path, threads: int, trials: int, rounds: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, np.float32) for shape in row.shapes]
    reference = np.matmul if row.plain is matmul else convolve_in_numpy
    expected = reference(*(one.astype(np.float64) for one in inputs))
    sides = {"plain": (row.plain, {}), "built-in": (row.built_in, row.attrs)}

    registry.use_database(database.with_suffix(".empty"))
    kernels = {(side, "untuned"): op.kernel(*inputs, **at) for side, (op, at) in sides.items()}
    registry.use_database(database)
    for side, (op, attrs) in sides.items() if trials else ():
        autotune.tune(op, *inputs, trials=trials, progress=False, **attrs)
        kernels[side, "tuned"] = op.kernel(*inputs, **attrs)

    out = np.empty(expected.shape, np.float32)
    calls = {key: partial(kernel, *inputs, out) for key, kernel in kernels.items()}
    for key, call in calls.items():
        out[...] = np.nan
        call()
        if wrong := fault(out, expected):
            raise AssertionError(f"{row.plain.name}: {key} {wrong}")
    samples = time_calls(calls, rounds, threads)
    found = {}
    for how in dict.fromkeys(how for _, how in samples):
        plain, built_in = samples["plain", how], samples["built-in", how]
        found[f"Plain {how}, ms"] = plain.seconds * 1e3
        found[f"Built-in {how}, ms"] = built_in.seconds * 1e3
        found[f"Ratio {how}"] = speedup(plain.rounds, built_in.rounds)
    return found


def compare(folder: Path, threads: int, trials: int, rounds: int) -> dict[str, dict[str, float]]:
    """Prints and returns the table. Each row is tuned from its own database in `folder`."""
    tensorc.set_num_threads(threads)
    results = {}
    for at, (name, row) in enumerate(ROWS.items()):
        results[name] = measure(row, folder / f"compute{at}.db", threads, trials, rounds)
        if not at:
            print_header(format_threads(threads), *results[name])
        print_row(name, *(f"{value:.3f}" for value in results[name].values()))
    return results
