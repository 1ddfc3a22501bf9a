"""This benchmark tunes `gemm` on a CUDA GPU, and times each algorithm's best beside cuBLAS.

It starts from an empty database and the shipped records. A child process does the timing, so that
a kernel that hangs or faults costs only its row.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import add_records, print_header, print_row
from gpu_peers import Matmul, cublas, numpy_peer
from workloads import Data, Row

import autotune
import ops
import tensorc
from autotune.measure.timing import Samples, batch_timer, speedup, time_interleaved
from autotune.tuner.history import failures_by_cause
from registry.params import describe, params_key
from registry.selection import untuned
from registry.store import Record, Store, Trial, Workload, shipped_records
from registry.variant import NO_THREADS
from tensorc import Target, TensorcError
from tensorc.runtime import Artifact, load
from tensorc.support.worker import Worker


class Case(NamedTuple):
    shape: tuple[int, int, int]  # M, K and N
    dtype: str
    weight: float = 1.0  # for its share of the time
    shows_untuned: bool = False

    @property
    def row(self) -> Row:
        out_dtype = "int32" if self.dtype == "int8" else self.dtype
        return Row("gemm", (), *self.shape, self.dtype, out_dtype)


# Each takes longer than a launch from Python does.
CASES = [
    Case((4096, 4096, 4096), "float16", 3.0),
    Case((4096, 4096, 4096), "bfloat16", 2.2),
    Case((2048, 2048, 2048), "float16", 1.8),
    Case((256, 4096, 8192), "float16", 2.0),
    Case((4096, 4096, 4096), "int8", 1.8),
    Case((2047, 2049, 4095), "float16", 1.4, shows_untuned=True),
    Case((4096, 4096, 4096), "float32", 0.2),
    Case((1024, 1024, 1024), "float32", 0.2),
]
EMULATED_CASES = [Case((32, 32, 32), "int8"), Case((33, 17, 35), "float16", shows_untuned=True)]
UNTUNED = "Untuned"
COLUMNS = (UNTUNED, "warpgroups", "tma")

MIN_TUNING_SECONDS = 15.0  # less would go on starting the workers, and on the expected results
MEASURING_SECONDS = 6.0  # what a row takes besides its tuning
MEASURING_LIMIT = 40.0
ROUNDS = 15
TURN_SECONDS = 0.02  # short, since a GPU's clock follows its temperature and its power


class Timed(NamedTuple):
    ours: list[Samples]
    theirs: Samples
    peer: str


class Bench:
    """A Bench checks and times kernels beside the peer, in the child process."""

    def __init__(self, emulate: bool) -> None:
        self._peer = numpy_peer if emulate else cublas()

    def time(self, row: Row, artifacts: Sequence[tuple[str, Artifact]]) -> Timed:
        data = Data(row)
        x, y = (tensorc.array(one, tensorc.cuda()) for one in (data.a, data.b))

        def ours(name: str, artifact: Artifact) -> Matmul:
            kernel, z = load(artifact), tensorc.array(np.zeros_like(data.c), tensorc.cuda())
            timer = kernel.time_evaluator
            return Matmul(name, lambda calls: calls * timer(number=calls)(x, y, z).mean, z.numpy)

        if not (ways := self._peer(data.a, data.b)):
            raise TensorcError(f"only PyTorch reaches cuBLAS for {row.dtype}")
        peer = ways[0] if len(ways) == 1 else ways[_fastest(_time(ways, rounds=3))]
        matmuls = [*(ours(*one) for one in artifacts), peer]
        *samples, theirs = _time(matmuls, ROUNDS)
        for matmul in matmuls:
            if fault := data.fault(matmul.result()):
                raise TensorcError(f"{matmul.name} is {fault}")
        return Timed(samples, theirs, peer.name)


def _time(matmuls: Sequence[Matmul], rounds: int) -> list[Samples]:
    timers = {at: batch_timer(one.run, TURN_SECONDS) for at, one in enumerate(matmuls)}
    return list(time_interleaved(timers, rounds=rounds).values())


def _fastest(samples: Sequence[Samples]) -> int:
    return min(range(len(samples)), key=lambda at: samples[at].seconds)


def contenders(store: Store, workload: Workload) -> list[Trial]:
    """Returns the winner, each column's best, and any shipped config that the tuner didn't try."""
    best: dict[str, Trial] = {}
    for trial in store.ranked(workload):
        if not best or trial.template in COLUMNS:
            best.setdefault(trial.template, trial)
    tried = {params_key([one.template, dict(one.config)]) for one in store.trials(workload)}
    shipped = shipped_records().ranked(workload)
    untried = [one for one in shipped if params_key([one.template, dict(one.config)]) not in tried]
    return [*best.values(), *untried]


class Table:
    """A Table measures rows, and prints them at the end, clear of the tuner's own output."""

    def __init__(self, bench: Worker[Bench], store: Store, args: argparse.Namespace) -> None:
        self._bench, self._store, self._args = bench, store, args
        self._rows: list[list[object]] = []
        self._notes: list[str] = []
        self._peers: dict[str, list[str]] = {}  # the dtypes of each

    def measure_all(self, cases: Sequence[Case], deadline: float) -> bool:
        """Returns whether nothing failed."""
        succeeded = True
        for at, case in enumerate(cases):
            spare = deadline - time.monotonic() - MEASURING_SECONDS * (len(cases) - at)
            share = spare * case.weight / sum(later.weight for later in cases[at:])
            # When time is short, the first rows get enough to be tuned and the rest get none.
            seconds = max(share, min(spare, MIN_TUNING_SECONDS)) if case.weight >= 1 else share
            try:
                self._measure(case, seconds)
            except Exception as error:  # a GPU's time is dear, so the other rows still run
                self._notes.append(f"{case.row.name} FAILED: {' '.join(str(error).split())}")
                self._bench.replace()  # a context that has faulted fails all that follows
                succeeded = False
        return succeeded

    def _measure(self, case: Case, seconds: float) -> None:
        values = {"dtype": case.dtype, **dict(zip("MKN", case.shape, strict=True))}
        variant, sizes = ops.gemm.resolve_sizes(values, Target("cuda"))
        workload, store, row = variant.workload(sizes, NO_THREADS), self._store, case.row
        if seconds >= MIN_TUNING_SECONDS:
            limits = {"time": seconds, "trials": self._args.trials}
            autotune.tune(ops.gemm, values, target="cuda", db=store.location, **limits)
        searched = [trial for trial in store.trials(workload) if not trial.final_round]

        trials = contenders(store, workload)
        kernels = [
            (t.template, variant.compiled(variant.candidate(t, sizes), sizes)) for t in trials
        ]
        if case.shows_untuned or not trials:
            default = untuned(variant, sizes)
            kernels.append((UNTUNED, variant.compiled(default.candidate, default.fixed)))
        artifacts = [(name, compilation.artifact()) for name, compilation in kernels]
        timed = self._bench.call(Bench.time, row, artifacts, timeout=MEASURING_LIMIT)

        def rate(samples: Samples) -> str:
            return f"{row.flop / samples.seconds / 1e12:.4g}"

        names = [name for name, _ in kernels]
        slowest_first = sorted(zip(names, timed.ours, strict=True), key=lambda x: -x[1].seconds)
        cells = {  # of two with one name, the faster stays
            name: f"{rate(ours)} ({speedup(ours.rounds, timed.theirs.rounds):.2f})"
            for name, ours in slowest_first
        }
        winner = slowest_first[-1][0]
        labels = "×".join(map(str, case.shape)), case.dtype, winner, len(searched)
        columns = [cells.get(name, "–") for name in (*COLUMNS, winner)]
        self._rows.append([*labels, *columns, rate(timed.theirs)])
        self._peers.setdefault(timed.peer, []).append(case.dtype)
        self._note_trials(row, trials, store.trials(workload))
        if trials and self._args.records:
            best = trials[_fastest(timed.ours[: len(trials)])]
            add_records(self._args.records, [Record(workload, best)])

    def _note_trials(self, row: Row, best: Sequence[Trial], every: Sequence[Trial]) -> None:
        notes = [f"{trial.template} {describe(trial.config)}" for trial in best]
        for count, one in failures_by_cause(every):
            why = (one.error or "").partition("\n")[0]
            notes.append(f"{count} {one.status}, as {one.template} {describe(one.config)}: {why}")
        self._notes += [f"{row.name}: {note}" for note in notes]

    def print(self) -> None:
        print(*(f"- {note}" for note in self._notes), sep="\n")
        peer = "NumPy" if self._args.emulate else "cuBLAS"
        warning = (
            "EMULATED, so these figures say nothing about a GPU. " if self._args.emulate else ""
        )
        print(f"\n{warning}{Target('cuda').device_name}; TFLOP/s, and in brackets ours over {peer}")
        print_header("M×K×N", "Dtype", "Winner", "Trials", *COLUMNS, "Best", peer, labels=3)
        for row in self._rows:
            print_row(*row)
        print()
        for name, dtypes in self._peers.items():
            print(f"For {', '.join(dict.fromkeys(dtypes))}, the peer is {name}.")
        if self._args.records and self._args.records.exists():
            print(f"The winners' records are in {self._args.records}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=300, help="to aim for; a row is tuned in what is left")
    add("--trials", type=int, help="at most, for each row")
    add("--rows", type=int, nargs="+", metavar="N", help="which, counted from 1")
    add("--records", type=Path, help="add the winners to this JSON Lines file")
    add("--emulate", action="store_true", help="try this script out: tiny sizes, beside NumPy")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    cases: Mapping[int, Case] = dict(enumerate(EMULATED_CASES if args.emulate else CASES, 1))
    if not set(args.rows or ()) <= cases.keys():
        parser.error(f"the rows are 1 to {len(cases)}")

    os.environ["TENSORC_EMULATE"] = str(int(args.emulate))
    try:
        Target("cuda").check_runs_here()
    except TensorcError as error:
        sys.exit(f"gpu_gemm: {error}")

    with (
        tempfile.TemporaryDirectory() as folder,
        Store(Path(folder) / "autotune.db") as store,
        Worker(Bench, args.emulate) as bench,
    ):
        try:
            bench.wait_ready()
        except TensorcError as error:
            sys.exit(f"gpu_gemm: {error}")
        table = Table(bench, store, args)
        try:
            succeeded = table.measure_all([cases[at] for at in args.rows or cases], deadline)
        finally:  # Ctrl-C keeps the rows so far
            table.print()
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
