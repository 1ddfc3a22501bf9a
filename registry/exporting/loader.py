"""This loader calls the operators of the library beside it. op-autotune wrote it.

Each operator is a function of this module, and is in `operators` under its exact name. It takes
the inputs, and then `out=` and any attrs by name. Wrong arguments raise `Error`.
`constant(w)` marks an input that won't change, which is then packed once. It needs only NumPy.
"""

import ctypes
import json
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

from .loader_arrays import Error, _argument, _check_outputs, _dtype, _to_dlpack

if TYPE_CHECKING:
    import numpy.typing as npt

_Dim: TypeAlias = "int | str | list[Any]"  # a constant, a size, or [operator, dim, dim]

# These aren't globals, where an operator called `max` or `sum` would hide the built-in.
operators: dict[str, Callable[..., Any]] = {}
__all__ = ["set_num_threads"]

_entries: dict[str, "_Entry"] = {}
_functions: dict[str, Any] = {}

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": lambda a, b: a + b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}
_MAX_THREADS = 1024
_ALIGNMENT = 64  # of packed constants


def set_num_threads(n: int | None) -> None:
    """Sets how many threads this library uses, the caller included. None restores the default."""
    if n is not None and not (isinstance(n, Integral) and 1 <= n <= _MAX_THREADS):
        raise Error(f"a thread count is an integer from 1 to {_MAX_THREADS}, not {n!r}")
    _functions["set_num_threads"](int(n or 0))


def __getattr__(name: str) -> Callable[..., Any]:
    if name == "constant":  # An operator may have this name, and then it comes first.
        return operators.get(name, _Constant)
    if name not in operators:
        raise AttributeError(f"{__name__} has no operator {name!r}; it has {', '.join(operators)}")
    return operators[name]


def __dir__() -> list[str]:
    return [*__all__, "Error", "constant", "operators"]


class _Packed(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("key", ctypes.c_uint64))


class _Constant:
    """A constant is a copy of an array, which an entry for constants packs at its first call."""

    def __init__(self, array: object) -> None:
        values = array.array if isinstance(array, _Constant) else _argument(array)
        if not isinstance(values, np.ndarray):
            raise Error(f"a constant is made from an array, not {array!r}")
        self.array: npt.NDArray[np.generic] = np.array(
            values, values.dtype.newbyteorder("="), order="C"
        )
        self.shape, self.ndim, self.dtype = self.array.shape, self.array.ndim, self.array.dtype
        self.packed: dict[object, _Packed] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _Constant, (self.array,)


class _Param(TypedDict):
    name: str
    dtype: str
    shape: list[_Dim] | None  # None for a scalar
    is_output: bool
    is_flattened: bool  # It is a matrix, and an array may have its rows in any dimensions.


class _ArgType(NamedTuple):
    """An _ArgType is all that the choice of an entry can depend on in an argument."""

    dtype: np.dtype[np.generic] | None  # None for a scalar
    shape: tuple[int, ...]
    value: int | None  # of an integer, or a 0-d array of one
    is_constant: bool = False


class _Entry(NamedTuple):
    """An _Entry is one typed function of the library."""

    op: str
    symbol: str
    axes: dict[str, object]
    attrs: dict[str, object]  # with their defaults
    implied: list[str]  # the attrs that a call may leave out, as its inputs show them
    params: list[_Param]
    sizes: list[str]
    passed_sizes: list[str]
    broadcasts: dict[str, _Dim]
    needs_zeros: bool  # a script may leave some of an output alone
    updated: list[str]  # the outputs that it reads before it writes them
    # A step is [size] for a broadcast, or else [size, param, axis, scale, offset].
    steps_without_out: list[list[Any]]
    steps_with_out: list[list[Any]]
    constants: list[int]  # the parameters that it takes packed
    packed_sizes: list[str]
    strided: list[int]  # the parameters that it may use in place when they are views
    dlpack: tuple[str, int] | None  # the function that then runs it, and its count of tensors

    def params_where(self, is_output: bool) -> list[_Param]:
        return [param for param in self.params if param["is_output"] == is_output]

    def in_order(self, inputs: Sequence[object], outputs: Sequence[object] | None) -> list[Any]:
        sides = iter(inputs), iter(outputs or ())
        return [next(sides[param["is_output"]], None) for param in self.params]

    def has_axes(self, given: dict[str, object], arrays: Sequence[str]) -> bool:
        """Says whether it suits a call's axes, and the attrs that were given as `arrays`."""
        own = self.attrs | self.axes  # an optional attr may be absent
        wanted = self.attrs | {name: own[name] for name in (*self.implied, *arrays)} | given
        has_inputs = all(own[name] for name in arrays)
        return has_inputs and all(name in own and own[name] == wanted[name] for name in wanted)

    def takes(self, types: Sequence[_ArgType], is_output: bool) -> bool:
        params = self.params_where(is_output)
        return len(params) == len(types) and all(map(_fits, params, types))

    def bind(self, types: Sequence[_ArgType | None]) -> dict[str, int]:
        """Returns the sizes, from each argument's type, or None for an output that wasn't given."""
        shapes: list[Any] = [
            arg and (arg.value if param["shape"] is None else arg.shape)
            for param, arg in zip(self.params, types, strict=True)
        ]
        flattened = [at for at, p in enumerate(self.params) if p["is_flattened"] and shapes[at]]
        if len(leading := {shapes[at][:-1]: at for at in flattened}) > 1:
            listed = (f"{self.params[at]['name']} has {dims}" for dims, at in leading.items())
            raise Error(f"{self.op}: the leading dimensions differ: {', '.join(listed)}")
        for at in flattened:
            shapes[at] = _as_matrix(shapes[at])
        sizes: dict[str, int] = {}
        steps = self.steps_without_out if None in types else self.steps_with_out
        for size, *source in steps:
            if not source:
                owns = [sizes[own] for own, full in self.broadcasts.items() if full == size]
                sizes[size] = next((length for length in owns if length != 1), 1)
                continue
            at, axis, scale, offset = source
            length = shapes[at] if axis is None else shapes[at][axis]
            if not isinstance(length, int):
                raise Error(f"{self.op}: {size} must be an integer")
            sizes[size] = _evaluate(["//", length - _evaluate(offset, sizes), scale], sizes)
        if missing := [size for size in self.sizes if size not in sizes]:
            hint = "pass out=, since the inputs" if None in types else "the arguments"
            raise Error(f"{self.op}: {hint} don't fix {', '.join(missing)}")

        for param, shape in zip(self.params, shapes, strict=True):
            is_scalar = param["shape"] is None
            wanted: Any = sizes.get(param["name"], shape) if is_scalar else _shape(param, sizes)
            if shape is not None and shape != wanted:
                what = f"expected {'' if is_scalar else 'shape '}{wanted}, got {shape}"
                raise Error(f"{self.op}: {param['name']}: {what}")
            if not is_scalar and min(wanted, default=0) < 0:
                raise Error(f"{self.op}: the inputs are too small: {sizes}")
        for own, full in self.broadcasts.items():
            if sizes[own] not in (1, length := _evaluate(full, sizes)):
                raise Error(f"{self.op}: expected {own} to be 1 or {length}, got {sizes[own]}")
        return sizes

    def new_outputs(self, inputs: Sequence[Any], sizes: dict[str, int]) -> list[Any]:
        if self.updated:
            raise Error(
                f"{self.op} reads its output {self.updated[0]} before it writes it; "
                "pass the array to update as out="
            )
        allocate, outputs = np.zeros if self.needs_zeros else np.empty, []
        for param in self.params_where(is_output=True):
            shape = _shape(param, sizes)
            if param["is_flattened"]:
                shape = *inputs[0].shape[:-1], shape[-1]
            outputs.append(allocate(shape, _dtype(param["dtype"])))
        return outputs

    def call(self, given: Sequence[Any], sizes: dict[str, int]) -> None:
        """Runs it on a caller's arguments, which are in the parameters' order."""
        args = [arg.array if isinstance(arg, _Constant) else arg for arg in given]
        for at, param in enumerate(self.params):
            if param["is_flattened"] and args[at].ndim != 2:
                args[at] = args[at].reshape(_as_matrix(args[at].shape))
        if self.broadcasts:
            sizes = self.broadcast(args, sizes)
        if not self.try_on_views(args):
            self.run(args, sizes, self.packed_once(given, args, sizes) if self.constants else None)
        for param, arg, array in zip(self.params, given, args, strict=True):
            if param["is_output"] and array is not arg and not np.may_share_memory(arg, array):
                arg[...] = array.reshape(arg.shape)  # Its rows aren't evenly spaced.

    def try_on_views(self, args: Sequence[Any]) -> bool:
        """Calls the DLPack entry if that may spare a copy. Returns False if `run` is still needed.

        That entry fails if the shapes alone don't tell it the variant and its sizes.
        """
        if (
            not self.dlpack
            or self.updated
            or all(args[at].flags.c_contiguous for at in self.strided)
        ):
            return False
        arrays = [
            _scalar(arg, param) if param["shape"] is None else arg
            for param, arg in zip(self.params, args, strict=True)
        ]
        if not all(array.flags.aligned and array.dtype.isnative for array in arrays):
            return False
        symbol, count = self.dlpack
        tensors = [ctypes.byref(_to_dlpack(array)) for array in arrays]
        return not _functions[symbol](*tensors, *[None] * (count - len(tensors)))

    def broadcast(self, args: list[Any], sizes: dict[str, int]) -> dict[str, int]:
        """Broadcasts inputs in `args` as far as `out=` asks, which the C function wouldn't do."""
        sizes = dict(sizes)
        for own, full in self.broadcasts.items():
            owns = [other for other, same in self.broadcasts.items() if same == full]
            if isinstance(full, str) and all(sizes[other] != sizes[full] for other in owns):
                sizes[own] = sizes[full]
        for at, (param, arg) in enumerate(zip(self.params, args, strict=True)):
            if np.ndim(arg) and not param["is_output"] and arg.shape != _shape(param, sizes):
                args[at] = np.broadcast_to(arg, _shape(param, sizes))
        return sizes

    def pack(self, args: Sequence[Any], sizes: dict[str, int]) -> _Packed:
        lengths = [ctypes.c_int64(sizes[size]) for size in self.packed_sizes]
        nbytes = ctypes.c_size_t()
        _call(f"{self.symbol}_packed_size", *lengths, ctypes.byref(nbytes))
        memory = np.empty(nbytes.value + _ALIGNMENT, np.uint8)
        packed = _Packed(memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT, nbytes.value)
        packed.memory = memory
        arrays = [np.ascontiguousarray(args[at]) for at in self.constants]  # if it was broadcast
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        _call(f"{self.symbol}_pack", *pointers, *lengths, ctypes.byref(packed))
        return packed

    def packed_once(
        self, given: Sequence[Any], args: Sequence[Any], sizes: dict[str, int]
    ) -> _Packed:
        """Returns the packed constants, which the first of those in `given` keeps."""
        first, *others = (given[at] for at in self.constants)
        key = self.symbol, *others, *(sizes[size] for size in self.packed_sizes)
        kept: dict[object, _Packed] = first.packed
        return kept[key] if key in kept else kept.setdefault(key, self.pack(args, sizes))

    def run(
        self, args: Sequence[Any], sizes: dict[str, int], packed: _Packed | None = None
    ) -> None:
        """Calls the C function. `args` must fit `sizes`."""
        c_args: list[object] = []
        copies = []
        if self.constants and packed is None:
            packed = self.pack(args, sizes)
        for at, (param, arg) in enumerate(zip(self.params, args, strict=True)):
            if at in self.constants:
                c_args += [ctypes.byref(packed)] if packed and at == self.constants[0] else []
                continue
            if param["shape"] is None:
                c_args.append(_c_scalar(arg, param))
                continue
            array = arg
            if not (arg.flags.c_contiguous and arg.flags.aligned and arg.dtype.isnative):
                array = np.array(arg, arg.dtype.newbyteorder("="), order="C")
                copies.append((param, arg, array))
            c_args.append(ctypes.c_void_p(array.ctypes.data))
        c_args += [ctypes.c_int64(sizes[size]) for size in self.passed_sizes]
        _call(self.symbol, *c_args)
        for param, arg, array in copies:
            if param["is_output"]:
                arg[...] = array


def _call(symbol: str, *args: object) -> None:
    if _functions[symbol](*args):
        raise Error(_functions["last_error"]().decode(errors="replace"))


def _fits(param: _Param, arg: _ArgType) -> bool:
    if param["shape"] is None:
        return not arg.shape
    has_dtype = arg.dtype is not None and arg.dtype.name == param["dtype"]
    rank = len(arg.shape)
    return has_dtype and (rank > 0 if param["is_flattened"] else rank == len(param["shape"]))


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1]


def _evaluate(dim: _Dim, sizes: dict[str, int]) -> int:
    if isinstance(dim, list):
        return _ARITHMETIC[dim[0]](_evaluate(dim[1], sizes), _evaluate(dim[2], sizes))
    return sizes[dim] if isinstance(dim, str) else int(dim)


def _shape(param: _Param, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(_evaluate(dim, sizes) for dim in param["shape"] or ())


def _scalar(value: object, param: _Param) -> "npt.NDArray[np.generic]":
    dtype = _dtype(param["dtype"])
    number = value.item() if isinstance(value, np.ndarray | np.generic) else value
    wrong = Error(f"{param['name']}: expected a scalar of type {dtype.name}, got {value!r}")
    is_misplaced_bool = isinstance(number, bool) and dtype.kind != "b"
    if is_misplaced_bool or not isinstance(number, Integral if dtype.kind in "biu" else Real):
        raise wrong
    try:
        with np.errstate(over="raise"):
            return np.array(number, dtype)
    except (OverflowError, FloatingPointError):
        raise wrong from None


def _c_scalar(value: object, param: _Param) -> object:
    scalar: npt.NDArray[Any] = _scalar(value, param)
    if param["dtype"] in ("float16", "bfloat16"):
        scalar = scalar.view(np.uint16)
    return np.ctypeslib.as_ctypes_type(scalar.dtype)(scalar.item())


def _arg_type(arg: object) -> _ArgType:
    if isinstance(arg, _Constant):
        return _arg_type(arg.array)._replace(is_constant=True)
    if isinstance(arg, np.ndarray):
        is_integer = not arg.ndim and arg.dtype.kind in "iu"
        return _ArgType(arg.dtype, arg.shape, int(arg) if is_integer else None)
    return _ArgType(None, (), int(arg) if isinstance(arg, Integral) else None)


def _to_json(value: "np.generic | npt.DTypeLike") -> object:
    """Returns a NumPy scalar as Python's, and a dtype as its name."""
    return value.item() if isinstance(value, np.generic) else np.dtype(value).name


def _exported_attrs(op: str) -> str:
    """Lists the attrs as they must be spelled here. The operator may take other spellings too."""
    spellings = dict.fromkeys(
        ", ".join(f"{n}={value!r}" for n, value in e.axes.items() if e.attrs.get(n, value) != value)
        for e in _entries.values()
        if e.op == op
    )
    return "it has " + "; ".join(one or "the default attrs" for one in spellings)


@lru_cache(maxsize=1024)
def _resolve(
    op: str,
    inputs: tuple[_ArgType, ...],
    outputs: tuple[_ArgType, ...] | None,
    axes_json: str,
    arrays: tuple[str, ...],
) -> tuple[_Entry, dict[str, int]]:
    """Returns the one entry that takes these arguments, and its sizes."""
    axes = json.loads(axes_json)
    entries = [one for one in _entries.values() if one.op == op and one.has_axes(axes, arrays)]
    if not entries:
        wanted = axes | dict.fromkeys(arrays, "an array") or "the default attrs"
        raise Error(f"{op} was exported with no variant that has {wanted}; {_exported_attrs(op)}")
    found, wrong_shape = [], None
    for entry in entries:
        if entry.takes(inputs, False) and (outputs is None or entry.takes(outputs, True)):
            try:
                found.append((entry, entry.bind(entry.in_order(inputs, outputs))))
            except Error as error:
                wrong_shape = wrong_shape or error
    if others := [entry.axes for entry, _ in found if repr(entry.axes) != repr(found[0][0].axes)]:
        first, second = found[0][0].axes, others[0]
        raise Error(f"{op}: these arguments fit both {first} and {second}; pass the axis by name")
    for entry, sizes in sorted(found, key=lambda pair: -len(pair[0].constants)):
        types = entry.in_order(inputs, outputs)
        if all(types[at].is_constant for at in entry.constants):
            return entry, sizes
    if found:
        names = " and ".join(entry.params[at]["name"] for at in entry.constants)
        raise Error(f"{op} was exported only for a constant {names}; pass it as constant(array)")
    given = ", ".join(
        "a scalar" if dtype is None else f"{len(shape)}-d {dtype.name}"
        for dtype, shape, *_ in (*inputs, *(outputs or ()))
    )
    example = ", ".join(map(_describe, entries[0].params_where(is_output=False)))
    raise wrong_shape or Error(
        f"{op} has no variant with these dtypes and ranks: ({given}). Arguments aren't converted "
        f"or filled in: with these attrs, one variant's inputs are ({example})"
    )


def _describe(param: _Param) -> str:
    rank = "" if param["shape"] is None else f"{len(param['shape'])}-d "
    return f"{param['name']}: {rank}{param['dtype']}"


def _named_inputs(first: _Entry, axes: dict[str, object]) -> dict[str, object]:
    """Takes the arrays out of a call's axes, as in `bias=b`. They follow its other inputs."""
    found = {}
    for name, default in first.attrs.items():
        value, is_switch = axes.get(name, default), isinstance(default, bool) or default == "none"
        if getattr(value, "ndim", 0):
            found[name] = _argument(axes.pop(name))
        elif value is None and is_switch and not _has_none(first.op, name):
            axes[name] = default if default == "none" else False  # There is no such input.
    return found


@lru_cache
def _has_none(op: str, attr: str) -> bool:
    return any(one.op == op and one.axes.get(attr, 0) is None for one in _entries.values())


def _operator(first: _Entry) -> Callable[..., Any]:
    op, count = first.op, len(first.params_where(is_output=False))

    def call(*args: object, **axes: object) -> object:
        out = axes.pop("out", None)
        inputs = [_argument(arg) for arg in args]
        # Attrs may follow the inputs by position: gemm(a, b, True).
        named = dict(zip(first.attrs, inputs[count:], strict=False))
        are_attrs = not any(isinstance(value, np.ndarray | _Constant) for value in named.values())
        if are_attrs and count + len(named) == len(inputs) and named.keys().isdisjoint(axes):
            inputs, axes = inputs[:count], named | axes
        arrays = _named_inputs(first, axes) if axes else {}
        inputs += arrays.values()
        outputs = None
        if out is not None:
            given = out if isinstance(out, list | tuple) else [out]
            if any(isinstance(one, _Constant) for one in given):
                raise Error(f"{op}: a constant can't be an output")
            outputs = [_argument(one, is_output=True) for one in given]
        entry, sizes = _resolve(
            op,
            tuple(map(_arg_type, inputs)),
            None if outputs is None else tuple(map(_arg_type, outputs)),
            json.dumps(axes, default=_to_json) if axes else "{}",
            tuple(arrays),
        )
        if outputs is None:
            outputs = entry.new_outputs(inputs, sizes)
            out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        else:
            _check_outputs(op, outputs)
        entry.call(entry.in_order(inputs, outputs), sizes)
        return out

    call.__name__ = call.__qualname__ = op
    names = [param["name"] for param in first.params_where(is_output=False)]
    keywords = [f"{name}={default!r}" for name, default in first.attrs.items()]
    call.__doc__ = f"{op}({', '.join([*names, *keywords, 'out=None'])})"
    return call


def _load(name: str, rows: Sequence[str]) -> None:
    library = ctypes.CDLL(str(Path(__file__).resolve().with_name(f"lib{name}.so")))
    for function, result in (("last_error", ctypes.c_char_p), ("set_num_threads", None)):
        _functions[function] = library[f"{name}_{function}"]
        _functions[function].restype = result
    for row in rows:
        entry = _Entry(**json.loads(row))
        _entries[entry.symbol] = entry
        symbols = [entry.symbol, *(entry.dlpack or ())[:1]]
        symbols += [f"{entry.symbol}_{form}" for form in ("packed_size", "pack") if entry.constants]
        _functions.update({symbol: library[symbol] for symbol in symbols})
        if entry.op not in operators:
            operators[entry.op] = _operator(entry)
            __all__.append(entry.op)
