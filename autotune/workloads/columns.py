"""A table's columns are an operator's sizes and axes, or else remarks."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice

from autotune.tuner.budget import template_time_limit
from autotune.tuner.task import Task
from registry.loading import find_operator, qualified_name
from registry.operator import Operator
from registry.params import CONSTANT
from tensorc import ArgumentError, Target, TensorcError, dtypes

from .literals import parse_cell
from .ranges import tasks_of
from .table import Row

# Whatever is under one of these is a remark, even a number. Their plurals count too.
_REMARK_TITLES = {"comment", "description", "id", "label", "layer", "name", "note", "remark"}
_MISSPELT = 0.75  # how like a name a title must be, by difflib's ratio
_OTHER_DTYPE_NAMES = re.compile(r"(fp|[bt]?f|[ius])(8|16|32|64)|half|single|double|float")
# A range, or the shape of a jit function's argument.
_SHAPE = re.compile(r"[\d.]+(x[\d.]+)+|\d+\.\.\d+|\w+\[.*\]|const\(.*\)|int")


def listed_axes(operator: Operator) -> dict[str, list[object]]:
    """Returns the values that an operator's templates list for each axis."""
    axes: dict[str, list[object]] = {}
    for template in operator.templates:
        for name, listed in template.axes.items():
            axes.setdefault(name, []).extend(listed)
    return axes


class ColumnMatcher:
    """A ColumnMatcher reads one table. Letter case counts only where it tells two names apart."""

    def __init__(self, operators: Sequence[Operator], target: Target) -> None:
        self._operators, self._target = operators, target
        # Kept by operator and titles, as finding them takes ten times as long as the rest of a row.
        self._names: dict[tuple[Operator, tuple[str, ...]], set[str]] = {}

    def tasks(self, row: Row, threads: int) -> list[Task]:
        """Returns the tasks that a row means. Errors start with the row's place."""
        try:
            names = [name for op in self._operators for name in (op.name, qualified_name(op))]
            operator = find_operator(_match_name(row.op, names), self._operators)
            if (key := (operator, tuple(row.values))) not in self._names:
                self._names[key] = _names(row, operator, self._target)
            values = _values(row, operator, self._names[key])
            return tasks_of(operator, values, self._target, threads, row.weight)
        except TensorcError as error:
            error.args = (f"{row.place}: {error}",)  # its type and traceback tell who is at fault
            raise

    def holds_remarks(self, title: str, cells: Sequence[str], op_names: Collection[str]) -> bool:
        """Returns whether a column holds remarks, in a table of the operators with these names.

        A column of values, or one whose title is nearly a name, doesn't: ignoring it would tune
        another workload than the one that was meant.
        """
        title, names = _fold(title), set(map(_fold, op_names))
        used = [op for op in self._operators if names & {_fold(op.name), _fold(qualified_name(op))}]
        if title.removesuffix("s") not in _REMARK_TITLES:
            axes = {_fold(name) for op in used for name in listed_axes(op)}
            axes |= {"weight", "count", CONSTANT}
            is_misspelt = get_close_matches(title, axes, cutoff=_MISSPELT)
            if is_misspelt or not _is_free_text(title, cells, self._operators):
                return False
        has_numbers = any(cell[0].isdigit() for cell in cells)
        return not any(_has_name(op, title, self._target, has_numbers) for op in used)


def _names(row: Row, operator: Operator, target: Target) -> set[str]:
    """Returns the operator's axes, and as many of its sizes as it takes to explain the row."""
    names = {CONSTANT, *listed_axes(operator)}
    for _, variant in operator.variants(target):  # they may differ in their sizes
        names.update(variant.signature.sizes)
        if all(_match_name(title, names) in names for title in row.values):
            break
    return names


def _values(row: Row, operator: Operator, names: set[str]) -> dict[str, object]:
    axes, values = listed_axes(operator), {}
    for title, value in row.values.items():
        name = _match_name(title, names)
        if name in values:
            raise ArgumentError(f"two columns give {name}")
        values[name] = _axis_value(name, value, axes[name]) if name in axes else value
    return values


def _axis_value(name: str, value: object, listed: list[object]) -> object:
    """Returns the value as a call would give it, since an attr may take one that isn't listed."""
    if isinstance(value, str):
        if value in ("inf", "-inf", "nan") and any(isinstance(one, float) for one in listed):
            return float(value)
        matched = _match_name(value, [one for one in listed if isinstance(one, str)])
        return matched if matched in listed else _match_name(value, dtypes.ALL)
    if type(value) is int and all(isinstance(one, float) for one in listed):
        return float(value)
    if type(value) in (int, float) and all(isinstance(one, tuple) for one in listed):
        raise ArgumentError(f"{name} is a tuple: write it in brackets, such as {listed[0]}")
    return value


def _match_name(text: str, known: Iterable[str]) -> str:
    """Returns the known spelling of `text`, or `text` itself if there is none."""
    matches = {one for one in known if _fold(one) == _fold(text)}
    if text in matches or not matches:
        return text
    if len(matches) > 1:
        raise ArgumentError(f"{text} could be {' or '.join(sorted(matches))}")
    return matches.pop()


def _fold(text: str) -> str:
    """Returns a name in the form in which it is compared, since a header may say "Out dtype"."""
    return text.casefold().replace(" ", "_")


def _is_free_text(title: str, cells: Sequence[str], operators: Sequence[Operator]) -> bool:
    axes = [axis for op in operators for axis in listed_axes(op).items()]
    if any(title == _fold(name) for name, _ in axes):
        return False
    words = {*dtypes.ALL, *(_fold(str(value)) for _, listed in axes for value in listed)}
    return 2 * sum(_is_value(cell, words) for cell in cells) <= len(cells)


def _is_value(cell: str, words: Collection[str]) -> bool:
    if _SHAPE.fullmatch(cell):
        return True
    try:
        value = parse_cell(cell)
    except ArgumentError:  # an ambiguous number
        return True
    parts = value if isinstance(value, tuple) else [value]
    texts = [_fold(part) for part in parts if isinstance(part, str)]
    return all(text in words or _OTHER_DTYPE_NAMES.fullmatch(text) for text in texts)


def _has_name(op: Operator, title: str, target: Target, has_numbers: bool) -> bool:
    names = set(listed_axes(op))
    # Running every variant's template could take seconds. Only a size is a whole number.
    with template_time_limit(), suppress(TensorcError):  # its rows will report that, with a line
        for _, variant in islice(op.variants(target), None if has_numbers else 1):
            names.update(variant.signature.sizes)
    return title in map(_fold, names)
