"""`fused` is the operator of every generated kernel. Its one attr is a formula, such as this:

    x0:float32[M,384];x1:float32[384];y0=x0+x1*0.5;y1=softmax(y0,axis=1)

It declares the arguments `x0`, `x1` and so on, and then assigns the results `y0`, `y1` and any
temporaries `t0`, `t1`. The syntax is Python's, but it is only parsed, and never run.

- A call names one of `FUNCTIONS`, with its attrs as keywords. `+ - * /` are those four functions.
- A bare number has the dtype of the last tensor beside it. `int64(3)` has its own.
- A name in capitals is a size. In an attr, any other name but `inf` and `nan` is a string.

Records are stored under the text, so a node's spelling must never change.
"""

import itertools
import keyword
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from registry.operator import Operator
from registry.template import Template
from tensorc import ArgumentError, dtypes, ir, te
from tensorc.runtime import Dim

from .functions.parsing import NUMBERS, parse
from .ir import Node, walk
from .sizes import Size, as_dim, variables_in

# A longer float was likely learned or calibrated, and would give each layer a kernel of its own.
LITERAL_DIGITS = 5
MAX_NESTED_CHARACTERS = 120  # A longer expression gets a name.

_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "%": 2}


class Formula(NamedTuple):
    """A Formula is a kernel's text, with what its sizes and its arguments are in the model."""

    text: str
    sizes: Mapping[str, Size]
    inputs: list[Node]
    nodes: list[Node]  # those that it computes


def formula_of(outputs: Sequence[Node], arguments: Collection[Node]) -> Formula:
    """Returns the formula of some nodes, in terms of constants and of any of the `arguments`.

    Everything is named in the order of its first use, so equal work has one text.
    """
    read = list(walk(outputs, lambda node: [] if node in arguments else node.operands))
    nodes = [node for node in read if node not in arguments and not node.is_constant]
    inputs = [node for node in read if node not in nodes and _literal(node) is None]
    lengths = [length for node in (*inputs, *outputs) for length in node.shape]
    variables = dict.fromkeys(n for n in lengths if isinstance(n, ir.Var))
    used = variables_in((*lengths, *(_sorted_values(node.attrs) for node in nodes)))
    if others := dict.fromkeys(var for var in used if var not in variables):
        # A kernel reads its sizes off its arguments, so an empty one has those that the rest lack.
        inputs.append(Node("constant", (), {}, "uint8", (0, *others), np.empty(0, np.uint8)))
    sizes = {var: _size(at) for at, var in enumerate(variables | others)}
    text = ";".join(_Writer(sizes).statements(inputs, nodes, outputs))
    return Formula(text, {size.name: var for var, size in sizes.items()}, inputs, nodes)


def _sorted_values(attrs: Mapping[str, object]) -> tuple[object, ...]:
    return tuple(attrs[name] for name in sorted(attrs))


@cache  # These are made in order, which is the order of the terms in a sum of them.
def _size(at: int) -> ir.Var:
    return ir.Var.new("MNKLPQ"[at] if at < 6 else f"N{at}")


def _literal(node: Node) -> float | None:
    """Returns the number that stands for a node exactly, unless it should be an argument."""
    if not node.is_constant or node.shape:
        return None
    assert node.value is not None
    if node.dtype not in dtypes.FLOATS:
        number: int = node.value.item()
        return None if number and node.dtype in ("int8", "uint8") else number  # a zero point
    short = float(f"{float(node.value):.{LITERAL_DIGITS}g}")
    with np.errstate(over="ignore"):
        is_exact = np.array(short, node.value.dtype).tobytes() == node.value.tobytes()
    return short if is_exact else None


class _Text(NamedTuple):
    text: str
    precedence: int = 3  # of its outermost operator


def _infix(symbol: str, left: _Text, right: _Text) -> _Text:
    own = _PRECEDENCE[symbol]
    first = left.text if left.precedence >= own else f"({left.text})"
    second = right.text if right.precedence > own else f"({right.text})"
    return _Text(first + symbol + second, own)


class _Writer:
    """A _Writer spells nodes, with a formula's own sizes in place of the model's."""

    def __init__(self, sizes: Mapping[ir.Var, ir.Var]) -> None:
        self._sizes, self._texts = sizes, dict[Node, _Text]()

    def statements(
        self, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]
    ) -> Iterator[str]:
        for at, node in enumerate(inputs):
            self._texts[node] = _Text(f"x{at}")
            shape = f"[{','.join(map(self._attr, node.shape))}]" if node.shape else ""
            yield f"x{at}:{node.dtype}{shape}"
        uses = Counter(one for node in nodes for one in node.operands)
        temporaries = (f"t{at}" for at in itertools.count())
        for node in nodes:
            self._texts[node] = text, _ = self._call(node)
            if node in outputs or uses[node] > 1 or len(text) > MAX_NESTED_CHARACTERS:
                name = f"y{outputs.index(node)}" if node in outputs else next(temporaries)
                self._texts[node] = _Text(name)
                yield f"{name}={text}"

    def _call(self, node: Node) -> _Text:
        # A number is bare only if all the numbers are, since one with a dtype counts as a tensor.
        beside = next((one.dtype for one in reversed(node.operands) if one in self._texts), None)
        are_bare = all(one in self._texts or one.dtype == beside for one in node.operands)
        operands = [self._operand(one, are_bare) for one in node.inputs]
        if node.op in _SYMBOLS and not node.attrs:
            return _infix(_SYMBOLS[node.op], *operands)
        attrs = [f"{name}={self._attr(node.attrs[name])}" for name in sorted(node.attrs)]
        return _Text(f"{node.op}({','.join([*(one.text for one in operands), *attrs])})")

    def _operand(self, node: Node | None, is_bare: bool) -> _Text:
        if node is None or node in self._texts:
            return self._texts[node] if node else _Text("None")
        number = _literal(node)
        return _Text(repr(number) if is_bare else f"{node.dtype}({number!r})")

    def _attr(self, value: object) -> str:
        if isinstance(value, tuple):
            return f"({','.join(map(self._attr, value))}{',' * (len(value) == 1)})"
        if isinstance(value, ir.Index):
            return _dim_text(as_dim(ir.substitute(value, self._sizes))).text
        if isinstance(value, str) and value.isidentifier() and value.islower():
            return repr(value) if keyword.iskeyword(value) or value in NUMBERS else value
        return repr(value)


def _dim_text(dim: Dim) -> _Text:
    if not isinstance(dim, tuple):
        return _Text(str(dim))
    left, right = _dim_text(dim[1]), _dim_text(dim[2])
    if dim[0] in _PRECEDENCE:
        return _infix(dim[0], left, right)
    return _Text(f"{dim[0]}({left.text},{right.text})")


def generated(formula: str) -> list[te.Tensor]:
    """Computes some of a model's nodes in one kernel, with a generated schedule.

    Args:
        formula: The kernel's text, as `autotune best` lists it.
    """
    try:
        return parse(formula)
    except Exception as error:  # It may come from any record, and a function may refuse it any way.
        raise ArgumentError(f"fused: the formula {formula!r:.200} is invalid: {error}") from error


# It isn't in the catalog, since it has no variants to list or to export but those of some model.
_AXES: dict[str, tuple[object, ...]] = {"formula": ("x0:float32[M];y0=x0",)}
_TEMPLATE = Template(
    "fused", "generated", generated, "any", _AXES, tuple(_AXES), None, None, False, None, None
)
fused = Operator("autotune", [_TEMPLATE])
