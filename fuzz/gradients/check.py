"""A case is a formula, whose gradient from `registry.grad` must equal its finite differences."""

import random
import re
import warnings
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

import numpy as np

import registry
import tensorc
from fuzz import outcome
from fuzz.arrays import guarded, small
from fuzz.formulas import check as formulas
from fuzz.programs.case import SIZES, as_script
from fuzz.programs.check import WrongAnswer
from tensorc import Target
from tensorc.runtime import device_for, to_host

from .differences import differences
from .generate import DifferentiableFormula

EXTENTS = (2, 3, 4, 4, 5, 6, 7, 8, 9, 12, 17, 20, 33, 70)
MAX_INPUTS, MAX_OUTPUTS = 400, 4000  # elements. Each input's takes two runs of the formula
MAX_JACOBIAN_ROWS = 100  # for more outputs than this, `gradcheck` compares random projections
FEATURES = {
    "checks": ("at every element", "beside kinks", "by torch's gradcheck", "at other shapes"),
    "functions": [name for name in formulas.FUNCTIONS if name not in ("any", "all")],
}


class Refused(Exception):
    """The formula has a stage that can't be differentiated."""


@dataclass(frozen=True)
class Gradient(formulas.Formula):
    with_torch: bool = False  # whether `torch.autograd.gradcheck` runs too

    def floats(self, shapes):
        """Returns inputs, and a function that gives the formula's float results."""
        function, inputs = self.function(), []
        for name, dtype in self.dtypes.items():
            rng, shape = np.random.default_rng([self.seed, zlib.crc32(name.encode())]), shapes[name]
            array = rng.normal(size=shape) if dtype == "float64" else small(2)(rng, shape, dtype)
            inputs.append(np.asarray(array))

        def results(*arrays):
            with warnings.catch_warnings(action="ignore"):
                found = _as_list(function(*arrays))
            return [np.asarray(one) for one in found if one.dtype.kind == "f"]

        return inputs, results

    def slopes(self, shapes):
        """Returns inputs, output gradients and finite differences, or None if there are none."""
        inputs, results = self.floats(shapes)
        if sum(map(np.size, inputs)) <= MAX_INPUTS:
            with suppress(*formulas.NUMPY_ERRORS):
                outputs, rng = results(*inputs), np.random.default_rng(self.seed)
                is_finite = all(np.abs(output).max(initial=0) < 1e4 for output in outputs)
                if outputs and is_finite and sum(map(np.size, outputs)) <= MAX_OUTPUTS:
                    seeds = [np.asarray(rng.normal(size=output.shape)) for output in outputs]
                    return inputs, seeds, differences(results, inputs, seeds)
        return None

    def __str__(self):
        return as_script(self, __name__)


def generate(seed, target="cpu"):
    """Returns the first random formula whose gradient isn't zero."""
    rng = random.Random(seed)
    with_torch = target == "cpu" and find_spec("torch") is not None
    while True:
        formula = DifferentiableFormula(rng)
        dtypes = {name: dtype for name, (dtype, _) in formula.inputs.items()}
        case = Gradient("", dtypes, (), target, seed=seed, with_torch=with_torch)
        case = case.pruned(formula.lines)
        for count in range(len(EXTENTS), 2, -2):
            if found := case.slopes(shapes := _shapes(rng, formula, case, EXTENTS[:count])):
                break
        if found and any((np.abs(x.values[~x.is_kink]) > 1e-3).any() for x in found[2]):
            others = [_shapes(rng, formula, case, (0, 1, 1, 2, 5))] * (rng.random() < 0.25)
            return replace(case, calls=(shapes, *others))


def _shapes(rng, formula, case, extents):
    sizes = dict(zip(SIZES, rng.choices(extents, k=3), strict=True))
    shapes = {name: formula.inputs[name][1] for name in case.dtypes}
    return {name: tuple(max(eval(n, {}, sizes), 0) for n in shapes[name]) for name in shapes}


def check(case):
    """Raises if a gradient is wrong. Returns the case's features, if it ran at all."""
    op, ran = registry.jit(case.function()), set()
    for shapes in case.calls:
        if not (found := case.slopes(shapes)) or not found[2]:
            continue
        inputs, seeds, expected = found
        results = _call(case, registry.grad(op), [*inputs, *seeds])
        _compare(results, expected, shapes)
        has_kinks = any(slopes.is_kink.any() for slopes in expected)
        ran |= {"compiled", *re.findall(r"\w+|@", case.source)}
        if shapes is not case.calls[0]:
            ran.add("at other shapes")
            continue
        ran.add("beside kinks" if has_kinks else "at every element")
        if case.with_torch and not has_kinks:
            _gradcheck(op, inputs, sum(map(np.size, seeds)))
            ran.add("by torch's gradcheck")
    return ran & {"compiled", *[name for row in FEATURES.values() for name in row]}


def _as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def _call(case, op, arrays):
    target = Target(case.target)
    arrays = [guarded(array, at_end=case.seed % 2) for array in arrays]
    try:
        results = op(*[tensorc.array(x, device_for(target)) if target.gpu else x for x in arrays])
    except tensorc.DefinitionError as error:
        if "can't differentiate" in str(error):
            raise Refused(str(error)) from error
        raise
    return list(map(to_host, _as_list(results)))


def _compare(results, expected, shapes):
    types = [(result.dtype, result.shape) for result in results]
    if types != (wanted := [(x.values.dtype, x.values.shape) for x in expected]):
        raise WrongAnswer(f"at {shapes} the gradients are {types}, not {wanted}")
    for at, (got, (slopes, tolerance, is_kink)) in enumerate(zip(results, expected, strict=True)):
        differs = ~(np.abs(got - slopes) <= tolerance) & ~is_kink
        if differs.any():
            first = np.argmax(differs)
            raise WrongAnswer(
                f"at {shapes}, element {first} of gradient {at} is {got.flat[first]}, not "
                f"{slopes.flat[first]}; {differs.sum()} of {differs.size} differ"
            )


def _gradcheck(op, inputs, outputs):
    import torch
    from torch.autograd.gradcheck import GradcheckError

    from autotune import torch_op

    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]

    def floats(*args):  # gradcheck can't take differences of bools and integers
        return tuple(one for one in _as_list(torch_op(op)(*args)) if one.is_floating_point())

    try:
        torch.autograd.gradcheck(floats, tensors, fast_mode=outputs > MAX_JACOBIAN_ROWS)
    except GradcheckError as error:
        raise WrongAnswer(f"torch.autograd.gradcheck fails: {str(error)[:300]}") from None


judge = partial(outcome.judge, check=check, refusals=(Refused,))
EDITS = formulas.EDITS
