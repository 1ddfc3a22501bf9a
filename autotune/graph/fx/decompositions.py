"""PyTorch spells some operators with simpler ones, which then need no converter of their own."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter

import torch
from torch._decomp import get_decompositions

from . import operators  # noqa: F401
from .operators.converters import DECOMPOSED


@cache
def decompositions() -> dict[torch._ops.OpOverload, Callable[..., object]]:
    """Returns the table for AOTAutograd, without the operators that this PyTorch lacks."""
    names = [name if "." in name else f"{name}.default" for name in sorted(DECOMPOSED)]
    known = [name for name in names if hasattr(torch.ops.aten, name.partition(".")[0])]
    return dict(get_decompositions([attrgetter(name)(torch.ops.aten) for name in known]))
