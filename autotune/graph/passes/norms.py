"""The formulas of `rms_norm` and `layer_norm` become those nodes.

The division by the root is found first, with a scale of ones. The node then takes in the mean that
was subtracted before it, and the scale and the offset that follow it.
"""

import math

import numpy as np

from autotune.graph.ir import Node, call, constant, with_inputs
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import full
from tensorc import dtypes

from .matching import as_vector, beside_scalar, either_order, is_like, is_private, scalar, scaled


def find_norm(node: Node, uses: Uses) -> Node | None:
    if node.dtype not in dtypes.FLOATS or not node.shape:
        return None
    if node.op == "rms_norm":
        return _with_mean(node)
    return _normalized(node, uses) or _with_affine(node, uses)


def _normalized(node: Node, uses: Uses) -> Node | None:
    length = node.shape[-1]
    if not isinstance(length, int) or not (quotient := _over_root(node)):
        return None
    x, radicand = quotient
    # A root that training saves would be computed twice.
    if not all(is_private(one, uses) for one in node.operands if one is not x):
        return None
    mean_square, eps = beside_scalar(radicand, "add") or (radicand, 0.0)
    if not (0 < eps < math.inf and is_like(x, node)):
        return None
    eps = float(str(np.float32(eps))) if node.dtype == "float32" else eps  # as it was written
    norm = _with_mean(call("rms_norm", x, constant(np.ones(length), node.dtype), eps=eps))
    is_variance = norm.op == "layer_norm" and _is_variance(mean_square, *x.operands)
    return norm if is_variance or _squared(_averaged(mean_square)) is x else None


def _with_mean(norm: Node) -> Node:
    """Returns an `rms_norm` as a `layer_norm`, if its input is `x - mean(x)`."""
    match norm.inputs:
        case [Node("subtract", [Node() as x, Node() as mean]), Node() as gamma]:
            if _averaged(mean) is x:
                return call("layer_norm", x, gamma, full(gamma.shape, 0, gamma.dtype), **norm.attrs)
    return norm


def _squared(node: Node | None) -> Node | None:
    """Returns `x`, if the node is `x * x`."""
    is_square = node and node.op == "multiply" and node.inputs[0] is node.inputs[1]
    return node.inputs[0] if node and is_square else None


def _is_variance(node: Node, x: Node, mean: Node) -> bool:
    """Returns whether a node is `mean(x * x) - mean * mean`."""
    match node:
        case Node("subtract", [Node() as first, second]):
            return _squared(_averaged(first)) is x and _squared(second) is mean
    return False


def _over_root(node: Node) -> tuple[Node, Node] | None:
    """Returns `x` and `y`, if the node is `x / sqrt(y)`."""
    if node.op == "divide" and (y := _raised(node.operands[1], 0.5)):
        return node.operands[0], y
    for x, factor in either_order(node, "multiply"):
        if y := _raised(factor, -0.5):
            return x, y
    return None


def _raised(node: Node, exponent: float) -> Node | None:
    """Returns `y`, if the node is `y ** exponent`."""
    match node:
        case Node("sqrt", [y]) if exponent == 0.5:
            return y
        case Node("power", [y, power]) if scalar(power) == exponent:
            return y
        case Node("divide", [one, Node() as y]) if scalar(one) == 1 and is_like(y, node):
            return _raised(y, -exponent)
    return None


def _averaged(node: Node) -> Node | None:
    """Returns `x`, if the node is its mean along the last axis."""
    total, factor = scaled(node) or (node, 1)
    if total.op not in ("mean", "sum") or total.attrs["axis"] != (total.ndim - 1,):
        return None
    x = total.operands[0]
    count = 1 if total.op == "mean" else x.shape[-1]
    is_mean = isinstance(count, int) and math.isclose(factor * count, 1, rel_tol=1e-7)
    return x if is_mean and x.dtype == node.dtype and not total.attrs.get("initial") else None


def _with_affine(node: Node, uses: Uses) -> Node | None:
    for norm, other in either_order(node, node.op) if node.op in ("multiply", "add") else ():
        if norm.op not in ("layer_norm", "rms_norm") or not is_private(norm, uses):
            continue
        x, gamma, *beta = norm.operands
        if not (vector := as_vector(other, norm, -1)) or any(scalar(one) != 0 for one in beta):
            continue
        if node.op == "multiply" and scalar(gamma) == 1:
            return with_inputs(norm, [x, vector, *beta])
        if node.op == "add" and beta:
            return with_inputs(norm, [x, gamma, vector])
    return None
