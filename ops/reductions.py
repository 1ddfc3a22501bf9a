"""`sum` and `max` reduce an array over any of its axes."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import compress
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from registry import get_config, reduce_axes
from registry.operator import Operator
from tensorc import Target, te
from tensorc.schedules import CascadeSum, schedule_reduction, vector_lanes

from .arguments import (
    FLOATS,
    NUMBERS,
    RANKS,
    accumulator_dtype,
    is_axis,
    negative_axis,
    with_old_output,
)
from .schedules import Scheduled, block_threads, knob, parallelize_rows
from .shapes import Indices, symbolic_shape, unravel
from .spec import Array, Attrs, Inputs, OperatorSpec, pairwise_sum

_Axis: TypeAlias = int | tuple[int, ...] | None

_ARGS_DOC = """

Args:
    x: An array of numbers, of 1 to 5 dimensions.
    axis: The axis to reduce, or a tuple of them. By default all are reduced.
    keepdims: Whether the reduced axes stay in the result, with length 1.
    accumulate: Whether to add the result to `out`.
    out: The array to write to. By default a new one is returned.
"""


class _Reduction(NamedTuple):
    name: str  # "sum" or "max"
    X: te.Tensor
    mask: list[bool]  # for each dimension, whether it is reduced
    keepdims: bool
    accumulate: bool


def _compute(
    name: str, dtype: str, ndim: int, axis: _Axis, keepdims: bool, accumulate: bool
) -> _Reduction:
    X = te.placeholder(symbolic_shape(ndim), dtype, "X")
    return _Reduction(name, X, _mask(axis, ndim), keepdims, accumulate)


def _mask(axis: _Axis, ndim: int) -> list[bool]:
    if axis is None:
        return [True] * ndim
    reduced = {one % ndim for one in (axis if isinstance(axis, tuple) else [axis])}
    return [dim in reduced for dim in range(ndim)]


def _schedule(reduction: _Reduction) -> Scheduled:
    """Defines the stages too, since how to sum depends on the target and on the knobs."""
    name, X, mask, keepdims, _ = reduction
    on_gpu, is_inner = Target.current().gpu is not None, mask[-1]
    is_float_sum = name == "sum" and X.dtype in FLOATS
    # A CPU adds floats in float64. On a GPU, that may be absent or many times slower.
    narrow_dtype = accumulator_dtype(X.dtype)
    acc_dtype = "float64" if is_float_sum and not on_gpu else narrow_dtype
    if on_gpu:
        width = block_threads()
    else:  # An outer reduction reads only `width` of a row at once, so wide sums take more vectors.
        lanes = vector_lanes(acc_dtype if is_inner else narrow_dtype)
        width = lanes * knob("vectors", [4, 1, 2, 8])

    shared_by = width if is_inner else None  # the lanes or threads that share one result
    cascade = None
    if is_float_sum and acc_dtype == narrow_dtype:  # the accumulator has no bits to spare
        cascade = _cascade_sum(X, mask, shared_by)
    acc = cascade.sums[0] if cascade else reduce_axes(X, mask, getattr(te, name), acc_dtype)

    args = _arguments(reduction, acc)
    Y = args[-1]
    is_kept = [not is_reduced for is_reduced in mask if keepdims or not is_reduced]
    s = te.create_schedule(Y.op)
    unit_loops = compress(Y.op.axis, [not kept for kept in is_kept])
    s[Y].reorder(*unit_loops, *compress(Y.op.axis, is_kept))
    length = math.prod(compress(X.shape, mask))
    at = s[Y], parallelize_rows(s[Y], list(s[Y].leaf_iter_vars), length, width, is_inner)
    if cascade:
        cascade.schedule(s, at)
    else:
        schedule_reduction(s, acc, at, shared_by)
    return s, args


def _arguments(reduction: _Reduction, acc: te.Tensor) -> list[te.Tensor]:
    """Returns the kernel's arguments, given the reduced tensor in its accumulator's dtype."""
    _, X, mask, keepdims, accumulate = reduction
    dims = [dim for dim in range(X.ndim) if keepdims or not mask[dim]]
    is_kept = [not mask[dim] for dim in dims]  # for each dimension of the result
    shape = [1 if mask[dim] else X.shape[dim] for dim in dims]
    old = te.placeholder(shape, X.dtype, "old")

    def element(*index: te.Expr) -> te.Expr:
        value = acc(*compress(index, is_kept))
        return (value + old(*index) if accumulate else value).astype(X.dtype)

    Y = te.compute(shape, element, "Y")
    return [X, old, Y] if accumulate else [X, Y]


def _plain(reduction: _Reduction) -> list[te.Tensor]:
    name, X, mask, *_ = reduction
    return _arguments(
        reduction, reduce_axes(X, mask, getattr(te, name), accumulator_dtype(X.dtype))
    )


def _cascade_sum(X: te.Tensor, mask: Sequence[bool], lanes: int | None) -> CascadeSum:
    shape = [size for size, is_reduced in zip(X.shape, mask, strict=True) if not is_reduced]
    extents = list(compress(X.shape, mask))
    get_config().add_flop(math.prod(X.shape))

    def terms(index: Indices, k: Indices) -> list[te.Expr]:
        kept, reduced = iter(index), iter(k)
        element = X(*[next(reduced if is_reduced else kept) for is_reduced in mask])
        return [element.astype(accumulator_dtype(X.dtype))]

    def flat_terms(index: Indices, flat_k: Indices) -> list[te.Expr]:
        k = unravel(flat_k[0], extents)
        # This always holds, but the compiler can't prove it, and would check each read.
        in_bounds = te.all(k[0] < extents[0], *[extent > 0 for extent in extents])
        return [te.if_then_else(in_bounds, term, 0) for term in terms(index, k)]

    if Target.current().gpu and len(extents) > 1:  # the last axis may be too short for the threads
        return CascadeSum(shape, [math.prod(extents)], flat_terms, "reduced", lanes)
    return CascadeSum(shape, extents, terms, "reduced", lanes)


def _reference(name: str, x: Array, *old: Array, axis: _Axis, keepdims: bool) -> object:
    axes = tuple(compress(range(x.ndim), _mask(axis, x.ndim)))
    is_float = x.dtype.name in FLOATS
    wide = x.astype(np.float64) if is_float else x
    if name == "sum":
        result = pairwise_sum(wide, axes).astype(wide.dtype)
    else:
        lowest = -np.inf if is_float else np.iinfo(x.dtype.name).min
        result = wide.max(axes, keepdims=True, initial=lowest)
    result = result if keepdims else result.squeeze(axes)
    return np.add(result, old[0]) if old else result


def _attrs_valid(
    ndim: int, axis: object, keepdims: object, accumulate: object, **_: object
) -> bool:
    axes = axis if isinstance(axis, tuple) else (0 if axis is None else axis,)
    distinct = {one % ndim for one in axes if is_axis(one, ndim)}
    return 0 < len(axes) == len(distinct) and type(keepdims) is type(accumulate) is bool


def _prepare(inputs: Inputs, out: object, attrs: Attrs) -> tuple[Inputs, Attrs]:
    axis = attrs.get("axis")
    if isinstance(axis, list | tuple) and all(isinstance(one, Integral) for one in axis):
        axes = sorted(negative_axis(one, inputs, attrs) for one in axis)
        attrs = {**attrs, "axis": axes[0] if len(axes) == 1 else tuple(axes)}
    elif axis is not None:
        attrs = {**attrs, "axis": negative_axis(axis, inputs, attrs)}
    return with_old_output(inputs, 1, out, attrs), attrs


def _define(name: str, summary: str) -> Operator:
    attrs: dict[str, list[object]] = {
        "axis": [None, -1],
        "keepdims": [False],
        "accumulate": [False],
    }
    spec = OperatorSpec(
        name,
        summary + _ARGS_DOC,
        partial(_compute, name),
        partial(_reference, name),
        axes={"dtype": NUMBERS, "ndim": RANKS, **attrs},
        attrs=list(attrs),
        attrs_valid=_attrs_valid,
        prepare=_prepare,
        plain=_plain,
    )
    spec.add_algorithm("reduction", "cpu", _schedule)
    return spec.add_algorithm("reduction", "gpu", _schedule)


sum = _define("sum", "Returns the sum over some axes, in the input's dtype. Integers wrap.")
max = _define("max", "Returns the maximum over some axes, or the lowest value if they are empty.")
