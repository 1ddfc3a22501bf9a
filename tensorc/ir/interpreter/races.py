"""Two accesses of an element race if one is a write, and nothing orders them."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorc import ir

from .evaluator import Evaluator
from .memory import Integers, Memory, UndefinedBehaviour

Clock: TypeAlias = NDArray[np.int32]  # a time for each actor

# Who accesses memory: a thread, or the warp or the warpgroup that runs a collective instruction.
ACTOR = ir.Var.new("actor")
_TEAM_SIZES = (1, ir.WARP_SIZE, ir.WARPGROUP_SIZE)
_ALWAYS = np.iinfo(np.int32).max


class IterationRaces:
    """IterationRaces watches an independent loop, whose iterations nothing orders."""

    def __init__(self, var: ir.Var, written: set[Memory]) -> None:
        self._var = var
        self._accesses = {memory: list[tuple[Integers, Integers, bool]]() for memory in written}

    def record(self, lanes: Evaluator, memory: Memory, offsets: Integers, is_write: bool) -> None:
        if memory in self._accesses:
            self._accesses[memory].append((offsets, lanes.each(self._var), is_write))

    def check(self) -> None:
        """Raises if an iteration accessed an element that another one wrote."""
        for memory, accesses in self._accesses.items():
            is_written, writer = np.zeros(memory.size, bool), np.empty(memory.size, np.int64)
            for offsets, iterations, is_write in accesses:
                if is_write:
                    is_written[offsets], writer[offsets] = True, iterations
            for offsets, iterations, _ in accesses:
                if (races := is_written[offsets] & (writer[offsets] != iterations)).any():
                    element = memory.element(offsets[races])
                    raise UndefinedBehaviour(
                        f"the iterations of {self._var.name} race for {element}"
                    )


class _History:
    """A _History has each element's last write, and the reads since then."""

    def __init__(self, size: int) -> None:
        self.writer, self.written_at = np.zeros((2, size), np.int64)
        self.reads: list[Integers] = [np.zeros((3, 0), np.int64)]  # offsets, actors and times


class ThreadRaces:
    """ThreadRaces watches a launch, with a vector clock for each actor of the running blocks.

    The time is the count of accesses so far. `seen[a, b]` is the time up to which the accesses of
    actor `b` are ordered before whatever `a` does next.
    """

    def __init__(self, name: str, threads: int) -> None:
        self.now = self._started = 0
        self._name, self._histories = name, dict[Memory, _History]()
        self._threads = threads = -(-threads // ir.WARPGROUP_SIZE) * ir.WARPGROUP_SIZE
        *firsts, actors = np.cumsum([0, *[threads // size for size in _TEAM_SIZES]]).tolist()
        self._first_actors = dict[int, int](zip(_TEAM_SIZES, firsts, strict=True))
        self._seen = np.zeros((actors, actors), np.int32)
        self._joined: set[int] = set()  # the sizes of team whose clocks are up to date
        every = np.arange(threads)
        for size, first in self._first_actors.items():
            self._seen[every, first + every // size] = _ALWAYS

    def watch(self, memory: Memory) -> None:
        self._histories[memory] = _History(memory.size)

    def forget(self, memory: Memory) -> None:
        del self._histories[memory]

    def start_blocks(self) -> None:
        """Gives the actors to new blocks, which nothing orders after the earlier ones."""
        self._started = self.now

    def team_actors(self, leaders: Integers, size: int) -> Integers:
        """Returns the actors of warps or warpgroups. Each has seen what all its threads have."""
        first, count = self._first_actors[size], self._threads // size
        if size not in self._joined:
            self._joined.add(size)
            teams = self._seen[: self._threads].reshape(count, size, -1)
            self._seen[first : first + count] = teams.min(axis=1)
        return first + leaders // size

    def release(self, threads: Integers) -> Clock:
        """Returns a clock of all that these threads have done or seen."""
        clock: Clock = np.minimum(self._seen[threads].max(axis=0), self.now)
        return clock

    def acquire(self, threads: Integers, clock: Clock) -> None:
        self._seen[threads] = np.maximum(self._seen[threads], clock)
        self._joined.clear()

    def record(self, lanes: Evaluator, memory: Memory, offsets: Integers, is_write: bool) -> None:
        if (history := self._histories.get(memory)) is None:
            return
        self.now += 1
        actors = lanes.each(ACTOR)
        self._check(memory, offsets, actors, history.writer[offsets], history.written_at[offsets])
        if not is_write:
            reads = np.empty((3, *offsets.shape), np.int64)
            reads[0], reads[1], reads[2] = offsets, actors, self.now
            history.reads.append(reads.reshape(3, -1))
            return
        history.writer[offsets], history.written_at[offsets] = actors, self.now
        self._report(memory, offsets, history.writer[offsets] != actors)
        reads = np.hstack(history.reads) if len(history.reads) > 1 else history.reads[0]
        if (is_overwritten := history.written_at[reads[0]] == self.now).any():
            at, readers, times = reads.compress(is_overwritten, axis=1)
            self._check(memory, at, history.writer[at], readers, times)
            reads = reads.compress(~is_overwritten, axis=1)
        history.reads = [reads]

    def _check(
        self, memory: Memory, offsets: Integers, actors: Integers, others: Integers, times: Integers
    ) -> None:
        """Raises unless each actor has seen the access that another made at an earlier time."""
        is_of_earlier_block = (times > 0) & (times <= self._started)
        self._report(memory, offsets, is_of_earlier_block | (self._seen[actors, others] < times))

    def _report(self, memory: Memory, offsets: Integers, races: np.ndarray) -> None:
        if races.any():
            element = memory.element(offsets[races])
            raise UndefinedBehaviour(f"the threads of {self._name} race for {element}")
