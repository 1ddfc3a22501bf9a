"""On request, the weights of `dense` and of embeddings are rounded, which changes results."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune.graph.errors import ModelError
from autotune.graph.folding import Array
from autotune.graph.from_ops import DTYPES, quantize
from autotune.graph.ir import Graph, Node, call, constant, with_inputs
from autotune.graph.quantization import dequantize
from autotune.graph.rewriting import Uses, rewrite
from autotune.graph.shapes import expand_dims, reshape, take
from tensorc import Target, dtypes

BITS = {"int8": 8, "int4": 4}
GROUP = 32  # weights that share a scale
# A run reads few rows of a table, so fewer bits would only cost accuracy. Smaller tables hold
# positions or angles, and would save little.
TABLE_BITS, MIN_TABLE_ROWS, MIN_TABLE_WIDTH = 8, 4096, 256
IN_FLOATS = " in floats"  # ends the name of the probe that another probe should equal


class WeightError(NamedTuple):
    """A WeightError is the RMS of what rounding did to one matrix, over the RMS of the matrix."""

    layer: str
    error: float


def check_kind(kind: object) -> None:
    if not (isinstance(kind, str) and kind in BITS):
        raise ModelError(f"quantize is {' or '.join(map(repr, BITS))}, not {kind!r}")


def quantize_weights(
    graph: Graph, kind: str, target: Target, has_probes: bool = False
) -> tuple[Graph, list[WeightError]]:
    """Returns a graph with its layers quantized, and the error in each one's weights.

    On a CPU, a dense layer also rounds each group of its input to int8.

    Args:
        graph: The graph, after `optimize`.
        kind: "int8" or "int4".
        target: What it will run on.
        has_probes: Whether to add two outputs for each layer: its result, and what the float layer
            gives for the same input, with both that and its weights rounded.
    """
    check_kind(kind)
    activations = "float" if target.gpu else "int8"
    stored: dict[tuple[Node, str, int], list[Node]] = {}
    errors: list[WeightError] = []
    probes: dict[str, Node] = {}
    names = {_weights_of(node): next(iter(node.sources), node.op) for node in graph.nodes}

    def rule(node: Node, _: Uses) -> Node | None:
        if not (w := _weights_of(node)):
            return None
        bits = BITS[kind] if node.op == "dense" else TABLE_BITS
        if (key := (w, node.dtype, bits)) not in stored:
            weights = np.ascontiguousarray(w.value, dtypes.to_numpy(node.dtype))
            packed, scales = quantize(weights, bits=bits, group=GROUP)
            rounded = _dequantized(packed, scales, bits)[:, : weights.shape[1]]
            errors.append(WeightError(names.get(w, node.op), relative_error(rounded, weights)))
            stored[key] = [constant(packed), constant(scales)]
            stored[key] += [constant(rounded, node.dtype)] if has_probes else []
        levels, steps, *floats = stored[key]
        if node.op == "dense":
            y = _dense(node, levels, steps, bits, activations)
        else:
            y = _rows(node, levels, steps)
        if has_probes:
            name = f"{names.get(w, node.op)} (layer {len(probes) // 2})"
            probes.update({name: y, name + IN_FLOATS: _in_floats(node, floats[0], activations)})
        return y

    graph = rewrite(graph, rule)
    return replace(graph, outputs={**graph.outputs, **probes}), errors


def _weights_of(node: Node) -> Node | None:
    """Returns the weights of a dense layer or an embedding, if they are to be quantized."""
    match node:
        case Node("dense", [_, Node("constant", shape=[int(N), int(K)]) as w, _, _]):
            is_large = N > 0 and K >= GROUP
        case Node("take", [Node("constant", shape=[int(N), int(K)]) as w, _], {"axis": 0}):
            is_large = N >= MIN_TABLE_ROWS and K >= MIN_TABLE_WIDTH and K % GROUP == 0
        case _:
            return None
    can_round = is_large and node.dtype in DTYPES and np.isfinite(np.asarray(w.value)).all()
    return w if can_round else None


def _dense(layer: Node, packed: Node, scales: Node, bits: int, activations: str) -> Node:
    (x, _, bias, residual), name = layer.inputs, layer.attrs["activation"]
    y = call("dense_quantized", x, packed, scales, None, bias, bits=bits, activations=activations)
    y = call("activation", y, name=name) if name else y
    return y + residual if residual else y


def _rows(embedding: Node, levels: Node, scales: Node) -> Node:
    levels, scales = (take(table, embedding.operands[1], 0) for table in (levels, scales))
    zero = constant(1 << TABLE_BITS - 1, "uint8")
    return reshape(dequantize(levels, expand_dims(scales, [-1]), zero), embedding.shape)


def _in_floats(layer: Node, w: Node, activations: str) -> Node:
    if layer.op == "take":
        return with_inputs(layer, [w, layer.inputs[1]])
    x, _, bias, residual = layer.inputs
    x = call("round_groups", x, group=GROUP) if activations == "int8" else x
    return with_inputs(layer, [x, w, bias, residual])


def _dequantized(packed: NDArray[np.uint8], scales: Array, bits: int) -> NDArray[np.float32]:
    levels = np.stack([packed & 15, packed >> 4], -1) if bits == 4 else packed
    weights = np.subtract(levels.reshape(*scales.shape, GROUP), 1 << bits - 1, dtype=np.float32)
    weights *= scales[..., None].astype(np.float32)
    return weights.reshape(len(weights), -1)


def relative_error(actual: Array, exact: Array) -> float:
    """Returns the RMS of the differences over the RMS of the exact values."""
    error = float(np.linalg.norm(np.subtract(actual, exact, dtype=np.float32)))
    scale = float(np.linalg.norm(exact.astype(np.float32, copy=False)))
    return error / scale if scale else float("inf") if error else 0.0
