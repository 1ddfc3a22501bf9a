"""This benchmark times `jit` on the sixteen formulas on a CUDA GPU, beside torch.compile."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np
from common import Call, print_header, print_row
from numpy_formulas import FORMULAS, Formula, fault

import autotune
import registry
import tensorc
from autotune.measure.timing import Timer, speedup, time_interleaved
from tensorc import TensorcError

PEER = "torch.compile"
ROUNDS = 15
CALLS = 20  # in a turn
DELAY_CYCLES = 40_000_000  # about 20 ms, which is time enough to queue a turn's calls
MEASURING_SECONDS = 2.0  # what a row takes after its tuning
MIN_TUNING_SECONDS = 4.0  # less would go on starting the workers


def device_timer(torch: ModuleType, call: Call) -> Timer:
    """Returns a timer of the GPU's own time. Most of these kernels take less than a launch does."""

    def take_turn() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(DELAY_CYCLES)  # The calls wait behind this, and then run back to back.
        call()
        start.record()
        for _ in range(CALLS):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / CALLS

    return take_turn


def emulated_timer(torch: ModuleType, call: Call) -> Timer:
    def take_turn() -> float:
        started = time.perf_counter()
        call()
        tensorc.cuda().sync()
        return time.perf_counter() - started

    return take_turn


def measure(
    formula: Formula, torch: ModuleType, deadline: float, args: argparse.Namespace
) -> dict[str, float]:
    """Checks and times one row, which is tuned until the deadline if there is time."""
    inputs, expected = formula.inputs(), formula.expected()
    tensors = [torch.from_numpy(one).to("cpu" if args.emulate else "cuda") for one in inputs]
    backend = "eager" if args.emulate else "inductor"
    compiled = torch.compile(formula.function, dynamic=False, fullgraph=True, backend=backend)
    calls: dict[str, Call] = {PEER: partial(compiled, torch, *tensors)}
    if wrong := fault(calls[PEER]().cpu(), expected):
        raise TensorcError(f"{PEER} {wrong}")

    op = registry.jit(formula.using(np), name=formula.name)
    arrays = [tensorc.array(one, tensorc.cuda()) for one in inputs]
    kernels, found = {"untuned": op.kernel(*arrays)}, {}
    seconds = deadline - time.monotonic() - MEASURING_SECONDS
    if args.trials and seconds >= MIN_TUNING_SECONDS:
        tuned = autotune.tune(op, *arrays, trials=args.trials, time=seconds, progress=False)
        kernels["tuned"], found["trials"] = op.kernel(*arrays), tuned.trials

    stream = None if args.emulate else torch.cuda.current_stream().cuda_stream
    dtype = np.float32 if expected.dtype.kind == "f" else expected.dtype
    for name, kernel in kernels.items():
        out = tensorc.array(np.full(expected.shape, -1, dtype), tensorc.cuda())
        calls[name] = partial(kernel, *arrays, out, stream=stream)
        calls[name]()
        if wrong := fault(out.numpy(), expected):
            raise TensorcError(f"the {name} kernel {wrong}")

    timer, rounds = (emulated_timer, 1) if args.emulate else (device_timer, ROUNDS)
    samples = time_interleaved(
        {key: timer(torch, one) for key, one in calls.items()}, rounds=rounds
    )
    found |= {f"{name}, µs": one.seconds * 1e6 for name, one in samples.items()}
    for name in kernels:
        found[f"{name} ratio"] = speedup(samples[name].rounds, samples[PEER].rounds)
    return found


def print_rows(
    names: Sequence[str], torch: ModuleType, deadline: float, args: argparse.Namespace
) -> bool:
    """Prints each row as it ends, and tells whether none failed."""
    ratios = "untuned ratio", "tuned ratio"
    columns = "trials", "untuned, µs", "tuned, µs", f"{PEER}, µs", *ratios
    print_header("Formula", *(one if PEER in one else one.capitalize() for one in columns))
    rows, succeeded = [], True
    for at, name in enumerate(names):
        if at and time.monotonic() > deadline:
            print_row(name, "no time was left", *[""] * (len(columns) - 1))
            continue
        share = (deadline - time.monotonic()) / (len(names) - at)
        try:
            rows.append(row := measure(FORMULAS[name], torch, time.monotonic() + share, args))
        except Exception as error:  # a GPU's time is dear, so the other rows still run
            print_row(name, f"failed: {' '.join(str(error).split())}", *[""] * (len(columns) - 1))
            succeeded = False
        else:
            print_row(name, *(f"{row[key]:.3g}" if key in row else "–" for key in columns))
    values = [[row[key] for row in rows if key in row] for key in ratios]
    means = [f"{statistics.geometric_mean(v):.3g} of {len(v)}" if v else "–" for v in values]
    print_row("Geometric mean", *[""] * (len(columns) - len(ratios)), *means)
    return succeeded


def open_torch(script: str, emulate: bool) -> ModuleType:
    """Returns PyTorch and prints what it runs on, or exits if that or the GPU is missing."""
    os.environ |= {"AUTOTUNE_SHIPPED_RECORDS": "0", "TENSORC_EMULATE": str(int(emulate))}
    try:
        target = tensorc.Target("cuda")
        target.check_runs_here()
    except TensorcError as error:
        sys.exit(f"{script}: {error}")
    torch = import_module("torch") if find_spec("torch") else None
    if not (torch and (emulate or torch.cuda.is_available())):
        sys.exit(f"{script}: install PyTorch with CUDA, to compare with")
    torch.backends.cuda.matmul.allow_tf32 = False  # we multiply in float32, and so must it

    warning = "EMULATED, so these figures say nothing about a GPU. " if emulate else ""
    print(f"\n{warning}{target.device_name}; PyTorch {torch.__version__}, TF32 off")
    return torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--seconds",
        type=float,
        default=400,
        help="after which no row starts; tuning gets any spare",
    )
    add("--trials", type=int, default=64, help="at most, for each row; 0 for no tuning")
    add("--rows", nargs="+", choices=FORMULAS, default=list(FORMULAS), metavar="FORMULA")
    add("--emulate", action="store_true", help="try this script out, beside PyTorch on the CPU")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    torch = open_torch("gpu_formulas", args.emulate)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        registry.use_database(Path(folder) / "autotune.db")
        sys.exit(0 if print_rows(args.rows, torch, deadline, args) else 1)


if __name__ == "__main__":
    main()
