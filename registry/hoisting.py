"""A kernel for constant inputs is built in parts: the packings, which run once, and the rest."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tensorc import Target, te
from tensorc.analysis import read_arguments
from tensorc.driver import Compilation
from tensorc.frontend import (
    ComputeOp,
    Var,
    copy_schedule,
    hoist_constants,
    live_stages,
    only_moves,
    upstream,
)
from tensorc.runtime import Artifact, Packing, evaluate_dim

GPU_THREADS = 128  # in a packing's block

_Args = Sequence[te.Tensor | Var]


@dataclass(frozen=True)
class PackingStep:
    """A PackingStep computes one hoisted tensor, at any sizes.

    Its kernel takes the constants at `inputs`, the `sizes` as int64, and the tensor to fill.
    """

    compilation: Compilation
    inputs: tuple[int, ...]  # the positions of its constants among the template's arguments
    sizes: tuple[str, ...]  # those that it needs, and that are no dimension of its constants
    is_copy: bool  # as in `Packing`

    @cached_property
    def packing(self) -> Packing:
        artifact = self.compilation.artifact()
        # Equal code computes the same, whichever template, config or process it came from.
        types = [(param.dtype, param.shape) for param in artifact.signature.params]
        key = hashlib.sha256(artifact.code + repr((types, artifact.plan)).encode())
        return Packing(artifact, self.inputs, self.sizes, key.hexdigest()[:32], self.is_copy)


class HoistedSchedule:
    """A HoistedSchedule is a schedule without the stages that depend only on constants.

    Attributes:
        schedule: What remains.
        args: The template's arguments, and then a placeholder for each hoisted tensor.
        tensors: The hoisted tensors, in that order.
        constants: The constants, by their positions among the arguments.
        unread: The positions of those that `schedule` no longer reads.
    """

    def __init__(
        self,
        schedule: te.Schedule,
        args: _Args,
        constants: Sequence[str],
        broadcast: bool | Sequence[str],
        sizes: Mapping[str, int],
        only_roots: bool,
    ) -> None:
        self.only_roots = only_roots
        self.arguments = read_arguments(args, broadcast)
        signature = self.arguments.signature
        tensors = {at: arg for at, arg in enumerate(args) if isinstance(arg, te.Tensor)}
        self.constants = {
            at: t for at, t in tensors.items() if signature.params[at].name in constants
        }
        # A packed copy of what is broadcast would be as long as each call makes it.
        stretched = {
            own
            for own, full in signature.broadcasts
            if own not in sizes or sizes[own] != evaluate_dim(full, sizes)
        }
        fixed = [
            tensor
            for at, tensor in self.constants.items()
            if broadcast is not True and stretched.isdisjoint(signature.params[at].shape or ())
        ]
        self.schedule = copy_schedule(schedule)
        hoisted = hoist_constants(self.schedule, fixed, args, only_roots)
        self.args, self.tensors = [*args, *hoisted.values()], list(hoisted)
        read = {t for stage in live_stages(self.schedule) for t in stage.op.input_tensors}
        self.unread = tuple(at for at, t in self.constants.items() if t not in read)


class HoistedCompilation(Compilation):
    """A HoistedCompilation compiles what remains of a schedule, and has the `steps` that pack.

    Its signature, source and code are the main kernel's, which takes the template's arguments and
    then each step's result. Its `kernel()` takes only the template's, and packs when it must.
    """

    def __init__(
        self,
        hoisted: HoistedSchedule,
        target: Target,
        name: str,
        sizes: Mapping[str, int] | None,
        broadcast: bool | Sequence[str],
        use_schedule_cache: bool,
        fast_math: bool,
    ) -> None:
        options = sizes, broadcast, use_schedule_cache, fast_math
        super().__init__(hoisted.schedule, hoisted.args, target, name, *options)
        self.constants, self.unread = tuple(hoisted.constants), hoisted.unread
        self._hoisted, self._fast_math = hoisted, fast_math
        self.steps = self.steps_on(target)

    def steps_on(self, target: Target) -> list[PackingStep]:
        """Returns steps that run on any target, and pack in the layouts of this one."""
        hoisted = self._hoisted
        return [_step(hoisted, tensor, target, self._fast_math) for tensor in hoisted.tensors]

    def main_artifact(self) -> Artifact:
        """Returns the main kernel alone, which takes the steps' results as ordinary inputs."""
        return super().artifact()

    def artifact(self) -> Artifact:
        packings = tuple(step.packing for step in self.steps)
        main = self.main_artifact()
        return replace(main, constants=self.constants, unread=self.unread, packings=packings)


def _step(
    hoisted: HoistedSchedule, tensor: te.Tensor, target: Target, fast_math: bool
) -> PackingStep:
    chain = upstream(tensor)
    inputs = tuple(at for at, constant in hoisted.constants.items() if constant in chain)
    constants = [hoisted.constants[at] for at in inputs]
    lengths = [length for constant in constants for length in constant.buffer.shape]
    used = {var for length in lengths for var in length.vars}
    named = zip(hoisted.arguments.sizes, hoisted.arguments.signature.sizes, strict=True)
    sizes = {name: var for var, name in named if var in used and var not in lengths}
    args = [*constants, *map(Var._of, sizes.values()), tensor]
    schedule = _packing_schedule(tensor, target)
    compilation = Compilation(schedule, args, target, "pack", None, False, True, fast_math)
    # Only a layout that every config shares can be trusted to replace the plain one.
    is_copy = hoisted.only_roots and len(inputs) == 1 and only_moves(tensor)
    return PackingStep(compilation, inputs, tuple(sizes), is_copy)


def _packing_schedule(tensor: te.Tensor, target: Target) -> te.Schedule:
    """Returns a plain schedule. It owes nothing to the config, so that all have the same code."""
    schedule = te.create_schedule(tensor)
    for stage in schedule.stages:
        if not isinstance(op := stage.op, ComputeOp):
            continue
        if not (stage.is_output or op.reduce_axis):
            stage.compute_inline()
        elif target.gpu:
            block, thread = stage.split(stage.fuse(*op.axis), GPU_THREADS)
            stage.bind(block, te.thread_axis("blockIdx.x"))
            stage.bind(thread, te.thread_axis("threadIdx.x"))
        elif len(op.axis) > 1:
            stage.parallel(op.axis[0])
    return schedule
