"""An export is written in a staging folder, so that one that fails leaves an earlier one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorc.support.worker import interrupts_deferred

from .errors import ExportError


@contextmanager
def staging_folder(destination: Path) -> Iterator[Path]:
    """Makes a temporary folder inside the destination, so that installing a file is one rename."""
    destination.mkdir(parents=True, exist_ok=True)
    folder = None
    try:
        with interrupts_deferred():
            folder = Path(tempfile.mkdtemp(prefix=".export-", dir=destination)).absolute()
        yield folder
    finally:
        if folder:
            with interrupts_deferred():
                shutil.rmtree(folder, ignore_errors=True)


def install(files: list[Path], destination: Path, backups: Path) -> list[Path]:
    """Moves all the files into the destination, or else none."""
    places = [destination / file.name for file in files]
    for place in places:
        if place.is_dir():  # Better now than after half of the files have been replaced.
            raise ExportError(f"can't write {place}: it is a directory")
    backups.mkdir()
    for place in filter(os.path.lexists, places):
        try:  # A link costs nothing, and a model's weights may be gigabytes.
            os.link(place, backups / place.name, follow_symlinks=False)
        except OSError:
            shutil.copy2(place, backups, follow_symlinks=False)
    moved = []
    with interrupts_deferred():
        try:
            for file, place in zip(files, places, strict=True):
                moved.append(file.replace(place))
        except BaseException:
            for place in moved:
                if os.path.lexists(backup := backups / place.name):
                    backup.replace(place)
                else:
                    place.unlink()
            raise
    return moved
