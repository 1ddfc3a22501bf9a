"""A ValueRenderer renders indices and values as C expressions."""

import math
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tensorc import dtypes, ir
from tensorc.codegen.code import bits_of, error_status
from tensorc.codegen.launch_planning import STATUS
from tensorc.codegen.source import SourceWriter, identifier

from .helpers import Helpers


class _Scope(NamedTuple):
    """A _Scope is a kernel or a loop, whose first lines compute what is `invariant` within it."""

    invariant: frozenset[ir.Var]
    lines: list[str]
    names: dict[ir.Index, str]


class ValueRenderer(SourceWriter):
    def __init__(self, launch: ir.Launch, helpers: Helpers, errors: list[str]) -> None:
        super().__init__(launch, errors)
        self.helpers, self.dialect, self.types = helpers, helpers.dialect, helpers.dialect.types
        self.widened: set[ir.Var] = set()  # parameters that are narrower than their `index_type`
        self._scopes: list[_Scope] = []

    @contextmanager
    def hoisting(self, variables: Iterable[ir.Var]) -> Iterator[None]:
        """Starts a scope in which these variables are fixed, as are those of outer scopes."""
        outer = self._scopes[-1].invariant if self._scopes else frozenset()
        self._scopes.append(_Scope(outer.union(variables), [], {}))
        start = len(self.lines)
        yield
        self.lines[start:start] = self._scopes.pop().lines

    def name(self, key: Hashable, wanted: str) -> str:
        """Names something, with an underscore so that it isn't a keyword, macro or helper."""
        return self.names(key, identifier(wanted)) + "_"

    def temporary(self, dtype: str, text: str) -> str:
        name = self.name(object(), "t")
        self.line(f"const {self._register_type(dtype)} {name} = {text};")
        return name

    def element(self, access: ir.Load | ir.Store) -> str:
        return f"{self.name(access.buffer, access.buffer.name)}[{self.index(access.indices[0])}]"

    def tensor_map(self, copy: ir.TensorCopy) -> str:
        tensor = copy.tensor.buffer
        return self.name((tensor, copy.tensor_map), f"{tensor.name}_map")

    def index_type(self, index: ir.Index) -> str:
        return "int32" if self.ranges.is_narrow(index) else "int64"

    def index(self, index: ir.Index) -> str:
        """Returns text whose C type is `index_type`. A sum isn't in parentheses."""
        kernel = self._scopes[0]
        invariant = {
            monomial: coefficient
            for monomial, coefficient in index.terms
            if all(_is_invariant(atom, kernel) for atom in monomial)
        }
        part = ir.from_terms(invariant)
        if isinstance(part, ir.Var) or all(map(self.ranges.is_narrow, ir.find(part, ir.Index))):
            return self._loop_invariant(index)
        # Compilers leave 64-bit products and divisions inside a loop, if a condition guards them.
        dtype, rest = self.types[self.index_type(index)], index - part
        text = f"({dtype}){self._hoisted(part, kernel)}"
        return text if rest is ir.ZERO else f"{text} + ({dtype})({self._loop_invariant(rest)})"

    def _loop_invariant(self, index: ir.Index) -> str:
        """Returns an index's text. A long division is done once in each step of its loop."""
        if isinstance(index, ir.IndexOp) and self._is_long_division(index):
            for scope in self._scopes[1:]:
                if _is_invariant(index, scope):
                    return self._hoisted(index, scope)
        return self._index_text(index)

    def _is_long_division(self, index: ir.IndexOp) -> bool:
        is_wide = "int64" in (self.index_type(index.a), self.index_type(index.b))
        return index.op in ("//", "%") and is_wide and index.b.value is None

    def _hoisted(self, index: ir.Index, scope: _Scope) -> str:
        if index not in scope.names:
            kind, text = self.types[self.index_type(index)], self._index_text(index)
            scope.names[index] = self.name(object(), "fixed")
            scope.lines.append(f"const {kind} {scope.names[index]} = {text};")
        return scope.names[index]

    def _index_text(self, index: ir.Index) -> str:
        dtype = self.index_type(index)
        match index:
            case ir.Var(name):
                cast = f"({self.types[dtype]})" if index in self.widened else ""
                return cast + self.name(index, name)
            case ir.Named(_, formula):
                return f"({self.types[dtype]})({self.index(formula)})"
            case ir.FromValue(expr):
                return f"({self.types[dtype]}){self.value(expr)}"
            case ir.IndexOp():
                return f"({self.types[dtype]}){self._index_op(index)}"
        terms = []
        for monomial, coefficient in index.terms:
            factors = [self.index(atom) for atom in monomial]
            if dtype != self.index_type(monomial[0]):
                factors[0] = f"({self.types[dtype]}){factors[0]}"
            if coefficient != 1:
                factors.append(self._integer(coefficient, dtype))
            terms.append(" * ".join(factors))
        if index.const or not terms:
            terms.append(self._integer(index.const, dtype))
        return " + ".join(terms)

    def _index_op(self, index: ir.IndexOp) -> str:
        op, a, b = index.op, self.index(index.a), self.index(index.b)
        dtype = max(self.index_type(index.a), self.index_type(index.b))
        if op in ("//", "%") and self.ranges.of(index.a)[0] >= 0 and self.ranges.of(index.b)[0] > 0:
            unsigned = self.helpers.wrapping_type(dtype)
            divisor = b if index.b.value else f"({unsigned})({b})"
            return f"(({unsigned})({a}) {op[0]} {divisor})"
        # Hundreds of these, inlined in an unrolled gather, would take minutes to compile.
        # A producer warpgroup has too few registers for a call, though.
        inline = not self._is_long_division(index) or ir.TensorLoad in self.launch.kinds
        return f"{self.helpers.binary(op, dtype, inline)}({a}, {b})"

    def value(self, expr: ir.Expr) -> str:
        """Returns text that can be an operand as it is, and may add lines that must precede it."""
        if expr not in self.named:
            text = self._value(expr)
            if expr not in self.repeated or isinstance(expr, ir.Address):
                return text
            self.named[expr] = self.temporary(expr.dtype, text)
        return self.named[expr]

    def _value(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Address():
                return f"&{self.element(expr)}"
            case ir.Load():
                element = self.element(expr)
                return f"({element} != 0)" if expr.dtype == "bool" else element
            case ir.Const():
                return self._constant(expr)
            case ir.Scalar(name, dtype):
                return f"({self.name(expr, name)}{' != 0' if dtype == 'bool' else ''})"
            case ir.FromIndex(index, dtype):
                return f"({self.types[dtype]})({self.index(index)})"
            case ir.Binary(op, a, b):
                return self._binary(op, expr.dtype, self.value(a), self.value(b))
            case ir.Cast(operand, dtype):
                return self._cast(self.value(operand), operand.dtype, dtype)
            case ir.Reinterpret(operand, dtype):
                function = self.dialect.reinterpret.get((operand.dtype, dtype), "")
                return f"{function}({self.value(operand)})"
            case ir.Call(name, args):
                suffix = self.dialect.float32_suffix if expr.dtype == "float32" else ""
                return f"{name}{suffix}({', '.join(map(self.value, args))})"
            case ir.Intrinsic(_, args):
                return f"{self.helpers.intrinsic(expr)}({', '.join(map(self.value, args))})"
            case ir.Compare(op, a, b):
                return f"({self.value(a)} {op} {self.value(b)})"
            case ir.NonNegative(index):
                return f"({self.index(index)} >= 0)"
            case ir.PackedDot():
                return self.value(expr.expand())
            case ir.Not(operand):
                return f"(!{self.value(operand)})"
            case ir.And(parts) | ir.Or(parts):
                joint = " && " if isinstance(expr, ir.And) else " || "
                return f"({joint.join(map(self.value, parts))})"
            case ir.Select():
                return self._select(expr)
            case ir.Shuffle(operand, lane, width):
                dtype = operand.dtype if dtypes.bits(operand.dtype) >= 32 else "int32"
                wide = f"({self.types[dtype]}){self.value(operand)}"
                text = self.dialect.shuffle.format(value=wide, lane=self.index(lane), width=width)
                return f"({self._register_type(operand.dtype)}){text}"
            case ir.Trap(message, dtype):
                self.line(f"*{STATUS} = {error_status(self.errors, message)};")
                return self._constant(ir.const(0, dtype))
        raise AssertionError(f"no code for {expr}")

    def _select(self, select: ir.Select) -> str:
        condition = self.value(select.condition)
        for common in select.common_selects:
            self.value(common)
        outer, named, sides = self.lines, self.named, []
        for side in (select.then, select.otherwise):
            self.lines, self.named = [], dict(named)
            sides.append((self.value(side), self.lines))
        self.lines, self.named = outer, named
        kind = self._register_type(select.dtype)
        if not any(lines for _, lines in sides):
            return f"({kind})({condition} ? {sides[0][0]} : {sides[1][0]})"
        result = self.name(object(), "t")
        self.line(f"{kind} {result};")
        for opening, (text, lines) in zip((f"if ({condition}) {{", "} else {"), sides, strict=True):
            self.lines += [opening, *[f"  {line}" for line in lines], f"  {result} = {text};"]
        self.line("}")
        return result

    def _binary(self, op: str, dtype: str, a: str, b: str) -> str:
        if op not in ("+", "-", "*", "/", "&", "|", "^"):
            return f"{self.helpers.binary(op, dtype)}({a}, {b})"
        if dtype in dtypes.FLOATS:
            return f"({a} {op} {b})"
        unsigned = self.helpers.wrapping_type(dtype)
        return f"({self._register_type(dtype)})(({unsigned}){a} {op} ({unsigned}){b})"

    def _cast(self, text: str, source: str, dtype: str) -> str:
        if dtype == "bool":
            return f"({text} != 0)"
        if "float16" in (source, dtype):
            return f"{'tc_half_to_float' if source == 'float16' else 'tc_float_to_half'}({text})"
        if dtype == "bfloat16":
            return f"tc_float_to_bfloat16_rn({text})"
        if source in dtypes.FLOATS and dtype in dtypes.INTEGERS:
            low, high = (self._integer(end, dtype) for end in dtypes.integer_range(dtype))
            return f"{self.helpers.saturating_cast(source, dtype, (low, high))}({text})"
        return f"({self.types[dtype]}){text}"

    def _constant(self, const: ir.Const) -> str:
        value, dtype = const.value, const.dtype
        if dtype in dtypes.HALVES:
            return self._integer(bits_of(value, dtype), "uint16")
        if dtype not in dtypes.FLOATS:
            return self._integer(int(value), dtype)
        if math.isfinite(value):
            text = f"{value!r}f" if dtype == "float32" else repr(value)
            return f"({text})" if text.startswith("-") else text
        bits = bits_of(value, "float32")
        return f"({self.types[dtype]}){self.dialect.reinterpret['uint32', 'float32']}({bits:#x}u)"

    def _integer(self, value: int, dtype: str) -> str:
        value = int(ir.const(value, dtype).value)
        suffix = "U" if dtype in ("uint32", "uint64") else ""
        suffix += self.dialect.long_suffix if dtypes.bits(dtype) == 64 else ""
        if value >= 0:
            return f"{value}{suffix}"
        # C has no literal for the least integer.
        is_least = value == dtypes.integer_range(dtype)[0]
        return f"({value + 1}{suffix} - 1)" if is_least else f"({value}{suffix})"

    def _register_type(self, dtype: str) -> str:
        return "bool" if dtype == "bool" else self.types[dtype]


def _is_invariant(index: ir.Index, scope: _Scope) -> bool:
    return index.vars <= scope.invariant and not ir.contains(index, ir.FromValue)
