"""A case is compiled once, and each of its runs must agree with ONNX's reference evaluator."""

import re
from dataclasses import replace

import numpy as np

import autotune
from fuzz.outcome import Outcome, outcome_of_error
from fuzz.programs.check import WrongAnswer

from .case import RandomModel
from .generate import MOTIFS, generate
from .reference import NoAnswer, agree, expected, parsed

__all__ = ["EDITS", "FEATURES", "RandomModel", "check", "generate", "judge"]

_FOUND = """
    dense dense_integer activation layer_norm rms_norm rotary attention conv2d max_pool2d avg_pool2d
"""
FEATURES = {
    "runs": ("dynamic", "at 1", "at 0", "with NaN", "several outputs", "near miss"),
    "motifs": tuple(dict.fromkeys(motif.__name__ for motif in MOTIFS)),
    "after the passes": tuple(f"a {op}" for op in (*_FOUND.split(), "blocked layout")),
}


def check(case):
    """Raises if a run differs from the reference. Returns the case's features, if it ran at all."""
    model, ran = None, set()
    for dims in case.runs:
        feeds = case.feeds(dims)
        try:
            wanted = expected(case.lines, case.opset, feeds | case.initializers(), case.outputs)
        except NoAnswer:
            continue
        if not model:
            proto = case.proto({name: array for name, (array, _) in wanted.items()})
            fixed = {dim: dims[dim] for dim in case.fixed if dim in case.dims}
            model = autotune.compile(proto, fixed, target=case.target)
        _compare(model.run(feeds), wanted, dims)
        free = [dims[dim] for dim in case.dims - set(case.fixed)]
        features = {"dynamic": free, "at 1": 1 in free, "at 0": 0 in free}
        features |= {"with NaN": case.has_nans, "several outputs": len(wanted) > 1}
        ran |= {"compiled", *case.motifs, *[name for name, has in features.items() if has]}
    for node in model._main.graph.nodes if model else ():
        ran.add("a blocked layout" if node.op == "conv2d" and node.ndim == 5 else "")
        ran.add(f"a {node.op}")
    return ran & {"compiled", *[name for row in FEATURES.values() for name in row]}


def _compare(results, wanted, dims):
    types = {name: (one.dtype, one.shape) for name, one in results.items()}
    if types != (right := {name: (one.dtype, one.shape) for name, (one, _) in wanted.items()}):
        raise WrongAnswer(f"at {dims} the outputs are {types}, not {right}")
    for name, (array, tolerance) in wanted.items():
        if (differs := ~agree(results[name], array, tolerance)).any():
            first = np.argmax(differs)
            raise WrongAnswer(
                f"at {dims}, element {first} of {name} is {results[name].flat[first]}, not "
                f"{array.flat[first]}; {differs.sum()} of {differs.size} differ"
            )


def judge(case):
    """Returns a case's outcome. The kernel cache stays on, as graphs share built-in kernels."""
    try:
        ran = frozenset(check(case))
    except Exception as error:
        return outcome_of_error(error)
    return Outcome("right" if "compiled" in ran else "unchecked", ran=ran)


def simpler_runs(case):
    yield replace(case, has_nans=False)
    for dims in case.runs:
        yield replace(case, runs=(dims,))
    yield replace(case, runs=case.runs[:1], fixed=tuple(sorted(case.dims)))


def simpler_nodes(case):
    """Returns an earlier value, or puts an operand of a node in the place of its result."""
    lines = case.lines
    nodes = [node for node in map(parsed, lines) if node.input]
    for name in (*case.outputs, *[node.output[0] for node in nodes]):
        yield case.pruned(lines, [name])
    for node in nodes:
        for operand in [name for name in node.input if name.startswith(("x", "v"))]:
            name = node.output[0]
            kept = [re.sub(rf"\b{name}\b", operand, x) for x in lines if parsed(x) is not node]
            yield case.pruned(kept, [operand if x == name else x for x in case.outputs])


EDITS = (simpler_runs, simpler_nodes)
