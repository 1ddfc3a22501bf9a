"""An update of a part of an input, such as a step of a static KV cache, is made in place again.

AOTAutograd spells it as a new tensor that is then copied to the input, which moves the whole twice.
"""

from typing import NamedTuple, TypeAlias

import torch
from torch import fx

from autotune.graph.fx.importer import example, formula

from .fallbacks import is_view, whole

# A smaller tensor is copied in less time than it takes to leave a region and enter the next.
MIN_BYTES = 2**16

aten = torch.ops.aten
_IN_PLACE = {
    aten.copy.default: aten.copy_.default,
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
}
# The view that each scatter writes, which takes the same arguments.
_VIEWS = {
    aten.select_scatter.default: aten.select.int,
    aten.slice_scatter.default: aten.slice.Tensor,
}

# The views that lead from an input to a part of it, each with its other arguments.
_Path: TypeAlias = tuple[tuple[object, tuple[object, ...]], ...]


class _Update(NamedTuple):
    """An _Update calls `target` on a part of an input. It does the work of the nodes in `steps`."""

    part: fx.Node
    target: object
    args: tuple[object, ...]
    steps: list[fx.Node]


def final_copies(graph: fx.Graph) -> list[fx.Node]:
    """Returns the calls that give the updated inputs their new values."""
    copies = [node for node in graph.nodes if node.target is aten.copy_.default]
    return [node for node in copies if node.args[0].op == "placeholder"]


def update_in_place(graph: fx.Graph) -> None:
    """Rewrites each update of a part of a large input whose old values aren't read afterwards."""
    for copy in final_copies(graph):
        old, new = copy.args[:2]
        if not _is_large(example(old)) or not (update := _update_of(old, new)):
            continue
        if _placement(example(old)) != _placement(example(new)):  # Later views may rely on it.
            continue
        order = {node: at for at, node in enumerate(graph.nodes)}
        aliases = _aliases(old)
        readers = {user for alias in aliases for user in alias.users} - {copy}
        sources: list[fx.Node] = []
        fx.map_arg(update.args, sources.append)
        is_returned = any(user.op == "output" for alias in _aliases(new) for user in alias.users)
        is_read_later = any(order[user] > order[new] for user in readers)
        if is_returned or is_read_later or not aliases.isdisjoint(sources):
            continue
        with graph.inserting_before(new):
            write = graph.call_function(update.target, (update.part, *update.args))
        write.meta |= {**new.meta, "val": example(update.part)}
        copy.replace_all_uses_with(old)
        new.replace_all_uses_with(old)
        for node in (copy, *update.steps):
            if not node.users:
                graph.erase_node(node)


def _update_of(old: fx.Node, new: fx.Node) -> _Update | None:
    """Returns the one write that turns an input into its new value, if that is only a part."""
    path: _Path = ()
    steps, value = list[fx.Node](), new
    while value.target in _VIEWS and not value.kwargs and _path(value.args[0], old) == path:
        path += ((_VIEWS[value.target], value.args[2:]),)
        steps, value = [*steps, value], value.args[1]
    if value.target in _IN_PLACE and not value.kwargs and _path(value.args[0], old) == path:
        return _Update(value.args[0], _IN_PLACE[value.target], value.args[1:], [*steps, value])
    part = next((one for one in _aliases(old) if _path(one, old) == path), None)
    return _Update(part, aten.copy_.default, (value,), steps) if steps and part else None


def _path(node: fx.Node, root: fx.Node) -> _Path | None:
    if node is root:
        return ()
    if node.target not in _VIEWS.values() or node.kwargs:
        return None
    before = _path(node.args[0], root)
    return None if before is None else (*before, (node.target, node.args[1:]))


def _aliases(node: fx.Node) -> set[fx.Node]:
    """Returns a node and all the views of it."""
    views = [user for user in node.users if is_view(whole(user))]
    return {node}.union(*map(_aliases, views))


def _placement(tensor: torch.Tensor) -> list[object]:
    steps = [step for step, n in zip(tensor.stride(), tensor.shape, strict=True) if formula(n) != 1]
    return [formula(one) for one in (tensor.storage_offset(), *steps)]


def _is_large(tensor: torch.Tensor) -> bool:
    count = tensor.numel()
    return not isinstance(count, int) or count * tensor.element_size() >= MIN_BYTES
