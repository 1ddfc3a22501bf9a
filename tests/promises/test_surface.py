"""The first promise: a program that was written against a release works with every later one."""

import json
import re
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

import ops
import registry
from registry.exporting.header import dlpack_prototype, typed_prototype
from registry.exporting.plan import plan_library
from registry.exporting.tvmop import with_tvmop_entries
from tensorc import Target

from promises import surface
from promises.release_0_1 import operators
from support.export.helpers import STRICT, run
from support.requirements import require
from support.tuning import scaler

pytest_plugins = ["support.tuning_fixtures"]
RELEASE = Path(operators.__file__).parent


def test_nothing_public_is_lost_or_added_by_accident(monkeypatch):
    monkeypatch.delenv("AUTOTUNE_CERTS", raising=False)
    pinned, now = surface.PINS.read_text().splitlines(), surface.surface()
    assert not surface.broken(pinned, now), "these were promised: see docs/reference/promises.md"
    assert not set(now) - set(pinned), (
        "these are new: make them private, list them as internal in surface.py, or promise them "
        "for ever with `python tests/promises/surface.py`"
    )


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        ("f(a, b=1, c=2, *, d=None, e=0, **more)", True),
        ("f(a=0, b=1, *, d=None)", True),
        ("g(a, b=1, *, d=None)", False),
        ("f(a, c=2, b=1, *, d=None)", False),
        ("f(a, b=True, *, d=None)", False),
        ("f(x, b=1, *, d=None)", False),
        ("f(a, *, b=1, d=None)", False),
        ("f(a, b=1, *, d=None, e)", False),
        ("f(a, b=1)", False),
        ("f", False),
    ],
)
def test_which_changes_to_a_signature_break_it(new, is_kept):
    assert (not surface.broken(["f(a, b=1, *, d=None)"], [new])) == is_kept


def test_a_function_that_takes_any_keyword_can_gain_none():
    assert surface.broken(["f(**axes)"], ["f(*, new=1, **axes)"])


def test_a_list_may_only_grow():
    assert not surface.broken(["x: a b"], ["x: b c a"]) and surface.broken(["x: a b"], ["x: a c"])


def test_exit_statuses_and_the_keys_of_json(command, in_process, monkeypatch):
    workload = {"op", "namespace", "sizes", "params", "target", "device", "threads"}
    timed = workload | {"config", "seconds", "gflops", "default_seconds"}
    best = timed | {"template", "speedup", "trials"}
    monkeypatch.setattr("autotune.cli.tuning.benchmark", lambda *_: {"default": 1.0})
    for words, keys in {
        "tune last_largest N=2 --trials 1": best | {"weight", "effort"},
        "best": best,
        "bench last_largest N=2": timed | {"tuned", "numpy", "numpy_seconds"},
        "list": {"name", "op", "namespace", "targets", "sizes", "axes"},
    }.items():
        status, out, _ = command(*words.split(), "--json", "--from", operators.__name__)
        assert status == 0 and keys <= json.loads(out)[0].keys()

    assert command("tune", "--no-such-flag")[0] == command("show", "no_such_operator")[0] == 2
    scaler("wrong", reference=lambda a: a)
    assert command("tune", "wrong", "N=4", "--trials", 1)[0] == 1
    monkeypatch.setattr("autotune.cli.records.run_best", Mock(side_effect=KeyboardInterrupt))
    assert command("best")[0] == 130


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    manifest = json.loads((RELEASE / "mine.json").read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Target, "device_name", manifest["targets"][0]["device"])
        db = shutil.copy(RELEASE / "trials.db", folder)
        registry.export([operators.dot, operators.blend], folder, "mine", "cpu", db)
    return folder


def prototypes(header):
    return set(re.findall(r"^\w.* \*?\w+\(.*\);$", header.read_text(), re.MULTILINE))


def test_a_c_program_with_the_old_header_runs_with_a_new_library(exported):
    old = prototypes(RELEASE / "mine.h")
    assert len(old) == 10 and old <= prototypes(exported / "mine.h")
    linking = [f"-L{exported}", "-lmine", f"-Wl,-rpath,{exported}"]
    run("cc", *STRICT, RELEASE / "program.c", "-o", exported / "program", *linking)
    run(exported / "program")


def test_a_gpu_entry_keeps_its_prototype(tmp_path, monkeypatch):
    require("nvrtc")
    monkeypatch.delenv("TENSORC_EMULATE", raising=False)
    registry.export(operators.fill, tmp_path, "gpu", "cuda -arch=sm_90")
    assert prototypes(tmp_path / "gpu.h") >= {
        "int gpu_fill_float32_cuda(float *B, int64_t N, void *stream);",
        "int gpu_fill_float32_cuda_workspace_size(float *B, int64_t N, size_t *bytes);",
        "int gpu_fill_float32_cuda_with_workspace(float *B, int64_t N, "
        "void *workspace, size_t workspace_bytes, int32_t *status, void *stream);",
    }


def test_a_manifest_has_all_that_the_old_one_had(exported):
    def leaves(value, path=()):
        if not (isinstance(value, dict | list) and value):
            return {path: value}
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: x for key, item in items for at, x in leaves(item, (*path, key)).items()}

    old, new = (json.loads((one / "mine.json").read_text()) for one in (RELEASE, exported))
    assert old.pop("targets")[0].keys() <= new["targets"][0].keys()  # their values are this CPU's
    old, new = leaves(old), leaves(new)
    assert any("tuned" in path[:-1] for path in old) and old.keys() <= new.keys()
    assert not [path for path in old if old[path] != new[path] and path[-1] != "code_hash"]


def test_operators_that_gained_axes_keep_their_c_entries():
    operators = [ops.dense, ops.conv2d, ops.batch_matmul, ops.gemm]
    library = with_tvmop_entries(plan_library(operators, "x", [Target()]))
    dlpack = [*library.dlpack, *(entry.as_dlpack for entry in library.tvmop)]
    now = {*map(typed_prototype, library.typed), *map(dlpack_prototype, dlpack)}
    assert not set((RELEASE / "built_in_entries.txt").read_text().splitlines()) - now
