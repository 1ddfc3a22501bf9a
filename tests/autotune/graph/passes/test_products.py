"""Products with weights become `dense`, with as much of their layers as its epilogue holds."""

import pytest

from autotune.graph.ir import call, constant, placeholder
from autotune.graph.shapes import astype, matmul, reshape
from tensorc import ir

from support.graph_passes import optimized, the, weights, work

N = ir.Var.new("n")
X = placeholder("x", "float32", (2, N, 8))
DIMS = {"n": 3}


def relu(x):
    return call("maximum", x, 0)


def linear(x, width=8):
    return weights(width) + matmul(x, weights(x.shape[-1], width))


def test_a_whole_layer_is_one_node():
    graph = optimized(X + relu(linear(X) * weights(8) + weights(8)), dims=DIMS)
    assert work(graph) == {"dense": 1}
    assert all(the(graph, "dense").inputs)


def test_the_epilogue_is_found_through_reshapes():
    hidden = relu(reshape(linear(reshape(X, [-1, 8]), 16), [2, N, 16]))
    graph = optimized(X + reshape(linear(reshape(hidden, [-1, 16])), X.shape), dims=DIMS)
    assert work(graph) == {"dense": 2}


@pytest.mark.parametrize(
    ("y", "left"),
    [
        (relu(linear(X) + X), "activation"),
        (relu(linear(X)) + weights(8), "add"),
        (relu(linear(X)) * -2, "multiply"),
        (linear(X) * float("inf"), "multiply"),
        (linear(X) + weights(2, 1, 8), "add"),
        (linear(X, 1) + X, "add"),
        (linear(X) + X + X, "add"),
    ],
)
def test_what_the_epilogue_cannot_do_is_left(y, left):
    assert work(optimized(y, dims=DIMS)) == {"dense": 1, left: 1}


def test_a_scale_that_would_overflow_the_weights_stays():
    y = matmul(X * 1e-20, weights(8, 8) * 1e20) * 1e20
    assert work(optimized(y * 1e-20, dims=DIMS)) == {"dense": 1, "multiply": 3}


def test_a_result_that_is_read_twice_is_computed_once():
    y = linear(X)
    assert work(optimized(relu(y), y, dims=DIMS)) == {"dense": 1, "activation": 1}


def test_layers_with_one_input_are_one_product():
    q, k, v = linear(X, 4), matmul(X, weights(8, 4)), relu(linear(X, 4))
    graph = optimized(q * k * v, dims=DIMS)
    assert work(graph) == {"dense": 1, "activation": 1, "multiply": 2}
    assert the(graph, "dense").shape == (2, N, 12)


def test_a_single_head_is_merged_with_the_others():
    q, k = reshape(linear(X), [2, N, 2, 4]), reshape(linear(X, 4), [2, N, 1, 4])
    assert work(optimized(q * k, dims=DIMS)) == {"dense": 1, "multiply": 1}


def test_merged_layers_may_follow_one_another():
    y = X
    for _ in range(3):
        y = call("tanh", linear(y) * linear(y) / 64)
    assert work(optimized(y, dims=DIMS))["dense"] == 3


def test_layers_that_share_weights_share_them_once_merged_and_narrowed():
    shared = [constant(weights(256, 256, dtype="float16").value / 32, "float32") for _ in "ab"]
    y = placeholder("x", "float32", (1, 256))
    for _ in range(2):
        y = matmul(y, shared[0]) * matmul(y, shared[1])
    first, second = (node.operands[1] for node in optimized(y).nodes if node.op == "dense")
    assert first is second
    assert (first.dtype, first.shape) == ("float16", (512, 256))


def test_an_embedding_is_narrowed_too():
    table = constant(weights(256, 256, dtype="float16").value, "float32")
    graph = optimized(call("take", table, placeholder("ids", "int64", (2,)), axis=0), ids=[3, 255])
    assert the(graph, "take").inputs[0].dtype == "float16"


def test_an_activation_of_halves_may_be_widened():
    y = matmul(placeholder("x", "float16", (2, 8)), weights(8, 8, dtype="float16"))
    assert work(optimized(astype(relu(astype(y, "float32")), "float16"))) == {"dense": 1}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_weights_are_kept_as_narrow_as_they_were(dtype):
    w = astype(constant(weights(256, 256).value / 16, dtype), "float32")
    graph = optimized(matmul(placeholder("x", "float32", (1, 256)), w))
    assert the(graph, "dense").inputs[1].dtype == dtype
