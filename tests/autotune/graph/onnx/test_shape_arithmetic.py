"""Arithmetic on a dynamic length stays a size, with the value that ONNX's evaluator gives."""

import numpy as np
import pytest

from autotune.graph.errors import UnknownValueError
from autotune.graph.sizes import as_dim
from tensorc.runtime import evaluate_dim

from support.onnx_graphs import check, import_model, model, reference

NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "seven": [7], "minus": [-3]}
NUMBERS |= {"half": [0.5], "three_f": [3.0], "tenths": [0.7], "scales": [1.0, 1.5]}
NUMBERS |= {"rounder": [1.5 * 2**23]}
FLOAT = "f = Cast<to=1>(n)"


def computing(body):
    return model("float[n] x", f"n = Shape(x) {body}", **NUMBERS)


@pytest.mark.parametrize(
    "body",
    [
        "a = Sub(n, seven) y = Div(a, two)",
        "a = Sub(n, seven) y = Div(a, minus)",
        "a = Sub(n, seven) y = Mod(a, three)",
        "a = Sub(n, seven) y = Mod(a, minus)",
        "a = Sub(n, seven) y = Mod<fmod=1>(a, three)",
        "a = Sub(n, seven) b = Abs(a) c = Sign(a) d = Pow(a, two) y = Concat<axis=0>(b, c, d)",
        "a = Less(n, seven) b = Equal(n, two) c = Xor(a, b) y = Where(c, n, minus)",
        "a = Sub(n, two) b = Cast<to=9>(a) c = Not(b) y = Cast<to=7>(c)",
        "a = Concat<axis=0>(n, seven) b = ReduceMax(a) c = ReduceProd(a) y = Clip(c, three, b)",
        "a = Concat<axis=0>(n, seven) b = Tile(a, two) y = Slice(b, three, zero, zero, minus)",
        f"{FLOAT} a = Div(f, three_f) y = Cast<to=7>(a)",
        f"{FLOAT} a = Div(f, three_f) b = Ceil(a) c = Mul(b, three_f) y = Cast<to=7>(c)",
        f"{FLOAT} a = Sub(half, f) b = Div(a, three_f) c = Div(b, three_f) y = Cast<to=7>(c)",
        f"{FLOAT} a = Mul(f, scales) b = Floor(a) c = Gather(b, one) y = Cast<to=7>(c)",
        f"{FLOAT} a = Range(half, f, three_f) y = Shape(a)",
        "a = Range(seven, n, minus) b = Range(two, n, three) c = Concat<axis=0>(a, b) y = Shape(c)",
        "a = Sub(seven, n) b = Slice(x, a, minus) y = Shape(b)",
        "a = Slice(x, minus, one, zero, minus) y = Shape(a)",
    ],
)
def test_a_formula_of_a_length_is_known(body):
    proto = computing(body)
    found = import_model(proto).outputs["y"].value.tolist()
    for n in [*range(16), 49, 1000]:
        expected = reference(proto, {"x": np.zeros(n, np.float32)})["y"].tolist()
        assert [evaluate_dim(as_dim(size), {"n": n}) for size in found] == expected, n


@pytest.mark.parametrize(
    "body",
    [
        "b = Mul(f, tenths)",
        "a = Div(f, three_f) b = Mul(a, three_f)",
        "b = Sqrt(f)",
        "a = Mul(f, half) r = Add(a, rounder) b = Sub(r, rounder)",
    ],
)
def test_floats_whose_rounding_matters_need_a_fixed_length(body):
    proto = computing(f"{FLOAT} {body} c = Cast<to=7>(b) y = ConstantOfShape(c)")
    with pytest.raises(UnknownValueError, match="a dynamic dimension; fix n"):
        import_model(proto)
    expected = reference(proto, {"x": np.zeros(10, np.float32)})["y"]
    assert import_model(proto, {"n": 10}).outputs["y"].shape == expected.shape


def test_the_length_that_a_reshape_infers_has_no_division_if_none_is_needed():
    body = """c = Concat<axis=2>(past, x) s = Shape<start=2>(c) t = Concat<axis=0>(last, s)
        y = Reshape(c, t)"""
    graph = import_model(model("float[b,4,p,16] past, float[b,4,n,16] x", body, last=[-1]))
    assert graph.outputs["y"].shape[0] == graph.inputs["x"].shape[0] * 4
    assert not graph.requirements


@pytest.mark.parametrize(("start", "end"), [(-1, 2**63 - 1), (0, 1)])
def test_one_row_of_a_dynamic_length_broadcasts(start, end):
    body = "row = Slice(x, start, end) y = Div(x, row) shape = Shape(x) z = Expand(row, shape)"
    proto = model("float[n,2] x", body, "y, z", start=[start], end=[end])
    check(proto, sizes=[{"n": 1}, {"n": 4}])
