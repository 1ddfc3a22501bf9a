"""What makes tensors, with TVM's arguments and defaults."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tensorc import DefinitionError, te
from tensorc.te.axis import Range
from tensorc.te.intrinsic import TensorIntrinsic, Tile

from ...missing import CompatError, not_supported
from ..tir.expr import whole
from ..tir.function import PrimFunc
from .schedule import create_schedule
from .tensors import dressed

_tag = ContextVar("tag", default="")


def var(name: str = "tindex", dtype: Any = "int32") -> te.Expr:
    return te.var(name, dtype)


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> te.Tensor:
    return dressed(te.placeholder(_lengths(shape), dtype, name))


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Any = None,
) -> Any:
    made = te.compute(_lengths(shape), fcompute, name, tag or _tag.get())
    (made[0] if isinstance(made, tuple) else made).op.attrs = dict(attrs or {})
    return dressed(made)


def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "") -> te.IterVar:
    return dressed(te.reduce_axis(dom if isinstance(dom, Range) else _lengths(dom), name))


def extern(
    shape: Any,
    inputs: Sequence[te.Tensor],
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: Any = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Any = None,
) -> Any:
    declared = [one if isinstance(one, list) else [one] for one in (in_buffers, out_buffers)]
    for buffer in filter(None, [*declared[0], *declared[1]]):
        buffer.check_dense()
    if out_buffers:
        dtype = [buffer.dtype for buffer in declared[1]]

    def body(ins: list[te.Tensor], outs: list[te.Tensor]) -> Any:
        return fcompute(ins, dressed(outs))

    return te.extern(_lengths(shape), inputs, body, name, dtype, tag or _tag.get())


def decl_tensor_intrin(
    op: Any, fcompute: Callable[..., Any], name: str = "tensor_intrin", binds: Any = None
) -> TensorIntrinsic:
    """`binds` isn't needed: `fcompute` gets tensorc's tiles, which know their strides."""

    def emit(ins: list[Tile], outs: list[Tile]) -> Any:
        try:
            return fcompute(ins, outs)
        except AttributeError as error:
            if isinstance(error.obj, Tile):
                raise CompatError(not_supported(f"Buffer.{error.name} in an intrinsic")) from error
            raise

    return te.decl_tensor_intrin(op, emit, name)


def create_prim_func(ops: Sequence[Any], index_dtype_override: Any = None) -> PrimFunc:
    """The default schedule of these arguments."""
    outputs = [arg.op for arg in ops if isinstance(arg, te.Tensor) and arg.is_computed]
    if not outputs:
        raise DefinitionError("create_prim_func takes the inputs and at least one computed tensor")
    return PrimFunc("main", create_schedule(list(dict.fromkeys(outputs))), list(ops))


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """A `with` block or a decorator, whose computes get this tag."""
    token = _tag.set(tag)
    try:
        yield
    finally:
        _tag.reset(token)


def _lengths(shape: Any) -> Any:
    return [_lengths(n) for n in shape] if isinstance(shape, list | tuple) else whole(shape)
