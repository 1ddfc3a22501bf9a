"""This times `dense` with constant, cold weights, beside ONNX Runtime and the memory ceiling.

    python benchmarks/cold_weights.py [--threads 1 2] [--shapes 1x576x576 ...]

Each side multiplies by many matrices in turn, as a model does, so none is in the cache when its
turn comes. Ours is an untuned Python call for each matrix, and ONNX Runtime runs one graph of them
all, in float32. The default shapes are those with which SmolLM2-135M decodes a token.
"""

import argparse
from importlib.util import find_spec

import numpy as np
from ceilings import measure_ceilings
from common import Call, format_threads, onnx_call, print_header, print_row, time_calls

import ops
import tensorc
from autotune.measure.cold import cold_bytes
from registry import constant
from tensorc import dtypes

SMOLLM2 = ["1x576x960", "1x576x576", "1x576x3072", "1x1536x576", "1x576x49152"]
DTYPES = ["float32", "float16", "bfloat16"]
PEER = "ONNX Runtime"
TOLERANCE = 1e-4  # of the largest result


def our_call(x: np.ndarray, weights: list[np.ndarray], y: np.ndarray) -> Call:
    constants = list(map(constant, weights))

    def run() -> None:
        for w in constants:
            ops.dense(x, w, out=y)

    return run


def peer_call(x: np.ndarray, weights: list[np.ndarray], y: np.ndarray, threads: int) -> Call:
    from onnx import helper

    names = range(len(weights))
    nodes = [helper.make_node("MatMul", ["x", f"w{at}"], [f"y{at}"]) for at in names]
    # Only the last result is checked, and the others share one array, as ours do.
    scratch = np.empty_like(y)
    outputs = {f"y{at}": y if at == names[-1] else scratch for at in names}
    arrays = {f"w{at}": w.T for at, w in enumerate(weights)}
    run = onnx_call(nodes, {"x": x}, outputs, arrays, threads, opset=17)
    return lambda: (run(), outputs)  # The session has only their addresses, so keep them alive.


def compare(M: int, K: int, N: int, threads: int, rounds: int) -> dict[str, float]:
    """Returns each side's seconds for one matrix, once its result has been checked."""
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((M, K), np.float32), rng.standard_normal((N, K), np.float32)
    calls, counts = {}, {}
    for side in [*DTYPES, *([PEER] if find_spec("onnxruntime") else [])]:
        first = w if side == PEER else w.astype(dtypes.to_numpy(side))
        y = np.full((M, N), np.nan, np.float32)
        counts[side] = cold_bytes(tensorc.cpu()) // first.nbytes + 1
        # They all differ, so that no runtime can share them.
        weights = [np.roll(first, shift) for shift in range(counts[side])]
        calls[side] = peer_call(x, weights, y, threads) if side == PEER else our_call(x, weights, y)
        calls[side]()
        expected = x @ weights[-1].astype(np.float32).T
        if not (error := np.abs(y - expected).max() / np.abs(expected).max()) < TOLERANCE:
            raise SystemExit(f"{side} is off by {error:.1e} of the largest result")
    samples = time_calls(calls, rounds, threads)
    return {side: one.seconds / counts[side] for side, one in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", default=SMOLLM2, metavar="MxKxN")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if not find_spec("onnxruntime"):
        print("ONNX Runtime is in no ratio, for lack of onnxruntime.")

    for threads in args.threads:
        tensorc.set_num_threads(threads)
        ceiling = measure_ceilings(threads).bytes_per_second
        print(f"\nOn {format_threads(threads)}, memory reads at {ceiling / 1e9:.1f} GB/s.")
        columns = (f"{dtype}, µs (of the ceiling)" for dtype in DTYPES)
        print_header("M×K×N", *columns, f"{PEER}, µs", "Ratio in float32")
        for shape in args.shapes:
            M, K, N = map(int, shape.split("x"))
            seconds = compare(M, K, N, threads, args.rounds)
            floors = {dtype: K * N * dtypes.itemsize(dtype) / ceiling for dtype in DTYPES}
            ours = [f"{seconds[n] * 1e6:.1f} ({floors[n] / seconds[n]:.0%})" for n in DTYPES]
            theirs = seconds.get(PEER)
            peer = (
                [f"{theirs * 1e6:.1f}", f"{theirs / seconds['float32']:.2f}"]
                if theirs
                else [""] * 2
            )
            print_row(shape.replace("x", "×"), *ours, *peer)


if __name__ == "__main__":
    main()
