"""The lines of a kernel as they are written, with its names and its traps."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from ... import ir
from ...runtime.artifact import FIRST_ERROR


class Writer:
    def __init__(self, number: int, errors: list[str]) -> None:
        self.lines: list[str] = []
        self.number = number  # of the kernel
        self.status = f"tc_status_{number}"
        self.has_trap = False
        self._errors = errors
        self._names = ir.Names()

    def name(self, thing: Hashable, wanted: str) -> str:
        """The ending keeps a user's name from being a keyword, a helper or another kernel's."""
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", wanted))
        stem = stem if stem[:1].isalpha() and stem.split("_")[0] != "tc" else f"v{stem}"
        return f"{self._names(thing, stem)}_k{self.number}"

    def temporary(self, text: str, keyword: str = "let") -> str:
        name = self.name(object(), "t")
        self.lines.append(f"{keyword} {name} = {text};")
        return name

    def trap(self, message: str) -> str:
        """The statement that makes the call fail."""
        self.has_trap = True
        if message not in self._errors:
            self._errors.append(message)
        return f"atomicStore(&{self.status}, {FIRST_ERROR + self._errors.index(message)});"

    @contextmanager
    def braces(self, opening: str = "") -> Iterator[None]:
        outer, self.lines = self.lines, []
        yield
        inner, self.lines = self.lines, outer
        outer += [f"{opening} {{".lstrip(), *[f"  {line}" for line in inner], "}"]
