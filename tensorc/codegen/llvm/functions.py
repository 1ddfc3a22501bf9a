"""A CPU kernel is several functions: its entry, its body, and its parallel loops' tasks.

A body is a function of its own so that its buffers can be `noalias` parameters. Callers make that
true by copying any input that overlaps an output.
"""

from collections.abc import Hashable, Iterator

from tensorc import ir
from tensorc.lowering.arguments import Parameter
from tensorc.lowering.loop_utils import allocations
from tensorc.runtime.abi import OUT_OF_MEMORY

from .builder import VOID, FunctionBuilder, Module, Value, constant, i32, i64, memory_type
from .expressions import STATUS, Names, ValueEmitter
from .statements import StatementEmitter

ENTRY = "tensorc_kernel"
MAX_STACK_BUFFER_BYTES = 32 << 10
MAX_STACK_BYTES = 128 << 10
UNCHECKED_STACK_BYTES = 8 << 10  # Every thread has this much.
_KERNEL_SCRATCH, _TASK_SCRATCH = 0, 1


def generate(function: ir.Function, features: frozenset[str]) -> tuple[str, list[str]]:
    """Returns a module that defines `ENTRY` as an `Artifact` is called, and its error messages."""
    module, errors = Module(features), list[str]()
    code = FunctionBuilder(module)
    code.header = f"define i32 @{ENTRY}(ptr %words) nounwind"
    values = ValueEmitter(code, {STATUS: code.alloca("i32", 1)}, errors)
    values.fail(i32(0))
    for at, param in enumerate((*function.params, *function.sizes)):
        _read_word(values, code.offset(Value("%words", "ptr"), "i64", i64(at)), param)

    stmts = function.body.stmts if isinstance(function.body, ir.Block) else (function.body,)
    for stmt in stmts:
        if isinstance(stmt, ir.Require):
            _require(values, values.value(stmt.condition), stmt.message)
    _require_stack(values, function.body)
    work = ir.block(*[stmt for stmt in stmts if not isinstance(stmt, ir.Require)])
    _call_body(values, work, _KERNEL_SCRATCH)
    code.line(f"ret {code.load(values.names[STATUS], 'i32')}")
    return str(module), errors


def _require(values: ValueEmitter, condition: Value, message: str) -> None:
    code = values.code
    passed, failed = code.labels(2)
    code.branch(condition, passed, failed)
    code.start(failed)
    code.line(f"ret {values.error_code(message)}")
    code.start(passed)


def _require_stack(values: ValueEmitter, body: ir.Stmt) -> None:
    """Checks the caller's stack, which unlike those of the pool's threads may be too small."""
    sizes = [buffer.nbytes.value or 0 for buffer in allocations(body)]
    tiles = min(sum(n for n in sizes if n <= MAX_STACK_BUFFER_BYTES), 2 * MAX_STACK_BYTES)
    if tiles > UNCHECKED_STACK_BYTES:
        kib = (tiles >> 10) + 48  # and some for spilled registers and the C library
        room = values.code.call("tensorc_stack_room", [], i64(0))
        enough = values.code.binary("icmp uge", room, i64(kib << 10))
        _require(values, enough, f"its tiles need {kib} KiB of stack, which this thread lacks")


def _read_word(values: ValueEmitter, word: Value, param: Parameter | ir.Var) -> None:
    if isinstance(param, ir.Buffer):
        values.names[param] = values.code.load(word, "ptr")
    else:
        name = param.index if isinstance(param, ir.FromIndex) else param
        dtype = "int64" if isinstance(param, ir.Var) else param.dtype
        values.bind(name, values.code.load(word, memory_type(dtype)), dtype)


class _CpuEmitter(StatementEmitter):
    def parallel_loop(self, loop: ir.For) -> None:
        captured = _used_names(self, loop)
        closure = self.code.alloca("i64", len(captured))
        code = FunctionBuilder(self.code.module)
        params = "i64 %begin, i64 %end, ptr %closure"
        code.header = f"define internal void @{code.name}({params}) nounwind"
        begin, end = ir.Var.new("begin"), ir.Var.new("end")
        names: Names = {begin: Value("%begin", "i64"), end: Value("%end", "i64")}
        for at, (name, value) in enumerate(captured.items()):
            self.code.line(f"store {value}, {self.code.offset(closure, 'i64', i64(at))}")
            slot = code.offset(Value("%closure", "ptr"), "i64", i64(at))
            names[name] = code.load(slot, value.element, value.lanes)

        chunk = ir.For(loop.var, begin, end, ir.LoopKind.SERIAL, loop.body)
        _call_body(ValueEmitter(code, names, self.errors), chunk, _TASK_SCRATCH)
        code.line("ret void")
        bounds = self.index(loop.start), self.index(loop.stop)
        task = Value(f"@{code.name}", "ptr")
        self.code.call("tensorc_parallel_for", [task, closure, *bounds], VOID)


def _call_body(caller: ValueEmitter, body: ir.Stmt, scratch_level: int) -> None:
    """Emits `body` as a function, and calls it with the memory that it needs."""
    code = FunctionBuilder(caller.code.module)
    small, on_heap = _place_buffers(body)
    on_stack: Names = {one: code.alloca(memory_type(one.dtype), one.size.const) for one in small}

    def call(scratch: Names) -> None:
        args = _used_names(caller, body) | scratch
        params = {name: code.fresh(value.element) for name, value in args.items()}
        declared = ", ".join(
            f"ptr noalias {value.ref}" if isinstance(name, ir.Buffer) else str(value)
            for name, value in params.items()
        )
        code.header = f"define internal void @{code.name}({declared}) nounwind noinline"
        _CpuEmitter(code, params | on_stack, caller.errors).emit(body)
        code.line("ret void")
        caller.code.line(f"call void @{code.name}({', '.join(map(str, args.values()))})")

    if not on_heap:
        call({})
        return
    starts, total = _scratch_layout(caller, on_heap)
    # A host function may run another kernel on this thread, which would take the same scratch.
    needs_own_block = ir.contains(body, ir.HostCall)
    level = i32(scratch_level)
    acquire, first = (
        ("aligned_alloc", i64(64)) if needs_own_block else ("tensorc_scratch_acquire", level)
    )
    block = caller.code.call(acquire, [first, total], Value("", "ptr"))
    failed = caller.code.binary("icmp eq", block, Value("null", "ptr"))
    pointers: Names = {buffer: caller.code.offset(block, "i8", at) for buffer, at in starts.items()}
    caller.emit_if(failed, lambda: caller.fail(i32(OUT_OF_MEMORY)))
    caller.emit_if(caller.negated(failed), lambda: call(pointers))
    release, what = ("free", block) if needs_own_block else ("tensorc_scratch_release", level)
    caller.code.call(release, [what], VOID)


def _place_buffers(body: ir.Stmt) -> tuple[list[ir.Buffer], list[ir.Buffer]]:
    """Returns the buffers that go on this thread's stack, and those that go in its scratch."""
    on_stack, on_heap, room = [], [], MAX_STACK_BYTES
    for buffer in dict.fromkeys(_allocated(body)):
        nbytes = buffer.nbytes.value
        if nbytes is not None and nbytes <= min(room, MAX_STACK_BUFFER_BYTES):
            on_stack.append(buffer)
            room -= nbytes
        else:
            on_heap.append(buffer)
    return on_stack, on_heap


def scratch_needs(body: ir.Stmt) -> tuple[list[ir.Index], list[ir.Index]]:
    """Returns the bytes of scratch that a kernel's body asks for, and those that its tasks do."""

    def nbytes(stmt: ir.Stmt) -> ir.Index:
        return sum(map(_padded_bytes, _place_buffers(stmt)[1]), ir.ZERO)

    tasks = [loop.body for loop in ir.find(body, ir.For) if loop.kind is ir.LoopKind.PARALLEL]
    return [nbytes(body)], list(map(nbytes, tasks))


def _padded_bytes(buffer: ir.Buffer) -> ir.Index:
    return ir.ceildiv(buffer.nbytes, 64) * 64


def _scratch_layout(
    values: ValueEmitter, buffers: list[ir.Buffer]
) -> tuple[dict[ir.Buffer, Value], Value]:
    """Returns each buffer's offset in one block, and the block's size: -1 if that overflows."""
    code, starts, total = values.code, {}, ir.ZERO
    for buffer in buffers:
        starts[buffer] = values.index(total)
        total += _padded_bytes(buffer)

    # The same sum in floating point, which can't wrap.
    estimate = constant(0, "double")
    for buffer in buffers:
        for monomial, coefficient in (*buffer.nbytes.terms, ((), buffer.nbytes.const)):
            term = constant(coefficient, "double")
            for atom in monomial:
                factor = code.convert("sitofp", values.index(atom), "double")
                term = code.binary("fmul", term, factor)
            estimate = code.binary("fadd", estimate, term)
    fits = code.binary("fcmp olt", estimate, constant(2.0**60, "double"))
    return starts, code.select(fits, values.index(total), i64(-1))


def _allocated(stmt: ir.Stmt) -> Iterator[ir.Buffer]:
    """Yields the buffers that this thread allocates. A parallel loop's belong to its tasks."""
    if isinstance(stmt, ir.Allocate):
        yield stmt.buffer
    if not (isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.PARALLEL and stmt.length != 1):
        for inner in stmt.inner:
            if ir.Allocate in inner.kinds:
                yield from _allocated(inner)


def _used_names(values: ValueEmitter, stmt: ir.Stmt) -> Names:
    used: set[Hashable] = {STATUS}
    for node in ir.walk(stmt):
        if isinstance(node, ir.Var | ir.Scalar):
            used.add(node)
        elif isinstance(node, ir.Allocate):
            used |= node.buffer.size.vars
        elif isinstance(node, ir.Load | ir.Store | ir.Prefetch):
            used.add(node.buffer)
    return {name: value for name, value in values.names.items() if name in used}
