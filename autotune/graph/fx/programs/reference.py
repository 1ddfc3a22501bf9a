"""A program's reference is its own graph, run by PyTorch one call at a time."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch

from autotune.errors import headline
from autotune.graph.errors import ModelError
from autotune.graph.folding import Array
from autotune.graph.fx.importer import example_tensor

from .program import Program, as_tensor, empty_as_traced, to_numpy


class ProgramReference:
    """A ProgramReference runs a program. `fixed` has the integers that it was compiled for."""

    name = peer_name = "PyTorch"
    stages = None

    def __init__(self, program: Program, fixed: Mapping[str, object]) -> None:
        self._program, self._fixed = program, dict(fixed)

    def run(self, inputs: Mapping[str, Array], own: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return self._run(torch.get_num_threads(), inputs)
        except Exception as error:  # Its errors have no base class of their own.
            raise ModelError(f"PyTorch can't run this model: {headline(error)}") from None

    def peer(self, threads: int) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        return partial(self._run, threads)

    def _run(self, threads: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
        program, before = self._program, torch.get_num_threads()
        given = dict(self._fixed)
        for name, array in inputs.items():
            given[name] = _to_tensor(array, example_tensor(program.inputs[name]))
        arguments = program.arguments({node: given[name] for name, node in program.inputs.items()})
        try:
            if threads != before:
                torch.set_num_threads(threads)
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                results = program.exported.graph_module(*arguments)
        finally:
            if threads != before:
                torch.set_num_threads(before)
        return {name: to_numpy(as_tensor(results[at])) for name, at in program.outputs.items()}


def _to_tensor(array: Array, traced: torch.Tensor) -> torch.Tensor:
    dense = np.require(array, requirements=["C", "W"])
    if array.dtype.name == "bfloat16":
        tensor = torch.from_numpy(dense.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(dense)
    laid_out = empty_as_traced(traced, tensor.shape)
    return tensor if laid_out.is_contiguous() else laid_out.copy_(tensor)
