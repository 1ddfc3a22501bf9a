"""A run's inputs are checked against its plan, and give the dimensions their values."""

from collections.abc import Mapping, Sequence

import numpy as np

from autotune.graph.folding import Array
from autotune.graph.plan import Plan
from autotune.support.text import printable
from tensorc import ArgumentError, dtypes
from tensorc.runtime import (
    Dim,
    Param,
    Signature,
    as_array,
    bind_sizes,
    evaluate_dim,
    format_dim,
    names_in,
)


class InputChecker:
    """An InputChecker refuses the inputs that a plan doesn't take, in the model's own words."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._dtypes = {one.name: dtypes.to_numpy(one.dtype) for one in plan.inputs}
        params = tuple(Param(one.name, one.dtype, one.shape) for one in plan.inputs)
        self._signature = Signature(params, plan.dims)

    def checked(self, inputs: Mapping[str, object]) -> tuple[list[Array], dict[str, int]]:
        """Returns the inputs as dense arrays, and the dimensions, both in the plan's order."""
        if not isinstance(inputs, Mapping) or inputs.keys() != self._dtypes.keys():
            raise ArgumentError(printable(self._wrong_names(inputs)))
        arrays = [_dense(name, inputs[name], dtype) for name, dtype in self._dtypes.items()]
        return arrays, self.dimensions([array.shape for array in arrays])

    def dimensions(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """Returns the dimensions, given the inputs' shapes. Both are in the plan's order."""
        dims = bind_sizes(self._signature, shapes)
        for a, b in self._plan.requirements:
            if evaluate_dim(a, dims) != evaluate_dim(b, dims):
                raise ArgumentError(printable(self._unmet(a, b, dims)))
        return dims

    def _wrong_names(self, inputs: object) -> str:
        names = ", ".join(self._dtypes) or "none"
        if not isinstance(inputs, Mapping):
            return f"expected a dict of the inputs ({names}), got {type(inputs).__name__}"
        if unknown := [name for name in inputs if name not in self._dtypes]:
            return f"the model has no input {unknown[0]!r}; it has {names}"
        return f"give a value for {', '.join(name for name in self._dtypes if name not in inputs)}"

    def _unmet(self, a: Dim, b: Dim, dims: Mapping[str, int]) -> str:
        def origin(name: str) -> str:
            one = next(one for one in self._plan.inputs if name in one.shape)
            return f"{name} is {dims[name]} (axis {one.shape.index(name)} of {one.name})"

        values = " and ".join(map(origin, dict.fromkeys([*names_in(a), *names_in(b)])))
        needed = describe_requirement(self._plan, a, b)
        return f"{needed}, but {values}" if values else needed


def describe_requirement(plan: Plan, a: Dim, b: Dim) -> str:
    """Returns what to say when two lengths that a plan needs to be equal aren't."""
    origin = plan.origins.get((a, b))
    needs = f"the node {origin!r} needs" if origin else "the model needs"
    match a, b:
        case ("min", length, 0), 0:
            return f"the inputs are too small: {format_dim(length)} can't be negative"
        case (("min", *sides), length) | (length, ("min", *sides)) if length in sides:
            limit = sides[sides[0] == length]
            if isinstance(length, int):
                return f"{needs} {format_dim(limit)} to be at least {length}"
            return f"{needs} {format_dim(length)} to be at most {format_dim(limit)}"
    if _is_clamped(a) or _is_clamped(b):  # Such a formula encodes cases, and no one could read it.
        return f"{needs} lengths that fit together"
    return f"{needs} {format_dim(a)} to equal {format_dim(b)}"


def _is_clamped(dim: Dim) -> bool:
    return isinstance(dim, tuple) and (dim[0] in ("min", "max") or any(map(_is_clamped, dim[1:])))


def _dense(name: str, value: object, dtype: np.dtype[np.generic]) -> Array:
    if type(value) is np.ndarray and value.dtype is dtype and value.flags.carray:
        return value
    try:
        array = np.asarray(value) if isinstance(value, np.generic) else as_array(value)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None
    if array.dtype.name != dtype.name:
        raise ArgumentError(f"{name}: expected dtype {dtype.name}, got {array.dtype.name}")
    return np.require(array, dtype, ["C", "A"])
