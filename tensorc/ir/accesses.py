"""Redirects the reads and writes of buffers."""

from collections.abc import Callable, Mapping, Sequence

from .buffer import Buffer
from .expr import Load
from .index import Index
from .node import Node, rewrite
from .stmt import Allocate, Stmt, Store


def replace_accesses(
    body: Stmt,
    element: Callable[[Buffer, Sequence[Index]], Load],
    applies: Callable[[Buffer], bool],
) -> Stmt:
    """`body`, with each access of a buffer that it `applies` to going to `element` instead."""

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Load | Store) and applies(node.buffer)):
            return None
        new = element(node.buffer, node.indices)
        rest = [node.value] if isinstance(node, Store) else []
        replaced: Node = type(node).rebuild(new.buffer, new.indices, *rest)
        return replaced

    return rewrite(body, rule)


def replace_buffers(body: Stmt, new: Mapping[Buffer, Buffer]) -> Stmt:
    """Where they are allocated too. Each new buffer has the old one's rank."""

    def rule(node: Node) -> Node | None:
        if isinstance(node, Allocate) and node.buffer in new:
            return Allocate(new[node.buffer], node.body)
        return None

    body = replace_accesses(body, lambda old, at: Load(new[old], tuple(at)), new.__contains__)
    return rewrite(body, rule, Allocate)
