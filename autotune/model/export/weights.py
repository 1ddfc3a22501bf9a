"""NAME.weights holds a header, and then every program's packed weights, with equal ones shared.

The library knows where each weight is and what its checksum must be, so the file has no table.
"""

import hashlib
import os
import struct
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune.graph.folding import Array
from autotune.model.program import ALIGNMENT

FORMAT = 1
MAGIC = b"OPATWGTS"
_HEADER = struct.Struct("<8sQQ32s200x")  # struct tensorc_weights_header

# As in native/model_weights.c.
_LANES, _BLOCK_BYTES, _MULTIPLIER = 8, 1 << 16, 0x9E3779B97F4A7C15


class Extent(NamedTuple):
    """An Extent is a weight's part of the file, with the zeros that pad it."""

    offset: int
    nbytes: int
    checksum: int


class Header(NamedTuple):
    """A Header starts the file. Its library holds a copy, and opens no file with another."""

    file_bytes: int
    identity: bytes


class WeightsWriter:
    """A WeightsWriter fills a new file with weights, and last with its header."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._extents: dict[bytes, Extent] = {}  # by their SHA-256
        file.write(bytes(_HEADER.size))

    def add(self, weight: Array) -> Extent:
        data = np.ascontiguousarray(weight).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(data.data).digest()
        if digest not in self._extents:
            offset = self._file.tell()
            self._file.write(data.data)
            self._file.write(bytes(-data.size % ALIGNMENT))
            self._extents[digest] = Extent(offset, self._file.tell() - offset, checksum(data))
        return self._extents[digest]

    def finish(self, programs: Iterable[str]) -> Header:
        """Writes the header, whose identity is a hash of the weights and of the programs' text."""
        identity = hashlib.sha256(b"".join([*self._extents, *map(str.encode, programs)])).digest()
        header = Header(self._file.tell(), identity)
        self._file.seek(0)
        self._file.write(_HEADER.pack(MAGIC, FORMAT, *header))
        # The library reads it back in huge pages, which it can't while smaller ones are cached.
        self._file.flush()
        os.fsync(self._file.fileno())
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return header


def checksum(data: NDArray[np.uint8]) -> int:
    """Returns the checksum of some bytes, padded with zeros as they are in the file."""
    result = 0
    for start in range(0, data.size, _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES]
        if block.size % ALIGNMENT:
            block = np.pad(block, (0, -block.size % ALIGNMENT))
        lanes = block.view("<u4").reshape(-1, _LANES).T.astype(np.uint64, order="C")
        times_added = np.arange(lanes.shape[1], 0, -1, dtype=np.uint64)
        for pair in zip(lanes.sum(1).tolist(), (lanes @ times_added).tolist(), strict=True):
            for one in pair:
                result = (result + one) * _MULTIPLIER % 2**64
    return result
