"""`torch.compile(..., backend="autotune")` gives eager's results, and says what it left."""

import copy
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.torch_compile import assert_as_eager, compiled, foreign, torch

# isort: split
from torch import nn, randn
from torch.utils.checkpoint import checkpoint

from autotune.torch import mutations

pytest_plugins = ["support.region_fixtures"]
pytestmark = pytest.mark.usefixtures("regions")
slow = pytest.mark.slow


def test_dynamic_lengths_and_integers_share_one_region(regions):
    def function(x, n):
        return foreign(torch.cat([x, x[1:]])).sin() * n, x.shape[0] + 1

    assert_as_eager(function, (randn(16), 3), (randn(5), 2**40), (randn(99), 7), dynamic=True)
    first, second = regions
    assert list(first.compiled.dimensions.ranges.values()) == [(4, 64)]
    assert len(second.part.carried) == 2


@slow
def test_a_stated_range_is_the_one_that_kernels_suit(regions):
    torch._dynamo.mark_dynamic(x := randn(16), 0, min=8, max=200)
    torch.testing.assert_close(compiled(lambda x: x.sin())(x), x.sin())
    assert list(regions[0].compiled.dimensions.ranges.values()) == [(8, 200)]


@slow
def test_only_frozen_parameters_are_compiled_in_for_training(regions):
    layer, x = nn.Linear(8, 16), randn(3, 8)
    layer.weight.requires_grad_(False)
    assert_as_eager(layer, (x,))
    assert {one.shape for one in regions[0].compiled.plan.inputs} == {(3, 8), (16,)}


@slow
def test_an_integer_may_turn_negative():
    assert_as_eager(lambda x, n: x[:n].sin() + n, *[(randn(8), n) for n in (4, 5, -3, 20, 0)])


@slow
def test_a_float_may_change():
    calls = [(randn(3), scale) for scale in (0.5, 1.5, -2.5)]
    assert_as_eager(lambda x, scale: (x * scale).sin(), *calls, dynamic=True)


@slow
def test_a_hash_of_an_integer_does_not_overflow():
    def function(x, n):
        return x + n * n * n % 1009, x + n * 6364136223846793005 % 2**31

    assert_as_eager(function, *[(torch.arange(2), n) for n in (2, 10**7)], dynamic=True)


@slow
def test_the_greatest_of_nothing_is_pytorchs_error(regions):
    fast = compiled(lambda x, n: (torch.arange(n) * x).max(), dynamic=True)
    assert [fast(torch.ones(()), n) for n in (3, 1)] == [2, 0]
    with pytest.raises(RuntimeError, match="numel"):
        fast(torch.ones(()), 0)
    assert regions[0].compiled


@slow
def test_sizes_may_depend_on_data(regions):
    def function(x, mask, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 6)
        return (x.sin()[mask] * 2).sum(0), torch.ones(n).cos()

    calls = [(randn(6, 3), torch.arange(6) < n, torch.tensor(n)) for n in (3, 0, 1, 6)]
    captures = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(captures):
        assert_as_eager(function, *calls, fullgraph=True)
    assert regions[-1].compiled.plan.dims


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=slow)])
def test_strides_are_eagers(dynamic):
    image = randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    args = image, randn(4, 5).t(), randn(7, 6)[1:, ::2], randn(1, 4).expand(3, 4)
    assert_as_eager(lambda *xs: [x * 2 for x in xs], args, dynamic=dynamic)


def test_results_alias_as_in_eager():
    def function(x):
        y = x.sin()
        return y, y.t(), x.view(-1), y.clone(), x + 0

    results = assert_as_eager(function, (x := randn(3, 4),))
    y, view, of_input, *others = (one.untyped_storage().data_ptr() for one in results)
    assert (view, of_input) == (y, x.data_ptr())
    assert len({y, of_input, *others}) == 4


@pytest.mark.parametrize("min_bytes", [0, pytest.param(2**16, marks=slow)])
def test_a_static_cache_is_updated(min_bytes, monkeypatch):
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(4, 3))

        def forward(self, x, position):
            before = self.cache.sum(0)
            self.cache[position] = x.sin()
            return self.cache.sum(0) + before

    monkeypatch.setattr(mutations, "MIN_BYTES", min_bytes)
    eager, fast = Cached(), compiled(module := Cached())
    with torch.inference_mode():
        for position in range(3):
            args = randn(1, 3), torch.tensor([position])
            torch.testing.assert_close((fast(*args), module.cache), (eager(*args), eager.cache))


@slow
def test_inputs_that_overlap_are_updated():
    def function(a, b):
        a.add_(1)
        return a.sin() + b

    x = randn(5)
    y = x.clone()
    torch.testing.assert_close((compiled(function)(x[1:], x[:-1]), x), (function(y[1:], y[:-1]), y))


@slow
def test_conditions_complex_numbers_and_literals():
    def function(x, z):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,))
        return y * torch.tensor([1.0, 2, 3]) + (z * z).real + z.conj().imag

    z = randn(3, dtype=torch.complex64)
    assert_as_eager(function, (torch.ones(3), z), (-torch.ones(3), z))


@slow
def test_autocast_packs_the_rounded_weights(regions):
    layer = nn.Linear(8, 16)
    with torch.no_grad(), torch.autocast("cpu"):
        y = assert_as_eager(layer, (randn(3, 8),), tolerance=0.03)
    assert y.dtype == torch.bfloat16
    assert len(regions[0].compiled.plan.inputs) == 1


def test_parameters_and_buffers_are_compiled_in_and_an_index_is_checked(regions):
    class Table(nn.Embedding):
        def forward(self, indices):
            return super().forward(indices) * self.scale

    table = Table(5, 3)
    table.register_buffer("scale", randn(3))
    fast, indices = compiled(table), torch.tensor([4, 0])
    with torch.no_grad():
        torch.testing.assert_close(fast(indices), table(indices))
        for wrong in (5, -1):
            with pytest.raises(IndexError):
                fast(torch.tensor([0, wrong]))
    assert [one.dtype for one in regions[0].compiled.plan.inputs] == ["int64"]


@slow
def test_a_model_trains_to_eagers_loss(regions):
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.2), nn.Linear(8, 3)
    eager = nn.Sequential(*layers)
    module, x, labels = copy.deepcopy(eager), randn(16, 4), torch.arange(16) % 3

    def losses(model):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(30):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()

    got, wanted = list(losses(compiled(module))), list(losses(eager))
    assert got == pytest.approx(wanted, rel=1e-3)
    assert got[-1] < 0.7 * got[0]
    torch.testing.assert_close(module.state_dict(), eager.state_dict(), atol=1e-3, rtol=1e-3)
    assert len(regions) >= 2
    assert all(region.compiled for region in regions)


def test_gradients_pass_through_a_checkpoint_and_a_fallback():
    def function(x):
        return checkpoint(lambda x: foreign(x.sin()).cos(), x, use_reentrant=False)

    x = randn(3, requires_grad=True)
    gradients = (torch.autograd.grad(f(x).sum(), x) for f in (compiled(function), function))
    torch.testing.assert_close(*gradients)


@slow
def test_threads_share_a_module():
    fast, inputs = compiled(lambda x: foreign(x.sin()) * x), list(randn(64, 500))
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(
            list(pool.map(fast, inputs)), [(x.sin() + 1) * x for x in inputs]
        )


def test_the_report_names_each_fallback_and_its_line(capsys, caplog):
    def function(x):
        return foreign(foreign(x * 2))

    with caplog.at_level(logging.INFO, "autotune.torch"):
        compiled(function, options={"explain": True})(randn(3))
    summary, _, row = (text := capsys.readouterr().err).splitlines()
    assert summary.endswith("(inference): 1 call in 1 region with 1 kernel, and 2 in PyTorch")
    line = f"test_backend.py:{function.__code__.co_firstlineno + 1}"
    assert row.split("  ") == [
        "2",
        "",
        "",
        "autotune_tests.foreign",
        line,
        "it is a custom operator",
    ]
    assert text.rstrip() in caplog.messages


@pytest.mark.parametrize("broken", ["region.CompiledGraph", "backend.Partition"])
def test_pytorch_runs_what_fails_to_compile(broken, monkeypatch):
    monkeypatch.setattr(f"autotune.torch.{broken}", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="PyTorch runs .* ZeroDivisionError"):
        assert_as_eager(lambda x: x.view(-1) * x.shape[0], (randn(3, 2),), dynamic=True)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"trials": 3}}, "there is no option 'trials'; there are time and explain"),
        ({"options": {"time": "60"}}, "time must be a number of seconds above 0, not '60'"),
        ({"options": {"time": -1}}, "time must be a number of seconds above 0, not -1"),
        ({"options": {"explain": "yes"}}, "explain must be True or False"),
        ({"mode": "fast"}, "there is no mode 'fast'"),
    ],
)
def test_bad_options(keywords, message):
    with pytest.raises(RuntimeError, match=message):
        compiled(lambda x: x * 2, **keywords)(randn(3))
