"""A product with constant weights becomes `dense`."""

from autotune.graph.ir import Node, call
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import transpose
from tensorc import dtypes


def find_dense(node: Node, _: Uses) -> Node | None:
    match node:
        case Node("matmul", [Node() as x, Node("constant", ndim=2) as w]):
            if x.dtype == w.dtype == node.dtype and x.dtype in dtypes.FLOATS:
                return call("dense", x, transpose(w, [1, 0]), None, None, activation=None)
    return None
