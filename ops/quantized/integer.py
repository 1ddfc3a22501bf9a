"""`dense_integer` is the layer of a quantized model that multiplies bytes by bytes.

Only compiled models call it, so it isn't public, and the catalog doesn't list it.
"""

from dataclasses import dataclass

import numpy as np

from registry import get_config
from registry.catalog import unlisted
from tensorc import te
from tensorc.nn import ACTIVATIONS, dense_epilogue
from tensorc.script import reinterpret

from ..matmul import cpu, gpu
from ..matmul.compute import Matmul
from ..matmul.constant import schedule_panels, unless_constant
from ..shapes import Index
from ..spec import Array, OperatorSpec, activated
from .packing import INTEGER_BIAS


def nearest_level(value: te.Expr, zero: te.Expr, low: int, high: int) -> te.Expr:
    """Returns `rint(value) + zero` within limits of at most 16 bits, in the dtype of `zero`.

    NaN gives `low`. It uses no conversion from float, which must saturate and so is slow.
    """
    biased = _clamped(value.astype("float32"), zero, low, high) + INTEGER_BIAS
    return (reinterpret("int32", biased) + zero.astype("int32")).astype(zero.dtype)


def _clamped(value: te.Expr, zero: te.Expr, low: int, high: int) -> te.Expr:
    least, most = ((limit - zero.astype("int32")).astype("float32") for limit in (low, high))
    value = te.if_then_else(value > least, value, least)
    return te.if_then_else(value < most, value, most)


@dataclass(frozen=True, kw_only=True)
class _IntegerDense(Matmul):
    """An _IntegerDense takes its zero points and scales into account in its epilogue."""

    x_scale: te.Tensor
    x_zero: te.Tensor
    scales: te.Tensor
    w_sums: te.Tensor
    zeros: tuple[te.Tensor, te.Tensor] | None  # the weights', and each row's sum of X
    rounding: tuple[te.Tensor, te.Tensor] | None  # the result's scale and zero point

    @property
    def inputs(self) -> list[te.Tensor]:
        own = self.x_scale, self.x_zero, self.scales, self.w_sums
        return [*super().inputs, *own, *(self.zeros or ()), *(self.rounding or ())]

    def epilogue(self, total: te.Expr, *at: Index) -> te.Expr:
        i, j = at
        total -= self.x_zero().astype("int32") * self.w_sums[j]
        if self.zeros:
            total -= self.zeros[0][j] * self.zeros[1][i]
        product = total.astype("float32") * (self.x_scale() * self.scales[j])
        y = dense_epilogue(product, at, self.bias, self.activation, self.residual)
        if not self.rounding:
            return y
        scale, zero = (one() for one in self.rounding)
        if self.out_dtype == "uint8":
            return nearest_level(y * (1 / scale), zero, 0, 255)
        return te.nearbyint(_clamped(y * (1 / scale), zero, 0, 255)) * scale


def _compute(
    activation: str | None,
    bias: bool,
    residual: bool,
    zeros: bool,
    result: str,
    small_weights: bool,
) -> _IntegerDense:
    M, K, N = (te.size_var(name) for name in "MKN")
    X, W = te.placeholder((M, K), "uint8", "X"), te.placeholder((N, K), "int8", "W")
    w_zeros = te.placeholder((N,), "int32", "w_zeros"), te.placeholder((M,), "int32", "x_sums")
    rounding = te.placeholder((), "float32", "y_scale"), te.placeholder((), "uint8", "y_zero")
    get_config().add_flop(2 * M * K * N)
    return _IntegerDense(
        *(X, W, (), M, K, N, "uint8" if result == "levels" else "float32"),
        trans_b=True,
        bias=te.placeholder((N,), "float32", "offsets") if bias else None,
        activation=activation,
        residual=te.placeholder((M, N), "float32", "R") if residual else None,
        has_small_weights=small_weights,
        x_scale=te.placeholder((), "float32", "x_scale"),
        x_zero=te.placeholder((), "uint8", "x_zero"),
        scales=te.placeholder((N,), "float32", "scales"),
        w_sums=te.placeholder((N,), "int32", "w_sums"),
        zeros=w_zeros if zeros else None,
        rounding=None if result == "floats" else rounding,
    )


def _reference(
    x: Array,
    w: Array,
    *others: Array,
    activation: str | None,
    bias: bool,
    residual: bool,
    zeros: bool,
    result: str,
) -> object:
    rest = (one.astype(np.float64) for one in others)
    offsets, added = (next(rest) if is_given else 0 for is_given in (bias, residual))
    x_scale, x_zero, scales, w_sums = (next(rest) for _ in range(4))
    total = x.astype(np.float64) @ w.astype(np.float64).T - x_zero * w_sums
    total -= next(rest) * next(rest)[:, None] if zeros else 0
    y = activated(total * (x_scale * scales) + offsets, activation) + added
    if result == "floats":
        return y
    y_scale, y_zero = rest
    levels = np.clip(np.rint(y / y_scale) + y_zero, 0, 255)
    return levels if result == "levels" else (levels - y_zero) * y_scale


_SPEC = OperatorSpec(
    "dense_integer",
    """Returns `dense` of `(X - x_zero) * x_scale` and `(W - w_zeros) * scales`, with exact sums.

    X is uint8 and W is int8. `w_sums` has the sum of each row of `W - w_zeros`. With `zeros`, it
    also takes `w_zeros` and the sums of X's rows. `result` is "floats", or uint8 "levels" of
    `y_scale` and `y_zero`, or "rounded" for those levels' values as floats.
    `small_weights` only chooses the microkernel, and never changes a result.
    """,
    _compute,
    _reference,
    axes={
        "activation": list(ACTIVATIONS),
        "bias": [True, False],
        "residual": [False, True],
        "zeros": [False, True],
        "result": ["floats", "levels", "rounded"],
        "small_weights": [False, True],
    },
    attrs=["activation", "bias", "residual", "zeros", "result", "small_weights"],
)
_SPEC.add_algorithm(
    "packed", "cpu", cpu.schedule_packed, suits=unless_constant("W", lambda **_: True)
)
_SPEC.add_algorithm("panels", "cpu", schedule_panels, constant=["W"])
dense_integer = unlisted(_SPEC.add_algorithm("tiled", "gpu", gpu.schedule_simt))
