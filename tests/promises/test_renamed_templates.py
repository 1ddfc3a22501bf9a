"""Release 0.1's records are still used where their templates, knobs or values have new names."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import autotune
import ops
import registry
from registry.nearest import sources_from
from registry.selection import choose
from registry.store import Record, Status, Store, new_id
from registry.store.aliases import ALIASES, current_names, first_names
from tensorc import Target

from support.configs import normal

pytest_plugins = ["support.tuning_fixtures"]
SAMPLES = Path(__file__).with_name("release_0_1_renamed")
LINES = [json.loads(line) for line in (SAMPLES / "trials.jsonl").read_text().splitlines()]
OLD_TRIALS = {line["trial"]["uid"]: line["trial"] for line in LINES}
CPU = "x86_64-znver5-2bae542e"
# Targets with the registers and limits of the samples' devices, which any machine can compile for.
STAND_INS = {
    CPU: "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512",
    "cuda-emulator-sm_90": "cuda -arch=sm_90",
}
NEW_TEMPLATES = {
    ("gemm", "one_row"): "gemv",
    ("dot", "dots"): "dot_products",
    ("dense", "turned"): "transposed",
    ("conv2d", "planar"): "nchw",
    ("conv2d", "by_channel"): "depthwise_nchw",
    ("conv2d", "interleaved"): "nhwc",
    ("conv2d", "across_groups"): "depthwise_nhwc",
    ("softmax", "overlapped"): "pipelined",
    ("batch_matmul", "tiled"): "tiled",
    ("gemm", "turned"): "transposed",
    ("dense", "tensor_cores"): "tensor_cores",
    ("conv2d", "tiled"): "implicit_gemm",
    ("add", "elementwise"): "elementwise",
}
# The knobs of these workloads' winners are the same on every CPU.
PORTABLE_CALLS = {
    "pipelined": (ops.softmax, [normal(4, 128)], {}),
    "depthwise_nchw": (
        ops.conv2d,
        [normal(1, 8, 6, 6), normal(8, 1, 3, 3)],
        {"padding": 1, "groups": 8},
    ),
}


@pytest.fixture(params=["trials.db", "trials.jsonl", "trials.log"])
def store(request, command, private_database, monkeypatch):
    if request.param == "trials.db":
        shutil.copy(SAMPLES / request.param, private_database)
    else:
        assert command("db", "import", SAMPLES / request.param)[0] == 0
    monkeypatch.setattr(Target, "device_name", CPU)
    registry.use_database(None)
    return Store()


only_the_database = pytest.mark.parametrize("store", ["trials.db"], indirect=True)


def resolve(workload):
    values, target = {**workload.params, **workload.sizes}, Target(STAND_INS[workload.device])
    return getattr(ops, workload.op).resolve_sizes(values, target)


def old_winner(store, workload):
    finalists = [OLD_TRIALS[one.uid] for one in store.trials(workload) if one.final_round]
    return min(finalists, key=lambda trial: trial["seconds"])


def test_the_samples_have_every_former_name():
    for alias in ALIASES:
        if alias.old == "split_k":  # which came after the release
            continue
        configs = [
            line["trial"]["config"]
            for line in LINES
            if line["workload"]["op"] in alias.ops and line["trial"]["template"] == alias.old
        ]
        assert configs and all(alias.knobs.keys() <= config.keys() for config in configs)
    values = {str(value) for trial in OLD_TRIALS.values() for value in trial["config"].values()}
    assert {old for alias in ALIASES for old in alias.values} <= values


def test_every_alias_leads_to_a_template_and_no_former_name_is_used_again():
    for alias in ALIASES:
        for op in alias.ops:
            names = {template.name for template in getattr(ops, op).templates}
            assert alias.new in names and (alias.old == alias.new or alias.old not in names)


def test_translating_can_be_repeated_and_undone_and_leaves_a_users_operator_alone():
    for line in LINES:
        op, old = line["workload"]["op"], (line["trial"]["template"], line["trial"]["config"])
        new = current_names("ops", op, *old)
        assert new != old and current_names("ops", op, *new) == new
        assert first_names("ops", op, *new) == old
        assert current_names("mine.py", op, *old) == old


def test_every_record_is_a_config_of_its_renamed_template(store):
    records = list(store.records())
    assert {record.trial.uid for record in records} == OLD_TRIALS.keys()
    for record in records:
        workload, trial = record.workload, record.trial
        assert trial.template == NEW_TEMPLATES[workload.op, OLD_TRIALS[trial.uid]["template"]]
        variant, sizes = resolve(workload)
        space = variant.space(variant.templates[trial.template], sizes)
        assert list(trial.config) == list(space.knobs)
        assert variant.applies(trial) and space.is_allowed(space.index_of(trial.config))


@pytest.mark.filterwarnings("error")
def test_every_winner_is_chosen_for_its_workload(store, monkeypatch):
    workloads = store.workloads()
    assert len(workloads) == len(NEW_TEMPLATES)
    for workload in workloads:
        monkeypatch.setattr(Target, "device_name", workload.device)
        variant, sizes = resolve(workload)
        choice = choose(variant, sizes, workload.threads, sources_from([store]))
        winner = old_winner(store, workload)
        assert (choice.record.trial.uid, choice.fixed) == (winner["uid"], sizes)
        assert choice.candidate.template.name == NEW_TEMPLATES[workload.op, winner["template"]]


@only_the_database
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("template", PORTABLE_CALLS)
def test_a_call_runs_the_winner_and_leaves_the_database_unchanged(
    store, private_database, template
):
    op, inputs, attrs = PORTABLE_CALLS[template]
    explained, tuned = op.explain(*inputs, **attrs), op(*inputs, **attrs)
    assert f"template: {template}\n" in explained and "(the default)" not in explained
    assert "the fastest that was measured for this shape" in explained
    assert private_database.read_bytes() == (SAMPLES / "trials.db").read_bytes()
    registry.use_database(private_database.with_name("empty.db"))
    np.testing.assert_allclose(tuned, op(*inputs, **attrs), rtol=1e-5, atol=1e-5)
    registry.use_database(None)


@only_the_database
def test_best_lists_every_winner(store, command):
    status, out, _ = command("best", "--json")
    listed = {(row["op"], row["template"]) for row in json.loads(out)}
    assert status == 0 and listed == {(op, new) for (op, _), new in NEW_TEMPLATES.items()}


@only_the_database
@pytest.mark.parametrize(("template", "stored"), [("pipelined", 3), ("depthwise_nchw", 4)])
def test_tuning_resumes_and_repeats_no_trial(store, in_process, template, stored):
    op, inputs, attrs = PORTABLE_CALLS[template]
    result = autotune.tune(
        op, *inputs, trials=stored + 2, tuner="grid", threads=1, progress=False, **attrs
    )
    assert (result.trials, result.effort.trials) == (stored + 2, 2)
    searched = [one.config_key for one in store.trials(result.workload) if not one.final_round]
    assert len(searched) == len(set(searched)) == stored + 2


def test_a_new_failure_cancels_an_old_winner(store):
    for workload in store.workloads():
        winner = next(store.ranked(workload))
        failure = replace(winner, status=Status.WRONG_ANSWER, seconds=None, final_round=None)
        store.add(workload, [replace(failure, uid=new_id(), created=2e10)])
        assert winner.config_key not in [trial.config_key for trial in store.ranked(workload)]


@pytest.mark.parametrize("file_format", ["jsonl", "autotvm"])
def test_an_export_has_the_new_names_and_loses_nothing(store, command, file_format):
    assert command("db", "export", "new", "--format", file_format)[0] == 0
    lines = [json.loads(line) for line in Path("new").read_text().splitlines()]
    trials = [line.get("op_autotune", line)["trial"] for line in lines]
    assert {trial["template"] for trial in trials} == set(NEW_TEMPLATES.values())
    for trial in trials:
        old = OLD_TRIALS[trial["uid"]]
        assert trial | {"template": old["template"], "config": old["config"]} == old

    assert command("db", "import", "new", "--db", "other.db")[0] == 0
    assert list(Store("other.db").records()) == list(store.records())
    assert Store("other.db").add_records(map(Record.from_dict, LINES)) == 0
