"""A graph is split into regions that we compile, and the calls that stay in PyTorch."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import fx

from autotune.graph.errors import ModelError
from autotune.graph.fx.importer import Importer, example

# It takes a region's inputs, its calls and its outputs, and returns what computes those.
MakeRegion = Callable[[list[fx.Node], list[fx.Node], list[fx.Node]], Callable[..., object]]


def partition(
    module: fx.GraphModule, make_region: MakeRegion
) -> tuple[fx.GraphModule, dict[fx.Node, str]]:
    """Returns the module with a call for each region, and why each other call stays."""
    nodes = list(module.graph.nodes)
    calls = [node for node in nodes if node.op == "call_function" and not _is_size(node)]
    fallbacks = {node: why for node in calls if (why := _refusal(node))}
    ours = {node for node in calls if node not in fallbacks}
    ours -= {node for node in ours if _whole(node) in fallbacks}
    # A view that PyTorch reads is made by PyTorch too, so that it has the strides that were traced.
    theirs = set(nodes) - ours
    for node in reversed(calls):
        if _is_view(_whole(node)) and not theirs.isdisjoint(node.users):
            theirs.add(node)

    # Stages alternate: PyTorch has the even ones, in which its calls keep their order.
    stages: dict[fx.Node, int] = {}
    latest = 0
    for node in nodes:
        read = [stages[one] for one in node.all_input_nodes]
        stage = max(read, default=0)
        if node in ours:
            stages[node] = stage | 1
        elif node.op in ("placeholder", "get_attr") or _is_size(node):
            stages[node] = stage + stage % 2
        else:
            stages[node] = latest = max(stage + stage % 2, latest)
    # Ours then run as late as they can, so that a weight's transpose is beside its product.
    for node in reversed(calls):
        if node in ours and node not in theirs and node.users:
            stages[node] = min(stages[user] - 1 for user in node.users) | 1
    regions: dict[int, list[fx.Node]] = defaultdict(list)
    for node in filter(ours.__contains__, calls):
        stages[node] = stages[_whole(node)]
        regions[stages[node]].append(node)

    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for stage in sorted(set(stages.values())):
        members = regions.get(stage, [])
        inside = set(members)
        outputs = [
            node
            for node in members
            if node not in theirs and any(one in theirs or one not in inside for one in node.users)
        ]
        if outputs:
            read_by = (one for node in members for one in node.all_input_nodes)
            inputs = [one for one in dict.fromkeys(read_by) if one not in inside]
            inputs = [one for one in inputs if not _is_size(one)]
            region = make_region(inputs, members, outputs)
            results = graph.call_function(region.run, tuple(copies[one] for one in inputs))
            for at, node in enumerate(outputs):
                copies[node] = graph.call_function(operator.getitem, (results, at))
        for node in nodes:
            is_read_later = any(stages[one] > stage for one in node.users)
            if stages[node] == stage and node not in copies and (node in theirs or is_read_later):
                copies[node] = graph.node_copy(node, copies.__getitem__)
    return fx.GraphModule(module, graph), fallbacks


def _is_size(node: fx.Node) -> bool:
    return isinstance(example(node), torch.SymInt | torch.SymBool | torch.SymFloat | int)


def _whole(node: fx.Node) -> fx.Node:
    """Returns the call whose result a node picks, or else the node."""
    return node.args[0] if node.target is operator.getitem else node


def _is_view(node: fx.Node) -> bool:
    return bool(getattr(node.target, "is_view", False))


def _refusal(node: fx.Node) -> str | None:
    """Returns why a call can't be converted, if it can't."""
    if node.target is operator.getitem:
        return None
    importer = Importer()
    try:
        tensors: Sequence[fx.Node] = [one for one in node.all_input_nodes if not _is_size(one)]
        results = importer.convert(node, {one: importer.stand_in(one) for one in tensors})
        for user in node.users:
            if user.target is operator.getitem and user.users:
                importer.convert(user, {node: results})
    except ModelError as error:
        return str(error)
    return None
