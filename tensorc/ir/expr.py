"""Expressions compute values. An operation's operands have one dtype, and it follows NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tensorc import dtypes

from .buffer import Buffer
from .index import FromValue, Index, IndexLike, as_index, common_factor
from .node import Node, cached_property, contains


class Expr(Node):
    if TYPE_CHECKING:

        @property
        def dtype(self) -> str: ...


class Const(Expr):
    literal: int | str  # a float is held as hex text, because 0.0 == -0.0 would intern as one
    dtype: str

    @property
    def value(self) -> int | float:
        return float.fromhex(self.literal) if isinstance(self.literal, str) else self.literal


class Scalar(Expr):
    """A Scalar is a named value: a scalar parameter, or an operand of a reducer."""

    name: str
    dtype: str
    identity: object


class FromIndex(Expr):
    """A FromIndex is an index that is used as a value."""

    index: Index
    dtype: str  # int32 or int64


class Load(Expr):
    buffer: Buffer
    indices: tuple[Index, ...]

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


class Address(Load):
    """An Address points to an element, for an instruction that accesses memory itself."""


class TileLoad(Load):
    """A TileLoad is number `step` of `steps` loads of adjacent elements, all of which happen.

    So code may read them in vectors, and transpose those, where its lanes are far apart.
    """

    step: Index
    steps: int


class Shuffle(Expr):
    """A Shuffle reads its operand from thread `lane` of each `width`. A whole warp must run it."""

    operand: Expr
    lane: Index
    width: int

    @property
    def dtype(self) -> str:
        return self.operand.dtype


class Cast(Expr):
    """A Cast converts. Integers wrap; a float truncates and saturates, and NaN gives 0."""

    operand: Expr
    dtype: str


class Reinterpret(Expr):
    """A Reinterpret is a bit cast between a float and the unsigned integer of its width."""

    operand: Expr
    dtype: str


class Binary(Expr):
    op: str  # + - * min max; for floats /; for integers // % & | ^ << >>
    a: Expr
    b: Expr

    @cached_property
    def dtype(self) -> str:
        return self.a.dtype


class PackedDot(Expr):
    """A PackedDot is the dot product of two words that each pack `group` integers.

    An int32's are signed. `a` may instead be a uint32, whose four bytes are unsigned. Of a pair,
    `b` may be an int16 that holds two int8.
    """

    a: Expr
    b: Expr
    group: int
    dtype = "int32"

    def expand(self) -> Expr:
        """Returns the same value in shifts and multiplications."""
        total = cast(FALSE, "int32")
        for at in range(self.group):
            parts = []
            for word in (self.a, self.b):
                bits = dtypes.bits(word.dtype) // self.group
                up, down = (const((self.group - 1 - n) * bits, word.dtype) for n in (at, 0))
                parts.append(cast(Binary(">>", Binary("<<", word, up), down), "int32"))
            total = Binary("+", total, Binary("*", *parts))
        return total


class ShortDot(PackedDot):
    """A ShortDot is an unsigned PackedDot of bytes, whose maker knows that its sums are short.

    It is one of `terms` in a sum. The products of the low halves of all their words add up within
    int16, and so do those of the high halves. If they don't, the result is unspecified.
    """

    terms: int


class Call(Expr):
    name: str  # a function of C's math library, by its float64 name
    args: tuple[Expr, ...]

    @property
    def is_instruction(self) -> bool:
        """This is true of the functions that processors have vector instructions for."""
        return self.name in ("sqrt", "fabs", "copysign", "floor", "ceil", "trunc", "round", "rint")

    @cached_property
    def dtype(self) -> str:
        return self.args[0].dtype


class Intrinsic(Expr):
    """An Intrinsic calls a pure function of the target, by its name there."""

    name: str
    args: tuple[Expr, ...]
    dtype: str

    @property
    def is_ptx(self) -> bool:
        """This is true if the name is that of a PTX instruction, as `ptx.add.rn.f32` is."""
        return self.name.startswith("ptx.")


class Select(Expr):
    """A Select is a conditional expression, which evaluates only the chosen side."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @cached_property
    def dtype(self) -> str:
        return self.then.dtype

    @cached_property
    def common_selects(self) -> tuple[Select, ...]:
        """These are the selects that both sides evaluate.

        A pass that takes the sides apart deals with these first, or a chain of selects would
        double its work at each link.
        """
        if Select not in self.then.kinds or Select not in self.otherwise.kinds:
            return ()
        others = _unconditional_selects(self.otherwise)
        return tuple(one for one in _unconditional_selects(self.then) if one in others)

    @classmethod
    def rebuild(cls, condition: Expr, then: Expr, otherwise: Expr, /) -> Expr:
        return select(condition, then, otherwise)


class Trap(Expr):
    """A Trap evaluates to zero, and makes the call fail with this message when it ends."""

    message: str
    dtype: str


def const(value: float, dtype: str) -> Const:
    """Returns the constant `value`, rounded or wrapped to the dtype."""
    if dtype in dtypes.FLOATS:
        with np.errstate(over="ignore"):
            return Const(float(dtypes.to_numpy(dtype).type(float(value))).hex(), dtype)
    if dtype == "bool":
        return Const(int(bool(value)), dtype)
    low, high = dtypes.integer_range(dtype)
    return Const((int(value) - low) % (high - low + 1) + low, dtype)


TRUE = const(True, "bool")
FALSE = const(False, "bool")


def cast(value: Expr, dtype: str) -> Expr:
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and (dtype in dtypes.FLOATS or value.dtype not in dtypes.FLOATS):
        return const(value.value, dtype)
    if isinstance(value, FromIndex) and dtype != "int32":
        # An index may need more than its nominal 32 bits, so it converts from all 64.
        value = FromIndex(value.index, "int64")
        if dtype == "int64":
            return value
    return Cast(value, dtype)


def to_index(value: Expr) -> Index:
    """Returns an integer value as an index."""
    if isinstance(value, FromIndex):
        return value.index
    if isinstance(value, Const) and value.dtype != "uint64":
        return as_index(int(value.value))
    return FromValue(cast(value, "int64") if value.dtype in ("uint64", "bool") else value)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return Select(condition, then, otherwise)


def _unconditional_selects(root: Expr) -> dict[Select, None]:
    """Returns the selects that are evaluated whenever `root` is, parents first."""
    seen: dict[Node, None] = {}
    stack: list[Node] = [root]
    while stack:
        node = stack.pop()
        if node not in seen and Select in node.kinds:
            seen[node] = None
            if isinstance(node, Select):
                stack += node.condition, *node.common_selects
            else:
                stack += node.children
    return {node: None for node in seen if isinstance(node, Select)}


class Condition(Expr):
    dtype = "bool"


class Compare(Condition):
    op: str  # < <= == !=
    a: Expr
    b: Expr


class NonNegative(Condition):
    """A NonNegative is `index >= 0`, the normal form of every comparison of indices."""

    index: Index

    @classmethod
    def rebuild(cls, index: Index, /) -> Expr:
        return non_negative(index)


class Not(Condition):
    operand: Expr

    @classmethod
    def rebuild(cls, operand: Expr, /) -> Expr:
        return negate(operand)


class And(Condition):
    parts: tuple[Expr, ...]

    @classmethod
    def rebuild(cls, parts: tuple[Expr, ...], /) -> Expr:
        return all_of(*parts)


class Or(Condition):
    parts: tuple[Expr, ...]

    @classmethod
    def rebuild(cls, parts: tuple[Expr, ...], /) -> Expr:
        return any_of(*parts)


def non_negative(index: Index) -> Expr:
    if not index.terms:
        return TRUE if index.const >= 0 else FALSE
    factor = common_factor(index)
    return NonNegative(index // factor if factor > 1 else index)


def less(a: IndexLike, b: IndexLike) -> Expr:
    return non_negative(as_index(b) - a - 1)


def equal(a: IndexLike, b: IndexLike) -> Expr:
    difference = as_index(a) - b
    return all_of(non_negative(difference), non_negative(-difference))


def within(index: Index, extent: Index) -> Expr:
    """Returns the condition `0 <= index < extent`."""
    return all_of(non_negative(index), less(index, extent))


def negate(condition: Expr) -> Expr:
    match condition:
        case Const():
            return FALSE if condition.value else TRUE
        case NonNegative(index):
            return NonNegative(-index - 1)
        case And(parts):
            return any_of(*map(negate, parts))
        case Or(parts):
            return all_of(*map(negate, parts))
        case Not(operand):
            return operand
    return Not(condition)


def all_of(*conditions: Expr) -> Expr:
    """Returns the conjunction of the conditions. It doesn't short-circuit."""
    return _join(And, TRUE, conditions)


def any_of(*conditions: Expr) -> Expr:
    return _join(Or, FALSE, conditions)


def short_circuit_and(*conditions: Expr) -> Expr:
    """Returns a conjunction in which a condition loads only if the earlier ones hold."""
    joined: Expr = TRUE
    for condition in conditions:
        is_lazy = joined is not TRUE and contains(condition, Load)
        joined = select(joined, condition, FALSE) if is_lazy else all_of(joined, condition)
    return joined


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if isinstance(condition, And):
        return condition.parts
    return () if condition is TRUE else (condition,)


def _join(kind: type[And | Or], neutral: Const, conditions: tuple[Expr, ...]) -> Expr:
    parts: dict[Expr, None] = {}
    for condition in conditions:
        if isinstance(condition, kind):
            parts |= dict.fromkeys(condition.parts)
        elif not isinstance(condition, Const):
            parts[condition] = None
        elif condition is not neutral:
            return condition
    return kind(tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)
