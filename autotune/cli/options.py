"""Several commands share these arguments, which name a workload, a target or a database."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from autotune.tuner.budget import template_time_limit, thread_count
from autotune.tuner.task import Task
from autotune.workloads.columns import listed_axes
from autotune.workloads.literals import parse_cell, parse_value
from autotune.workloads.ranges import tasks_of
from registry import grad
from registry.loading import find_operator, load_operators
from registry.nearest import sources_from
from registry.operator import Operator
from registry.params import CONSTANT
from registry.selection import Choice, choose
from registry.store import Store
from tensorc import ArgumentError, Target

_RANGE = re.compile(r"(\d+)\.\.(\d+)")
_OPTIONS: dict[str, dict[str, Any]] = {
    "from": {
        "dest": "sources",
        "action": "append",
        "default": [],
        "metavar": "FILE_OR_MODULE",
        "help": "load your own operators; can be repeated",
    },
    "db": {"help": "a path or SQLAlchemy URL (default: $AUTOTUNE_DB or tuning_logs/autotune.db)"},
    "target": {
        "help": "cpu (the default), cuda, nvptx, rocm, opencl, vulkan, metal, "
        "'cuda -arch=sm_90' or 'llvm -mcpu=...'"
    },
    "threads": {"type": int, "metavar": "N", "help": "on a CPU; default: what a call would use"},
    "json": {"action": "store_true", "help": "print only JSON on standard output"},
}


def add_options(parser: ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **_OPTIONS[name])


def add_workload(parser: ArgumentParser, optional: bool = False) -> None:
    add, what = parser.add_argument, "an operator's name, as `autotune list` gives it"
    add("op", nargs="?" if optional else None, metavar="OP", help=what)
    what = "its sizes and axes, or x=SHAPE; a size may be a range, such as M=1..512"
    add("words", nargs="*", default=[], metavar="NAME=VALUE", help=what)
    what = "an input that is a registry.constant, such as W; can be repeated"
    add("--constant", action="append", default=[], metavar="INPUT", help=what)
    add_options(parser, "from", "db", "target", "threads")


def target_of(args: Namespace) -> Target:
    return Target("cpu" if args.target is None else args.target)


def recorded_operators(args: Namespace) -> list[Operator]:
    """Returns the operators that may have records, which include the others' gradients."""
    operators = _known_operators(args)
    return list(dict.fromkeys([*operators, *map(grad, operators)]))


def _known_operators(args: Namespace) -> list[Operator]:
    """Returns the operators that are defined, which include that of a model's own kernels."""
    from autotune.graph.lowering import MODEL_OPERATORS  # It loads the graph layer and `ops`.

    return [*load_operators(args.sources), *MODEL_OPERATORS]


def named_tasks(
    args: Namespace, target: Target | None = None, threads: int | None = None
) -> list[Task]:
    """Returns the tasks that the arguments name. `target` and `threads` override the options."""
    if "=" in args.op:
        raise ArgumentError(f"name the operator before {args.op}, as in `gemm {args.op}`")
    operator = find_operator(args.op, _known_operators(args))
    axes = listed_axes(operator)
    values = parse_words(args.words, axes)
    if args.constant:
        if CONSTANT in values:
            raise ArgumentError(f"{CONSTANT} is given twice")
        values[CONSTANT] = [name for names in args.constant for name in names.split(",")]
    target, threads = target or target_of(args), threads or thread_count(args.threads)
    try:
        with template_time_limit():
            return tasks_of(operator, values, target, threads)
    except ArgumentError:
        options = {*vars(args), "from"} - {"op", "words", "sources", CONSTANT, *axes}
        if name := next((name for name in values if name in options), None):
            flag = f"--{name}" if isinstance(values[name], bool) else f"--{name} {values[name]}"
            message = f"{name} is an option, not a size or an axis: write {flag}"
            raise ArgumentError(message) from None
        raise


def named_calls(args: Namespace) -> list[Task]:
    """Returns the shape that the arguments name, or for a range, one in each of its pieces."""
    tasks = named_tasks(args)
    return [replace(one, variant=one.variant.for_sizes(one.sizes), ranges={}) for one in tasks]


def choice_of(task: Task, args: Namespace) -> Choice:
    """Returns the config that a call of this task would run."""
    store = Store(args.db)
    store.workloads()  # a call passes over a broken database, but here it is worth an error
    return choose(task.variant, task.sizes, task.threads, sources_from([store]))


def parse_words(
    words: Sequence[str], axes: Mapping[str, Sequence[object]] | None = None
) -> dict[str, object]:
    """Parses NAME=VALUE words: sizes, and the `axes`, which come with their listed values."""
    values = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (name and equals and text):
            raise ArgumentError(f"expected NAME=VALUE with no spaces, such as M=512, not {word!r}")
        if name in values:
            raise ArgumentError(f"{name} is given twice")
        listed = (axes or {}).get(name)
        try:
            values[name] = parse_cell(text) if listed is None else _parse_axis(text, listed)
        except ArgumentError as error:
            raise ArgumentError(f"{name}: {error}") from None
    return values


def parse_dims(words: Sequence[str]) -> dict[str, int | range]:
    """Parses a model's --dim words."""
    dims: dict[str, int | range] = {}
    for word, (name, value) in zip(words, parse_words(words).items(), strict=True):
        if isinstance(value, int):
            dims[name] = value
        elif (ends := _RANGE.fullmatch(str(value))) and int(ends[1]) <= int(ends[2]):
            dims[name] = range(int(ends[1]), int(ends[2]) + 1)
        else:
            hint = "; give each dimension a --dim of its own" * (word.count("=") > 1)
            raise ArgumentError(f"{word} is no whole number, nor a range such as 1..256{hint}")
    return dims


def _parse_axis(text: str, listed: Sequence[object]) -> object:
    """Parses an axis. 1e3 is an int only if it takes ints, as 1000.0 is another workload."""
    value = parse_value(text)
    types = {type(part) for one in listed for part in (one if type(one) is tuple else [one])}
    return _as_ints(value) if int in types and float not in types else value


def _as_ints(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_as_ints, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
