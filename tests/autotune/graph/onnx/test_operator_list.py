"""The manual's list of ONNX operators is true."""

import re

from support import ROOT

from autotune.graph.onnx.converters import CONVERTERS  # isort: skip (it needs onnx)

SECTION = re.search(r"## Operators\n(.*?)###", (ROOT / "docs/reference/onnx.md").read_text(), re.S)
TABLE, _, BODIES = SECTION[1].rpartition("|")


def test_the_table_lists_each_converter():
    listed = []
    for row in TABLE.splitlines():
        domain = "com.microsoft." if "com.microsoft" in row else ""
        listed += [domain + name for name in re.findall(r"`(\w+)`", row)]
    converted = [name for name in CONVERTERS if ".nchwc." not in name]  # Those only say why not.
    assert sorted(listed) == sorted([*converted, "If"])
