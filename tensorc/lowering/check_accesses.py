"""Makes sure that no read or write of given statements can leave its buffer.

What can't be proved is checked where it happens: the access is skipped, and the call fails.
"""

from .. import ir
from ..arith.facts import Facts
from ..arith.loads import rewrite_loads
from ..ir.node import N
from .program import Program
from .walking import descend


def check_accesses(program: Program, name: str, body: ir.Stmt) -> ir.Stmt:
    def doubts(access: ir.Load | ir.Store, facts: Facts) -> ir.Expr:
        pairs = zip(access.indices, program.shape(access.buffer), strict=True)
        tests = [test for pair in pairs for test in ir.conjuncts(ir.within(*pair))]
        return ir.all_of(*[test for test in tests if not facts.proves(test)])

    def trap(verb: str, access: ir.Load | ir.Store, dtype: str) -> ir.Expr:
        buffer, element = access.buffer, ir.Load(access.buffer, access.indices)
        # An index that is itself a checked read would quote that check's message.
        shown = f"{buffer.name}[...]" if ir.contains(element, ir.Trap) else element
        return ir.Trap(f"{name!r} {verb} `{shown}` outside its shape {list(buffer.shape)}", dtype)

    def check_load(load: ir.Load, facts: Facts, _: bool) -> ir.Expr:
        if isinstance(load, ir.Address):
            return load
        return ir.select(doubts(load, facts), load, trap("reads", load, load.dtype))

    def own_parts_checked(stmt: N, facts: Facts) -> N:
        def check(part: ir.Node) -> ir.Node:
            return part if isinstance(part, ir.Stmt) else rewrite_loads(part, facts, check_load)

        checked: N = stmt.map(check)
        return checked

    def visit(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
        stmt = own_parts_checked(descend(stmt, facts, visit), facts)
        if not isinstance(stmt, ir.Store):
            return stmt
        return ir.when(ir.select(doubts(stmt, facts), ir.TRUE, trap("writes", stmt, "bool")), stmt)

    for allocation in ir.find(body, ir.Allocate):
        buffer = allocation.buffer
        for length in buffer.shape:
            program.require(ir.non_negative(length), f"a length of {buffer.name!r} is negative")
    return visit(body, program.facts)
