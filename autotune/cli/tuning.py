"""The commands `tune` and `bench` measure kernels."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from autotune.measure.bench import benchmark, find_baseline
from autotune.measure.memory import check_memory
from autotune.measure.workers import sent_by_value
from autotune.search import TUNERS
from autotune.tuner.budget import DEFAULT_PATIENCE, DEFAULT_TRIALS, Budget
from autotune.tuner.context import open_measure_target
from autotune.tuner.result import Result, format_workload, gflops, results_or_raise
from autotune.tuner.run import Settings, run_tuning
from autotune.tuner.task import Task
from autotune.tuner.task_tuner import Progress
from autotune.ui.progress import visible_progress
from autotune.ui.terminal import console, format_config, format_speed, print_summaries, print_table
from autotune.workloads.tasks import tasks_from
from registry.ranges import describe_sizes
from registry.selection import untuned
from registry.store import database_location
from tensorc import ArgumentError

from .options import add_options, add_workload, choice_of, named_calls, named_tasks, parse_dims
from .output import print_json, prints_to_stderr, result_item, workload_item
from .remote import add_connection_options


def configure_tune(parser: ArgumentParser) -> None:
    add_workload(parser, optional=True)
    add_options(parser, "json")
    add = parser.add_argument
    add("--workloads", metavar="FILE", help="a CSV or an ONNX model, in place of OP")
    what = "a length, or a range such as 1..256, for a model's free dimension; can be repeated"
    add("--dim", action="append", default=[], metavar="NAME=N", help=what)
    what = f"the total for each workload, so a rerun resumes ({DEFAULT_TRIALS} without --time)"
    add("--trials", type=int, metavar="N", help=what)
    add("--time", type=float, metavar="SECONDS", help="for this run, with set-up")
    what = f"stop after so many trials with no gain (default: {DEFAULT_PATIENCE}; 0 never stops)"
    add("--patience", type=int, metavar="N", help=what)
    add("--tuner", choices=TUNERS, default="xgb", help="default: xgb")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--quiet", action="store_true", help="show no progress")
    add("--remote", metavar="ADDRESS", help="measure on this tracker's devices")
    add("--key", help="which of them, as `autotune devices` lists")
    add_connection_options(parser)


def run_tune(args: Namespace) -> None:
    if (args.op is None) == (args.workloads is None):
        raise ArgumentError("give either OP with its sizes, or --workloads FILE")
    if args.dim and args.workloads is None:
        raise ArgumentError("--dim goes with --workloads MODEL.onnx")
    if args.constant and args.workloads is not None:
        raise ArgumentError("--constant goes with OP; a table has the column `constant` for that")
    budget = Budget(args.trials, args.time, args.patience)
    location = database_location(args.db)
    progress = Progress() if args.quiet else visible_progress()
    options = args.target, args.threads, args.remote, args.key, args.certs, args.insecure
    with prints_to_stderr(), open_measure_target(*options) as where:
        if args.workloads is None:
            tasks = named_tasks(args, where.target, where.threads)
        else:
            dims, log = parse_dims(args.dim), console(stderr=True).print
            tasks = tasks_from(args.workloads, where.target, where.threads, args.sources, dims, log)
        settings = Settings(budget, args.tuner, args.seed, location, progress, where.remote)
        outcomes = run_tuning(tasks, settings)
    results = [one for one in outcomes if isinstance(one, Result)]
    if not args.json:
        print_summaries(outcomes, console())
    elif results:
        items = [result_item(r) | {"weight": r.weight, "effort": asdict(r.effort)} for r in results]
        print_json(items)
    results_or_raise(outcomes)


def configure_bench(parser: ArgumentParser) -> None:
    add_workload(parser)
    add_options(parser, "json")


def run_bench(args: Namespace) -> None:
    with prints_to_stderr():
        tasks = named_calls(args)
    items = [_bench(task, args) for task in tasks]
    if args.json:
        print_json(items)


def _bench(task: Task, args: Namespace) -> dict[str, object]:
    """Times a shape and returns its JSON item. Without --json, it prints a table."""
    with prints_to_stderr():
        task.variant.target.check_runs_here()
        check_memory(task.problem, tuning=False)
        choice = choice_of(task, args)
        config = choice.candidate.instantiate().config.to_dict()
        default = untuned(task.variant, task.sizes)
        kernels = {"default": task.variant.compiled(default.candidate, default.fixed).artifact()}
        if choice.record:
            tuned = task.variant.compiled(choice.candidate, choice.fixed).artifact()
            kernels = {"tuned": tuned, **kernels}
        reference = task.problem.reference or task.variant.default.template.reference
        baseline = find_baseline(task.variant, reference)
        with sent_by_value(task.variant.templates.values()):
            times = benchmark(task.problem, kernels, baseline, task.threads)
    seconds = times.get("tuned", times["default"])

    item = workload_item(task.workload)
    item |= {"config": config, "tuned": choice.record is not None, "seconds": seconds}
    item |= {"gflops": gflops(task.flops, seconds), "default_seconds": times["default"]}
    item |= {"numpy_seconds": times.get("numpy"), "numpy": baseline and baseline.description}
    if args.json:
        return item
    origin = "" if choice.is_exact else " (from the nearest tuned shape)"
    if choice.record and choice.bounds:
        origin = f" (tuned for {describe_sizes(choice.record.workload)})"
    notes = {
        "tuned": format_config(config) + origin,
        "default": "what an untuned call runs" if choice.record else "this isn't tuned yet",
        "numpy": baseline.description if baseline else "",
    }
    base = "numpy" if baseline else "default"
    rows = [
        (name, format_speed(time, task.flops), f"{times[base] / time:.2f}×", notes[name])
        for name, time in times.items()
    ]
    out = console()
    out.print(format_workload(task.workload), soft_wrap=True)
    print_table(out, ("", "time", f"speed against {base}", ""), rows)
    return item
