"""The norms are found in any spelling, with their scales and offsets."""

import pytest

from autotune.graph.ir import call, placeholder
from autotune.graph.shapes import astype, reduce

from support.graph_passes import optimized, the, weights, work

X = placeholder("x", "float32", (2, 8, 8))


def mean(x, axis=-1):
    return reduce("mean", x, [axis], True)


QUOTIENTS = [
    lambda x: x / call("sqrt", mean(call("power", x, 2)) + 1e-3),
    lambda x: (1 / call("sqrt", 1e-3 + mean(x * x))) * x,
    lambda x: x * call("power", reduce("sum", x * x, [-1], True) / 8 + 1e-3, -0.5),
]


@pytest.mark.parametrize("quotient", QUOTIENTS)
def test_a_layer_norm_is_found(quotient):
    graph = optimized(quotient(X - mean(X)) * weights(8) + weights(1, 1, 8))
    assert work(graph) == {"layer_norm": 1}
    assert the(graph, "layer_norm").attrs["eps"] == pytest.approx(1e-3)


@pytest.mark.parametrize("quotient", QUOTIENTS)
def test_an_rms_norm_is_found(quotient):
    assert work(optimized(placeholder("gamma", "float32", [8]) * quotient(X))) == {"rms_norm": 1}


def test_an_rms_norm_of_deviations_is_a_layer_norm():
    assert work(optimized(call("rms_norm", X - mean(X), weights(8), eps=1e-3))) == {"layer_norm": 1}


def test_the_variance_may_be_a_difference_of_moments():
    root = call("sqrt", mean(X * X) - mean(X) * mean(X) + 1e-3)
    assert work(optimized((X - mean(X)) / root)) == {"layer_norm": 1}
    assert "rms_norm" not in work(optimized(X / root))


def test_halves_may_be_widened_round_it():
    wide = astype(placeholder("x", "float16", (2, 8)), "float32")
    y = astype(QUOTIENTS[1](wide), "float16") * weights(8, dtype="float16")
    assert work(optimized(y)) == {"astype": 2, "rms_norm": 1, "multiply": 1}


def test_only_a_scale_and_then_an_offset_along_the_rows_are_taken_in():
    normalized = QUOTIENTS[0](X - mean(X))
    assert work(optimized((normalized + weights(8)) * weights(8)))["multiply"] == 1
    assert work(optimized(normalized * weights(8, 1)))["multiply"] == 1
    assert work(optimized(normalized * weights(8), normalized))["multiply"] == 1


def test_a_mean_along_another_axis_is_no_layer_norm():
    assert "layer_norm" not in work(optimized(QUOTIENTS[0](X - mean(X, 1))))
    assert "rms_norm" not in work(optimized(X / call("sqrt", mean(X * X, 1) + 1e-3)))
    assert "rms_norm" not in work(optimized(X / call("sqrt", reduce("sum", X * X, [2], True) + 1)))


def test_a_root_that_is_saved_is_computed_once():
    inverse = 1 / call("sqrt", mean(X * X) + 1e-3)
    assert "rms_norm" not in work(optimized(X * inverse, inverse))
