"""An export takes its configs from records. A target that has none borrows a similar device's."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from registry.errors import RecordWarning
from registry.nearest import Source, record_owners
from registry.operator import Operator
from registry.params import describe, params_key
from registry.store import RecordSource, Store, Trial, Workload
from registry.variant import Sizes, Variant
from tensorc import ArgumentError, Target, TargetError


def tuned_variants(
    operator: Operator, target: Target, stores: Sequence[Store]
) -> dict[str, Variant]:
    """Returns the variants that have a record, by the key of their params.

    Any device of the target's kind counts, so that symbols don't depend on the build machine.
    """
    found: dict[str, Variant] = {}
    for store in stores:
        for workload in store.workloads(operator.namespace, operator.name):
            if workload.target != target.kind or params_key(workload.axes) in found:
                continue
            try:
                variant, _ = operator.resolve_sizes({**workload.axes, **workload.sizes}, target)
            except ArgumentError as error:
                _warn_skipped(workload, store.name, error)
            else:
                found[params_key(variant.params)] = variant.for_sizes(None)
    return found


def tuned_shapes(variant: Variant, found: list[tuple[Source, list[Workload]]]) -> list[Sizes]:
    """Returns the distinct shapes, in order, that `RecordFinder.sources_for` found. No ranges."""
    shapes = {}
    for source, workloads in found:
        for workload in (one for one in workloads if not one.ranges):
            try:
                sizes = variant.complete_sizes(workload.sizes)
            except ArgumentError as error:
                _warn_skipped(workload, source.name, error)
            else:
                shapes[tuple(sizes.values())] = sizes
    # With no sizes at all, the generic kernel is the tuned one.
    return [shapes[key] for key in sorted(shapes) if key]


class RecordFinder:
    """A RecordFinder asks each source about an operator once, however many variants it has."""

    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources
        self._workloads: dict[object, dict[str, list[Workload]]] = {}

    def sources_for(self, variant: Variant) -> list[tuple[Source, list[Workload]]]:
        """Returns the sources that have records for the variant, each with its workloads."""
        found = []
        for source in self._sources:
            stored = [w for w in self._stored(source, variant) if w.target == variant.target.kind]
            if not stored:
                continue
            devices, own = [workload.device for workload in stored], variant.target.device_name
            if own not in devices:
                similar = sorted(name for name in set(devices) if _is_similar(name, variant.target))
                if not similar:
                    continue
                own = max(similar, key=devices.count)
                source = Source(source.name, _OneDevice(source.records, own))
            found.append((source, [workload for workload in stored if workload.device == own]))
        return found

    def _stored(self, source: Source, variant: Variant) -> list[Workload]:
        key = source.name, variant.namespace, variant.op
        if key not in self._workloads:
            by_params = self._workloads[key] = {}
            for workload in source.records.workloads(variant.namespace, variant.op):
                by_params.setdefault(params_key(workload.axes), []).append(workload)
        keys = [params_key(owner.params) for owner in record_owners(variant)]
        return [workload for one in keys for workload in self._workloads[key].get(one, [])]


@dataclass(frozen=True)
class _OneDevice:
    """A _OneDevice is a record source that answers for one device, whichever is asked about.

    It isn't a `Store`, so selection ranks a database's borrowed records with the shipped ones.
    """

    records: RecordSource
    device: str

    def workloads(
        self, namespace: str | None = None, op: str | None = None, device: str | None = None
    ) -> list[Workload]:
        return self.records.workloads(namespace, op, self.device)

    def ranked(
        self, workload: Workload, compute_hashes: Mapping[str, str] | None = None
    ) -> Iterator[Trial]:
        return self.records.ranked(workload, compute_hashes)

    def sample(self, workload: Workload, limit: int) -> list[Trial]:
        return self.records.sample(workload, limit)


@cache
def _is_similar(device: str, target: Target) -> bool:
    """Returns whether the device is a GPU of the same arch, or a CPU of the same vector width."""
    if target.gpu:
        return device.endswith(f"-{target.gpu.arch}") and "-emulator-" not in device
    arch, _, rest = device.partition("-")
    if arch != target.cpu.arch:
        return False
    # A record has only the device's name, and in it the name that LLVM gives the CPU.
    named = f"llvm -mtriple={target.cpu.triple} -mcpu={rest.rpartition('-')[0]}"
    try:
        other = Target() if device == Target().device_name else Target(named)
        return other.vector_bits == target.vector_bits
    except TargetError:
        return False


def _warn_skipped(workload: Workload, source: str, error: Exception) -> None:
    message = f"skipped a record for {describe(workload.sizes)} in {source}: {error}"
    warnings.warn(message, RecordWarning, stacklevel=3)
