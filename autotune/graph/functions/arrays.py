"""These functions are NumPy's, under its names, with one spelling of their attrs.

An axis is never negative, a shape has no -1, and a reduction keeps its dimensions.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from autotune.graph.sizes import Shape, Size
from tensorc import ir, te
from tensorc import numpy as tnp
from tensorc.frontend import from_index

from .table import FUNCTIONS, Function, Kind, function

_Array = NDArray[np.generic]

_UFUNCS = """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
    bitwise_or bitwise_xor ceil copysign cos cosh divide equal exp exp2 expm1 floor floor_divide
    fmax fmin fmod greater greater_equal hypot invert isinf isnan left_shift less less_equal log
    log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum
    multiply negative not_equal power remainder right_shift rint sign signbit sin sinh sqrt
    subtract tan tanh trunc where"""

for _name in _UFUNCS.split():
    FUNCTIONS[_name] = Function(getattr(tnp, _name), Kind.ELEMENTWISE, getattr(np, _name))

# Each takes `axis`, which is a tuple but for argmax and argmin. Some take `dtype` or `initial`.
for _name in "all any argmax argmin max mean min prod sum".split():  # noqa: SIM905
    _compute, _numpy = (partial(getattr(one, _name), keepdims=True) for one in (tnp, np))
    FUNCTIONS[_name] = Function(_compute, Kind.REDUCTION, _numpy)

FUNCTIONS["transpose"] = Function(tnp.transpose, Kind.VIEW, np.transpose)  # axes
FUNCTIONS["broadcast_to"] = Function(tnp.broadcast_to, Kind.VIEW, np.broadcast_to)  # shape
FUNCTIONS["repeat"] = Function(tnp.repeat, Kind.GATHER, np.repeat)  # repeats, axis
FUNCTIONS["take"] = Function(tnp.take, Kind.GATHER, np.take)  # axis
FUNCTIONS["take_along_axis"] = Function(tnp.take_along_axis, Kind.GATHER, np.take_along_axis)
FUNCTIONS["cumsum"] = Function(tnp.cumsum, Kind.REDUCTION, np.cumsum)  # axis, dtype
FUNCTIONS["cumprod"] = Function(tnp.cumprod, Kind.REDUCTION, np.cumprod)
FUNCTIONS["matmul"] = Function(tnp.matmul, Kind.CONTRACTION, np.matmul)  # dtype


def compute(shape: Shape, element: Callable[..., te.Expr], name: str) -> te.Tensor:
    """Returns `te.compute` at a graph's sizes."""
    return te.compute(tuple(map(as_expr, shape)), element, name)


def as_expr(size: Size) -> int | te.Expr:
    return from_index(ir.as_index(size))


def mapped(x: te.Tensor, formula: Callable[[te.Expr], te.Expr], name: str) -> te.Tensor:
    """Returns a formula of each element."""
    return te.compute(x.shape, lambda *i: formula(x(*i)), name)


@function(Kind.ELEMENTWISE, lambda x, dtype: x.astype(dtype))
def astype(x: te.Tensor, *, dtype: str) -> te.Tensor:
    return tnp.astype(x, dtype)


@function(Kind.ELEMENTWISE, lambda a, b: (a - np.fmod(a, b)) // b)
def truncate_divide(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    """Returns a quotient of integers, rounded toward zero."""
    return tnp.floor_divide(tnp.subtract(a, tnp.fmod(a, b)), b)


@function(Kind.ELEMENTWISE, np.vectorize(math.erf, "d"))
def erf(x: te.Tensor) -> te.Tensor:
    return mapped(x, te.erf, "erf")


@function(Kind.ELEMENTWISE, lambda x: np.exp(-np.logaddexp(0, -x.astype(np.float64))))
def sigmoid(x: te.Tensor) -> te.Tensor:
    return mapped(x, te.sigmoid, "sigmoid")


@function(Kind.VIEW, lambda x, shape: x.reshape(shape))
def reshape(x: te.Tensor, *, shape: Shape) -> te.Tensor:
    return tnp.reshape(x, shape)


@function(Kind.VIEW)
def assume_shape(x: te.Tensor, *, shape: Shape) -> te.Tensor:
    """Returns `x` with other spellings of its lengths. A run checks that they are the same."""
    return compute(shape, x, "assume_shape")


def _slice(x: _Array, starts: tuple[int, ...], steps: tuple[int, ...], shape: Shape) -> _Array:
    from_starts = x[tuple(slice(start, None, step) for start, step in zip(starts, steps))]  # noqa: B905
    return from_starts[tuple(map(slice, shape))]


@function(Kind.VIEW, _slice)
def strided_slice(
    x: te.Tensor, *, starts: Shape, steps: tuple[int, ...], shape: Shape
) -> te.Tensor:
    """Returns the elements at `starts + steps * index`, all of which must be inside `x`."""

    def element(*indices: te.Expr) -> te.Expr:
        axes = zip(starts, steps, indices, strict=True)
        return x(*[index * step + as_expr(start) for start, step, index in axes])

    return compute(shape, element, "slice")


@function(Kind.GATHER, lambda x: np.diagonal(x, 0, -2, -1))
def diagonal(x: te.Tensor) -> te.Tensor:
    """Returns the main diagonal of the last two axes."""
    return tnp.diagonal(x, 0, -2, -1)


@function(Kind.GATHER, lambda *arrays, axis: np.concatenate(arrays, axis))
def concatenate(*arrays: te.Tensor, axis: int) -> te.Tensor:
    return tnp.concatenate(arrays, axis)


def _pad(x: _Array, value: _Array | None, widths: tuple[tuple[int, int], ...], mode: str) -> _Array:
    fill = {} if value is None else {"constant_values": value}
    return np.pad(x, widths, mode, **fill)  # type: ignore[call-overload,no-any-return]


@function(Kind.GATHER, _pad)
def pad(
    x: te.Tensor, value: te.Tensor | None, *, widths: tuple[Shape, ...], mode: str
) -> te.Tensor:
    return tnp.pad(x, widths, mode, constant_values=0 if value is None else value)


@function(Kind.GATHER, lambda length: np.arange(length))
def arange(*, length: Size) -> te.Tensor:
    return tnp.arange(length, dtype="int64")


@function(Kind.GATHER)
def from_sizes(*, sizes: Shape, shape: tuple[int, ...], dtype: str) -> te.Tensor:
    """Returns a small array whose elements are these sizes, as a shape is."""
    scalars = [tnp.asarray(as_expr(size), "int64") for size in sizes]
    return tnp.reshape(tnp.stack(scalars, dtype=dtype), shape)


@function(Kind.CONTRACTION, lambda *operands, subscripts: np.einsum(subscripts, *operands))
def einsum(*operands: te.Tensor, subscripts: str) -> te.Tensor:
    return tnp.einsum(subscripts, *operands)
