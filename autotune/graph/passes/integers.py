"""A product of two quantized tensors multiplies their bytes, as `dense_integer` where it can."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from autotune.graph.ir import Node, call, constant, with_inputs
from autotune.graph.quantization import BYTES, blocks_of, integer_matmul
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import astype, matmul, reduce, reshape, transpose
from autotune.graph.sizes import product

from .images import TO_NCHW, TO_NHWC
from .matching import as_vector, either_order, ints, is_like, is_private, scalar

MAX_EXACT_K = (2**31 - 1) // 255**2  # Longer sums of products of bytes may overflow.
MIN_CHANNELS = 16  # With fewer, a patch is copied in runs that are too short.
# On a larger image, Winograd's algorithm in floats beats the integer product of 3×3 patches.
MAX_3X3_PIXELS = 100


def make_levels_unsigned(node: Node, _: Uses) -> Node | None:
    """Rounds to uint8 where floats make a round trip through int8, as a product wants uint8."""
    match node:
        case Node("dequantize", [Node("to_levels", dtype="int8") as levels, scale, Node() as zero]):
            x, own_zero = levels.operands
            limits = {name: cast(int, limit) + 128 for name, limit in levels.attrs.items()}
            if zero.dtype == "int8" and zero.is_constant and own_zero.is_constant:
                levels = with_inputs(levels, [x, _flipped(own_zero)], **limits)
                return with_inputs(node, [levels, scale, _flipped(zero)])
    return None


def _flipped(x: Node) -> Node:
    """Returns int8 plus 128 as uint8, or the reverse. That flips the top bit."""
    other = "uint8" if x.dtype == "int8" else "int8"
    return astype(call("bitwise_xor", astype(x, "uint8"), 128), other)


def convolve_in_float32(node: Node, _: Uses) -> Node | None:
    """Drops the exactness of a convolution of bytes in float64, if its sums then become float32."""
    match node:
        case Node(
            "astype",
            [Node("astype", [Node("rint", [Node() as y])], dtype="int32")],
            dtype="float32",
        ):
            return _in_float32(y)
    return None


def _in_float32(node: Node) -> Node | None:
    """Returns whole numbers in float32, if they are bytes or a convolution of bytes."""
    match node:
        case Node("dequantize", [Node() as levels, scale, zero], dtype="float64"):
            if levels.dtype in BYTES and scalar(scale) == 1:
                return with_inputs(node, [levels, constant(1, "float32"), zero])
        case Node("reshape" | "assume_shape", [Node() as x]) if narrow := _in_float32(x):
            return with_inputs(node, [narrow])
        case Node("conv2d", [Node() as x, Node() as w, None, None]):
            if all(inputs := [_in_float32(x), _in_float32(w)]):
                return with_inputs(node, [*inputs, None, None])
    return None


def multiply_levels(node: Node, _: Uses) -> Node | None:
    """Multiplies the levels of an activation and of a constant, and then scales their sums."""
    match node:
        case Node(
            "matmul" | "conv2d",
            [
                Node("dequantize", [Node() as a, Node(shape=()), Node(shape=())]) as x,
                Node("dequantize", [Node("constant") as b, *_]) as w,
                *_,
            ],
        ) if (
            x.dtype == w.dtype == node.dtype != "float64" and a.dtype in BYTES and b.dtype in BYTES
        ):
            if node.op == "conv2d":
                return _convolution(node, x, w)
            return _product(x.operands[0], x, b, w, axis=1) if w.ndim == 2 else None
    return None


def _product(a: Node, x: Node, b: Node, w: Node, axis: int) -> Node | None:
    """Returns `a @ b` in floats, for levels from `x` and `w`, if the scales suit the columns.

    The columns of `b` lie along this axis of `w`.
    """
    (_, a_scale, a_zero), (_, *of_b) = x.operands, w.operands
    for one in of_b:
        shape = (1,) * (w.ndim - one.ndim) + one.shape
        if product(shape) != shape[axis] or blocks_of(one)[0] is not one:
            return None
    if not isinstance(K := b.shape[0], int) or K > MAX_EXACT_K:
        return None
    b_scale, b_zero = (reshape(one, [product(one.shape)]) for one in of_b)
    scales = astype(a_scale, "float32") * astype(b_scale, "float32")
    return astype(astype(integer_matmul(a, a_zero, b, b_zero), "float32") * scales, x.dtype)


def _convolution(conv: Node, x: Node, w: Node) -> Node | None:
    """Returns the product of an image's patches and the filters, if that is the faster way."""
    (N, F, *image), (_, C, *kernel) = conv.shape, np.asarray(w.operands[0].value).shape
    strides, dilations = ints(conv, "stride"), ints(conv, "dilation")
    is_small = isinstance(pixels := product(image), int) and pixels <= MAX_3X3_PIXELS
    suits_winograd = kernel == [3, 3] and {*strides, *dilations} == {1} and not is_small
    if conv.attrs["groups"] != 1 or C < MIN_CHANNELS or suits_winograd:
        return None
    assert not (conv.inputs[3] or conv.attrs.get("activation"))  # `fuse_convolutions` comes later.
    rows, K = _patches(conv, x, kernel), C * math.prod(kernel)
    filters = transpose(reshape(transpose(w.operands[0], TO_NHWC), [F, K]), [1, 0])
    if not (y := _product(reshape(rows, [N, *image, K]), x, filters, w, axis=0)):
        return None
    return transpose(y + bias if (bias := conv.inputs[2]) else y, TO_NCHW)


def _patches(conv: Node, x: Node, kernel: Sequence[int]) -> Node:
    """Returns the levels that a filter sees at each place, as `[N, H, W, *kernel, C]`."""
    (levels, _, zero), (top, left, bottom, right) = x.operands, ints(conv, "padding")
    pixels = transpose(levels, TO_NHWC)
    if top or left or bottom or right:
        widths = (0, 0), (top, bottom), (left, right), (0, 0)
        pixels = call("pad", pixels, zero, widths=widths, mode="constant")
    elif {*kernel, *ints(conv, "stride")} == {1}:
        return pixels
    for at, size in enumerate(kernel):
        attrs = {name: ints(conv, name)[at] for name in ("stride", "dilation")}
        pixels = call("windows", pixels, axis=1 + at, count=conv.shape[2 + at], size=size, **attrs)
    return transpose(pixels, [0, 1, 2, 4, 5, 3])


def find_dense_integer(node: Node, uses: Uses) -> Node | None:
    """Finds an integer product with a constant that is scaled to floats."""
    for floats, factor in either_order(node, "multiply"):
        match floats:
            case Node("astype", [Node("integer_matmul") as sums], dtype="float32"):
                _, b, a_zero, b_zero = sums.operands
                is_layer = b.is_constant and b.ndim == 2 and b_zero.is_constant and not a_zero.shape
                is_own = is_private(floats, uses) and is_private(sums, uses)
                if is_layer and is_own and is_like(floats, node):
                    return _dense_integer(sums, factor, node)
    return None


def _dense_integer(sums: Node, factor: Node, result: Node) -> Node | None:
    x_scale = constant(1, "float32")
    for one, other in either_order(factor, "multiply"):
        if other.is_constant and product(one.shape) == 1 and one.dtype == "float32":
            x_scale, factor = reshape(one, []), other
    x, w, x_zero, w_zero = _for_instructions(sums)
    scales, zeros = as_vector(factor, result, -1), w_zero and as_vector(w_zero, sums, -1)
    if not scales or (w_zero and not zeros):
        return None
    inputs = x, transpose(w, [1, 0]), None, None, scales, zeros, x_scale, x_zero, None, None
    return call("dense_integer", *inputs, activation=None, result="floats")


def expand_integer_matmul(node: Node, _: Uses) -> Node | None:
    """Turns any other integer product into a plain one, and a term for each zero point."""
    if node.op != "integer_matmul":
        return None
    a, b, a_zero, b_zero = _for_instructions(node)
    sums, a_zero = matmul(a, b, dtype="int32"), astype(a_zero, "int32")
    if not _is_zero(a_zero):
        sums -= a_zero * reduce("sum", b, [-2], True, dtype="int32")
    if b_zero:
        sums -= b_zero * (reduce("sum", a, [-1], True, dtype="int32") - a_zero * a.shape[-1])
    return sums


def _for_instructions(product: Node) -> tuple[Node, Node, Node, Node | None]:
    """Returns a product's operands as CPUs multiply them, in uint8 and int8, and their zero points.

    That of the second is in int32, or None for 0. A constant is centred if it then fits int8.
    """
    a, b, a_zero, b_zero = product.operands
    if a.dtype == "int8":
        a, a_zero = _flipped(a), _flipped(a_zero)
    if b.value is not None and b_zero.value is not None and b_zero.value.any():
        steps = np.subtract(b.value, b_zero.value, dtype=np.int16)
        if steps.shape == b.shape and np.array_equal(narrow := steps.astype(np.int8), steps):
            return a, constant(narrow), a_zero, None
    if b.dtype == "uint8":
        b, b_zero = _flipped(b), _flipped(b_zero)
    return a, b, a_zero, None if _is_zero(b_zero) else astype(b_zero, "int32")


def _is_zero(node: Node) -> bool:
    return node.value is not None and not node.value.any()


def round_in_epilogue(node: Node, uses: Uses) -> Node | None:
    """Lets `dense_integer` round its own result to uint8, and back to floats for a convolution."""
    match node:
        case Node(
            "to_levels",
            [
                Node("divide", [Node("dense_integer") as y, Node(shape=()) as scale]) as steps,
                Node(shape=(), dtype="uint8") as zero,
            ],
            {"low": 0, "high": 255},
        ) if y.attrs["result"] == "floats" and scale.dtype == "float32":
            if is_private(y, uses) and is_private(steps, uses):
                return with_inputs(y, [*y.inputs[:-2], scale, zero], result="levels")
        # A generated kernel would rather read the bytes, and dequantize them itself.
        case Node(
            "conv2d", [Node("dequantize", [Node("dense_integer") as y, *rounding]) as x, *rest]
        ):
            is_round_trip = y.attrs["result"] == "levels" and rounding == y.operands[-2:]
            if is_round_trip and is_private(y, uses) and is_private(x, uses):
                return with_inputs(node, [with_inputs(y, y.inputs, result="rounded"), *rest])
    return None
