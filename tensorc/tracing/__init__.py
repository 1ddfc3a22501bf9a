"""Tracing turns a NumPy function into a compute, by calling it on stand-ins for its arguments.

NumPy hands each call on a stand-in to `arrays`, which answers it with `tensorc.numpy`.
"""

from tensorc.numpy.operands import check_plain

from .arrays import is_traced
from .stages import copied, kernel_outputs
from .tracer import ArrayType, Trace, inlined, trace

__all__ = [
    "ArrayType",
    "Trace",
    "check_plain",
    "copied",
    "inlined",
    "is_traced",
    "kernel_outputs",
    "trace",
]
