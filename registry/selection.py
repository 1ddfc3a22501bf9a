"""Selection is the second step of a call: it picks a config from the tuning records.

It takes the best record of the call's own shape, else of the nearest tuned shape whose config is
valid here too, else the template's default. Only a shape's own record gives a handwritten template
a kernel for that shape alone. A generated schedule gets one at its first few other shapes too.
A config that is "tuned only" is never borrowed, by another shape or by another device.
"""

import heapq
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tensorc import TensorcError, get_num_threads
from tensorc.runtime import Kernel

from . import databases
from .errors import RecordWarning
from .params import describe, params_key
from .space import Config
from .store import Record, RecordSource, Store, StoreError, Trial, Workload, shipped_records
from .variant import Candidate, Sizes, Variant

# Past this ratio in any size, a tuned shape is a worse guide than the template's default.
MAX_SIZE_RATIO = 8
# After this many configs of other shapes are rejected, a call settles for the default.
MAX_REJECTIONS = 4
# For a kernel that must take every shape, a config's constraints are tested at this size.
PRIME_SIZE = 10_007
# A generated default's generic kernel serves a class of sizes: those below a limit share its hint.
SIZE_CLASSES = ((16, 4), (256, 64), (math.inf, 1024))

_Distance = tuple[float, float]  # in sizes, and then in threads


class Source(NamedTuple):
    """A Source is a database or the shipped records, with its name for messages."""

    name: str
    records: RecordSource


@dataclass(frozen=True)
class Choice:
    """A Choice is the selected config, with the record that it came from, if any."""

    candidate: Candidate
    # The sizes to specialise for, or None for the kernel that takes any shape.
    fixed: Sizes | None = None
    record: Record | None = None
    source: str = ""
    is_exact: bool = False  # the record is of this very shape
    skipped: tuple[str, ...] = ()  # why better-placed records weren't used


def sources_from(stores: Sequence[Store]) -> list[Source]:
    shipped = Source("the shipped records", shipped_records())
    return [*[Source(store.name, store) for store in stores], shipped]


def choose_for_call(variant: Variant, sizes: Sizes) -> Choice:
    return choose(variant, sizes, get_num_threads(), sources_from(databases.stores()))


def kernel_for_call(variant: Variant, sizes: Sizes) -> Kernel:
    choice = choose_for_call(variant, sizes)
    kernel = variant.compiled(choice.candidate, choice.fixed).kernel()
    if choice.fixed is not None and not choice.is_exact:
        variant.note_specialised(sizes)
    return kernel


def untuned(variant: Variant, sizes: Sizes | None) -> Choice:
    """Returns what runs at these sizes (None: at all) when no record applies."""
    if sizes is None:
        return Choice(variant.default)
    if not variant.is_generated(variant.default.template):
        return Choice(variant.default_for(sizes))
    if variant.may_specialise(variant.default.template, sizes):
        return Choice(variant.default_for(sizes), sizes)
    return Choice(variant.default_for(size_classes(sizes)))


def size_classes(sizes: Sizes) -> Sizes:
    """Returns the sizes with each rounded to its class: tiny, small or large."""
    return {
        name: next(hint for limit, hint in SIZE_CLASSES if size < limit)
        for name, size in sizes.items()
    }


def choose(variant: Variant, sizes: Sizes | None, threads: int, sources: list[Source]) -> Choice:
    """Returns the config to run at these sizes, and warns of records that no longer apply.

    Without `sizes` the choice is for every shape, and the largest tuned shape counts as nearest.
    """
    variant = variant.for_sizes(sizes)
    if not variant.templates_agree:
        from .checking.agreement import check_templates

        check_templates(variant, sizes)
    search = _RecordSearch(variant, sizes, threads)
    choice = search.best_of(sources)
    if skipped := search.skipped:
        more = f" (and {len(skipped) - 1} more)" if len(skipped) > 1 else ""
        warnings.warn(f"{variant.op}: {next(iter(skipped))}{more}", RecordWarning, stacklevel=2)
    return replace(choice, skipped=(*skipped, *search.rejections, *search.note))


def why_unfit(variant: Variant, candidate: Candidate, sizes: Sizes | None) -> str | None:
    """Returns why another shape's config can't serve these sizes (None: all), if it can't."""
    # Every config of a built-in operator is written, and tested, for any shape.
    if variant.is_built_in or candidate == variant.default:
        return None
    if candidate.values is not None:
        tested = dict.fromkeys(variant.signature.sizes, PRIME_SIZE) if sizes is None else sizes
        # The rules' knobs are those of the tuned shape, and every value of theirs suits any shape.
        config = Config(candidate.values, sizes=tested, is_borrowed=True, hints=candidate.sizes)
        try:
            candidate.template.run(variant.params, variant.target, config, compute_only=True)
        except Exception as error:  # a template may refuse a shape in any way
            return _message(error)
        if not config.is_allowed():
            return "the template's filter rejects it"
    if variant.has_default_compute(candidate):
        return None
    if sizes is None:
        return "it changes the compute, and only a call can check that at another shape"
    from .checking.agreement import check_config

    mismatch = check_config(variant, candidate, sizes)
    return mismatch and f"it changes the compute, and fails its check: {mismatch}"


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, TensorcError) else repr(error)


class _RecordSearch:
    """A _RecordSearch is one walk through the records, from the nearest shape outwards."""

    def __init__(self, variant: Variant, sizes: Sizes | None, threads: int) -> None:
        self._variant, self._sizes, self._threads = variant, sizes, threads
        self._wanted = None if sizes is None else variant.workload(sizes, threads).sizes
        self.skipped: dict[str, None] = {}  # records that no longer apply, which earn a warning
        self.rejections: list[str] = []  # of configs that are fine at their own shape
        self.note: tuple[str, ...] = ()  # of a tuned-only config that was passed over

    def best_of(self, sources: list[Source]) -> Choice:
        for source, workload in self._nearest_first(sources):
            if len(self.rejections) >= MAX_REJECTIONS:
                break
            try:
                if choice := self._best_usable(source, workload):
                    return choice
            except StoreError as error:
                self.skipped[str(error)] = None
        return untuned(self._variant, self._sizes)

    def _nearest_first(self, sources: list[Source]) -> Iterator[tuple[Source, Workload]]:
        """Yields the databases' tuned shapes, and then the shipped ones."""
        stores = [source for source in sources if isinstance(source.records, Store)]
        shipped = [source for source in sources if source not in stores]
        for group in (stores, shipped):
            for _, source, workload in heapq.merge(*map(self._near, group), key=itemgetter(0)):
                yield source, workload

    def _near(self, source: Source) -> Iterator[tuple[_Distance, Source, Workload]]:
        try:
            index = _shape_index(self._variant, source)
        except StoreError as error:
            self.skipped[str(error)] = None
            return
        if self._wanted is not None:
            for distance, workload in index.nearest(self._wanted, self._threads):
                yield distance, source, workload
            return
        for distance, workload in index.largest(self._threads):
            # A shape that has templates of its own, as M=1 has, says little about the others.
            if not self._has_own_templates(workload.sizes):
                yield distance, source, workload

    def _has_own_templates(self, sizes: Sizes) -> bool:
        variant = self._variant
        is_complete = sizes.keys() >= set(variant.declared_sizes)
        return is_complete and variant.for_sizes(sizes) is not variant

    def _best_usable(self, source: Source, workload: Workload) -> Choice | None:
        variant, where = self._variant, f"{describe(workload.sizes)} in {source.name}"
        is_exact = workload.sizes == self._wanted or not variant.signature.sizes
        # An export may borrow the records of a similar device.
        is_checked_here = is_exact and workload.device == variant.target.device_name

        def skip(reason: str) -> None:
            self.skipped[f"skipped a record for {where}: {reason}"] = None

        for trial in source.records.ranked(workload, variant.compute_hashes):
            if len(self.rejections) >= MAX_REJECTIONS:
                return None
            try:
                candidate, fixed = self._kernel_of(trial, workload, is_exact)
                if not is_checked_here and variant.is_tuned_only(candidate):
                    if is_exact:
                        skip(f"it runs only on {workload.device}; name that GPU in the target")
                    else:
                        self.note = (f"a faster config runs only at {where}; tune this shape",)
                    continue
                if reason := variant.why_outdated(candidate, fixed, trial):
                    skip(reason)
                elif not is_exact and (reason := why_unfit(variant, candidate, self._sizes)):
                    config = describe(trial.config) or trial.template
                    self.rejections.append(f"{config}, for {where}, can't serve here: {reason}")
                else:
                    variant.compiled(candidate, fixed)
                    return Choice(candidate, fixed, Record(workload, trial), source.name, is_exact)
            except Exception as error:  # an edited template may refuse an old config in any way
                skip(_message(error))
        for trial in itertools.islice(source.records.ranked(workload), 1):
            if trial.template not in variant.all_templates:
                skip(f"the template {trial.template!r} is gone")
            elif trial.template in variant.templates and not variant.applies(trial):
                skip(f"the template {trial.template!r} now computes something else; tune it again")
        return None

    def _kernel_of(
        self, trial: Trial, workload: Workload, is_exact: bool
    ) -> tuple[Candidate, Sizes | None]:
        """Returns a record's config, and the sizes to specialise it for."""
        variant, sizes = self._variant, self._sizes
        tuned = variant.complete_sizes(workload.sizes)
        candidate = variant.candidate(trial, tuned)
        if sizes is None:
            return candidate, None
        if not (is_exact or variant.may_specialise(candidate.template, sizes)):
            return variant.borrowed(candidate, tuned, sizes), None
        return variant.candidate(trial, sizes) if trial.is_default else candidate, sizes


class _ShapeIndex:
    """A _ShapeIndex sorts a variant's tuned workloads by shape, however many there are."""

    def __init__(self, variant: Variant, stored: list[Workload]) -> None:
        self.stored = stored  # of every variant of the operator
        key, kind = params_key(variant.params), variant.target.kind
        self._workloads = [w for w in stored if params_key(w.params) == key and w.target == kind]
        self._names = variant.signature.sizes
        rows = [self._row(workload.sizes) for workload in self._workloads]
        self._sizes = np.array(rows, float).reshape(len(rows), len(self._names))
        self._threads = np.array([workload.threads for workload in self._workloads], float)

    def nearest(self, sizes: Sizes, threads: int) -> Iterator[tuple[_Distance, Workload]]:
        """Yields the workloads within MAX_SIZE_RATIO, nearest first, each with its distance."""
        wanted = np.array(self._row(sizes), float)
        smaller, larger = np.minimum(self._sizes, wanted), np.maximum(self._sizes, wanted)
        is_near = (larger <= MAX_SIZE_RATIO * np.maximum(smaller, 1)).all(axis=1)
        distances = np.log((larger + 1) / (smaller + 1)).sum(axis=1)
        return self._sorted(np.where(is_near, distances, math.inf), threads)

    def largest(self, threads: int) -> Iterator[tuple[_Distance, Workload]]:
        """Yields all the workloads, largest first, each with a key to sort by."""
        return self._sorted(-np.log(self._sizes + 1).sum(axis=1), threads)

    def _row(self, sizes: Sizes) -> list[int]:
        # A workload leaves out the length of a dimension that doesn't broadcast.
        return [sizes.get(name, 0) for name in self._names]

    def _sorted(
        self, distances: NDArray[np.float64], threads: int
    ) -> Iterator[tuple[_Distance, Workload]]:
        thread_distances = np.abs(np.log((self._threads + 1) / (threads + 1)))
        for i in np.lexsort((thread_distances, distances)):
            if distances[i] == math.inf:
                return
            yield (distances[i], thread_distances[i]), self._workloads[i]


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
