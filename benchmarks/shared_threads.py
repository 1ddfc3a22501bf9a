"""This script times our kernels, alone and among PyTorch's, on our threads and on PyTorch's."""

import argparse

import numpy as np
import torch
from common import Call, print_header, print_row
from onnx import TensorProto, helper, numpy_helper

import autotune
import ops
import registry
from autotune.measure.timing import Timer, function_timer, time_interleaved
from tensorc.runtime import share_with_torch
from tensorc.runtime.cpu.library import native_function
from tensorc.runtime.cpu.torch_team import Team, torch_team

LAYERS = 8


def alternating(rows: int, width: int) -> Call:
    """Returns layers that each have our `dense`, and then PyTorch's GELU and layer norm."""
    weights = [registry.constant(weight(width)) for _ in range(LAYERS)]
    start = torch.randn(rows, width)

    def run() -> None:
        x = start
        for w in weights:
            x = torch.as_tensor(ops.dense(x, w))
            x = torch.layer_norm(torch.nn.functional.gelu(x), [width])

    return run


def one_kernel(rows: int, width: int) -> Call:
    x, w = np.ones((rows, width), "float32"), registry.constant(weight(width))
    out = np.empty_like(x)
    return lambda: ops.dense(x, w, out=out)


def whole_model(rows: int, width: int) -> Call:
    """Returns the dense layers alone, as one compiled model."""
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(LAYERS)]
    weights = [numpy_helper.from_array(weight(width), f"w{i}") for i in range(LAYERS)]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, (rows, width))]
        for name in ("x0", f"x{LAYERS}")
    ]
    model = autotune.compile(helper.make_model(helper.make_graph(nodes, "dense", *ends, weights)))
    inputs = {"x0": np.ones((rows, width), "float32")}
    return lambda: model.run(inputs)


def weight(width: int) -> np.ndarray:
    return np.random.default_rng().standard_normal((width, width), "float32") / width**0.5


CASES = {
    "Alternating, 128×384": (alternating, 128, 384),
    "Alternating, 512×768": (alternating, 512, 768),
    "One kernel of ours, 128×384": (one_kernel, 128, 384),
    "One kernel of ours, 1×576": (one_kernel, 1, 576),
    "A model of ours, 128×384": (whole_model, 128, 384),
    "A model of ours, 1×576": (whole_model, 1, 576),
}


def timer_on(team: Team, call: Call) -> Timer:
    timer = function_timer(call)

    def timed() -> float:
        native_function("tensorc_set_team")(*team)
        return timer()

    return timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    share_with_torch()
    teams = {"Our own pool": Team(torch_team().size), "PyTorch's threads": torch_team()}
    print_header("Case", *(f"{name} (µs)" for name in teams), "Speed-up")
    for case, (make, *sizes) in CASES.items():
        call = make(*sizes)
        call()
        timers = {name: timer_on(team, call) for name, team in teams.items()}
        times = time_interleaved(timers, rounds=args.rounds, pause=True)
        own, shared = (one.seconds for one in times.values())
        print_row(case, f"{own * 1e6:,.1f}", f"{shared * 1e6:,.1f}", f"{own / shared:.2f}×")


if __name__ == "__main__":
    main()
