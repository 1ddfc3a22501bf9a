"""An operator repeats a call natively only while it would choose the same kernel."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotune
import ops
import registry
import tensorc
from registry import defop
from registry.operator import Operator
from tensorc import ArgumentError, te


@pytest.fixture
def planned(monkeypatch):
    """Gains an item for each call that Python resolves."""
    calls, plan = [], Operator._plan
    monkeypatch.setattr(Operator, "_plan", lambda *args: calls.append(1) or plan(*args))
    yield calls
    tensorc.set_num_threads(None)


def define(output_first=False):
    @defop(name="scale", attrs=["by"], by=[2, 3])
    def scale(by):
        X = te.placeholder((te.size_var("n"),), name="X")
        Y = te.compute(X.shape, lambda i: X[i] * by, name="Y")
        return te.create_schedule(Y.op), [Y, X] if output_first else [X, Y]

    return scale


def check(op, factor=2, **attrs):
    x, y = np.arange(5, dtype=np.float32), np.zeros(5, np.float32)
    assert op(x, out=y, **attrs) is y
    np.testing.assert_array_equal(y, np.arange(5) * factor)


def test_arrays_that_are_passed_by_name_take_the_native_path_in_their_order(planned):
    @registry.jit
    def minus(a, b):
        return a - b

    x, y = np.full(3, 5.0), np.ones(3)
    assert minus(b=x, a=x)[0] == 0 and minus(b=y, a=x)[0] == 4
    planned.clear()
    assert [minus(x, b=b)[0] for b in (y, x, y)] == [4, 0, 4] and len(planned) == 1


def test_each_value_of_an_attr_is_resolved_once(planned):
    op = define()
    for _ in range(3):
        check(op)
        check(op, 3, by=3)
    assert len(planned) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda op: tensorc.set_num_threads(3),
        lambda op: registry.use_database(None),
        lambda op: autotune.tune(op, np.ones(5, np.float32), trials=1),
        lambda op: op.add(op.templates[0]),
    ],
    ids=["threads", "database", "tune", "template"],
)
def test_a_change_makes_it_choose_again(planned, change):
    op = define()
    check(op)
    change(op)
    planned.clear()
    check(op)
    check(op)
    assert len(planned) == 1


def test_an_output_that_comes_first_is_not_taken_for_an_input():
    op = define(output_first=True)
    check(op)
    check(op)


def test_other_forms_of_a_warm_call():
    a, b, c = np.random.default_rng(0).integers(9, size=(3, 4, 4)).astype(np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(ops.gemm(a, b, out=c), a @ b)
        np.testing.assert_array_equal(ops.gemm(a, b, True, out=c), a.T @ b)
        np.testing.assert_array_equal(ops.gemm(a.T, b, out=c), a.T @ b)
        np.testing.assert_array_equal(ops.gemm(a, b, out=[c])[0], a @ b)
        np.testing.assert_array_equal(ops.gemm(a, b), a @ b)
        expected = c @ b
        np.testing.assert_array_equal(ops.gemm(c, b, out=c), expected)
        with pytest.raises(ArgumentError):
            ops.gemm(a, b, out=c[:3])
        with pytest.raises(ArgumentError):
            ops.gemm(a, out=c)


def test_the_inline_caches_are_bounded_and_an_evicted_one_is_made_again(planned, monkeypatch):
    monkeypatch.setattr("registry.operator.MAX_INLINE_CACHES", 2)
    op = define()
    for by in (2, 3, 4):
        check(op, by, by=by)
    assert len(op._cache.native) == 2
    planned.clear()
    for by in (3, 4, 2, 2):
        check(op, by, by=by)
    assert len(planned) == 1


def test_threads_get_their_own_kernels_while_the_caches_evict_and_are_renewed(monkeypatch):
    monkeypatch.setattr("registry.operator.MAX_INLINE_CACHES", 2)
    monkeypatch.setattr("registry.operator.MAX_CACHED_PLANS", 2)
    op = define()

    def call(step):
        if step % 100 == 0:
            op.reload()
        elif step % 50 == 0:
            registry.use_database(None)
        check(op, 2 + step % 4, by=2 + step % 4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(300)))


def test_a_reloaded_operator_frees_its_variants_and_inline_caches():
    op, x = define(), np.ones(5, np.float32)
    check(op)
    (context,) = op._cache.native
    held = op.resolve_call([x], None, {})[0], op.kernel(x), op._cache._inline_cache(context)
    references, native = list(map(weakref.ref, held)), op._cache.native
    del held
    op.reload()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3 and not native


def test_attrs_that_are_equal_but_of_other_types_are_other_variants():
    op, x = define(), np.ones(1, np.float32)
    values = [op.resolve_call([x], None, {"by": by})[0].params["by"] for by in (1, True, 1.0)]
    assert list(map(type, values)) == [int, bool, float]
