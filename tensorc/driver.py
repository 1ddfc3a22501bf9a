"""The driver takes a schedule through lowering and code generation to a kernel."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

from . import ir
from .arith.facts import Facts
from .codegen.backends import generate_code
from .codegen.code import Code
from .errors import DefinitionError, ScheduleError
from .lowering.arguments import read_arguments
from .lowering.loop_program import LoopProgram
from .lowering.pipeline import is_traced, lower_schedule, prepare_for_codegen
from .lowering.prepare.strides import may_be_strided, stride_parameters
from .runtime import Kernel, load
from .runtime.abi import Artifact, Signature
from .runtime.views import Positions
from .schedule_cache import ScheduleCacheEntry
from .support import COMPILE_LOCK, cached_bytes
from .target import Target
from .te.expr import Var
from .te.prim_func import PrimFunc
from .te.schedule import Schedule, check_nesting
from .te.tensor import Tensor

__all__ = ["Compilation", "build", "lower"]


def lower(
    schedule: Schedule | PrimFunc,
    args: Sequence[Tensor | Var] | None = None,
    target: str | Target | None = None,
    name: str | None = None,
    *,
    fast_math: bool = False,
) -> ir.Function:
    """Lowers a schedule to loops, without compiling it.

    Args:
        schedule: The result of `te.create_schedule`, or a `prim_func`.
        args: The tensors and scalars that the function takes, in order, outputs included. A
            `prim_func` has its own.
        target: What to compile for, such as `"cpu"` or `"cuda"`. The default is the current target.
        name: The function's name. The default is a `prim_func`'s own, or else `"main"`.
        fast_math: Whether a GPU may use its quicker and less exact float32 functions.

    Returns:
        A function that prints as readable loops.

    Raises:
        DefinitionError: The computes or the arguments don't make sense.
        ScheduleError: The schedule is illegal, or exceeds a limit of the target.
    """
    return _compilation(schedule, args, target, name, fast_math).function


def build(
    schedule: Schedule | PrimFunc,
    args: Sequence[Tensor | Var] | None = None,
    target: str | Target | None = None,
    name: str | None = None,
    *,
    fast_math: bool = False,
) -> Kernel:
    """Compiles a schedule into a kernel.

    Args:
        schedule: The result of `te.create_schedule`, or a `prim_func`.
        args: The tensors and scalars that the function takes, in order, outputs included. A
            `prim_func` has its own.
        target: What to compile for, such as `"cpu"` or `"cuda"`. The default is the current target.
        name: The function's name. The default is a `prim_func`'s own, or else `"main"`.
        fast_math: Whether a GPU may use its quicker and less exact float32 functions.

    Returns:
        A kernel, which is called with an array or a number for each of `args`.

    Raises:
        DefinitionError: The computes or the arguments don't make sense.
        ScheduleError: The schedule is illegal, or exceeds a limit of the target.
    """
    with COMPILE_LOCK:
        return _compilation(schedule, args, target, name, fast_math).kernel()


def _compilation(
    given: Schedule | PrimFunc,
    args: Sequence[Tensor | Var] | None,
    target: str | Target | None,
    name: str | None,
    fast_math: bool,
) -> "Compilation":
    if isinstance(given, PrimFunc):
        if args is not None:
            raise DefinitionError(
                f"{given.name!r} has its own arguments; name any target as target="
            )
        args, name = given.args, name or given.name
        given = given.schedule
    return Compilation(given, args, target, name or "main", fast_math=fast_math)


class Compilation:
    """A Compilation takes one schedule to its loops, source, artifact and kernel, each on demand.

    `sizes` specialises it for those values. `broadcast` lets inputs have dimensions of length 1:
    any dimension, or those of the named sizes. The schedule is lowered at once, unless
    `use_schedule_cache` finds its kernel on disk. It is then lowered only if its loops or source
    are asked for, so it must not change again.
    """

    def __init__(
        self,
        schedule: Schedule,
        args: Sequence[object] | None,
        target: str | Target | None,
        name: str,
        sizes: Mapping[str, int] | None = None,
        broadcast: bool | Collection[str] = False,
        use_schedule_cache: bool = False,
        fast_math: bool = False,
    ) -> None:
        if not isinstance(schedule, Schedule):
            raise ScheduleError(f"expected the result of te.create_schedule, not {schedule!r}")
        check_nesting(schedule.stages)
        self.target = Target.current() if target is None else Target(target)
        sizes = sizes or {}
        with ir.recursion_limit(name):
            arguments = read_arguments(args, broadcast)
        self.signature = replace(arguments.signature, fixed=tuple(sizes.items()))
        self._name = name
        self._lower = cache(
            partial(lower_schedule, schedule, arguments, name, self.target, dict(sizes), fast_math)
        )
        self._entry: ScheduleCacheEntry | None = None
        self._cached: Artifact | None = None
        self._prepared: ir.Function | None = None
        if use_schedule_cache and not is_traced():
            inputs = schedule, arguments, bool(fast_math)
            self._entry = ScheduleCacheEntry(name, self.signature, self.target, inputs)
            self._cached = self._entry.load()
        if is_traced():
            self._prepared = self.prepared  # The user sees every pass, whatever is asked for later.
        elif self._cached is None:
            _ = self.function  # Callers count on a bad schedule being refused here.

    @property
    def function(self) -> ir.Function:
        """Returns the lowered function, while it still prints as readable loops."""
        with ir.recursion_limit(self._name):
            return self._lower().function

    @property
    def prepared(self) -> ir.Function:
        """Returns the function after every pass, as the code generator gets it."""
        with ir.recursion_limit(self._name):
            return self._prepared or prepare_for_codegen(self._lower())

    @cached_property
    def _code(self) -> Code:
        with ir.recursion_limit(self._name):
            return generate_code(self.prepared, self.signature, self.target)

    @property
    def code_hash(self) -> str:
        """Returns a hash of all the work that the back end's compiler is given."""
        if self._cached:  # A CPU's symbol ends with it, which spares lowering.
            return self._cached.symbol.rpartition("_")[2]
        with COMPILE_LOCK:
            return self._code.hash

    def source(self, kind: str) -> str:
        with COMPILE_LOCK:
            return _source(self._code, kind)

    def artifact(self) -> Artifact:
        with COMPILE_LOCK:
            return self._cached or self._build()

    def kernel(self) -> Kernel:
        with COMPILE_LOCK:
            return self._kernel

    def twin(self, views: Positions) -> tuple[Positions, Artifact] | None:
        """Returns which of these parameters can be views, and the code that takes their strides."""
        return _build_twin(self._lower, self._name, self.signature, self._entry, views)

    def _build(self) -> Artifact:
        built = _artifact(self._code, self._name, self.signature, self.target)
        if self._entry:
            self._entry.store(built)
        return built

    @cached_property
    def _kernel(self) -> Kernel:
        source = self.source if self._cached else partial(_source, self._code)
        lower: Callable[[], LoopProgram] = self._lower
        if not self._cached:  # The kernel keeps only the loops: not the schedule, nor any proofs.
            loops = replace(lower(), facts=Facts.of_sizes(()))
            lower = lambda: loops  # noqa: E731
        twin = partial(_build_twin, lower, self._name, self.signature, self._entry)
        return load(self.artifact(), source, twin)


def _artifact(code: Code, name: str, signature: Signature, target: Target) -> Artifact:
    binary = cached_bytes(["kernel", code.hash], code.compile)
    described = name, signature, str(target), code.symbol
    scratch_bytes = code.scratch_bytes(signature.sizes)
    return Artifact(*described, binary, code.errors, code.plan, scratch_bytes=scratch_bytes)


def _build_twin(
    lower: Callable[[], LoopProgram],
    name: str,
    signature: Signature,
    entry: ScheduleCacheEntry | None,
    views: Positions,
) -> tuple[Positions, Artifact] | None:
    """Compiles a kernel's loops again, with strides for as many of these parameters as it can."""
    with COMPILE_LOCK, ir.recursion_limit(name):
        if entry and (cached := entry.load(views)):
            return views, cached
        program = lower()
        if not (views := may_be_strided(program, views)):
            return None
        function = prepare_for_codegen(stride_parameters(program, views))
        code = generate_code(function, signature, program.target)
        built = _artifact(code, name, signature, program.target)
        if entry:
            entry.store(built, views)
        return views, built


def _source(code: Code, kind: str) -> str:
    """Returns a kernel's source without its `Compilation`, which holds the whole schedule."""
    with COMPILE_LOCK:
        return code.source(kind)
