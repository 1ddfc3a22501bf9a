"""Hoisting takes the work that depends only on constants, such as packing, out of a kernel."""

import math
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import replace

from tensorc import dtypes, ir

from .expr import Var
from .extern import ExternOp
from .schedule import Schedule, redirect_reads
from .stage import Stage
from .tensor import ComputeOp, Tensor, placeholder

# Outside the root, a stage is hoisted only if it grows its constants no more than widening and
# padding do. So quantized weights stay small. Sizes are taken to be this long.
MAX_GROWTH = 2.5
TYPICAL_SIZE = 1024


def hoist_constants(
    schedule: Schedule,
    constants: Collection[Tensor],
    arguments: Collection[Tensor | Var],
    only_roots: bool = False,
) -> dict[Tensor, Tensor]:
    """Replaces tensors that depend only on `constants`, such as a packed copy, by new inputs.

    Returns each tensor that was taken out, with the placeholder that stands for it. None depends on
    a scalar argument, or on a size that its constants don't have. With `only_roots`, they are only
    those that the schedule stores whole.
    """
    sources = _constant_tensors(schedule, constants, arguments)

    def is_hoisted(tensor: Tensor) -> bool:
        if tensor in constants or not sources.get(tensor):
            return False
        stage = schedule[tensor]
        if stage.scope != "global" or not _has_only_sizes_of(tensor, sources[tensor], arguments):
            return False
        is_root = not stage.is_inlined and stage.attached_at is None
        return is_root or (not only_roots and _pays(schedule, tensor, sources[tensor]))

    hoisted: dict[Tensor, Tensor] = {}
    for stage in live_stages(schedule, is_hoisted):
        for tensor in filter(is_hoisted, stage.op.input_tensors):
            if tensor not in hoisted:
                hoisted[tensor] = placeholder(tensor.shape, tensor.dtype, tensor.name)
            _redirect(stage, tensor, hoisted[tensor])
    live = live_stages(schedule)
    read = {tensor for stage in live for tensor in stage.op.input_tensors}
    for stage in live:
        moved = [replace(p, tensor=hoisted.get(p.tensor, p.tensor)) for p in stage.prefetches]
        stage.prefetches = [prefetch for prefetch in moved if prefetch.tensor in read]
    return hoisted


def copy_schedule(schedule: Schedule) -> Schedule:
    """Returns a schedule that `hoist_constants` can change, while this one stays as it is."""
    stages = {stage: copy(stage) for stage in schedule.stages}
    for stage in stages.values():
        if stage.attached_at:
            parent, axis = stage.attached_at
            stage.attached_at = stages.get(parent, parent), axis
    copied = copy(schedule)
    copied.stages = list(stages.values())
    return copied


def live_stages(
    schedule: Schedule, is_cut: Callable[[Tensor], bool] = lambda tensor: False
) -> list[Stage]:
    """Returns the stages that the outputs need, without going through a tensor that is cut."""
    stages = [schedule[op] for op in schedule.outputs]
    for stage in stages:
        read = [schedule[t] for t in stage.op.input_tensors if t.is_computed and not is_cut(t)]
        stages += [one for one in dict.fromkeys(read) if one not in stages]
    return stages


def upstream(tensor: Tensor) -> list[Tensor]:
    """Returns the tensor, and all that its definition reads directly or not."""
    found = [tensor]
    for one in found:
        found += [read for read in one.op.input_tensors if read not in found]
    return found


def only_moves(tensor: Tensor) -> bool:
    """Returns whether a tensor holds only zeros and its input's elements, whatever their values."""
    if not isinstance(op := tensor.op, ComputeOp):
        return not tensor.is_computed
    is_elementwise = not op.reduce_axis and len(op.outputs) == 1
    return (
        is_elementwise
        and not ir.contains(op.definition, ir.FromValue)
        and _moves(op.body[0].as_node())
    )


def _moves(value: ir.Expr) -> bool:
    match value:
        case ir.Load():
            return only_moves(value.buffer.owner)
        case ir.Const():
            return value.value == 0 and math.copysign(1, value.value) > 0
        case ir.Select(condition, then, otherwise):
            return not ir.contains(condition, ir.Load) and _moves(then) and _moves(otherwise)
    places = _byte_places(value)
    return places is not None and len(set(places)) == len(places)


def _byte_places(word: ir.Expr) -> list[int] | None:
    """Returns the shifts of the bytes that a word is joined from, or None if it isn't such."""
    match word:
        case ir.Cast(byte) if byte.dtype == "uint8" and word.dtype not in (*dtypes.FLOATS, "bool"):
            return [0] if _moves(byte) else None
        case ir.Binary("<<", a, ir.Const() as shift) if shift.value in range(
            0, dtypes.bits(word.dtype), 8
        ):
            return [int(shift.value)] if _byte_places(a) == [0] else None
        case ir.Binary("|", a, b):
            low, high = _byte_places(a), _byte_places(b)
            return low and high and low + high
    return None


def _constant_tensors(
    schedule: Schedule, constants: Collection[Tensor], arguments: Collection[Tensor | Var]
) -> dict[Tensor, set[Tensor]]:
    """Maps each tensor that reads no other input than constants to those constants."""
    sources = {tensor: {tensor} for tensor in constants}
    given = {arg for arg in arguments if isinstance(arg, Tensor)}
    # A stage whose loops compute an output has to run in every call.
    hosts = [one.attached_at[0] for one in schedule.stages if one.attached_at and one.own_region]
    for op in (stage.op for stage in schedule.stages if stage not in hosts):
        inputs = op.input_tensors
        is_temporary = isinstance(op, ComputeOp) and given.isdisjoint(op.outputs)
        if is_temporary and all(tensor in sources for tensor in inputs):
            for output in op.outputs:
                sources[output] = {constant for one in inputs for constant in sources[one]}
    return sources


def _has_only_sizes_of(
    tensor: Tensor, constants: Collection[Tensor], arguments: Collection[Tensor | Var]
) -> bool:
    """Returns whether no other size or scalar, which may differ from call to call, has a part."""

    def variables(*roots: ir.Node) -> set[ir.Node]:
        return {n for root in roots for n in ir.walk(root) if isinstance(n, ir.Var | ir.Scalar)}

    def of_arguments(args: Collection[Tensor | Var]) -> set[ir.Node]:
        roots = (arg.buffer.shape if isinstance(arg, Tensor) else [arg.as_node()] for arg in args)
        return variables(*(root for some in roots for root in some))

    chain = upstream(tensor)
    used = of_arguments(chain) | variables(*_definitions(chain))
    return used.isdisjoint(of_arguments(arguments) - of_arguments(constants))


def _pays(schedule: Schedule, tensor: Tensor, constants: Collection[Tensor]) -> bool:
    """Returns whether it pays to store all of a stage that is inlined, or computed piecewise."""
    if _typical_bytes(tensor) > MAX_GROWTH * sum(map(_typical_bytes, constants)):
        return False
    # What is stored whole is hoisted in any case, so its cost is no reason to hoist its readers.
    stages = [schedule[tensor]]
    for stage in stages:
        read = (schedule[one] for one in stage.op.input_tensors if one.is_computed)
        stages += [one for one in read if (one.is_inlined or one.attached_at) and one not in stages]
    ops = [stage.compute_op("hoist") for stage in stages]
    if any(map(_is_costly, ops)):
        return True
    # A GPU's piece is in fast memory, and so is a CPU's plain copy. The rest is packing.
    is_on_gpu = any(stage.bindings for stage in schedule.stages)
    return not (stages[0].is_inlined or is_on_gpu or all(map(_is_plain_copy, ops)))


def _is_costly(op: ComputeOp) -> bool:
    nodes = ir.walk(op.definition)
    return bool(op.reduce_axis) or any(
        isinstance(node, ir.Call) or (isinstance(node, ir.Binary) and node.op == "/")
        for node in nodes
    )


def _is_plain_copy(op: ComputeOp) -> bool:
    value = op.definition.values[0]
    return isinstance(value, ir.Load) and value.indices == tuple(axis.index for axis in op.axis)


def _definitions(tensors: Collection[Tensor]) -> list[ir.Node]:
    return [tensor.op.definition for tensor in tensors if isinstance(tensor.op, ComputeOp)]


def _typical_bytes(tensor: Tensor) -> int:
    shape = tensor.buffer.shape
    sizes = {var: ir.as_index(TYPICAL_SIZE) for length in shape for var in length.vars}
    lengths = [ir.substitute(length, sizes).value or 1 for length in shape]
    return math.prod(lengths) * dtypes.itemsize(tensor.dtype)


def _redirect(reader: Stage, old: Tensor, new: Tensor) -> None:
    if not isinstance(op := reader.op, ExternOp):
        redirect_reads(reader, old, new)
        return
    reader.op = redirected = copy(op)
    redirected.inputs = [new if one is old else one for one in op.inputs]
    redirected.body = ir.replace_buffers(op.body, {old.buffer: new.buffer})
