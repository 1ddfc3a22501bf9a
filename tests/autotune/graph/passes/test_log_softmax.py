"""A log-softmax that is spelled out."""

import numpy as np
import pytest

from support.onnx_graphs import compile_model, model, ops_left

BODY = """m = ReduceMax(x, over) s = Sub(x, m) e = Exp(s) t = ReduceSum(e, last) l = Log(t)
    y = Sub(s, l)"""


def test_a_result_near_zero_keeps_its_digits():
    x = np.float32([[0, -18, -18], [2, 2, -np.inf], [1, np.nan, 0]])
    y = compile_model(model("float[3,3] x", BODY, over=[1], last=[1])).run({"x": x})["y"]
    with np.errstate(invalid="ignore"):
        expected = x - np.logaddexp.reduce(x.astype(float), 1, keepdims=True)
    np.testing.assert_allclose(y, expected, rtol=1e-6)


@pytest.mark.parametrize(("axis", "is_found"), [(1, True), (0, False)])
def test_the_maximum_must_be_of_the_same_rows(axis, is_found):
    assert ("log1p" in ops_left(model("float[3,3] x", BODY, over=[axis], last=[1]))) == is_found
