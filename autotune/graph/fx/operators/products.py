"""These converters are for ATen's products of matrices and vectors."""

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node
from tensorc import dtypes

from .converters import Result, converts


@converts("mm", "bmm", "mv", "dot", "vdot")
def matmul(out: Result, a: Node, b: Node) -> Node:
    if a.dtype != b.dtype or a.dtype not in dtypes.FLOATS:
        raise ModelError("only floats of one dtype are multiplied")
    return shapes.matmul(a, b)


@converts("addmm", "addmv", "baddbmm")
def add_product(
    out: Result, term: Node, a: Node, b: Node, *, beta: float = 1, alpha: float = 1
) -> Node:
    if term.dtype != a.dtype or not all(isinstance(one, int | float) for one in (alpha, beta)):
        raise ModelError("its term has another dtype, or a factor is dynamic")
    if alpha == 0:
        raise ModelError("with alpha=0, a BLAS decides whether NaN spreads")
    if (alpha, beta, term.ndim, b.ndim) != (1, 1, 1, 2):  # A layer's epilogue is in float32 anyway.
        term, a, b = map(shapes.widened, (term, a, b))
    y = matmul(out, a, b)
    y = y if alpha == 1 else y * alpha
    if beta != 0:  # With 0, not even the term's NaN counts.
        y += term if beta == 1 else term * beta
    return shapes.astype(y, out.dtype)
