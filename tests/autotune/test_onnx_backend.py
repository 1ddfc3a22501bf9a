"""ONNX's own node tests, through the back end."""

import unittest
from dataclasses import replace

import numpy as np
import pytest

import autotune

from support.onnx_graphs import model, onnx

from benchmarks.onnx_nodes import load_cases, run_case  # isort: skip (it needs onnx)

SAMPLE = {
    "center_crop_pad": "test_center_crop_pad_crop_and_pad",
    "gatherelements": "test_gather_elements_negative_indices",
    "if_": "test_if",
    "onehot": "test_onehot_negative_indices",
    "pow": "test_pow_types_int32_float32",
    "reducel2": "test_reduce_l2_keep_dims_random",
    "reversesequence": "test_reversesequence_batch",
    "scatternd": "test_scatternd_max",
    "xor": "test_xor_bcast3v1d",
}


def case_named(file, name):
    (case,) = load_cases([file], f"^{name}$")
    return case


@pytest.mark.parametrize(("file", "name"), SAMPLE.items())
def test_a_sample_of_the_node_tests_passes(file, name):
    kind, detail = run_case(case_named(file, name))
    assert kind == ("folded" if name == "test_if" else "passed"), detail


def test_the_tally_tells_wrong_from_declined():
    case = case_named("xor", "test_xor_bcast3v1d")
    ((inputs, (output,)),) = case.data_sets
    assert run_case(replace(case, data_sets=[(inputs, [~output])])).kind == "wrong"
    declined = run_case(case_named("nonzero", "test_nonzero_example"))
    assert declined == ("declined", "NonZero: the operator isn't supported")


def test_only_the_inputs_that_decide_a_shape_become_constants():
    prepared = autotune.onnx_backend.prepare(model("float[?] x, int64[2] s", "y = Reshape(x, s)"))
    for shape in ([2, 3], [3, 2]):
        outputs = prepared.run([np.arange(6, dtype=np.float32), np.int64(shape)])
        np.testing.assert_array_equal(outputs["y"], np.arange(6).reshape(shape))
        assert list(prepared.compiled._main.graph.inputs) == ["x"]


def test_one_node_runs_and_an_unsupported_one_is_a_skip():
    run_node, make_node = autotune.onnx_backend.run_node, onnx.helper.make_node
    assert run_node(make_node("Neg", ["x"], ["y"]), [np.int32([2])])[0].tolist() == [-2]
    with pytest.raises(unittest.SkipTest, match="1 NonZero"):
        run_node(make_node("NonZero", ["x"], ["y"]), [np.int32([2])])
