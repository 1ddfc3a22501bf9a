"""ONNX's reference evaluator gives the answers, and says how far rounding may move them."""

import warnings
from functools import lru_cache

import numpy as np
import onnx.parser
from onnx.reference import ReferenceEvaluator

DISTURBED_RUNS = 4
NOISE = 2.0**-20  # relative, of each rounded value in those runs
MARGIN = 16  # times the furthest that the noise moves a result
FLOOR = 2e-5  # of a result's usual magnitude, for the errors of long sums
# What these do with NaN or an infinity depends on the algorithm, or ONNX doesn't say.
NEED_FINITE = ("Conv", "MaxPool", "AveragePool", "Resize", "ArgMax", "Quantize", "DynamicQuantize")
NEED_FINITE += ("TopK", "ScatterElements", "RNN", "GRU", "LSTM")
# These round even where they give a whole number, as when they saturate.
APPROXIMATE = ("Softmax", "LogSoftmax", "Softplus", "Sigmoid", "Tanh", "Erf", "Exp")


class NoAnswer(Exception):
    """This means that a node is invalid for its inputs, or that its result is unspecified."""


@lru_cache(maxsize=4096)
def parsed(line):
    return onnx.parser.parse_node(line)


@lru_cache(maxsize=4096)
def _evaluator(line, opset):
    return ReferenceEvaluator(parsed(line), opsets={"": opset})


def run_node(line, opset, values):
    """Returns the results of one line of ONNX's text syntax, by name."""
    node = parsed(line)
    try:
        inputs = {name: values[name] for name in node.input if name}
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = _evaluator(line, opset).run(None, inputs)
    except Exception as error:  # It refuses a node in any way.
        raise NoAnswer(line) from error
    if node.op_type.startswith(NEED_FINITE) and not all(map(_is_finite, inputs.values())):
        raise NoAnswer(line)
    if node.op_type in ("LogSoftmax", "Softplus") and np.isinf(results[0]).any():
        raise NoAnswer(line)  # The reference takes the logarithm of an exponential that overflowed.
    return {name: np.asarray(one) for name, one in zip(node.output, results, strict=True)}


def _is_finite(array):
    return np.isfinite(array).all()


def evaluate(lines, opset, given, rng=None):
    """Returns every value of a graph. With `rng`, those that were rounded are disturbed."""
    values = dict(given)
    for line in lines:
        for name, result in run_node(line, opset, values).items():
            is_rounded = rng and result.dtype.kind == "f" and parsed(line).input
            values[name] = _disturbed(result, parsed(line).op_type, rng) if is_rounded else result
    return values


def _disturbed(array, op, rng):
    noise = max(NOISE, float(np.finfo(array.dtype).eps)) * rng.uniform(-1, 1, array.shape)
    with np.errstate(all="ignore"):
        moved = (array * (1 + noise)).astype(array.dtype)
    if op in APPROXIMATE:
        return (moved + noise / 16).astype(array.dtype)
    return np.where(array == np.rint(array), array, moved)  # A mask's values are exact.


def expected(lines, opset, given, outputs):
    """Returns each output's value, with the tolerance of each of its elements."""
    exact, rng = evaluate(lines, opset, given), np.random.default_rng(0)
    others = [evaluate(lines, opset, given, rng) for _ in range(DISTURBED_RUNS)]
    return {name: _with_tolerance(exact[name], [one[name] for one in others]) for name in outputs}


def _with_tolerance(exact, others):
    wide = exact.astype(np.float64)
    with np.errstate(all="ignore"):
        moves = [np.where(agree(exact, one), 0, abs(one - wide)) for one in others]
    tolerance = MARGIN * np.nan_to_num(np.max(moves, axis=0), nan=np.inf, posinf=np.inf)
    # The largest magnitudes may be a mask's.
    usual = abs(wide[(abs(wide) < 1e3) & (wide != 0)])
    if exact.dtype.kind == "f":
        relative = FLOOR * np.nan_to_num(abs(wide), posinf=0)
        tolerance = tolerance + relative + FLOOR * (usual.mean() if usual.size else 0.1)
    return exact, tolerance


def agree(a, b, tolerance=0.0):
    """Returns where two arrays are near enough. An infinite tolerance allows anything."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(invalid="ignore"):
        is_near = abs(a - b) <= tolerance
    return is_near | (a == b) | (np.isnan(a) & np.isnan(b)) | np.isinf(tolerance)
