"""NAME.py behaves like the Python operators."""

import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ops
import registry

from support.export import operators
from support.export.helpers import import_loader, run, shared_export

A = np.arange(12, dtype="float32").reshape(4, 3)
B = np.arange(15, dtype="float32").reshape(3, 5)
X = np.arange(1, 8, dtype="float32")

ALONE = """
import importlib.util, sys
sys.path += sys.argv[1:]
assert not any(map(importlib.util.find_spec, ["tensorc", "registry", "llvmlite", "ml_dtypes"]))
import numpy as np
from myops import dot, set_num_threads
set_num_threads(2)
print(dot(np.ones((4, 3), "float32"), np.ones((3, 5), "float32")).sum())
"""


@pytest.fixture
def folder(tmp_path_factory):
    return shared_export(tmp_path_factory.getbasetemp())


@pytest.fixture
def myops(folder):
    return import_loader(folder / "myops.py")


def test_it_needs_only_numpy_and_the_library_beside_it(folder, tmp_path):
    for name in ("myops.py", "libmyops.so"):
        shutil.copy(folder / name, tmp_path)
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / package.name).symlink_to(package)
    assert run(sys.executable, "-I", "-S", "-B", "-c", ALONE, tmp_path) == "60.0\n"


@pytest.mark.parametrize(
    ("operator", "inputs", "attrs"),
    [
        (operators.dot, (A, B), {}),
        (operators.dot, (A.astype(">i4"), B.astype("int32")[:, ::2]), {}),
        (operators.dot, (A, B.T), {"trans_b": True}),
        (operators.dot, (A, B.T, True), {}),
        (operators.dot, (A[:0], B), {"dtype": np.float32}),
        (operators.batch_add, (A[:1], A), {}),
        (operators.flip, (X.astype("int8"),), {}),
        (operators.prefix, (X, 3, 0.5), {}),
        (operators.prefix, (X.astype("float16"), np.int64(2), 1.5), {}),
        (operators.prefix, (X.astype(ml_dtypes.bfloat16), 2, 1.5), {}),
        (operators.pairs, (X.astype("int64"),), {}),
        (operators.add_up, (X,), {}),
        (operators.add_up, (X, X), {}),
        (operators.shift, (X,), {"by": -1}),
        (operators.positive, (X[:3],), {}),
    ],
)
def test_it_agrees_with_the_operator(myops, operator, inputs, attrs):
    got = getattr(myops, operator.name)(*inputs, **attrs)
    assert_array_equal(got, operator(*inputs, **attrs), strict=True)


def test_outputs_are_written_to_out(myops):
    out = np.zeros((5, 4), "float32").T
    assert myops.dot(A, B, out=out) is out
    assert_array_equal(out, A @ B)
    myops.batch_add(B[:1], B[1:2], out=out)
    assert_array_equal(out, [B[0] + B[1]] * 4)
    x, doubled = np.arange(3.0), np.zeros(3)
    myops.flip(x, out=(x, doubled))
    assert_array_equal([x, doubled], [[2, 1, 0], [0, 2, 4]])


def test_it_takes_dlpack_tensors(myops):
    class Foreign:
        __dlpack__, __dlpack_device__ = A.__dlpack__, A.__dlpack_device__

    assert_array_equal(myops.dot(Foreign(), B), A @ B)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.dot(A, B.astype("float64")), r"ranks: \(2-d float32, 2-d float64\)"),
        (lambda m: m.dot(A), "no variant with these"),
        (lambda m: m.dot(A, [[1.0]]), "no variant with these"),
        (lambda m: m.dot(A, A), r"B: expected shape \(3, 3\), got \(4, 3\)"),
        (lambda m: m.dot(A, B, out=A.copy()), r"C: expected shape \(4, 5\)"),
        (lambda m: m.dot(A, B, out=np.broadcast_to(B[0], (4, 5))), "read-only"),
        (lambda m: m.dot(A, B, colour=1), "no variant that has {'colour': 1}"),
        (lambda m: m.flip(np.ones(2), out=[np.ones(4)[::2]] * 2), "two outputs overlap"),
        (lambda m: m.batch_add(A, A[:2]), "B_Y to be 1 or 4, got 2"),
        (lambda m: m.pairs(np.ones(1, "int64")), "the inputs are too small"),
        (lambda m: m.shift(X), "fit both"),
        (lambda m: m.prefix(X, 9, 1), "myops_prefix_float32: .* outside its shape"),
        (lambda m: m.prefix(X, 2.0, 1), "count must be an integer"),
        (lambda m: m.prefix(X, 2, "1"), "scale: expected a scalar of type float32"),
        (lambda m: m.prefix(X, 2, 1e99), "scale: expected a scalar of type float32"),
        (lambda m: m.set_num_threads(0), "a thread count"),
    ],
)
def test_wrong_arguments_raise_the_loaders_error(myops, call, message):
    with pytest.raises(myops.Error, match=message):
        call(myops)


def test_it_calls_a_built_in_operator(tmp_path):
    """One variant of it, which packs its operands in scratch memory on several threads."""
    template = ops.batch_matmul.templates[0]
    options = {"broadcast": ["B"]}
    define = registry.defop("bmm", options=options, dtype=["float32"])
    axes = template.with_defaults({"dtype": "float32", "out_dtype": None})
    operator = define(lambda dtype: template.function(**axes))
    registry.export([operator], tmp_path, "real", "cpu")
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 4, s).astype("float32") for s in [(3, 65, 70), (1, 70, 130)])
    assert_array_equal(import_loader(tmp_path / "real.py").bmm(a, b), a @ b)
