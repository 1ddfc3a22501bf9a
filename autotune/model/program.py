"""A program is a plan with its kernels, its packed weights and its addresses, all as plain data.

Python's executor and an exported library run the same one. Every `Dim` in it is of the model's own
dynamic dimensions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from autotune.graph.folding import Array
from autotune.graph.plan import Call, Plan
from registry.selection import Choice
from tensorc.runtime import Artifact, Dim, largest_dim, substitute_dim

ALIGNMENT = 256  # of each weight and of each buffer in the arena, which suits any kernel


class Address(NamedTuple):
    """An Address is `offset` bytes into the arena, or into the input, output or weight at `at`."""

    region: Literal["input", "output", "weight", "arena"]
    at: int
    offset: Dim = 0


@dataclass(frozen=True)
class Kernel:
    """A Kernel is compiled code with its arguments, for the dimensions where `when` holds."""

    when: Dim  # It holds where it is not negative.
    artifact: Artifact  # Its packings have already run.
    tensors: tuple[Address | None, ...]  # for each of its parameters; None if it isn't read
    sizes: tuple[Dim, ...]  # its signature's sizes, and then the strides of any views
    choice: Choice


@dataclass(frozen=True)
class Step:
    """A Step runs the first kernel that takes the dimensions, unless all its outputs are empty."""

    call: Call
    kernels: tuple[Kernel, ...]  # The last takes any.


@dataclass(frozen=True, eq=False)
class Program:
    """A Program is for the one target of its plan."""

    plan: Plan
    steps: tuple[Step, ...]
    weights: tuple[Array, ...]  # contiguous, on the host, and as the kernels read them
    arena_bytes: Dim  # of the temporaries, which the scratch follows

    @cached_property
    def scratch_bytes(self) -> tuple[Dim, Dim]:
        """The most scratch that any kernel's body needs, and that any needs for each thread."""
        needs = [_scratch_bytes(one, step.call) for step in self.steps for one in step.kernels]
        return largest_dim(body for body, _ in needs), largest_dim(task for _, task in needs)


def _scratch_bytes(kernel: Kernel, call: Call) -> list[Dim]:
    """Returns a kernel's needs, which are 0 at the dimensions that it doesn't take."""
    is_taken = substitute_dim(("min", 1, ("max", 0, ("+", kernel.when, 1))), {})
    needs = [substitute_dim(one, call.sizes) for one in kernel.artifact.scratch_bytes]
    return [("*", is_taken, one) if one and is_taken != 1 else one for one in needs]
