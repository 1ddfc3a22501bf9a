"""The passes rewrite an imported graph into one whose nodes suit the built-in operators."""

from collections.abc import Callable
from typing import TypeAlias

from autotune.graph.ir import Graph
from autotune.graph.rewriting import Rule, rewrite
from tensorc import Target

from .activations import find_activation
from .attention import find_attention
from .channels_last import sink_transposes
from .convolutions import fuse_convolutions
from .gathers import gather_late
from .integers import (
    convolve_in_float32,
    expand_integer_matmul,
    find_dense_integer,
    make_levels_unsigned,
    multiply_levels,
    round_in_epilogue,
)
from .layouts import choose_layouts
from .log_softmax import find_log_softmax
from .norms import find_norm
from .products import find_dense, merge_dense, narrow_weights
from .quantized import dequantize_late, find_dense_quantized, fold_dequantized
from .rotary import find_rotary
from .selections import select_early
from .simplification import simplify

# A pass takes the graph and the target that it will run on.
Pass: TypeAlias = Callable[[Graph, Target], Graph]


def _everywhere(rule: Rule) -> Pass:
    return lambda graph, _: rewrite(graph, rule)


# These run in order.
PASSES: dict[str, Pass] = {
    "dequantize_late": _everywhere(dequantize_late),
    "make_levels_unsigned": _everywhere(make_levels_unsigned),
    "convolve_in_float32": _everywhere(convolve_in_float32),
    "multiply_levels": _everywhere(multiply_levels),
    "find_dense_quantized": _everywhere(find_dense_quantized),
    "fold_dequantized": _everywhere(fold_dequantized),
    "find_dense_integer": _everywhere(find_dense_integer),
    "expand_integer_matmul": _everywhere(expand_integer_matmul),
    "simplify": _everywhere(simplify),
    "gather_late": _everywhere(gather_late),
    "find_activations": _everywhere(find_activation),
    "find_norms": _everywhere(find_norm),
    "find_log_softmax": _everywhere(find_log_softmax),
    "find_rotary": _everywhere(find_rotary),
    "find_attention": _everywhere(find_attention),
    "sink_transposes": lambda graph, _: sink_transposes(graph),
    "fuse_convolutions": _everywhere(fuse_convolutions),
    "choose_layouts": choose_layouts,
    "find_dense": _everywhere(find_dense),
    "select_early": lambda graph, _: select_early(graph),
    "simplify_layers": _everywhere(simplify),
    "merge_dense": lambda graph, _: merge_dense(graph),
    "round_in_epilogue": _everywhere(round_in_epilogue),
    "narrow_weights": lambda graph, _: narrow_weights(graph),
    "simplify_last": _everywhere(simplify),
}


def optimize(graph: Graph, target: Target) -> Graph:
    """Returns the graph after all the passes."""
    for run in PASSES.values():
        graph = run(graph, target)
    return graph
