"""Views, against NumPy's own strides."""

import numpy as np
import pytest

from autotune.graph import shapes
from autotune.graph.ir import placeholder, walk
from autotune.graph.views import find_views, undone
from tensorc import ir


def views_of(node):
    views = []
    for one in walk([node]):
        views = find_views(one, views)
    return views


def elements(view, base):
    flat = np.ravel(base)[view.offset :]
    return np.lib.stride_tricks.as_strided(flat, view.shape, [n * 8 for n in view.strides])


def random_step(rng, node, array):
    axis, kind = int(rng.integers(array.ndim)), rng.integers(4)
    if kind == 0:
        axes = rng.permutation(array.ndim).tolist()
        return shapes.transpose(node, axes), array.transpose(axes)
    if kind == 1:
        start, step = int(rng.integers(array.shape[axis])), int(rng.choice([1, 1, 2, -1]))
        picked = array[(slice(None),) * axis + (slice(start, None, step),)]
        return shapes.narrow(node, axis, start, picked.shape[axis], step), picked
    if kind == 2:
        shape = [2 if length == 1 else length for length in array.shape]
        return shapes.broadcast_to(node, shape), np.broadcast_to(array, shape)
    shape = [*array.shape[:axis], *[[-1], [1, -1], [2, -1]][rng.integers(3 - len(array) % 2)]]
    shape = shape if np.prod(array.shape[axis:]) % 2 == 0 else [-1, 1]
    return shapes.reshape(node, shape), array.reshape(shape)


def test_a_chain_is_a_view_just_where_it_is_one_in_numpy():
    rng, base = np.random.default_rng(0), np.arange(96).reshape(2, 4, 12)
    for _ in range(500):
        node = x = placeholder("x", "int64", base.shape)
        array = base
        for _ in range(4):
            node, array = random_step(rng, node, array)
        view = views_of(node)[0]
        if view.base is x:
            assert np.array_equal(elements(view, base), array)
            assert view.is_dense == (array.flags.c_contiguous and np.shares_memory(array, base))
            assert not view.is_whole or np.array_equal(array.ravel(), base.ravel())
        else:
            is_reversed = any(-1 in one.attrs.get("steps", ()) for one in walk([node]))
            assert is_reversed or not np.shares_memory(array, base)


def test_heads_are_a_view_at_any_batch_and_length():
    B, S = ir.Var.new("B"), ir.Var.new("S")
    x = placeholder("x", "float32", (B, S, 96))
    heads = shapes.reshape(shapes.narrow(x, 2, 32, 32), (B, S, 4, 8))
    view = views_of(shapes.transpose(heads, (0, 2, 1, 3)))[0]
    assert (view.base, view.offset, view.strides) == (x, 32, (S * 96, 8, 96, 1))


@pytest.mark.parametrize("last", [(3, 8), (24,), (4, 6)])
def test_a_chain_is_undone(last):
    x, array = placeholder("x", "int64", (2, 3, 4)), np.arange(24).reshape(2, 3, 4)
    chain = list(walk([shapes.reshape(shapes.transpose(x, (1, 0, 2)), last)]))
    assert np.array_equal(elements(undone(chain), array.transpose(1, 0, 2)), array)
