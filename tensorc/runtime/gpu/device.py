"""A Device names the CPU or a GPU, and finds the back end that drives it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensorc.errors import ArgumentError, TargetError
from tensorc.target import Target
from tensorc.target.gpu_spec import EMULATED, emulating

from . import backends
from .backends.base import Backend, Queue, stream_handle


@dataclass(frozen=True)
class Device:
    """A Device is a place for arrays, such as `tensorc.cuda(1)`.

    Naming a device that is absent is no error, but using it is.

    Attributes:
        kind: `"cpu"`, `"cuda"`, `"rocm"`, `"opencl"`, `"vulkan"` or `"metal"`.
        index: Which of the devices of that kind it is.
        context: The pyopencl context of a caller's array, whose memory no other context can use.
    """

    kind: str
    index: int = 0
    context: object = None

    def __post_init__(self) -> None:
        if self.kind != "cpu" and self.kind not in _FINDERS:
            kinds = ", ".join(map(repr, _FINDERS))
            raise ArgumentError(f"a device is 'cpu' or one of {kinds}, not {self.kind!r}")
        if not isinstance(self.index, int) or self.index < 0:
            raise ArgumentError(f"a device's index is an integer from 0, not {self.index!r}")

    @property
    def exist(self) -> bool:
        """Whether this machine has the device and its driver."""
        try:
            if self.kind != "cpu":
                self.backend()
        except TargetError:
            return False
        return True

    @property
    def target(self) -> Target:
        """The target that compiles for this device."""
        return Target("cpu" if self.kind == "cpu" else f"{self.kind} -device={self.index}")

    def sync(self) -> None:
        """Waits for all work on the device."""
        if self.kind != "cpu":
            backend = self.backend()
            with backend:
                backend.sync()

    def backend(self) -> Backend:
        """Returns the GPU's back end, or raises TargetError with what to install."""
        if self.kind in EMULATED and emulating():
            return backends.emulated.find(self.index, self.kind)
        return _FINDERS[self.kind](self)

    def __repr__(self) -> str:
        if self.kind == "cpu":
            return "cpu()"
        return f"{self.kind}({self.index})" + (f" in {self.context}" if self.context else "")


@contextmanager
def on_stream(device: Device, stream: object) -> Iterator[Queue]:
    """Yields a queue whose work follows what the stream has now, and precedes what it gets next."""
    backend = device.backend()
    with backend:
        queue = backend.queue(stream)
        handle = queue.stream if stream is None else stream_handle(stream)
        if handle != queue.stream:
            backend.order(handle, queue.stream)
        try:
            yield queue
        finally:
            if handle != queue.stream:
                backend.order(queue.stream, handle)


_FINDERS: dict[str, Callable[[Device], Backend]] = {
    "cuda": lambda device: backends.cuda.find(device.index),
    "rocm": lambda device: backends.hip.find(device.index),
    "opencl": lambda device: backends.opencl.find(device.index, device.context),
    "vulkan": lambda device: backends.webgpu.find(device.kind, device.index),
    "metal": lambda device: backends.webgpu.find(device.kind, device.index),
}
