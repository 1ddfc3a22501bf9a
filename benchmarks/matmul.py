"""Tunes each row of a list from an empty database, and times it beside the other libraries."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import report
from ceilings import Ceilings, measure_ceilings
from peers import NUMPY, Peer, best_way, installed_peers, versions
from report import CONSTANT_B, Measured
from shipping import ship, winners
from threadpoolctl import threadpool_limits
from timing import interleaved, settle, speedup
from workloads import Call, Data, Row, read_rows

import autotune
import ops
import registry
import tensorc
from registry.store import Record

ROUNDS = 8
DEFAULT_ROUNDS = 4
TURN_SECONDS = 0.03


def our_call(row: Row, data: Data) -> Call:
    kernel = getattr(ops, row.op).kernel(data.a, data.b, **row.attrs)
    call = partial(kernel, data.a, data.b, data.c)
    data.check(f"our kernel for {row.name}", call)
    return call


def call_with_constant_b(row: Row, data: Data) -> Call:
    kernel = registry.with_constants(getattr(ops, row.op), [1], data.a, data.b, **row.attrs)
    call = partial(kernel, data.a, data.c)
    data.check(f"our kernel for {row.name} with a constant B", call)
    return call


def measure(
    row: Row, threads: int, peers: Sequence[Peer], ceilings: Ceilings, args: argparse.Namespace
) -> Measured:
    data, notes = Data(row), list[str]()
    timed = partial(interleaved, pause=threads > 1, turn_seconds=TURN_SECONDS)
    ways = {peer.name: way for peer in peers if (way := best_way(peer, data, threads, notes))}
    if NUMPY.name not in ways:
        raise SystemExit(f"{row.name}: {'; '.join(notes)}")
    calls = {name: way.call for name, way in ways.items()}
    default = timed({"ours": our_call(row, data), NUMPY.name: calls[NUMPY.name]}, DEFAULT_ROUNDS)

    settle()  # The tuner's children need the cores to themselves.
    start = time.perf_counter()
    options = {"trials": args.trials, "time": args.time, "seed": args.seed, "progress": False}
    tuned = autotune.tune(getattr(ops, row.op), data.a, data.b, **options, **row.attrs)
    tuning_seconds = time.perf_counter() - start

    ours = {"ours": our_call(row, data), CONSTANT_B: call_with_constant_b(row, data)}
    rounds = timed(ours | calls, ROUNDS)
    seconds = {name: statistics.median(times) for name, times in rounds.items()}
    fastest = min(calls, key=lambda name: seconds[name])
    nbytes = data.a.nbytes + data.b.nbytes + data.c.nbytes
    share, bound = ceilings.share(row, nbytes, seconds["ours"])
    return Measured(
        row=row,
        threads=threads,
        template=tuned.template,
        config=tuned.config,
        trials=tuned.trials,
        tuning_seconds=tuning_seconds,
        default_gflops=row.flop / statistics.median(default["ours"]) / 1e9,
        default_ratio=speedup(default["ours"], default[NUMPY.name]),
        gflops={name: row.flop / each / 1e9 for name, each in seconds.items()},
        rounds=rounds,
        ways={name: way.name for name, way in ways.items()},
        fastest_peer=fastest,
        ratio=speedup(rounds["ours"], rounds[fastest]),
        share=share,
        bound=bound,
        notes=notes,
    )


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run(rows: Sequence[Row], args: argparse.Namespace, folder: Path) -> None:
    peers, device = installed_peers(), tensorc.Target().device_name
    names = [peer.name for peer in peers]
    about = {"device": device, "peers": versions(peers), "trials": args.trials, "time": args.time}
    print(f"{device}; {about['peers']}. Rates are in GFLOP/s.")
    results: dict[int, list[Measured]] = {}
    limits: dict[int, dict[str, float]] = {}
    records: list[Record] = []

    def save() -> None:
        if args.json:
            done = [asdict(one) for each in results.values() for one in each]
            figures = {threads: report.summary(each) for threads, each in results.items()}
            everything = about | {"ceilings": limits, "summary": figures, "rows": done}
            write(args.json, json.dumps(everything, indent=1))
        if args.records:
            ship(records, args.records)

    for threads in dict.fromkeys(args.threads or [1, tensorc.get_num_threads()]):
        tensorc.set_num_threads(threads)
        ceilings = measure_ceilings(threads)
        limits[threads] = ceilings._asdict()
        single, double, memory = (f"{rate / 1e9:.1f}" for rate in ceilings)
        print(f"\nOn {report.on(threads)}, where the ceilings are {single} GFLOP/s", end=" ")
        print(f"({double} in float64) and {memory} GB/s:\n\n{report.table_head(names)}", flush=True)
        for at, row in enumerate(rows):
            # One database for each row, or its default would borrow another row's winner.
            database = folder / f"{threads}-{at}.db"
            registry.use_database(database)
            with threadpool_limits(threads, user_api="blas"):
                measured = measure(row, threads, peers, ceilings, args)
            print(report.table_line(measured, names), flush=True)
            results.setdefault(threads, []).append(measured)
            records += winners(database)
            save()  # now, so that an interrupted run keeps what it has
        if notes := report.notes(results[threads]):
            print("", *notes, sep="\n")

    print(f"\n{report.summary_table(results)}")
    if args.chart:
        args.chart.parent.mkdir(parents=True, exist_ok=True)
        report.draw_chart(results, args.chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", type=Path, default=Path(__file__).with_suffix(".csv"), metavar="CSV")
    add("--rows", type=int, nargs="+", help="only these, counting from 1")
    add("--threads", type=int, nargs="+", help="by default, one and all")
    add("--trials", type=int, default=200, help="at most, for each row")
    add("--time", type=float, help="seconds of tuning at most, for each row")
    add("--seed", type=int, default=0, help="for the tuner")
    add("--json", type=Path, metavar="FILE", help="save every figure")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios, as PNG or SVG")
    add("--records", type=Path, metavar="DIR", help="put the winners into DIR/DEVICE.jsonl")
    args = parser.parse_args()

    rows = read_rows(args.workloads)
    if not all(1 <= number <= len(rows) for number in args.rows or []):
        parser.error(f"--rows go from 1 to {len(rows)}")
    with tempfile.TemporaryDirectory() as folder:
        # No kernel cache either, which would let a second run fit more trials into its time.
        os.environ |= {"AUTOTUNE_SHIPPED_RECORDS": "0", "TENSORC_CACHE_DIR": f"{folder}/kernels"}
        run([rows[number - 1] for number in args.rows] if args.rows else rows, args, Path(folder))


if __name__ == "__main__":
    main()
