"""These converters are for the ONNX operators that are layers of neural networks."""

from collections.abc import Sequence

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, call
from autotune.graph.sizes import product

from .converters import converts


@converts("MatMul")
def matmul(a: Node, b: Node) -> Node:
    return shapes.matmul(a, b)


@converts("Gemm")
def gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    a, b = (shapes.swapaxes(x, 0, 1) if flag else x for x, flag in [(a, transA), (b, transB)])
    y = shapes.matmul(a, b) if alpha == 1 else shapes.matmul(a, b) * alpha
    return y if c is None else y + (c if beta == 1 else c * beta)


@converts("Softmax")
def softmax(x: Node, *, opset: int, axis: int | None = None) -> Node:
    axis = shapes.as_axis((1 if opset < 13 else -1) if axis is None else axis, x.ndim)
    if opset >= 13 or axis == x.ndim - 1:
        return call("softmax", x, axis=axis)
    rows = shapes.reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
    return shapes.reshape(call("softmax", rows, axis=axis), x.shape)


@converts("LayerNormalization")
def layer_norm(x: Node, scale: Node, bias: Node, *, axis: int = -1, epsilon: float = 1e-5) -> Node:
    if shapes.as_axis(axis, x.ndim) != x.ndim - 1:
        raise ModelError("only the last axis is supported")
    return call("layer_norm", x, scale, bias, eps=epsilon)


@converts("Conv")
def conv(
    x: Node,
    w: Node,
    bias: Node | None = None,
    *,
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
) -> Node:
    attrs = {"stride": strides, "padding": pads, "dilation": dilations, "groups": group}
    return call("conv2d", x, w, bias, None, **attrs)


@converts("MaxPool")
def max_pool(
    x: Node,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    ceil_mode: int = 0,
    dilations: Sequence[int] = (1, 1),
) -> Node:
    if ceil_mode or set(dilations) != {1}:
        raise ModelError("ceil_mode and dilations aren't supported")
    return call("max_pool2d", x, window=kernel_shape, stride=strides, padding=pads, layout="NCHW")


@converts("GlobalAveragePool")
def global_average_pool(x: Node) -> Node:
    return shapes.reduce("mean", x, range(2, x.ndim), True)
