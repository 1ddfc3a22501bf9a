"""A region is a part of a graph that is compiled as one model, and runs in one native call."""

import logging
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import fx

from autotune.graph import shapes
from autotune.graph.folding import Array
from autotune.graph.fx.importer import Importer, Value, example
from autotune.graph.ir import Graph, Node, constant, placeholder
from autotune.model.compiled import CompiledGraph, Request
from tensorc import ArgumentError, Target
from tensorc.runtime import from_torch

from .layouts import inverse, memory_order
from .partition import Part
from .symbols import SizeWriter, Source, find_sources

# Kernels are chosen and tuned for inputs up to this many times smaller or larger than the first.
SPREAD = 4

_log = logging.getLogger("autotune.torch")


class Layout(NamedTuple):
    """A Layout says how a tensor of PyTorch's is a row-major one of the plan.

    An input's is what tracing expected, so a call must check it, and copy a tensor that differs.
    """

    order: tuple[int, ...]  # `tensor.permute(order)` is the plan's tensor
    unit_strides: Mapping[int, int]  # the strides that were traced for axes of length 1

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        pairs = enumerate(zip(tensor.shape, tensor.stride(), strict=True))
        fixed = [(at, pair) for at, pair in pairs if all(isinstance(one, int) for one in pair)]
        return cls(memory_order(tensor), {at: step for at, (n, step) in fixed if n == 1})


class Region:
    """A Region is compiled at its first call, when its parameters' values are known.

    Args:
        part: Its nodes.
        is_weight: Says whether a tensor is a parameter or a buffer that may be made a constant.

    Attributes:
        compiled: What it runs, from its first call on.
        failure: Why it couldn't be compiled, in which case PyTorch runs it.
    """

    def __init__(self, part: Part, is_weight: Callable[[torch.Tensor], bool]) -> None:
        self.part, self._is_weight = part, is_weight
        self.compiled: CompiledGraph | None = None
        self.failure: str | None = None
        self._inputs = [Layout.of(example(node)) for node in part.inputs]
        self._inputs += [Layout((0, 1), {})] * len(part.carried)
        self._outputs = [Layout.of(example(node)) for node in part.outputs]
        self._lock = threading.Lock()
        self._call: Callable[..., Sequence[torch.Tensor]] = self._first_call

    def run(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        try:
            return self._call(*tensors)
        except ArgumentError as error:  # such as an index that is out of range
            _log.info("PyTorch repeats a region that refused its inputs: %s", error)
        # It raises the error that its users expect, or else it has the answer.
        return self._in_pytorch(*tensors)

    def use(self, compiled: CompiledGraph) -> None:
        """Runs this from now on, which may be the same plan with better configs."""
        self.compiled = compiled
        executor = compiled.executor
        places = {one.name: int(one.name[1:]) for one in compiled.plan.inputs}

        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            feed = {
                name: from_torch(tensors[at].detach().permute(self._inputs[at].order))
                for name, at in places.items()
            }
            results = executor.run(feed).values()
            return [_as_tensor(*pair) for pair in zip(results, self._outputs, strict=True)]

        self._call = call

    def _first_call(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        with self._lock:
            if self.compiled is None and self.failure is None:
                try:
                    self.use(self._compile(tensors, self._constants(tensors)))
                except Exception as error:  # Whatever it was, the module must still work.
                    self._fail(error)
        return self._call(*tensors)

    def _fail(self, error: Exception) -> None:
        self.failure, self._call = f"{type(error).__name__}: {error}", self._in_pytorch
        _log.debug("a region couldn't be compiled", exc_info=error)
        what = f"PyTorch runs a region of {len(self.part.calls)} calls"
        warnings.warn(f"{what}, as compiling it raised {self.failure}", RuntimeWarning, 2)

    def _constants(self, tensors: Sequence[torch.Tensor]) -> dict[int, Array]:
        """Returns the values of the inputs that are compiled in, by position."""
        return {
            at: from_torch(tensors[at].detach())
            for at, node in enumerate(self.part.inputs)
            if node.op == "get_attr" or self._is_weight(tensors[at])
            if all(isinstance(length, int) for length in example(node).shape)
        }

    def _compile(
        self, tensors: Sequence[torch.Tensor], constants: Mapping[int, Array]
    ) -> CompiledGraph:
        """Compiles the region. The argument at 3 is the input `x3`, unless it is a constant."""
        part, importer = self.part, Importer()
        values, inputs = dict[fx.Node, Value](), dict[str, Node]()
        for at, (node, (order, _)) in enumerate(zip(part.inputs, self._inputs, strict=False)):
            if at in constants:
                values[node] = constant(constants[at])
                continue
            traced = importer.stand_in(node)
            stored = placeholder(f"x{at}", traced.dtype, [traced.shape[axis] for axis in order])
            inputs[f"x{at}"], values[node] = stored, shapes.transpose(stored, inverse(order))
        for at, name in enumerate(part.carried, len(part.inputs)):
            inputs[f"x{at}"] = placeholder(f"x{at}", "uint8", (0, importer.dimension(name)))
        for node in part.calls:
            values[node] = importer.convert(node, values)
        outputs = {}
        for at, (node, layout) in enumerate(zip(part.outputs, self._outputs, strict=True)):
            value = values[node]
            assert isinstance(value, Node)
            outputs[f"y{at}"] = shapes.transpose(value, layout.order)
        request = Request(self._likely_lengths(tensors))
        return CompiledGraph(Graph.of(inputs, outputs), Target(), request)

    def _likely_lengths(self, tensors: Sequence[torch.Tensor]) -> dict[str, range]:
        """Returns a range for each dimension, around its length in these arguments."""
        given = dict(zip(self.part.inputs, tensors, strict=False))
        sources = find_sources(self.part.inputs).items()
        lengths = {name: given[node].shape[axis] for name, (node, axis) in sources}
        carriers = zip(self.part.carried, tensors[len(given) :], strict=True)
        lengths |= {name: carrier.shape[1] for name, carrier in carriers}
        spread = SPREAD ** (1 / max(len(lengths), 1))
        return {
            name: range(max(round(n / spread), min(n, 2)), round(max(n, 1) * spread) + 1)
            for name, n in lengths.items()
        }

    @cached_property
    def _in_pytorch(self) -> Callable[..., Sequence[torch.Tensor]]:
        """This makes the region's calls one by one, from the same arguments."""
        part, graph = self.part, fx.Graph()
        copies = {node: graph.placeholder(f"x{at}") for at, node in enumerate(part.inputs)}
        sources = find_sources(part.inputs)
        for name in part.carried:
            carrier = graph.placeholder(name)
            sources[name], copies[carrier] = Source(carrier, 1), carrier
        sizes = SizeWriter(graph, sources, copies)
        for node in part.calls:
            copies[node] = graph.node_copy(node, lambda x: copies.get(x) or sizes.value_of(x))
        graph.output([copies[node] for node in part.outputs])
        forward: Callable[..., Sequence[torch.Tensor]] = fx.GraphModule({}, graph).forward
        return forward


def _as_tensor(array: Array, layout: Layout) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        stored = torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    else:
        stored = torch.from_numpy(array)
    moved = stored.permute(inverse(layout.order))
    strides = [layout.unit_strides.get(at, one) for at, one in enumerate(moved.stride())]
    return torch.empty_strided(moved.shape, strides, dtype=moved.dtype).copy_(moved)
