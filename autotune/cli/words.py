"""Reads NAME=VALUE words."""

from collections.abc import Sequence
from typing import Any

from tensorc import ArgumentError

from ..workloads.values import parse_value


def parse_words(words: Sequence[str]) -> dict[str, Any]:
    values = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (name and equals and text):
            raise ArgumentError(f"expected NAME=VALUE with no spaces, such as M=512, not {word!r}")
        if name in values:
            raise ArgumentError(f"{name} is given twice")
        values[name] = parse_value(text)
    return values
