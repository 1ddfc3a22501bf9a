"""Keeps every test cheap, and away from the user's database, kernel cache and shipped records."""

import compileall
import gc
import os

import pytest

import registry
from tensorc.runtime.cpu import threads

from support.pools import stop_sharing

PACKAGES = ("tensorc", "registry", "ops", "autotune")


def pytest_configure(config):
    # Tests start hundreds of interpreters. Where PYTHONDONTWRITEBYTECODE is set, as in many
    # containers, each would compile our source again.
    for package in PACKAGES:
        compileall.compile_dir(config.rootpath / package, quiet=2)
    # Each would also start OpenBLAS's threads, which spin on the cores that other tests need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_runtest_logstart():
    if threads._is_shared:  # by an earlier test, or by an import, which would change forks too
        stop_sharing()


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through every module, PyTorch's too
    gc.set_threshold(20_000)  # lowering makes many small objects, and few cycles


@pytest.fixture(scope="session", autouse=True)
def brief_tuning():
    """One builder, as each core has a test of its own. A tuner in another process has them all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autotune.measure.builders.MAX_BUILDERS", 1)
        patch.setattr("autotune.tuner.budget.SECONDS_PER_FINALIST", 0.01)
        # Other tests keep the machine busy, which would have final rounds timed again.
        patch.setattr("autotune.tuner.final_round._is_disturbed", lambda *_: False)
        yield


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(request, tmp_path_factory):
    """One for the run, which xdist's workers share."""
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if hasattr(request.config, "workerinput") else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORC_CACHE_DIR", str(folder / "kernels"))
        yield


@pytest.fixture
def private_catalog(monkeypatch):
    """Without it, templates join any operator of their name that another test has defined."""
    monkeypatch.setattr("registry.catalog._operators", {})


@pytest.fixture(autouse=True)
def private_database(tmp_path, monkeypatch):
    path = tmp_path / "autotune.db"
    monkeypatch.setenv("AUTOTUNE_DB", str(path))
    monkeypatch.setenv("AUTOTUNE_SHIPPED_RECORDS", "0")
    registry.use_database(None)
    return path
