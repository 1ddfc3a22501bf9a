"""The commands `best`, `report` and `db` work on stored trials."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from autotune.report.page import page
from autotune.report.summary import Summary, lower_winner
from autotune.sharing.autotvm_records import autotvm_lines
from autotune.sharing.ingest import copy_into, read_records, source_database, source_file
from autotune.support.files import replacing
from autotune.support.text import counted, printable
from autotune.tuner.result import Result, format_workload
from autotune.tuner.stored import KnobCheck, belongs_to, stored_result, was_measured_on
from autotune.ui.terminal import (
    console,
    format_config,
    format_result_speed,
    format_speedup,
    print_table,
)
from registry.errors import RecordWarning
from registry.loading import find_operator, operators_from
from registry.nearest import Source
from registry.operator import Operator
from registry.ranges import may_serve
from registry.selection import choose
from registry.store import Record, RecordError, Store, StoreError, Workload
from registry.variant import Sizes, Variant
from tensorc import ArgumentError, Target, TensorcError

from .options import add_options, recorded_operators, target_of
from .output import print_json, prints_to_stderr, result_item

# Lowering a winner, as a call does, takes some 50 ms. A longer list has only its knobs checked.
MAX_LOWERED = 32
SHOWN_BAD_LINES = 100  # of one file

_DB_USAGE = """%(prog)s export FILE [OP] [--format jsonl|autotvm] [--from FILE_OR_MODULE] [--db DB]
       %(prog)s import FILE... [--db DB]
       %(prog)s merge DB... [--db DB]"""


class _OneWorkload:
    """A _OneWorkload hides a store's other workloads, which `choose` would read for every row."""

    def __init__(self, store: Store, workload: Workload) -> None:
        self.ranked, self.sample, self._workload = store.ranked, store.sample, workload

    def workloads(self, *_: object, **__: object) -> list[Workload]:
        return [self._workload]


def configure_best(parser: ArgumentParser) -> None:
    _add_filters(parser)
    add_options(parser, "from", "db", "json")


def run_best(args: Namespace) -> None:
    with Store(args.db) as store, prints_to_stderr():
        operators = recorded_operators(args)
        workloads = _selected_workloads(store, operators, args)
        results = list(_best_results(store, workloads, operators, target_of(args)))
    if args.json:
        print_json([result_item(result) for result in results])
    elif results:
        headers = ("workload", "from", "device", "time", "speed-up", "trials", "config")
        print_table(console(), headers, map(_best_row, results))
    else:
        print(f"no tuned {args.op or 'workload'} in {store.name}", file=sys.stderr)


def _best_results(
    store: Store, workloads: Sequence[Workload], operators: Sequence[Operator], target: Target
) -> Iterator[Result]:
    """Yields what a call would use for each workload, or without its operator, the fastest."""
    calls = {one: _resolve(one, operators, target) for one in workloads}
    standings = store.standings(
        {one: call[0].compute_hashes if call else None for one, call in calls.items()}
    )
    knob_check, is_long = KnobCheck(), len(workloads) > MAX_LOWERED
    if is_long and (left_out := len(workloads) - len(standings)):
        what = counted(left_out, "workload")
        message = f"left out {what} with no working config of what its templates compute now"
        warnings.warn(message, RecordWarning, stacklevel=2)
    for workload, call in calls.items():
        standing = standings.get(workload)
        if is_long and standing is None:
            continue
        best = standing.best if standing and may_serve(workload, standing.best) else None
        if call and not (is_long and best and knob_check.passes(*call, best)):
            # This also warns of the records that a call would skip.
            source = Source(store.name, _OneWorkload(store, workload))
            record = choose(*call, workload.threads, [source]).record
            if not (standing and record and record.workload == workload):
                continue
            best = record.trial
        if standing and best:
            yield stored_result(workload, standing._replace(best=best))


def _resolve(
    workload: Workload, operators: Sequence[Operator], target: Target
) -> tuple[Variant, Sizes] | None:
    values = {**workload.sizes, **workload.axes}
    for operator in operators:
        if belongs_to(workload, operator) and workload.device == target.device_name:
            with suppress(TensorcError):  # the variant may be gone
                variant, sizes = operator.resolve_sizes(values, target)
                if variant.compute_hashes:  # which runs its templates
                    return variant, sizes
    return None


def _best_row(result: Result) -> list[str]:
    workload = result.workload
    return [
        format_workload(workload, with_gpu=False),
        workload.namespace,
        workload.device,
        format_result_speed(result),
        format_speedup(result.speedup, result.caveat),
        str(result.trials),
        format_config(result.config),
    ]


def configure_report(parser: ArgumentParser) -> None:
    _add_filters(parser)
    add = parser.add_argument
    add("-o", "--output", default="report.html", metavar="FILE", help="default: report.html")
    add_options(parser, "from", "db")


def run_report(args: Namespace) -> None:
    with Store(args.db) as store, prints_to_stderr():
        if not store.exists():
            raise ArgumentError(f"there is no database at {store.name}: tune first, or pass --db")
        operators = recorded_operators(args)
        workloads = _selected_workloads(store, operators, args)
        if not workloads:
            which = "trials that match" if store.workloads() else "trials"
            raise ArgumentError(f"{store.name} has no {which}")
        with replacing(args.output, store.location) as file:
            summaries = [Summary(workload, store.trials(workload)) for workload in workloads]
            lower = partial(lower_winner, operators=operators, target=target_of(args))
            file.write(page(summaries, lower))
    print(args.output)


def _add_filters(parser: ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", metavar="OP", help="only this operator")
    parser.add_argument("--target", help="only this CPU, or this GPU back end")
    parser.add_argument("--threads", type=int, metavar="N", help="only this thread count")


def _selected_workloads(
    store: Store, operators: Sequence[Operator], args: Namespace
) -> list[Workload]:
    target = None if args.target is None else target_of(args)
    workloads = store.workloads()
    if args.op is not None:
        named = [workload for workload in workloads if workload.op == args.op]
        # Records can be listed without the file that defines their operator.
        if not named or any(op.name == args.op for op in operators_from(args.sources)):
            operator = find_operator(args.op, operators)
            named = [workload for workload in workloads if belongs_to(workload, operator)]
        workloads = named
    workloads = [w for w in workloads if target is None or was_measured_on(w, target)]
    return [workload for workload in workloads if args.threads in (None, workload.threads)]


def configure_db(parser: ArgumentParser) -> None:
    parser.usage = _DB_USAGE
    add = parser.add_argument
    add("action", choices=("export", "import", "merge"), help="what to do with --db")
    add("names", nargs="+", metavar="FILE|DB", help="a path; a URL for merge; - exports to stdout")
    add("--format", choices=("jsonl", "autotvm"), help="to export; default: jsonl")
    add_options(parser, "from", "db")


def run_db(args: Namespace) -> None:
    if "" in args.names:
        raise ArgumentError("a name can't be empty")
    if args.action == "export":
        _export(args)
    elif args.format:
        raise ArgumentError(f"--format is for export; {args.action} finds the format by itself")
    elif args.action == "import":
        paths, store = [source_file(name) for name in args.names], Store(args.db)
        if bad := sum(_import_file(path, store) for path in paths):
            raise RecordError(f"left out {counted(bad, 'bad line')}, and kept the good ones")
    else:
        for source in [source_database(name) for name in args.names]:
            _add(source.name, source.records(), Store(args.db))


def _export(args: Namespace) -> None:
    if len(args.names) > 2:
        raise ArgumentError("export takes a file and at most one operator")
    name, op = args.names if len(args.names) == 2 else (args.names[0], None)
    store = source_database(args.db)
    if op is not None and not store.workloads(op=op):
        stored = ", ".join(sorted({workload.op for workload in store.workloads()})) or "none"
        raise StoreError(f"{store.name} has no trials of {op!r}; it has {stored}")

    lines: Iterable[str] = (record.to_json() for record in store.records(op))
    count = 0
    output = nullcontext(sys.stdout) if name == "-" else replacing(name, store.location)
    with output as file, prints_to_stderr():
        if args.format == "autotvm":
            lines = autotvm_lines(store.records(op), recorded_operators(args))
        for line in lines:
            file.write(line + "\n")
            count += 1
    if name != "-":
        print(f"{name}: wrote {counted(count, 'trial')}")


def _import_file(path: Path, store: Store) -> int:
    """Imports a file, and returns the number of its bad lines."""
    bad = 0

    def report(number: int, reason: str) -> None:
        nonlocal bad
        bad += 1
        if bad <= SHOWN_BAD_LINES:
            print(printable(f"{path}, line {number}: {reason}"), file=sys.stderr)

    _add(str(path), read_records(path, report), store)
    if bad > SHOWN_BAD_LINES:
        print(f"{path}: {counted(bad - SHOWN_BAD_LINES, 'more bad line')}", file=sys.stderr)
    return bad


def _add(name: str, records: Iterable[Record], store: Store) -> None:
    added, known = copy_into(store, records)
    print(f"{name}: added {counted(added, 'trial')}, {known:,} already stored")
