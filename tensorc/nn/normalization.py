"""A normalization reduces each row of a tensor, and then rescales the row by the result."""

from tensorc import numpy as tnp
from tensorc import te
from tensorc.dtypes import FLOATS, HALVES
from tensorc.errors import DefinitionError


def widened(x: te.Tensor, user: str) -> te.Tensor:
    """Returns a tensor of floats in the dtype that layers compute in."""
    if x.dtype not in FLOATS or not x.ndim:
        raise DefinitionError(f"{user} takes floats with at least one dimension, not {x}")
    return tnp.astype(x, "float32") if x.dtype in HALVES else x


def softmax(x: te.Tensor, axis: int = -1) -> te.Tensor:
    """Returns `exp(x)` over its sum along an axis, with no overflow.

    Args:
        x: A tensor of floats.
        axis: The axis to normalize along.
    """
    wide = widened(x, "softmax")
    peak = tnp.max(wide, axis, keepdims=True, initial=float("-inf"))
    weights = tnp.exp(tnp.subtract(wide, peak))
    scale = tnp.reciprocal(tnp.sum(weights, axis, keepdims=True))
    return tnp.astype(tnp.multiply(weights, scale), x.dtype)


def rms_norm(x: te.Tensor, gamma: te.Tensor, eps: float = 1e-6) -> te.Tensor:
    """Returns `x / sqrt(mean(x * x) + eps) * gamma`, over the last axis.

    Args:
        x: A tensor of floats.
        gamma: The scale of each element of a row.
        eps: What is added to the mean of the squares.
    """
    normalized = _over_rms(widened(x, "rms_norm"), eps)
    return tnp.astype(tnp.multiply(normalized, widened(gamma, "rms_norm")), x.dtype)


def layer_norm(x: te.Tensor, gamma: te.Tensor, beta: te.Tensor, eps: float = 1e-5) -> te.Tensor:
    """Returns `(x - mean) / sqrt(variance + eps) * gamma + beta`, over the last axis.

    Args:
        x: A tensor of floats.
        gamma: The scale of each element of a row.
        beta: The offset of each element of a row.
        eps: What is added to the variance.
    """
    wide, gamma, beta = (widened(one, "layer_norm") for one in (x, gamma, beta))
    normalized = _over_rms(tnp.subtract(wide, tnp.mean(wide, -1, keepdims=True)), eps)
    return tnp.astype(tnp.add(tnp.multiply(normalized, gamma), beta), x.dtype)


def _over_rms(x: te.Tensor, eps: float) -> te.Tensor:
    mean_square = tnp.mean(tnp.square(x), -1, keepdims=True)
    return tnp.multiply(x, tnp.reciprocal(tnp.sqrt(tnp.add(mean_square, eps))))
