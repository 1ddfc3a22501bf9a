"""A convolution absorbs the padding before it, and the scales, sums and activation after it.

These rules see convolutions in NCHW, so they run before layouts are chosen.
"""

import numpy as np

from autotune.graph.folding import has_sizes
from autotune.graph.ir import Node, call, with_inputs
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import astype, expand_dims
from tensorc import dtypes

from .matching import as_vector, ints, is_like, keeps_range, scalar


def fuse_convolutions(node: Node, uses: Uses) -> Node | None:
    match node:
        case Node("conv2d"):
            return _without_pad(node)
        case Node("activation", [Node() as conv]) if _is_open(conv, node, uses):
            return with_inputs(conv, conv.inputs, activation=node.attrs["name"])
        case Node("leaky_relu", [Node() as conv]) if _is_open(conv, node, uses):
            slope = node.attrs["slope"]
            return with_inputs(conv, conv.inputs, activation="relu", negative_slope=slope)
        # An epilogue is computed in float32 anyway.
        case Node(
            "astype", [Node("activation" | "leaky_relu", [Node("astype", [conv]) as x]) as y]
        ):
            is_widened = node.dtype in dtypes.HALVES and x.dtype == "float32"
            if conv and is_like(conv, node) and is_widened and uses[x] == uses[y] == 1:
                return fuse_convolutions(with_inputs(y, [conv]), uses)
        case Node("astype", [Node("add", [Node("multiply", [Node("astype", [conv]), _]), _]) as y]):
            if conv and node.dtype in dtypes.HALVES and _is_open(conv, node, uses):
                return _with_batch_norm(conv, y, uses)
        case Node("add" | "subtract" | "multiply" | "divide" as op, [Node() as a, Node() as b]):
            for conv, other in [(a, b), (b, a)] if op in ("add", "multiply") else [(a, b)]:
                if _is_open(conv, node, uses) and (fused := _absorb(conv, op, other)):
                    return fused
    return None


def _is_open(conv: Node, reader: Node, uses: Uses) -> bool:
    """Returns whether a node is a convolution that could do the work of its only reader."""
    if conv.op != "conv2d" or uses[conv] != 1 or conv.attrs.get("activation"):
        return False
    return is_like(conv, reader)


def _absorb(conv: Node, op: str, other: Node) -> Node | None:
    (x, w, *_), (_, _, bias, residual) = conv.operands, conv.inputs
    if not (channels := as_vector(other, conv, axis=1)):
        is_residual = op == "add" and not residual and is_like(other, conv)
        return with_inputs(conv, [x, w, bias, other]) if is_residual else None
    if op in ("add", "subtract"):
        offset = channels if op == "add" else -channels
        return with_inputs(conv, [x, w, bias + offset if bias else offset, residual])
    if residual or not (w.is_constant and channels.is_constant):
        return None
    folded = call(op, w, expand_dims(channels, [1, 2, 3]))
    if not keeps_range(w, folded):
        return None
    return with_inputs(conv, [x, folded, bias and call(op, bias, channels), None])


def _with_batch_norm(conv: Node, total: Node, uses: Uses) -> Node | None:
    """Folds `total`, which is `widened(conv) * scale + offset`, into a convolution of halves."""
    product, offset = total.operands
    (wide, scale), (x, w, *_), (_, _, bias, residual) = product.operands, conv.operands, conv.inputs
    if wide.dtype != "float32":
        return None
    factors, terms = as_vector(scale, wide, axis=1), as_vector(offset, wide, axis=1)
    if residual or not (factors and terms) or {uses[one] for one in (wide, product, total)} != {1}:
        return None
    folded = astype(astype(w, wide.dtype) * expand_dims(factors, [1, 2, 3]), w.dtype)
    terms = astype(astype(bias, wide.dtype) * factors + terms if bias else terms, w.dtype)
    if not keeps_range(w, folded) or terms.value is None or not np.isfinite(terms.value).all():
        return None
    return with_inputs(conv, [x, folded, terms, None])


def _without_pad(conv: Node) -> Node | None:
    match conv.inputs[0]:
        case Node("pad", [x, value], {"mode": "constant"}) as pad:
            images, channels, *sides = ints(pad, "widths")
            is_zero = not value or scalar(value) == 0
            if is_zero and not has_sizes(pad.attrs["widths"]) and not np.any([images, channels]):
                padding = np.transpose(sides).ravel() + ints(conv, "padding")
                return with_inputs(conv, [x, *conv.inputs[1:]], padding=padding.tolist())
    return None
