"""These converters are for ONNX's elementwise operators."""

from functools import partial

from autotune.graph.ir import Node, call
from autotune.graph.shapes import astype
from tensorc import dtypes

from .converters import CONVERTERS, converts, dtype_of

_SAME = {
    "Add": "add", "Equal": "equal", "Erf": "erf", "Exp": "exp", "Greater": "greater",
    "Less": "less", "Mul": "multiply", "Neg": "negative", "Not": "logical_not",
    "Sigmoid": "sigmoid", "Sqrt": "sqrt", "Sub": "subtract", "Tanh": "tanh", "Where": "where",
}  # fmt: skip
CONVERTERS.update({name: partial(call, op) for name, op in _SAME.items()})


@converts("Div")
def divide(a: Node, b: Node) -> Node:
    assert a.dtype in dtypes.FLOATS or a.value is not None
    return a / b if a.dtype in dtypes.FLOATS else call("floor_divide", a, b)


@converts("Pow")
def power(a: Node, b: Node) -> Node:
    return call("power", a, astype(b, a.dtype))


@converts("Relu")
def relu(x: Node) -> Node:
    return call("maximum", x, 0)


@converts("Clip")
def clip(x: Node, low: Node | None = None, high: Node | None = None) -> Node:
    x = call("maximum", x, low) if low else x
    return call("minimum", x, high) if high else x


@converts("Cast")
def cast(x: Node, *, to: int, saturate: int = 1) -> Node:
    return astype(x, dtype_of(to))
