"""Statements are loops, conditions and stores, and a lowered `Function` is made of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from .buffer import Buffer
from .expr import TRUE, Address, Const, Expr, FromIndex, Load, Scalar, negate
from .index import Index, Var
from .node import Node, NodeT, cached_property, rewrite
from .recursion import recursion_limit


class LoopKind(StrEnum):
    SERIAL = "range"
    UNROLLED = "unrolled"
    # The iterations of these two are independent, and may run in any order or all at once.
    VECTORIZED = "vectorized"
    PARALLEL = "parallel"
    BOUND = "bound"  # to a GPU's block or thread index; lowering leaves no such `For`
    VIRTUAL = "vthread"  # its iterations are interleaved as if they were threads


class Stmt(Node):
    @cached_property
    def inner(self) -> tuple[Stmt, ...]:
        """These are the statements directly inside this one."""
        return tuple(part for part in self.children if isinstance(part, Stmt))

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        """These are the statement's own indices and values."""
        return tuple(part for part in self.children if not isinstance(part, Stmt))


class Block(Stmt):
    stmts: tuple[Stmt, ...]

    @classmethod
    def rebuild(cls, stmts: tuple[Stmt, ...], /) -> Stmt:
        return block(*stmts)


class For(Stmt):
    var: Var
    start: Index
    stop: Index
    kind: LoopKind
    body: Stmt

    @property
    def length(self) -> int | None:
        """This is the trip count if that is a constant, and otherwise None."""
        return (self.stop - self.start).value

    @classmethod
    def rebuild(cls, var: Var, start: Index, stop: Index, kind: LoopKind, body: Stmt, /) -> Stmt:
        return NOTHING if body is NOTHING else cls(var, start, stop, kind, body)

    def with_body(self, body: Stmt) -> Stmt:
        return self.rebuild(self.var, self.start, self.stop, self.kind, body)


class If(Stmt):
    condition: Expr
    then: Stmt
    otherwise: Stmt

    @classmethod
    def rebuild(cls, condition: Expr, then: Stmt, otherwise: Stmt, /) -> Stmt:
        return when(condition, then, otherwise)


class Store(Stmt):
    buffer: Buffer
    indices: tuple[Index, ...]
    value: Expr


class TupleStore(Stmt):
    """A TupleStore evaluates every value before it stores any, as a tuple's reduction needs."""

    stores: tuple[Store, ...]


class Allocate(Stmt):
    """An Allocate gives its body uninitialized memory, whose shape has no loop variable."""

    buffer: Buffer
    body: Stmt


class Prefetch(Stmt):
    """A Prefetch is a hint to fetch an element, which need not be in bounds."""

    buffer: Buffer
    indices: tuple[Index, ...]


class Require(Stmt):
    """A Require is an assertion on sizes, which fails the call before any work is done."""

    condition: Expr
    message: str


class Launch(Stmt):
    """A Launch is a GPU kernel. It has a variable and a length for each of `THREAD_TAGS`."""

    name: str
    threads: tuple[Var, ...]
    lengths: tuple[Index, ...]
    body: Stmt
    has_cluster: bool  # whether the blocks along blockIdx.x are one cluster
    is_script: bool  # whether a user wrote its statements, so that they may race

    @property
    def cluster(self) -> int:
        """This is the number of blocks in a cluster."""
        return self.lengths[0].const if self.has_cluster else 1

    def with_body(self, body: Stmt, lengths: tuple[Index, ...] | None = None) -> Launch:
        lengths = lengths or self.lengths
        return Launch(self.name, self.threads, lengths, body, self.has_cluster, self.is_script)


class Producer(Stmt):
    """A Producer fills shared buffers, and needs no barrier among its own accesses of them.

    It means just its body. One with several `stages` comes first in a loop, and pipelining runs it
    ahead of the rest. One that has TMA's loads is left for a producer warpgroup.
    """

    stages: int
    body: Stmt

    @classmethod
    def rebuild(cls, stages: int, body: Stmt, /) -> Stmt:
        return NOTHING if body is NOTHING else cls(stages, body)


class Barrier(Stmt):
    """A Barrier waits for the block's threads, and makes their shared-memory writes visible."""


class BufferArgument(Node):
    """A BufferArgument is a whole dense buffer that is passed to a host function."""

    start: Address
    shape: tuple[Index, ...]


class HostCall(Stmt):
    """A HostCall calls a registered Python function. A string argument is a constant's JSON."""

    name: str
    args: tuple[BufferArgument | Index | str, ...]


INDEPENDENT_KINDS = (LoopKind.VECTORIZED, LoopKind.PARALLEL)
THREAD_TAGS = tuple(f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "xyz")
NOTHING = Block(())
BARRIER = Barrier()


def block(*stmts: Stmt) -> Stmt:
    """Returns the statements in sequence, with nested blocks flattened."""
    flat: list[Stmt] = []
    for stmt in stmts:
        flat += stmt.stmts if isinstance(stmt, Block) else [stmt]
    return flat[0] if len(flat) == 1 else Block(tuple(flat))


def when(condition: Expr, then: Stmt, otherwise: Stmt = NOTHING) -> Stmt:
    """Returns an `If`, or just one branch where the other can't matter."""
    if isinstance(condition, Const):
        return then if condition is TRUE else otherwise
    if then is otherwise:
        return then
    if then is NOTHING:
        return If(negate(condition), otherwise, NOTHING)
    return If(condition, then, otherwise)


def assign(targets: Sequence[Load], values: Sequence[Expr]) -> Stmt:
    pairs = zip(targets, values, strict=True)
    stores = tuple(Store(to.buffer, to.indices, value) for to, value in pairs)
    return stores[0] if len(stores) == 1 else TupleStore(stores)


@dataclass(frozen=True)
class Function:
    """A Function is a lowered program. It prints as readable loops."""

    name: str
    # An integer scalar is a `FromIndex` of its variable, so that it can serve as a size.
    params: tuple[Buffer | Scalar | FromIndex, ...]
    sizes: tuple[Var, ...]
    body: Stmt
    # Remarks for the user on what the schedule asked for but didn't get.
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        from .printer import show_function

        with recursion_limit(self.name):
            return show_function(self)

    __repr__ = __str__


def replace_accesses(
    body: Stmt,
    element: Callable[[Buffer, Sequence[Index]], Load],
    applies: Callable[[Buffer], bool],
) -> Stmt:
    """Returns `body` with each access of a buffer that `applies` redirected to `element`."""

    def rule(node: Node) -> Node | None:
        if not (isinstance(node, Load | Store | Prefetch) and applies(node.buffer)):
            return None
        new = element(node.buffer, node.indices)
        return type(node)(new.buffer, new.indices, *node.fields[2:])

    return rewrite(body, rule)


def replace_buffers(root: NodeT, new: Mapping[Buffer, Buffer]) -> NodeT:
    """Returns `root` with buffers replaced by others of the same rank, in allocations too."""

    def rule(node: Node) -> Node | None:
        if isinstance(node, Load | Store | Allocate | Prefetch) and node.buffer in new:
            return type(node)(new[node.buffer], *node.fields[1:])
        return None

    return rewrite(root, rule)
