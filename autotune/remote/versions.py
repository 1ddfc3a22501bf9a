"""What two machines must share before one can read the other's pickles and run its code."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version

# How many parts of each version count. LLVM's decides what a CPU and its features are called.
_PARTS = {
    "op-autotune": None,
    "python": 2,
    "distributed": 2,
    "numpy": 2,
    "ml_dtypes": 2,
    "llvmlite": 2,
}


@cache
def versions() -> dict[str, str]:
    return {name: _version(name) for name in _PARTS}


def mismatch(theirs: Mapping[str, str]) -> str | None:
    """How `theirs` differ from this process's, as words that follow a machine's name."""
    differences = [
        f"{name} {theirs[name]} (here: {ours})"
        for name, ours in versions().items()
        if name in theirs and _cut(name, theirs[name]) != _cut(name, ours)
    ]
    return f"has {', '.join(differences)}; install the same versions" if differences else None


def _version(name: str) -> str:
    try:
        return platform.python_version() if name == "python" else version(name)
    except PackageNotFoundError:  # a working tree on PYTHONPATH
        return "(not installed)"


def _cut(name: str, text: str) -> list[str]:
    return text.split(".")[: _PARTS[name]]
