"""These are the activations that a layer's epilogue can apply to each element."""

import math
from collections.abc import Callable, Mapping

from tensorc import te

# erfc(x / sqrt(2)) is (1 + x P(x))⁻⁸ for x >= 0.
# These are P's coefficients, the constant first. benchmarks/fit_math.py makes them.
_GELU = (
    0.09973489, 0.044771124, 0.008638823, 0.00091938215,
    0.0001542227, 8.113647e-05, -1.3503283e-05, 2.6762266e-06,
)  # fmt: skip


def _gelu(x: te.Expr) -> te.Expr:
    if x.dtype != "float32":
        return x * (te.erf(x * math.sqrt(0.5)) * 0.5 + 0.5)
    # This takes about half the time of erf, since it needs no exponential.
    excess = abs(x) * _GELU[-1]
    for coefficient in reversed(_GELU[:-1]):
        excess = (excess + coefficient) * abs(x)
    for _ in range(2):  # Squaring 1 + excess itself would magnify its rounding.
        excess = excess * (excess + 2)
    tail = 0.5 / ((excess + 1) * (excess + 1))
    return x * te.if_then_else(x > 0, 1 - tail, tail)


def _gelu_tanh(x: te.Expr) -> te.Expr:
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which costs less and doesn't cancel where u is negative.
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1 + te.exp(x * (x * x * (0.044715 * scale) + scale)))


# The keys are the values of an operator's `activation` attr, whose default is the first.
ACTIVATIONS: Mapping[str | None, Callable[[te.Expr], te.Expr]] = {
    None: lambda x: x,
    "relu": lambda x: te.max(x, 0),
    "gelu": _gelu,
    "silu": lambda x: x / (1 + te.exp(-x)),
    "gelu_tanh": _gelu_tanh,
    "relu6": lambda x: te.min(te.max(x, 0), 6),
    "hard_swish": lambda x: x * te.min(te.max(x * (1 / 6) + 0.5, 0), 1),
    "quick_gelu": lambda x: x / (1 + te.exp(x * -1.702)),
}
