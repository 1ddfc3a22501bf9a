"""Analyses answer questions about a compute or a schedule without compiling it."""

# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TYPE_CHECKING

from tensorc.arith.facts import Facts
from tensorc.lowering.arguments import read_arguments, to_dim
from tensorc.support.lazy import lazy_names

from .equivalence import same_compute
from .hashing import compute_hash
from .in_place import Access, output_accesses

if TYPE_CHECKING:
    from .features import extract_features
    from .properties import (
        ComputeProperties,
        compute_ops,
        compute_properties,
        extern_ops,
        large_broadcasts,
    )
else:  # Only checking and tuning use these, and `features` loads the lowering passes.
    _PROPERTIES = [
        "ComputeProperties",
        "compute_ops",
        "compute_properties",
        "extern_ops",
        "large_broadcasts",
    ]
    _MODULES = {"extract_features": ".features"} | dict.fromkeys(_PROPERTIES, ".properties")
    __getattr__ = lazy_names(__name__, _MODULES)
