"""`prepare` may reorder, reshape or add inputs, so each gradient is traced back to its array."""

import math
from collections.abc import Sequence
from typing import Protocol, Self, TypeGuard

import numpy as np

from registry.dispatch import tensor_type
from registry.params import Params
from registry.template import Template
from tensorc import DefinitionError, DeviceArray, dtypes
from tensorc.runtime import Constant, as_array, describe_array, is_array, is_torch_tensor

_NAMES = {dtypes.to_numpy(name): name for name in dtypes.ALL}  # NumPy works out each anew


class Shaped(Protocol):
    """A Shaped is a NumPy array, a framework's tensor, a device array or a constant."""

    shape: Sequence[int]

    def reshape(self, shape: tuple[int, ...]) -> Self: ...


def is_any_array(value: object) -> bool:
    return is_array(value) or (not np.isscalar(value) and describe_array(value) is not None)


def type_of(array: object) -> tuple[str, tuple[int, ...]]:
    """Returns an array's dtype and shape. A tensor of PyTorch's needs no data."""
    if is_torch_tensor(array) or not (described := describe_array(array)):
        return tensor_type(array)[:2]
    return _NAMES.get(described[1]) or described[1].name, tuple(described[2])


def is_float_array(value: object) -> bool:
    return is_any_array(value) and type_of(value)[0] in dtypes.FLOATS


def can_reshape(array: object) -> TypeGuard[Shaped]:
    return hasattr(array, "reshape")


def reshaped(array: object, shape: Sequence[int]) -> object:
    """Returns the array itself if it has this shape, and otherwise a view or a copy that does."""
    if type_of(array)[1] == tuple(shape):
        return array
    return (array if can_reshape(array) else as_array(array)).reshape(tuple(shape))


def origins(
    template: Template,
    is_built_in: bool,
    args: Sequence[object],
    attrs: Params,
    prepared: Sequence[object],
) -> list[object]:
    """Returns the argument that each prepared input is or is a reshape of, or else None.

    Raises:
        DefinitionError: If `prepare` computes with a float array, which no compute would show.
    """
    given = [*args, *attrs.values()]
    ids = set(map(id, given))
    found = [x if id(x) in ids else None for x in prepared]
    made = [at for at, x in enumerate(prepared) if found[at] is None and is_float_array(x)]
    for at in made:
        if is_built_in:  # It only adds dimensions to an operand, or makes an array of a number.
            found[at] = args[at] if is_any_array(args[at]) else None
        else:
            found[at] = next((x for x in given if _is_reshape(prepared[at], x)), None)
    if is_built_in or not template.prepare:
        return found

    used = [id(x) for x in found]
    made = [at for at in made if found[at] is None]
    is_plain = all(used.count(id(x)) == 1 for x in given if is_float_array(x))
    if not is_plain or (made and not _are_constant(template, args, attrs, prepared, made)):
        raise DefinitionError(
            f"{template.op} has no gradient, as its prepare does more to a float array than to "
            "pass it on once, or reshape it; move that work into the template"
        )
    return found


def _is_reshape(view: object, array: object) -> bool:
    if not is_any_array(array):
        return False
    (dtype, shape), (old_dtype, old_shape) = type_of(view), type_of(array)
    is_alike = (dtype, math.prod(shape)) == (old_dtype, math.prod(old_shape))
    return is_alike and (memory := _memory(view)) is not None and memory == _memory(array)


def _memory(array: object) -> object:
    """Returns what tells a contiguous array's elements from any others, or else None."""
    if isinstance(array, Constant):
        return _memory(array.values())
    if isinstance(array, DeviceArray):
        return id(array.view.memory)
    if isinstance(array, np.ndarray):
        return array.ctypes.data if array.flags.c_contiguous else None
    is_plain = is_torch_tensor(array) and array.is_contiguous() and not array.is_neg()
    return array.data_ptr() if is_torch_tensor(array) and is_plain else None


def contiguous(value: object) -> object:
    """Returns an array in a form of which every reshape is a view."""
    if isinstance(value, np.ndarray):
        return np.asanyarray(value, order="C")
    return value.contiguous() if is_torch_tensor(value) else value


def _are_constant(
    template: Template,
    args: Sequence[object],
    attrs: Params,
    prepared: Sequence[object],
    made: Sequence[int],
) -> bool:
    """Returns whether the arrays that `prepare` made are the same when it is given only NaN."""

    def blank(value: object) -> object:
        if not is_float_array(value):
            return value
        dtype, shape = type_of(value)
        return np.broadcast_to(dtypes.to_numpy(dtype).type(np.nan), shape)

    assert template.prepare
    with np.errstate(all="ignore"):
        again, _ = template.prepare(
            tuple(map(blank, args)), None, {name: blank(x) for name, x in attrs.items()}
        )
    if len(again) != len(prepared):
        return False
    pairs = [(again[at], prepared[at]) for at in made]
    return all(
        isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b)
        for a, b in pairs
    )
