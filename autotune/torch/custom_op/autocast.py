"""Under autocast, products go to the lower precision, and other operators avoid mixed ones."""

from collections.abc import Callable
from typing import TypeGuard

import torch

from registry.operator import Operator
from registry.template import BUILTIN

from .internals import Arguments

# These are on PyTorch's own list for the lower precision, under other names.
_PRODUCTS = frozenset(["attention", "batch_matmul", "conv2d", "dense", "dot", "gemm"])


def default_dtype(
    op: Operator, takes: Callable[[frozenset[torch.dtype]], bool], args: Arguments, device_type: str
) -> torch.dtype | None:
    """Returns the dtype to cast a call's floats to, or None to leave them.

    `takes` says whether the floats of one call may have some dtypes.
    """
    if op.namespace == BUILTIN and op.name in _PRODUCTS:
        lower = torch.get_autocast_dtype(device_type)
        return lower if takes(frozenset([lower])) else torch.float32
    given = frozenset(one.dtype for one in args if is_float(one))
    return None if takes(given) else torch.float32


def cast(args: Arguments, device_type: str, dtype: torch.dtype) -> Arguments:
    """Casts the floats on this type of device, except those of 64 bits, as autocast does."""
    return tuple(
        one.to(dtype)
        if is_float(one) and one.device.type == device_type and one.dtype != torch.float64
        else one
        for one in args
    )


def is_float(arg: object) -> TypeGuard[torch.Tensor]:
    return isinstance(arg, torch.Tensor) and arg.is_floating_point()
