"""This loader calls the operators of the library beside it. op-autotune wrote it.

Each operator is a function of this module, and is in `operators` under its exact name. It takes
the inputs, and then `out=` and any attrs by name. Wrong arguments raise `Error`.
It needs only NumPy.
"""

import ctypes
import json
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import combinations
from numbers import Integral, Real
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

if TYPE_CHECKING:
    import numpy.typing as npt
    from torch import Tensor

_Array: TypeAlias = "npt.NDArray[np.generic]"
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

_DLPACK_HOSTS = (1, 3, 11)  # the CPU, and host memory that CUDA or ROCm has pinned
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}
_DLPACK_READ_ONLY_OR_COPY = 0b11
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Error(ValueError, TypeError):
    """A call's arguments don't fit, or the library refused them."""


def set_num_threads(n: int | None) -> None:
    """Sets how many threads this library uses, the caller included. None restores the default."""
    if n is not None and not (isinstance(n, Integral) and 1 <= n <= _MAX_THREADS):
        raise Error(f"a thread count is an integer from 1 to {_MAX_THREADS}, not {n!r}")
    _functions["set_num_threads"](int(n or 0))


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in operators:
        raise AttributeError(f"{__name__} has no operator {name!r}; it has {', '.join(operators)}")
    return operators[name]


def __dir__() -> list[str]:
    return [*__all__, "Error", "operators"]


class _Param(TypedDict):
    name: str
    dtype: str
    shape: list[_Dim] | None  # None for a scalar
    is_output: bool


class _ArgType(NamedTuple):
    """An _ArgType is all that the choice of an entry can depend on in an argument."""

    dtype: np.dtype[np.generic] | None  # None for a scalar
    shape: tuple[int, ...]
    value: int | None  # of an integer, or a 0-d array of one


class _Entry(NamedTuple):
    """An _Entry is one typed function of the library."""

    op: str
    symbol: str
    axes: dict[str, object]
    attrs: dict[str, object]  # with their defaults
    params: list[_Param]
    sizes: list[str]
    passed_sizes: list[str]
    broadcasts: dict[str, _Dim]
    needs_zeros: bool  # a script may leave some of an output alone
    updated: list[str]  # the outputs that it reads before it writes them
    # A step is [size] for a broadcast, or else [size, param, axis, scale, offset].
    steps_without_out: list[list[Any]]
    steps_with_out: list[list[Any]]

    def params_where(self, is_output: bool) -> list[_Param]:
        return [param for param in self.params if param["is_output"] == is_output]

    def in_order(self, inputs: Sequence[object], outputs: Sequence[object] | None) -> list[Any]:
        sides = iter(inputs), iter(outputs or ())
        return [next(sides[param["is_output"]], None) for param in self.params]

    def has_axes(self, given: dict[str, object]) -> bool:
        wanted, own = self.attrs | given, self.attrs | self.axes  # an optional attr may be absent
        return all(name in own and own[name] == wanted[name] for name in wanted)

    def takes(self, types: Sequence[_ArgType], is_output: bool) -> bool:
        params = self.params_where(is_output)
        return len(params) == len(types) and all(map(_fits, params, types))

    def bind(self, types: Sequence[_ArgType | None]) -> dict[str, int]:
        """Returns the sizes, from each argument's type, or None for an output that wasn't given."""
        shapes: list[Any] = [
            arg and (arg.value if param["shape"] is None else arg.shape)
            for param, arg in zip(self.params, types, strict=True)
        ]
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

    def run(self, args: Sequence[Any], sizes: dict[str, int]) -> None:
        """Calls the C function. `args` must fit `sizes`."""
        c_args, copies = [], []
        for param, arg in zip(self.params, args, strict=True):
            if param["shape"] is None:
                c_args.append(_c_scalar(arg, param))
                continue
            array = arg
            if not (arg.flags.c_contiguous and arg.flags.aligned and arg.dtype.isnative):
                array = np.array(arg, arg.dtype.newbyteorder("="), order="C")
                copies.append((param, arg, array))
            c_args.append(ctypes.c_void_p(array.ctypes.data))
        c_args += [ctypes.c_int64(sizes[size]) for size in self.passed_sizes]
        if _functions[self.symbol](*c_args):
            raise Error(_functions["last_error"]().decode(errors="replace"))
        for param, arg, array in copies:
            if param["is_output"]:
                arg[...] = array


def _fits(param: _Param, arg: _ArgType) -> bool:
    if param["shape"] is None:
        return not arg.shape
    has_dtype = arg.dtype is not None and arg.dtype.name == param["dtype"]
    return has_dtype and len(arg.shape) == len(param["shape"])


def _evaluate(dim: _Dim, sizes: dict[str, int]) -> int:
    if isinstance(dim, list):
        return _ARITHMETIC[dim[0]](_evaluate(dim[1], sizes), _evaluate(dim[2], sizes))
    return sizes[dim] if isinstance(dim, str) else int(dim)


def _shape(param: _Param, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(_evaluate(dim, sizes) for dim in param["shape"] or ())


def _dtype(name: str) -> np.dtype[np.generic]:
    try:
        return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
    except ImportError:
        raise Error("NumPy has no bfloat16 of its own: pip install ml_dtypes") from None
    except TypeError:
        raise Error(f"expected a supported dtype, got {name}") from None


def _c_scalar(value: object, param: _Param) -> object:
    dtype = _dtype(param["dtype"])
    number = value.item() if isinstance(value, np.ndarray | np.generic) else value
    wrong = Error(f"{param['name']}: expected a scalar of type {dtype.name}, got {value!r}")
    is_misplaced_bool = isinstance(number, bool) and dtype.kind != "b"
    if is_misplaced_bool or not isinstance(number, Integral if dtype.kind in "biu" else Real):
        raise wrong
    try:
        with np.errstate(over="raise"):
            scalar = np.array(number, dtype)
    except (OverflowError, FloatingPointError):
        raise wrong from None
    if dtype.name in ("float16", "bfloat16"):
        scalar = scalar.view(np.uint16)
    return np.ctypeslib.as_ctypes_type(scalar.dtype)(scalar.item())


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


def _open_capsule(producer: object) -> tuple[object, _DLTensor, bool]:
    """Returns a DLPack capsule, the tensor that it keeps alive, and whether that is read-only."""
    export = producer.__dlpack__  # type: ignore[attr-defined]
    try:
        try:
            capsule = export(max_version=(1, 0))
        except TypeError:  # It predates DLPack 1.0.
            capsule = export()
    except (BufferError, RuntimeError) as error:
        raise Error(f"a {type(producer).__name__} can't share its memory: {error}") from error
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return capsule, _DLTensor.from_address(address), False
    managed = _DLManagedTensorVersioned.from_address(address)
    if name != b"dltensor_versioned" or managed.version[0] != 1:
        raise Error(f"expected an unused capsule of DLPack 1, got {capsule!r}")
    return capsule, managed.tensor, bool(managed.flags & _DLPACK_READ_ONLY_OR_COPY)


def _from_dlpack(producer: object) -> _Array:
    """Views a DLPack tensor. `np.from_dlpack` refuses bfloat16, and makes many views read-only."""
    capsule, tensor, is_read_only = _open_capsule(producer)
    if tensor.device[0] not in _DLPACK_HOSTS:
        raise Error(f"expected an array on the CPU, got DLPack device type {tensor.device[0]}")
    name = f"{_DLPACK_KINDS.get(tensor.code, f'DLPack code {tensor.code}, bits ')}{tensor.bits}"
    if tensor.lanes != 1:
        name += f"x{tensor.lanes}"
    dtype, shape = _dtype("bool" if name == "bool8" else name), tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.empty(shape, dtype)
    if not tensor.data:
        raise Error("expected an array, got a DLPack tensor that has no data")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else ()
    interface = {
        "version": 3,
        "data": (tensor.data + tensor.byte_offset, is_read_only),
        "typestr": f"u{dtype.itemsize}",
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides) or None,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=capsule)).view(dtype)


def _argument(value: object, is_output: bool = False) -> Any:
    """Returns any library's tensor as a NumPy array, and anything else as it is."""
    if isinstance(value, np.ma.MaskedArray):
        raise Error("expected a plain array, got a masked one; use its filled()")
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        _check_tensor(torch, value, is_output)
        if is_output and not value.is_inference():
            torch.autograd.graph.increment_version(value)  # so that autograd notices the write
        value = value.resolve_neg()  # DLPack drops a view's lazy negation
    return _from_dlpack(value)


def _check_tensor(torch: ModuleType, tensor: "Tensor", is_output: bool) -> None:
    """Refuses a PyTorch tensor that DLPack would misreport."""
    try:
        has_memory = tensor.untyped_storage().data_ptr() or not tensor.numel()
    except RuntimeError:  # a sparse tensor, or a wrapper round others
        has_memory = False
    if not has_memory:
        raise Error("expected a dense tensor that has memory of its own")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise Error("expected an array, got a dual tensor, whose tangent would be lost")
    if is_output and tensor.is_neg():
        raise Error("expected a plain output, got a lazily negated view")


def _arg_type(arg: object) -> _ArgType:
    if isinstance(arg, np.ndarray):
        is_integer = not arg.ndim and arg.dtype.kind in "iu"
        return _ArgType(arg.dtype, arg.shape, int(arg) if is_integer else None)
    return _ArgType(None, (), int(arg) if isinstance(arg, Integral) else None)


def _to_json(value: "np.generic | npt.DTypeLike") -> object:
    """Returns a NumPy scalar as Python's, and a dtype as its name."""
    return value.item() if isinstance(value, np.generic) else np.dtype(value).name


def _check_outputs(op: str, outputs: Sequence[_Array]) -> None:
    for array in outputs:
        if not array.flags.writeable:
            raise Error(f"{op}: expected a writable output, got a read-only array")
        # In any slice or transpose, each axis steps over all the finer ones.
        span = array.itemsize
        for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if length > 1 and stride < span and array.size:
                raise Error(f"{op}: the output's elements overlap each other")
            span += stride * (length - 1)
    if any(np.shares_memory(a, b) for a, b in combinations(outputs, 2)):
        raise Error(f"{op}: two outputs overlap")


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
    op: str, inputs: tuple[_ArgType, ...], outputs: tuple[_ArgType, ...] | None, axes_json: str
) -> tuple[_Entry, dict[str, int]]:
    """Returns the one entry that takes these arguments, and its sizes."""
    axes = json.loads(axes_json)
    entries = [entry for entry in _entries.values() if entry.op == op and entry.has_axes(axes)]
    if not entries:
        wanted = axes or "the default attrs"
        raise Error(f"{op} was exported with no variant that has {wanted}; {_exported_attrs(op)}")
    found, wrong_shape = [], None
    for entry in entries:
        if entry.takes(inputs, False) and (outputs is None or entry.takes(outputs, True)):
            try:
                found.append((entry, entry.bind(entry.in_order(inputs, outputs))))
            except Error as error:
                wrong_shape = wrong_shape or error
    if len(found) > 1:
        first, second = found[0][0].axes, found[1][0].axes
        raise Error(f"{op}: these arguments fit both {first} and {second}; pass the axis by name")
    if found:
        return found[0]
    given = ", ".join(
        "a scalar" if dtype is None else f"{len(shape)}-d {dtype.name}"
        for dtype, shape, _ in (*inputs, *(outputs or ()))
    )
    example = ", ".join(map(_describe, entries[0].params_where(is_output=False)))
    raise wrong_shape or Error(
        f"{op} has no variant with these dtypes and ranks: ({given}). Arguments aren't converted "
        f"or filled in: with these attrs, one variant's inputs are ({example})"
    )


def _describe(param: _Param) -> str:
    rank = "" if param["shape"] is None else f"{len(param['shape'])}-d "
    return f"{param['name']}: {rank}{param['dtype']}"


def _operator(first: _Entry) -> Callable[..., Any]:
    op, count = first.op, len(first.params_where(is_output=False))

    def call(*args: object, **axes: object) -> object:
        out = axes.pop("out", None)
        inputs = [_argument(arg) for arg in args]
        # Attrs may follow the inputs by position: gemm(a, b, True).
        named = dict(zip(first.attrs, inputs[count:], strict=False))
        are_attrs = not any(isinstance(value, np.ndarray) for value in named.values())
        if are_attrs and count + len(named) == len(inputs) and named.keys().isdisjoint(axes):
            inputs, axes = inputs[:count], named | axes
        outputs = None
        if out is not None:
            given = out if isinstance(out, list | tuple) else [out]
            outputs = [_argument(one, is_output=True) for one in given]
        entry, sizes = _resolve(
            op,
            tuple(map(_arg_type, inputs)),
            None if outputs is None else tuple(map(_arg_type, outputs)),
            json.dumps(axes, default=_to_json) if axes else "{}",
        )
        if outputs is None:
            if entry.updated:
                raise Error(
                    f"{op} reads its output {entry.updated[0]} before it writes it; "
                    "pass the array to update as out="
                )
            allocate = np.zeros if entry.needs_zeros else np.empty
            params = entry.params_where(is_output=True)
            outputs = [allocate(_shape(param, sizes), _dtype(param["dtype"])) for param in params]
            out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        else:
            _check_outputs(op, outputs)
        ordered = entry.in_order(inputs, outputs)
        if entry.broadcasts:
            sizes = entry.broadcast(ordered, sizes)
        entry.run(ordered, sizes)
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
        _entries[entry.symbol], _functions[entry.symbol] = entry, library[entry.symbol]
        if entry.op not in operators:
            operators[entry.op] = _operator(entry)
            __all__.append(entry.op)
