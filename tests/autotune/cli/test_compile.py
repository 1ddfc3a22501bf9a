"""`autotune compile` explains a model, and writes its library and its report."""

import json
import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tensorc import set_num_threads

from support.onnx_graphs import assert_outputs_close, model, onnx, reference

pytest_plugins = ["support.tuning_fixtures"]
PROTO = model("float[n,8] x", '["<layer>"] t = MatMul(x, w) [last] y = Softmax(t)', w=(8, 16))


@pytest.fixture
def compile_model(command):
    onnx.save(PROTO, "m.onnx")
    yield lambda line: command("compile", "m.onnx", *line.split())
    set_num_threads(None)


def test_with_no_output_it_explains(compile_model):
    status, out, _ = compile_model("--dim n=2..8 --threads 1")
    assert status == 0 and "1 thread, at n=8" in out and "2 calls of 2 kernels" in out
    assert "dense M=8 K=8 N=16" in out and "nodes: <layer>" in out and "softmax(x0" in out
    assert "bytes of weights" in out and "The kernels take " in out
    assert "Not tuned for these sizes: 2 kernels, with 100% of the time." in out
    assert ("ONNX Runtime's" in out) == bool(find_spec("onnxruntime"))
    assert not Path("build").exists()


def test_it_writes_a_library_and_a_report(compile_model):
    status, out, _ = compile_model("--dim n=2..8 -o lib --name tiny --report r.html --json")
    (item,) = json.loads(out)
    assert status == 0 and all(Path(path).exists() for path in item["files"])
    assert sorted(node for one in item["kernels"] for node in one["nodes"]) == ["<layer>", "last"]
    page = Path("r.html").read_text()
    assert "The whole model" in page and "&lt;layer&gt;" in page
    inputs = {"x": np.ones((20, 8), np.float32)}
    assert_outputs_close(runpy.run_path("lib/tiny.py")["run"](inputs), reference(PROTO, inputs))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--dim n=8..2", "n=8..2 is no whole number, nor a range"),
        ("--dim n=many", "n=many is no whole number"),
        ("--dim n=1,k=2", "n=1,k=2 is no whole number, nor a range such as 1..256; give each"),
        ("--dim n=99999999999", "at n=99999999999, one tensor would take 5,960 GiB"),
        ("--dim n=1..9999999999999999", "n: a range must end at 2^48 or less"),
        ("--dim other=1", "other"),
        ("--time 0", "time must be a number of seconds above 0"),
        ("--threads 0", "threads must be"),
        ("--wheel", "add -o DIR"),
        ("-o lib --name 1st --time 500", "1st"),
        ("-o lib --name class --time 500", "Python has a use for that name"),
        ("-o lib --name json --time 500", "Python has a use for that name"),
        ("-o lib --name m --time 500", "would hide the system's libm"),
        ("-o m.onnx --time 500", "m.onnx isn't a writable folder"),
        ("-o m.onnx/a/b --time 500", "m.onnx isn't a writable folder"),
        ("--db m.onnx", "m.onnx"),
    ],
)
def test_wrong_input_is_refused_before_any_tuning(compile_model, line, message, private_database):
    status, out, err = compile_model(line)
    assert (status, out) == (2, "") and message in err and not private_database.exists()


@pytest.mark.parametrize("file", ["model.py", "model.h", "model.json"])
def test_a_file_of_the_users_own_is_not_replaced(compile_model, file):
    Path(file).write_text("mine")
    status, _, err = compile_model("-o .")
    assert status == 2 and f"{file} isn't from an earlier export" in err
    assert Path(file).read_text() == "mine"


def test_the_help_for_a_target_is_its_own(compile_model):
    assert "--target TARGET cpu (the default)" in " ".join(compile_model("--help")[1].split())
