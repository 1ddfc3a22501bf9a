"""These are the activations that a layer's epilogue can apply to each element."""

import math
from collections.abc import Callable, Mapping

from tensorc import te


def _gelu_tanh(x: te.Expr) -> te.Expr:
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which costs less and doesn't cancel where u is negative.
    scale = -2 * math.sqrt(2 / math.pi)
    return x / (1 + te.exp(x * (x * x * (0.044715 * scale) + scale)))


# The keys are the values of an operator's `activation` attr, whose default is the first.
ACTIVATIONS: Mapping[str | None, Callable[[te.Expr], te.Expr]] = {
    None: lambda x: x,
    "relu": lambda x: te.max(x, 0),
    "gelu": lambda x: x * (te.erf(x * math.sqrt(0.5)) * 0.5 + 0.5),
    "silu": lambda x: x / (1 + te.exp(-x)),
    "gelu_tanh": _gelu_tanh,
    "relu6": lambda x: te.min(te.max(x, 0), 6),
    "hard_swish": lambda x: x * te.min(te.max(x * (1 / 6) + 0.5, 0), 1),
    "quick_gelu": lambda x: x / (1 + te.exp(x * -1.702)),
}
