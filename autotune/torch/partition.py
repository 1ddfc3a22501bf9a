"""A graph is split into regions that we compile, and the calls that stay in PyTorch.

Each node gets a stage. PyTorch runs the even ones, in which its calls keep their order, and each
odd one has a region for each device. A view belongs to no one: each region that reads it has a
copy, and so does PyTorch. So no view is ever stored, and tensors alias as they did when traced.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import fx

from autotune.graph.errors import ModelError
from autotune.graph.fx.importer import Importer, example, overload_name

from .fallbacks import find_fallbacks, is_view, mutates, tensors_of, whole
from .layouts import is_dense
from .symbols import SizeWriter, find_sources, symbols_of

_NUMBERS = torch.SymInt | torch.SymFloat | torch.SymBool | int | float
_MEASURES = frozenset({"sym_size.int", "sym_stride.int", "sym_numel", "sym_storage_offset"})
# A region of only one of these would do just what PyTorch does, at a greater cost for each call.
_COPIES = frozenset({"clone", "lift_fresh_copy", "_unsafe_view", "scalar_tensor", "full"})


class Part(NamedTuple):
    """A Part is the nodes of one region.

    Its arguments are its `inputs`, and then an empty tensor of the shape (0, n) for each of the
    `carried` symbols, which are those that no input has as a length.
    """

    inputs: list[fx.Node]
    carried: list[str]
    calls: list[fx.Node]
    outputs: list[fx.Node]
    device: torch.device


class Partition:
    """A Partition has a graph's `parts`, and the reason for each of its `fallbacks`."""

    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module
        self._nodes: list[fx.Node] = list(module.graph.nodes)
        self._order = {node: at for at, node in enumerate(self._nodes)}
        calls = [node for node in self._nodes if node.op == "call_function"]
        calls = [node for node in calls if not _is_size(node)]
        self._sources = find_sources(node for node in self._nodes if not _is_size(node))
        self.fallbacks = find_fallbacks(calls, self._sources)
        while True:
            self._assign(calls)
            self._stages = self._find_stages()
            self._staged = self._find_parts()
            if not (refused := dict(self._not_worth_it())):
                break
            self.fallbacks |= refused
        self.parts = [part for parts in self._staged.values() for part in parts]

    def module(self, runs: Iterable[Callable[..., object]]) -> fx.GraphModule:
        """Returns the module with a call of each of `runs`, in the place of each of the parts."""
        graph, copies, functions = fx.Graph(), dict[fx.Node, fx.Node](), iter(runs)
        sizes = SizeWriter(graph, self._sources, copies)
        staged = defaultdict(list)
        for node in filter(self._theirs.__contains__, self._nodes):
            staged[self._stages[node]].append(node)
        for stage in sorted({*staged, *self._staged}):
            for node in staged[stage]:
                is_formula = node in self._formulas
                copy = sizes.value_of(node) if is_formula else graph.node_copy(node, copies.get)
                copies[node] = copy
            for part in self._staged.get(stage, ()):
                empty = {"dtype": torch.uint8, "device": part.device}
                shapes = [(0, sizes.write(name)) for name in part.carried]
                carriers = [graph.call_function(torch.empty, (one,), empty) for one in shapes]
                inputs = [copies[node] for node in part.inputs]
                results = graph.call_function(next(functions), (*inputs, *carriers))
                for at, node in enumerate(part.outputs):
                    copies[node] = graph.call_function(operator.getitem, (results, at))
        return fx.GraphModule(self._module, graph)

    def _assign(self, calls: list[fx.Node]) -> None:
        """Decides which nodes PyTorch runs, and which of ours it reads."""
        supported = {node for node in calls if whole(node) not in self.fallbacks}
        supported -= {node for node in supported if whole(node).op != "call_function"}
        self._views = {node for node in supported if is_view(whole(node))}
        self._ours = supported - self._views
        # Reading these from a tensor of ours would have it stored only to be measured.
        self._formulas = {node for node in self._nodes if _is_formula(node, self._sources)}
        self._theirs: set[fx.Node] = set()
        self._read_by_them = {source.node for source in self._sources.values()}
        for node in reversed(self._nodes):
            is_optional = node in self._views or _is_size(node)
            if node not in self._ours and (node in self._read_by_them or not is_optional):
                self._theirs.add(node)
                self._read_by_them.update(self._reads(node))

    def _reads(self, node: fx.Node) -> list[fx.Node]:
        if node in self._formulas:
            return [self._sources[name].node for name in symbols_of(node)]
        return list(node.all_input_nodes)

    def _needs(self, node: fx.Node) -> list[fx.Node]:
        """Returns what a region needs for a call: stored tensors, and the sources of sizes."""
        needs = []
        for one in (node, *node.all_input_nodes):
            needs += [self._sources[name].node for name in symbols_of(one)]
        for one in filter(tensors_of, node.all_input_nodes):
            needs += self._needs(one) if one in self._views else [one]
        return [one for one in needs if one is not node]

    def _find_stages(self) -> dict[fx.Node, int]:
        stages: dict[fx.Node, int] = {}
        latest = floor = top = 0  # of PyTorch's calls, of the last barrier, and of all nodes
        limits: dict[fx.Node, int] = {}
        readers: dict[fx.Node, list[fx.Node]] = defaultdict(list)
        for node in self._nodes:
            if node in self._ours:
                needs = self._needs(node)
                stages[node] = max([floor, *map(stages.__getitem__, needs)]) | 1
                for one in needs:
                    readers[one].append(node)
            elif node in self._theirs:
                stage = max([floor, *map(stages.__getitem__, self._reads(node))])
                if node.op == "output" or mutates(node):
                    stage = top
                    limits = dict.fromkeys(stages, stage) | limits
                stage += stage % 2
                if node in self.fallbacks:
                    stage = latest = max(stage, latest)
                    if mutates(node) or _is_assertion(node):
                        floor = stage
                stages[node] = stage
            top = max(top, stages.get(node, 0))
        # What only our calls read joins the first of them, as a weight's cast joins its product.
        for node in reversed(self._nodes):
            if node in self._ours and node not in self._read_by_them:
                first = min(map(stages.__getitem__, readers[node]), default=stages[node])
                stages[node] = first if first <= limits[node] else stages[node]
        return {node: stages[whole(node) if node in self._ours else node] for node in stages}

    def _find_parts(self) -> dict[int, list[Part]]:
        """Returns the parts of each stage. Calls whose results no one reads are left out."""
        groups: dict[tuple[int, torch.device], list[fx.Node]] = defaultdict(list)
        for node in self._nodes:
            if node in self._ours and (tensors := tensors_of(node)):
                groups[self._stages[node], tensors[0].device].append(node)
        wanted, staged = set(self._read_by_them), dict[int, list[Part]]()
        for (stage, device), members in sorted(groups.items(), key=lambda item: -item[0][0]):
            if outputs := [node for node in members if node in wanted]:
                part = self._part(set(members), outputs, device)
                wanted.update(part.inputs)
                staged.setdefault(stage, []).append(part)
        return dict(sorted(staged.items()))

    def _part(self, members: set[fx.Node], outputs: list[fx.Node], device: torch.device) -> Part:
        calls, inputs, pending = set(), set(), list(outputs)
        symbols: dict[str, None] = {}
        while pending:
            node = pending.pop()
            symbols |= symbols_of(node)
            if node not in members and node not in self._views:
                if tensors_of(node):
                    inputs.add(node)
            elif node not in calls:
                calls.add(node)
                pending += node.all_input_nodes
        carried = sorted(symbols.keys() - find_sources(inputs).keys())
        in_order = [sorted(nodes, key=self._order.__getitem__) for nodes in (inputs, calls)]
        return Part(in_order[0], carried, in_order[1], outputs, device)

    def _not_worth_it(self) -> Iterable[tuple[fx.Node, str]]:
        """Yields the calls that PyTorch should run after all."""
        for part in (part for parts in self._staged.values() for part in parts):
            work = [node for node in part.calls if node not in self._views]
            if len(work) == 1 and overload_name(work[0]) in _COPIES:
                yield work[0], "it is a lone copy, with nothing to fuse it with"
            for node in filter(self._read_by_them.__contains__, part.outputs):
                if not is_dense(example(node)):
                    yield whole(node), "its result has gaps in memory"


def _is_size(node: fx.Node) -> bool:
    """Says whether a call only does arithmetic on sizes, or reads one from a tensor."""
    if node.op != "call_function" or not isinstance(example(node), _NUMBERS):
        return False
    reads = [example(one) for one in node.all_input_nodes]
    is_operator = isinstance(node.target, torch._ops.OperatorBase)
    is_arithmetic = not is_operator and all(isinstance(one, _NUMBERS) for one in reads)
    return is_arithmetic or overload_name(node) in _MEASURES


def _is_formula(node: fx.Node, sources: Iterable[str]) -> bool:
    """Says whether a node reads a tensor's size that could be computed from symbols instead."""
    if not _is_size(node) or overload_name(node) not in _MEASURES:
        return False
    try:
        Importer().size(example(node))
    except ModelError:
        return False
    return symbols_of(node).keys() <= set(sources)


def _is_assertion(node: fx.Node) -> bool:
    """Says whether a call checks sizes, which later calls may then rely on."""
    return example(node) is None and not any(map(tensors_of, node.all_input_nodes))
