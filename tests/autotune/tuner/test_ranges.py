"""A range is tuned in pieces, and calls at any length then share their kernels."""

import json
from dataclasses import replace

import numpy as np
import pytest

import autotune
import ops
import registry
from registry import defop, get_config, jit
from registry.nearest import sources_from
from registry.selection import choose, dispatch_table
from registry.store import Record, RecordError, Status, Store, Trial
from tensorc import Target, get_num_threads, te
from tensorc.driver import Compilation

from support.tuning import scaler, stored

pytest_plugins = ["support.tuning_fixtures"]
pytestmark = pytest.mark.usefixtures("in_process")


def tune(op, trials=2, **sizes):
    return autotune.tune(op, sizes, trials=trials, tuner="grid", progress=False)


def ones(*shape):
    return np.ones(shape, np.float32)


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(Compilation, "__init__", lambda *_: pytest.fail("it compiled"))


def table(op, **sizes):
    variant, _ = op.resolve_sizes(sizes, Target())
    return dispatch_table(variant, get_num_threads(), sources_from([Store()]))


def test_no_length_compiles_after_the_first(monkeypatch):
    op = scaler()
    result = tune(op, N=range(1, 65))
    assert result.workload.ranges == {"N": (1, 64)}
    assert [one.workload.ranges["N"] for one in result.pieces] == [(1, 1), (2, 8), (9, 64)]
    assert result.trials == 6
    assert [piece.bounds["N"] for piece in table(op, N=5)] == [(1, 1), (2, 8), (9, 64)]
    op(ones(20))
    with monkeypatch.context() as patch:
        forbid_compiling(patch)
        for length in [*range(1, 65), 100]:
            np.testing.assert_array_equal(op(ones(length)), 2 * ones(length))
    assert "measured over N=9..64" in op.explain(ones(29))
    assert "the nearest that has is N=9..64" in op.explain(ones(100))
    np.testing.assert_array_equal(op(ones(5000)), 2 * ones(5000))

    before = len(stored())
    assert tune(op, N=range(1, 65)).effort.trials == 0
    assert len(stored()) == before

    tune(op, N=29)
    assert "measured for this shape" in op.explain(ones(29))
    assert "measured over N=9..64" in op.explain(ones(30))


def test_the_kernel_that_runs_is_the_one_that_was_timed(monkeypatch):
    op = jit(lambda x, w: np.maximum(x * w, 0), name="gate")
    tune(op, trials=1, x="9..64x16", w=16, constant=["w"])
    w = registry.constant(np.arange(16, dtype=np.float32) - 4)
    text = op.explain(ones(40, 16), w)
    assert "constant=w" in text and "specialised, but for any M" in text and "stale" not in text
    op(ones(9, 16), w)
    forbid_compiling(monkeypatch)
    for rows in range(9, 65):
        x = np.random.default_rng(rows).standard_normal((rows, 16), np.float32)
        np.testing.assert_array_equal(op(x, w), op.__wrapped__(x, w.numpy()))


def test_a_config_that_is_wrong_at_an_end_never_runs():
    @defop(name="wrong_at_64", reference=lambda a: a * 2)
    def op():
        get_config().define_knob("limit", [1000, 63])
        limit = get_config()["limit"].val
        A = te.placeholder((te.size_var("N"),), "float32", "A")
        B = te.compute(A.shape, lambda i: te.if_then_else(i < limit, A[i] * 2, 0.0), name="B")
        return te.create_schedule(B.op), [A, B]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autotune.tuner.history.FINALIST_SLOWDOWN", 1e9)
        assert tune(op, N=range(9, 65)).config == {"limit": 1000}
    (failed,) = [trial for trial in stored() if trial.status == Status.WRONG_ANSWER]
    assert failed.config == {"limit": 63} and failed.error.startswith("at N=64: ")
    winner = next(trial for trial in stored() if trial.final_round and trial.seconds)
    assert winner.extra["times"].keys() == {"N=9", "N=29", "N=64"}


def test_a_config_that_the_template_refuses_at_an_end_never_runs(monkeypatch):
    @defop(name="whole_tiles", reference=lambda a: a * 2)
    def op():
        cfg = get_config()
        A = te.placeholder((te.size_var("N"),), "float32", "A")
        B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
        s = te.create_schedule(B.op)
        cfg.define_split("tile", B.op.axis[0], no_tail=True)
        cfg["tile"].apply(s, B.op, B.op.axis[0])
        return s, [A, B]

    monkeypatch.setattr("autotune.tuner.history.FINALIST_SLOWDOWN", 1e9)
    assert tune(op, trials=3, N=range(9, 65)).config["tile"][-1] == 1
    (refused,) = [trial for trial in stored() if trial.status == Status.INVALID_CONFIG]
    assert refused.config["tile"][-1] == 29 and refused.error.startswith("at N=9: ")


def store_piece(op, sizes, ranges, template, config, target=None, **fields):
    variant, sizes = op.resolve_sizes(sizes, target or Target())
    workload = variant.workload(sizes, get_num_threads()).with_ranges(ranges)
    fields = {"seconds": 1.0, "final_round": "r", **fields}
    trial = Trial(template, variant.compute_hashes[template], config, **fields)
    Store().add(workload, [trial])
    return Record(workload, trial)


def test_only_a_finalist_serves_a_range(command, tmp_path):
    op = scaler()
    store_piece(op, {"N": 29}, {"N": (9, 64)}, "template", {"step": 3}, final_round=None)
    assert not table(op, N=29) and "no record" in op.explain(ones(29))
    assert json.loads(command("best", "--json")[1]) == []
    assert command("report")[0] == 0
    assert "interrupted" in (tmp_path / "report.html").read_text()


def test_a_record_with_fewer_constants_serves_and_is_not_called_stale():
    op = jit(lambda x, w: x * np.exp(w), name="scaled")
    tune(op, trials=1, x="9..20x16", w=16)
    text = op.explain(ones(11, 16), registry.constant(ones(16)))
    assert "measured over M=9..20 N=16, with no constants" in text and "stale" not in text


def test_a_call_without_constants_never_uses_a_cold_record():
    op = scaler()
    store_piece(op, {"N": 29, "constant": "A"}, {"N": (9, 64)}, "template", {"step": 3})
    assert "measured over N=9..64" in op.explain(registry.constant(ones(29)))
    assert "no record" in op.explain(ones(29))


def test_a_config_that_is_wrong_only_between_the_checked_lengths_never_runs_there():
    @defop(name="wrong_at_40", reference=lambda a: a * 2)
    def op():
        get_config().define_knob("unlucky", [0, 40])
        N, unlucky = te.size_var("N"), get_config()["unlucky"].val
        A = te.placeholder((N,), "float32", "A")
        B = te.compute((N,), lambda i: te.if_then_else(unlucky == N, 0.0, A[i] * 2), name="B")
        return te.create_schedule(B.op), [A, B]

    store_piece(op, {"N": 29}, {"N": (9, 64)}, "op", {"unlucky": 40})
    assert "unlucky=40" in op.explain(ones(39)).splitlines()[2]
    np.testing.assert_array_equal(op(ones(40)), 2 * ones(40))
    assert not table(op, N=29)


def test_a_tuned_only_config_never_serves_a_range():
    target, sizes = Target("cuda -arch=sm_90"), {"M": 131, "K": 64, "N": 64, "dtype": "float16"}
    variant, shape = ops.gemm.resolve_sizes(sizes, target)
    config = variant.default_values(variant.templates["tma"], shape)
    store_piece(ops.gemm, sizes, {"M": (65, 512)}, "tma", config, target)
    sources = sources_from([Store()])[:1]
    assert choose(variant, shape, 1, sources).record is None
    assert not dispatch_table(variant, 1, sources)


def test_a_piece_is_a_record_of_the_first_format():
    record = store_piece(scaler(), {"N": 29}, {"N": (9, 64)}, "template", {"step": 3})
    assert json.loads(record.to_json())["workload"]["params"] == {"range(N)": [9, 64]}
    assert Record.from_json(record.to_json()).workload.ranges == {"N": (9, 64)}
    for bad in ([64, 9], [30, 64], [9], "9..64", [9.0, 64]):
        with pytest.raises(RecordError, match="two bounds"):
            replace(record.workload, params={"range(N)": bad})


@pytest.mark.parametrize("op", [scaler(), jit(lambda x: x + x, name="twice")], ids=str)
def test_untuned_lengths_share_a_few_kernels(op):
    kernels = {id(op.kernel(ones(length))) for length in range(16, 80)}
    assert len(kernels) <= 5


def test_the_commands_show_ranges_and_constants(command, tmp_path):
    words = ["dense", "M=65..99", "K=8", "N=8", "--constant", "W"]
    status, out, _ = command("tune", *words, "--trials", 1, "--json")
    (item,) = json.loads(out)
    assert (status, item["ranges"], item["params"]["constant"]) == (0, {"M": [65, 99]}, ["W"])
    assert "dense M=65..99 K=8 N=8" in (best := command("best")[1]) and "constant=W" in best
    assert " at M=83" in best
    assert "measured over M=65..99" in command("show", *words)[2]
    assert command("report")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "M=65..99" in page and "Its loops" in page and "quite the code" not in page
    status, _, error = command("tune", *words[:-1], "V")
    assert status == 2 and "no input 'V' to be constant" in error
