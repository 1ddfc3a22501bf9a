"""A GPU is described by the limits that schedules and generated code depend on."""

from dataclasses import dataclass, field, replace

from tensorc.errors import TargetError

# The shared memory that one block may ask for, in KiB, by compute capability.
_CUDA_SHARED_KIB = {
    75: 64,
    **dict.fromkeys([80, 87], 163),
    **dict.fromkeys([86, 89, 120, 121], 99),
    **dict.fromkeys([90, 100, 103, 110], 227),
}
_DEFAULT_CUDA_SHARED_KIB = 48
# The multiprocessors of a common GPU of each architecture: T4, A100, A10, L4, H100 SXM and B200.
_CUDA_MULTIPROCESSORS = {75: 40, 80: 108, 86: 72, 89: 58, 90: 132, 100: 148}
_DEFAULT_CUDA_MULTIPROCESSORS = 128
OLDEST_CAPABILITY = 75  # that current drivers and compilers take
REGISTERS_PER_BLOCK = 64 << 10
_REGISTER_STEP = 8  # threads get registers in multiples of this
_MIN_PRODUCER_REGISTERS, _MAX_CONSUMER_REGISTERS = 32, 240
_WEBGPU_LACKS = frozenset(["int64", "uint64", "float64"])


@dataclass(frozen=True)
class Gpu:
    """A Gpu holds the limits of a GPU target, as `Target.gpu`.

    Attributes:
        max_threads: The most threads in a block.
        max_shared_bytes: The most shared memory of a block.
        max_block: The most threads along each of a block's three axes.
        max_grid: The most blocks along each of a grid's three axes.
        capability: The compute capability that CUDA C may use, such as 90. It is 0 for other kinds.
        warp_size: The number of threads that can shuffle values, or 1 if that isn't known.
        lacks: The dtypes that it doesn't support.
        arch: Such as `"sm_90"` or `"gfx90a"`. It is empty where the driver compiles the code.
        kind: The kind of the target that these limits belong to.
        multiprocessors: The number of a CUDA GPU's multiprocessors, or a usual number for its
            architecture if the target string names only that. It is 0 for other kinds.
    """

    max_threads: int
    max_shared_bytes: int
    max_block: tuple[int, int, int]
    max_grid: tuple[int, int, int]
    capability: int = 0
    warp_size: int = 1
    lacks: frozenset[str] = frozenset()
    arch: str = ""
    kind: str = field(default="", compare=False)
    multiprocessors: int = 0


def cuda_gpu(capability: int, multiprocessors: int | None = None) -> Gpu:
    if capability < OLDEST_CAPABILITY:
        raise TargetError(
            f"sm_{capability} is too old; CUDA targets start at sm_{OLDEST_CAPABILITY}"
        )
    shared = _CUDA_SHARED_KIB.get(capability, _DEFAULT_CUDA_SHARED_KIB) << 10
    block, grid = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
    gpu = Gpu(1024, shared, block, grid, capability, warp_size=32, arch=f"sm_{capability}")
    usual = _CUDA_MULTIPROCESSORS.get(capability, _DEFAULT_CUDA_MULTIPROCESSORS)
    return replace(gpu, multiprocessors=multiprocessors or usual)


def smaller_cuda_gpu(gpu: Gpu) -> Gpu | None:
    """Returns the first GPU that runs this one's cubins but has less shared memory, if any does."""
    same_generation = [one for one in _CUDA_SHARED_KIB if one // 10 == gpu.capability // 10]
    later = [cuda_gpu(one) for one in sorted(same_generation) if one > gpu.capability]
    return next((one for one in later if one.max_shared_bytes < gpu.max_shared_bytes), None)


def register_budget(consumers: int) -> tuple[int, int, int]:
    """Shares a block's registers between a producer warpgroup and so many consumer warpgroups.

    Returns what a thread has at the launch, in the producer, and in a consumer.
    """
    groups = consumers + 1
    launched = REGISTERS_PER_BLOCK // (groups * 128) // _REGISTER_STEP * _REGISTER_STEP
    share = (launched * groups - _MIN_PRODUCER_REGISTERS) // consumers
    consumer = min(share // _REGISTER_STEP * _REGISTER_STEP, _MAX_CONSUMER_REGISTERS)
    return launched, launched * groups - consumer * consumers, consumer


def nvptx_gpu(capability: int) -> Gpu:
    # PTX runs on every later GPU, so code for one that is too old is built for the oldest.
    return replace(cuda_gpu(max(capability, OLDEST_CAPABILITY)), capability=0, multiprocessors=0)


def rocm_gpu(arch: str = "gfx90a") -> Gpu:
    # A wavefront has 64 threads on some GPUs and 32 on others, so kernels use no shuffles.
    # A grid is counted in threads, which must fit in 32 bits whatever the block is.
    return Gpu(1024, 64 << 10, (1024, 1024, 1024), (2**22 - 1, 65535, 65535), arch=arch)


def opencl_gpu(max_threads: int = 256, max_shared_bytes: int = 32 << 10) -> Gpu:
    return Gpu(max_threads, max_shared_bytes, (max_threads,) * 3, (2**31 - 1,) * 3)


def webgpu_gpu(max_threads: int = 256, max_shared_bytes: int = 16 << 10) -> Gpu:
    """Returns limits whose defaults are those that WebGPU promises of every device."""
    block = (max_threads, max_threads, min(max_threads, 64))
    return Gpu(max_threads, max_shared_bytes, block, (65535,) * 3, lacks=_WEBGPU_LACKS)
