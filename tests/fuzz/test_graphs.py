"""A slice of the fuzzer of ONNX graphs passes, and it catches a pass that matches too much."""

from importlib import import_module

import pytest

from autotune.graph import passes
from autotune.graph.ir import Node, call
from autotune.graph.rewriting import rewrite
from fuzz.shrink import shrink

from support.requirements import framework
from support.run_schedules import check_seeds

framework("onnx")
graphs = import_module("fuzz.graphs.check")

SILU = "v1 = Neg (x0)\nv2 = Sigmoid (v1)\nv3 = Mul (x0, v2)\nv4 = Abs (v3)"


@pytest.mark.parametrize("seeds", [range(2, 8), pytest.param(range(60), marks=pytest.mark.slow)])
def test_random_graphs_agree_with_the_reference(seeds):
    check_seeds(seeds, "cpu", 0.8, graphs)


def test_a_pass_that_takes_a_near_miss_for_its_pattern_is_caught(monkeypatch):
    def careless_silu(node, _):
        match node:
            case Node("multiply", [x, Node("sigmoid")]):
                return call("activation", x, name="silu")

    case = graphs.RandomModel(SILU, {"x0": ("float32", ("B", 4))}, {}, ("v4",), ({"B": 3},))
    assert graphs.judge(case).verdict == "right"
    monkeypatch.setitem(passes.PASSES, "find_activations", lambda g, _: rewrite(g, careless_silu))
    assert graphs.judge(case).verdict == "wrong"


def test_a_failing_graph_shrinks_to_a_script_of_the_node_that_shows_it(monkeypatch):
    runs = ({"B": 3}, {"B": 0})
    case = graphs.RandomModel(SILU, {"x0": ("float32", ("B", 4))}, {}, ("v4", "v1"), runs)
    small = shrink(case, graphs.EDITS, lambda one: "Sigmoid" in one.source)
    assert (small.lines, len(small.runs)) == (["v2 = Sigmoid (x0)"], 1)

    checked = []
    monkeypatch.setattr(graphs, "check", checked.append)
    exec(str(small), {})
    assert [one.lines for one in checked] == [small.lines]
