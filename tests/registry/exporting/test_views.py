"""DLPack entries and the loader use views in place, and flatten leading dimensions."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import registry
from tensorc import te

from support.export.helpers import CLibrary, dl, import_loader, longs, once_in_a_run
from support.export.operators import finish


@registry.defop(name="last_rows")
def last_rows():
    """It reads X's last rows backwards, so it is wrong if it runs in place."""
    B, L, M, N = (te.size_var(name) for name in "BLMN")
    X, Z = te.placeholder((B, L + M, N), "float32", "X"), te.placeholder((M, N), "float32", "Z")
    factor = te.var("factor", "float32")
    Y = te.compute((B, M, N), lambda b, m, n: X[b, L + M - 1 - m, n] * factor + Z[m, n], name="Y")
    return finish(Z, X, factor, Y)


def _prepare(inputs, out, attrs):
    return inputs, attrs


_OPTIONS = {"prepare": _prepare, "leading": lambda attrs: [0, -1] if attrs["residual"] else [0]}


@registry.defop(
    "layer", attrs=["bias", "residual"], options=_OPTIONS, bias=[True], residual=[False]
)
def layer(bias, residual):
    """It is 2 * (X + B) + R."""
    M, N = te.size_var("M"), te.size_var("N")
    X, R = (te.placeholder((M, N), "float32", name) for name in "XR")
    B = te.placeholder((N,), "float32", "B")

    def element(m, n):
        return 2 * (X[m, n] + (B[n] if bias else 0)) + (R[m, n] if residual else 0)

    return finish(X, *[B] * bias, *[R] * residual, te.compute((M, N), element, name="Y"))


@registry.defop("offset", attrs=["by"], by=[False, None])
def offset(by):
    X = te.placeholder((te.size_var("N"),), "float32", "X")
    return finish(X, te.compute(X.shape, lambda n: X[n] + int(by is None), name="Y"))


def _export(folder):
    layers = [(layer, {"bias": b, "residual": r}) for b in (True, False) for r in (True, False)]
    registry.export([(last_rows, {}), *layers, offset], folder, target="cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return once_in_a_run(tmp_path_factory.getbasetemp(), "views_export", _export)


@pytest.fixture(scope="module")
def loader(folder):
    return import_loader(folder / "myops.py")


@pytest.fixture(params=["dlpack", "loader"])
def call(request, folder, loader):
    """Calls `last_rows` with a factor of 3."""

    def by_dlpack(z, x, out):
        assert not CLibrary(folder).dlpack("last_rows", z, x, np.array(3, "float32"), out)

    if request.param == "dlpack":
        return by_dlpack
    return lambda z, x, out: loader.last_rows(z, x, 3, out=out)


def numbers(*shape):
    return np.random.default_rng(shape).integers(-99, 99, shape).astype("float32")


def test_a_view_that_is_too_large_to_copy_is_read(call, folder):
    rows, z, y = numbers(2, 1, 4), numbers(3, 4), numbers(2, 3, 4)
    call(z, np.broadcast_to(rows, (2, 2**45, 4)), y)
    assert_array_equal(y, 3 * rows + z)
    (entry,) = json.loads((folder / "myops.json").read_text())["operators"][0]["typed"]
    assert entry["kernels"][0]["strided"] == ["Z", "X", "Y"]


VIEWS = {
    "dense": lambda *shape: numbers(*shape),
    "slice": lambda *shape: numbers(*(n + 2 for n in shape))[(slice(1, -1),) * len(shape)],
    "outer transpose": lambda *shape: np.moveaxis(numbers(*shape[-2::-1], shape[-1]).T, 0, -1),
    "transpose": lambda *shape: numbers(*shape[::-1]).T,
    "reversed": lambda *shape: numbers(*shape)[::-1],
}


@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 3, 1), (2, 1, 4)])
def test_any_mix_of_layouts_is_right_and_nothing_else_is_written(call, shape):
    B, M, N = shape
    for view_z, view_x, view_y in np.ndindex(*[len(VIEWS)] * 3):
        makers = list(VIEWS.values())
        z, x, y = makers[view_z](M, N), makers[view_x](B, M + 2, N), makers[view_y](*shape)
        memory = y if y.base is None else y.base
        y[...] = 0
        before = memory.copy()
        call(z, x, y)
        assert_array_equal(y, 3 * x[:, :1:-1] + z)
        y[...] = 0
        assert_array_equal(memory, before)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_view_may_overlap_the_output(call, shift):
    cache, z = numbers(2, 9, 4), numbers(5, 4)
    x, y = cache[:, :5], cache[:, shift : 5 + shift]
    expected = 3 * x[:, ::-1] + z
    call(z, x, y)
    assert_array_equal(y, expected)


@pytest.mark.parametrize("leading", [(), (3,), (2, 3), (2, 0, 3), (1, 2, 3)])
@pytest.mark.parametrize("view", ["dense", "slice"])
def test_rows_may_have_any_dimensions(folder, loader, leading, view):
    x, b, r = VIEWS[view](*leading, 4), numbers(4), numbers(*leading, 4) + 1
    y, z, expected = VIEWS[view](*leading, 4), VIEWS[view](*leading, 4), 2 * (x + b) + r
    assert not CLibrary(folder).dlpack("layer_residual_True", x, b, r, y)
    assert loader.layer(x, b, residual=r, out=z) is z
    for result in (y, z, loader.layer(x, b, r, residual=True)):
        assert_array_equal(result, expected, strict=True)


def test_leading_dimensions_must_agree(folder, loader):
    x, b, y, library = numbers(2, 3, 4), numbers(4), numbers(3, 2, 4), CLibrary(folder)
    for out in (y, y.reshape(6, 4)):
        assert "Y: expected the leading dimensions of X" in library.dlpack("layer", x, b, out)
        with pytest.raises(loader.Error, match=r"leading dimensions differ: X has \(2, 3\), Y"):
            loader.layer(x, b, out=out)
    for shape in (longs(-2, -3, 4), longs(2**32, 2**32, 4)):
        wrong = dl(x, shape=shape), b, dl(y, shape=shape)
        assert "X: expected shape (M, N), got (" in library.dlpack("layer", *wrong)
    assert "no variant has these dtypes and ranks" in library.dlpack(
        "layer", b[:1].reshape(()), b, b
    )


def test_the_loader_takes_optional_inputs_as_python_does(loader):
    x, b = numbers(4), numbers(4) + 1
    for bias in ({}, {"bias": None}, {"bias": False}):
        assert_array_equal(loader.layer(x, **bias), 2 * x)
        assert_array_equal(loader.layer(x, residual=b, **bias), 2 * x + b)
    assert_array_equal(loader.offset(x, by=None), x + 1)  # where None is a value of its own
    assert_array_equal(loader.layer(x, b), 2 * (x + b))
    assert_array_equal(loader.layer(x, residual=x, bias=loader.constant(b)), 2 * (x + b) + x)
