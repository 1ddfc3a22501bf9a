"""A schedule's loops as named numbers that mean the same for every shape, device and operator.

They are read after bound inference, which takes a tenth of the time of a build.
"""

import math
from collections.abc import Iterator, Mapping

from registry.template import Instance
from registry.variant import Sizes
from tensorc import Target, ir
from tensorc.lowering.arguments import read_arguments
from tensorc.lowering.inline import inline
from tensorc.lowering.program import read_program
from tensorc.lowering.regions import plan_nests

from .footprints import Sweep

_Named = Iterator[tuple[str, float]]
_IN_TILE = (ir.LoopKind.UNROLLED, ir.LoopKind.VECTORIZED, ir.LoopKind.VIRTUAL)


def loop_features(instance: Instance, sizes: Sizes, threads: int) -> dict[str, float]:
    """Base-2 logarithms. Raises ScheduleError for many of the schedules that lowering refuses."""
    target = instance.target
    arguments = read_arguments(instance.args, instance.template.broadcast)
    program = read_program(instance.schedule, arguments, sizes, target.gpu)
    inline(program)
    sweeps = [Sweep(nest, program) for nest in plan_nests(program)]
    if not sweeps:  # a script, which has only its knobs
        return {}
    hot = max(sweeps, key=lambda sweep: sweep.steps)
    found = [
        *_work(hot, sweeps, target),
        *_memory(hot, sweeps, _capacities(target)),
        *(_blocks(hot, sweeps) if target.gpu else _cores(hot, threads)),
    ]
    return {name: round(math.log2(max(value, 2**-20)), 2) for name, value in found}


def _work(hot: Sweep, sweeps: list[Sweep], target: Target) -> _Named:
    yield "tail waste", hot.steps / hot.needed
    yield "other stages", sum(sweep.steps for sweep in sweeps) / hot.needed
    lanes = max(1, target.vector_bits // 8 // hot.item_bytes)
    width = hot.length_of(ir.LoopKind.VECTORIZED)
    yield "vectors", width / lanes
    yield "vector waste", -(-width // lanes) * lanes / width
    yield "unrolled", hot.length_of(ir.LoopKind.UNROLLED)
    yield "strided", 1 + hot.strided_accesses()

    # The tile is the straight-line code inside the innermost real loop.
    tile = len(hot.loops)
    while tile and hot.loops[tile - 1].kind in _IN_TILE:
        tile -= 1
    spatial = math.prod(loop.length for loop in hot.loops[tile:] if not loop.is_reduction)
    yield "accumulators", spatial / lanes / target.vector_registers
    yield "tile reuse", hot.steps_from(tile) * hot.item_bytes / hot.footprints[tile]
    yield "inner loop", hot.loops[tile - 1].length if tile else 1


def _memory(hot: Sweep, sweeps: list[Sweep], capacities: Mapping[str, int]) -> _Named:
    for name, capacity in capacities.items():
        level = hot.outermost_within(capacity)
        yield f"{name} filled", hot.footprints[level] / capacity
        yield f"{name} overflow", hot.footprints[max(level - 1, 0)] / capacity
        yield f"{name} traffic", sum(sweep.traffic(capacity) for sweep in sweeps) / hot.needed


def _capacities(target: Target) -> dict[str, int]:
    if target.gpu:
        return {"L1": 1 << 10, "L2": target.gpu.max_shared_bytes}  # a thread's, and a block's
    return dict(zip(("L1", "L2", "L3"), target.cache_bytes, strict=True))


def _cores(hot: Sweep, threads: int) -> _Named:
    levels = [at for at, loop in enumerate(hot.loops) if loop.kind is ir.LoopKind.PARALLEL]
    tasks = hot.loops[levels[0]].length if levels else 1
    yield "idle threads", -(-tasks // threads) * threads / tasks
    yield "tasks", tasks / threads
    yield "parallel steps", hot.steps_from(levels[0] if levels else 0)


def _blocks(hot: Sweep, sweeps: list[Sweep]) -> _Named:
    for name in ("threadIdx", "blockIdx"):
        yield name, math.prod(loop.length for loop in hot.loops if loop.var.name.startswith(name))
    for scope in ("shared", "local"):
        yield f"{scope} bytes", 1 + sum(s.region_bytes for s in sweeps if s.scope == scope)
