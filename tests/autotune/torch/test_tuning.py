"""The graphs and the regions of a compiled module share one budget."""

from types import SimpleNamespace

import pytest

from autotune.model import tuning as model_tuning
from autotune.tuner.budget import Budget
from registry.store import Store

from support.torch_compile import assert_as_eager, compiled, foreign, torch

# isort: split
from autotune.torch import tuning

pytest_plugins = ["support.region_fixtures", "support.tuning_fixtures"]
pytestmark = pytest.mark.usefixtures("regions")


@pytest.fixture
def budgets(monkeypatch):
    """Holds the seconds that each region is given, which it then takes by a mock clock."""
    given = []

    def tune(compiled, budget, *_):
        given.append(budget.seconds)
        return model_tuning.Tuned(compiled)

    monkeypatch.setattr(tuning, "tune", tune)
    monkeypatch.setattr(tuning, "time", SimpleNamespace(monotonic=lambda: sum(given)))
    return given


def test_a_light_graph_leaves_the_time_to_a_heavy_one_whose_layers_are_tuned_once(budgets):
    def function(small, large):
        small = small * 2
        torch._dynamo.graph_break()
        return small, foreign(foreign(large * 2) * 2)

    compiled(function, options={"time": 30})(torch.ones(3), torch.ones(2**20))
    assert budgets == pytest.approx([1, 29 * 2 / 3])


def test_modules_with_one_dict_of_options_each_have_the_budget(budgets):
    options = {"time": 30}
    compiled(lambda x: x * 2, options=options)(torch.ones(3))
    compiled(lambda x: 2 * x, options=options)(torch.ones(3))
    assert budgets == pytest.approx([20, 20])


def test_a_module_works_though_tuning_fails(monkeypatch):
    monkeypatch.setattr(tuning, "tune", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="wasn't tuned, as that raised ZeroDivisionError"):
        assert_as_eager(lambda x: x * 2, (torch.ones(3),), mode="max-autotune")


def test_regions_that_would_get_too_little_time_get_none():
    assert tuning._divided(60, {"a": 1, "b": 20, "c": 10}) == {"b": 40, "c": 20}


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_tuning_stores_records_that_the_region_then_runs(regions, monkeypatch):
    monkeypatch.setattr(model_tuning, "Budget", lambda *_, **__: Budget(1, None))
    monkeypatch.setattr(model_tuning, "reject", lambda *_: None)
    monkeypatch.setattr("autotune.model.comparing.MAX_ROUNDS", 2)
    layer = torch.nn.Linear(8, 16)
    with torch.no_grad():
        assert_as_eager(layer, *[(torch.randn(4, 8),)] * 2, options={"time": 600})
    with Store() as store:
        (workload,) = store.workloads()
    (step,) = regions[0].compiled.program.steps
    assert (workload.op, step.kernels[0].choice.record.workload) == ("dense", workload)
