"""This times `dense_quantized` beside ONNX Runtime's `MatMulNBits`, with constant, cold weights.

    python benchmarks/quantized.py [--threads 1 2] [--shapes 1x2048x2048 ...] [--time SECONDS]

Each side multiplies by many matrices in turn, as a model does, so none is in the cache when its
turn comes. Ours is a Python call for each matrix, and ONNX Runtime runs one graph of them all.
"""

import argparse
from importlib.util import find_spec

import numpy as np
from ceilings import measure_ceilings
from common import Call, format_threads, onnx_call, print_header, print_row, time_calls

import autotune
import ops
import tensorc
from autotune.measure.cold import cold_bytes
from ops.quantized import references
from registry import constant

SQUARE = ["1x2048x2048", "64x2048x2048"]
SMOLLM2 = ["1x576x960", "1x576x576", "1x576x3072", "1x1536x576", "1x576x49152"]
TOLERANCE = 1e-4  # of the largest result

Weights = list[tuple[np.ndarray, np.ndarray]]


def cold_weights(K: int, N: int, bits: int, group: int) -> Weights:
    """Returns matrices that all differ, so that no runtime can share them."""
    w = np.random.default_rng(0).standard_normal((N, K), np.float32)
    packed, scales = ops.quantize(w, bits, group)
    count = cold_bytes(tensorc.cpu()) // (packed.nbytes + scales.nbytes) + 2
    return [(np.roll(packed, shift), np.roll(scales, shift)) for shift in range(count)]


def our_call(x: np.ndarray, constants: list, outputs: list, attrs: dict) -> Call:
    products = list(zip(constants, outputs, strict=True))

    def run() -> None:
        for (packed, scales), y in products:
            ops.dense_quantized(x, packed, scales, out=y, **attrs)

    return run


def peer_call(x: np.ndarray, weights: Weights, ys: list, attrs: dict, threads: int) -> Call:
    from onnx import helper

    options = {"K": x.shape[1], "N": ys[0].shape[1], "bits": attrs["bits"]}
    options["block_size"] = weights[0][0].shape[2] * 8 // attrs["bits"]
    options["accuracy_level"] = 4 if attrs["activations"] == "int8" else 1
    nodes, arrays = [], {}
    for at, (packed, scales) in enumerate(weights):
        arrays |= {f"packed{at}": packed, f"scales{at}": scales}
        names = ["x", f"packed{at}", f"scales{at}"], [f"y{at}"]
        nodes.append(helper.make_node("MatMulNBits", *names, domain="com.microsoft", **options))
    outputs = {f"y{at}": y for at, y in enumerate(ys)}
    return onnx_call(nodes, {"x": x}, outputs, arrays, threads, opset=17)


def compare(
    M: int, weights: Weights, K: int, attrs: dict, threads: int, args: argparse.Namespace
) -> dict[str, float]:
    """Returns each side's seconds for one matrix, once its results have been checked."""
    x = np.random.default_rng(1).standard_normal((M, K), np.float32)
    constants = [(constant(packed), constant(scales)) for packed, scales in weights]
    if args.time:
        autotune.tune(ops.dense_quantized, x, *constants[0], time=args.time, **attrs)
    # A model's activations stay in the cache, so all share an output but the one that is checked.
    buffers = np.zeros((2, 2, M, len(weights[0][0])), np.float32)
    ours, theirs = ([*[shared] * (len(weights) - 1), last] for shared, last in buffers)
    sides = {"ours": (our_call(x, constants, ours, attrs), ours)}
    if find_spec("onnxruntime"):
        sides["ONNX Runtime"] = peer_call(x, weights, theirs, attrs, threads), theirs

    expected = references.dense_quantized(x, *weights[-1], **attrs)
    for name, (call, outputs) in sides.items():
        call()
        error = np.abs(outputs[-1] - expected).max() / np.abs(expected).max()
        # A peer may round an activation that is near a tie the other way.
        if not error < TOLERANCE * (1 if name == "ours" else 100):
            raise SystemExit(f"{name} is off by {error:.1e} of the largest result")
    samples = time_calls({name: call for name, (call, _) in sides.items()}, args.rounds, threads)
    return {name: one.seconds / len(weights) for name, one in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", default=SQUARE + SMOLLM2, metavar="MxKxN")
    parser.add_argument("--activations", nargs="+", default=["float", "int8"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--bits", type=int, default=4)
    parser.add_argument("--group", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--time", type=float, default=0, help="seconds to tune each case for")
    args = parser.parse_args()
    if not find_spec("onnxruntime"):
        print("ONNX Runtime is in no ratio, for lack of onnxruntime.")

    for threads in args.threads:
        tensorc.set_num_threads(threads)
        ceiling = measure_ceilings(threads).bytes_per_second
        print(f"\nOn {format_threads(threads)}, memory reads at {ceiling / 1e9:.1f} GB/s.")
        columns = "Ours, µs", "ONNX Runtime, µs", "Ratio", "Of the memory ceiling"
        print_header("M×K×N", "Activations", *columns, labels=2)
        for shape in args.shapes:
            M, K, N = map(int, shape.split("x"))
            weights = cold_weights(K, N, args.bits, args.group)
            floor = sum(array.nbytes for array in weights[0]) / ceiling
            for activations in args.activations:
                attrs = {"bits": args.bits, "activations": activations}
                seconds = compare(M, weights, K, attrs, threads, args)
                ours, theirs = seconds["ours"], seconds.get("ONNX Runtime")
                peer = [f"{theirs * 1e6:.1f}", f"{theirs / ours:.2f}"] if theirs else ["", ""]
                share = f"{floor / ours:.0%}" if M == 1 else ""
                print_row(shape.replace("x", "×"), activations, f"{ours * 1e6:.1f}", *peer, share)


if __name__ == "__main__":
    main()
