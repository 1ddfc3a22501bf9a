"""These functions say which built-in operator computes a node, if one does."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ops.arguments import shortest_spelling
from tensorc import Target

from .ir import Node
from .sizes import Size, product, quotient


class BuiltinCall(NamedTuple):
    """A BuiltinCall is a workload of `ops`, whose one output is a node's elements in order."""

    op: str
    axes: Mapping[str, object]
    sizes: Mapping[str, Size]
    inputs: Sequence[Node]  # each with the elements of its parameter, in any shape
    constant: Sequence[str] = ()  # the parameters to pack once, where their nodes are constants


def _dense(node: Node, target: Target) -> BuiltinCall | None:
    (x, w, *_), (_, _, bias, residual) = node.operands, node.inputs
    axes = {"dtype": x.dtype, "bias": bool(bias), "residual": bool(residual), **node.attrs}
    axes |= {"weight_dtype": w.dtype} if w.dtype != x.dtype else {}
    sizes = {"M": product(x.shape[:-1]), "K": w.shape[1], "N": w.shape[0]}
    return BuiltinCall("dense", axes, sizes, node.operands, ["W"])


def _image_sizes(x: Node, layout: str) -> dict[str, Size]:
    """Returns N, C, H and W. In a blocked layout, C counts the blocks."""
    return dict(zip(layout[:4], x.shape, strict=False))


def _conv2d(node: Node, target: Target) -> BuiltinCall | None:
    (x, w, *_), (_, _, bias, residual) = node.operands, node.inputs
    layout, groups = str(node.attrs.get("layout", "NCHW")), node.attrs["groups"]
    assert isinstance(groups, int)
    axes = shortest_spelling(node.attrs, "stride", "padding", "dilation")
    axes |= {"dtype": x.dtype, "bias": bool(bias), "residual": bool(residual)}
    names = ("KH", "KW", "C", "F") if layout == "NHWC" else ("F", "C", "KH", "KW")
    sizes = _image_sizes(x, layout) | dict(zip(names, w.shape, strict=True))
    sizes["F"] = quotient(sizes["F"], groups)
    return BuiltinCall("conv2d", axes, sizes, node.operands, ["weights"])


def _pool2d(node: Node, target: Target) -> BuiltinCall | None:
    (x,) = node.operands
    axes = shortest_spelling(node.attrs, "window", "stride", "padding", "dilation")
    axes |= {"stride": None} if axes.get("stride") == axes["window"] else {}
    sizes = _image_sizes(x, str(node.attrs.get("layout", "NCHW")))
    return BuiltinCall(node.op, {"dtype": x.dtype, **axes}, sizes, [x])


# Where one of these gives None, the node gets a generated kernel.
BUILTIN_CALLS: dict[str, Callable[[Node, Target], BuiltinCall | None]] = {
    "dense": _dense,
    "conv2d": _conv2d,
    "max_pool2d": _pool2d,
    "avg_pool2d": _pool2d,
}


def builtin_call(node: Node, target: Target) -> BuiltinCall | None:
    return BUILTIN_CALLS[node.op](node, target) if node.op in BUILTIN_CALLS else None
