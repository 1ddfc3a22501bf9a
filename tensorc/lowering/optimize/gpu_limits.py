"""This pass refuses a kernel that the GPU couldn't launch, before it is compiled."""

from tensorc import ir
from tensorc.errors import ScheduleError
from tensorc.lowering.gpu import Divergence, shared_layout
from tensorc.lowering.loop_program import LoopProgram
from tensorc.lowering.loop_utils import allocations
from tensorc.target import Gpu

MAX_LOCAL_BYTES = 64 << 10  # for each thread, which is far beyond its registers


def check_gpu_limits(program: LoopProgram) -> LoopProgram:
    """Refuses a kernel that needs more threads or memory than the GPU has, or a dtype it lacks."""
    assert program.target.gpu
    for launch in ir.find(program.body, ir.Launch):
        if problem := _problem(launch, program.target.gpu):
            raise ScheduleError(f"can't launch stage {launch.name!r}: {problem}")
    return program


def _problem(launch: ir.Launch, gpu: Gpu) -> str | None:
    limits = (*gpu.max_grid, *gpu.max_block)
    for var, length, limit in zip(launch.threads, launch.lengths, limits, strict=True):
        if (length.value or 0) > limit:
            return f"{var.name} has the length {length}, and the limit is {limit}"
    if (threads := ir.product(launch.lengths[3:]).const) > gpu.max_threads:
        return f"a block has {threads} threads, and the limit is {gpu.max_threads}"
    for buffer in allocations(launch):
        if buffer.nbytes.value is None:
            shape = list(buffer.shape)
            return f"the part of {buffer.name!r} that it keeps, {shape}, isn't constant"
    if (shared := shared_layout(launch)[1]) > gpu.max_shared_bytes:
        return f"it needs {shared} bytes of shared memory, and the limit is {gpu.max_shared_bytes}"
    local = sum(buffer.nbytes.const for buffer in allocations(launch) if buffer.scope != "shared")
    if local > MAX_LOCAL_BYTES:
        return (
            f"each thread needs {local} bytes of local memory, and the limit is {MAX_LOCAL_BYTES}"
        )
    if gpu.lacks and (lacking := gpu.lacks & _dtypes(launch)):
        return f"this {gpu.kind} target has no {' and no '.join(sorted(lacking))}"
    return _divergence(launch.body, launch)


def _dtypes(launch: ir.Launch) -> set[str]:
    """Returns the dtypes that a kernel needs. A bool counts only if it is stored or passed."""
    # An index that is only converted is as wide as the device's indices are.
    values = [x for x in ir.find(launch, ir.Expr) if not isinstance(x, ir.FromIndex)]
    computed = {value.dtype for value in values} - {"bool"}
    computed |= {test.a.dtype for test in ir.find(launch, ir.Compare)} - {"bool"}
    read = {value.dtype for value in [*ir.find(launch, ir.Load), *ir.find(launch, ir.Scalar)]}
    return computed | read | {store.buffer.dtype for store in ir.find(launch, ir.Store)}


def _differs(part: ir.Node, launch: ir.Launch, threads: frozenset[ir.Var]) -> bool:
    if not ir.contains(part, ir.Load):  # the usual case, which needs no look at the stores
        return not part.vars.isdisjoint(threads)
    return Divergence(launch.body, threads).differs(part)


def _together(stmt: ir.Stmt, launch: ir.Launch) -> frozenset[ir.Var]:
    """Returns the thread indices along which threads must reach something in here together."""
    shuffles = ir.Shuffle in stmt.kinds
    if ir.Barrier in stmt.kinds or (shuffles and not launch.is_script):
        return frozenset(launch.threads[3:])
    least = ir.WARP_SIZE if shuffles else 1  # In a script that shuffles, threadIdx.x is one warp.
    most = max([least, *(kind.threads for kind in stmt.kinds if issubclass(kind, ir.Instruction))])
    return frozenset(launch.threads[3 : {1: 3, ir.WARP_SIZE: 4, ir.WARPGROUP_SIZE: 5}[most]])


def _divergence(stmt: ir.Stmt, launch: ir.Launch) -> str | None:
    """Describes a barrier or an instruction that only some threads reach, or returns None."""
    if not (threads := _together(stmt, launch)):
        return None
    for part in stmt.children:
        if isinstance(part, ir.Stmt):
            if problem := _divergence(part, launch):
                return problem
        elif isinstance(stmt, ir.For | ir.If) and _differs(part, launch, threads):
            return f"threads wait for each other under `{part}`, which differs between them"
    return None
