"""Layouts are chosen for regions, which are images that are best kept in one layout.

A region spreads from a convolution's result, or a transpose from NHWC, through pools, grouped
convolutions, and any node that leaves channels alone. A plain convolution reads one layout and
writes another at little cost, so it lies between two regions. Each region takes the layout that
moves the fewest elements, in the copies at its edges and inside its kernels.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from autotune.graph.ir import Graph, Node, with_inputs
from autotune.graph.rewriting import rewrite
from autotune.graph.shapes import expand_dims
from tensorc import Target, nn

from .channels_last import is_to_nhwc
from .images import (
    POOLS,
    TO_NCHW,
    TO_NHWC,
    from_layout,
    has_layout,
    image_operands,
    to_layout,
    transposed,
    with_axes,
    with_blocks,
)
from .simplification import simplify

# What a convolution or a pool loses on each element in a layout, where a copy costs 1. On a CPU,
# NCHW is transposed in the cache. A GPU's threads lie along the pixels of one channel.
CPU_COSTS = {"NCHW": 0.75, "NHWC": 0.25}
GPU_COSTS = {"NCHW": 0.0, "NHWC": 0.5}
ODD_GROUPS_COST = 5.0  # outside NCHW, where vectors of channels don't fit a convolution's groups
USUAL_LENGTH = 64  # of a dynamic dimension


def choose_layouts(graph: Graph, target: Target) -> Graph:
    if not any(map(has_layout, graph.nodes)):
        return graph
    block = 1 if target.gpu else 16 if target.vector_bits >= 512 else 8
    costs = GPU_COSTS if target.gpu else {**CPU_COSTS, f"NCHW{block}c": 0.0}
    regions = _regions(graph, block)
    totals: dict[Node, dict[str, float]] = defaultdict(lambda: dict.fromkeys(costs, 0.0))
    for image, weights in _charges(graph, regions, block, costs):
        for layout, cost in weights.items():
            totals[regions[image]][layout] += cost
    layouts = {x: min(costs, key=totals[root].__getitem__) for x, root in regions.items()}
    return _convert(graph, layouts)


def _tied(node: Node, block: int) -> list[Node]:
    """Returns the operands that a node reads in the layout of its result."""
    if node.op == "conv2d":
        x, _, _, residual = node.inputs
        return [one for one in (node.attrs["groups"] != 1 and x, residual) if isinstance(one, Node)]
    return node.operands if node.op in POOLS else image_operands(node, block)


def _regions(graph: Graph, block: int) -> dict[Node, Node]:
    """Maps each image whose layout is free to the one that stands for its region."""
    parents: dict[Node, Node] = {}

    def root(node: Node) -> Node:
        while parents[node] is not node:
            node = parents[node]
        return node

    for node in graph.nodes:
        tied = _tied(node, block)
        joined = [one for one in tied if one in parents]
        channels = [one.shape[1] for one in (node, *tied) if one.ndim == 4]
        starts = has_layout(node) or "NHWC" in map(_own_layout, tied)
        if (joined or starts) and all(isinstance(C, int) and C for C in channels):
            parents[node] = node
            parents.update({root(one): node for one in joined})
    for node in reversed(parents):  # A parent is a later node.
        parents[node] = parents[parents[node]]
    return parents


def _charges(
    graph: Graph, regions: Mapping[Node, Node], block: int, costs: Mapping[str, float]
) -> Iterator[tuple[Node, Mapping[str, float]]]:
    """Yields an image, and something that it would cost in each layout."""
    uses = Counter(node for node in regions if has_layout(node))
    outputs = [node for name, node in graph.outputs.items() if name not in graph.probes]
    copies = {(node, node, "NCHW") for node in outputs if node in regions}
    for node in graph.nodes:
        tied = _tied(node, block) if node in regions else []
        for at, x in enumerate(node.operands):
            is_read = at == 0 and node in regions and has_layout(node)
            if x in regions:
                uses[x] += is_read
                if not is_read and x not in tied:
                    copies.add((x, x, "NHWC" if is_to_nhwc(node) else "NCHW"))
            elif x in tied and not x.is_constant:
                uses[node] += is_read
                copies.add((node, x, _own_layout(x)))
    for image, copied, wanted in copies:
        yield image, {layout: _elements(copied) for layout in costs if layout != wanted}
    for image in regions:
        size, C = _elements(image), image.shape[1]
        assert isinstance(C, int)
        yield image, {layout: uses[image] * size * cost for layout, cost in costs.items()}
        yield image, {one: size * (-C % block) / C for one in costs if nn.channel_block(one)}
        if _has_odd_groups(image):
            yield image, {one: size * ODD_GROUPS_COST for one in costs if one != "NCHW"}


def _has_odd_groups(node: Node) -> bool:
    """Returns whether a node is a convolution with groups that no vector of channels suits."""
    groups = node.attrs.get("groups", 1)
    if node.op != "conv2d" or groups == 1:
        return False
    filters, channels, _, _ = node.operands[1].shape
    assert isinstance(filters, int) and isinstance(groups, int)
    return filters < 8 * groups and (channels, filters // groups) not in ((1, 1), (4, 4))


def _elements(node: Node) -> int:
    return math.prod(n if isinstance(n, int) else USUAL_LENGTH for n in node.shape)


def _own_layout(x: Node) -> str:
    """Returns the layout in which an image outside every region can be read with no copy."""
    return "NHWC" if x.op == "transpose" and x.attrs["axes"] == TO_NCHW else "NCHW"


def _convert(graph: Graph, layouts: Mapping[Node, str]) -> Graph:
    """Returns the graph with each of these images computed in its layout."""
    plain: dict[Node, Node] = {}  # each old node's value, in its own shape
    stored: dict[Node, Node] = {}  # an image in its layout, by its node in `plain`
    chosen: dict[Node, str] = {}

    def read(x: Node, layout: str) -> Node:
        return stored[x] if chosen.get(x) == layout else to_layout(x, layout)

    def moved(node: Node, layout: str) -> Node:
        x = node.operands[0]
        if node.op in POOLS:
            return with_inputs(node, [read(x, layout)], layout=layout)
        if node.op == "conv2d":
            w, (_, _, bias, residual) = node.operands[1], node.inputs
            source = chosen.get(x, _own_layout(x)) if node.attrs["groups"] == 1 else layout
            w = transposed(w, (2, 3, 1, 0)) if source == "NHWC" else w
            inputs = read(x, source), w, bias, residual and read(residual, layout)
            out_layout = None if layout == source else layout
            return with_inputs(node, inputs, layout=source, out_layout=out_layout)
        if not (block := nn.channel_block(layout)):
            is_nhwc = layout == "NHWC"
            return with_axes(node, TO_NHWC, lambda x: read(x, layout)) if is_nhwc else node

        def read_blocks(x: Node) -> Node:
            is_stretched = x.shape[1] == 1 != node.shape[1] and node.op != "concatenate"
            return expand_dims(x, [4]) if is_stretched else read(x, layout)

        return with_blocks(node, block, read_blocks)

    for old in graph.nodes:
        inputs = tuple(one and plain[one] for one in old.inputs)
        plain[old] = node = old if inputs == old.inputs else replace(old, inputs=inputs)
        if layout := layouts.get(old):
            image = moved(node, layout)
            image.sources.update(old.sources)
            plain[old] = node = from_layout(image, layout, old.shape[1])
            stored[node], chosen[node] = image, layout
    converted = replace(graph, outputs={name: plain[node] for name, node in graph.outputs.items()})
    return rewrite(converted, simplify)
