"""A custom op's gradient is its operator's, unless the user gives a formula."""

import numpy as np
import pytest

import autotune
import ops
from registry import defop, jit
from registry.operator import Operator
from tensorc import script as T

from support.requirements import framework

torch = framework("torch")
close = torch.testing.assert_close


@jit
def gated(x, w, by: float, *, power=2):
    return np.tanh(x * w) * by, (x**power).sum(-1), x.argmax(-1)


def gated_in_pytorch(x, w, by, *, power=2):
    return (x * w).tanh() * by, (x**power).sum(-1), x.argmax(-1)


@jit
def cubic(x, y):
    return x * x * y


@defop("running_product")
def running_product():
    @T.prim_func
    def body(X: T.Buffer((4,), "float32"), Y: T.Buffer((4,), "float32")):
        Y[0] = X[0]
        for i in range(1, 4):
            Y[i] = Y[i - 1] * X[i]

    return body


def leaves(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def agree(ours, theirs, loss, inputs):
    close(*(torch.autograd.grad(loss(function), inputs) for function in (ours, theirs)))


def test_several_outputs_of_which_some_are_unused():
    op, (x, w) = autotune.torch_op(gated), leaves((4, 3), (3,))
    assert [one.requires_grad for one in op(x, w, 0.5, power=3)] == [True, True, False]
    seed = torch.randn(3, 4, dtype=torch.float64)
    for loss in (
        lambda f: f(x, w, 0.5, power=3)[0].sum(),  # whose gradient is expanded
        lambda f: (f(x, w, 2.0, power=3)[0].T * seed).sum(),  # and transposed
        lambda f: sum(one.square().sum() for one in f(x.T.contiguous().T, w, 0.5, power=3)),
    ):
        agree(op, gated_in_pytorch, loss, [x, w])


def test_an_unused_outputs_derivative_may_be_infinite():
    op = autotune.torch_op(jit(lambda x: (np.sqrt(x), x * 3), name="root_and_triple"))
    x = torch.zeros(2, requires_grad=True)
    assert torch.autograd.grad(op(x)[1].sum(), x)[0].tolist() == [3, 3]


def test_a_layer_gives_only_the_gradients_that_are_needed():
    dense, (x, w, residual) = autotune.torch_op(ops.dense), leaves((2, 3, 4), (5, 4), (2, 3, 5))

    def theirs(x, w, _, residual, activation):
        return (x @ w.T).relu() + residual

    def loss(function):
        return function(x.detach(), w, None, residual, activation="relu").square().sum()

    for _ in range(2):
        agree(dense, theirs, loss, [w, residual])


def test_a_training_step_is_warm(monkeypatch):
    op, (x, y) = autotune.torch_op(cubic), leaves((3,), (3,))
    op(x, y).sum().backward()
    monkeypatch.setattr(Operator, "call_repeatably", None)
    for one in (op, op.gradient):
        monkeypatch.setattr(one, "_op", None)
    op(x, y).sum().backward()
    close((x.grad, y.grad), (4 * x * y, 2 * x * x))


def test_first_and_second_derivatives_match_finite_differences():
    op, inputs = autotune.torch_op(cubic), leaves((3,), (3,))
    assert torch.autograd.gradcheck(op, inputs) and torch.autograd.gradgradcheck(op, inputs)


def test_a_function_of_any_number_of_arrays_has_second_derivatives():
    op = autotune.torch_op(jit(lambda *arrays: sum(one * one for one in arrays), name="squares"))
    x, y = leaves((3,), (3,))
    (first,) = torch.autograd.grad(op(x, y, x).sum(), x, create_graph=True)
    close((first, torch.autograd.grad(first.sum(), x)[0]), (4 * x, torch.full_like(x, 4)))


def test_torch_func_differentiates_it():
    op, (x, y) = autotune.torch_op(cubic), leaves((3,), (2, 3))
    func = torch.func
    for transform in (
        lambda f: func.grad(lambda x: f(x, y[0]).sum())(x),
        lambda f: func.vmap(func.grad(lambda x, y: f(x, y).sum()), (None, 0))(x, y),
        lambda f: func.grad(lambda x: func.vmap(f, (None, 0))(x, y).sum())(x),
        lambda f: func.jacrev(func.grad(lambda x: f(x, y[0]).sum()))(x),
        lambda f: torch.autograd.grad(func.grad(lambda v: f(v, y[0]).sum())(x).sum(), [x, y]),
    ):
        close(transform(op), transform(cubic.__wrapped__))


@pytest.mark.slow
def test_a_compiled_model_trains_at_any_shape():
    op = autotune.torch_op(gated)
    compiled = torch.compile(
        lambda x, w: op(x, w, 0.5, power=3), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for rows in (4, 7):
        x, w = leaves((rows, 3), (3,))
        results = compiled(x, w), gated_in_pytorch(x, w, 0.5, power=3)
        close(*(torch.autograd.grad(y.sum() + z.sum(), [x, w]) for y, z, _ in results))


def test_a_changed_input_is_noticed():
    x, y = leaves((3,), (3,))
    result = autotune.torch_op(cubic)(x, saved := y * 1)
    saved.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_what_has_no_gradient_runs_and_compiles_until_backward_reaches_it():
    op, x = autotune.torch_op(running_product), torch.full((4,), 2.0, requires_grad=True)
    for function in (op, torch.compile(lambda x: op(x), backend="aot_eager", fullgraph=True)):
        y = function(x)
        assert y.tolist() == [2, 4, 8, 16]
        with pytest.raises(NotImplementedError, match=r"(?s)no gradient.*body.*register_autograd"):
            y.sum().backward()


def test_a_users_formula_replaces_ours_even_after_warm_calls():
    op, x = autotune.torch_op(jit(lambda x: x * 2, name="twice")), torch.ones(3, requires_grad=True)
    assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [2] * 3
    op.register_autograd(lambda ctx, gradient: gradient * 7)
    assert torch.autograd.grad(op(x).sum(), x)[0].tolist() == [7] * 3


def test_opcheck():
    torch.library.opcheck(autotune.torch_op(gated), (*leaves((4, 3), (3,)), 0.5), {"power": 3})
