"""`quantize` rounds a model's weights, says what that costs, and is checked before an export."""

import re

import numpy as np
import pytest

import autotune
from autotune.graph.passes import weight_quantization
from registry.exporting import ExportError
from tensorc import ArgumentError

from support.onnx_graphs import check_outputs, model, onnx, ops_of, random_inputs, reference

pytest_plugins = ["support.tuning_fixtures"]
BODY = "[first] t = Gemm(x, w, b) r = Relu(t) y = Add(r, x)"
PROTO = model("float[9,80] x", BODY, w=(80, 80), b=(80,))


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("int4", 6, 10), pytest.param("int8", 0.3, 0.9, marks=pytest.mark.slow)],
)
def test_it_reports_the_error_that_it_makes(kind, low, high):
    compiled, inputs = autotune.compile(PROTO, quantize=kind), random_inputs(PROTO)
    assert ops_of(compiled._main.graph)[0] == "dense_quantized"
    found, exact = compiled.run(inputs)["y"], reference(PROTO, inputs)["y"]
    error = 100 * np.linalg.norm(found - exact) / np.linalg.norm(exact)
    text = compiled.explain(inputs)
    said = re.search(r"at most (\S+)%, in first\..*y has an RMS error of (\S+)%", text, re.DOTALL)
    assert low < float(said[1]) < high and low < error < high
    assert float(said[2]) == pytest.approx(error, abs=0.01)


def test_the_command_says_so_too_and_writes_a_library(command):
    onnx.save(PROTO, "m.onnx")
    status, out, _ = command("compile", "m.onnx", "-o", "lib", "--quantize", "int4")
    assert status == 0 and "Quantized 1 layer to int4" in out and "on made-up inputs" in out


def test_an_export_is_refused_if_its_layers_dont_mean_their_weights(monkeypatch):
    compiled, right = autotune.compile(PROTO, quantize="int4"), weight_quantization._dequantized
    monkeypatch.setattr(weight_quantization, "_dequantized", lambda *args: right(*args) * 1.01)
    with pytest.raises(ExportError, match="disagrees with its weights as floats"):
        check_outputs(compiled, random_inputs(PROTO))


def test_only_a_large_table_is_quantized_and_it_keeps_8_bits():
    body = "a = Gather(words, ids) b = Gather(places, ids) y = Add(a, b)"
    proto = model("int64[2,n] ids", body, words=(4096, 256), places=(512, 256))
    compiled, inputs = autotune.compile(proto, quantize="int4"), {"ids": np.array([[0], [-500]])}
    sizes = sorted(one.nbytes for one in compiled._main.program.weights)
    assert sizes[-2:] == [512 * 256 * 4, 4096 * 256]
    assert 0 < np.abs(compiled.run(inputs)["y"] - reference(proto, inputs)["y"]).max() < 0.03
    check_outputs(compiled, inputs)


def test_a_model_with_nothing_to_quantize_says_so():
    compiled = autotune.compile(model("float[4] x", "y = Relu(x)"), quantize="int8")
    assert "Nothing is quantized" in compiled.explain()


def test_an_unknown_kind_is_refused():
    with pytest.raises(ArgumentError, match="'int8' or 'int4', not 'int3'"):
        autotune.compile(PROTO, quantize="int3")
