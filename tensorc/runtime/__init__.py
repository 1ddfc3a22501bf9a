"""The runtime loads compiled code, checks a call's arguments and runs it, without the compiler.

A call goes from `Kernel` to `cpu.kernel` or `gpu.kernel`. `abi` describes what they are given.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from .abi import (
    ALIGNMENT,
    POINTER,
    Artifact,
    Dim,
    HostStep,
    KernelLaunch,
    LaunchPlan,
    Packing,
    Param,
    Signature,
    TensorMap,
)
from .arguments import scalar_word
from .arrays import Array, address, as_array, is_array
from .constant import Constant, retire_packed_copies
from .constant_kernel import ConstantKernel
from .cpu import threads
from .cpu.inline_cache import CachedCall, InlineCache
from .cpu.kernel import CpuKernel
from .cpu.library import check_fits, runtime_object, total_memory
from .cpu.sequence import CallSequence, Loan, SequencedCall
from .cpu.tensor_call import Operand, PackedCall, TensorCall, tensor_call
from .cpu.threads import share_with_torch, thread_count_of
from .devices import describe_array, device_for, to_host, zeros
from .dlpack import from_torch, open_capsule
from .gpu.backends.base import Memory
from .gpu.cuda_driver import describe_cuda_driver, required_cuda_version
from .gpu.device import on_stream
from .host_calls import find_function
from .kernel import Kernel, Timings
from .packer import Packer
from .rotation import RotatingKernel, Rotation
from .sizes import (
    BroadcastSize,
    Shape,
    SolveSize,
    bind_sizes,
    evaluate_dim,
    format_dim,
    format_shape,
    largest_dim,
    names_in,
    plan_sizes,
    substitute_dim,
)
from .torch_tensors import check_shareable, has_tangent, is_torch_tensor, mark_written
from .views import BuildTwin

if TYPE_CHECKING:
    from .gpu.kernel import GpuKernel

__all__ = [  # noqa: RUF022 (grouped by subject)
    # Kernels and their ABI
    "Kernel", "load", "Timings", "InlineCache", "CachedCall", "Artifact", "Signature", "Param",
    "LaunchPlan", "KernelLaunch", "TensorMap", "HostStep", "POINTER", "ALIGNMENT", "scalar_word",
    "find_function", "CallSequence", "SequencedCall", "Loan", "load_gpu", "on_stream", "Memory",
    # Symbolic sizes
    "Dim", "Shape", "bind_sizes", "evaluate_dim", "format_shape", "plan_sizes", "SolveSize",
    "BroadcastSize", "names_in", "format_dim", "substitute_dim", "largest_dim",
    # Arrays
    "Array", "as_array", "is_array", "describe_array", "device_for", "to_host", "zeros", "address",
    # Constants
    "Constant", "ConstantKernel", "Packing", "Rotation", "RotatingKernel", "retire_packed_copies",
    "Packer",
    # PyTorch and DLPack
    "is_torch_tensor", "from_torch", "check_shareable", "has_tangent", "mark_written",
    "open_capsule", "share_with_torch", "tensor_call", "TensorCall", "Operand", "PackedCall",
    # This machine
    "threads", "thread_count_of", "total_memory", "check_fits",
    # What an exported library needs
    "runtime_object", "required_cuda_version", "describe_cuda_driver",
]  # fmt: skip


def load(
    artifact: Artifact,
    source: Callable[[str], str] | None = None,
    build_twin: BuildTwin | None = None,
) -> Kernel:
    """Returns the kernel that runs an artifact.

    `source(kind)` answers its `get_source`. Without `build_twin`, it copies every view.
    """
    if not artifact.constants:
        return _load_code(artifact, source, build_twin)
    packers = [_load_code(packing.artifact, None, None) for packing in artifact.packings]
    return ConstantKernel(artifact, _load_code(artifact, source, build_twin), packers)


def load_gpu(artifact: Artifact) -> "GpuKernel":
    """Returns a GPU's kernel, whose `launch` takes all that its code does."""
    from .gpu.kernel import GpuKernel

    return GpuKernel(artifact)


def _load_code(
    artifact: Artifact, source: Callable[[str], str] | None, build_twin: BuildTwin | None
) -> Kernel:
    if artifact.plan is None:
        return CpuKernel(artifact, source, build_twin)
    from .gpu.kernel import GpuKernel

    return GpuKernel(artifact, source, build_twin)
