"""Constants are timed cold, since a model's other layers push each one out of the cache."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import cycle

from tensorc import Device, Target, get_num_threads
from tensorc.runtime import Artifact, ConstantKernel, Kernel, RotatingKernel, Rotation, total_memory

# The copies take this many times the last cache, as its replacement keeps a part of a long cycle.
CACHE_MULTIPLE = 4
GPU_CACHE_MULTIPLE = 2
BYTES_PER_THREAD = 4 << 20  # Threads on other chiplets bring their own caches.
MAX_MEMORY_SHARE = 1 / 8
MAX_PYTHON_COPIES = 1 << 14


class ColdConstants:
    """ColdConstants are the rotations of one workload's constants, one for each layout in use."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._rotations: dict[Hashable, Rotation] = {}

    def kernels(self, calls: Sequence[tuple[Kernel, Sequence[object]]]) -> list[Kernel]:
        """Returns the main kernels, ready to be timed in turn with their constants cold.

        Each call is a kernel and its `main_arguments`. The last result must no longer be used.
        """
        layouts = [_layout(kernel.artifact) for kernel, _ in calls]
        if set(filter(None, layouts)) != self._rotations.keys():
            self._rotations.clear()
        nbytes = cold_bytes(self._device) // len(set(layouts))  # Each evicts the others too.
        cold: list[Kernel] = []
        for layout, (kernel, args) in zip(layouts, calls, strict=True):
            if layout and layout not in self._rotations:
                arrays = {at: args[at] for at, _ in layout}
                self._rotations[layout] = Rotation(arrays, self._device, nbytes)
            main = main_kernel(kernel)
            cold.append(RotatingKernel(main, self._rotations[layout]) if layout else main)
        return cold


def main_kernel(kernel: Kernel) -> Kernel:
    """Returns the part of a kernel that runs on every call."""
    return kernel.main if isinstance(kernel, ConstantKernel) else kernel


def main_arguments(kernel: Kernel, args: Sequence[object]) -> Sequence[object]:
    """Runs a kernel's packings, and returns the arguments of its `main_kernel`."""
    return kernel.arguments(args) if isinstance(kernel, ConstantKernel) else args


def cold_bytes(device: Device) -> int:
    """Returns how much a cycle must read, for none of it to stay in the device's caches."""
    if device.kind != "cpu":
        return GPU_CACHE_MULTIPLE * device.backend().cache_bytes
    wanted = CACHE_MULTIPLE * Target().cache_bytes[-1] + BYTES_PER_THREAD * get_num_threads()
    return min(wanted, int(MAX_MEMORY_SHARE * total_memory()))


def rotating(
    bind: Callable[[Sequence[object]], Callable[[], object]],
    args: Sequence[object],
    rotation: Rotation,
) -> Callable[[], object]:
    """Returns a function like `bind(args)`, which takes the rotation's next copy on each call."""
    numbers = range(0, rotation.count, -(-rotation.count // MAX_PYTHON_COPIES))
    following = partial(next, cycle([bind(rotation.substitute(args, at)) for at in numbers]))
    return lambda: following()()


def _layout(artifact: Artifact) -> tuple[tuple[int, str], ...]:
    """Returns the position of each constant array that the code reads, with what it holds."""
    plain = [(at, "plain") for at in artifact.constants if at not in artifact.unread]
    first = len(artifact.call_signature.params)
    return (*plain, *enumerate((packing.key for packing in artifact.packings), first))
