"""This benchmark times `ops.attention` beside PyTorch's SDPA, and measures its memory."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from attention_shapes import SHAPES, Shape
from common import format_threads, print_header, print_row, time_calls

import autotune
import ops
import registry
import tensorc
from autotune.measure.timing import speedup

LENGTHS = [1024, 4096, 16_384]
MEMORY_HEADS, MEMORY_SIZE = 4, 64
MIB = 1 << 20


def measure(shape: Shape, threads: int, args: argparse.Namespace) -> tuple[float, float, float]:
    """Returns our seconds, PyTorch's, and the ratio."""
    import torch

    torch.set_num_threads(threads)
    arrays = shape.inputs()
    tensors = [torch.from_numpy(one) for one in arrays]
    if args.time:
        autotune.tune(ops.attention, *arrays, causal=shape.causal, time=args.time, progress=False)
    calls = {
        "ours": partial(ops.attention, *arrays, causal=shape.causal),
        "PyTorch": shape.sdpa(torch, tensors),
    }
    expected = shape.sdpa(
        torch, [one.double() if one.is_floating_point() else one for one in tensors]
    )()
    for name, call in calls.items():
        np.testing.assert_allclose(call(), expected, 0, 1e-5, err_msg=name)
    samples = time_calls(calls, args.rounds, threads, turn_seconds=0.03)
    ours, theirs = samples["ours"], samples["PyTorch"]
    return ours.seconds, theirs.seconds, speedup(ours.rounds, theirs.rounds)


def print_times(threads: int, args: argparse.Namespace) -> None:
    tensorc.set_num_threads(threads)
    print_header(f"ms, {format_threads(threads)}", "Ours", "PyTorch", "Ratio")
    ratios = []
    for shape in SHAPES:
        ours, theirs, ratio = measure(shape, threads, args)
        print_row(shape, f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", f"{ratio:.2f}")
        ratios += [] if shape.padding else [ratio]
    print_row("Geometric mean, with no mask", "", "", f"{statistics.geometric_mean(ratios):.2f}")


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def print_growth(length: int) -> None:
    """Prints how far a causal call raises this process's peak memory, beyond its four arrays."""
    q, k, v = Shape(MEMORY_HEADS, MEMORY_HEADS, length, length, MEMORY_SIZE).inputs()
    out, kernel = np.ones_like(q), ops.attention.kernel(q, k, v, causal=True)
    # Compiling has left the peak above what is in use, so raise what is in use past it.
    ballast, before = [], peak_bytes()
    while peak_bytes() == before:
        ballast.append(np.ones(MIB // 4, np.uint8))
    before = peak_bytes()
    kernel(q, k, v, out)
    print(peak_bytes() - before)
    weights = np.exp(k[0, 0].astype(np.float64) @ q[0, 0, -1] / MEMORY_SIZE**0.5)
    np.testing.assert_allclose(out[0, 0, -1], weights @ v[0, 0] / weights.sum(), 0, 1e-5)


def print_memory(lengths: list[int]) -> None:
    title = f"MiB, causal, {MEMORY_HEADS} heads of {MEMORY_SIZE}"
    print_header(title, "The four arrays", "Ours beyond them", "The scores, if stored")
    for length in lengths:
        growth = int(subprocess.check_output([sys.executable, __file__, "--growth", str(length)]))
        arrays, scores = (4 * MEMORY_HEADS * length * n for n in (4 * MEMORY_SIZE, length))
        print_row(f"{length:,} tokens", *(f"{n / MIB:.1f}" for n in (arrays, growth, scores)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, default=0, help="of tuning, a row; by default none")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--lengths", type=int, nargs="*", default=LENGTHS, help="for the memory")
    parser.add_argument("--growth", type=int, help=argparse.SUPPRESS)  # a new process's length
    args = parser.parse_args()
    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        registry.use_database(Path(folder, "attention.db"))
        if args.growth:
            print_growth(args.growth)
            return
        if args.lengths:  # first, since on Linux a child starts with its parent's peak
            print_memory(args.lengths)
        for threads in args.threads:
            print_times(threads, args)


if __name__ == "__main__":
    main()
