"""What a tracker's workers offer, and which of those devices one run may use."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorc import ArgumentError, Target
from tensorc.gpu_kinds import GPU_KINDS

from ..errors import TuningError
from . import station
from .device import Device
from .link import Link
from .versions import mismatch

DESCRIBE_SECONDS = 20.0
Workers = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Offer:
    address: str
    worker: str
    device: Device | None
    problem: str | None = None  # why there is no device, as words that follow the worker's name


def keys_of(info: Mapping[str, Any]) -> list[str]:
    return sorted(info.get("resources") or ())


def choose_key(workers: Workers, key: str | None, tracker: str) -> str:
    keys = sorted({one for info in workers.values() for one in keys_of(info)})
    if not keys:
        raise TuningError(
            f"the tracker at {tracker} has no devices; "
            f"start one with `autotune worker {tracker} --key {key or 'KEY'}`"
        )
    if key is None and len(keys) > 1:
        raise ArgumentError(f"give a key: the tracker at {tracker} has {', '.join(keys)}")
    if key is not None and key not in keys:
        raise ArgumentError(f"unknown key {key!r}: the tracker at {tracker} has {', '.join(keys)}")
    return key or keys[0]


def worker_name(address: str, info: Mapping[str, Any]) -> str:
    return str(info.get("name", address))


async def read_offer(link: Link, address: str, info: Mapping[str, Any]) -> Offer:
    """A plain Dask worker, which has described nothing, is asked now."""
    worker, description = worker_name(address, info), info.get(station.NAME)
    try:
        if description is None:
            async with asyncio.timeout(DESCRIBE_SECONDS):
                description = await link.call(address, station.describe)
    except ImportError as error:
        return Offer(address, worker, None, f"lacks this version of op-autotune ({error})")
    except Exception as error:
        return Offer(address, worker, None, f"can't describe its device: {cause_of(error)}")
    if problem := mismatch(description["versions"]):
        return Offer(address, worker, None, problem)
    return Offer(address, worker, Device(**description["device"]))


def choose_device(offers: Sequence[Offer], key: str, wanted: str | None) -> Device:
    """The one kind that the run is for. Of several CPUs of that kind, the smallest."""
    for offer in offers:
        if offer.problem:
            raise TuningError(f"worker {offer.worker} {offer.problem}")
    devices = {offer.worker: offer.device for offer in offers if offer.device}
    fitting = {worker: one for worker, one in devices.items() if _fits(one, wanted)}
    if not fitting:
        raise ArgumentError(f"key {key!r} has no {wanted!r} device, only {_kinds(devices)}")
    if len({one.target for one in fitting.values()}) > 1:
        raise TuningError(
            f"key {key!r} has different kinds of device, whose times can't be compared: "
            f"{_kinds(fitting)}; give each kind its own key, or pick one with --target "
            "(`autotune devices` shows the targets)"
        )
    return min(fitting.values(), key=lambda one: one.threads)


def wanted_text(target: str | Target | None) -> str | None:
    if isinstance(target, Target):
        # Its limits are those of this machine's GPU, or a guess, unless it is named.
        return target.kind if target.gpu_spec and not target.gpu_spec.name else str(target)
    if target is not None and target not in ("cpu", *GPU_KINDS):
        Target(target)  # refuses nonsense
    return target


def cause_of(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer"
    return (str(error) or type(error).__name__).splitlines()[0]


def _fits(device: Device, wanted: str | None) -> bool:
    words = {"llvm" if word == "cpu" else word for word in (wanted or "").split()}
    return words <= set(device.target.split())


def _kinds(devices: Mapping[str, Device]) -> str:
    examples = {one.target: f"{one.name} (worker {worker})" for worker, one in devices.items()}
    return ", ".join(sorted(examples.values()))
