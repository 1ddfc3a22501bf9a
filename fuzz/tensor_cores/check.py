"""A case is interpreted and compiled, and both answers must equal NumPy's exactly."""

import random
from dataclasses import replace
from functools import partial

import numpy as np

from fuzz import outcome, shrink
from fuzz.arrays import poisoned, small
from fuzz.programs.check import Call, compare, interpret_call
from tensorc import dtypes, ir
from tensorc.analysis import read_arguments
from tensorc.driver import Compilation
from tensorc.ir.interpreter import Evaluator
from tensorc.runtime import bind_sizes

from . import gemms, library, primitives, problems, scripts
from .case import SIZES, Case

GENERATORS = {kind: part.generate for part in (gemms, primitives, scripts) for kind in part.KINDS}
# TMA has the most that can go wrong.
KINDS = [*GENERATORS, "tma GEMM", "tma primitives"]
_INSTRUCTIONS = (
    *(ir.LoadMatrix, ir.Mma, ir.Regroup, ir.WarpgroupMma),
    *(ir.TensorLoad, ir.TensorStore, ir.NamedBarrier, ir.ClusterBarrier),
)
FEATURES = {
    "ran": ("interpreted", "compiled"),
    "kinds": tuple(GENERATORS),
    "instructions": (*[one.__name__ for one in _INSTRUCTIONS], "multicast"),
    "operands": (*problems.DTYPES, *problems.TRANSPOSES, "prologue", "epilogue"),
    "batches": problems.BATCHES,
    "sizes": (*problems.SIZE_MODES, "empty"),
    "schedules": ("split-K", "packing", *primitives.LABELS, *scripts.LABELS),
}
EDITS = (shrink.call_edits, shrink.schedule_edits)


def generate(seed, target="cuda"):
    """Returns a seed's case. Consecutive seeds take the kinds in turn."""
    kind = KINDS[seed % len(KINDS)]
    return replace(GENERATORS[kind](random.Random(seed), kind), target=target, seed=seed)


def judge(case):
    return outcome.judge(case, check)


def check(case: Case):
    """Raises if an answer is wrong. Returns the case's features, if it ran on tensor cores."""
    compilations, features, has_multiplied = {}, set(case.labels), False
    for numbers in case.calls:
        sizes = dict(zip(SIZES, numbers, strict=True))
        constants = tuple(n for x, n in sizes.items() if x in case.fixed or not case.is_symbolic)
        if constants not in compilations:
            compilations[constants] = _compile(case, sizes)
        compilation, args = compilations[constants]
        call, function = _make_call(case, args, sizes), compilation.function
        bound = bind_sizes(compilation.signature, [x.shape for x in call.before], {})
        interpret = partial(interpret_call, function, list(bound.values()))
        compare("the interpreter", call, np.copy, interpret)
        compare("the kernel", call, np.copy, compilation.kernel())

        if all(array.size for array in call.before):
            features |= {one.__name__ for one in _INSTRUCTIONS if one in function.body.kinds}
            if any(load.receivers > 1 for load in ir.find(function.body, ir.TensorLoad)):
                features.add("multicast")
            has_multiplied |= ir.contains(function.body, ir.Mma, ir.WarpgroupMma)
        else:
            features.add("empty")
    return features | {"interpreted", "compiled"} if has_multiplied else set()


def _compile(case, sizes):
    names = case.define(sizes.values())
    s, args = names["s"], names["args"]
    used = read_arguments(args, case.broadcast).signature.sizes
    fixed = {name: sizes[name] for name in case.fixed if name in used}
    return Compilation(s, args, case.target, "main", fixed, case.broadcast), args


def _make_call(case, args, sizes):
    """Returns random whole numbers, which are small enough for any sum of them to be exact."""
    generator = np.random.default_rng([case.seed, *sizes.values()])

    def shape(tensor, may_broadcast):
        known = {var: sizes[var.name] for length in tensor.buffer.shape for var in length.vars}
        known |= {x: 1 for x in known if x.name in may_broadcast and generator.random() < 0.5}
        return Evaluator(known, {}).largest(tensor.buffer.shape)

    *tensors, output = args
    inputs = {
        x.name: small(127 if x.dtype == "int8" else 7)(
            generator, shape(x, case.broadcast or ()), x.dtype
        )
        for x in tensors
    }
    answer = eval(case.reference, library.NUMPY_NAMES | sizes | inputs)
    answer = np.broadcast_to(answer, shape(output, ())).astype(dtypes.to_numpy(output.dtype))
    return Call([*inputs.values(), poisoned(answer)], [*inputs.values(), answer])
