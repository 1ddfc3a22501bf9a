"""`autotune best`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from registry.loading import find_operator, load_operators, operators_from
from registry.operator import Operator
from registry.selection import Source, choose
from registry.store import Store, Trial, Workload
from registry.store.ranking import rank_in_memory
from tensorc import Target, TensorcError

from ..result import Result
from ..summary import knobs, speed, title
from ..terminal import console, print_table
from .items import result_item
from .options import add_options, print_json, prints_to_stderr, target_of


@dataclass
class _OneWorkload:
    """Hides a store's other workloads, which `choose` would read again for every row."""

    store: Store
    workload: Workload

    def workloads(
        self, namespace: str | None = None, op: str | None = None, device: str | None = None
    ) -> list[Workload]:
        return [self.workload]

    def ranked(
        self, workload: Workload, compute_hashes: Mapping[str, str] | None = None
    ) -> Iterator[Trial]:
        return self.store.ranked(workload, compute_hashes)

    def sample(self, workload: Workload, limit: int) -> list[Trial]:
        return self.store.sample(workload, limit)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", metavar="OP", help="only this operator")
    add_options(parser, "from", "db", "json")
    parser.add_argument("--target", help="only this CPU, or this GPU back end")
    parser.add_argument("--threads", type=int, metavar="N", help="only this thread count")


def run(args: Namespace) -> None:
    with Store(args.db) as store, prints_to_stderr():
        operators = load_operators(args.sources)
        workloads = selected(store, operators, args)
        found = (_result(store, one, operators, target_of(args)) for one in workloads)
        results = [result for result in found if result]
    if args.json:
        print_json([result_item(result) for result in results])
    elif results:
        headers = ("workload", "from", "device", "time", "speed-up", "trials", "config")
        print_table(console(), headers, map(_row, results))
    else:
        print(f"no tuned {args.op or 'workload'} in {store.name}", file=sys.stderr)


def selected(store: Store, operators: Sequence[Operator], args: Namespace) -> list[Workload]:
    target = None if args.target is None else target_of(args)
    workloads = store.workloads()
    if args.op is not None:
        named = [workload for workload in workloads if workload.op == args.op]
        # Records can be listed without the file that defines their operator.
        if not named or any(op.name == args.op for op in operators_from(args.sources)):
            operator = find_operator(args.op, operators)
            named = [workload for workload in workloads if _is_of(workload, operator)]
        workloads = named
    workloads = [w for w in workloads if target is None or _is_on(w, target)]
    return [workload for workload in workloads if args.threads in (None, workload.threads)]


def _is_on(workload: Workload, target: Target) -> bool:
    """Any GPU of the back end counts, so that its records can be listed without it."""
    return workload.target == target.kind if target.gpu else workload.device == target.device_name


def _result(
    store: Store, workload: Workload, operators: Sequence[Operator], target: Target
) -> Result | None:
    best = _best(store, workload, operators, target)
    if best is None:
        return None
    default = next(rank_in_memory(store.defaults(workload)), None)
    return Result(
        workload,
        best.template,
        dict(best.config),
        best.seconds or 0.0,
        default.seconds if default else None,
        store.trial_count(workload),
        best.flops,
    )


def _best(
    store: Store, workload: Workload, operators: Sequence[Operator], target: Target
) -> Trial | None:
    """What a call would take from this workload. Without its operator, simply the fastest."""
    for operator in operators:
        if _is_of(workload, operator) and workload.device == target.device_name:
            with suppress(TensorcError):  # the variant may be gone
                variant, sizes = operator.resolve_sizes(
                    {**workload.sizes, **workload.params}, target
                )
                source = Source(store.name, _OneWorkload(store, workload))
                record = choose(variant, sizes, workload.threads, [source]).record
                return record.trial if record and record.workload == workload else None
    return next(store.ranked(workload), None)


def _is_of(workload: Workload, operator: Operator) -> bool:
    return (workload.namespace, workload.op) == (operator.namespace, operator.name)


def _row(result: Result) -> list[str]:
    workload = result.workload
    return [
        title(workload, with_gpu=False),
        workload.namespace,
        workload.device,
        speed(result.seconds, result.flops),
        "-" if result.speedup is None else f"{result.speedup:.2f}×",
        str(result.trials),
        knobs(result.config),
    ]
