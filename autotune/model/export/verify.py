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
    """Runs the samples through the loader, and warns of each target whose code didn't run."""
    ran = None
    if library.host.cpu.arch == Target().cpu.arch and any(map(_is_present, library.targets)):
        paths = str(folder / library.file_name), str(folder / f"{library.name}.py")
        try:
            with Worker(_Runner, initialize=False) as worker:
                ran = worker.call(_Runner.load, *paths, library.symbols, timeout=TIMEOUT_SECONDS)
                for inputs in samples:
                    check(inputs, worker.call(_Runner.run, dict(inputs), timeout=TIMEOUT_SECONDS))
        except WorkerError as error:
            cause = error.summary() if isinstance(error, WorkerCrashed) else error
            failed = f"{library.file_name} failed its check in a new process"
            raise ExportError(f"{failed}: {cause}") from None
    if others := [f"'{target}'" for target in library.targets if str(target) != ran]:
        why = f"runs that for '{ran}'" if ran else "can't run it"
        what = f"{library.file_name}'s code for {' and '.join(others)}"
        warnings.warn(f"{what} wasn't checked, since this machine {why}", stacklevel=4)


def _is_present(target: Target) -> bool:
    if not target.gpu:
        return runs_here(target)
    try:
        present = Target("cuda") if Device("cuda", 0).backend() else None
    except TargetError:
        return False
    if not (present and present.gpu) or present.emulated:
        return False
    ours, theirs = target.gpu.capability, present.gpu.capability
    return ours // 10 == theirs // 10 and ours <= theirs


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
