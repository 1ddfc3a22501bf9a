"""The expressions that users write wrap the IR, and add operators and type promotion to it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TypeAlias, TypeGuard, TypeVar, overload

import numpy as np

from tensorc import dtypes, ir
from tensorc.dtypes import DTypeLike
from tensorc.errors import DefinitionError

T = TypeVar("T")
_Method: TypeAlias = "Callable[[Operand, ExprLike], Expr]"

_INDEX_OPS = {**ir.INDEX_OPS, "+": ir.Index.__add__, "-": ir.Index.__sub__, "*": ir.Index.__mul__}
_BITWISE = ("&", "|", "^", "<<", ">>")
in_compute_body = ContextVar("in_compute_body", default=False)


class AxisVar(ir.Var):
    """An AxisVar is the variable of an axis, as opposed to that of a size."""


def _operators(op: str) -> tuple[_Method, _Method]:
    """Returns the methods for `self op other` and for `other op self`."""

    def apply(a: ExprLike, b: ExprLike) -> Expr:
        return compare(op, a, b) if op in ("<", "<=") else binary(op, a, b)

    return apply, lambda self, other: apply(other, self)


class Operand:
    """An Operand is anything that Python's operators can combine into an `Expr`."""

    __array_ufunc__ = None  # makes NumPy defer to these operators, as in `np.float32(2) * x`
    tensor_rank: int | None = None  # set by a Tensor, which is a value only at rank 0

    def as_node(self) -> ir.Expr:
        raise NotImplementedError

    def astype(self, dtype: DTypeLike) -> Expr:
        """Returns this value converted to `dtype`.

        Integers wrap. A float becomes an integer by truncating and saturating, and NaN gives 0.
        """
        return Expr(convert(self, dtypes.canonical(dtype)))

    def equal(self, other: ExprLike) -> Expr:
        """Returns the condition `self == other`."""
        return compare("==", self, other)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _Equality("==", self, other) if _is_comparable(other, self) else NotImplemented

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _Equality("!=", self, other) if _is_comparable(other, self) else NotImplemented

    __hash__ = object.__hash__
    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __xor__, __rxor__ = _operators("^")
    __lshift__, __rlshift__ = _operators("<<")
    __rshift__, __rrshift__ = _operators(">>")
    __pow__, __rpow__ = _operators("**")
    __lt__, __gt__ = _operators("<")
    __le__, __ge__ = _operators("<=")

    def __bool__(self) -> bool:
        if self.tensor_rank:
            return True
        if isinstance(node := self.as_node(), ir.Const):
            return bool(node.value)
        raise DefinitionError(
            f"the truth of `{node}` isn't known until the kernel runs: use te.if_then_else, "
            "te.all, te.any, te.min or te.max in place of Python's if, and, or, min or max"
        )

    def __neg__(self) -> Expr:
        is_float = self.as_node().dtype in dtypes.FLOATS
        return binary("-", -0.0 if is_float else 0, self)

    def __invert__(self) -> Expr:
        node = self.as_node()
        if node.dtype == "bool":
            return Expr(ir.negate(node))
        return binary("^", self, Expr(ir.const(-1, node.dtype)))

    def __abs__(self) -> Expr:
        node = self.as_node()
        if node.dtype in dtypes.FLOATS:
            return weakly_typed(lambda x: Expr(ir.Call("fabs", (x.as_node(),))), self, rounds=False)
        return binary("max", self, -self) if node.dtype in dtypes.SIGNED else Expr(node)


class Expr(Operand):
    """An Expr is a scalar value in a compute or a script.

    It has Python's arithmetic, bitwise and comparison operators, which mean what NumPy's do,
    except that `/` refuses two integers. A Python number takes the dtype of the other operand.
    """

    def __init__(self, node: ir.Expr) -> None:
        self._node = node

    def as_node(self) -> ir.Expr:
        return self._node

    @property
    def dtype(self) -> str:
        """The value has this element type, such as `"float32"`."""
        return self._node.dtype

    def evaluate(self, sizes: Mapping[str, int]) -> int | None:
        """Returns the value of an expression of sizes, or None if `sizes` lacks one of them."""
        index = as_index(self)
        known = {var: ir.as_index(sizes[var.name]) for var in index.vars if var.name in sizes}
        return ir.substitute(index, known).value

    def __hash__(self) -> int:
        return hash(self._node)

    def __repr__(self) -> str:
        return repr(self._node)


class WeakFloat(Expr):
    """A WeakFloat is a float that is made of Python floats and integers alone, as `i * 0.1` is.

    It defaults to float32. Beside a float64 it is `wide`, the same formula in float64.
    """

    def __init__(self, node: ir.Expr, wide: ir.Expr) -> None:
        super().__init__(node)
        self.wide = wide


def _is_comparable(other: object, operand: Operand) -> TypeGuard[ExprLike]:
    is_value = isinstance(other, Operand | numbers.Real | np.generic)
    return is_value and not operand.tensor_rank and not getattr(other, "tensor_rank", None)


class _Equality(Expr):
    """An _Equality is an `==` or `!=`, which has a truth value for `in` and `list.index`."""

    def __init__(self, op: str, a: Operand, b: ExprLike) -> None:
        super().__init__(compare(op, a, b).as_node())
        self._sides = a, b
        self._holds_if_same = op == "=="

    def __bool__(self) -> bool:
        left, right = self._sides
        if isinstance(right, Operand) and (left.tensor_rank, right.tensor_rank) != (None, None):
            return (left is right) == self._holds_if_same
        a, b = promote(left, right)
        # `if i == 0` would silently take one branch for every i. But sizes may be compared, and
        # outside a compute's body axes may be told apart: `shape[0] == 1`, `k in axes`.
        are_axes = all(isinstance(x, ir.FromIndex) and isinstance(x.index, AxisVar) for x in (a, b))
        may_differ = are_axes and not in_compute_body.get()
        if not may_differ and ir.contains(self._node, AxisVar, ir.Load, ir.Scalar):
            return super().__bool__()
        return (a is b) == self._holds_if_same


ExprLike: TypeAlias = Operand | float | np.generic
"""A value in a compute: an `Expr`, a tensor with no dimensions, or a Python or NumPy number."""
IndexLike: TypeAlias = Operand | int | np.integer
"""An index or a size: an integer, or an `Expr` of an integer dtype."""
Shape: TypeAlias = IndexLike | Sequence[IndexLike]
"""A tensor's shape: one size for each dimension. A single size stands for one dimension."""


class Var(Expr):
    """A Var is a symbolic size or a scalar argument."""

    def __init__(self, name: str, dtype: str) -> None:
        self.name = str(name)
        if dtype in ("int32", "int64"):
            super().__init__(ir.FromIndex(ir.Var.new(self.name), dtype))
        else:
            super().__init__(ir.Scalar(self.name, dtype, object()))

    @staticmethod
    def _of(size: ir.Var) -> Var:
        """Returns an int64 argument that stands for a size which exists already."""
        var = Var(size.name, "int64")
        Expr.__init__(var, ir.FromIndex(size, "int64"))
        return var


def var(name: str = "var", dtype: DTypeLike = "int32") -> Var:
    """Returns a scalar argument, which is a size if it is an integer that appears in a shape.

    Args:
        name: Its name in printed loops and in errors.
        dtype: Its element type.
    """
    return Var(name, dtypes.canonical(dtype))


def size_var(name: str = "size", dtype: DTypeLike = "int32") -> Var:
    """Returns a symbolic size, which a call infers from the shapes of its arrays.

    Args:
        name: Its name in printed loops, in errors and in a workload's sizes.
        dtype: `"int32"` or `"int64"`. Either way, index arithmetic runs in 64 bits.
    """
    if dtypes.canonical(dtype) not in ("int32", "int64"):
        raise DefinitionError(f"the size {name!r} must be int32 or int64, not {dtype}")
    return var(name, dtype)


@overload
def derived_size(formula: int, name: str) -> int: ...
@overload
def derived_size(formula: IndexLike, name: str) -> int | Expr: ...
def derived_size(formula: IndexLike, name: str) -> int | Expr:
    """Returns a size that is a formula of other sizes, but that the compiler treats as one symbol.

    Its products aren't multiplied out, which keeps a kernel for any shape quick to compile. Bound
    inference knows only the lower bound of the formula. A constant formula gives an `int`.

    Args:
        formula: An integer expression of sizes.
        name: Its name in printed loops.
    """
    index = as_index(formula, f"the size {name!r}")
    if ir.contains(index, AxisVar, ir.FromValue):
        raise DefinitionError(f"the size {name!r} must be made of sizes: `{index}`")
    return from_index(ir.Named.rebuild(str(name), index))


def const(value: float | np.generic, dtype: DTypeLike | None = None) -> Expr:
    """Returns a number as an `Expr`.

    Args:
        value: A Python or NumPy number.
        dtype: Its element type. By default a Python number is int32 (or wider) or float32.

    Raises:
        DefinitionError: The value doesn't fit in an integer dtype.
    """
    if isinstance(value, Operand) or not isinstance(value, numbers.Real | np.generic):
        raise DefinitionError(f"te.const takes a number, not {value!r}")
    if dtype is None:
        return weakly_typed(lambda x: Expr(to_node(x)), value, rounds=False)
    dtype = dtypes.canonical(dtype)
    number = value.item() if isinstance(value, np.generic) else value
    if dtype in dtypes.INTEGERS and not _fits(number, dtype):
        raise DefinitionError(f"{value!r} doesn't fit in {dtype}")
    return Expr(ir.const(number, dtype))


def to_node(value: object, beside: str | None = None) -> ir.Expr:
    """Returns a value as IR. As in NumPy, a Python number takes the dtype `beside` it."""
    if isinstance(value, WeakFloat) and beside == "float64":
        return value.wide
    if isinstance(value, Operand):
        return value.as_node()
    if isinstance(value, np.generic) and not isinstance(value, np.float64 | np.int64):
        return ir.const(value.item(), dtypes.canonical(value.dtype))
    if isinstance(value, bool):
        return ir.const(value, "bool")
    if isinstance(value, float):
        return ir.const(value, beside if beside in dtypes.FLOATS else "float32")
    if isinstance(value, numbers.Integral):
        for dtype in (beside, "int32", "int64", "uint64"):
            if dtype in dtypes.FLOATS or (dtype in dtypes.INTEGERS and _fits(int(value), dtype)):
                return ir.const(int(value), dtype)
    raise DefinitionError(f"can't use {value!r} in an expression")


def convert(value: object, dtype: str) -> ir.Expr:
    """Converts a value to the dtype. A Python float isn't rounded to float32 on its way."""
    if isinstance(value, float) and dtype not in dtypes.FLOATS and not is_exact_in_float32(value):
        low, high = dtypes.integer_range(dtype)
        return ir.const(value if dtype == "bool" else min(max(value, low), high), dtype)
    return ir.cast(to_node(value, dtype), dtype)


def weakly_typed(build: Callable[..., Expr], *operands: object, rounds: bool = True) -> Expr:
    """Returns `build(*operands)`, as a `WeakFloat` if no operand gave the result its float32.

    An operation that never `rounds` needs no float64 version where its operands are exact.
    """
    result = build(*operands)
    if result.dtype != "float32" or not all(map(_is_weak, operands)):
        return result
    if not rounds and all(map(is_exact_in_float32, operands)):
        return WeakFloat(result.as_node(), ir.cast(result.as_node(), "float64"))
    wide = build(*[Expr(convert(operand, "float64")) for operand in operands])
    return WeakFloat(result.as_node(), wide.as_node())


def _is_weak(value: object) -> bool:
    return isinstance(value, float | WeakFloat) or to_node(value).dtype not in dtypes.FLOATS


def is_exact_in_float32(value: object) -> bool:
    """Returns whether float32 holds a weak float or an integer exactly."""
    narrow = convert(value, "float32")
    if isinstance(value, WeakFloat) or isinstance(narrow, ir.Const):
        return convert(value, "float64") is ir.cast(narrow, "float64")
    return dtypes.bits(to_node(value).dtype) <= 16


def as_index(value: object, what: str = "an index") -> ir.Index:
    """Returns an integer value as an index. `what` names the value in the error."""
    node = to_node(value)
    if node.dtype in dtypes.FLOATS:
        raise DefinitionError(f"{what} must be an integer, but `{value}` is {node.dtype}")
    return ir.to_index(node)


def from_index(index: ir.Index) -> int | Expr:
    """Returns an index as users see it: an `int` if it is a constant, and else an `Expr`."""
    return Expr(ir.FromIndex(index, "int32")) if index.terms else index.const


def as_condition(value: ExprLike) -> ir.Expr:
    node = to_node(value)
    return node if node.dtype == "bool" else compare("!=", value, 0).as_node()


def promote(a: ExprLike, b: ExprLike) -> tuple[ir.Expr, ir.Expr]:
    """Returns both values in one dtype: float over integer, then the wider, then the unsigned."""
    left = to_node(a, beside=to_node(b).dtype)
    right = to_node(b, beside=left.dtype)
    dtype = max(
        (left.dtype, right.dtype),
        key=lambda t: (t != "bool", t in dtypes.FLOATS, dtypes.bits(t), t in dtypes.UNSIGNED),
    )
    if {left.dtype, right.dtype} == set(dtypes.HALVES):
        dtype = "float32"
    return ir.cast(left, dtype), ir.cast(right, dtype)


def binary(op: str, a: ExprLike, b: ExprLike) -> Expr:
    """Returns `a op b`, where `op` is `**` or an operator of `ir.Binary`."""
    if op == "**":
        return weakly_typed(_power, a, b)
    is_exact = op in ("min", "max") or (op == "*" and any(map(_is_power_of_two, (a, b))))
    return weakly_typed(lambda x, y: _binary(op, x, y), a, b, rounds=not is_exact)


def _is_power_of_two(value: ExprLike) -> bool:
    return isinstance(value, float) and abs(math.frexp(value)[0]) == 0.5


def _binary(op: str, a: ExprLike, b: ExprLike) -> Expr:
    left, right = promote(a, b)
    dtype = left.dtype
    negative = [x for x in (a, b) if isinstance(x, int) and x < 0]
    if negative and dtype in dtypes.UNSIGNED and op in ("min", "max", "//", "%"):
        # Wrapping it would change the result, as it doesn't for a sum or a product.
        raise DefinitionError(f"{negative[0]} doesn't fit in {dtype}, in `{op}` of {a} and {b}")
    if dtype == "bool" and op in ("&", "|"):
        return Expr(ir.all_of(left, right) if op == "&" else ir.any_of(left, right))
    if dtype == "bool" and op not in ("^", "min", "max"):
        return binary(op, Expr(ir.cast(left, "int32")), b)
    if op == "/" and dtype not in dtypes.FLOATS:
        raise DefinitionError(f"`{a} / {b}` is ambiguous for integers: use //, or astype a float")
    if op in _BITWISE and dtype in dtypes.FLOATS:
        raise DefinitionError(f"`{op}` needs integers, but `{a} {op} {b}` is {dtype}")
    if op in ("//", "%") and dtype in dtypes.FLOATS:
        quotient, remainder = _float_divmod(Expr(left), Expr(right))
        return Expr(quotient if op == "//" else remainder)
    if op in _INDEX_OPS and (indices := _both_indices(left, right)):
        return Expr(ir.FromIndex(_INDEX_OPS[op](*indices), dtype))
    if op in _INDEX_OPS and dtype in ("int32", "int64") and {type(left), type(right)} == {ir.Const}:
        # Folded, so that the result can still be a length.
        folded = _INDEX_OPS[op](ir.to_index(left), ir.to_index(right))
        return Expr(ir.const(folded.const, dtype))
    return Expr(ir.Binary(op, left, right))


def compare(op: str, a: ExprLike, b: ExprLike) -> Expr:
    """Returns `a op b`, where `op` is `<`, `<=`, `==` or `!=`."""
    left, right = promote(a, b)
    if not (indices := _both_indices(left, right)):
        test: ir.Expr = ir.Compare(op, left, right)
        # Promotion makes a negative value unsigned, but it is less than every unsigned value.
        for side, holds in ((a, op != "=="), (b, op == "!=")):
            if left.dtype in dtypes.UNSIGNED and to_node(side, left.dtype).dtype in dtypes.SIGNED:
                is_negative = compare("<", side, 0).as_node()
                test = ir.select(is_negative, ir.const(holds, "bool"), test)
        return Expr(test)
    i, j = indices
    if op in ("<", "<="):
        return Expr(ir.less(i, j if op == "<" else j + 1))
    return Expr(ir.equal(i, j) if op == "==" else ir.negate(ir.equal(i, j)))


def _power(base: ExprLike, exponent: ExprLike) -> Expr:
    left, right = promote(base, exponent)
    if left.dtype in dtypes.FLOATS:
        is_square = isinstance(right, ir.Const) and right.value == 2
        return Expr(ir.Binary("*", left, left) if is_square else ir.Call("pow", (left, right)))
    if not isinstance(right, ir.Const) or right.value < 0:
        raise DefinitionError(
            f"`{base} ** {exponent}` of integers needs a constant exponent of 0 or more; "
            "astype a float"
        )
    result = Expr(left) if right.value else Expr(ir.const(1, left.dtype))
    for bit in f"{int(right.value):b}"[1:]:
        result = result * result * Expr(left) if bit == "1" else result * result
    return result


def _float_divmod(a: Expr, b: Expr) -> tuple[ir.Expr, ir.Expr]:
    """Returns Python's floor division and remainder, computed with C's `fmod`."""
    if a.dtype in dtypes.HALVES:
        wide = _float_divmod(a.astype("float32"), b.astype("float32"))
        return ir.cast(wide[0], a.dtype), ir.cast(wide[1], a.dtype)
    rest = Expr(ir.Call("fmod", (a.as_node(), b.as_node())))
    wrong_sign = ((rest != 0) & ((rest < 0) ^ (b < 0))).as_node()
    truncated = Expr(ir.Call("rint", (((a - rest) / b).as_node(),)))
    floored = ir.select(wrong_sign, (truncated - 1).as_node(), truncated.as_node())
    remainder = ir.select(wrong_sign, (rest + b).as_node(), rest.as_node())
    # A result of zero has a sign too: the true quotient's, or the divisor's.
    ratio = (a / b).as_node()
    quotient = ir.select((b == 0).as_node(), ratio, ir.Call("copysign", (floored, ratio)))
    return quotient, ir.Call("copysign", (remainder, b.as_node()))


def _both_indices(*nodes: ir.Expr) -> list[ir.Index] | None:
    """Returns the operands as indices, if they are, so that the prover can read the result."""
    kinds = {type(node) for node in nodes}
    if ir.FromIndex in kinds and kinds <= {ir.FromIndex, ir.Const}:
        return [ir.to_index(node) for node in nodes]
    return None


def _fits(value: float, dtype: str) -> bool:
    low, high = dtypes.integer_range(dtype)
    return low <= value <= high


def as_list(given: T | Sequence[T]) -> list[T]:
    """Returns the items of an argument that may be one item or a sequence of them."""
    return list(given) if isinstance(given, Sequence) else [given]
