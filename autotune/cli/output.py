"""Every command prints its JSON, warnings and errors in the same way."""

import json
import sys
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout

from autotune.errors import headline, user_frames
from autotune.support.text import printable
from autotune.tuner.result import Result
from registry.store import StoreError, StoreUnavailable, Workload
from registry.variant import NO_THREADS
from tensorc import TensorcError

FAILED, WRONG_INPUT = 1, 2


def print_json(items: Sequence[object]) -> None:
    print(json.dumps(items, indent=2))


def prints_to_stderr() -> AbstractContextManager[object]:
    """Redirects prints to standard error, so that users' code can't spoil the output."""
    return redirect_stdout(sys.stderr)


def workload_item(workload: Workload) -> dict[str, object]:
    names = ("op", "namespace", "sizes", "params", "target", "device")
    threads = None if workload.threads == NO_THREADS else workload.threads
    item = {name: getattr(workload, name) for name in names} | {"threads": threads}
    return item | {"params": workload.axes, "ranges": workload.ranges} if workload.ranges else item


def result_item(result: Result) -> dict[str, object]:
    names = ("template", "config", "seconds", "gflops", "default_seconds", "speedup", "trials")
    values = {name: getattr(result, name) for name in (*names, "caveat")}
    return workload_item(result.workload) | values


def report_error(error: BaseException) -> int:
    """Prints an error with the user's own frames, and returns the exit status."""
    frames = user_frames(error)
    if isinstance(error, SyntaxError):
        message, place = f"SyntaxError: {error.msg}", traceback.format_exception_only(error)[:-1]
    elif isinstance(error, TensorcError | OSError | MemoryError) or frames:
        message, place = headline(error), traceback.format_list(frames)
    else:
        raise error  # our own bug, whose traceback is worth having
    print(f"autotune: error: {printable(message)}\n{''.join(place)}", end="", file=sys.stderr)
    if isinstance(error, StoreUnavailable):
        return FAILED
    return WRONG_INPUT if place or isinstance(error, ValueError | StoreError) else FAILED


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"autotune: warning: {printable(str(message))}", file=sys.stderr)
