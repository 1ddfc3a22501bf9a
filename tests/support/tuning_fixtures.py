"""A plugin with the command line, and with tuning that starts no process."""

import sys

import pytest

import ops  # noqa: F401 (before `command` copies the catalog, or later tests would lose these)
import registry
from autotune.cli import main
from autotune.measure import builders, runner
from autotune.tuner import budget
from fuzz.histories.check import InProcess
from tensorc import set_num_threads


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `autotune` with these words, and gives its status, its stdout and its stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr("registry.catalog._operators", dict(registry.catalog._operators))
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


@pytest.fixture
def in_process(monkeypatch):
    """Kernels are built, checked and timed as usual, but here, and final rounds are short."""
    monkeypatch.setattr(builders, "start_worker", InProcess)
    monkeypatch.setattr(builders, "MAX_BUILDERS", 1)
    monkeypatch.setattr(runner, "start_worker", InProcess)
    monkeypatch.setattr(budget, "SECONDS_PER_FINALIST", 0.001)
    monkeypatch.setattr("autotune.measure.timing.SAMPLE_SECONDS", 0.0001)
    yield
    set_num_threads(None)
