"""These test `dense` on a CPU, against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest

import ops
import registry
import tensorc
from tensorc import ArgumentError, Target, nn, te

from support.configs import check_configs, normal
from support.run_script import run_script


@pytest.mark.parametrize(("rows", "activation"), [(2, "relu"), (9, "gelu"), (70, None)])
def test_dense_applies_its_bias_and_activation(rows, activation):
    x, w, bias = normal(rows, 33), normal(50, 33), normal(50)
    y = x.astype(np.float64) @ w.T + bias
    gelu = y / 2 * (1 + np.vectorize(math.erf)(y / math.sqrt(2)))
    expected = {None: y, "relu": np.maximum(y, 0), "gelu": gelu}[activation]
    np.testing.assert_allclose(ops.dense(x, w, bias, activation), expected, atol=2e-5)


def test_dense_without_a_bias_and_with_constant_weights():
    x, w = normal(70, 33, dtype=ml_dtypes.bfloat16), normal(50, 33, dtype=ml_dtypes.bfloat16)
    found = ops.dense(x, w)
    np.testing.assert_allclose(found.astype(float), x.astype(float) @ w.astype(float).T, rtol=1e-2)
    again = np.empty_like(found)
    registry.with_constants(ops.dense, [1], x, w, None)(x, again)
    np.testing.assert_array_equal(again, found)


def test_dense_takes_its_bias_by_name():
    x, w, out = normal(4, 5), normal(3, 5), normal(4, 3)
    for bias in (normal(3), None, normal(3) + 1):
        ops.dense(x, w, bias=bias, out=out)
        np.testing.assert_array_equal(out, ops.dense(x, w, bias))


def test_random_configs_pass_the_tuners_checks():
    check_configs(ops.dense, {"M": 9, "K": 33, "N": 50, "activation": "gelu"}, "cpu", count=2)


def test_an_unknown_activation_is_refused():
    with pytest.raises(ArgumentError, match="no variant"):
        ops.dense(normal(2, 3), normal(4, 3), activation="tanh")


@pytest.mark.parametrize("activation", ["silu", "gelu_tanh", "relu6", "hard_swish"])
def test_the_plain_compute_has_each_activation(activation):
    shapes = (2, 3, 8), (5, 8), (5,), (2, 3, 5)
    X, W, B, R = (te.placeholder(shape) for shape in shapes)
    Y = nn.dense(X, W, B, activation, R)
    (x, w, bias, residual), found = (normal(*shape) for shape in shapes), normal(2, 3, 5)
    x *= np.float32([[[3]], [[100]]])  # The larger sums overflow an exponential.
    tensorc.build(te.create_schedule(Y), [X, W, B, R, Y])(x, w, bias, residual, found)
    y = x.astype(np.float64) @ w.T + bias
    expected = {
        "silu": y / 2 * (1 + np.tanh(y / 2)),
        "gelu_tanh": y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))),
        "relu6": y.clip(0, 6),
        "hard_swish": np.select([y < -3, y > 3], [0, y], y * (y + 3) / 6),
    }
    np.testing.assert_allclose(found, expected[activation] + residual, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("rows", "dtype"), [(2, "float16"), (9, "bfloat16"), (70, "float16")])
def test_half_weights_and_a_residual_pass_the_tuners_checks(rows, dtype):
    axes = {"activation": "silu", "residual": True, "bias": rows == 9, "weight_dtype": dtype}
    check_configs(ops.dense, {"M": rows, "K": 33, "N": 50, **axes}, "cpu", count=0)


@pytest.mark.parametrize("leading", [(), (2, 2), (1, 2, 1), (0, 3)])
def test_leading_dimensions_count_as_rows(leading):
    x, w, bias, residual = normal(*leading, 33), normal(50, 33), normal(50), normal(*leading, 50)
    expected, out = np.maximum(x @ w.T + bias, 0) + residual, np.empty_like(residual)
    for _ in range(2):  # The second time it is from the inline cache.
        found = ops.dense(x, w, bias, "relu", residual=residual)
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, atol=2e-5)
        assert ops.dense(x, w, bias, residual, activation="relu", out=out) is out
        np.testing.assert_array_equal(out, found)

    assert ops.dense.resolve_call([x, w], None, {})[1]["M"] == math.prod(leading)
    assert ops.dense.output_types([x, w], {}, Target()) == [("float32", [*leading, 50])]
    assert ops.dense.arguments([x, w], None, {})[0].base is x


def test_the_residual_may_be_the_output():
    x, w, y = normal(2, 33), normal(50, 33), normal(2, 50)
    expected = x @ w.T + y
    ops.dense(x, w, residual=y, out=y)
    np.testing.assert_allclose(y, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"residual": normal(3, 2, 4)}, r"leading dimensions \(2, 3\), but another input"),
        ({"out": normal(6, 4)}, r"leading dimensions \(2, 3\), but out has the shape \(6, 4\)"),
        ({"out": normal(2, 5, 4)[:, :3]}, "rows of out must be evenly spaced"),
        ({"residual": 1.0}, "residual is an array or None, not 1.0"),
    ],
)
def test_arrays_that_do_not_fit_the_leading_dimensions_are_refused(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        ops.dense(normal(2, 3, 5), normal(4, 5), **arguments)


def test_the_new_axes_leave_the_old_variants_as_they_were():
    variant, _ = ops.dense.resolve_call([normal(2, 3), normal(4, 3)], None, {"residual": None})
    assert variant.params == {"dtype": "float32", "activation": None, "bias": False}


def test_a_tiny_layer_wakes_no_thread_for_its_epilogue():
    script = """
        import ops
        set_num_threads(2)
        w = np.ones((16, 16), np.float32)
        before = psutil.Process().num_threads()
        for rows in (2, 90):
            ops.dense(np.ones((rows, 16), np.float32), w, w[0])
            print(psutil.Process().num_threads() - before)
    """
    assert run_script(script).split() == ["0", "1"]
