"""Parallel loops share one thread count, and run on the cores that the process may use."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral

from tensorc.errors import ArgumentError

from .builtin_functions import METH_NOARGS, builtin_function
from .library import NUM_THREADS_OBJECT, native_function, runtime_addresses
from .torch_team import torch_team

MAX_THREADS = 1024  # As in native/thread_count.ll.
# These ask an OpenMP runtime to bind threads to cores. native/affinity.ll looks for the same.
OPENMP_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")

_CpuSet = ctypes.c_uint64 * 128  # As in native/libc.ll.

_setting: int | None = None  # what `set_num_threads` was last given
_is_shared = False


def _first_count() -> int:
    global count
    address = runtime_addresses()[NUM_THREADS_OBJECT]
    count = builtin_function(b"count", address, METH_NOARGS, None)
    return int(count())


# This is `get_num_threads` for a warm call: native, if it is looked up on the module each time.
count: Callable[[], int] = _first_count


def set_num_threads(n: int | None) -> None:
    """Sets the number of threads that parallel loops use, for the whole process.

    Args:
        n: The count, which includes the calling thread. None restores the default:
            `TENSORC_NUM_THREADS`, else PyTorch's count once this package is used from PyTorch,
            else `OMP_NUM_THREADS`, else the cores that the process may use.

    Raises:
        ArgumentError: If `n` isn't an integer from 1 to 1024.
    """
    global _setting
    is_integer = isinstance(n, Integral) and not isinstance(n, bool)
    if n is not None and not (is_integer and 1 <= n <= MAX_THREADS):
        raise ArgumentError(f"a thread count is an integer from 1 to {MAX_THREADS}, not {n!r}")
    native_function("tensorc_set_num_threads")(int(n or 0))
    _setting = n


def get_num_threads() -> int:
    """Returns the number of threads that parallel loops use."""
    return count()


@contextmanager
def thread_count_of(threads: int) -> Iterator[None]:
    """Sets the process's thread count for a while, unless it has that already."""
    if count() == threads:
        yield
        return
    before = _setting
    set_num_threads(threads)
    try:
        yield
    finally:
        set_num_threads(before)


def share_with_torch() -> None:
    """Makes loops run on PyTorch's threads from now on, and its count the default one."""
    global _is_shared
    if not _is_shared:
        native_function("tensorc_set_team")(*torch_team())
        set_num_threads(_setting)  # which looks up the default again
        _is_shared = True


def _leave_team_in_child() -> None:
    """Keeps PyTorch from waiting for ever for the threads that our loops started in the parent."""
    if _is_shared and native_function("tensorc_has_opened_team")():
        sys.modules["torch"].set_num_threads(1)


if sys.platform == "linux":  # LLVM's runtime starts afresh in a child.
    os.register_at_fork(after_in_child=_leave_team_in_child)


def usable_cores() -> int:
    """Counts the cores that affinity and any CPU quota allow, whatever the thread count is."""
    return native_function("tensorc_usable_cores")()


@contextmanager
def unbound() -> Iterator[None]:
    """Frees this thread from OpenMP's binding, so that what it starts doesn't inherit one core.

    The thread's affinity is put back afterwards, even if a library in the block has changed it.
    """
    saved = _CpuSet()
    native_function("tensorc_unbind_thread")(saved)
    try:
        yield
    finally:
        native_function("tensorc_rebind_thread")(saved)
