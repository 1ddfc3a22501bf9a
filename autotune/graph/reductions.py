"""These functions build reductions for importers, along axes that may be none, or empty."""

import math
from collections.abc import Sequence

from tensorc import dtypes

from . import shapes
from .ir import Node, call


def identity_of(op: str, dtype: str) -> float:
    """Returns a reduction of no elements."""
    low, high = (-math.inf, math.inf) if dtype in dtypes.FLOATS else dtypes.integer_range(dtype)
    return {"sum": 0, "prod": 1, "max": low, "min": high, "mean": math.nan}[op]


def reduced(op: str, x: Node, axes: Sequence[int], keepdims: bool = True) -> Node:
    """Returns a reduction in the dtype of `x`, along axes that may be none, or empty."""
    if not axes:
        return x
    if any(x.shape[axis] == 0 for axis in axes):
        shape = [
            1 if at in axes else n for at, n in enumerate(x.shape) if keepdims or at not in axes
        ]
        return shapes.full(shape, identity_of(op, x.dtype), x.dtype)
    would_widen = op in ("sum", "prod") and x.dtype not in (*dtypes.FLOATS, "int64")
    return shapes.reduce(op, x, axes, keepdims, **({"dtype": x.dtype} if would_widen else {}))


def log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    """Returns `log(sum(exp(x)))` with no overflow on the way. The axes stay, with length 1."""
    peak = reduced("max", x, axes)
    peak = call("where", call("isinf", peak), 0, peak)
    return call("log", reduced("sum", call("exp", x - peak), axes)) + peak
