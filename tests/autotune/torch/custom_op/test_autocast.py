"""Custom ops under autocast."""

import autotune
import ops
from registry import defop, jit
from tensorc import te

from support.requirements import framework

torch = framework("torch")
linear = torch.nn.functional.linear


def lower():
    return torch.autocast("cpu", dtype=torch.bfloat16)


def test_a_product_goes_to_the_lower_precision_even_after_warm_calls():
    dense, x, w = autotune.torch_op(ops.dense), torch.randn(3, 8), torch.randn(4, 8)
    assert dense(x, w, activation="relu").dtype == torch.float32
    compiled = torch.compile(
        lambda x: dense(x, w, activation="relu"), backend="aot_eager", fullgraph=True
    )
    with lower():
        expected = linear(x, w).relu()
        for one in (x, x.bfloat16()):
            torch.testing.assert_close(dense(one, w, activation="relu"), expected)
        torch.testing.assert_close(compiled(x), expected)
        assert dense(x.double(), w.double(), activation="relu").dtype == torch.float64


def test_floats_that_an_operator_cannot_take_go_to_float32():
    @defop("halved")
    def halved():
        X = te.placeholder((te.size_var("N"),), "float32", "X")
        return [X, te.compute(X.shape, lambda i: X[i] / 2, "Y")]

    add, x = autotune.torch_op(ops.add), torch.randn(3)
    half = x.bfloat16()
    with lower():
        for pair in [(x, x), (half, x), (half, half)]:
            torch.testing.assert_close(add(*pair), pair[0] + pair[1])
        torch.testing.assert_close(autotune.torch_op(halved)(half), half.float() / 2)


def test_a_users_dtype_replaces_ours_and_gradients_keep_their_inputs():
    op = autotune.torch_op(jit(lambda x, *, by=2: x * x * by, name="cast"))
    x = torch.ones(3, requires_grad=True)
    with lower():
        assert op(x, by=3).dtype == torch.float32
        op.register_autocast("cpu", torch.bfloat16)
        y = op(x, by=3)
        assert y.dtype == torch.bfloat16
        y.sum().backward()
    torch.testing.assert_close(x.grad, torch.full((3,), 6.0))
