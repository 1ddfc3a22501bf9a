"""Tuned workloads are tried in this order: the databases' before the shipped, and nearest first."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from .params import params_key
from .store import RecordSource, Store, StoreError, Workload, shipped_records
from .variant import Sizes, Variant

# Past this ratio in any size, a tuned shape is a worse guide than the template's default.
MAX_SIZE_RATIO = 8
# With more constants than this, not every subset of them is searched for records.
MAX_OTHER_CONSTANTS = 3

# A workload after its distance: in sizes; then a shape goes before a range; then in threads; then
# a narrow range goes first.
_Placed: TypeAlias = tuple[tuple[float, ...], Workload]
_OnError: TypeAlias = Callable[[StoreError], object]


class Source(NamedTuple):
    """A Source is a database or the shipped records, with its name for messages."""

    name: str
    records: RecordSource


def sources_from(stores: Sequence[Store]) -> list[Source]:
    shipped = Source("the shipped records", shipped_records())
    return [*[Source(store.name, store) for store in stores], shipped]


def record_owners(variant: Variant) -> list[Variant]:
    """Returns the variants whose records serve this one, in order.

    Configs that were tuned with fewer constants serve too, if they could use the same template.
    """
    needed = variant.default.template.constant
    others = [name for name in variant.constants if name not in needed]
    if not others:
        return [variant]
    counts = range(len(others) - 1, -1, -1) if len(others) <= MAX_OTHER_CONSTANTS else [0]
    fewer = (some for count in counts for some in itertools.combinations(others, count))
    return [variant, *(variant.with_constants([*needed, *some]) for some in fewer)]


def nearest_first(
    variant: Variant, sizes: Sizes | None, threads: int, sources: list[Source], on_error: _OnError
) -> Iterator[tuple[Source, Workload]]:
    """Yields the workloads that may serve these sizes. For any sizes (None), the largest leads."""
    if sizes is not None:
        wanted = variant.stated_sizes(sizes)
        return _merged(variant, sources, lambda index: index.nearest(wanted, threads), on_error)
    found = _merged(variant, sources, lambda index: index.largest(threads), on_error)
    # A shape that has templates of its own, as M=1 has, says little about the others.
    return (one for one in found if not _has_own_templates(variant, one[1].sizes))


def stored_pieces(
    variant: Variant, threads: int, sources: list[Source]
) -> Iterator[tuple[Source, Workload]]:
    """Yields the pieces of ranges, in the order of `nearest_first` for a shape within them all."""
    # Choosing a config warns of a source that can't be read.
    return _merged(variant, sources, lambda index: index.pieces(threads), lambda _: None)


def _merged(
    variant: Variant,
    sources: list[Source],
    order: Callable[["_ShapeIndex"], Iterator[_Placed]],
    on_error: _OnError,
) -> Iterator[tuple[Source, Workload]]:
    stores = [source for source in sources if isinstance(source.records, Store)]
    others = [source for source in sources if source not in stores]
    for owner, group in itertools.product(record_owners(variant), (stores, others)):
        orders = []
        for source in group:
            try:
                index = _shape_index(owner, source)
            except StoreError as error:
                on_error(error)
                continue
            if index.workloads:
                orders.append(zip(order(index), itertools.repeat(source)))
        for (_, workload), source in heapq.merge(*orders, key=lambda one: one[0][0]):
            yield source, workload


def _has_own_templates(variant: Variant, sizes: Sizes) -> bool:
    is_complete = sizes.keys() >= set(variant.declared_sizes)
    return is_complete and variant.for_sizes(sizes) is not variant


class _ShapeIndex:
    """A _ShapeIndex sorts a variant's tuned workloads by shape, however many there are."""

    def __init__(self, variant: Variant, stored: list[Workload]) -> None:
        self.stored = stored  # of every variant of the operator
        key, kind = params_key(variant.params), variant.target.kind
        self.workloads = [w for w in stored if params_key(w.axes) == key and w.target == kind]
        self._names = variant.signature.sizes
        self._lows, self._highs = self._ends(0), self._ends(1)
        self._threads = np.array([workload.threads for workload in self.workloads], float)
        self._is_piece = np.array([bool(workload.ranges) for workload in self.workloads], bool)
        self._widths = np.log(self._highs - self._lows + 1).sum(axis=1)

    def nearest(self, sizes: Sizes, threads: int) -> Iterator[_Placed]:
        """Yields the workloads within MAX_SIZE_RATIO, nearest first, each with its distance."""
        wanted = np.array(self._row(sizes), float)
        closest = np.clip(wanted, self._lows, self._highs)
        smaller, larger = np.minimum(closest, wanted), np.maximum(closest, wanted)
        is_near = (larger <= MAX_SIZE_RATIO * np.maximum(smaller, 1)).all(axis=1)
        distances = np.log((larger + 1) / (smaller + 1)).sum(axis=1)
        return self._sorted(np.where(is_near, distances, math.inf), threads)

    def largest(self, threads: int) -> Iterator[_Placed]:
        """Yields all the workloads, largest first, each with a key to sort by."""
        return self._sorted(-np.log(self._highs + 1).sum(axis=1), threads)

    def pieces(self, threads: int) -> Iterator[_Placed]:
        return self._sorted(np.where(self._is_piece, 0.0, math.inf), threads)

    def _ends(self, end: int) -> NDArray[np.float64]:
        rows = [
            self._row({**one.sizes, **{name: pair[end] for name, pair in one.ranges.items()}})
            for one in self.workloads
        ]
        return np.array(rows, float).reshape(len(rows), len(self._names))

    def _row(self, sizes: Sizes) -> list[int]:
        # A workload leaves out the length of a dimension that doesn't broadcast.
        return [sizes.get(name, 0) for name in self._names]

    def _sorted(self, distances: NDArray[np.float64], threads: int) -> Iterator[_Placed]:
        thread_distances = np.abs(np.log((self._threads + 1) / (threads + 1)))
        keys = distances, self._is_piece, thread_distances, self._widths
        for i in np.lexsort(keys[::-1]):
            if distances[i] == math.inf:
                return
            yield tuple(float(key[i]) for key in keys), self.workloads[i]


_shape_indexes: WeakKeyDictionary[Variant, dict[str, _ShapeIndex]] = WeakKeyDictionary()


def _shape_index(variant: Variant, source: Source) -> _ShapeIndex:
    """Returns the index of a source, which is made again only when its workloads have changed."""
    device = variant.target.device_name
    stored = source.records.workloads(variant.namespace, variant.op, device)
    by_source = _shape_indexes.setdefault(variant, {})
    index = by_source.get(source.name)
    if index is None or index.stored != stored:
        index = by_source[source.name] = _ShapeIndex(variant, stored)
    return index
