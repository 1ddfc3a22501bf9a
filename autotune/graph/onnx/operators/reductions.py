"""These converters are for ONNX's reductions, running totals and Einsum."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from autotune.graph import shapes
from autotune.graph.einsum import einsum
from autotune.graph.ir import Node, call
from autotune.graph.reductions import identity_of, log_sum_exp, reduced
from autotune.graph.sizes import as_size, product
from tensorc import dtypes

from .converters import CONVERTERS, converts, ints_in
from .elementwise import divide

_Reduction: TypeAlias = Callable[[Node, Sequence[int]], Node]


def _mean(x: Node, axes: Sequence[int]) -> Node:
    if x.dtype in dtypes.FLOATS:
        return reduced("mean", x, axes)
    total = reduced("sum", shapes.astype(x, "uint64" if x.dtype == "uint64" else "int64"), axes)
    return divide(total, product(x.shape[axis] for axis in axes))


def _as_floats(x: Node) -> Node:
    """Returns `x` in a dtype for a formula of several steps, so that only its result is rounded."""
    return shapes.widened(x) if x.dtype in dtypes.FLOATS else shapes.astype(x, "float64")


def _sum_square(x: Node, axes: Sequence[int]) -> Node:
    x = shapes.widened(x)
    return reduced("sum", x * x, axes)


def _reduce(
    reduction: _Reduction,
    x: Node,
    axes: Node | Sequence[int] | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Node:
    given = [] if axes is None or getattr(axes, "shape", 0) == (0,) else ints_in(axes, "the axes")
    along = shapes.as_axes(given if given or noop_with_empty_axes else None, x.ndim)
    result = shapes.astype(reduction(x, along), x.dtype)
    return result if keepdims else shapes.squeeze(result, along)


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceL1": lambda x, axes: reduced("sum", call("absolute", x), axes),
    "ReduceL2": lambda x, axes: call("sqrt", _sum_square(_as_floats(x), axes)),
    "ReduceLogSum": lambda x, axes: call("log", reduced("sum", _as_floats(x), axes)),
    "ReduceLogSumExp": lambda x, axes: log_sum_exp(_as_floats(x), axes),
    "ReduceMax": partial(reduced, "max"),
    "ReduceMean": _mean,
    "ReduceMin": partial(reduced, "min"),
    "ReduceProd": partial(reduced, "prod"),
    "ReduceSum": partial(reduced, "sum"),
    "ReduceSumSquare": _sum_square,
}
CONVERTERS.update({name: partial(_reduce, one) for name, one in _REDUCTIONS.items()})


def _position(
    op: str, x: Node, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Node:
    axis = shapes.as_axis(axis, x.ndim)
    found = call(op, shapes.flip(x, axis) if select_last_index else x, axis=axis)
    if select_last_index:
        found = call("subtract", as_size(x.shape[axis] - 1), found)
    return found if keepdims else shapes.squeeze(found, [axis])


def _running(op: str, x: Node, axis: Node, *, exclusive: int = 0, reverse: int = 0) -> Node:
    (along,) = shapes.as_axes(ints_in(axis, "the axis"), x.ndim)
    x = shapes.flip(x, along) if reverse else x
    if exclusive:
        shifted = shapes.pad_axis(x, along, 1, 0, identity_of(op, x.dtype))
        x = shapes.narrow(shifted, along, 0, x.shape[along])
    result = call(f"cum{op}", x, axis=along, dtype=x.dtype)
    return shapes.flip(result, along) if reverse else result


CONVERTERS["ArgMax"] = partial(_position, "argmax")
CONVERTERS["ArgMin"] = partial(_position, "argmin")
CONVERTERS["CumSum"] = partial(_running, "sum")
CONVERTERS["CumProd"] = partial(_running, "prod")


@converts("Einsum")
def einsum_node(*operands: Node, equation: str) -> Node:
    return einsum(equation, operands)
