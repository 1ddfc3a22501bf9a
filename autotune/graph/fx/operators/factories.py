"""These converters are for the ATen operators that make tensors. Random ones stay in PyTorch."""

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, Operand, call
from tensorc import dtypes

from .converters import Result, converts
from .promotion import operand


@converts("scalar_tensor")
def filled(out: Result, value: Operand) -> Node:
    return shapes.broadcast_to(operand(value, out.dtype), out.shape)


@converts("full", "full_like", "new_full", "fill.Scalar", "fill.Tensor")
def full(out: Result, like: object, *size_and_value: Operand) -> Node:
    return filled(out, size_and_value[-1])


@converts("zeros", "zeros_like", "new_zeros", "zero")
@converts("empty.memory_format", "empty_like", "new_empty", "new_empty_strided")
def zeros(out: Result, *_: object) -> Node:
    return filled(out, 0)


@converts("ones", "ones_like", "new_ones")
def ones(out: Result, *_: object) -> Node:
    return filled(out, 1)


@converts("arange")
def arange_from_zero(out: Result, end: Operand) -> Node:
    return arange(out, 0, end)


@converts("arange.start", "arange.start_step")
def arange(out: Result, start: Operand, end: Operand, step: Operand = 1) -> Node:
    if out.dtype not in dtypes.FLOATS and any(isinstance(x, float) for x in (start, end, step)):
        raise ModelError("it counts integers between floats")
    dtype = "float64" if isinstance(start, float) or isinstance(step, float) else "int64"
    values = shapes.astype(shapes.arange(out.shape[0]), dtype)
    values = values if step == 1 else values * operand(step, dtype)
    return shapes.astype(values if start == 0 else values + operand(start, dtype), out.dtype)


@converts("eye", "eye.m")
def eye(out: Result, *_: object) -> Node:
    return shapes.astype(call("equal", shapes.diagonals(*out.shape), 0), out.dtype)
