"""The commands `list`, `show` and `export` describe and compile operators."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from autotune.errors import with_place
from autotune.tuner.task import Task
from autotune.ui.terminal import console, print_table
from autotune.workloads.columns import listed_axes
from registry.explanation import explain, schedule_listing
from registry.loading import find_operator, load_operators, operators_from, qualified_name
from registry.operator import Operator
from registry.params import params_key
from registry.store import Store
from tensorc import ArgumentError, Target, set_num_threads
from tensorc.target import GPU_KINDS

from .options import add_options, add_workload, choice_of, named_calls, parse_words, target_of
from .output import print_json, prints_to_stderr

if TYPE_CHECKING:
    from registry.exporting.plan import Wanted

# An operator's sizes can be read from a template for any target.
_ANY_TARGET = ("cpu", "cuda -arch=sm_90", *GPU_KINDS)


def configure_list(parser: ArgumentParser) -> None:
    add_options(parser, "from", "db", "target", "json")


def run_list(args: Namespace) -> None:
    target = target_of(args)
    with prints_to_stderr():
        operators = load_operators(args.sources)
        items = [_operator_item(operator, operators, target) for operator in operators]
    if args.json:
        print_json(items)
    else:
        headers = ("operator", "from", "targets", "sizes", "axes")
        print_table(console(), headers, map(_operator_row, items))


def _operator_item(operator: Operator, known: list[Operator], target: Target) -> dict[str, object]:
    wins_its_name = find_operator(operator.name, known) is operator
    axes = {  # each value once, where 1 and True differ
        axis: [*{params_key({axis: value}): value for value in values}.values()]
        for axis, values in listed_axes(operator).items()
    }
    item: dict[str, object] = {
        "name": operator.name if wins_its_name else qualified_name(operator),
        "op": operator.name,
        "namespace": operator.namespace,
        "targets": [*dict.fromkeys(template.target for template in operator.templates)],
        "sizes": [],
        "axes": axes,
    }
    try:
        item["sizes"] = _sizes(operator, target)
    except Exception as error:  # one broken template shouldn't hide the others
        item["error"] = with_place(error)
    return item


def _sizes(operator: Operator, preferred: Target) -> list[str]:
    for target in chain([preferred], map(Target, _ANY_TARGET)):
        if any(template.serves(target) for template in operator.templates):
            return next((variant.declared_sizes for _, variant in operator.variants(target)), [])
    return []


def _operator_row(item: dict[str, Any]) -> list[str]:
    axes = [f"{axis}={'|'.join(map(str, values))}" for axis, values in item["axes"].items()]
    sizes = f"error: {item['error']}" if "error" in item else " ".join(item["sizes"])
    return [item["name"], item["namespace"], " ".join(item["targets"]), sizes, " ".join(axes)]


def configure_show(parser: ArgumentParser) -> None:
    add_workload(parser)
    forms = parser.add_mutually_exclusive_group()
    add = partial(forms.add_argument, dest="form", action="store_const")
    add("--ir", const="loops", help="the loops (the default)")
    add("--schedule", const="schedule", help="the schedule, as calls of its primitives")
    add("--source", const="source", help="the LLVM IR, CUDA C or OpenCL C")
    add("--asm", const="asm", help="the assembly or PTX")


def run_show(args: Namespace) -> None:
    with prints_to_stderr():
        tasks = named_calls(args)
    for task in tasks:
        _show(task, args)


def _show(task: Task, args: Namespace) -> None:
    with prints_to_stderr():
        choice = choice_of(task, args)
        compilation = task.variant.compiled(choice.candidate, choice.fixed)
        instance = choice.candidate.instantiate()
        is_listed = args.form == "schedule"
        print(
            explain(task.variant, task.sizes, task.threads, choice, not is_listed), file=sys.stderr
        )
    if is_listed:
        print(*schedule_listing(instance, task.sizes), sep="\n")
    elif args.form in (None, "loops"):
        print(compilation.function)
    else:
        print(compilation.source(args.form))
    sys.stdout.flush()  # before the next piece's explanation


def configure_export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    which = "each may be followed by AXIS=VALUE ...; default: those of --from, else all"
    add("ops", nargs="*", default=[], metavar="OP", help=which)
    add("-o", "--output", default="build", metavar="DIR", help="default: build")
    add("--name", default="myops", help="the library's name (default: myops)")
    add_options(parser, "from", "db", "json")
    add(
        "--target",
        action="append",
        help="cpu, 'llvm -mcpu=... -mtriple=...' or 'cuda -arch=sm_90'; may be repeated "
        "(default: this CPU, and baseline x86-64)",
    )
    add("--threads", type=int, metavar="N", help="prefer records of this count")
    add("--tuned", action="store_true", help="only the variants that have a record in the database")
    packed = "add entries that take these inputs packed; may be repeated"
    add("--constant", action="append", default=[], metavar="INPUT", help=packed)
    add("--wheel", action="store_true", help="add a package that pip installs")
    add("--tvmop", action="store_true", help="add the symbols and the knob file of MXNet's tvmop")


def _named_operators(words: list[str], known: list[Operator]) -> list["Wanted"]:
    """Returns the operators that words name, each with any NAME=VALUE words that follow it."""
    groups: list[tuple[Operator, list[str]]] = []
    for word in words:
        if "=" not in word:
            groups.append((find_operator(word, known), []))
        elif groups:
            groups[-1][1].append(word)
        else:
            raise ArgumentError(f"name the operator before {word}, as in `attention {word}`")
    return [(op, parse_words(values, listed_axes(op))) if values else op for op, values in groups]


def run_export(args: Namespace) -> None:
    from autotune.ui.progress import step_counter
    from registry import export
    from registry.exporting.plan import library_targets

    targets = library_targets(args.target)
    set_num_threads(args.threads)
    Store(args.db).workloads()  # rather an error than a library of defaults
    with prints_to_stderr():
        known = load_operators(args.sources)
        named = _named_operators(args.ops, known)
        unnamed = operators_from(args.sources) or known
        operators = named or [
            op for op in unnamed if any(t.serves(one) for t in op.templates for one in targets)
        ]
        with step_counter("exporting") as count:
            flags = {"tvmop": args.tvmop, "tuned": args.tuned, "wheel": args.wheel}
            flags["constant"] = [name for names in args.constant for name in names.split(",")]
            exported = export(operators, args.output, args.name, targets, args.db, count, **flags)
    if args.json:
        print_json([str(path) for path in exported.files])
    else:
        print(*exported.files, sep="\n")
