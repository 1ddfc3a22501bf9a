"""The back ends that write C-like source text share how they render a kernel."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from tensorc import ir

from .index_ranges import IndexRanges


class SourceWriter:
    """A SourceWriter collects the indented lines of one kernel, and knows what they can use."""

    def __init__(self, launch: ir.Launch, errors: list[str]) -> None:
        self.launch, self.errors = launch, errors
        self.lines: list[str] = []
        self.ranges, self.names = IndexRanges(), ir.NameSupply()
        self.written = {element.buffer for element in ir.writes(launch)}
        # In the statement at hand: the values that are used more than once, and their temporaries.
        self.repeated: set[ir.Node] = set()
        self.named: dict[ir.Node, str] = {}

    def line(self, text: str) -> None:
        self.lines.append(text)

    @contextmanager
    def braces(self, opening: str = "") -> Iterator[None]:
        outer, self.lines = self.lines, []
        yield
        inner, self.lines = self.lines, outer
        outer += [f"{opening} {{".lstrip(), *[f"  {line}" for line in inner], "}"]

    def start_statement(self, *roots: ir.Node) -> None:
        """Forgets the last statement's temporaries, and finds this one's common subexpressions."""
        nodes = {node for root in roots for node in ir.walk(root)}
        uses = Counter(child for node in nodes for child in node.children)
        self.repeated = {node for node, count in uses.items() if count > 1 and node.children}
        self.named = {}


def identifier(name: str) -> str:
    """Makes a valid identifier of any name that a user gave."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", name))
    return stem if stem[:1].isalpha() else f"v{stem}"
