"""These helpers compare the `torch.compile` back end with eager PyTorch."""

import copy

from .requirements import framework

torch = framework("torch")


@torch.library.custom_op("autotune_tests::foreign", mutates_args=())
def foreign(x: torch.Tensor) -> torch.Tensor:
    """Stays in PyTorch, whichever operators get a converter."""
    return (x + 1).contiguous()


foreign.register_fake(lambda x: x.new_empty(x.shape))
foreign.register_autograd(lambda _, gradient: gradient)


def compiled(function, **keywords):
    return torch.compile(function, backend="autotune", **keywords)


def assert_as_eager(function, *calls, tolerance=1e-4, **keywords):
    """Checks the results of each call, with their strides, and what it leaves in its arguments."""
    fast = compiled(function, **keywords)
    for args in calls:
        copies = copy.deepcopy(args)
        torch.manual_seed(0)
        got = fast(*args)
        torch.manual_seed(0)
        wanted = function(*copies)
        torch.testing.assert_close((got, args), (wanted, copies), atol=tolerance, rtol=tolerance)
        assert _strides(got) == _strides(wanted)
    return got


def _strides(results):
    if isinstance(results, list | tuple):
        return list(map(_strides, results))
    if not isinstance(results, torch.Tensor) or not results.numel():
        return None
    return [step for step, n in zip(results.stride(), results.shape, strict=True) if n > 1]
