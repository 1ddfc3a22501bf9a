"""These converters are for ATen's products of matrices and vectors."""

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node
from tensorc import dtypes

from .converters import Result, converts


@converts("mm", "bmm", "mv")
def matmul(out: Result, a: Node, b: Node) -> Node:
    _check_floats(a, b)
    _check_pays(out)
    return shapes.matmul(a, b)


@converts("dot", "vdot")
def dot(out: Result, a: Node, b: Node) -> Node:
    _check_floats(a, b)
    total = shapes.reduce("sum", shapes.widened(a) * shapes.widened(b), None, False)
    return shapes.astype(total, out.dtype)


@converts("addmm", "addmv", "baddbmm")
def add_product(
    out: Result, term: Node, a: Node, b: Node, *, beta: float = 1, alpha: float = 1
) -> Node:
    _check_floats(term, a, b)
    _check_pays(out)
    if not all(isinstance(one, int | float) for one in (alpha, beta)):
        raise ModelError("a factor is dynamic")
    if alpha == 0:
        raise ModelError("with alpha=0, a BLAS decides whether NaN spreads")
    if (alpha, beta, term.ndim, b.ndim) != (1, 1, 1, 2):  # A layer's epilogue is in float32 anyway.
        term, a, b = map(shapes.widened, (term, a, b))
    y = shapes.matmul(a, b)
    y = y if alpha == 1 else y * alpha
    if beta != 0:  # With 0, not even the term's NaN counts.
        y += term if beta == 1 else term * beta
    return shapes.astype(y, out.dtype)


def _check_floats(a: Node, *others: Node) -> None:
    if a.dtype not in dtypes.FLOATS or any(one.dtype != a.dtype for one in others):
        raise ModelError("only floats of one dtype are multiplied")


def _check_pays(out: Result) -> None:
    if out.dtype in dtypes.HALVES and not out.is_on_cpu:
        raise ModelError("cuBLAS is faster in half precision")
