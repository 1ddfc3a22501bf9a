"""On request, the constant weights of `dense` are rounded to 4 or 8 bits, which changes results."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import ops
from autotune.graph.errors import ModelError
from autotune.graph.folding import Array
from autotune.graph.ir import Graph, Node, call, constant, with_inputs
from autotune.graph.rewriting import Uses, rewrite
from ops.quantized import DTYPES
from tensorc import Target, dtypes

BITS = {"int8": 8, "int4": 4}
GROUP = 32  # weights that share a scale


class WeightError(NamedTuple):
    """A WeightError is the RMS of what rounding did to one matrix, over the RMS of the matrix."""

    layer: str
    error: float


def check_kind(kind: object) -> None:
    if not (isinstance(kind, str) and kind in BITS):
        raise ModelError(f"quantize is {' or '.join(map(repr, BITS))}, not {kind!r}")


def quantize_weights(
    graph: Graph, kind: str, target: Target, is_fake: bool = False
) -> tuple[Graph, list[WeightError]]:
    """Returns a graph with its layers quantized, and the error in each one's weights.

    On a CPU, such a layer also rounds each group of its input to int8.

    Args:
        graph: The graph, after `optimize`.
        kind: "int8" or "int4".
        target: What it will run on.
        is_fake: Whether the layers stay in floats, and only have their weights rounded.
    """
    check_kind(kind)
    bits, activations = BITS[kind], "float" if target.gpu else "int8"
    layers = {node.operands[1]: node for node in graph.nodes if _is_quantizable(node)}
    stored: dict[Node, list[Node]] = {}
    errors = []
    for w, layer in layers.items():
        weights = np.ascontiguousarray(w.value, dtypes.to_numpy(layer.dtype))
        packed, scales = ops.quantize(weights, bits=bits, group=GROUP)
        rounded = _dequantized(packed, scales, bits)[:, : weights.shape[1]]
        stored[w] = (
            [constant(rounded, layer.dtype)] if is_fake else [constant(packed), constant(scales)]
        )
        name = next(iter(layer.sources), repr(w))
        errors.append(WeightError(name, relative_error(rounded, weights)))

    def rule(node: Node, _: Uses) -> Node | None:
        match node:
            case Node("dense", [x, w, bias, residual]) if w in stored:
                if node.dtype != layers[w].dtype:
                    return None
                if is_fake:
                    return with_inputs(node, [x, *stored[w], bias, residual])
                attrs = {"bits": bits, "activations": activations}
                y = call("dense_quantized", x, *stored[w], None, bias, **attrs)
                y = call("activation", y, name=name) if (name := node.attrs["activation"]) else y
                return y + residual if residual else y
        return None

    return rewrite(graph, rule), errors


def _is_quantizable(node: Node) -> bool:
    match node:
        case Node("dense", [_, Node("constant", shape=[int(N), int(K)]) as w, _, _]):
            is_whole = node.dtype in DTYPES and N > 0 and K >= GROUP
            return is_whole and bool(np.isfinite(np.asarray(w.value)).all())
    return False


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
