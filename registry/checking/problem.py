"""A Problem is a variant at some sizes, and `make_cases` makes the test cases that check it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Self

import numpy as np

from registry.errors import OperatorError
from registry.variant import Candidate, Sizes, Variant
from tensorc import dtypes
from tensorc.analysis import ComputeProperties, compute_properties
from tensorc.runtime import Array, Kernel, Param

from .case import Argument, Case, Expected, in_order
from .inputs import MAX_SMALL_INTEGER, InputGenerator
from .reference import Oracle, Reference, can_take, from_reference, unscheduled
from .tolerance import epsilon, max_exact_integer, relative_error, sparse_error, tolerance

MAX_DENSITY_STEPS = 6  # tries at ever sparser inputs, for sums that can't round
PERTURBATION = 8  # inputs are moved by this many times the error that rounding may make
MAX_PERTURBATION = 0.1


@dataclass(frozen=True)
class Problem:
    """A Problem holds all that it takes to make the cases, and can be sent to another process."""

    default: Candidate
    outputs: Sequence[Param]
    reference: Reference | None
    inputs: InputGenerator  # after the inputs, it makes the old contents of the `updated` outputs
    updated: Sequence[int] = ()  # the outputs, by position, that are updated in place

    @classmethod
    def of(cls, variant: Variant, sizes: Sizes, examples: Sequence[object] = ()) -> Self:
        """Makes the problem. `examples` are a call's inputs, and then any outputs it was given."""
        references = (t.reference_for(variant.axes, sizes) for t in variant.templates.values())
        reference = next(filter(None, references), None)
        updated, count = _updated_outputs(variant, reference), len(variant.inputs)
        if examples and updated and len(examples) == count:
            variant.require_out()
            shapes = zip(variant.output_shapes(sizes), variant.outputs, strict=True)
            examples = [*examples, *(np.zeros(shape, p.dtype) for shape, p in shapes)]
        if examples:
            examples = [*examples[:count], *(examples[count + i] for i in updated)]
        params = [*variant.inputs, *(variant.outputs[i] for i in updated)]
        inputs = InputGenerator.like(params, sizes, properties_of(variant, sizes), examples)
        return cls(variant.default, variant.outputs, reference, inputs, updated)

    @property
    def properties(self) -> ComputeProperties:
        return self.inputs.properties

    def split(self, values: Sequence[Argument]) -> tuple[list[Argument], dict[int, Array]]:
        """Splits generated values into the inputs, and the outputs' old contents by position."""
        count = len(values) - len(self.updated)
        old_contents = map(np.asarray, values[count:])
        return list(values[:count]), dict(zip(self.updated, old_contents, strict=True))

    def new_outputs(self, values: Sequence[Argument]) -> list[Array]:
        """Returns new outputs, which hold zeros or the old contents among `values`."""
        outputs = [np.zeros(self.inputs.shape(p), dtypes.to_numpy(p.dtype)) for p in self.outputs]
        for i, contents in self.split(values)[1].items():
            outputs[i][...] = contents
        return outputs

    def run(self, kernel: Kernel, values: Sequence[Argument]) -> list[Array]:
        """Returns a kernel's results on generated values."""
        outputs = self.new_outputs(values)
        kernel(*in_order(kernel.artifact.call_signature, self.split(values)[0], outputs))
        return outputs

    def elements(self, param: Param) -> int:
        return math.prod(self.inputs.shape(param))

    @property
    def nbytes(self) -> int:
        params = [*self.inputs.params, *self.outputs]
        return sum(self.elements(param) * dtypes.itemsize(param.dtype) for param in params)


def properties_of(variant: Variant, sizes: Sizes) -> ComputeProperties:
    instance = variant.default_instance
    on_gpu = instance.target.gpu is not None
    args = instance.config.checked_as or instance.args
    return compute_properties(args, sizes, instance.template.broadcast, on_gpu)


def _updated_outputs(variant: Variant, reference: Reference | None) -> list[int]:
    accesses, count = variant.output_accesses, len(variant.inputs)
    updated = [i for i, access in enumerate(accesses) if access.reads]
    if not (updated and reference):
        return updated
    if not variant.updated_outputs and can_take(reference, variant.axes, count, count):
        return []  # the reference says that the old contents don't matter
    if not can_take(reference, variant.axes, count, count + len(updated)):
        names = ", ".join(variant.outputs[i].name for i in updated)
        raise OperatorError(
            f"{variant.op} reads its output {names} before it writes it, "
            "so its reference must take the old contents after the inputs"
        )
    return updated


def make_cases(problem: Problem) -> list[Case]:
    """Returns the cases that a kernel must pass. The last is the one to time it on."""
    with np.errstate(all="ignore"):
        generator = CaseGenerator(problem)
        examples = [generator.examples()] if problem.inputs.examples else []
        return [generator.small_integers(), *examples, generator.random()]


class CaseGenerator:
    """A CaseGenerator runs the oracle on each kind of input, and works out the tolerances."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._outputs, self._inputs = problem, problem.outputs, problem.inputs
        self._properties = problem.properties
        default, sizes = problem.default, problem.inputs.sizes
        outputs = [(param, problem.inputs.shape(param)) for param in problem.outputs]
        if problem.reference:
            self._oracle = from_reference(problem.reference, default.axes, outputs)
        else:
            self._oracle = partial(problem.run, unscheduled(default, sizes))
        self._tie_breakers: list[Oracle] = []
        if self._properties.has_ties:
            kernels = [unscheduled(default, sizes, swap) for swap in (False, True)]
            self._tie_breakers = [partial(problem.run, kernel) for kernel in kernels]

    def small_integers(self) -> Case:
        """Returns a case where no order of summing can round, so that one missing term shows."""
        properties, name = self._properties, "small integers"
        length = max(properties.reduction_length, 1)
        if properties.is_exact and self._inputs.are_given_integers:
            limit = max_exact_integer(properties.floats)
            # A later stage may hide how large a sum got, so the accumulators get a say too.
            max_sum = max_exact_integer(properties.accumulators)
            density = min(1.0, max_sum / (MAX_SMALL_INTEGER * length))
            for _ in range(MAX_DENSITY_STEPS):
                inputs = self._inputs.small_integers(density)
                results = self._oracle(inputs)
                magnitude = self._max_magnitude(inputs, results) if properties.floats else 0.0
                if magnitude <= limit:
                    exact = [_round_near_integers(result) for result in results]
                    return self._case(name, inputs, exact)
                density *= max(0.05, min(0.7, 0.8 * math.sqrt(limit / magnitude)))
        density = length**-0.5 if properties.has_functions else 1.0
        return self._with_tolerance(
            name, self._inputs.small_integers(density), is_sparse=density < 1
        )

    def random(self) -> Case:
        return self._with_tolerance("random inputs", self._inputs.random(), avoid_nan=True)

    def examples(self) -> Case:
        return self._with_tolerance("the given arrays", list(self._inputs.examples))

    def _max_magnitude(self, inputs: list[Argument], results: list[Array]) -> float:
        """Returns how large the results, and the partial sums behind them, may get."""
        maxima = [
            np.abs(array.astype(np.float64)).max(initial=0)
            for arrays in (results, self._oracle(self._inputs.absolute(inputs)))
            for array, param in zip(arrays, self._outputs, strict=True)
            if param.dtype in dtypes.FLOATS
        ]
        magnitude = float(np.max(maxima, initial=0))
        return math.inf if math.isnan(magnitude) else magnitude

    def _with_tolerance(
        self, name: str, inputs: list[Argument], avoid_nan: bool = False, is_sparse: bool = False
    ) -> Case:
        results = self._oracle(inputs)
        if not self._properties.floats:
            return self._case(name, inputs, results)
        absolute = self._inputs.absolute(inputs)
        on_absolute = self._oracle(absolute)
        # A sum of logarithms of signed values is NaN whatever the kernel does.
        if avoid_nan and _count_nan(on_absolute) < _count_nan(results):
            inputs, results = absolute, on_absolute
        perturbed = self._perturbed_results(inputs)
        runs = zip(self._outputs, results, on_absolute, *perturbed, strict=True)
        bounds = [tolerance(self._properties, param.dtype, *arrays) for param, *arrays in runs]
        for param, result, bound in zip(self._outputs, results, bounds, strict=True):
            if is_sparse and param.dtype in dtypes.FLOATS:
                bound += sparse_error(self._properties, result)
        return self._case(name, inputs, results, bounds)

    def _perturbed_results(self, inputs: list[Argument]) -> list[list[Array]]:
        """Shows where a small error is magnified: by a division, a threshold or a cancellation."""
        properties = self._properties
        if properties.is_monotone or not properties.roundings:
            return []
        min_step = epsilon(param.dtype for param in self._inputs.params)  # less would round away
        step = min(MAX_PERTURBATION, max(PERTURBATION * relative_error(properties), min_step))
        return [
            self._oracle(self._inputs.perturbed(inputs, sign * step, seed))
            for seed in (3, 4)
            for sign in (1, -1)
        ]

    def _case(
        self, name: str, inputs: list[Argument], results: list[Array], bounds: Sequence[Array] = ()
    ) -> Case:
        """Returns the case. Without `bounds`, its results must match exactly."""
        tied = [oracle(inputs) for oracle in self._tie_breakers]
        inputs, old = self._problem.split(inputs)
        outputs = []
        for i, (param, bound) in enumerate(zip_longest(self._outputs, bounds)):
            if tied:  # which of equal elements wins depends on the schedule
                first, last = (tie_broken[i] for tie_broken in tied)
                differ = (first != last) & ((first == first) | (last == last))
                bound = np.where(differ, np.inf, 0.0 if bound is None else bound)
            values = results[i].astype(dtypes.to_numpy(param.dtype), order="C")
            outputs.append(Expected(param.name, values, bound, old.get(i)))
        return Case(name, inputs, outputs)


def _round_near_integers(result: Array) -> Array:
    """Drops the noise of a reference that takes an inexact way to whole numbers, as an FFT does."""
    if result.dtype.kind != "f":
        return result
    return np.where(np.abs(result - np.rint(result)) < 0.01, np.rint(result), result)


def _count_nan(results: list[Array]) -> int:
    return sum(int(np.count_nonzero(result != result)) for result in results)
