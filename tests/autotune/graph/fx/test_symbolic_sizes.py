"""PyTorch's formulas of sizes become the graph layer's, where they are exactly the same."""

import math

import pytest

from autotune.graph.errors import ModelError
from autotune.graph.sizes import as_dim
from tensorc.runtime import evaluate_dim

from support.requirements import framework

torch = framework("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from autotune.graph.fx.importer import Importer  # noqa: E402


@pytest.fixture(scope="module")
def n():
    x, *_ = make_fx(torch.neg, tracing_mode="symbolic")(torch.ones(7)).graph.nodes
    return x.meta["val"].shape[0]


@pytest.mark.parametrize(
    "size",
    [
        lambda n: (n**2 - 1) // 3 + n % 4,
        lambda n: torch.sym_int(n * 2.0),
        lambda n: torch.sym_int(n * 1.5),
        lambda n: torch.sym_int((n - 9) / 4),
        lambda n: math.floor(torch.sym_float(n) / 3),
        lambda n: math.ceil(n / 4),
        lambda n: math.ceil((n - 9) * 0.25),
    ],
)
def test_a_size_has_pythons_value(size, n):
    importer = Importer()
    dim = as_dim(importer.size(size(n)))
    (name,) = importer.dimensions
    assert [evaluate_dim(dim, {name: at}) for at in range(2, 40)] == list(map(size, range(2, 40)))


def test_a_scale_that_rounds_is_refused(n):
    with pytest.raises(ModelError, match="isn't supported"):
        Importer().size(torch.sym_int(n * 1.1))
