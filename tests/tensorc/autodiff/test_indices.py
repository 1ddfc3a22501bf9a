"""Reads at any indices have the right gradient, and those with an inverse have a cheap one."""

import random

import numpy as np
import pytest

import tensorc
from tensorc import TensorcError, nn, te
from tensorc import numpy as tnp
from tensorc.autodiff.forward import producers_first
from tensorc.frontend import ComputeOp
from tensorc.schedules import Contraction

from support.gradients import Differentiated, check, gradient, normal


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def windows(x):
    k = te.reduce_axis((0, 3))
    return te.compute((x.shape[0] - 5) // 2 + 1, lambda i: te.sum(x[2 * i + 2 * k] ** 2, k))


def clamped(x):
    n = x.shape[0]
    return te.compute(n + 4, lambda i: te.sin(x[te.max(te.min(i - 2, n - 1), 0)]))


def stretched(x, y):
    """Reads `y` as if its length may be 1, in two ways."""
    n = y.shape[0]
    return te.compute(
        x.shape, lambda i: x[i] * y[te.if_then_else(n == 1, 0, i % n)] * y[i % n * te.min(n - 1, 1)]
    )


def reshaped(x):
    a, b, c = x.shape
    return tnp.sin(tnp.reshape(tnp.transpose(tnp.reshape(x, (c, a * b))), (b, c * a)))


VIEWS = {
    "slices": (lambda x: tnp.sin(tnp.getitem(x, np.s_[::-2, 1::3])), (9, 10)),
    "diagonal": (lambda x: tnp.sin(tnp.diagonal(x, 1)), (9, 9)),
    "reshapes": (reshaped, (4, 5, 6)),
    "repeats": (lambda x: tnp.sin(tnp.tile(tnp.repeat(x, 3, 0), (1, 2))), (9, 10)),
    "pads": (lambda x: tnp.sin(tnp.pad(tnp.pad(x, 2, "edge"), 1, "reflect")), (9, 10)),
    "joins": (lambda x: tnp.concatenate([tnp.sin(x), tnp.roll(x, 2, 1)], 1), (9, 10)),
    "windows": (windows, (60,)),
    "clamps": (clamped, (60,)),
    "cumsum": (lambda x: tnp.sin(tnp.cumsum(x)), (600,)),
}


@pytest.mark.parametrize("is_static", [False, *slow(True)])
@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_inverted(name, is_static):
    function, shape = VIEWS[name]
    found = check(function, normal(*shape), is_static=is_static)
    forward = [op for op in producers_first([found.output]) if isinstance(op, ComputeOp)]
    assert found.work() <= 8 * max(found.work(forward), np.prod(shape))


@pytest.mark.parametrize("length", [1, 5])
def test_a_length_may_broadcast_when_the_kernel_runs(length):
    found = Differentiated(stretched, normal(7), normal(5))
    found.sizes["n5"] = length
    x, y = normal(7), normal(length)
    expected = np.bincount(at := np.arange(7) % length, 2 * x * y[at])
    np.testing.assert_allclose(found(x, y)[2], expected)


def test_an_index_with_no_inverse_is_searched_for():
    check(lambda x: te.compute((3, 3), lambda i, j: te.sin(x[i * j + i * i])), normal(9))


@pytest.mark.slow
def test_a_range_may_depend_on_the_element_or_on_data():
    def triangle(x):
        def element(i):
            k = te.reduce_axis((i // 2, i + 1))
            return te.sum(x[k] * x[i - k], k)

        return te.compute(x.shape, element)

    def sparse(values, x, starts, columns):
        def element(i):
            k = te.reduce_axis((starts[i], starts[i + 1]))
            return te.sum(values[k] * x[columns[k]], k)

        return te.compute(starts.shape[0] - 1, element)

    check(triangle, normal(7))
    check(sparse, normal(6), normal(3), np.int32([0, 2, 2, 5]), np.int32([0, 2, 1, 2, 2, 0]))


@pytest.mark.parametrize(
    "attrs",
    [
        {"padding": 1},
        {"stride": 2, "padding": 1},
        {"dilation": 2, "padding": 2, "groups": 2},
        {"stride": (3, 1), "layout": "NHWC"},
    ],
)
@pytest.mark.slow
def test_a_convolutions_gradients_are_contractions(attrs):
    x, w = normal(2, 4, 7, 6), normal(6, 4 // attrs.get("groups", 1), 3, 3)
    if "layout" in attrs:
        x, w = x.transpose(0, 2, 3, 1).copy(), w.transpose(2, 3, 1, 0).copy()
    found = check(lambda x, w: nn.conv2d(x, w, **attrs), x, w, is_static=True)
    sums = [op for op in found.stages if op.reduce_axis]
    assert [Contraction.of(te.Stage(op)).is_sum_of_products for op in sums] == [True, True]
    assert found.work(sums) <= 3.5 * found.work([found.output.op.input_tensors[0].op])


@pytest.mark.slow
def test_a_convolution_and_pools_of_any_size():
    def layers(x, w):
        image = nn.max_pool2d(nn.conv2d(x, w, stride=2, padding=1), 3, 2, 1)
        return nn.avg_pool2d(image, 2, 1, 1, count_include_pad=False)

    check(layers, normal(2, 2, 9, 8), normal(4, 2, 3, 3))


@pytest.mark.slow
def test_attention_with_grouped_heads():
    q, k, v = normal(1, 4, 3, 5), normal(1, 2, 6, 5), normal(1, 2, 6, 7)
    found = check(lambda *x: nn.attention(*x, causal=True), q, k, v, normal(3, 6))
    assert not [op for op in found.stages if "ties" in op.name]
    products = [Contraction.of(te.Stage(op)) for op in found.stages if op.reduce_axis]
    assert [one.is_sum_of_products for one in products if one and one.rows] == [True] * 6


@pytest.mark.parametrize(("rows", "shape"), [(5, (3, 4)), (3, (20,)), (30, (2,))])
def test_an_embedding_adds_the_rows_of_repeated_indices(rows, shape):
    indices = np.random.default_rng(0).integers(-rows, rows, shape)
    check(lambda table, at: tnp.sin(nn.take(table, at)), normal(rows, 9), indices)


def test_a_large_embedding_is_sorted_and_not_compared_for_each_column():
    rows, points, width = 5000, 1000, 512
    found = Differentiated(nn.take, np.empty((rows, width)), np.empty(points, int))
    assert found.work() < 2 * rows * (points + 2 * width)


@pytest.mark.slow
def test_gathers_by_several_indices_and_along_an_axis():
    first, second = np.array([[0, 2, 2], [1, 2, -1]]), np.array([1, 3, 3])
    check(lambda x, i, j: tnp.getitem(x, (i, slice(None), j)), normal(3, 8, 4), first, second)
    check(lambda x, i: tnp.take_along_axis(x, i, 1), normal(2, 5), first)
    check(lambda x, i, j: tnp.take(tnp.take(x, i, 1), j), normal(2, 5), first, second)


def test_an_index_that_is_out_of_range_fails():
    found = Differentiated(nn.take, normal(3, 4), np.array([0, 1]))
    schedule = te.create_schedule(found.gradients[0].op)
    kernel = tensorc.build(schedule, [*found.inputs, found.seed, *found.gradients])
    with pytest.raises(TensorcError, match="out of bounds"):
        kernel(normal(3, 4), np.array([0, 3]), normal(2, 4), np.empty((3, 4)))


def test_a_guarded_gather_ignores_the_indices_that_it_skips():
    def picked(x, labels):
        return te.compute(
            labels.shape, lambda i: te.if_then_else(labels[i] >= 0, x[i, labels[i]], 0)
        )

    assert gradient(picked, normal(2, 3), [-100, 1]).tolist() == [[0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("sizes", [{"n2": 0}, {"n3": 0}, {"n4": 0}])
def test_sizes_may_be_zero(sizes):
    def function(x, w, b):
        return tnp.tanh(tnp.add(tnp.matmul(tnp.repeat(x, 2, 0), w), b))

    found = Differentiated(function, normal(2, 3), normal(3, 4), normal(4))
    found.sizes |= sizes
    x, w, b = (np.zeros(found.shape(tensor)) for tensor in found.inputs)
    _, dx, dw, db = found(x, w, b)
    assert not dx.any() and not dw.any() and (db == 2 * len(x)).all()


def random_reads(rng):
    """Returns a sum of products of two reads at random indices, which may depend on data."""

    def function(x, y, keys):
        sizes = [*x.shape, y.shape[0], 2, 3, 4]
        steps = [te.reduce_axis((rng.choice([0, 1]), rng.choice(sizes))) for _ in range(2)]
        steps = steps[: rng.randrange(3)]

        def index(axes, depth):
            if not depth or rng.random() < 0.15:
                return rng.choice(axes)
            a, b, n = index(axes, depth - 1), index(axes, depth - 1), rng.choice(sizes)
            forms = [a + b, a * n + b, a - b, n - 1 - a, a + 1, a * 2, a // n, a % n, a // n, a % n]
            return rng.choice([*forms, te.min(a, b + 1), te.max(a - 1, 0), a * b, keys[a % 7]])

        def read(tensor, axes):
            at = [index(axes, rng.randrange(4)) for _ in tensor.shape]
            inside = [(i >= 0) & (i < n) for i, n in zip(at, tensor.shape, strict=True)]
            inside += [index(axes, 1) == index(axes, 1)] * (rng.random() < 0.1)
            return te.if_then_else(te.all(*inside), tensor[at], 1)

        def element(i, j):
            term = read(x, [i, j, *steps]) * read(y, [i, j, *steps])
            return te.sum(term, steps) if steps else term

        return te.compute(rng.choices([*sizes, x.shape[0] * x.shape[1]], k=2), element)

    return function


@pytest.mark.parametrize("seed", [126, *slow(*range(40))])
def test_random_indices(seed):
    rng, keys = random.Random(seed), np.int32([3, 0, 0, 5, -1, 2, 1])
    is_static = rng.random() < 0.3
    arrays = normal(5, 6), normal(9), keys
    found = Differentiated(random_reads(rng), *arrays, is_static=is_static)
    for lengths in [(5, 6, 9), *[rng.choices(range(5), k=3) for _ in range(3 * (not is_static))]]:
        found.sizes |= zip(("n5", "n6", "n9"), lengths, strict=True)
        found.check(normal(*lengths[:2]), normal(lengths[2]), keys)
