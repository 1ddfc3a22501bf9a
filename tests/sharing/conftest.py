import sys

import pytest
from sharing.databases import database  # noqa: F401

import registry
from autotune.cli import main


@pytest.fixture
def autotune(tmp_path, monkeypatch, capsys):
    """Runs a command, and gives its status, its stdout and its stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr("registry.catalog._operators", dict(registry.catalog._operators))
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())
