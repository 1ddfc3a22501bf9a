"""Products and attention are sent to the built-in operators that take their shapes."""

import pytest

from autotune.graph.builtin_calls import builtin_call
from autotune.graph.ir import call, placeholder
from autotune.graph.shapes import matmul, swapaxes
from tensorc import Target


def operand(shape):
    """Returns an input. With a "T" after its shape, it is then transposed."""
    node = placeholder("x", "float32", [n for n in shape if n != "T"])
    return swapaxes(node, -1, -2) if "T" in shape else node


@pytest.mark.parametrize(
    ("left", "right", "op", "sizes", "transposed"),
    [
        ((2, 3, 4), (4, 5), "gemm", {"M": 6, "K": 4, "N": 5}, (False, False)),
        ((4, 3, "T"), (1, 5, 4, "T"), "gemm", {"M": 3, "K": 4, "N": 5}, (True, True)),
        ((2, 4, 3, "T"), (4, 5), "gemm", {"M": 6, "K": 4, "N": 5}, (False, False)),
        ((2, 6, 4, 3, "T"), (2, 6, 4, 5), "batch_matmul", {"B": 12, "M": 3}, (True, False)),
    ],
)
def test_a_product_reads_its_transposes_in_place(left, right, op, sizes, transposed):
    found = builtin_call(matmul(operand(left), operand(right)), Target())
    assert (found.op, found.axes["trans_a"], found.axes["trans_b"]) == (op, *transposed)
    assert sizes.items() <= found.sizes.items()


@pytest.mark.parametrize(("left", "right"), [((2, 1, 3, 4), (1, 2, 4, 5)), ((3, 4), (2, 4, 5))])
def test_a_batch_that_is_stretched_gets_a_generated_kernel(left, right):
    assert builtin_call(matmul(operand(left), operand(right)), Target()) is None


@pytest.mark.parametrize(
    ("shape", "dims"), [((5,), "B11N"), ((3, 5), "B1MN"), ((1, 2, 1, 1), "BH11")]
)
@pytest.mark.parametrize(("scale", "attr"), [(0.25, None), (-0.25, -0.25), (1.0, 1.0)])
def test_attention_is_spelled_as_a_call_from_python_is(shape, dims, scale, attr):
    q, k = (placeholder("x", "float32", (1, 2, length, 16)) for length in (3, 5))
    node = call("attention", q, k, k, placeholder("mask", "bool", shape), causal=False, scale=scale)
    axes = builtin_call(node, Target()).axes
    assert (axes["mask_dims"], axes["scale"]) == (dims, attr)
