"""A builder makes nested IR from statements that are emitted one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from tensorc import dtypes, ir
from tensorc.dtypes import DTypeLike
from tensorc.errors import DefinitionError
from tensorc.te.expr import Expr, ExprLike, IndexLike, Shape, as_condition, as_index, convert
from tensorc.te.tensor import as_shape

from .buffers import BufferView
from .dtype_inference import LoopNest, Variables

T = TypeVar("T")

SCOPES = {"global": "global", "local": "local", "shared": "shared", "shared.dyn": "shared"}
# A loop, a condition or an allocation, whose body is whatever follows it in its scope.
Wrapper = Callable[[ir.Stmt], ir.Stmt]
# It opens a context in which an error is reported at some line of the script.
Line = Callable[[], AbstractContextManager[None]]

_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


class LoopVar(ir.Var):
    """A LoopVar is the variable of a script's loop, as opposed to that of a size."""


class _OpenIf(NamedTuple):
    """An _OpenIf is an `if` that an `else` may follow, while its scope has this many items."""

    scope: list[ir.Stmt | Wrapper]
    item_count: int
    condition: ir.Expr
    then: ir.Stmt


class Builder:
    """A Builder collects statements into loops, conditions and allocations."""

    def __init__(self, variables: Variables | None = None) -> None:
        self._variables = variables or Variables()
        self._scopes: list[list[ir.Stmt | Wrapper]] = [[]]
        self.loops: LoopNest = ()
        self._last_if: _OpenIf | None = None
        # These are for `check_lanes`, which needs the whole script.
        self.line: Line = nullcontext
        self.lines: dict[ir.Stmt, Line] = {}
        self.row_vectors: set[ir.Buffer] = set()
        self.column_loops: set[ir.Var] = set()

    @staticmethod
    def current() -> Builder:
        if (builder := _current.get()) is None:
            raise DefinitionError("this is a statement, which only a prim_func can have")
        return builder

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def finish(self) -> ir.Stmt:
        return _nest(self._scopes[0])

    def emit(self, stmt: ir.Stmt) -> None:
        self._scopes[-1].append(stmt)
        self.lines.setdefault(stmt, self.line)

    def wrap_rest(self, wrapper: Wrapper) -> None:
        """Makes the rest of the current scope the body of a statement."""
        self._scopes[-1].append(wrapper)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        outer = self.loops
        try:
            yield
        finally:
            items, self.loops = self._scopes.pop(), outer
        self._scopes[-1].append(_nest(items))

    def store(self, to: ir.Load, value: object) -> None:
        """Emits a store, converting the value to the element's dtype."""
        self.emit(ir.Store(to.buffer, to.indices, convert(value, to.dtype)))

    def allocate(
        self, shape: Shape, dtype: DTypeLike, scope: str = "global", name: str = "temp"
    ) -> BufferView:
        """Returns uninitialized memory that lasts for the rest of the current scope."""
        if scope not in SCOPES:
            raise DefinitionError(f"the scope {scope!r} isn't one of {', '.join(SCOPES)}")
        buffer = ir.Buffer(name, dtypes.canonical(dtype), as_shape(shape, name), SCOPES[scope])
        return BufferView(self.declare(buffer))

    def declare(self, buffer: ir.Buffer) -> ir.Buffer:
        """Allocates a buffer for the rest of the current scope, and returns it."""
        if any(ir.contains(length, LoopVar) for length in buffer.shape):
            raise DefinitionError(f"the shape of {buffer.name!r} can't depend on a loop's variable")
        self.wrap_rest(lambda rest: ir.Allocate(buffer, rest))
        return buffer

    def variable(self, value: object, name: str, is_annotated: bool = False) -> ir.Load:
        """Returns a new scalar in memory, which starts with this value."""
        dtype = self._variables.dtype_of_next(name, value)
        element = self.allocate((), dtype, "local", name).element(())
        self._variables.declare(name, element, value, is_annotated)
        self.assign(element, value)
        return element

    def assign(self, variable: ir.Load, value: object) -> None:
        self._variables.record(variable, value, self.loops)
        self.store(variable, value)

    def snapshot(self, value: T, name: str) -> T | Expr:
        """Returns the value as it is now, copied to a variable if a store could change it."""
        if not isinstance(value, Expr) or isinstance(node := value.as_node(), ir.Address):
            return value
        return Expr(self.variable(value, name)) if ir.contains(node, ir.Load) else value

    def start_loop(self, start: IndexLike, stop: IndexLike, kind: ir.LoopKind, name: str) -> Expr:
        """Opens a loop around the rest of the current scope, and returns its variable."""
        first = as_index(self.snapshot(start, name), "a loop's bound")
        last = as_index(self.snapshot(stop, name), "a loop's bound")
        var, length = LoopVar.new(name), last - first
        length = length if length.terms else ir.maximum(length, 0)
        self.loops += ((var, length.value),)
        self.wrap_rest(lambda rest: ir.For.rebuild(var, ir.ZERO, length, kind, rest))
        return Expr(ir.FromIndex(first + var, "int32"))

    def bind_thread(self, tag: str | None, start: IndexLike, stop: IndexLike) -> Expr:
        """Opens a loop that is bound to a thread index. Its variable is named for the index."""
        if isinstance(tag, str) and tag.startswith("vthread"):
            return self.start_loop(start, stop, ir.LoopKind.VIRTUAL, tag)
        if tag not in ir.THREAD_TAGS:
            raise DefinitionError(f"{tag!r} isn't one of {', '.join(ir.THREAD_TAGS)} or vthread")
        return self.start_loop(start, stop, ir.LoopKind.BOUND, tag)

    @contextmanager
    def when(self, condition: ExprLike) -> Iterator[None]:
        test = as_condition(condition)
        with self.scope():
            yield
        items = self._scopes[-1]
        then = _nest([items.pop()])
        items.append(ir.when(test, then))
        self._last_if = _OpenIf(items, len(items), test, then)

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        items, last = self._scopes[-1], self._last_if
        if last is None or last.scope is not items or last.item_count != len(items):
            raise DefinitionError("an else must come right after an if")
        with self.scope():
            yield
        other = _nest([items.pop()])
        items[-1], self._last_if = ir.when(last.condition, last.then, other), None

    def require(self, condition: ExprLike, message: str) -> None:
        """Emits an assertion. If it fails, so does the call, and the scope's rest is skipped."""
        test = as_condition(condition)
        is_about_sizes = not ir.contains(test, LoopVar, ir.Load, ir.Compare, ir.Scalar)
        if is_about_sizes and len(self._scopes) == 1:
            self.emit(ir.Require(test, message))  # which is checked before any work
            return
        test = ir.select(test, ir.TRUE, ir.Trap(message, "bool"))
        # The test is stored, since an `if` around nothing would be dropped.
        holds = self.variable(Expr(test), "holds")
        self.wrap_rest(lambda rest: ir.when(holds, rest))


def _nest(items: list[ir.Stmt | Wrapper]) -> ir.Stmt:
    rest: list[ir.Stmt] = []  # in reverse order
    for item in reversed(items):
        if isinstance(item, ir.Stmt):
            rest.append(item)
        else:
            rest = [item(ir.block(*reversed(rest)))]
    return ir.block(*reversed(rest))
