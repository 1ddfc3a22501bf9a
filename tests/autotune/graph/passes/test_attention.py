"""Attention is found with its scale and masks anywhere, and its hidden rows keep their meaning."""

import math

import numpy as np
import pytest

from autotune.graph.ir import Graph, call, constant, placeholder
from autotune.graph.shapes import (
    arange,
    assume_shape,
    astype,
    broadcast_to,
    concatenate,
    expand_dims,
    matmul,
    reshape,
    slice_axis,
    swapaxes,
)
from autotune.model.model import Model
from tensorc import Target, ir

from support.graph_passes import evaluate, optimized, the, weights, work

M, PAST, TOTAL = (ir.Var.new(name) for name in ("m", "past", "total"))
N = M + PAST
DIMS = {"m": 3, "past": 2, "total": 5}
Q = placeholder("q", "float32", (2, 4, M, 8))
K, V = (placeholder(name, "float32", (2, 4, N, 8)) for name in "kv")
LOWEST = float(np.finfo(np.float32).min)

PADDING = placeholder("padding", "bool", (2, 1, 1, N))
# Every query of the first sequence, and the first of the second, has only padding before it.
PADDED = np.array([[0, 0, 0, 0, 0], [0, 0, 0, 1, 1]], bool).reshape(2, 1, 1, 5)
KEYS, QUERIES = arange(N), expand_dims(arange(M) + PAST, [1])
CAUSAL = call("less_equal", KEYS, QUERIES)
BOTH = call("logical_and", CAUSAL, PADDING)


def product(q=Q, k=K):
    return matmul(q, swapaxes(k, -1, -2))


def bias(visible, fill):
    return call("where", visible, constant(0, "float32"), constant(fill, "float32"))


def attended(scores, v=V, guard=False):
    p = call("softmax", scores, axis=scores.ndim - 1)
    return matmul(call("where", call("isnan", p), 0, p) if guard else p, v)


def found(y, dims=DIMS, **feeds):
    graph = optimized(y, dims=dims, padding=PADDED, **feeds)
    assert not {"softmax", "matmul"} & set(work(graph))
    return the(graph, "attention")


@pytest.mark.parametrize(
    "scores",
    [
        product() / 4,
        0.25 * product(),
        product(Q * 0.25),
        matmul(Q * 0.5, swapaxes(K, 2, 3) * 0.5),
        product(Q, K / 2) / 2,
        (product() + weights(4, 1, 1)) / 4,
    ],
)
def test_the_scale_may_be_anywhere(scores):
    node = found(attended(scores))
    assert (node.inputs[:3], node.attrs["scale"]) == ((Q, K, V), 0.25)


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("fill", [-math.inf, LOWEST])
@pytest.mark.parametrize("visible", [PADDING, CAUSAL, BOTH], ids=["padding", "causal", "both"])
def test_a_hidden_row_keeps_its_meaning(visible, fill, guard):
    found(attended(product() + bias(visible, fill), guard=guard))
    found(attended(call("where", call("logical_not", visible), fill, product()) / 2, guard=guard))


@pytest.mark.parametrize("fill", [-1e9, -1e4, 0.5])
def test_any_fill_may_hide_a_key_from_all_queries(fill):
    found(attended(call("where", PADDING, product(Q * 100) + weights(4, 1, 1), fill)))
    scores = reshape(product(*(reshape(x, [8, -1, 8]) for x in (Q, K))), [2, 4, M, N])
    found(attended(call("where", call("logical_not", PADDING), fill, scores)))


def test_a_huge_fill_becomes_one_that_the_kernels_skip():
    mask = found(attended(product() + bias(PADDING, LOWEST))).inputs[3]
    [values] = evaluate(Graph({}, {"mask": mask}), {"padding": PADDED}, DIMS)
    assert values.reshape(2, 5).tolist() == [[LOWEST] * 5, [-math.inf] * 3 + [0] * 2]


@pytest.mark.parametrize("mask", [BOTH, bias(BOTH, -math.inf)], ids=["bools", "floats"])
def test_the_mask_of_an_attention_node_is_taken_apart(mask):
    stretched = broadcast_to(mask, (2, 4, M, N))
    node = found(call("attention", Q, K, V, stretched, causal=False, scale=0.5))
    assert (node.inputs[3], node.attrs["causal"]) == (PADDING, True)


def test_a_causal_node_keeps_the_fill_of_a_query_that_sees_only_padding():
    found(call("attention", Q, K, V, bias(PADDING, LOWEST), causal=True, scale=0.5))


@pytest.mark.parametrize("causal", [False, True])
def test_a_node_reads_repeated_heads_in_place(causal):
    heads = [placeholder(name, "float32", (2, 2, 1, N, 8)) for name in "kv"]
    k, v = (reshape(broadcast_to(one, (2, 2, 2, N, 8)), K.shape) for one in heads)
    node = found(call("attention", Q, k, v, None, causal=causal, scale=0.5))
    assert node.inputs[1].shape == node.inputs[2].shape == (2, 2, N, 8)


def test_several_masks_are_combined():
    scores = call("where", CAUSAL, product(), LOWEST) + bias(PADDING, LOWEST) + weights(4, 1, 1)
    found(attended(scores))
    found(attended(scores - astype(PADDING, "float32") * 1e30))
    found(attended(call("maximum", scores, LOWEST)))


@pytest.mark.parametrize(
    ("visible", "causal"),
    [
        (CAUSAL, True),
        (call("greater", QUERIES + 1, KEYS), True),
        (call("logical_not", call("less", QUERIES - KEYS, 0)), True),
        (call("equal", call("where", CAUSAL, 0, constant(1.0)), 0), True),
        (call("less", KEYS, QUERIES), False),
        (call("less_equal", KEYS, expand_dims(arange(M), [1])), False),
        (call("greater_equal", KEYS, QUERIES), False),
    ],
)
def test_only_the_exact_triangle_is_causal(visible, causal):
    node = found(attended(product() + bias(visible, -math.inf)))
    assert (node.attrs["causal"], node.inputs[3] is None) == (causal, causal)


def test_a_position_that_is_stretched_is_no_triangle():
    first = assume_shape(arange(slice_axis(KEYS, 0, -1, N).shape[0]), [1])
    node = found(attended(product() + bias(call("greater_equal", QUERIES, first), -math.inf)))
    assert not node.attrs["causal"]


def test_scores_may_have_their_maximum_subtracted():
    scores = call("where", BOTH, product(), LOWEST)
    peak = call("max", scores, axis=(3,))
    found(attended(scores - peak))
    left = optimized(attended(scores / 2 - peak / 2), dims=DIMS, padding=PADDED)
    assert "attention" not in work(left)


def test_a_padding_mask_has_one_row_for_all_queries():
    every_query = call("greater_equal", QUERIES, 0)
    for visible in (BOTH, call("logical_and", every_query, PADDING)):
        stretched = broadcast_to(visible, (2, 1, M, N))
        node = found(attended(product() + bias(stretched, -math.inf), guard=True))
        assert node.inputs[3] is PADDING


def test_a_mask_may_have_a_length_of_its_own():
    scores = assume_shape(product(), (2, 4, M, TOTAL)) + placeholder("b", "float32", [TOTAL])
    found(attended(scores))


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("kv_heads", [1, 2])
def test_a_cache_of_repeated_heads_is_read_once(kv_heads, past):
    def repeated(name):
        parts = [placeholder(f"{name}{n}", "float32", (2, kv_heads, n, 8)) for n in (PAST, M)]
        groups = (2, kv_heads, 4 // kv_heads, N, 8)
        return reshape(broadcast_to(expand_dims(concatenate(parts, 2), [2]), groups), K.shape)

    keys = reshape(swapaxes(reshape(repeated("k"), [-1, N, 8]), 1, 2), [2, 4, 8, N])
    node = found(attended(matmul(Q, keys), repeated("v")), {"m": 3, "past": past})
    assert [one.op for one in node.operands[1:]] == ["concatenate"] * 2


def test_heads_that_take_turns_are_no_groups():
    k = reshape(
        broadcast_to(placeholder("k", "float32", (2, 1, 2, N, 8)), (2, 2, 2, N, 8)), K.shape
    )
    assert found(attended(product(Q, k), k)).operands[1].shape == K.shape


def test_the_heads_may_be_in_the_batch():
    q, k, v = (reshape(x, [8, -1, 8]) for x in (Q, K, V))
    scores = reshape(product(q, k), [2, 4, M, N]) + bias(PADDING, LOWEST)
    assert found(attended(reshape(scores, [8, M, N]), v)).inputs[:3] == (Q, K, V)
    found(attended(product(q, k), v))


def test_a_bias_may_be_added_on_each_side_of_a_reshape():
    q, k, v = (reshape(x, [8, -1, 8]) for x in (Q, K, V))
    relative = placeholder("relative", "float32", (8, M, N))
    scores = call("where", PADDING, reshape(product(q, k) + relative, [2, 4, M, N]), LOWEST)
    found(attended(reshape(scores, [8, M, N]), v))


def test_scores_may_have_five_dimensions():
    q, k, v = (reshape(x, [2, 2, 2, -1, 8]) for x in (Q, K, V))
    for shape in [(2, 1, 1), (2, 1, M, N), (2, 1, 1, 1, N)]:
        found(attended(product(q, k) + placeholder("b", "float32", shape), v))
    shared = placeholder("shared", "float32", (2, 2, 1, N, 8))
    assert found(attended(product(q, shared), shared)).operands[1].shape == (4, 1, N, 8)


def test_the_softmax_of_halves_may_be_wider():
    q, k, v = (astype(x, "float16") for x in (Q, K, V))
    p = call("softmax", astype(product(q, k) / 8, "float32"), axis=3)
    assert found(matmul(astype(p, "float16"), v)).dtype == "float16"


def test_a_near_miss_is_left():
    p = call("softmax", product(), axis=3)
    for outputs in [
        [matmul(call("softmax", product(), axis=2), V)],
        [matmul(p, V), p],
        [attended(call("where", CAUSAL, product(), -1e4))],
        [attended(call("tanh", product()))],
        [matmul(call("where", call("isnan", p), 1, p), V)],
    ]:
        assert "attention" not in work(optimized(*outputs, dims=DIMS, padding=PADDED))


def test_the_kernels_give_nan_for_a_row_that_a_plain_softmax_does():
    q, k, v, mask = inputs = [
        placeholder(name, "float32", (1, 2, *matrix))
        for name, matrix in zip("qkvm", [(M, 8), (TOTAL, 8), (TOTAL, 8), (M, TOTAL)], strict=True)
    ]
    graph = Graph.of(
        dict(zip("qkvm", inputs, strict=True)), {"y": attended(product(q, k) + mask, v)}
    )
    model, random = Model(graph, Target()), np.random.default_rng(0)
    assert "attention" in {call.variant.op for call in model._main.plan.calls}
    for m, n in [(3, 3), (20, 130)]:  # one for each algorithm
        matrices = zip("qkvm", [(m, 8), (n, 8), (n, 8), (m, n)], strict=True)
        feeds = {name: random.standard_normal((1, 2, *one), "f") for name, one in matrices}
        feeds["m"][0, 0, :2] = [[-math.inf], [LOWEST]]
        feeds["m"][0, 1, 0, :-1] = -math.inf
        [wanted] = evaluate(graph, feeds, {"m": m, "total": n})
        assert np.isnan(wanted).sum() == 8
        np.testing.assert_allclose(model.run(feeds)["y"], wanted, atol=1e-5)


@pytest.mark.parametrize("axis", [3, 2])
def test_a_guard_may_test_the_rows_own_maximum(axis):
    scores = product() + bias(BOTH, -math.inf)
    peak = call("max", scores, axis=(axis,), initial=-math.inf)
    p = call("where", call("equal", peak, -math.inf), 0, call("softmax", scores, axis=3))
    graph = optimized(matmul(p, V), dims=DIMS, padding=PADDED)
    assert work(graph)["attention"] == (axis == 3)


def test_a_scale_of_halves_may_be_in_float32():
    q, k, v = (placeholder(name, "float16", (1, 2, 3, 8)) for name in "qkv")
    scores = astype(astype(product(q, k), "float32") * 0.1, "float16")
    assert work(optimized(attended(scores, v))) == {"attention": 1}
