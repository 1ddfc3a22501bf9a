"""Each kind of GPU target has options that describe its device, by architecture or by limits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace

from tensorc import dtypes

from .gpu import Gpu, cuda_gpu, nvptx_gpu, opencl_gpu, rocm_gpu, webgpu_gpu

_COUNT = r"[1-9]\d*"
_THREE_COUNTS = f"{_COUNT},{_COUNT},{_COUNT}"
# A suffix allows an architecture's own instructions. We add it ourselves where a kernel has them.
_CUDA_ARCH = r"sm_(\d+|90a|1\d\d[af])", "sm_90"
_DTYPE = f"({'|'.join(dtypes.ALL)})"


class Options(ABC):
    """An Options converts between one kind's target options and a `Gpu`."""

    known: Mapping[str, tuple[str, str]]  # each option's pattern and an example

    @abstractmethod
    def read(self, given: Mapping[str, str]) -> Gpu:
        """Returns the GPU that the options describe. With none, it is the default one."""

    @abstractmethod
    def write(self, gpu: Gpu) -> str: ...

    @abstractmethod
    def fits(self, code: Gpu, device: Gpu) -> bool:
        """Returns whether the device has the instructions and dtypes that code was built for.

        Threads and shared memory are checked for each kernel, which may use less than it could.
        """

    def of_device(self, device: Gpu) -> Gpu:
        """Returns the GPU to compile for, so that the code runs on this device."""
        return device


class Cuda(Options):
    """A cubin runs on its own generation only, from its own minor version up."""

    known: Mapping[str, tuple[str, str]] = {"arch": _CUDA_ARCH, "multiprocessors": (_COUNT, "114")}

    def read(self, given: Mapping[str, str]) -> Gpu:
        capability = _capability(given.get("arch", "sm_80"))
        return cuda_gpu(capability, int(given.get("multiprocessors", 0)))

    def write(self, gpu: Gpu) -> str:
        if gpu.multiprocessors == cuda_gpu(gpu.capability).multiprocessors:
            return f"-arch={gpu.arch}"
        return f"-arch={gpu.arch} -multiprocessors={gpu.multiprocessors}"

    def fits(self, code: Gpu, device: Gpu) -> bool:
        same_generation = code.capability // 10 == device.capability // 10
        return same_generation and code.capability <= device.capability

    def of_device(self, device: Gpu) -> Gpu:
        return cuda_gpu(device.capability, device.multiprocessors)  # all that a target's text has


class Nvptx(Options):
    """PTX runs on its own architecture and on every later one."""

    known: Mapping[str, tuple[str, str]] = dict.fromkeys(["mcpu", "arch"], _CUDA_ARCH)

    def read(self, given: Mapping[str, str]) -> Gpu:
        return nvptx_gpu(_capability(given.get("mcpu") or given.get("arch", "sm_80")))

    def write(self, gpu: Gpu) -> str:
        return f"-mcpu={gpu.arch}"

    def fits(self, code: Gpu, device: Gpu) -> bool:
        return _capability(code.arch) <= _capability(device.arch)

    def of_device(self, device: Gpu) -> Gpu:
        return nvptx_gpu(_capability(device.arch))


class Rocm(Options):
    """A code object runs on its own architecture only."""

    known: Mapping[str, tuple[str, str]] = dict.fromkeys(
        ["mcpu", "arch"], (r"gfx[0-9a-f]{3,4}", "gfx90a")
    )

    def read(self, given: Mapping[str, str]) -> Gpu:
        arch = given.get("mcpu") or given.get("arch")
        return rocm_gpu(arch) if arch else rocm_gpu()

    def write(self, gpu: Gpu) -> str:
        return f"-mcpu={gpu.arch}"

    def fits(self, code: Gpu, device: Gpu) -> bool:
        return code.arch == device.arch


class _Limits(Options):
    """These options give limits, for the kinds whose driver compiles the code."""

    def __init__(self, make: Callable[..., Gpu], **more: tuple[str, str]) -> None:
        self._make = make
        self.known = {
            "max_threads": (_COUNT, "256"),
            "max_shared_bytes": (r"\d+", "32768"),
            "max_block": (_THREE_COUNTS, "256,256,64"),
        } | more

    def read(self, given: Mapping[str, str]) -> Gpu:
        limits = {n: int(given[n]) for n in ("max_threads", "max_shared_bytes") if n in given}
        gpu = self._make(**limits)
        return replace(gpu, max_block=_xyz(given["max_block"])) if "max_block" in given else gpu

    def write(self, gpu: Gpu) -> str:
        return (
            f"-max_threads={gpu.max_threads} -max_shared_bytes={gpu.max_shared_bytes} "
            f"-max_block={','.join(map(str, gpu.max_block))}"
        )

    def fits(self, code: Gpu, device: Gpu) -> bool:
        return device.lacks <= code.lacks


class OpenCl(_Limits):
    def __init__(self) -> None:
        super().__init__(opencl_gpu, float64=("[01]", "0"))

    def read(self, given: Mapping[str, str]) -> Gpu:
        lacks = ["float64"] if given.get("float64") == "0" else []
        return replace(super().read(given), lacks=frozenset(lacks))

    def write(self, gpu: Gpu) -> str:
        return f"{super().write(gpu)} -float64={int('float64' not in gpu.lacks)}"


class WebGpu(_Limits):
    def __init__(self) -> None:
        lacks = f"none|{_DTYPE}(,{_DTYPE})*", "float16,float64"
        super().__init__(webgpu_gpu, max_grid=(_THREE_COUNTS, "65535,65535,65535"), lacks=lacks)

    def read(self, given: Mapping[str, str]) -> Gpu:
        gpu = super().read(given)
        if "max_grid" in given:
            gpu = replace(gpu, max_grid=_xyz(given["max_grid"]))
        if "lacks" in given:
            gpu = replace(gpu, lacks=frozenset(given["lacks"].split(",")) - {"none"})
        return gpu

    def write(self, gpu: Gpu) -> str:
        grid, lacks = ",".join(map(str, gpu.max_grid)), ",".join(sorted(gpu.lacks))
        return f"{super().write(gpu)} -max_grid={grid} -lacks={lacks or 'none'}"


def _capability(arch: str) -> int:
    return int(arch.removeprefix("sm_").rstrip("af"))


def _xyz(text: str) -> tuple[int, int, int]:
    x, y, z = map(int, text.split(","))
    return x, y, z
