"""An exporter's formula for an activation becomes one `activation` node, which epilogues take.

GELU, SiLU and hard swish are polynomials in `x` and in a gate, such as `erf(x / sqrt(2))`, whose
argument is a polynomial in `x` too. Multiplied out, the order of their factors is irrelevant.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from autotune.graph.ir import Node, call
from autotune.graph.rewriting import Uses
from tensorc import dtypes

from .matching import beside_scalar, is_like, scalar, scaled

# It has the coefficient of each term, by the powers of `x` and of the gate.
_Polynomial: TypeAlias = dict[tuple[int, int], float]

_ARITHMETIC = ("add", "multiply", "divide")
_MAX_DEPTH = 5  # of the arithmetic before a gate, and after it
_MAX_ERROR = 4  # of a coefficient, in units of its dtype's epsilon
_MAX_HALF_ERROR = 1  # which is two roundings. In bfloat16, 4 would be 3%.


class _Formula(NamedTuple):
    name: str
    gate: str
    argument: _Polynomial
    result: _Polynomial


_C = math.sqrt(2 / math.pi)
_FORMULAS = (
    _Formula("gelu", "erf", {(1, 0): math.sqrt(0.5)}, {(1, 0): 0.5, (1, 1): 0.5}),
    _Formula("gelu_tanh", "tanh", {(1, 0): _C, (3, 0): 0.044715 * _C}, {(1, 0): 0.5, (1, 1): 0.5}),
    _Formula("silu", "sigmoid", {(1, 0): 1}, {(1, 1): 1}),
    _Formula("hard_swish", "relu6", {(1, 0): 1, (0, 0): 3}, {(1, 1): 1 / 6}),
    _Formula("hard_swish", "saturate", {(1, 0): 1 / 6, (0, 0): 0.5}, {(1, 1): 1}),
    _Formula("quick_gelu", "sigmoid", {(1, 0): 1.702}, {(1, 1): 1}),
)


def find_activation(node: Node, _: Uses) -> Node | None:
    if node.dtype not in dtypes.FLOATS:
        return None
    return _gated(node) if node.op in _ARITHMETIC else _clipped(node)


def _clipped(node: Node) -> Node | None:
    match beside_scalar(node, "maximum"):
        case (x, 0):
            if (clipped := beside_scalar(x, "minimum")) and clipped[1] == 6:
                return call("activation", clipped[0], name="relu6")
            return call("activation", x, name="relu")
    match beside_scalar(node, "minimum"):
        case (Node("activation", [Node() as x], {"name": "relu"}), 6):
            return call("activation", x, name="relu6")
    return None


def _gated(node: Node) -> Node | None:
    for gate in _terms(node):
        function, arguments = _as_gate(gate)
        for formula in (one for one in _FORMULAS if one.gate == function):
            for x in _terms(arguments[0]):
                if (
                    is_like(x, node)
                    and _is_close(_expanded(arguments[0], x, gate), formula.argument, x.dtype)
                    and _is_close(_expanded(node, x, gate), formula.result, x.dtype)
                ):
                    return call("activation", x, name=formula.name)
    return None


def _as_gate(node: Node) -> tuple[object, list[Node]]:
    """Returns a node's function and its arguments. "saturate" clips to between 0 and 1."""
    match beside_scalar(node, "minimum"):
        case (Node("activation", attrs={"name": "relu"}) as relu, 1):
            return "saturate", relu.operands
    return node.attrs["name"] if node.op == "activation" else node.op, node.operands


def _terms(node: Node, depth: int = _MAX_DEPTH) -> Iterator[Node]:
    """Yields a node and those that it is arithmetic of."""
    yield node
    if depth and node.op in _ARITHMETIC:
        for one in node.operands:
            yield from _terms(one, depth - 1)


def _expanded(node: Node, x: Node, gate: Node, depth: int = _MAX_DEPTH) -> _Polynomial | None:
    """Multiplies a node out. Its numbers must be positive, so that no infinite terms cancel."""
    if node in (x, gate):
        return {(1, 0) if node is x else (0, 1): 1}
    if (number := scalar(node)) is not None:
        return {(0, 0): number} if number > 0 else None
    if not depth or node.op not in _ARITHMETIC:
        return None
    a, b = (_expanded(one, x, gate, depth - 1) for one in node.operands)
    if node.op == "divide":
        b = {(0, 0): found[1]} if b and (found := scaled(node)) else None
    if not a or not b:
        return None
    terms = [*a.items(), *b.items()]
    if node.op != "add":
        terms = [((i + k, j + m), c * d) for (i, j), c in a.items() for (k, m), d in b.items()]
    total: _Polynomial = defaultdict(float)
    for powers, coefficient in terms:
        total[powers] += coefficient
    return total


def _is_close(found: _Polynomial | None, wanted: _Polynomial, dtype: str) -> bool:
    if not found or found.keys() != wanted.keys():
        return False
    error = _MAX_HALF_ERROR if dtype in dtypes.HALVES else _MAX_ERROR
    tolerance = error * float(dtypes.float_info(dtype).eps)
    return all(math.isclose(found[term], wanted[term], rel_tol=tolerance) for term in wanted)
