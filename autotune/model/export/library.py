"""A model's library has a program for each target, and the same functions whatever the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.model.program import Program
from registry.exporting.library import Binary
from tensorc.runtime import Artifact, Param, Signature

_FUNCTIONS = """describe input_shape output_shape open_weights close_weights target create_context
    free_context run"""


@dataclass(frozen=True)
class ModelLibrary(Binary):
    """A ModelLibrary is what an export writes. Its GPUs come before its CPUs, the best first."""

    programs: Sequence[Program]  # for each of its targets

    @property
    def weights_name(self) -> str:
        return f"{self.name}.weights"

    @property
    def symbols(self) -> list[str]:
        functions = _FUNCTIONS.split() + ["run_cuda"] * self.has_cuda
        return [*(f"{self.name}_{one}" for one in functions), *super().symbols]

    @property
    def signature(self) -> Signature:
        """The inputs and then the outputs, with the model's dynamic dimensions as their sizes."""
        plan = self.programs[0].plan
        inputs = [Param(one.name, one.dtype, one.shape) for one in plan.inputs]
        outputs = [Param(one.name, one.dtype, one.shape, is_output=True) for one in plan.outputs]
        return Signature((*inputs, *outputs), plan.dims)

    def tensors(self, is_output: bool) -> list[Param]:
        return [param for param in self.signature.params if param.is_output == is_output]


def artifacts_of(program: Program) -> list[Artifact]:
    return [kernel.artifact for step in program.steps for kernel in step.kernels]
