"""Custom ops under `vmap`."""

import pytest

import autotune
import ops
from registry import jit
from registry.operator import observing

from support.requirements import framework

torch = framework("torch")
close, slow = torch.testing.assert_close, pytest.mark.slow

IMAGES, HEADS = (2, 2, 4, 4), (2, 2, 3, 8)
# An operator, each input's shape in one example, the batch's axis in each, attrs, and its calls.
CASES = [
    ("add", [(3,), (2, 3)], (1, None), {}, 1),
    ("add", [(), (3,)], (0, 1), {}, 1),
    ("dense", [(4,), (3, 4), (3,)], (1, None, None), {}, 1),
    ("dense", [(2, 4), (3, 4), (3,)], (None, 2, 0), {}, 5),
    ("sum", [(3, 4)], (1,), {"axis": 0}, 1),
    pytest.param("sum", [(3, 4)], (2,), {"keepdims": True}, 1, marks=slow),
    pytest.param("softmax", [(3, 4)], (2,), {"axis": 0}, 1, marks=slow),
    pytest.param("dense", [(2, 4), (3, 4), None, (2, 3)], (None, None, None, 0), {}, 1, marks=slow),
    pytest.param("rms_norm", [(2, 4), (4,)], (2, None), {}, 1, marks=slow),
    pytest.param("layer_norm", [(4,), (4,), (4,)], (0, None, None), {}, 1, marks=slow),
    pytest.param("gemm", [(2, 4), (4, 3)], (0, None), {}, 1, marks=slow),
    pytest.param("gemm", [(4, 2), (4, 3)], (0, None), {"trans_a": True}, 5, marks=slow),
    pytest.param("batch_matmul", [(2, 3, 4), (2, 4, 3)], (None, 1), {}, 1, marks=slow),
    pytest.param("batch_matmul", [(2, 3, 4), (1, 4, 3)], (0, 0), {}, 5, marks=slow),
    pytest.param("conv2d", [IMAGES, (3, 2, 3, 3)], (4, None), {}, 1, marks=slow),
    pytest.param("max_pool2d", [IMAGES], (1,), {}, 1, marks=slow),
    pytest.param("attention", [HEADS] * 3 + [(2, 1, 3, 3)], (0, None, 1, None), {}, 1, marks=slow),
    pytest.param("attention", [HEADS] * 3 + [(3, 3)], (0, 0, 0, 0), {}, 5, marks=slow),
]


def looped(function, in_dims, args):
    pairs = list(zip(args, in_dims, strict=True))
    examples = [[x if dim is None else x.select(dim, at) for x, dim in pairs] for at in range(5)]
    return torch.stack([function(*one) for one in examples])


@pytest.mark.parametrize(("name", "shapes", "in_dims", "attrs", "count"), CASES)
def test_a_batch_agrees_with_a_loop(name, shapes, in_dims, attrs, count):
    op, calls = autotune.torch_op(getattr(ops, name)), []
    args = [
        shape and torch.randn(shape) if dim is None else torch.randn(5, *shape).movedim(0, dim)
        for shape, dim in zip(shapes, in_dims, strict=True)
    ]
    with observing(lambda *call: calls.append(call)):
        result = torch.vmap(op, in_dims)(*args, **attrs)
    close(result, looped(lambda *example: op(*example, **attrs), in_dims, args))
    assert len(calls) == count


def test_nested_and_empty_batches_of_a_function_with_two_results():
    def pair(x, y):
        return x - y, (x * y).sum()

    op, x, y = autotune.torch_op(jit(pair)), torch.randn(3, 2), torch.randn(4, 3)
    for transform in (
        lambda f: torch.vmap(torch.vmap(f, (1, None)), (None, 0), out_dims=1)(x, y),
        lambda f: torch.vmap(f, (None, 0))(y[0], y[:0]),
        lambda f: torch.vmap(lambda v: v + f(y[0], y[1])[0])(y),
    ):
        close(transform(op), transform(pair))


def test_a_nested_batch_of_a_built_in():
    add, x, y = autotune.torch_op(ops.add), torch.randn(2), torch.randn(4)
    close(torch.vmap(torch.vmap(add, (0, None)), (None, 0))(x, y), x + y[:, None])


def test_a_users_rule_replaces_ours():
    op = autotune.torch_op(jit(lambda x: x * 2, name="ruled"))
    op.register_vmap(lambda info, in_dims, x: (x * info.batch_size, in_dims[0]))
    assert torch.vmap(op, 1)(torch.ones(1, 3)).tolist() == [[3]] * 3
