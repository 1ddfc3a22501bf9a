"""This benchmark times the untuned `ops.attention` on a CUDA GPU, beside PyTorch's SDPA."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
from attention_shapes import SHAPES, Shape
from common import print_header, print_row
from gpu_formulas import ROUNDS, device_timer, emulated_timer, open_torch

import ops
import registry
import tensorc
from autotune.measure.timing import speedup, time_interleaved

TOLERANCES = {"float16": 4e-3, "float32": 2e-5}
LARGE = Shape(32, 8, 4096, 4096, 128, causal=True)  # the others leave much of a large GPU idle
ROWS = [
    (LARGE, "float16"),
    (SHAPES[3]._replace(batch=16), "float16"),
    *((shape, "float16") for shape in SHAPES),
    (SHAPES[1], "float32"),
]
TINY_ROWS = [
    (Shape(2, 1, 40, 40, 16, causal=True), "float16"),
    (Shape(2, 1, 1, 40, 8, padding=3), "float32"),
]
COLUMNS = "Dtype", "Ours, µs", "PyTorch, µs", "Ratio"


def measure(shape: Shape, dtype: str, torch: ModuleType, emulate: bool) -> list[float]:
    """Checks one row, and returns our microseconds, PyTorch's, and the ratio."""
    inputs = [one if one.dtype == bool else one.astype(dtype) for one in shape.inputs()]
    tensors = [torch.from_numpy(one).to("cpu" if emulate else "cuda") for one in inputs]
    arrays = [tensorc.array(one, tensorc.cuda()) for one in inputs]
    out = tensorc.array(np.full_like(inputs[0], np.nan), tensorc.cuda())
    stream = None if emulate else torch.cuda.current_stream().cuda_stream
    kernel = ops.attention.kernel(*arrays, causal=shape.causal)
    calls = {
        "ours": partial(kernel, *arrays, out, stream=stream),
        "PyTorch": shape.sdpa(torch, tensors),
    }
    calls["ours"]()
    expected = calls["PyTorch"]().cpu().numpy()
    np.testing.assert_allclose(out.numpy(), expected, 0, TOLERANCES[dtype])
    timer, rounds = (emulated_timer, 1) if emulate else (device_timer, ROUNDS)
    samples = time_interleaved({key: timer(torch, calls[key]) for key in calls}, rounds=rounds)
    ours, theirs = samples["ours"], samples["PyTorch"]
    return [ours.seconds * 1e6, theirs.seconds * 1e6, speedup(ours.rounds, theirs.rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="after which no row starts")
    parser.add_argument("--emulate", action="store_true", help="try this script, on tiny sizes")
    args = parser.parse_args()
    deadline, succeeded = time.monotonic() + args.seconds, True
    torch = open_torch("gpu_attention", args.emulate)
    print_header("Heads/KV heads×queries×keys×size", *COLUMNS, labels=2)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        registry.use_database(Path(folder) / "autotune.db")
        for at, (shape, dtype) in enumerate(TINY_ROWS if args.emulate else ROWS):
            if at and time.monotonic() > deadline:
                print_row(shape, dtype, "no time was left", "", "")
                continue
            try:
                row = measure(shape, dtype, torch, args.emulate)
            except Exception as error:  # a GPU's time is dear, so the other rows still run
                print_row(shape, dtype, f"failed: {' '.join(str(error).split())}", "", "")
                succeeded = False
            else:
                print_row(shape, dtype, *(f"{value:.4g}" for value in row))
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
