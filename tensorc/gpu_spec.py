"""Reads and writes the GPU targets, and matches one with a device."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from .errors import TargetError
from .gpu import Gpu, cuda_gpu, opencl_gpu

if TYPE_CHECKING:
    from .runtime.gpu.backend import Backend

_COUNT = r"[1-9]\d*"
_NAME = r"[\w.-]+"
# Each option's pattern and an example.
_OPTIONS = {
    "cuda": {
        "arch": (r"sm_\d+", "sm_90"),
        "device": (r"\d+", "1"),
        "emulated": ("1", "1"),
        "name": (_NAME, "NVIDIA-L4"),
    },
    "opencl": {
        "max_threads": (_COUNT, "256"),
        "max_shared_bytes": (r"\d+", "32768"),
        "max_block": (f"{_COUNT},{_COUNT},{_COUNT}", "256,256,64"),
        "float64": ("[01]", "0"),
        "device": (r"\d+", "1"),
        "name": (_NAME, "gfx1100"),
    },
}
GPU_KINDS = tuple(_OPTIONS)
EMULATED_CAPABILITY = 90
_ABSENT_CAPABILITY = 80


def emulating() -> bool:
    return os.environ.get("TENSORC_EMULATE") == "1"


@dataclass(frozen=True)
class GpuSpec:
    kind: str
    gpu: Gpu
    index: int = 0  # The device that runs a call whose arrays are all on the host.
    emulated: bool = False
    name: str | None = None  # The model that records belong to, whichever GPU is present.

    def backend(self) -> Backend:
        """The device that this names. Raises TargetError if it is absent or can't run the code."""
        backend = _find(self.kind, self.index)
        self.check_runs_on(backend)
        return backend

    def check_runs_on(self, backend: Backend) -> None:
        ours, theirs = self.gpu, backend.gpu
        if self.emulated != backend.emulated:
            wanted = "the emulator; set" if self.emulated else "a GPU; unset"
            raise TargetError(f"code for '{self}' is built for {wanted} TENSORC_EMULATE=1")
        if self.kind == "cuda":
            # A cubin runs on its own generation only, from its own minor version up.
            same_generation = ours.capability // 10 == theirs.capability // 10
            fits = self.emulated or (same_generation and ours.capability <= theirs.capability)
        else:
            fits = (
                ours.max_threads <= theirs.max_threads
                and ours.max_shared_bytes <= theirs.max_shared_bytes
                and all(a <= b for a, b in zip(ours.max_block, theirs.max_block, strict=True))
                and ours.has_float64 <= theirs.has_float64
            )
        if not fits:
            present = GpuSpec(self.kind, theirs)
            raise TargetError(f"code for '{self}' can't run on {backend.name}, a '{present}'")

    def named(self) -> GpuSpec:
        """This kind of GPU, described so that a machine without one gives it the same name."""
        name = None if self.emulated else self.name or _as_word(self.backend().name)
        return replace(self, index=0, name=name)

    def device_name(self) -> str:
        try:
            name = "emulator" if self.emulated else self.name or self.backend().name
        except TargetError:
            limits = f"{self.gpu.max_threads}-{self.gpu.max_shared_bytes}"
            name = "" if self.kind == "cuda" else limits
        capability = f"sm_{self.gpu.capability}" if self.kind == "cuda" else ""
        return _as_word(f"{self.kind} {name} {capability}")

    def __str__(self) -> str:
        gpu = self.gpu
        if self.kind == "cuda":
            text = f"cuda -arch=sm_{gpu.capability}"
        else:
            text = (
                f"opencl -max_threads={gpu.max_threads} -max_shared_bytes={gpu.max_shared_bytes} "
                f"-max_block={','.join(map(str, gpu.max_block))} -float64={int(gpu.has_float64)}"
            )
        if self.name:
            text += f" -name={self.name}"
        if self.index:
            text += f" -device={self.index}"
        return f"{text} -emulated=1" if self.emulated else text


def parse_gpu_spec(spec: str) -> GpuSpec:
    """A device is asked for its limits only if `spec` gives none."""
    kind, *words = spec.split()
    options = dict(_option(kind, word) for word in words)
    index = int(options.pop("device", 0))
    name = options.pop("name", None)
    # A named GPU is a real one, perhaps on another machine, even where this one emulates.
    emulated = "emulated" in options or (kind == "cuda" and emulating() and not name)
    options.pop("emulated", None)
    if "arch" in options:
        gpu = cuda_gpu(int(options["arch"].removeprefix("sm_")))
    elif options:
        gpu = _opencl_limits(options)
    else:
        gpu = cuda_gpu(EMULATED_CAPABILITY) if emulated else _present_limits(kind, index)
    return GpuSpec(kind, gpu, index, emulated, name)


def _as_word(text: str) -> str:
    return "-".join(re.findall(r"[\w.]+", text))


def _option(kind: str, word: str) -> tuple[str, str]:
    name, _, value = word.lstrip("-").partition("=")
    known = _OPTIONS[kind]
    if not (word.startswith("-") and name in known and re.fullmatch(known[name][0], value)):
        examples = ", ".join(f"-{name}={example}" for name, (_, example) in known.items())
        raise TargetError(f"unknown option {word!r} in a target; {kind} takes such as {examples}")
    return name, value


def _opencl_limits(options: dict[str, str]) -> Gpu:
    gpu = opencl_gpu(
        **{n: int(options[n]) for n in ("max_threads", "max_shared_bytes") if n in options}
    )
    if "max_block" in options:
        x, y, z = map(int, options["max_block"].split(","))
        gpu = replace(gpu, max_block=(x, y, z))
    return replace(gpu, has_float64=options.get("float64") != "0")


def _present_limits(kind: str, index: int) -> Gpu:
    try:
        return _find(kind, index).gpu
    except TargetError:
        return cuda_gpu(_ABSENT_CAPABILITY) if kind == "cuda" else opencl_gpu()


def _find(kind: str, index: int) -> Backend:
    from .runtime.gpu.device import Device  # The runtime imports targets, and NumPy.

    return Device(kind, index).backend()
