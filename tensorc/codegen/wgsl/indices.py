"""Renders indices: in 32 bits where they fit, and otherwise in 64 or with a check."""

from collections.abc import Callable

from ... import ir
from ..c.ranges import Ranges
from . import operations
from .scalars import TYPES, literal, word_type
from .writer import Writer

TOO_LARGE = "a size or an index needs more than 32 bits, and the device has no int64"


class IndexRenderer:
    def __init__(self, out: Writer, value: Callable[[ir.Expr], str], has_int64: bool) -> None:
        self.out, self.value, self.has_int64 = out, value, has_int64
        self.ranges = Ranges()
        self._declared: dict[ir.Var, str] = {}

    def declare(self, var: ir.Var, low: float, high: float) -> tuple[str, str]:
        """The name and the dtype that a variable with this range must be given."""
        self.ranges.bind(var, low, high)
        self._declared[var] = self.dtype(var)
        return self.out.name(var, var.name), self._declared[var]

    def dtype(self, index: ir.Index) -> str:
        return "int64" if self.has_int64 and not self.ranges.is_narrow(index) else "int32"

    def exact(self, index: ir.Index, dtype: str) -> str:
        """Its whole value, converted to the dtype."""
        own = self.dtype(index)
        if not self.has_int64 and isinstance(index, ir.Sum) and not self.ranges.is_narrow(index):
            self._check(index)
        return operations.cast(self.wrapping(index, own), own, dtype)

    def wrapping(self, index: ir.Index, dtype: str = "int32") -> str:
        """Its value modulo the dtype's range. That will do for an element, as buffers are small."""
        if not isinstance(index, ir.Sum):
            return operations.cast(*self._atom(index), dtype)
        terms = []
        for monomial, coefficient in index.terms:
            scale = [literal(coefficient, dtype)] * (coefficient != 1)
            terms.append(" * ".join([*[self.wrapping(atom, dtype) for atom in monomial], *scale]))
        terms += [literal(index.const, dtype)] * bool(index.const or not terms)
        return f"({' + '.join(terms)})" if index.terms else terms[0]

    def _atom(self, index: ir.Index) -> tuple[str, str]:
        """Its text, and the dtype of that."""
        match index:
            case ir.Var(name):
                return self.out.name(index, name), self._declared[index]
            case ir.Named(_, formula):
                return self.exact(formula, self.dtype(formula)), self.dtype(formula)
            case ir.FromValue(expr):
                text = self.out.temporary(self.value(expr), "var")
                if expr.dtype == "uint32" and not self.has_int64:
                    self.fail_if(f"{text} > 0x7fffffffu")
                return text, expr.dtype
        assert isinstance(index, ir.IndexOp)
        op, dtype = index.op, max(self.dtype(index.a), self.dtype(index.b))
        a, b = self.exact(index.a, dtype), self.exact(index.b, dtype)
        if op in ("//", "%") and self.ranges.of(index.a)[0] >= 0 and self.ranges.of(index.b)[0] > 0:
            unsigned = word_type(dtype)
            return f"{TYPES[dtype]}({unsigned}({a}) {op[0]} {unsigned}({b}))", dtype
        return operations.binary(op, dtype, a, b), dtype

    def _check(self, index: ir.Sum) -> None:
        """Estimates its size in floats. The limit leaves room for their rounding."""
        terms = [literal(abs(index.const), "float32")]
        for monomial, coefficient in index.terms:
            factors = [f"abs(f32({self.wrapping(atom)}))" for atom in monomial]
            terms.append(" * ".join([literal(abs(coefficient), "float32"), *factors]))
        self.fail_if(f"{' + '.join(terms)} > 2.147e9f")

    def fail_if(self, condition: str) -> None:
        self.out.lines.append(f"if {condition} {{ {self.out.trap(TOO_LARGE)} }}")
