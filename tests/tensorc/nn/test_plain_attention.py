"""These test attention as a plain compute."""

import numpy as np
import pytest

import tensorc
from tensorc import DefinitionError, nn, te

from support.attention import expected, holed_mask, operands


@pytest.mark.parametrize("mask_dtype", ["bool", "float64"])
def test_it_agrees_with_the_operators_reference(mask_dtype):
    arrays = *operands(2, 4, 2, 7, 5, 8, 3), holed_mask((2, 1, 7, 5), mask_dtype)
    if mask_dtype != "bool":
        arrays[3][0, 0, -1] = np.finfo(mask_dtype).min  # which float32 would round to -inf
    symbols = {5: te.size_var("N"), 7: te.size_var("M"), 8: te.size_var("D")}
    inputs = [te.placeholder([symbols.get(n, n) for n in x.shape], x.dtype) for x in arrays]
    Y, y = nn.attention(*inputs, causal=True), np.empty((2, 4, 7, 3), np.float32)
    tensorc.build(te.create_schedule(Y.op), [*inputs, Y])(*arrays, y)
    np.testing.assert_allclose(y, expected(*arrays, causal=True), atol=1e-6)


@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 7, 8), (2, 5, 8), (2, 5, 8)],
        [(1, 3, 7, 8), (1, 2, 5, 8), (1, 2, 5, 8)],
        [(1, 4, 7, 8), (1, 2, 5, 8), (1, 2, 6, 8)],
        [(1, 4, 7, 8), (1, 2, 5, 8), (1, 2, 5, 8), (7, 6)],
        [(1, 4, 7, 8), (1, 2, te.size_var("N"), 8), (1, 2, te.size_var("L"), 8)],
    ],
)
def test_shapes_that_do_not_go_together_are_refused(shapes):
    with pytest.raises(DefinitionError, match="attention"):
        nn.attention(*map(te.placeholder, shapes))
