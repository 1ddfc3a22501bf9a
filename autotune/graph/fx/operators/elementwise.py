"""These converters are for ATen's arithmetic, comparisons, logic and mathematical functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from autotune.graph import shapes
from autotune.graph.errors import ModelError
from autotune.graph.ir import Node, Operand, call
from autotune.graph.sizes import at_least, product
from tensorc import dtypes

from .converters import CONVERTERS, Result, converts, wide
from .promotion import common_dtype, in_opmath, one_step, operand

# These have the names of the graph layer's functions.
_SAME = """ceil cos cosh erf exp exp2 expm1 floor fmax fmin hypot log log10 log1p log2 logaddexp
    maximum minimum sigmoid sin sinh sqrt tan tanh trunc"""
_RENAMED = {
    "abs": "absolute", "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh",
    "atan": "arctan", "atan2": "arctan2", "atanh": "arctanh",
    "copysign.Scalar": "copysign", "copysign.Tensor": "copysign", "neg": "negative",
    "round": "rint",
}  # fmt: skip
_COMPARISONS = {
    "eq": "equal", "ge": "greater_equal", "gt": "greater", "le": "less_equal", "lt": "less",
    "ne": "not_equal",
}  # fmt: skip
# On a CPU these take a few times as long as PyTorch's, which only a small tensor's fusion repays.
_SLOWER = frozenset({
    "arccos", "arcsin", "arctan", "arctan2", "arctanh", "cosh", "exp2", "floor_divide", "fmod",
    "log10", "log2", "remainder", "sinh",
})  # fmt: skip
_MAX_SLOWER_ELEMENTS = 4096
_ROUNDINGS = ("ceil", "floor", "rint", "trunc")
# ATen's power has special cases for these exponents. It calls the C library for any other.
_EXACT_POWERS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3)


def _function(op: str, out: Result, *operands: Operand) -> Node:
    if op in _ROUNDINGS and out.dtype not in dtypes.FLOATS:
        return operand(operands[0], out.dtype)
    is_slower = op in _SLOWER and out.is_on_cpu and out.dtype in dtypes.FLOATS
    if is_slower and not at_least(_MAX_SLOWER_ELEMENTS, product(out.shape)):
        raise ModelError("PyTorch computes it faster, unless the tensor is small")
    return one_step(partial(call, op), out, *operands)


def _compare(op: str, out: Result, a: Operand, b: Operand) -> Node:
    dtype = common_dtype(a, b)
    return call(op, operand(a, dtype), operand(b, dtype))


def _bitwise(op: str, out: Result, a: Operand, b: Operand) -> Node:
    # The passes read masks as logic.
    return _function(f"{'logical' if out.dtype == 'bool' else 'bitwise'}_{op}", out, a, b)


def _logical(op: str, out: Result, *operands: Node) -> Node:
    return call(op, *[shapes.astype(x, "bool") for x in operands])


def _test(op: str, out: Result, x: Node) -> Node:
    return call(op, x if x.dtype in dtypes.FLOATS else shapes.astype(x, "float32"))


for _name, _op in {**{name: name for name in _SAME.split()}, **_RENAMED}.items():
    CONVERTERS[_name] = partial(_function, _op)
for _overload in ("Scalar", "Tensor"):
    for _name, _op in _COMPARISONS.items():
        CONVERTERS[f"{_name}.{_overload}"] = partial(_compare, _op)
    for _op in ("and", "or", "xor"):
        CONVERTERS[f"bitwise_{_op}.{_overload}"] = partial(_bitwise, _op)
for _op in ("logical_and", "logical_not", "logical_or", "logical_xor"):
    CONVERTERS[_op] = partial(_logical, _op)
for _side in ("left", "right"):
    _names = [f"__{_side[0]}shift__.{kind}" for kind in ("Scalar", "Tensor")]
    _names += [f"bitwise_{_side}_shift.{kind}" for kind in ("Tensor", "Tensor_Scalar")]
    CONVERTERS.update(dict.fromkeys(_names, partial(_function, f"{_side}_shift")))
for _op in ("isinf", "isnan", "signbit"):
    CONVERTERS[_op] = partial(_test, _op)


@converts("bitwise_not")
def bitwise_not(out: Result, x: Node) -> Node:
    return call("logical_not" if x.dtype == "bool" else "invert", x)


def _combined(op: str, out: Result, a: Operand, b: Operand, alpha: Operand = 1) -> Node:
    if alpha == 1:
        return _function(op, out, a, b)
    terms = [operand(x, out.dtype) for x in (a, b, alpha)]
    return in_opmath(lambda a, b, alpha: call(op, a, b * alpha), out, *terms)


for _overload in ("Scalar", "Tensor"):
    CONVERTERS[f"add.{_overload}"] = partial(_combined, "add")
    CONVERTERS[f"sub.{_overload}"] = partial(_combined, "subtract")


@converts("rsub.Scalar", "rsub.Tensor")
def rsub(out: Result, a: Node, b: Operand, alpha: Operand = 1) -> Node:
    return _combined("subtract", out, b, a, alpha)


def _scaled(formula: Callable[[Node, Node], Node], out: Result, a: Operand, b: Operand) -> Node:
    """Returns a product or a quotient, whose second operand keeps its digits if it is a scalar."""
    if isinstance(b, Node) and (b.dtype == out.dtype or any(length != 1 for length in b.shape)):
        return one_step(formula, out, a, b)
    a, exact = operand(a, out.dtype), operand(b, wide(out.dtype))
    rounded = shapes.astype(exact, out.dtype)
    if exact.is_constant and shapes.widened(rounded).value == exact.value:
        return formula(a, rounded)
    return shapes.astype(formula(shapes.widened(a), exact), out.dtype)


@converts("mul.Scalar", "mul.Tensor")
def mul(out: Result, a: Operand, b: Operand) -> Node:
    return _scaled(Node.__mul__, out, a, b)


def _check_divisor(out: Result, b: Operand) -> None:
    is_number = isinstance(b, int | float)
    if out.dtype not in dtypes.FLOATS and not (is_number and b):
        raise ModelError("an integer divisor may be 0, for which PyTorch raises an error")


@converts("div.Scalar", "div.Tensor", "div.Scalar_mode", "div.Tensor_mode", "true_divide.Tensor")
def div(out: Result, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Node:
    _check_divisor(out, b)
    if rounding_mode is None:
        return _scaled(Node.__truediv__, out, a, b)
    if out.dtype in dtypes.HALVES:
        raise ModelError("PyTorch's devices differ in how they round a quotient of half floats")
    if rounding_mode == "floor":
        return _function("floor_divide", out, a, b)
    if out.dtype in dtypes.FLOATS:
        return call("trunc", _function("divide", out, a, b))
    return _function("truncate_divide", out, a, b)


@converts("floor_divide")
def floor_divide(out: Result, a: Operand, b: Operand) -> Node:
    return div(out, a, b, rounding_mode="floor")


@converts("fmod.Scalar", "fmod.Tensor")
def fmod(out: Result, a: Operand, b: Operand) -> Node:
    _check_divisor(out, b)
    return _function("fmod", out, a, b)


@converts("remainder.Scalar", "remainder.Scalar_Tensor", "remainder.Tensor")
def remainder(out: Result, a: Operand, b: Operand) -> Node:
    _check_divisor(out, b)
    result = _function("remainder", out, a, b)
    if out.dtype not in dtypes.FLOATS:
        return result
    # A zero has the sign of the dividend, where NumPy gives it that of the divisor.
    return call("where", call("equal", result, 0), operand(a, out.dtype) * 0, result)


@converts("pow.Tensor_Scalar")
def power_of_tensor(out: Result, x: Node, exponent: Operand) -> Node:
    if out.dtype not in dtypes.FLOATS:
        if out.dtype == "bool" or not isinstance(exponent, int) or exponent < 0:
            raise ModelError("a power of integers needs an exponent that is a natural number")
        return _function("power", out, x, exponent)
    if exponent in _EXACT_POWERS:
        return _function("power", out, x, exponent)
    return power(out, x, exponent)


@converts("pow.Scalar", "pow.Tensor_Tensor")
def power(out: Result, x: Operand, exponent: Operand) -> Node:
    if out.dtype not in dtypes.FLOATS:
        raise ModelError("a power of integers needs an exponent that is a natural number")
    base, exponent = operand(x, out.dtype), operand(exponent, out.dtype)
    if exponent.is_constant and exponent.value is not None and (exponent.value % 1 == 0.5).any():
        # Such a power is computed with a square root, which differs from C's at -0.0 and -inf.
        is_root = call("equal", call("remainder", exponent, 1), 0.5)
        is_special = call("logical_or", call("equal", base, 0), call("isinf", base))
        base = call("where", call("logical_and", is_root, is_special), call("absolute", base), base)
    return call("power", base, exponent)


@converts("where.self")
def where(out: Result, condition: Node, a: Operand, b: Operand) -> Node:
    return one_step(partial(call, "where", shapes.astype(condition, "bool")), out, a, b)


@converts("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(out: Result, x: Node, mask: Node, value: Operand) -> Node:
    return where(out, mask, value, x)


@converts("clamp", "clamp.Tensor", "clamp_min", "clamp_min.Tensor", "hardtanh")
def clamp(out: Result, x: Node, low: Operand | None, high: Operand | None = None) -> Node:
    x = x if low is None else _function("maximum", out, x, low)
    return x if high is None else _function("minimum", out, x, high)


@converts("clamp_max", "clamp_max.Tensor")
def clamp_max(out: Result, x: Node, high: Operand) -> Node:
    return clamp(out, x, None, high)


@converts("sgn", "sign")
def sign(out: Result, x: Node) -> Node:
    if x.dtype in dtypes.FLOATS:
        return call("where", call("isnan", x), 0, call("sign", x))
    return x if x.dtype == "bool" else call("sign", x)


@converts("nan_to_num")
def nan_to_num(
    out: Result, x: Node, nan: float | None, high: float | None, low: float | None
) -> Node:
    if x.dtype not in dtypes.FLOATS:
        return x
    most = float(dtypes.float_info(x.dtype).max)
    y = where(out, call("isnan", x), 0 if nan is None else nan, x)
    y = where(out, call("equal", x, math.inf), most if high is None else high, y)
    return where(out, call("equal", x, -math.inf), -most if low is None else low, y)


@converts("addcdiv")
def addcdiv(out: Result, x: Node, a: Node, b: Node, *, value: Operand = 1) -> Node:
    return in_opmath(lambda x, a, b, value: x + value * a / b, out, x, a, b, value)


@converts("addcmul")
def addcmul(out: Result, x: Node, a: Node, b: Node, *, value: Operand = 1) -> Node:
    return in_opmath(lambda x, a, b, value: x + value * a * b, out, x, a, b, value)


@converts("logit")
def logit(out: Result, x: Node, eps: float | None) -> Node:
    def formula(x: Node) -> Node:
        if eps is not None and eps >= 0:
            limited = call("minimum", x, 1 - operand(eps, x.dtype))
            x = call("where", call("less", x, eps), eps, limited)
        return call("log", x / (1 - x))

    return in_opmath(formula, out, x)


def _lerp(start: Node, end: Node, weight: Node) -> Node:
    """Interpolates from the nearer end, so that both ends are exact."""
    is_near_start = call("less", call("absolute", weight), 0.5)
    share = call("where", is_near_start, weight, weight - 1)
    return call("where", is_near_start, start, end) + share * (end - start)


def _xlogy(x: Node, y: Node) -> Node:
    is_zero = call("logical_and", call("equal", x, 0), call("equal", y, y))
    return call("where", is_zero, 0, x * call("log", y))


_FORMULAS: dict[str, Callable[..., Node]] = {
    "deg2rad": lambda x: x * (math.pi / 180),
    "frac": lambda x: x - call("trunc", x),
    "lerp.Scalar": _lerp,
    "lerp.Tensor": _lerp,
    "prims.fma": lambda a, b, c: a * b + c,
    "rad2deg": lambda x: x * (180 / math.pi),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / call("sqrt", x),
    "xlogy.Tensor": _xlogy,
}
CONVERTERS.update({name: partial(in_opmath, formula) for name, formula in _FORMULAS.items()})
