"""These checks keep an operator's answer independent of which template or config gives it."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from registry.errors import OperatorError
from registry.variant import Candidate, Sizes, Variant
from tensorc import TensorcError
from tensorc.analysis import same_compute
from tensorc.runtime import Array, Kernel, evaluate_dim

from .case import Case, Expected, in_order, same_bytes
from .problem import CaseGenerator, Problem, make_cases, properties_of
from .reference import unscheduled

MAX_CHECKED_BYTES = 16 << 20  # of a call's arrays; more would make its first call take seconds

# Templates are compared unscheduled, at the first of these lengths that is cheap enough.
COMPARED_LENGTHS = (64, 16, 4)
MAX_COMPARED_FLOPS = 2e7
MAX_COMPARED_ELEMENTS = 1 << 20
ALGORITHM_SLACK = 16  # times a config's tolerance, since another algorithm rounds differently


def check_config(
    variant: Variant, candidate: Candidate, sizes: Sizes, fixed: Sizes | None = None
) -> str | None:
    """Returns how a config's kernel differs from the default at these sizes, or None."""
    problem = Problem.of(variant, sizes)
    if problem.nbytes > MAX_CHECKED_BYTES:
        return f"a call checks at most {MAX_CHECKED_BYTES >> 20} MiB of arrays"
    try:
        kernel = variant.compiled(candidate, fixed).kernel()
        # Where the default doesn't build, the reference or the unscheduled compute stands in.
        default = None
        with suppress(TensorcError):
            default = variant.compiled(variant.default, None).kernel()
        if default:
            if _gives_the_same_bits(problem, default, kernel):
                return None
            run_default = partial(problem.run, default)
            problem = replace(problem, reference=lambda *values: tuple(run_default(values)))
        mismatches = (case.mismatch(_run(kernel, case)) for case in make_cases(problem))
        return next(filter(None, mismatches), None)
    except TensorcError as error:
        return str(error)


def _gives_the_same_bits(problem: Problem, default: Kernel, kernel: Kernel) -> bool:
    """Returns whether a kernel rounds as the default does. Most do, and so need no tolerance."""
    values = problem.inputs.random()
    inputs, old = problem.split(values)
    results = problem.run(default, values)
    outputs = [Expected("", result, initial=old.get(i)) for i, result in enumerate(results)]
    is_finite = all(np.isfinite(result).all() for result in results)  # NaN would hide a difference
    return is_finite and all(map(same_bytes, results, _run(kernel, Case("", inputs, outputs))))


def _run(kernel: Kernel, case: Case) -> list[Array]:
    outputs = [np.empty_like(expected.values) for expected in case.outputs]
    case.reset(outputs, 0)
    kernel(*in_order(kernel.artifact.call_signature, case.inputs, outputs))
    return outputs


def check_templates(variant: Variant, sizes: Sizes | None) -> None:
    """Raises OperatorError if one of a variant's templates gives other results than the first.

    If one agrees at these sizes but not at others, each new shape is checked again.
    """
    if variant.templates_agree:
        return
    instances = variant.default_instances
    if variant.constants:  # A template for constants must agree with the one that it displaces.
        plain = variant.with_constants(()).for_sizes(sizes).default_instance
        instances = instances | {plain.template.name: plain}
    (first, instance), *others = instances.items()
    agree_everywhere = True
    for name, other in others:
        if same_compute(instance.args, other.args):
            continue
        candidate, difference = replace(variant.default, template=other.template), None
        if not (instance.template.suits or other.template.suits):
            if not (difference := _difference(variant, candidate, _equal_lengths(variant))):
                continue
            agree_everywhere = False
        if sizes is not None:  # a template may be meant only for shapes like this one
            difference = _difference(variant, candidate, _scaled_down(variant, sizes))
        if difference:
            raise OperatorError(
                f"{variant}: the templates {first!r} and {name!r} compute different things: "
                f"{difference}. Templates with one name= are algorithms for one operator, so give "
                f"{name!r} another name=, or say which shapes it suits, or remove one, and then "
                "restart Python"
            )
    variant.templates_agree = agree_everywhere


def _equal_lengths(variant: Variant) -> Sizes:
    shapes = [dict.fromkeys(variant.declared_sizes, length) for length in COMPARED_LENGTHS]
    return next((shape for shape in shapes if _is_cheap(variant, shape)), shapes[-1])


def _scaled_down(variant: Variant, sizes: Sizes) -> Sizes:
    """Halves the longest sizes until they are cheap, as long as the same templates suit them."""
    shape = {name: max(sizes[name], 1) for name in variant.declared_sizes}
    while not _is_cheap(variant, shape):
        names = sorted(shape, key=shape.__getitem__, reverse=True)
        halved = ({**shape, name: shape[name] // 2} for name in names if shape[name] > 1)
        suited = (s for s in halved if variant.for_sizes(variant.complete_sizes(s)) is variant)
        if (smaller := next(suited, None)) is None:
            break
        shape = smaller
    return shape


def _is_cheap(variant: Variant, shape: Sizes) -> bool:
    sizes = variant.complete_sizes(shape)
    shapes = [param.shape or () for param in variant.signature.params]
    elements = sum(math.prod(evaluate_dim(dim, sizes) for dim in dims) for dims in shapes)
    is_small = elements <= MAX_COMPARED_ELEMENTS
    return is_small and properties_of(variant, sizes).flops <= MAX_COMPARED_FLOPS


def _difference(variant: Variant, other: Candidate, shape: Sizes) -> str | None:
    if not _is_cheap(variant, shape):
        return None
    try:
        problem = replace(Problem.of(variant, variant.complete_sizes(shape)), reference=None)
        with np.errstate(all="ignore"):
            case = CaseGenerator(problem).random()
        outputs = _run(unscheduled(other, problem.inputs.sizes), case)
    except TensorcError:  # such as a GPU's script, which the tuner holds to the reference
        return None
    loose = [
        out if out.tolerance is None else replace(out, tolerance=out.tolerance * ALGORITHM_SLACK)
        for out in case.outputs
    ]
    return replace(case, outputs=loose).mismatch(outputs)
