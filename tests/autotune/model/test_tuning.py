"""Tuning a model stores records that later compiles use, and keeps only what helps the model."""

from itertools import count

import numpy as np
import pytest

import autotune
from autotune.model import comparing, tuning
from autotune.model.executor import kernel_at
from autotune.model.records import ModelStore
from autotune.model.shares import measured_shares
from autotune.tuner.budget import Budget
from autotune.workloads.plans import tasks_of_plan
from registry.store import Store, Trial, new_id

from support.onnx_graphs import assert_outputs_close, model, random_inputs, reference

pytest_plugins = ["support.tuning_fixtures"]
pytestmark = pytest.mark.usefixtures("in_process")

PROTO = model("float[n,8] x", "[layer] y = MatMul(x, w)", w=(8, 16))
DIMS = {"n": range(2, 9)}
_CLOCK = count(1)


def records_of(compiled):
    steps = compiled._main.program.steps
    return [kernel.choice.record for step in steps for kernel in step.kernels]


def streams_of(compiled):
    return [record and record.trial.config["streams"] for record in records_of(compiled)]


def store_round(task, streams, is_final=True, is_default=False):
    """Stores a round that a config with this knob value wins."""
    name = task.default.template.name
    same = name, task.variant.compute_hashes[name]
    common = {"final_round": new_id() if is_final else None, "created": next(_CLOCK)}
    default = Trial(*same, task.default_config, is_default=True, seconds=2.0, **common)
    winner = Trial(
        *same, {**task.default_config, "streams": streams}, is_default, seconds=1.0, **common
    )
    with Store() as store:
        store.add(task.workload, [default, winner])


def task_of(proto, dims, threads=1):
    (task,) = tasks_of_plan(autotune.compile(proto, dims)._main.plan, dims, threads)
    return task


@pytest.fixture
def tune_with(monkeypatch):
    """Tunes PROTO to a winner. `costs` has each config's time, and `rest` the other steps'."""

    def tune(streams, costs, rest):
        def run_tuning(tasks, settings):
            store_round(*tasks, streams)
            return []

        def time_steps(graphs, samples, seconds):
            kernels = [graph.program.steps[0].kernels[0] for graph in graphs]
            used = [k.choice.record and k.choice.record.trial.config["streams"] for k in kernels]
            steps = [[costs.get(one, 1.0), rest.get(one, 1.0)] for one in used]
            return np.tile(np.reshape(steps, (-1, 1, 1, 2)), (1, 3, len(samples), 1))

        monkeypatch.setattr(tuning, "run_tuning", run_tuning)
        monkeypatch.setattr(tuning, "SAMPLING_SHARE", 600)
        monkeypatch.setattr(comparing, "time_steps", time_steps)
        return autotune.compile(PROTO, DIMS, time=1, threads=1, progress=False)

    monkeypatch.setattr(Budget, "elapsed", 0.0)
    return tune


def test_records_are_stored_and_serve_later_compiles(tmp_path, monkeypatch, private_database):
    monkeypatch.setattr(tuning, "Budget", lambda *_, **__: Budget(1, None))
    monkeypatch.setattr(tuning, "reject", lambda *_: None)
    monkeypatch.setattr(comparing, "MAX_ROUNDS", 2)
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


def test_a_record_serves_only_its_own_sizes_and_a_serial_one_only_one_thread():
    store_round(task_of(PROTO, DIMS), 4)
    assert streams_of(autotune.compile(PROTO, DIMS, threads=1)) == [4, None]
    assert streams_of(autotune.compile(PROTO, {"n": 5}, threads=1)) == [4]
    assert streams_of(autotune.compile(PROTO, {"n": 9}, threads=1)) == [None]
    assert streams_of(autotune.compile(PROTO, DIMS, threads=2)) == [None]
    assert streams_of(autotune.compile(PROTO, {"n": 5}, threads=2)) == [None]


def test_pieces_with_one_config_keep_their_own_records():
    dims = {"n": range(2, 65)}
    for task in (tasks := tasks_of_plan(autotune.compile(PROTO, dims)._main.plan, dims, 1)):
        store_round(task, task.default_config["streams"], is_default=True)
    *tuned, rest = records_of(autotune.compile(PROTO, dims, threads=1))
    assert [one.workload for one in tuned] == [task.workload for task in tasks] and rest is None


def test_an_interrupted_search_changes_no_model():
    store_round(task_of(PROTO, {"n": 5}), 4, is_final=False)
    assert streams_of(autotune.compile(PROTO, {"n": 5}, threads=1)) == [None]


@pytest.mark.parametrize(("costs", "rest"), [({4: 1.5}, {}), ({4: 0.9}, {4: 1.5})])
def test_a_winner_that_slows_the_model_serves_only_direct_calls(tune_with, costs, rest):
    tuned = tune_with(4, costs, rest)
    assert streams_of(tuned) == streams_of(autotune.compile(PROTO, DIMS, threads=1)) == [None]
    assert tuned._speedup == 1 and "Tuning gained nothing" in tuned._notes[-2]
    assert "Only direct calls will use the winners of 1 workload" in tuned._notes[-1]
    with Store() as store:
        assert next(store.ranked(*store.workloads())).config["streams"] == 4


def test_tuning_again_keeps_the_earlier_gain(tune_with):
    costs = {4: 0.6, 1: 0.8}
    for streams in costs:
        tuned = tune_with(streams, costs, {})
        assert streams_of(tuned) == [4, None] and tuned._speedup == pytest.approx(1.25)
        assert "1.25× as fast as untuned from end to end" in "".join(tuned._notes)
    assert streams_of(autotune.compile(PROTO, DIMS, threads=1)) == [4, None]
    with Store() as store, ModelStore() as for_models:
        (workload,) = store.workloads()
        assert [next(s.ranked(workload)).config["streams"] for s in (store, for_models)] == [1, 4]


def test_a_rejected_winner_leaves_no_earlier_one_that_slows_the_model(tune_with):
    store_round(task_of(PROTO, DIMS), 4)
    tuned = tune_with(1, {4: 0.9, 1: 0.8}, {4: 1.5, 1: 1.5})
    assert tuned._speedup == 1
    assert streams_of(tuned) == streams_of(autotune.compile(PROTO, DIMS, threads=1)) == [None]


def test_an_export_is_checked_on_each_tuned_kernel():
    dims = {"n": range(9, 600)}
    before = autotune.compile(PROTO, dims, threads=1)._main
    untuned = before.samples.covering()
    for task in tasks_of_plan(before.plan, dims, 1):
        store_round(task, 4)
    after = before.with_options(before.stored_options())
    (step,) = after.program.steps
    run = {id(kernel_at(step, {"n": len(feed["x"])})) for feed in after.samples.covering()}
    assert run == {id(one) for one in step.kernels if one.choice.record}
    assert len(run) > len(untuned)


def test_the_progress_says_that_nothing_was_tuned(monkeypatch, capsys):
    monkeypatch.setattr(tuning, "checking_seconds", lambda task: 1e9)
    monkeypatch.setattr(comparing, "MAX_ROUNDS", 1)
    autotune.compile(PROTO, DIMS, time=600, threads=1)
    assert "Nothing was tuned, since the time is too short" in capsys.readouterr().err


def test_a_short_budget_goes_where_there_is_most_to_gain(private_database):
    main = autotune.compile(PROTO, {"n": range(1, 65)})._main
    samples = main.dimensions.samples
    assert [dims["n"] for dims in samples] == [1, 4, 16, 64]
    times = np.array([[4.0, 4.0], [2.0, 2.0], [8.0, 0.0], [16.0, 0.0]])  # beside other steps'
    shares = measured_shares(main.plan, main.dimensions, 1, samples, times)
    assert [share.of_time for share in shares.values()] == [0.125, 0.125, 0.5]
    # The second reads its weights fastest, and the third computes fastest.
    assert [share.to_gain for share in shares.values()] == pytest.approx([0.075, 0.0125, 0.05])
    for seconds, ranges in (1, [(1, 1)]), (15, [(1, 1), (9, 64)]), (1e-9, []):
        tasks = tuning._worth_tuning(shares, private_database, seconds)
        assert [task.ranges["M"] for task in tasks] == ranges


def test_only_lengths_that_fit_the_memory_and_the_time_are_sampled(monkeypatch):
    main = autotune.compile(PROTO, {"n": range(2, 2**40)})._main
    monkeypatch.setattr("autotune.model.samples.total_memory", lambda: 2**17)
    assert [dims["n"] for dims in tuning._samples_in(600, main)] == [2, 4, 16, 64]
    assert tuning._samples_in(0, main) == [{"n": 2}]


def test_a_budget_that_compiling_uses_up_tunes_nothing(private_database):
    with pytest.warns(RuntimeWarning, match="Nothing was tuned"):
        compiled = autotune.compile(PROTO, DIMS, time=1e-6)
    assert "Nothing was tuned" in compiled.explain() and not private_database.exists()
