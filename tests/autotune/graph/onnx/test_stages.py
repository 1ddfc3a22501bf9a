"""A model that rounds its activations is checked in stages, which a small fault doesn't pass."""

import functools

import numpy as np
import pytest

import autotune
from registry.exporting import ExportError

from support.onnx_graphs import check_outputs, model, onnx, random_inputs

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w": RANDOM.integers(-128, 128, (64, 64), np.int8),  # ONNX Runtime saturates with these
    "nibbles": RANDOM.integers(0, 256, (64, 2, 16), np.uint8),
    "steps": np.full((64, 2), 0.03, np.float32),
    **{"s": 0.002, "a": 0.03, "u": np.uint8(128), "z": np.int8(0)},
}
# Each takes x{0} to x{1}. Its fault is a scale that is 1% too large.
LAYERS = {
    "dynamic": """q{0}, a{0}, u{0} = DynamicQuantizeLinear(x{0}) p{0} = MatMulInteger(q{0}, w, u{0})
        f{0} = Cast<to=1>(p{0}) t{0} = Mul(a{0}, s) x{1} = Mul(f{0}, t{0})""",
    "qdq": """q{0} = QuantizeLinear(x{0}, a, u) d{0} = DequantizeLinear(q{0}, a, u)
        v{0} = DequantizeLinear(w, s) x{1} = MatMul(d{0}, v{0})""",
    "operators": """q{0} = QuantizeLinear(x{0}, a, u) x{1} = DequantizeLinear(p{0}, a, u)
        p{0} = QLinearMatMul(q{0}, a, u, w, s, z, a, u)""",
    "fused": "x{1} = com.microsoft.DynamicQuantizeMatMul(x{0}, w, s)",
    "blocks": """x{1} = com.microsoft.MatMulNBits<K=64, N=64, block_size=32, accuracy_level=4>(
        x{0}, nibbles, steps)""",
}


def layers(kind, error=1.0):
    body = " ".join(LAYERS[kind].format(at, at + 1) for at in range(3))
    scales = {name: np.float32(WEIGHTS[name] * error) for name in ("s", "steps")}
    return model("float[16,64] x0", body, "x3", **WEIGHTS | scales)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_right_model_passes_and_a_scale_that_is_off_by_one_percent_doesnt(kind):
    right, wrong = autotune.compile(layers(kind)), autotune.compile(layers(kind, 1.01))
    inputs = random_inputs(layers(kind))
    check_outputs(right, inputs)
    # The fault is in all that we compile, as a converter's would be.
    wrong._reference.stages.proto = right._reference.stages.proto
    with pytest.raises(ExportError, match="disagrees with ONNX Runtime"):
        check_outputs(wrong, inputs)


def test_a_library_must_equal_the_compiled_model():
    compiled, inputs = autotune.compile(layers("dynamic")), random_inputs(layers("dynamic"))
    with pytest.raises(ExportError, match="disagrees with the compiled model"):
        check_outputs(compiled, inputs, {"x3": compiled.run(inputs)["x3"] * np.float32(1.01)})


def test_a_fault_that_the_checked_copy_lacks_is_reported_however_small():
    right, inputs = autotune.compile(layers("dynamic")), random_inputs(layers("dynamic"))
    slightly, very = (autotune.compile(layers("dynamic", error)) for error in (1.01, 1.2))
    slightly._reference = very._reference = right._reference
    with pytest.warns(UserWarning, match="checked only roughly.* the output x3 is off by"):
        check_outputs(slightly, inputs)
    with pytest.raises(ExportError, match="disagrees with its own stages"):
        check_outputs(very, inputs)


def test_the_reference_doesnt_saturate():
    proto = model("uint8[2,64] x", "y = MatMulInteger(x, w)", w=np.full((64, 8), 127, np.int8))
    inputs = {"x": np.full((2, 64), 255, np.uint8)}
    check_outputs(autotune.compile(proto), inputs, {"y": np.full((2, 8), 64 * 255 * 127, "i")})


def test_a_tie_may_round_either_way_but_nothing_else_may():
    proto = model("float[200] x", "y = QuantizeLinear(x, a, u)", a=1.0, u=np.uint8(128))
    compiled, whole = autotune.compile(proto), np.arange(-100, 100, dtype=np.float32)
    expected = functools.partial(compiled._reference.run, own={"y": np.uint8(whole + 128)})
    assert (expected({"x": whole + 0.5})["y"] == whole + 128).all()
    assert (expected({"x": whole + 0.7})["y"] == whole + 129).all()


@pytest.mark.parametrize("has_runtime", [True, False])
def test_branches_functions_and_external_data_are_cut_too(has_runtime, monkeypatch, tmp_path):
    if not has_runtime:
        monkeypatch.setattr("autotune.graph.onnx.reference.find_spec", lambda name: None)
    function = f"""<domain: "my", opset_import: ["" : 20]> Layer (x0, w, s) => (x1)
        {{ {LAYERS["dynamic"].format(0, 1)} }}"""
    body = """y = If(c) <then_branch = a () => (float[16,64] p) { p = Relu(x) },
        else_branch = b () => (float[16,64] n) { m = my.Layer(x, w, s) n = my.Layer(m, w, s) }>"""
    proto = model("float[16,64] x, bool c", body, functions=function, w=WEIGHTS["w"], s=0.002)
    inputs = {"x": random_inputs(proto)["x"]}
    # As in Hugging Face's cache, the files are links into another folder.
    (blobs := tmp_path / "blobs").mkdir()
    (folder := tmp_path / "snapshot").mkdir()
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="data")
    for name in ("m.onnx", "data"):
        (folder / name).symlink_to((folder / name).rename(blobs / f"{name}.blob"))
    compiled = autotune.compile(folder / "m.onnx", {"c": 0})
    check_outputs(compiled, inputs)
    assert len(compiled._reference.stages.graph.probes) == 2
    assert (compiled._reference.name == "ONNX Runtime") == has_runtime
