"""An extern stage, which was given as statements, is checked and given its storage."""

from dataclasses import replace

from tensorc import ir
from tensorc.arith.facts import Facts
from tensorc.arith.simplify import rewrite_loads
from tensorc.errors import ScheduleError
from tensorc.lowering.emit.instructions import spans
from tensorc.lowering.emit.storage import Storage
from tensorc.lowering.loop_utils import allocations, descend, rewrite_each
from tensorc.lowering.program import Program, Requirements
from tensorc.lowering.schedule.check_bounds import out_of_bounds_message
from tensorc.te.extern import ExternOp

from .launches import PRIVATE_SCOPES, make_launches


def emit_extern(op: ExternOp, storage: Storage, requirements: Requirements) -> ir.Stmt:
    program = storage.program
    fixed = {own: _for_target(op.name, own, program) for own in allocations(op.body)}
    body = ir.replace_buffers(ir.substitute(op.body, program.fixed), fixed)
    for one in ir.find(body, ir.Require):
        requirements.add(one.condition, one.message)
    body = rewrite_each(body, lambda _: ir.NOTHING, ir.Require)
    body = rewrite_each(
        body, lambda x: None if program.gpu and x.stages > 1 else x.body, ir.Producer
    )
    _check_independence(op.name, body)
    body = _check_bounds(requirements, op.name, body)
    for call in ir.find(body, ir.BufferArgument):
        storage.check_dense(call.start.buffer, op.name)
    body = ir.replace_accesses(body, storage.element, storage.is_tensor)
    if program.gpu:
        return make_launches(op.name, body)
    for loop in ir.find(body, ir.For):
        if loop.kind is ir.LoopKind.BOUND:
            raise ScheduleError(f"{op.name!r} binds {loop.var.name}, but the target is a CPU")
        if loop.kind in ir.INDEPENDENT_KINDS and ir.contains(loop, ir.HostCall):
            raise ScheduleError(f"{op.name!r} calls a host function in a {loop.kind} loop")
    return rewrite_each(body, lambda _: ir.NOTHING, ir.Barrier)


def _for_target(name: str, buffer: ir.Buffer, program: Program) -> ir.Buffer:
    """Returns one of an extern's own buffers, whose shape no substitution reaches."""
    gpu = program.gpu
    if buffer.scope in ir.FRAGMENT_SCOPES and not (gpu and gpu.capability >= ir.AMPERE):
        raise ScheduleError(
            f"{name!r} has the fragment {buffer.name!r}, and tensor cores need CUDA at "
            f"sm_{ir.AMPERE} or later, not {str(program.target)!r}"
        )
    return replace(
        buffer, shape=program.shape(buffer), layout=buffer.layout if gpu else ir.ROW_MAJOR
    )


def _check_independence(name: str, body: ir.Stmt) -> None:
    """Refuses a parallel, vectorized or bound loop whose iterations all update one element."""
    for loop in ir.find(body, ir.For):
        if loop.kind in (*ir.INDEPENDENT_KINDS, ir.LoopKind.BOUND) and loop.length != 1:
            own = allocations(loop.body)
            for store in _invariant_stores(loop.body, loop.var):
                # Each thread has local memory of its own, and each block shared memory.
                scopes = PRIVATE_SCOPES + (("shared",) if loop.var.name.startswith("block") else ())
                is_private = loop.kind is ir.LoopKind.BOUND and store.buffer.scope in scopes
                element = ir.Load(store.buffer, store.indices)
                if store.buffer not in own and not is_private and element in ir.walk(store.value):
                    raise ScheduleError(
                        f"in {name!r}, every step of the {loop.kind} loop {loop.var.name} updates "
                        f"`{element}`, so they depend on each other; give each its own element"
                    )


def _invariant_stores(stmt: ir.Stmt, var: ir.Var) -> list[ir.Store]:
    """Returns the stores whose element, and whether they run, doesn't depend on the variable."""
    if isinstance(stmt, ir.Store):
        is_same = not any(var in at.vars or ir.contains(at, ir.FromValue) for at in stmt.indices)
        return [stmt] if is_same else []
    if isinstance(stmt, ir.If) and (var in stmt.condition.vars or ir.Load in stmt.condition.kinds):
        return []
    return [store for inner in stmt.inner for store in _invariant_stores(inner, var)]


def _check_bounds(requirements: Requirements, name: str, body: ir.Stmt) -> ir.Stmt:
    """Guards each access that can't be proved safe: it is then skipped, and the call fails."""

    def checked(verb: str, element: ir.Load, facts: Facts, value: ir.Expr) -> ir.Expr:
        """Returns `value` where the element is in bounds, and a trap elsewhere."""
        pairs = zip(element.indices, requirements.program.shape(element.buffer), strict=True)
        tests = [test for pair in pairs for test in ir.conjuncts(ir.within(*pair))]
        unproved = ir.all_of(*[test for test in tests if not facts.proves(test)])
        trap = ir.Trap(out_of_bounds_message(name, verb, element), value.dtype)
        return ir.select(unproved, value, trap)

    def check_load(load: ir.Load, facts: Facts, _: bool) -> ir.Expr:
        return load if isinstance(load, ir.Address) else checked("reads", load, facts, load)

    def in_lane(address: ir.Address, lane: int) -> ir.Load:
        """Returns one lane's element. The whole warp checks the first's and the last's."""
        lanes = {var: ir.as_index(lane) for var in address.vars if var.name == "threadIdx.x"}
        return ir.substitute(ir.Load(address.buffer, address.indices), lanes)

    def visit(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
        def check_operand(part: ir.Node) -> ir.Node:
            return part if isinstance(part, ir.Stmt) else rewrite_loads(part, facts, check_load)

        new: ir.Stmt = descend(stmt, facts, visit).map(check_operand)
        if isinstance(new, ir.Instruction):
            tests = [
                checked("writes" if first in new.writes else "reads", end, facts, ir.TRUE)
                for first, last in spans(new)
                for end in (in_lane(first, 0), in_lane(last, ir.WARP_SIZE - 1))
            ]
            return ir.when(ir.all_of(*tests), new)
        if not isinstance(new, ir.Store):
            return new
        return ir.when(checked("writes", ir.Load(new.buffer, new.indices), facts, ir.TRUE), new)

    for buffer in allocations(body):
        for length in buffer.shape:
            requirements.add(ir.non_negative(length), f"a length of {buffer.name!r} is negative")
    return visit(body, requirements.facts)
