"""Reads a CSV file of workloads, as it is typed or as a spreadsheet saves it."""

import csv
import io
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorc import ArgumentError

from .cells import parse_cell, unquoted

_DELIMITERS = ",;\t|"
_OP, _WEIGHT = "op", "weight"
SPECIAL_COLUMNS = {"op": _OP, "operator": _OP, "weight": _WEIGHT, "count": _WEIGHT}


@dataclass(frozen=True)
class Row:
    op: str
    values: dict[str, Any]  # sizes and axes, without the blank cells
    weight: float = 1.0  # how often it runs, or how much it matters
    place: str = ""  # for messages: "shapes.csv, line 3"


def read_table(path: str | os.PathLike[str]) -> list[Row]:
    """Raises ArgumentError, with the line, for whatever is wrong or ambiguous."""
    lines = _lines(path)
    start, delimiter = _find_header(lines, path)
    (place, titles), *body = _cells(lines, start, delimiter, path)
    names = _column_names(titles, place)
    rows = [
        _row(names, cells, place, decimal_comma=delimiter != ",")
        for place, cells in body
        if cells != titles  # joined files repeat their header
    ]
    if not rows:
        raise ArgumentError(f"{path} has no workloads under its header")
    return rows


def _lines(path: str | os.PathLike[str]) -> list[str]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ArgumentError(f"can't read {path}: {error.strerror}") from None
    # Bytes of an older encoding are harmless in a title, and match no name elsewhere.
    text = data.decode(json.detect_encoding(data), errors="replace")
    lines = io.StringIO(text.replace("\ufeff", ""), newline=None)
    return ["\n" if line.lstrip(' "').startswith("#") else line for line in lines]


def _find_header(lines: list[str], path: str | os.PathLike[str]) -> tuple[int, str]:
    """The first line with an `op` column, and its delimiter. Titles and `sep=;` come before it."""
    for at, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            titles = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if _OP in map(SPECIAL_COLUMNS.get, titles):
                return at, delimiter
    raise ArgumentError(
        f"{path} has no header with an op column; it must be CSV text that starts like op,M,K,N"
    )


def _cells(
    lines: list[str], start: int, delimiter: str, path: str | os.PathLike[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each row that isn't blank, after its place."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    while True:
        place = f"{path}, line {start + reader.line_num + 1}"
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise ArgumentError(f"{place}: {error}") from None
        if any("\n" in cell for cell in cells):
            raise ArgumentError(f"{place}: a quote isn't closed on this line")
        if any(cells):
            yield place, cells


def _column_names(titles: list[str], place: str) -> list[str]:
    # Other titles keep their case, since an operator may have both an n and an N.
    names = [SPECIAL_COLUMNS.get(title.lower(), title) for title in titles]
    for at, name in enumerate(names):
        if name and name in names[:at]:
            first = titles[names.index(name)]
            raise ArgumentError(f"{place}: the column {titles[at]} repeats the column {first}")
    return names


def _row(names: list[str], cells: list[str], place: str, decimal_comma: bool) -> Row:
    if len(cells) != len(names):
        raise ArgumentError(f"{place}: it has {len(cells)} cells, and the header has {len(names)}")
    texts = {name: cell for name, cell in zip(names, cells, strict=True) if cell}
    if "" in texts:
        raise ArgumentError(f"{place}: {texts['']!r} is in a column that has no name")
    if not (op := texts.pop(_OP, None)):
        raise ArgumentError(f"{place}: it names no operator")
    values = {}
    for name, text in texts.items():
        try:
            values[name] = parse_cell(text, decimal_comma)
        except ArgumentError as error:
            raise ArgumentError(f"{place}: {name}: {error}") from None
    weight = values.pop(_WEIGHT, 1)
    if type(weight) not in (int, float) or not 0 < weight < 1e300:
        raise ArgumentError(f"{place}: the weight must be a number above 0, not {texts[_WEIGHT]!r}")
    values = {str(unquoted(name)): value for name, value in values.items()}
    return Row(str(unquoted(op)), values, float(weight), place)
