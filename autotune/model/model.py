"""`compile` turns a model's file into a `Model`, which can be run, explained and exported."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autotune.graph.folding import Array
from autotune.graph.ir import Graph
from autotune.graph.passes.weight_quantization import check_kind
from autotune.graph.plan import Buffer
from autotune.report.model import ModelProfile, model_text
from autotune.support.text import printable
from autotune.tuner.budget import Budget
from autotune.tuner.context import open_measure_target
from autotune.tuner.result import Result
from registry.exporting import ExportError
from registry.store import database_location
from tensorc import ArgumentError, Target, dtypes
from tensorc.runtime import Dim, thread_count_of

from .checking import Checker
from .compiled import CompiledGraph, Request, can_run
from .inputs import InputChecker
from .profiling import timed_profile, untimed_profile
from .quantization import describe_output_errors, describe_weight_errors
from .samples import REFUSED
from .sources import Reference, Source, importer_of

if TYPE_CHECKING:
    from distributed import Client


def compile(
    model: Source,
    dims: Mapping[str, int | range] | None = None,
    *,
    time: float | None = None,
    quantize: str | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    db: str | os.PathLike[str] | None = None,
    remote: str | Client | None = None,
    key: str | None = None,
    certs: str | os.PathLike[str] | None = None,
    insecure: bool = False,
    progress: bool = True,
) -> Model:
    """Compiles a whole model, and tunes its kernels if it is given time.

    Args:
        model: The path of an ONNX file, an `onnx.ModelProto`, a `torch.export.ExportedProgram`, or
            the path of a `.pt2` file. Loading that can unpickle, so it must be one that you trust.
        dims: For some free dimensions, by name, a length to compile in or a `range` to tune for.
            One that has a range or is left out stays dynamic, and takes any length. It may also
            fix the value of an input that has one element.
        time: The seconds that this call may take, set-up included, all kernels together. With
            None, nothing is tuned, and stored records are used.
        quantize: "int8" or "int4", to round the weights of dense layers to that many bits.
            `explain` says what error that makes.
        target: What to compile for. The default is this CPU.
        threads: The number of CPU threads to tune and explain for. The default is what a call
            would use. A run uses the count of `tensorc.set_num_threads`.
        db: The path or SQLAlchemy URL of the database. The default is the one that calls read.
        remote: A tracker's address or a Dask client, to measure on its devices.
        key: Which of the tracker's devices to use. It may be left out if there is only one key.
        certs: The folder from `autotune certs`, for mutual TLS. The default is `$AUTOTUNE_CERTS`.
        insecure: Whether to allow a tracker on another machine without TLS.
        progress: Whether tuning prints its progress and a summary on standard error.

    Returns:
        The model, with its kernels compiled and its weights packed.

    Raises:
        ArgumentError: An argument is wrong, the file is damaged, or some nodes aren't supported.
            Nothing has been tuned.
    """
    budget = None if time is None else Budget(None, time)
    if not isinstance(dims, Mapping | None):
        raise ArgumentError(f"dims maps names to lengths or ranges, and can't be {dims!r}")
    if quantize is not None:
        check_kind(quantize)
    imported = importer_of(model)
    dims, location = dict(dims or {}), None if db is None else database_location(db)
    with open_measure_target(target, threads, remote, key, certs, insecure) as where:
        graph, reference, check_files = imported(model, dims)
        request = Request(dims, where.threads, location, quantize)
        compiled = Model(graph, where.target or Target(), request, reference, check_files)
        _warn_of_limits(dims, compiled._main.dimensions.limits)
        if budget:
            from .tuning import tune

            tuned = tune(compiled._main, budget, where.remote, progress)
            compiled._main, compiled._results, compiled._notes, compiled._speedup = tuned
    check_files()
    return compiled


def _warn_of_limits(dims: Mapping[str, int | range], limits: Mapping[str, int]) -> None:
    for name, limit in limits.items():
        if isinstance(lengths := dims.get(name), range) and lengths[-1] > limit:
            why = f"the model takes at most {limit}, though the range ends at {lengths[-1]}"
            warnings.warn(printable(f"{name}: {why}"), stacklevel=3)


class TensorType(NamedTuple):
    """A TensorType describes an input or an output, as an exported library's loader does."""

    dtype: np.dtype[np.generic]
    shape: tuple[Dim, ...]  # Each is a number, a dimension's name, or (operator, left, right).


def _types_of(buffers: Iterable[Buffer]) -> dict[str, TensorType]:
    return {one.name: TensorType(dtypes.to_numpy(one.dtype), one.shape) for one in buffers}


class Model:
    """A Model is a compiled model, as `autotune.compile` returns it."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        request: Request | None = None,
        reference: Reference | None = None,
        check_files: Callable[[], None] = lambda: None,
    ) -> None:
        self._check_files = check_files  # The graph's constants may be views of them.
        self._imported, self._reference = graph, reference
        self._main = CompiledGraph(graph, target, request or Request())
        self._results: Sequence[Result] = ()  # of tuning
        self._notes: Sequence[str] = ()
        self._speedup: float | None = None

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The inputs are what `run` takes, by name, each with its `dtype` and `shape`."""
        return _types_of(self._main.plan.inputs)

    @property
    def outputs(self) -> dict[str, TensorType]:
        """The outputs are what `run` returns, by name, each with its `dtype` and `shape`."""
        return _types_of(self._main.plan.outputs)

    @property
    def dims(self) -> list[str]:
        """The dims are the names of the dimensions that are still dynamic."""
        return list(self._main.plan.dims)

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Runs the model. Any number of threads may do so at once.

        Args:
            inputs: A NumPy array or a DLPack tensor on the CPU for each input, by name.

        Returns:
            A new NumPy array for each output, by name.

        Raises:
            ArgumentError: An input's name, dtype or shape is wrong, or an index is out of range.
            TargetError: The model was compiled for another machine.
        """
        return self._main.executor.run(inputs)

    def explain(self, inputs: Mapping[str, object] | None = None) -> str:
        """Times the model, and returns a table of its kernels with their nodes and their shares.

        It also gives the time from end to end, beside PyTorch's for a program or else ONNX
        Runtime's if that is installed, and says what isn't tuned.

        Args:
            inputs: What to time it on. By default they are made up, at usual dimensions.
        """
        return model_text(self._profile(inputs))

    def export(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        *,
        target: str | Target | Iterable[str | Target] | None = None,
        wheel: bool = False,
        inputs: Mapping[str, object] | None = None,
    ) -> list[Path]:
        """Writes the model as a C library, with its weights, a header and a loader for NumPy.

        The library is first run, and its outputs are checked against PyTorch's for a program. An
        ONNX model's are checked against ONNX Runtime's if that is installed, and else against
        those of ONNX's reference evaluator.

        Args:
            directory: The folder to write into. It is made if it doesn't exist.
            name: The library's name, a C identifier that starts every symbol.
            target: One target or several, among which the library chooses when it is loaded. The
                default is the model's own. Others are compiled now, from stored records.
            wheel: Whether to add a package that pip installs.
            inputs: What to check it on. By default they are made up, to run each likely kernel.

        Returns:
            The paths of the files.

        Raises:
            ArgumentError: The name or the folder can't be used, or the model's files have changed.
            ExportError: The library couldn't be linked or written, or it failed its check.
        """
        from .export import check_exportable, export_library, model_targets

        if (reference := self._reference) is None:
            raise ExportError("a graph with no file has no reference to be checked against")
        targets = model_targets(self._main.plan.target if target is None else target)
        check_exportable(directory, name, targets, wheel)
        given = None if inputs is None else self._checked(inputs)[0]
        self._check_files()
        graphs = list(map(self._compiled_for, targets))
        runnable = [one for one in graphs if can_run(one.plan.target)]
        checked = runnable or [self._compiled_for(Target())]
        self._check_files()  # A later change can only make the library fail its check.

        feeds = checked[0].samples.covering(reference.peer(1)) if given is None else [given]
        check = Checker(self._imported, reference, checked)
        if not runnable:  # This CPU's code still shows whether the model was understood.
            feeds = list(feeds)
            for feed in feeds:
                check(feed, checked[0].executor.run(feed))
        programs = [one.program for one in graphs]
        return export_library(programs, directory, name, feeds, check, wheel)

    def _compiled_for(self, target: Target) -> CompiledGraph:
        if target == self._main.plan.target:
            return self._main
        return CompiledGraph(self._imported, target, self._main.request)

    def _checked(self, inputs: Mapping[str, object]) -> tuple[dict[str, Array], dict[str, int]]:
        """Returns some inputs as dense arrays, and their dimensions."""
        arrays, dims = InputChecker(self._main.program.plan).checked(inputs)
        return dict(zip(self.inputs, arrays, strict=True)), dims

    @cached_property
    def _unquantized(self) -> CompiledGraph:
        return CompiledGraph(self._imported, Target(), replace(self._main.request, quantize=None))

    def _quantization_notes(self, inputs: Mapping[str, object] | None = None) -> list[str]:
        """Says what error `quantize` makes, if it was asked for."""
        if not (kind := self._main.request.quantize):
            return []
        notes = [describe_weight_errors(kind, self._main.weight_errors)]
        if self._main.weight_errors:
            self._check_files()
            here = self._main if can_run(self._main.plan.target) else self._compiled_for(Target())
            if inputs is None and not here.samples.are_taken(here.dimensions.usual):
                return [*notes, f"The outputs' error isn't measured, as {REFUSED}."]
            feed = here.samples.at(here.dimensions.usual) if inputs is None else inputs
            actual, exact = (one.executor.run(feed) for one in (here, self._unquantized))
            source = "made-up inputs" if inputs is None else "these inputs"
            notes.append(describe_output_errors(actual, exact, source))
        return notes

    def _profile(self, inputs: Mapping[str, object] | None = None) -> ModelProfile:
        main = self._main
        target, threads = main.plan.target, main.request.threads
        dims = main.dimensions.usual if inputs is None else self._checked(inputs)[1]
        notes = [*self._quantization_notes(inputs), *self._notes]
        with thread_count_of(threads):
            if not can_run(target):
                notes = [f"This machine can't run code for '{target}'.", *notes]
                return untimed_profile(main.program, dims, notes)
            if inputs is None and not main.samples.are_taken(dims):
                return untimed_profile(main.program, dims, [f"At these lengths {REFUSED}.", *notes])
            feed, _ = self._checked(main.samples.at(dims) if inputs is None else inputs)
            reference = None if target.gpu else self._reference
            emulated = ["The times are the emulator's."] if target.emulated else []
            return timed_profile(main.executor, feed, dims, reference, [*emulated, *notes])
