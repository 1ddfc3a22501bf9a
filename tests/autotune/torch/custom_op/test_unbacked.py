"""Custom ops on tensors whose lengths depend on data."""

import math

import numpy as np
import pytest

import autotune
import ops
from registry import jit

from support.requirements import framework

torch = framework("torch")
close = torch.testing.assert_close

X = torch.randn(6, 4)
MASKS = [torch.arange(6) < count for count in (3, 6, 1, 0)]


def exported(function):
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, x, mask: function(x, mask)})
    return torch.export.export(module(), (X, MASKS[0]), strict=False)


def traced_shape(function):
    """Returns the shape that a function gives, as text in which the unknown length is n."""
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with FakeTensorMode(shape_env=ShapeEnv()):
        n = torch.ones(9).nonzero().shape[0]
        return str(list(function(n).shape)).replace("u0", "n")


def test_an_exported_program_takes_any_selection():
    add, dense = map(autotune.torch_op, (ops.add, ops.dense))
    centered = autotune.torch_op(jit(lambda x: x - x.mean(-1, keepdims=True), name="centered"))

    def model(x, mask):
        rows = x[mask]
        return centered(dense(add(add(rows, rows), x[0]), x))

    program = exported(model).module()
    for mask in MASKS:
        y = (2 * X[mask] + X[0]) @ X.T
        close(program(X, mask), y - y.mean(-1, keepdim=True))


@pytest.mark.slow
def test_a_compiled_function_trains_on_any_selection():
    op = autotune.torch_op(jit(lambda x: x * x, name="squared"))
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(lambda x, m: op(x[m]).sum(), backend="aot_eager", fullgraph=True)
        for mask in MASKS:
            x = X.clone().requires_grad_()
            close(torch.autograd.grad(compiled(x, mask), x)[0], 2 * X * mask[:, None])


@pytest.mark.parametrize(
    ("op", "shapes", "expected"),
    [
        (ops.add, "(n, 4), (1, 4)", "[n, 4]"),
        (ops.add, "(4,), (n, 1)", "[n, 4]"),
        (ops.dense, "(2, n, 4), (3, 4)", "[2, n, 3]"),
        pytest.param(ops.gemm, "(2, n), (5, 3)", "[2, 3]", marks=pytest.mark.slow),
        (ops.softmax, "(3, n),", "[3, n]"),
        (ops.conv2d, "(n, 2, 5, 5), (3, 2, 3, 3)", "[n, 3, 3, 3]"),
        pytest.param(
            ops.attention,
            "(1, 2, n, 8), (1, 2, n, 8), (1, 2, n, 8), (n, n)",
            "[1, 2, n, 8]",
            marks=pytest.mark.slow,
        ),
        (jit(lambda x, y: np.concatenate([x, y]), name="joined"), "(n,), (3,)", "[n + 3]"),
        (jit(lambda x: x / math.sqrt(len(x)), name="by_length"), "(n,),", "[u1]"),
    ],
)
def test_the_outputs_lengths_are_formulas_where_those_are_sure(op, shapes, expected):
    custom = autotune.torch_op(op)
    assert traced_shape(lambda n: custom(*map(torch.empty, eval(shapes, {"n": n})))) == expected


def test_a_slice_of_a_selection_is_right_or_an_error():
    head = autotune.torch_op(jit(lambda x: x[:2] * 2, name="first_two"))
    program = exported(lambda x, mask: head(x[mask]).sum(0) * len(x)).module()
    for mask in MASKS[:2]:
        close(program(X, mask), X[:2].sum(0) * 12)
    with pytest.raises(RuntimeError, match=r"(?i)assertion|invalid value"):
        program(X, MASKS[2])
