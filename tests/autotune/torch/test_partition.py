"""Which calls make up each region. Nothing is compiled: PyTorch runs the regions too."""

import operator

import pytest

from support.torch_compile import foreign, torch

# isort: split
from torch.fx.experimental.proxy_tensor import make_fx

from autotune.graph.fx.importer import example, overload_name
from autotune.graph.fx.operators.converters import CONVERTERS
from autotune.torch.layouts import is_dense, memory_order
from autotune.torch.partition import Partition
from autotune.torch.region import Region

X, W = torch.randn(3, 4), torch.randn(4, 4)


def partitioned(function, *args, mode="fake"):
    """Returns a function's partition, after checking that the module with its parts is right."""
    partition = Partition(make_fx(function, tracing_mode=mode)(*[x.clone() for x in args]))
    module = partition.module(
        _function(Region(part, lambda _: False)._in_pytorch) for part in partition.parts
    )
    results = []
    for one in (module, function):
        torch.manual_seed(0)
        copies = [x.clone() for x in args]
        results.append((one(*copies), copies))
    torch.testing.assert_close(*results)
    return partition


def _function(forward):
    return lambda *args: forward(*args)


def names(nodes):
    return [overload_name(node) for node in nodes if node.target is not operator.getitem]


def calls_of(partition):
    return [names(part.calls) for part in partition.parts]


def test_independent_fallbacks_share_one_gap_between_regions():
    partition = partitioned(lambda x: foreign(x.sin()).exp() * foreign(x.cos()).tanh(), X)
    assert calls_of(partition) == [["sin", "cos"], ["exp", "tanh", "mul.Tensor"]]
    assert list(partition.fallbacks.values()) == ["it is a custom operator"] * 2


def test_each_region_has_its_own_copy_of_a_view():
    def function(x, w):
        transposed = w.t()
        return foreign(x @ transposed) @ transposed, foreign(transposed)

    partition = partitioned(function, X, W)
    assert calls_of(partition) == [["t", "mm"], ["t", "mm"]]
    assert [names(part.outputs) for part in partition.parts] == [["mm"], ["mm"]]


def test_the_parts_of_a_split_are_never_stored():
    def function(x):
        a, b = x.sin().split(2, 1)
        return foreign(a) * b

    first, second = partitioned(function, X).parts
    assert names(first.outputs) == ["sin"]
    assert names(second.calls) == ["split.Tensor", "mul.Tensor"]


def test_a_weights_cast_joins_its_product():
    partition = partitioned(lambda x, w: foreign(x.sin()) @ w.float(), X, W.half())
    assert calls_of(partition) == [["sin"], ["_to_copy", "mm"]]


def test_random_calls_keep_their_order():
    partitioned(lambda x: (torch.rand_like(foreign(x.sin()).cos()), torch.rand(3) * 2), X)


def test_no_call_crosses_an_update_in_place():
    def function(x):
        early, late = x.sin(), foreign(x.exp()) * x
        x.add_(1)
        return early * x.cos() + late

    partition = partitioned(function, X)
    assert "it updates a tensor in place" in partition.fallbacks.values()


@pytest.mark.parametrize("function", [lambda x: x.t()[1:].unsqueeze(0), torch.clone])
def test_views_and_a_lone_copy_make_no_region(function):
    assert not partitioned(function, X).parts


def test_a_size_of_our_tensor_does_not_have_it_stored():
    def function(x):
        joined = torch.cat([x, x])
        return joined.sin(), torch.rand(torch.ops.aten.sym_size.int(joined, 0))

    (part,) = partitioned(function, X, mode="symbolic").parts
    assert names(part.outputs) == ["sin"]


def test_a_symbol_that_is_no_inputs_length_is_carried():
    partition = partitioned(lambda x: foreign(torch.cat([x, x])).sin(), X, mode="symbolic")
    assert [len(part.carried) for part in partition.parts] == [0, 1]


def test_a_result_with_gaps_is_left_to_pytorch_only_if_pytorch_reads_it():
    def gapped(x):
        return torch.slice_scatter(x[:, ::2], x[:1, :2].sin(), 0, 0, 1)

    assert list(partitioned(gapped, X).fallbacks.values()) == ["its result has gaps in memory"]
    assert not partitioned(lambda x: gapped(x).cos(), X).fallbacks


@pytest.mark.parametrize(
    ("x", "why"),
    [(X.to("meta"), "the device meta"), (X.to(torch.complex64), "the dtype complex64")],
)
def test_other_kinds_of_tensor_stay(x, why):
    (reason,) = partitioned(torch.sin, x).fallbacks.values()
    assert reason == f"{why} isn't supported"


def test_a_region_has_one_device():
    def function(x, y):
        return x.sin().cos(), torch.ops.aten.mul.Tensor(y.exp(), x.sum()).tanh()

    module = make_fx(function, tracing_mode="fake")(X, W)
    for node in module.graph.nodes:
        if node.name in ("y_1", "exp", "mul", "tanh"):
            example(node).fake_device = torch.device("cuda", 0)
    partition = Partition(module)
    assert list(partition.fallbacks.values()) == ["its tensors are on different devices"]
    assert sorted((part.device.type, names(part.calls)) for part in partition.parts) == [
        ("cpu", ["sin", "cos", "sum"]),
        ("cuda", ["exp"]),
        ("cuda", ["tanh"]),
    ]


def test_a_converters_fault_is_a_fallback(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "sin", lambda out, x: 1 / 0)
    (reason,) = partitioned(torch.sin, X).fallbacks.values()
    assert reason.startswith("converting it raised ZeroDivisionError")


@pytest.mark.parametrize("mode", ["fake", "symbolic"])
@pytest.mark.parametrize(
    ("view", "order", "dense"),
    [
        (lambda x: x.permute(2, 0, 1), (1, 2, 0), True),
        (lambda x: x[:, :, 1:].sin(), (0, 1, 2), True),
        (lambda x: x[:, :, 1:], (0, 1, 2), False),
        (lambda x: x[1:], (0, 1, 2), False),
        (lambda x: x[0].expand(2, -1, -1), (0, 1, 2), False),
    ],
)
def test_layouts(view, order, dense, mode):
    *_, last, _ = make_fx(view, tracing_mode=mode)(torch.zeros(3, 4, 5)).graph.nodes
    assert (memory_order(example(last)), is_dense(example(last))) == (order, dense)
