"""These converters are for ONNX's products of matrices."""

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape
from tensorc import dtypes

from .converters import converts


@converts("MatMul")
def matmul(a: Node, b: Node) -> Node:
    return shapes.matmul(a, b)


@converts("Gemm")
def gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    if (a.ndim, b.ndim) != (2, 2):
        raise ModelError(f"the operands should be matrices, not {a} and {b}")
    a, b = (shapes.swapaxes(x, 0, 1) if flag else x for x, flag in [(a, transA), (b, transB)])
    y = scaled(shapes.matmul(a, b), alpha)
    return y if c is None or beta == 0 else assume_shape(y + scaled(c, beta), y.shape)


def scaled(x: Node, factor: float) -> Node:
    if x.dtype not in dtypes.FLOATS and factor % 1:
        raise ModelError(f"integers can't be scaled by {factor}")
    return x if factor == 1 else x * factor
