"""Scalar functions and reducers have the right derivatives, at kinks and at extremes too."""

import numpy as np
import pytest

import tensorc
from tensorc import DefinitionError, dtypes, ir, nn, te
from tensorc import numpy as tnp
from tensorc.autodiff import gradients
from tensorc.nn.activations import ACTIVATIONS

from support.gradients import Differentiated, check, gradient, normal

UNARY = (
    *("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "atanh", "sqrt", "rsqrt", "erf"),
    *("sigmoid", "abs", "floor"),
)


def elementwise(formula):
    return lambda *x: te.compute(x[0].shape, lambda *i: formula(*[one[i] for one in x]))


def each(*formulas):
    """Returns a function that applies each formula to its own row of the inputs."""

    def element(row, *values):
        result = formulas[0](*values)
        for at, formula in enumerate(formulas[1:], 1):
            result = te.if_then_else(row == at, formula(*values), result)
        return result

    return lambda *x: te.compute(x[0].shape, lambda i, j: element(i, *[one[i, j] for one in x]))


def test_every_function_of_one_value():
    formulas = [*[getattr(te, name) for name in UNARY], lambda x: te.acosh(x + 1)]
    check(each(*formulas), np.tile([0.2, 0.7], (len(formulas), 1)))


def test_every_function_of_two_values():
    formulas = [te.atan2, te.hypot, te.copysign, te.fmod, te.max, te.min, te.floormod, te.floordiv]
    formulas += [lambda a, b: te.power(abs(a), b), lambda a, b: a / b, lambda a, b: a**3 - b]
    check(each(*formulas), normal(len(formulas), 6), normal(len(formulas), 6, seed=2))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tnp.maximum(x, 0), [0, 0, 1]),
        (tnp.abs, [-1, 0, 1]),
        (lambda x: tnp.maximum(x, tnp.multiply(x, 3)), [1, 2, 3]),
        (lambda x: tnp.max(tnp.abs(x)), [-0.5, 0, 0.5]),
        (lambda x: tnp.logaddexp(0, tnp.multiply(x, 1000)), [0, 500, 1000]),
        (lambda x: tnp.power(tnp.add(x, 1), 1.5), [0, 1.5, 1.5 * 2**0.5]),
        (lambda x: tnp.linalg.norm(tnp.subtract(x, tnp.multiply(x, 1))), [0, 0, 0]),
        (lambda x: tnp.prod(tnp.multiply(x, 2)), [0, -8, 0]),
        (lambda x: tnp.prod(tnp.maximum(x, 0)), [0, 0, 0]),
        (lambda x: tnp.astype(tnp.astype(x, "int32"), "float64"), [0, 0, 0]),
    ],
)
def test_kinks_and_zeros(function, expected):
    np.testing.assert_allclose(gradient(function, [-1.0, 0.0, 1.0]), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tnp.where(tnp.greater(x, 0), tnp.log(x), 0),
        lambda x: tnp.getitem(tnp.log(x), np.s_[2:]),
        lambda x: tnp.add(*[tnp.take(tnp.multiply(tnp.log(x), 0.5), [2], 0)] * 2),
        lambda x: tnp.where(tnp.greater(x, 0), tnp.add(tnp.expand_dims(tnp.log(x), 0), [[0.0]]), 0),
        lambda x: tnp.mean(tnp.where(tnp.greater(x, 0), tnp.tile(tnp.log(x), (2, 1)), 0), 0),
    ],
)
def test_a_branch_that_is_not_taken_gives_no_nan(function):
    assert gradient(function, [-1.0, 0.0, 4.0]).tolist() == [0, 0, 0.25]


@pytest.mark.parametrize("name", ["gelu", "silu", "gelu_tanh", "quick_gelu"])
@pytest.mark.slow
def test_activations_have_finite_gradients_where_they_saturate(name):
    x = np.float32([-1e4, -1000, -90, -20, -1, 0, 0.5, 20, 90, 1000])
    function = elementwise(ACTIVATIONS[name])
    expected = check(function, x.astype(float))(x.astype(float))[1]
    np.testing.assert_allclose(gradient(function, x), expected, atol=2e-6)
    assert expected[0] == 0 and expected[-1] == 1


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_halves_accumulate_in_float32(dtype):
    x, y = (np.ones(shape, dtypes.to_numpy(dtype)) for shape in (2, (4096, 2)))
    result = gradient(tnp.multiply, x, y)
    assert result.dtype == x.dtype and result.tolist() == [4096, 4096]


def test_an_entropy_of_subnormal_probabilities():
    p = np.float32([1e-40, 0.5])
    found = gradient(lambda p: tnp.multiply(p, tnp.log(p)), p)
    np.testing.assert_allclose(found, np.log(p) + 1, 1e-5)


@pytest.mark.slow
def test_reductions_with_conditions_and_initial_values():
    def function(x, first):
        k, product = te.reduce_axis((1, x.shape[1])), tnp.reductions.PRODUCT
        results = [
            te.compute(
                first.shape, lambda i, by=by: by(x[i, k] * 3 + 1, k, where=k != i, init=first[i])
            )
            for by in (te.sum, te.max, te.min, product)
        ]
        return tnp.stack(results)

    check(function, normal(5, 4), normal(5) * 4)
    check(lambda x: tnp.cumprod(x, 1), 1 + normal(2, 20) / 4)


def test_a_maximums_terms_are_read_only_in_their_own_branch():
    def function(x):
        k, n = te.reduce_axis((0, 3)), x.shape[0]

        def term(at):
            return te.if_then_else(at < n, te.tanh(x[at]), te.sin(x[at - n]))

        return te.compute(x.shape, lambda i: te.max(term(i + k), k))

    check(function, normal(7))


def test_a_reducer_of_several_values():
    def combine(a, b):
        is_first = a[0] >= b[0]
        return te.max(a[0], b[0]), te.if_then_else(is_first, a[1], b[1]), a[2] + b[2]

    def function(x, y):
        reducer, k = te.comm_reducer(combine, lambda *_: (-np.inf, 0, 0)), te.reduce_axis((0, 4))
        return tnp.stack(te.compute(3, lambda i: reducer((x[i, k], y[i, k], x[i, k] * y[i, k]), k)))

    check(function, normal(3, 4), normal(3, 4, seed=2), is_static=True)


def cross_entropy(x, labels):
    shifted = tnp.subtract(x, tnp.max(x, -1, keepdims=True))
    logs = tnp.subtract(shifted, tnp.log(tnp.sum(tnp.exp(shifted), -1, keepdims=True)))
    return tnp.negative(tnp.mean(tnp.take_along_axis(logs, tnp.expand_dims(labels, 1), 1)))


@pytest.mark.parametrize(
    ("function", "others", "reductions", "exponentials"),
    [
        (nn.softmax, [], 3, 1),  # the maximum, the total, and one sum for the gradient
        (cross_entropy, [np.array([4, 0, 4])], 2, 1),
        (nn.rms_norm, [normal(5)], 3, 0),
        (nn.layer_norm, [normal(5), normal(5)], 6, 0),
    ],
)
@pytest.mark.slow
def test_layers_take_no_more_passes_than_they_need(function, others, reductions, exponentials):
    found = check(function, normal(3, 5), *others)
    full = [op for op in found.stages if found.work([op]) >= 15]
    assert sum(bool(op.reduce_axis) for op in full) == reductions
    assert sum(len(ir.find(op.definition, ir.Call)) for op in full) == exponentials
    assert not [x for op in full for x in ir.find(op.definition, ir.Binary) if x.op == "/"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, peak: tnp.sum(tnp.exp(tnp.subtract(x, peak)), 1),
        lambda x, peak: tnp.subtract(tnp.log(tnp.exp(tnp.subtract(x, peak))), peak),
        lambda x, peak: nn.softmax(tnp.subtract(x, peak), 0),
        lambda x, peak: tnp.add(tnp.subtract(x, peak), tnp.transpose(peak)),
    ],
)
def test_a_maximum_that_does_not_cancel_keeps_its_gradient(function):
    check(lambda x: function(x, tnp.max(x, 1, keepdims=True)), normal(3, 3))


def test_a_gradient_can_be_differentiated_again_where_it_is_zero():
    x, g, h = (te.placeholder(3, "float64", name) for name in "xgh")
    rows = tnp.where(tnp.greater(x, 0), tnp.tile(tnp.exp(x), (2, 1)), 0)
    (first,) = gradients([tnp.sum(rows, 0)], [x], [g])
    (second,) = gradients([first], [g], [h])
    kernel = tensorc.build(te.create_schedule(second.op), [x, g, h, second])
    kernel(np.array([-1.0, 1, 2]), np.zeros(3), np.ones(3), out := np.empty(3))
    np.testing.assert_allclose(out, 2 * np.exp([-np.inf, 1, 2]))


def test_a_products_second_derivative_at_zeros():
    x = normal(4, 5)
    x[1:, 0] = x[2:, 1] = x[3:, 2] = 0  # none, one, two and three in a row
    check(lambda x, g: gradients([tnp.prod(x, 1)], [x], [g])[0], x, normal(4))


@pytest.mark.slow
def test_a_long_chain_stays_small():
    def function(x):
        for _ in range(60):
            x = tnp.add(tnp.multiply(tnp.tanh(x), tnp.maximum(x, 0)), tnp.roll(x, 1, 0))
        return x

    stages = Differentiated(function, normal(5)).stages
    assert max(len(list(ir.walk(op.definition))) for op in stages) < 400


def test_each_result_is_its_own_compute():
    x, unused, g = (te.placeholder(3, name=name) for name in ("x", "unused", "g"))
    y = tnp.exp(x)
    results = gradients([x, y, y], [x, x, unused, y], [g, None, g])
    kernel = tensorc.build(te.create_schedule([one.op for one in results]), [x, g, *results])
    kernel(np.zeros(3, "float32"), np.ones(3, "float32"), *(out := np.empty((4, 3), "float32")))
    assert out[:, 0].tolist() == [2, 2, 0, 1]


def test_what_has_no_gradient_is_an_error_that_names_the_stage():
    x, g, k = te.placeholder(4, name="x"), te.placeholder((), name="g"), te.reduce_axis((0, 4))
    norm = te.comm_reducer(te.hypot, lambda _: 0)
    opaque = te.extern((), [x], lambda a, b: te.call_packed("f", *a, *b), name="opaque")
    bits = ir.Reinterpret(ir.Reinterpret(x[0].as_node(), "uint32"), "float32")
    for output, reason in [
        (te.compute((), lambda: norm(x[k], k), "norm"), "'norm': its reducer isn't a sum"),
        (tnp.exp(opaque), "'opaque': it is an extern"),
        (te.compute((), lambda: te.Expr(bits), "bits"), "'bits': it reads a float's bits"),
    ]:
        with pytest.raises(DefinitionError, match=reason):
            gradients([output], [x], [g])
    assert gradients([tnp.multiply(opaque, g)], [g], [g])  # no gradient passes through it here
    with pytest.raises(DefinitionError, match="must be floats of its shape"):
        gradients([x], [x], [g])
    with pytest.raises(DefinitionError, match="is int32, which has no gradient"):
        gradients([x], [te.placeholder(4, "int32")], [x])
