"""A KernelRenderer renders one kernel's parameters and statements in C."""

import math
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from tensorc import dtypes, ir
from tensorc.codegen.launch_planning import STATUS, KernelParam, KernelParams, mapped_copies
from tensorc.lowering.gpu import shared_layout

from .expressions import ValueRenderer
from .instructions import render_instruction

MAX_BLOCKS = 2**31 - 1
TENSOR_MAP = "const __grid_constant__ tc_tensor_map {}"


class KernelRenderer(ValueRenderer):
    def render(self, symbol: str, args: KernelParams, sizes: Collection[ir.Var]) -> str:
        launch, dialect = self.launch, self.dialect
        params = [self._param(param, kind, sizes) for param, (_, kind) in args.items()]
        params += [TENSOR_MAP.format(self.tensor_map(copy)) for copy in mapped_copies(launch)]
        block = [length.const for length in launch.lengths[3:]]
        header = dialect.kernel.format(
            name=symbol,
            params=", ".join(params),
            block=", ".join(map(str, block)),
            # With one block to a multiprocessor, ptxas knows the registers that there are to trade.
            bounds=f"{math.prod(block)}{', 1' if ir.SetMaxRegisters in launch.kinds else ''}",
            cluster=f"__cluster_dims__({launch.cluster}, 1, 1) " if launch.cluster > 1 else "",
        )
        with self.braces(header):
            spellings = zip(launch.threads, launch.lengths, dialect.thread_indices, strict=True)
            for var, length, spelling in spellings:
                self.ranges.bind(var, 0, min(self.ranges.of(length)[1], MAX_BLOCKS) - 1)
                if var in launch.body.vars:
                    self.line(f"const int {self.name(var, var.name)} = {spelling};")
            for buffer, start in shared_layout(launch)[0].items():
                self._declare(dialect.shared_array, buffer, start)
            for copy in mapped_copies(launch):
                if not any(length.vars for length in copy.tensor_map.shape):  # else it may be zeros
                    self.line(f"tc_prefetch_tensor_map(&{self.tensor_map(copy)});")
            with self.hoisting([*launch.threads, *[v for v in args if isinstance(v, ir.Var)]]):
                self._statement(launch.body)
        return "\n".join(self.lines) + "\n"

    def _param(self, param: KernelParam, kind: str, sizes: Collection[ir.Var]) -> str:
        if isinstance(param, str):
            return self.dialect.pointer.format(type="int", name=STATUS)
        name = self.name(param, param.name)
        if isinstance(param, ir.Buffer):
            const = "" if param in self.written else "const "
            return self.dialect.pointer.format(type=const + self.types[param.dtype], name=name)
        if isinstance(param, ir.Var):
            low, high = dtypes.integer_range(kind)
            self.ranges.bind(param, 0 if param in sizes else low, high)
            if dtypes.bits(kind) < dtypes.bits(self.index_type(param)):
                self.widened.add(param)
        return f"const {self.types[kind]} {name}"

    def _declare(self, pattern: str, buffer: ir.Buffer, start: int = 0) -> None:
        name, kind = self.name(buffer, buffer.name), self.types[buffer.dtype]
        count = max(1, buffer.size.const)
        self.line(pattern.format(type=kind, name=name, count=count, start=start))

    def _statement(self, stmt: ir.Stmt) -> None:
        self.start_statement(*stmt.operands)
        match stmt:
            case ir.Block(stmts):
                for inner in stmts:
                    self._statement(inner)
            case ir.For():
                self._loop(stmt)
            case ir.If(condition, ir.MbarrierArrive() as arrive, ir.NOTHING):
                render_instruction(self, arrive, condition)
            case ir.If(condition, then, otherwise):
                with self.braces(f"if ({self.value(condition)})"):
                    self._branch(then)
                if otherwise is not ir.NOTHING:
                    with self.braces("else"):
                        self._branch(otherwise)
            case ir.Store(_, _, value):
                self.line(f"{self.element(stmt)} = {self.value(value)};")
            case ir.TupleStore(stores):
                self.start_statement(stmt)
                held = [self.temporary(s.value.dtype, self.value(s.value)) for s in stores]
                for store, name in zip(stores, held, strict=True):
                    self.line(f"{self.element(store)} = {name};")
            case ir.Allocate(buffer, body) if buffer.scope == "shared":
                self._statement(body)  # declared at the kernel's start
            case ir.Allocate(buffer, body):
                with self.braces():
                    self._declare(self.dialect.local_array, buffer)
                    self._statement(body)
            case ir.Barrier():
                self.line(self.dialect.barrier)
            case ir.Copy(to, source, count, False):
                ends = {"to": self.value(to), "source": self.value(source)}
                self.line(self.dialect.copy.format(count=count, **ends))
            case ir.Instruction():
                render_instruction(self, stmt)
            case _:
                raise AssertionError(f"no code for {stmt}")

    def _branch(self, body: ir.Stmt) -> None:
        self._statement(body)
        if self.dialect.closes_branches and ir.Barrier in body.kinds:
            self.line(self.dialect.barrier)

    def _loop(self, loop: ir.For) -> None:
        start, stop = self.index(loop.start), self.index(loop.stop)
        # The counter ends one past its last value.
        low, high = self.ranges.of(loop.start), self.ranges.of(loop.stop)
        self.ranges.bind(loop.var, low[0], max(low[1], high[1]))
        kind, name = self.dialect.types[self.index_type(loop.var)], self.index(loop.var)
        scope: AbstractContextManager[None] = nullcontext()
        if loop.kind is ir.LoopKind.UNROLLED:
            self.line("#pragma unroll")
        elif ir.contains(loop.body, ir.For):
            self.line("#pragma unroll 1")  # only a plain innermost loop is left to the compiler
            scope = self.hoisting([loop.var])
        with self.braces(f"for ({kind} {name} = {start}; {name} < {stop}; ++{name})"), scope:
            self._statement(loop.body)
