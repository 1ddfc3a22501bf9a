"""These converters are for ATen's reductions and running totals."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, assume_shape, call
from autotune.graph.reductions import log_sum_exp, reduced
from autotune.graph.sizes import maximum, product

from .converters import CONVERTERS, Result, converts
from .promotion import operand

_Dims: TypeAlias = Sequence[int] | int | None


def _axes(x: Node, dims: _Dims) -> tuple[int, ...]:
    """Returns the axes to reduce. An empty list means all, and a 0-d tensor has none."""
    listed = [dims] if isinstance(dims, int) else dims
    return shapes.as_axes(listed or None, x.ndim) if x.shape else ()


def _as_result(x: Node, out: Result) -> Node:
    """Returns a reduction that has kept its axes, which it loses unless the call has `keepdim`."""
    return shapes.reshape(shapes.astype(x, out.dtype), out.shape)


def _reduce(op: str, out: Result, x: Node, dims: _Dims = None, keepdim: bool = False) -> Node:
    if op in ("max", "min") and dims in (None, []):
        x = _not_empty(x)  # Tracing guards the length of an axis only if the call names it.
    return _as_result(reduced(op, shapes.astype(x, out.dtype), _axes(x, dims)), out)


def _not_empty(x: Node) -> Node:
    """Returns `x`, which a run then refuses if it has no elements."""
    return assume_shape(assume_shape(x, [maximum(length, 1) for length in x.shape]), x.shape)


_OVERLOADS = {
    "max": ["amax", "max"],
    "mean": ["mean", "mean.dim"],
    "min": ["amin", "min"],
    "prod": ["prod", "prod.dim_int"],
    "sum": ["sum", "sum.dim_IntList"],
}
for _op, _names in _OVERLOADS.items():
    CONVERTERS.update(dict.fromkeys(_names, partial(_reduce, _op)))


def _test(op: str, out: Result, x: Node, dims: _Dims = None, keepdim: bool = False) -> Node:
    x, axes = shapes.astype(x, "bool"), () if dims == [] else _axes(x, dims)
    return _as_result(call(op, x, axis=axes) if axes else x, out)


for _op in ("all", "any"):
    CONVERTERS.update(dict.fromkeys([_op, f"{_op}.dim", f"{_op}.dims"], partial(_test, _op)))


def _position(op: str, out: Result, x: Node, dim: int | None, keepdim: bool) -> Node:
    if dim is None or not x.shape:
        x, dim = shapes.reshape(x, [product(x.shape)]), 0
    return shapes.reshape(call(f"arg{op}", x, axis=shapes.as_axis(dim, x.ndim)), out.shape)


def _with_position(op: str, out: Result, x: Node, dim: int, keepdim: bool) -> list[Node]:
    return [_reduce(op, out, x, dim), _position(op, out, x, dim, keepdim)]


for _op in ("max", "min"):
    CONVERTERS[f"arg{_op}"] = partial(_position, _op)
    CONVERTERS[f"{_op}.dim"] = partial(_with_position, _op)


@converts("aminmax")
def aminmax(out: Result, x: Node, *, dim: int | None = None, keepdim: bool = False) -> list[Node]:
    return [_reduce(op, out, x, dim) for op in ("min", "max")]


@converts("count_nonzero", "count_nonzero.dim_IntList")
def count_nonzero(out: Result, x: Node, dims: _Dims) -> Node:
    return _reduce("sum", out, shapes.astype(x, "bool"), dims)


@converts("nansum")
def nansum(out: Result, x: Node, dims: _Dims, keepdim: bool) -> Node:
    return _reduce("sum", out, call("where", call("equal", x, x), x, 0), dims)


@converts("logsumexp")
def logsumexp(out: Result, x: Node, dims: Sequence[int], keepdim: bool) -> Node:
    return _as_result(log_sum_exp(shapes.widened(shapes.astype(x, out.dtype)), _axes(x, dims)), out)


def _moments(x: Node, dims: _Dims, correction: float | None) -> tuple[Node, Node]:
    """Returns the variance and the mean, in opmath."""
    x, axes = shapes.widened(x), _axes(x, dims)
    mean = reduced("mean", x, axes)
    deviation = x - mean
    if correction == 0:  # as the passes know a layer norm
        return reduced("mean", deviation * deviation, axes), mean
    count = operand(product(x.shape[axis] for axis in axes), x.dtype)
    freedom = call("maximum", count - (1 if correction is None else correction), 0)
    return reduced("sum", deviation * deviation, axes) / freedom, mean


def _spread(
    finish: Callable[[Node, Node], list[Node]],
    out: Result,
    x: Node,
    dims: _Dims,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Node | list[Node]:
    results = [_as_result(one, out) for one in finish(*_moments(x, dims, correction))]
    return results if len(results) > 1 else results[0]


CONVERTERS["var.correction"] = partial(_spread, lambda var, mean: [var])
CONVERTERS["std.correction"] = partial(_spread, lambda var, mean: [call("sqrt", var)])
CONVERTERS["var_mean.correction"] = partial(_spread, lambda var, mean: [var, mean])
CONVERTERS["std_mean.correction"] = partial(_spread, lambda var, mean: [call("sqrt", var), mean])


@converts("linalg_vector_norm")
def vector_norm(out: Result, x: Node, order: float, dims: _Dims, keepdim: bool) -> Node:
    if not isinstance(order, int | float) or 0 in x.shape:
        raise ModelError("its order isn't a number, or it is empty")
    x, axes = shapes.widened(shapes.astype(x, out.dtype)), _axes(x, dims)
    size = call("absolute", x)
    if order == 0:
        norm = reduced("sum", shapes.astype(call("not_equal", x, 0), x.dtype), axes)
    elif math.isinf(order) or all(x.shape[axis] == 1 for axis in axes):
        norm = reduced("max" if order > 0 else "min", size, axes)
    elif order == 2:
        norm = call("sqrt", reduced("sum", x * x, axes))
    else:
        norm = call("power", reduced("sum", call("power", size, order), axes), 1 / order)
    return _as_result(norm, out)


def _running(op: str, out: Result, x: Node, dim: int) -> Node:
    x = shapes.astype(x, out.dtype)
    return call(op, x, axis=shapes.as_axis(dim, x.ndim), dtype=x.dtype) if x.shape else x


CONVERTERS["cumprod"] = partial(_running, "cumprod")
CONVERTERS["cumsum"] = partial(_running, "cumsum")
