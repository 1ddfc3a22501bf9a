"""A command line is parsed in two steps: its command's name, and then that one's arguments."""

import argparse
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version

from autotune.workloads.literals import parse_cell
from tensorc import ArgumentError

# Each command's module, and its summary. The module has `configure_NAME(parser)` and
# `run_NAME(args)`, and is imported only when the command is used.
COMMANDS = {
    "list": ("operators", "list the operators, with their sizes and axes"),
    "tune": ("tuning", "find and store the fastest config for a workload"),
    "best": ("records", "list the best stored config of each workload"),
    "show": ("operators", "print the code that a call would run"),
    "bench": ("tuning", "time a call's kernel beside the default and NumPy"),
    "export": ("operators", "write a shared library with its header, manifest and loader"),
    "compile": ("models", "compile a whole model into a library"),
    "report": ("records", "write an HTML page of what tuning gained, and how"),
    "run": ("run", "run a TVM or tvmop program: a script, or -m MODULE"),
    "db": ("records", "export, import or merge stored trials"),
    "tracker": ("remote", "run the tracker that remote workers and tuners meet at"),
    "worker": ("remote", "offer this machine's devices to a tracker"),
    "devices": ("remote", "list a tracker's devices"),
    "certs": ("remote", "make the certificates for a tracker, its workers and its tuners"),
}


def parse(argv: Sequence[str]) -> tuple[Callable[[argparse.Namespace], None], argparse.Namespace]:
    """Returns the function that runs a command line's command, and its parsed arguments."""
    summaries = [f"  {name:9}{summary}" for name, (_, summary) in COMMANDS.items()]
    top = argparse.ArgumentParser(
        prog="autotune",
        usage="autotune [-h] [--version] COMMAND ...",
        description="Tune tensor operators, and inspect or export the fastest kernels.",
        epilog="\n".join(["commands:", *summaries]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"autotune {_version()}")
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    words = list(argv)
    # The options that commands share may come before the command's name.
    at = _command_position(words)
    name = top.parse_args(words[at : at + 1]).command
    if name == "run":  # only when something comes before it
        top.error("run takes no options of ours: autotune run SCRIPT [ARG ...]")

    # Subparsers can't mix options with a list of words. Abbreviations would break as options grow.
    _, summary = COMMANDS[name]
    parser = argparse.ArgumentParser(f"autotune {name}", description=summary, allow_abbrev=False)
    parser.register("type", int, _whole_number)  # for every option whose type is int
    run = configure(name, parser)
    return run, parser.parse_intermixed_args(words[:at] + words[at + 1 :])


def configure(name: str, parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], None]:
    """Adds a command's arguments to a parser, and returns the function that runs it."""
    module = import_module(f".{COMMANDS[name][0]}", __package__)
    getattr(module, f"configure_{name}")(parser)
    run: Callable[[argparse.Namespace], None] = getattr(module, f"run_{name}")
    return run


def _whole_number(text: str) -> int:
    """Parses an option's integer, which may be written as a size may: 1000, 1e3 or 1000.0."""
    try:
        number = parse_cell(text)
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if type(number) is not int:
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return number


def _version() -> str:
    try:
        return version("op-autotune")
    except PackageNotFoundError:  # a working tree on PYTHONPATH
        return "(not installed)"


def _command_position(words: list[str]) -> int:
    for at, word in enumerate(words):
        is_value = at > 0 and words[at - 1] in ("--from", "--db", "--target", "--threads")
        if not (word.startswith("-") or is_value):
            return at
    return 0
