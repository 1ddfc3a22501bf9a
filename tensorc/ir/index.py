"""An index is integer arithmetic that is kept as a polynomial in normal form.

It is a constant plus coefficients times monomials, and a monomial is a product of atoms. An index
is reasoned about as an exact integer and computed in 64 bits. Division floors, and by zero gives 0.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

from .node import Node, NodeT, cached_property

if TYPE_CHECKING:
    from .expr import Expr

Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
Rank: TypeAlias = tuple[int, int, *tuple[object, ...]]  # serial, depth, and what breaks ties
IndexLike: TypeAlias = "Index | int"

_Function = TypeVar("_Function", bound=Callable[..., object])
_serials = itertools.count(1)
_clear_functions: list[Callable[[], None]] = []


def _memoized(function: _Function) -> _Function:
    """Remembers recent results, since passes repeat the same arithmetic on a tile's indices."""
    memoized = lru_cache(maxsize=4096)(function)
    _clear_functions.append(memoized.cache_clear)
    return cast(_Function, memoized)


def forget_results() -> None:
    """Frees the remembered results of arithmetic, which are of no use to the next kernel."""
    for clear in _clear_functions:
        clear()


class Index(Node):
    """An Index is an integer expression of sizes and loop variables: a `Sum` or an `Atom`."""

    if TYPE_CHECKING:

        @property
        def terms(self) -> Terms:
            """The terms are sorted so that those of the innermost variables come last."""

        @property
        def const(self) -> int: ...

    @property
    def value(self) -> int | None:
        """This is the index as a number if it is a constant, and otherwise None."""
        return None if self.terms else self.const

    @property
    def innermost(self) -> Atom:
        """This is the atom of the highest rank, which belongs to the innermost loop."""
        return self.terms[-1][0][0]

    @_memoized
    def split(self, atom: Atom) -> tuple[Index, Index]:
        """Returns `(a, b)` such that the index is `a * atom + b`."""
        if self.terms and self.terms[-1][0] == (atom,):
            outer = self.terms[:-1]
            if not any(atom in monomial for monomial, _ in outer):
                return Sum((), self.terms[-1][1]), _from_sorted(outer, self.const)
        factor: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {(): self.const}
        for monomial, coefficient in self.terms:
            if atom in monomial:
                at = monomial.index(atom)
                factor[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return from_terms(factor), from_terms(rest)

    def slope(self, var: Var) -> Index | None:
        """Returns the stride of the index along `var`, or None if it isn't linear in `var`."""
        factor, rest = self.split(var)
        return None if var in factor.vars or var in rest.vars else factor

    @_memoized
    def __add__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            return _from_sorted(self.terms, self.const + other)
        return combine((self, 1), (other, 1)) if other.terms else self + other.const

    @_memoized
    def __sub__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            return self + -other
        return combine((self, 1), (other, -1)) if other.terms else self + -other.const

    def __rsub__(self, other: int) -> Index:
        return as_index(other) - self

    def __neg__(self) -> Index:
        return self * -1

    @_memoized
    def __mul__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            scaled = tuple([(monomial, c * other) for monomial, c in self.terms])
            return _from_sorted(scaled, self.const * other) if other else ZERO
        if not (self.terms and other.terms):
            return other * self.const if other.terms else self * other.const
        total: dict[Monomial, int] = {}
        for left, a in (*self.terms, ((), self.const)):
            for right, b in (*other.terms, ((), other.const)):
                monomial = tuple(sorted(left + right, key=lambda atom: atom.rank, reverse=True))
                total[monomial] = total.get(monomial, 0) + a * b
        return from_terms(total)

    def __floordiv__(self, other: IndexLike) -> Index:
        return _divide(self, as_index(other))

    def __mod__(self, other: IndexLike) -> Index:
        return _remainder(self, as_index(other))

    __radd__ = __add__
    __rmul__ = __mul__


class Sum(Index):
    """A Sum is any index that isn't a single atom. A constant is a Sum with no terms."""

    terms: Terms
    const: int

    @cached_property
    def children(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    def map(self, change: Callable[[Atom], Index]) -> Index:
        changed = {atom: change(atom) for atom in self.children}
        if all(old is new for old, new in changed.items()):
            return self
        parts = [(product(changed[a] for a in monomial), c) for monomial, c in self.terms]
        return combine(*parts, (ONE, self.const))


class Atom(Index):
    """An Atom is an index that the normal form treats as opaque."""

    const = 0

    @property
    def terms(self) -> Terms:
        return (((self,), 1),)

    @cached_property
    def rank(self) -> Rank:
        """The rank sorts a newer variable after an older one, and an atom after its operands."""
        raise NotImplementedError


class Var(Atom):
    """A Var is a size or a loop variable, made by `Var.new`. Its name is only for printing."""

    name: str
    serial: int

    @classmethod
    def new(cls, name: str) -> Self:
        return cls(name, next(_serials))

    @classmethod
    def _unpickled(cls, name: str, serial: int) -> Self:
        while next(_serials) < serial:  # variables that are made from now on must rank later
            pass
        return cls(name, serial)

    def __reduce__(self) -> tuple[Callable[..., Node], tuple[object, ...]]:
        return self._unpickled, self.fields

    @cached_property
    def rank(self) -> Rank:
        return (self.serial, 0)

    @cached_property
    def vars(self) -> frozenset[Var]:
        return frozenset((self,))


class IndexOp(Atom):
    """An IndexOp is a quotient, a remainder, a minimum or a maximum that can't be folded."""

    op: str  # one of INDEX_OPS
    a: Index
    b: Index

    @classmethod
    def rebuild(cls, op: str, a: Index, b: Index, /) -> Index:
        return INDEX_OPS[op](a, b)

    @cached_property
    def rank(self) -> Rank:
        serial, depth = max(x.innermost.rank[:2] for x in (self.a, self.b) if x.terms)
        return (serial, depth + 1, self.op, _sort_key(self.a), _sort_key(self.b))


class Named(Atom):
    """A Named is a formula of sizes that stands as one atom, so that it isn't multiplied out."""

    name: str
    formula: Index

    @classmethod
    def rebuild(cls, name: str, formula: Index, /) -> Index:
        return formula if isinstance(formula, Var) or not formula.terms else cls(name, formula)

    @classmethod
    def spelled_out(cls, index: Index) -> Index:
        """Returns an index with each Named replaced by its formula, so that equal sizes compare."""
        if isinstance(index, Named):
            return cls.spelled_out(index.formula)
        return index.map(cls.spelled_out) if Named in index.kinds else index

    @cached_property
    def rank(self) -> Rank:
        serial, depth = self.formula.innermost.rank[:2]
        return (serial, depth + 1, "named", _sort_key(self.formula), self.name)


class FromValue(Atom):
    """A FromValue is an index that depends on data."""

    expr: Expr

    @cached_property
    def rank(self) -> Rank:
        return (max((var.serial for var in self.vars), default=0), 1, "value")


def as_index(value: IndexLike) -> Index:
    return value if isinstance(value, Index) else Sum((), value)


ZERO = as_index(0)
ONE = as_index(1)


def from_terms(terms: dict[Monomial, int]) -> Index:
    """Returns the sum of `terms`, in which the empty monomial stands for the constant."""
    const = terms.pop((), 0)
    kept = [term for term in terms.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: [atom.rank for atom in term[0]])
    return _from_sorted(tuple(kept), const)


def _from_sorted(terms: Terms, const: int) -> Index:
    if len(terms) == 1 and not const and terms[0][1] == 1 and len(terms[0][0]) == 1:
        return terms[0][0][0]
    return Sum(terms, const)


def combine(*parts: tuple[Index, int]) -> Index:
    """Returns the sum of each index times its weight."""
    total: dict[Monomial, int] = {(): 0}
    for index, weight in parts:
        total[()] += index.const * weight
        for monomial, coefficient in index.terms:
            total[monomial] = total.get(monomial, 0) + coefficient * weight
    return from_terms(total)


def product(factors: Iterable[Index]) -> Index:
    result = ONE
    for factor in factors:
        result = factor if result is ONE else result * factor
    return result


def ceildiv(a: Index, b: IndexLike) -> Index:
    return (a + b - 1) // b


def minimum(a: IndexLike, b: IndexLike) -> Index:
    return _min_or_max("min", as_index(a), as_index(b))


def maximum(a: IndexLike, b: IndexLike) -> Index:
    return _min_or_max("max", as_index(a), as_index(b))


def common_factor(index: Index) -> int:
    """Returns the greatest common divisor of the terms' coefficients, or 0 for a constant."""
    return math.gcd(*[coefficient for _, coefficient in index.terms])


def take_multiples(index: Index, divisor: int) -> tuple[Index, Index]:
    """Returns `(q, r)` with `index == q * divisor + r`, where `q` takes all that divides."""
    quotient = {m: c // divisor for m, c in index.terms if c % divisor == 0}
    rest = {m: c for m, c in index.terms if c % divisor}
    quotient[()], rest[()] = divmod(index.const, divisor)
    return from_terms(quotient), from_terms(rest)


def substitute(root: NodeT, values: Mapping[Var, Index]) -> NodeT:
    """Returns `root` with the variables replaced, all at once."""
    done: dict[Node, Node] = dict(values.items())

    def visit(node: Node) -> Any:
        if node not in done:
            done[node] = node if node.vars.isdisjoint(values) else node.map(visit)
        return done[node]

    result: NodeT = visit(root)
    return result


def _sort_key(index: Index) -> tuple[object, ...]:
    return tuple((tuple(atom.rank for atom in m), c) for m, c in index.terms), index.const


@_memoized
def _min_or_max(op: str, a: Index, b: Index) -> Index:
    difference = (a - b).value
    if difference is not None:
        return a if (difference <= 0) == (op == "min") else b
    return IndexOp(op, *sorted((a, b), key=_sort_key))


@_memoized
def _divide(a: Index, b: Index) -> Index:
    divisor = b.value
    if divisor == 0 or a is ZERO:
        return ZERO
    if divisor is None:
        return IndexOp("//", a, b)
    if divisor < 0:
        return -a // -divisor
    quotient, rest = take_multiples(a, divisor)
    if not rest.terms:
        return quotient
    if (shared := math.gcd(common_factor(rest), divisor)) > 1:
        return quotient + rest // shared // (divisor // shared)
    match rest - rest.const:
        case IndexOp("//", inner, Sum((), first)):
            return quotient + (inner + rest.const * first) // (first * divisor)
    return quotient + IndexOp("//", rest, b)


@_memoized
def _remainder(a: Index, b: Index) -> Index:
    divisor = b.value
    if divisor == 0 or a is ZERO:
        return ZERO
    if divisor is None:
        return IndexOp("%", a, b)
    if divisor < 0:
        return -(-a % -divisor)
    _, rest = take_multiples(a, divisor)
    if not rest.terms:
        return rest
    if (shared := math.gcd(common_factor(rest), divisor)) > 1:
        return rest // shared % (divisor // shared) * shared + rest.const % shared
    match rest:
        case IndexOp("%", inner, Sum((), first)) if first % divisor == 0:
            return inner % divisor
    return IndexOp("%", rest, b)


INDEX_OPS: dict[str, Callable[[Index, Index], Index]] = {
    "//": _divide,
    "%": _remainder,
    "min": minimum,
    "max": maximum,
}
