"""A full disk or Ctrl-C during an export leaves one whole library, and nothing else."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

import registry
from registry.exporting import ExportError, build, pipeline

from support.call_paths import exported_folder
from support.forks import in_a_fork
from support.tiny_operators import count_up


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path, tmp_path_factory):
    """Returns a folder that holds an earlier library of the same name."""
    earlier = exported_folder(tmp_path_factory.getbasetemp())
    return shutil.copytree(earlier, tmp_path / "out", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def quick_linker(monkeypatch):
    """Skips linking, for tests of the steps that follow it."""

    def link(library, entries, artifacts, compiler, folder):
        for name in (library.file_name, library.archive_name):
            (folder / name).write_text("new")

    monkeypatch.setattr(pipeline, "link", link)
    monkeypatch.setattr(pipeline, "check_library", lambda *_: None)


def export(folder):
    registry.export(count_up, folder, "hard", target="cpu")


@pytest.mark.parametrize("room", [0, 20_000], ids=["for the texts", "for the C compiler"])
def test_a_full_disk_leaves_the_old_library(folder, room):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        export(folder)

    before = contents(folder)
    with pytest.raises(ExportError, match=r"too large|size limit|No usable temporary"):
        in_a_fork(run)
    assert contents(folder) == before


@pytest.mark.parametrize(("owner", "name"), [(shutil, "copy2"), (Path, "replace")])
def test_a_disk_that_fills_while_files_are_replaced_leaves_the_old_library(
    folder, quick_linker, monkeypatch, owner, name
):
    real = getattr(owner, name)

    def fails_late(source, *args, **options):
        if source.suffix == ".pc":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(source, *args, **options)

    def cannot_link(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    (folder / "hard.h").unlink()
    before = contents(folder)
    if owner is shutil:  # A backup is a copy only where the file system has no hard links.
        monkeypatch.setattr(os, "link", cannot_link)
    monkeypatch.setattr(owner, name, fails_late)
    with pytest.raises(ExportError, match="No space left"):
        export(folder)
    assert contents(folder) == before


def interrupted(folder, owner, name):
    """Sends Ctrl-C just after every call of that function, in any process of the export."""
    real = getattr(owner, name)

    def then_interrupt(*args, **options):
        result = real(*args, **options)
        signal.raise_signal(signal.SIGINT)
        return result

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        setattr(owner, name, then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            export(folder)
        assert not psutil.Process().children()

    in_a_fork(run)
    return contents(folder)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (tempfile, "mkdtemp"),
        (os, "fork"),
        (build, "as_completed"),
        (os, "killpg"),
        (Path, "write_text"),
    ],
)
def test_ctrl_c_before_linking_leaves_the_old_library(folder, owner, name):
    before = contents(folder)
    assert interrupted(folder, owner, name) == before


def test_ctrl_c_while_linking_leaves_the_old_library(folder):
    before = contents(folder)
    assert interrupted(folder, subprocess, "run") == before


@pytest.mark.parametrize(("owner", "name"), [(Path, "replace"), (os, "rmdir")])
def test_ctrl_c_among_the_renames_waits_for_the_last(folder, tmp_path, quick_linker, owner, name):
    export(tmp_path / "new")
    assert interrupted(folder, owner, name) == contents(tmp_path / "new")
