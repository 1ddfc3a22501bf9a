"""A plan's calls get the kernels that suit them, each weight once, and an arena for any size."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.graph.lowering import lower
from autotune.graph.plan import Buffer, Call, Operand, Plan
from autotune.model import building
from autotune.model.arena import plan_arena
from autotune.model.building import choose_options
from autotune.model.program import ALIGNMENT
from autotune.workloads.dimensions import Dimensions
from autotune.workloads.plans import tasks_of_plan
from registry.exporting.conditions import holds
from tensorc import ArgumentError, Target
from tensorc.runtime import evaluate_dim

from support.onnx_graphs import check, import_model, model, optimize

ATTENTION = model(
    "float[1,2,m,16] q, float[1,2,n,16] k, float[1,2,n,16] v", "y = Attention(q, k, v)", opset=23
)


def plan_of(proto, dims=None):
    return lower(optimize(import_model(proto, dims), Target()), Target())


def options_of(proto, dims):
    plan = plan_of(proto, dims)
    (options,) = choose_options(plan, Dimensions(plan, dims), 1, []).values()
    return options


def test_kernels_that_forks_compile_are_right(monkeypatch):
    forked, run_jobs = [], building.run_jobs
    monkeypatch.setattr(building, "MIN_FORKED_JOBS", 1)
    monkeypatch.setattr(building.threads, "usable_cores", lambda: 2)
    monkeypatch.setattr(building, "run_jobs", lambda *a: forked.extend(a[0]) or run_jobs(*a))
    body = "e = Gather(table, ids) h = MatMul(e, w) y = Softmax(h)"
    check(model("int64[n] ids", body, table=(5, 8), w=(8, 32)), sizes=[{"n": 1}, {"n": 9}])
    assert any(job.variant.op == "dense" for job in forked)  # whose packing comes back too


def random_plan(seed):
    random = np.random.default_rng(seed)
    lengths = [3, 70, "a", "b", ("+", "a", "b"), ("//", "a", 2)]
    buffers, calls = [], []
    for at in range(30):
        shape = tuple(lengths[n] for n in random.integers(0, len(lengths), 2))
        read = [buffers[-n] for n in random.integers(1, 5, 2) if n <= len(buffers)]
        buffers.append(Buffer("temporary", str(at), random.choice(["int8", "float32"]), shape))
        calls.append(Call(None, {}, tuple(map(Operand, [*read, buffers[-1]])), ()))
    return Plan(Target(), ("a", "b"), (), (), (), tuple(calls)), buffers


@pytest.mark.parametrize("seed", range(3))
def test_live_buffers_never_overlap_at_any_size(seed):
    plan, buffers = random_plan(seed)
    arena = plan_arena(plan, {"a": 64, "b": 1})
    uses = {b: [n for n, c in enumerate(plan.calls) if Operand(b) in c.operands] for b in buffers}
    for a, b in itertools.product([0, 1, 7, 1000], repeat=2):
        dims, spans = {"a": a, "b": b}, {}
        for one in buffers:
            start = evaluate_dim(arena.offsets[one], dims)
            count = math.prod(evaluate_dim(length, dims) for length in one.shape)
            spans[one] = start, start + count * np.dtype(one.dtype).itemsize
            assert start % ALIGNMENT == 0 and spans[one][1] <= evaluate_dim(arena.nbytes, dims)
        for x, y in itertools.combinations(buffers, 2):
            if uses[y][0] <= uses[x][-1]:
                assert max(spans[x][0], spans[y][0]) >= min(spans[x][1], spans[y][1])
    assert len(set(arena.offsets.values())) <= 6


def test_equal_calls_share_a_kernel_and_a_weight_is_kept_only_packed():
    body = "a = MatMul(x, w) b = MatMul(a, v) c = MatMul(b, v) y = MatMul(c, v)"
    proto = model("float[n,24] x", body, w=(24, 24), v=(24, 24))
    program = autotune.compile(proto, {"n": range(1, 9)})._main.program
    kernels = [kernel for step in program.steps for kernel in step.kernels]
    assert len(kernels) == 4 and len({id(kernel.artifact) for kernel in kernels}) == 1
    assert dict(kernels[0].artifact.signature.fixed) == {"K": 24, "N": 24}
    assert len(program.weights) == 2
    assert evaluate_dim(program.arena_bytes, {"n": 8}) == 2 * 8 * 24 * 4


def test_weights_are_packed_here_for_another_machine():
    w = np.arange(1, 8 * 40 + 1, dtype=np.float32).reshape(8, 40)
    proto = model("float[3,8] x", "y = MatMul(x, w)", w=w)
    compiled = autotune.compile(proto, target="llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1")
    (packed,) = compiled._main.program.weights
    assert packed.shape != w.T.shape and sorted(packed[packed != 0]) == sorted(w.flat)
    assert "can't run code for" in compiled.explain()


def test_each_length_gets_the_template_and_the_preset_that_suit_it():
    options = options_of(ATTENTION, {"m": range(1, 65), "n": range(1, 65)})

    def at(M, N):
        candidate = next(o.choice for o in options if holds(o.when, {"M": M, "N": N})).candidate
        return candidate.template.name, candidate.preset.get("rows")

    assert [at(1, 5), at(1, 9000), at(4, 5)] == [("decode", 1), ("decode", 1), ("decode", 4)]
    assert at(9, 5) == at(9000, 9000) == ("flash", None)


def test_a_template_that_suits_no_likely_length_is_not_compiled():
    options = options_of(ATTENTION, {"m": range(16, 65), "n": range(16, 65)})
    assert [one.choice.candidate.template.name for one in options] == ["flash"]


def test_a_batch_that_is_left_out_gets_a_generated_kernel_for_one():
    one, other = options_of(model("float[b,8] x", "y = Exp(x)"), {})
    assert list(one.choice.fixed.values()) == [1] and not other.choice.fixed


def test_a_dimension_that_others_determine_follows_them():
    proto = model("float[b,past] p, float[b,new] x, float[b,total] m", "y = Identity(x)")
    plan = replace(plan_of(proto), requirements=((("+", "past", "new"), "total"),))
    dimensions = Dimensions(plan, {"past": range(100)})
    assert dimensions.ranges == {"b": (1, 1), "past": (0, 99), "new": (1, 256)}
    assert dimensions.assumed == ["b", "new"]
    assert len(dimensions.samples) > 4
    assert all(one["total"] == one["past"] + one["new"] for one in dimensions.samples)


def test_a_decoders_mask_is_taken_to_be_as_long_as_its_new_cache():
    inputs = "float[b,past] cache, float[b,new] x, int64[b,total] attention_mask"
    dimensions = Dimensions(plan_of(model(inputs, "y = Concat<axis=1>(cache, x)")), {})
    assert dimensions.ranges == {"b": (1, 1), "past": (0, 256), "new": (1, 256)}
    assert all(one["total"] == one["past"] + one["new"] for one in dimensions.samples)


def with_positions():
    """Returns a model that adds the first `n` rows of a table of 40."""
    body = "n = Shape<start=1,end=2>(x) rows = Slice(table, zero, n) y = Add(x, rows)"
    return model("float[1,n,8] x", body, table=(40, 8), zero=np.array([0]))


@pytest.mark.parametrize("dims", [{}, {"n": range(1, 100)}])
def test_a_range_ends_with_the_position_table(dims):
    dimensions = Dimensions(plan_of(with_positions()), dims)
    assert dimensions.ranges == {"n": (1, 40)} and dimensions.samples[-1] == {"n": 40}


def test_a_range_past_the_position_table_is_told_of():
    autotune.compile(with_positions(), {"n": range(40, 41)})
    with pytest.warns(UserWarning, match=r"n: .* at most 40, though the range ends at 41"):
        autotune.compile(with_positions(), {"n": range(40, 42)})
    with pytest.raises(ArgumentError, match=r"n: .* at most 40, and the range starts at 41"):
        autotune.compile(with_positions(), {"n": range(41, 50)})


def test_a_multiple_is_looked_for_within_the_range():
    plan = plan_of(model("float[n] x", "y = Exp(x)"))
    plan = replace(plan, requirements=((("%", "n", 32), 0),))
    assert Dimensions(plan, {"n": range(100, 201)}).samples == [{"n": 128}]


@pytest.mark.parametrize("lengths", [range(0), range(1, 9, 2), range(-1, 4)])
def test_a_wrong_range_is_refused(lengths):
    with pytest.raises(ArgumentError, match=r"\bn\b"):
        autotune.compile(model("float[n] x", "y = Exp(x)"), {"n": lengths})


def test_a_plans_tasks_are_pieces_that_share_each_calls_count():
    proto = model("float[2,n,8] x", "a = MatMul(x, w) y = MatMul(a, w)", w=(8, 8))
    tasks = tasks_of_plan(plan_of(proto), {"n": range(1, 33)}, threads=1)
    assert [task.ranges for task in tasks] == [{"M": (2, 8)}, {"M": (9, 64)}]
    assert sum(task.weight for task in tasks) == pytest.approx(2, abs=0.01)
