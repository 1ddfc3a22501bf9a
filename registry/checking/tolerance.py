"""The tolerance is how far a right kernel may be from the reference, whatever order it sums in."""

import math
from collections.abc import Iterable

import numpy as np

from tensorc import dtypes
from tensorc.analysis import ComputeProperties
from tensorc.runtime import Array

_HALVES = frozenset({"float16", "bfloat16"})
LIBRARY_ULPS = 16  # what OpenCL allows its least exact functions; CUDA's are closer
TERMS_PER_TRUNCATION = 8  # the fewest that a tensor core adds in one step


def epsilon(names: Iterable[str]) -> float:
    """Returns the epsilon of the least precise float among these dtypes, or 0 if there is none."""
    floats = [name for name in set(names) if name in dtypes.FLOATS]
    return max((float(dtypes.float_info(name).eps) for name in floats), default=0.0)


def max_exact_integer(names: Iterable[str]) -> float:
    """Returns the number up to which all these dtypes hold every integer."""
    return 2 / eps if (eps := epsilon(names)) else math.inf


def relative_error(properties: ComputeProperties) -> float:
    """Returns the error that rounding may make, as a share of the terms' absolute sum.

    Rounding errors mostly cancel, hence the root. But once a sum dwarfs its terms they all go one
    way, hence the last term.
    """
    length, eps = properties.reduction_length, epsilon(properties.accumulators)
    summing = eps * (2 * math.sqrt(length) + length * min(1, length * eps))
    others = epsilon(properties.roundings) * (4 + len(properties.roundings))
    return summing + others + (_gpu_error(properties) if properties.on_gpu else 0)


def sparse_error(properties: ComputeProperties, result: Array) -> float:
    """Returns what sums may add to the error of each element, where the inputs are mostly zeros.

    Terms such as `exp(0)` are then equal, and so all round one way. And the rounding of a few large
    elements reaches all of their row in a norm's gradient, hence the root mean square.
    """
    squares = np.square(_finite_abs(result)).sum() / max(1, result.size)
    share = properties.reduction_length * epsilon(properties.accumulators) / 2
    return share * math.sqrt(squares) if math.isfinite(squares) else 0.0


def _gpu_error(properties: ComputeProperties) -> float:
    error = 0.0
    if properties.floats & _HALVES:  # tensor cores round sums toward zero, so the errors add up
        steps = properties.reduction_length / TERMS_PER_TRUNCATION
        error += steps * epsilon(properties.accumulators - _HALVES)
    if not properties.is_exact:
        error += LIBRARY_ULPS * epsilon(set(properties.roundings) - _HALVES)
    return error


def tolerance(
    properties: ComputeProperties, dtype: str, result: Array, on_absolute: Array, *perturbed: Array
) -> Array:
    """Returns the tolerance of each element of an output of this dtype.

    `result` is the reference's, `on_absolute` its result on the inputs' absolute values, and
    `perturbed` its results on inputs that were moved by more than rounding could explain.
    """
    if dtype not in dtypes.FLOATS:
        expected = result.astype(dtype)
        bound = np.full(result.shape, float(properties.truncates and dtype != "bool"))
        for other in perturbed:  # a decision that is too close to call
            bound[other.astype(dtype) != expected] = np.inf
        return bound

    wide = result.astype(np.float64)
    magnitude = _finite_abs(wide)
    typical = magnitude.sum() / max(1, np.count_nonzero(np.isfinite(wide)))
    bound = relative_error(properties) * (np.maximum(magnitude, _finite_abs(on_absolute)) + typical)
    bound = bound + 2 * epsilon([dtype, result.dtype.name]) * magnitude
    smallest = max(
        float(dtypes.float_info(d).smallest_subnormal) for d in {dtype, *properties.roundings}
    )
    if properties.on_gpu and "float32" in properties.floats:  # OpenCL may flush its subnormals to 0
        smallest = max(smallest, float(np.finfo(np.float32).smallest_normal))
    bound = bound + smallest * (4 + 2 * math.sqrt(properties.reduction_length))

    sensitivity = np.zeros(result.shape)
    for other in perturbed:
        same = (other == result) | ((other != other) & (result != result))
        change = np.nan_to_num(np.abs(other.astype(np.float64) - wide), nan=np.inf, posinf=np.inf)
        sensitivity = np.maximum(sensitivity, np.where(same, 0, change))
    bound = bound + sensitivity
    may_overflow = np.abs(magnitude - float(dtypes.float_info(dtype).max)) < bound
    if properties.accumulators:  # whether a partial sum overflows depends on the order
        largest = min(float(dtypes.float_info(d).max) for d in properties.accumulators)
        may_overflow |= np.abs(on_absolute.astype(np.float64)) > largest
    # A perturbation leaps over a pole, as 1/x has at 0, and so understates what rounding does.
    near_a_pole = (sensitivity > magnitude / 2) & (magnitude >= typical) & (magnitude > 0)
    return np.where(may_overflow | near_a_pole, np.inf, bound)


def _finite_abs(values: Array) -> Array:
    return np.nan_to_num(np.abs(values.astype(np.float64)), nan=0, posinf=0)
