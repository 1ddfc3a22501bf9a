"""This runs ONNX's own node tests, and counts those that pass, are declined, and are wrong.

python benchmarks/onnx_nodes.py                      # all of them
python benchmarks/onnx_nodes.py 'conv*' pad -k edge  # those of some files in ONNX, by name
"""

import argparse
import pkgutil
import re
import sys
import traceback
import unittest
import warnings
from collections import defaultdict
from fnmatch import fnmatch
from importlib import import_module
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test import BackendTest
from onnx.backend.test.case import node as node_cases

from autotune import onnx_backend


class Outcome(NamedTuple):
    """An Outcome is "passed", "folded" if no input was left to a kernel, "declined" or "wrong"."""

    kind: str
    detail: str = ""


def load_cases(files=("*",), pattern=""):
    """Returns the cases whose names match. ONNX builds a file's cases when it is imported."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if any(fnmatch(module.name, one) for one in files):
                import_module(f"{node_cases.__name__}.{module.name}")
    return [case for case in node_cases._NodeTestCases if re.search(pattern, case.name)]


def run_case(case):
    """Returns a case's outcome, by the comparison of ONNX's runner. Any crash counts as wrong."""
    prepared = onnx_backend.prepare(case.model)
    try:
        for inputs, outputs in case.data_sets:
            wanted = [
                numpy_helper.to_array(y) if isinstance(y, TensorProto) else y for y in outputs
            ]
            BackendTest.assert_similar_outputs(wanted, prepared.run(inputs), case.rtol, case.atol)
    except unittest.SkipTest as error:
        # The first reason, without the count and the names that would tell equal ones apart.
        lines = str(error).splitlines()
        reason = re.sub(
            r"^ *\d+ | \('.*?\)(?=:)|the (in|out)put '.*?': ", "", lines[len(lines) > 1]
        )
        return Outcome("declined", re.sub(r"^\S+: (?=the dtype)| '.*?'(?= isn't a)", "", reason))
    except Exception:
        return Outcome("wrong", traceback.format_exc(limit=-4))
    reads_input = any(node.op == "input" for node in prepared.compiled._main.graph.nodes)
    return Outcome("passed" if reads_input else "folded")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", default=["*"], help="in onnx/backend/test/case/node")
    parser.add_argument("-k", default="", metavar="REGEX", help="run the tests whose names match")
    parser.add_argument("-v", action="store_true", help="print each test's outcome")
    args = parser.parse_args()
    names = defaultdict(list)
    for case in load_cases(args.files, args.k):
        outcome = run_case(case)
        names[outcome].append(case.name)
        if args.v or outcome.kind == "wrong":
            print(case.name, *outcome, flush=True)
    counts = defaultdict(int)
    for (kind, detail), listed in sorted(names.items(), key=lambda item: -len(item[1])):
        counts[kind] += len(listed)
        if kind == "declined":
            print(f"{len(listed):5} declined, such as {listed[0]}: {detail}")
    print(
        f"{counts['passed']} ran and passed, {counts['folded']} more passed by folding alone, "
        f"{counts['declined']} were declined, and {counts['wrong']} were wrong"
    )
    return bool(counts["wrong"] or not names)


if __name__ == "__main__":
    sys.exit(main())
