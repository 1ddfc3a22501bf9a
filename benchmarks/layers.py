"""This benchmark times ResNet-18's convolutions and three BERT layers beside the peers.

The peers may always prepare their weights once. It has three tables:

- `plain`: ours is a plain call, which prepares nothing. Inputs and results are NCHW for everyone,
  so any change of layout is timed.
- `nchw`: the convolutions with constant weights, a bias and a ReLU, again from NCHW to NCHW.
- `blocked`: the same, but each side keeps the layout that it would have inside a network, and no
  change of layout is timed. That is blocks of channels for us and ONNX Runtime, and channels last
  for PyTorch. An image of three channels is NCHW for us and ONNX Runtime.

A row reuses one set of weights, which may stay in the cache. The last row of the constant tables
runs all 20 of the network's convolutions in turn, each with its own weights, which then don't.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections import ChainMap
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from common import (
    Call,
    format_threads,
    onnx_call,
    print_header,
    print_row,
    ship,
    time_calls,
    winners,
)
from onnx import helper, numpy_helper
from torch.nn import functional

import autotune
import ops
import registry
import tensorc
from autotune.measure.timing import Samples, speedup


class Layer(NamedTuple):
    name: str
    op: str
    shapes: list[tuple[int, ...]]
    attrs: dict[str, Any]


def convolution(
    channels: int, side: int, filters: int, kernel: int, stride: int, groups: int = 1
) -> Layer:
    name = f"{kernel}×{kernel}/{stride}, {channels} to {filters}, {side}²"
    shapes = [(1, channels, side, side), (filters, channels // groups, kernel, kernel)]
    attrs = {"stride": stride, "padding": kernel // 2, "groups": groups}
    return Layer(name + f", {groups} groups" * (groups > 1), "conv2d", shapes, attrs)


def conv_node(layer: Layer, inputs: list[str], output: str) -> onnx.NodeProto:
    strides, pads = [layer.attrs["stride"]] * 2, [layer.attrs["padding"]] * 4
    attrs = {"strides": strides, "pads": pads, "group": layer.attrs["groups"]}
    return helper.make_node("Conv", inputs, [output], **attrs)


STAGES = [(64, 56), (128, 28), (256, 14), (512, 7)]
LAYERS = [
    convolution(3, 224, 64, 7, 2),
    *(convolution(n, side, n, 3, 1) for n, side in STAGES),
    *(convolution(n, side, 2 * n, kernel, 2) for kernel in (3, 1) for n, side in STAGES[:3]),
    Layer("softmax 1024×1024", "softmax", [(1024, 1024)], {}),
    Layer("layer_norm 4096×768", "layer_norm", [(4096, 768), (768,), (768,)], {}),
    Layer(
        "dense, gelu 128×768×3072",
        "dense",
        [(128, 768), (3072, 768), (3072,)],
        {"activation": "gelu"},
    ),
]
REPEATS = [1, 4, 3, 3, 3, 1, 1, 1, 1, 1, 1]  # of each convolution, in the network
PEERS = ("PyTorch", "ONNX Runtime")
BLOCK = 16 if tensorc.Target().vector_bits == 512 else 8  # of channels, as ONNX Runtime chooses


def torch_methods(layer: Layer, inputs: Sequence[np.ndarray], out: np.ndarray) -> dict[str, Call]:
    """Returns PyTorch's ways to run a layer. Each returns the result, which may be `out`."""
    op, attrs = layer.op, layer.attrs
    x, *rest = map(torch.from_numpy, inputs)
    result = torch.from_numpy(out)
    if op == "conv2d":
        # Weights can be rearranged once. The image's and the result's layouts change each call.
        nhwc_weights = rest[0].contiguous(memory_format=torch.channels_last)

        def channels_last() -> torch.Tensor:
            image = x.contiguous(memory_format=torch.channels_last)
            return functional.conv2d(image, nhwc_weights, **attrs).contiguous()

        return {"NCHW": lambda: functional.conv2d(x, *rest, **attrs), "NHWC": channels_last}
    if op == "softmax":
        return {"softmax": lambda: torch.softmax(x, -1, out=result)}
    if op == "layer_norm":
        return {"layer_norm": lambda: functional.layer_norm(x, x.shape[-1:], *rest)}
    weights, bias = rest
    transposed = weights.T.contiguous()
    return {
        "linear": lambda: functional.gelu(functional.linear(x, weights, bias)),
        "addmm": lambda: torch.ops.aten.gelu_(torch.addmm(bias, x, transposed, out=result)),
    }


def onnx_method(
    layer: Layer, inputs: Sequence[np.ndarray], out: np.ndarray, threads: int, constant: bool
) -> Call:
    """Returns a call in ONNX Runtime that writes `out`. With `constant`, it packs weights once."""
    op = layer.op
    names, node = ["x", "w", "b"][: len(inputs)], helper.make_node
    if op == "conv2d":
        nodes = [conv_node(layer, names, "y")]
    elif op == "dense":
        nodes = [node("Gemm", names, ["z"], transB=1), node("Gelu", ["z"], ["y"])]
    else:
        nodes = [node("Softmax" if op == "softmax" else "LayerNormalization", names, ["y"])]
    arrays = dict(zip(names, inputs, strict=True))
    fed = {"x": arrays.pop("x")}
    fed, weights = (fed, arrays) if constant else (fed | arrays, {})
    return onnx_call(nodes, fed, {"y": out}, weights, threads, opset=20)


def measure(layer: Layer, threads: int, args: argparse.Namespace) -> dict[str, Any]:
    rng, op = np.random.default_rng(0), getattr(ops, layer.op)
    inputs = [rng.standard_normal(shape, np.float32) for shape in layer.shapes]
    if layer.op in ("conv2d", "dense"):
        inputs[1] /= np.sqrt(inputs[1][0].size)
    tuned = None
    if args.time:
        tuned = autotune.tune(op, *inputs, time=args.time, progress=False, **layer.attrs)
    out = op(*inputs, **layer.attrs)
    expected = out.copy()

    ours = {"ours": partial(op, *inputs, out=out, **layer.attrs)}
    theirs = {f"PyTorch {n}": method for n, method in torch_methods(layer, inputs, out).items()}
    for constant in {True, len(inputs) == 1}:
        method = onnx_method(layer, inputs, out, threads, constant)
        theirs[f"ONNX Runtime, {'constant' if constant else 'fed'} weights"] = method
    for name, call in (ours | theirs).items():
        out[...] = np.nan
        result = call()
        np.testing.assert_allclose(
            out if result is None else result, expected, 1e-3, 1e-4, err_msg=name
        )

    samples = time_calls(ours | theirs, args.rounds, threads, turn_seconds=0.03)
    found = {"template": tuned.template, "trials": tuned.trials} if tuned else {}
    return {"layer": layer.name, "op": layer.op, **compare(samples), **found}


def compare(samples: dict[str, Samples]) -> dict[str, float]:
    """Returns each side's seconds, and our speed over the fastest way of either peer."""
    seconds = {
        side: min(one.seconds for name, one in samples.items() if name.startswith(side))
        for side in ("ours", *PEERS)
    }
    theirs = [one for name, one in samples.items() if name != "ours"]
    fastest = min(theirs, key=lambda one: one.seconds)
    return {**seconds, "ratio": speedup(samples["ours"].rounds, fastest.rounds)}


def to_blocked(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(x.reshape(len(x), -1, BLOCK, *x.shape[2:]), 2, 4))


class Graph(NamedTuple):
    """A Graph has the first arguments of `onnx_call`."""

    nodes: list[onnx.NodeProto]
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]


def without_reorders(graph: Graph) -> Graph:
    """Returns ONNX Runtime's blocked form of one convolution, without the reorders round it.

    It describes a blocked tensor by its NCHW shape, so the input and the output must have that.
    """
    ends = [
        [helper.make_tensor_value_info(name, 1, array.shape) for name, array in arrays.items()]
        for arrays in (graph.inputs, graph.outputs)
    ]
    constants = [numpy_helper.from_array(array, name) for name, array in graph.weights.items()]
    plain = helper.make_graph(graph.nodes, "peer", *ends, constants)
    model = helper.make_model(plain, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/fast.onnx", 3
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        model = onnx.load(options.optimized_model_filepath)
    (conv,) = (node for node in model.graph.node if not node.op_type.startswith("Reorder"))
    if conv.domain != "com.microsoft.nchwc":
        raise SystemExit("ONNX Runtime has no blocked layout on this CPU; use --tables plain nchw")
    packed = {one.name: numpy_helper.to_array(one) for one in model.graph.initializer}
    weights = dict(zip(graph.weights, (packed[name] for name in conv.input[1:]), strict=True))
    conv.input[:], conv.output[:], conv.name = [*graph.inputs, *weights], list(graph.outputs), ""
    return graph._replace(nodes=[conv], weights=weights)


class Convolution:
    """A Convolution has each side's form of a layer with constant weights, a bias and a ReLU."""

    def __init__(self, layer: Layer, number: int, is_blocked: bool, tune: float) -> None:
        rng = np.random.default_rng(number)
        x, w = (rng.standard_normal(shape, np.float32) for shape in layer.shapes)
        w, bias = w / np.float32(np.sqrt(w[0].size)), rng.standard_normal(len(w), np.float32)
        image, filters, offsets = map(torch.from_numpy, (x, w, bias))
        exact = functional.conv2d(image.double(), filters.double(), offsets.double(), **layer.attrs)
        nchw = exact.relu().float().numpy()

        attrs, self.expected = {**layer.attrs, "activation": "relu"}, nchw
        if is_blocked:
            attrs["out_layout"], self.expected = f"NCHW{BLOCK}c", to_blocked(nchw)
            if x.shape[1] >= BLOCK:
                attrs["layout"], x = attrs["out_layout"], to_blocked(x)
        # These are aligned, as the peers' are.
        x, self.out = (np.asarray(tensorc.array(one)) for one in (x, self.expected))
        inputs = x, registry.constant(w), registry.constant(bias)
        if tune:
            autotune.tune(ops.conv2d, *inputs, time=tune, progress=False, **attrs)
        self.ours = partial(ops.conv2d, *inputs, out=self.out, **attrs)

        X, W, B, Z, Y = (f"{name}{number}" for name in "xwbzy")
        nodes = [conv_node(layer, [X, W, B], Z), helper.make_node("Relu", [Z], [Y])]
        ends = {X: x.reshape(image.shape)}, {Y: self.out.reshape(nchw.shape)}
        graph = Graph(nodes, *ends, {W: w, B: bias})
        self.graph = without_reorders(graph) if is_blocked else graph

        # These are the fused operator and the packed weights that torch.compile uses.
        stride, padding, groups = (layer.attrs[name] for name in ("stride", "padding", "groups"))
        mkldnn, sizes = torch.ops.mkldnn, ([padding] * 2, [stride] * 2, [1, 1], groups)
        packed = mkldnn._reorder_convolution_weight(filters, *sizes, list(image.shape))
        if is_blocked:
            image = image.contiguous(memory_format=torch.channels_last)

        def fused() -> torch.Tensor:
            last = image.contiguous(memory_format=torch.channels_last)
            y = mkldnn._convolution_pointwise(last, packed, offsets, *sizes, "relu", [], "")
            return y if is_blocked else y.contiguous()

        self.pytorch = fused
        np.testing.assert_allclose(fused(), nchw, 1e-4, 1e-4, err_msg="PyTorch")


def measure_constant(
    layers: Sequence[Layer], name: str, is_blocked: bool, threads: int, args: argparse.Namespace
) -> dict[str, Any]:
    """Times some convolutions in turn. One that is alone is tuned first."""
    tune = args.time if len(layers) == 1 else 0
    convs = [Convolution(layer, at, is_blocked, tune) for at, layer in enumerate(layers)]
    # They share one session. Each session has its own threads, which spin after its call.
    nodes, *parts = zip(*(conv.graph for conv in convs), strict=True)
    arrays = (dict(ChainMap(*part)) for part in parts)
    calls = {
        "ours": lambda: [conv.ours() for conv in convs],
        "ONNX Runtime": onnx_call(list(chain(*nodes)), *arrays, threads, opset=20),
    }
    for side, call in calls.items():
        for conv in convs:
            conv.out[...] = np.nan
        call()
        for conv in convs:
            np.testing.assert_allclose(conv.out, conv.expected, 1e-4, 1e-4, err_msg=side)
    calls["PyTorch"] = lambda: [conv.pytorch() for conv in convs]
    samples = time_calls(calls, args.rounds, threads, turn_seconds=0.03)
    return {"layer": name, "op": "conv2d", **compare(samples)}


def print_table(table: str, threads: int, args: argparse.Namespace) -> list[dict[str, Any]]:
    def printed(row: dict[str, Any]) -> dict[str, Any]:
        times = [f"{row[side] * 1e3:.3f}" for side in ("ours", *PEERS)]
        print_row(row["layer"], *times, f"{row['ratio']:.2f}")
        return row

    print_header(f"{table}, ms, {format_threads(threads)}", "Ours", *PEERS, "Ratio")
    layers = [LAYERS[number - 1] for number in args.rows] if args.rows else LAYERS
    layers = [convolution(*map(int, one.split(","))) for one in args.convolutions] or layers
    constant = partial(measure_constant, is_blocked=table == "blocked", threads=threads, args=args)
    if table == "plain":
        rows = [printed(measure(layer, threads, args)) for layer in layers]
    else:
        rows = [printed(constant([one], one.name)) for one in layers if one.op == "conv2d"]
    if ratios := [row["ratio"] for row in rows if row["op"] == "conv2d"]:
        mean = statistics.geometric_mean(ratios)
        print_row("Convolutions, geometric mean", "", "", "", f"{mean:.2f}")
    if table != "plain" and layers is LAYERS:
        network = [one for one, count in zip(LAYERS, REPEATS, strict=False) for _ in range(count)]
        rows.append(printed(constant(network, "All 20 in turn")))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, default=18, help="of tuning, a row; 0 for none")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    tables = ["plain", "nchw", "blocked"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--rows", type=int, nargs="+", help="by number, from 1")
    others = "in place of the rows, each as channels,side,filters,kernel,stride[,groups]"
    parser.add_argument("--convolutions", nargs="+", default=[], help=others)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--db", type=Path, help="keep the trials here")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--records", type=Path, help="write the winners into this folder")
    args = parser.parse_args()
    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    results = {}
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        db = args.db or Path(folder, "layers.db")
        registry.use_database(db)
        for threads in args.threads:
            tensorc.set_num_threads(threads)
            torch.set_num_threads(threads)
            results[threads] = {table: print_table(table, threads, args) for table in args.tables}
        if args.records:
            ship(winners(db), args.records)
    if args.json:
        args.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
