"""Memory stays flat over many calls, and over a stream of new shapes."""

import gc
import itertools
import sys

import numpy as np
import psutil
import pytest

from support.call_paths import ALL_CALL_PATHS, ON_CPU, call_path_fixture, on_call_paths  # noqa: F401
from support.tiny_operators import mirror

ONE = np.ones((), "float32")
MAX_COLLECTIONS = 200


@pytest.fixture(autouse=True)
def without_earlier_garbage():
    """Earlier tests may leave IR a thousand levels deep, and each level takes a collection."""
    gc.freeze()
    yield
    gc.unfreeze()


def assert_flat(call, warm_up, count):
    """Fails on a leak of one object a call, or of 8 bytes a call over a million calls."""

    def after(calls):
        for _ in range(calls):
            call()
        sys._clear_type_cache()  # it keeps up to 4,096 names, which each `match` makes anew
        for _ in range(MAX_COLLECTIONS):  # an interned node keeps its children for one more pass
            if not gc.collect():
                break
        return np.array([sys.getallocatedblocks(), psutil.Process().memory_info().rss])

    start = after(warm_up)
    objects, resident = after(count) - start
    assert objects < min(count // 2, 5000) and resident < 6 << 20


def one_shape(function):
    x, y = np.ones((2, 1, 3), "float32")
    return lambda: function(x, ONE, out=y)


def new_shapes(function):
    x, y = np.ones((2, 250_000), "float32")
    shapes = itertools.product(range(1, 500), repeat=2)

    def call():
        m, n = next(shapes)
        function(x[: m * n].reshape(m, n), ONE, out=y[: m * n].reshape(m, n))

    return call


@on_call_paths(
    ["kernel", *[pytest.param(name, marks=pytest.mark.slow) for name in ("operator", "loader")]]
)
def test_a_million_calls_leak_nothing(call_path):
    assert_flat(one_shape(call_path(mirror)), 10, 1_000_000)


@pytest.mark.parametrize("count", [2000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_calls_that_allocate_and_copy_leak_nothing(count):
    x = np.ones((3, 2), "float32").T
    assert_flat(lambda: mirror(x, ONE), 10, count)


@on_call_paths(ON_CPU)
def test_new_shapes_keep_memory_flat(call_path, monkeypatch, request):
    monkeypatch.setattr("registry.warm_calls.MAX_CACHED_PLANS", 64)
    monkeypatch.setattr("registry.warm_calls.MAX_WARM_CALLS", 64)
    mirror.reload()  # which makes a cache of that size
    remembered = 1024 if request.node.callspec.params["call_path"] == "loader" else 64
    assert_flat(new_shapes(call_path(mirror)), remembered + 64, 500)


@pytest.mark.slow
@on_call_paths(ALL_CALL_PATHS)
def test_new_shapes_keep_memory_flat_at_the_real_cache_sizes(call_path):
    assert_flat(new_shapes(call_path(mirror)), 5000, 10_000)
