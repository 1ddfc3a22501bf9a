"""Packed constants share huge pages, so that streaming a model's weights seldom misses the TLB.

NumPy asks Linux for huge pages only for an array of 4 MiB or more. Smaller ones are cut here from
a larger mapping, which is unmapped when its last array dies.
"""

import mmap
import sys
import weakref
from contextlib import suppress

import numpy as np

from .arrays import Array

MIN_BYTES, MAX_BYTES = 1 << 15, 1 << 22  # of an array
MAPPING_BYTES = 1 << 26

# Mappings with room, and where that starts. A thread pops the one that it cuts from, so no lock.
_unused: list[tuple[mmap.mmap, int]] = []


def allocate(count: int) -> Array | None:
    """Returns page-aligned bytes in huge pages, or None if those don't suit or can't be had."""
    if not MIN_BYTES <= count < MAX_BYTES:
        return None
    length = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        mapping, start = _take(length)
    except OSError:
        return None
    _unused.append((mapping, start + length))
    array = np.frombuffer(mapping, np.uint8, count, start)
    weakref.finalize(array, _release, mapping, start, length).atexit = False
    return array


def _take(length: int) -> tuple[mmap.mmap, int]:
    if sys.platform != "linux":
        raise OSError("only Linux has transparent huge pages")
    with suppress(IndexError):
        mapping, start = _unused.pop()
        if start + length <= MAPPING_BYTES:
            return mapping, start
    mapping = mmap.mmap(-1, MAPPING_BYTES, mmap.MAP_PRIVATE)
    mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping, 0


def _release(mapping: mmap.mmap, start: int, length: int) -> None:
    """Frees an array's pages, and keeps the kernel from filling the hole with a huge one again."""
    for advice in (mmap.MADV_DONTNEED, mmap.MADV_NOHUGEPAGE):
        with suppress(OSError):
            mapping.madvise(advice, start, length)
