"""A first call skips the compiler and the database only while nothing that matters has changed."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import ops
import tensorc
from registry.store import CachedStore, Store, Trial
from registry.store import store as cached_store
from tensorc import Target, driver, te
from tensorc.support import fingerprint
from tensorc.te.digest import digest


@pytest.fixture(autouse=True)
def settled(monkeypatch, tmp_path):
    """Stand-ins for the sources, and no wait for files to settle."""
    source = tmp_path / "sources" / "module.py"
    source.parent.mkdir()
    source.write_text("old")
    monkeypatch.setattr(fingerprint, "MIN_AGE_SECONDS", -1)
    monkeypatch.setattr(fingerprint, "COMPILER", fingerprint.SourceFiles(source.parent))
    monkeypatch.setattr(cached_store, "_SOURCES", fingerprint.SourceFiles(source.parent))
    return source


@pytest.fixture
def lowered(monkeypatch):
    calls, lower = [], driver.lower_schedule
    monkeypatch.setattr(driver, "lower_schedule", lambda *args: calls.append(1) or lower(*args))
    return calls


def compiled(factor=2.0, step=4, unroll=False, target="cpu", sizes=None):
    X = te.placeholder((te.size_var("n"),), name="X")
    Y = te.compute(X.shape, lambda i: X[i] * factor, name="Y")
    s = te.create_schedule(Y.op)
    _, inner = s[Y].split(Y.op.axis[0], step)
    if unroll:
        s[Y].unroll(inner)
    return driver.Compilation(s, [X, Y], target, "scale", sizes, use_schedule_cache=True)


def test_the_same_schedule_is_not_lowered_again_until_its_source_is_wanted(lowered):
    first, second = compiled().kernel(), compiled().kernel()
    assert second.artifact == first.artifact
    assert len(lowered) == 1
    assert second.get_source() == first.get_source()


def test_a_cached_kernel_has_its_code_hash_without_lowering(lowered):
    first = compiled()
    first.artifact()
    assert compiled().code_hash == first.code_hash
    assert len(lowered) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"factor": 3.0},
        {"step": 8},
        {"unroll": True},
        {"sizes": {"n": 8}},
        {"target": "llvm -mcpu=generic"},
    ],
)
def test_any_other_schedule_is_lowered(lowered, change):
    compiled().artifact()
    compiled(**change)
    assert len(lowered) == 2


def test_an_edited_compiler_neither_finds_nor_keeps_code(lowered, settled, monkeypatch):
    compiled().artifact()
    settled.write_text("edited")
    compiled().artifact()
    in_a_new_process = fingerprint.SourceFiles(settled.parent)
    monkeypatch.setattr(fingerprint, "COMPILER", in_a_new_process)
    compiled().artifact()
    assert len(lowered) == 3


def test_a_function_or_a_file_that_just_changed_has_no_fingerprint(settled, monkeypatch):
    assert digest([lambda: 1]) is None
    monkeypatch.setattr(fingerprint, "MIN_AGE_SECONDS", 3600)
    assert fingerprint.file_fingerprint([str(settled)]) is None


def add_default(path, seconds, name="first"):
    variant, sizes = ops.gemm.resolve_sizes({"M": 4, "N": 4, "K": 4}, Target())
    template, compute = next(iter(variant.compute_hashes.items()))
    workload = variant.workload(sizes, tensorc.get_num_threads())
    trial = Trial(template, compute, {"name": name}, is_default=name == "first", seconds=seconds)
    Store(path).add(workload, [trial])
    # Without the wait for it to settle, the file's clock may not have moved.
    os.utime(path, (seconds, seconds))
    return workload


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_the_cached_answers_follow_the_database(private_database, journal):
    workload = add_default(private_database, 3.0)
    cached, plain = CachedStore(private_database), Store(private_database)
    with closing(sqlite3.connect(private_database)) as other:
        other.execute(f"PRAGMA journal_mode = {journal}")
        for seconds in (2.0, 1.0):
            add_default(private_database, seconds, str(seconds))
            for _ in range(2):
                assert cached.workloads() == plain.workloads()
                assert list(cached.ranked(workload)) == list(plain.ranked(workload))


def test_a_second_process_needs_neither_sqlalchemy_nor_lowering(private_database):
    add_default(private_database, 1.0)
    code = """
import sys, numpy, ops
from tensorc import driver
from tensorc.support import fingerprint
fingerprint.MIN_AGE_SECONDS = -1
fingerprint.SourceFiles.fingerprint = lambda self: "unchanged"
if sys.argv[1] == "second":
    driver.lower_schedule = lambda *args: sys.exit("lowered")
a = numpy.ones((4, 4), "float32")
print(ops.gemm(a, a).sum(), "sqlalchemy" in sys.modules)
"""
    for run, imports in (("first", True), ("second", False)):
        printed = subprocess.check_output([sys.executable, "-W", "error", "-c", code, run])
        assert printed.decode().split() == [str(np.float32(64)), str(imports)]
