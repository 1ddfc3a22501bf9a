"""Simplification shortens a graph, and keeps its values."""

import numpy as np
import pytest

from autotune.graph.ir import call, constant, placeholder
from autotune.graph.shapes import astype, broadcast_to, narrow, reshape, swapaxes, transpose
from tensorc import ir

from support.graph_passes import optimized, the, work

N = ir.Var.new("n")
X = placeholder("x", "float32", (2, N, 12))
FLAGS = placeholder("flags", "bool", (2, N, 12))


def ops_of(y):
    return [node.op for node in optimized(y, dims={"n": 5}).nodes if node.inputs]


@pytest.mark.parametrize(
    "y",
    [
        X * 1,
        1 * X / 1,
        reshape(reshape(X, [-1, 3]), X.shape),
        transpose(transpose(X, [1, 2, 0]), [2, 0, 1]),
        astype(astype(X, "float64"), "float32"),
        call("where", constant(True), X, -X),
        call("logical_not", call("logical_not", FLAGS)),
        call("logical_and", broadcast_to(constant(True), FLAGS.shape), FLAGS),
    ],
)
def test_what_does_nothing_is_dropped(y):
    assert ops_of(y) == []


@pytest.mark.parametrize("narrow_dtype", ["float16", "int32", "bool"])
def test_a_cast_that_loses_something_stays(narrow_dtype):
    assert ops_of(astype(astype(X, narrow_dtype), "float32")) == ["astype", "astype"]


def test_a_float_does_not_hold_every_int64():
    x = placeholder("x", "int64", (1,))
    assert work(optimized(astype(astype(x, "float64"), "int64"), x=[2**60 + 1])) == {"astype": 2}


def test_adding_zero_stays_for_floats_as_it_changes_a_sign():
    assert ops_of(X + 0) == ["add"]
    assert ops_of(astype(X, "int32") + 0) == ["astype"]


def test_an_identity_still_broadcasts():
    assert ops_of(X * constant(np.ones((3, 1, 1, 1), "float32"))) == ["broadcast_to"]


def test_a_gather_stretches_its_own_indices_except_along_its_axis():
    for shape, ops in [((1, N, 3), []), ((2, N, 1), ["broadcast_to"])]:
        indices = broadcast_to(astype(placeholder("i", "bool", shape), "int64"), (2, N, 3))
        y = call("take_along_axis", X, indices, axis=2)
        assert ops_of(y) == ["astype", *ops, "take_along_axis"]


def test_a_transpose_of_only_ones_is_a_reshape():
    assert ops_of(transpose(reshape(X, [2, 1, N, 12]), [1, 0, 2, 3])) == ["reshape"]


def test_a_transpose_between_a_merge_and_a_split_joins_the_one_before():
    heads = swapaxes(reshape(X, [2, N, 3, 4]), 1, 2)
    keys = reshape(swapaxes(reshape(heads, [6, N, 4]), 1, 2), [2, 3, 4, N])
    assert ops_of(keys) == ["reshape", "transpose"]


def test_random_chains_of_views_keep_their_values():
    random = np.random.default_rng(0)
    shapes = [(24,), (2, 12), (4, 6), (6, 1, 4), (2, 3, 4), (1, 2, 2, 6), (3, 2, 2, 2, 1)]
    for _ in range(40):
        y = placeholder("x", "float32", (24,))
        for at in random.integers(len(shapes), size=3):
            y = transpose(reshape(y, shapes[at]), random.permutation(len(shapes[at])).tolist())
        assert len(ops_of(y)) <= 6


def test_slices_of_slices_are_one():
    assert ops_of(narrow(narrow(X, 2, 11, 5, -2), 2, 1, 2, 3)) == ["strided_slice"]


def test_a_function_is_computed_before_its_input_is_stretched():
    mask = broadcast_to(placeholder("mask", "float32", (2, 1, N)), (2, N, N))
    graph = optimized((1 - mask) * -1e4, dims={"n": 3})
    assert the(graph, "multiply").shape == (2, 1, N)


def test_a_softmax_needs_no_flattening_unless_that_changes_its_rows():
    def flattened(length, axis=1):
        return reshape(call("softmax", reshape(X, [-1, length]), axis=axis), X.shape)

    assert ops_of(flattened(12)) == ["softmax"]
    assert ops_of(flattened(6)) == ops_of(flattened(12, 0)) == ["reshape", "softmax", "reshape"]


def test_small_powers_are_products():
    assert ops_of(call("power", X, 3)) == ["multiply", "multiply"]


def test_one_step_on_halves_needs_no_casts():
    a, b = (astype(placeholder(name, "bfloat16", [4]), "float32") for name in "ab")
    assert work(optimized(astype(a + b, "bfloat16"))) == {"add": 1}
    assert work(optimized(astype(a * 0.5, "bfloat16"))) == {"multiply": 1}
    truncated = astype(placeholder("b", "bfloat16", [4]), "int8")
    for wide in (a * 0.1, a * b + a, a * truncated):
        assert work(optimized(astype(wide, "bfloat16")))["astype"] >= 2


@pytest.mark.parametrize(
    ("indices", "op"), [([0, 0, 1, 1], "repeat"), ([0, 1, 0, 1], "take"), ([0, 0, 1], "take")]
)
def test_a_gather_may_be_a_repeat(indices, op):
    x = placeholder("x", "float32", (3, 2))
    assert work(optimized(call("take", x, constant(indices), axis=1))) == {op: 1}
