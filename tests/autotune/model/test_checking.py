"""A model is checked against a reference, on inputs that it takes."""

import numpy as np
import pytest

import autotune
from autotune.model.checking import mismatch
from registry.exporting import ExportError

from support.onnx_graphs import check_outputs, model, onnx

Y = np.linspace(-1, 1, 200, dtype=np.float32)


def changed(value):
    return np.concatenate([Y[:-1], np.float32([value])])


@pytest.mark.parametrize(
    ("actual", "expected", "reason"),
    [
        (Y + np.float32(1e-5), Y, None),
        (changed(np.nan), changed(np.nan), None),
        (Y[:0], Y[:0], None),
        (changed(1.01), Y, "is off by 0.01"),
        (changed(np.nan), Y, "NaN"),
        (changed(np.inf), changed(-np.inf), "infinities"),
        (Y[1:], Y, "is float32 (199,), not float32 (200,)"),
        (np.arange(9), np.arange(9) % 8, "differs in 1 of 9"),
    ],
)
def test_only_rounding_is_allowed(actual, expected, reason):
    found = mismatch({"y": actual}, {"y": expected}, ["float32"])
    assert reason in found if reason else found is None


def test_a_quantized_model_may_differ_by_some_steps_but_not_by_more():
    assert mismatch({"y": changed(1.2)}, {"y": Y}, ["float32"], is_quantized=True) is None
    assert mismatch({"y": Y * 2}, {"y": Y}, ["float32"], is_quantized=True)


def test_sample_indices_stay_within_their_own_tables():
    body = "a = Gather(words, ids) b = Gather(kinds, types) y = Add(a, b)"
    proto = model("int64[n] ids, int64[n] types", body, words=(200, 4), kinds=(2, 4))
    compiled = autotune.compile(proto)
    inputs = compiled._main.samples.at({"n": 64})
    assert inputs["ids"].max() > 50 and set(inputs["types"]) == {0, 1}


def test_lengths_that_a_table_is_too_short_for_are_not_sampled():
    body = """s = Shape(x) n = Gather(s, zero) at = Range(zero, n, one)
        p = Gather(positions, at) y = Add(x, p)"""
    compiled = autotune.compile(model("float[n] x", body, zero=0, one=1, positions=(10,)))
    assert [len(one["x"]) for one in compiled._main.samples.covering()] == [1]
    assert "refuses made-up inputs" in compiled.explain()


@pytest.mark.parametrize("has_runtime", [True, False])
def test_either_reference_catches_a_wrong_output(has_runtime, monkeypatch, tmp_path):
    if not has_runtime:
        monkeypatch.setattr("autotune.graph.onnx.reference.find_spec", lambda name: None)
    proto = model("float[3] x, float scale", "y = Mul(x, scale)")
    onnx.save(proto, tmp_path / "m.onnx")
    compiled, inputs = autotune.compile(tmp_path / "m.onnx", {"scale": 2}), {"x": Y[:3]}
    check_outputs(compiled, inputs)
    with pytest.raises(ExportError, match=r"disagrees with ONNX.*the output y is off by"):
        check_outputs(compiled, inputs, {"y": Y[:3]})


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("mask", [-1e4, np.finfo(np.float32).min])
def test_a_masked_score_hides_no_error_in_the_others(mask, is_quantized):
    wanted = changed(mask)
    rounded, wrong = wanted * np.float32(1 - 1e-6), np.append(-Y[:-1], wanted[-1])
    assert mismatch({"y": rounded}, {"y": wanted}, ["float32"], is_quantized) is None
    assert mismatch({"y": wrong}, {"y": wanted}, ["float32"], is_quantized)


def test_a_zero_point_hides_no_error():
    wanted = np.uint8(128 + 20 * Y)
    assert mismatch({"y": wanted + 1}, {"y": wanted}, ["float32"], is_quantized=True) is None
    assert mismatch({"y": wanted[::-1]}, {"y": wanted}, ["float32"], is_quantized=True)


def test_an_output_of_only_nans_is_said_to_be_unchecked():
    compiled, inputs = autotune.compile(model("float[3] x", "y = Sqrt(x)")), {"x": Y[:3]}
    with pytest.warns(UserWarning, match="the output y is all NaN"):
        check_outputs(compiled, inputs)
