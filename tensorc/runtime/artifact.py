"""A compiled function: all that the runtime needs, and nothing of the compiler."""

from dataclasses import dataclass

from .launch_plan import LaunchPlan
from .signature import Signature

HOST_CALL_FAILED = -1
OUT_OF_MEMORY = 1
FIRST_ERROR = 2
HOST_CALL = "tensorc_host_call"  # the symbol that a CPU kernel calls host functions through


@dataclass(frozen=True)
class Artifact:
    """An object file that defines `int32_t symbol(const uint64_t *words)`.

    `words` has one entry for each parameter, then one for each size. A tensor's is the address of
    its contiguous row-major data, aligned to its element. A scalar's starts with the bytes of its
    dtype. No output may overlap another tensor. The function returns 0, `OUT_OF_MEMORY`,
    `HOST_CALL_FAILED`, or `FIRST_ERROR + i` for `errors[i]`.

    For a GPU, `code` is whatever its back end loads, and `plan` says how to launch it.
    """

    name: str
    signature: Signature
    target: str
    symbol: str
    code: bytes
    errors: tuple[str, ...] = ()
    plan: LaunchPlan | None = None

    @property
    def calls_host(self) -> bool:
        """Whether it needs Python functions."""
        return bool(self.plan.host_steps) if self.plan else HOST_CALL.encode() in self.code
