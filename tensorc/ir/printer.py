"""The printer shows the IR in a form that reads like Python."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator

from tensorc import ir

_LEVELS = [
    ["if"], ["or"], ["and"], ["not"], ["<", "<=", "==", "!="], ["|"], ["^"], ["&"], ["<<", ">>"],
    ["+", "-"], ["*", "/", "//", "%"], ["atom"],
]  # fmt: skip
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops}
_LONG_TEXT = 200
Text = tuple[str, str]  # the text, and its outermost operator


def show(node: ir.Node) -> str:
    printer = Printer()
    return "\n".join(printer.lines(node)) if isinstance(node, ir.Stmt) else printer.text(node)


def show_function(function: ir.Function) -> str:
    printer = Printer()
    params = [
        printer.declaration(p) if isinstance(p, ir.Buffer) else f"{printer.text(p)}: {p.dtype}"
        for p in function.params
    ]
    notes = [f"    # {note}" for note in function.notes]
    named = sorted(ir.find(function.body, ir.Named), key=lambda atom: atom.rank)
    notes += [f"    {printer.text(atom)} = {printer.text(atom.formula)}" for atom in named]
    header = f"def {function.name}({', '.join(params)}):"
    return "\n".join([header, *notes, *printer.indented(function.body)])


class Printer:
    def __init__(self) -> None:
        self.names = NameSupply()
        self._long: dict[ir.Node, str | None] = {}  # this statement's long texts, and their names

    def declaration(self, buffer: ir.Buffer) -> str:
        return f"{self.names(buffer, buffer.name)}: {buffer.dtype}[{self._list(buffer.shape)}]"

    def indented(self, stmt: ir.Stmt) -> list[str]:
        return [f"    {line}" for line in self.lines(stmt)] or ["    pass"]

    def lines(self, stmt: ir.Stmt) -> Iterator[str]:
        self._long = {}
        match stmt:
            case ir.Block(stmts):
                for inner in stmts:
                    yield from self.lines(inner)
            case ir.For(var, start, stop, kind, body):
                bounds = self._list([stop] if start is ir.ZERO else [start, stop])
                yield f"for {self.text(var)} in {kind}({bounds}):"
                yield from self.indented(body)
            case ir.If(condition, then, otherwise):
                yield f"if {self.text(condition)}:"
                yield from self.indented(then)
                if otherwise is not ir.NOTHING:
                    yield "else:"
                    yield from self.indented(otherwise)
            case ir.Store(value=value):
                yield f"{self._element(stmt)} = {self.text(value)}"
            case ir.TupleStore(stores):
                targets = ", ".join(map(self._element, stores))
                yield f"{targets} = {self._list(store.value for store in stores)}"
            case ir.Allocate(buffer, body):
                layout = type(buffer.layout)
                remark = f", {layout.__name__.lower()}" if layout in (ir.Rotated, ir.Panels) else ""
                yield f"{self.declaration(buffer)}  # {buffer.scope}{remark}"
                yield from self.lines(body)
            case ir.Prefetch():
                yield f"prefetch({self._element(stmt)})"
            case ir.Launch(_, threads, lengths, body):
                pairs = zip(threads, lengths, strict=True)
                sizes = [f"{self.text(var)}={self.text(n)}" for var, n in pairs if n is not ir.ONE]
                sizes += ["cluster=True"] if stmt.has_cluster else []
                yield f"with launch({', '.join(sizes)}):"
                yield from self.indented(body)
            case ir.Barrier():
                yield "barrier()"
            case ir.Producer(stages, body):
                yield f"with producer(stages={stages}):"
                yield from self.indented(body)
            case ir.HostCall(name, args):
                shown = [arg if isinstance(arg, str) else self.text(arg) for arg in args]
                yield f"call_packed({', '.join([repr(name), *shown])})"
            case ir.Require(condition, message):
                yield f"assert {self.text(condition)}, {message!r}"
            case _:
                yield self.text(stmt)

    def text(self, node: ir.Node, precedence: int = 0) -> str:
        if name := self._long.get(node):
            return name
        text, op = self._index(node) if isinstance(node, ir.Index) else self._value(node)
        if len(text) > _LONG_TEXT:
            # A repeated subexpression gets a name, or the text could grow exponentially.
            if node in self._long:
                name = self._long[node] = self.names(node, "t")
                return f"({name} := {text})"
            self._long[node] = None
        return f"({text})" if _PRECEDENCE[op] < precedence else text

    def _index(self, index: ir.Index) -> Text:
        match index:
            case ir.Var(name) | ir.Named(name):
                return self.names(index, name), "atom"
            case ir.IndexOp(op, a, b):
                return self._binary(op, a, b)
            case ir.FromValue(expr):
                return self._value(expr)
            case ir.Sum((), number):
                return str(number), "atom"
        signed: list[str] = []
        for monomial, coefficient in sorted(index.terms, key=lambda term: term[1] < 0):
            alone = len(monomial) == 1 and abs(coefficient) == 1
            precedence = _PRECEDENCE["*" if alone and (signed or coefficient > 0) else "atom"]
            factors = [self.text(atom, precedence) for atom in monomial]
            if abs(coefficient) != 1:
                factors.append(str(abs(coefficient)))
            signed.append(("- " if coefficient < 0 else "+ ") + " * ".join(factors))
        if index.const:
            leads = index.const > 0 and signed[0].startswith("-")
            sign = "-" if index.const < 0 else "+"
            signed.insert(0 if leads else len(signed), f"{sign} {abs(index.const)}")
        text = " ".join(signed)
        text = text[2:] if text[0] == "+" else f"-{text[2:]}"
        return text, "+" if len(signed) > 1 else "*"

    def _value(self, node: ir.Node) -> Text:
        match node:
            case ir.Const(_, "bool"):
                return str(bool(node.value)), "atom"
            case ir.Const(_, "int32" | "float32"):
                return repr(node.value), "atom"
            case ir.Const(_, dtype):
                return f"{dtype}({node.value!r})", "atom"
            case ir.Scalar(name):
                return self.names(node, name), "atom"
            case ir.FromIndex(index, dtype):
                plain = dtype == "int32" or isinstance(index, ir.Var)
                return self._index(index) if plain else self._call(dtype, [index])
            case ir.Address():
                return f"&{self._element(node)}", "atom"
            case ir.BufferArgument(start):
                return self.names(start.buffer, start.buffer.name), "atom"
            case ir.Shuffle(operand, lane):
                return self._call("shuffle", [operand, lane])
            case ir.Load(buffer, indices):
                return f"{self.names(buffer, buffer.name)}[{self._list(indices)}]", "atom"
            case ir.Cast(ir.FromIndex(index), dtype) if dtype != "int32":
                return self._call(dtype, [index])
            case ir.Cast(operand, dtype):
                return self._call(dtype, [operand])
            case ir.Reinterpret(operand, dtype):
                return self._call(f"bits_as_{dtype}", [operand])
            case ir.Binary(op, a, b) | ir.Compare(op, a, b):
                return self._binary(op, a, b)
            case ir.Call(name, args):
                return self._call(name, args)
            case ir.Intrinsic(name, args):
                return f"intrinsic({', '.join([repr(name), *map(self.text, args)])})", "atom"
            case ir.Select(condition, then, otherwise):
                sides = [self.text(part, 1) for part in (then, condition, otherwise)]
                return "{} if {} else {}".format(*sides), "if"
            case ir.Trap(message):
                return f"fail({message!r})", "atom"
            case ir.NonNegative(index):
                return self._comparison(index)
            case ir.Instruction() | ir.MatrixDescriptor():
                name = re.sub(r"\B([A-Z])", r"_\1", type(node).__name__).lower()
                return f"{name}({', '.join(self._fields(node))})", "atom"
            case ir.Not(operand):
                return f"not {self.text(operand, _PRECEDENCE['not'])}", "not"
            case ir.And(parts) | ir.Or(parts):
                op = "and" if isinstance(node, ir.And) else "or"
                return f" {op} ".join(self.text(part, _PRECEDENCE[op] + 1) for part in parts), op
        return self._call(type(node).__name__, node.children)

    def _fields(self, node: ir.Node) -> Iterator[str]:
        """Yields an instruction's addresses, and by name those other fields that are set."""
        names: tuple[str, ...] = getattr(node, "__match_args__", ())
        for name, field in zip(names, node.fields, strict=True):
            match field:
                case ir.TensorMap(_, box):
                    yield f"box={list(box)}"
                case tuple():
                    yield f"{name}=[{self._list(field)}]"
                case ir.Index():
                    yield f"{name}={self.text(field)}"
                case ir.Node():
                    yield self.text(field)
                case _ if field is not None and field is not False:
                    yield f"{name}={field}"

    def _comparison(self, index: ir.Index) -> Text:
        """Returns `index >= 0`, with each term on the side that makes it positive."""
        larger = ir.from_terms({m: c for m, c in index.terms if c > 0})
        smaller = larger - index
        if not smaller.terms:
            return self._binary("<=", smaller, larger)
        if not larger.terms:
            return self._binary("<", smaller - smaller.const, larger - smaller.const + 1)
        return self._binary("<", smaller - 1, larger)

    def _binary(self, op: str, a: ir.Node, b: ir.Node) -> Text:
        if op in ("min", "max"):
            return self._call(op, [a, b])
        level = _PRECEDENCE[op]
        # Python would read `a < b < c` as a chain, so a comparison brackets its left side too.
        left = self.text(a, level + 1 if level == _PRECEDENCE["<"] else level)
        return f"{left} {op} {self.text(b, level + 1)}", op

    def _element(self, access: ir.Address | ir.Store | ir.Prefetch) -> str:
        return self.text(ir.Load(access.buffer, access.indices))

    def _call(self, name: str, args: Iterable[ir.Node]) -> Text:
        return f"{name}({', '.join(map(self.text, args))})", "atom"

    def _list(self, nodes: Iterable[ir.Node]) -> str:
        return ", ".join(map(self.text, nodes)) or "()"


class NameSupply:
    """A NameSupply gives each key a unique name, as close as possible to the one it wants."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken: set[str] = set()

    def __call__(self, key: Hashable, wanted: str) -> str:
        if key not in self._given:
            name, count = wanted, 0
            while name in self._taken:
                count += 1
                name = f"{wanted}_{count}"
            self._given[key] = name
            self._taken.add(name)
        return self._given[key]
