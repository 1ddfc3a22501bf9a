"""A constant is packed once for every shape and config, and can't be changed."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import ops
import tensorc
from registry import constant, defop, jit, use_database
from registry.errors import OperatorError
from registry.operator import Operator
from tensorc import ArgumentError, Target, te
from tensorc.runtime import device_for, to_host
from tensorc.runtime.constant import STAND_IN, TOKEN, VALUES
from tensorc.runtime.packer import Packer

from support.constant_operators import layer
from support.forks import in_a_fork

pytest_plugins = ["support.gpu_fixtures"]


def integers(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 3, shape).astype(dtype)


def packed_copies(c):
    return [array for key, array in c.table.items() if key not in (TOKEN, VALUES, STAND_IN)]


@pytest.fixture
def packings(monkeypatch):
    """Lists the runs of packing kernels."""
    runs, pack = [], Packer.pack
    monkeypatch.setattr(Packer, "pack", lambda *a, **kw: runs.append(1) or pack(*a, **kw))
    return runs


def test_every_length_and_config_shares_one_packed_copy(packings):
    W = constant(w := integers(13, 20))
    for M in (1, 7, 40):
        np.testing.assert_array_equal(layer(x := integers(M, 20), W), x @ w.T)
    variant, sizes = layer.resolve_call([x, W], None, {})
    other = replace(variant.default, values={"rows": 2})
    variant.compiled(other, sizes).kernel()(x, W, y := np.empty((40, 13), "f"))
    np.testing.assert_array_equal(y, x @ w.T)
    assert len(packings) == 1 and [one.shape for one in packed_copies(W)] == [(2, 20, 8)]


def test_a_constant_has_its_own_variant_and_template():
    x, w = integers(3, 20), integers(13, 20)
    variant, _ = layer.resolve_call([x, constant(w)], None, {})
    assert variant.params == {"dtype": "float32", "constant": ("W",)}
    assert list(variant.templates) == ["panels"]
    assert list(layer.resolve_call([constant(x), w], None, {})[0].templates) == ["in_place"]
    values = {"M": 3, "K": 20, "N": 13}
    assert layer.resolve_sizes(values | {"constant": ["W"]}, Target())[0] is variant
    assert "constant" not in layer.resolve_sizes(values | {"constant": []}, Target())[0].params
    with pytest.raises(ArgumentError, match="no input 'Y' to be constant; it has X, W"):
        layer.resolve_sizes(values | {"constant": ["Y"]}, Target())
    text = layer.explain(constant(x), constant(w))
    assert "constant: computed once: panels; read as given: X" in text


@pytest.mark.parametrize(
    ("size", "error"), [("n", "compute different things"), ("m", "size names")]
)
def test_a_template_for_constants_must_agree_with_the_plain_one(size, error, private_catalog):
    def times(factor, size):
        W = te.placeholder((te.size_var(size),), name="W")
        return [W, te.compute(W.shape, lambda i: W[i] * factor)]

    @defop(name="times")
    def plain():
        return times(2, "n")

    @defop(name="times", options={"constant": ["W"]})
    def wrong():
        return times(3, size)

    with pytest.raises(OperatorError, match=error):
        wrong(constant(np.ones(4, "f")))


def test_a_warm_call_is_native_for_any_constant_of_that_shape(monkeypatch):
    x, weights = integers(3, 20), [integers(13, 20, seed=seed) for seed in range(3)]
    constants, out = list(map(constant, weights)), np.empty((3, 13), "f")
    for W in constants:
        layer(x, W), layer(x, W, out=out)
    monkeypatch.setattr(Operator, "_call_in_python", lambda *_: "in Python")
    for w, W in zip(weights, constants, strict=True):
        np.testing.assert_array_equal(layer(x, W), x @ w.T)
        np.testing.assert_array_equal(layer(x, W, out=out), x @ w.T)
    for unlike in [weights[0], constant(integers(14, 20)), object()]:
        assert layer(x, unlike, out=out) == "in Python"
    np.testing.assert_array_equal(layer(x, constant(-w), out=out), x @ -w.T)  # not yet packed


def test_a_kernel_packs_a_plain_array_on_each_call():
    x, w, y = integers(3, 20), integers(13, 20), np.empty((3, 13), "f")
    kernel = layer.kernel(x, constant(w))
    for _ in range(2):
        w += 1
        for given in (w, constant(w)):
            kernel(x, given, y)
            np.testing.assert_array_equal(y, x @ w.T)
    with pytest.raises(ArgumentError, match=r"expected 3 arguments \(X, W, Y\)"):
        kernel(x, w)
    with pytest.raises(ArgumentError, match="expected dtype float32"):
        kernel(x, constant(w.astype("d")), y)


def test_nothing_can_change_a_constant():
    x, w = integers(13, 20), integers(20, 13).T
    expected, W = x @ w.T, constant(w)
    for array in (w, W.numpy(), np.asarray(W)):
        array[...] = 9
    np.testing.assert_array_equal(layer(x, W), expected)
    assert constant(W) is W and copy.deepcopy(W) is W
    y = constant(expected)
    for write in (lambda: layer(x, W, out=y), lambda: layer.kernel(x, W)(x, W, y)):
        with pytest.raises(ArgumentError, match="a constant can't be an output"):
            write()
    with pytest.raises(ArgumentError, match=r"read-?only"):
        layer.kernel(x, w)(x, w, y)
    with pytest.raises(ArgumentError, match="made from an array, not list"):
        constant([1.0])


def test_a_parameter_is_copied():
    torch = pytest.importorskip("torch")

    x, w = integers(3, 20), torch.from_numpy(integers(13, 20))
    expected, W = x @ w.numpy().T, constant(torch.nn.Parameter(w))
    w.zero_()
    np.testing.assert_array_equal(layer(torch.from_numpy(x), W), expected)


def test_a_constant_broadcasts_and_has_leading_dimensions_as_an_array_does():
    x, w, b = integers(2, 3, 20), integers(13, 20), integers(20)
    X, W, B = map(constant, (x, w, b))
    for _ in range(2):
        np.testing.assert_array_equal(ops.add(x, B), x + b)
        np.testing.assert_array_equal(ops.add(X, 1.0), x + 1)
        np.testing.assert_array_equal(ops.dense(X, W), x @ w.T)
    assert np.shares_memory(B.reshape((4, 5)).values(), B.values())
    with pytest.raises(ArgumentError, match="dense can't take"):
        ops.dense(x, residual=x)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_a_large_plain_copy_is_freed_and_made_again_when_needed(dtype):
    w = np.random.default_rng(0).integers(0, 250, (251, 300)).astype(dtype)
    W, x = constant(w), np.eye(2, 300, dtype=dtype)
    plain = weakref.ref(W.table[VALUES].base)
    np.testing.assert_array_equal(layer(x, W), w.T[:2])
    assert plain() is None
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(W)).numpy(), w)
    assert VALUES not in W.table
    np.testing.assert_array_equal(ops.add(W, np.zeros_like(w)), w)
    np.testing.assert_array_equal(layer(x, W), w.T[:2])


@pytest.mark.parametrize(
    "element", [lambda W, i: W[i // 2], lambda W, i: W[i] + 1, lambda W, i: te.max(W[i], 1)]
)
def test_the_plain_copy_stays_if_packing_loses_or_changes_values(element, private_catalog):
    @defop(name="lossy", options={"constant": ["W"]})
    def lossy():
        W = te.placeholder((te.size_var("n"),), name="W")
        P = te.compute(W.shape, lambda i: element(W, i))
        Y = te.compute(W.shape, lambda i: P[i])
        return te.create_schedule(Y), [W, Y]

    lossy(W := constant(w := integers(1 << 15)))
    assert len(packed_copies(W)) == 1
    np.testing.assert_array_equal(W.table[VALUES], w)


def test_no_template_of_dense_would_keep_a_second_copy():
    for M in (1, 7, 600):
        variant, _ = ops.dense.resolve_sizes(
            {"M": M, "K": 384, "N": 384, "constant": "W"}, Target()
        )
        assert list(variant.templates) == ["panels"]


def test_quantized_weights_are_kept_once():
    packed, scales = ops.quantize(integers(512, 256))
    P, x = constant(packed), integers(2, 256)
    expected = ops.dense_quantized(x, packed, scales)
    np.testing.assert_allclose(ops.dense_quantized(x, P, constant(scales)), expected, rtol=1e-5)
    assert VALUES not in P.table
    np.testing.assert_array_equal(P.numpy(), packed)


def test_new_records_let_a_new_layout_replace_the_old(private_catalog):
    @defop(name="scaled", attrs=["by"], by=[2])
    def scaled(by):
        W = te.placeholder((te.size_var("n"),), name="W")
        P = te.compute(W.shape, lambda i: W[i] * by)
        Y = te.compute(W.shape, lambda i: P[i])
        return te.create_schedule(Y), [W, Y]

    W = constant(np.ones(4, "f"))
    assert [scaled(W, by=by)[0] for by in (2, 3, 2)] == [2, 3, 2] and len(packed_copies(W)) == 2
    use_database(None)
    assert scaled(W, by=4)[0] == 4 and len(packed_copies(W)) == 1 and scaled(W, by=2)[0] == 2


@jit
def modulated(x, w, b):
    return x * np.exp(w + b) + b * 2


def test_a_jit_function_hoists_what_is_costly_for_each_pair_of_constants(packings):
    x, w, biases = integers(5, 9), integers(9), [integers(9, seed=seed) for seed in (1, 2)]
    W, constants = constant(w), list(map(constant, biases))
    for _ in range(2):
        for b, B in zip(biases, constants, strict=True):
            np.testing.assert_allclose(modulated(x, W, B), modulated.__wrapped__(x, w, b), 1e-6)
    assert len(packings) == 2
    np.testing.assert_allclose(modulated(x, W, b), modulated.__wrapped__(x, w, b), 1e-6)
    del constants, B
    gc.collect()
    assert packed_copies(W) == [{}]


def test_what_grows_with_another_input_is_not_hoisted(private_catalog):
    @defop(name="tiled")
    def tiled():
        m, n = te.size_var("m"), te.size_var("n")
        X, W = te.placeholder((m, n), name="X"), te.placeholder((n,), name="W")
        repeated = te.compute((m, n), lambda i, j: W[j])
        mean = te.compute((n,), lambda j: W[j] / m)
        Y = te.compute((m, n), lambda i, j: X[i, j] + repeated[i, j] + mean[j])
        return te.create_schedule(Y), [X, W, Y]

    W = constant(np.full(3, 4, "f"))
    assert [tiled(np.zeros((m, 3), "f"), W)[0, 0] for m in (1, 2)] == [8, 6]
    assert not packed_copies(W)


def test_a_packing_may_need_a_size_that_its_constant_does_not_fix(private_catalog):
    @defop(name="halves")
    def halves():
        n = te.size_var("n")
        X, W = te.placeholder((n,), name="X"), te.placeholder(((n + 1) // 2,), name="W")
        P = te.compute((n,), lambda i: W[i // 2] * n)
        Y = te.compute((n,), lambda i: X[i] + P[i])
        return te.create_schedule(Y), [X, W, Y]

    W = constant(np.ones(2, "f"))
    assert [list(halves(np.zeros(n, "f"), W)) for n in (3, 4, 3)] == [[3] * 3, [4] * 4, [3] * 3]


def test_an_operator_with_an_axis_called_constant_reads_constants_as_arrays(private_catalog):
    @defop(name="plus", attrs=["constant"], constant=[1])
    def plus(constant):
        X = te.placeholder((te.size_var("n"),), name="X")
        return [X, te.compute(X.shape, lambda i: X[i] + constant)]

    assert list(plus(constant(np.ones(2, "f")), constant=2)) == [3, 3]
    assert plus.resolve_sizes({"n": 2, "constant": 5}, Target())[0].params == {"constant": 5}


def test_threads_and_forks_share_a_constant():
    x, w = integers(3, 300), integers(251, 300)
    with ThreadPoolExecutor(4) as pool:
        for W in map(constant, [w] * 4):
            results = list(pool.map(lambda _, W=W: (layer(x, W), W.numpy()), range(4)))
            assert all((y == x @ w.T).all() and (back == w).all() for y, back in results)
            assert len(packed_copies(W)) == 1
    np.testing.assert_array_equal(in_a_fork(lambda: layer(x, W)), x @ w.T)


def test_a_gpu_packs_once_too(target, packings, monkeypatch):
    monkeypatch.setattr("tensorc.runtime.packer.MIN_RELEASED_BYTES", 0)
    monkeypatch.setattr("tensorc.runtime.packer._is_lossless", {})
    device, w = device_for(target), integers(13, 20)
    W = constant(on_device := tensorc.array(w, device))
    on_device.copyfrom(w * 0)
    for M in (1, 5):
        y = layer(tensorc.array(x := integers(M, 20), device), W)
        np.testing.assert_array_equal(to_host(y), x @ w.T)
    assert len(packings) == 2 and VALUES not in W.table  # The second shows that nothing is lost.
    again = pickle.loads(pickle.dumps(W))
    assert again.device == constant(w, device).device == device and (again.numpy() == w).all()
    with pytest.raises(ArgumentError, match="different devices"):
        layer(x, W)
