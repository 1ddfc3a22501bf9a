"""Evaluating a script's statements emits their IR into a builder.

Expressions are plain Python. Whatever is known now is computed now, so a condition on a closure's
value or a knob picks its branch at once.
"""

import ast
import operator
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from numbers import Real
from typing import Any

from tensorc import ir
from tensorc.errors import DefinitionError
from tensorc.te.expr import Expr, Operand

from .buffers import BufferView
from .builder import Builder
from .control import EnvThread, FunctionAttrs, Loops
from .declarations import Declaration, ScalarType
from .source import Source, static_truth

_AUGMENTED_OPS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.Pow: operator.pow,
}  # fmt: skip


class StatementEvaluator:
    """A StatementEvaluator runs the body of one script or macro, and tracks its names."""

    def __init__(self, source: Source, names: dict[str, object], builder: Builder) -> None:
        self._source, self._builder = source, builder
        self.names = names
        self.attrs: dict[str, object] = {}
        # The names that the script assigns to again: each is a scalar in memory.
        self._variables: dict[str, ir.Load] = {}
        self._remaining: Sequence[ast.stmt] = ()  # the rest of the current suite
        self._params = {a.arg for a in ast.walk(source.function.args) if isinstance(a, ast.arg)}
        # The names that the script has defined, and those of them from outside the current scope.
        self._defined = set(self._params)
        self._outer: frozenset[str] = frozenset()

    def run_function(self) -> None:
        body = self._source.function.body
        for name in sorted(self._params):
            self._introduce(name, self.names[name], body)
        self.run(body)

    def run(self, suite: Sequence[ast.stmt], after: Sequence[ast.stmt] = ()) -> None:
        """Runs the statements. Those `after` them are the rest of the same scope."""
        for at, node in enumerate(suite):
            self._remaining = [*suite[at + 1 :], *after]
            outer, self._builder.line = self._builder.line, partial(self._source.at, node)
            with self._source.at(node):
                self._statement(node)
            self._builder.line = outer

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._emit(_declared(self._value(value), "unnamed"))
            case ast.Assign(targets, value):
                result = self._value(value)
                if len(targets) > 1 or isinstance(targets[0], ast.Tuple | ast.List):
                    result = self._snapshot(result)  # as in `A[i], A[j] = A[j], A[i]`
                for target in targets:
                    self._check_rebinding(node, target)
                    self._assign(target, result)
            case ast.AnnAssign(target, annotation, value) if value:
                self._check_rebinding(node, target)
                kind, result = self._value(annotation), self._value(value)
                if isinstance(kind, ScalarType) and isinstance(target, ast.Name):
                    self._bind(target.id, _declared(kind(result), target.id), is_annotated=True)
                else:
                    self._assign(target, kind(result) if isinstance(kind, ScalarType) else result)
            case ast.AugAssign(target, op, value) if type(op) in _AUGMENTED_OPS:
                self._check_rebinding(node, target)
                result = _AUGMENTED_OPS[type(op)](self._value(target), self._value(value))
                self._assign(target, result)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.If():
                self._if(node)
            case ast.With():
                self._with(node)
            case ast.Assert(test, message):
                text = str(self._value(message)) if message else f"`{ast.unparse(test)}` is false"
                if (truth := static_truth(condition := self._value(test))) is False:
                    raise DefinitionError(text)
                if truth is None:
                    self._builder.require(condition, text)
            case ast.Pass():
                pass
            case ast.Return(None | ast.Constant(None)) if node is self._source.function.body[-1]:
                pass
            case _:
                raise DefinitionError(f"a script can't have `{ast.unparse(node).split()[0]}` here")

    def _value(self, node: ast.expr) -> Any:
        return self._source.evaluate(node, self.names)

    def _emit(self, value: object) -> None:
        if isinstance(value, ir.Stmt):
            self._builder.emit(value)
        elif isinstance(value, FunctionAttrs):
            self.attrs |= value
        elif isinstance(value, Loops | AbstractContextManager):
            raise DefinitionError("this does nothing by itself; it belongs after `for` or `with`")

    def _snapshot(self, value: object) -> object:
        if isinstance(value, list | tuple):
            make = getattr(value, "_make", type(value))  # a named tuple takes no iterable
            return make([self._snapshot(one) for one in value])
        return self._builder.snapshot(value, "held")

    def _check_rebinding(
        self, node: ast.Assign | ast.AnnAssign | ast.AugAssign, target: ast.expr
    ) -> None:
        """Refuses to carry anything but a number out of a loop or a branch."""
        # A call may declare a new buffer or thread index, which hides an outer one.
        free = Operand | Real | BufferView if isinstance(node.value, ast.Call) else Operand | Real
        for name in _stored_names(target):
            if _declares_axes(node):
                self._variables.pop(name, None)
            elif name in self._outer and not isinstance(self.names[name], free):
                raise DefinitionError(
                    f"{name} isn't a number, so a loop, a branch or a block can't change it"
                )

    def _assign(self, target: ast.expr, value: object) -> None:
        match target:
            case ast.Name(name):
                self._bind(name, _declared(value, name))
            case ast.Tuple(targets) | ast.List(targets):
                if not isinstance(value, Sequence) or len(value) != len(targets):
                    raise DefinitionError(f"expected {len(targets)} values, not `{value}`")
                for one, part in zip(targets, value, strict=True):
                    self._assign(one, part)
            case ast.Subscript(base) if isinstance(buffer := self._value(base), BufferView):
                element = self._value(target)
                if not isinstance(element, Expr):
                    raise DefinitionError(f"a slice of {buffer.name!r} can't be assigned; loop")
                load = element.as_node()
                assert isinstance(load, ir.Load)
                self._builder.store(load, value)
            case _:
                raise DefinitionError("a script can assign to names and to a buffer's elements")

    def _bind(self, name: str, value: object, is_annotated: bool = False) -> None:
        """Binds a name, to a variable in memory if an inner scope assigns to it later."""
        self._defined.add(name)
        is_number = isinstance(value, Operand | Real) and not isinstance(value, EnvThread)
        if variable := self._variables.get(name):
            self._builder.assign(variable, value)
        elif is_number and self._is_assigned_inside(name, self._remaining):
            self._variables[name] = self._builder.variable(value, name, is_annotated)
            self.names[name] = Expr(self._variables[name])
        elif isinstance(value, list | tuple):
            self.names[name] = self._snapshot(value)
        else:
            self.names[name] = self._builder.snapshot(value, name)

    def _is_assigned_inside(self, name: str, suite: Sequence[ast.stmt]) -> bool:
        """Returns whether a loop, a run-time branch or a block in the suite assigns to the name."""
        for stmt in suite:
            if hasattr(stmt, "body") and _assigns(stmt, name):
                if not (isinstance(stmt, ast.If) and self._is_constant(stmt.test)):
                    return True
                if self._is_assigned_inside(name, [*stmt.body, *stmt.orelse]):
                    return True
        return False

    def _is_constant(self, test: ast.expr) -> bool:
        """Returns whether the function's closure and globals alone decide the test."""
        own = self._params.union(_stored_names(self._source.function))
        used = [node.id for node in ast.walk(test) if isinstance(node, ast.Name)]
        return own.isdisjoint(used) and static_truth(self._value(test)) is not None

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Opens a scope. The names that are first defined inside it end with it."""
        saved = self.names, self._variables, self._defined, self._outer
        self._defined, self._outer = set(self._defined), frozenset(self._defined)
        self.names, self._variables = dict(self.names), dict(self._variables)
        with self._builder.scope():
            yield
        ended = self._defined - self._outer
        self.names, self._variables, self._defined, self._outer = saved
        for name in ended:
            self.names.pop(name, None)  # or a global of that name would stand in for it

    def _introduce(self, name: str, value: object, body: Sequence[ast.stmt]) -> None:
        """Defines a parameter, a loop's variable or a `with`'s name, hiding any outer one."""
        self._variables.pop(name, None)
        self._defined.add(name)
        self.names[name] = value
        if isinstance(value, Operand | Real) and self._is_assigned_inside(name, body):
            self._remaining = body
            self._bind(name, value)

    def _for(self, node: ast.For) -> None:
        loops = self._value(node.iter)
        targets = node.target.elts if isinstance(node.target, ast.Tuple) else [node.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if not isinstance(loops, Loops):
            raise DefinitionError("a loop runs over range, T.grid, T.parallel or their like")
        if not len(names) == len(targets) == len(loops.openers):
            raise DefinitionError(f"there are {len(loops.openers)} loops, and each needs a name")
        with self._scope():
            for name, opener in zip(names, loops.openers, strict=True):
                self._introduce(name, opener(name), node.body)
            self.run(node.body)

    def _if(self, node: ast.If) -> None:
        condition = self._value(node.test)
        if (truth := static_truth(condition)) is not None:
            # The branch opens no scope, so the names that it defines outlast it.
            self.run(node.body if truth else node.orelse, after=self._remaining)
            return
        with self._builder.when(condition), self._scope():
            self.run(node.body)
        with self._builder.otherwise(), self._scope():
            self.run(node.orelse)

    def _with(self, node: ast.With) -> None:
        with self._scope(), ExitStack() as stack:
            for item in node.items:
                name = item.optional_vars.id if isinstance(item.optional_vars, ast.Name) else ""
                value = _declared(self._value(item.context_expr), name or "unnamed")
                if isinstance(value, AbstractContextManager):
                    value = stack.enter_context(value)
                if name:
                    self._introduce(name, value, node.body)
            self.run(node.body)


def _declared(value: object, name: str) -> object:
    return value.named(name) if isinstance(value, Declaration) else value


def _assigns(stmt: ast.stmt, name: str) -> bool:
    targets = [
        target
        for node in ast.walk(stmt)
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and not _declares_axes(node)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    return any(name in _stored_names(target) for target in targets)


def _stored_names(root: ast.AST) -> list[str]:
    names = [node for node in ast.walk(root) if isinstance(node, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _declares_axes(node: ast.stmt) -> bool:
    """Returns whether this declares a block's axes, which hide outer names."""
    match node:
        case ast.Assign(value=ast.Call(func=ast.Attribute(value=owner))):
            return ast.unparse(owner).rpartition(".")[2] == "axis"
    return False
