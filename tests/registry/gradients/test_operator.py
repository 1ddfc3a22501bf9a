"""`grad` gives an ordinary operator, for `jit` functions and for users' templates."""

import pickle
import runpy

import numpy as np
import pytest

import ops
import registry
import tensorc
from registry import assign_by_req, constant, defop, grad, jit
from registry.checking.problem import Problem, make_cases
from registry.errors import OperatorError
from registry.loading import find_operator
from tensorc import ArgumentError, DefinitionError, Target, te
from tensorc import script as T

from support.finite_differences import check_gradient, floats

pytest_plugins = ["support.gpu_fixtures"]
pytestmark = pytest.mark.usefixtures("private_catalog")


@jit
def scaled(x, w, factor=2.0, *, power=2):
    return (x * w) ** power * factor


def test_a_jit_function_with_a_broadcast_a_number_and_an_attr():
    x, w = floats(3, 4), floats(4)
    dx, dw = check_gradient(scaled, x, w, 1.5, power=3)
    assert grad(scaled) is grad(scaled)
    assert grad(scaled).name == "scaled_grad"
    assert find_operator("scaled_grad", [scaled]) is grad(scaled)

    backward, dy = grad(scaled), floats(3, 4, seed=7)
    for factor in (1.5, 3.0, 3.0):  # the later calls are warm, and take the number as it is now
        found = backward(x, w, factor, dy, power=3)
        np.testing.assert_allclose(found[0], dx * factor / 1.5)
    out = [np.empty_like(x), np.empty_like(w)]
    assert backward(x, constant(w), 1.5, dy, power=3, out=out) is out
    np.testing.assert_allclose(out[1], dw)
    assert "scaled_grad" in backward.explain(x, w, 1.5, dy, power=3)
    out[1][:] = 0
    backward.kernel(x, w, 1.5, dy, power=3)(x, w, 1.5, dy, *out)
    np.testing.assert_allclose(out[1], dw)
    types = backward.output_types([x, w, 1.5, dy], {"power": 3}, Target())
    assert types == [("float64", [3, 4]), ("float64", [4])]

    only = backward(x, w, 1.5, dy, power=3, **{backward.selector: (1,)})
    np.testing.assert_allclose(only, dw)


def test_the_gradient_has_a_gradient():
    check_gradient(grad(scaled), floats(3, 4), floats(4), floats(3, 4, seed=1))
    assert pickle.loads(pickle.dumps(grad(grad(ops.dense)))) is grad(grad(ops.dense))


@pytest.mark.slow
def test_the_tuners_check_accepts_a_layer_norms_gradient():
    x, w = floats(1024, 512, dtype="float32"), floats(512, dtype="float32")
    backward, args = grad(ops.layer_norm), (x, w, w, x)
    for case in make_cases(Problem.of(*backward.resolve_call(args, None, {}))):
        dx, *others = backward(*case.inputs)
        assert case.mismatch([dx, *others]) is None
        assert case.mismatch([dx * 1.01, *others])


def test_any_number_of_arrays_and_integers_on_both_sides():
    @jit
    def several(counts, *arrays):
        return counts + 1, *(np.tanh(one) * counts for one in arrays)

    counts, a, b = np.arange(3), floats(3), floats(3, seed=1)
    seeds = floats(3, seed=7), floats(3, seed=8)
    da, db = check_gradient(several, counts, a, b)
    assert len(list(several.variants(Target()))) == 1  # though other splits were tried
    np.testing.assert_allclose(grad(several)(counts, a, b, None, *seeds), [da, db])
    np.testing.assert_allclose(grad(several)(counts, a, b, None, seeds[1]), [0 * a, db])


def test_a_change_to_a_captured_variable_reaches_the_gradient():
    factor = 2.0

    @jit
    def loss(x):
        return np.sum(x) * factor

    np.testing.assert_array_equal([grad(loss)(floats(2), 1.0) for _ in range(2)], 2)
    factor = 3.0
    np.testing.assert_array_equal(grad(loss)(floats(2), 1.0), 3)


def test_a_scheduled_template_that_broadcasts_and_accumulates():
    @defop(name="madd", auto_broadcast=True, req=["kWriteTo", "kAddTo"], attrs=["req"])
    def madd(req):
        shape = te.size_var("M"), te.size_var("N")
        A, B = (te.placeholder(shape, "float64", name) for name in "AB")
        old, new = assign_by_req(te.compute(shape, lambda *i: A[i] * B[i]), req)
        s = te.create_schedule(new.op)
        s[new].parallel(new.op.axis[0])
        return s, [A, B, old, new]

    check_gradient(madd, floats(3, 1), floats(1, 4), floats(3, 4), req="kAddTo")
    variant, sizes = grad(madd).resolve_sizes({"M": 3, "N": 4, "N_A": 1}, Target())
    assert (variant.params["broadcast"], sizes) == (("N_A",), {"M": 3, "N": 4})
    assert grad(madd).resolve_sizes({**variant.params, **sizes}, Target()) == (variant, sizes)


@pytest.mark.slow
def test_an_export_tells_broadcasts_and_wanted_inputs_apart(tmp_path):
    @defop(name="ratio", auto_broadcast=True)
    def ratio():
        A, B = (te.placeholder((n,), "float64", x) for n in [te.size_var("N")] for x in "AB")
        return [A, B, te.compute(A.shape, lambda i: A[i] / B[i])]

    a, b, dy = floats(3), floats(3, seed=1), floats(3, seed=2)
    named = [{}, {"broadcast": "N_B"}, {"wrt": "A"}, {"wrt": "B"}]
    registry.export([(grad(ratio), values) for values in named], tmp_path, target="cpu")
    exported = runpy.run_path(str(tmp_path / "myops.py"))["operators"]["ratio_grad"]
    np.testing.assert_allclose(exported(a, b, dy), [dy / b, -dy * a / b**2])
    np.testing.assert_allclose(exported(a, b[:1], dy)[1], [-(dy * a).sum() / b[0] ** 2])
    np.testing.assert_allclose(exported(a, b, dy, wrt=("B",)), -dy * a / b**2)


@pytest.mark.slow
def test_a_gradient_runs_on_a_gpu(target):
    arrays = [floats(*shape, dtype="float32") for shape in [(2, 5, 40), (40,), (2, 5, 40)]]
    device = tensorc.runtime.device_for(target)
    for op in (scaled, ops.multiply):
        found = grad(op)(*[tensorc.array(one, device) for one in arrays])
        for one, expected in zip(found, grad(op)(*arrays), strict=True):
            np.testing.assert_allclose(one.numpy(), expected, 1e-4, 1e-5)


def product_after(prepare):
    @defop(name="prepared", options={"prepare": lambda xs, out, attrs: (prepare(*xs), attrs)})
    def prepared():
        n = te.size_var("N")
        A, B, C = (te.placeholder((n,), "float64", name) for name in "ABC")
        return [A, B, C, te.compute((n,), lambda i: A[i] * A[i] * B[i] * C[i])]

    return prepared


def test_prepare_may_reorder_reshape_and_supply_inputs():
    op = product_after(lambda a, b: (b.reshape(-1), a, np.full(a.shape, 3.0)))
    check_gradient(op, floats(6), floats(3, 2).T)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda a, b: (a, b.T.reshape(-1), np.ones(6)),
        lambda a, b: (a, b.reshape(-1), a),
        lambda a, b: (a, b.reshape(-1), a * 2),
        lambda a, b: (a[::-1], b.reshape(-1), np.ones(6)),
    ],
)
def test_a_prepare_that_computes_is_refused(prepare):
    with pytest.raises(DefinitionError, match="its prepare does more"):
        grad(product_after(prepare))(floats(6), floats(2, 3), floats(6))


@pytest.mark.parametrize("is_attr", [False, True])
def test_prepare_may_supply_a_number_unless_it_comes_from_a_float_array(is_attr):
    def divided_by(number):
        def prepare(inputs, out, attrs):
            by = float(number(inputs[0]))
            return ((*inputs, 1.0), {"by": by}) if is_attr else ((*inputs, by), attrs)

        @defop(
            name="divided",
            by=[1.0],
            attrs=["by"],
            attrs_valid=lambda by: True,
            options={"prepare": prepare},
        )
        def divided(by):
            A, s = te.placeholder((te.size_var("N"),), "float64", "A"), te.var("s", "float64")
            return [A, s, te.compute(A.shape, lambda i: A[i] / s / by)]

        return divided

    check_gradient(divided_by(len), floats(3))
    with pytest.raises(DefinitionError, match="its prepare does more"):
        grad(divided_by(np.max))(floats(3), floats(3))


def test_a_size_that_only_the_output_has():
    @defop(name="tile")
    def tile():
        A = te.placeholder((te.size_var("N"),), "float64", "A")
        return [A, te.compute((te.size_var("M"), *A.shape), lambda i, j: A[j])]

    dy = floats(3, 2)
    np.testing.assert_allclose(grad(tile)(floats(2), dy), dy.sum(0))


def test_a_script_needs_a_plain_compute():
    def doubled():
        n = te.size_var("N")

        @T.prim_func
        def by_hand(A: T.Buffer((n,), "float64"), B: T.Buffer((n,), "float64")):
            for i in T.serial(n):
                B[i] = A[i] * 2

        return by_hand

    def plain(name="A"):
        A = te.placeholder((te.size_var("N"),), "float64", name)
        return [A, te.compute(A.shape, lambda i: A[i] * 2)]

    with pytest.raises(DefinitionError, match=r"doubled has no gradient: .*by_hand"):
        grad(defop(name="doubled")(doubled))(floats(2), floats(2))
    check_gradient(defop(name="doubled", options={"plain": plain})(doubled), floats(2))
    other = defop(name="doubled", options={"plain": lambda: plain("X")})(doubled)
    with pytest.raises(OperatorError, match="differ in their arguments' names"):
        grad(other)(floats(2), floats(2))


X = floats(3, 4)


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        (scaled, (X, X[0]), "argument w is missing"),
        (scaled, (X, X[0], X[0]), r"returns float64 of shape \(3, 4\), but .* shape \(4,\)"),
        (scaled, (X, X[0], X.astype("f")), "but the gradient for that is float32"),
        (ops.add, (X, X, X[:1]), r"shape \(3, 4\), but"),
        (ops.add, (X, X, None), "but the gradient for that is NoneType"),
        (ops.add, (), "add_grad takes the inputs of add, and then"),
        (ops.less, (X, X, X), "no float output"),
    ],
)
def test_a_wrong_call_is_refused(op, args, message):
    with pytest.raises(ArgumentError, match=message):
        grad(op)(*args)


def test_only_an_operator_has_a_gradient():
    with pytest.raises(OperatorError, match="grad takes an operator"):
        grad(np.add)
