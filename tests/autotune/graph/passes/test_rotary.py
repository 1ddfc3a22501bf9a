"""A rotary embedding is found only where both halves of a row provably have the same angles."""

import numpy as np
import pytest

from autotune.graph.ir import call, constant, placeholder
from autotune.graph.shapes import concatenate, expand_dims, narrow, take
from tensorc import ir

from support.graph_passes import optimized, weights, work

N = ir.Var.new("n")
X = placeholder("x", "float32", (2, 3, N, 8))
ANGLES = placeholder("angles", "float32", (2, N, 4))
POSITIONS = placeholder("positions", "int64", (2, N))


def rotated(cos, sin, first=4, second=0):
    turned = concatenate([-narrow(X, 3, first, 4), narrow(X, 3, second, 4)], -1)
    y = X * expand_dims(cos, [1]) + turned * expand_dims(sin, [1])
    return work(optimized(y, dims={"n": 2}, positions=[[0, 4], [2, 1]]))


def computed(second_half=ANGLES):
    return [call(name, concatenate([ANGLES, second_half], -1)) * 1.5 for name in ("cos", "sin")]


def test_the_angles_may_be_computed():
    assert rotated(*computed()) == {"cos": 1, "sin": 1, "multiply": 2, "rotary": 1}


@pytest.mark.parametrize("repeats", [1, 2])
def test_the_angles_may_be_looked_up(repeats):
    tables = [constant(np.tile(weights(5, 8 // repeats).value, repeats)) for _ in range(2)]
    assert rotated(*[take(table, POSITIONS, 0) for table in tables])["rotary"] == repeats - 1


def test_a_near_miss_is_left():
    assert "rotary" not in rotated(*computed(-ANGLES))
    assert "rotary" not in rotated(*computed(), first=0, second=4)
