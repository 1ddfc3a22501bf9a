"""ResNet-18's convolutions and three of BERT's layers, beside PyTorch and ONNX Runtime.

Inputs and results are NCHW for everyone, so any change of layout is timed. The peers may prepare
their weights once. Our ratio is for a plain call, which prepares nothing, and `with_constants` has
a column of its own.
"""

import argparse
import json
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from layer_peers import onnx_way, torch_ways
from report import on
from shipping import ship, winners
from timing import interleaved, speedup

import autotune
import ops
import registry
import tensorc


class Layer(NamedTuple):
    name: str
    op: str
    shapes: list[tuple[int, ...]]
    attrs: dict[str, Any]


def convolution(channels: int, side: int, filters: int, window: int, stride: int) -> Layer:
    name = f"{window}×{window}/{stride}, {channels} to {filters}, {side}²"
    shapes = [(1, channels, side, side), (filters, channels, window, window)]
    return Layer(name, "conv2d", shapes, {"stride": stride, "padding": window // 2})


STAGES = [(64, 56), (128, 28), (256, 14), (512, 7)]
LAYERS = [
    convolution(3, 224, 64, 7, 2),
    *(convolution(n, side, n, 3, 1) for n, side in STAGES),
    *(convolution(n, side, 2 * n, window, 2) for window in (3, 1) for n, side in STAGES[:3]),
    Layer("softmax 1024×1024", "softmax", [(1024, 1024)], {}),
    Layer("layer_norm 4096×768", "layer_norm", [(4096, 768), (768,), (768,)], {}),
    Layer(
        "dense, gelu 128×768×3072",
        "dense",
        [(128, 768), (3072, 768), (3072,)],
        {"activation": "gelu"},
    ),
]


def measure(layer: Layer, threads: int, args: argparse.Namespace) -> dict[str, Any]:
    rng, op = np.random.default_rng(0), getattr(ops, layer.op)
    inputs = [rng.standard_normal(shape, np.float32) for shape in layer.shapes]
    if layer.op in ("conv2d", "dense"):
        inputs[1] /= np.sqrt(inputs[1][0].size)
    tuned = None
    if args.time:
        tuned = autotune.tune(op, *inputs, time=args.time, progress=False, **layer.attrs)
    out = op(*inputs, **layer.attrs)
    expected, held = out.copy(), range(1, len(inputs))

    ours = {
        "ours": partial(op, *inputs, out=out, **layer.attrs),
        "constants": partial(
            registry.with_constants(op, held, *inputs, **layer.attrs), inputs[0], out
        ),
    }
    ways = {
        f"PyTorch {n}": way for n, way in torch_ways(layer.op, inputs, layer.attrs, out).items()
    }
    for constant in {True, not held}:
        way = onnx_way(layer.op, inputs, layer.attrs, out, threads, constant)
        ways[f"ONNX Runtime, {'constant' if constant else 'fed'} weights"] = way
    for name, call in (ours | ways).items():
        out[...] = np.nan
        result = call()
        np.testing.assert_allclose(
            out if result is None else result, expected, 1e-3, 1e-4, err_msg=name
        )

    rounds = interleaved(ours | ways, args.rounds, pause=threads > 1, turn_seconds=0.03)
    median = {name: statistics.median(times) for name, times in rounds.items()}
    fastest = min(ways, key=median.__getitem__)
    peers = {
        peer: min(seconds for name, seconds in median.items() if name.startswith(peer))
        for peer in ("PyTorch", "ONNX Runtime")
    }
    ratios = {f"{name} ratio": speedup(rounds[name], rounds[fastest]) for name in ours}
    found = {"template": tuned.template, "trials": tuned.trials} if tuned else {}
    return {"layer": layer.name, "op": layer.op, "ours": median["ours"], **peers, **ratios, **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, default=18, help="of tuning, a row; 0 for none")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rows", type=int, nargs="+", help="by number, from 1")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--db", type=Path, help="keep the trials here")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--records", type=Path, help="write the winners into this folder")
    args = parser.parse_args()
    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    layers = [LAYERS[number - 1] for number in args.rows] if args.rows else LAYERS
    results = {}
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        db = args.db or Path(folder, "layers.db")
        registry.use_database(db)
        for threads in args.threads:
            tensorc.set_num_threads(threads)
            torch.set_num_threads(threads)
            print(f"\n| ms, {on(threads)} | Ours | PyTorch | ONNX Runtime | Ratio | Constants |")
            print("|---|---:|---:|---:|---:|---:|")
            rows = results[threads] = []
            for layer in layers:
                rows.append(row := measure(layer, threads, args))
                times = [f"{row[name] * 1e3:.3f}" for name in ("ours", "PyTorch", "ONNX Runtime")]
                ratios = [f"{row[f'{name} ratio']:.2f}" for name in ("ours", "constants")]
                print(f"| {' | '.join([layer.name, *times, *ratios])} |", flush=True)
            if convolutions := [row for row in rows if row["op"] == "conv2d"]:
                means = [
                    f"{statistics.geometric_mean(row[f'{name} ratio'] for row in convolutions):.2f}"
                    for name in ("ours", "constants")
                ]
                print(f"| Convolutions, geometric mean | | | | {' | '.join(means)} |")
        if args.records:
            ship(winners(db), args.records)
    if args.json:
        args.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
