"""Kernels are checked and timed on inputs that are generated from fixed seeds."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from registry.variant import Sizes
from tensorc import dtypes
from tensorc.analysis import ComputeProperties
from tensorc.runtime import Array, Param, describe_array, evaluate_dim, scalar_word, to_host

from .case import Argument

MAX_SMALL_INTEGER = 3
_Fill = Callable[[np.random.Generator, tuple[int, ...], str], Array]


@dataclass(frozen=True)
class InputGenerator:
    """An InputGenerator makes values for some parameters that suit what is computed from them."""

    params: Sequence[Param]
    sizes: Sizes
    properties: ComputeProperties
    given: Mapping[int, Argument]  # the scalars, and the examples that are indices, by position
    examples: Sequence[Argument] = ()  # the caller's own values, for all the parameters or none

    @classmethod
    def like(
        cls,
        params: Sequence[Param],
        sizes: Sizes,
        properties: ComputeProperties,
        examples: Sequence[object],
    ) -> Self:
        given: dict[int, Argument] = {}
        values: list[Argument] = []
        for i, param in enumerate(params):
            if param.shape is None:
                given[i] = _scalar(examples[i] if examples else sizes.get(param.name), param)
                values.append(given[i])
            elif examples:
                dtype = dtypes.to_numpy(param.dtype)
                values.append(np.array(to_host(examples[i]), dtype, order="C"))
                if i in properties.index_inputs:
                    given[i] = values[-1]
        return cls(params, sizes, properties, given, values if examples else ())

    @property
    def are_given_integers(self) -> bool:
        return all(np.all(np.asarray(value) % 1 == 0) for value in self.given.values())

    def shape(self, param: Param) -> tuple[int, ...]:
        return tuple(max(0, evaluate_dim(dim, self.sizes)) for dim in param.shape or ())

    def small_integers(self, density: float) -> list[Argument]:
        """Returns small integers, where all but about `density` of the elements are 0."""

        def fill(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
            if self.properties.multiplies and dtype in dtypes.FLOATS:
                return np.asarray(rng.choice([-1, 1], shape))  # others overflow or vanish
            low, high = _limited_range(dtype, MAX_SMALL_INTEGER)
            values = rng.integers(low, high, shape, np.int8, endpoint=True)
            return np.asarray(values * (rng.random(shape, np.float32) < density))

        return self._make(fill, seed=1)

    def random(self) -> list[Argument]:
        properties = self.properties
        length = max(properties.reduction_length, 1)

        def fill(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Array:
            if dtype not in dtypes.FLOATS:
                # Wide integers would overflow a narrow float.
                low, high = _limited_range(dtype, 255 if properties.floats else 2**64)
                return rng.integers(low, high, shape, np.dtype(dtype), endpoint=True)
            normal = rng.standard_normal(shape)
            if properties.multiplies:
                return np.asarray(np.sign(normal) * np.exp(rng.normal(0, length**-0.5, shape)))
            # A sum of products then stays near 1, where exp and tanh are used.
            return normal * length**-0.25 if properties.has_functions else normal

        return self._make(fill, seed=2)

    def absolute(self, inputs: Sequence[Argument]) -> list[Argument]:
        """Returns the absolute values, with 0 for infinity and NaN, which bound no error."""

        def change(values: Array) -> Array:
            if values.dtype.name in dtypes.SIGNED:  # the minimum has no opposite
                values = np.maximum(values, -np.iinfo(values.dtype).max)
            return np.where(np.isfinite(values), np.abs(values), 0)

        return self._changed(inputs, change)

    def perturbed(self, inputs: Sequence[Argument], step: float, seed: int) -> list[Argument]:
        """Returns the inputs with each float scaled by 1 + `step` × a normal random value."""
        rng = np.random.default_rng(seed)

        def change(values: Array) -> Array:
            if values.dtype.name not in dtypes.FLOATS:
                return values
            return values.astype(np.float64) * (1 + step * rng.standard_normal(values.shape))

        return self._changed(inputs, change)

    def _changed(
        self, inputs: Sequence[Argument], change: Callable[[Array], Array]
    ) -> list[Argument]:
        return [
            np.asarray(change(value)).astype(value.dtype)
            if isinstance(value, np.ndarray) and i not in self.properties.index_inputs
            else value
            for i, value in enumerate(inputs)
        ]

    def _make(self, fill: _Fill, seed: int) -> list[Argument]:
        rng = np.random.default_rng(seed)
        inputs: list[Argument] = []
        for i, param in enumerate(self.params):
            if i in self.given:
                values = self.given[i]
            elif length := dict(self.properties.gathers).get(i):
                # They go all over the table, as the caches would flatter a few rows.
                highest = _limited_range(param.dtype, length - 1)[1]
                values = rng.integers(highest, size=self.shape(param), endpoint=True)
            elif i in self.properties.index_inputs:
                values = self._indices(rng, self.shape(param))
            else:
                values = fill(rng, self.shape(param), param.dtype)
            dtype = dtypes.to_numpy(param.dtype)
            inputs.append(values if param.shape is None else np.array(values, dtype, order="C"))
        return inputs

    def _indices(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Returns indices inside every dimension of every input, and sorted, as offsets are."""
        shortest = min((n for param in self.params for n in self.shape(param)), default=1)
        values = rng.integers(max(1, min(shortest, MAX_SMALL_INTEGER + 1)), size=math.prod(shape))
        return np.sort(values).reshape(shape)


def _limited_range(dtype: str, limit: int) -> tuple[int, int]:
    low, high = (-limit, limit) if dtype in dtypes.FLOATS else dtypes.integer_range(dtype)
    return max(low, -limit), min(high, limit)


def _scalar(example: object, param: Param) -> int | float:
    """Returns a Python number that the parameter's dtype holds exactly."""
    if example is None:
        example = 2.0 if param.dtype in dtypes.FLOATS else 1
    else:
        example = to_host(example) if describe_array(example) else example
        scalar_word(example, param.dtype)  # refuses what a call would
    value: int | float = np.array(example, dtypes.to_numpy(param.dtype)).item()
    return value
