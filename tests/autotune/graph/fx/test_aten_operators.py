"""ATen's pointwise operators, views, indexing and reductions mean what they do in PyTorch."""

import math
import re
from importlib import import_module
from itertools import product

import pytest

from autotune.graph.errors import ModelError
from autotune.graph.ir import placeholder

from support import ROOT
from support.graph_passes import work
from support.requirements import framework

torch = framework("torch")

from autotune.graph.fx.operators.converters import CONVERTERS, DECOMPOSED  # noqa: E402
from autotune.graph.fx.operators.promotion import common_dtype  # noqa: E402

from support.aten_graphs import agrees, imported, randn  # noqa: E402

samples = import_module("benchmarks.aten_samples")
aten, functional = torch.ops.aten, torch.nn.functional


def compiled(function, *tensors, is_dynamic=False):
    """Returns a function that runs in our kernels, and never in PyTorch."""
    run = samples.compiled(samples.traced(function, tensors, is_dynamic))
    assert not isinstance(run, str), run
    return run


def assert_same(function, *tensors, run=None):
    results = (run or compiled(function, *tensors))(*tensors)
    for got, wanted in zip(results, function(*tensors), strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(got.signbit() & (got == 0), wanted.signbit() & (wanted == 0))


def test_the_manual_lists_each_claimed_operator():
    page = (ROOT / "docs/reference/aten.md").read_text()
    table = re.search(r"## Operators\n.*?(\|.*?)\n\n", page, re.S)[1]
    claimed = {name.removeprefix("prims.").partition(".")[0] for name in {*CONVERTERS, *DECOMPOSED}}
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(claimed)


def test_operands_are_promoted_as_in_pytorch():
    names = ["bool", "uint8", "int8", "int64", "bfloat16", "float16", "float64"]
    operands = [(number, number) for number in (True, 2, 0.5)]
    for name, shape in product(names, [(), (2,)]):
        tensor = torch.ones(shape, dtype=getattr(torch, name))
        operands.append((placeholder("x", name, shape), tensor))
    for (a, left), (b, right) in product(operands, operands[3:]):
        assert f"torch.{common_dtype(a, b)}" == str(torch.result_type(left, right))


def test_a_scalar_is_rounded_to_a_half_float_unless_it_is_a_factor():
    x = torch.linspace(0, 1, 64).bfloat16()
    assert_same(lambda x, s: (x + 0.3337, x * 0.3337, x / s, x >= 0.3337), x, torch.tensor(0.3337))


def test_zeros_and_infinities_keep_their_signs():
    x = torch.tensor([-6.0, -0.0, 0.0, 4.0, -math.inf, math.nan])
    assert_same(lambda x: (x % 3, x.sign(), x**1.5, x.clamp(max=1)), x)


def test_integers_wrap_and_round_as_in_pytorch():
    def function(x):
        return x * 3, x // -3, x.div(-3, rounding_mode="trunc"), x % -3, (x > 0) + (x < 0)

    assert_same(function, torch.tensor([-128, -7, 0, 7, 127], dtype=torch.int8))


def test_a_maximum_is_the_first_one_or_the_first_nan():
    assert_same(lambda x: x.max(1), torch.tensor([[1, 3, 3], [2, math.nan, math.nan]]))


def test_the_gradient_of_tanh_is_accurate_where_it_saturates():
    y = torch.tensor([0.99984, -0.99961])
    [got] = compiled(lambda y: [aten.tanh_backward(torch.ones_like(y), y)], y)(y)
    torch.testing.assert_close(got.double(), 1 - y.double() ** 2, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: [functional.embedding(at, x)],
        lambda x, at: [x.index_select(0, at)],
        lambda x, at: [x.gather(0, at[None])],
        lambda x, at: [x.scatter(0, at[None], 1.0)],
    ],
)
def test_a_negative_index_is_an_error(function):
    x, indices = randn(3, 2), torch.tensor([2, 0])
    assert_same(function, x, indices, run=(run := compiled(function, x, indices)))
    with pytest.raises(samples.RefusedError):
        run(x, torch.tensor([2, -1]))


def test_tensors_of_indices_count_from_the_end_and_broadcast():
    def function(x, i, j):
        return x[i], x[:, i, j], x[i, :, j], x[:, i[:, None], j], x[j, :, i[:, None]]

    agrees(function, randn(3, 4, 5), torch.tensor([2, -3]), torch.tensor([-1, 1]))


def test_indexing_by_all_positions_in_order_does_nothing():
    def function(x):
        return x[torch.arange(2)[:, None], torch.arange(3)].exp()

    assert work(agrees(function, randn(2, 3))) == {"exp": 1}


def test_an_update_in_place_agrees():
    def function(x):
        y = x.clone()
        y[1:, ::2] *= 2
        y[:, -1] = x[:, 0]
        y[x > 1] = x[0, 0]
        return [y]

    assert_same(function, randn(4, 5))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x[-1:] + x[0], x[1:] - x[:-1], x[:3], x[1::2], x[-1]],
        lambda x: [x.slice_scatter(x[1:] * 2, 0, 1), x.slice_scatter(x[-2:] * 2, 0, -2)],
        lambda x: [x.slice_scatter(x[::2] * 2, 0, step=2), x.select_scatter(x[0], 0, -1)],
        pytest.param(lambda x: [*x.chunk(2), x.roll(-7, 0), x.flip(0)], marks=pytest.mark.slow),
        pytest.param(
            lambda x: [x.tril(1), functional.pad(x, (1, -1, -1, 2)), x.repeat(2, 1), x.cumsum(0)],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_one_compilation_serves_other_lengths(function):
    run = compiled(function, torch.ones(6, 4), is_dynamic=True)
    for shape in [(6, 4), (9, 3)]:
        assert_same(function, (randn(*shape) * 9).round() + 0.0, run=run)


@pytest.mark.parametrize(
    ("function", "dtype", "reason"),
    [
        (lambda x: x // x, torch.int64, "may be 0"),
        (lambda x: x % 0, torch.int64, "may be 0"),
        (lambda x: x == 300, torch.uint8, "doesn't fit"),
        (lambda x: x**x, torch.int32, "natural number"),
        (lambda x: x // 3, torch.bfloat16, "devices differ"),
        (lambda x: x.repeat(100, 100).sinh(), torch.float32, "faster"),
        (lambda x: x.scatter(0, x, x), torch.int64, "it scatters"),
        (lambda x: x.index_put([x], x), torch.int64, "it scatters"),
        (torch.rand_like, torch.float32, "isn't supported"),
    ],
)
def test_what_would_differ_or_be_slower_is_refused(function, dtype, reason):
    with pytest.raises(ModelError, match=reason):
        imported(function, torch.ones(3, dtype=dtype))


@pytest.mark.parametrize(
    ("name", "converter", "args", "detail"),
    [
        ("t", lambda out, x: x, (), "result 0 has"),  # a view, which PyTorch mustn't be left
        ("sign", lambda out, x: x / CONVERTERS["abs"](out, x), (), "with extremes"),
        (
            "embedding",
            lambda out, x, at, *_: CONVERTERS["index.Tensor"](out, x, [at]),
            (torch.tensor([1]).repeat(200),),
            "eager raises",
        ),
    ],
)
def test_the_sweep_finds_a_wrong_converter(monkeypatch, name, converter, args, detail):
    case = samples.Case(name, getattr(aten, name).default, (randn(4, 4), *args), {})
    monkeypatch.setitem(CONVERTERS, name, converter)
    outcome = samples.run_case(case)
    assert outcome.kind == "wrong"
    assert detail in outcome.detail


@pytest.mark.slow
def test_some_of_pytorchs_own_samples_agree():
    framework("expecttest")
    names = "clamp.Tensor cumsum gather slice_backward var.correction where.self gelu_backward"
    infos = "clamp cumsum gather slice var where nn.functional.gelu"
    cases = samples.load_cases(names, infos, ["float32", "bfloat16"], cap=3)
    assert {case.name for case in cases} == set(names.split())
    for case in cases:
        assert samples.run_case(case) == ("passed", ""), str(case)
