"""Finite differences give a function's gradient, its error, and the places where it has none."""

from typing import NamedTuple

import numpy as np

STEP = 1e-6
TOLERANCE = 1e-6  # relative and absolute, beside what rounding does to the difference
KINK = 1e-3  # by which the slopes on the two sides of a point may differ


class Slopes(NamedTuple):
    """Slopes are the central differences for each element of an input."""

    values: np.ndarray
    tolerance: np.ndarray
    is_kink: np.ndarray  # or a jump, where there is no derivative to compare with


def differences(function, inputs, seeds):
    """Returns the slopes of `sum(seed * output)`, over a list of outputs, for each float input."""
    inputs = [array.copy() for array in inputs]

    def outputs():
        return np.concatenate([np.ravel(output) for output in function(*inputs)])

    weights, middle = np.concatenate([np.ravel(seed) for seed in seeds]), outputs()
    rounding = 16 * np.finfo(float).eps * np.abs(weights * middle).sum() / STEP
    found = []
    for array in (array for array in inputs if array.dtype.kind == "f"):
        sides = np.empty((2, *array.shape))
        for at in np.ndindex(array.shape):
            value = array[at]
            for side, step in enumerate((STEP, -STEP)):
                array[at] = value + step
                sides[(side, *at)] = weights @ (outputs() - middle) / step
            array[at] = value
        values, scale = sides.mean(0), np.abs(sides).max(0) + 1
        is_smooth = np.abs(sides[0] - sides[1]) <= KINK * scale + 2 * rounding
        found.append(Slopes(values, TOLERANCE * scale + rounding, ~is_smooth))
    return found
