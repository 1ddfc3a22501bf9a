"""The command `compile` turns a whole model into a library."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from typing import TextIO

from autotune.graph.lowering import MODEL_OPERATORS
from autotune.graph.passes.weight_quantization import BITS
from autotune.model.compiled import can_run
from autotune.model.export import check_exportable, model_targets
from autotune.model.model import Model, compile
from autotune.report.model import ModelProfile, model_text
from autotune.report.page import page
from autotune.report.summary import Summary, lower_winner
from autotune.support.files import replacing
from autotune.tuner.budget import Budget, thread_count
from registry.loading import load_operators
from registry.store import Store, database_location
from tensorc import ArgumentError, Target, set_num_threads

from .options import add_options, parse_dims
from .output import print_json, prints_to_stderr, result_item
from .remote import add_connection_options

# Of --time, this is kept for each program that the export and the explanation need.
CLOSING_SHARE, MAX_CLOSING_SECONDS = 0.1, 8.0


def configure_compile(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="an ONNX file, or a trusted .pt2 file (it is unpickled)",
    )
    add("-o", "--output", metavar="DIR", help="write a library here; without it, only explain")
    add("--name", default="model", help="the library's name (default: model)")
    what = "fix a free dimension, or give a range to tune for, such as 1..256; can be repeated"
    add("--dim", action="append", default=[], metavar="NAME=N", help=what)
    what = "tune, so that the whole command takes this long (default: only use stored records)"
    add("--time", type=float, metavar="SECONDS", help=what)
    what = "cpu (the default), cuda, 'llvm -mcpu=...' or 'cuda -arch=sm_90'; may be repeated"
    add("--target", action="append", help=what)
    what = "round the weights of dense layers, and say what error that makes"
    add("--quantize", choices=list(BITS), help=what)
    add_options(parser, "db", "threads", "json")
    add("--wheel", action="store_true", help="add a package that pip installs")
    add("--explain", action="store_true", help="time the model, and list its kernels")
    add("--report", metavar="FILE", help="write that as an HTML page, with what tuning gained")
    add("--quiet", action="store_true", help="show no progress")
    add("--remote", metavar="ADDRESS", help="measure on this tracker's devices")
    add("--key", help="which of them, as `autotune devices` lists")
    add_connection_options(parser)


def run_compile(args: Namespace) -> None:
    if args.output is None and (args.wheel or len(args.target or ()) > 1):
        raise ArgumentError("--wheel and several targets are for a library; add -o DIR")
    if args.output is not None:
        check_exportable(args.output, args.name, model_targets(args.target), args.wheel)
    is_explained = args.explain or args.output is None
    with prints_to_stderr(), ExitStack() as stack:
        # It is opened first, so that a wrong path costs no tuning.
        location = database_location(args.db)
        report = stack.enter_context(replacing(args.report, location)) if args.report else None
        model, files = _compiled(args), []
        if args.output is not None:
            files = model.export(args.output, args.name, target=args.target, wheel=args.wheel)
        profile = model._profile() if is_explained or report or args.json else None
        if report and profile:
            _write_report(report, model, profile, location)
    paths = [*map(str, files), *([args.report] if args.report else [])]
    if args.json and profile:
        workloads = [result_item(one) | {"weight": one.weight} for one in model._results]
        tuning = {"speedup": model._speedup, "workloads": workloads}
        print_json([{"files": paths, **asdict(profile), **tuning}])
    elif profile and is_explained:
        print(model_text(profile), *paths, sep="\n")
    else:  # The progress has ended with tuning's notes.
        print(*model._quantization_notes(), *(model._notes if args.quiet else ()), *paths, sep="\n")


def _compiled(args: Namespace) -> Model:
    """Compiles the model for the target that is tuned: the first that runs here, if any does."""
    targets = list(map(Target, args.target or ()))
    runnable = targets if args.remote else list(filter(can_run, targets))
    if args.threads is not None:
        set_num_threads(thread_count(args.threads))
    time = args.time
    if time is not None:
        closing = min(Budget(None, time).seconds * CLOSING_SHARE, MAX_CLOSING_SECONDS)
        programs = max(len(targets), 1) + (2 if args.quantize else 0)  # Its check takes two.
        time = max(time - closing * programs, time / 2)
    return compile(
        args.model,
        parse_dims(args.dim),
        time=time,
        quantize=args.quantize,
        target=next(iter(runnable or targets), None),
        threads=args.threads,
        db=args.db,
        remote=args.remote,
        key=args.key,
        certs=args.certs,
        insecure=args.insecure,
        progress=not args.quiet,
    )


def _write_report(file: TextIO, model: Model, profile: ModelProfile, location: str) -> None:
    """Writes the profile, and the search for each config that the model has from the database."""
    records = (
        kernel.choice.record for step in model._main.program.steps for kernel in step.kernels
    )
    workloads = dict.fromkeys(record.workload for record in records if record)
    with Store(location) as store:
        found = {one: store.trials(one) for one in workloads}
    summaries = [Summary(workload, trials) for workload, trials in found.items() if trials]
    operators = [*load_operators(), *MODEL_OPERATORS]
    lower = partial(lower_winner, operators=operators, target=model._main.plan.target)
    file.write(page(summaries, lower, profile))
