"""`grad` makes an operator's backward pass. Each variant differentiates one of the forward's."""

from .operator import GradientOperator, grad
from .template import SUFFIX

__all__ = ["SUFFIX", "GradientOperator", "grad"]
