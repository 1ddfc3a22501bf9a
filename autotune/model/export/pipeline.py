"""An export writes, links and checks a library in a staging folder, and then installs it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from autotune.model.program import Program
from registry.exporting import ExportError
from registry.exporting.header import native_files
from registry.exporting.linking import find_compiler, link
from registry.exporting.package import check_package_name, cmake_text, pkg_config_text, write_wheel
from registry.exporting.plan import Targets, library_targets
from registry.exporting.staging import install, staging_folder
from registry.exporting.symbols import check_library_name
from tensorc import Target
from tensorc.support.worker import WorkerStartError

from .library import ModelLibrary, artifacts_of
from .tables import ProgramTable, entries_text
from .texts import header_text, loader_text, manifest_text
from .verify import Arrays, Check, check_library
from .weights import WeightsWriter

SUMMARY = "A model compiled by op-autotune"


def model_targets(given: Targets) -> list[Target]:
    """Returns the targets in the order that a library tries them. None is this CPU alone."""
    return sorted(library_targets("cpu" if given is None else given), key=lambda one: not one.gpu)


def check_exportable(name: str, targets: Sequence[Target], wheel: bool = False) -> None:
    """Raises at once what an export would for its name or its C compiler, before any tuning."""
    check_library_name(name)
    if wheel:
        check_package_name(name)
    find_compiler(ModelLibrary(name, targets, ()).host)


def export_library(
    programs: Sequence[Program],
    directory: str | os.PathLike[str],
    name: str,
    samples: Iterable[Arrays],
    check: Check,
    wheel: bool = False,
) -> list[Path]:
    """Writes a model as `libNAME.so`, `NAME.weights`, `NAME.h`, `NAME.json`, `NAME.py` and more.

    Args:
        programs: One for each target.
        directory: The folder to write into. It is made if it doesn't exist.
        name: The library's name, a C identifier that starts every symbol.
        samples: Inputs for the linked library to run, if this machine can.
        check: Called with each sample and the library's outputs. It raises if they are wrong.
        wheel: Whether to add a package for pip.

    Returns:
        The paths of the files, in the order above.

    Raises:
        ExportError: The library couldn't be linked, run or written. After any error, an earlier
            export in the folder is still whole.
    """
    by_target = {program.plan.target: program for program in programs}
    targets = model_targets(by_target)
    check_exportable(name, targets, wheel)
    library = ModelLibrary(name, targets, [by_target[target] for target in targets])
    _check_programs(library)
    destination = Path(directory)
    try:
        with staging_folder(destination) as folder:
            written = _write(library, folder)
            check_library(library, folder, samples, check)
            if wheel:
                written.append(write_wheel(library, SUMMARY, folder, [library.weights_name]))
            return install(written, destination, folder / "earlier")
    except (OSError, WorkerStartError) as error:
        raise ExportError(f"can't export to {destination}: {error}") from error


def _check_programs(library: ModelLibrary) -> None:
    for program in library.programs:
        target = program.plan.target
        if ModelLibrary(library.name, [target], [program]).signature != library.signature:
            first = library.targets[0]
            raise ExportError(f"the model's tensors differ between '{first}' and '{target}'")
        for artifact in artifacts_of(program):
            if artifact.calls_host:
                raise ExportError(f"{artifact.name} calls Python, so it can't be exported")


def _write(library: ModelLibrary, folder: Path) -> list[Path]:
    name, weights = library.name, folder / library.weights_name
    with weights.open("wb") as file:
        writer = WeightsWriter(file)
        tables = [
            ProgramTable(library, at, [writer.add(weight) for weight in program.weights]).text()
            for at, program in enumerate(library.programs)
        ]
        header = writer.finish([*tables, loader_text(library)])
    texts = {
        folder / f"{name}.h": header_text(library),
        folder / f"{name}.json": manifest_text(library, header),
        folder / f"{name}.py": loader_text(library),
        folder / f"{name}Config.cmake": cmake_text(library),
        folder / f"{name}.pc": pkg_config_text(library, SUMMARY),
    }
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    artifacts = [one for program in library.programs for one in artifacts_of(program)]
    entries, compiler = entries_text(library, tables, header), find_compiler(library.host)
    link(
        library, entries, artifacts, compiler, folder, native_files(__package__), "model_runtime.c"
    )
    return [folder / library.file_name, weights, *texts, folder / library.archive_name]
