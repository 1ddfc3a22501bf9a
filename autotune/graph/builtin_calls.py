"""These functions say which built-in operator computes a node, if one does."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tensorc import Target

from .ir import Node
from .sizes import Size, product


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


# Where one of these gives None, the node gets a generated kernel.
BUILTIN_CALLS: dict[str, Callable[[Node, Target], BuiltinCall | None]] = {"dense": _dense}


def builtin_call(node: Node, target: Target) -> BuiltinCall | None:
    return BUILTIN_CALLS[node.op](node, target) if node.op in BUILTIN_CALLS else None
