"""A traced graph's sizes are formulas of symbols, whose values a run reads from its nodes."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import sympy
import torch
from torch import fx

from autotune.graph.fx.importer import Importer, example, examples, formula
from autotune.graph.sizes import as_dim
from tensorc.runtime import Dim

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


class Source(NamedTuple):
    """A Source gives a symbol its value: a node that is an integer, or the length of its axis."""

    node: fx.Node
    axis: int | None


def find_sources(nodes: Iterable[fx.Node]) -> dict[str, Source]:
    """Returns the first of these nodes that has each symbol's value, by the symbol's name."""
    sources: dict[str, Source] = {}
    for node in nodes:
        value = example(node)
        sizes: Iterable[tuple[int | None, object]] = [(None, value)]
        if isinstance(value, torch.Tensor) and not value.is_nested:
            sizes = enumerate(value.shape)
        for axis, size in sizes:
            if isinstance(size, torch.SymInt) and formula(size).is_Symbol:
                sources.setdefault(formula(size).name, Source(node, axis))
    return sources


def symbols_of(node: fx.Node) -> dict[str, None]:
    """Returns the names of the symbols in a node's shapes, or in its value if it is an integer."""
    found: set[sympy.Symbol] = set()
    for value in examples(node):
        for size in value.shape if isinstance(value, torch.Tensor) else [value]:
            if isinstance(size, torch.SymInt):
                found |= formula(size).free_symbols
    return dict.fromkeys(sorted(symbol.name for symbol in found))


class SizeWriter:
    """A SizeWriter adds the calls that compute sizes to a new graph.

    `copies` holds the new graph's node for each source, by the time that it is needed.
    """

    def __init__(
        self, graph: fx.Graph, sources: Mapping[str, Source], copies: Mapping[fx.Node, fx.Node]
    ) -> None:
        self._graph, self._sources, self._copies = graph, sources, copies

    def value_of(self, node: fx.Node) -> fx.Node | int:
        """Returns the value of an old graph's integer, without reading what that node reads."""
        return self.write(as_dim(Importer().size(example(node))))

    def write(self, dim: Dim) -> fx.Node | int:
        if isinstance(dim, tuple):
            return self._graph.call_function(_OPERATORS[dim[0]], tuple(map(self.write, dim[1:])))
        if isinstance(dim, int):
            return dim
        node, axis = self._sources[dim]
        copy = self._copies[node]
        return copy if axis is None else self._graph.call_method("size", (copy, axis))
