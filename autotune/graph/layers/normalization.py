"""These functions rescale a tensor by its own statistics."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from autotune.graph import shapes
from autotune.graph.ir import Node, call
from autotune.graph.passes.log_softmax import normalized_logs
from autotune.graph.sizes import product

from .windows import per_channel


class Moments(NamedTuple):
    """These are the statistics over some axes, which are kept, in at least float32."""

    mean: Node
    variance: Node
    inverse_deviation: Node
    standardized: Node


def moments(x: Node, axes: Sequence[int], epsilon: float, centered: bool = True) -> Moments:
    x = shapes.widened(x)
    mean = shapes.reduce("mean", x, axes, True)
    x = x - mean if centered else x
    variance = shapes.reduce("mean", x * x, axes, True)
    inverse = 1 / call("sqrt", variance + epsilon)
    return Moments(mean, variance, inverse, x * inverse)


def affine(x: Node, scale: Node, bias: Node) -> Node:
    """Returns `x` with a scale and a bias for each channel."""
    scale, bias = (per_channel(shapes.astype(one, x.dtype), x) for one in (scale, bias))
    return x * scale + bias


def merged(x: Node, axis: int) -> Node:
    """Returns `x` with its axes from this one on as one."""
    return shapes.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])


def log_softmax(x: Node, axis: int) -> Node:
    wide = shapes.widened(x)
    shifted = wide - shapes.reduce("max", wide, [axis], True, initial=-math.inf)
    return shapes.astype(normalized_logs(shifted, [axis]), x.dtype)


def safe_softmax(x: Node, axis: int) -> Node:
    """Returns a softmax that is 0 where a whole row is -inf."""
    peak = shapes.reduce("max", x, [axis], True, initial=-math.inf)
    return call("where", call("equal", peak, -math.inf), 0, call("softmax", x, axis=axis))
