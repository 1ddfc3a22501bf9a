"""TopK and the scatters, whose kernels are scripts."""

import numpy as np
import pytest

from autotune.graph.errors import ModelError
from tensorc import ArgumentError

from support.onnx_graphs import check, compile_model, import_model, model


@pytest.mark.parametrize("largest", [1, 0])
def test_top_k_is_a_stable_sort_in_which_nan_is_the_greatest(largest):
    body = f"k = Shape(z) v, y = TopK<largest={largest}>(x, k)"
    compiled = compile_model(model("float[m,n] x, float[k] z", body, "v, y"))
    random = np.random.default_rng(0)
    # A quadratic kernel would take minutes on the last.
    for m, n, k in [
        (2, 0, 0),
        (0, 3, 2),
        (3, 1, 1),
        (2, 9, 0),
        (40, 9, 4),
        (3, 33, 33),
        (1, 10**6, 999),
    ]:
        levels = random.integers(0, 5 + n // 3, (m, n))
        x = np.where(levels == 4 + n // 3, np.nan, np.where(levels, levels, -np.inf))
        got = compiled.run({"x": np.float32(x), "z": np.zeros(k, np.float32)})
        order = np.argsort(-levels if largest else levels, axis=1, kind="stable")[:, :k]
        np.testing.assert_array_equal(got["y"], order)
        np.testing.assert_array_equal(got["v"], np.take_along_axis(x, order, 1))
    with pytest.raises(ArgumentError, match="at most"):
        compiled.run({"x": np.zeros((1, 2), np.float32), "z": np.zeros(3, np.float32)})


def test_k_cant_be_negative():
    with pytest.raises(ModelError, match="negative"):
        import_model(model("float[6] x", "v, y = TopK(x, k)", k=[-1]))


def test_a_scatter_takes_linear_time():
    body = 'y = ScatterND<reduction="add">(x, i, u)'
    compiled = compile_model(model("int64[n,2] x, int64[m,1] i, int64[m,2] u", body))
    random, n = np.random.default_rng(0), 500_000
    x, i, u = (random.integers(-n, n, (n, width)) for width in (2, 1, 2))
    y = compiled.run({"x": x, "i": i, "u": u})["y"]
    np.add.at(x, i[:, 0], u)
    np.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(("reduction", "last"), [("max", 5), ("min", 2)])
def test_a_scatters_extreme_keeps_a_nan_from_either_side(reduction, last):
    body = f'y = ScatterElements<reduction="{reduction}">(x, i, u)'
    compiled = compile_model(model("float[3] x, float[3] u", body, i=[0, 1, 2]))
    y = compiled.run({"x": np.float32([np.nan, 1, 2]), "u": np.float32([0, np.nan, 5])})["y"]
    np.testing.assert_array_equal(y, [np.nan, np.nan, last])


@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize(
    ("reduction", "row"), [("none", [1, 9, 4, 7]), ("mul", [1, 9, 160, 7]), ("max", [1, 9, 8, 7])]
)
def test_updates_to_one_place_are_applied_in_order(reduction, row, is_folded):
    values = {
        "x": np.int64([[1, 1, 5, 7], [2] * 4]),
        "i": np.int64([[2, 1, -2]]),
        "u": np.int64([[8, 9, 4]]),
    }
    body = f'y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u)'
    if is_folded:
        y = import_model(model("", body, **values)).outputs["y"].value
    else:
        y = compile_model(model("int64[2,4] x, int64[1,3] i, int64[1,3] u", body)).run(values)["y"]
    assert y.tolist() == [row, [2] * 4]


@pytest.mark.slow
def test_an_assignment_to_a_slice_scatters_each_axis_alone():
    body = """s = Shape(u) n = Shape<end=1>(u) m = Shape<start=1>(u)
        rows = Range(start, n, step) r = Unsqueeze(rows, one) columns = Range(start, m, step)
        a = Expand(r, s) b = Expand(last, s) c = Expand(columns, s)
        a1 = Unsqueeze(a, last) b1 = Unsqueeze(b, last) c1 = Unsqueeze(c, last)
        i = Concat<axis=-1>(a1, b1, c1) y = ScatterND(x, i, u)"""
    proto = model("float[4,2,k] x, float[n,m] u", body, start=0, step=1, one=[1], last=[-1])
    check(proto, sizes=[{"n": 3, "m": 2, "k": 5}, {"n": 4, "m": 0}])
    assert [x.shape[::2] for x in import_model(proto).nodes if x.op == "scatter"] == [(1, 1)] * 2
