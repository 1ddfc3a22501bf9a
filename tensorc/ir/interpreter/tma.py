"""TMA copies boxes between a tensor and shared memory, and mbarriers order what it loads."""

import math
from collections.abc import Iterator

import numpy as np

from tensorc import dtypes, ir

from .evaluator import THREAD, Evaluator
from .memory import IndexValue, Integers, Memory, UndefinedBehaviour
from .races import Clock, ThreadRaces


class _Mbarrier:
    def __init__(self, name: str, arrivals: int) -> None:
        self.name, self.arrivals, self.pending = name, arrivals, arrivals
        self.parity = self.nbytes = 0
        # The clocks of all that has arrived, and of what had when the last phase ended.
        self.arrived = self.released = np.zeros(1, np.int32)

    def update(self, clock: Clock, arrivals: int, nbytes: int) -> None:
        self.arrived = np.maximum(self.arrived, clock)
        self.pending -= arrivals
        self.nbytes += nbytes
        if self.pending < 0:
            raise UndefinedBehaviour(f"{self.name} has over {self.arrivals} arrivals in a phase")
        if self.pending == self.nbytes == 0:
            self.parity, self.pending, self.released = 1 - self.parity, self.arrivals, self.arrived


class Tma:
    """A Tma runs the tensor copies and keeps the mbarriers of the blocks that are running."""

    def __init__(self, races: ThreadRaces, block_size: int, cluster: int) -> None:
        self._races, self._block_size, self._cluster = races, block_size, cluster
        self._mbarriers: dict[tuple[Memory, int], _Mbarrier] = {}

    def initialize(self, init: ir.MbarrierInit, lanes: Evaluator) -> None:
        memory, offsets = lanes.memory[init.mbarrier.buffer], lanes.locate(init.mbarrier)
        lanes.write(init.mbarrier.buffer, offsets, np.uint64(0))
        for at, offset in enumerate(offsets.tolist()):
            self._mbarriers[memory, offset] = _Mbarrier(memory.element(offsets[at:]), init.arrivals)

    def arrive(self, arrive: ir.MbarrierArrive, lanes: Evaluator) -> None:
        offsets = lanes.locate(arrive.mbarrier)
        if arrive.block is not None:
            offsets = self._in_peer(arrive.mbarrier, lanes, offsets, lanes.each(arrive.block))
        self._update(arrive.mbarrier, lanes, offsets, 1, 0)

    def expect(self, expect: ir.MbarrierExpect, lanes: Evaluator) -> None:
        self._update(expect.mbarrier, lanes, lanes.locate(expect.mbarrier), 1, expect.nbytes)

    def wait(self, wait: ir.MbarrierWait, lanes: Evaluator) -> Iterator[list[str]]:
        """Yields what it is waiting for, until every lane may go on."""
        threads, parities = lanes.each(THREAD), lanes.each(wait.parity)
        for mbarrier, waiting in self._find(wait.mbarrier, lanes, lanes.locate(wait.mbarrier)):
            while (parities[waiting] == mbarrier.parity).any():
                yield [
                    f"{mbarrier.name} lacks {mbarrier.pending} arrivals, {mbarrier.nbytes} bytes"
                ]
            self._races.acquire(threads[waiting], mbarrier.released)

    def load(self, load: ir.TensorLoad, lanes: Evaluator) -> None:
        assert load.mbarrier, "pipelining gives each load an mbarrier"
        for thread in _one_by_one(lanes):
            offsets, is_inside = _box(load, thread)
            box = np.zeros(offsets.shape, dtypes.to_numpy(load.to.dtype))
            box[is_inside] = thread.read(load.source.buffer, offsets[is_inside])
            # A panel may be wider than the buffer, whose layout has room for the rest.
            [column] = thread.largest(load.to.indices[-1:])
            box = box[:, : max(1, thread.memory[load.to.buffer].shape[-1] - column)]
            tile, mbarrier = thread.locate(load.to, *_steps(box)), thread.locate(load.mbarrier)
            for block in np.arange(load.receivers)[:, None]:
                if load.receivers > 1:
                    tile = self._in_peer(load.to, thread, tile, block)
                    mbarrier = self._in_peer(load.mbarrier, thread, mbarrier, block)
                thread.write(load.to.buffer, tile, box)
                self._update(load.mbarrier, thread, mbarrier, 0, -load.nbytes)

    def store(self, store: ir.TensorStore, lanes: Evaluator) -> None:
        for thread in _one_by_one(lanes):
            offsets, is_inside = _box(store, thread)
            if is_inside.any():
                tile = thread.locate(store.source, *is_inside.nonzero())
                values = thread.read(store.source.buffer, tile)
                thread.write(store.to.buffer, offsets[is_inside], values)

    def _find(
        self, address: ir.Address, lanes: Evaluator, offsets: Integers
    ) -> list[tuple[_Mbarrier, np.ndarray]]:
        """Returns each mbarrier at these offsets, with a mask of the lanes that name it."""
        lanes.read(address.buffer, offsets)  # which must be ordered after the initialization
        memory = lanes.memory[address.buffer]
        return [(self._mbarriers[memory, at], offsets == at) for at in sorted({*offsets.tolist()})]

    def _update(
        self, address: ir.Address, lanes: Evaluator, offsets: Integers, arrivals: int, nbytes: int
    ) -> None:
        for mbarrier, naming in self._find(address, lanes, offsets):
            for thread in lanes.each(THREAD)[naming, None]:
                mbarrier.update(self._races.release(thread), arrivals, nbytes)

    def _in_peer(
        self, address: ir.Address, lanes: Evaluator, offsets: Integers, block: Integers
    ) -> Integers:
        """Returns the same shared offsets in one of the cluster's blocks."""
        if ((block < 0) | (block >= self._cluster)).any():
            raise UndefinedBehaviour(f"`{address}` is in a block outside the cluster")
        size = math.prod(lanes.memory[address.buffer].shape)
        first = lanes.each(THREAD) // self._block_size // self._cluster * self._cluster
        return (first + block) * size + offsets % size


def _one_by_one(lanes: Evaluator) -> Iterator[Evaluator]:
    return (lanes.child({}, lane) for lane in np.arange(lanes.size)[:, None])


def _steps(box: np.ndarray) -> tuple[Integers, Integers]:
    return np.arange(box.shape[0])[:, None], np.arange(box.shape[1])


def _box(copy: ir.TensorCopy, thread: Evaluator) -> tuple[Integers, np.ndarray]:
    """Returns the offsets of a box in its tensor, and a mask of those that are inside it."""
    tensor, shape = thread.memory[copy.tensor.buffer], thread.largest(copy.tensor_map.shape)
    *outer, row, column = corner = thread.largest(copy.coordinates)
    chunk = ir.CHUNK_BYTES // dtypes.itemsize(copy.tensor.dtype)
    if len(copy.to.indices) < 2:
        raise NotImplementedError(f"can't interpret `{copy}` once its buffers are flattened")
    if not 0 < math.prod(shape) <= tensor.size or shape[-1] % chunk:
        raise UndefinedBehaviour(f"{tensor.name}{list(tensor.shape)} has no tensor map of {shape}")
    if column % chunk or (isinstance(copy, ir.TensorStore) and min(corner) < 0):
        raise UndefinedBehaviour(f"`{copy}` can't start at {list(corner)}")

    offsets = np.zeros(copy.tensor_map.box[-2:], np.int64)
    is_inside, (rows, columns) = np.ones(offsets.shape, bool), _steps(offsets)
    indices: list[IndexValue] = [*outer, row + rows, column + columns]
    for index, length in zip(indices, shape, strict=True):
        is_inside &= (index >= 0) & (index < length)
        offsets = offsets * length + index
    return offsets, is_inside
