"""Activations are found in any spelling, and formulas that are only like them are not."""

import math

import pytest

from autotune.graph.ir import call, placeholder

from support.graph_passes import optimized, the, weights, work

X, OTHER = placeholder("x", "float32", (4, 8)), placeholder("other", "float32", (4, 8))
HALF = placeholder("x", "float16", (4, 8))
BFLOAT = placeholder("x", "bfloat16", (4, 8))
HALVES = HALF, BFLOAT
C = math.sqrt(2 / math.pi)


def erf(x):
    return call("erf", x)


def clip(x, top):
    return call("minimum", call("maximum", x, 0), top)


def tanh(x):
    return call("tanh", x)


@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("relu", call("maximum", 0, X)),
        ("relu6", call("minimum", call("maximum", X, 0), 6)),
        ("relu6", call("maximum", call("minimum", X, 6), 0)),
        ("gelu", X * (erf(X / math.sqrt(2)) + 1) * 0.5),
        ("gelu", 0.5 * X * (1 + erf(X * 0.70710678))),
        ("gelu", X * (0.5 + erf(X / 1.4142135) / 2)),
        ("gelu", HALF * (erf(HALF / math.sqrt(2)) + 1) * 0.5),
        ("gelu_tanh", 0.5 * X * (1 + tanh(C * (X + 0.044715 * call("power", X, 3))))),
        ("gelu_tanh", 0.5 * X * (1 + tanh(X * C * (1 + 0.044715 * X * X)))),
        ("gelu_tanh", X * (0.5 * (tanh((X * (X * X) * 0.044715 + X) * C) + 1))),
        *[("gelu_tanh", x * (1 + tanh(C * (x + 0.044715 * x * x * x))) / 2) for x in HALVES],
        ("hard_swish", X * clip(X + 3, 6) / 6),
        ("hard_swish", clip(3 + X, 6) * 0.16666667 * X),
        ("hard_swish", X * clip(X * 0.1666667 + 0.5, 1)),
        ("silu", call("sigmoid", X) * X),
        ("quick_gelu", X * call("sigmoid", 1.702 * X)),
    ],
)
def test_an_activation_is_found(name, y):
    graph = optimized(y)
    assert work(graph) == {"activation": 1}
    assert the(graph, "activation").attrs["name"] == name


@pytest.mark.parametrize("gate", [clip(X * 0.2 + 0.5, 1), clip(X / 6 + 0.5, 2), clip(X + 3, 6) / 5])
def test_another_hard_sigmoid_makes_no_hard_swish(gate):
    assert the(optimized(X * gate), "activation").attrs["name"] in ("relu", "relu6")


def test_its_input_may_be_arithmetic_too():
    x = X * 3 + weights(8)
    graph = optimized(x * (erf(x / math.sqrt(2)) + 1) * 0.5)
    assert work(graph) == {"multiply": 1, "add": 1, "activation": 1}


@pytest.mark.parametrize(
    "y",
    [
        call("maximum", X, 1),
        call("maximum", placeholder("x", "int32", (4,)), 0),
        X * (erf(X / 1.414) + 1) * 0.5,
        X * (erf(X / math.sqrt(2)) + 1),
        OTHER * (erf(X / math.sqrt(2)) + 1) * 0.5,
        0.5 * X * (1 + tanh(C * (X + 0.044715 * X * X))),
        X * call("sigmoid", X * 1.7),
        BFLOAT * call("sigmoid", BFLOAT * 1.03),
    ],
)
def test_a_near_miss_is_left(y):
    assert "activation" not in work(optimized(y))
