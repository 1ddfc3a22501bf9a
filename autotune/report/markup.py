"""Builds the page as a tree, so that a string can only ever become text."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

Content: TypeAlias = Element | str | None

# Controls, lone surrogates, and the marks that would reverse the text around them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def tag(name: str, /, *contents: Content, **attributes: object) -> Element:
    """`class_` stands for `class`, and `aria_label` for `aria-label`."""
    element = Element(name)
    for key, value in attributes.items():
        element.set(key.rstrip("_").replace("_", "-"), _printable(str(value)))
    for content in contents:
        if isinstance(content, Element):
            element.append(content)
        elif content and len(element):
            element[-1].tail = (element[-1].tail or "") + _printable(content)
        elif content:
            element.text = (element.text or "") + _printable(content)
    return element


def table(kind: str, headers: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", header, scope="col") for header in headers)))
    body = tag("tbody")
    for row in rows:
        # On a phone, a wide table's cells are stacked under their own labels.
        cells = (tag("td", cell, data_label=name) for name, cell in zip(headers, row, strict=True))
        body.append(tag("tr", *cells))
    return tag("table", head, body, class_=kind)


def bar(share: float, kind: str = "tuned") -> Element:
    return tag("span", class_=f"bar {kind}", style=f"width:{share:.1%}")


def note(*contents: Content) -> Element:
    return tag("p", *contents, class_="note")


def clipped(text: str, most: int = 300) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
