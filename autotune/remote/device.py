"""A device, as its worker describes it."""

from dataclasses import dataclass
from itertools import count, takewhile

from tensorc import Target, TargetError
from tensorc.gpu_kinds import GPU_KINDS
from tensorc.runtime import devices
from tensorc.runtime.threads import get_num_threads, usable_cores

from ..measure.child import Child, ChildError

DESCRIBE_SECONDS = 60.0


@dataclass(frozen=True)
class Device:
    local_target: str  # what its own machine calls it
    target: str  # what any machine can compile for
    name: str  # in records
    threads: int  # what a call on its machine uses
    cores: int

    @property
    def is_cpu(self) -> bool:
        return self.local_target == "cpu"


def find_devices(kind: str, index: int | None = None) -> list[Device]:
    """This machine's devices of a kind, or one of them. A child asks, so no GPU is opened here."""
    with Child(_Finder) as child:
        try:
            found: list[Device] = child.call("find", kind, index, timeout=DESCRIBE_SECONDS)
        except ChildError as error:
            raise TargetError(error.message) from None
    return found


class _Finder:
    def find(self, kind: str, index: int | None) -> list[Device]:
        if kind == "cpu":
            return [_describe(Target())]
        device = GPU_KINDS[kind].device
        others = takewhile(lambda at: devices.Device(device, at).exist, count(1))
        indices = (0, *others) if index is None else (index,)
        return [_describe(Target(f"{kind} -device={at}")) for at in indices]


def _describe(target: Target) -> Device:
    target.check_runs_here()
    threads = get_num_threads()
    most = max(usable_cores(), threads)
    return Device(str(target), target.spelled_out(), target.device_name, threads, most)
