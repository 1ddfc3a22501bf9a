"""Layers compute only the position that is kept of them, as far back as that is the same."""

import pytest

from autotune.graph.ir import call, constant, placeholder
from autotune.graph.shapes import matmul, reshape, slice_axis, swapaxes, take
from tensorc import ir

from support.graph_passes import optimized, the, weights

N = ir.Var.new("n")
X, MASK = placeholder("x", "float32", (2, N, 8)), placeholder("mask", "float32", (2, 1, N, N))


def linear(x):
    return matmul(x, weights(8, 8) / 4) + weights(8)


def layer(causal=False):
    q, k, v = (swapaxes(reshape(linear(X), [2, N, 2, 4]), 1, 2) for _ in "qkv")
    heads = call("attention", q, k, v, MASK, causal=causal, scale=0.5)
    x = X + linear(reshape(swapaxes(heads, 1, 2), X.shape))
    x = call("layer_norm", x, weights(8), weights(8), eps=1e-5)
    return x + linear(call("tanh", linear(x)))


def whole_layers(*outputs, n=3):
    """Counts the products that are left with a row for every position."""
    graph = optimized(*outputs, dims={"n": n})
    return sum(node.op == "dense" and node.shape[1] == N for node in graph.nodes)


@pytest.mark.parametrize("position", [0, -1, N - 1])
def test_only_keys_and_values_are_computed_for_every_token(position):
    graph = optimized(take(layer(), constant(position), 1), dims={"n": 3})
    assert the(graph, "attention").shape == (2, 2, 1, 4)
    widths = [node.shape[2] for node in graph.nodes if node.op == "dense" and node.shape[1] == N]
    assert widths == [16]


@pytest.mark.parametrize("n", [0, 3])
def test_a_slice_may_be_empty(n):
    assert whole_layers(slice_axis(layer(), 1, -1, N), n=n) == 1


def test_causal_attention_keeps_all_its_queries():
    graph = optimized(take(layer(causal=True), constant(0), 1), dims={"n": 3})
    assert the(graph, "attention").shape == (2, 2, N, 4)


def test_what_is_needed_elsewhere_is_left():
    y = layer()
    first, last = (take(y, constant(at), 1) for at in (0, -1))
    mixed = take(call("softmax", y, axis=1), constant(0), 1)
    regrouped = take(reshape(y, [N, 2, 8]), constant(0), 0)
    for outputs in [(first, y), (first, last), [mixed], [regrouped], [take(y, constant(0), 2)]]:
        assert whole_layers(*outputs) == 4
