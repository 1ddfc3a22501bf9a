"""`prepare` may reorder, reshape or add inputs, so each gradient is traced back to its array."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self, TypeGuard

import numpy as np

from registry.dispatch import Call, tensor_type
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


def is_float(value: object) -> bool:
    return isinstance(value, float | np.floating)


def known_origins(given: Call, prepared: Call) -> list[object]:
    """Returns the argument that each input stands for or None, where no user has prepared it."""
    ids, found = set(map(id, _values(given))), list[object]()
    for at, x in enumerate(prepared.inputs):
        if id(x) in ids:
            found.append(x)
        else:  # A built-in only adds dimensions to an operand, or makes an array of a number.
            is_reshape = is_float_array(x) and is_any_array(given.inputs[at])
            found.append(given.inputs[at] if is_reshape else None)
    return found


def origins(op: str, given: Call, prepared: Call, prepare: Callable[[Call], Call]) -> list[object]:
    """Returns the argument that each input from a user's `prepare` is or reshapes, or else None.

    Raises:
        DefinitionError: If `prepare` computes with a float array, which no compute would show.
    """
    ids, arrays = set(map(id, _values(given))), list(filter(is_float_array, _values(given)))
    found = [
        x if id(x) in ids else next((one for one in arrays if _is_reshape(x, one)), None)
        for x in _values(prepared)
    ]
    made = {
        at: x
        for at, x in enumerate(_values(prepared))
        if found[at] is None and (is_float_array(x) or is_float(x))
    }
    found = found[: len(prepared.inputs)]
    is_plain = all(list(map(id, found)).count(id(x)) == 1 for x in arrays)
    if not is_plain or (made and not _are_constant(made, given, prepare)):
        raise DefinitionError(
            f"{op} has no gradient, as its prepare does more to a float array than to "
            "pass it on once, or reshape it; move that work into the template"
        )
    return found


def _values(call: Call) -> list[object]:
    return [*call.inputs, *call.attrs.values()]


def _is_reshape(view: object, array: object) -> bool:
    if not is_any_array(view):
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


def _are_constant(made: Mapping[int, object], given: Call, prepare: Callable[[Call], Call]) -> bool:
    """Returns whether `prepare` makes the same arrays and numbers when it is given only NaN."""

    def blank(value: object) -> object:
        if not is_float_array(value):
            return value
        dtype, shape = type_of(value)
        return np.broadcast_to(dtypes.to_numpy(dtype).type(np.nan), shape)

    attrs = {name: blank(x) for name, x in given.attrs.items()}
    with np.errstate(all="ignore"):
        again = _values(prepare(Call(list(map(blank, given.inputs)), None, attrs)))
    return max(made) < len(again) and all(_is_equal(again[at], x) for at, x in made.items())


def _is_equal(a: object, b: object) -> bool:
    kinds = np.ndarray, float, np.floating
    return isinstance(a, kinds) and isinstance(b, kinds) and np.array_equal(a, b)
