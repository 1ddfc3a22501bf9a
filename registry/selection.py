"""Selection is the second step of a call: it picks a config from the tuning records.

It takes the best record of the call's own shape, else of a tuned range that holds it, else of the
nearest tuned shape or range whose config is valid here too, else the template's default. Only a
shape's own record gives a handwritten template a kernel for that shape alone. A generated schedule
gets one at its first few other shapes too.
A config that is "tuned only" is never borrowed, by another shape or by another device.
"""

import heapq
import itertools
import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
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
from .ranges import (
    Bounds,
    all_bounds,
    contains,
    describe_sizes,
    fixed_sizes,
    shape_count,
    suited_throughout,
)
from .space import Config
from .store import Record, RecordSource, Store, StoreError, Trial, Workload, shipped_records
from .variant import Candidate, Sizes, Variant

# Past this ratio in any size, a tuned shape is a worse guide than the template's default.
MAX_SIZE_RATIO = 8
# After this many configs of other shapes are rejected, a call settles for the default.
MAX_REJECTIONS = 4
# With more constants than this, not every subset of them is searched for records.
MAX_OTHER_CONSTANTS = 3
# For a kernel that must take every shape, a config's constraints are tested at this size.
PRIME_SIZE = 10_007
# A generated default's generic kernel serves a class of sizes: those below a limit share its hint.
SIZE_CLASSES = ((16, 4), (256, 64), (math.inf, 1024))

# In sizes; then a shape goes before a range; then in threads; then a narrow range goes first.
_Distance = tuple[float, ...]


class Source(NamedTuple):
    """A Source is a database or the shipped records, with its name for messages."""

    name: str
    records: RecordSource


@dataclass(frozen=True)
class Choice:
    """A Choice is the selected config, with the record that it came from, if any."""

    candidate: Candidate
    # The sizes to specialise for: all, or those that a range leaves fixed, or None for any shape.
    fixed: Sizes | None = None
    record: Record | None = None
    source: str = ""
    is_exact: bool = False  # the record is of this very shape
    skipped: tuple[str, ...] = ()  # why better-placed records weren't used
    bounds: Bounds | None = None  # of the piece of a range whose kernel this is


class Piece(NamedTuple):
    """A Piece is a row of a dispatch table: the bounds of every size, and what runs within them."""

    bounds: Bounds
    choice: Choice


def sources_from(stores: Sequence[Store]) -> list[Source]:
    shipped = Source("the shipped records", shipped_records())
    return [*[Source(store.name, store) for store in stores], shipped]


def choose_for_call(variant: Variant, sizes: Sizes) -> Choice:
    return choose(variant, sizes, get_num_threads(), sources_from(databases.stores()))


def kernel_for_call(variant: Variant, sizes: Sizes) -> Kernel:
    choice = choose_for_call(variant, sizes)
    kernel = variant.compiled(choice.candidate, choice.fixed).kernel()
    if choice.record and choice.bounds:
        _load_range(variant, sizes, choice.record.workload)
    elif choice.fixed is not None and not choice.is_exact:
        variant.note_specialised(sizes)
    return kernel


_loaded_ranges: WeakKeyDictionary[Variant, set[Hashable]] = WeakKeyDictionary()


def _load_range(variant: Variant, sizes: Sizes, piece: Workload) -> None:
    """Loads all the kernels of a range at its first call, so that no later length waits for one."""
    threads, loaded = get_num_threads(), _loaded_ranges.setdefault(variant.for_sizes(None), set())
    if (piece.key, threads, databases.generation) in loaded:
        return
    wanted, sources = variant.workload(sizes, threads).sizes, sources_from(databases.stores())

    def is_new(workload: Workload) -> bool:
        others = (name for name in wanted.keys() | workload.sizes if name not in workload.ranges)
        key = workload.key, threads, databases.generation
        if key in loaded or any(workload.sizes.get(name) != wanted.get(name) for name in others):
            return False
        loaded.add(key)
        return True

    new = [
        (one, workload) for one, workload in _ranged(variant, threads, sources) if is_new(workload)
    ]
    for _, choice in _pieces(variant, threads, new):
        # A config that doesn't build here fails the calls that it serves, and no others.
        with suppress(TensorcError):
            variant.compiled(choice.candidate, choice.fixed).kernel()


def dispatch_table(variant: Variant, threads: int, sources: list[Source]) -> list[Piece]:
    """Returns the pieces of a variant's tuned ranges, in the order that a call tries them.

    A shape's own record goes before them all. Each config suits every shape of its piece, and needs
    no check at a call.
    """
    return list(_pieces(variant, threads, _ranged(variant, threads, sources)))


def _ranged(variant: Variant, threads: int, sources: list[Source]) -> list[tuple[Source, Workload]]:
    """Returns the stored pieces, in the order of `_RecordSearch`."""
    found = []
    for owner, group in itertools.product(record_owners(variant), _by_trust(sources)):
        rows = []
        for source in group:
            with suppress(StoreError):  # `choose` warns of it
                pieces = _shape_index(owner, source).pieces(threads)
                rows += [(distance, source, workload) for distance, workload in pieces]
        found += [(source, workload) for _, source, workload in sorted(rows, key=itemgetter(0))]
    return found


def _pieces(
    variant: Variant, threads: int, stored: list[tuple[Source, Workload]]
) -> Iterator[Piece]:
    earlier: list[Bounds] = []
    for source, workload in stored:
        try:
            bounds, sizes = all_bounds(variant, workload), variant.complete_sizes(workload.sizes)
        except TensorcError:  # the template has other sizes now
            continue
        ends = [{name: pair[end] for name, pair in bounds.items()} for end in (0, 1)]
        if any(all(contains(other, end) for end in ends) for other in earlier):
            continue
        view = _checked(suited_throughout(variant, bounds), sizes)
        search = _RecordSearch(view, sizes, threads, may_check=False)
        choice = search.best_at(source, workload)
        search.warn()
        if choice:
            earlier.append(bounds)
            yield Piece(bounds, choice)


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
    search = _RecordSearch(_checked(variant.for_sizes(sizes), sizes), sizes, threads)
    choice = search.best_of(sources)
    search.warn()
    return replace(choice, skipped=(*search.skipped, *search.rejections, *search.note))


def _checked(variant: Variant, sizes: Sizes | None) -> Variant:
    if not variant.templates_agree:
        from .checking.agreement import check_templates

        check_templates(variant, sizes)
    return variant


def _by_trust(sources: list[Source]) -> tuple[list[Source], list[Source]]:
    """Returns the databases, and then the other sources."""
    stores = [source for source in sources if isinstance(source.records, Store)]
    return stores, [source for source in sources if source not in stores]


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


def why_unfit(
    variant: Variant,
    candidate: Candidate,
    sizes: Sizes | None,
    fixed: Sizes | None = None,
    may_check: bool = True,
) -> str | None:
    """Returns why another shape's config can't serve these sizes (None: all), if it can't.

    With `may_check`, one that changes the compute is run, as its kernel for the `fixed` sizes.
    """
    if variant.is_built_in or candidate == variant.default:
        return None
    tested = dict.fromkeys(variant.signature.sizes, PRIME_SIZE) if sizes is None else sizes
    if reason := why_refused(variant, candidate, tested):
        return reason
    if variant.has_default_compute(candidate):
        return None
    if sizes is None or not may_check:
        return "it changes the compute, and only a call can check that at another shape"
    from .checking.agreement import check_config

    mismatch = check_config(variant, candidate, sizes, fixed)
    return mismatch and f"it changes the compute, and fails its check: {mismatch}"


def why_refused(variant: Variant, candidate: Candidate, sizes: Sizes) -> str | None:
    """Returns why a template refuses another shape's config at these sizes, if it does."""
    # Every config of a built-in operator is written, and tested, for any shape.
    if variant.is_built_in or candidate.values is None:
        return None
    # The rules' knobs are those of the tuned shape, and every value of theirs suits any shape.
    config = Config(candidate.values, sizes=sizes, is_borrowed=True, hints=candidate.sizes)
    try:
        candidate.template.run(variant.params, variant.target, config, compute_only=True)
    except Exception as error:  # a template may refuse a shape in any way
        return _message(error)
    return None if config.is_allowed() else "the template's filter rejects it"


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, TensorcError) else repr(error)


class _RecordSearch:
    """A _RecordSearch is one walk through the records, from the nearest shape outwards."""

    def __init__(
        self, variant: Variant, sizes: Sizes | None, threads: int, may_check: bool = True
    ) -> None:
        self._variant, self._sizes, self._threads = variant, sizes, threads
        self._may_check = may_check
        self._wanted = None if sizes is None else variant.workload(sizes, threads).sizes
        self.skipped: dict[str, None] = {}  # records that no longer apply, which earn a warning
        self.rejections: list[str] = []  # of configs that are fine at their own shape
        self.note: tuple[str, ...] = ()  # of a tuned-only config that was passed over

    def best_of(self, sources: list[Source]) -> Choice:
        for source, workload in self._nearest_first(sources):
            if len(self.rejections) >= MAX_REJECTIONS:
                break
            if choice := self.best_at(source, workload):
                return choice
        return untuned(self._variant, self._sizes)

    def best_at(self, source: Source, workload: Workload) -> Choice | None:
        try:
            return self._best_usable(source, workload)
        except StoreError as error:
            self.skipped[str(error)] = None
            return None

    def warn(self) -> None:
        if skipped := self.skipped:
            more = f" (and {len(skipped) - 1} more)" if len(skipped) > 1 else ""
            message = f"{self._variant.op}: {next(iter(skipped))}{more}"
            warnings.warn(message, RecordWarning, stacklevel=3)

    def _nearest_first(self, sources: list[Source]) -> Iterator[tuple[Source, Workload]]:
        """Yields the databases' tuned shapes, and then the shipped ones."""
        for owner, group in itertools.product(record_owners(self._variant), _by_trust(sources)):
            near = [self._near(owner, source) for source in group]
            for _, source, workload in heapq.merge(*near, key=itemgetter(0)):
                yield source, workload

    def _near(self, owner: Variant, source: Source) -> Iterator[tuple[_Distance, Source, Workload]]:
        try:
            index = _shape_index(owner, source)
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
        variant, where = self._variant, f"{describe_sizes(workload)} in {source.name}"
        is_measured = workload.sizes == self._wanted or not variant.signature.sizes
        is_exact = is_measured and not workload.ranges
        is_only_shape = is_measured and shape_count(workload.ranges) == 1
        # An export may borrow the records of a similar device.
        is_checked_here = is_only_shape and workload.device == variant.target.device_name

        def skip(reason: str) -> None:
            self.skipped[f"skipped a record for {where}: {reason}"] = None

        for trial in source.records.ranked(workload, variant.compute_hashes):
            if len(self.rejections) >= MAX_REJECTIONS:
                return None
            if workload.ranges and not trial.final_round:
                continue  # only a finalist has been checked at the ends of its range
            try:
                bounds = self._bounds_if_same_kernel(workload)
                candidate, fixed = self._kernel_of(trial, workload, is_exact, bounds)
                if not is_checked_here and variant.is_tuned_only(candidate):
                    if is_only_shape:
                        skip(f"it runs only on {workload.device}; name that GPU in the target")
                    else:
                        self.note = (f"a faster config runs only at {where}; tune this shape",)
                    continue
                if reason := variant.why_outdated(candidate, fixed, trial):
                    skip(reason)
                elif not is_only_shape and (reason := self._why_unfit(candidate, bounds)):
                    config = describe(trial.config) or trial.template
                    self.rejections.append(f"{config}, for {where}, can't serve here: {reason}")
                else:
                    variant.compiled(candidate, fixed)
                    record = Record(workload, trial)
                    return Choice(candidate, fixed, record, source.name, is_exact, bounds=bounds)
            except Exception as error:  # an edited template may refuse an old config in any way
                skip(_message(error))
        for trial in itertools.islice(source.records.ranked(workload), 1):
            if trial.template not in variant.all_templates:
                skip(f"the template {trial.template!r} is gone")
            elif trial.template in variant.templates and not variant.applies(trial):
                skip(f"the template {trial.template!r} now computes something else; tune it again")
        return None

    def _why_unfit(self, candidate: Candidate, bounds: Bounds | None) -> str | None:
        fixed = None if bounds is None else fixed_sizes(bounds)
        return why_unfit(self._variant, candidate, self._sizes, fixed, self._may_check)

    def _bounds_if_same_kernel(self, workload: Workload) -> Bounds | None:
        """Returns a piece's bounds if its own kernel takes these sizes, within them or not."""
        if not workload.ranges or self._sizes is None:
            return None
        bounds = all_bounds(self._variant, workload)
        return bounds if fixed_sizes(bounds).items() <= self._sizes.items() else None

    def _kernel_of(
        self, trial: Trial, workload: Workload, is_exact: bool, bounds: Bounds | None
    ) -> tuple[Candidate, Sizes | None]:
        """Returns a record's config, and the sizes to specialise it for."""
        variant, sizes = self._variant, self._sizes
        tuned = variant.complete_sizes(workload.sizes)
        candidate = variant.candidate(trial, tuned)
        if sizes is None:
            return candidate, None
        if bounds is not None:
            return candidate, fixed_sizes(bounds)
        if not (is_exact or variant.may_specialise(candidate.template, sizes)):
            return variant.borrowed(candidate, tuned, sizes), None
        return variant.candidate(trial, sizes) if trial.is_default else candidate, sizes


class _ShapeIndex:
    """A _ShapeIndex sorts a variant's tuned workloads by shape, however many there are."""

    def __init__(self, variant: Variant, stored: list[Workload]) -> None:
        self.stored = stored  # of every variant of the operator
        key, kind = params_key(variant.params), variant.target.kind
        self._workloads = [w for w in stored if params_key(w.axes) == key and w.target == kind]
        self._names = variant.signature.sizes
        self._lows, self._highs = self._ends(0), self._ends(1)
        self._threads = np.array([workload.threads for workload in self._workloads], float)
        self._is_piece = np.array([bool(workload.ranges) for workload in self._workloads], bool)
        self._widths = np.log(self._highs - self._lows + 1).sum(axis=1)

    def nearest(self, sizes: Sizes, threads: int) -> Iterator[tuple[_Distance, Workload]]:
        """Yields the workloads within MAX_SIZE_RATIO, nearest first, each with its distance."""
        wanted = np.array(self._row(sizes), float)
        closest = np.clip(wanted, self._lows, self._highs)
        smaller, larger = np.minimum(closest, wanted), np.maximum(closest, wanted)
        is_near = (larger <= MAX_SIZE_RATIO * np.maximum(smaller, 1)).all(axis=1)
        distances = np.log((larger + 1) / (smaller + 1)).sum(axis=1)
        return self._sorted(np.where(is_near, distances, math.inf), threads)

    def largest(self, threads: int) -> Iterator[tuple[_Distance, Workload]]:
        """Yields all the workloads, largest first, each with a key to sort by."""
        return self._sorted(-np.log(self._highs + 1).sum(axis=1), threads)

    def pieces(self, threads: int) -> Iterator[tuple[_Distance, Workload]]:
        """Yields the pieces of ranges, in the order of `nearest` for a shape within them all."""
        return self._sorted(np.where(self._is_piece, 0.0, math.inf), threads)

    def _ends(self, end: int) -> NDArray[np.float64]:
        rows = [
            self._row({**one.sizes, **{name: pair[end] for name, pair in one.ranges.items()}})
            for one in self._workloads
        ]
        return np.array(rows, float).reshape(len(rows), len(self._names))

    def _row(self, sizes: Sizes) -> list[int]:
        # A workload leaves out the length of a dimension that doesn't broadcast.
        return [sizes.get(name, 0) for name in self._names]

    def _sorted(
        self, distances: NDArray[np.float64], threads: int
    ) -> Iterator[tuple[_Distance, Workload]]:
        thread_distances = np.abs(np.log((self._threads + 1) / (threads + 1)))
        keys = distances, self._is_piece, thread_distances, self._widths
        for i in np.lexsort(keys[::-1]):
            if distances[i] == math.inf:
                return
            yield tuple(float(key[i]) for key in keys), self._workloads[i]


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
