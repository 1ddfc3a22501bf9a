"""These are a script's control statements: loops, blocks and thread bindings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

from tensorc import ir
from tensorc.errors import DefinitionError
from tensorc.te.expr import Expr, ExprLike, IndexLike, Operand, as_condition, as_index, binary

from .builder import Builder
from .producers import with_producer

T = TypeVar("T")


@dataclass(frozen=True)
class Loops:
    """Loops are what a `for` runs over. An opener takes a variable's name, and starts its loop."""

    openers: Sequence[Callable[[str], Expr]]

    def __iter__(self) -> Iterator[Any]:
        raise DefinitionError("only a prim_func or a macro can run this loop")


def serial(
    start: IndexLike, stop: IndexLike | None = None, step: int = 1, *, annotations: object = None
) -> Loops:
    """Returns a sequential loop, as `range` does in a script.

    Args:
        start: The first value, or with no `stop`, the number of iterations.
        stop: The value that ends the loop, and is excluded.
        step: A constant other than 0.
        annotations: TVM's loop annotations, which are ignored.
    """
    return _loop(ir.LoopKind.SERIAL, start, stop, step)


def parallel(
    start: IndexLike, stop: IndexLike | None = None, step: int = 1, *, annotations: object = None
) -> Loops:
    """Returns a loop like `serial`, whose independent iterations the CPU's threads share."""
    return _loop(ir.LoopKind.PARALLEL, start, stop, step)


def vectorized(
    start: IndexLike, stop: IndexLike | None = None, step: int = 1, *, annotations: object = None
) -> Loops:
    """Returns a loop like `serial`, whose independent iterations run in vector instructions."""
    return _loop(ir.LoopKind.VECTORIZED, start, stop, step)


def unroll(
    start: IndexLike, stop: IndexLike | None = None, step: int = 1, *, annotations: object = None
) -> Loops:
    """Returns a loop like `serial`, which is unrolled if its length is a constant."""
    return _loop(ir.LoopKind.UNROLLED, start, stop, step)


def pipelined(
    start: IndexLike, stop: IndexLike | None = None, step: int = 1, *, stages: int = 2
) -> Loops:
    """Returns a loop like `serial`, in which a GPU fills shared buffers ahead of their use.

    The body allocates those buffers, and its first statements fill them. From sm_80, plain copies
    use `cp.async`. On a CPU it is an ordinary loop.

    Args:
        start: The first value, or with no `stop`, the number of iterations.
        stop: The value that ends the loop, and is excluded.
        step: A constant other than 0.
        stages: The number of copies of each buffer. They are filled `stages - 1` steps ahead.
    """
    if not isinstance(stages, Integral) or stages < 1:
        raise DefinitionError(f"stages must be a constant of 1 or more, not `{stages}`")
    (open_serial,) = serial(start, stop, step).openers

    def open_loop(name: str) -> Expr:
        value = open_serial(name)
        Builder.current().wrap_rest(partial(with_producer, int(stages)))
        return value

    return Loops([open_loop])


def _loop(kind: ir.LoopKind, start: IndexLike, stop: IndexLike | None, step: int) -> Loops:
    first, last = (0, start) if stop is None else (start, stop)
    stride = as_index(step, "a loop's step").value
    if not stride:
        raise DefinitionError(f"a loop's step must be a constant other than 0, not `{step}`")

    def open_loop(name: str) -> Expr:
        builder = Builder.current()
        if stride == 1:
            return builder.start_loop(first, last, kind, name)
        origin = builder.snapshot(first, name)
        count = -binary("//", origin - last, stride)
        return binary("+", origin, builder.start_loop(0, count, kind, name) * stride)

    return Loops([open_loop])


def grid(*lengths: IndexLike) -> Loops:
    """Returns nested sequential loops of these `lengths`, as in `for i, j in T.grid(M, N)`."""
    return Loops([opener for length in lengths for opener in serial(length).openers])


def thread_binding(
    start: IndexLike,
    stop: IndexLike | str | None = None,
    thread: str | None = None,
    *,
    annotations: object = None,
) -> Loops:
    """Returns a loop that gives each iteration to one block or thread of a GPU.

    Args:
        start: The first value, or with no `stop`, the number of iterations.
        stop: The value that ends the loop, and is excluded. The tag may stand here instead.
        thread: The tag of the index, such as `"blockIdx.x"`, `"threadIdx.y"` or `"vthread"`.
        annotations: TVM's loop annotations, which are ignored.
    """
    if isinstance(stop, str):
        stop, thread = None, stop
    first, last = (0, start) if stop is None else (start, stop)
    return Loops([lambda _: Builder.current().bind_thread(thread, first, last)])


class EnvThread(Operand):
    """An EnvThread is a thread index, which has a value once it is launched."""

    dtype = "int32"

    def __init__(self, tag: str) -> None:
        self.tag = tag
        self.value: Expr | None = None

    def as_node(self) -> ir.Expr:
        if self.value is None:
            raise DefinitionError(f"{self.tag} is used before launch_thread gives it a length")
        return self.value.as_node()


def env_thread(tag: str, dtype: str = "int32") -> EnvThread:
    """Returns the GPU index with a `tag` such as `"threadIdx.x"`, for `launch_thread`.

    TVM's `dtype` is ignored.
    """
    return EnvThread(tag)


def launch_thread(thread: EnvThread | str, length: IndexLike) -> Expr:
    """Runs the rest of the scope, or a `with`'s body, in many threads, and returns their index.

    Args:
        thread: An `env_thread`, or a tag such as `"blockIdx.x"`.
        length: The number of threads or blocks.
    """
    tag = thread.tag if isinstance(thread, EnvThread) else thread
    index = Builder.current().bind_thread(tag, 0, length)
    if isinstance(thread, EnvThread):
        thread.value = index
    return index


def storage_sync(scope: str = "shared") -> ir.Stmt:
    """Returns a barrier for a block's threads. Those that shared memory needs are automatic.

    Args:
        scope: `"shared"`, `"shared.dyn"` or `"warp"`, which all mean the same.
    """
    if scope not in ("shared", "shared.dyn", "warp"):
        raise DefinitionError(f"only a block's threads can wait for each other, not {scope!r}")
    return ir.BARRIER


# The conditions that each reduction axis of the innermost block is at its start.
_block: ContextVar[list[ir.Expr] | None] = ContextVar("block", default=None)


@contextmanager
def block(name: str = "", no_realize: bool = False) -> Iterator[None]:
    """Opens a TVM-style block, for `T.axis`, `T.init` and `T.where`. Its arguments are ignored."""
    token = _block.set([])
    try:
        yield
    finally:
        _block.reset(token)


@contextmanager
def init() -> Iterator[None]:
    """Opens the statements that run when each of the block's reduction axes is at its start."""
    with Builder.current().when(Expr(ir.all_of(*_init_conditions("init")))):
        yield


def where(condition: ExprLike) -> None:
    """Makes the rest of the block run only where `condition` holds."""
    test = as_condition(condition)
    Builder.current().wrap_rest(lambda rest: ir.when(test, rest))


class axis:
    """These functions declare a block's axes.

    An axis stands for its `value`, an expression of the enclosing loops, as an integer of `dtype`.
    Its `domain` is an extent or a `(start, stop)`, of which only a reduction's start matters.
    """

    @staticmethod
    def spatial(domain: object, value: IndexLike, dtype: str = "int32") -> Expr:
        """Returns a spatial axis."""
        _init_conditions("an axis")
        return Expr(ir.FromIndex(as_index(value, "an axis"), dtype))

    @staticmethod
    def reduce(domain: object, value: IndexLike, dtype: str = "int32") -> Expr:
        """Returns a reduction axis. `T.init` runs where each of these is at its start."""
        start = domain[0] if isinstance(domain, Sequence) else 0
        _init_conditions("an axis").append(ir.equal(as_index(value), as_index(start)))
        return axis.spatial(domain, value, dtype)

    @staticmethod
    def remap(kinds: str, values: Sequence[IndexLike], dtype: str = "int32") -> Any:
        """Returns an axis for each of several loops, as in `T.axis.remap("SSR", [i, j, k])`.

        `kinds` has a letter for each of the `values`: S for spatial, or R for a reduction.
        """
        if len(kinds) != len(values) or set(kinds) - set("SR"):
            raise DefinitionError(f"remap needs S or R for each of {len(values)} loops: {kinds!r}")
        found = []
        for kind, value in zip(kinds, values, strict=True):
            # A loop's variable is its start plus a counter, which is the newest variable.
            index = as_index(value, "an axis")
            counter = max(index.vars, key=lambda var: var.serial, default=None)
            start = ir.substitute(index, {counter: ir.ZERO}) if counter else index
            make = axis.reduce if kind == "R" else axis.spatial
            found.append(make((Expr(ir.FromIndex(start, dtype)), None), value, dtype))
        return found if len(found) > 1 else found[0]

    S = opaque = scan = spatial  # TVM's other names
    R = reduce


def _init_conditions(what: str) -> list[ir.Expr]:
    if (conditions := _block.get()) is None:
        raise DefinitionError(f"{what} belongs inside `with T.block():`")
    return conditions


def reads(*_: object, **__: object) -> None:
    """Accepts the regions that a block reads, and ignores them, since the compiler infers them."""


writes = reads
"""This accepts the regions that a block writes, and ignores them as `reads` does."""


def evaluate(value: T) -> T:
    """Returns `value`. In a script, any expression on a line of its own is a statement."""
    return value


class FunctionAttrs(dict[str, object]):
    """This type marks a dictionary as the attributes of the function being parsed."""


def func_attr(attrs: Mapping[str, object]) -> FunctionAttrs:
    """Sets these `attrs` on the function. `"global_symbol"` renames it."""
    return FunctionAttrs(attrs)
