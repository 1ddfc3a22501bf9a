"""The value of a size or an axis, from its text."""

import math
import re
from contextlib import suppress
from typing import Any

_CONSTANTS = {"true": True, "false": False, "none": None}


def parse_value(text: str) -> Any:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return text[1:-1]
    if len(parts := _split(text)) > 1:
        return _tuple(parts)
    if re.fullmatch(r"\(.*\)|\[.*\]", text) and (parts := _split(text[1:-1])):
        return _tuple(parts)
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return _CONSTANTS.get(text.lower(), text)


def _tuple(parts: list[str]) -> tuple[Any, ...]:
    return tuple(map(parse_value, parts if parts[-1].strip() else parts[:-1]))


def _split(text: str) -> list[str]:
    """At the commas that no bracket encloses. Nothing, if the brackets don't balance."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts if depth == 0 else []
