"""Declarations introduce a script's parameters, buffers and variables.

A declaration needs the name that it is assigned to, so these functions return a `Declaration`, and
the script sees what that gives. This is why they are annotated as returning `Any`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tensorc import dtypes, ir
from tensorc.dtypes import DTypeLike
from tensorc.errors import DefinitionError
from tensorc.te.expr import ExprLike, Operand, Shape, as_index, const, from_index, var
from tensorc.te.tensor import Tensor, as_shape, placeholder

from .buffers import BufferView, Indices, Region
from .builder import SCOPES, Builder
from .fragments import FRAGMENT_DTYPES, allocate_fragment


@dataclass(frozen=True)
class Declaration:
    """A Declaration gives its value once the parser supplies the name that it is assigned to."""

    named: Callable[[str], object]


@dataclass(frozen=True)
class ScalarType:
    """A ScalarType, such as `T.float32`, annotates a scalar parameter or a variable.

    `T.float32(x)` is a constant or a conversion, and `n = T.int32()` declares a symbolic size.
    """

    dtype: str

    def __call__(self, value: ExprLike | str | None = None, *, is_size_var: bool = False) -> Any:
        if value is None:
            return Declaration(lambda name: var(name, self.dtype))
        if isinstance(value, Operand):
            return value.astype(self.dtype)
        return const(float(value) if isinstance(value, str) else value, self.dtype)


class Handle:
    """A Handle is a parameter whose shape and dtype a `match_buffer` gives later."""

    tensor: Tensor | None = None

    def __call__(self, *_: object) -> Handle:
        return self


@dataclass(frozen=True)
class BufferType:
    """A BufferType is the annotation of a parameter that is a buffer."""

    shape: Shape
    dtype: str


class _BufferFactory:
    """This is the type of `T.Buffer`, which can be called or subscripted."""

    def __call__(
        self,
        shape: Shape,
        dtype: DTypeLike = "float32",
        data: BufferView | None = None,
        **layout: object,
    ) -> Any:
        _check_layout(layout)
        if data is None:
            return BufferType(shape, dtypes.canonical(dtype))
        return decl_buffer(shape, dtype, data)

    def __getitem__(self, key: Any) -> BufferType:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return BufferType(*key) if has_dtype else BufferType(key, "float32")


Buffer = _BufferFactory()
"""`A: T.Buffer(shape, dtype)` declares a parameter. With `data=`, it is `decl_buffer`."""
handle = Handle()
"""`a: T.handle` declares a parameter whose shape and dtype a `match_buffer` gives."""


def match_buffer(
    source: Handle | Region, shape: Shape, dtype: DTypeLike | None = None, **layout: object
) -> Any:
    """Returns a `T.handle` parameter as a buffer, or a region as a buffer of its own.

    Args:
        source: The handle, or a region such as `A[i, 0:16]`.
        shape: The buffer's shape, whose sizes may come from `n = T.int32()`.
        dtype: Its element type. By default it is float32, or the region's.
        **layout: TVM's `align`, `offset_factor` and `scope` are ignored. Strides are refused.
    """
    _check_layout(layout)
    if isinstance(source, Region):
        _check_dtype(source.buffer, dtype)
        snapshot = Builder.current().snapshot  # so that a later store doesn't move the region
        ranges = tuple((as_index(snapshot(from_index(at), "start")), n) for at, n in source.ranges)
        return Region(source.buffer, ranges).as_buffer(as_shape(shape, source.buffer.name))
    if not isinstance(source, Handle) or source.tensor:
        raise DefinitionError("match_buffer takes a region, or a handle that has no buffer yet")

    def declare(name: str) -> BufferView:
        source.tensor = placeholder(shape, dtype, name)
        return BufferView(source.tensor.buffer)

    return Declaration(declare)


def alloc_buffer(
    shape: Shape, dtype: DTypeLike = "float32", scope: str = "global", **layout: object
) -> Any:
    """Returns uninitialized memory that lasts for the rest of the current scope.

    Args:
        shape: Its shape, which can't depend on a loop's variable.
        dtype: Its element type.
        scope: `"global"`, `"shared"` or `"local"`. A fragment for `T.mma` is in `"mma.a"`,
            `"mma.b"` or `"mma.accumulator"`, where a vector has a value for each row.
        **layout: `swizzle=True` permutes each row of a shared matrix in 16-byte steps, which avoids
            bank conflicts and changes no index. The rest are as for `match_buffer`.
    """
    swizzle = layout.pop("swizzle", False)
    _check_layout(layout)
    if scope not in (known := (*SCOPES, *FRAGMENT_DTYPES)):
        raise DefinitionError(f"the scope {scope!r} isn't one of {', '.join(known)}")

    def declare(name: str) -> BufferView:
        if swizzle:
            return _swizzled(as_shape(shape, name), dtypes.canonical(dtype), scope, name)
        if scope in FRAGMENT_DTYPES:
            return allocate_fragment(as_shape(shape, name), dtypes.canonical(dtype), scope, name)
        return Builder.current().allocate(shape, dtype, scope, name)

    return Declaration(declare)


def _swizzled(lengths: Indices, dtype: str, scope: str, name: str) -> BufferView:
    if SCOPES.get(scope) != "shared" or len(lengths) < 2 or lengths[-1].terms or lengths[-2].terms:
        raise DefinitionError("swizzle= is for a shared buffer with constant rows and columns")
    itemsize = dtypes.itemsize(dtype)
    # Where it wastes no columns, the swizzle is the one that `wgmma` reads.
    kind = ir.Rotated if lengths[-1].const * itemsize % ir.PANEL_BYTES else ir.Panels
    buffer = ir.Buffer(name, dtype, lengths, "shared", layout=kind(itemsize))
    return BufferView(Builder.current().declare(buffer))


def decl_buffer(
    shape: Shape, dtype: DTypeLike = "float32", data: BufferView | None = None, **more: Any
) -> Any:
    """Returns a view of another buffer's memory in a new shape, or else new memory.

    Args:
        shape: The view's shape.
        dtype: Its element type, which must be the other buffer's.
        data: The other buffer's memory, as in `A.data`. With none, this is `alloc_buffer`.
        **more: As for `alloc_buffer`.
    """
    if data is None:
        return alloc_buffer(shape, dtype, **more)
    more.pop("scope", None)
    _check_layout(more)
    if not isinstance(data, BufferView):
        raise DefinitionError(f"data must be another buffer's, as in A.data, not {data!r}")
    _check_dtype(data, dtype)
    return data.reshaped(as_shape(shape, data.name))


def _check_dtype(buffer: BufferView, dtype: DTypeLike | None) -> None:
    if dtype is not None and dtypes.canonical(dtype) != buffer.dtype:
        raise DefinitionError(f"{buffer.name!r} is {buffer.dtype}, and can't be seen as {dtype}")


def _check_layout(layout: Mapping[str, object]) -> None:
    """Ignores promises about alignment, and refuses anything that moves elements."""
    for key, value in layout.items():
        is_empty = value is None or (isinstance(value, list | tuple | int) and not value)
        if key not in ("align", "offset_factor", "scope") and not is_empty:
            raise DefinitionError(f"{key}= isn't supported: buffers are dense and row-major")
