"""These are the scalar functions: conditions, math and integer division.

Those from `exp` to `erf` take one value, and mean what they do in C's math library, with angles in
radians. A function whose result is a float converts an integer argument to float32.
"""

from collections.abc import Callable

from tensorc import dtypes, ir
from tensorc.dtypes import DTypeLike
from tensorc.errors import DefinitionError

from .expr import Expr, ExprLike, as_condition, binary, compare, promote, to_node, weakly_typed

__all__ = [
    "abs", "acos", "acosh", "all", "any", "asin", "asinh", "atan", "atan2", "atanh", "ceil",
    "copysign", "cos", "cosh", "erf", "exp", "exp2", "exp10", "expm1", "floor", "floordiv",
    "floormod", "fmod", "hypot", "if_then_else", "indexdiv", "indexmod", "isfinite", "isinf",
    "isnan", "log", "log1p", "log2", "log10", "max_value", "min_value", "nearbyint", "packed_dot",
    "power", "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh", "trunc", "truncdiv",
    "truncmod",
]  # fmt: skip


def if_then_else(condition: ExprLike, then: ExprLike, otherwise: ExprLike) -> Expr:
    """Returns one of two values, and evaluates only that one, so a condition can guard a read.

    Args:
        condition: What to test. A number is true unless it is 0.
        then: The result where the condition holds.
        otherwise: The result elsewhere.
    """
    test = as_condition(condition)
    return weakly_typed(
        lambda a, b: Expr(ir.select(test, *promote(a, b))), then, otherwise, rounds=False
    )


def all(*conditions: ExprLike) -> Expr:
    """Returns whether all the `conditions` hold. Like `and`, it stops at the first false one."""
    return Expr(ir.short_circuit_and(*map(as_condition, conditions)))


def any(*conditions: ExprLike) -> Expr:
    """Returns whether any of the `conditions` holds. Like `or`, it stops at the first true one."""
    return ~all(*[~Expr(as_condition(condition)) for condition in conditions])


def min_value(dtype: DTypeLike) -> Expr:
    """Returns the smallest finite value of `dtype`, which for a float is negative."""
    return Expr(ir.const(_finite_range(dtype)[0], dtypes.canonical(dtype)))


def max_value(dtype: DTypeLike) -> Expr:
    """Returns the largest finite value of `dtype`."""
    return Expr(ir.const(_finite_range(dtype)[1], dtypes.canonical(dtype)))


def _finite_range(dtype: DTypeLike) -> tuple[float, float]:
    if (dtype := dtypes.canonical(dtype)) not in dtypes.FLOATS:
        return dtypes.integer_range(dtype)
    info = dtypes.float_info(dtype)
    return float(info.min), float(info.max)


def _as_float(x: ExprLike) -> Expr:
    node = to_node(x)
    return Expr(node if node.dtype in dtypes.FLOATS else ir.cast(node, "float32"))


def _libm(name: str, *args: ExprLike) -> Expr:
    """Returns a call of C's math library, on the arguments promoted to one float dtype."""

    def call(*values: ExprLike) -> Expr:
        promoted = map(Expr, promote(*values)) if len(values) == 2 else values
        return Expr(ir.Call(name, tuple(_as_float(value).as_node() for value in promoted)))

    return weakly_typed(call, *args)


def _rounded(name: str, x: ExprLike) -> Expr:
    node = to_node(x)
    return _libm(name, x) if node.dtype in dtypes.FLOATS else Expr(node)


def _unary(name: str, doc: str) -> Callable[[ExprLike], Expr]:
    def function(x: ExprLike) -> Expr:
        return _libm(name, x)

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


exp = _unary("exp", "Returns e to the power of `x`.")
exp2 = _unary("exp2", "Returns 2 to the power of `x`.")
exp10 = _unary("exp10", "Returns 10 to the power of `x`.")
expm1 = _unary("expm1", "Returns `exp(x) - 1`, which stays accurate near 0.")
log = _unary("log", "Returns the natural logarithm of `x`.")
log2 = _unary("log2", "Returns the base-2 logarithm of `x`.")
log10 = _unary("log10", "Returns the base-10 logarithm of `x`.")
log1p = _unary("log1p", "Returns `log(1 + x)`, which stays accurate near 0.")
sin = _unary("sin", "Returns the sine of `x` radians.")
cos = _unary("cos", "Returns the cosine of `x` radians.")
tan = _unary("tan", "Returns the tangent of `x` radians.")
asin = _unary("asin", "Returns the arc sine of `x`, in radians.")
acos = _unary("acos", "Returns the arc cosine of `x`, in radians.")
atan = _unary("atan", "Returns the arc tangent of `x`, in radians.")
sinh = _unary("sinh", "Returns the hyperbolic sine of `x`.")
cosh = _unary("cosh", "Returns the hyperbolic cosine of `x`.")
tanh = _unary("tanh", "Returns the hyperbolic tangent of `x`.")
asinh = _unary("asinh", "Returns the inverse hyperbolic sine of `x`.")
acosh = _unary("acosh", "Returns the inverse hyperbolic cosine of `x`.")
atanh = _unary("atanh", "Returns the inverse hyperbolic tangent of `x`.")
sqrt = _unary("sqrt", "Returns the square root of `x`.")
erf = _unary("erf", "Returns the Gauss error function of `x`.")


def power(x: ExprLike, y: ExprLike) -> Expr:
    """Returns `x` to the power of `y`, as a float."""
    return _libm("pow", x, y)


def atan2(x: ExprLike, y: ExprLike) -> Expr:
    """Returns the arc tangent of `x / y`, in radians, in the quadrant that their signs give."""
    return _libm("atan2", x, y)


def hypot(x: ExprLike, y: ExprLike) -> Expr:
    """Returns `sqrt(x * x + y * y)`, with no overflow on the way."""
    return _libm("hypot", x, y)


def copysign(x: ExprLike, y: ExprLike) -> Expr:
    """Returns the magnitude of `x` with the sign of `y`."""
    return _libm("copysign", x, y)


def fmod(x: ExprLike, y: ExprLike) -> Expr:
    """Returns C's remainder of `x / y`, which has the sign of `x`."""
    return _libm("fmod", x, y)


def floor(x: ExprLike) -> Expr:
    """Returns `x` rounded down, in its own dtype."""
    return _rounded("floor", x)


def ceil(x: ExprLike) -> Expr:
    """Returns `x` rounded up, in its own dtype."""
    return _rounded("ceil", x)


def trunc(x: ExprLike) -> Expr:
    """Returns `x` rounded toward zero, in its own dtype."""
    return _rounded("trunc", x)


def round(x: ExprLike) -> Expr:
    """Returns `x` rounded to the nearest integer, with halves away from zero, in its own dtype."""
    return _rounded("round", x)


def nearbyint(x: ExprLike) -> Expr:
    """Returns `x` rounded to the nearest integer, with halves to even, in its own dtype."""
    return _rounded("rint", x)


def rsqrt(x: ExprLike) -> Expr:
    """Returns `1 / sqrt(x)`."""
    return binary("/", 1, sqrt(x))


def sigmoid(x: ExprLike) -> Expr:
    """Returns `1 / (1 + exp(-x))`."""
    return weakly_typed(lambda a: binary("/", 1, 1 + exp(-_as_float(a))), x)


def abs(x: ExprLike) -> Expr:
    """Returns the absolute value of `x`, in its own dtype."""
    return weakly_typed(lambda a: Expr(to_node(a)).__abs__(), x, rounds=False)


def isnan(x: ExprLike) -> Expr:
    """Returns whether `x` is NaN."""
    return compare("!=", x, x)


def isinf(x: ExprLike) -> Expr:
    """Returns whether `x` is plus or minus infinity."""
    return compare("==", abs(_as_float(x)), float("inf"))


def isfinite(x: ExprLike) -> Expr:
    """Returns whether `x` is neither infinite nor NaN."""
    return compare("<", abs(_as_float(x)), float("inf"))


def packed_dot(a: ExprLike, b: ExprLike, group: int) -> Expr:
    """Returns the dot product of the small integers that are packed into two words, as an int32.

    Vectorized, this uses the CPU's dot-product instructions, and never saturates.

    Args:
        a: An int32 that holds two int16 or four int8, or a uint32 that holds four uint8.
        b: An int32 that holds two int16 or four int8.
        group: How many integers each holds: 2 or 4.
    """
    left, right = to_node(a), to_node(b)
    if (left.dtype, right.dtype, group) != ("uint32", "int32", 4):
        left, right = promote(a, b)
        if left.dtype != "int32" or group not in (2, 4):
            raise DefinitionError(
                "packed_dot takes int32 in groups of 2 or 4, or uint32 and int32 in groups of 4, "
                f"not {to_node(a).dtype} and {to_node(b).dtype} in {group}"
            )
    return Expr(ir.PackedDot(left, right, group))


def floordiv(a: ExprLike, b: ExprLike) -> Expr:
    """Returns `a // b`, which rounds down. An integer divided by zero gives 0."""
    return binary("//", a, b)


def floormod(a: ExprLike, b: ExprLike) -> Expr:
    """Returns `a % b`, which has the sign of `b`. An integer modulo zero gives 0."""
    return binary("%", a, b)


indexdiv = floordiv
"""This is TVM's other name for `floordiv`."""
indexmod = floormod
"""This is TVM's other name for `floormod`."""


def truncdiv(a: ExprLike, b: ExprLike) -> Expr:
    """Returns `a` divided by `b`, rounded toward zero as in C."""
    return if_then_else(_floors_away_from_zero(a, b), floordiv(a, b) + 1, floordiv(a, b))


def truncmod(a: ExprLike, b: ExprLike) -> Expr:
    """Returns the remainder of `truncdiv(a, b)`, which has the sign of `a`."""
    return if_then_else(_floors_away_from_zero(a, b), floormod(a, b) - b, floormod(a, b))


def _floors_away_from_zero(a: ExprLike, b: ExprLike) -> Expr:
    return all(compare("!=", floormod(a, b), 0), compare("<", floordiv(a, b), 0))
