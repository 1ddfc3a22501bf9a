"""These converters are for ONNX's elementwise arithmetic, logic and casts."""

from functools import partial, reduce

import numpy as np

from autotune.graph.ir import Node, Operand, call, constant
from autotune.graph.shapes import astype, full
from tensorc import dtypes

from .converters import CONVERTERS, check_choice, converts, dtype_of, supported

_SAME = {
    "Abs": "absolute", "Acos": "arccos", "Acosh": "arccosh", "Add": "add", "And": "logical_and",
    "Asin": "arcsin", "Asinh": "arcsinh", "Atan": "arctan", "Atanh": "arctanh",
    "BitwiseAnd": "bitwise_and", "BitwiseNot": "invert", "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor", "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh", "Equal": "equal",
    "Exp": "exp", "Expm1": "expm1", "Floor": "floor", "Greater": "greater",
    "GreaterOrEqual": "greater_equal", "IsNaN": "isnan", "Less": "less",
    "LessOrEqual": "less_equal", "Log": "log", "Log1p": "log1p", "Mul": "multiply",
    "Neg": "negative", "Not": "logical_not", "Or": "logical_or", "Round": "rint",
    "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Sinh": "sinh", "Sqrt": "sqrt",
    "Sub": "subtract", "Tan": "tan", "Tanh": "tanh", "Where": "where", "Xor": "logical_xor",
}  # fmt: skip


def _of_each(op: str, *operands: Node) -> Node:
    return call(op, *operands)


def _of_all(op: str, *operands: Node) -> Node:
    return reduce(partial(call, op), operands)


CONVERTERS.update({name: partial(_of_each, op) for name, op in _SAME.items()})
for _name, _op in {"Max": "maximum", "Min": "minimum", "Sum": "add"}.items():
    CONVERTERS[_name] = partial(_of_all, _op)


@converts("Mean")
def mean(*operands: Node) -> Node:
    return _of_all("add", *operands) / len(operands)


@converts("Div")
def divide(a: Node, b: Operand) -> Node:
    return a / b if a.dtype in dtypes.FLOATS else call("truncate_divide", a, b)


@converts("Mod")
def mod(a: Node, b: Node, *, fmod: int = 0) -> Node:
    return call("fmod" if fmod else "remainder", a, b)


@converts("Reciprocal")
def reciprocal(x: Node) -> Node:
    return 1 / x


@converts("Pow")
def power(a: Node, b: Node) -> Node:
    dtype = "float64" if b.dtype in dtypes.FLOATS and a.dtype not in dtypes.FLOATS else a.dtype
    if dtype in dtypes.FLOATS and not _holds(dtype, b):  # A power magnifies an exponent's rounding.
        dtype = "float32" if {dtype, b.dtype} <= {*dtypes.HALVES, "float32"} else "float64"
    return astype(call("power", astype(a, dtype), astype(b, dtype)), a.dtype)


def _holds(dtype: str, x: Node) -> bool:
    """Returns whether a cast of `x` to a dtype is known to be exact."""
    if not x.is_constant or x.value is None:
        return x.dtype == dtype
    return bool(np.all(astype(astype(x, dtype), x.dtype).value == x.value))


@converts("Erf")
def erf(x: Node) -> Node:
    return astype(call("erf", x if x.dtype in dtypes.FLOATS else astype(x, "float64")), x.dtype)


@converts("BitShift")
def bit_shift(x: Node, y: Node, *, direction: str) -> Node:
    check_choice("direction", direction, "LEFT", "RIGHT")
    return call(f"{direction.lower()}_shift", x, y)


@converts("IsInf")
def isinf(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    if detect_negative and detect_positive:
        return call("isinf", x)
    if detect_negative or detect_positive:
        return call("equal", x, np.inf if detect_positive else -np.inf)
    return full(x.shape, False, "bool")


@converts("Relu")
def relu(x: Node) -> Node:
    return call("maximum", x, 0)


@converts("Clip")
def clip(x: Node, min: Node | float | None = None, max: Node | float | None = None) -> Node:
    x = x if min is None else call("maximum", x, min)
    return x if max is None else call("minimum", x, max)


# `saturate` and `round_mode` matter only to the 8-bit floats.
@converts("Cast", any_dtype=True)
def cast(x: Node, *, to: int, saturate: int = 1, round_mode: str = "up") -> Node:
    return _cast(x, dtype_of(to))


@converts("CastLike", any_dtype=True)
def cast_like(x: Node, like: Node, *, saturate: int = 1, round_mode: str = "up") -> Node:
    return _cast(x, supported(like.dtype))


def _cast(x: Node, dtype: str) -> Node:
    if x.dtype not in dtypes.ALL and x.value is not None and x.value.itemsize == 1:
        x = constant(x.value.astype(np.float32))  # which holds any number of up to 8 bits
    supported(x.dtype)
    return astype(x, dtype)
