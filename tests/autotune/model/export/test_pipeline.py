"""An export is checked before it is installed, and keeps a model's names as text."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from registry.exporting import ExportError
from tensorc import ArgumentError, Target, TensorcError

from support import onnx_graphs
from support.export import models
from support.export.helpers import STRICT, import_loader, run

pipeline = import_module("autotune.model.export.pipeline")


@pytest.fixture
def folder(tmp_path_factory):
    return models.shared_encoder(tmp_path_factory.getbasetemp())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "__pycache__"}


def test_a_failed_export_leaves_the_earlier_one_whole(folder, tmp_path, monkeypatch):
    out = shutil.copytree(folder, tmp_path / "out")
    before, real = contents(out), pipeline.entries_text
    model = onnx_graphs.compile_model(onnx_graphs.model("float[n] x", "y = Relu(x)"))

    def fails(error, message, instead):
        old = "return tensorc_run_model"
        monkeypatch.setattr(
            pipeline, "entries_text", lambda *a: real(*a).replace(old, instead + old)
        )
        with pytest.raises(error, match=message):
            model.export(out, name="model")
        assert contents(out) == before

    wrong = "__builtin_memset(outputs->data, 0x42, outputs->bytes); return 0; "
    fails(TensorcError, "the output y is off", wrong)
    fails(ExportError, "failed its check in a new process", "__builtin_trap(); ")
    with pytest.raises(ArgumentError, match="a C identifier"):
        model.export(out, name="my-model")


@pytest.mark.parametrize("suffix", ["py", "h", "json", "weights"])
def test_only_an_earlier_exports_files_are_replaced(folder, tmp_path, suffix):
    own = Path(shutil.copy(folder / f"model.{suffix}", tmp_path))
    pipeline.check_exportable(tmp_path, "model", [Target()])
    own.write_text("the user's")
    with pytest.raises(ArgumentError, match=f"{suffix} isn't from an earlier export"):
        pipeline.check_exportable(tmp_path, "model", [Target()])


def test_a_models_names_stay_text_and_its_weights_stay_its_own(folder, tmp_path):
    name = "*/ \"\"\" ''' ??/ %n ${name} {0} \\\n#error é😀"
    proto = onnx_graphs.model("float[n] x, bool flag", "y = Where(flag, x, w)", w=0.5)
    (node,), graph = proto.graph.node, proto.graph
    node.name = graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    node.input[1] = graph.input[0].name = name
    node.output[0] = graph.output[0].name = f"{name}!"
    models.export(proto, tmp_path / "out")
    run("c++", *STRICT, "-fsyntax-only", "-xc++", tmp_path / "out/model.h")
    assert json.loads((tmp_path / "out/model.json").read_text())["dims"] == [name]
    model, x = import_loader(tmp_path / "out/model.py"), np.ones(2, "f")
    assert model.run({name: x, "flag": np.False_})[f"{name}!"].tolist() == [0.5, 0.5]

    mixed = shutil.copytree(folder, tmp_path / "mixed")
    shutil.copy(tmp_path / "out/model.weights", mixed)
    with pytest.raises(ValueError, match=r"belongs to another model.* this one$"):
        import_loader(mixed / "model.py")
    shutil.copy(tmp_path / "out/model.py", mixed)
    with pytest.raises(ValueError, match=r"has other inputs or outputs .* restart Python"):
        import_loader(mixed / "model.py")


@pytest.mark.parametrize(
    ("inputs", "body", "outputs"),
    [
        ("", "y = Identity(w)", "y"),
        ("float[0,2] x", "y = Relu(x)", "y"),
        ("float16[n] x, uint8 unused", "y = Shape(x) z = Neg(x)", "y, x, z"),
    ],
    ids=["no inputs", "nothing to write", "an input is an output"],
)
def test_a_degenerate_model_is_exported(inputs, body, outputs, tmp_path):
    proto = onnx_graphs.model(inputs, body, outputs, w=(2, 3))
    models.export(proto, tmp_path)
    feeds = onnx_graphs.random_inputs(proto)
    got = import_loader(tmp_path / "model.py").run(feeds)
    onnx_graphs.assert_outputs_close(got, onnx_graphs.reference(proto, feeds))
