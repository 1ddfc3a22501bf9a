"""Small graphs become few calls, whose results are right."""

import math
import re

import numpy as np
import pytest

import ops
import tensorc
from autotune.graph import fusion, shapes
from autotune.graph.builtin_calls import BUILTIN_CALLS, BuiltinCall
from autotune.graph.ir import Graph, assume_shape, call, constant, placeholder, walk
from autotune.graph.lowering import STRIDED, lower
from autotune.graph.sizes import minimum
from registry.checking.problem import Problem
from registry.selection import kernel_for_call
from tensorc import Target, dtypes, ir
from tensorc.runtime import evaluate_dim

pytest_plugins = ["support.gpu_fixtures"]

S, P = ir.Var.new("S"), ir.Var.new("P")
DIMS = {"S": 5, "P": 3}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def given(name, *shape):
    return placeholder(name, "float32", shape)


def plan_of(*outputs, target="cpu"):
    inputs = {node.attrs["name"]: node for node in walk(outputs) if node.op == "input"}
    return lower(Graph.of(inputs, {f"y{at}": y for at, y in enumerate(outputs)}), Target(target))


def run(plan, device=None, **inputs):
    """Runs the calls one by one, and returns the outputs."""
    memory = {}

    def flat(buffer):
        if buffer not in memory:
            count = math.prod(evaluate_dim(length, DIMS) for length in buffer.shape)
            value = inputs[buffer.name] if buffer.kind == "input" else buffer.value
            blank = np.full(count, 77, dtypes.to_numpy(buffer.dtype))
            memory[buffer] = blank if value is None else np.ravel(value)
        return memory[buffer]

    for one in plan.calls:
        sizes = {name: evaluate_dim(dim, DIMS) for name, dim in one.sizes.items()}
        args = []
        for param, operand in zip(one.variant.signature.params, one.operands, strict=True):
            shape = [evaluate_dim(length, sizes) for length in param.shape]
            rest = flat(operand.buffer)[evaluate_dim(operand.offset, DIMS) :]
            if operand.strides is None:
                args.append(rest[: math.prod(shape)].reshape(shape))
            else:
                steps = [evaluate_dim(n, DIMS) * rest.itemsize for n in (*operand.strides, 1)]
                args.append(np.lib.stride_tricks.as_strided(rest, shape, steps))
        moved = [tensorc.array(arg, device) for arg in args] if device else args
        kernel_for_call(one.variant.for_sizes(sizes), sizes)(*moved)
        for at in range(-len(one.variant.outputs), 0) if device else ():
            args[at][...] = moved[at].numpy()
    return [flat(y).reshape([evaluate_dim(n, DIMS) for n in y.shape]) for y in plan.outputs]


def assert_close(got, *wanted):
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


def work(plan):
    """Returns each call's operator, or its formula without the declarations."""
    texts = (one.variant.params.get("formula", one.variant.op) for one in plan.calls)
    return [re.sub(r"^(x.:.*?;)*(y0=)?", "", text) for text in texts]


def dense(x, w):
    return call("dense", x, w, None, None, activation=None)


def residual_and_norm():
    total = given("a", S, 16) + given("b", S, 16)
    centred = total - call("mean", total, axis=(1,))
    return total, centred / call("sqrt", call("mean", centred * centred, axis=(1,)))


def test_a_residual_sum_and_its_norm_are_one_kernel():
    plan, a, b = plan_of(*residual_and_norm()), normal(5, 16), normal(16, 5).T.copy()
    (only,) = plan.calls
    decisions = only.variant.default_for({"M": 64}).instantiate().config.decisions
    assert any("each tile of out0+out1" in text for text in decisions.values())  # in one loop
    centred = a + b - (a + b).mean(1, keepdims=True)
    assert_close(run(plan, a=a, b=b), a + b, centred / centred.std(1, keepdims=True))


def test_work_that_many_kernels_read_is_done_once_and_layers_are_alike():
    shared, x = call("exp", given("mask", S, 8)), given("x", S, 8)
    for _ in range(5):
        x = dense(x, constant(normal(8, 8))) * shared
    assert sorted(work(plan_of(x))) == [*["dense"] * 5, "exp(x0)", *["x0*x1"] * 5]


def test_a_long_chain_is_cut():
    x, wanted = given("x", S), normal(5)
    for _ in range(fusion.MAX_NODES):
        x, wanted = call("cos", x) + 1, np.cos(wanted) + 1
    plan = plan_of(x)
    assert len(plan.calls) == 2
    assert_close(run(plan, x=normal(5)), wanted)


def test_a_contraction_takes_its_prologue_and_epilogue_and_packs_its_constants():
    x, w = given("x", S, 8), normal(8, 8)
    hidden = call("tanh", call("einsum", x * 2, constant(w), subscripts="ik,kj->ij"))
    plan = plan_of(call("einsum", hidden, x, subscripts="ik,jk->ij") + 1)
    assert work(plan) == [
        "tanh(einsum(x0*2.0,x1,subscripts='ik,kj->ij'))",
        "einsum(x0,x1,subscripts='ik,jk->ij')+1.0",
    ]
    assert [one.variant.constants for one in plan.calls] == [("x1",), ()]
    assert_close(run(plan, x=normal(5, 8)), np.tanh(normal(5, 8) * 2 @ w) @ normal(5, 8).T + 1)


@pytest.mark.parametrize("target", ["cpu", "llvm -mtriple=aarch64-linux-gnu"])
def test_work_on_constants_is_done_while_compiling(target):
    w = call("softmax", constant(normal(4, 8)), axis=1)
    y = dense(given("x", S, 8), w) + shapes.narrow(shapes.reshape(w, [32]), 0, 8, 4)
    plan = plan_of(y, w, target=target)
    assert work(plan) == ["dense", "x0+x1", "reshape(x0,shape=(4,8))"]
    assert plan.calls[0].variant.constants == ("W",)
    wanted = np.exp(normal(4, 8)) / np.exp(normal(4, 8)).sum(1, keepdims=True)
    assert_close([plan.calls[0].operands[1].buffer.value], wanted)
    if target == "cpu":
        assert_close(run(plan, x=normal(5, 8)), normal(5, 8) @ wanted.T + wanted[1, :4], wanted)


def test_a_huge_table_is_not_kept():
    positions = constant(np.arange(4096))
    mask = call("less", shapes.reshape(positions, [-1, 1]), positions)
    (only,) = plan_of(call("where", mask, given("x", 4096, 4096), 0.0)).calls
    assert "less(" in only.variant.params["formula"]


@pytest.mark.parametrize(
    "change", [{"dtype": "int16"}, {"dtype": "float64"}, {"activation": "unknown"}]
)
def test_a_node_that_a_built_in_refuses_gets_a_generated_kernel(change, monkeypatch):
    def refused(node, target):
        axes = {"dtype": "float32", "bias": False, **change}
        return BuiltinCall("dense", axes, {"M": S, "K": 8, "N": 4}, node.operands)

    monkeypatch.setitem(BUILTIN_CALLS, "dense", refused)
    plan = plan_of(dense(given("x", S, 8), given("w", 4, 8)))
    assert work(plan) == ["dense(x0,x1,None,None,activation=None)"]


def test_reshapes_and_dense_slices_cost_nothing_and_outputs_are_written_in_place():
    rows = shapes.reshape(shapes.narrow(given("x", 3, S, 8), 0, 1, 2), [-1, 8])
    plan = plan_of(shapes.reshape(dense(rows, constant(normal(4, 8))), [2, S, 2, 2]))
    assert work(plan) == ["dense"]
    x = normal(3, 5, 8)
    assert_close(run(plan, x=x), (x[1:] @ normal(4, 8).T).reshape(2, 5, 2, 2))


def test_an_output_that_is_an_input_or_another_output_is_copied():
    x = given("x", S, 2)
    y = -x
    plan = plan_of(x, y, shapes.reshape(y, [-1]), shapes.narrow(y, 1, 1, 1), constant(3.5))
    array = normal(5, 2)
    assert_close(run(plan, x=array), array, -array, -array.ravel(), -array[:, 1:], 3.5)


def test_a_kernel_assumes_nothing_of_its_sizes_and_takes_its_indices_as_arguments():
    positions = call("exp", shapes.narrow(given("table", 4, 8), 0, 0, minimum(P, 4)))
    ids = placeholder("ids", "int64", [P]) * 1000
    words = call("take", given("words", 1001, 8), ids, axis=0)
    plan = plan_of(words + assume_shape(positions, (P, 8)))
    assert work(plan)[-1] == "take(x0,x1,axis=0)+x2"
    last = plan.calls[-1]
    assert Problem.of(last.variant, {"M": 9}).properties.gathers == ((1, 1001),)
    arrays = {"table": normal(4, 8), "words": normal(1001, 8), "ids": np.array([1, 0, 1])}
    assert_close(run(plan, **arrays), normal(1001, 8)[[1000, 0, 1000]] + np.exp(normal(4, 8)[:3]))


def cached_attention():
    """Returns a decoder's attention from one product, and its keys after those of a cache."""
    qkv = dense(given("x", 2, S, 8), constant(normal(48, 8)))
    parts = (shapes.reshape(shapes.narrow(qkv, 2, 16 * n, 16), (2, S, 2, 8)) for n in range(3))
    q, k, v = (shapes.transpose(part, (0, 2, 1, 3)) for part in parts)
    y = call("attention", q, k, v, None, causal=False, scale=0.25)
    y = shapes.reshape(shapes.transpose(y, (0, 2, 1, 3)), (2, S, 16))
    return y, shapes.concatenate([given("past", 2, 2, P, 8), k], 2)


def check_cached_attention(plan, device=None):
    x, past = normal(2, 5, 8), normal(2, 2, 3, 8)
    q, k, v = (x @ normal(48, 8).T).reshape(2, 5, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    weights = np.exp(q @ k.swapaxes(2, 3) * 0.25)
    y = (weights / weights.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(2, 5, 16)
    assert_close(run(plan, device, x=x, past=past), y, np.concatenate([past, k], 2))


def test_attention_reads_and_writes_in_place_and_a_cache_is_one_copy():
    plan = plan_of(*cached_attention())
    assert [one.variant.op for one in plan.calls] == ["dense", "attention", "fused"]
    check_cached_attention(plan)


@pytest.mark.parametrize("queries", [1, 64])
def test_attention_takes_strides_in_every_template(queries):
    values = {"B": 1, "H": 2, "Hkv": 2, "M": queries, "N": 64, "D": 16}
    variant, sizes = ops.attention.resolve_sizes(values, Target())
    names = [param.name for param in variant.signature.params]
    views = tuple(map(names.index, STRIDED["attention"]))
    for template in variant.templates.values():
        compilation = variant.compiled(variant.default_for(sizes, template), None)
        assert compilation.twin(views)[0] == views


def test_a_gpu_gets_dense_and_aligned_operands():
    odd = dense(shapes.narrow(given("a", 3, 3), 0, 1, 2), constant(normal(2, 3)))
    for one in plan_of(odd, *cached_attention(), target="cuda -arch=sm_90").calls:
        assert all(operand.strides is None and operand.offset == 0 for operand in one.operands)


@pytest.mark.slow
def test_a_gpu_runs_attention_and_its_cache(target):
    device = tensorc.Device(target.kind, 0)
    check_cached_attention(plan_of(*cached_attention(), target=target), device)


def test_a_gpu_reads_sizes_from_an_empty_argument(opencl):
    device = tensorc.Device("opencl", 0)
    plan = plan_of(call("sum", given("x", S), axis=(0,)) / S + P, target="opencl")
    assert_close(run(plan, device, x=normal(5)), [normal(5).mean() + 3])
