"""This times inference through `torch.compile`, beside eager PyTorch and Inductor with freezing."""

import argparse
import os
import statistics
import sys
import tempfile
import time
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
import torch._inductor.config
from common import Call, format_threads, print_header, print_row, time_calls
from torch.utils._pytree import tree_leaves
from torch_modules import CASES, Case, with_inputs

import registry
from autotune.measure.timing import speedup

TOLERANCE = 1e-4  # of an output's RMS error, over its RMS
TURN_SECONDS = 0.1
EAGER, INDUCTOR = PEERS = "Eager", "Inductor"


def label(budget: float) -> str:
    return f"Tuned for {budget:g} s" if budget else "Untuned"


def compiled(case: Case, backend: str, **options: float) -> tuple[Call, float]:
    """Returns a call of the compiled module, and the seconds that its first one took."""
    # Each has weights of its own, so that none finds another's in the cache, or watches its reads.
    module = torch.compile(deepcopy(case.module), backend=backend, options=options or None)
    started = time.perf_counter()
    with torch._inductor.config.patch(freezing=backend == "inductor"):
        case.call(module)
    return partial(case.call, module), time.perf_counter() - started


def checked_error(case: Case, who: str, got: object, expected: object) -> float:
    """Returns the largest of the outputs' RMS errors over their RMS, or exits if it is large."""
    errors = [
        float((a - b).norm() / b.norm()) if a.shape == b.shape else float("inf")
        for a, b in zip(tree_leaves(got), tree_leaves(expected), strict=True)
    ]
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"{case.label}: {who} is off by {errors} of the outputs' RMS")
    return max(errors)


def compare(
    case: Case, threads: int, args: argparse.Namespace
) -> tuple[dict[str, float], dict[str, float]]:
    """Checks and times a case, and prints its row. Returns our ratios, and the compile times."""
    torch.compiler.reset()
    torch.set_num_threads(threads)  # Our kernels follow it.
    expected = case.call(case.module)
    built = {INDUCTOR: compiled(case, "inductor")} if INDUCTOR in args.peers else {}
    for budget in sorted(args.time):  # Untuned is first, so that it finds no records.
        built[label(budget)] = compiled(case, "autotune", **{"time": budget} if budget else {})
    calls = {EAGER: partial(case.call, case.module)} | {who: one[0] for who, one in built.items()}
    with torch.compiler.set_stance("fail_on_recompile"):
        errors = {who: checked_error(case, who, calls[who](), expected) for who in built}
        samples = time_calls(calls, args.rounds, threads, TURN_SECONDS)
    ratios = {
        who: min(speedup(samples[who].rounds, samples[peer].rounds) for peer in args.peers)
        for who in calls
        if who not in PEERS
    }
    is_busy = any(one.is_contended for one in samples.values())
    print_row(
        case.label + " (on a busy machine)" * is_busy,
        threads,
        *(f"{samples[who].seconds * 1e3:.3f}" for who in calls),
        *(f"{ratio:.2f}" for ratio in ratios.values()),
        f"{max(errors[who] for who in ratios):.0e}",
    )
    return ratios, {who: seconds for who, (_, seconds) in built.items()}


def start_compilers(args: argparse.Namespace) -> list[float]:
    """Returns the seconds of a process's first compiles, which load and probe their tools."""
    case = with_inputs("", torch.nn.Tanh(), torch.randn(64))
    compiled(case, "aot_eager")  # Both share Dynamo and AOTAutograd.
    backends = ["inductor"] * (INDUCTOR in args.peers) + ["autotune"]
    return [compiled(case, backend)[1] for backend in backends]


def run(args: argparse.Namespace, folder: Path) -> None:
    is_cold = not any(folder.iterdir())
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    os.environ["TENSORC_CACHE_DIR"] = str(folder / "tensorc")
    starts = start_compilers(args)

    ours = [label(budget) for budget in sorted(args.time)]
    times = [f"{who}, ms" for who in (*args.peers, *ours)]
    print_header("Module", "Threads", *times, *(f"Ratio, {one.lower()}" for one in ours), "Error")
    ratios: dict[int, list[dict[str, float]]] = {threads: [] for threads in args.threads}
    costs = {}
    for name in args.rows:
        torch.manual_seed(0)
        case = CASES[name]()
        for threads in args.threads:
            with tempfile.TemporaryDirectory() as records:
                registry.use_database(f"{records}/records.db")
                row, seconds = compare(case, threads, args)
            ratios[threads].append(row)
            costs.setdefault(case.label, seconds)

    print_header("Ratio to the faster peer", "Threads", "Geometric mean", "Minimum")
    for who in ours:
        for threads, rows in ratios.items():
            column = [row[who] for row in rows]
            print_row(
                who, threads, f"{statistics.geometric_mean(column):.2f}", f"{min(column):.2f}"
            )

    caches = "empty caches" if is_cold else f"the caches in {folder}"
    print(f"\nFirst calls on {format_threads(args.threads[0])}, with tracing, from {caches}.")
    print_header("Module", *(f"{who}, s" for who in (*args.peers[1:], *ours)))
    print_row("Once in a process", *(f"{one:.1f}" for one in starts), *[""] * (len(ours) - 1))
    for name, seconds in costs.items():
        print_row(name, *(f"{one:.1f}" for one in seconds.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=CASES, default=list(CASES))
    add("--threads", type=int, nargs="+", default=[1, 2])
    add("--time", type=float, nargs="+", default=[0, 10], help="seconds to tune; 0 is untuned")
    add("--keep", type=Path, help="keep both compilers' caches here, and use what they have")
    add("--no-inductor", action="store_true", help="compare with eager PyTorch alone")
    add("--rounds", type=int, default=9)
    args = parser.parse_args()
    args.peers = PEERS[:1] if args.no_inductor else PEERS

    print(f"torch {torch.__version__}")
    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    # A region that fails to compile only warns, and would be timed as PyTorch's.
    warnings.filterwarnings("error", "PyTorch runs a region", RuntimeWarning)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        folder = (args.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        run(args, folder)


if __name__ == "__main__":
    main()
