"""`decl_buffer`: how an argument lies in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorc import dtypes, ir
from tensorc.te.expr import Var

from ...missing import CompatError, not_supported


@dataclass(frozen=True, eq=False)
class Buffer:
    shape: tuple[Any, ...]
    dtype: str
    name: str
    # Whether it has fixed strides or an offset, which would move its elements.
    is_displaced: bool
    broadcasts: bool

    def check_dense(self) -> None:
        if self.is_displaced:
            raise CompatError(not_supported(f"A buffer with strides or an offset ({self.name})"))


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: Any = None,
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
) -> Buffer:
    """A stride that is a variable asks for what every kernel has: it takes any strided array."""
    has_strides = any(not isinstance(n, Var) for n in list(strides or ())[:-1])
    has_offset = not (elem_offset is None or isinstance(elem_offset, Var) or elem_offset == 0)
    return Buffer(
        tuple(shape) if isinstance(shape, list | tuple) else (shape,),
        dtypes.canonical(dtype or "float32"),
        name,
        has_strides or has_offset,
        buffer_type == "auto_broadcast",
    )


def broadcast_sizes(binds: Mapping[Any, Buffer] | None) -> bool | tuple[str, ...]:
    """What `binds=` asks of the compiler: the sizes that an input may have as 1, or all."""
    lengths: list[ir.Index] = []
    for tensor, buffer in (binds or {}).items():
        buffer.check_dense()
        lengths += tensor.buffer.shape if buffer.broadcasts else ()
    names = tuple(length.name for length in lengths if isinstance(length, ir.Var))
    return len(names) < len(lengths) or names or False
