"""The ABI describes a compiled kernel as plain data, which can be stored beside its code.

A `Param`'s field names are in exported files, and a plan's repr is part of the code hash that
records keep, so neither may change. A new field needs a default, which the repr leaves out.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

# A length: a number, the name of a size, or (operator, left, right), where the operator is one of
# + * // % min max. Division floors, and by zero gives 0.
Dim: TypeAlias = "int | str | tuple[str, Dim, Dim]"


@dataclass(frozen=True)
class Param:
    """A Param is one tensor or scalar parameter of a kernel."""

    name: str
    dtype: str
    shape: tuple[Dim, ...] | None  # None for a scalar
    is_output: bool = False


@dataclass(frozen=True)
class Signature:
    """A Signature lists a kernel's parameters and the symbolic sizes of their shapes.

    Parameters and sizes have distinct names, but a scalar parameter may also be a size.
    """

    params: tuple[Param, ...]
    # The symbolic sizes, in the order of their creation.
    sizes: tuple[str, ...] = ()
    # (own, full): the size `own` is one input's length along a dimension that broadcasts. It must
    # equal `full` or be 1. A size that only appears as `full` is the length they broadcast to.
    broadcasts: tuple[tuple[str, Dim], ...] = ()
    # The sizes that a specialised kernel was compiled for. A call must have these values.
    fixed: tuple[tuple[str, int], ...] = ()


POINTER = "pointer"
# On a GPU, every tensor's address must be a multiple of this, so that kernels can use vector loads.
ALIGNMENT = 16


@dataclass(frozen=True)
class TensorMap:
    """A TensorMap describes a dense row-major tensor to TMA, which copies it a box at a time.

    The host encodes it for each call. If the tensor is empty, or its rows aren't multiples of
    `ALIGNMENT` bytes, the host passes zeros instead, and the kernel doesn't use them.
    """

    slot: int
    dtype: str
    shape: tuple[Dim, ...]  # outermost first, as `box` is
    box: tuple[int, ...]
    swizzle_bytes: int  # 0, 32, 64 or 128


@dataclass(frozen=True)
class KernelLaunch:
    """A KernelLaunch runs one GPU kernel. It is skipped if its grid is empty."""

    symbol: str
    grid: tuple[Dim, Dim, Dim]  # in blocks
    block: tuple[int, int, int]
    # CUDA takes this much dynamic shared memory at launch. OpenCL kernels declare their own.
    shared_bytes: int
    # (slot, POINTER or a scalar's dtype). The slots are the signature's parameters, its sizes
    # (int64), the temporaries, and last the status. A half type or a bool is passed as its bits.
    args: tuple[tuple[int, str], ...]
    tensor_maps: tuple[TensorMap, ...] = ()  # passed by value, after `args`
    # The blocks in a cluster, along x. The code declares it too, so an ordinary launch will do.
    cluster: int = 1

    def __repr__(self) -> str:
        values = [(field, getattr(self, field.name)) for field in fields(self)]
        shown = [f"{field.name}={value!r}" for field, value in values if value != field.default]
        return f"KernelLaunch({', '.join(shown)})"


@dataclass(frozen=True)
class HostStep:
    """A HostStep calls a registered function, which queues its work on its arrays' stream."""

    name: str
    after: int  # how many of the launches come before it
    # Each is ("tensor", slot, dtype, shape), ("size", dim) or ("constant", value).
    args: tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class LaunchPlan:
    """A LaunchPlan lists the GPU work of one call. Its `Dim`s may also name integer scalars."""

    launches: tuple[KernelLaunch, ...]
    # The bytes of each device buffer that lives for the call.
    temporaries: tuple[Dim, ...] = ()
    # (margin, i): before any work, the call fails with the artifact's `errors[i]` if margin < 0.
    requirements: tuple[tuple[Dim, int], ...] = ()
    # Whether kernels check reads as they run. The status is then an int32 on the device, which the
    # host zeroes first and reads afterwards: a failed check stores `FIRST_ERROR + i` in it.
    has_status: bool = False
    host_steps: tuple[HostStep, ...] = ()

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that any launch takes."""
        return max((launch.shared_bytes for launch in self.launches), default=0)


# The statuses of a failed call.
HOST_CALL_FAILED = -1
OUT_OF_MEMORY = 1
FIRST_ERROR = 2

HOST_CALL = "tensorc_host_call"  # the symbol that a CPU kernel calls host functions through


@dataclass(frozen=True)
class Packing:
    """A Packing computes one of a kernel's inputs from constants, and so needs to run only once."""

    artifact: "Artifact"  # It takes the `inputs`, then the `sizes`, and then the array to fill.
    inputs: tuple[int, ...]  # the positions of its constants among the kernel's parameters
    sizes: tuple[str, ...]  # some of the kernel's
    key: str  # Packings with the same key compute the same.
    # Whether it only moves its one constant's elements and pads with zeros, and may replace it.
    is_copy: bool = False


@dataclass(frozen=True)
class Artifact:
    """An Artifact is compiled code, with all that is needed to call it.

    For a CPU, `code` is an object file that defines `int32_t symbol(const uint64_t *words)`.
    `words` has one entry for each parameter, then one for each size. A tensor's is the address of
    its contiguous row-major data, aligned to its element. A scalar's starts with the bytes of its
    dtype. No output may overlap another tensor. The function returns 0, `OUT_OF_MEMORY`,
    `HOST_CALL_FAILED`, or `FIRST_ERROR + i` for `errors[i]`.

    For a GPU, `code` is whatever its back end loads, and `plan` says how to launch it.

    The parameters at `constants` never change. The last parameters are the results of `packings`,
    and the code doesn't read the constants at `unread`, though it still takes them.
    """

    name: str
    signature: Signature
    target: str
    symbol: str
    code: bytes
    errors: tuple[str, ...] = ()
    plan: LaunchPlan | None = None
    constants: tuple[int, ...] = ()
    unread: tuple[int, ...] = ()
    packings: tuple[Packing, ...] = ()
    scratch_bytes: tuple[Dim, Dim] = (0, 0)  # of a CPU kernel's body, and of each of its threads

    @property
    def call_signature(self) -> Signature:
        """The signature of its `Kernel`, which supplies the results of the packings itself."""
        params = self.signature.params
        return replace(self.signature, params=params[: len(params) - len(self.packings)])

    @property
    def calls_host(self) -> bool:
        """Whether the code calls registered Python functions."""
        return bool(self.plan.host_steps) if self.plan else HOST_CALL.encode() in self.code
