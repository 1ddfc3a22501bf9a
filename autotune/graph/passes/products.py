"""A product with a matrix of weights becomes `dense`, which takes in the layer's epilogue."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache

import numpy as np

from autotune.graph.ir import Graph, Node, call, constant, with_inputs
from autotune.graph.rewriting import Uses, rewrite, substitute
from autotune.graph.shapes import concatenate, narrow, reshape, transpose
from autotune.graph.sizes import Shape, Size
from tensorc import dtypes

from .matching import (
    RESHAPES,
    as_halves,
    as_vector,
    either_order,
    is_like,
    is_private,
    keeps_range,
    scaled,
)
from .simplification import simplified

# These take x, weights, a bias and a residual. Any further input has a value for each column,
# or is a scalar.
LAYERS = ("dense", "dense_integer")
_BIAS, _RESIDUAL = 2, 3
_MERGED = {**dict.fromkeys(LAYERS, _BIAS), "dense_quantized": 4}  # with the position of the bias
MIN_NARROWED_WEIGHTS = 1 << 16  # Fewer stay in the cache anyway.


def find_dense(node: Node, uses: Uses) -> Node | None:
    match node:
        case Node("matmul", [Node() as x, Node() as w]):
            is_matrix = all(length == 1 for length in w.shape[:-2]) and w.ndim <= x.ndim
            is_layer = w.is_constant or (w.ndim == 2 and w.op == "transpose")
            if is_matrix and is_layer and x.dtype == w.dtype == node.dtype in dtypes.FLOATS:
                rows = simplified(transpose(reshape(w, w.shape[-2:]), [1, 0]))
                return call("dense", x, rows, None, None, activation=None)
        case Node(op, [Node() as dense]) if op in RESHAPES and _is_open(dense, uses):
            if node.shape[-1:] == dense.shape[-1:] != (0,):
                x = dense.operands[0]
                rows = simplified(call(op, x, shape=[*node.shape[:-1], x.shape[-1]]))
                return _with_input(dense, 0, rows)
        case Node("activation", [Node() as dense]) if _is_open(dense, uses):
            if not dense.attrs["activation"]:
                return with_inputs(dense, dense.inputs, activation=node.attrs["name"])
        case Node("astype", [Node("activation", [Node("astype", [Node() as dense]) as x]) as y]):
            is_widened = is_like(dense, node) and x.dtype == "float32"  # as an epilogue is anyway
            if is_widened and node.dtype in dtypes.HALVES and uses[x] == uses[y] == 1:
                return find_dense(with_inputs(y, [dense]), uses)
        case Node("add"):
            return _with_term(node, uses)
        case Node("multiply" | "divide"):
            return _with_factor(node, uses)
    return None


def _is_open(node: Node, uses: Uses) -> bool:
    """Returns whether a node is a layer whose epilogue could still do the work of its reader."""
    return node.op in LAYERS and node.inputs[_RESIDUAL] is None and is_private(node, uses)


def _with_input(node: Node, at: int, operand: Node) -> Node:
    return with_inputs(node, [*node.inputs[:at], operand, *node.inputs[at + 1 :]])


def _with_term(node: Node, uses: Uses) -> Node | None:
    for dense, term in either_order(node, "add"):
        if not (_is_open(dense, uses) and is_like(dense, node)):
            continue
        bias, vector = dense.inputs[_BIAS], as_vector(term, dense, -1)
        if vector and not dense.attrs["activation"]:
            if not bias and (vector.is_constant or not is_like(term, dense)):
                return _with_input(dense, _BIAS, vector)
            if bias and bias.is_constant and vector.is_constant:
                return _with_input(dense, _BIAS, bias + vector)
        if is_like(term, dense):
            return _with_input(dense, _RESIDUAL, term)
    return None


def _with_factor(node: Node, uses: Uses) -> Node | None:
    """Folds a constant scale of each column, such as a batch norm's, into the weights."""
    pairs = list(either_order(node, "multiply"))
    if not pairs and (quotient := scaled(node)):
        pairs = [(quotient[0], constant(quotient[1], node.dtype))]
    for dense, factor in pairs:
        is_linear = dense.op == "dense" and not dense.attrs["activation"]
        if not (is_linear and _is_open(dense, uses) and is_like(dense, node)):
            continue
        x, w, bias, _ = dense.inputs
        vector = as_vector(factor, dense, -1)
        if not (w and w.is_constant and vector and vector.is_constant and vector.value is not None):
            continue
        # Halves would lose their small weights, and 0 or infinity would change what is NaN.
        if w.dtype not in dtypes.HALVES and np.all(np.isfinite(vector.value) & (vector.value != 0)):
            columns = w * reshape(vector, [w.shape[0], 1])
            if keeps_range(w, columns):
                return with_inputs(dense, [x, columns, bias and bias * vector, None])
    return None


def merge_dense(graph: Graph) -> Graph:
    """Makes one product of the layers that read the same input, as Q, K and V do."""
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op in _MERGED and node not in graph.outputs.values() and (key := _merge_key(node)):
            siblings[key].append(node)
    slices: dict[Node, Node] = {}
    joined = cache(_joined)  # Layers may share their weights, as ALBERT's do.
    for layers in (one for one in siblings.values() if len(one) > 1):
        x, count = layers[0].operands[0], len(layers[0].inputs)
        widths = tuple(one.shape[-1] for one in layers)
        inputs = [joined(tuple(one.inputs[at] for one in layers), widths) for at in range(1, count)]
        linear = {"activation": None} if layers[0].op in LAYERS else {}
        merged = with_inputs(layers[0], [x, *inputs], **linear)
        start: Size = 0
        for layer in layers:
            part, name = narrow(merged, -1, start, layer.shape[-1]), layer.attrs.get("activation")
            part = reshape(part, layer.shape)
            slices[layer] = call("activation", part, name=name) if name else part
            start += layer.shape[-1]
    return substitute(graph, slices)


def _merge_key(layer: Node) -> Hashable:
    """Returns what a layer must share with those that it joins, or None if it can join none."""
    x, *others = layer.operands
    has_residual = layer.op in LAYERS and layer.inputs[_RESIDUAL]
    if has_residual or any(one.shape and not one.is_constant for one in others):
        return None
    kinds = tuple(
        (one.dtype, one.shape[1:]) if one and one.shape else one
        for at, one in enumerate(layer.inputs)
        if at not in (0, _MERGED[layer.op])
    )
    attrs = frozenset({**layer.attrs, "activation": None}.items())
    return layer.op, x.inputs[0] if x.op == "reshape" else x, x.shape[-1], kinds, attrs


def _joined(parts: tuple[Node | None, ...], widths: Shape) -> Node | None:
    """Concatenates one input of several layers. An absent bias is zeros, and a scalar is shared."""
    given = next(filter(None, parts), None)
    if not given or not given.shape:
        return given
    pairs = zip(parts, widths, strict=True)
    return concatenate([one or constant(np.zeros(n), given.dtype) for one, n in pairs], 0)


def narrow_weights(graph: Graph) -> Graph:
    """Keeps float32 weights in half precision where that loses nothing, as behind a cast."""
    narrowed = cache(_narrowed)

    def rule(node: Node, _: Uses) -> Node | None:
        if node.op == "take" and node.operands[0].is_constant:  # an embedding
            table = narrowed(node.operands[0])
            return table and call("astype", _with_input(node, 0, table), dtype=node.dtype)
        w = narrowed(node.operands[1]) if node.op == "dense" else None
        return w and _with_input(node, 1, w)

    return rewrite(graph, rule)


def _narrowed(w: Node) -> Node | None:
    is_small = w.is_constant and w.value is not None and w.value.size < MIN_NARROWED_WEIGHTS
    found = (as_halves(w, dtype) for dtype in dtypes.HALVES if not is_small)
    return next(filter(None, found), None)
