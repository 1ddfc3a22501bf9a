"""The plain computes of the normalizations mean what the operators' references do."""

import numpy as np
import pytest

import ops
import tensorc
from tensorc import DefinitionError, nn, te

from support.configs import normal


@pytest.mark.parametrize(
    ("name", "count", "attrs"), [("softmax", 1, {"axis": 0}), ("layer_norm", 3, {"eps": 0.25})]
)
def test_a_compute_agrees_with_its_operators_reference(name, count, attrs):
    M, N = te.size_var("M"), te.size_var("N")
    inputs = [te.placeholder(shape) for shape in [(M, N), (N,), (N,)][:count]]
    Y = getattr(nn, name)(*inputs, **attrs)
    arrays, y = [normal(4, 9) + 100, normal(9), normal(9)[::-1]][:count], np.empty((4, 9), "f")
    tensorc.build(te.create_schedule(Y.op), [*inputs, Y])(*arrays, y)
    expected = getattr(ops, name).templates[0].reference(*arrays, **attrs)
    np.testing.assert_allclose(y, expected, atol=1e-4)


def test_integers_are_refused():
    with pytest.raises(DefinitionError, match="softmax takes floats"):
        nn.softmax(te.placeholder((3,), "int32"))
