"""This benchmark times MobileNetV2's layers, other grouped convolutions and pools beside the peers.

Weights are constants, and a convolution includes its bias, and its ReLU6 or residual. Each side
keeps its layout from input to result:

- `blocked`: blocks of channels, for us and ONNX Runtime, whose reorders are taken out. Where it has
  no blocked kernel, it runs in NCHW. An image of three channels is NCHW for both.
- `NCHW`: both take and give NCHW, so ONNX Runtime's reorders are timed.
- `NHWC`: ours is NHWC. ONNX Runtime has no such float kernels on x86, so it runs as in `blocked`.

PyTorch's pools are channels last in the first and the third. MobileNetV2's last row sums the rows
above it, each as often as the network has it.
"""

import argparse
import os
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from common import Call, format_threads, onnx_call, print_header, print_row, time_calls
from onnx import helper, numpy_helper
from torch.nn import functional

import autotune
import ops
import registry
import tensorc
from autotune.measure.timing import speedup
from registry.operator import Operator

BLOCK = 16 if tensorc.Target().vector_bits == 512 else 8  # of channels, as ONNX Runtime chooses
BLOCKED = f"NCHW{BLOCK}c"
OPSET = 20


class Conv(NamedTuple):
    channels: int
    side: int
    filters: int
    kernel: int
    stride: int = 1
    groups: int = 1
    epilogue: str = "relu6"  # or "residual", or "" for the bias alone

    def __str__(self) -> str:
        name = f"{self.kernel}×{self.kernel}/{self.stride}, {self.channels} to {self.filters}"
        groups = f", {self.groups} groups" * (self.groups > 1)
        return f"{name}{groups}, {self.side}²" + ", residual" * (self.epilogue == "residual")


class Pool(NamedTuple):
    kind: str
    channels: int
    side: int
    window: int
    stride: int
    padding: int

    def __str__(self) -> str:
        return f"{self.kind} {self.window}×{self.window}/{self.stride}, {self[1]}, {self.side}²"


def mobilenet_v2() -> Iterator[Conv]:
    yield Conv(3, 224, 32, 3, 2)
    channels, side = 32, 112
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for filters, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = channels if filters == 16 else 6 * channels
            if wide != channels:
                yield Conv(channels, side, wide, 1)
            yield Conv(wide, side, wide, 3, stride, wide)
            side //= stride
            yield Conv(wide, side, filters, 1, epilogue="residual" * (channels == filters))
            channels = filters
    yield Conv(channels, side, 1280, 1)


# ResNeXt-50's groups, and the depthwise layers of EfficientNet and ConvNeXt.
GROUPED = [
    *(Conv(n, side, n, 3, 1, 32) for n, side in ((128, 56), (256, 28), (512, 14), (1024, 7))),
    Conv(256, 56, 256, 3, 2, 32),
    *(Conv(n, side, n, 5, s, n) for n, side, s in ((144, 56, 2), (240, 28, 1), (1152, 7, 1))),
    *(Conv(n, side, n, 7, 1, n, "") for n, side in ((96, 56), (384, 14))),
]
POOLS = [
    Pool("max", 64, 112, 3, 2, 1),
    Pool("max", 128, 56, 2, 2, 0),
    Pool("max", 512, 14, 2, 2, 0),
    Pool("max", 256, 20, 5, 1, 2),
    Pool("avg", 128, 56, 2, 2, 0),
    Pool("avg", 192, 35, 3, 1, 1),
    Pool("avg", 1280, 7, 7, 1, 0),
]
TABLES = {"mobilenet": [*mobilenet_v2()], "grouped": GROUPED, "pools": POOLS}


def in_layout(x: np.ndarray, layout: str) -> np.ndarray:
    """Returns a copy of NCHW images, which is aligned as the peers' own arrays are."""
    if layout == BLOCKED:
        x = np.moveaxis(x.reshape(len(x), -1, BLOCK, *x.shape[2:]), 2, 4)
    x = x.transpose(0, 2, 3, 1) if layout == "NHWC" else x
    return np.asarray(tensorc.array(np.ascontiguousarray(x)))


def onnx_method(
    nodes: list[onnx.NodeProto],
    inputs: dict[str, np.ndarray],
    weights: dict[str, np.ndarray],
    expected: np.ndarray,
    is_blocked: bool,
    threads: int,
) -> Call:
    """Returns ONNX Runtime's checked call of nodes that compute `y` from NCHW inputs."""
    layouts = dict.fromkeys([*inputs, "y"], "NCHW")
    if is_blocked and (found := blocked_node(nodes, inputs, weights)):
        nodes, weights = [found[0]], found[1]
        layouts = {name: "NCHW" if x.shape[1] < BLOCK else BLOCKED for name, x in inputs.items()}
        layouts["y"] = BLOCKED
    # It describes a blocked tensor by its NCHW shape.
    fed = {name: in_layout(x, layouts[name]).reshape(x.shape) for name, x in inputs.items()}
    wanted = in_layout(expected, layouts["y"]).reshape(expected.shape)
    out = in_layout(np.full_like(expected, np.nan), "NCHW")
    call = onnx_call(nodes, fed, {"y": out}, weights, threads, OPSET)
    call()
    np.testing.assert_allclose(out, wanted, 1e-4, 1e-4, err_msg="ONNX Runtime")
    return lambda: (call(), fed, out)  # The session holds only the arrays' addresses.


def blocked_node(
    nodes: list[onnx.NodeProto], inputs: dict[str, np.ndarray], weights: dict[str, np.ndarray]
) -> tuple[onnx.NodeProto, dict[str, np.ndarray]] | None:
    """Returns the blocked node that ONNX Runtime fuses these into, if any, and its weights."""
    described = [helper.make_tensor_value_info(name, 1, x.shape) for name, x in inputs.items()]
    if "residual" in inputs:  # It fuses only a residual that a blocked node has made.
        pool = helper.make_node("MaxPool", ["residual"], ["shortcut"], kernel_shape=[1, 1])
        nodes = [pool, *nodes[:-1], helper.make_node("Add", ["z", "shortcut"], ["y"])]
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    result = helper.make_tensor_value_info("y", 1, None)
    graph = helper.make_graph(nodes, "peer", described, [result], constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", OPSET)])
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/fast.onnx", 3
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        graph = onnx.load(options.optimized_model_filepath).graph
    *_, node = (node for node in graph.node if not node.op_type.startswith("Reorder"))
    if node.domain != "com.microsoft.nchwc":
        return None
    node.input[0], node.output[0] = "x", "y"
    if "residual" in inputs:
        node.input[3] = "residual"
    return node, {one.name: numpy_helper.to_array(one) for one in graph.initializer}


def our_method(
    op: Operator, inputs: list[object], expected: np.ndarray, tune: float, **attrs: object
) -> Call:
    if tune:
        autotune.tune(op, *inputs, time=tune, progress=False, **attrs)
    out = in_layout(np.full_like(expected, np.nan), "NCHW")
    call = partial(op, *inputs, out=out, **attrs)
    np.testing.assert_allclose(call(), expected, 1e-4, 1e-4)
    return call


def conv_methods(layer: Conv, layout: str, threads: int, tune: float) -> dict[str, Call]:
    (channels, side, filters, kernel, stride, groups, epilogue), rng = (
        layer,
        np.random.default_rng(0),
    )
    x = rng.standard_normal((1, channels, side, side), np.float32)
    w = rng.standard_normal((filters, channels // groups, kernel, kernel), np.float32)
    w, bias = w * np.float32(3 / np.sqrt(w[0].size)), rng.standard_normal(filters, np.float32)
    attrs = {"stride": stride, "padding": kernel // 2, "groups": groups}
    expected = functional.conv2d(*map(torch.from_numpy, (x, w, bias)), **attrs).numpy()

    inputs, weights, addends = {"x": x}, {"w": w, "b": bias}, [registry.constant(bias)]
    sizes = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
    nodes = [helper.make_node("Conv", ["x", "w", "b"], ["z" if epilogue else "y"], **sizes)]
    if epilogue == "relu6":
        weights |= {"low": np.array(0, np.float32), "high": np.array(6, np.float32)}
        nodes.append(helper.make_node("Clip", ["z", "low", "high"], ["y"]))
        expected, attrs["activation"] = expected.clip(0, 6), epilogue
    elif epilogue:
        inputs["residual"] = rng.standard_normal(expected.shape, np.float32)
        nodes.append(helper.make_node("Add", ["z", "residual"], ["y"]))
        expected = expected + inputs["residual"]
        addends.append(in_layout(inputs["residual"], layout))

    in_ = "NCHW" if layout == BLOCKED and channels < BLOCK else layout
    packed = registry.constant(w.transpose(2, 3, 1, 0).copy() if layout == "NHWC" else w)
    arrays, attrs = [in_layout(x, in_), packed, *addends], attrs | {"out_layout": layout}
    return {
        "ours": our_method(
            ops.conv2d, arrays, in_layout(expected, layout), tune, layout=in_, **attrs
        ),
        "ONNX Runtime": onnx_method(nodes, inputs, weights, expected, layout != "NCHW", threads),
    }


def pool_methods(layer: Pool, layout: str, threads: int, tune: float) -> dict[str, Call]:
    kind, channels, side, window, stride, padding = layer
    x = np.random.default_rng(0).standard_normal((1, channels, side, side), np.float32)
    memory_format = torch.contiguous_format if layout == "NCHW" else torch.channels_last
    image = torch.from_numpy(x).contiguous(memory_format=memory_format)
    pytorch = partial(getattr(functional, f"{kind}_pool2d"), image, window, stride, padding)
    expected = pytorch().contiguous().numpy()

    sizes = {"kernel_shape": [window] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
    sizes |= {"count_include_pad": 1} if kind == "avg" else {}
    node = helper.make_node("MaxPool" if kind == "max" else "AveragePool", ["x"], ["y"], **sizes)
    op, attrs = getattr(ops, f"{kind}_pool2d"), {"window": window, "stride": stride}
    attrs |= {"padding": padding, "layout": layout}
    return {
        "ours": our_method(op, [in_layout(x, layout)], in_layout(expected, layout), tune, **attrs),
        "ONNX Runtime": onnx_method([node], {"x": x}, {}, expected, layout != "NCHW", threads),
        "PyTorch": pytorch,
    }


def print_table(table: str, layout: str, threads: int, args: argparse.Namespace) -> None:
    methods = pool_methods if table == "pools" else conv_methods
    peers = ["ONNX Runtime", "PyTorch"][: 2 if table == "pools" else 1]
    print_header(f"{table}, {layout}, µs, {format_threads(threads)}", "Ours", *peers, "Ratio")
    ratios, totals = [], np.zeros(1 + len(peers))
    for number, (layer, count) in enumerate(Counter(TABLES[table]).items(), 1):
        if args.rows and number not in args.rows:
            continue
        calls = methods(layer, BLOCKED if layout == "blocked" else layout, threads, args.time)
        samples = time_calls(calls, args.rounds, threads, args.turn)
        fastest = min((samples[peer] for peer in peers), key=lambda one: one.seconds)
        ratios.append(speedup(samples["ours"].rounds, fastest.rounds))
        times = np.array([samples[side].seconds * 1e6 for side in calls])
        totals += count * times
        print_row(layer, *(f"{time:.0f}" for time in times), f"{ratios[-1]:.2f}")
    print_row("Geometric mean", *[""] * len(totals), f"{statistics.geometric_mean(ratios):.2f}")
    if table == "mobilenet" and not args.rows:
        print_row("All 52", *(f"{time:.0f}" for time in totals), f"{totals[1] / totals[0]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, default=0, help="of tuning, a row; by default none")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    layouts = ["blocked", "NCHW", "NHWC"]
    parser.add_argument("--layouts", nargs="+", choices=layouts, default=layouts)
    parser.add_argument("--rows", type=int, nargs="+", help="by number, from 1")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--turn", type=float, default=0.01, help="a side's seconds in each round")
    args = parser.parse_args()
    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        registry.use_database(Path(folder, "mobilenet.db"))
        for threads in args.threads:
            tensorc.set_num_threads(threads)
            torch.set_num_threads(threads)
            for table in args.tables:
                for layout in args.layouts:
                    print_table(table, layout, threads, args)


if __name__ == "__main__":
    main()
