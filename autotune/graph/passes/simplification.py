"""Simplification drops the nodes that do nothing, and shortens chains of views and casts."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from autotune.graph.functions import FUNCTIONS, Kind
from autotune.graph.ir import Node, assume_shape, call, with_inputs
from autotune.graph.rewriting import Uses
from autotune.graph.shapes import astype, broadcast_to, full, reshape, transpose
from autotune.graph.sizes import Shape, Size, at_least, product
from tensorc import dtypes

from .matching import as_halves, either_order, ints, is_like, scalar
from .positions import margin_of

# With this operand, each of these gives its other one.
_NEUTRAL = {"add": 0, "multiply": 1, "logical_and": 1, "logical_or": 0}
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "negative")


def simplify(node: Node, _: Uses) -> Node:
    return simplified(node)


def simplified(node: Node) -> Node:
    """Returns the simplest form of a node whose inputs are already in theirs."""
    if not node.inputs:
        return node
    if FUNCTIONS[node.op].kind is Kind.ELEMENTWISE:
        simpler = _without_identity(node) or _before_broadcast(node) or _of_choice(node)
        simpler = simpler or _in_halves(node)
    else:
        simpler = _shorter_view(node) or _with_shared_indices(node) or _without_shift(node)
        simpler = simpler or _as_repeat(node)
    return simplified(simpler) if simpler else node


def _without_identity(node: Node) -> Node | None:
    for x, other in either_order(node, node.op) if node.op in _NEUTRAL else ():
        keeps_sign = node.op != "add" or x.dtype not in dtypes.FLOATS  # -0.0 + 0.0 is 0.0
        if scalar(other) == _NEUTRAL[node.op] and keeps_sign and x.dtype == node.dtype:
            return broadcast_to(x, node.shape)
    match node:
        case Node("divide" | "power", [Node() as x, y]) if scalar(y) == 1 and is_like(x, node):
            return x
        case Node("power", [Node() as x, y]) if scalar(y) in (2, 3) and is_like(x, node):
            return x * x if scalar(y) == 2 else x * x * x
        case Node("where", [condition, Node() as a, Node() as b]) if scalar(condition) is not None:
            return broadcast_to(astype(a if scalar(condition) else b, node.dtype), node.shape)
        case Node("where", [Node(dtype="bool") as condition, a, b], dtype="bool"):
            if {scalar(a), scalar(b)} == {0, 1}:
                chosen = condition if scalar(a) else simplified(call("logical_not", condition))
                return broadcast_to(chosen, node.shape)
        case Node(dtype="bool") if (margin := margin_of(node)) is not None and at_least(margin, 0):
            return full(node.shape, True, "bool")
        case Node("where", [Node("logical_not", [Node(dtype="bool") as condition]), a, b]):
            return call("where", condition, b, a)
        case Node("logical_not", [Node("logical_not", [Node(dtype="bool") as x])]):
            return x
        case Node("astype", [Node() as x]) if x.dtype == node.dtype:
            return x
        case Node("astype", [Node("astype", [Node() as x]) as wide]) if _holds(wide.dtype, x.dtype):
            if node.dtype == x.dtype or _holds(node.dtype, x.dtype):
                return astype(x, node.dtype)
    return None


def _holds(wide: str, narrow: str) -> bool:
    """Returns whether one dtype has every value of another."""
    if wide in dtypes.FLOATS and narrow in ("int64", "uint64"):  # which NumPy calls safe
        return False
    return np.can_cast(dtypes.to_numpy(narrow), dtypes.to_numpy(wide), "safe")


def _before_broadcast(node: Node) -> Node | None:
    """Computes an elementwise function before its inputs are stretched, as a mask often is."""
    inputs = [one.operands[0] if one.op == "broadcast_to" else one for one in node.operands]
    if inputs == node.operands:
        return None
    return broadcast_to(simplified(with_inputs(node, inputs)), node.shape)


def _of_choice(node: Node) -> Node | None:
    """Folds a function of a choice between two constants into those, as a mask is often made."""
    match [one for one in node.operands if not one.is_constant]:
        case [Node("where", [condition, Node("constant") as a, Node("constant") as b]) as choice]:
            if a.dtype == b.dtype == choice.dtype:
                branches = [[x if one is choice else one for one in node.inputs] for x in (a, b)]
                a, b = (with_inputs(node, inputs) for inputs in branches)
                return call("where", condition, a, b) if a.is_constant and b.is_constant else None
    return None


def _in_halves(node: Node) -> Node | None:
    """Drops the casts around one step on halves, which is computed in float32 anyway."""
    if node.op != "astype" or node.dtype not in dtypes.HALVES:
        return None
    step = node.operands[0]
    if step.dtype != "float32" or step.op not in _ARITHMETIC:
        return None
    operands = [as_halves(one, node.dtype) for one in step.operands]
    return with_inputs(step, operands) if all(operands) else None


def _as_repeat(node: Node) -> Node | None:
    """Finds a gather that repeats each element, as an enlarged image does."""
    match node:
        case Node("take", [Node() as x, Node("constant", shape=[int(count)]) as indices]):
            axis = cast(int, node.attrs["axis"])
            if isinstance(length := x.shape[axis], int) and count > length > 0:
                repeats = count // length
                if np.array_equal(np.asarray(indices.value), np.arange(length).repeat(repeats)):
                    return call("repeat", x, repeats=repeats, axis=axis)
    return None


def _shorter_view(node: Node) -> Node | None:
    match node:
        case Node("reshape" | "assume_shape" | "broadcast_to", [Node() as x]) if is_like(x, node):
            return x
        case Node("take", [Node() as x, Node() as indices]) if is_like(x, node):
            return x if _counts_from_zero(indices) else None
        case Node("reshape", [Node("reshape", [Node() as x])]):
            return reshape(x, node.shape)
        case Node("assume_shape", [Node("assume_shape", [Node() as x])]):
            return x if is_like(x, node) else call("assume_shape", x, shape=node.shape)
        case Node("assume_shape", [Node("broadcast_to", [Node() as x])]):
            lengths = zip(x.shape, node.shape[node.ndim - x.ndim :], strict=True)
            x = assume_shape(x, [1 if own == 1 else length for own, length in lengths])
            return broadcast_to(simplified(x), node.shape)
        case Node("broadcast_to", [Node("broadcast_to", [Node() as x])]):
            return broadcast_to(x, node.shape)
        case Node("transpose", [Node("transpose", [Node() as x]) as inner]):
            return transpose(x, [ints(inner, "axes")[axis] for axis in ints(node, "axes")])
        case Node("transpose", [Node() as x]):
            moved = [axis for axis in ints(node, "axes") if x.shape[axis] != 1]
            return reshape(x, node.shape) if moved == sorted(moved) else None
        case Node("reshape", [Node("transpose", [Node("reshape") as x]) as inner]):
            return _split_first(x, ints(inner, "axes"), node.shape)
        case Node("reshape", [Node("softmax", [Node("reshape", [Node() as x])]) as rows]):
            is_along_rows = rows.attrs["axis"] == rows.ndim - 1
            if is_along_rows and is_like(x, node) and x.shape[-1:] == rows.shape[-1:]:
                return call("softmax", x, axis=x.ndim - 1)
        case Node("strided_slice", [Node("strided_slice", [Node() as x]) as inner]):
            starts, steps = ints(inner, "starts"), ints(inner, "steps")
            outer = list(zip(starts, steps, ints(node, "starts"), ints(node, "steps"), strict=True))
            return with_inputs(
                node,
                [x],
                starts=[start + step * offset for start, step, offset, _ in outer],
                steps=[step * stride for _, step, _, stride in outer],
            )
    return None


def _counts_from_zero(node: Node) -> bool:
    if node.is_constant and node.value is not None:
        return np.array_equal(node.value, np.arange(node.value.size))
    return node.op == "arange"


def _with_shared_indices(node: Node) -> Node | None:
    """Lets a gather broadcast its indices, which would otherwise be stored for every head."""
    match node:
        case Node("take_along_axis", [Node() as x, Node("broadcast_to", [Node() as indices])]):
            if indices.ndim == x.ndim and is_like(shared := with_inputs(node, [x, indices]), node):
                return shared
    return None


def _without_shift(node: Node) -> Node | None:
    """Drops the maximum that a model subtracts before a softmax, which does that itself."""
    match node:
        case Node("softmax", [Node("subtract", [x, Node("max", [whole]) as peak])]) if whole is x:
            if peak.attrs["axis"] == (node.attrs["axis"],):
                return with_inputs(node, [x])
    return None


def _split_first(x: Node, axes: tuple[int, ...], shape: Shape) -> Node | None:
    """Moves a reshape before a transpose of `x`, if all that it does is to split axes."""
    parts = list(_split([x.shape[axis] for axis in axes], shape))
    if len(parts) < len(axes) or sum(map(len, parts)) < len(shape):
        return None
    order = [at for _, part in sorted(zip(axes, parts, strict=True)) for at in part]
    split = simplified(reshape(x, [shape[at] for at in order]))
    return transpose(split, [order.index(at) for at in range(len(shape))])


def _split(lengths: list[Size], shape: Shape) -> Iterator[list[int]]:
    """Yields the run of a shape's axes that makes up each length, until one has none."""
    start = 0
    for length in lengths:
        ends = range(start, len(shape) + 1)
        end = next((end for end in ends if product(shape[start:end]) == length), None)
        if end is None:
            return
        yield list(range(start, end))
        start = end
