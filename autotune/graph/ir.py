"""A graph's nodes each call one function and give one tensor. They are built by `call`.

Nodes never change, so a pass builds new ones. `match` takes a node as `Node(op, inputs)`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from tensorc import dtypes, ir, te

from .errors import ModelError, UnknownValueError
from .folding import Array, fold
from .functions import FUNCTIONS, Kind, apply
from .functions.arrays import as_expr
from .sizes import Shape, Size, as_shape, as_size, at_least, variables_in

# A number takes the dtype of the last node beside it.
Operand: TypeAlias = "Node | float | ir.Index"


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A Node is a tensor: an "input", a "constant", or the result of one of `FUNCTIONS`."""

    op: str
    inputs: tuple[Node | None, ...]
    attrs: Mapping[str, object]
    dtype: str
    shape: Shape
    value: Array | None = None  # a constant's, or the sizes in a "from_sizes"
    # The names of the model's own nodes whose work it does, as the keys.
    sources: dict[str, None] = field(default_factory=dict)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def operands(self) -> list[Node]:
        """The operands are the inputs that aren't absent."""
        return [one for one in self.inputs if one is not None]

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    def __repr__(self) -> str:
        return f"{self.op}: {self.dtype}[{', '.join(map(str, self.shape))}]"

    def __add__(self, other: Operand) -> Node:
        return call("add", self, other)

    def __radd__(self, other: float) -> Node:
        return call("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return call("subtract", self, other)

    def __rsub__(self, other: float) -> Node:
        return call("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return call("multiply", self, other)

    def __rmul__(self, other: float) -> Node:
        return call("multiply", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return call("divide", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return call("divide", other, self)

    def __neg__(self) -> Node:
        return call("negative", self)


@dataclass(frozen=True)
class Graph:
    """A Graph is a model: its inputs and its outputs, by name.

    Each of the `requirements` is two sizes that must be equal, with the name of the model's node
    that needs that, or else "". Each of the `margins` is a size that must not be negative, such as
    a window's count in a tiny image.
    `probes` names the outputs that only a check reads, which shouldn't change how it is compiled.
    """

    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    requirements: Mapping[tuple[Size, Size], str] = field(default_factory=dict)
    margins: tuple[Size, ...] = ()
    probes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, inputs: Mapping[str, Node], outputs: Mapping[str, Node]) -> Graph:
        """Returns an imported graph, which requires all that its nodes assume."""
        nodes = list(walk(outputs.values()))
        requirements: dict[tuple[Size, Size], str] = {}
        for node in (node for node in nodes if node.op == "assume_shape"):
            for a, b in zip(node.operands[0].shape, node.shape, strict=True):
                if a != b:
                    requirements.setdefault((a, b), next(iter(node.sources), ""))
        margins = dict.fromkeys(margin for node in nodes for margin in _margins(node))
        return cls(inputs, outputs, requirements, tuple(n for n in margins if not at_least(n, 0)))

    @property
    def nodes(self) -> list[Node]:
        """These are the nodes that the outputs need, each after its inputs."""
        return list(walk(self.outputs.values()))

    def __str__(self) -> str:
        numbers = {node: f"%{at}" for at, node in enumerate(self.nodes)}
        lines = []
        for node, number in numbers.items():
            words = [numbers[one] if one else "None" for one in node.inputs]
            words += [f"{name}={value!r}" for name, value in node.attrs.items()]
            words += [str(node.value)] if node.is_constant and not node.shape else []
            lines.append(f"{number} = {repr(node).replace(':', f'({_commas(words)}):', 1)}")
        returned = [f"{name}={numbers[node]}" for name, node in self.outputs.items()]
        return "\n".join([*lines, f"return {_commas(returned)}"])


def _margins(node: Node) -> Iterator[Size]:
    yield from node.shape
    if node.op in ("argmax", "argmin"):  # An empty axis has no position to give.
        yield as_size(node.operands[0].shape[cast(int, node.attrs["axis"])] - 1)


def _commas(words: Iterable[str]) -> str:
    return ", ".join(words)


def walk(
    roots: Iterable[Node], reads: Callable[[Node], Sequence[Node]] = lambda node: node.operands
) -> Iterator[Node]:
    """Yields these nodes and all that they read, each once and after its inputs."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]  # Models are too deep to recurse.
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((one, False) for one in reversed(reads(node)))]


def placeholder(name: str, dtype: str, shape: Iterable[Size]) -> Node:
    """Returns an input of the model."""
    return Node("input", (), {"name": name}, dtype, as_shape(shape))


def constant(value: ArrayLike | Size | Sequence[Size], dtype: str | None = None) -> Node:
    """Returns a node with a known value. Its elements may be sizes, which are int64 by default."""
    array = np.asarray(value)
    if array.dtype == object:
        items = [as_size(item) for item in array.flat]
        if any(isinstance(item, ir.Index) for item in items):
            attrs = {"sizes": tuple(items), "shape": array.shape, "dtype": dtype or "int64"}
            sizes = np.array(items, object).reshape(array.shape)
            return Node("from_sizes", (), attrs, dtype or "int64", array.shape, sizes)
        array = np.array(items).reshape(array.shape)
    array = array.astype(dtypes.to_numpy(dtype), copy=False) if dtype else array
    return Node("constant", (), {}, dtypes.canonical(array.dtype), array.shape, array)


def call(op: str, *operands: Operand | None, **attrs: object) -> Node:
    """Returns the node that calls a function, or else its value if that can be folded."""
    beside = next((one.dtype for one in reversed(operands) if isinstance(one, Node)), None)
    inputs = [x if x is None or isinstance(x, Node) else _number(x, beside) for x in operands]
    if FUNCTIONS[op].kind is Kind.ELEMENTWISE:
        inputs = list(broadcastable(*[one for one in inputs if one is not None]))
    attrs = {name: _plain(value) for name, value in attrs.items()}
    types = tuple(one and (one.dtype, one.shape) for one in inputs)
    dtype, shape = _result_type(op, types, tuple(attrs.items()))
    if all(one is None or one.value is not None for one in inputs):
        value = fold(op, [one.value if one else None for one in inputs], attrs, dtype, shape)
        if value is not None:
            return constant(value, dtype)
    return Node(op, tuple(inputs), attrs, dtype, shape)


def with_inputs(node: Node, inputs: Sequence[Node | None], **attrs: object) -> Node:
    """Returns a node's function of other inputs, with any of its attrs changed."""
    return call(node.op, *inputs, **{**node.attrs, **attrs})


def _number(number: float | ir.Index, dtype: str | None) -> Node:
    if isinstance(number, ir.Index) and dtype not in (None, "int32", "int64"):
        return call("astype", constant(number), dtype=dtype)
    return constant(number, dtype)


def _plain(attr: object) -> Hashable:
    if isinstance(attr, list | tuple):
        return tuple(map(_plain, attr))
    if isinstance(attr, ir.Index):
        return as_size(attr)
    return attr.item() if isinstance(attr, np.generic) else attr


@lru_cache(maxsize=4096)  # A model repeats its layers.
def _result_type(
    op: str, types: tuple[tuple[str, Shape] | None, ...], attrs: tuple[tuple[str, object], ...]
) -> tuple[str, Shape]:
    inputs = [one and te.placeholder(tuple(map(as_expr, one[1])), one[0]) for one in types]
    result = apply(op, inputs, dict(attrs))
    return result.dtype, as_shape(result.buffer.shape)


def agreed(lengths: Iterable[Size]) -> Size:
    """Returns the simplest of some lengths that have to be equal, which a run may have to check."""
    distinct = list(dict.fromkeys(lengths))
    if len(fixed := [length for length in distinct if isinstance(length, int)]) > 1:
        raise ModelError(f"the lengths {fixed[0]} and {fixed[1]} should be the same")
    return fixed[0] if fixed else min(distinct, key=_complexity)


def _complexity(size: Size) -> tuple[int, int]:
    """Returns a key that prefers no clamp or division, and then the earliest dimensions."""
    index = ir.as_index(size)
    return len(ir.find(index, ir.IndexOp)), max(var.serial for var in index.vars)


def assume_shape(x: Node, shape: Iterable[Size]) -> Node:
    """Returns `x` with lengths that have to equal its own."""
    shape = as_shape(shape)
    for pair in zip(x.shape, shape, strict=True):
        agreed(pair)
    return x if shape == x.shape else call("assume_shape", x, shape=shape)


def broadcast_shape(*shapes: Shape) -> Shape:
    """Returns the shape that these broadcast to. Only a length that is fixed at 1 stretches."""
    rank = max(map(len, shapes))
    columns = zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes], strict=True)
    return tuple(agreed([n for n in column if n != 1] or [1]) for column in columns)


def with_unit_lengths(x: Node, *others: Shape) -> Node:
    """Returns `x` with 1 for each length of 0 or 1, as in `x[-1:]`, that meets one of another."""
    shape = list(x.shape)
    for other in others:
        for at in range(-min(x.ndim, len(other)), 0):
            own = shape[at]
            if not isinstance(own, int) and other[at] not in (1, own) and at_least(1, own):
                shape[at] = 1
    return assume_shape(x, shape)


def broadcastable(*nodes: Node) -> Iterator[Node]:
    """Yields the nodes with one spelling for the lengths that meet when they broadcast."""
    nodes = tuple(with_unit_lengths(x, *[one.shape for one in nodes]) for x in nodes)
    shape = broadcast_shape(*[node.shape for node in nodes])
    for node in nodes:
        pairs = zip(node.shape, shape[len(shape) - node.ndim :], strict=True)
        yield assume_shape(node, [1 if own == 1 else full for own, full in pairs])


def dynamic_error(what: str, sizes: object) -> UnknownValueError:
    """Returns the error for something that must be fixed, but depends on these sizes."""
    if names := sorted({var.name for var in variables_in(sizes)}):
        return UnknownValueError(f"{what} depends on a dynamic dimension; fix {', '.join(names)}")
    return UnknownValueError(f"{what} can't be computed before the model runs")


def fixed(size: Size, what: str) -> int:
    """Returns a size that mustn't depend on a dynamic dimension."""
    if not isinstance(size, int):
        raise dynamic_error(what, size)
    return size


def known(node: Node, what: str) -> Array:
    """Returns a value that compiling needs, such as a shape. Its elements may be sizes."""
    if node.value is None:
        nodes = list(walk([node]))
        if names := tuple(str(one.attrs["name"]) for one in nodes if one.op == "input"):
            raise UnknownValueError(f"the values in {', '.join(names)} decide {what}", names)
        raise dynamic_error(what, tuple(attr for one in nodes for attr in one.attrs.values()))
    return node.value
