"""These converters are for the ONNX operators that rescale a tensor by its own statistics."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call
from autotune.graph.layers.normalization import affine, log_softmax, merged, moments
from autotune.graph.layers.windows import Window
from autotune.graph.sizes import exact_quotient, product

from .converters import converts, dtype_of


@converts("Softmax")
def softmax(x: Node, *, opset: int, axis: int | None = None) -> Node:
    return _along_rows(lambda x, axis: call("softmax", x, axis=axis), x, axis, opset)


@converts("LogSoftmax")
def log_softmax_(x: Node, *, opset: int, axis: int | None = None) -> Node:
    return _along_rows(log_softmax, x, axis, opset)


@converts("Hardmax")
def hardmax(x: Node, *, opset: int, axis: int | None = None) -> Node:
    def rows(x: Node, axis: int) -> Node:
        places = shapes.indices_along(axis, x.ndim, x.shape[axis])
        return shapes.astype(call("equal", places, call("argmax", x, axis=axis)), x.dtype)

    return x if 0 in x.shape else _along_rows(rows, x, axis, opset)


def _along_rows(rows: Callable[[Node, int], Node], x: Node, axis: int | None, opset: int) -> Node:
    """Returns a function along an axis. Before opset 13, that takes in all the later axes."""
    axis = shapes.as_axis((1 if opset < 13 else -1) if axis is None else axis, x.ndim)
    return shapes.reshape(rows(x if opset >= 13 else merged(x, axis), axis), x.shape)


def _normalized(op: str, x: Node, parameters: Sequence[Node], axis: int, epsilon: float) -> Node:
    """Returns "layer_norm" or "rms_norm" over the axes from `axis` on, in the parameters' dtype."""
    row, dtype = x.shape[axis:], parameters[0].dtype
    if x.dtype == dtype and all(set(one.shape[: -len(row)]) <= {1} for one in parameters):
        flat = [shapes.reshape(shapes.broadcast_to(one, row), [product(row)]) for one in parameters]
        eps = float(str(np.float32(epsilon)))  # as a Python call spells it, to share its records
        return shapes.reshape(call(op, merged(x, axis), *flat, eps=eps), x.shape)
    y = moments(x, range(axis, x.ndim), epsilon, op == "layer_norm").standardized
    scale, *bias = (shapes.astype(one, y.dtype) for one in parameters)
    return shapes.astype(sum(bias, y * scale), dtype)


@converts("LayerNormalization")
def layer_norm(
    x: Node,
    scale: Node,
    bias: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Node]:
    axis = shapes.as_axis(axis, x.ndim)
    bias = bias or shapes.full(scale.shape, 0, scale.dtype)
    mean, _, inverse, _ = moments(x, range(axis, x.ndim), epsilon)
    statistics = [shapes.astype(one, dtype_of(stash_type)) for one in (mean, inverse)]
    return [_normalized("layer_norm", x, [scale, bias], axis, epsilon), *statistics]


@converts("RMSNormalization", "SimplifiedLayerNormalization")  # The second is ONNX Runtime's name.
def rms_norm(
    x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Node]:
    axis = shapes.as_axis(axis, x.ndim)
    inverse = moments(x, range(axis, x.ndim), epsilon, centered=False).inverse_deviation
    y = _normalized("rms_norm", x, [scale], axis, epsilon)
    return [y, shapes.astype(inverse, dtype_of(stash_type))]


@converts("InstanceNormalization")
def instance_norm(x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5) -> Node:
    y = moments(x, range(2, x.ndim), epsilon).standardized
    return shapes.astype(affine(y, scale, bias), x.dtype)


@converts("GroupNormalization")
def group_norm(
    x: Node,
    scale: Node,
    bias: Node,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Node:
    if num_groups < 1 or x.ndim < 2 or (isinstance(x.shape[1], int) and x.shape[1] % num_groups):
        raise ModelError(f"the channels of {x} don't make {num_groups} groups")
    length = exact_quotient(x.shape[1], num_groups) * product(x.shape[2:])
    y = moments(shapes.reshape(x, [x.shape[0], num_groups, length]), [2], epsilon).standardized
    # Before opset 21 the parameters are for each group, and not for each channel.
    y = affine(y if opset < 21 else shapes.reshape(y, x.shape), scale, bias)
    return shapes.astype(shapes.reshape(y, x.shape), x.dtype)


@converts("BatchNormalization")
def batch_norm(
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Node]:
    wide = shapes.widened(x if x.ndim > 1 else shapes.expand_dims(x, [1]))
    stored = mean, variance
    scale, bias, mean, variance = (shapes.astype(one, wide.dtype) for one in (scale, bias, *stored))
    running = []
    if training_mode:
        found = moments(wide, [0, *range(2, wide.ndim)], epsilon)
        current = [shapes.reshape(one, mean.shape) for one in found[:2]]
        for old, new, own in zip((mean, variance), current, stored, strict=True):
            running.append(shapes.astype(old * momentum + new * (1 - momentum), own.dtype))
        mean, variance = current
    factor = scale / call("sqrt", variance + epsilon)
    y = shapes.astype(affine(wide, factor, bias - mean * factor), x.dtype)
    return [shapes.reshape(y, x.shape), *running]


@converts("LRN")
def local_response_norm(
    x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Node:
    if size < 1:
        raise ModelError(f"size should be positive, not {size}")
    wide = shapes.widened(x)
    taps = Window(size, 1, 1, (size - 1) // 2, size // 2, x.shape[1]).slide(wide, 1)
    squares = shapes.reduce("sum", taps * taps, [-1], False)
    return shapes.astype(wide / call("power", squares * (alpha / size) + bias, beta), x.dtype)


@converts("LpNormalization")
def lp_normalization(x: Node, *, axis: int = -1, p: int = 2) -> Node:
    norm = lp_norm(x, [axis], p)
    y = shapes.widened(x) / call("where", call("equal", norm, 0), 1, norm)
    return shapes.astype(y, x.dtype)


def lp_norm(x: Node, axes: Iterable[int], p: int) -> Node:
    """Returns the p-norm over some axes, which are kept, in at least float32."""
    if p < 1:
        raise ModelError(f"p should be positive, not {p}")
    x, axes = call("absolute", shapes.widened(x)), list(axes)
    if p == 1:
        return shapes.reduce("sum", x, axes, True)
    # The powers are of shares of the largest element, so that they can't overflow.
    peak = shapes.reduce("max", x, axes, True, initial=0)
    is_usable = call("logical_and", call("greater", peak, 0), call("less", peak, math.inf))
    unit = call("where", is_usable, peak, 1)
    x = x / unit
    total = shapes.reduce("sum", x * x if p == 2 else call("power", x, p), axes, True)
    return unit * (call("sqrt", total) if p == 2 else call("power", total, 1 / p))
