"""The tuner times each kernel alone, so its winners are then timed again inside the model."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from autotune.graph.folding import Array
from autotune.measure.timing import speedup
from autotune.workloads.dimensions import Dims
from registry.store import Record
from tensorc.runtime import thread_count_of

from .compiled import CompiledGraph
from .executor import kernel_at

MAX_ROUNDS = 50


def time_steps(graphs: Sequence[CompiledGraph], samples: Sequence[Dims], seconds: float) -> Array:
    """Times programs of one plan in turns, for up to this long but at least once.

    Returns:
        The seconds by program, round, sample and step.
    """
    deadline = time.monotonic() + seconds
    feeds = list(map(graphs[0].samples.at, samples))
    rounds: list[list[list[list[float]]]] = [[] for _ in graphs]
    with thread_count_of(graphs[0].request.threads):
        for graph in graphs:
            graph.executor.run(feeds[-1])  # which touches the arena and the scratch memory
        for _ in range(MAX_ROUNDS):
            started = time.monotonic()
            for graph, own in zip(graphs, rounds, strict=True):
                graph.executor.run(feeds[0])  # The other programs have evicted its weights.
                timed = map(graph.executor.time_steps, feeds)
                own.append([[step.seconds for step in steps] for steps in timed])
            if 2 * time.monotonic() - started > deadline:
                break
    return np.array(rounds)


def changes(
    old: CompiledGraph, new: CompiledGraph, samples: Sequence[Dims]
) -> Iterator[tuple[Record, int, int]]:
    """Yields each record that gives `new` other code than `old`, with the sample and the step."""
    for step, pair in enumerate(zip(old.program.steps, new.program.steps, strict=True)):
        for sample, dims in enumerate(samples):
            was, now = (kernel_at(one, dims) for one in pair)
            if was and now and now.choice.record and now.artifact.code != was.artifact.code:
                yield now.choice.record, sample, step


def losers(
    graphs: Sequence[CompiledGraph], samples: Sequence[Dims], seconds: float
) -> list[Record]:
    """Returns the records whose kernels don't beat those of every earlier program in the list."""
    records: dict[str, Record] = {}
    places: dict[tuple[int, int, str], list[tuple[int, int]]] = defaultdict(list)
    for old, new in combinations(range(len(graphs)), 2):
        for record, sample, step in changes(graphs[old], graphs[new], samples):
            records[record.trial.uid] = record
            places[old, new, record.trial.uid].append((sample, step))
    if not places:
        return []
    times = time_steps(graphs, samples, seconds)
    shares = times / np.median(times[0].sum(-1), axis=0)[:, None]  # so that all samples count alike
    lost = {}
    for (old, new, uid), where in places.items():
        at_samples, at_steps = zip(*where, strict=True)
        spent = shares[:, :, at_samples, at_steps].sum(-1)
        if speedup(spent[new], spent[old]) <= 1:
            lost[uid] = records[uid]
    return list(lost.values())


def speedups(graphs: Sequence[CompiledGraph], samples: Sequence[Dims], seconds: float) -> Array:
    """Returns each program's speed-up over the first from end to end, at each sample."""
    totals = time_steps(graphs, samples, seconds).sum(-1)
    return np.asarray(np.median(totals[0] / totals, axis=1))
