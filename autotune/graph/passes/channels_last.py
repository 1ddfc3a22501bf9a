"""A model that was written in NHWC has transposes around each convolution. These rules cancel them.

They leave every node between two convolutions in NCHW, where the other passes look for it. Layouts
are chosen afterwards, so a part that suits NHWC gets it back. The reshapes around 1-D
convolutions are cancelled in the same way.
"""

from functools import partial

from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Graph, Node, with_inputs
from autotune.graph.rewriting import Uses, rewrite
from autotune.graph.shapes import expand_dims, reshape

from .images import TO_NCHW, TO_NHWC, has_layout, image_operands, transposed, with_axes
from .simplification import simplified

_to_nchw = partial(transposed, axes=TO_NCHW)


def sink_transposes(graph: Graph) -> Graph:
    return rewrite(graph, _sink) if any(map(has_layout, graph.nodes)) else graph


def _sink(node: Node, _: Uses) -> Node:
    match node:
        # A convolution's padding must lie beside it.
        case Node("transpose", [Node("pad") as pad], {"axes": (0, 3, 1, 2)}):
            return with_axes(pad, TO_NCHW, _to_nchw)
        # Transformers go between images and rows of tokens, which are NHWC.
        case Node("transpose", [Node("reshape", [Node(ndim=4) as x])], {"axes": (0, 2, 1)}):
            if x.shape[:2] == node.shape[::2]:
                return reshape(transposed(x, TO_NHWC), node.shape)
        case Node("reshape", [Node("transpose", [Node() as x], {"axes": (0, 2, 1)})], ndim=4):
            N, C, H, W = node.shape
            if x.shape[::2] == (N, C):
                return _to_nchw(reshape(x, [N, H, W, C]))
    if any(map(is_to_nhwc, image_operands(node, block=1, axis=3))):
        return transposed(with_axes(node, TO_NCHW, _to_nchw), TO_NHWC)
    rows = [x for x in node.operands if x.ndim == node.ndim == 3 and _is_one_row(x)]
    if rows and FUNCTIONS[node.op].kind is Kind.ELEMENTWISE:
        return reshape(with_inputs(node, list(map(_as_row, node.operands))), node.shape)
    return simplified(node)


def _is_one_row(x: Node) -> bool:
    """Returns whether a node is an image without its H of 1, as a 1-D convolution's result is."""
    return x.op == "reshape" and x.operands[0].shape == (*x.shape[:2], 1, *x.shape[2:])


def _as_row(x: Node) -> Node:
    return simplified(expand_dims(x, [-2])) if x.ndim > 1 else x


def is_to_nhwc(node: Node) -> bool:
    return node.op == "transpose" and node.attrs["axes"] == TO_NHWC
