"""Fusion groups the nodes that no built-in operator computes into generated kernels.

From the outputs back, a node joins the first kernel that reads it, if that has room. The kernel
stores it too if others read it, so only views are ever computed twice. Within a kernel, the rules
of `registry.scheduling` decide what to inline.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tensorc import analysis, dtypes, te

from .folding import has_sizes
from .functions import FUNCTIONS, Kind, apply
from .functions.arrays import as_expr
from .ir import Node, walk
from .sizes import Shape, product
from .views import View

# These bound the time to compile a kernel, and the number of loops that share its knobs.
MAX_NODES = 48
MAX_OUTPUTS = 4
MAX_REDUCTIONS = 4  # A contraction counts as all of them.
# What more kernels read is no part of one layer, and would make the first layer unlike the rest.
MAX_READERS = 3
# A fixed tensor is kept among the weights if it is this small, or grows no more than this.
MAX_KEPT_BYTES, MAX_GROWTH = 4 << 20, 4


@dataclass(eq=False)
class Group:
    """A Group is the work of one kernel, which stores only its `outputs`."""

    outputs: list[Node]  # The first is the last to be computed.
    nodes: set[Node] = field(default_factory=set)
    reductions: int = 0
    is_kept: bool = False  # Its results never change, so it can run while the model is compiled.


def partition(
    nodes: Sequence[Node],
    outputs: Collection[Node],
    builtins: Mapping[Node, Sequence[Node]],
    views: Mapping[Node, Sequence[View]],
) -> list[Group]:
    """Returns the groups, in an order in which they can run.

    Args:
        nodes: All the nodes, each after those that it reads.
        outputs: The nodes that must be stored.
        builtins: The nodes that are each alone in a group, with the nodes that they need stored.
        views: The views that each node is, as `find_views` lists them.
    """
    position = {node: at for at, node in enumerate(nodes)}
    generated = [node for node in nodes if node not in builtins and not is_given(node)]
    kept = {node for node in fixed_nodes(nodes) if node not in outputs and _is_worth_keeping(node)}
    epilogues = _epilogues(generated)
    apart = {
        next(view.base for view in views[one] if view.is_dense)
        for node in generated
        for one in _arguments_only(node)
    }
    readers: dict[Node, set[Group]] = defaultdict(set)

    def reductions(node: Node) -> int:
        kind = FUNCTIONS[node.op].kind
        return MAX_REDUCTIONS if kind is Kind.CONTRACTION else int(kind is Kind.REDUCTION)

    def has_room(group: Group, node: Node) -> bool:
        # An epilogue keeps the room for its contraction.
        needed = MAX_REDUCTIONS if node in epilogues else reductions(node)
        fits = len(group.nodes) < MAX_NODES and group.reductions + needed <= MAX_REDUCTIONS
        return fits and group.outputs[0] not in builtins

    def groups_for(node: Node) -> set[Group]:
        """Returns the groups that compute a node, which are none if it needs its own."""
        if node in builtins or node in apart or not (others := readers[node]):
            return set()
        is_alias = any(view.is_dense for view in views[node][:-1])
        if _is_free(node) and node not in outputs:
            return others if is_alias or all(has_room(one, node) for one in others) else set()
        first = min(others, key=lambda group: position[group.outputs[0]])
        if not has_room(first, node) or (node in kept and not first.is_kept):
            return set()
        if len(others) > 1 or node in outputs:
            if len(others) > MAX_READERS or len(first.outputs) >= MAX_OUTPUTS or _is_free(node):
                return set()
            first.outputs.append(node)
        return {first}

    groups: list[Group] = []
    for node in reversed(nodes):
        if is_given(node) or not (node in outputs or readers[node]):
            continue
        if not (owners := groups_for(node)):
            groups.append(Group([node], is_kept=node in kept))
            owners = {groups[-1]}
        for group in owners:
            group.nodes.add(node)
            group.reductions += reductions(node)
        for one in builtins.get(node, node.operands):
            readers[one] |= owners
            if node in builtins and _is_free(one):
                apart.add(one)
    return groups[::-1]


def is_given(node: Node) -> bool:
    return node.op in ("input", "constant")


def _is_free(node: Node) -> bool:
    """Returns whether a node is only arithmetic on indices, which each reader may as well do."""
    return not is_given(node) and (FUNCTIONS[node.op].kind is Kind.VIEW or not node.inputs)


def _epilogues(generated: Sequence[Node]) -> set[Node]:
    """Returns the contractions, and the elementwise nodes that follow them at the same size."""
    found: set[Node] = set()
    for node in generated:
        kind, size = FUNCTIONS[node.op].kind, product(node.shape)
        follows = any(one in found and product(one.shape) == size for one in node.operands)
        if kind is Kind.CONTRACTION or (follows and (kind is Kind.ELEMENTWISE or _is_free(node))):
            found.add(node)
    return {node for node in found if not _is_free(node)}


def fixed_nodes(nodes: Sequence[Node]) -> set[Node]:
    """Returns the nodes that depend on no input and on no dynamic dimension."""
    fixed: set[Node] = set()
    for node in nodes:
        is_dynamic = node.op == "input" or has_sizes((node.shape, *node.attrs.values()))
        if not is_dynamic and fixed.issuperset(node.operands):
            fixed.add(node)
    return fixed


def _is_worth_keeping(node: Node) -> bool:
    def nbytes(one: Node) -> int:
        count = product(one.shape)
        assert isinstance(count, int)
        return count * dtypes.itemsize(one.dtype)

    if nbytes(node) <= MAX_KEPT_BYTES:
        return True
    return nbytes(node) <= MAX_GROWTH * sum(nbytes(x) for x in walk([node]) if x.is_constant)


def _arguments_only(node: Node) -> Iterator[Node]:
    """Yields the nodes that this one's kernel must take as arguments, and not compute.

    A kernel is then valid at any sizes, and the tuner can choose indices that are in range.
    """
    if node.op == "assume_shape":
        yield node
    elif FUNCTIONS[node.op].kind is Kind.SCRIPT:  # Its result is stored too.
        yield from (node, *node.operands)
    elif FUNCTIONS[node.op].kind is Kind.GATHER and len(node.operands) > 1:
        types = tuple(one and (one.dtype, one.shape) for one in node.inputs)
        yield from (node.operands[at] for at in _indices(node.op, types, tuple(node.attrs.items())))


@lru_cache(maxsize=1024)
def _indices(
    op: str, types: tuple[tuple[str, Shape] | None, ...], attrs: tuple[tuple[str, object], ...]
) -> frozenset[int]:
    """Returns the positions of the operands whose values a function uses as indices."""
    inputs = [one and te.placeholder(tuple(map(as_expr, one[1])), one[0]) for one in types]
    result = apply(op, inputs, dict(attrs))
    args = dict.fromkeys([*(one for one in inputs if one is not None), result])
    return analysis.compute_properties(list(args), {}).index_inputs
