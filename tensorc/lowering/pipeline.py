"""The pipeline is the table of passes that lower a schedule, and the loop that runs them.

A pass is a pure function from one IR to the next. There are three IRs, and each prints:

    Program  --infer_bounds-->  LoopNests  --emit_loops-->  LoopProgram

To add a pass, write its function in the folder of its phase, and give it a row in `PASSES`.
`TENSORC_DUMP_PASSES=all`, or some names with commas between them, prints the IR after each pass,
and `TENSORC_TIME_PASSES=1` prints how long each took.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from tensorc import ir
from tensorc.errors import TensorcError
from tensorc.target import Target
from tensorc.te.schedule import Schedule

from .arguments import Arguments
from .emit.instructions import check_instructions
from .emit.stages import emit_loops
from .emit.threads import assign_threads
from .loop_program import LoopProgram
from .optimize.basic import check_host_calls, insert_requirements, simplify_loops, verify_loops
from .optimize.gpu_limits import check_gpu_limits
from .optimize.intrinsics import lower_intrinsics
from .optimize.loops import check_unrolled_size, legalize_loops
from .optimize.tails import fold_guards, fold_tile_guards, linearize_guards, shorten_vectors
from .optimize.vectorize import legalize_vectors
from .optimize.versioning import version_tiles
from .optimize.virtual_threads import interleave_virtual_threads
from .optimize.warp_specialization import specialize_warps
from .prepare.flatten import flatten_buffers, simplify_offsets, unroll_loops
from .prepare.halves import expand_halves
from .prepare.math_functions import expand_math
from .prepare.transposes import find_transposes
from .prepare.vector_copies import vectorize_copies
from .program import Program, read_program
from .schedule.check_bounds import check_bounds
from .schedule.infer_bounds import infer_bounds
from .schedule.inline import check_expression_sizes, inline_stages
from .schedule.loop_nest import LoopNests
from .synchronize.barriers import insert_barriers
from .synchronize.pipelining import pipeline_loops
from .synchronize.races import check_races

IR = Program | LoopNests | LoopProgram


class Pass(NamedTuple):
    """A Pass is one row of the pipeline. It takes the IR that the row before it returns."""

    phase: Literal["schedule", "emit", "synchronize", "optimize", "prepare"]
    name: str
    run: Callable[[Any], IR]
    only_for: Literal["cpu", "gpu"] | None = None


PASSES = (
    Pass("schedule", "check_expression_sizes", check_expression_sizes),
    Pass("schedule", "check_bounds", check_bounds),
    Pass("schedule", "inline_stages", inline_stages),
    Pass("schedule", "infer_bounds", infer_bounds),
    Pass("emit", "assign_threads", assign_threads, "gpu"),
    Pass("emit", "emit_loops", emit_loops),
    Pass("emit", "check_instructions", check_instructions, "gpu"),
    Pass("synchronize", "insert_barriers", insert_barriers, "gpu"),
    Pass("synchronize", "check_races", check_races, "gpu"),
    Pass("synchronize", "pipeline_loops", pipeline_loops, "gpu"),
    Pass("optimize", "check_host_calls", check_host_calls),
    Pass("optimize", "simplify", simplify_loops),
    Pass("optimize", "interleave_virtual_threads", interleave_virtual_threads),
    Pass("optimize", "legalize_loops", legalize_loops),
    Pass("optimize", "legalize_vectors", legalize_vectors),
    Pass("optimize", "check_unrolled_size", check_unrolled_size),
    Pass("optimize", "linearize_guards", linearize_guards, "cpu"),
    Pass("optimize", "fold_guards", fold_guards),
    Pass("optimize", "check_gpu_limits", check_gpu_limits, "gpu"),
    Pass("optimize", "specialize_warps", specialize_warps, "gpu"),
    Pass("optimize", "version_tiles", version_tiles, "cpu"),  # a GPU predicates a guard cheaply
    Pass("optimize", "fold_tile_guards", fold_tile_guards, "cpu"),
    Pass("optimize", "simplify_tails", simplify_loops),
    Pass("optimize", "insert_requirements", insert_requirements),
    Pass("optimize", "lower_intrinsics", lower_intrinsics),
    Pass("optimize", "verify", verify_loops),  # `tensorc.lower` returns the result of this one
    Pass("prepare", "flatten_buffers", flatten_buffers),
    Pass("prepare", "simplify_offsets", simplify_offsets),
    Pass("prepare", "vectorize_copies", vectorize_copies, "gpu"),
    Pass("prepare", "expand_halves", expand_halves),
    Pass("prepare", "find_transposes", find_transposes, "cpu"),
    Pass("prepare", "unroll_loops", unroll_loops, "cpu"),
    Pass("prepare", "expand_math", expand_math, "cpu"),
    Pass("prepare", "shorten_vectors", shorten_vectors, "cpu"),
)


def lower_schedule(
    schedule: Schedule,
    arguments: Arguments,
    name: str,
    target: Target,
    sizes: Mapping[str, int],
    fast_math: bool = False,
) -> LoopProgram:
    """Runs every phase but the last, which leaves loops that people can still read."""
    program = read_program(schedule, arguments, name, target, sizes, fast_math)
    lowered = run_passes([one for one in PASSES if one.phase != "prepare"], program, name, target)
    assert isinstance(lowered, LoopProgram)
    return lowered


def prepare_for_codegen(lowered: LoopProgram) -> ir.Function:
    """Runs the last phase."""
    passes = [one for one in PASSES if one.phase == "prepare"]
    prepared = run_passes(passes, lowered, lowered.function.name, lowered.target)
    assert isinstance(prepared, LoopProgram)
    return prepared.function


def run_passes(passes: Iterable[Pass], program: IR, name: str, target: Target) -> IR:
    """Runs those of the passes that are for the target, and dumps and times them if asked to."""
    dumped, is_timed, last_dump = _dumped_passes(), _is_timed(), None
    for one in passes:
        label = f"# {name}: {one.name}"
        if one.only_for not in (None, "gpu" if target.gpu else "cpu"):
            if one.name in dumped:
                print(f"{label} is only for a {one.only_for}", file=sys.stderr)
            continue
        started = time.perf_counter()
        before, program = program, one.run(program)
        if is_timed:
            print(f"{label} took {(time.perf_counter() - started) * 1e3:.2f} ms", file=sys.stderr)
        if one.name in dumped:
            dump = str(program)
            outcome = "changed nothing" if dump == str(before) else "gave"
            print(f"{label} {outcome}", file=sys.stderr)
            if dump != last_dump:
                print(dump, end="\n\n", file=sys.stderr)
            last_dump = dump
    return program


def is_traced() -> bool:
    """Returns whether the user has asked to dump or time passes, which must therefore run."""
    return bool(_dumped_passes()) or _is_timed()


def _is_timed() -> bool:
    return os.environ.get("TENSORC_TIME_PASSES") == "1"


def _dumped_passes() -> set[str]:
    asked = {name.strip() for name in os.environ.get("TENSORC_DUMP_PASSES", "").split(",")} - {""}
    names = [one.name for one in PASSES]
    if unknown := sorted(asked - {"all", *names}):
        raise TensorcError(
            f"TENSORC_DUMP_PASSES names {unknown[0]!r}, which isn't a pass; "
            f"give 'all', or some of these with commas between them: {', '.join(names)}"
        )
    return set(names) if "all" in asked else asked
