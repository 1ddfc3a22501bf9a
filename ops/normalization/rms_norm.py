"""`rms_norm` divides each row by its root mean square. Its schedule is generated."""

import numpy as np

from tensorc import nn, te

from ..arguments import FLOATS, RANKS, is_valid_eps
from ..schedules import generated
from ..shapes import symbolic_shape
from ..spec import Array, OperatorSpec


def _compute(dtype: str, ndim: int, eps: float) -> list[te.Tensor]:
    X = te.placeholder(symbolic_shape(ndim), dtype, "X")
    gamma = te.placeholder(X.shape[-1:], dtype, "gamma")
    return [X, gamma, nn.rms_norm(X, gamma, eps)]


def _reference(x: Array, gamma: Array, eps: float) -> object:
    wide = x.astype(np.float64, order="C")
    mean_square = (wide**2).sum(-1, keepdims=True) / max(x.shape[-1], 1)
    return wide / np.sqrt(mean_square + eps) * gamma.astype(np.float64)


rms_norm = OperatorSpec(
    "rms_norm",
    """Returns `x / sqrt(mean(x * x) + eps) * gamma`, over the last axis.

    Half types are computed in float32.

    Args:
        x: An array of floats, of 1 to 5 dimensions.
        gamma: The scale of each element of a row, in the dtype of `x`.
        eps: What is added to the mean of the squares, a number from 0. By default 1e-6.
        out: The array to write to. By default a new one is returned.
    """,
    _compute,
    _reference,
    axes={"eps": [1e-6], "dtype": FLOATS, "ndim": RANKS},
    attrs=["eps"],
    attrs_valid=is_valid_eps,
).add_algorithm("generated", "any", generated)
