"""A model's loader runs it with NumPy alone, from its folder or from its wheel."""

import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from support.export import models
from support.export.helpers import import_loader, run


@pytest.fixture
def folder(tmp_path_factory):
    return models.shared_encoder(tmp_path_factory.getbasetemp())


@pytest.fixture
def model(folder):
    return import_loader(folder / "model.py")


def test_it_describes_the_model(model):
    assert (model.dims, [*model.outputs]) == (["n", "k", "m"], ["y", "all"])
    assert model.inputs["past"] == (np.dtype("float32"), ("k", 8))


def test_threads_run_it_at_once_at_any_dimensions(model):
    cases = [models.feeds(k, m, seed=k) for k in (0, 1, 40) for m in (0, 1, 300)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, cases * 20))
    for at, inputs in enumerate(cases):
        first, *repeats = results[at :: len(cases)]
        models.assert_right(first, inputs)
        assert all(np.array_equal(first["y"], one["y"]) for one in repeats)


def test_views_and_foreign_byte_orders_are_copied(model):
    inputs = models.feeds()
    unaligned = np.frombuffer(b"\0" + inputs["past"].tobytes(), "f", offset=1).reshape(2, 8)
    odd = {
        "x": np.asfortranarray(inputs["x"]),
        "past": unaligned,
        "ids": inputs["ids"].astype(">q"),
    }
    models.assert_right(model.run(odd), inputs)


def test_any_dlpack_tensor_is_an_input(model):
    inputs = models.feeds()
    tensors = {name: SimpleNamespace(__dlpack__=x.__dlpack__) for name, x in inputs.items()}
    models.assert_right(model.run(tensors), inputs)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"z": 1}, "there is no input 'z'; the model takes"),
        ({"x": None}, "x: expected an array of float32, got NoneType"),
        ({"x": np.ones((3, 8))}, "x: expected dtype float32, got float64"),
        ({"x": np.ones(8, "f")}, r"x: expected shape \('m', 8\), got \(8,\)"),
        ({"x": np.ones((3, 9), "f")}, r"x: expected shape \(3, 8\) \(with m = 3\), got \(3, 9\)"),
        ({"x": np.ones((4, 8), "f")}, "equal"),
        ({"ids": np.full(5, -models.ROWS - 1)}, "embed"),
    ],
)
def test_bad_inputs_are_refused(model, changes, message):
    with pytest.raises(model.Error, match=message):
        model.run(models.feeds() | changes)


def test_the_wheel_runs_with_numpy_alone(folder, tmp_path):
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    np.savez(tmp_path / "inputs", **models.feeds())
    code = """if True:
        import sys, numpy, model
        model.set_num_threads(2)
        numpy.savez("outputs", **model.run(dict(numpy.load("inputs.npz"))))
        assert not {"tensorc", "registry", "autotune", "onnx"} & set(sys.modules)"""
    run(sys.executable, "-c", code, cwd=tmp_path)
    models.assert_right(dict(np.load(tmp_path / "outputs.npz")), models.feeds())
