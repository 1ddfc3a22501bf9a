"""This loader runs the model in the library beside it. op-autotune wrote it. It needs only NumPy.

`run({name: array})` returns the outputs by name, and any number of threads may call it at once.
`inputs` and `outputs` give each tensor's dtype and shape, `dims` names the dynamic dimensions, and
`target` says whose code runs here. Wrong arguments raise `Error`.
"""

import ctypes
import json
import os
import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from registry.exporting.loader_arrays import Error, _argument, _Array, _dtype, _Recycler

__all__ = ["Error", "dims", "inputs", "outputs", "run", "set_num_threads", "target"]

_Shape: TypeAlias = tuple[int, ...]
_MAX_THREADS = 1024
_FUNCTIONS = "input_shape output_shape open_weights create_context run set_num_threads"


class _Tensor(NamedTuple):
    dtype: np.dtype[np.generic]
    shape: tuple[object, ...]  # Each is a number, a dimension, or [operator, left, right].


class _CTensor(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("dtype", ctypes.c_char_p), ("rank", ctypes.c_int))


class _CSignature(ctypes.Structure):
    _fields_ = (
        ("counts", ctypes.c_int * 3),
        ("dims", ctypes.POINTER(ctypes.c_char_p)),
        ("inputs", ctypes.POINTER(_CTensor)),
        ("outputs", ctypes.POINTER(_CTensor)),
    )


dims: list[str] = []
inputs: dict[str, _Tensor] = {}
outputs: dict[str, _Tensor] = {}
target = ""

_functions: dict[str, Callable[..., int]] = {}
_texts: dict[str, Callable[..., bytes]] = {}
_weights = ctypes.c_void_p()
_idle_contexts: list[ctypes.c_void_p] = []  # A run pops one, so no two threads ever share it.
_recyclers: list[_Recycler] = []  # for each output


def run(feeds: Mapping[str, object], /) -> dict[str, _Array]:
    """Runs the model on an array of the right dtype for each input, and returns new arrays."""
    if not isinstance(feeds, Mapping) or feeds.keys() != inputs.keys():
        raise _wrong_names(feeds)
    arrays = [_input(name, tensor.dtype, feeds[name]) for name, tensor in inputs.items()]
    values, shapes = _bind(*[array.shape for array in arrays])
    results = [one.empty(*pair) for one, pair in zip(_recyclers, shapes, strict=True)]
    try:
        context = _idle_contexts.pop()
    except IndexError:
        _call("create_context", _weights, ctypes.byref(context := ctypes.c_void_p()))
    try:
        _call("run", context, values, _buffers(arrays), _buffers(results))
    finally:
        _idle_contexts.append(context)
    return dict(zip(outputs, results, strict=True))


def set_num_threads(n: int | None) -> None:
    """Sets how many threads a run uses, the caller included. None restores the default."""
    if n is not None and not (isinstance(n, Integral) and 1 <= n <= _MAX_THREADS):
        raise Error(f"a thread count is an integer from 1 to {_MAX_THREADS}, not {n!r}")
    _functions["set_num_threads"](int(n or 0))


def _call(function: str, *args: object) -> None:
    if _functions[function](*args):
        raise Error(_texts["last_error"]().decode(errors="replace"))


def _wrong_names(feeds: object) -> Error:
    if not isinstance(feeds, Mapping):
        return Error(f"expected a dict of the inputs {[*inputs]}, got {type(feeds).__name__}")
    faults = [f"{name!r} is missing" for name in inputs if name not in feeds]
    faults += [f"there is no input {name!r}" for name in feeds if name not in inputs]
    return Error(f"{', '.join(faults)}; the model takes {[*inputs]}")


def _input(name: str, dtype: np.dtype[np.generic], value: object) -> _Array:
    if type(value) is np.ndarray and value.dtype == dtype:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    array = _argument(value)
    if not isinstance(array, np.ndarray | np.generic):
        raise Error(f"{name}: expected an array of {dtype}, got {type(value).__name__}")
    if array.dtype.newbyteorder("=") != dtype:
        raise Error(f"{name}: expected dtype {dtype}, got {array.dtype}")
    return np.require(array, dtype, ["C", "A", "E"])


def _buffers(arrays: list[_Array]) -> bytes:
    words = [word for array in arrays for word in (array.ctypes.data, array.nbytes)]
    return struct.pack(f"{len(words)}N", *words)


@lru_cache(maxsize=1024)
def _bind(*shapes: _Shape) -> tuple[bytes, list[tuple[_Shape, np.dtype[np.generic]]]]:
    """Checks the inputs' shapes, and returns the dimensions and each output's shape and dtype."""
    found: dict[str, int] = {}
    for (name, tensor), shape in zip(inputs.items(), shapes, strict=True):
        if len(shape) != len(tensor.shape):
            raise Error(f"{name}: expected shape {tensor.shape}, got {shape}")
        for dim, length in zip(tensor.shape, shape, strict=True):
            if isinstance(dim, str):
                found.setdefault(dim, length)
    values = struct.pack(f"{len(dims)}q", *(found[dim] for dim in dims))
    for at, ((name, tensor), shape) in enumerate(zip(inputs.items(), shapes, strict=True)):
        if shape != (expected := _shape("input_shape", at, tensor, values)):
            known = ", ".join(f"{dim} = {found[dim]}" for dim in dims if dim in tensor.shape)
            why = f" (with {known})" if known else ""
            raise Error(f"{name}: expected shape {expected}{why}, got {shape}")
    listed = enumerate(outputs.values())
    return values, [(_shape("output_shape", at, one, values), one.dtype) for at, one in listed]


def _shape(function: str, index: int, tensor: _Tensor, values: bytes) -> _Shape:
    lengths = (ctypes.c_int64 * len(tensor.shape))()
    _call(function, index, values, lengths, None)
    return tuple(lengths)


def _is_loaded(path: str) -> bool:
    """Says whether this process has a library of that path, which it keeps if the file changes."""
    try:
        ctypes.CDLL(path, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _is_own(signature: _CSignature) -> bool:
    """Says whether a library has the dimensions and tensors that this loader was written for."""
    dim_count, *counts = signature.counts
    sides = zip((signature.inputs, signature.outputs), counts, strict=True)
    found = [[(t.name.decode(), t.dtype.decode(), t.rank) for t in side[:n]] for side, n in sides]
    own = [[(n, t.dtype.name, len(t.shape)) for n, t in side.items()] for side in (inputs, outputs)]
    return found == own and [one.decode() for one in signature.dims[:dim_count]] == dims


def _load(name: str, interface: str) -> None:
    global target
    folder = Path(__file__).resolve().parent
    path = str(folder / f"lib{name}.so")
    was_loaded, library = _is_loaded(path), ctypes.CDLL(path)
    for one in _FUNCTIONS.split():
        _functions[one] = library[f"{name}_{one}"]
    for one in ("last_error", "target"):
        _texts[one] = function = library[f"{name}_{one}"]
        function.restype = ctypes.c_char_p
    described = json.loads(interface)
    dims.extend(described["dims"])
    for side, rows in ((inputs, described["inputs"]), (outputs, described["outputs"])):
        side.update({row["name"]: _Tensor(_dtype(row["dtype"]), (*row["shape"],)) for row in rows})
    _recyclers.extend(_Recycler() for _ in outputs)
    describe = library[f"{name}_describe"]
    describe.restype = ctypes.POINTER(_CSignature)
    try:
        if not _is_own(describe().contents):
            raise Error(f"{path} has other inputs or outputs than {__file__}, so copy both anew")
        _call("open_weights", bytes(folder / f"{name}.weights"), ctypes.byref(_weights))
    except Error as error:
        if was_loaded:
            raise Error(f"{error}; or restart Python, which had loaded {path} before") from None
        raise
    target = _texts["target"](_weights).decode()
