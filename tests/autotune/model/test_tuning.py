"""Tuning a model stores records that later compiles use, and keeps only what helps the model."""

from dataclasses import replace

import pytest

import autotune
from autotune.model import tuning
from autotune.tuner.budget import Budget
from registry.store import Store

from support.onnx_graphs import assert_outputs_close, model, random_inputs, reference

pytest_plugins = ["support.tuning_fixtures"]
pytestmark = pytest.mark.usefixtures("in_process")

PROTO = model("float[n,8] x", "[layer] y = MatMul(x, w)", w=(8, 16))
DIMS = {"n": range(2, 9)}


@pytest.fixture
def two_trials(monkeypatch):
    monkeypatch.setattr(tuning, "Budget", lambda *_, **__: Budget(2, None))


def records_of(compiled):
    return [
        kernel.choice.record for step in compiled._main.program.steps for kernel in step.kernels
    ]


@pytest.mark.usefixtures("two_trials")
def test_records_are_stored_and_serve_later_compiles(tmp_path, monkeypatch, private_database):
    monkeypatch.setattr(tuning, "_slower_calls", lambda *_: set())
    db = tmp_path / "other.db"
    tuned = autotune.compile(PROTO, DIMS, time=600, db=db, threads=1, progress=False)
    with Store(db) as store:
        (workload,) = store.workloads()
    assert (workload.op, workload.ranges, workload.threads) == ("dense", {"M": (2, 8)}, 1)
    assert not private_database.exists()
    assert "panels, tuned" in tuned.explain()

    again = autotune.compile(PROTO, DIMS, db=db, threads=1)
    assert records_of(again)[0].workload == workload
    for n in (1, 2, 8, 9, 100):
        inputs = random_inputs(PROTO, {"n": n})
        assert_outputs_close(again.run(inputs), reference(PROTO, inputs))
    assert "as tuned for M=2..8" in again.explain(random_inputs(PROTO, {"n": 9}))
    assert "panels, tuned" in autotune.compile(PROTO, {"n": 5}, db=db, threads=1).explain()


@pytest.mark.usefixtures("two_trials")
def test_a_config_that_is_slower_in_the_model_is_not_used(monkeypatch):
    monkeypatch.setattr(tuning, "_slower_calls", lambda before, *_: set(before.options))
    compiled = autotune.compile(PROTO, DIMS, time=600, progress=False)
    assert records_of(compiled) == [None]
    assert "slower inside the model" in compiled.explain()


@pytest.mark.parametrize(("seconds", "is_slower"), [(1.5, True), (0.5, False)])
def test_only_a_changed_kernel_can_be_slower(seconds, is_slower, monkeypatch):
    before = autotune.compile(PROTO, DIMS)._main
    ((key, (option,)),) = before.options.items()
    candidate = replace(option.choice.candidate, preset={"unroll": 2})
    changed = option._replace(choice=replace(option.choice, candidate=candidate))
    monkeypatch.setattr(tuning, "_time_calls", lambda *_: [[{key: 1.0}], [{key: seconds}]])
    assert (
        bool(tuning._slower_calls(before, before.with_options({key: [changed]}), [], 0))
        == is_slower
    )
    assert not tuning._slower_calls(before, before, [], 0)


def test_the_largest_shares_get_a_short_budget():
    main = autotune.compile(PROTO, {"n": range(1, 65)})._main
    (key,) = main.options
    assert [dims["n"] for dims in main.dimensions.samples] == [1, 4, 16, 64]
    times = [{key: 1.0, "rest": 9.0}, {key: 0.0, "rest": 1.0}, {key: 1.0}, {key: 2.0}]
    shares = tuning._shares_of_time(main.plan, main.dimensions, 1, main.dimensions.samples, times)
    assert list(shares.values()) == [0.025, 0, 0.5]
    for seconds, ranges in (1, [(9, 64)]), (100, [(9, 64), (1, 1)]):
        tasks = tuning._worth_tuning(shares, main.options, seconds)
        assert [task.ranges["M"] for task in tasks] == ranges


def test_a_budget_that_compiling_uses_up_tunes_nothing(private_database):
    with pytest.warns(RuntimeWarning, match="Nothing was tuned"):
        compiled = autotune.compile(PROTO, DIMS, time=1e-6)
    assert "Nothing was tuned" in compiled.explain() and not private_database.exists()
