"""An operator repeats a call natively only while it would choose the same kernel."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import autotune
import ops
import registry
import tensorc
from registry import defop
from registry.operator import Operator
from registry.warm_calls import WarmCall
from tensorc import ArgumentError, te
from tensorc.runtime import device_for, to_host
from tensorc.runtime.cpu.kernel import CpuKernel

pytest_plugins = ["support.gpu_fixtures"]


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
    monkeypatch.setattr("registry.warm_calls.MAX_INLINE_CACHES", 2)
    monkeypatch.setattr("registry.warm_calls.MAX_WARM_CALLS", 1)
    op = define()
    for by in (2, 3, 4):
        check(op, by, by=by)
    assert len(op._cache.native) == 2
    planned.clear()
    for by in (3, 4, 2, 2):
        check(op, by, by=by)
    assert len(planned) == 1


def test_threads_get_their_own_kernels_while_the_caches_evict_and_are_renewed(monkeypatch):
    monkeypatch.setattr("registry.warm_calls.MAX_INLINE_CACHES", 2)
    monkeypatch.setattr("registry.warm_calls.MAX_CACHED_PLANS", 2)
    monkeypatch.setattr("registry.warm_calls.MAX_WARM_CALLS", 2)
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


def integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype("f")


def check_forms_of_a_layer(planned, put, device=None):
    forms = [
        lambda x, w, b, r, y: ops.dense(x, w, b, "relu", residual=r),
        lambda x, w, b, r, y: ops.dense(x, w, residual=r, activation="relu", bias=b, out=y),
        lambda x, w, b, r, y: ops.dense(x, w, b, activation="relu", residual=r, out=r),
    ]
    for seed in range(3):
        planned.clear()
        x, w, b, r = (integers(*s, seed=seed) for s in [(2, 3, 8), (5, 8), (5,), (2, 3, 5)])
        for form in forms:
            arrays = put(x), registry.constant(w, device), put(b), put(r.copy()), put(r * 0)
            np.testing.assert_array_equal(to_host(form(*arrays)), (x @ w.T + b).clip(0) + r)
        assert not (seed and planned)


def test_every_form_of_a_call_is_dispatched_once(planned):
    check_forms_of_a_layer(planned, np.asarray)


def test_so_it_is_with_tensors(planned):
    check_forms_of_a_layer(planned, pytest.importorskip("torch").from_numpy)


def test_so_it_is_on_a_gpu(planned, target):
    device = device_for(target)
    check_forms_of_a_layer(planned, partial(tensorc.array, device=device), device)


def test_positional_attrs_tell_warm_calls_apart(planned):
    x, gamma, w = integers(2, 8), integers(8), integers(5, 8)
    for eps in (1.0, 1.0, 9.0, 1.0):
        expected = x / np.sqrt((x * x).mean(1, keepdims=True) + eps) * gamma
        np.testing.assert_allclose(ops.rms_norm(x, gamma, eps), expected, rtol=1e-6)
    assert len(planned) == 3
    for _ in range(2):
        planned.clear()
        np.testing.assert_array_equal(ops.dense(x, w, None), x @ w.T)
        np.testing.assert_array_equal(ops.dense(x, w, None, "relu"), (x @ w.T).clip(0))
        np.testing.assert_array_equal(ops.gemm(x, x.T, out_dtype=np.float32), x @ x.T)
    assert not planned


def test_a_warm_call_refuses_what_a_first_call_does():
    torch = pytest.importorskip("torch")

    x, w, y = integers(2, 3, 8), integers(5, 8), np.zeros((3, 2, 5), "f").transpose(1, 0, 2)
    ops.dense(x, w, out=y.copy())
    with pytest.raises(ArgumentError, match="evenly spaced"):
        ops.dense(x, w, out=y)
    t, out = torch.from_numpy(x), torch.zeros(2, 3, 5)
    for version in (1, 2):
        assert ops.dense(t, w, out=out) is out and out._version == version
    np.testing.assert_array_equal(ops.dense(torch._neg_view(t), w, out=out), -x @ w.T)
    with pytest.raises(ArgumentError, match="requires a gradient"):
        ops.dense(t.clone().requires_grad_(), w, out=out)


def test_what_prepare_does_to_a_call_is_never_skipped(private_catalog):
    def prepare(inputs, out, attrs):
        return (inputs[1], inputs[0], max(inputs[2], 0.0)), attrs

    @defop(name="swapped", options={"prepare": prepare})
    def swapped():
        A, B = (te.placeholder((4,), name=name) for name in "AB")
        by = te.var("by", "float64")
        return [A, B, by, te.compute((4,), lambda i: A[i] - B[i] + by.astype("float32"))]

    one, two, out = np.ones(4, "f"), np.full(4, 2, "f"), np.empty(4, "f")
    calls = [(one, one, 5.0), (one, two, 5.0), (one, two, -5.0)]
    assert [swapped(*args, out=out)[0] for args in calls] == [5, 6, 1]


def test_a_growing_length_is_seldom_dispatched_and_still_gets_its_own_record(planned, monkeypatch):
    a, b, kernels, run = integers(20, 99), integers(99, 24), {}, CpuKernel.call_and_describe
    autotune.tune(ops.gemm, a[:, :70], b[:70], trials=1, progress=False)

    def noting(kernel, args):
        kernels[len(args[1])] = kernel
        return run(kernel, args)

    monkeypatch.setattr(CpuKernel, "call_and_describe", noting)
    planned.clear()
    for K in range(40, 99):
        x = a[:, :K].copy()
        np.testing.assert_array_equal(ops.gemm(x, b[:K]), x @ b[:K])
    assert len(planned) == 4  # at 40 and 41, and at 70 and 71
    assert all(kernels[K] is ops.gemm.kernel(a[:, :K], b[:K]) for K in range(40, 99))
    assert kernels[70] is not kernels[69]
    with pytest.raises(ArgumentError, match="expected shape"):
        ops.gemm(a[:, :50], b[:51])


def test_a_growing_length_gets_the_kernel_for_its_alignment(emulator, monkeypatch):
    used, run = [], WarmCall.run
    monkeypatch.setattr(WarmCall, "run", lambda *args: used.append(args[0].kernel) or run(*args))
    device = tensorc.cuda()
    for K in range(15, 21):
        x, w = tensorc.array(integers(4, K), device), registry.constant(integers(8, K), device)
        ops.dense(x, w), ops.dense(x, w)
        assert used[-1] is ops.dense.kernel(x, w), K


def test_what_prepare_supplies_is_not_taken_for_an_argument_that_was_the_same(private_catalog):
    usual = np.full(3, 10, np.float32)
    options = {"prepare": lambda inputs, out, attrs: ((*inputs, usual)[:2], attrs)}

    @defop(name="shifted", options=options)
    def shifted():
        X, B = te.placeholder((3,), name="X"), te.placeholder((3,), name="B")
        Y = te.compute((3,), lambda i: X[i] + B[i], name="Y")
        return te.create_schedule(Y.op), [X, B, Y]

    assert [shifted(x)[0] for x in (usual, np.ones(3, np.float32))] == [20, 11]


def test_prepare_may_read_an_arrays_values(private_catalog):
    options = {"prepare": lambda inputs, out, attrs: (inputs, {"by": int(inputs[0].max())})}

    @defop(name="by_largest", attrs=["by"], by=[1], options=options)
    def by_largest(by):
        X = te.placeholder((3,), name="X")
        Y = te.compute((3,), lambda i: X[i] * by, name="Y")
        return te.create_schedule(Y.op), [X, Y]

    for out in (None, np.empty(3, np.float32)):
        assert [by_largest(np.full(3, n, np.float32), out=out)[0] for n in (2, 3)] == [4, 9]


def test_a_templates_presets_give_each_shape_its_default(private_catalog):
    @defop(name="copied")
    def copied():
        cfg = registry.get_config()
        cfg.define_knob("lanes", [1, 4])
        cfg.presets = lambda sizes: [{"lanes": 4 if sizes["n"] >= 4 else 1}]
        X = te.placeholder((te.size_var("n"),), name="X")
        Y = te.compute(X.shape, lambda i: X[i], name="Y")
        s = te.create_schedule(Y)
        s[Y].vectorize(s[Y].split(Y.op.axis[0], cfg["lanes"].val)[1])
        return s, [X, Y]

    for n in (3, 9):
        np.testing.assert_array_equal(copied(x := integers(n)), x)
        assert ("<4 x float>" in copied.kernel(x).get_source()) == (n == 9)


def test_a_call_with_several_outputs_is_warm_too(planned):
    op, x = registry.jit(lambda x: (x + 1, x.sum(0)), name="both"), np.ones((2, 3), np.float32)
    out = [np.empty_like(x), np.empty(3, np.float32)]
    earlier, _ = op(x), op(x, out=out)
    planned.clear()
    assert op(2 * x, out=out) is out
    for found, value in ((op(3 * x), 3), (out, 2), (earlier, 1)):
        assert (found[0] == value + 1).all() and (found[1] == 2 * value).all()
    assert not planned
    with pytest.raises(ArgumentError):
        op(x, out=out[::-1])
