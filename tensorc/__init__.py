"""tensorc is a tensor compiler for CPUs and GPUs, with the runtime that calls its kernels.

A compute and its schedule (`te`, `script`) are lowered to loops (`lowering`, over `ir` and
`arith`), turned into code (`codegen`) for a `target`, and called by the `runtime`. Names are
imported lazily, so a process that only runs kernels never loads the compiler.

Users import `tensorc`, `te`, `te.mma`, `numpy`, `nn`, `script`, `tir`, `schedules` and `contrib`.
The packages above this one (`registry`, `ops`, `autotune`) may also import only the modules below:

| Module | What it offers |
|---|---|
| `ir`, `dtypes` | The loop IR and the element types |
| `frontend` | The classes behind `te` and `script` |
| `tracing` | Turning a NumPy function into a compute |
| `autodiff` | The gradients of a compute |
| `analysis` | Facts about a compute or its loops |
| `driver` | Compiling, step by step |
| `target` | CPU features, GPU limits and LLVM's bindings |
| `runtime` | Kernels, their ABI, symbolic sizes, arrays and threads |
| `support`, `support.worker` | The disk cache, locks and child processes |
"""

from typing import TYPE_CHECKING

from .errors import (
    ArgumentError,
    CompileError,
    DefinitionError,
    DeviceError,
    ScheduleError,
    TargetError,
    TensorcError,
)
from .support import lazy_names
from .target import Target
from .target import gpu_spec as _gpu_spec

if TYPE_CHECKING:
    from . import script, te, tir
    from .driver import build, lower
    from .runtime.cpu.threads import get_num_threads, set_num_threads
    from .runtime.devices import array, cpu, cuda, empty, metal, opencl, rocm, vulkan
    from .runtime.gpu.array import DeviceArray
    from .runtime.gpu.device import Device
    from .runtime.host_calls import register_function
else:
    __getattr__ = lazy_names(
        __name__,
        {"te": ".te", "tir": ".tir", "build": ".driver", "lower": ".driver"}
        | {"script": ".script", "register_function": ".runtime.host_calls"}
        | {"Device": ".runtime.gpu.device", "DeviceArray": ".runtime.gpu.array"}
        | dict.fromkeys(["array", "empty"], ".runtime.devices")
        | dict.fromkeys(["cpu", "cuda", "metal", "opencl", "rocm", "vulkan"], ".runtime.devices")
        | dict.fromkeys(["get_num_threads", "set_num_threads"], ".runtime.cpu.threads"),
    )


def _find_gpu(kind: str, index: int) -> _gpu_spec.PresentGpu:
    from .runtime.gpu.device import Device

    return Device(kind, index).backend()


# A bare "cuda" means the GPU that is present, which only the runtime can ask.
_gpu_spec.find_gpu = _find_gpu

__all__ = [
    "ArgumentError", "CompileError", "DefinitionError", "Device", "DeviceArray", "DeviceError",
    "ScheduleError", "Target", "TargetError", "TensorcError", "array", "build", "cpu", "cuda",
    "empty", "get_num_threads", "lower", "metal", "opencl", "register_function", "rocm", "script",
    "set_num_threads", "te", "tir", "vulkan",
]  # fmt: skip
