"""A resize has eager's gradient, from eager's kernel wherever that can be traced."""

import pytest

from support.torch_compile import compiled, torch

pytest_plugins = ["support.region_fixtures"]
pytestmark = pytest.mark.usefixtures("regions")
slow = pytest.mark.slow


def assert_gradient_as_eager(shape, options, **keywords):
    def function(x):
        return torch.nn.functional.interpolate(x, **options).mul_(2)

    x = torch.randn(shape, requires_grad=True)
    got, wanted = compiled(function, options={"explain": True}, **keywords)(x), function(x)
    weights = torch.randn_like(wanted)
    results = [(y, *torch.autograd.grad(y, x, weights)) for y in (got, wanted)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (2, {"scale_factor": 2}),
        pytest.param(2, {"scale_factor": (1.7, 0.7), "mode": "bilinear"}, marks=slow),
        pytest.param(2, {"size": (9, 4), "mode": "bicubic", "align_corners": True}, marks=slow),
        pytest.param(
            1, {"scale_factor": 1.7, "mode": "linear", "recompute_scale_factor": True}, marks=slow
        ),
        pytest.param(3, {"size": 5}, marks=slow),
    ],
)
def test_a_gradient_is_not_scattered(rank, options, capsys):
    assert_gradient_as_eager((2, 3, 5, 6, 4)[: rank + 2], options)
    assert "aten.upsample_" in capsys.readouterr().err


@slow
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_dynamic_resize_has_a_gradient_too(mode):
    assert_gradient_as_eager((2, 3, 5, 6), {"scale_factor": 2, "mode": mode}, dynamic=True)
