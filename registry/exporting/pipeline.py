"""The steps of an export, in order."""

import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorc import ArgumentError, Target, TargetError
from tensorc.runtime.threads import get_num_threads

from .. import databases
from ..operator import Operator
from ..selection import Choice, sources_from
from ..store import Store
from ..store.cached_store import CachedStore
from ..variant import Variant
from .checking import check_library
from .errors import ExportError
from .header import header_text
from .kernels import BuiltKernel, Kernels, build_kernel, choose_kernels
from .library import Library, plan_library
from .linking import find_compiler, link
from .loader_text import loader_text
from .manifest import manifest_text
from .tvmop import KNOB_FILE, knob_file_text, with_tvmop_entries


@dataclass(frozen=True)
class Exported:
    files: list[Path]  # the library, the header, the manifest, the loader and any knob file
    variants: int
    tuned_shapes: int


def export(
    operators: Operator | Iterable[Operator],
    directory: str | os.PathLike[str],
    name: str = "myops",
    target: str | Target = "cpu",
    db: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], object] | None = None,
    tvmop: bool = False,
    tuned: bool = False,
) -> Exported:
    """Write `libNAME.so`, `NAME.h`, `NAME.json` and `NAME.py` into `directory`.

    Configs come from `db`, or else from where calls take them. `progress(done, total)` counts one
    step for each kernel, and a last one for linking and checking. `tvmop` adds the symbols that
    MXNet's tvmop would have, and its `tvmop.conf`. `tuned` leaves out the variants that have no
    record in the database.
    """
    target = Target(target)
    if target.gpu:
        raise TargetError(f"exporting for {target.kind} isn't supported; a library is for a CPU")
    stores = databases.stores() if db is None else [CachedStore(db)]
    library = plan_library(_distinct(operators), name, target, stores, tuned)
    library = with_tvmop_entries(library) if tvmop else library
    compiler = find_compiler(library.target)
    choices = _choose(library, stores)
    tuned_shapes = sum(len(chosen) - 1 for chosen in choices.values())
    choices |= {entry.symbol: [entry.pinned] for entry in library.tvmop if entry.pinned}
    done, total = 0, len(choices) + tuned_shapes + 1
    report = progress or (lambda done, total: None)

    destination = Path(directory)
    try:
        destination.mkdir(parents=True, exist_ok=True)
        # Beside the destination, so that moving a file into place is one rename.
        with tempfile.TemporaryDirectory(prefix=".export-", dir=destination) as temporary:
            report(done, total)
            kernels: dict[Variant | str, list[BuiltKernel]] = {owner: [] for owner in choices}
            for owner, chosen in choices.items():
                for choice in chosen:
                    kernels[owner].append(build_kernel(choice))
                    report(done := done + 1, total)
            written = _write(library, kernels, compiler, Path(temporary).absolute())
            files = _move(written, destination)
    except OSError as error:
        raise ExportError(f"can't export to {destination}: {error}") from error
    report(total, total)
    return Exported(files, len(library.typed), tuned_shapes)


def _distinct(operators: Operator | Iterable[Operator]) -> list[Operator]:
    listed: list[Any] = [*operators] if isinstance(operators, Iterable) else [operators]
    if not listed or not all(isinstance(operator, Operator) for operator in listed):
        raise ArgumentError(f"export takes a list of operators made by defop, not {operators!r}")
    return list(dict.fromkeys(listed))


def _choose(library: Library, stores: list[Store]) -> dict[Variant | str, list[Choice]]:
    sources = sources_from(stores)
    threads = get_num_threads()
    return {variant: choose_kernels(variant, threads, sources) for variant in library.variants}


def _write(library: Library, kernels: Kernels, compiler: list[str], folder: Path) -> list[Path]:
    texts = {
        folder / f"{library.name}.h": header_text(library),
        folder / f"{library.name}.json": manifest_text(library, kernels),
        folder / f"{library.name}.py": loader_text(library),
    }
    if library.tvmop:
        texts[folder / KNOB_FILE] = knob_file_text(library)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    link(library, kernels, compiler, folder)
    check_library(library, kernels, folder)
    return [folder / library.file_name, *texts]


def _move(files: list[Path], destination: Path) -> list[Path]:
    places = [destination / file.name for file in files]
    for place in places:
        if place.is_dir():  # found now, not after half of the files have been replaced
            raise ExportError(f"can't write {place}: it is a directory")
    return [file.replace(place) for file, place in zip(files, places, strict=True)]
