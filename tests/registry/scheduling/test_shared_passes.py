"""Stages that read the same rows share one pass over memory, and are right at every size."""

import numpy as np
import pytest

from registry import constant, grad, jit
from registry.space import Config
from tensorc import Target

from support.finite_differences import floats

HINT = 1024  # for every size


@jit
def normalized(x, w, b):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1) * w + b


def gradients_of_normalized(x, w, b, dy):
    scale = (np.mean(x * x, -1, keepdims=True) + 1) ** -0.5
    dx = dy * w * scale - x * scale**3 * np.mean(dy * w * x, -1, keepdims=True)
    rows = tuple(range(x.ndim - 1))
    return dx, (dy * x * scale).sum(rows), dy.sum(rows)


def for_large_sizes(op, *args, **knobs):
    """Returns the decisions of a schedule that is made for large sizes, and its kernel for any."""
    variant, sizes = op.resolve_call(args, None, {})
    hints = dict.fromkeys(sizes, HINT)
    values = variant.default_values(variant.default.template, hints) | knobs
    instance = variant.default.template.run(variant.params, Target(), Config(values, sizes=hints))
    decisions = {stage.op.name: text for stage, text in instance.config.decisions.items()}
    return decisions, instance.compile().kernel()


@pytest.mark.parametrize(
    "shapes",
    [
        [(131, 70), (3, 5), (64, 64), (0, 3), (2, 2)],
        pytest.param([(3, 50, 70), (40, 2, 3), (2, 0, 3)], marks=pytest.mark.slow),
    ],
)
def test_column_sums_and_the_rows_beside_them_take_one_pass(shapes):
    def arguments(shape):
        return floats(*shape), floats(shape[-1]), floats(shape[-1], seed=1), floats(*shape, seed=2)

    decisions, kernel = for_large_sizes(grad(normalized), *arguments(shapes[0]))
    [host] = [name for name, text in decisions.items() if text.endswith("rows at a time")]
    assert decisions["out0"].startswith(f"fused into each tile of {host}")
    assert decisions["sqrt"].startswith(f"fused into each tile of {host}")
    for args in map(arguments, shapes):
        expected = gradients_of_normalized(*args)
        found = [np.full_like(one, np.nan) for one in expected]
        kernel(*args, *found)
        for one, right in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, right, atol=1e-11)


def test_a_sum_may_read_the_output_and_constants():
    @jit
    def both(x, y):
        return np.exp(x) + y, np.sum(x, 0) * 2 + y[0], np.tanh(x), np.sum(np.tanh(x), 0)

    x, y = floats(515, 520), floats(515, 520, seed=1)
    assert "rows at a time" in both.explain(constant(x), y)
    for found, expected in zip(both(constant(x), y), both.__wrapped__(x, y), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-11)


def test_an_output_that_needs_the_sums_comes_after_them():
    centred = jit(lambda x: x - x.mean(0))
    assert "rows at a time" not in centred.explain(floats(515, 520))


def test_a_loss_takes_each_row_once():
    @jit
    def loss(x):
        peak = x.max(-1)
        return np.mean(np.log(np.exp(x - peak[:, None]).sum(-1)) + peak)

    decisions, kernel = for_large_sizes(loss, floats(3, 4))
    [terms] = [name for name in decisions if name.endswith(".terms")]
    assert decisions["max"].startswith(f"fused into each tile of {terms}")
    for x in (floats(37, 70), floats(2, 3)):
        kernel(x, found := np.empty(()))
        np.testing.assert_allclose(found, loss.__wrapped__(x))
