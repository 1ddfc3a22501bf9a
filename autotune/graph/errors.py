"""These errors say why a model can't be compiled."""

from collections import defaultdict
from collections.abc import Iterable

from tensorc import ArgumentError


class ModelError(ArgumentError):
    """A ModelError means that a model is damaged, or uses something that isn't supported."""


class UnknownValueError(ModelError):
    """An UnknownValueError means that a shape or an axis depends on data.

    Attributes:
        inputs: The names of the model's inputs that the data comes from.
    """

    def __init__(self, message: str, inputs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


def listed_failures(failures: Iterable[tuple[str, str, str]]) -> str:
    """Returns a line for each kind and reason, from the kind, name and reason of each failure."""
    groups = defaultdict(list)
    for kind, name, reason in failures:
        groups[kind, reason].append(name)
    return "\n".join(
        f"  {len(names)} {kind} ({names[0]!r}{', ...' * (len(names) > 1)}): {reason}"
        for (kind, reason), names in sorted(groups.items(), key=lambda item: -len(item[1]))
    )
