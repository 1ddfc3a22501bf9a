"""How many threads parallel loops use, for the whole process."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from numbers import Integral

from ..errors import ArgumentError
from .support import support_addresses

MAX_THREADS = 1024  # As in native/thread_count.ll.

_Setter = ctypes.CFUNCTYPE(None, ctypes.c_int32)
_Getter = ctypes.CFUNCTYPE(ctypes.c_int32)

# Goes up whenever the count is set. It is cheaper to watch than the count is to ask for.
generation = 0


def set_num_threads(n: int | None) -> None:
    """Sets the thread count, which includes the calling thread.

    `None` restores the default: `TENSORC_NUM_THREADS`, else `OMP_NUM_THREADS`, else the cores that
    the process may use.
    """
    global generation
    if n is not None and not (_is_integer(n) and 1 <= n <= MAX_THREADS):
        raise ArgumentError(f"a thread count is an integer from 1 to {MAX_THREADS}, not {n!r}")
    _Setter(support_addresses()["tensorc_set_num_threads"])(int(n or 0))
    generation += 1


def get_num_threads() -> int:
    return _getter()()


def usable_cores() -> int:
    """The cores that this process may run on, whatever the thread count is set to."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _getter() -> Callable[[], int]:
    return _Getter(support_addresses()["tensorc_get_num_threads"])


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
