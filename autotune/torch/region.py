"""A region is a part of a graph that is compiled as one model, and runs in one native call."""

from collections.abc import Sequence

import torch
from torch import fx

from autotune.graph import shapes
from autotune.graph.fx.importer import Importer, Value, example
from autotune.graph.ir import Graph, Node, constant
from autotune.model.compiled import CompiledGraph, Request
from tensorc import Target
from tensorc.runtime import from_torch


class Region:
    """A Region is compiled at its first call, when its parameters' values are known."""

    def __init__(
        self, inputs: list[fx.Node], calls: list[fx.Node], outputs: list[fx.Node], packs: bool
    ) -> None:
        self._inputs, self._calls, self._outputs, self._packs = inputs, calls, outputs, packs
        self._orders = [_memory_order(example(node)) for node in outputs]
        self.compiled: CompiledGraph | None = None

    def run(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        if self.compiled is None:
            self.compiled = CompiledGraph(self._imported(tensors), Target(), Request())
        feed = {name: from_torch(tensors[at].detach()) for name, at in self._variable.items()}
        results = self.compiled.executor.run(feed).values()
        return [
            torch.from_numpy(one).permute([order.index(axis) for axis in range(len(order))])
            for one, order in zip(results, self._orders, strict=True)
        ]

    def _imported(self, tensors: Sequence[torch.Tensor]) -> Graph:
        importer, values, inputs = Importer(), dict[fx.Node, Value](), dict[str, Node]()
        self._variable = {}
        for at, (node, tensor) in enumerate(zip(self._inputs, tensors, strict=True)):
            if self._packs and isinstance(tensor, torch.nn.Parameter):
                values[node] = constant(from_torch(tensor.detach()))
            else:
                values[node] = inputs[node.name] = importer.stand_in(node)
                self._variable[node.name] = at
        for node in self._calls:
            if node.users:
                values[node] = importer.convert(node, values)
        pairs = zip(self._outputs, self._orders, strict=True)
        return Graph.of(inputs, {n.name: shapes.transpose(values[n], order) for n, order in pairs})


def _memory_order(tensor: torch.Tensor) -> list[int]:
    """Returns a tensor's axes, from the outermost in memory to the innermost."""
    strides = [one if isinstance(one, int) else one.node.hint for one in tensor.stride()]
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])
