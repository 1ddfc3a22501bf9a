"""These converters are for ATen's pointwise operators, which compute in opmath and round once."""

from collections.abc import Callable
from functools import partial

from autotune.graph import shapes
from autotune.graph.ir import Node, Operand, call, constant

from .converters import CONVERTERS, Result, converts, wide


def operand(x: Operand, dtype: str) -> Node:
    return shapes.astype(x if isinstance(x, Node) else constant(x), dtype)


def pointwise(formula: Callable[..., Node], out: Result, *operands: Operand) -> Node:
    return shapes.astype(formula(*[operand(x, wide(out.dtype)) for x in operands]), out.dtype)


_FORMULAS: dict[str, Callable[..., Node]] = {
    **{name: partial(call, name) for name in ("cos", "erf", "exp", "sigmoid", "sin", "tanh")},
    **{name: partial(call, "activation", name=name) for name in ("relu", "silu")},
    "mul.Tensor": Node.__mul__,
    "div.Tensor": Node.__truediv__,
    "neg": Node.__neg__,
    "bitwise_and.Tensor": partial(call, "bitwise_and"),
    "rsqrt": lambda x: 1 / call("sqrt", x),
}
CONVERTERS.update({name: partial(pointwise, one) for name, one in _FORMULAS.items()})


@converts("add.Tensor")
def add(out: Result, a: Operand, b: Operand) -> Node:
    return pointwise(Node.__add__, out, a, b)


@converts("pow.Tensor_Scalar")
def power(out: Result, x: Node, exponent: float) -> Node:
    return pointwise(partial(call, "power"), out, x, exponent)


@converts("gelu")
def gelu(out: Result, x: Node) -> Node:
    return pointwise(partial(call, "activation", name="gelu"), out, x)
