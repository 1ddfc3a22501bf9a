"""This benchmark times `jit` on plain formulas, beside NumPy, PyTorch, torch.compile and jax.jit.

It then times their first calls from a cold start, and two plain computes beside the built-ins.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import plain_computes
from common import Call, format_threads, keep_freed_memory, print_header, print_row
from numpy_formulas import FORMULAS, Formula, fault
from peers import isa_handicaps
from threadpoolctl import threadpool_limits

import autotune
import registry
import tensorc
from autotune.measure.timing import function_timer, speedup, time_interleaved

TURN_SECONDS = 0.015
SECONDS_EACH = 0.7  # after which a slow contender sits out a row's remaining rounds
OURS = ("Tuned", "Tuned, allocating", "Untuned", "Untuned, allocating", "Generic")
PARTS = ("times", "cold", "computes")

COLD_CALL = """
import sys, time
from numpy_formulas import FORMULAS, fault, np
formula = FORMULAS[sys.argv[1]]
inputs, started = formula.inputs(), time.perf_counter()
from registry import jit
imported = time.perf_counter()
result = jit(formula.using(np), name=formula.name)(*inputs)
print(time.perf_counter() - imported, imported - started)
sys.exit(fault(result, formula.expected()))
"""


def numpy_call(formula: Formula, inputs: Sequence[np.ndarray], threads: int) -> Call:
    return partial(formula.function, np, *inputs)


def torch_call(
    formula: Formula, inputs: Sequence[np.ndarray], threads: int, compiled: bool = False
) -> Call:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    function = formula.function
    if compiled:
        function = torch.compile(function, dynamic=False, fullgraph=True)
    return partial(function, torch, *map(torch.tensor, inputs))


def jax_call(formula: Formula, inputs: Sequence[np.ndarray], threads: int) -> Call:
    import jax

    function, arrays = jax.jit(formula.using(jax.numpy)), list(map(jax.device_put, inputs))
    return lambda: function(*arrays).block_until_ready()


class Peer(NamedTuple):
    name: str
    package: str
    call: Callable[[Formula, Sequence[np.ndarray], int], Call]


PEERS = {
    "numpy": Peer("NumPy", "numpy", numpy_call),
    "torch": Peer("PyTorch", "torch", torch_call),
    "inductor": Peer("torch.compile", "torch", partial(torch_call, compiled=True)),
    "jax": Peer("jax.jit", "jax", jax_call),
}


def hold_to(threads: int) -> None:
    """Holds a new process to this many threads, before it loads PyTorch or JAX."""
    if hasattr(os, "sched_setaffinity"):  # XLA has a thread for each core that it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ |= {
        "JAX_PLATFORMS": "cpu",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",  # which would only add a wait for another thread
        "OMP_NUM_THREADS": str(threads),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # or its workers start up during the timing
    }
    keep_freed_memory()
    threadpool_limits(threads)
    tensorc.set_num_threads(threads)


def our_calls(
    formula: Formula, inputs: Sequence[np.ndarray], is_tuned: bool
) -> tuple[dict[str, Call], np.ndarray]:
    """Returns our contenders, and the array that those write which allocate nothing."""
    # Records go by an operator's name, so only the first has any.
    tuned, untuned, generic = (
        registry.jit(formula.using(np), name=formula.name + suffix)
        for suffix in ("", "_untuned", "_generic")
    )
    out = untuned(*inputs)
    calls: dict[str, Call] = {}
    for name, op in (
        [("Tuned", tuned), ("Untuned", untuned)] if is_tuned else [("Untuned", untuned)]
    ):
        calls[name] = partial(op, *inputs, out=out)
        calls[f"{name}, allocating"] = partial(op, *inputs)
    with patch("registry.variant.MAX_SPECIALISED_SHAPES", 0):  # as after an operator's first shapes
        generic(*inputs, out=out)
    return calls | {"Generic": partial(generic, *inputs, out=out)}, out


def measure(name: str, threads: int, database: Path, args: argparse.Namespace) -> dict[str, Any]:
    """Checks and times one row, in a process that `hold_to` has set up."""
    registry.use_database(database)
    formula, notes = FORMULAS[name], []
    inputs, expected = formula.inputs(), formula.expected()
    ours, out = our_calls(formula, inputs, is_tuned=args.trials > 0)
    for contender, call in ours.items():
        out[...] = np.nan if out.dtype.kind == "f" else -1
        if wrong := fault(call(), expected):
            raise AssertionError(f"{name}: {contender} {wrong}")
    theirs = {}
    for peer in map(PEERS.__getitem__, args.peers):
        call = peer.call(formula, inputs, threads)
        if wrong := fault(call(), expected):
            notes.append(f"{name}: {peer.name} doesn't count, as it {wrong}.")
        else:
            theirs[peer.name] = call

    timers = {key: function_timer(call, TURN_SECONDS) for key, call in (ours | theirs).items()}
    # Even on one thread, XLA's worker may still be spinning when the next turn starts.
    samples = time_interleaved(timers, rounds=args.rounds, seconds_each=SECONDS_EACH, pause=True)
    fastest = samples[min(theirs, key=lambda peer: samples[peer].seconds)]
    if any(samples[contender].is_contended for contender in ours):
        notes.append(f"{name}, {format_threads(threads)}: other work disturbed the timing.")
    return {
        "name": name,
        "seconds": {key: one.seconds for key, one in samples.items()},
        "ratios": {key: speedup(samples[key].rounds, fastest.rounds) for key in ours},
        "notes": notes,
    }


def time_formulas(threads: int, folder: Path, args: argparse.Namespace) -> list[dict[str, Any]]:
    """Tunes each row here, on every core, and has it timed in a process with only `threads`."""
    database, rows = folder / f"{threads}.db", []
    ours = [name for name in OURS if args.trials or not name.startswith("Tuned")]
    timed = [ours[0], *(PEERS[peer].name for peer in args.peers)]
    title = format_threads(threads).capitalize()
    print_header(title, *(f"{name}, ms" for name in timed), *ours)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, hold_to, (threads,)) as timer:
        for name in args.rows:
            if args.trials:
                op, inputs = (
                    registry.jit(FORMULAS[name].using(np), name=name),
                    FORMULAS[name].inputs(),
                )
                options = {"trials": args.trials, "threads": threads, "db": database}
                tuned = autotune.tune(op, *inputs, progress=False, **options)
            rows.append(row := timer.submit(measure, name, threads, database, args).result())
            if args.trials:
                row |= {"config": tuned.config, "trials": tuned.trials}
                row["notes"] += [f"{name}: {n} trials failed: {t.error}" for n, t in tuned.failures]
            times = [row["seconds"].get(key, np.nan) * 1e3 for key in timed]
            ratios = [f"{row['ratios'][key]:.2f}" for key in ours]
            print_row(name, *(f"{time:.3f}" for time in times), *ratios)

    ratios = [{row["name"]: row["ratios"][key] for row in rows} for key in ours]
    means = [f"**{statistics.geometric_mean(one.values()):.2f}**" for one in ratios]
    worst = [f"{min(one.values()):.2f} ({min(one, key=one.__getitem__)})" for one in ratios]
    print_row("**Geometric mean**", *[""] * len(timed), *means)
    print_row("Worst row", *[""] * len(timed), *worst)
    print("", *(note for row in rows for note in row["notes"]), sep="\n")
    return rows


def time_cold_calls(names: Sequence[str]) -> dict[str, list[float]]:
    """Times each first call in a new process, with an empty kernel cache and no database."""
    print_header("Cold start, s", "First call", "Importing `jit`")
    seconds = {}
    for name in names:
        with tempfile.TemporaryDirectory() as empty:
            env = os.environ | {"TENSORC_CACHE_DIR": empty, "AUTOTUNE_DB": f"{empty}/none.db"}
            command = [sys.executable, "-c", COLD_CALL, name]
            printed = subprocess.check_output(command, cwd=Path(__file__).parent, env=env)
        seconds[name] = list(map(float, printed.split()))
        print_row(name, *(f"{one:.2f}" for one in seconds[name]))
    medians = map(statistics.median, zip(*seconds.values(), strict=True))
    print_row("**Median**", *(f"**{one:.2f}**" for one in medians))
    return seconds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--rows", nargs="+", choices=FORMULAS, default=list(FORMULAS), metavar="FORMULA")
    add("--threads", type=int, nargs="+", default=[1, 2], help="the computes take only the first")
    add("--trials", type=int, default=64, help="for each row; 0 leaves out the tuned columns")
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--rounds", type=int, default=9)
    add("--keep", type=Path, metavar="DIR", help="keep the trials here, and resume from them")
    add("--json", type=Path)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    os.environ["AUTOTUNE_SHIPPED_RECORDS"] = "0"
    args.peers = [peer for peer in args.peers if find_spec(PEERS[peer].package)] or ["numpy"]
    notes = [f"{peer.name} is in no ratio." for key, peer in PEERS.items() if key not in args.peers]
    notes += isa_handicaps()
    packages = dict.fromkeys(PEERS[peer].package for peer in args.peers)
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    print(f"{tensorc.Target().device_name}; {versions}", *notes, sep="\n")

    results: dict[str, object] = {"handicaps": notes}
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if "times" in args.parts:
            print("The last columns are our speed against the fastest peer.")
            results["times"] = {count: time_formulas(count, folder, args) for count in args.threads}
        if "cold" in args.parts:
            results["cold"] = time_cold_calls(args.rows)
        if "computes" in args.parts:
            options = args.threads[0], args.trials, args.rounds
            results["computes"] = plain_computes.compare(folder, *options)
    print("", *notes, sep="\n")
    if args.json:
        args.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
