"""The targets of tasks and of log lines."""

from typing import Any

from tensorc import Target

# The keys that TVM gives a target of each kind. Every other kind is a GPU with its own name.
_KEYS = {"llvm": ["cpu"], "cpu": ["cpu"], "c": ["cpu"], "nvptx": ["cuda", "gpu"]}


def as_facade(target: Any) -> Any:
    return Target(target)


def as_ours(target: Any) -> Target:
    return Target(target)


def current_target() -> Any:
    return Target.current()


def from_log(text: str) -> Any:
    return text


def labels(target: Any) -> list[tuple[str, str]]:
    """What a record and a query may have in common, the most specific first."""
    kind, *words = str(target or "llvm").split()
    options = dict(word.lstrip("-").partition("=")[::2] for word in words)
    keys = [*options.get("keys", "").split(","), options.get("device", "")]
    keys += _KEYS.get(kind, [kind, "gpu"])
    model = [("model", options["model"])] if options.get("model", "unknown") != "unknown" else []
    return model + [("key", key) for key in dict.fromkeys(keys) if key]
