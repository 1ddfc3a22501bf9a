"""This benchmark times MiniLM's products as they are deployed, beside ONNX Runtime.

The weights are constants, and too many to stay in the cache. Each shape is tuned once, for a range
of lengths, and then run from Python and from an exported library.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import Call, format_threads, onnx_call, print_header, print_row, time_calls

import autotune
import ops
import registry
import tensorc
from autotune.measure.timing import speedup

# K and N of a layer's products: Q, K and V as one, the attention's output, and the two after it.
SHAPES = ((384, 1152), (384, 384), (384, 1536), (1536, 384))
LAYERS = 12  # twice the model's, which makes 85 MB of weights
TUNED = range(1, 257)
LENGTHS = (1, 3, 7, 12, 16, 25, 40, 64, 97, 128, 199, 256)
ENTRY = "bench_dense_float32_constant_W"


class Product(NamedTuple):
    """A Product is one layer's weights of one shape, and arrays for the longest input."""

    x: np.ndarray
    w: np.ndarray
    bias: np.ndarray
    y: np.ndarray


class Packed(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("key", ctypes.c_uint64))


def make_products() -> list[Product]:
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    longest = max(LENGTHS)
    inputs = {K: normal((longest, K)) for K, _ in SHAPES}
    return [
        Product(inputs[K], normal((N, K)), normal(N), np.ones((longest, N), np.float32))
        for K, N in SHAPES * LAYERS
    ]


def in_turn(calls: list[Call]) -> Call:
    return lambda: [call() for call in calls]


def python_calls(products: list[Product], weights: list[object], length: int) -> list[Call]:
    return [
        partial(ops.dense, one.x[:length], w, one.bias, out=one.y[:length])
        for one, w in zip(products, weights, strict=True)
    ]


class Exported:
    """An Exported is the library of the tuned ranges, with each product's weights packed by it."""

    def __init__(self, products: list[Product], folder: Path, threads: int) -> None:
        exported = registry.export(ops.dense, folder, name="bench", target="cpu", tuned=True)
        self._library, self._products = ctypes.CDLL(str(exported.files[0])), products
        self._library.bench_set_num_threads(threads)
        self._packed = [self._pack(one.w) for one in products]

    def calls(self, length: int) -> list[Call]:
        return [
            self._bind(
                ENTRY, one.x, ctypes.byref(packed), one.bias, one.y, length, *one.w.shape[::-1]
            )
            for one, (packed, _) in zip(self._products, self._packed, strict=True)
        ]

    def _pack(self, w: np.ndarray) -> tuple[Packed, np.ndarray]:
        N, K = w.shape
        nbytes = ctypes.c_size_t()
        failed = self._bind(f"{ENTRY}_packed_size", K, N, ctypes.byref(nbytes))()
        memory = np.empty(nbytes.value + 64, np.uint8)
        packed = Packed(memory.ctypes.data + -memory.ctypes.data % 64, nbytes.value)
        if failed or self._bind(f"{ENTRY}_pack", w, K, N, ctypes.byref(packed))():
            sys.exit("the library couldn't pack the weights")
        return packed, memory

    def _bind(self, name: str, *args: object) -> Call:
        def converted(arg: object) -> object:
            if isinstance(arg, np.ndarray):
                return ctypes.c_void_p(arg.ctypes.data)
            return ctypes.c_int64(arg) if isinstance(arg, int) else arg

        return partial(getattr(self._library, name), *map(converted, args))


def peer_call(products: list[Product], length: int, threads: int) -> Call:
    """Returns one run of an ONNX Runtime graph with all the products, built for this length."""
    from onnx import helper

    nodes, inputs, outputs, weights = [], {}, {}, {}
    for at, (x, w, bias, y) in enumerate(products):
        names = f"x{x.shape[1]}", f"w{at}", f"bias{at}"
        nodes.append(helper.make_node("Gemm", names, [f"y{at}"], transB=1))
        inputs[names[0]], outputs[f"y{at}"] = x[:length], y[:length]
        weights |= {names[1]: w, names[2]: bias}
    return onnx_call(nodes, inputs, outputs, weights, threads, opset=17)


def check(name: str, call: Call, products: list[Product], length: int) -> None:
    """Exits unless the call gets the first and the last layer right."""
    checked = [*products[: len(SHAPES)], *products[-len(SHAPES) :]]
    for one in checked:
        one.y[:] = np.nan
    call()
    for x, w, bias, y in checked:
        if not np.allclose(y[:length], x[:length] @ w.T + bias, rtol=1e-4, atol=1e-3):
            sys.exit(f"{name} is wrong at {length} tokens")


def compare(products: list[Product], folder: Path, threads: int, rounds: int) -> None:
    weights: list[object] = [registry.constant(one.w) for one in products]
    exported = Exported(products, folder, threads)
    print(f"\nA layer's four products on {format_threads(threads)}, in µs:")
    print_header("Tokens", "ONNX Runtime", "Python", "C", "Ratio, Python", "Ratio, C")
    ratios = []
    for length in LENGTHS:
        calls = {
            "ONNX Runtime": peer_call(products, length, threads),
            "Python": in_turn(python_calls(products, weights, length)),
            "C": in_turn(exported.calls(length)),
        }
        for name, call in calls.items():
            check(name, call, products, length)
        theirs, *ours = time_calls(calls, rounds, threads).values()
        ratios.append([speedup(one.rounds, theirs.rounds) for one in ours])
        times = [f"{one.seconds / LAYERS * 1e6:.0f}" for one in (theirs, *ours)]
        print_row(length, *times, *(f"{ratio:.2f}" for ratio in ratios[-1]))
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print_row("Geometric mean", "", "", "", *(f"{mean:.2f}" for mean in means))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def seconds_of(call: Call) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def new_lengths() -> dict[str, float]:
    """Returns what this process pays for the other lengths, once it has run the first."""
    products = make_products()
    weights: list[object] = [registry.constant(one.w) for one in products]
    first = seconds_of(in_turn(python_calls(products, weights, LENGTHS[0])))
    before, costs = resident_bytes(), []
    for length in LENGTHS[1:]:
        calls = python_calls(products, weights, length)
        costs += [seconds_of(call) - seconds_of(call) for call in calls[: len(SHAPES)]]
        in_turn(calls)()
    grown, median = resident_bytes() - before, statistics.median(costs)
    return {"first": first, "median": median, "worst": max(costs), "grown": grown}


def report_new_lengths(database: Path, threads: int) -> None:
    command = [
        sys.executable,
        __file__,
        "--new-lengths",
        f"--db={database}",
        f"--threads={threads}",
    ]
    found = json.loads(subprocess.check_output(command))
    print(
        f"\nIn a new process, the first length takes {found['first']:.2f} s, with the packing. "
        f"A product's first call at another then costs {found['median'] * 1e3:.2f} ms more than "
        f"its second, and at worst {found['worst'] * 1e3:.2f} ms. "
        f"The other {len(LENGTHS) - 1} lengths add {found['grown'] / 1e6:.1f} MB to the process."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--time", type=float, default=30, help="seconds to tune each shape; 0 uses --db as it is")
    add("--rounds", type=int, default=5)
    add("--db", type=Path, help="keep the records here")
    add("--new-lengths", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()

    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        database = args.db or Path(folder, "deployed.db")
        registry.use_database(database)
        for threads in args.threads:
            tensorc.set_num_threads(threads)
            if args.new_lengths:
                print(json.dumps(new_lengths()))
                continue
            if args.time:
                sizes = [{"M": TUNED, "K": K, "N": N, "constant": ["W"]} for K, N in SHAPES]
                workloads = [(ops.dense, one) for one in sizes]
                autotune.tune_all(workloads, time=args.time * len(SHAPES), progress=False)
            compare(make_products(), Path(folder, f"library{threads}"), threads, args.rounds)
            report_new_lengths(database, threads)


if __name__ == "__main__":
    main()
