"""A Python function's syntax tree, with its expressions ready to give IR as well as values."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import Any

from .. import ir, te
from ..errors import DefinitionError, ScriptError, TensorcError
from ..te.expr import Operand, as_condition


class Source:
    def __init__(self, code: CodeType) -> None:
        self.filename = code.co_filename
        try:
            self._lines, self._first = inspect.getsourcelines(code)
        except OSError:
            raise DefinitionError(
                f"can't read the source of {code.co_name!r}; define it in a file or a notebook"
            ) from None
        # Under an `if`, any indentation parses, and columns stay as they are.
        text = "".join(self._lines)
        is_indented = text[0] in " \t"
        tree = ast.parse("if 1:\n" * is_indented + text)
        ast.increment_lineno(tree, self._first - 1 - is_indented)
        found = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
        if code.co_name == "<lambda>" or (function := next(found, None)) is None:
            raise DefinitionError("a script is a function that is defined with `def`")
        self.function = function
        self._compiled: dict[ast.expr, CodeType] = {}

    def evaluate(self, node: ast.expr, names: dict[str, Any]) -> Any:
        if node not in self._compiled:
            copy = ast.parse(f"({ast.unparse(node)})", mode="eval")
            tree = ast.fix_missing_locations(_Logic().visit(copy))
            ast.increment_lineno(tree, node.lineno - 1)
            self._compiled[node] = compile(tree, self.filename, "eval")
        return eval(self._compiled[node], names | _LOGIC)

    @contextmanager
    def at(self, node: ast.stmt | ast.expr | ast.arg) -> Iterator[None]:
        """Whatever goes wrong inside is reported at this place."""
        try:
            yield
        except ScriptError:
            raise
        except Exception as error:
            # Another of our errors means something to its catcher, such as a refused config.
            if isinstance(error, TensorcError) and not isinstance(error, DefinitionError):
                raise
            raise self._error(node, error) from error

    def _error(self, node: ast.stmt | ast.expr | ast.arg, error: Exception) -> ScriptError:
        kind = "" if isinstance(error, DefinitionError) else f"{type(error).__name__}: "
        line = self._lines[node.lineno - self._first].strip()
        return ScriptError(f"{self.filename}, line {node.lineno}: {kind}{error}\n    {line}")


source_of = lru_cache(maxsize=256)(lambda code, _filename, _line: Source(code))


def known(value: Any) -> bool | None:
    """Its truth, or None if only the kernel can tell."""
    if not isinstance(value, Operand):
        return bool(value)
    node = as_condition(value)
    return bool(node.value) if isinstance(node, ir.Const) else None


def _and(first: Any, second: Callable[[], Any]) -> Any:
    truth = known(first)
    return te.all(first, second()) if truth is None else second() if truth else first


def _or(first: Any, second: Callable[[], Any]) -> Any:
    truth = known(first)
    return te.any(first, second()) if truth is None else first if truth else second()


def _not(value: Any) -> Any:
    truth = known(value)
    return ~te.all(value) if truth is None else not truth


def _choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    truth = known(test)
    if truth is None:
        return te.if_then_else(test, then(), otherwise())
    return then() if truth else otherwise()


_LOGIC = {f"__script{function.__name__}": function for function in (_and, _or, _not, _choose)}


class _Logic(ast.NodeTransformer):
    """Python can't overload `and`, `or`, `not`, `a < b < c` and `x if c else y`."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        result, *others = map(self.visit, node.values)
        for other in others:
            result = _call("and" if isinstance(node.op, ast.And) else "or", result, other)
        assert isinstance(result, ast.expr)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _call("not", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call("choose", *map(self.visit, (node.test, node.body, node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        return self.visit(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for a, op, b in pairs]))


def _call(name: str, first: ast.expr, *lazy: ast.expr) -> ast.expr:
    nothing = ast.arguments([], [], None, [], [], None, [])
    delayed = [ast.Lambda(nothing, value) for value in lazy]
    return ast.Call(ast.Name(f"__script_{name}", ast.Load()), [first, *delayed], [])
