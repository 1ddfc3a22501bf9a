"""An export plans, builds, links and checks a library in a staging folder, and then installs it."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

from registry import databases
from registry.operator import Operator
from registry.store import CachedStore
from tensorc import ArgumentError
from tensorc.support.worker import WorkerStartError

from .build import Build
from .c_source import entries_text
from .errors import ExportError
from .header import header_text
from .library import Kernels, Library, artifacts_in
from .linking import find_compiler, link
from .manifest import manifest_text
from .package import check_package_name, cmake_text, loader_text, pkg_config_text, write_wheel
from .plan import Targets, Wanted, library_targets, plan_library
from .staging import install, staging_folder
from .tvmop import KNOB_FILE, knob_file_text, with_tvmop_entries
from .verify import check_library

SUMMARY = "Operators exported by op-autotune"


@dataclass(frozen=True)
class Exported:
    """An Exported says what an export wrote.

    Attributes:
        files: The library, the header, the manifest, the loader, and then the rest.
        variants: How many variants the library has entries for.
        tuned_shapes: How many shapes have kernels of their own. Ranges don't count.
    """

    files: list[Path]
    variants: int
    tuned_shapes: int


def export(
    operators: Wanted | Iterable[Wanted],
    directory: str | os.PathLike[str],
    name: str = "myops",
    target: Targets = None,
    db: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], object] | None = None,
    tvmop: bool = False,
    tuned: bool = False,
    wheel: bool = False,
    constant: str | Iterable[str] = (),
) -> Exported:
    """Writes operators as a C library: `libNAME.so`, `NAME.h`, `NAME.json`, `NAME.py` and more.

    Args:
        operators: One operator, or several. A pair such as `(ops.attention, {"D": 128})` stands for
            the variants with those axis values, listed or not, and with default attrs otherwise.
        directory: The folder to write into. It is made if it doesn't exist.
        name: The library's name, a C identifier that starts every symbol.
        target: One target or several. The default is this CPU and, on x86-64, the baseline.
        db: The database that configs come from. The default is where calls take them from.
        progress: Called with the steps that are done and their total. Each kernel is one step,
            and linking and checking are the last.
        tvmop: Whether to add the symbols that MXNet's tvmop would have, and its `tvmop.conf`.
        tuned: Whether to leave out the variants that have no record and that no pair names.
        wheel: Whether to add a package for pip.
        constant: The names of inputs, such as "W". A variant that has any of them gets more
            entries, which pack those inputs once and take them packed.

    Returns:
        The paths of the files, and how many variants and tuned shapes the library has.

    Raises:
        ExportError: The library couldn't be linked, checked or written. An earlier export in the
            folder is then still whole.
    """
    targets = library_targets(target)
    stores = databases.stores() if db is None else [CachedStore(db)]
    constants = [constant] if isinstance(constant, str) else list(constant)
    library = plan_library(_as_list(operators), name, targets, stores, tuned, constants)
    if tvmop:
        library = with_tvmop_entries(library)
    if wheel:
        check_package_name(name)
    compiler = find_compiler(library.host)
    build = Build(library, stores)
    total = len(build.jobs) + 1
    report = progress or (lambda done, total: None)

    destination = Path(directory)
    try:
        with staging_folder(destination) as folder:
            report(0, total)
            kernels = build.run(lambda done: report(done, total))
            written = _write(library, kernels, compiler, folder)
            if wheel:
                written.append(write_wheel(library, SUMMARY, folder))
            files = install(written, destination, folder / "earlier")
    except (OSError, WorkerStartError) as error:
        raise ExportError(f"can't export to {destination}: {error}") from error
    report(total, total)
    entries = library.typed + library.cuda
    shapes = {
        (entry.variant, *kernel.fixed.values())
        for entry in entries
        for kernel in kernels[entry.symbol]
        if kernel.fixed
    }
    return Exported(files, len(entries), len(shapes))


def _as_list(operators: Wanted | Iterable[Wanted]) -> list[Wanted]:
    if _is_wanted(operators):
        return [operators]
    listed: list[object] = [*operators] if isinstance(operators, Iterable) else []
    if not listed or not all(map(_is_wanted, listed)):
        raise ArgumentError(
            "export takes a list of operators made by defop, each alone or in a pair with a dict "
            f"of axis values, not {operators!r}"
        )
    return list(filter(_is_wanted, listed))


def _is_wanted(item: object) -> TypeGuard[Wanted]:
    match item:
        case Operator() | tuple((Operator(), Mapping())):
            return True
    return False


def _write(library: Library, kernels: Kernels, compiler: list[str], folder: Path) -> list[Path]:
    texts = {
        folder / f"{library.name}.h": header_text(library, kernels),
        folder / f"{library.name}.json": manifest_text(library, kernels),
        folder / f"{library.name}.py": loader_text(library, kernels),
        folder / f"{library.name}Config.cmake": cmake_text(library),
        folder / f"{library.name}.pc": pkg_config_text(library, SUMMARY),
    }
    if library.tvmop:
        texts[folder / KNOB_FILE] = knob_file_text(library)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    link(library, entries_text(library, kernels), artifacts_in(kernels), compiler, folder)
    check_library(library, kernels, folder)
    return [folder / library.file_name, *texts, folder / library.archive_name]
