"""The passes rewrite an imported graph into one whose nodes suit the built-in operators."""

from collections.abc import Callable

from autotune.graph.ir import Graph
from autotune.graph.rewriting import rewrite
from tensorc import Target

from .products import find_dense

# These run in order. Each takes the graph and the target that it will run on.
PASSES: dict[str, Callable[[Graph, Target], Graph]] = {
    "find_dense": lambda graph, _: rewrite(graph, find_dense),
}


def optimize(graph: Graph, target: Target) -> Graph:
    for run in PASSES.values():
        graph = run(graph, target)
    return graph
