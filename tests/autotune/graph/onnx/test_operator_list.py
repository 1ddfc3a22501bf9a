"""The manual's list of ONNX operators is true."""

import re
from importlib import import_module

import pytest

from support import ROOT
from support.requirements import framework

framework("onnx")
CONVERTERS = import_module("autotune.graph.onnx.operators.converters").CONVERTERS
onnx_nodes = import_module("benchmarks.onnx_nodes")

SECTION = re.search(r"## Operators\n(.*?)###", (ROOT / "docs/reference/onnx.md").read_text(), re.S)
TABLE, _, BY_FUNCTION = SECTION[1].rpartition("|")


def test_the_table_lists_each_converter():
    listed = []
    for row in TABLE.splitlines():
        domain = next((f"{name}." for name in ("com.microsoft", "ai.onnx.ml") if name in row), "")
        listed += [domain + name for name in re.findall(r"`(\w+)`", row)]
    # The others only say why they are refused.
    converted = [name for name in CONVERTERS if ".nchwc." not in name and "ZipMap" not in name]
    assert sorted(listed) == sorted([*converted, "If"])


@pytest.mark.slow
@pytest.mark.parametrize("op_type", re.findall(r"`(\w+)`", BY_FUNCTION))
def test_an_operator_with_no_converter_passes_its_first_node_test(op_type):
    cases = [one for one in onnx_nodes.load_cases() if one.model.graph.node[0].op_type == op_type]
    if not cases:
        pytest.skip("this version of onnx lacks the operator")
    kind, detail = onnx_nodes.run_case(cases[0])
    assert op_type not in CONVERTERS
    assert kind in ("passed", "folded"), detail
