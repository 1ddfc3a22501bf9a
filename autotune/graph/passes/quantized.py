"""Quantized weights stay small: in `dense_quantized`, or until rows are taken from them."""

import numpy as np

from autotune.graph.folding import Array
from autotune.graph.ir import Node, call, constant, with_inputs
from autotune.graph.quantization import BYTES, blocks_of, folded, pack_nibbles
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import astype, broadcast_to, expand_dims, reshape, take, transpose

from .matching import as_vector, either_order, ints, is_like, is_private

GROUPS = (128, 64, 32, 16)  # of `dense_quantized`. Longer ones would save little memory.


def dequantize_late(node: Node, _: Uses) -> Node | None:
    """Takes from a quantized constant, or transposes it, before it becomes floats."""
    match node:
        case Node("transpose" | "take", [Node("dequantize", [Node("constant"), *_]) as x, *_]):
            parts = [_moved(node, one) for one in x.operands]
            return broadcast_to(with_inputs(x, parts), node.shape)
    return None


def _moved(move: Node, part: Node) -> Node:
    """Returns a transpose or a take of something that broadcasts to that node's input."""
    if not part.shape:
        return part
    blocks, axis, count = blocks_of(part)
    part = expand_dims(part, range(move.operands[0].ndim - part.ndim))
    if move.op == "transpose":
        order = ints(move, "axes")
        if count == 1:
            return transpose(part, order)
        return with_inputs(part, [transpose(blocks, order)], axis=order.index(axis))
    indices, along = move.operands[1], move.attrs["axis"]
    assert isinstance(along, int)
    if count > 1 and axis == along:
        from_start = call("remainder", astype(indices, "int64"), part.shape[axis])
        return take(blocks, call("floor_divide", from_start, count), along)
    if count > 1:
        axis += indices.ndim - 1 if axis > along else 0
        return with_inputs(part, [take(blocks, indices, along)], axis=axis)
    if part.shape[along] == 1:
        return reshape(part, [*part.shape[:along], *[1] * indices.ndim, *part.shape[along + 1 :]])
    return take(part, indices, along)


def find_dense_quantized(node: Node, uses: Uses) -> Node | None:
    """Multiplies floats by a constant's levels, which stay packed, and takes in a bias."""
    match node:
        case Node("matmul", [Node() as x, Node("dequantize", [Node("constant", ndim=2), *_]) as w]):
            if x.dtype == w.dtype == node.dtype and w.operands[0].dtype in BYTES:
                return _weight_only_product(x, w)
    for dense, term in either_order(node, "add"):
        is_open = dense.op == "dense_quantized" and not dense.inputs[4] and is_private(dense, uses)
        if is_open and is_like(dense, node) and (bias := as_vector(term, dense, -1)):
            return with_inputs(dense, [*dense.inputs[:4], bias])
    return None


def _weight_only_product(x: Node, w: Node) -> Node | None:
    levels = np.asarray(w.operands[0].value).T
    for group in GROUPS if levels.size else ():
        scales, zeros = (_by_group(one, group, *levels.shape) for one in w.operands[1:])
        if scales is not None and zeros is not None:
            bits, packed, zero_points = _packed(levels, zeros, group)
            weights = packed, constant(scales), zero_points
            return call("dense_quantized", x, *weights, None, bits=bits, activations="float")
    return None


def _by_group(values: Node, group: int, N: int, K: int) -> Array | None:
    """Returns a K×N matrix's scales or zero points as `[N, groups]`, if each group has just one."""
    blocks, axis, count = blocks_of(values)
    is_by_block = axis == 0 and count % group == 0
    if blocks.value is None or not (is_by_block or _is_by_column(values)):
        return None
    by_block = np.broadcast_to(blocks.value, (-(-K // count), N))
    return by_block[np.arange(0, K, group) // count].T


def _is_by_column(values: Node) -> bool:
    return values.shape[:-1] in ((), (1,)) and blocks_of(values)[0] is values


def _packed(levels: Array, zeros: Array, group: int) -> tuple[int, Node, Node | None]:
    """Returns the fewest bits that hold them, and the levels and zero points as unsigned bytes."""
    is_signed = levels.dtype == np.int8
    nibbles = range(-8, 8) if is_signed else range(16)
    extremes = (int(one) for both in (levels, zeros) for one in (both.min(), both.max()))
    bits = 4 if all(one in nibbles for one in extremes) else 8
    middle = np.uint8(1 << bits - 1)
    rows, points = (one.astype(np.uint8) + middle * is_signed for one in (levels, zeros))
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % group)]).reshape(len(rows), -1, group)
    is_centred = np.all(points == middle)
    if bits == 4:
        rows, points = pack_nibbles(rows), pack_nibbles(points)
    return bits, constant(rows), None if is_centred else constant(points)


def fold_dequantized(node: Node, _: Uses) -> Node | None:
    """Turns the quantized constants that are left, such as a convolution's, into floats."""
    return folded(node) if node.op == "dequantize" else None
