"""A plugin for the tests of the `torch.compile` back end."""

import warnings

import pytest

from .requirements import framework


@pytest.fixture
def regions(monkeypatch):
    """Holds each region that the test makes. One that fails to compile is an error."""
    torch = framework("torch")
    from autotune.torch.region import Region

    made, init = [], Region.__init__
    monkeypatch.setattr(Region, "__init__", lambda self, *a: made.append(self) or init(self, *a))
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        yield made
    torch.compiler.reset()
