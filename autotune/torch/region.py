"""A region is a part of a graph that is compiled as one model, and runs in one native call."""

import logging
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import torch
from torch import fx

from autotune.graph import shapes
from autotune.graph.folding import Array
from autotune.graph.fx.importer import Importer, Value, bounds, example_tensor
from autotune.graph.ir import Graph, Node, constant, placeholder
from autotune.model.compiled import CompiledGraph, Request
from tensorc import ArgumentError, Target

from .calls import TensorCall
from .layouts import Layout, inverse
from .memory import Tensors, has_memory
from .parameters import Specializer
from .partition import Part
from .symbols import SizeWriter, Source, find_sources

# Kernels are chosen and tuned for inputs up to this many times smaller or larger than the first.
SPREAD = 4
MAX_STATED_SPREAD = 64  # A bound beyond this is an operator's limit, and no likely length.

_log = logging.getLogger("autotune.torch")


class Region:
    """A Region is compiled at its first call, when its parameters' values are known.

    Args:
        part: Its nodes.
        is_weight: Says whether a tensor is a parameter or a buffer that may be made a constant.

    Attributes:
        failure: Why it couldn't be compiled, in which case PyTorch runs it.
    """

    def __init__(self, part: Part, is_weight: Callable[[torch.Tensor], bool]) -> None:
        self.part, self._is_weight = part, is_weight
        self.failure: str | None = None
        self._inputs = [Layout.of(example_tensor(node)) for node in part.inputs]
        self._inputs += [Layout((0, 1), {})] * len(part.carried)
        self._outputs = [Layout.of(example_tensor(node)) for node in part.outputs]
        self._has_refused = False
        self._lock = threading.Lock()
        self._specializer: Specializer | None = None
        self._call: Callable[[Tensors], Sequence[torch.Tensor]] = self._first_call

    def run(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        try:
            return self._call(tensors)
        except ArgumentError as error:  # such as an index that is out of range
            why = str(error)
        # PyTorch raises the error that its users expect, or else it has the answer.
        results = self._in_pytorch(*tensors)
        if not (self.failure or self._has_refused):
            self._has_refused = True
            warnings.warn(f"PyTorch runs a region for some inputs: {why}", RuntimeWarning, 2)
        return results

    @property
    def compiled(self) -> CompiledGraph | None:
        """The newest compilation, of which there is one for each set of parameters that lives."""
        call = self._specializer and self._specializer.latest
        return call.compiled if call and not self.failure else None

    @property
    def unpacked(self) -> Mapping[int, str]:
        """Why each parameter or buffer that isn't compiled in is an input, by position."""
        return self._specializer.reasons if self._specializer else {}

    def use(self, compiled: CompiledGraph) -> None:
        """Runs this in place of `compiled`, whose plan it has, but maybe with better configs."""
        assert self._specializer
        self._specializer.replace(self._call_of(compiled))

    def _first_call(self, tensors: Tensors) -> Sequence[torch.Tensor]:
        with self._lock:
            if self._specializer is None:
                self._specializer = Specializer(self._weights(tensors), self._specialize)
                self._call = self._specializer.run
        return self._call(tensors)

    def _weights(self, tensors: Tensors) -> list[int]:
        """Returns the positions of the inputs that may be compiled in.

        On a GPU there are none, since the host never sees the writes that a CUDA graph replays.
        """
        return [
            at
            for at, node in enumerate(self.part.inputs)
            if node.op == "get_attr" or self._is_weight(tensors[at])
            if all(isinstance(length, int) for length in example_tensor(node).shape)
            if tensors[at].is_cpu and has_memory(tensors[at])
        ]

    def _specialize(self, tensors: Tensors, constants: Mapping[int, Array]) -> TensorCall:
        for at in constants:  # PyTorch 2.4 has no guards on a module's parameters.
            traced, given = example_tensor(self.part.inputs[at]), tensors[at]
            if (given.dtype, given.shape) != (traced.dtype, traced.shape):
                raise ArgumentError("a parameter's dtype or shape isn't the one that was traced")
        try:
            return self._call_of(self._compile(tensors, constants))
        except Exception as error:  # Whatever it was, the module must still work.
            self._fail(error)
            raise ArgumentError("it couldn't be compiled") from None

    def _call_of(self, compiled: CompiledGraph) -> TensorCall:
        places = [int(one.name[1:]) for one in compiled.plan.inputs]
        inputs = {at: self._inputs[at] for at in places}
        return TensorCall(compiled, inputs, self._outputs, self.part.device)

    def _fail(self, error: Exception) -> None:
        self.failure = f"{type(error).__name__}: {error}"
        self._call = lambda tensors: self._in_pytorch(*tensors)
        _log.debug("a region couldn't be compiled", exc_info=error)
        what = f"PyTorch runs a region of {len(self.part.calls)} calls"
        warnings.warn(f"{what}, as compiling it raised {self.failure}", RuntimeWarning, 2)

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
        return CompiledGraph(Graph.of(inputs, outputs), target_of(part.device), request)

    def _likely_lengths(self, tensors: Sequence[torch.Tensor]) -> dict[str, range]:
        """Returns a range for each dimension, around its length in these arguments."""
        given = dict(zip(self.part.inputs, tensors, strict=False))
        sources = find_sources(self.part.inputs).items()
        lengths = {name: given[node].shape[axis] for name, (node, axis) in sources}
        carriers = zip(self.part.carried, tensors[len(given) :], strict=True)
        lengths |= {name: carrier.shape[1] for name, carrier in carriers}
        spread = SPREAD ** (1 / max(len(lengths), 1))
        ranges = {
            name: range(max(round(n / spread), min(n, 2)), round(max(n, 1) * spread) + 1)
            for name, n in lengths.items()
        }
        for name, (node, axis) in sources:  # `mark_dynamic` may have said more.
            low, high = bounds(example_tensor(node).shape[axis])
            if 0 < high <= MAX_STATED_SPREAD * lengths[name]:
                ranges[name] = range(int(low), int(high) + 1)
        return ranges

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


def target_of(device: torch.device) -> Target:
    return Target() if device.type == "cpu" else Target(f"cuda -device={device.index or 0}")
