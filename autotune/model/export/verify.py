"""A new library runs its model in a clean process, before it replaces the old one."""

import ctypes
import runpy
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import cloudpickle

from autotune.graph.folding import Array
from autotune.model.executor import executor_for
from registry.exporting import ExportError
from tensorc import Device, Target, TargetError
from tensorc.support.worker import Worker, WorkerCrashed, WorkerError
from tensorc.target import runs_here

from .library import ModelLibrary

Arrays: TypeAlias = Mapping[str, Array]
Check: TypeAlias = Callable[[Arrays, Arrays], object]  # It raises unless the outputs are right.

TIMEOUT_SECONDS = 600

# The worker gets a copy of `_Runner`, and so imports none of our packages.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def check_library(
    library: ModelLibrary, folder: Path, samples: Iterable[Arrays], check: Check
) -> None:
    """Runs the samples on each target that this machine has, and warns of the others.

    The library runs the code that it picks here. Any lesser CPU's runs in this process.
    """
    present = list(filter(_is_present, library.targets))
    if library.host.cpu.arch != Target().cpu.arch:
        present = []
    if present:
        samples = list(samples)
        picked = _run_library(library, folder, samples, check)
        present = [one for one in present if not one.gpu or str(one) == picked]
        for program in library.programs:
            if program.plan.target in present and str(program.plan.target) != picked:
                executor = executor_for(program)
                for inputs in samples:
                    check(inputs, executor.run(inputs))
    if others := [f"'{one}'" for one in library.targets if one not in present]:
        what = f"{library.file_name}'s code for {' and '.join(others)}"
        warnings.warn(f"{what} wasn't checked, since this machine doesn't run it", stacklevel=4)


def _run_library(
    library: ModelLibrary, folder: Path, samples: Iterable[Arrays], check: Check
) -> str:
    """Returns the target that it picked."""
    paths = str(folder / library.file_name), str(folder / f"{library.name}.py")
    try:
        with Worker(_Runner, initialize=False) as worker:
            picked = worker.call(_Runner.load, *paths, library.symbols, timeout=TIMEOUT_SECONDS)
            for inputs in samples:
                check(inputs, worker.call(_Runner.run, dict(inputs), timeout=TIMEOUT_SECONDS))
    except WorkerError as error:
        cause = error.summary() if isinstance(error, WorkerCrashed) else error
        failed = f"{library.file_name} failed its check in a new process"
        raise ExportError(f"{failed}: {cause}") from None
    return picked


def _is_present(target: Target) -> bool:
    if not target.gpu:
        return runs_here(target)
    try:
        present = Device("cuda", 0).backend().gpu.capability
    except TargetError:
        return False
    # A cubin runs on the later minor versions of its major one.
    return target.gpu.capability // 10 == present // 10 and target.gpu.capability <= present


class _Runner:
    """A _Runner is the handler in the clean process, so it names nothing of ours at run time."""

    def load(self, library: str, loader: str, symbols: list[str]) -> str:
        loaded = ctypes.CDLL(library)  # This comes before NumPy loads libraries of its own.
        for symbol in symbols:
            getattr(loaded, symbol)
        self._loader = runpy.run_path(loader)
        return str(self._loader["target"])

    def run(self, inputs: "Arrays") -> "Arrays":
        outputs: Arrays = self._loader["run"](inputs)
        return outputs
