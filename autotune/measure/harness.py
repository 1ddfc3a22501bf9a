"""The harness runs in a runner's worker, where it checks and times kernels on a workload."""

import time
from collections.abc import Sequence

import numpy as np

import tensorc
from registry.checking.case import Case, in_order, same_bytes
from registry.store import Status
from tensorc import Device, DeviceArray, Target, set_num_threads
from tensorc.runtime import Array, Artifact, Signature, device_for, load

from .cold import ColdConstants, main_arguments, main_kernel
from .results import RunResult
from .timing import kernel_timer, time_interleaved, time_trial
from .watchdog import Turns, watchdog


class Harness:
    """A Harness holds a workload's test cases, and the arrays that kernels work on."""

    def __init__(self, target: str = "cpu") -> None:
        self._device = device_for(Target(target))

    def load(self, cases: Sequence[Case], threads: int) -> None:
        """Takes a workload's cases. Kernels are checked on all of them, and timed on the last."""
        set_num_threads(threads)
        self._cases = cases
        # These are plain NumPy arrays with no special alignment, as a caller's are.
        self._inputs = [
            np.empty_like(x) if isinstance(x, np.ndarray) else x for x in cases[0].inputs
        ]
        self._outputs = [np.empty_like(expected.values) for expected in cases[0].outputs]
        self._buffers = DeviceBuffers(self._device, self._inputs, self._outputs)
        self._cold = ColdConstants(self._device)

    def measure(
        self, artifact: Artifact, best_seconds: float | None, hang_seconds: float | None = None
    ) -> float | str:
        """Returns the seconds of a call, or else what is wrong with the kernel's answer.

        The process ends if a call, or the timing, takes `hang_seconds`.
        """
        kernel, given = load(artifact), self._buffers.arguments(artifact.call_signature)
        # A library such as cuBLAS loads in the first call, which may take seconds.
        first_limit = None if artifact.plan and artifact.plan.host_steps else hang_seconds
        call_seconds = []
        for number, case in enumerate(self._cases):
            self._set_up(case, number)
            args = main_arguments(kernel, given)  # The packings are checked, but not timed.
            self._device.sync()
            started = time.perf_counter()
            with watchdog(hang_seconds if number else first_limit):
                main_kernel(kernel)(*args)
                self._device.sync()
            call_seconds.append(time.perf_counter() - started)
            self._buffers.download()
            if mismatch := self._mismatch(artifact, case):
                return mismatch
        (cold,) = self._cold.kernels([(kernel, args)])
        with watchdog(hang_seconds):
            return time_trial(cold, args, min(call_seconds), best_seconds)

    def compare(
        self, artifacts: Sequence[Artifact], seconds: float, turns: Turns | None = None
    ) -> list[RunResult]:
        """Times the kernels interleaved, so that each can be compared with the first."""
        self._set_up(self._cases[-1], 0)
        given = self._buffers.arguments(artifacts[0].call_signature)
        kernels = list(map(load, artifacts))
        args = [main_arguments(kernel, given) for kernel in kernels]
        cold = self._cold.kernels(list(zip(kernels, args, strict=True)))
        timers = list(map(kernel_timer, cold, args))
        if turns:
            timers = [turns.watched(at, timer) for at, timer in enumerate(timers)]
        timed = time_interleaved(dict(enumerate(timers)), seconds=seconds, run_off=True)
        return [
            RunResult(Status.OK, one.seconds, samples=one.rounds, is_contended=one.is_contended)
            for one in timed.values()
        ]

    def _set_up(self, case: Case, number: int) -> None:
        for array, original in zip(self._inputs, case.inputs, strict=True):
            if isinstance(array, np.ndarray):
                array[...] = original
        case.reset(self._outputs, number)
        self._buffers.upload()

    def _mismatch(self, artifact: Artifact, case: Case) -> str | None:
        names = [param.name for param in artifact.call_signature.params if not param.is_output]
        for name, array, original in zip(names, self._inputs, case.inputs, strict=True):
            if isinstance(array, np.ndarray) and not same_bytes(array, np.asarray(original)):
                return f"the kernel changed its input {name}"
        return case.mismatch(self._outputs)


class DeviceBuffers:
    """DeviceBuffers are a GPU's copies of host arrays. On a CPU they are the arrays themselves."""

    def __init__(self, device: Device, inputs: Sequence[object], outputs: Sequence[Array]) -> None:
        self._device = device
        self._copies: list[tuple[Array, DeviceArray]] = []
        self._inputs = [self._on_device(value) for value in inputs]
        self._outputs = [self._on_device(value) for value in outputs]

    def arguments(self, signature: Signature) -> Sequence[object]:
        return in_order(signature, self._inputs, self._outputs)

    def upload(self) -> None:
        for host, buffer in self._copies:
            buffer.copyfrom(host)

    def download(self) -> None:
        for host, buffer in self._copies:
            host[...] = buffer.numpy()

    def _on_device(self, value: object) -> object:
        if self._device.kind == "cpu" or not isinstance(value, np.ndarray):
            return value
        buffer = tensorc.empty(value.shape, value.dtype, self._device)
        assert isinstance(buffer, DeviceArray)
        self._copies.append((value, buffer))
        return buffer
