"""`layer_norm` finds each row's mean and variance in one pass, from data that it shifts first."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from registry import get_config
from tensorc import Target, nn, te

from ..arguments import FLOATS, RANKS, accumulator_dtype, is_valid_eps
from ..schedules import Scheduled
from ..shapes import Indices, symbolic_shape
from ..spec import Array, OperatorSpec
from .rows import Rows

_PerRow: TypeAlias = Callable[..., te.Expr]


class _LayerNorm(NamedTuple):
    X: te.Tensor
    gamma: te.Tensor
    beta: te.Tensor
    eps: float


def _compute(dtype: str, ndim: int, eps: float) -> _LayerNorm:
    X = te.placeholder(symbolic_shape(ndim), dtype, "X")
    gamma, beta = (te.placeholder(X.shape[-1:], dtype, name) for name in ("gamma", "beta"))
    get_config().add_flop(8 * math.prod(X.shape))
    return _LayerNorm(X, gamma, beta, eps)


def _schedule(layer_norm: _LayerNorm) -> Scheduled:
    """Defines the stages too, since the blocks of their sums depend on the knobs."""
    X, gamma, beta, eps = layer_norm
    math_dtype = accumulator_dtype(X.dtype)
    # A GPU's float64 may be absent or many times slower.
    rows = Rows(X, X.ndim - 1, math_dtype if Target.current().gpu else "float64")
    assert isinstance(rows.length, te.Expr)  # sizes are symbolic
    count = rows.length.astype(rows.acc_dtype)
    sqrt_eps = te.const(math.sqrt(eps), rows.acc_dtype)
    pivot, prescale = _pivot_and_prescale(X, rows, count, sqrt_eps)

    def moments(row: Indices, k: Indices) -> list[te.Expr]:
        shifted = (X(*row, *k).astype(math_dtype) - pivot(*row)) * prescale(*row)
        return [shifted, shifted * shifted]

    row_sum, sum_of_squares = rows.sums(moments, "moments")

    def factors(*row: te.Expr) -> list[te.Expr]:
        """Returns the rounded mean, 1 over the standard deviation, and what the rounding lost."""
        mean, min_std = row_sum(*row) / count, sqrt_eps * prescale(*row)
        std = te.sqrt(sum_of_squares(*row) / count - mean * mean + min_std * min_std)
        rounded = (pivot(*row) + mean / prescale(*row)).astype(math_dtype)
        lost = mean - (rounded - pivot(*row)) * prescale(*row)
        return [rounded, (prescale(*row) / std).astype(math_dtype), (lost / std).astype(math_dtype)]

    mean, rstd, correction = rows.scalars(factors, "factors")

    def element(*index: te.Expr) -> te.Expr:
        *row, k = index
        normalized = (X(*index) - mean(*row)) * rstd(*row) - correction(*row)
        return (normalized * gamma[k] + beta[k]).astype(X.dtype)

    Y = te.compute(X.shape, element, "Y")
    return rows.schedule(Y), [X, gamma, beta, Y]


def _pivot_and_prescale(
    X: te.Tensor, rows: Rows, count: te.Expr, sqrt_eps: te.Expr
) -> tuple[_PerRow, _PerRow]:
    """Chooses what to subtract from each row, and then to multiply it by, before it is summed.

    With one of its own values as the pivot, an offset costs no accuracy, and a constant row's mean
    is exact.
    """

    def first_value(*row: te.Expr) -> list[te.Expr]:
        return [te.if_then_else(rows.length > 0, X(*row, 0).astype(rows.acc_dtype), 0)]

    [first] = rows.scalars(first_value, "first")
    if rows.has_spare_bits:
        return first, lambda *_: te.const(1, rows.acc_dtype)

    # If that value is an outlier, the variance cancels, and the squares may overflow or vanish.
    # So one more pass estimates the mean and the spread.
    weight = 1 / count

    def estimates(row: Indices, k: Indices) -> list[te.Expr]:
        shifted = X(*row, *k) - first(*row)
        return [shifted * weight, abs(shifted) * weight]

    offset, spread = rows.sums(estimates, "estimates")
    pivot, prescale = rows.scalars(
        lambda *row: (first(*row) + offset(*row), 1 / (spread(*row) + sqrt_eps)), "measure"
    )
    return pivot, prescale


def _reference(x: Array, gamma: Array, beta: Array, eps: float) -> object:
    centred, length = x.astype(np.float64, order="C"), max(x.shape[-1], 1)
    for _ in range(2):  # the first mean is rounded
        centred -= centred.sum(-1, keepdims=True) / length
    std = np.sqrt((centred**2).sum(-1, keepdims=True) / length + eps)
    return centred / std * gamma.astype(np.float64) + beta.astype(np.float64)


_SPEC = OperatorSpec(
    "layer_norm",
    """Returns `(x - mean) / sqrt(variance + eps) * gamma + beta`, over the last axis.

    Args:
        x: An array of floats, of 1 to 5 dimensions.
        gamma: The scale of each element of a row, in the dtype of `x`.
        beta: The offset of each element of a row, in the dtype of `x`.
        eps: What is added to the variance. By default 1e-5.
        out: The array to write to. By default a new one is returned.
    """,
    _compute,
    _reference,
    axes={"eps": [1e-5], "dtype": FLOATS, "ndim": RANKS},
    attrs=["eps"],
    attrs_valid=is_valid_eps,
    plain=lambda norm: [norm.X, norm.gamma, norm.beta, nn.layer_norm(*norm)],
)
layer_norm = _SPEC.add_algorithm("layer_norm", "cpu", _schedule)
_SPEC.add_algorithm("layer_norm", "gpu", _schedule)
