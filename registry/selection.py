"""Selection is the second step of a call: it picks a config from the tuning records.

It takes the best record of the call's own shape, else of a tuned range that holds it, else of the
nearest tuned shape or range whose config is valid here too, else the template's default. Only a
shape's own record gives a handwritten template a kernel for that shape alone. A generated schedule
gets one at its first few other shapes too.
A config that is "tuned only" is never borrowed, by another shape or by another device.
"""

import itertools
import math
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tensorc import TensorcError, get_num_threads
from tensorc.runtime import Kernel

from . import databases
from .errors import RecordWarning
from .nearest import Source, nearest_first, sources_from, stored_pieces
from .params import describe
from .ranges import (
    Bounds,
    all_bounds,
    contains,
    describe_sizes,
    fixed_sizes,
    may_serve,
    overlaps,
    shape_count,
    suited_throughout,
)
from .space import Config
from .store import Record, StoreError, Trial, Workload
from .variant import Candidate, Sizes, Variant

# After this many configs of other shapes are rejected, a call settles for the default.
MAX_REJECTIONS = 4
# For a kernel that must take every shape, a config's constraints are tested at this size.
PRIME_SIZE = 10_007
# A generated default's generic kernel serves a class of sizes: those below a limit share its hint.
SIZE_CLASSES = ((16, 4), (256, 64), (math.inf, 1024))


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


# The pieces whose kernels are loaded, each with the thread count and the databases' generation.
_loaded_pieces: WeakKeyDictionary[Variant, set[Hashable]] = WeakKeyDictionary()


def _load_range(variant: Variant, sizes: Sizes, piece: Workload) -> None:
    """Loads all the kernels of a range at its first call, so that no later length waits for one."""
    threads, loaded = get_num_threads(), _loaded_pieces.setdefault(variant.for_sizes(None), set())
    now = threads, databases.generation
    if (piece, now) in loaded:
        return
    wanted = variant.stated_sizes(sizes)

    def has_these_fixed_sizes(workload: Workload) -> bool:
        fixed = (wanted.keys() | workload.sizes.keys()) - workload.ranges.keys()
        return all(workload.sizes.get(name) == wanted.get(name) for name in fixed)

    new = [
        (source, workload)
        for source, workload in stored_pieces(variant, threads, sources_from(databases.stores()))
        if (workload, now) not in loaded and has_these_fixed_sizes(workload)
    ]
    loaded.update([(piece, now), *((workload, now) for _, workload in new)])
    for _, choice in _pieces(variant, threads, new):
        # A config that doesn't build here fails the calls that it serves, and no others.
        with suppress(TensorcError):
            variant.compiled(choice.candidate, choice.fixed).kernel()


def dispatch_table(
    variant: Variant, threads: int, sources: list[Source], within: Bounds | None = None
) -> list[Piece]:
    """Returns the pieces of a variant's tuned ranges, in the order that a call tries them.

    A shape's own record goes before them all. Each config is right at every shape of its piece, and
    needs no check at a call. With `within`, they are those that have a shape within those bounds.
    """
    return list(_pieces(variant, threads, stored_pieces(variant, threads, sources), within))


def _pieces(
    variant: Variant,
    threads: int,
    stored: Iterable[tuple[Source, Workload]],
    within: Bounds | None = None,
) -> Iterator[Piece]:
    earlier: list[Bounds] = []
    for source, workload in stored:
        try:
            bounds, sizes = all_bounds(variant, workload), variant.complete_sizes(workload.sizes)
        except TensorcError:  # the template has other sizes now
            continue
        if within and not overlaps(bounds, within):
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


def choose(
    variant: Variant,
    sizes: Sizes | None,
    threads: int,
    sources: list[Source],
    fixed: Sizes | None = None,
) -> Choice:
    """Returns the config to run at these sizes, and warns of records that no longer apply.

    Without `sizes` the choice is for every shape, and the largest tuned shape counts as nearest.
    With `fixed`, its kernel is specialised for just those sizes, whatever its record was for.
    """
    search = _RecordSearch(_checked(variant.for_sizes(sizes), sizes), sizes, threads, fixed=fixed)
    choice = search.best_of(sources)
    search.warn()
    return replace(choice, skipped=(*search.skipped, *search.rejections, *search.note))


def _checked(variant: Variant, sizes: Sizes | None) -> Variant:
    if not variant.templates_agree:
        from .checking.agreement import check_templates

        check_templates(variant, sizes)
    return variant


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
        self,
        variant: Variant,
        sizes: Sizes | None,
        threads: int,
        may_check: bool = True,
        fixed: Sizes | None = None,
    ) -> None:
        self._variant, self._sizes, self._threads = variant, sizes, threads
        self._may_check, self._fixed = may_check, fixed
        self._wanted = None if sizes is None else variant.stated_sizes(sizes)
        self.skipped: dict[str, None] = {}  # records that no longer apply, which earn a warning
        self.rejections: list[str] = []  # of configs that are fine at their own shape
        self.note: tuple[str, ...] = ()  # of a tuned-only config that was passed over

    def best_of(self, sources: list[Source]) -> Choice:
        near = nearest_first(self._variant, self._sizes, self._threads, sources, self._skip_source)
        for source, workload in near:
            if len(self.rejections) >= MAX_REJECTIONS:
                break
            if choice := self.best_at(source, workload):
                return choice
        if self._sizes is not None and self._fixed is not None:
            return Choice(self._variant.default_for(self._sizes), self._fixed)
        return untuned(self._variant, self._sizes)

    def best_at(self, source: Source, workload: Workload) -> Choice | None:
        try:
            return self._best_usable(source, workload)
        except StoreError as error:
            self._skip_source(error)
            return None

    def warn(self) -> None:
        if skipped := self.skipped:
            more = f" (and {len(skipped) - 1} more)" if len(skipped) > 1 else ""
            message = f"{self._variant.op}: {next(iter(skipped))}{more}"
            warnings.warn(message, RecordWarning, stacklevel=3)

    def _skip_source(self, error: StoreError) -> None:
        self.skipped[str(error)] = None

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
            if not may_serve(workload, trial):
                continue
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
        if self._fixed is not None:
            is_own = is_exact or (bounds is not None and contains(bounds, sizes))
            return candidate if is_own else variant.borrowed(candidate, tuned, sizes), self._fixed
        if bounds is not None:
            return candidate, fixed_sizes(bounds)
        if not (is_exact or variant.may_specialise(candidate.template, sizes)):
            return variant.borrowed(candidate, tuned, sizes), None
        return variant.candidate(trial, sizes) if trial.is_default else candidate, sizes
