"""A model comes from ONNX or from `torch.export`, each of which also gives it a reference."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from autotune.graph.folding import Array
from autotune.graph.ir import Graph
from tensorc import ArgumentError

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram

    from autotune.graph.onnx.stages import Stages

Source: TypeAlias = "str | os.PathLike[str] | ModelProto | ExportedProgram"
Run: TypeAlias = Callable[[Mapping[str, Array]], dict[str, Array]]


class Reference(Protocol):
    """A Reference is a model as others run it: plainly for a check, and at their fastest."""

    @property
    def name(self) -> str:
        """The name is that of whatever `run` uses."""

    @property
    def peer_name(self) -> str:
        """This is the name of whatever `peer` uses."""

    @property
    def stages(self) -> Stages | None:
        """These are the stages in which a model is run, if it rounds its own activations."""

    def run(self, inputs: Mapping[str, Array], own: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the expected outputs, given our own. Raises ModelError if it can't."""

    def peer(self, threads: int) -> Run | None:
        """Returns what to time the model beside, if anything."""


class Imported(NamedTuple):
    """An Imported is a model's graph. `check_files` fails if a file that it reads has changed."""

    graph: Graph
    reference: Reference
    check_files: Callable[[], None] = lambda: None


def importer_of(model: Source) -> Callable[[Source, Mapping[str, object]], Imported]:
    """Returns the function that imports this kind of model, if its package is installed."""
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        raise ArgumentError("compile takes no module, but torch.export.export(module, inputs)")
    is_path = isinstance(model, str | os.PathLike)
    is_saved = is_path and os.path.splitext(model)[1].lower() == ".pt2"
    if is_saved or (torch and isinstance(model, torch.export.ExportedProgram)):
        package, importer = "torch", _from_program
    else:
        package, importer = "onnx", _from_onnx
    if not find_spec(package):
        raise ArgumentError(
            f"to read a model, pip install '.[{package}]' in a clone of op-autotune"
        )
    return importer


def _from_onnx(model: Source, dims: Mapping[str, object]) -> Imported:
    from autotune.graph.onnx import import_model
    from autotune.graph.onnx.files import ModelFile
    from autotune.graph.onnx.reference import Reference

    file = ModelFile(model)  # It holds a second copy of the weights, so it isn't kept.
    return Imported(import_model(file, dims), Reference(model, dims), file.stamps.check)


def _from_program(model: Source, dims: Mapping[str, object]) -> Imported:
    from autotune.graph.fx.programs import Program, ProgramReference, import_program

    program = Program(model)
    return Imported(import_program(program, dims), ProgramReference(program, dims))
