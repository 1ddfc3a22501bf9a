"""Rewriting merges equal nodes, counts uses for its rules, and keeps track of sources."""

from autotune.graph.ir import Graph, Node, call, placeholder
from autotune.graph.rewriting import rewrite, substitute

X = placeholder("x", "float32", (4,))


def graph_of(y):
    return Graph.of({"x": X}, {"y": y})


def test_equal_nodes_are_merged_and_their_uses_added():
    seen = {}

    def rule(node, uses):
        seen[node.op] = [uses[one] for one in node.operands]

    graph = rewrite(graph_of(call("exp", X + 1) * call("exp", X + 1)), rule)
    assert [node.op for node in graph.nodes] == ["input", "constant", "add", "exp", "multiply"]
    assert seen["multiply"] == [2, 2]


def test_a_node_takes_the_sources_of_those_that_it_absorbs():
    inner = -X
    outer = call("absolute", inner)
    inner.sources["Neg"] = outer.sources["Abs"] = None
    graph = rewrite(graph_of(outer), lambda node, _: call(node.op, X) if node is outer else None)
    assert list(graph.outputs["y"].sources) == ["Neg", "Abs"]


def test_a_replacement_reads_the_replacements_of_its_inputs():
    first = X + X
    second = first + first
    graph = substitute(graph_of(second), {first: X * 2, second: first * 2})
    assert [node.op for node in graph.nodes if node.inputs] == ["multiply", "multiply"]


def test_attrs_that_only_compare_equal_are_not_merged():
    a, b, c = (Node("f", (X,), {"slope": (one,)}, "float32", (4,)) for one in (0.0, -0.0, 0))
    graph = rewrite(Graph.of({"x": X}, {"a": a, "b": b, "c": c}), lambda node, _: None)
    assert list(graph.outputs.values()) == [a, b, c]
