"""These functions build the nodes of quantized arithmetic, for importers and for passes."""

import numpy as np
from numpy.typing import NDArray

from tensorc import dtypes

from .errors import ModelError
from .folding import Array
from .ir import Node, broadcastable, call, constant
from .shapes import astype, matmul_operands, reduce, reshape
from .sizes import product

BYTES = ("int8", "uint8")


def quantize(x: Node, scale: Node, zero: Node, bits: int | None = None) -> Node:
    """Returns the levels nearest to `x`, in the dtype of `zero` or in only some of its bits."""
    unused = dtypes.bits(zero.dtype) - bits if bits else 0
    low, high = (limit >> unused for limit in dtypes.integer_range(zero.dtype))
    return call("to_levels", astype(x, scale.dtype) / scale, zero, low=low, high=high)


def quantize_dynamically(x: Node) -> tuple[Node, Node, Node]:
    """Returns uint8 levels, with the one scale and zero point that span `x` and 0."""
    low, high = (reduce(op, x, None, False, initial=0) for op in ("min", "max"))
    scale = call("where", call("equal", high, low), constant(1, x.dtype), (high - low) / 255)
    zero = quantize(-low, scale, constant(0, "uint8"))
    return quantize(x, scale, zero), scale, zero


def dequantize(levels: Node, scale: Node, zero: Node | None = None) -> Node:
    """Returns `(levels - zero) * scale`. Of constants, only a vector or a number is folded."""
    node = call("dequantize", levels, scale, zero or constant(0, levels.dtype))
    return (folded(node) if node.ndim <= 1 else None) or node


def folded(node: Node) -> Node | None:
    """Returns the value of a `dequantize`, if it is of constants."""
    if not all(blocks_of(one)[0].is_constant for one in node.operands):
        return None
    levels, scale, zero = map(_value_of, node.operands)
    steps = np.subtract(levels, zero, dtype=np.int32).astype(np.float32)
    return constant(steps * scale.astype(np.float32), node.dtype)


def _value_of(node: Node) -> Array:
    blocks, axis, count = blocks_of(node)
    value = np.asarray(blocks.value)
    return value if count == 1 else value.repeat(count, axis)[tuple(map(slice, node.shape))]


def blocks_of(node: Node) -> tuple[Node, int, int]:
    """Returns what a node repeats, along which axis and how often. Most are themselves, once."""
    match node:
        case Node("expand_blocks", [Node() as blocks], {"axis": int(axis), "count": int(count)}):
            return blocks, axis, count
    return node, 0, 1


def pack_nibbles(levels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Returns each row's 4-bit levels two to a byte, with the first in the low bits."""
    even = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, levels.shape[-1] % 2)])
    return (even[..., ::2] | even[..., 1::2] << 4).astype(np.uint8)


def integer_matmul(a: Node, a_zero: Node | None, b: Node, b_zero: Node | None) -> Node:
    """Returns `(a - a_zero) @ (b - b_zero)` of matrices of bytes, exactly, in int32.

    The zero point of `a` may differ by row, and that of `b` by column.
    """
    if a.dtype not in BYTES or b.dtype not in BYTES:
        raise ModelError(f"an integer product takes int8 and uint8, not {a.dtype} and {b.dtype}")
    a, b = matmul_operands(a, b)
    zeros = [_fitted(zero or constant(0, x.dtype), x) for x, zero in [(a, a_zero), (b, b_zero)]]
    return call("integer_matmul", a, b, *zeros)


def _fitted(zero: Node, x: Node) -> Node:
    """Returns a zero point as a scalar if it is one, or else with lengths that `x` has."""
    return reshape(zero, []) if product(zero.shape) == 1 else next(broadcastable(zero, x))
