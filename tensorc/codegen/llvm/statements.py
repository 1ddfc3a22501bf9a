"""Emits statements."""

from collections.abc import Callable
from functools import partial

from ... import ir
from . import memory
from .builder import i64
from .host_calls import call_host
from .values import ValueEmitter


class StatementEmitter:
    def __init__(
        self, values: ValueEmitter, run_in_parallel: Callable[[ValueEmitter, ir.For], None]
    ) -> None:
        self.values, self.code, self._run_in_parallel = values, values.code, run_in_parallel

    def emit(self, stmt: ir.Stmt) -> None:
        values = self.values
        values.fresh = {}
        match stmt:
            case ir.Block(stmts):
                for inner in stmts:
                    self.emit(inner)
            case ir.Store():
                memory.store(values, stmt, values.value(stmt.value))
            case ir.StoreTogether(stores):
                for store, value in [(store, values.value(store.value)) for store in stores]:
                    memory.store(values, store, value)
            case ir.For(var, start, _, _, body) if stmt.length == 1:
                self.emit(ir.substitute(body, {var: start}))
            case ir.For(kind=ir.LoopKind.VECTORIZED):
                with values.scope():
                    values.vector_loop = stmt
                    self.emit(stmt.body)
            case ir.For(kind=ir.LoopKind.PARALLEL):
                self._run_in_parallel(values, stmt)
            case ir.For():
                self._loop(stmt)
            case ir.If():
                self._branch(stmt)
            case ir.Allocate(_, body):
                self.emit(body)  # the function has set the memory aside already
            case ir.Prefetch():
                memory.prefetch(values, stmt)
            case ir.HostCall():
                call_host(values, stmt)
            case _:
                raise AssertionError(f"no code for {stmt}")

    def loop_hint(self, loop: ir.For) -> str | None:
        """LLVM may vectorize a plain innermost loop, but a scheduled one stays as it is written."""
        is_plain = not self.values.vector_loop and isinstance(loop.body, ir.Store | ir.If)
        is_plain = is_plain and not ir.contains(loop.body, ir.For, ir.Block)
        return None if is_plain else self.code.module.loop_left_alone()

    def _branch(self, stmt: ir.If) -> None:
        values, code = self.values, self.code
        condition = values.value(stmt.condition)
        if condition.lanes > 1:
            values.only_if(condition, partial(self.emit, stmt.then))
            if stmt.otherwise is not ir.NOTHING:
                values.only_if(values.negated(condition), partial(self.emit, stmt.otherwise))
            return
        then, otherwise, after = code.labels(3)
        code.branch(condition, then, otherwise)
        for label, side in ((then, stmt.then), (otherwise, stmt.otherwise)):
            code.start(label)
            with values.scope():
                self.emit(side)
            code.jump(after)
        code.start(after)

    def _loop(self, loop: ir.For) -> None:
        values, code = self.values, self.code
        start, stop = values.index(loop.start), values.index(loop.stop)
        body, latch, after = code.labels(3)
        before, following = code.block, code.fresh("i64")
        code.branch(code.binary("icmp slt", start, stop), body, after)
        code.start(body)
        counter = code.emit(f"phi i64 [{start.ref}, %{before}], [{following.ref}, %{latch}]", "i64")
        with values.scope():
            values.names[loop.var] = counter
            self.emit(loop.body)
        code.jump(latch)
        code.start(latch)
        code.line(f"{following.ref} = add nsw {counter}, {i64(1).ref}")
        hint = f", !llvm.loop {name}" if (name := self.loop_hint(loop)) else ""
        again = code.binary("icmp slt", following, stop)
        code.line(f"br {again}, label %{body}, label %{after}{hint}")
        code.start(after)
