"""The targets of log lines, and which of them a query matches."""

from functools import cached_property
from typing import Any

from ..target import Target

# The keys that TVM gives a target of each kind. Every other kind is a GPU with its own name.
_KEYS = {"llvm": ["cpu"], "cpu": ["cpu"], "c": ["cpu"], "nvptx": ["cuda", "gpu"]}
_MATCHED = ("keys", "device", "model")


class LoggedTarget(str):
    """A log's own text. It is read only when used, as it may name a device that we don't have."""

    @cached_property
    def _target(self) -> Target:
        return Target(str(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._target, name)

    def __enter__(self) -> Target:
        return self._target.__enter__()

    def __exit__(self, *_: object) -> None:
        self._target.__exit__()


def log_text(target: Any) -> str:
    """With the options that only say which records apply, which `str` leaves out."""
    text = str(target)
    attrs = target.attrs if isinstance(target, Target) else {}
    more = [f"-{name}={attrs[name]}" for name in _MATCHED if name in attrs]
    return " ".join([text, *(word for word in more if word not in text.split())])


def labels(target: Any) -> list[tuple[str, str]]:
    """What a record and a query may have in common, the most specific first."""
    kind, *words = log_text(target or "llvm").split()
    options = dict(word.lstrip("-").partition("=")[::2] for word in words)
    keys = [*options.get("keys", "").split(","), options.get("device", "")]
    keys += _KEYS.get(kind, [kind, "gpu"])
    model = [("model", options["model"])] if options.get("model", "unknown") != "unknown" else []
    return model + [("key", key) for key in dict.fromkeys(keys) if key and not key.isdigit()]
