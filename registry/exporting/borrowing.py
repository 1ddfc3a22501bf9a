"""Lends a target that has no records those of a device like it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from tensorc import Target, TargetError

from ..params import params_key
from ..selection import Source
from ..store import RecordSource, Trial, Workload
from ..variant import Variant


class Lender:
    """Asks each source about an operator once, however many variants it has."""

    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources
        self._workloads: dict[object, dict[str, list[Workload]]] = {}

    def sources_for(self, variant: Variant) -> list[tuple[Source, list[Workload]]]:
        """The sources that have something for the variant, each with its workloads."""
        found = []
        for source in self._sources:
            stored = [w for w in self._stored(source, variant) if w.target == variant.target.kind]
            if not stored:
                continue
            devices, own = [workload.device for workload in stored], variant.target.device_name
            if own not in devices:
                alike = sorted(name for name in set(devices) if _is_like(name, variant.target))
                if not alike:
                    continue
                own = max(alike, key=devices.count)
                source = Source(source.name, _Borrowed(source.records, own))
            found.append((source, [workload for workload in stored if workload.device == own]))
        return found

    def _stored(self, source: Source, variant: Variant) -> list[Workload]:
        key = source.name, variant.namespace, variant.op
        if key not in self._workloads:
            by_params = self._workloads[key] = {}
            for workload in source.records.workloads(variant.namespace, variant.op):
                by_params.setdefault(params_key(workload.params), []).append(workload)
        return self._workloads[key].get(params_key(variant.params), [])


@dataclass(frozen=True)
class _Borrowed:
    """Answers for one device, whichever is asked about."""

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
def _is_like(device: str, target: Target) -> bool:
    """A GPU of the same arch, or a CPU with the same vector width."""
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
