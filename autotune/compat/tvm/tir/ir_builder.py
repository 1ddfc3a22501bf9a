"""`ir_builder`: statements for `te.extern`, written with `with` blocks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tensorc import DefinitionError, ir, te
from tensorc.script.buffers import Buffer
from tensorc.script.builder import Builder
from tensorc.te.axis import ThreadAxis
from tensorc.te.expr import Expr, as_index

from ...missing import CompatError, not_supported
from .expr import as_length

_KINDS = {
    "serial": ir.LoopKind.SERIAL,
    "parallel": ir.LoopKind.PARALLEL,
    "vectorize": ir.LoopKind.VECTORIZED,
    "unroll": ir.LoopKind.UNROLLED,
}


class BufferVar:
    """Takes an index for each dimension, or one that counts through all the elements."""

    def __init__(self, builder: Builder, buffer: Buffer) -> None:
        self._builder, self._buffer = builder, buffer
        self.storage, self.dtype = buffer.storage, buffer.dtype
        self.shape = tuple(map(as_length, buffer.shape))

    def __getitem__(self, index: Any) -> Expr:
        return Expr(self._element(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._builder.store(self._element(index), value)

    def _element(self, index: Any) -> ir.Load:
        buffer = self._buffer
        if not isinstance(index, list | tuple) and len(buffer.lengths) != 1:
            buffer = buffer.reshaped((ir.product(buffer.lengths),))
        return buffer.element(index)


class IRBuilder:
    def __init__(self) -> None:
        self._builder = Builder()

    def get(self) -> ir.Stmt:
        return self._builder.finish()

    def emit(self, stmt: ir.Stmt) -> None:
        if not isinstance(stmt, ir.Stmt):
            raise DefinitionError(f"emit takes a statement, such as a call_packed, not `{stmt}`")
        self._builder.emit(stmt)

    def buffer_ptr(self, buf: te.Tensor, shape: Any = None) -> BufferVar:
        whole = Buffer(buf.buffer)
        view = whole if shape is None else whole.reshaped(tuple(map(as_index, shape)))
        return BufferVar(self._builder, view)

    def allocate(self, dtype: Any, shape: Any, name: str = "buf", scope: str = "") -> BufferVar:
        return BufferVar(
            self._builder, self._builder.allocate(shape, dtype, scope or "global", name)
        )

    @contextmanager
    def for_range(
        self,
        begin: Any,
        end: Any,
        name: str = "i",
        dtype: str = "int32",
        kind: str = "serial",
        for_type: str | None = None,
    ) -> Iterator[Expr]:
        if (kind := for_type or kind) not in _KINDS:
            raise DefinitionError(f"a loop's kind is one of {', '.join(_KINDS)}, not {kind!r}")
        with self._builder.scope():
            yield self._builder.start_loop(begin, end, _KINDS[kind], name).astype(dtype)

    def if_scope(self, cond: Any) -> AbstractContextManager[None]:
        return self._builder.when(cond)

    def else_scope(self) -> AbstractContextManager[None]:
        return self._builder.otherwise()

    def new_scope(self) -> AbstractContextManager[None]:
        return self._builder.scope()

    def let(self, var_name: str, value: Any) -> Any:
        return self._builder.frozen(value, var_name)

    def likely(self, expr: Any) -> Any:
        return expr

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """With "thread_extent", the rest of the scope runs in so many blocks or threads."""
        if attr_key not in ("thread_extent", "virtual_thread") or not isinstance(node, ThreadAxis):
            raise CompatError(not_supported(f"The attribute {attr_key}"))
        index = as_index(self._builder.bind_thread(node.tag, 0, value))
        self._builder.wrap_rest(lambda rest: ir.substitute(rest, {node.index: index}))

    def while_loop(self, condition: Any) -> None:
        raise CompatError(not_supported("A while loop"))


create = IRBuilder
