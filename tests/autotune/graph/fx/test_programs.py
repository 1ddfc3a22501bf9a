"""`autotune.compile` takes a `torch.export` program, and agrees with PyTorch or refuses."""

import importlib
import json
import re
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import autotune
from autotune.cli import main
from registry.exporting import ExportError
from tensorc import ArgumentError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.export import Dim, export  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

from autotune.graph.fx.programs import Program, import_program  # noqa: E402

needs_auto = pytest.mark.skipif(not hasattr(Dim, "AUTO"), reason="needs a later PyTorch")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


def exported(function, *shapes, dynamic=None):
    return export(Function(function), tuple(map(torch.randn, shapes)), dynamic_shapes=dynamic)


def feed(*shapes):
    return {name: torch.randn(shape).numpy() for name, shape in zip("xy", shapes, strict=False)}


def assert_agrees(model, function, *shapes):
    inputs = feed(*shapes)
    (actual,) = model.run(inputs).values()
    expected = function(*map(torch.from_numpy, inputs.values())).detach()
    torch.testing.assert_close(torch.from_numpy(actual), expected)


def assert_refuses(model, message, *shapes):
    with pytest.raises(ArgumentError, match=message):
        model.run(feed(*shapes))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.shift = nn.Linear(32, 4), torch.randn(4)
        self.register_buffer("scale", torch.randn(4), persistent=False)

    def forward(self, X):
        return {"logits": self.linear(X) * self.scale + self.shift + torch.tensor([1.0, 2, 3, 4])}


@pytest.fixture(scope="module")
def classifier():
    module = Classifier()
    shapes = {"X": {0: Dim("rows", max=100)}}
    return module, export(module, (torch.randn(5, 32),), dynamic_shapes=shapes)


def test_a_program_runs_with_its_own_names_and_a_snapshot_of_its_weights():
    module, x = Classifier(), torch.randn(7, 32)
    program = export(module, (x,), dynamic_shapes={"X": {0: Dim("rows", max=100)}})
    model, expected = autotune.compile(program), module(x)["logits"].detach()
    for weight in (*module.parameters(), module.scale, module.shift):
        weight.data.zero_()
    assert (model.inputs["X"].shape, model.outputs["logits"].shape) == (("rows", 32), ("rows", 4))
    for rows in (7, 1, 0):
        actual = model.run({"X": x[:rows]})["logits"]
        torch.testing.assert_close(torch.from_numpy(actual), expected[:rows])
    reference = model._reference.run({"X": x.numpy()}, {})["logits"]
    torch.testing.assert_close(torch.from_numpy(reference), expected)
    with pytest.raises(ArgumentError, match="rows to be at most 100, but rows is 101"):
        model.run({"X": torch.ones(101, 32)})
    assert "as fast as eager PyTorch's" in model.explain()


@pytest.mark.slow
def test_a_file_becomes_a_library_with_no_onnx(classifier, tmp_path, monkeypatch, capsys):
    module, program = classifier
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.chdir(tmp_path)
    torch.export.save(program, "model.pt2")
    name = "X" if torch.__version__ >= "2.6" else "x"  # Earlier files keep only a placeholder's.
    words = f"compile model.pt2 -o . --name scorer --dim {name}:0=1..8 --json"
    assert not main(words.split())
    (profile,) = json.loads(capsys.readouterr().out)
    assert profile["pytorch_seconds"] > 0 and profile["onnxruntime_seconds"] is None
    script = f"""if True:
        import numpy, scorer
        print(scorer.run({{"{name}": numpy.ones((1, 32), "float32")}})["logits"].tolist())
        scorer.run({{"{name}": numpy.ones((101, 32), "float32")}})
    """
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    expected = module(torch.ones(1, 32))["logits"].detach()
    torch.testing.assert_close(torch.tensor(json.loads(child.stdout)), expected)
    assert "at most 100" in child.stderr


def test_an_export_is_checked_against_pytorch(classifier, tmp_path):
    model = autotune.compile(classifier[1], {"rows": 1})
    for weight in model._reference._program.weights.values():
        weight.data = weight * 2
    with pytest.raises(ExportError, match="disagrees with PyTorch"):
        model.export(tmp_path)


def test_the_reference_gets_its_inputs_in_the_traced_layout():
    program = export(Function(lambda x: x.t().view(-1) * 2), (torch.randn(3, 4).t(),))
    model, inputs = autotune.compile(program), feed((4, 3))
    for results in model.run(inputs), model._reference.run(inputs, {}):
        np.testing.assert_array_equal(results["output"], inputs["x"].T.ravel() * 2)


def test_the_greatest_of_nothing_is_refused():
    def function(x, y):
        return torch.cat([x, y]).amax()

    model = autotune.compile(exported(function, 4, 5, dynamic=[{0: Dim("m")}, {0: Dim("n")}]))
    assert_agrees(model, function, 0, 1)
    assert_refuses(model, "m is 0 .* and n is 0", 0, 0)


@pytest.mark.slow
def test_a_program_is_tuned_quantized_and_exported_for_another_target(classifier, tmp_path):
    module, program = classifier
    model = autotune.compile(program, {"rows": 3}, time=3, quantize="int8", progress=False)
    x = torch.randn(3, 32)
    error = np.abs(model.run({"X": x})["logits"] - module(x)["logits"].detach().numpy()).max()
    assert 0 < error < 0.2
    assert model.export(tmp_path, target=["cpu", "llvm -mcpu=generic"])


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


def test_nested_inputs_and_outputs_are_named_by_their_paths():
    class Nested(nn.Module):
        def forward(self, x, past, steps, *, mask):
            return {
                "x": x,
                "all": [past["keys"][0] * steps, None, x.shape[0]],
                "p": Pair(mask, mask),
            }

    args = torch.ones(3), {"keys": [torch.ones(2)]}, 5
    shapes = {"x": {0: Dim("n")}, "past": {"keys": [None]}, "steps": None, "mask": None}
    program = export(Nested(), args, {"mask": torch.ones(1) > 0}, dynamic_shapes=shapes)
    model = autotune.compile(program)
    inputs = {"x": torch.arange(4.0), "past_keys_0": torch.ones(2), "mask": np.array([True])}
    assert list(model.inputs) == list(inputs)
    assert {name: one.tolist() for name, one in model.run(inputs).items()} == {
        "x_out": [0, 1, 2, 3],
        "all_0": [5, 5],
        "all_2": 4,
        "p_first": [True],
        "p_second": [True],
    }


def test_a_length_under_two_is_refused_where_it_would_change_the_meaning():
    def function(x):
        return x.squeeze().sum(0)

    program = exported(function, (4, 3), dynamic=[{0: Dim("n")}])
    model = autotune.compile(program)
    assert list(model.outputs) == ["output"]
    assert_agrees(model, function, (2, 3))
    assert_refuses(model, "n to be at least 2, but n is 1", (1, 3))
    assert_agrees(autotune.compile(program, {"n": 1}), function, (1, 3))


@pytest.mark.slow
def test_a_derived_dimension_follows_its_root_even_from_a_file(tmp_path):
    def function(x, y):
        return x + y[1:]

    n = Dim("n", min=3, max=50)
    program = exported(function, (4,), (5,), dynamic=[{0: n}, {0: n + 1}])
    torch.export.save(program, tmp_path / "a.pt2")
    for model in (autotune.compile(program), autotune.compile(tmp_path / "a.pt2")):
        assert_agrees(model, function, (9,), (10,))
        assert_refuses(model, "to equal", (9,), (11,))
        assert_refuses(model, "at least 3", (2,), (3,))
    assert autotune.compile(program, {"n": 7}).inputs["y"].shape == (8,)
    with pytest.raises(
        ArgumentError, match="doesn't take n=51, since it needs a length of at most"
    ):
        autotune.compile(program, {"n": 51})
    with pytest.raises(ArgumentError, match="no free dimension 'm'; it has n"):
        autotune.compile(program, {"m": 5})


@pytest.mark.slow
def test_a_length_may_be_a_multiple_of_a_dimension_that_is_no_length():
    def function(x):
        return x.reshape(-1, 2).sum(1)

    program = exported(function, (8,), dynamic=[{0: 2 * Dim("half", max=20)}])
    model = autotune.compile(program)
    assert model.dims == ["x:0"]
    assert_agrees(model, function, (40,))
    assert_refuses(model, "x:0 is 7", (7,))
    assert_refuses(model, "x:0 is 42", (42,))
    with pytest.raises(ArgumentError, match="doesn't take x:0=7"):
        autotune.compile(program, {"x:0": 7})


@needs_auto
@pytest.mark.parametrize("is_saved", [False, True])
def test_the_branches_that_tracing_took_are_checked(is_saved, tmp_path):
    def function(x, y):
        n, m = x.shape[0], y.shape[0]
        torch._check(n + m != 13)
        return x + y.sum() if n % 2 == 0 and n > m and m != 7 else x

    program = exported(function, (8,), (3,), dynamic=[{0: Dim.AUTO}, {0: Dim.AUTO}])
    before = str(program)
    torch.export.save(program, tmp_path / "a.pt2")
    model = autotune.compile(tmp_path / "a.pt2" if is_saved else program)
    assert_agrees(model, function, (12,), (4,))
    for n, m in [(9, 3), (4, 4), (12, 7), (10, 3)]:
        assert_refuses(model, "the model needs", (n,), (m,))
    assert str(program) == before


@needs_auto
def test_an_integer_that_is_dynamic_must_be_fixed():
    program = export(Function(torch.mul), (torch.ones(3), 4), dynamic_shapes=[None, Dim.DYNAMIC])
    with pytest.raises(ArgumentError, match="--dim y=N"):
        autotune.compile(program)
    assert_agrees(autotune.compile(program, {"y": 6}), lambda x: x * 6, (3,))


def test_blocks_of_no_grad_and_updates_of_temporaries_are_traced_through():
    def function(x):
        with torch.no_grad():
            y = (x + 1).relu_()
            y[0].mul_(2)
        return y.bfloat16().float()

    assert_agrees(autotune.compile(exported(function, (3, 4))), function, (3, 4))


def test_a_view_that_relies_on_the_examples_strides_takes_any_input():
    model = autotune.compile(export(Function(lambda x: x.t().view(-1)), (torch.ones(2, 3).t(),)))
    assert_agrees(model, lambda x: x.t().reshape(-1), (3, 2))


def test_a_convolutions_batch_has_no_limit_of_its_own():
    program = export(nn.Conv2d(2, 2, 3), (torch.ones(2, 2, 5, 5),), dynamic_shapes=[{0: Dim("n")}])
    graph = import_program(Program(program), {})
    assert not graph.requirements and torch.backends.mkldnn.enabled


def test_a_float_made_from_a_dimension_needs_that_fixed():
    program = exported(lambda x: x * x.shape[0] ** -0.5, (4,), dynamic=[{0: Dim("n")}])
    with pytest.raises(ArgumentError, match="dynamic dimension; fix n"):
        autotune.compile(program)
    assert_agrees(autotune.compile(program, {"n": 9}), lambda x: x / 3, (9,))


def test_one_error_lists_all_that_is_in_the_way():
    class Troubled(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Function(lambda x: torch.linalg.eigvalsh(x))
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x, y):
            self.calls.add_(1)
            y.mul_(2)
            return self.inner(x), torch.special.bessel_j0(x.nonzero() + y.sum())

    with pytest.raises(ArgumentError) as caught:
        autotune.compile(export(Troubled(), (torch.eye(3), torch.ones(2))))
    assert sorted(re.findall(r"1 (\S+) \('(.*)'\): (\w+ \w+)", str(caught.value))) == [
        ("_linalg_eigh", "inner/_linalg_eigh", "the operator"),
        ("input", "y", "it is"),
        ("nonzero", "nonzero", "it gives"),
        ("special_bessel_j0", "special_bessel_j0", "the operator"),
        ("weight", "calls", "it is"),
    ]


def test_a_files_own_types_are_imported_or_named(tmp_path, monkeypatch):
    (tmp_path / "own_results.py").write_text(
        "import dataclasses, torch\n"
        "Result = dataclasses.make_dataclass('Result', ['doubled'])\n"
        "torch.export.register_dataclass(Result, serialized_type_name='own_results.Result')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    result = importlib.import_module("own_results").Result
    torch.export.save(exported(lambda x: result(x * 2), (3,)), tmp_path / "a.pt2")
    del sys.modules["own_results"], pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE["own_results.Result"]
    assert list(autotune.compile(tmp_path / "a.pt2").outputs) == ["doubled"]
    del sys.modules["own_results"], pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE["own_results.Result"]
    (tmp_path / "own_results.py").unlink()
    with pytest.raises(ArgumentError, match=r"takes or returns own_results\.Result"):
        autotune.compile(tmp_path / "a.pt2")


def test_what_is_no_program_is_refused_clearly(tmp_path):
    (tmp_path / "text.pt2").write_text("hello")
    torch.save({}, tmp_path / "weights.pt2")
    on_meta = export(nn.Linear(2, 2, device="meta"), (torch.ones(2, device="meta"),))
    for source, message in [
        (nn.ReLU(), "takes no module"),
        (tmp_path / "missing.pt2", "there is no file"),
        (tmp_path / "text.pt2", "isn't from torch.export.save"),
        (tmp_path / "weights.pt2", "PyTorch can't load"),
        (on_meta, "weight is on meta; export it on the CPU"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            autotune.compile(source)
