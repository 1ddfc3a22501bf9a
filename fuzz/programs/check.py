"""A case is both interpreted and compiled, and each answer must equal the oracle's."""

import math
import re
import textwrap
import zlib
from functools import partial
from typing import NamedTuple

import numpy as np

from fuzz.arrays import EXTREME_VALUES, SMALL_VALUES, guarded, poisoned, small
from fuzz.oracle import Inexact, Oracle, TooLarge
from tensorc import dtypes, ir
from tensorc.analysis import read_arguments
from tensorc.driver import Compilation
from tensorc.ir.interpreter import Evaluator, interpret
from tensorc.runtime import bind_sizes

from .case import SIZES, Case
from .schedules import PRIMITIVES

MAX_INTERPRETED_STEPS = {"cpu": 400, "gpu": 2000}
MAX_COMPILED_STEPS = {"cpu": 2_000_000, "gpu": 1_000_000}
MAX_ELEMENTS = 20_000


class WrongAnswer(AssertionError):
    """A result differs from the oracle's."""


class Call(NamedTuple):
    """A Call holds the arguments before a kernel runs, with poisoned outputs, and after."""

    before: list
    after: list


def check(case: Case):
    """Raises if an answer is wrong. Returns how the case ran and its features, if it ran at all."""
    names = case.define()
    signature = read_arguments(names["args"], case.broadcast).signature
    compilation, ran = None, set()
    for sizes in case.calls:
        small_call = make_call(case, signature, sizes, SMALL_VALUES)
        extreme_call = make_call(case, signature, sizes, EXTREME_VALUES)
        if not (small_call or extreme_call):
            continue
        small_call, extreme_call = small_call or extreme_call, extreme_call or small_call
        shapes = [x.shape if isinstance(x, np.ndarray) else None for x in small_call.before]
        bound = bind_sizes(signature, shapes, dict(zip(SIZES, sizes, strict=True)))
        fixed = {name: n for name, n in bound.items() if {name, "*"} & set(case.fixed)}
        compilation = compilation or Compilation(
            names["s"], names["args"], case.target, "main", fixed, case.broadcast
        )
        ran |= _run(compilation, list(bound.values()), small_call, extreme_call)
    return ran and ran | _features(case)


def _features(case):
    """Returns the primitives and dtypes that a case uses."""
    primitives = set(re.findall(r"\.(\w+)\(", case.schedule)) & set(PRIMITIVES)
    return primitives | {dtype for dtype in dtypes.ALL if repr(dtype) in case.compute}


def _run(compilation, sizes, small_call, extreme_call):
    """Runs two calls: small values show a misplaced element, and extreme ones a wrong operation."""
    function, target, ran = compilation.function, compilation.target, set()
    steps = count_steps(function, small_call.before, sizes)
    kind = "gpu" if target.gpu else "cpu"
    if steps <= MAX_INTERPRETED_STEPS[kind] and not ir.contains(function.body, ir.Intrinsic):
        forms = (
            (function, small_call, np.copy),
            (compilation.prepared, extreme_call, np.ndarray.flatten),
        )
        for form, call, copy in forms:
            compare("the interpreter", call, copy, partial(interpret_call, form, sizes))
        ran.add("interpreted")
    if steps <= MAX_COMPILED_STEPS[kind]:
        for call, at_end in ((small_call, True), (extreme_call, False)):
            compare("the kernel", call, partial(guarded, at_end=at_end), compilation.kernel())
        ran.add("compiled")
    return ran


def interpret_call(function, sizes, *args):
    interpret(function, args, sizes)


def compare(who, call, copy, run):
    """Runs a call on copies of its arrays, and raises unless they end as they should."""
    args = [copy(x) if isinstance(x, np.ndarray) else x for x in call.before]
    run(*args)
    for at, (got, wanted) in enumerate(zip(args, call.after, strict=True)):
        got, wanted = np.ravel(got), np.ravel(wanted)
        if wanted.dtype == bool:
            got, wanted = got.view("uint8"), wanted.view("uint8")  # poison isn't True
        differs = (got != wanted) & ((got == got) | (wanted == wanted))
        if differs.any():
            first = np.argmax(differs)
            raise WrongAnswer(
                f"{who} gives {got[first]}, not {wanted[first]}, at element {first} of argument "
                f"{at}; {differs.sum()} of {differs.size} differ"
            )


def make_call(case, signature, sizes, samplers):
    """Returns a Call from the first sampler whose data has an exact answer, or None."""
    broadcasts = dict(signature.broadcasts)
    dims = {param.name: param.shape for param in signature.params}
    for sample in samplers:

        def make_input(name, shape, dtype, sample=sample):
            # Seeded by name, so that shrinking a program leaves the other inputs as they were.
            generator = np.random.default_rng([case.seed, zlib.crc32(name.encode())])
            if shape is None:
                # Scalars of these types count as indices, which don't wrap.
                sample_scalar = small(3) if dtype in ("int32", "int64") else sample
                return sample_scalar(generator, (), dtype)[()]
            pairs = zip(shape, dims[name], strict=True)
            shape = [1 if dim in broadcasts and generator.random() < 0.5 else n for n, dim in pairs]
            return sample(generator, shape, dtype)

        try:
            inputs, outputs = _evaluate(case.compute, sizes, make_input)
        except (Inexact, TooLarge):  # a length may depend on the data
            continue
        scalars = signature.params[len(inputs) + len(outputs) :]
        scalar_sizes = [sizes[SIZES.index(param.name)] for param in scalars]
        return Call(
            [*inputs, *map(poisoned, outputs), *scalar_sizes], [*inputs, *outputs, *scalar_sizes]
        )
    return None


def is_small_enough(compute, sizes):
    def zeros(name, shape, dtype):
        if math.prod(shape or ()) > MAX_ELEMENTS:
            raise TooLarge
        return small(0)(np.random.default_rng(0), shape or (), dtype)

    try:
        _, outputs = _evaluate(compute, sizes, zeros)
    except (TooLarge, Inexact):
        return False
    return all(output.size <= MAX_ELEMENTS for output in outputs)


def _evaluate(compute, sizes, make_input):
    oracle = Oracle(make_input)
    names = {"te": oracle, "argmax": oracle.argmax, "xor": oracle.xor}
    names["first_argmax"] = oracle.first_argmax
    names |= zip(SIZES, sizes, strict=True)
    with np.errstate(all="ignore"):
        exec(textwrap.dedent(compute), names)
    return list(oracle.inputs.values()), [np.array(tensor.array) for tensor in names["outputs"]]


def count_steps(function, args, sizes):
    """Estimates how many stores a call runs. Computing at an inner loop can repeat much work."""
    known = dict(zip(function.sizes, sizes, strict=True))
    pairs = zip(function.params, args, strict=True)
    known |= {param.index: int(arg) for param, arg in pairs if isinstance(param, ir.FromIndex)}

    def value(index):
        is_data = ir.contains(index, ir.FromValue)  # such lengths are at most 3
        return 3 if is_data else Evaluator(known, {}).index(index)

    def count(stmt):
        repeats = 1
        if isinstance(stmt, ir.For):
            repeats = max(value(stmt.stop - stmt.start), 0)
            known[stmt.var] = value(stmt.start) + repeats // 2
        elif isinstance(stmt, ir.Launch):
            repeats = math.prod(map(value, stmt.lengths))
            known.update(dict.fromkeys(stmt.threads, 0))
        inner = list(map(count, stmt.inner))
        return max(inner) if isinstance(stmt, ir.If) else repeats * (sum(inner) or 1)

    return count(function.body)
