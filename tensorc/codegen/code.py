"""Every code generator returns a `Code`, which the driver hashes and compiles."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tensorc import dtypes
from tensorc.runtime.abi import FIRST_ERROR, Dim, LaunchPlan


class Code(ABC):
    """A Code is one function's generated source, which can be hashed, shown and compiled."""

    symbol = ""
    plan: LaunchPlan | None = None

    def __init__(self, inputs: list[str], errors: Sequence[str]) -> None:
        """Hashes `inputs`, which are everything that the result of `compile` depends on."""
        self.hash = hashlib.sha256("\n".join(inputs).encode()).hexdigest()[:32]
        self.errors = tuple(errors)

    @abstractmethod
    def source(self, kind: str) -> str:
        """Returns the generated text (`"source"`), or what a compiler makes of it (`"asm"`)."""

    @abstractmethod
    def compile(self) -> bytes: ...

    def scratch_bytes(self, sizes: Sequence[str]) -> tuple[Dim, Dim]:
        """Returns an `Artifact`'s `scratch_bytes`, given the names of the function's sizes."""
        return 0, 0


class GpuCode(Code):
    """A GpuCode is the source of some GPU kernels, with the plan for launching them."""

    plan: LaunchPlan

    def compile(self) -> bytes:
        # With no launches, host functions do all the work.
        return self.compile_kernels() if self.plan.launches else b""

    @abstractmethod
    def compile_kernels(self) -> bytes: ...


def error_status(errors: list[str], message: str) -> int:
    """Returns the status that stands for a message, which is added to `errors` if it is new."""
    if message not in errors:
        errors.append(message)
    return FIRST_ERROR + errors.index(message)


def bits_of(value: float, dtype: str) -> int:
    return int(np.array(value, dtypes.to_numpy(dtype)).view(f"u{dtypes.itemsize(dtype)}"))
