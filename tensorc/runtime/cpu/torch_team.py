"""This finds the native functions through which a loop runs on PyTorch's OpenMP threads.

Nothing here imports PyTorch: whoever asks has imported it.
"""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_GET_NUM_THREADS = "_ZN2at15get_num_threadsEv"  # at::get_num_threads()
_OPENMP = "GOMP_parallel_start", "GOMP_parallel_end", "omp_get_thread_num", "omp_in_parallel"
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


class Team(NamedTuple):
    """A Team holds the addresses that native/team.ll calls, with None for any that it mustn't."""

    size: int | None = None
    start: int | None = None
    end: int | None = None
    thread: int | None = None
    is_active: int | None = None


def torch_team() -> Team:
    """Returns as much of PyTorch's team as this process can use, and gains from using."""
    torch = sys.modules["torch"]
    try:  # A library's symbols include those of the libraries that it needs.
        libraries = [ctypes.CDLL(torch._C.__file__, os.RTLD_NOLOAD)]
    except (AttributeError, OSError):  # It is linked into the program.
        libraries = [ctypes.CDLL(None)]
    if sys.platform == "linux":  # A preloaded runtime takes the place of PyTorch's own.
        libraries.insert(0, ctypes.CDLL(None))
    size, *openmp = (_address(name, libraries) for name in (_GET_NUM_THREADS, *_OPENMP))
    is_usable = size and all(openmp) and torch.backends.openmp.is_available() and not _is_forked()
    # Threads that never spin take no core from ours, which are quicker to wake.
    spins = os.environ.get("OMP_WAIT_POLICY", "").strip().upper() != "PASSIVE"
    return Team(size, *openmp) if is_usable and spins else Team(size)


def _address(name: str, libraries: list[ctypes.CDLL]) -> int | None:
    found = (getattr(library, name) for library in libraries if hasattr(library, name))
    return ctypes.cast(next(found, 0), ctypes.c_void_p).value


def _is_forked() -> bool:
    """Returns whether libgomp might wait for ever, for threads that only a parent process has.

    The fork may have come before this package was imported, so only the system can tell.
    """
    if sys.platform != "linux":  # LLVM's runtime starts afresh in a child.
        return False
    with suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return bool(flags & _FORKED_WITHOUT_EXEC) or not flags  # Some sandboxes report none.
    return True
