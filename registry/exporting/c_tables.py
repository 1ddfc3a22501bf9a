"""The pieces of C initialisers."""

from collections.abc import Iterable, Sequence

from tensorc.runtime.signature import Dim

_OPERATORS = {"+": "+", "*": "*", "//": "/", "%": "%", "min": "<", "max": ">"}


def dim(length: Dim, sizes: Sequence[str]) -> str:
    if isinstance(length, tuple):
        return braces(f"'{_OPERATORS[length[0]]}'", 0, dims(length[1:], sizes))
    if isinstance(length, str):
        return braces("'s'", sizes.index(length), "NULL")
    return braces("'c'", length, "NULL")


def dims(lengths: Iterable[Dim], sizes: Sequence[str]) -> str:
    return array("struct tensorc_dim", [dim(length, sizes) for length in lengths])


def array(element: str, items: Sequence[object]) -> str:
    return f"(const {element}[]){braces(*items)}" if items else "NULL"


def braces(*items: object) -> str:
    return "{" + ", ".join(map(str, items)) + "}"
